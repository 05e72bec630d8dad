"""A logsumexp keeps its maximum and its logarithm apart, however far from zero its terms are."""

import json
import math
import os
import subprocess

import numpy as np
import pytest

import tessel

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

LOWEST = torch.finfo(torch.float32).min
BY_HAND = "m[i] = max[j] X[i,j]  l[i] = m[i] + log(sum[j] exp(X[i,j] - m[i]))"
NAMED = "l[i] = logsumexp[j] X[i,j]"

# Each gives the log-softmax of X.
SPELLINGS = {
    "inline": "Y[i,j] = X[i,j] - logsumexp[k] X[i,k]",
    "named": f"{NAMED}  Y[i,j] = X[i,j] - l[i]",
    "declared": "l[i]: f32 = logsumexp[j] X[i,j]  Y[i,j] = X[i,j] - l[i]",
    "negated": "u[i] = -logsumexp[j] X[i,j]  Y[i,j] = u[i] + X[i,j]",
    "reversed": f"{NAMED}  Y[i,j] = -(l[i] - X[i,j])",
    "guarded": f"{NAMED}  g[i] = where(isinf(l[i]), 0, l[i])  Y[i,j] = X[i,j] - g[i]",
    "selected": f"{NAMED}  g[i] = where(i < M, l[i], 0)  Y[i,j] = X[i,j] - g[i]",
    "tempered": "l[i] = 2 * logsumexp[j] (X[i,j] * 0.5) Y[i,j] = X[i,j] - l[i] + (l[i] - logsumexp[k] X[i,k])",
    "halved": f"{NAMED}  Y[i,j] = 2 * (X[i,j] / 2 - l[i] / 2)",
    "under_exp": f"{NAMED}  Y[i,j] = log(exp(X[i,j] - l[i]))",
    "by_hand": f"{BY_HAND}  Y[i,j] = X[i,j] - l[i]",
    "by_hand_in_steps": "m[i] = max[j] X[i,j]  s[i] = sum[j] exp(X[i,j] - m[i])  g[i] = log(s[i]) "
    "l[i] = g[i] + m[i]  Y[i,j] = X[i,j] - l[i]",
    "in_chunks": "c[i, h < 2] = logsumexp[j < N // 2] X[i, h * (N // 2) + j]  l[i] = logsumexp[h] c[i,h] "
    "Y[i,j] = X[i,j] - l[i]",
}


def far_rows():
    x = torch.randn(6, 8)
    x[1] += 1e4
    x[2] = -1e9
    x[3] = 1e30
    x[4] = LOWEST
    x[5] -= 1e6
    return x


def tslc(folder, *words):
    command = [os.path.abspath(os.environ.get("TSLC", "build/tslc")), *words]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def on_reference(folder, source, **inputs):
    (folder / "f.tsl").write_text(source)
    words = ["run", "f.tsl", "--device", "ref"]
    for name, value in inputs.items():
        np.save(folder / f"{name}.npy", value.numpy())
        words += ["--in", f"{name}={name}.npy"]
    tslc(folder, *words, "--out", "Y=y.npy")
    return np.load(folder / "y.npy")


def with_gradients(function, inputs, seed):
    inputs = [x.detach().requires_grad_() for x in inputs]
    result = function(*inputs)
    return [result.detach(), *torch.autograd.grad(result, inputs, seed.to(result))]


def assert_close(got, right, tolerance):
    for a, b in zip(got, right, strict=True):
        assert (a.cpu().double() - b).norm() <= tolerance * b.norm()


@pytest.mark.parametrize("name", SPELLINGS)
def test_log_softmax_of_rows_far_from_zero(name, device, tmp_path):
    source = f"op f(X: f32[M, N]) -> (Y: f32[M, N]) {{ {SPELLINGS[name]} }}"
    x, seed = far_rows(), torch.randn(6, 8)
    right = with_gradients(lambda x: x.log_softmax(1), [x.double()], seed)
    np.testing.assert_allclose(on_reference(tmp_path, source, X=x), right[0], atol=1e-5)
    assert_close(with_gradients(tessel.compile(source).f, [x.to(device)], seed), right, 1e-5)
    stored = tessel.compile(source, disable=["fusion"]).f(x.to(device))
    np.testing.assert_allclose(stored.cpu(), right[0], atol=1e-5)


