"""A gradient's error is at most three times PyTorch's in the same types, and what is left out passes no NaN."""

import math

import pytest

import tessel

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
F = torch.nn.functional

N, D = 64, 32
CAUSAL = torch.full((N, N), -math.inf).triu(1)
HEADS = "Q: T[N, D], K: T[N, D], V: T[N, D]"
MEAN = "l[i] = logsumexp[j if j <= i] s[i,j]  Y[i,d] = sum[j if j <= i] exp(s[i,j] - l[i]) * V[j,d]"
QUOTIENT = (
    "p[i,j] = exp(s[i,j] - max[k if k <= i] s[i,k]) "
    "Y[i,d] = (sum[j if j <= i] p[i,j] * V[j,d]) / sum[j if j <= i] p[i,j]"
)
DOT = "(sum[d] Q[i,d] * K[j,d])"


def normal(*shape, scale=1.0, mean=0.0):
    return lambda dtype: (torch.randn(shape) * scale + mean).to(dtype)


def wide(*shape, scale=1.0, mean=0.0):
    return lambda dtype: torch.randn(shape) * scale + mean


def attend(s, v):
    return (s + CAUSAL.to(s.dtype)).softmax(1).to(v.dtype) @ v


def decays(g):
    c = g.cumsum(0)
    return c[:, None] - c + CAUSAL.to(g.dtype)


def recur(a, x):
    states = [x[0]]
    for t in range(1, N):
        states.append(a[t] * states[-1] + (1 - a[t]) * x[t])
    return torch.stack(states)


QKV = [normal(N, D)] * 3
SHARP = [normal(N, D, scale=3), normal(N, D, scale=3), normal(N, D)]

