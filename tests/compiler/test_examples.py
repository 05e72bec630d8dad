"""Each example, at awkward sizes under the schedule for large ones, agrees with the reference evaluator."""

import json
import re
from dataclasses import dataclass, field

import numpy as np
import pytest


@dataclass
class Case:
    file: str
    op: str
    fixed: str
    typical: str
    sizes: str
    inputs: dict = field(default_factory=dict)  # the others are random


LONG = "B=4 H=16 G=16 M=4096 N=4096"
HEADS = "B=1 H=32 N=8192"
BIG = "M=4096 N=4096 K=4096"
ROWS = "M=32768 N=4096"
MORE = "streaming_more"
IMAGES = "N=128 H=28 W=28"
random = np.random.default_rng(0)


def small(*shape):
    return 0.1 * random.standard_normal(shape)


DECAY = {"Step": 0.1 * random.random((2, 70, 10)), "A": -random.random((10, 16))}
CASES = {
    "attention": Case("attention", "attention", "D=128 E=128", LONG, "B=1 H=2 G=1 M=130 N=140"),
    "causal": Case("attention", "causal", "D=64 E=64", LONG, "B=1 H=1 G=1 M=130 N=300"),
    "causal_80": Case("attention", "causal", "D=80 E=80 T=f16", LONG, "B=1 H=1 G=1 M=65 N=140"),
    "causal_f32": Case("attention", "causal", "T=f32", "", "B=2 H=2 G=1 M=33 N=70 D=20 E=7"),
    "decode": Case("attention", "causal", "D=128 E=128", "B=1 H=32 G=8 M=1 N=32768", "B=1 H=4 G=1 M=1 N=700"),
    "causal_by_value": Case("attention", "causal_by_value", "D=64", "B=4 H=16 N=4096", "B=1 H=1 N=140"),
    "alibi": Case("attention_variants", "alibi", "D=64", HEADS, "B=1 H=2 N=140"),
    "sinks": Case("attention_variants", "sinks", "D=64", HEADS, "B=1 H=2 N=140"),
    "softcap": Case("attention_variants", "softcap", "D=64", HEADS + " G=8", "B=1 H=2 G=1 N=140", {"cap": 2}),
    "window": Case(
        "attention_variants", "window", "D=64", HEADS + " G=8", "B=1 H=1 G=1 N=300", {"width": 100}
    ),
    "biased": Case("attention_variants", "biased", "D=64", HEADS + " M=8192", "B=1 H=2 M=70 N=136"),
    "block_sparse": Case("attention_variants", "block_sparse", "D=64", HEADS + " C=64", "B=1 H=1 N=300 C=3"),
    "packed": Case(
        "attention_variants", "packed", "D=64", "N=8192 H=32 B=8", "N=200 H=1", {"Start": [0, 1, 1, 140, 200]}
    ),
    "paged": Case(
        "attention_variants",
        "paged",
        "D=128 S=16",
        "B=32 H=32 G=8 P=8192 C=256",
        "H=8 G=2 P=40",
        {"Table": random.integers(40, size=(3, 20)), "Len": [301, 0, 17]},
    ),
    "fp8": Case("attention_variants", "fp8", "D=128", "B=4 H=16 N=4096", "B=1 H=1 N=144"),
    "linear_cross_entropy": Case(
        "streaming", "linear_cross_entropy", "", "M=8192 N=128256 K=2048", "M=70 N=300 K=72"
    ),
    "attention_kl": Case("streaming", "attention_kl", "D=64", "H=16 N=8192", "H=1 N=140"),
    "nearest": Case("streaming", "nearest", "K=128", "M=262144 N=4096", "M=70 N=300"),
    "contrastive": Case("streaming", "contrastive", "", "N=32768 K=512", "N=140 K=72", {"scale": 0.1}),
    "matmul": Case("matmul", "matmul", "", BIG, "M=130 N=264 K=200"),
    "matmul_odd": Case("matmul", "matmul", "", BIG, "M=33 N=65 K=67"),
    "matmul_deep": Case("matmul", "matmul", "", "M=128 N=128 K=262144", "M=40 N=24 K=1500"),
    "matmul_strided": Case("matmul", "matmul", "", BIG, "N=72", {"A": np.asfortranarray(small(136, 200))}),
    "linear_skinny": Case("matmul", "linear", "", "M=1 N=14336 K=4096", "M=1 N=300 K=1032"),
    "linear_i8": Case("matmul", "linear", "T=i8 U=i32", BIG, "M=70 N=48 K=272"),
    "linear_f64": Case("matmul", "linear", "T=f64", BIG, "M=33 N=40 K=50"),
    "linear_gelu": Case("matmul", "linear_gelu", "", BIG, "N=136", {"X": small(70, 200)}),
    "swiglu": Case("matmul", "swiglu", "", BIG, "N=136", {"X": small(70, 200)}),
    "rmsnorm_linear": Case("matmul", "rmsnorm_linear", "", BIG, "M=70 N=136 K=200"),
    "linear_w4": Case("matmul", "linear_w4", "", "M=16 N=28672 C=64", "M=5 N=200 C=3"),
    "low_rank": Case("matmul", "low_rank", "R=64", "M=8192 N=4096 K=4096", "M=70 N=40 K=48"),
    "monarch": Case("matmul", "monarch", "P=16 Q=32 R=32 S=16", "M=16384", "M=20"),
    "softmax": Case("norms", "softmax", "", ROWS, "M=5 N=4000"),
    "softmax_longer": Case("norms", "softmax", "", ROWS, "M=2 N=9001"),
    "layernorm": Case("norms", "layernorm", "", ROWS, "M=5 N=1000"),
    "add_rmsnorm": Case("norms", "add_rmsnorm", "", ROWS, "M=3 N=4096"),
    "groupnorm": Case("norms", "groupnorm", "", "B=32 C=256 N=16384", "B=1 C=24 N=333"),
    "column_sum": Case("norms", "column_sum", "", ROWS, "M=300 N=33"),
    "variance": Case("norms", "variance", "", "N=268435456", "", {"X": 30 + small(100003)}),
    "transpose": Case("movement", "transpose", "", "M=16384 N=8192", "M=130 N=264"),
    "rope": Case("movement", "rope", "D=64", "N=32768 H=32", "H=3", {"Position": [0, 7, 4095]}),
    "embedding": Case("movement", "embedding", "", "V=128256 D=4096 N=32768", "V=50 D=264 N=70"),
    "scatter_add": Case(
        "movement", "scatter_add", "V=50", "N=262144 D=512", "D=33", {"Id": random.integers(-2, 53, 300)}
    ),
    "cumsum": Case("movement", "cumsum", "", "M=8192 N=16384", "M=2 N=1500"),
    "selective_scan": Case("movement", "selective_scan", "S=16", "B=8 L=4096 D=4096", "", DECAY),
    "spmv": Case(
        "movement", "spmv", "", "M=2097152 N=2097152 Z=67108864", "N=90 Z=700", {"Start": [0, 3, 3, 600, 700]}
    ),
    "conv2d": Case("convolution", "conv2d", "R=3 S=3", IMAGES + " C=256 K=256", "N=2 H=9 W=8 C=64 K=40"),
    "depthwise": Case("convolution", "depthwise", "R=7", IMAGES + " C=192", "N=2 H=9 W=11 C=24"),
    "conv_transpose": Case(
        "convolution", "conv_transpose", "R=3", IMAGES + " C=128 K=64", "N=1 H=4 W=5 C=16 K=8"
    ),
    "max_pool": Case("convolution", "max_pool", "", "N=256 H=112 W=112 C=64", "N=2 H=7 W=10 C=24"),
    "heat": Case("convolution", "heat", "", "Z=512 Y=512 X=512", "Z=5 Y=19 X=70"),
    "feed_forward": Case(
        "block",
        "feed_forward",
        "",
        "M=4096 D=2048 F=8192",
        "M=70",
        {"Gate": small(72, 136), "Up": small(72, 136), "Down": small(136, 72)},
    ),
    "margins": Case("reductions", "margins", "", ROWS, "M=300 N=264"),
    "masked_with_sums": Case("reductions", "masked_with_sums", "", ROWS, "M=300 N=264"),
    "linear_with_squares": Case("reductions", "linear_with_squares", "", BIG, "M=130 N=264 K=72"),
    "best_matches": Case("reductions", "best_matches", "", "M=32768 N=32768 K=128", "M=140 N=300 K=128"),
    "segment_logsumexp": Case(
        "reductions",
        "segment_logsumexp",
        "",
        "M=262144 Z=8388608",
        "Z=5000",
        {"Start": [0, 3, 4, 4900, 5000]},
    ),
    "graph_attention": Case(
        "reductions",
        "graph_attention",
        "D=128",
        "M=131072 Z=4194304",
        "",
        {"Start": [0, 3, 3, 1900, 2000], "Other": random.integers(4, size=2000)},
    ),
    "histogram": Case(
        "reductions", "histogram", "", "N=134217728", "", {"X": random.integers(-5, 260, 9000)}
    ),
    "latent": Case(MORE, "latent", "D=256 R=64", "B=32 H=128 N=4096", "H=20 N=200", {"Len": [170, 0]}),
    "rotated": Case(MORE, "rotated", "D=32", "H=32 N=8192", "H=2 N=140"),
    "neighbourhood": Case(MORE, "neighbourhood", "D=64 Reach=3", "H=32 Y=128 X=128", "H=1 Y=11 X=21"),
    "chunked_linear": Case(MORE, "chunked_linear", "S=64 D=64 E=64", "H=32 C=128", "H=2 C=3"),
    "two_layers": Case(MORE, "two_layers", "D=128 E=128", "M=65536 F=2048", "M=140 F=200"),
    "density": Case(MORE, "density", "D=64", "M=65536 N=65536", "M=140 N=300"),
}
# Between them these use every capability and optimisation.
TYPICAL_CASES = ["causal", "decode", "matmul", "softmax"]


