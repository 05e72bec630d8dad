"""Updates in place give what NumPy does, statement by statement, in as few kernels as they should."""

import json

import numpy as np
import pytest

import tessel

APPEND = """op append<T = f32>(Cache: T[P, D], New: T[N, D], Slot: i32[N]) -> (Cache) { Cache[Slot[n], d] = New[n,d] }
op add<T = f32>(Cache: T[P, D], New: T[N, D], Slot: i32[N]) -> (Cache) { Cache[Slot[n], d] += New[n,d] }
"""


def floats(*shape):
    return np.random.default_rng(sum(shape) + len(shape)).standard_normal(shape).astype(np.float32)


def slots(count, size):
    """With duplicates, padding, and some beyond the end."""
    return np.random.default_rng(count).integers(-2, size + 2, count).astype(np.int32)


def appended(cache, new, slot):
    for row, at in zip(new, slot, strict=True):
        if 0 <= at < len(cache):
            cache[at] = row
    return cache


def added(cache, new, slot):
    inside = (slot >= 0) & (slot < len(cache))
    total = cache.astype(np.float64)
    np.add.at(total, slot[inside], new[inside].astype(np.float64))
    return total


def shifted(x):
    return np.concatenate([[0], x[:-1]])


def normed(x):
    return x / np.sqrt((x**2).mean(-1, keepdims=True))


def adam(w, m, v, g):
    g = g + 0.1 * w
    m, v = 0.9 * m + 0.1 * g, 0.9 * abs(v) + 0.1 * g * g
    return w - m / (np.sqrt(v) + 1), m, v


def delta_step(s, k, v):
    s = s + k[:, :, None] * (v - np.einsum("bk,bkv->bv", k, s))[:, None]
    return np.einsum("bk,bkv->bv", k, s), s


def put(x, where, value):
    x[where] = value
    return x


def attend(cache, new, position):
    cache[np.arange(len(cache)), position] = new
    return (
        np.stack([rows[: at + 1].sum(0) for rows, at in zip(cache, position, strict=True)]),
        cache,
        position + 1,
    )


