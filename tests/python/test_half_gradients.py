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
    torch.manual_seed(0)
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