def op_flags(tslc, case):
    fixed, typical = tslc.each("-D", case.fixed), tslc.each("--typical", case.typical)
    return [tslc.example(case.file), "--op", case.op, *fixed, *typical]


def verify(tslc, case, *flags):
    words = ["run", *op_flags(tslc, case), *tslc.each("--size", case.sizes), "--verify", *flags]
    for name, value in case.inputs.items():
        words += ["--in", f"{name}={value if np.isscalar(value) else tslc.save(name + '.npy', value)}"]
    assert "matches the reference" in tslc(*words).stderr


def test_every_example_checks(tslc):
    assert tslc("check", *(tslc.root / "examples").glob("*.tsl")).stderr == ""


@pytest.mark.parametrize("device", ["sim/sm_90a", "sim/sm_80", "gpu/sm_90a", "gpu/sm_80"])
@pytest.mark.parametrize(
    "name", [name if name in TYPICAL_CASES else pytest.param(name, marks=pytest.mark.sweep) for name in CASES]
)
def test_example(tslc, name, device):
    verify(tslc, CASES[name], *tslc.device(device))


@pytest.mark.sweep
@pytest.mark.parametrize("device", ["sim/sm_90a", "gpu"])
@pytest.mark.parametrize("name", TYPICAL_CASES)
def test_with_each_switch_off(tslc, name, device):
    flags = tslc.device(device)
    switches = tslc("opt", "--list").stdout.partition("--disable accepts:")[2].split()
    assert "wgmma" in switches
    for switch in switches:
        verify(tslc, CASES[name], *flags, "--disable", switch)


@pytest.mark.parametrize(
    ("switches", "present", "absent"),
    [
        ("", r"wgmma\.mma_async", r"\bmma\.sync"),
        ("", r"cp\.async\.bulk", r"cp\.async\.c[ag]"),
        ("wgmma", r"\bmma\.sync", r"wgmma"),
        ("wgmma mma", r"\bfma\.", r"mma"),
        ("warp-roles", r"wgmma\.mma_async", r"setmaxnreg"),
        ("tma", r"cp\.async\.c[ag]", r"cp\.async\.bulk"),
        ("tma cp-async", r"ld\.global", r"cp\.async"),
    ],
)
def test_switches_change_the_instructions(tslc, switches, present, absent):
    flags = [*op_flags(tslc, CASES["matmul"]), "--arch", "sm_90a", *tslc.each("--disable", switches)]
    name = json.loads(tslc("explain", *flags, "--json").stdout)["kernels"][0]["name"]
    entries = tslc("compile", *flags, "--emit", "ptx").stdout.split(".entry ")
    code = next(entry for entry in entries if entry.startswith(name + "("))
    assert re.search(present, code)
    assert not re.search(absent, code)
