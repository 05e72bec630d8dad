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
    "gathered": ("X: f32[N], Id: u8[N], W: f32[256]", "Y: f32[M]", f"Y[i] = sum[{RANGE}] X[z] * W[Id[z]]"),
    "gathered_softmax": (
        "X: f32[M], Id: u8[N], W: f32[256]",
        "Y: f32[M]",
        f"Y[i] = logsumexp[{RANGE} and Id[z] > 3] (X[i] * W[Id[z]])",
    ),
    "gathered_integers": ("Id: u8[N], W: i32[256]", "Y: i64[M]", f"Y[i] = argmin[{RANGE}] W[Id[z]]"),
    "largest": ("X: f32[N]", "Y: f32[M, 5]", f"Y[i,r] = max(r)[{RANGE} and X[z] < 3] X[z]"),
    "first_of_equals": (
        "Id: u8[N], W: f32[256]",
        "Y: i64[M, 3]",
        f"Y[i,r] = argmax(r)[{RANGE}] floor(W[Id[z]])",
    ),
    "added": ("X: f32[N], Y: f32[M]", "Y", f"Y[i] += logsumexp[{RANGE}] X[z]"),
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
EVERY_WAY = ("gathered", "own_weight", "logsumexp")
SELECTIONS = ("largest", "first_of_equals")
LENGTH = 9000
TWO_LEVELS = "M=19999 N=139999"  # gives strips of 128 points, and of 64 of those; no size need divide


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
    stored = "Y_new" if terms == "added" else "Y"
    pins = tslc.write(f"tessel-schedule 1\nstore {stored}\ncomplete\nkernel 0 {kernel}\n", "pins")
    tslc.environment |= {"TESSEL_SIM_COUNT": "1"}
    words = [source(tslc, terms), "--schedule", pins, "--size", f"N={LENGTH}", *words]
    for name, ends in zip(("First", "End"), SEGMENTS[segments], strict=True):
        words += ["--in", f"{name}={tslc.save(f'{name}.npy', np.array(ends, np.int32))}"]
    report = tslc("run", *words, "--verify", "--dump-after", "tile").stderr
    assert "Y matches the reference" in report
    assert not re.search(r"_general_\d executed", report)
    return report


@pytest.mark.parametrize("device", ["sim/sm_90a", "gpu/sm_90a"])
@pytest.mark.parametrize("offsets", [pytest.param(0, marks=pytest.mark.sweep), 1])
@pytest.mark.parametrize(
    ("terms", "segments"),
    [
        pytest.param(terms, name, marks=() if name == "skewed" else pytest.mark.sweep)
        for terms in TERMS
        for name in (SEGMENTS if terms in EVERY_WAY else ["skewed"])
    ],
)
def test_any_segments_give_the_right_values(tslc, terms, segments, offsets, device):
    # Rows of several segments in one tile would make a dot.
    tiles = "grid i=1 " if terms == "softmax_of_rows" and not offsets else "grid i=4 "
    kernel = f"{tiles}with balance=1 parts=1 offsets={offsets}"
    tile_ir = verify(tslc, terms, segments, kernel, *tslc.device(device), *tslc.each("--typical", TWO_LEVELS))
    assert ".strip0" in tile_ir
    assert (".strips0" in tile_ir) != (terms in SELECTIONS)
    assert ("terms_" in tile_ir) or not (offsets and terms.startswith("gathered"))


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
        ("outer_products", "grid i=1 d=64 e=16 loop z=32 with offsets=1"),
    ],
)
def test_dots_leave_long_segments_to_a_last_kernel(tslc, terms, tiles, segments, device):
    words = [*tslc.device(device), *tslc.each("--typical", TWO_LEVELS)]
    tile_ir = verify(tslc, terms, segments, f"{tiles} balance=1 parts=1", *words)
    kernels = [
        kernel for kernel in tile_ir.split("\nkernel ") if not re.match(r"\w+_(general|unbounded)", kernel)
    ]
    main, last = kernels[-2:]
    assert " dot " in main
    assert "Y.strip" not in main
    assert "Y.strip" in last