# The inputs, the body that defines Y: T[N, D], the same in PyTorch, and how to make the inputs.
CASES = {
    "gate": (
        f"{HEADS}, G: f32[N]",
        f"c[i < N] = sum[j if j <= i] G[j]  Y[i,e] = sum[j if j <= i] exp(c[i] - c[j]) * {DOT} * V[j,e]",
        lambda q, k, v, g: (decays(g).exp() * (q @ k.T)).to(v.dtype) @ v,
        [*QKV, wide(N, scale=0.1, mean=-5)],
    ),
    "gate_as_quotient": (
        f"{HEADS}, C: f32[N]",
        f"Y[i,e] = sum[j if j <= i] C[j] / C[i] * {DOT} * V[j,e]",
        lambda q, k, v, c: (c / c[:, None] * (q @ k.T)).tril().to(v.dtype) @ v,
        [*QKV, lambda dtype: 2.0 ** (torch.arange(N) - 32.0)],
    ),
    "gate_in_softmax": (
        f"{HEADS}, G: f32[N]",
        f"c[i < N] = sum[j if j <= i] G[j]  s[i,j] = {DOT} / 8 + (c[i] - c[j])  {MEAN}",
        lambda q, k, v, g: attend(q @ k.T / 8 + decays(g), v),
        [*QKV, wide(N, scale=0.1, mean=-9)],
    ),
    "scale_of_scores": (
        f"{HEADS}, S: f32[N]",
        f"s[i,j] = {DOT} * S[i]  {MEAN}",
        lambda q, k, v, s: attend(q @ k.T * s[:, None], v),
        [*SHARP, wide(N, scale=0.1, mean=1)],
    ),
    "scale_under_quotient": (
        f"{HEADS}, S: T[N]",
        f"s[i,j] = sum[d] Q[i,d] * K[j,d] * S[i]  {QUOTIENT}",
        lambda q, k, v, s: attend(q @ k.T * s[:, None], v),
        [*SHARP, normal(N, scale=0.1, mean=1)],
    ),
    "bias_of_keys": (
        f"{HEADS}, B: f32[N]",
        f"s[i,j] = {DOT} / 8 + B[j]  {MEAN}",
        lambda q, k, v, b: attend(q @ k.T / 8 + b, v),
        [*QKV, lambda dtype: torch.zeros(N).index_fill(0, torch.tensor(0), 12)],
    ),
    "wide_attention": (
        HEADS.replace("T[", "f32["),
        f"s[i,j] = {DOT} / 8  {MEAN}",
        lambda q, k, v: attend(q @ k.T / 8, v),
        [wide(N, D)] * 3,
    ),
    "attention": (HEADS, f"s[i,j] = {DOT} / 8  {MEAN}", lambda q, k, v: attend(q @ k.T / 8, v), QKV),
    "saturated_sigmoid": ("X: f32[N, D]", "Y[i,d] = sigmoid(X[i,d])", torch.sigmoid, [wide(N, D, mean=8)]),
    "saturated_tanh": ("X: f32[N, D]", "Y[i,d] = tanh(X[i,d])", torch.tanh, [wide(N, D, scale=0.3, mean=4)]),
    "narrow_tanh": ("X: T[N, D]", "Y[i,d] = tanh(X[i,d])", torch.tanh, [normal(N, D, scale=0.3, mean=3)]),
    "tanh_of_product": (
        "X: T[N, D], W: T[D, D], B: f32[D]",
        "Y[i,d] = tanh(sum[k] X[i,k] * W[d,k] + B[d])",
        lambda x, w, b: (x @ w.T + b).tanh(),
        [normal(N, D), normal(D, D, scale=0.05), wide(D, scale=0.1, mean=4)],
    ),
    "silu": ("X: T[N, D]", "Y[i,d] = silu(X[i,d])", F.silu, [normal(N, D, scale=4)]),
    "gelu_tanh": (
        "X: T[N, D]",
        "Y[i,d] = gelu_tanh(X[i,d])",
        lambda x: F.gelu(x, approximate="tanh"),
        [normal(N, D, scale=3)],
    ),
    "tiny_exponential": ("X: f32[N, D]", "Y[i,d] = exp(X[i,d])", torch.exp, [wide(N, D, mean=-22)]),
    "softmax": (
        "X: T[N, D]",
        "e[i,d] = exp(X[i,d] - max[k] X[i,k])  Y[i,d] = e[i,d] / sum[k] e[i,k]",
        lambda x: x.softmax(1),
        [normal(N, D, scale=30)],
    ),
    "wide_softmax": (
        "X: f32[N, D]",
        "Y[i,d] = exp(X[i,d] - logsumexp[k] X[i,k])",
        lambda x: x.softmax(1),
        [wide(N, D, scale=9)],
    ),
    "norm": (
        "X: f32[N, D]",
        "Y[i,d] = X[i,d] / sqrt(sum[k] X[i,k] ** 2)",
        lambda x: x / x.norm(dim=1, keepdim=True),
        [wide(N, D)],
    ),
    "layer_norm": (
        "X: T[N, D]",
        "c[i,d] = X[i,d] - mean[k] X[i,k]  Y[i,d] = c[i,d] * rsqrt(mean[k] c[i,k] ** 2 + 1e-5)",
        lambda x: F.layer_norm(x, (D,)),
        [normal(N, D, mean=20)],
    ),
    "quotient": (
        "X: T[N, D], S: f32[N]",
        "Y[i,d] = X[i,d] / S[i]",
        lambda x, s: x / s[:, None],
        [normal(N, D), wide(N, mean=9)],
    ),
    "recurrence": (
        "A: f32[N, D], X: T[N, D]",
        "Y[t,d] = where(t == 0, X[t,d], A[t,d] * (Y[t - 1, d] else 0) + (1 - A[t,d]) * X[t,d])",
        recur,
        [wide(N, D, scale=0.01, mean=0.9), normal(N, D, mean=50)],
    ),
}


def gradients(function, inputs, seed):
    inputs = [x.detach().requires_grad_() if x.is_floating_point() else x for x in inputs]
    result = function(*inputs)
    slopes = torch.autograd.grad(result, [x for x in inputs if x.requires_grad], seed.to(result))
    return [slope.cpu().double() for slope in slopes]


def errors(got, right):
    return [((a - b).norm() / b.norm()).item() for a, b in zip(got, right, strict=True)]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", CASES)
def test_error_beside_pytorchs(name, dtype, device):
    parameters, body, formula, makers = CASES[name]
    f = tessel.compile(f"op f<T = bf16>({parameters}) -> (Y: T[N, D]) {{ {body} }}").f
    inputs, seed = [make(dtype) for make in makers], torch.randn(N, D).to(dtype)
    right = gradients(formula, [x.double() for x in inputs], seed)
    setting = "bf16" if dtype == torch.bfloat16 else "f16"
    ours = errors(gradients(lambda *x: f(*x, T=setting), [x.to(device) for x in inputs], seed), right)
    theirs = errors(gradients(formula, inputs, seed), right)
    assert all(a <= 3 * b + 1e-6 for a, b in zip(ours, theirs, strict=True)), (ours, theirs)


