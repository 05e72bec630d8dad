"""Reductions by a loaded key, under every reducer that atomics can do."""

import json

import numpy as np
import pytest

TERMS, PLACES = 704, 48
# The places have tagged sums; each has a private sum; the terms go straight to memory.
TAGGED, PRIVATE, PLAIN = "N=10000000 V=1000000", "N=10000000 V=48", "N=1000 V=48"
TYPES = {"f32": "f4", "f64": "f8", "i32": "i4", "i64": "i8", "u32": "u4", "u8": "u1", "bool": "?"}


def keys():
    """With a hot place, runs, empty places, and some out of range."""
    random = np.random.default_rng(0)
    values = np.where(random.random(TERMS) < 0.3, 7, random.integers(-2, PLACES - 3, TERMS))
    values[100:200] = np.sort(values[100:200])
    values[200:380] = 3
    values[::97] = PLACES
    return values.astype(np.int32)


def terms(kind):
    """Floats have ties, both zeros, and some that are not finite. Integers cover their type."""
    random = np.random.default_rng(1)
    if kind == "bool":
        return random.random(TERMS) < 0.1
    if "f" not in kind:
        limits = np.iinfo(TYPES[kind])
        return random.integers(limits.min, limits.max, TERMS, dtype=TYPES[kind], endpoint=True)
    values = np.round(random.standard_normal(TERMS) * 2) / 2
    values[random.choice(TERMS, 24, replace=False)] = [np.nan, -np.nan, np.inf, -np.inf, -np.inf, -np.inf] * 4
    return values.astype(TYPES[kind])


def reduction(tslc, reducer, kind, result):
    body = f"Y[v] = {reducer}[n if Id[n] == v] X[n]"
    return tslc.write(f"op f(Id: i32[N], X: {kind}[N]) -> (Y: {result}[V]) {{ {body} }}")


def run(tslc, name, key, x, *words, typical=TAGGED, device="sim/sm_90a"):
    inputs = ["--in", f"Id={tslc.save('id.npy', key)}", "--in", f"X={tslc.save('x.npy', x)}"]
    sizes = ["--size", f"V={PLACES}", *tslc.each("--typical", typical)]
    tslc("run", name, *inputs, *sizes, *tslc.device(device), "--out", "Y=y.npy", *words)
    return tslc.load("y.npy")


def check_exact(tslc, name, x, *words, **options):
    want = run(tslc, name, keys(), x, device="ref")
    np.testing.assert_array_equal(run(tslc, name, keys(), x, *words, **options), want)


def kernels(tslc, name, typical, *words):
    words = [name, "--arch", "sm_90a", "--json", *tslc.each("--typical", typical), *words]
    return json.loads(tslc("explain", *words).stdout)["kernels"]


EXACT = [
    ("max", "f32", "f32"),
    ("min", "f64", "f64"),
    ("max", "i64", "i64"),
    ("min", "i32", "i64"),
    ("min", "u8", "u8"),
    ("argmax", "f32", "i64"),
    ("argmin", "f64", "i32"),
    ("argmin", "i32", "i64"),
    ("argmax", "bool", "i64"),
    ("all", "bool", "bool"),
    ("sum", "i64", "i64"),
    ("sum", "u8", "i32"),
]


@pytest.mark.sweep
@pytest.mark.parametrize("device", ["sim/sm_90a", "gpu"])
@pytest.mark.parametrize(("reducer", "kind", "result"), EXACT)
def test_extremes_and_integers_are_exact(tslc, reducer, kind, result, device):
    check_exact(tslc, reduction(tslc, reducer, kind, result), terms(kind), device=device)


@pytest.mark.sweep
@pytest.mark.parametrize("device", ["sim/sm_80", "gpu"])
@pytest.mark.parametrize("typical", [PRIVATE, PLAIN])
@pytest.mark.parametrize(("reducer", "result"), [("min", "f32"), ("argmax", "i64")])
def test_few_places_keep_their_extremes_too(tslc, reducer, result, typical, device):
    check_exact(tslc, reduction(tslc, reducer, "f32", result), terms("f32"), typical=typical, device=device)


@pytest.mark.parametrize("device", ["sim/sm_90a", "gpu"])
@pytest.mark.parametrize("typical", [TAGGED, PRIVATE, PLAIN])
def test_a_sum_saturates_in_its_own_output(tslc, typical, device):
    name = reduction(tslc, "sum", "u32", "i32")
    assert len(kernels(tslc, name, typical)) == 1
    check_exact(tslc, name, terms("u32") >> 3, typical=typical, device=device)


@pytest.mark.parametrize("device", ["sim/sm_90a", "gpu"])
@pytest.mark.parametrize("width", [2, 3, 8])
def test_narrow_rows_join_their_neighbours_and_share_tags(tslc, width, device):
    body = "Y[v,d] = sum[n if Id[n] == v] X[n,d]"
    name = tslc.write(f"op f(Id: i32[N], X: f32[N, {width}]) -> (Y: f32[V, {width}]) {{ {body} }}")
    schedule = tslc.write("tessel-schedule 1\nkernel 0 with private=32 persistent=1\n", "f.schedule")
    x = np.random.default_rng(2).integers(-9, 9, (TERMS, width)).astype(np.float32)
    check_exact(tslc, name, x, "--schedule", schedule, device=device)


