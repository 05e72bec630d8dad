"""Looking inside the compiler: compile --emit, explain, opt, and the flags that trace passes."""

import json
import re
from html.parser import HTMLParser

import pytest

SOURCE = """# <script>alert("&amp;")</script>
op scaled(A: bf16[M, K], B: bf16[K, N]) -> (Y: bf16[M, N]) {
  c[i,j] = sum[k] A[i,k] * B[k,j]
  Y[i,j] = tanh(c[i,j])
}
"""


@pytest.fixture
def op(tslc):
    return [tslc.write(SOURCE), "--arch", "sm_90a", *tslc.each("--typical", "M=4096 N=2048 K=1024")]


@pytest.mark.parametrize(
    ("form", "start"),
    [
        ("loop", r"tessel loop 2\n"),
        ("tile", r"kernel "),
        ("machine", r"kernel "),
        ("llvm", r"define .*ptx_kernel"),
        ("ptx", r"\.target sm_90a"),
        ("schedule", r"tessel-schedule 2\n"),
    ],
)
def test_each_form_goes_to_a_file_or_to_standard_output(tslc, op, form, start):
    text = tslc("compile", *op, "--emit", form).stdout
    assert re.search("^" + start, text, re.MULTILINE)
    tslc("compile", *op, "--emit", form, "-o", "out")
    assert (tslc.folder / "out").read_text() == text


def test_compiling_resumes_from_loop_ir(tslc, op):
    tslc("compile", *op, "--emit", "loop", "-o", "op.loop")
    assert tslc("compile", "op.loop", "--emit", "loop").stdout == (tslc.folder / "op.loop").read_text()
    done = tslc("run", "op.loop", "--device", "sim", *tslc.each("--size", "M=9 N=7 K=20"), "--verify")
    assert "Y matches the reference" in done.stderr
    assert "can no longer be fixed" in tslc.refuse("compile", "op.loop", "-D", "K=4", "--emit", "loop")


def test_an_emitted_schedule_gives_the_same_kernel(tslc, op):
    tslc("compile", *op, "--emit", "schedule", "-o", "op.schedule")
    followed = tslc("compile", *op, "--schedule", "op.schedule", "--emit", "machine").stdout
    assert followed == tslc("compile", *op, "--emit", "machine").stdout


def test_a_partial_schedule_is_filled_in_and_a_bad_one_located(tslc, op):
    schedule = tslc.write("tessel-schedule 1\nkernel 0 with stages=2\n", "op.schedule")
    text = tslc("compile", *op, "--schedule", schedule, "--emit", "schedule").stdout
    assert re.search(r"kernel 0 grid .* stages=2 ", text)
    tslc.write("tessel-schedule 1\nkernel 0 with stage=2\n", schedule)
    assert "op.schedule:2:15: error: " in tslc.refuse("explain", *op, "--schedule", schedule)


def test_the_cache_gives_the_same_module_and_tells_requests_apart(tslc, op):
    def module(*flags):
        tslc("compile", *op, *flags, "-o", "op.tslm")
        return (tslc.folder / "op.tslm").read_bytes()

    fresh = module()
    tslc.environment["TESSEL_CACHE_DIR"] = str(tslc.folder / "cache")
    assert module() == module() == fresh
    assert any((tslc.folder / "cache").iterdir())
    assert module("--disable", "wgmma") != fresh
    tslc.write(SOURCE.replace("tanh", "exp"))
    assert module() != fresh


def test_explain_json(tslc, op):
    plan = json.loads(tslc("explain", *op, "--json").stdout)
    (kernel,) = plan["kernels"]
    assert plan["typical"] == {"M": 4096, "N": 2048, "K": 1024}
    assert plan["workspace_bytes"] == 0
    assert plan["bytes"] == pytest.approx(2 * (4096 * 1024 + 1024 * 2048 + 4096 * 2048), rel=1e-5)
    assert plan["flops"] == pytest.approx(2 * 4096 * 2048 * 1024, rel=0.05)
    assert 0 < plan["floor_us"] <= plan["predicted_us"]
    assert kernel["tensor_cores"]
    assert (sorted(kernel["reads"]), kernel["writes"]) == (["A", "B"], ["Y"])
    assert [line["line"] for line in kernel["lines"]] == [3, 4]
    assert f".entry {kernel['name']}(" in tslc("compile", *op, "--emit", "ptx").stdout


def test_explain_traces_every_fused_line(tslc):
    def lines(*flags):
        op = [tslc.example("attention"), "--op", "attention", "-DD=64", "-DE=64", "--json", *flags]
        return [
            [line["line"] for line in kernel["lines"]]
            for kernel in json.loads(tslc("explain", *op).stdout)["kernels"]
        ]

    assert lines() == [[5, 6, 7, 8, 9]]
    assert lines("--disable", "fusion")[:2] == [[5], [6]]


def test_explain_text_quotes_the_source_and_gives_reasons(tslc, op):
    assert "op.tsl:4 | Y[i,j] = tanh(c[i,j])" in tslc("explain", *op).stdout
    tslc.write(SOURCE.replace("bf16", "f32"))
    assert re.search(r"tensor cores  no: \w+", tslc("explain", *op).stdout)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= dict(attrs).keys()

    def handle_data(self, data):
        self.text += data


def test_explain_html_is_self_contained_and_keeps_source_as_text(tslc, op):
    page = Page(tslc("explain", *op, "--html").stdout)
    assert "script" not in page.tags
    assert not page.attributes & {"src", "href"}
    assert all(line in page.text for line in SOURCE.splitlines())
    assert page.tags.count("svg") == 2
    assert page.tags.count("details") > 3


def test_the_times_of_passes_are_totalled(tslc, op):
    lines, totals = tslc("compile", *op, "-o", "op.tslm", "--time-passes").stderr.split("totals:\n")
    runs = re.findall(r"([\d.]+) ms  (\S+)\n", lines)
    rows = re.findall(r"([\d.]+) ms  (\S+), (\d+) runs?\n", totals)
    assert {name for _, name, _ in rows} == {name for _, name in runs}
    for total, name, count in rows:
        times = [float(time) for time, other in runs if other == name]
        assert len(times) == int(count)
        assert sum(times) == pytest.approx(float(total), abs=1e-3 * len(times))
    assert [name for _, name in runs].count("schedule") > 1, "the variants that assume less count too"
    whole = float(re.search(r"([\d.]+) ms  in all\n$", totals)[1])
    assert whole == pytest.approx(sum(float(time) for time, _, _ in rows), abs=1e-3 * len(rows))


def test_passes_are_timed_and_dumped(tslc, op):
    listed = tslc("opt", "--list").stdout.partition("--disable")[0].split()[3:]
    done = tslc("compile", *op, "--emit", "ptx", "--time-passes", "--dump-after", "tile")
    timed = re.findall(r"^ *[\d.]+ ms  (\S+)$", done.stderr, re.MULTILINE)
    assert "tile" in timed
    assert set(timed) <= set(listed)
    assert re.findall(r"^# after (\S+)", done.stderr, re.MULTILINE) == ["tile"]
    assert tslc("compile", *op, "--emit", "tile").stdout in done.stderr
