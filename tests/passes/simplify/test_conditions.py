"""Conditions that imply bounds: the values stay, and the loops are bounded."""

import json

import numpy as np
import pytest

LINES = {
    "abs": "abs(j - i) <= 2",
    "size_quotients": "j // (N // 40) <= i // (N // 40) and i // (N // 50) <= j // (N // 50)",
    "circular": "(i - j + 2) % N <= 4",
    "nearest_way": "min(abs(i - j), N - abs(i - j)) <= 2",
    "dilated": "(i - j) % 3 == 1 and abs(j - i) < 8",
    "global": "abs(j - i) <= 1 or j < 3 or i == 5",
    "wide_scalar": "abs(j - i) <= huge and (j - i) ** 2 <= r * r",
    "float_radius": "((j - i) / w) ** 2 <= 1.1",
    "loaded": "abs(j - At[i]) <= 2",
    "loaded_square": "(j - At[i]) ** 2 <= 9",
    "wide_centre": "abs(j - Wide[i]) <= 2",
    "wide_start": "-1 <= j - Wide[i] < 3",
    "wide_length": "0 <= j - Wide[i] < Wide[N - 1 - i]",
    "loaded_float": "abs(j - Place[i]) / 3 < 0.7",
}
INPUTS = "X: f32[N], At: i32[N], Wide: i64[N], Place: f32[N], r: i32 = 3, huge: i64 = 0x7FFFFFFFFFFFFFFF, w: f32 = -2.5"
PLANES = {
    "abs": "abs(a - i) <= 2 and abs(b - j) <= 2",
    "max": "max(abs(a - i), abs(b - j)) < 3",
    "floats": "abs(f32(a) - i) <= 2.5 and not abs(j - 1.0 * b) >= 3",
    "named": "near[i,j,a,b]",
}
SHAPES = {
    "disc": "(a - i) ** 2 + 2 * (b - j) ** 2 <= 8",
    "root": "sqrt((a - i) ** 2 + (b - j - 0.5) ** 2) < 2.5",
    "diamond": "abs(a - i) + abs(b - j) <= 2",
    "cross": "a == i and abs(b - j) < 3 or b == j and abs(a - i) < 3",
}


def whole_boxes(tslc, *words):
    plan = json.loads(tslc("explain", *words, "--json").stdout)
    return [box for kernel in plan["kernels"] for box in kernel["whole_boxes"]]


def verify(tslc, *words):
    tslc("run", *words, "--device", "sim", "--verify")


@pytest.mark.sweep
@pytest.mark.parametrize("name", LINES)
def test_a_window_is_bounded_and_loses_no_point(tslc, name):
    """A position stays in one loop, and a sum is parted or solved."""
    body = f"Y[i] = sum[j if {LINES[name]}] X[j]\nBest[i] = argmax[j if {LINES[name]}] X[j]"
    words = [tslc.write(f"op f({INPUTS}) -> (Y: f32[N], Best: i32[N]) {{ {body} }}"), "--typical", "N=100000"]
    at, place = np.arange(45) - 4, np.arange(45, dtype="f4") * 1.3 - 9
    at[[0, 7, 8]], place[:4] = (2, -(2**31), 2**31 - 1), (np.nan, np.inf, -np.inf, 1e30)
    wide = at.copy()
    wide[[1, 2, 3, 4, 41, 43]] = -(2**63), 5 - 2**63, 2**63 - 1, -(2**62), 2**63 - 1, 2**63 - 1
    wide[40] = 2**62 + 9
    inputs = {"At": at, "Wide": wide, "Place": place}
    verify(
        tslc,
        *words,
        *tslc.each("--in", " ".join(f"{k}={tslc.save(k + '.npy', v)}" for k, v in inputs.items())),
    )
    assert not whole_boxes(tslc, *words)


def pooling(tslc, condition):
    near = "near[i < H, j < W, a < H, b < W] = abs(a - i) < 3 and abs(b - j) < 3"
    source = f"op f(X: f32[H, W]) -> (S: f32[H, W]) {{ {near}\nS[i,j] = mean[a, b if {condition}] X[a,b] }}"
    return [tslc.write(source), *tslc.each("--typical", "H=2048 W=2048")]


@pytest.mark.sweep
@pytest.mark.parametrize("name", PLANES)
def test_a_box_gets_the_schedule_of_the_plain_window(tslc, name):
    plain = tslc(
        "compile", *pooling(tslc, "i - 2 <= a <= i + 2 and j - 2 <= b <= j + 2"), "--emit", "schedule"
    )
    assert tslc("compile", *pooling(tslc, PLANES[name]), "--emit", "schedule").stdout == plain.stdout


@pytest.mark.parametrize("name", SHAPES)
def test_a_shape_is_a_mask_within_its_box(tslc, name):
    words = pooling(tslc, SHAPES[name])
    verify(tslc, *words, *tslc.each("--size", "H=7 W=9"))
    assert not whole_boxes(tslc, *words)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("seen", "arch"),
    [("abs(i - j) <= 20 or j < 3 or i == 100", "sm_90a"), ("(i - j) % N < 40 and j // 16 != 3", "sm_80")],
)
def test_attention_leaves_the_gaps_out_of_its_one_loop(tslc, seen, arch):
    source = tslc.write(f"""op f(Q: bf16[N, 32], K: bf16[N, 32], V: bf16[N, 32]) -> (O: bf16[N, 32]) {{
      s[i,j] = where({seen}, sum[d] Q[i,d] * K[j,d] / 6, -inf)
      p[i,j] = exp(s[i,j] - max[k] s[i,k])
      O[i,d] = (sum[j] p[i,j] * V[j,d]) / sum[j] p[i,j] }}""")
    words = [source, "--typical", "N=65536", "--arch", arch]
    verify(tslc, *words, "--size", "N=330")
    plan = json.loads(tslc("explain", *words, "--json").stdout)
    assert len(plan["kernels"]) == 1
    assert not plan["kernels"][0]["whole_boxes"]