def test_the_library_far_from_zero(device):
    nn, x, labels = tessel.compile('import "nn.tsl"'), far_rows(), torch.tensor([0, 1, 2, 3, 4, -1])
    np.testing.assert_allclose(nn.log_softmax(x.to(device)).cpu(), x.double().log_softmax(1), atol=1e-5)
    seed = torch.randn(6)
    got = with_gradients(lambda x: nn.cross_entropy(x, labels.to(device)), [x.to(device)], seed)
    loss = torch.nn.CrossEntropyLoss(ignore_index=-1, reduction="none")
    assert_close(got, with_gradients(lambda x: loss(x, labels), [x.double()], seed), 1e-5)


@pytest.mark.parametrize("body", [NAMED, BY_HAND])
def test_a_returned_logsumexp_is_read_in_parts(body, device, tmp_path):
    source = f"""op f(X: f32[M, N]) -> (Y: f32[M, N], l: f32[M]) {{ {body}  Y[i,j] = exp(X[i,j] - l[i]) }}"""
    x, seed, row_seed = far_rows(), torch.randn(6, 8), torch.randn(6)
    np.testing.assert_allclose(on_reference(tmp_path, source, X=x), x.double().softmax(1), atol=1e-6)
    ops = tessel.compile(source + "op g = grad f(X) -> (Y, l)")
    y, total = ops.f(x.to(device))
    got = ops.g(x.to(device), y, total, seed.to(device), row_seed.to(device))
    weights, slope = with_gradients(lambda x: x.softmax(1), [x.double()], seed)
    assert_close([y, got], [weights, slope + row_seed[:, None] * weights], 1e-5)


@pytest.mark.parametrize("typical", [{}, {"M": 4096, "N": 200000}])
def test_a_divergence_of_rows_far_apart(typical, device):
    source = """op f(X: f32[M, N], Z: f32[M, N]) -> (Y: f32[M]) {
      a[i,j] = X[i,j] - logsumexp[k] X[i,k]
      b[i,j] = Z[i,j] - logsumexp[k] Z[i,k]
      Y[i]   = sum[j] exp(a[i,j]) * (a[i,j] - b[i,j]) }"""
    x, z = far_rows(), torch.randn(6, 8)
    right = (x.double().softmax(1) * (x.double().log_softmax(1) - z.double().log_softmax(1))).sum(1)
    got = tessel.compile(source, typical=typical).f(x.to(device), z.to(device))
    np.testing.assert_allclose(got.cpu(), right, atol=1e-5)


def test_a_modest_logsumexp_is_not_found_again(device):
    ops = tessel.compile(f"op f(X: f32[M, N]) -> (l: f32[M]) {{ {NAMED} }}  op g = grad f(X) -> (l)")
    x, given = torch.zeros(2, 4, device=device), torch.tensor([math.log(8), 99], device=device)
    np.testing.assert_allclose(ops.g(x, given, x.new_ones(2)).cpu(), [[1 / 8] * 4, [1 / 4] * 4], rtol=1e-5)


def test_a_running_logsumexp_far_from_zero(device):
    f = tessel.compile("op f(X: f32[N]) -> (Y: f32[N]) { Y[i] = X[i] - logsumexp[j if j <= i] X[j] }").f
    np.testing.assert_allclose(
        f(torch.full((9,), -1e9, device=device)).cpu(), -np.log(range(1, 10)), atol=1e-5
    )


def test_the_largest_logsumexp_cancels_exactly(device, tmp_path):
    source = f"op f(X: f32[M, N]) -> (Y: f32[M]) {{ {NAMED}  Y[i] = l[i] - max[k] l[k] }}"
    x = torch.randn(5, 8) * 9
    assert on_reference(tmp_path, source, X=x).max() == 0
    assert tessel.compile(source).f(x.to(device)).max() == 0


def test_an_infinite_logsumexp_stays_infinite(device):
    f = tessel.compile(f"op f(X: f32[M, N], C: f32[M]) -> (Y: f32[M]) {{ {NAMED}  Y[i] = l[i] - C[i] }}").f
    x = torch.tensor([[-math.inf, -math.inf], [math.inf, 0]], device=device)
    assert f(x, x.new_ones(2)).tolist() == [-math.inf, math.inf]
    assert f(x[:, :0], x.new_ones(2)).tolist() == [-math.inf, -math.inf]


