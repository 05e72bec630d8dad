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
