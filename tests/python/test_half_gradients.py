"""In a gradient, only what autograd would hold in f16 goes to f16 unscaled."""

import pytest

import tessel

torch = pytest.importorskip("torch")
F16 = torch.float16


def worst_error(op, function, inputs, seed):
    wanted = [x.double().requires_grad_() for x in inputs]
    leaves = [x.clone().requires_grad_() for x in inputs]
    got = torch.autograd.grad(op(*leaves), leaves, seed)
    right = torch.autograd.grad(function(*wanted), wanted, seed.double())
    return max(((a - b).norm() / b.norm()).item() for a, b in zip(got, right, strict=True))


@pytest.fixture
def normal(device):
    return lambda *shape, dtype=F16, scale=1.0: (torch.randn(*shape, device=device) * scale).to(dtype)


def test_forward_values_beyond_f16(normal):
    op = tessel.compile(
        """op f(Q: f16[M,D], K: f16[N,D], V: f16[N,E]) -> (O: f16[M,E]) {
          s[i,j] = (sum[d] Q[i,d] * K[j,d]) ** 4
          O[i,e] = (sum[j] s[i,j] * V[j,e]) / sum[j] s[i,j] }""",
        typical={"M": 4096, "N": 4096, "D": 64, "E": 64},
    )

    def function(q, k, v):
        s = (q @ k.T) ** 4
        return s @ v / s.sum(1, True)

    assert worst_error(op.f, function, list(normal(3, 128, 64)), normal(128, 64)) < 3e-3


def test_slopes_of_f32_values_keep_their_range(normal):
    op = tessel.compile(
        """op f(X: f32[M,K], Gate: f16[M,K], W: f16[N,K]) -> (Y: f16[M,N]) {
          y[i,j] = sum[k] X[i,k] * Gate[i,k] * W[j,k]
          Y[i,j] = 1e-9 * y[i,j] }""",
        typical={"M": 4096, "N": 4096, "K": 4096},
    )
    inputs = [normal(64, 64, dtype=torch.float32, scale=1e9), normal(64, 64), normal(64, 64)]
    assert worst_error(op.f, lambda x, g, w: 1e-9 * (x * g) @ w.T, inputs, normal(64, 64)) < 2e-3


def test_a_tiny_f32_seed_keeps_its_range(normal):
    op = tessel.compile(
        """op f(X: f32[M,K], Mask: f16[M,K], W: f16[N,K]) -> (Y: f32[M,N]) {
          Y[i,j] = tanh(sum[k] X[i,k] * Mask[i,k] * W[j,k]) }""",
        typical={"M": 4096, "N": 4096, "K": 4096},
    )
    mask, w = normal(64, 64), normal(64, 64, scale=0.1)
    x, seed = normal(64, 64, dtype=torch.float32), normal(64, 64, dtype=torch.float32, scale=1e-12)
    assert (
        worst_error(lambda x: op.f(x, mask, w), lambda x: ((x * mask) @ w.double().T).tanh(), [x], seed)
        < 2e-3
    )


WINDOW = "k if Start[i] <= k < Start[i] + 30"


@pytest.mark.parametrize("dtype", [F16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize(
    "body",
    [
        f"Y[i,j] = sum[{WINDOW}] X[i,k] * rsqrt(0.01 + mean[{WINDOW}] X[i,k] ** 2) * W[k,j]",
        f"""p[i,c] = exp(X[i,c] - max[{WINDOW}] X[i,k])
        Y[i,j] = (sum[{WINDOW}] p[i,k] * W[k,j]) / (1e-9 + sum[{WINDOW}] p[i,k])""",
    ],
    ids=["norm", "softmax"],
)
def test_a_row_with_no_terms_passes_no_slope(normal, device, body, dtype):
    source = f"op f<T = f32>(X: T[M,K], W: T[K,N], Start: i32[M]) -> (Y: T[M,N]) {{ {body} }}"
    op = tessel.compile(source, typical={"M": 4096, "N": 4096, "K": 4096}).f
    x, w, seed = normal(3, 64, 64, dtype=dtype)
    start = torch.where(torch.arange(64, device=device) < 32, 5, 64).int()
    w.requires_grad_()
    (got,) = torch.autograd.grad(op(x, w, start), w, seed)
    (right,) = torch.autograd.grad(op(x[:32], w, start[:32]), w, seed[:32])
    torch.testing.assert_close(got, right)