@pytest.mark.parametrize(
    "body",
    [
        f"s[i,j] = {DOT}  {MEAN}",
        f"s[i,j] = {DOT}  {QUOTIENT}",
        "Y[i,d] = tanh(sum[j] Q[i,d] * K[j,d] * V[j,d] / 9)",
        "Y[i,d] = Q[i,d] * (Y[i - 1, d] else 0) * K[i,d] + V[i,d]",
    ],
)
def test_exact_reads_no_rounded_output(body, device):
    source = f"op f<T = bf16>({HEADS}) -> (Y: T[N, D]) {{ {body} }}  op g = grad f(Q, K, V) -> (Y)"
    q, k, v, seed = torch.randn(4, 16, 16, device=device).bfloat16()
    spoiled = torch.full_like(q, math.nan)
    assert tessel.compile(source).g(q, k, v, spoiled, seed)[0].isnan().any()
    assert all(
        x.isfinite().all() for x in tessel.compile(source, precision="exact").g(q, k, v, spoiled, seed)
    )


NORM = "n[i] = sqrt(sum[d] X[i,d] ** 2)"
UNIT = f"{NORM}  u[i,d] = X[i,d] / n[i]"


def unit(x):
    return x / x.norm(dim=1, keepdim=True)


# Rows 0 and 2 of X are zeros, and are left out; Id is [1, 3]. Each formula is given the other rows.
LEFT_OUT = {
    "where": (f"{NORM}  Y = sum[i, d] where(n[i] > 0, X[i,d] / n[i], 0) * W[d,0]", None),
    "named": (f"{UNIT}  y[i,d] = where(n[i] > 0, u[i,d], 0)  Y = sum[i, d] y[i,d] * W[d,0]", None),
    "each_element": (f"{UNIT}  Y = sum[i, d] where(X[i,d] != 0, u[i,d], 0) * W[d,0]", None),
    "inline": ("Y = sum[i, d] where(X[i,d] != 0, X[i,d] * rsqrt(sum[k] X[i,k] ** 2), 0) * W[d,0]", None),
    "condition": (f"{UNIT}  Y = sum[i, d if i % 2 == 1] u[i,d] * W[d,0]", None),
    "two_readers": (f"{UNIT}  Y = sum[d] u[1,d] * W[d,0] + sum[d] u[3,d] * W[d,0]", None),
    "stride": (f"{UNIT}  Y = sum[r < 9, d] (u[2 * r + 1, d] else 0) * W[d,0]", None),
    "gather": (f"{UNIT}  Y = sum[r, d] u[Id[r], d] * W[d,0]", None),
    "gather_of_product": (f"{UNIT}  z[i,e] = sum[d] u[i,d] * W[d,e]  Y = sum[r] z[Id[r], 0]", None),
    "test_of_product": (
        f"{UNIT}  z[i,e] = sum[d] u[i,d] * W[d,e]  Y = sum[i] where(n[i] > 0, z[i,0], 0)",
        None,
    ),
    "max": (
        f"{NORM}  Y = sum[i] max(n[i], 1e-9) + 0 * W[0,0]",
        lambda x, w: x.norm(dim=1).sum() + 0 * w[0, 0],
    ),
    "clamp": (
        f"{NORM}  g[i] = log(n[i])  Y = sum[i, d] clamp(g[i] + W[d,0], -99, 99)",
        lambda x, w: (x.norm(dim=1, keepdim=True).log() + w[:, 0]).sum(),
    ),
    "relu": (
        f"{NORM}  g[i] = log(n[i])  Y = sum[i, d] relu(g[i] + W[d,0])",
        lambda x, w: (x.norm(dim=1, keepdim=True).log() + w[:, 0]).relu().sum(),
    ),
    "largest": (
        f"{NORM}  Y = max[i, d] (n[i] + W[d,0])",
        lambda x, w: x.norm(dim=1).max() + w[:, 0].max(),
    ),
}


