"""Each way to select, under pinned schedules, against NumPy's stable sort."""

import json

import numpy as np
import pytest

TOP = """
op top<T = f32, K = 8>(Z: T[B, V], Allowed: bool[V]) -> (Top: T[B, K], Id: i64[B, K]) {
  Top[b,r] = max(r)[v if Allowed[v]] Z[b,v]
  Id[b,r] = argmax(r)[v if Allowed[v]] Z[b,v]
}
"""
NEAREST = """
op nearest<K = 10>(X: bf16[M, D], Base: bf16[N, D]) -> (Score: f32[M, K], Id: i32[M, K]) {
  s[i,j] = sum[d] X[i,d] * Base[j,d]
  Score[i,r] = max(r)[j] s[i,j]
  Id[i,r] = argmax(r)[j] s[i,j]
}
"""
TYPES = {
    "f32": np.float32,
    "f64": np.float64,
    "f16": np.float16,
    "i32": np.int32,
    "i64": np.int64,
    "u8": np.uint8,
}


def awkward_rows(length, dtype):
    """Random, rising, falling, constant, few distinct values, and all the type's odd values."""
    random = np.random.default_rng(length)
    if np.issubdtype(dtype, np.floating):
        tiny = np.finfo(dtype).smallest_subnormal
        noise, odd = (
            random.standard_normal(length),
            [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, tiny, -tiny],
        )
    else:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        noise, odd = random.integers(least, most, length, dtype), [least, most, least + 1, 0]
    odd = np.array(odd, dtype)
    rows = [
        noise,
        np.sort(noise),
        np.sort(noise)[::-1],
        np.full(length, odd[3]),
        random.integers(0, 3, length),
    ]
    rows += [random.choice(odd, length), random.choice(odd[-4:], length)]
    return np.stack([np.asarray(row, dtype) for row in rows])


def ranked(row, allowed, count):
    """The positions of the largest, with NaN first and equals in their order; then -1."""
    positions = np.flatnonzero(allowed)[::-1]
    positions = positions[np.argsort(row[positions], kind="stable")][::-1][:count]
    return np.pad(positions, (0, count - len(positions)), constant_values=-1)


def check_top(tslc, z, allowed, count, *flags):
    name = next(name for name, dtype in TYPES.items() if dtype == z.dtype)
    words = ["run", tslc.write(TOP), *tslc.each("-D", f"T={name} K={count}"), *flags]
    words += tslc.each("--in", f"Z={tslc.save('z.npy', z)} Allowed={tslc.save('allowed.npy', allowed)}")
    tslc(*words, *tslc.each("--out", "Top=top.npy Id=id.npy"))
    want = np.stack([ranked(row, allowed, count) for row in z])
    np.testing.assert_array_equal(tslc.load("id.npy"), want)
    lowest = -np.inf if z.dtype.kind == "f" else np.iinfo(z.dtype).min
    values = np.where(want < 0, z.dtype.type(lowest), np.take_along_axis(z, np.maximum(want, 0), 1))
    np.testing.assert_array_equal(tslc.load("top.npy"), values)
    np.testing.assert_array_equal(
        np.signbit(tslc.load("top.npy")[values == 0]), np.signbit(values[values == 0])
    )


def pinned(tslc, line):
    return [
        "--schedule",
        tslc.write(f"tessel-schedule 1\nstore Top Id\nkernel 0 {line}\n", "pinned.schedule"),
    ]


WAYS = {
    "in registers": (12, 3, "grid b=32 whole v=16 with warps=1 vector=16"),
    "across lanes": (100, 8, "grid b=8 whole v=128 with warps=4 vector=4"),
    "in padded registers": (90, 5, "grid b=4 whole v=96 with warps=4 vector=1"),
    "across warps": (500, 300, "grid b=2 whole v=512 with warps=8 vector=2"),
    "with more ranks than terms": (5, 40, "grid b=1 whole v=8 with warps=2"),
    "sieved by a warp": (3000, 10, "grid b=8 loop v=128 with warps=4 vector=4 parts=1"),
    "sieved by few lanes": (900, 6, "grid b=16 loop v=16 with warps=2 vector=4 parts=1"),
    "sieved by a block": (9000, 50, "grid b=1 loop v=2048 with warps=4 vector=4 parts=1"),
    "sieved in two batches": (9000, 2, "grid b=1 loop v=4096 with warps=2 vector=4 parts=1"),
    "sieved for many ranks": (5000, 300, "grid b=2 loop v=512 with warps=4 vector=4 parts=1"),
    "sieved by persistent blocks": (700, 20, "grid b=1 loop v=256 with warps=2 persistent=1 parts=1"),
    "split": (4000, 20, "grid b=1 loop v=256 with warps=2 split=v parts=5"),
}


@pytest.mark.parametrize("device", ["sim", "gpu"])
@pytest.mark.parametrize("way", WAYS)
def test_every_way_orders_odd_values_and_equals_alike(tslc, way, device):
    length, count, line = WAYS[way]
    allowed = np.random.default_rng(0).random(length) < 0.9
    check_top(
        tslc, awkward_rows(length, np.float32), allowed, count, *pinned(tslc, line), *tslc.device(device)
    )