@pytest.mark.parametrize("device", ["sim/sm_90a", "gpu/sm_90a"])
@pytest.mark.parametrize("rows", [("N", "z"), ("2, N", "1, z")], ids=["matrix", "batch"])
def test_tma_leaves_out_the_rows_of_other_segments(tslc, rows, device):
    shape, subscripts = rows
    program = tslc.write(
        f"op f(A: f16[{shape}, 64], B: f16[N, 16], First: i32[M], End: i32[M]) -> (Y: f32[M, 64, 16]) {{\n"
        f"  Y[i,d,e] = sum[{RANGE}] A[{subscripts}, d] * B[z,e]\n}}"
    )
    first, end = np.array(
        [(-9, 1), (2, 2), (3, 35), (36, 133), (100, 40), (140, 999), (150, 160)], np.int32
    ).T
    words = ["--in", f"First={tslc.save('first.npy', first)}", "--in", f"End={tslc.save('end.npy', end)}"]
    for name, lengths in (("A", (2, 150, 64)[-shape.count(",") - 2 :]), ("B", (150, 16))):
        values = np.random.default_rng(0).standard_normal(lengths).astype(np.float16)
        values[..., [1, 2, 35, 133, 139], :] = np.nan
        words += ["--in", f"{name}={tslc.save(f'{name}.npy', values)}"]
    pins = "tessel-schedule 1\nkernel 0 grid i=1 d=64 e=16 loop z=32 with offsets=1 parts=1\n"
    words += ["--schedule", tslc.write(pins, "pins"), *tslc.device(device)]
    report = tslc("run", program, *words, "--verify", "--dump-after", "roles").stderr
    assert "Y matches the reference" in report
    assert len(re.findall(r"assign [AB]_\d+ value\(where.* boxes ", report)) == 2


def instructions(tslc, terms, kernel, first, end):
    """Of each launch, on the simulator."""
    tslc.environment |= {"TESSEL_SIM_COUNT": "1"}
    words = ["--size", f"N={max(end)}", *tslc.each("--typical", TWO_LEVELS), *tslc.device("sim/sm_90a")]
    for name, ends in (("First", first), ("End", end)):
        words += ["--in", f"{name}={tslc.save(f'{name}.npy', np.array(ends, np.int32))}"]
    pins = tslc.write(f"tessel-schedule 1\nstore Y\ncomplete\nkernel 0 {kernel} parts=1\n", "pins")
    report = tslc("run", source(tslc, terms), "--schedule", pins, *words).stderr
    return [int(count) for count in re.findall(r"executed (\d+) instructions", report)]


@pytest.mark.parametrize(("terms", "offsets"), [("sum", 0), ("sum", 1), ("gathered", 1)])
def test_a_long_segment_costs_its_own_tile_little(tslc, terms, offsets):
    kernel = f"grid i=8 loop z=32 with balance=1 offsets={offsets}"
    short, long = (
        instructions(tslc, terms, kernel, *abutting(0, 5, 9, length, length + 3))[-1]
        for length in (4000, 40000)
    )
    assert long < 2 * short


def test_sizes_that_fail_the_typical_guard_are_balanced_too(tslc):
    tslc.environment |= {"TESSEL_SIM_COUNT": "1"}
    words = [
        "--size",
        f"N={LENGTH + 1}",
        *tslc.each("--typical", "M=20000 N=140000"),
        *tslc.device("sim/sm_90a"),
    ]
    for name, ends in zip(("First", "End"), SEGMENTS["skewed"], strict=True):
        words += ["--in", f"{name}={tslc.save(f'{name}.npy', np.array(ends, np.int32))}"]
    report = tslc("run", source(tslc, "gathered"), *words, "--verify").stderr
    assert "Y matches the reference" in report
    assert len(re.findall(r"_general_\d executed", report)) == 4


def test_a_flat_walk_leaps_between_scattered_ranges(tslc):
    kernel = "grid i=8 loop z=32 with balance=0 offsets=0"
    first = np.random.default_rng(0).permutation(16)
    near, far = (sum(instructions(tslc, "sum", kernel, first * gap, first * gap + 4)) for gap in (256, 2560))
    assert far < 1.1 * near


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