@pytest.mark.parametrize(
    ("more", "body", "op", "stores", "kernels"),
    [
        ("", f"{NAMED}  Y[i,j] = X[i,j] - l[i]", "f", ["l l_top", "Y"], 2),
        ("", f"{NAMED}  Y[i,j] = X[i,j] - l[i]", "f", ["l", "Y"], 2),
        ("", "Y[i,j] = X[i,j] - logsumexp[k] X[i,k]", "f", ["Y.1", "Y"], 2),
        (", l: f32[M]", f"{NAMED}  Y[i,j] = X[i,j] - l[i]", "g", ["dl", "dX"], 3),
    ],
)
def test_a_schedule_need_not_know_of_the_parts(more, body, op, stores, kernels, tmp_path):
    source = f"op f(X: f32[M, N]) -> (Y: f32[M, N]{more}) {{ {body} }}  op g = grad f(X) -> (Y)"
    lines = [
        "tessel-schedule 1",
        *(f"store {names}" for names in stores),
        "complete",
        "kernel 1 grid i=2 j=32",
    ]
    (tmp_path / "f.tsl").write_text(source)
    (tmp_path / "s").write_text("\n".join(lines))
    words = ["explain", "f.tsl", "--op", op, "--schedule", "s"]
    assert len(json.loads(tslc(tmp_path, *words, "--json"))["kernels"]) == kernels
    last = tslc(tmp_path, *words).rpartition("  schedule  ")[2].splitlines()[0]
    assert last.endswith("grid i=2 j=32")


WEIGHTS = {
    "logsumexp": "L[i] = logsumexp[j] s[i,j]  O[i,d] = sum[j] exp(s[i,j] - L[i]) * V[j,d]",
    "by_hand": "m[i] = max[j] s[i,j]  L[i] = m[i] + log(sum[j] exp(s[i,j] - m[i])) "
    "O[i,d] = sum[j] exp(s[i,j] - L[i]) * V[j,d]",
    "quotient": "m[i] = max[j] s[i,j]  L[i] = sum[j] exp(s[i,j] - m[i]) "
    "O[i,d] = sum[j] exp(s[i,j] - m[i]) / L[i] * V[j,d]",
    "sink": "m[i] = max(max[j] s[i,j], -3.4028234663852886e38)  L[i] = sum[j] exp(s[i,j] - m[i]) "
    "O[i,d] = sum[j] exp(s[i,j] - m[i]) / L[i] * V[j,d]",
}


def attention(weights, bias="", **options):
    """The op, and the same through its declared gradient, which is given the L that the op returns."""
    source = f"""
      op f<T = f32>(Q: T[N, D], K: T[N, D], V: T[N, D], Bias: f32[N, N]) -> (O: T[N, D], L: f32[N]) {{
        s[i,j] = sum[d] Q[i,d] * K[j,d] * rsqrt(D) {bias}
        {WEIGHTS[weights]} }}
      op g = grad f(Q, K, V) -> (O)"""
    ops = tessel.compile(source, **options)

    def both_ways(inputs, bias, seed):
        yield with_gradients(lambda *x: ops.f(*x, bias)[0], inputs, seed)
        outputs = ops.f(*inputs, bias)
        yield [outputs[0], *ops.g(*inputs, bias, *outputs, seed)]

    return both_ways


def exact_attention(inputs, bias, seed):
    def formula(q, k, v):
        return (q @ k.T / q.shape[1] ** 0.5 + bias).softmax(1) @ v

    return with_gradients(formula, list(inputs.double()), seed)


@pytest.mark.parametrize("weights", ["logsumexp", "by_hand", "quotient"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 1e-2)])
def test_rows_masked_with_the_lowest_float(weights, dtype, tolerance, device):
    inputs, seed, bias = torch.randn(3, 64, 32).to(dtype), torch.randn(64, 32).to(dtype), torch.zeros(64, 64)
    bias[:4] = bias[:, :4] = LOWEST
    for got in attention(weights, "+ Bias[i,j]")(list(inputs.to(device)), bias.to(device), seed.to(device)):
        assert_close(got, exact_attention(inputs, bias, seed), tolerance)


def check_large_scores(both_ways, dtype, tolerance, device, shape=(64, 32)):
    bias = torch.zeros(shape[0], shape[0], device=device)
    for score in (1e4, 1e5, 1e7, 1e12, 1e30):
        inputs, seed = torch.randn(3, *shape), torch.randn(shape).to(dtype)
        inputs[:2] *= score**0.5
        inputs = inputs.to(dtype)
        right = exact_attention(inputs, 0, seed)
        for got in both_ways(list(inputs.to(device)), bias, seed.to(device)):
            assert all(x.isfinite().all() for x in got)
            assert_close(got[::3], right[::3], tolerance)


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-4), (torch.bfloat16, 4e-3)])
def test_weights_sum_to_one_at_any_score(weights, dtype, tolerance, device):
    check_large_scores(attention(weights), dtype, tolerance, device)


@pytest.mark.parametrize("weights", WEIGHTS)
def test_weights_sum_to_one_in_the_reference(weights):
    check_large_scores(attention(weights, device="ref"), torch.float32, 2e-3, "cpu", (9, 5))
