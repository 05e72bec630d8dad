"""The command line itself: help, wrong usage, diagnostics and exit statuses."""

import re

import pytest

COPY = "op copy(X: f32[N], scale: f32 = 2) -> (Y: f32[N]) { Y[i] = scale * X[i] }"
COMMANDS = ["check", "run", "compile", "explain", "bench", "tune", "build", "opt", "cache"]


def test_help_and_version(tslc):
    overview = tslc("--help").stdout
    assert re.findall(r"^  (\w+) ", overview, re.MULTILINE) == COMMANDS
    assert tslc.refuse(status=2) == overview
    assert re.fullmatch(r"tslc \d+\.\d+\.\d+\n", tslc("--version").stdout)


def test_the_manual_names_every_flag(tslc):
    manual = (tslc.root / "docs" / "tslc.md").read_text()
    for command in COMMANDS:
        for flag in re.findall(r"^  (-[\w-]+)", tslc(command, "--help").stdout, re.MULTILINE):
            assert f"`{flag}" in manual


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("frobnicate", "no command named frobnicate"),
        ("op.tsl", "as in `tslc check op.tsl`"),
        ("check", "check needs a file"),
        ("run op.tsl other.tsl", "run takes one file"),
        ("run op.tsl --fast", "no flag named --fast"),
        ("check op.tsl --verify", "check does not take --verify"),
        ("run op.tsl --op", "--op needs a value"),
        ("run op.tsl --verify=yes", "--verify takes no value"),
        ("run op.tsl --in X", "--in takes NAME=VALUE, not 'X'"),
        ("run op.tsl --size N=-1", "--size needs a whole number of 0 or more, not '-1'"),
        ("run op.tsl --size N=1 --typical N=4k", "--typical needs a whole number"),
        ("run op.tsl --size N=1 --device cpu", "--device takes gpu, gpu:INDEX, sim or ref"),
        ("run op.tsl --size N=1 --in scale=1 --in scale=2", "--in gives scale twice"),
        ("run op.tsl --size N=1 --out Y=y.npy --out Y=y.npy", "--out names y.npy twice"),
        ("compile op.tsl", "name its file with -o"),
        ("compile op.tsl --emit sass", "--emit takes loop, tile"),
        ("compile op.tsl --emit ptx --arch sm_70", "--arch takes sm_90a or sm_80, not 'sm_70'"),
        ("compile op.tsl --emit ptx --precision high", "--precision takes default, exact or tf32"),
        ("compile op.tsl --emit ptx --disable everything", "--disable takes wgmma"),
        ("explain op.tsl --json --html", "choose one"),
        ("tune op.tsl --size N=1 --budget 0", "--budget needs a number of seconds above 0"),
    ],
)
def test_wrong_usage(tslc, line, message):
    tslc.write(COPY)
    said = tslc.refuse(*line.split(), status=2)
    assert said.startswith("tslc: error: ")
    assert message in said


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run absent.tsl", "cannot read absent.tsl: No such file"),
        ("check .", "cannot read .: Is a directory"),
        ("run op.tsl", "nothing gives a value to N"),
        ("run op.tsl --size M=1", "its open sizes are N"),
        ("run op.tsl --in Z=z.npy", "its inputs are X, scale"),
        ("run op.tsl --in X=absent.npy", "cannot read absent.npy"),
        ("run op.tsl --size N=1 --out X=x.npy", "copy has no output named X"),
        ("run op.tsl --size N=1 --in scale=two", "scale is a scalar of type f32, and cannot be 'two'"),
        ("run op.tsl --size N=1 -D N=2", "--size makes N 1, but -D fixes it at 2"),
        ("run op.tsl --size N=1 --device gpu:4096", "tslc: error: "),
        ("explain op.tsl --typical K=3", "copy has no size named K"),
        ("explain op.tsl --schedule absent", "cannot read absent"),
        ("compile op.tsl --emit loop -o absent/op.loop", "cannot write absent/op.loop"),
        ("compile op.tsl --emit loop -o /dev/full", "No space left"),
    ],
)
def test_faults(tslc, line, message):
    tslc.write(COPY)
    assert message in tslc.refuse(*line.split())
    assert tslc.files() == ["op.tsl"]


def test_check_goes_on_after_a_bad_file(tslc):
    first = tslc.write("op f(X: f32[N]) -> (Y: f32[N]) {\n  Y[i] = tahn(X[i])\n}", "first.tsl")
    second = tslc.write("op f(", "second.tsl")
    said = tslc.refuse("check", first, tslc.write(COPY), second)
    assert re.findall(r"^(\S+): error", said, re.MULTILINE) == ["first.tsl:2:10", "second.tsl:1:6"]
    assert "\033" not in said


def test_values_may_be_joined_to_flags(tslc):
    done = tslc("run", tslc.write(COPY), "--op=copy", "-DN=3", "--in=scale=0", "--device=ref")
    assert re.fullmatch(r"Y: f32\[3\] =( -?0){3}\n", done.stdout)


def test_imports_are_searched_for(tslc):
    source = tslc.write('import "norms.tsl"\nop f(X: bf16[M, N]) -> (Y: bf16[M, N]) { Y = softmax(X) }')
    assert "norms.tsl" in tslc.refuse("check", source)
    assert tslc("check", source, "-I", tslc.root / "examples").stderr == ""


def test_run_says_when_it_simulates(tslc):
    tslc.environment["CUDA_VISIBLE_DEVICES"] = ""
    done = tslc("run", tslc.write(COPY), "--size", "N=5", "--verify")
    assert "this runs on the simulator" in done.stderr
    assert "Y matches the reference" in done.stderr