@pytest.mark.sweep
@pytest.mark.parametrize("typical_segment", [32, 2048])
@pytest.mark.parametrize("terms", [name for name in TERMS if name != "softmax_of_rows"])
def test_segments_are_balanced_unasked(tslc, terms, typical_segment):
    assert any("balance=1" in kernel for kernel in kernels(tslc, source(tslc, terms), 2**22, typical_segment))


def kernels_with_dots(tslc, terms, length):
    tiles = "grid i=1 loop z=32 with offsets=1" if terms == "outer_products" else "grid i=64 loop z=128 with"
    return kernels(tslc, source(tslc, terms), length, 128, tiles)


@pytest.mark.parametrize("terms", DOTS)
def test_dots_are_balanced_where_that_costs_little(tslc, terms):
    balanced = ["balance=1" in kernel for kernel in kernels_with_dots(tslc, terms, 2**24)]
    assert balanced[-2:] == [True, False]
    assert len(kernels_with_dots(tslc, terms, 2**12)) < 3


def test_few_long_segments_of_dots_all_go_to_strips(tslc):
    found = kernels(tslc, source(tslc, "outer_products"), 2**22, 2**19)
    assert "balance=1" in found[-2]
    assert "strip=1 " in found[1]


def test_few_segments_share_a_tile_that_steps_to_its_longest(tslc):
    (main,) = (kernel for kernel in kernels(tslc, source(tslc, "logsumexp"), 2**26) if "balance=1" in kernel)
    assert "offsets=1" in main
    assert int(re.search(r" i=(\d+)", main)[1]) <= 32


def test_ranges_that_must_overlap_are_not_balanced_beside_dots(tslc):
    assert len(kernels(tslc, source(tslc, "attention"), 2**22, 1)) == 1


def test_two_passes_over_long_segments_get_a_kernel_each(tslc):
    program = tslc.write(
        "op f(X: f32[N], First: i32[M], End: i32[M]) -> (Y: f32[M]) {\n"
        f"  m[i] = mean[{RANGE}] X[z]\n  Y[i] = sum[{RANGE}] abs(X[z] - m[i])\n}}"
    )
    assert sum("balance=1" in kernel for kernel in kernels(tslc, program, 2**24)) == 2
    assert len(kernels(tslc, program, 2**12)) == 1


def test_segments_inside_a_further_sum_get_a_kernel_of_their_own(tslc):
    program = tslc.write(
        f"op f(X: f32[N], First: i32[M], End: i32[M]) -> (Y: f32) {{ Y = sum[i] tanh(sum[{RANGE}] X[z]) }}"
    )
    assert any("balance=1" in kernel for kernel in kernels(tslc, program, 2**24))


def test_ranges_in_rows_of_their_own_are_not_searched(tslc):
    program = tslc.write(
        f"op f(X: f32[M, N], First: i32[M], End: i32[M]) -> (Y: f32[M]) {{ Y[i] = sum[{RANGE}] X[i,z] }}"
    )
    assert not any("balance=1" in kernel for kernel in kernels(tslc, program, 2**20, 2**10))


@pytest.mark.parametrize("outside", ["-inf", "-2.0"])
def test_a_maximum_with_a_mask_for_its_range_has_a_gradient_of_linear_work(tslc, outside):
    program = tslc.write(
        "op forward(X: f32[N], First: i32[M], End: i32[M]) -> (Y: f32[M]) {\n"
        f"  Y[i] = max[z] where(First[i] <= z < End[i], X[z], {outside})\n}}\n"
        "op f = grad forward(X) -> (Y)"
    )
    assert (
        "whole box" not in tslc("explain", program, "--op", "f", *tslc.each("--typical", TWO_LEVELS)).stdout
    )
    words = ["--op", "f", "--size", "N=600", *tslc.each("--typical", TWO_LEVELS)]
    for name, ends in zip(("First", "End"), abutting(0, 1, 1, 3, 400, 590), strict=True):
        words += ["--in", f"{name}={tslc.save(f'{name}.npy', np.array(ends, np.int32))}"]
    words += ["--in", f"X={tslc.save('x.npy', np.arange(600, dtype=np.float32) % 3 - 2)}"]
    assert "dX matches the reference" in tslc("run", program, *words, "--verify").stderr