X, Y, SQUARE = floats(40, 24), floats(40, 24)[::-1].copy(), floats(48, 48)
LONG = floats(20000)
# For each: the op, its inputs, what it returns, and the most kernels that it may take.
CASES = {
    "an optimiser": (
        """(W: f32[N], M: f32[N], V: f32[N], G: f32[N]) -> (W, M, V) {
          g[n] = G[n] + 0.1 * W[n]
          M[n] = 0.9 * M[n] + 0.1 * g[n]
          V[n] = 0.9 * abs(V[n]) + 0.1 * g[n] ** 2
          W[n] += -M[n] / (sqrt(V[n]) + 1) }""",
        [floats(4, 1001)[k] for k in range(4)], adam, 1),
    "under conditions": (
        """(W: f32[N], M: f32[N], G: f32[N]) -> (W, M) {
          M[n if G[n] > 0] = M[n] + G[n]
          W[n if G[n] > 0] = W[n] - M[n] }""",
        [floats(3, 999)[k] for k in range(3)],
        lambda w, m, g: (np.where(g > 0, w - m - g, w), np.where(g > 0, m + g, m)), 1),
    "a swap": (
        "(A: f32[M, N], B: f32[M, N]) -> (B, A) { t[i,j] = A[i,j]; A[i,j] = B[i,j]; B[i,j] = t[i,j] }",
        [X, Y], lambda a, b: (a, b), 1),
    "a short shift": ("(X: f32[N]) -> (X) { X[i] = X[i - 1] else 0 }", [floats(200)], shifted, 1),
    "a long shift": ("(X: f32[N]) -> (X) { X[i] = X[i - 1] else 0 }", [floats(70000)], shifted, 2),
    "a transpose": ("(X: f32[N, N]) -> (X) { X[i,j] = X[j,i] }", [SQUARE], np.transpose, 2),
    "a square": ("(X: f32[N, N]) -> (X) { X[i,j] = sum[k] X[i,k] * X[k,j] }", [SQUARE], lambda x: x @ x, 2),
    "a product added": (
        "(C: f32[M, N], A: f32[M, K], B: f32[K, N]) -> (C) { C[i,j] += sum[k] A[i,k] * B[k,j] }",
        [X, floats(40, 70), floats(70, 24)], lambda c, a, b: c + a @ b, 1),
    "a residual and its norm": (
        """(R: f32[M, N], X: f32[M, N]) -> (Y: f32[M, N], R) {
          R[i,j] += X[i,j]
          Y[i,j] = R[i,j] * rsqrt(mean[k] R[i,k] ** 2) }""",
        [X, Y], lambda r, x: (normed(r + x), r + x), 1),
    "a long norm": ("(X: f32[N]) -> (X) { X[j] = X[j] * rsqrt(mean[k] X[k] ** 2) }", [LONG], normed, 2),
    "a rotation": (
        "(X: f32[M, 2 * R]) -> (X) { X[i,d] = where(d < R, -X[i,d + R], X[i,d - R]) }",
        [X], lambda x: np.concatenate([-x[:, 12:], x[:, :12]], 1), 1),
    "a running sum": ("(X: f32[N]) -> (X) { X[i] = sum[j if j <= i] X[j] }", [floats(3000)], np.cumsum, 3),
    "a state read through a sum": (
        """(S: f32[B, K, V], Key: f32[B, K], Value: f32[B, V]) -> (O: f32[B, V], S) {
          u[b,v] = Value[b,v] - sum[k] Key[b,k] * S[b,k,v]
          S[b,k,v] += Key[b,k] * u[b,v]
          O[b,v] = sum[k] Key[b,k] * S[b,k,v] }""",
        [floats(3, 16, 32), floats(3, 16), floats(3, 32)], delta_step, 1),
    "old and new values": (
        """(X: f32[N], Id: i32[K]) -> (Y: f32[N], X) {
          old[n < N] = X[N - 1 - n]
          X[Id[k]] = 7
          Y[n] = old[n] + X[n] }""",
        [floats(500), np.array([3, 499, -1], np.int32)],
        lambda x, i: (x[::-1] + put(x.copy(), i[:2], 7), put(x, i[:2], 7)), 3),
    "rows that meet": (
        "(X: f32[P, D], Id: i32[N]) -> (X) { X[Id[n], d] = 2 * X[Id[n], d] + 1 }",
        [X, np.arange(300, dtype=np.int32) % 7], lambda x, i: put(x, i, 2 * x[i] + 1), 2),
    "subscripts that it replaces": (
        "(P: i32[N]) -> (P) { P[P[i]] = i }",
        [np.random.default_rng(0).permutation(5000).astype(np.int32)], np.argsort, 2),
    "a step of decoding": (
        """(Cache: f32[B, S, D], New: f32[B, D], Pos: i32[B]) -> (O: f32[B, D], Cache, Pos) {
          Cache[b, Pos[b], d] = New[b,d]
          O[b,d] = sum[j if j <= Pos[b]] Cache[b,j,d]
          Pos[b] += 1 }""",
        [floats(3, 20, 8), floats(3, 8), np.array([0, 19, 7], np.int32)], attend, 3),
    "two halves of one cache": (
        """(KV: f32[2, P, D], K: f32[N, D], V: f32[N, D], Slot: i32[N]) -> (KV) {
          KV[0, Slot[n], d] = K[n,d]
          KV[1, Slot[n], d] = V[n,d] }""",
        [floats(2, 50, 24), X, Y, np.arange(40, dtype=np.int32)[::-1].copy()],
        lambda kv, k, v, slot: put(kv, np.s_[:, slot], np.stack([k, v])), 1),
    "parts and wholes in turn": (
        """(X: f32[N, N]) -> (X) {
          X[i, i] = 1
          X[i,j] = X[i,j] * 2
          X[0, j < 8] += 5
          X[i,j] = X[i,j] + X[0,j]
          X[N - 1, j] = 0 }""",
        [SQUARE],
        lambda x: put(
            (y := put(x, np.diag_indices(48), 1) * 2 + np.pad([[5] * 8], ((0, 47), (0, 40)))) + y[0], -1, 0), 5),
    "a count and a condition": (
        """(Cache: f32[P, D], New: f32[N, D], Slot: i32[N], Count: i32[]) -> (Cache, Count) {
          Cache[Slot[n], d if n < Count] = New[n,d]
          Count += 1 }""",
        [floats(50, 24), X, np.arange(40, dtype=np.int32), np.array(9, np.int32)],
        lambda cache, new, slot, count: (put(cache, np.s_[:9], new[:9]), count + 1), 2),
    "a condition on rank 0": (
        """(Best: f32[], Count: i64[], X: f32[N]) -> (Best, Count) {
          Count[if X[n] > Best] += 1
          Best[if X[0] > 99] = 0
          Best[if X[1] < 99] = X[1] }""",
        [np.array(0.5, np.float32), np.array(3), X[0]], lambda best, count, x: (x[1], count + (x > best).sum()), 2),
    "extents from the condition": (
        """(X: f32[M, N], Z: f32[M, N]) -> (X) {
          X[i, N - 3 + t if 0 <= t < 5] = t
          X[i, argmax(r)[j] Z[i,j] if r < 2] += 9 }""",
        [X, Y], lambda x, z: put(x, np.s_[:, -3:], [0, 1, 2]) + 9 * (z >= np.sort(z)[:, -2:-1]), 3),
    "a condition that reads at padding": (
        "(X: f32[P], New: f32[N], Slot: i32[N]) -> (X) { X[Slot[n] if New[n] > X[Slot[n]]] = New[n] }",
        [X[0], Y[0], np.arange(-4, 44, 2, dtype=np.int32)],
        lambda x, new, _: put(x, np.s_[::2], np.maximum(x[::2], new[2:14])), 2),
    "wider terms than the tensor": (
        "(X: f32[P], New: f64[N], Slot: i32[N]) -> (X) { X[Slot[n]] += New[n] }",
        [X[0], np.array([1e10 + 1, -1e10, 3]), np.array([1, 1, 2], np.int32)], added, 2),
    "a subscript that is a reduction": (
        "(Count: i64[V], Z: f32[B, V]) -> (Count) { Count[argmax[v] Z[b,v]] += 1 }",
        [np.arange(24), X], lambda count, z: count + np.bincount(z.argmax(1), minlength=24), 2),
    "an index of the condition alone": (
        "(Total: f32[D], X: f32[N, D]) -> (Total) { Total[d if n < 9] += X[n,d] }",
        [floats(24), X], lambda total, x: total + x[:9].sum(0), 1),
    "the last step of a recurrence": (
        """(H: f32[D], U: f32[D, D], X: f32[T, D]) -> (H) {
          h[t,d] = tanh(X[t,d] + sum[k] U[d,k] * (h[t - 1,k] else H[k]))
          H[d] = h[T - 1,d] }""",
        [floats(24), floats(24, 24) / 5, X[:2]], lambda h, u, x: np.tanh(x[1] + u @ np.tanh(x[0] + u @ h)), 3),
    "a call": (
        """(Cache: f32[P, D], New: f32[N, D], Slot: i32[N]) -> (Cache, Total: f32[D]) {
          c = add(Cache, New, Slot)
          Cache = add(Cache, New, Slot)
          Total[d] = sum[p] (Cache[p,d] - c[p,d]) }""",
        [floats(90, 24), X, slots(40, 90)],
        lambda c, new, slot: (added(c, 2 * new, slot), added(0 * c, new, slot).sum(0)), 5),
    "a changed copy": (
        "(Cache: f32[P, D], New: f32[N, D], Slot: i32[N]) -> (Y: f32[P, D]) { Y = append(Cache, New, Slot) }",
        [floats(30, 24), X, slots(40, 30)], appended, 2),
    "leading axes": (
        """(Cache: f32[P, D], New: f32[..., D], Slot: i32[...]) -> (Cache, New) {
          Cache[Slot[...], d] = New[..., d]
          New[..., d] += d }""",
        [floats(50, 24), X.reshape(4, 10, 24), np.arange(40, dtype=np.int32).reshape(4, 10)],
        lambda cache, new, slot: (put(cache, slot, new), new + np.arange(24)), 2),
}  # fmt: skip


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def check(op, inputs, expected):
    given = [array.copy() for array in inputs]
    results = as_tuple(op(*given))
    for result, wanted in zip(results, as_tuple(expected(*(array.copy() for array in inputs))), strict=True):
        np.testing.assert_allclose(result, wanted, rtol=2e-4, atol=2e-4)
    for parameter, before, after in zip(op._declaration.inputs, inputs, given, strict=True):
        is_updated = any(after is result for result in results)
        assert is_updated == (parameter in [op._declaration.parameters[i] for i in op._declaration.updated])
        assert is_updated or np.array_equal(before, after)


