"""Small inputs for the kinds of fault that tensor compilers are prone to, each with its right values."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
ATTENTION, VARIANTS = EXAMPLES / "attention.tsl", EXAMPLES / "attention_variants.tsl"
NORMS, MATMUL = EXAMPLES / "norms.tsl", EXAMPLES / "matmul.tsl"
LONG = "B=4 H=16 G=16 M=4096 N=4096"
BIG = "M=4096 N=4096 K=4096"
NAN, INF = np.nan, np.inf


@dataclass
class Case:
    program: Path | str
    want: dict
    op: str
    fixed: str
    typical: str
    tolerance: float
    inputs: dict


CASES = {}


def edge(name, program, want, op="f", fixed="", typical="", tolerance=2e-5, **inputs):
    CASES[name] = Case(program, want, op, fixed, typical, tolerance, inputs)


def rows(*values, width=64):
    """One batch and one head, each row filled with one value."""
    return np.repeat(np.array(values, float)[None, None, :, None], width, 3)


HEAD = {"fixed": "D=64 E=64", "typical": LONG}
edge(
    "mask_no_key_seen",
    ATTENTION,
    {"O": rows(0, 0, 0, 1, 1.5)},
    "causal",
    **HEAD,
    Q=rows(*[0] * 5),
    K=rows(0, 0),
    V=rows(1, 2),
)
edge(
    "mask_alignment",
    ATTENTION,
    {"O": rows(2.5, 3)},
    "causal",
    **HEAD,
    Q=rows(0, 0),
    K=rows(*[0] * 5),
    V=rows(1, 2, 3, 4, 5),
)
edge(
    "mask_padding_is_no_key",
    ATTENTION,
    {"O": rows(1)},
    "attention",
    **HEAD,
    Q=rows(0),
    K=rows(*[0] * 65),
    V=rows(*[1] * 65),
)
edge(
    "scores_very_negative",
    ATTENTION,
    {"O": rows(2)},
    "attention",
    **HEAD,
    Q=rows(512),
    K=rows(-512, -512),
    V=rows(1, 3),
)
edge(
    "scores_huge",
    ATTENTION,
    {"O": rows(133120)},
    "attention",
    **HEAD,
    Q=rows(133120),
    K=rows(133120),
    V=rows(133120),
)
for name, typical in (("rolling", "B=1 H=32 M=8192 N=8192"), ("split", "B=1 H=8 M=1 N=32768")):
    edge(
        f"mask_empty_tiles_{name}",
        VARIANTS,
        {"O": rows(7)},
        "biased",
        fixed="D=64",
        typical=typical,
        Q=rows(0),
        K=rows(*[0] * 1024),
        V=rows(*[1] * 1023, 7),
        Bias=[[[-INF] * 1023 + [0]]],
    )
edge(
    "mask_lowest_finite",
    VARIANTS,
    {"O": rows(2, 3)},
    "biased",
    fixed="D=64",
    typical="B=1 H=32 M=8192 N=8192",
    Q=rows(0, 0),
    K=rows(0, 0),
    V=rows(1, 3),
    Bias=[[[-3.3895e38, -3.3895e38], [-3.3895e38, 0]]],
)
cache = np.full((3, 16, 1, 64), NAN)
cache[2, :3] = 0.5
edge(
    "mask_garbage_in_cache",
    VARIANTS,
    {"O": np.full((1, 4, 64), 0.5)},
    "paged",
    fixed="D=64 S=16",
    typical="B=32 H=32 G=8 P=8192 C=256",
    Q=np.ones((1, 4, 64)),
    K=cache,
    V=cache,
    Table=[[2, -7, 2**31 - 1]],
    Len=[3],
)
edge(
    "softmax_over_batch",
    """op f(S: f32[B, I, J], V: f32[B, J]) -> (O: f32[B, I]) {
  p[b,i,j] = exp(S[b,i,j] - max[c] S[c,i,j])
  O[b,i] = sum[j] p[b,i,j] / (sum[c] p[c,i,j]) * V[b,j] }""",
    {"O": np.full((4, 2), 0.75)},
    S=np.zeros((4, 2, 3)),
    V=np.ones((4, 3)),
)
ramp = np.linspace(-9, 9, 20000)
edge(
    "fused_value_has_another_reader",
    """op f(X: f32[N]) -> (P: f32[N], L: f32) {
  P[j] = exp(X[j] - max[k] X[k])
  L = sum[j] P[j] }""",
    {"P": np.exp(ramp - 9), "L": np.exp(ramp - 9).sum()},
    typical="N=1048576",
    X=ramp,
)
edge(
    "variance_far_from_zero",
    NORMS,
    {"Y": [[-1.3416354, -0.4472118, 0.4472118, 1.3416354]]},
    "layernorm",
    fixed="T=f32",
    X=[[40000, 40001, 40002, 40003]],
    Gain=[1] * 4,
    Bias=[0] * 4,
)
edge(
    "variance_far_from_zero_split",
    NORMS,
    {"Mean": 40001.5, "Variance": 1.25},
    "variance",
    typical="N=268435456",
    tolerance=1e-2,
    X=np.tile([40000, 40001, 40002, 40003], 50000),
)
edge(
    "every_reader_sees_the_rounding",
    """op f(X: bf16[N]) -> (Y: bf16[N], Count: i32) {
  Y[i] = X[i] / 3
  Count = sum[i] (Y[i] == max[j] Y[j]) }""",
    {"Count": 2},
    X=[196, 197],
)
edge(
    "accumulator_is_f32",
    MATMUL,
    {"Y": np.full((8, 8), 5000.0)},
    "linear",
    fixed="T=f16 U=f32",
    typical=BIG,
    tolerance=0,
    X=np.ones((8, 5000)),
    W=np.ones((8, 5000)),
)
edge(
    "recurrence_is_not_rounded",
    "op f(X: bf16[N]) -> (Y: bf16[N], Z: bf16) { Y[t] = X[t] + Y[t - 1] else 0  Z = Y[N - 1] }",
    {"Z": 1000.0},
    X=np.ones(1000),
)
edge(
    "recurrence_over_all_earlier",
    """op f(L: f32[N, N], B: f32[N]) -> (X: f32[N]) {
  X[i] = (B[i] - sum[j if j < i] L[i,j] * X[j]) / L[i,i] }""",
    {"X": [1.0, 2, 3]},
    L=[[2, NAN, NAN], [1, 1, NAN], [1, 2, 4]],
    B=[2, 3, 17],
)
edge(
    "integers_saturate",
    "op f(Id: i32[N]) -> (Last: i32[2], Small: i8[N]) { Last[v] = max[n if Id[n] == v] n  Small[i4] = 100 * i4 }",
    {"Last": [2, -(2**31)], "Small": [0, 100, 127]},
    Id=[0, 0, 0],
)
edge(
    "nan_wins",
    """op f(X: f32[N]) -> (Top: f32, At: i32, Low: i32, R: f32[N]) {
  Top = max[i] X[i]; At = argmax[i] X[i]; Low = argmin[i] X[i]; R[i] = relu(X[i]) }""",
    {"Top": NAN, "At": 1, "Low": 1, "R": [6, NAN, 0, NAN]},
    X=[6, NAN, -8, NAN],
)
edge(
    "first_of_equals",
    "op f(X: f32[N]) -> (At: i64) { At = argmax[i] X[i] }",
    {"At": 777},
    typical="N=16777216",
    X=np.where(np.arange(70000) % 1000 == 777, 1.0, 0.0),
)
edge(
    "empty_reductions",
    """op f(X: f32[N]) -> (S: f32, P: f32, Top: f32, L: f32, Mu: f32, At: i32, Every: bool) {
  S = sum[i] X[i]; P = prod[i] X[i]; Top = max[i] X[i]; L = logsumexp[i] X[i]; Mu = mean[i] X[i]
  At = argmax[i] X[i]; Every = all[i] (X[i] > 0) }""",
    {"S": 0.0, "P": 1.0, "Top": -INF, "L": -INF, "Mu": NAN, "At": -1, "Every": True},
    X=np.zeros(0),
)
edge(
    "f32_is_not_tf32",
    MATMUL,
    {"C": np.full((128, 128), 1 + 2**-12)},
    "matmul",
    fixed="T=f32 U=f32",
    typical=BIG,
    A=np.full((128, 128), 1 + 2**-12),
    B=np.eye(128),
)
edge(
    "division_rounds_down",
    "op f(A: i32[N], B: i32[N]) -> (Q: i32[N], R: i32[N], F: f32[N]) { Q[i] = A[i] // B[i]; R[i] = A[i] % B[i]; F[i] = A[i] / 2 }",
    {"Q": [-1, -4, 3, 0], "R": [1, -1, 1, 0], "F": [-0.5, 3.5, 3.5, 2.5]},
    A=[-1, 7, 7, 5],
    B=[2, -2, 2, 0],
)
edge(
    "casts",
    "op f(X: f32[N]) -> (I: i8[N], R: i32[N], E: f8e4m3[N]) { I[i] = i8(X[i]); R[i] = i32(round(X[i])); E[i] = X[i] }",
    {"I": [2, -3, 127, -128, 0], "R": [2, -4, 1000, -1000, 0], "E": [2.5, -3.5, 448, -448, NAN]},
    tolerance=0,
    X=[2.5, -3.5, 1000, -1000, NAN],
)
edge(
    "index_products_are_64_bit",
    "op f(A: i32[N]) -> (Y: i64[N]) { Y[i] = A[i] * 1073741824 + i }",
    {"Y": [2**32, 5 * 2**30 + 1]},
    A=[4, 5],
)
edge(
    "filter_longer_than_input",
    "op f(X: f32[N], F: f32[R]) -> (Y: f32[N]) { Y[i] = sum[r] F[r] * X[i + r - R // 2] else 0 }",
    {"Y": 42.0 - np.arange(33)},
    X=np.eye(33)[10],
    F=np.arange(65),
)
edge(
    "concatenate",
    "op f(A: f32[M], B: f32[N]) -> (Y: f32[M + N]) { Y[i] = A[i] else B[i - M] }",
    {"Y": [1.0, 2, 3, 4, 5]},
    A=[1, 2],
    B=[3, 4, 5],
)
edge(
    "scans",
    """op f(X: i32[N]) -> (Back: i32[N], Before: i32[N], Top: i32[N], Decay: f32[N]) {
  Back[i] = sum[j if j >= i] X[j]; Before[i] = prod[j if j < i] X[j]; Top[i] = max[j if j <= i] X[j]
  Decay[i] = X[i] + 0.5 * Decay[i + 1] else 0 }""",
    {"Back": [10, 8, 5, 4], "Before": [1, 2, 6, 6], "Top": [2, 3, 3, 4], "Decay": [4.25, 4.5, 3, 4]},
    X=[2, 3, 1, 4],
)
edge(
    "gather_with_fallback_in_a_product",
    "op f(A: f32[M, N], Id: i32[N], B: f32[K, N]) -> (Y: f32[M, K]) {"
    " Y[i,k] = sum[j] (A[i, Id[j]] else 1) * B[k,j] }",
    {"Y": [[4 + 10 + 200 + 1000.0]]},
    typical=BIG,
    A=[[1, 2, 3, 4]],
    Id=[3, -1, 1, 4],
    B=[[1, 10, 100, 1000]],
)
edge(
    "recurrence_over_all_earlier_steps",
    """op f(L: f32[N, N], B: f32[N]) -> (X: f32[N], Y: bf16[N]) {
  X[i] = B[i] - sum[j if j < i] L[i,j] * X[j]  Y[i] = B[i] + sum[j if j > i] L[i,j] * Y[j] }""",
    {"X": [1.0, -2, 12], "Y": [50.0, 20, 3]},
    L=[[1, 2, 3], [4, 5, 6], [7, 8, 9]],
    B=[1, 2, 3],
)
edge("many_batches", NORMS, {"Y": np.full((70000, 2), 0.5)}, "softmax", X=np.full((70000, 2), 3))
edge(
    "saved_on_windows",
    "\ufeff# größe\r\nop f(X: f32[N],) -> (Y: f32[N]) {\r\n\tY[i] = X[i]\r\n\t\t+ 1;\r\n}",
    {"Y": [2.0, 3]},
    X=[1, 2],
)
edge(
    "names_that_c_reserves",
    "op f(int: f32[N], stream: f32[N]) -> (float: f32[N]) { exp[i] = int[i] float[i] = exp[i] + stream[i] }",
    {"float": [4.0]},
    int=[1],
    stream=[3],
)

# The gradient of a maximum finds the winner by comparing, so each evaluation of a term must give the same bits.
TERMS, EXTRA = np.random.default_rng(0).standard_normal((2, 16, 8)).astype(np.float32)
SCORES = 0.3 * TERMS + 0.1 * EXTRA
edge(
    "winner_among_scaled_sums",
    """op best(X: f32[M, N], Bin: i32[N], B: f32[M, K]) -> (Y: f32[M]) {
         t[i,k < K] = 0.3 * (sum[j if Bin[j] == k] X[i,j])
         Y[i] = max[k] (t[i,k] + B[i,k] * 0.1)
       }
       op f = grad best(X, B) -> (Y)""",
    {"dX": 0.3 * np.eye(8)[SCORES.argmax(1)], "dB": 0.1 * np.eye(8)[SCORES.argmax(1)]},
    X=TERMS,
    Bin=np.arange(8),
    B=EXTRA,
    Y=SCORES.max(1),
    dY=np.ones(16),
)
DIVISORS = 1 + np.abs(EXTRA[:, :1])
edge(
    "winner_among_quotients",
    """op best(X: f32[M, N], C: f32[M]) -> (Y: f32[N]) { Y[j] = max[i] (X[i,j] / C[i]) }
       op f = grad best(X) -> (Y)""",
    {"dX": np.eye(16)[(TERMS / DIVISORS).argmax(0)].T / DIVISORS},
    typical="M=4096 N=4096",
    X=TERMS,
    C=DIVISORS[:, 0],
    Y=(TERMS / DIVISORS).max(0),
    dY=np.ones(8),
)
CURVED = 0.3 * TERMS * TERMS + 0.1 * TERMS
edge(
    "winner_of_a_running_minimum",
    """op least(X: f32[M, N]) -> (Y: f32[M, N]) {
         Y[i,j] = min(min[k if k <= j] (0.3 * X[i,k] * X[i,k] + 0.1 * X[i,k]), 99)
       }
       op f = grad least(X) -> (Y)""",
    {"dX": 0.6 * TERMS.reshape(-1, 1) + 0.1},
    tolerance=1e-4,
    X=TERMS.reshape(-1, 1),
    Y=CURVED.reshape(-1, 1),
    dY=np.ones((TERMS.size, 1)),
)
RISING = np.arange(1, 9) / 8
edge(
    "winner_among_coarse_values",
    """op best(X: bf16[N, U]) -> (Y: f32[N, U]) { Y[k,u] = min(min[v if v <= u] tanh(X[k,v]), 3) }
       op f = grad best(X) -> (Y)""",
    {"dX": np.stack([2 * (1 - np.tanh(RISING) ** 2), 0 * RISING], 1)},
    tolerance=2**-8,
    X=np.stack([RISING, 2 * RISING], 1),
    Y=np.tanh(np.stack([RISING, RISING], 1)),
    dY=np.ones((8, 2)),
)
edge(
    "diagonal_of_a_short_recurrence",
    """op f(X: f32[M, N]) -> (Y: f32[M], Z: f32[M, N]) {
         t[i,j] = X[i,j] + 0.5 * (t[i, j - 1] else 0)
         Y[i < M] = t[i, i + 0] else 0
         Z[i, j < N] = sum[k < N if k < j] Y[i]
       }""",
    {"Y": [1, 1.5, 0, 0], "Z": [[0, 1], [0, 1.5], [0, 0], [0, 0]]},
    typical="M=4096 N=4096",
    X=np.ones((4, 2)),
)


@pytest.mark.parametrize(
    "device",
    ["ref", "sim/sm_90a", pytest.param("sim/sm_80", marks=pytest.mark.sweep), "gpu/sm_90a", "gpu/sm_80"],
)
@pytest.mark.parametrize("name", CASES)
def test_edge(tslc, name, device):
    case = CASES[name]
    source = case.program if isinstance(case.program, Path) else tslc.write(case.program)
    words = ["run", source, "--op", case.op, *tslc.device(device)]
    words += tslc.each("-D", case.fixed) + tslc.each("--typical", case.typical)
    for key, value in case.inputs.items():
        words += ["--in", f"{key}={tslc.save(f'in_{key}.npy', value)}"]
    for key in case.want:
        words += ["--out", f"{key}={key}.npy"]
    tslc(*words)
    for key, value in case.want.items():
        got, want = tslc.load(f"{key}.npy"), np.asarray(value)
        assert got.shape == want.shape, key
        np.testing.assert_allclose(
            got, want, rtol=case.tolerance if want.dtype.kind == "f" else 0, err_msg=key
        )


@pytest.mark.parametrize(("reducer", "wanted"), [("sum", 7000.1), ("mean", 0.1)])
def test_the_reference_adds_many_like_terms_without_drift(tslc, reducer, wanted):
    source = tslc.write(f"op f(X: f64[N]) -> (Y: f64[]) {{ Y = {reducer}[i] X[i] }}")
    tslc(
        "run",
        source,
        "--device",
        "ref",
        "--in",
        f"X={tslc.save('x.npy', np.full(70001, 0.1))}",
        "--out",
        "Y=y.npy",
    )
    assert tslc.load("y.npy") == pytest.approx(wanted, rel=1e-15, abs=0)


def test_a_kernel_that_only_several_stores_make_fit_is_cut(tslc):
    source = tslc.write(
        """op f(X: f64[M, N, W], Z: f64[M, N]) -> (Y: f64[N]) {
             t[i,j,w] = tanh(X[i,j,w] + 0.5 * (t[i, j, w + 1] else 1))
             fn u(i, j, w) = tanh(clamp((t[i, j, 2 * w] else -2), -1, 1.5) + floor(Z[i,j]))
             Y[j] = min(prod[i, w < W] (1 + 0.01 * u(i, j, w)), 8)
           }
           op g = grad f(X) -> (Y)"""
    )
    words = ["--op", "g", *tslc.each("--size", "M=7 N=9 W=16"), *tslc.device("sim/sm_90a"), "--verify"]
    assert "dX matches the reference" in tslc("run", source, *words).stderr
