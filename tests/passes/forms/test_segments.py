"""Ranges read from memory, of which the longest are shared among blocks."""

import json
import re

import numpy as np
import pytest

RANGE = "z if First[i] <= z < End[i]"
TERMS = {
    "sum": ("X: f32[N]", "Y: f32[M]", f"Y[i] = sum[{RANGE}] X[z]"),
    "masked_maximum": ("X: f32[N]", "Y: f32[M]", f"Y[i] = max[{RANGE} and X[z] < 2] X[z]"),
    "count": ("X: f32[N]", "Y: i64[M]", f"Y[i] = sum[{RANGE} and X[z] > 0] 1"),
    "any": ("X: f32[N]", "Y: bool[M]", f"Y[i] = any[{RANGE}] (X[z] < 9 and z * z // 20000 == 312)"),
    "siblings": ("X: f32[N]", "Y: f32[M]", f"Y[i] = (max[{RANGE}] X[z]) - min[{RANGE}] X[z]"),
    "mean_of_rows": ("X: f32[N, 3]", "Y: f32[M, 3]", f"Y[i,d] = mean[{RANGE}] X[z,d]"),
    "own_weight": ("X: f32[N], W: f32[M]", "Y: f32[M]", f"Y[i] = sum[{RANGE}] tanh(X[z] * W[i])"),
    "own_filter": ("X: f32[N], W: f32[M]", "Y: i64[M]", f"Y[i] = sum[{RANGE} and X[z] > W[i]] 1"),
    "own_position": ("X: f32[N]", "Y: i64[M]", f"Y[i] = sum[{RANGE} and X[z] > 2] (z - First[i])"),
    "logsumexp": ("X: f32[N]", "Y: f32[M]", f"Y[i] = logsumexp[{RANGE}] (X[z] + 200)"),
    "argmax": ("X: f32[N]", "Y: i64[M]", f"Y[i] = argmax[{RANGE}] floor(X[z])"),
    "variance": (
        "X: f32[N]",
        "Y: f32[M]",
        f"m[i] = mean[{RANGE}] (X[z] + 100)\nY[i] = mean[{RANGE}] (X[z] + 100 - m[i]) ** 2",
    ),
    "softmax_of_rows": (
        "X: f32[N], W: f32[M], V: f32[N, 3]",
        "Y: f32[M, 3]",
        f"m[i] = logsumexp[{RANGE}] (X[z] * W[i])\nY[i,d] = sum[{RANGE}] exp(X[z] * W[i] - m[i]) * V[z,d]",
    ),
}
SCORE = "sum[e] Q[i,e] * K[z,e] / 4"
DOTS = {
    "attention": (
        "Q: bf16[M, 64], K: bf16[N, 64], V: bf16[N, 64]",
        "Y: bf16[M, 64]",
        f"s[i,z] = {SCORE}\nm[i] = logsumexp[{RANGE}] s[i,z]\nY[i,d] = sum[{RANGE}] exp(s[i,z] - m[i]) * V[z,d]",
    ),
    "best_score": ("Q: bf16[M, 64], K: bf16[N, 64]", "Y: f32[M]", f"Y[i] = max[{RANGE}] {SCORE}"),
    "outer_products": (
        "A: bf16[N, 64], B: bf16[N, 16]",
        "Y: f32[M, 64, 16]",
        f"Y[i,d,e] = sum[{RANGE}] A[z,d] * B[z,e]",
    ),
}
EVERY_WAY = ("sum", "own_weight", "logsumexp")
LENGTH = 9000


def abutting(*ends):
    return ends[:-1], ends[1:]


SEGMENTS = {
    "skewed": abutting(0, 3, 3, 40, 5200, 5201, 5300, 8990, 8999, LENGTH),
    "on_edges": abutting(0, 1024, 1024, 3072, 4096, 8192),
    "one": abutting(0, LENGTH),
    "overlapping": ((0, 100, 1500, 1600, 2048, 5000), (7000, 1100, 1700, 8000, 4096, 9000)),
    "out_of_order": ((6000, 10, 3000, 0, 8000, 20), (9000, 5000, 2000, 3100, 8100, 8500)),
    "beyond_the_ends": ((-5000, -1, 4000, 2**31 - 1), (2500, 3000, 2**31 - 1, 0)),
}


def source(tslc, terms):
    inputs, output, definition = (TERMS | DOTS)[terms]
    return tslc.write(f"op f({inputs}, First: i32[M], End: i32[M]) -> ({output}) {{ {definition} }}")


def verify(tslc, terms, segments, kernel, *words):
    """Returns the tile IR."""
    pins = tslc.write(f"tessel-schedule 1\nstore Y\ncomplete\nkernel 0 {kernel}\n", "pins")
    words = [source(tslc, terms), "--schedule", pins, "--size", f"N={LENGTH}", *words]
    for name, ends in zip(("First", "End"), SEGMENTS[segments], strict=True):
        words += ["--in", f"{name}={tslc.save(f'{name}.npy', np.array(ends, np.int32))}"]
    report = tslc("run", *words, "--verify", "--dump-after", "tile").stderr
    assert "Y matches the reference" in report
    return report


