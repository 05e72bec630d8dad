"""`random` and `normal` are what docs/language.md says, on every device and in every layout.

The mapping is written out again here, from that page alone. It is a promise: these values never change.
"""

import json
import re

import numpy as np
import pytest

DEVICES = ["ref", "sim/sm_90a", "sim/sm_80", "gpu"]
WORD = np.uint64(0xFFFFFFFF)


def halves(argument):
    unsigned = np.asarray(argument).astype(np.uint64)
    return [unsigned & WORD, unsigned >> np.uint64(32)]


def philox(counter, key):
    (a, b, c, d), (k, m) = counter, key
    for _ in range(7):
        (p_low, p_high), (q_low, q_high) = halves(a * 0xD2511F53), halves(c * 0xCD9E8D57)
        a, b, c, d = q_high ^ b ^ k, q_low, p_high ^ d ^ m, p_low
        k, m = (k + 0x9E3779B9) & WORD, (m + 0xBB67AE85) & WORD
    return [a, b, c, d]


def words(stream, bundle, *arguments):
    """The four words at each point, and the point's place in its bundle."""
    *leading, y, z = np.broadcast_arrays(*(np.atleast_1d(a).astype(np.uint64) for a in arguments))
    leading += [0] * (-len(leading) % 3)
    steps = [leading[i : i + 3] for i in range(0, len(leading), 3)]
    state = [np.zeros_like(z)] * 4
    for key, a, b in [*steps, (len(arguments) + stream * 2**32, z // bundle, y)]:
        counter = [(word + more) & WORD for word, more in zip(state, halves(a) + halves(b), strict=True)]
        state = philox(counter, halves(key))
    return state, (z % bundle).astype(int)


def half(stream, *arguments):
    w, place = words(stream, 8, *arguments)
    word = np.choose(place // 2, w)
    return np.where(place % 2, word // 2**16, word % 2**16)


def random(*arguments):
    return (half(0, *arguments) * 256 + half(1, *arguments) // 256) / 2**24


def normal(*arguments):
    w, place = words(2, 4, *arguments)
    first, second = np.choose(place // 2 * 2, w), np.choose(place // 2 * 2 + 1, w)
    angle = 2 * np.pi * second / 2**32
    return np.sqrt(-2 * np.log((first + 0.5) / 2**32)) * np.where(place % 2, np.sin(angle), np.cos(angle))


def run(tslc, source, device, outputs, *flags, **inputs):
    for name, value in inputs.items():
        given = tslc.save(f"{name}.npy", value) if isinstance(value, np.ndarray) else value
        flags = (*flags, "--in", f"{name}={given}")
    saves = [word for name in outputs for word in ("--out", f"{name}={name}.out.npy")]
    tslc("run", tslc.write(source), *tslc.device(device), *flags, *saves)
    return [tslc.load(f"{name}.out.npy") for name in outputs]


def pin(tslc, lines):
    return tslc.write(f"tessel-schedule 1\n{lines}\n", "pins.sched")


def test_the_values_that_the_manual_lists(tslc):
    manual = (tslc.root / "docs" / "language.md").read_text()
    listed = re.findall(r"^\| `(random|normal)\((.*)\)` \| (\S+)( / 2\^24)? \|$", manual, re.MULTILINE)
    assert len(listed) == 4
    for name, arguments, value, scale in listed:
        drawn = {"random": random, "normal": normal}[name](*map(int, arguments.split(",")))[0]
        assert drawn == (int(value) / 2**24 if scale else pytest.approx(float(value), abs=1e-9))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "error"), [("f32", 5e-6), ("f64", 1e-13)])
def test_every_length_with_every_bit(tslc, device, dtype, error):
    table = np.random.default_rng(0).integers(-(2**63), 2**63, (8, 37))
    table[:, :6] = [-(2**63), 2**63 - 1, -1, 0, 2**31, 2**32]
    lists = [", ".join(f"A[{k}, i]" for k in range(count)) for count in range(2, 9)]
    uniform = "".join(f"where(n == {n}, random({text}), " for n, text in enumerate(lists)) + "0" + ")" * 7
    source = f"""op f(A: i64[8, N]) -> (U: {dtype}[7, N], G: {dtype}[N]) {{
      U[n, i] = {uniform}
      G[i] = normal({lists[3]})
    }}"""
    u, g = run(tslc, source, device, "UG", A=table)
    np.testing.assert_array_equal(u, [random(*table[:count]) for count in range(2, 9)])
    np.testing.assert_allclose(g, normal(*table[:5]), rtol=0, atol=error)


POINTS = [
    "s, i, j",
    "s, j, i",
    "s, i * 48 + j",
    "s, j + s",
    "s, i, j - 21",
    "s, i, 2 * j",
    "i, j, -7",
    "s, i < 2, i - j",
]


@pytest.mark.parametrize("device", DEVICES[1:])
@pytest.mark.parametrize("vector", [1, 2, 8])
def test_neighbours_share_in_any_layout(tslc, device, vector):
    names = [f"Y{n}" for n in range(len(POINTS))]
    body = "".join(
        f"{name}[i, j] = where(random({point}) < 0.5, random({point}), normal({point}))\n"
        for name, point in zip(names, POINTS, strict=True)
    )
    source = f"op f(s: i64) -> ({', '.join(f'{name}: f32[9, 48]' for name in names)}) {{ {body} }}"
    schedule = pin(tslc, f"store {' '.join(names)}\nkernel 0 grid i=8 j=32 with warps=1 vector={vector}")
    point = {"s": 2**63 - 19, "i": np.arange(9)[:, None], "j": np.arange(48)}
    results = run(tslc, source, device, names, "--schedule", schedule, s=point["s"])
    for text, result in zip(POINTS, results, strict=True):
        arguments = eval(text, point)
        expected = np.where(random(*arguments) < 0.5, random(*arguments), normal(*arguments))
        np.testing.assert_allclose(result, np.broadcast_to(expected, result.shape), rtol=0, atol=5e-6)


@pytest.mark.parametrize("device", DEVICES)
def test_a_test_is_exact_at_every_limit(tslc, device):
    u = random(5, np.arange(64))
    limits = np.float32(
        [u[3], u[4] + 2**-25, u[9] - 2**-24, 0, -1, 1, 1 - 2**-24, 1e-30, 3e38, np.inf, -np.inf, np.nan]
    )
    tests = ["random(5, j) < P[i]", "random(5, j) <= P[i]", "random(5, j) > P[i]", "random(5, j) >= P[i]"]
    bits = " + ".join(f"{2**k} * ({test})" for k, test in enumerate(tests))
    source = f"op f(P: f32[M]) -> (Y: u8[M, 64]) {{ Y[i, j] = {bits} }}"
    p = limits[:, None]
    for vector in (1, 8):
        schedule = pin(tslc, f"kernel 0 grid i=1 j=256 with warps=1 vector={vector}")
        (y,) = run(tslc, source, device, "Y", "--schedule", schedule, P=limits)
        np.testing.assert_array_equal(y, (u < p) + 2 * (u <= p) + 4 * (u > p) + 8 * (u >= p))


@pytest.mark.parametrize("device", DEVICES[1:])
@pytest.mark.parametrize("point", ["Seed, 3, i, j", "Seed, j, i"])
def test_beside_the_tensor_cores(tslc, device, point):
    x, w = np.random.default_rng(1).integers(1, 4, (2, 72, 32)).astype(np.float16)
    source = f"""op f(X: f16[M, K], W: f16[N, K], Seed: i64[], rate: f32) -> (Y: f32[M, N], Z: f32[M, N]) {{
      s[i, j] = sum[k] X[i, k] * W[j, k]
      Y[i, j] = where(random({point}) >= rate, s[i, j], 0)
      Z[i, j] = s[i, j] + normal({point}) + random({point})
    }}"""
    y, z = run(tslc, source, device, "YZ", X=x, W=w, Seed=np.array(-5), rate=0.3)
    arguments = eval(point, {"Seed": -5, "i": np.arange(72)[:, None], "j": np.arange(72)})
    s = x.astype(float) @ w.T
    np.testing.assert_array_equal(y, np.where(random(*arguments) >= np.float32(0.3), s, 0))
    np.testing.assert_allclose(z, s + normal(*arguments) + random(*arguments), rtol=0, atol=5e-5)


ATTENTION = """
op f(Q: f16[H, N, 32], K: f16[H, N, 32], V: f16[H, N, 32], Seed: i64[], rate: f32) -> (O: f16[H, N, 32]) {{
  s[h, i, j] = sum[d] Q[h, i, d] * K[h, j, d] / 4
  l[h, i] = logsumexp[j if j <= i] s[h, i, j]
  p[h, i, j] = exp(s[h, i, j] - l[h, i])
  u[h < H, i < N, j < N] = random(Seed, h, i, j)
  keep[h, i, j] = u[h, i, j] >= rate
  O[h, i, d] = {}
}}
op g = grad f(Q, K, V) -> (O)
"""
SPELLINGS = [
    "sum[j if j <= i] where(keep[h, i, j], p[h, i, j] / (1 - rate), 0) * V[h, j, d]",
    "sum[j if j <= i] p[h, i, j] * keep[h, i, j] / (1 - rate) * V[h, j, d]",
    "sum[j if j <= i and random(Seed, h, i, j) >= rate] p[h, i, j] / (1 - rate) * V[h, j, d]",
    "(sum[j if j <= i] where(u[h, i, j] < rate, 0, p[h, i, j]) * V[h, j, d]) / (1 - rate)",
]


@pytest.mark.parametrize(
    ("device", "spelling"), [("gpu", SPELLINGS[0]), *zip(DEVICES[1:3] * 2, SPELLINGS, strict=True)]
)
def test_the_gradient_of_attention_sees_its_mask(tslc, device, spelling):
    q, k, v, slope = np.random.default_rng(2).standard_normal((4, 1, 80, 32)).astype(np.float16)
    u = random(9, 0, np.arange(80)[:, None], np.arange(80))
    rate = u[3, np.argmin(abs(u[3, :4] - 0.3))] + 2**-24  # a point whose lead ties, and which is dropped
    e = np.exp(q[0].astype(float) @ k[0].T / 4) * np.tri(80)
    p, scales = e / e.sum(1, keepdims=True), (u >= rate) / (1 - rate)
    dp = slope[0].astype(float) @ v[0].T * scales
    ds = p * (dp - (dp * p).sum(1, keepdims=True)) / 4
    inputs = {"Q": q, "K": k, "V": v, "Seed": np.array(9), "rate": rate}
    source = ATTENTION.format(spelling)
    (o,) = run(tslc, source, device, "O", "--op", "f", **inputs)
    slopes = run(tslc, source, device, ["dQ", "dK", "dV"], "--op", "g", **inputs, O=o, dO=slope)
    expected = [p * scales @ v[0], ds @ k[0], ds.T @ q[0], (p * scales).T @ slope[0]]
    np.testing.assert_allclose(np.concatenate([o, *slopes]), expected, rtol=0, atol=0.02)


@pytest.mark.parametrize("spelling", SPELLINGS[1::2])
def test_its_gradient_stores_no_mask_and_takes_no_further_pass(tslc, spelling):
    sizes = tslc.each("--typical", "H=96 N=1024")
    report = json.loads(
        tslc("explain", tslc.write(ATTENTION.format(spelling)), "--op", "g", *sizes, "--json").stdout
    )
    assert report["workspace_bytes"] < 96 * 1024 * 1024 / 16
    training = tslc("compile", "op.tsl", "--op", "f", "--emit", "training").stdout
    for source in ("op.tsl", tslc.write(f"{training}op g = grad f(Q, K, V) -> (O)", "training.tsl")):
        assert "dO[h,i,d] * O[h,i,d]" in tslc("compile", source, "--op", "g", "--emit", "tsl").stdout


@pytest.mark.parametrize(
    ("value", "tiles"),
    [
        ("normal(i, j)", "grid i=2 j=256 with warps=1 vector=4"),
        ("normal(i, j)", "grid i=2 j=256 with warps=1 vector=1"),
        ("random(i, j)", "grid i=2 j=256 with warps=1 vector=2"),
        ("random(i, j + s)", "grid i=1 j=256 with warps=1 vector=8"),
        ("normal(i, j) + (sum[k] X[i, k] * X[j, k])", "grid i=64 j=32 with warps=4"),
        ("random(j, i) + (sum[k] X[i, k] * X[j, k])", "grid i=64 j=32 with warps=4"),
    ],
)
def test_no_lane_repeats_an_evaluation(tslc, value, tiles):
    """Each thread needs four: for 16 normals, for the two parts of 16 uniforms, or of 8 that start anywhere."""
    source = f"op f(X: f16[N, 32], s: i32) -> (Y: f32[N, N]) {{ Y[i, j] = {value} }}"
    ptx = tslc(
        "compile", tslc.write(source), "--emit", "ptx", "--schedule", pin(tslc, f"kernel 0 {tiles}")
    ).stdout
    assert 4 * 10 <= ptx.split(".entry")[1].count("mul.hi.u32") <= 4 * 14


@pytest.mark.parametrize("form", ["tsl", "loop"])
def test_draws_survive_as_text(tslc, form):
    source = "op f(s: i64) -> (Y: f32[12]) { Y[i] = random(s, 1, 2, 3, 4, i > 3, -i, i) + normal(s, i) }"
    again = tslc.write(
        tslc("compile", tslc.write(source), "--emit", form).stdout,
        f"again.{'tsl' if form == 'tsl' else 'tir'}",
    )
    tslc("run", again, "--device", "ref", "--in", "s=-3", "--out", "Y=y.npy")
    i = np.arange(12)
    np.testing.assert_allclose(
        tslc.load("y.npy"), random(-3, 1, 2, 3, 4, i > 3, -i, i) + normal(-3, i), atol=1e-6
    )


@pytest.mark.parametrize("position", range(5))
def test_neighbours_in_each_argument_are_independent(position):
    """Of the mapping itself: 16 by 16 cells of pairs are filled evenly, by leading and by trailing bits."""
    arguments = [7, 1, 2, np.arange(128)[:, None], np.arange(256)]
    u = random(*arguments)
    for step in (1, 8, 2**32, -(2**63)):
        v = random(*(a + step * (k == position) for k, a in enumerate(arguments)))
        for scales in ((2**4, 2**4), (2**24, 2**24), (2**4, 2**24)):
            cells = (u * scales[0]).astype(int) % 16 * 16 + (v * scales[1]).astype(int) % 16
            counts = np.bincount(cells.ravel(), minlength=256)
            assert 160 < ((counts - 128) ** 2 / 128).sum() < 370


@pytest.mark.parametrize("rate", [0, 0.25, 1])
def test_dropout_in_nn(tslc, rate):
    x = np.random.default_rng(3).standard_normal((2, 3, 4, 8), np.float32)
    inputs, scale = {"Seed": np.array(4), "rate": rate}, 1 / (1 - rate) if rate < 1 else 0
    b, h, i, j = np.indices(x.shape)
    source = 'import "nn.tsl"\nexport f = {}(T = f32)'
    (y,) = run(tslc, source.format("dropout"), "sim", "Y", X=x, **inputs)
    np.testing.assert_allclose(y, x * (random(4, (b * 3 + h) * 4 + i, j) >= rate) * scale, rtol=1e-6)
    (o,) = run(tslc, source.format("dropout_attention"), "ref", "O", Q=x, K=x[:, :1], V=x[:, 1:2], **inputs)
    e = np.exp(x @ x[:, :1].swapaxes(2, 3) / 8**0.5) * np.tri(4)
    weights = e / e.sum(3, keepdims=True) * (random(4, b, h, i, j)[..., :4] >= rate) * scale
    np.testing.assert_allclose(o, weights @ x[:, 1:2], atol=1e-5)