@pytest.mark.parametrize("name", CASES)
def test_values_and_kernels(name):
    text, inputs, expected, most = CASES[name]
    op = tessel.compile(f"{APPEND}op f{text}").f
    check(op.options(device="ref"), inputs, expected)
    check(op, inputs, expected)
    assert op.schedules(*inputs, count=1)[0].count("\nkernel ") <= most


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("form", ["tsl", "loop"])
def test_printed_forms_mean_the_same(tslc, name, form):
    text, inputs, expected, _ = CASES[name]
    printed = tslc("compile", tslc.write(f"{APPEND}op f{text}"), "--op", "f", "--emit", form).stdout
    if form == "tsl":
        check(tessel.compile(printed, device="ref").f, inputs, expected)
    else:
        assert tslc("compile", tslc.write(printed, "op.loop"), "--emit", form).stdout == printed


@pytest.mark.parametrize("options", [{"arch": "sm_80"}, {"disable": ["fusion"]}])
@pytest.mark.parametrize("name", ["a residual and its norm", "a short shift", "a step of decoding"])
def test_other_targets_and_plans(name, options):
    text, inputs, expected, _ = CASES[name]
    check(tessel.compile(f"op f{text}", device="sim", **options).f, inputs, expected)


@pytest.mark.parametrize("count", [0, 40, 700])
def test_the_last_of_duplicates_wins_if_deterministic(count):
    op = tessel.compile(APPEND, deterministic=True).append
    check(op, [floats(90, 8), floats(count, 8), slots(count, 90)], appended)


