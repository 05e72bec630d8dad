"""Ops with leading axes take any rank and any strides."""

import numpy as np
import pytest

import tessel

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

SOURCE = """op norm(X: f32[..., N], Scale: f32[...], Gain: f32[N]) -> (Y: f32[..., N]) {
  mu[...]   = mean[j] X[..., j]
  Y[..., j] = (X[..., j] - mu[...]) ** 2 * Scale[...] * Gain[j]
}"""
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def model(x, scale, gain):
    return (x - x.mean(-1, keepdim=True)) ** 2 * scale[..., None] * gain


def draw(*shape):
    return torch.randn(shape, device=DEVICE)


def test_one_module_serves_every_dense_rank(fresh):
    op = fresh(SOURCE).norm
    for leading in [(300,), (3, 100), (2, 1, 3, 50), (1, 301)]:
        inputs = draw(*leading, 8), draw(*leading), draw(8)
        torch.testing.assert_close(op(*inputs), model(*inputs))
    assert op.compilations == 1


@pytest.mark.parametrize("device", [None, "ref"])
def test_no_axes_empty_ones_and_odd_strides(fresh, device):
    op, gain = fresh(SOURCE, device=device).norm, draw(8)
    for x, scale in [
        (draw(8), draw()),
        (draw(2, 0, 8), draw(2, 0)),
        (draw(3, 2, 8).transpose(0, 1), draw(2, 3)),
        (draw(3, 8).expand(2, 3, 8), draw(2, 1).expand(2, 3)),
        (draw(2, 4, 6, 8)[:, :, :3], draw(2, 4, 3)),
    ]:
        inputs = [each.cpu() if device else each for each in (x, scale, gain)]
        torch.testing.assert_close(op(*inputs), model(*inputs))


def test_an_output_may_be_what_parts_the_axes(fresh):
    inputs, out = (draw(2, 3, 8), draw(2, 3), draw(8)), draw(3, 2, 8).transpose(0, 1)
    fresh(SOURCE).norm(*inputs, out=out)
    torch.testing.assert_close(out, model(*inputs))


def test_shapes_are_checked_as_given(fresh):
    op = fresh(SOURCE).norm
    x, gain = np.zeros((2, 3, 8), np.float32), np.zeros(8, np.float32)
    with pytest.raises(tessel.ArgumentError, match=r"leading axes of Scale are \[3, 2\].*X, \[2, 3\]"):
        op(x, np.zeros((3, 2), np.float32), gain)
    with pytest.raises(tessel.ArgumentError, match=r"is 7|axis 2 of X"):
        op(x, x[..., 0], gain[:7])
    with pytest.raises(tessel.ArgumentError, match="X has rank 0, but must have rank 1 to"):
        op(x[0, 0, 0], x[0, 0, 0], gain)


def test_gradients_also_under_compile_with_dynamic_shapes(fresh):
    op = fresh(SOURCE).norm
    compiled = torch.compile(op, fullgraph=True, dynamic=True, backend="aot_eager")
    for function, x in [
        (op, draw(3, 2, 8).transpose(0, 1)),
        (compiled, draw(2, 3, 8)),
        (compiled, draw(4, 5, 8)),
    ]:
        inputs = [each.requires_grad_() for each in (x, draw(*x.shape[:2]), draw(8))]
        got, wanted = (torch.autograd.grad(each(*inputs).sin().sum(), inputs) for each in (function, model))
        torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-4)


def test_the_size_of_the_axes_can_be_fixed_by_name(example):
    x = draw(2, 3, 8)
    torch.testing.assert_close(example("nn").softmax(x, M=6), x.softmax(-1))
    with pytest.raises(tessel.ArgumentError, match="have 6 points, but must have 5"):
        example("nn").softmax(x, M=5)


def test_a_position_gives_its_index_an_extent_at_any_strides(fresh):
    op = fresh("op f(C: f32[P, N], X: f32[..., N]) -> (C) { C[m + 1, j] = X[...m, j] }").f
    x = draw(3, 2, 8).transpose(0, 1)
    assert torch.equal(op(draw(9, 8), x)[1:7], x.reshape(6, 8))


@pytest.mark.parametrize(
    "start", ["<p = 1>(X: f32[..., N]) -> (X) {", "(X: f32[..., N]) -> (X) { p = N - 7;"]
)
def test_a_named_position_is_no_index_at_any_strides(fresh, start):
    x = draw(3, 2, 8).transpose(0, 1)
    wanted = x.clone()
    wanted[0, 1] = 5
    assert torch.equal(fresh(f"op f{start} X[...p, j] = 5 }}").f(x), wanted)
