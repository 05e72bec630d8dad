"""Runs the files of cases/: tile IR whose comments say what each pass must make of it (docs/research.md)."""

import re
from pathlib import Path

import pytest

CASES = [
    pytest.param(path, *section.split("\n", 1), id=f"{path.stem}-{section.split()[0]}")
    for path in sorted(Path(__file__).parent.glob("cases/*.tir"))
    for section in path.read_text().split("# pass: ")[1:]
]


def kernel_passes(tslc):
    names = tslc("opt", "--list").stdout.split()
    return names[names.index("tile") + 1 : names.index("generate")]


def unmet(directives, text):
    """The first directive that the text fails, or None."""
    rest = text
    for word, wanted in re.findall(r"^# (expect|absent): (.*)", directives, re.MULTILINE):
        if (wanted in text) if word == "absent" else (wanted not in rest):
            return f"{word}: {wanted}"
        rest = rest.partition(wanted)[2] if word == "expect" else rest
    return None


@pytest.mark.parametrize(("path", "name", "directives"), CASES)
def test_the_pass_does_what_its_file_expects(tslc, path, name, directives):
    passes = kernel_passes(tslc)
    earlier = tslc.each("--pass", " ".join(passes[: passes.index(name)]))
    before, after = (tslc("opt", path, *flags).stdout for flags in (earlier, [*earlier, "--pass", name]))
    assert unmet(directives, after) is None, after
    assert unmet(directives, before), "the expectations held before the pass ran"


def test_every_pass_has_a_file(tslc):
    assert {case.values[1] for case in CASES} == set(kernel_passes(tslc))


def test_shares_of_a_deferred_reduction_may_not_leave_their_layout(tslc):
    program = tslc.write("op f(X: f32[M, N]) -> (Y: f32[M]) { Y[i] = sum[z] X[i,z] }")
    pins = tslc.write("tessel-schedule 1\nstore Y\nkernel 0 grid i=2 loop z=256 with parts=1\n", "pins")
    text = tslc("compile", program, "--schedule", pins, "--emit", "tile").stdout
    text = text.replace("tile sum_0: f32[i]\n", "tile sum_0: f32[i]\ntile wide: f32[i, z]\n")
    text = re.sub(r"reduce sum_0 .*", r"\g<0>\nassign wide value(sum_0[i])", text)
    message = tslc.refuse("compile", tslc.write(text, "f.tir"), "--emit", "ptx")
    assert "a deferred reduction is read in another layout before its join" in message
