"""Narrow operands and short accumulators may cost precision, never range."""

import json

import numpy as np
import pytest

DEVICES = ["sim/sm_90a", pytest.param("sim/sm_80", marks=pytest.mark.sweep), "gpu/sm_90a", "gpu/sm_80"]
rng = np.random.default_rng(0)


def normal(*shape, scale=1.0, dtype=np.float16):
    return (rng.standard_normal(shape) * scale).astype(dtype)


def wide(*arrays):
    return [array.astype(np.float64) for array in arrays]


def run(tslc, device, source, inputs, typical="", schedule=None):
    """Returns the output Y, and the kernels of the plan."""
    flags = [tslc.write(source), *tslc.each("--typical", typical)]
    if schedule:
        flags += ["--schedule", tslc.write(f"tessel-schedule 1\n{schedule}\n", "pinned.schedule")]
    given = [f"--in={name}={tslc.save(f'{name}.npy', value)}" for name, value in inputs.items()]
    tslc("run", *flags, *tslc.device(device), *given, "--out", "Y=y.npy")
    plan = json.loads(tslc("explain", *flags, "--arch", device.split("/")[1], "--json").stdout)
    return tslc.load("y.npy"), plan["kernels"]


def worst_row(got, right):
    """Rows may differ by many orders of magnitude, so each is judged alone."""
    return (np.linalg.norm(got - right, axis=-1) / np.linalg.norm(right, axis=-1)).max()


def product(term, more=""):
    return f"""op f(X: f16[M,K], G: f16[K], W: f16[N,K], F: f32[M,K]) -> (Y: f32[M,N]) {{
      {more}
      Y[i,j] = sum[k] {term} * W[j,k] }}"""


def norm(x, centred):
    x = x - x.mean(1, keepdims=True) * centred
    return x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5)


RMS = "r[i] = rsqrt(mean[k] X[i,k] ** 2 + 1e-5)"
MOMENTS = "m[i] = mean[k] X[i,k]; r[i] = rsqrt(mean[k] (X[i,k] - m[i]) ** 2 + 1e-5)"
# The factor that meets W, and its value.
FACTORS = {
    "rms_norm": (product("X[i,k] * r[i] * G[k]", RMS), lambda x, g, f: norm(x, False) * g),
    "layer_norm": (product("(X[i,k] - m[i]) * r[i] * G[k]", MOMENTS), lambda x, g, f: norm(x, True) * g),
    "masked_f32": (product("F[i,k] * (G[k] > 0) * G[k]"), lambda x, g, f: f * (g > 0) * g),
    "square": (product("X[i,k] ** 2"), lambda x, g, f: x * x),
    "sum": (product("(X[i,k] + X[i,k] - G[k])"), lambda x, g, f: x + x - g),
    "closed_gate": (
        product("sigmoid(-abs(G[k]) / 50 - 30 + 0 * X[i,k])"),
        lambda x, g, f: 1 / (1 + np.exp(abs(g) / 50 + 30 + 0 * x)),
    ),
}
TILES = "kernel 0 grid i=64 grid j=64 loop k=64 with warps=4"
PLANS = {
    "few_rows": ("M=2 N=4096 K=4096", None),
    "many_rows": ("M=8192 N=4096 K=4096", None),
}


def hostile_inputs():
    x = normal(70, 200) * np.float16(2.0) ** rng.integers(-20, 3, (70, 1)).astype(np.float16)
    x[::3, 7] = 60000
    f = normal(70, 200, dtype=np.float32) * np.float32(10) ** rng.integers(-25, 25, (70, 1)).astype(
        np.float32
    )
    return {"X": x, "G": normal(200, scale=20), "W": normal(40, 200), "F": f}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize("name", FACTORS)
def test_a_computed_factor_keeps_its_range(tslc, name, plan, device):
    source, factor = FACTORS[name]
    inputs = hostile_inputs()
    got, kernels = run(tslc, device, source, inputs, *PLANS[plan])
    x, g, w, f = wide(*inputs.values())
    assert worst_row(got, factor(x, g, f) @ w.T) < 1.5e-3
    assert plan == "few_rows" or any(kernel["tensor_cores"] for kernel in kernels)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "schedule",
    [
        TILES,
        TILES + " swap=1",
        TILES + " flatten=1",
        TILES + " split=k parts=2",
        "kernel 0 grid i=64 grid j=32 whole k=256 with warps=4",
        "kernel 0 grid i=16 grid j=16 loop k=8 with warps=1",
        "store Y.1\n" + TILES.replace("kernel 0", "kernel 1"),
    ],
)
def test_every_way_of_scaling(tslc, schedule, device):
    inputs = hostile_inputs()
    got, _ = run(tslc, device, product("F[i,k] * G[k]"), inputs, "M=70 N=40 K=200", schedule)
    _, g, w, f = wide(*inputs.values())
    assert worst_row(got, f * g @ w.T) < 1.5e-3


