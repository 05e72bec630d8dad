"""A scatter onto few places is summed up in each block's shared memory first."""

import json

import numpy as np
import pytest

SCATTERS = {
    "count": ("", "i64[V]", "Y[v] = sum[n if Id[n] == v] 1"),
    "narrow_count": ("", "i32[V]", "Y[v] = sum[n if Id[n] == v and n % 3 > 0] 1"),
    "signed_bytes": (", W: i8[N]", "i64[V]", "Y[v] = sum[n if Id[n] == v] W[n]"),
    "beyond_32_bits": ("", "i64[V]", "Y[v] = sum[n if Id[n] == v] (n + 2000000000)"),
    "weights": (", W: f32[N]", "f32[V]", "Y[v] = sum[n if Id[n] == v] W[n]"),
    "doubles": (", W: f64[N]", "f64[V]", "Y[v] = sum[n if Id[n] == v] W[n]"),
    "mean_of_rows": (", W: f32[N, 12]", "f32[V, 12]", "Y[v,d] = mean[n if Id[n] == v] W[n,d]"),
    "pairs": ("", "i32[V, V]", "Y[a,b] = sum[n if Id[n] == a and Id[n + 1] == b] 1"),
}


def source(tslc, name):
    inputs, output, definition = SCATTERS[name]
    return tslc.write(f"op f(Id: i32[N]{inputs}) -> (Y: {output}) {{ {definition} }}")


def ids(tslc, count):
    """Some name no place, and most name the same."""
    random = np.random.default_rng(0)
    values = np.where(random.random(count) < 0.5, 7, random.integers(-3, 24, count))
    return ["--in", f"Id={tslc.save('id.npy', values.astype(np.int32))}"]


@pytest.mark.parametrize("device", ["sim/sm_90a", "sim/sm_80", "gpu"])
@pytest.mark.parametrize("knobs", ["private=512", "private=9", "private=30000 persistent=0 warps=2"])
@pytest.mark.parametrize("name", SCATTERS)
def test_the_sums_are_right_whether_all_places_are_private_or_some(tslc, name, knobs, device):
    schedule = tslc.write(f"tessel-schedule 1\nkernel 0 with {knobs}\n", "f.schedule")
    words = [
        source(tslc, name),
        *ids(tslc, 5000),
        "--size",
        "V=21",
        "--schedule",
        schedule,
        *tslc.device(device),
    ]
    report = tslc("run", *words, "--verify", "--dump-after", "stores").stderr
    assert "Y matches the reference" in report
    assert " scratch " in report


@pytest.mark.parametrize("device", ["sim/sm_90a", "gpu"])
@pytest.mark.parametrize("places", [0, 1, 16, 40])
def test_the_places_may_be_more_or_fewer_than_is_typical(tslc, places, device):
    words = [*ids(tslc, 40000), "--size", f"V={places}", *tslc.each("--typical", "N=100000000 V=16")]
    report = tslc("run", source(tslc, "pairs"), *words, *tslc.device(device), "--verify").stderr
    assert "Y matches the reference" in report


def first_schedule(tslc, name, sizes, *words):
    words = [source(tslc, name), "--arch", "sm_90a", "--json", *tslc.each("--typical", sizes), *words]
    return json.loads(tslc("explain", *words).stdout)["kernels"][0]["schedule"]


def test_only_many_additions_are_made_private(tslc):
    assert "private=256" in first_schedule(tslc, "count", "N=100000000 V=256")
    assert "private=256" in first_schedule(tslc, "weights", "N=100000000 V=256")
    assert "private=0" not in first_schedule(tslc, "count", "N=100000000 V=1000000")
    assert "private=0" in first_schedule(tslc, "count", "N=10000 V=1000000")
    assert "private=0" in first_schedule(tslc, "count", "N=1000 V=256")
    assert "private=0" in first_schedule(tslc, "count", "N=100000000 V=256", "--disable", "private-sums")


@pytest.mark.parametrize(("name", "carries"), [("count", False), ("beyond_32_bits", True)])
def test_sums_have_32_bits_only_if_they_cannot_overflow(tslc, name, carries):
    words = ["--arch", "sm_90a", "--emit", "ptx", *tslc.each("--typical", "N=100000000 V=256")]
    code = tslc("compile", source(tslc, name), *words).stdout
    assert "red.shared.add.u32" in code
    assert ("atom.shared.add.u32" in code) == carries


@pytest.mark.parametrize("device", ["sim/sm_90a", "sim/sm_80", "gpu"])
@pytest.mark.parametrize("places", [20, 300])
def test_each_of_many_rows_is_summed_up_in_a_window(tslc, places, device):
    name = tslc.write("op f(Id: i32[B, N]) -> (Y: f32[B, V]) { Y[b,v] = sum[n if Id[b,n] == v] (n % 4) }")
    words = [
        name,
        *tslc.each("--typical", "B=4096 N=8192 V=256"),
        "--size",
        f"V={places}",
        *tslc.device(device),
    ]
    rows = np.random.default_rng(0).integers(-3, places + 3, (3, 9000)).astype(np.int32)
    report = tslc(
        "run", *words, "--in", f"Id={tslc.save('id.npy', rows)}", "--verify", "--dump-after", "stores"
    ).stderr
    assert "Y matches the reference" in report
    assert " fixed_subscripts 1" in report