@pytest.mark.parametrize("device", ["sim/sm_90a", "gpu/sm_90a"])
@pytest.mark.parametrize("offsets", [0, 1])
@pytest.mark.parametrize(
    ("terms", "segments"),
    [(terms, name) for terms in TERMS for name in (SEGMENTS if terms in EVERY_WAY else ["skewed"])],
)
def test_any_segments_give_the_right_values(tslc, terms, segments, offsets, device):
    # Rows of several segments in one tile would make a dot.
    tiles = "grid i=1 " * (terms == "softmax_of_rows" and not offsets)
    kernel = f"{tiles}with balance=1 parts=1 offsets={offsets}"
    assert "Y.stretch" in verify(tslc, terms, segments, kernel, *tslc.device(device))


@pytest.mark.parametrize(
    "device", ["sim/sm_90a", pytest.param("sim/sm_80", marks=pytest.mark.sweep), "gpu/sm_90a"]
)
@pytest.mark.parametrize(
    "segments",
    [name if name == "skewed" else pytest.param(name, marks=pytest.mark.sweep) for name in SEGMENTS],
)
@pytest.mark.parametrize(
    ("terms", "tiles"),
    [
        ("attention", "grid i=64 with"),
        ("best_score", "grid i=64 with"),
        ("outer_products", "grid i=1 d=64 e=16 with offsets=1"),
    ],
)
def test_dots_leave_long_segments_to_a_last_kernel(tslc, terms, tiles, segments, device):
    words = [*tslc.device(device), *tslc.each("--typical", f"M=512 N={LENGTH}")]
    tile_ir = verify(tslc, terms, segments, f"{tiles} balance=1 parts=1", *words)
    _, main, last = tile_ir.split("\nkernel ")[1:4]
    assert " dot " in main
    assert "Y.stretch0" in main
    assert "Y.stretch1" not in main
    assert "Y.stretch1" in last


def kernels(tslc, program, length, typical_segment=32, tiles=None):
    sizes = f"M={length // typical_segment} N={length}"
    words = ["--arch", "sm_90a", "--json", *tslc.each("--typical", sizes)]
    if tiles:
        schedule = f"tessel-schedule 1\nstore Y\ncomplete\nkernel 0 {tiles} parts=1\n"
        words += ["--schedule", tslc.write(schedule, "pinned.schedule")]
    return [kernel["schedule"] for kernel in json.loads(tslc("explain", program, *words).stdout)["kernels"]]


def test_only_much_data_is_searched_for_long_segments(tslc):
    assert "balance=1" in kernels(tslc, source(tslc, "sum"), 2**24)[-1]
    assert len(kernels(tslc, source(tslc, "sum"), 2**12)) == 1


@pytest.mark.parametrize("typical_segment", [32, 2048])
@pytest.mark.parametrize("terms", [name for name in TERMS if name != "softmax_of_rows"])
def test_segments_are_balanced_unasked(tslc, terms, typical_segment):
    assert "balance=1" in kernels(tslc, source(tslc, terms), 2**22, typical_segment)[-1]


def kernels_with_dots(tslc, terms, length):
    tiles = "grid i=1 loop z=32 with offsets=1" if terms == "outer_products" else "grid i=64 loop z=128 with"
    return kernels(tslc, source(tslc, terms), length, 128, tiles)


@pytest.mark.parametrize("terms", DOTS)
def test_dots_are_balanced_where_that_costs_little(tslc, terms):
    balanced = ["balance=1" in kernel for kernel in kernels_with_dots(tslc, terms, 2**24)]
    assert balanced == [False, True, False]
    assert len(kernels_with_dots(tslc, terms, 2**12)) < 3


@pytest.mark.parametrize("terms", DOTS)
def test_a_long_segment_holds_up_no_other_stretch(tslc, terms):
    first, _, last = kernels_with_dots(tslc, terms, 2**24)
    assert " stretch=1 " in first
    assert " stretch=1 " in last


def test_few_segments_share_a_tile_that_steps_to_its_longest(tslc):
    main = kernels(tslc, source(tslc, "logsumexp"), 2**26)[-1]
    assert "offsets=1" in main
    assert int(re.search(r" i=(\d+)", main)[1]) <= 16


def test_ranges_that_must_overlap_are_not_balanced_beside_dots(tslc):
    assert len(kernels(tslc, source(tslc, "attention"), 2**22, 1)) == 1


def test_two_passes_over_long_segments_get_a_kernel_each(tslc):
    program = tslc.write(
        "op f(X: f32[N], First: i32[M], End: i32[M]) -> (Y: f32[M]) {\n"
        f"  m[i] = mean[{RANGE}] X[z]\n  Y[i] = sum[{RANGE}] abs(X[z] - m[i])\n}}"
    )
    assert ["balance=1" in kernel for kernel in kernels(tslc, program, 2**24)] == [False, True] * 2
    assert len(kernels(tslc, program, 2**12)) == 1


def test_ranges_in_rows_of_their_own_are_not_searched(tslc):
    program = tslc.write(
        f"op f(X: f32[M, N], First: i32[M], End: i32[M]) -> (Y: f32[M]) {{ Y[i] = sum[{RANGE}] X[i,z] }}"
    )
    assert not any("balance=1" in kernel for kernel in kernels(tslc, program, 2**20, 2**10))