@pytest.mark.parametrize("device", ["sim/sm_80", "gpu"])
@pytest.mark.parametrize("name", ["f64", "f16", "i32", "i64"])
@pytest.mark.parametrize("way", ["across warps", "split"])
def test_every_type_is_selected(tslc, way, name, device):
    length, count, line = WAYS[way]
    z = awkward_rows(length, TYPES[name])
    check_top(tslc, z, np.arange(length) % 7 > 0, count, *pinned(tslc, line), *tslc.device(device))


@pytest.mark.parametrize("allowed", [0, 3])
def test_ranks_beyond_the_terms_are_empty(tslc, allowed):
    length, count, line = WAYS["split"]
    z = awkward_rows(length, np.float32)
    check_top(tslc, z, np.arange(length) >= length - allowed, count, *pinned(tslc, line), *tslc.device("sim"))


@pytest.mark.parametrize("device", ["sim/sm_90a", "sim/sm_80", "gpu"])
def test_scores_from_tensor_cores_are_sieved_and_never_stored(tslc, device):
    typical = tslc.each("--typical", "M=1024 N=131072 D=128")
    plan = json.loads(
        tslc("explain", tslc.write(NEAREST), *typical, *tslc.device(device)[2:], "--json").stdout
    )
    assert plan["kernels"][0]["tensor_cores"]
    assert plan["workspace_bytes"] < 32 << 20
    # Small whole numbers make exact scores, and many equal ones.
    random = np.random.default_rng(0)
    x, base = (random.integers(-2, 3, (rows, 128)).astype(np.float32) for rows in (70, 9000))
    inputs = tslc.each("--in", f"X={tslc.save('x.npy', x)} Base={tslc.save('base.npy', base)}")
    tslc("run", "op.tsl", *typical, *inputs, "--out", "Id=id.npy", *tslc.device(device))
    np.testing.assert_array_equal(tslc.load("id.npy"), np.argsort(-x @ base.T, kind="stable")[:, :10])


@pytest.mark.parametrize("device", ["sim", "gpu"])
@pytest.mark.parametrize("name", TYPES)
def test_a_radix_sort_is_stable_for_every_type(tslc, name, device):
    z = awkward_rows(2100, TYPES[name])
    check_top(tslc, z, np.arange(2100) % 7 > 0, 2000, *pinned(tslc, "with sort=1"), *tslc.device(device))


@pytest.mark.parametrize("device", ["sim", "gpu"])
@pytest.mark.parametrize("name", ["f32", pytest.param("i64", marks=pytest.mark.sweep)])
def test_many_of_a_far_longer_row_need_no_sort_of_the_row(tslc, name, device):
    typical = tslc.each("--typical", "B=7 V=4000000")
    explained = tslc("explain", tslc.write(TOP), *tslc.each("-D", f"T={name} K=4100"), *typical).stdout
    assert "finalists" in explained
    z = awkward_rows(9000, TYPES[name])[-4:]
    check_top(tslc, z, np.arange(9000) % 7 > 0, 4100, *typical, *tslc.device(device))


@pytest.mark.parametrize("result", ["f32[V]) { Y[r] = min", "i64[V]) { Y[r] = argmin"])
def test_a_long_sort_fits_the_least_shared_memory(tslc, result):
    source = tslc.write(f"op f(Z: f32[V]) -> (Y: {result}(r)[v] Z[v] }}")
    tslc("run", source, "--size", "V=40", "--typical", "V=1000000", "--verify", *tslc.device("sim/sm_80"))


@pytest.mark.parametrize("device", ["sim/sm_80", "gpu"])
@pytest.mark.parametrize("length", [0, 1, 100, 5000])
def test_a_sort_scheduled_for_short_rows_takes_any(tslc, length, device):
    source = """op sort(Z: f32[B, V]) -> (Sorted: f32[B, V], Order: i32[B, V], Alone: f32[B, V]) {
      Sorted[b,r] = min(r)[v] Z[b,v]
      Order[b,r] = argmin(r)[v] Z[b,v]
      Alone[b,r] = max(r)[v] -abs(Z[b,v])
    }"""
    z = awkward_rows(length, np.float32)[-3:]
    words = [
        "run",
        tslc.write(source),
        *tslc.each("--typical", "B=999 V=128"),
        "--in",
        f"Z={tslc.save('z.npy', z)}",
    ]
    tslc(*words, *tslc.each("--out", "Sorted=s.npy Order=o.npy Alone=a.npy"), *tslc.device(device))
    order = np.stack([ranked(-row, np.ones(length, bool), length) for row in z])
    np.testing.assert_array_equal(tslc.load("o.npy"), order)
    want = np.take_along_axis(z, order, 1)
    np.testing.assert_array_equal(tslc.load("s.npy"), want)
    np.testing.assert_array_equal(np.signbit(tslc.load("s.npy")[want == 0]), np.signbit(want[want == 0]))
    np.testing.assert_array_equal(tslc.load("a.npy"), np.sort(-np.abs(z))[:, ::-1])