@pytest.mark.parametrize("flags", [(), ("--deterministic",)])
@pytest.mark.parametrize(
    ("reducer", "kind"),
    [("logsumexp", "f32"), pytest.param("logsumexp", "f64", marks=pytest.mark.sweep), ("mean", "f32")],
)
def test_composite_reducers_match_the_reference(tslc, reducer, kind, flags):
    name = reduction(tslc, reducer, kind, kind)
    want = run(tslc, name, keys(), terms(kind), device="ref")
    tolerance = 8 * np.finfo(TYPES[kind]).eps
    got = run(tslc, name, keys(), terms(kind), *flags)
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


def test_a_scattered_maximum_cancels_before_the_logarithm_is_added(tslc):
    body = "l[v < V] = logsumexp[n if Id[n] == v] X[n]  Y[n] = X[n] - l[Id[n]]  Z[v] = 0"
    name = tslc.write(f"op f(Id: i32[N], X: f32[N]) -> (Y: f32[N], Z: f32[V]) {{ {body} }}")
    got = run(tslc, name, np.arange(TERMS, dtype=np.int32) % 44, np.full(TERMS, -1e9, np.float32))
    np.testing.assert_allclose(got, -np.log(16), rtol=1e-6)


@pytest.mark.parametrize("device", ["sim/sm_90a", "gpu"])
@pytest.mark.parametrize(("kind", "typical"), [("f32", TAGGED), ("f64", TAGGED), ("f32", PRIVATE)])
def test_a_deterministic_sum_is_accurate_at_each_place_whatever_the_others_hold(tslc, kind, typical, device):
    random = np.random.default_rng(3)
    limits, key = np.finfo(TYPES[kind]), keys()
    scales = np.ldexp(1.0, np.linspace(limits.minexp + 30, limits.maxexp - 20, PLACES + 3).astype(int))
    x = random.standard_normal(TERMS) * np.exp(3 * random.standard_normal(TERMS)) * scales[key + 2]
    for place, values in (20, [np.inf]), (21, [-np.inf]), (22, [np.inf, -np.inf]), (23, [np.nan]):
        x[np.flatnonzero(key == place)[: len(values)]] = values
    x = x.astype(TYPES[kind])
    name = reduction(tslc, "sum", kind, kind)
    assert not any(kernel["float_atomics"] for kernel in kernels(tslc, name, typical, "--deterministic"))
    got = run(tslc, name, key, x, "--deterministic", typical=typical, device=device)
    with np.errstate(invalid="ignore"):
        want = np.array([x[key == place].astype(np.longdouble).sum() for place in range(PLACES)])
    sizes = np.array([np.abs(x[key == place]).sum() for place in range(PLACES)])
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    assert (np.abs(got[finite] - want[finite]) <= 2 * limits.eps * sizes[finite]).all()
    tslc.environment["TESSEL_SIM_ASYNC"] = "latest"
    np.testing.assert_array_equal(
        run(tslc, name, key, x, "--deterministic", typical=typical, device=device), got
    )


def test_a_deterministic_sum_of_the_most_terms_and_the_largest_does_not_wrap(tslc):
    count = 4095
    x = np.full(count, np.nextafter(np.float32(4), np.float32(0)))
    x[np.arange(1024) * count // 1024] = 1  # those that are sampled
    got = run(tslc, reduction(tslc, "sum", "f32", "f32"), np.zeros(count, np.int32), x, "--deterministic")
    assert got[0] == np.float32(x.sum(dtype=np.float64))


def test_a_running_count_of_each_key_is_a_scan(tslc):
    name = tslc.write("op f(Id: i32[N]) -> (Y: i32[V, N]) { Y[v,n] = sum[m if m < n] (Id[m] == v) }")
    assert sum(kernel["predicted_us"] for kernel in kernels(tslc, name, "N=65536 V=128")) < 200


@pytest.mark.sweep
@pytest.mark.parametrize("flags", [(), ("--deterministic",)])
def test_a_few_narrow_additions_to_a_huge_tensor_take_little_workspace(tslc, flags):
    name = tslc.write("op f(Y: f16[V], Id: i32[N], X: f16[N]) -> (Y) { Y[Id[n] if n % 7 > 0] += X[n] }")
    huge = "N=100000 V=1000000000"
    plan = tslc("explain", name, "--arch", "sm_90a", "--json", *tslc.each("--typical", huge), *flags).stdout
    assert json.loads(plan)["workspace_bytes"] < 1e7
    x = np.random.default_rng(4).integers(-40, 40, TERMS).astype(np.float16)
    old = ["--in", f"Y={tslc.save('old.npy', np.full(PLACES, 2048, np.float16))}"]
    want = run(tslc, name, keys(), x, *old, device="ref")
    np.testing.assert_array_equal(run(tslc, name, keys(), x, *old, *flags, typical=huge), want)


@pytest.mark.parametrize("rise", [True, False])
def test_a_histogram_searches_its_edges_if_they_rise(tslc, rise):
    body = "Y[v < V] = sum[n if Id[v] <= X[n] < Id[v + 1]] 1"
    name = tslc.write(f"op f(Id: f32[V + 1], X: f32[N]) -> (Y: i32[V]) {{ {body} }}")
    assert sum(kernel["predicted_us"] for kernel in kernels(tslc, name, TAGGED)) < 1000
    edges = np.round(np.random.default_rng(5).standard_normal(PLACES + 1) * 4).astype(np.float32) / 4
    edges = np.sort(edges) if rise else edges
    x = terms("f32")
    want = ((edges[:-1, None] <= x) & (x < edges[1:, None])).sum(1)
    np.testing.assert_array_equal(run(tslc, name, edges, x), want)