@pytest.mark.parametrize("device", ["sim/sm_90a", "gpu/sm_90a"])
def test_a_wide_scaled_dot_is_taken_in_slices(tslc, device):
    source = product("F[i,k] * G[k]").replace("W: f16[N,K]", "W: f16[K,N]").replace("W[j,k]", "W[k,j]")
    inputs = hostile_inputs() | {"W": normal(200, 248)}
    got, _ = run(tslc, device, source, inputs, "M=70 N=248 K=200", TILES.replace("j=64", "j=256"))
    _, g, w, f = wide(*inputs.values())
    assert worst_row(got, f * g @ w) < 1.5e-3


ATTENDS = "op f(Q: f16[N,64], K: f16[N,64], V: f16[N,64], C: f32[N,64]) -> (Y: f32[N,64]) {{ {} }}"
SCORE = "(sum[d] Q[i,d] * K[j,d])"
LOWER = np.tri(200)


def softmax(s):
    weights = np.exp(s - s.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


CHAINS = {
    "fourth_powers": (f"Y[i,e] = sum[j] {SCORE} ** 4 * V[j,e]", lambda q, k, v, c: (q @ k.T) ** 4 @ v),
    "tiny_weights": (
        f"Y[i,e] = sum[j if j <= i] exp({SCORE} / 8 - 40) * V[j,e]",
        lambda q, k, v, c: np.exp(q @ k.T / 8 - 40) * LOWER @ v,
    ),
    "computed_everywhere": (
        """s[i,j] = sum[d] (Q[i,d] * C[0,d] * 1e6 + 1) * (K[j,d] * C[0,d] * 1e-7 + 1e-9)
        Y[i,e] = sum[j] exp(s[i,j] - logsumexp[k] s[i,k]) * (V[j,e] * C[j,0] * 1e9 + 1)""",
        lambda q, k, v, c: (
            softmax((q * c[0] * 1e6 + 1) @ (k * c[0] * 1e-7 + 1e-9).T) @ (v * c[:, :1] * 1e9 + 1)
        ),
    ),
    # No scale for a row could serve these: what is tiny in one side meets what is huge in the other.
    "opposite_gates": (
        "Y[i,e] = sum[j] (sum[d] Q[i,d] * exp(30 * C[i,d]) * (K[j,d] * exp(-30 * C[j,d]))) * V[j,e]",
        lambda q, k, v, c: (q * np.exp(30 * c)) @ (k * np.exp(-30 * c)).T @ v,
    ),
    "growing_values_under_a_mask": (
        f"Y[i,e] = sum[j if j <= i] f16({SCORE}) * (V[j,e] * exp(0.4 * j - 40))",
        lambda q, k, v, c: (q @ k.T * LOWER) @ (v * np.exp(0.4 * np.arange(200)[:, None] - 40)),
    ),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CHAINS)
def test_chained_products_keep_their_range(tslc, name, device):
    body, right = CHAINS[name]
    gates = np.linspace(-1, 1, 64, dtype=np.float32) + normal(200, 64, scale=0.01, dtype=np.float32)
    inputs = {"Q": normal(200, 64), "K": normal(200, 64), "V": normal(200, 64), "C": gates}
    got, kernels = run(tslc, device, ATTENDS.format(body), inputs, "N=8192")
    assert worst_row(got, right(*wide(*inputs.values()))) < 3e-3
    assert any(kernel["tensor_cores"] for kernel in kernels)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("typical", ["N=8192", "N=200"])
def test_a_tail_of_tiny_weights_beside_a_sink(tslc, typical, device):
    body = f"""s[i,j] = {SCORE} / 8 + where(j == 0, 18, 0)
      Y[i,e] = sum[j] exp(s[i,j] - logsumexp[k] s[i,k]) * V[j,e]"""
    inputs = {"Q": normal(200, 64), "K": normal(200, 64), "V": normal(200, 64), "C": normal(200, 64)}
    inputs["V"][0] = 0
    got, _ = run(tslc, device, ATTENDS.format(body), inputs, typical)
    q, k, v, _ = wide(*inputs.values())
    assert worst_row(got, softmax(q @ k.T / 8 + 18 * (np.arange(200) == 0)) @ v) < 1.5e-3


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("schedule", [None, "kernel 0 with flatten=1"])
def test_what_a_condition_leaves_out_sets_no_scale(tslc, schedule, device):
    source = product("F[i,k] * G[k]").replace("sum[k]", "sum[k if k < 150]")
    inputs = hostile_inputs()
    inputs["F"][:, 150:] = [3e35, np.nan] * 25
    got, _ = run(tslc, device, source, inputs, "M=1024 N=1024 K=1024", schedule)
    _, g, w, f = wide(*inputs.values())
    assert worst_row(got, (f * g)[:, :150] @ w[:, :150].T) < 1.5e-3


@pytest.mark.parametrize("term", ["relu(X[i,k])", "-X[i,k] * (G[k] > 0)", "max(X[i,k], G[k])", "f16(F[i,k])"])
def test_a_factor_whose_range_is_proved_is_not_scaled(tslc, term):
    flags = [tslc.write(product(term)), "--arch", "sm_90a"]
    assert "log2" not in tslc("compile", *flags, "--emit", "tile").stdout
    assert ".f32.f16.f16" in tslc("compile", *flags, "--emit", "ptx").stdout


GRAM = "op f(X: {0}[M,K]) -> (Y: {1}[M,M]) {{ Y[i,j] = sum[k] X[i,k] * X[j,k] }}"


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("typical", ["M=2048 K=4096", "M=8192 K=1000000"])
@pytest.mark.parametrize(
    ("types", "value", "length"),
    [
        (("u8", "i64"), np.uint8(255), 33025),
        (("u8", "i64"), np.uint8(255), 33026),
        (("u8", "i32"), np.uint8(255), 33100),
        (("i8", "f32"), np.int8(-128), 131072),
    ],
)
@pytest.mark.sweep
def test_sums_of_bytes_do_not_wrap(tslc, types, value, length, typical, device):
    got, kernels = run(tslc, device, GRAM.format(*types), {"X": np.full((2, length), value)}, typical)
    right = int(value) ** 2 * length
    assert got.tolist() == [[min(right, 2**31 - 1) if types[1] == "i32" else right] * 2] * 2
    assert kernels[0]["tensor_cores"]


def eighths(*shape):
    """Positive values that f8e4m3 holds exactly."""
    return (rng.integers(8, 16, shape) * 2.0 ** rng.integers(-7, -3, shape)).astype(np.float32)


@pytest.mark.parametrize("device", ["sim/sm_90a", "gpu/sm_90a"])
@pytest.mark.parametrize(
    "tiles",
    [
        "",
        "grid i=64 grid j=64 loop k=512 with warps=4",
        "grid i=128 grid j=256 loop k=128 with warps=8",
        "grid i=256 grid j=128 loop k=128 with warps=8",
    ],
)
def test_a_long_sum_of_positive_f8_products(tslc, tiles, device):
    source = "op f(X: f8e4m3[M,K], W: f8e4m3[N,K]) -> (Y: f32[M,N]) { Y[i,j] = sum[k] X[i,k] * W[j,k] }"
    x, w = eighths(70, 2048), eighths(140, 2048)
    got, kernels = run(tslc, device, source, {"X": x, "W": w}, "M=8192 N=8192 K=8192", f"kernel 0 {tiles}")
    assert 1e-5 < worst_row(got, x.astype(np.float64) @ w.T) < 1.5e-3
    assert kernels[0]["tensor_cores"]


@pytest.mark.parametrize("device", ["sim/sm_90a", "gpu/sm_90a"])
def test_f8_attention_over_many_positive_values(tslc, device):
    source = """op f(Q: f8e4m3[M,128], K: f8e4m3[N,128], V: f8e4m3[128,N]) -> (Y: f32[M,128]) {
      s[i,j] = sum[d] Q[i,d] * K[j,d]
      p[i,j] = exp(s[i,j] - max[k] s[i,k])
      Y[i,e] = (sum[j] f8e4m3(p[i,j]) * V[e,j]) / sum[j] p[i,j] }"""
    inputs = {"Q": np.zeros((2, 128), np.float32), "K": eighths(4096, 128), "V": eighths(128, 4096)}
    got, kernels = run(tslc, device, source, inputs, "M=262144 N=16384")
    assert worst_row(got, inputs["V"].mean(1)[None]) < 1.5e-3
    assert len(kernels) == 1
    assert kernels[0]["tensor_cores"]


@pytest.mark.parametrize("device", DEVICES)
def test_a_very_long_sum_of_positive_f16_products(tslc, device):
    """The simulator rounds such sums to nearest, so only a GPU shows what they lose without promotion."""
    length = 2**20 if device.startswith("gpu") else 2**10
    x = rng.random((8, length)).astype(np.float16)
    source, typical = GRAM.format("f16", "f32"), f"M=8192 K={2**20}"
    got, kernels = run(tslc, device, source, {"X": x}, typical, "kernel 0 with parts=1")
    assert worst_row(got, x.astype(np.float64) @ x.T) < 1e-4
    assert kernels[0]["tensor_cores"]
    flags = ["--schedule", "pinned.schedule", *tslc.each("--typical", typical)]
    assert " run " in tslc("compile", "op.tsl", *flags, "--emit", "tile").stdout


def test_the_gradient_of_f16_attention_searches_for_no_scale(tslc):
    flags = [tslc.example("gradients"), "--op", "causal_backward", "-DT=f16", "-DD=64", "--arch", "sm_90a"]
    assert "inverse" not in tslc("compile", *flags, "--emit", "tile").stdout
    assert "f16(" in tslc("compile", *flags, "--emit", "tsl").stdout
    assert "f16(" not in tslc("compile", *flags, "--precision", "exact", "--emit", "tsl").stdout


@pytest.mark.parametrize("device", DEVICES)
def test_a_long_sum_of_equal_f32_products(tslc, device):
    x = np.full((2, 20000), 0.7, np.float32)
    got, _ = run(tslc, device, GRAM.format("f32", "f32"), {"X": x}, "M=8192 K=20000")
    assert worst_row(got, x.astype(np.float64) @ x.T) < 2e-5