# The definitions of Y, the small sizes, the typical ones, and the kernels that those should take.
COMPANY = {
    "down columns": (
        "(Z: f32[V, B]) -> (Y: i32[5, B]) { Y[r,b] = argmax(r)[v] Z[v,b] }",
        "V=300 B=37",
        "V=4096 B=4096",
        2,
    ),
    "beside a sum": (
        "(Z: f32[B, V]) -> (Y: f32[B]) { Y[b] = (mean[r < 20] max(r)[v] Z[b,v]) - logsumexp[v] Z[b,v] }",
        "B=3 V=3000",
        "B=4096 V=8192",
        1,
    ),
    "from both ends": (
        "(Z: f32[B, V]) -> (Y: f32[B, 7]) { Y[b,r] = (max(r)[v] Z[b,v]) - min(r)[v] Z[b,v] }",
        "B=3 V=3000",
        "B=512 V=32768",
        1,
    ),
    "under a mask": (
        "(Q: bf16[N, D], K: bf16[N, D]) -> (Y: i32[N, 16]) { Y[i,r] = argmax(r)[j if j <= i] (sum[d] Q[i,d] * K[j,d]) }",
        "N=200 D=64",
        "N=65536 D=64",
        1,
    ),
    "of distances": (
        "(X: f32[M, D], Z: f32[N, D]) -> (Y: i32[M, 10]) { Y[i,r] = argmin(r)[j] (sum[d] (X[i,d] - Z[j,d]) ** 2) }",
        "M=9 N=600 D=64",
        "M=4096 N=65536 D=64",
        1,
    ),
    "in a window": (
        "(X: f32[N]) -> (Y: i32[N, 3]) { Y[i,r] = argmax(r)[j if i - 40 <= j <= i] X[j] }",
        "N=300",
        "N=1000000",
        1,
    ),
    "scanned": (
        "(Z: f32[B, V]) -> (Y: f32[B, V]) { Y[b,r] = sum[q < V if q <= r] max(q)[v] abs(Z[b,v]) }",
        "B=2 V=3000",
        "B=4096 V=100000",
        17,
    ),
    "tested by a scan": (
        "(Z: f32[B, V]) -> (Y: bool[B, V]) { Y[b,r] = any[q < V if q <= r] (not isnan(max(q)[v] Z[b,v])) }",
        "B=2 V=50",
        "B=64 V=2000",
        17,
    ),
    "scattered by its positions": (
        """(Z: f32[B, V]) -> (Z) {
          so_far[b, r < V] = sum[q < V if q <= r] max(q)[v] Z[b,v]
          at[b, r < V] = argmax(r)[v] Z[b,v]
          Z[b, at[b,r]] = so_far[b,r]
        }""",
        "B=2 V=50",
        "B=64 V=50000",
        19,
    ),
    "in a recurrence": (
        "(L: f32[T, B, K, V]) -> (Y: f32[T, B, K]) { Y[t,b,r] = max(r)[k, v] ((Y[t - 1,b,k] else 0) + L[t,b,k,v]) }",
        "T=3 B=2 K=3 V=50",
        "T=64 B=16 K=4 V=32000",
        2,
    ),
}


@pytest.mark.parametrize("name", COMPANY)
def test_a_selection_fuses_with_what_is_around_it(tslc, name):
    source, sizes, typical, kernels = COMPANY[name]
    words = [tslc.write(f"op f{source}"), *tslc.each("--typical", typical)]
    assert len(json.loads(tslc("explain", *words, "--json").stdout)["kernels"]) <= kernels
    tslc("run", *words, *tslc.each("--size", sizes), "--device", "sim", "--verify")


@pytest.mark.parametrize("typical", ["K=8", "K=100000"])
def test_selections_parse_back_as_machine_ir(tslc, typical):
    source = tslc.write("op f(Z: f32[V]) -> (Y: i64[K]) { Y[r] = argmax(r)[v] Z[v] }")
    text = tslc(
        "compile", source, *tslc.each("--typical", f"V=1000000 {typical}"), "--emit", "machine"
    ).stdout
    assert ("counting_sort " if typical == "K=100000" else "sieve ") in text
    assert tslc("opt", tslc.write(text, "f.tir")).stdout == text


@pytest.mark.parametrize("length", [512, 100000])
@pytest.mark.parametrize("name", ["f32", "f64"])
def test_a_radix_sort_fits_the_least_shared_memory(tslc, name, length):
    words = [
        tslc.write(TOP),
        *tslc.each("-D", f"T={name} K={length}"),
        *tslc.each("--typical", f"B=512 V={length}"),
    ]
    plan = json.loads(
        tslc("explain", *words, "--arch", "sm_80", *pinned(tslc, "with sort=1"), "--json").stdout
    )
    assert "sort=1" in plan["kernels"][-1]["schedule"]
