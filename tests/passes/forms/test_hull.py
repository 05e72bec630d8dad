"""Loops that are bounded by tables of the keys that their conditions test."""

import re

import numpy as np
import pytest

LENGTH = 300
KEYS = "A: i32[N], B: i32[N], Wide: i64[N], T: f32[N]"
TESTS = {
    "closed_window": "A[j] <= i <= B[j] and Wide[j] != 7",
    "equal": "Wide[i] == Wide[j]",
    "near": "abs(Wide[j] - Wide[i]) <= 20",
    "near_floats": "abs(T[j] - T[i]) / 2 < 10 and abs(T[i] - T[j]) <= 20",
    "recent": "T[i] - T[j] <= 20 and j <= i",
}


def keys(kind):
    random = np.random.default_rng(3)
    starts = np.array([0, 70, 71, 200, 290])
    first = starts[np.searchsorted(starts, np.arange(LENGTH), "right") - 1]
    if kind == "runs":
        first = first * 7 % 290
    if kind == "bad":
        first = random.integers(-5, LENGTH + 5, LENGTH)
    values = {
        "A": first.copy(),
        "B": first + 9 + 90 * (kind != "bad"),
        "Wide": first,
        "T": first.astype("f4"),
    }
    if kind == "bad":
        values["A"][:2], values["B"][5:7] = (2**31 - 1, -(2**31)), (2**31 - 1, -(2**31))
        values["Wide"][10:15] = -(2**63), 2**63 - 1, 2**63 - 5, 0, 2 * LENGTH + 1
        values["T"][20:25] = np.nan, np.inf, -np.inf, np.inf, -np.inf
    return values


def run(tslc, source, kind, *words):
    inputs = [f"{name}={tslc.save(name + '.npy', values)}" for name, values in keys(kind).items()]
    tslc.environment["TESSEL_CACHE_DIR"] = str(tslc.folder / "cache")
    words = [tslc.write(source), "--op", "f", "--device", "sim", *tslc.each("--in", " ".join(inputs)), *words]
    tslc("run", *words)


@pytest.mark.parametrize("test", TESTS)
def test_a_hull_loses_no_term_whatever_the_keys(tslc, test):
    source = f"op f({KEYS}, X: f32[N]) -> (Y: f32[N]) {{ Y[i] = sum[j if {TESTS[test]}] X[j] * sin(i + j) }}"
    assert "hull=1" in tslc("compile", tslc.write(source), "-D", "N=300", "--emit", "schedule").stdout
    for kind in "rising", "bad":
        run(tslc, source, kind, "--verify", "-D", "N=300")


@pytest.mark.sweep
def test_many_keys_are_sorted_for_their_hull(tslc):
    source = f"op f({KEYS}, X: f32[N]) -> (Y: f32[N]) {{ Y[i] = argmax[j if {TESTS['near_floats']}] floor(X[j] + i % 2) }}"
    words = ["--typical", "N=1000000"]
    assert "sorted" in tslc("explain", tslc.write(source), *words).stdout
    run(tslc, source, "bad", "--verify", *words)


def attention(seen, over="j", lines=""):
    return f"""
op forward({KEYS}, Q: bf16[N, 16], K: bf16[N, 16], V: bf16[N, 16]) -> (O: bf16[N, 16]) {{
  {lines}
  s[i,j] = sum[d] Q[i,d] * K[j,d] / 6
  l[i] = logsumexp[{over} if {seen}] s[i,j]
  O[i,d] = sum[{over} if {seen}] exp(s[i,j] - l[i]) * V[j,d]
}}
op f = grad forward(Q, K, V) -> (O)"""


def both(range):
    return " and ".join(f"A[{range}] <= {index} < B[{range}]" for index in "ij")


ATTENTION = {
    "first": attention("A[i] <= j <= i"),
    "documents": attention("Wide[i] == Wide[j]"),
    "over_ranges": attention(both("60 * b"), over="b < 5, j"),
}


def test_queries_and_keys_may_have_ranges_of_their_own(tslc):
    seen = "any[b < N // 30] (A[30 * b] <= i < (A[30 * b + 30] else N) and B[30 * b] - 9 <= j <= B[30 * b] + i // 9)"
    source = f"op f({KEYS}, X: f32[N]) -> (Y: f32[N]) {{ Y[i] = sum[j if {seen}] X[j] * sin(i + j) }}"
    for kind in "rising", "runs":
        run(tslc, source, kind, "--verify", "-D", "N=300")


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("spelling", "kind"),
    [("first", "bad"), ("documents", "runs"), ("over_ranges", "runs")],
)
def test_keys_and_values_of_packed_attention_share_one_bounded_loop(tslc, spelling, kind):
    words = ["--typical", "N=65536"]
    run(tslc, ATTENTION[spelling], kind, "--verify", *words)
    report = tslc("explain", "op.tsl", "--op", "f", *words).stdout
    assert "bounds no loop" not in report
    assert re.search(r"writes +dK, dV\n(.*\n){3} +tensor cores +yes", report)
