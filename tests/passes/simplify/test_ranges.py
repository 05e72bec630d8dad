"""Reductions over the loaded ranges that hold a position."""

import re

import numpy as np
import pytest

POSITIONS = 150
OWNS = "r < V if Ptr[r] <= z < Ptr[r + 1]"
PROGRAMS = {
    "sum": ("f32[N]", f"Y[z] = sum[{OWNS}] U[r]"),
    "mean_of_rows": ("f32[N, 3]", f"Y[z,d] = mean[{OWNS} and U[r] > -1] U[r] * d"),
    "argmin": ("i64[N]", f"Y[z] = argmin[{OWNS}] U[r]"),
    "scattered": ("f32[7]", f"Y[u] = sum[z, {OWNS} and z * z % 7 == u] U[r] * X[z]"),
}


def offsets(kind, ranges=40):
    """The first has runs of empty ranges that are long enough for every detour of the search."""
    random = np.random.default_rng(5)
    rising = np.sort(random.integers(3, POSITIONS - 3, ranges + 1))
    if kind == "empty_runs":
        return np.repeat(rising, np.where(np.arange(ranges + 1) % 20 == 7, 200, 1))
    if kind == "beyond":
        return np.concatenate([[-(2**63), -5, -9], rising[3:-3], [POSITIONS + 9, POSITIONS, 2**63 - 1]])
    if kind == "falling":
        rising[[10, 30]] = rising[[30, 10]]
    return rising


def run(tslc, program, offsets, *words):
    result, body = PROGRAMS[program]
    source = tslc.write(f"op f(Ptr: i64[V + 1], U: f32[V], X: f32[N]) -> (Y: {result}) {{ {body} }}")
    tslc.environment |= {"TESSEL_SIM_COUNT": "1", "TESSEL_CACHE_DIR": str(tslc.folder / "cache")}
    sizes = ["--size", f"N={POSITIONS}", *tslc.each("--typical", "V=1000000 N=10000000")]
    done = tslc(
        "run", source, "--device", "sim", "--in", f"Ptr={tslc.save('p.npy', offsets)}", *sizes, *words
    )
    return sum(map(int, re.findall(r"executed (\d+) instructions", done.stderr)))


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_owner_is_right_whatever_the_offsets(tslc, program):
    for kind in "empty_runs" if program == "sum" else "rising", "beyond", "falling":
        run(tslc, program, offsets(kind), "--verify")


def test_no_ranges_own_nothing(tslc):
    run(tslc, "argmin", np.array([5]), "--verify")


def test_a_long_run_of_empty_ranges_costs_a_few_halvings(tslc):
    """Both have as many ranges, so the test of their order costs the same."""
    rising = offsets("rising")
    inside = np.repeat(rising, np.where(np.arange(len(rising)) == 30, 5000, 1))
    before = np.concatenate([np.full(4999, -1), rising])
    assert run(tslc, "sum", inside) < 1.2 * run(tslc, "sum", before)


def test_ends_with_a_fallback_are_searched_too(tslc):
    source = tslc.write("""op f(End: i32[V], U: f32[V]) -> (Y: f32[N]) {
      Y[z] = sum[r if (End[r - 1] else 0) <= z < End[r]] U[r] }""")
    report = tslc("explain", source, *tslc.each("--typical", "V=1000000 N=10000000")).stdout
    assert "Y.begun" in report
    assert "whole box" not in report
