"""Scalars stay run-time values under torch.compile."""

import numpy as np
import pytest

import tessel

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

SCALE = (
    "op f<S = f64>(X: f64[N], s: S, flip: bool = false) -> (Y: f64[N]) { Y[i] = where(flip, -s, s) * X[i] }"
)


def compiled(function, **options):
    from torch._dynamo.testing import CompileCounterWithBackend

    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    return torch.compile(function, backend=counter, fullgraph=True, **options), counter


@pytest.mark.parametrize(
    "values",
    [[k + 0.1 for k in range(-4, 6)] + [1e-300, 0.0], list(range(-4, 8)), [*np.linspace(-1, 1, 11)]],
    ids=["floats", "ints", "NumPy"],
)
def test_values_change_without_compiling(device, values):
    op = tessel.compile(SCALE).f
    f, counter = compiled(lambda x, s: op(x, s))
    for value in values:
        x = torch.ones(3, dtype=torch.float64, device=device, requires_grad=True)
        y = f(x, value)
        y.sum().backward()
        assert y.tolist() == x.grad.tolist() == [value] * 3
    assert counter.frame_count <= 2


def test_the_custom_op_keeps_its_scalars_open_too(device):
    op, x = tessel.compile(SCALE).f.custom_op(), torch.ones(1, dtype=torch.float64, device=device)
    f, counter = compiled(lambda x, s: op(x, s))
    assert [f(x, k + 0.1).item() for k in range(10)] == [k + 0.1 for k in range(10)]
    assert counter.frame_count == 2


def test_integers_keep_all_their_bits(device):
    op = tessel.compile("op f(X: i64[N], k: i64, on: bool) -> (Y: i64[N]) { Y[i] = X[i] + on * k }").f
    f, counter = compiled(lambda x, k, on: op(x, k=k, on=on))
    for step in range(12):
        k, on = (-1) ** step * (2**62 + step), step % 3 > 0
        assert f(torch.ones(2, dtype=torch.int64, device=device), k, on).tolist() == [1 + on * k] * 2
    assert counter.frame_count <= 3


def test_a_scalar_made_from_a_size(device):
    op = tessel.compile(SCALE).f
    f, counter = compiled(lambda x: op(x, x.shape[0] ** -0.5, flip=True), dynamic=True)
    for length in range(3, 8):
        assert f(torch.ones(length, dtype=torch.float64, device=device))[0].item() == pytest.approx(
            -(length**-0.5), rel=1e-15
        )
    assert counter.frame_count == 1


def test_numpys_numbers_reach_a_gradient(device):
    x = torch.ones(3, dtype=torch.float64, device=device, requires_grad=True)
    tessel.compile(SCALE)(x, np.float32(1.5), np.True_).sum().backward()
    assert x.grad.tolist() == [-1.5] * 3


def test_inductors_cache_serves_a_second_process(python, device, tmp_path):
    script = f"""
import torch, tessel
op = tessel.compile("op f(X: f32[N], s: f32) -> (Y: f32[N], Z: f32[N]) {{ Y[i] = s * X[i]; Z[i] = X[i] ** 2 }}").f
f = torch.compile(lambda x, s: op(x, s)[0], fullgraph=True)
for value in (0.5, 1.5, 2.5, 3.5):
    x = torch.ones(2, device="{device}", requires_grad=True)
    y = f(x, value)
    y.backward(torch.ones_like(y))
    assert y.tolist() == x.grad.tolist() == [value] * 2
print(torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"])"""
    settings = {
        "TORCHINDUCTOR_CACHE_DIR": str(tmp_path),
        "TORCHINDUCTOR_VEC_ISA_OK": "1",
    }  # or it probes for long
    assert [python("-c", script, **settings) for _ in range(2)] == ["0\n", "2\n"]


def test_cuda_graphs_do_not_replay_an_old_value(gpu):
    op, x = tessel.compile(SCALE).f, torch.ones(8, dtype=torch.float64, device="cuda")
    torch.compiler.reset()
    f = torch.compile(lambda x, s: op(x + 1, s) * 2, fullgraph=True, mode="reduce-overhead")
    assert [f(x, step + 0.5)[0].item() for step in range(8)] == [4 * step + 2 for step in range(8)]


def test_an_integer_beyond_64_bits_is_refused_as_such():
    op = tessel.compile("op f(X: f32[N], seed: i64) -> (Y: f32[N]) { Y[i] = X[i] * random(seed, i) }")
    with pytest.raises(tessel.ArgumentError, match="no signed integer of 64 bits"):
        op(torch.ones(2), 2**63)