def test_one_of_duplicates_wins():
    cache, new = floats(4, 8), floats(300, 8)
    result = tessel.compile(APPEND).append(cache.copy(), new, np.full(300, 2, np.int32))
    assert (result[2] == new).any(0).all()
    assert np.array_equal(result[[0, 1, 3]], cache[[0, 1, 3]])


@pytest.mark.parametrize(
    ("size", "count", "dtype", "deterministic"),
    [
        (*sizes, *kind)
        for sizes in [(3000, 100), (3000, 600), (5, 600)]
        for kind in [(np.float32, False), (np.float32, True), (np.float16, False), (np.int8, True)]
        if (*sizes, *kind) != (3000, 600, np.float32, True)  # its sort is slow to simulate
    ],
)
def test_sums_are_exact_and_rounded_once(size, count, dtype, deterministic):
    """Ones added to 2048 one at a time would be lost in f16, and partial sums would wrap in i8."""
    is_integer = dtype == np.int8
    cache = np.full((size, 8), 100 if is_integer else 2048, dtype)
    cache[-1] = -0.0
    new, slot = np.ones((count, 8), dtype), slots(count, 2)
    if is_integer:
        new[count // 2 :, :4] = -1
    wanted = added(cache, new, slot)
    tessel.compile(APPEND, deterministic=deterministic).add(cache, new, slot)
    assert np.array_equal(cache, (wanted.clip(-128, 127) if is_integer else wanted).astype(dtype))
    assert is_integer or np.signbit(cache[-1].astype(np.float32)).all()


@pytest.mark.parametrize("arch", ["sm_90a", "sm_80"])
def test_tiles_that_write_nothing_are_skipped(tslc, arch):
    source = tslc.write(
        "op f(C: f32[M, N], X: bf16[M, K], W: bf16[N, K], Live: bool[N], Count: i32[]) -> (C) {\n"
        "  C[i, j if i < Count + 140 and Live[j]] += sum[k] X[i,k] * W[j,k] }"
    )
    flags = ["--arch", arch, *tslc.each("--typical", "M=4096 N=4096 K=4096")]
    tile = tslc("compile", source, *flags, "--emit", "tile").stdout
    assert tile.index("if condition(") < tile.index("loop index k")
    tslc("run", source, *flags, *tslc.each("--size", "M=400 N=70 K=64"), "--device", "sim", "--verify")


def test_half_bytes_keep_their_neighbours():
    op = tessel.compile(
        "op f(X: u4[M, N], Id: i32[K]) -> (X) { X[i, Id[k]] = X[i, Id[k]] + 1; X[i, j if j == 2] = 9 }"
    ).f
    x = np.full((3, 4), 0x21, np.uint8)
    assert op(x, np.array([1, 4, 5], np.int32)) is x
    assert (x == [0x31, 0x29, 0x32, 0x21]).all()


@pytest.mark.parametrize("kind", ["u4", "i4", "f4e2m1"])
def test_half_bytes_wait_in_whole_ones(tslc, kind):
    source = tslc.write(f"op f(X: {kind}[N, N]) -> (X) {{ X[i,j] = X[j,i] * 3 - X[i,j] }}")
    tslc("run", source, "--size", "N=37", "--typical", "N=4096", "--device", "sim", "--verify")
    plan = json.loads(tslc("explain", source, "--typical", "N=4096", "--json").stdout)
    assert plan["workspace_bytes"] < 2 * 4096**2


def test_views_are_updated_and_their_gaps_left_alone():
    whole, new, slot = floats(24, 100), X, slots(40, 50)
    wanted = whole.copy()
    appended(wanted[:, ::-2].T, new, slot)
    tessel.compile(APPEND, deterministic=True).append(whole[:, ::-2].T, new, slot)
    assert np.array_equal(whole, wanted)


@pytest.mark.parametrize("device", ["sim", "ref"])
def test_a_refused_call_changes_nothing(device):
    op, cache = tessel.compile(APPEND, device=device).append, floats(50, 24)
    slot, before, frozen = slots(40, 50), cache.copy(), cache.view()
    frozen.flags.writeable = False
    repeated = np.lib.stride_tricks.as_strided(cache, (50, 24), (0, 4))
    for inputs, message in [
        ((cache, cache[:40], slot), "updated input Cache overlaps New"),
        ((repeated, X, slot), "Cache overlaps itself"),
        ((frozen, X, slot), "Cache: it must be writeable"),
        ((cache, X[:, :8], slot), "axis 1"),
    ]:
        with pytest.raises(tessel.ArgumentError, match=message):
            op(*inputs)
        assert np.array_equal(cache, before)


PAGED = """op f(Cache: f32[P, 4], New: f32[N], Table: i32[W], Pos: i32[K]) -> (Cache) {
  Cache[Table[Pos[k] // 4], Pos[k] % 4] = New[Pos[k]] }"""


def test_a_stray_value_is_nan_and_a_stray_position_fails():
    op, table = tessel.compile(PAGED, device="sim").f, np.array([2, 0], np.int32)
    cache = op(np.zeros((3, 4), np.float32), np.ones(5, np.float32), table, np.array([1, 6], np.int32))
    assert cache[2, 1] == 1 and np.isnan(cache[0, 2]) and np.count_nonzero(cache) == 2
    schedule = op.schedules(count=1)[0]
    assert schedule.index("check") < schedule.index("store Cache_new\n")
    with pytest.raises(tessel.Error, match="'Table' is out of range"):
        op(cache, np.ones(9, np.float32), table, np.array([0, 8], np.int32))
    assert np.count_nonzero(cache) == 2


def test_a_stray_condition_fails_and_changes_nothing():
    op = tessel.compile("op f(X: f32[N], Keep: bool[M], Id: i32[N]) -> (X) { X[n if not Keep[Id[n]]] = 0 }")
    x = np.ones(3, np.float32)
    with pytest.raises(tessel.Error, match="'Keep' is out of range"):
        op(x, np.zeros(2, bool), np.array([0, 1, 2], np.int32))
    assert (x == 1).all()


@pytest.mark.parametrize(
    ("update", "width"),
    [
        ("Cache[b, j, d if j == At[b]] = New[b,0,d]", 1),
        ("Cache[b,j,d] = where(At[b] != j, Cache[b,j,d], New[b,0,d])", 1),
        ("Cache[b, j, d if At[b] <= j < At[b] + L] = New[b, j - At[b], d]", 3),
        ("Cache[b,j,d] = where(At[b] <= j < At[b] + L, New[b, j - At[b], d], Cache[b,j,d])", 3),
    ],
)
def test_a_condition_that_pins_an_index_costs_only_its_points(update, width):
    text = f"op f(Cache: f32[B, P, D], New: f32[B, L, D], At: i64[B]) -> (Cache) {{ {update} }}"
    op = tessel.compile(text, typical={"B": 64, "P": 65536, "L": 3, "D": 128})
    cache, new, at = floats(5, 9, 4), floats(5, 3, 4), np.array([-1, 0, 8, 2**63 - 1, -(2**63)])
    want = cache.copy()
    for b, t in np.ndindex(5, width):
        if 0 <= int(at[b]) + t < 9:
            want[b, at[b] + t] = new[b, t]
    np.testing.assert_array_equal(op(cache, new, at), want)
    assert json.loads(op.f.explain(format="json"))["needed_bytes"] < 1 << 20


@pytest.mark.parametrize(
    ("update", "expected"),
    [
        ("Cache[p,d if p == Slot[n]] = New[n,d]", appended),
        (
            "Cache[p,d if Slot[n] <= p < Slot[n] + 2] = New[n,d]",
            lambda cache, new, slot: appended(cache, new.repeat(2, 0), (slot[:, None] + [0, 1]).ravel()),
        ),
        ("Cache[p,d] += sum[n if p == Slot[n]] New[n,d]", added),
        (
            "Cache[p,d] = Cache[p,d] - 2 * sum[n if Slot[n] == p] New[n,d]",
            lambda c, new, slot: added(c, -2 * new, slot),
        ),
    ],
)
def test_a_scatter_written_with_a_condition_costs_only_its_points(update, expected):
    text = f"op f(Cache: f32[P, D], New: f32[N, D], Slot: i32[N]) -> (Cache) {{ {update} }}"
    op = tessel.compile(text, typical={"P": 1 << 20, "N": 32, "D": 128}, deterministic=True).f
    check(op, [floats(9, 24), X, slots(40, 9)], expected)
    assert json.loads(op.explain(format="json"))["needed_bytes"] < 1 << 20


@pytest.mark.parametrize(("test", "rows"), [("i < 4", np.s_[:4]), ("i >= M - 3", np.s_[-3:])])
def test_a_bound_near_an_end_costs_only_its_points(test, rows):
    op = tessel.compile(
        f"op f(X: f32[M, N]) -> (X) {{ X[i, j if {test}] += i + 1 }}", typical={"M": 65536, "N": 1024}
    )
    for x in (X, X[:2]):
        want = x.copy()
        want[rows] += np.arange(1, len(x) + 1)[rows, None]
        np.testing.assert_allclose(op(x.copy()), want, rtol=1e-6)
    assert json.loads(op.f.explain(format="json"))["needed_bytes"] < 1 << 20


def test_the_gradient_is_that_of_the_changed_copy():
    ops = tessel.compile(
        f"{APPEND}op back = grad append(Cache, New) -> (Cache)\nop sums = grad add(Cache, New) -> (Cache)"
    )
    cache, slot, seed = floats(30, 24), slots(40, 30), floats(30, 24)[::-1].copy()
    inside = ((slot >= 0) & (slot < 30))[:, None]
    is_last = np.array([at not in slot[n + 1 :] for n, at in enumerate(slot)])[:, None]
    old, new = ops.back(cache, X, slot, cache, dCache_new=seed)
    assert np.array_equal(old, appended(seed.copy(), 0 * X, slot))
    assert np.array_equal(new, np.where(inside & is_last, seed[slot % 30], 0))
    old, new = ops.sums(cache, X, slot, cache, seed)
    assert np.array_equal(old, seed) and np.array_equal(new, np.where(inside, seed[slot % 30], 0))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(X: f32[N]) -> (Y) { X[i] = 0 }", "'Y' has no type, and is no input"),
        ("(x: f32) -> (x) { x = 0 }", "'x' is a scalar passed by value"),
        ("(X: f32[N]) -> (X) { y[i] = X[i] }", "'X' is never updated"),
        ("(X: f32[N]) -> (X, X) { X[i] = 0 }", "two outputs named 'X'"),
        ("(X: f32[N]) -> (X: f32[N]) { X[i] = 0 }", r"bare name among the outputs: '-> \(X\)'"),
        (
            "(X: f32[N]) -> (Y: f32[N]) { X[i] += 1; Y[i] = 0 }",
            "'X' is an input that this op does not update",
        ),
        ("(X: f32[N]) -> (Y: f32[N]) { Y[i] += X[i] }", "is valid only in an update"),
        ("(X: f32[N]) -> (Y: f32[N]) { Y[i + 1] = X[i] }", "only an update has other subscripts"),
        ("(X: f32[N]) -> (Y: f32[N]) { Y[i if i > 0] = X[i] }", "only an update has a condition"),
        ("(X: f32[N]) -> (X) { X[i, j] = 0 }", "has 1 axis, but is updated with 2 subscripts"),
        ("(X: f32[N]) -> (X) { X[2 * i] = 0 }", "'i' has no extent"),
        ("(X: f32[N]) -> (X) { X[0] = X[k] }", "unknown name 'k'"),
        ("(X: f32[N]) -> (X) { X[i / 2] = X[i] }", "a subscript must be an integer"),
        ("(X: f32[N]) -> (X) { X[i if i] = 0 }", "must be a bool"),
        ("(X: f32[N]) -> (X) { X[X[i] > 0] = 0 }", "a subscript is no mask"),
        ("(X: f32[N]) -> (X) { X[X < 0] = 0 }", "'X' is a tensor, and cannot choose"),
        ("(X: f32[N], Id: i32[M]) -> (X) { X[Id] = 0 }", "'Id' is a tensor, and cannot choose"),
        ("(X: f32[N], Drop: bool[N]) -> (X) { X[Drop] = 0 }", "'Drop' is a tensor, and cannot choose"),
        ("(X: f32[N], Y: f32[M]) -> (X) { X[i] = Y[i] }", "'i' runs over M in 'Y', but over N in 'X'"),
        ("(X: i32[N]) -> (X) { X[i] += 0.5 }", "'X' is i32, but this value is a float"),
        ("(X: f32[N]) -> (X) { X[i]: f16 = 0 }", "is f32, not f16"),
        ("(X: f32[N]) -> (X) { X[i] = X[i + 1] }", "out of range"),
        ("(X: f32[N]) -> (X) { X[i] = h[i - 1] else 0; h[i] = X[i] }", "cannot be part of a recurrence"),
        ("(X: f32[N]) -> (X) { a, b = g(X, X) }", "passed for two inputs that 'g' updates"),
    ],
)
def test_misuse_is_refused(text, message):
    with pytest.raises(tessel.CompileError, match=message):
        tessel.compile(f"op g(A: f32[N], B: f32[N]) -> (A, B) {{ A[i] = 0; B[i] = 1 }}\nop f{text}")
