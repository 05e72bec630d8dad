"""Every level of IR parses back to the same text, and passes run on what was parsed."""

import re
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
OPS = [
    (path.stem, op)
    for path in sorted(EXAMPLES.glob("*.tsl"))
    for op in re.findall(r"^op (\w+)", path.read_text(), re.MULTILINE)
]
KERNEL_PASSES = [
    "units",
    "stage",
    "layouts",
    "updates",
    "advance",
    "roles",
    "prefetch",
    "stores",
    "barriers",
    "overlap",
    "waits",
    "turns",
    "defer",
    "unroll",
    "allocate",
]


def emit(tslc, file, op, form, *flags):
    return tslc("compile", tslc.example(file), "--op", op, "--emit", form, *flags).stdout


def read_back(tslc, text, *passes):
    return tslc("opt", tslc.write(text, "op.tir"), *tslc.each("--pass", " ".join(passes))).stdout


@pytest.mark.sweep
@pytest.mark.parametrize(("file", "op"), OPS)
def test_each_level_parses_back(tslc, file, op):
    for form in ("loop", "tile", "machine"):
        text = emit(tslc, file, op, form)
        assert read_back(tslc, text) == text


@pytest.mark.parametrize("flags", [[], ["--arch", "sm_80"], ["--disable", "tma"]])
def test_passes_resume_from_text(tslc, flags):
    op = ["attention", "causal"]
    flags = ["-D", "D=64", "-D", "E=64", "--typical", "M=4096", "--typical", "N=4096", *flags]
    text = emit(tslc, *op, "tile", *flags)
    for name in KERNEL_PASSES:
        text = read_back(tslc, text, name)
    assert text == emit(tslc, *op, "machine", *flags)


@pytest.mark.parametrize("level", ["tile", "machine"])
@pytest.mark.parametrize("op", [["attention", "causal"], ["norms", "variance"], ["movement", "cumsum"]])
def test_compile_resumes_from_kernels(tslc, op, level):
    name = tslc.write(emit(tslc, *op, level), "op.tir")
    for form in ("machine", "llvm"):
        assert tslc("compile", name, "--emit", form).stdout == emit(tslc, *op, form)
    entries = [
        re.findall(r"^\.visible \.entry.*?^}", text, re.M | re.S)
        for text in (tslc("compile", name, "--emit", "ptx").stdout, emit(tslc, *op, "ptx"))
    ]
    assert entries[0] and entries[0] == entries[1][: len(entries[0])]


def test_names_that_clash_stay_apart(tslc):
    source = "op f(X: f32[work, N], nan: f32) -> (Y: f32[work]) { Y[inf] = sum[rest] X[inf,rest] * nan }"
    text = tslc("compile", tslc.write(source), "--emit", "machine").stdout
    assert "work'2" in text
    assert read_back(tslc, text) == text


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ("tessel kernel 2", "tessel kernel 3", "op.tir:1:15: error: this is version 3"),
        ("tessel kernel 2", "tessel kernel 1", "is from an earlier Tessel"),
        (r"(assign \w+) value", r"\1 term", "expected a field of this assign statement"),
        (r"( +bind .*)\n", r"\1 {\n\1\n}\n", "this bind statement cannot have a body"),
        ("target sm_90a", "target sm_12", "expected a target, found `sm_12`"),
        ("warps=", "warps=9", "expected an integer from 1 to 32"),
        (r"  axis .*\n", "", "expected an axis"),
        (r"      bind .*\n", "", "there is no size, scalar or index"),
        (r"(assign \w+) value.*", r"\1", "this assign statement lacks an operand"),
        (r" +assign .*\n", "", "reads a tile before it is written"),
    ],
)
def test_faulty_kernel_text_gets_a_located_error(tslc, before, after, words):
    text = re.sub(before, after, emit(tslc, "norms", "softmax", "tile", "--arch", "sm_90a"))
    message = tslc.refuse("check", tslc.write(text, "op.tir"))
    assert re.match(r"op.tir:\d+:\d+: error", message)
    assert words in message


def test_kernel_passes_keep_their_order(tslc):
    name = tslc.write(emit(tslc, "norms", "softmax", "tile"), "op.tir")
    assert "units is next" in tslc.refuse("opt", name, "--pass", "waits")
    assert "compile from loop IR" in tslc.refuse("compile", name, "-o", "op.tslm")