@pytest.mark.parametrize("name", LEFT_OUT)
def test_what_is_left_out_passes_no_nan(name, device):
    body, formula = LEFT_OUT[name]
    f = tessel.compile(f"op f(X: f32[M, D], W: f32[D, E], Id: i32[R]) -> (Y: f32) {{ {body} }}").f
    x, w, one = torch.randn(4, 3), torch.randn(3, 2), torch.ones(())
    x[::2] = 0
    got = gradients(f, [x.to(device), w.to(device), torch.tensor([1, 3], dtype=torch.int32).to(device)], one)
    right = gradients(formula or (lambda x, w: (unit(x) @ w[:, 0]).sum()), [x[1::2], w], one)
    assert not got[0][::2].any()
    torch.testing.assert_close([got[0][1::2], got[1]], right, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("taken", ["t < Len[b]", "Len[b] * 1.5 > t + 1"])
def test_steps_past_the_length_pass_no_nan(taken, device):
    f = tessel.compile(f"""op f(A: f32[B, L], X: f32[B, L], Len: i32[B]) -> (Y: f32[B]) {{
      h[b,t] = A[b,t] * (h[b, t - 1] else 0) + X[b,t]
      Y[b]   = sum[t if {taken}] h[b,t] }}""").f
    a = torch.tensor([[9, 2, math.nan, math.nan]], device=device)
    got = gradients(f, [a, a + 1, torch.tensor([2], dtype=torch.int32, device=device)], torch.ones(1))
    assert [slope.tolist() for slope in got] == [[[0, 10, 0, 0]], [[3, 1, 0, 0]]]


@pytest.mark.parametrize(
    "body",
    [
        "Y[i] = logsumexp[j] X[i,j]",
        "l[i] = logsumexp[j] X[i,j]  Y[i] = where(l[i] > -inf, l[i], 0)",
        "l[i, j < N] = logsumexp[k if k <= j] X[i,k]  Y[i] = l[i, N - 1]",
        "a[t < 2, i] = logsumexp[j] (X[i,j] + (a[t - 1, i] else 0))  Y[i] = a[0, i]",
    ],
)
def test_a_logsumexp_of_only_minus_infinity_passes_no_slope(body, device):
    f = tessel.compile(f"op f(X: f32[M, N]) -> (Y: f32[M]) {{ {body} }}").f
    x = torch.tensor([[-math.inf] * 3, [-math.inf, 5, 5]], device=device)
    expected = torch.tensor([[0, 0, 0], [0, 0.5, 0.5]]).double()
    torch.testing.assert_close(gradients(f, [x], torch.ones(2))[0], expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(("condition", "length"), [("", 0), (" if X[j] > 9", 3)])
def test_a_mean_of_nothing_passes_no_slope(condition, length, device):
    f = tessel.compile(f"""op f(S: f32[], X: f32[N], W: f32[N]) -> (Y: f32[]) {{
      centre = mean[j{condition}] S * X[j]
      Y = sum[j{condition}] (X[j] - centre) * W[j]
    }}""").f
    scale, x = torch.ones((), device=device, requires_grad=True), torch.ones(length, device=device)
    assert torch.autograd.grad(f(scale, x, x), scale)[0].item() == 0


@pytest.mark.parametrize("flag", ["bool", "f32"])
def test_rows_that_a_mask_leaves_out_of_a_product_pass_no_nan(flag, device):
    f = tessel.compile(f"""op f(X: bf16[M, K], W: bf16[N, K], Keep: {flag}[M]) -> (Y: bf16[M, N]) {{
      z[i,n] = sum[k] X[i,k] * W[n,k]
      Y[i,n] = where(Keep[i] > 0, gelu(z[i,n]), 0) }}""").f
    (x, w, seed), keep = torch.randn(3, N, N).bfloat16(), torch.arange(N) % 3 > 0
    right = gradients(lambda x, w: F.gelu(x @ w.T) * keep[:, None], [x.double(), w.double()], seed)
    x[~keep] = math.nan
    flags = (keep if flag == "bool" else keep.float()).to(device)
    got = gradients(lambda *a: f(*a, flags), [x.to(device), w.to(device)], seed)
    assert all(error < 5e-3 for error in errors(got, right))


@pytest.mark.parametrize("terms", [[0, 0, 3, 5], [0, 2, 3, 5], [0, 0, 0, 5], [1, 2, 3, 5]])
def test_the_second_derivative_of_a_product_at_zeros(terms, device):
    f = tessel.compile("op f(X: f32[N]) -> (Y: f32) { Y = prod[i] X[i] }").f
    got = torch.autograd.functional.hessian(f, torch.tensor(terms, dtype=torch.float32, device=device))
    right = [
        [math.prod(x for k, x in enumerate(terms) if k not in (i, j)) * (i != j) for j in range(4)]
        for i in range(4)
    ]
    torch.testing.assert_close(got.cpu(), torch.tensor(right, dtype=torch.float32))
