"""Autograd saves only what the gradient reads."""

import gc
import weakref

import pytest

import tessel

torch = pytest.importorskip("torch", reason="PyTorch is not installed")


def test_an_output_may_change_before_the_backward_pass(device):
    x, w = (torch.randn(rows, 4, device=device, requires_grad=True) for rows in (3, 5))
    ours, theirs = (
        torch.autograd.grad(y.relu_().sum(), (x, w)) for y in (tessel.einsum("ik,jk->ij", x, w), x @ w.T)
    )
    torch.testing.assert_close(ours, theirs)


def test_only_an_input_that_is_read_may_not_change(device):
    x, w = torch.randn(3, 4, device=device, requires_grad=True) * 1, torch.randn(5, 4, device=device)
    y = tessel.einsum("ik,jk->ij", x, w).sum()
    x.zero_()
    y.backward(retain_graph=True)
    w.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def test_what_is_not_read_is_freed(device):
    f = tessel.compile(
        "op f(X: f32[N], W: u4[N], B: f32[N]) -> (Y: f32[N]) { Y[i] = 3 * X[i] + W[i] + B[i] }"
    )
    leaf = torch.ones(4, device=device, requires_grad=True)
    tensors = [leaf + 1, torch.ones(2, dtype=torch.uint8, device=device), torch.ones(4, device=device)]
    tensors.append(f(*tensors))
    loss, storages = tensors[-1].sum(), [weakref.ref(tensor.untyped_storage()) for tensor in tensors]
    del tensors
    gc.collect()
    assert [storage() for storage in storages] == [None] * 4
    loss.backward()
    assert leaf.grad.tolist() == [3] * 4


@pytest.mark.parametrize("used", [(0,), (1,), (0, 1)])
@pytest.mark.parametrize("compiled", [False, True])
def test_any_of_several_outputs_may_get_a_gradient(device, used, compiled):
    op = tessel.compile(
        "op f(X: f32[N]) -> (E: f32[N], S: f32) { E[i] = exp(X[i]); S = sum[i] E[i] * X[i] }"
    ).f

    def loss(f, x):
        outputs = f(x)
        return sum(outputs[i].sum() for i in used)

    torch.compiler.reset()
    x = torch.randn(5, device=device, requires_grad=True)
    ours = (torch.compile(loss, fullgraph=True, backend="aot_eager") if compiled else loss)(op, x)
    theirs = loss(lambda x: (x.exp(), x.exp() @ x), x)
    torch.testing.assert_close(torch.autograd.grad(ours, x), torch.autograd.grad(theirs, x))
