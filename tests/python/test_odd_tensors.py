"""PyTorch tensors whose elements are not simply in their memory."""

import pytest

import tessel

torch = pytest.importorskip("torch", reason="PyTorch is not installed")


@pytest.fixture
def f(device):
    """Warm, so that the launcher sees each tensor first."""
    op = tessel.compile("op f(X: f32[N]) -> (Y: f32[N]) { Y[i] = X[i] + 1 }").f
    x = torch.ones(4, device=device)
    op(x)
    op(x, out=torch.empty_like(x))
    return op


class Subclass(torch.Tensor):
    pass


def test_lazy_tensors_are_read_by_value(f, device):
    zeros, x = torch._efficientzerotensor((8,), device=device), torch.arange(4.0, device=device)
    imaginary = torch.complex(x, x).conj().imag
    for tensor, wanted in (
        (zeros[:4], 0 * x),
        (zeros[4:], 0 * x),
        (imaginary, -x),
        (x.as_subclass(Subclass), x),
        (x._lazy_clone(), x),
    ):
        assert f(tensor).tolist() == (wanted + 1).tolist()


def test_lazy_tensors_are_not_written(f, device):
    x = torch.ones(4, device=device)
    for out in (torch._efficientzerotensor((4,), device=device), torch._neg_view(x.clone())):
        with pytest.raises(tessel.ArgumentError, match="Y: it is written, so it may not be"):
            f(x, out=out)


def test_a_zero_tensor_as_a_gradient(f, device):
    x = torch.ones(4, device=device, requires_grad=True)
    f(x).backward(torch._efficientzerotensor((4,), device=device))
    assert x.grad.tolist() == [0] * 4


@pytest.mark.parametrize("start", [0, 4])
def test_freed_storage_is_refused(f, device, start):
    freed = torch.ones(8, device=device)[start : start + 4]
    freed.untyped_storage().resize_(0)
    with pytest.raises(tessel.ArgumentError, match="X: it has no memory"):
        f(freed)
    with pytest.raises(tessel.ArgumentError, match="Y: it has no memory"):
        f(torch.ones(4, device=device), out=freed)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("requires_grad", [False, True])
def test_other_layouts_are_refused(f, device, requires_grad):
    x = torch.ones(4, device=device)
    nested = (torch.nested.nested_tensor([x, x], layout=layout) for layout in (torch.strided, torch.jagged))
    for tensor in (x.to_sparse(), x[None].to_sparse_csr(), *nested):
        with pytest.raises(tessel.ArgumentError, match="X: it must be a strided tensor"):
            f(tensor.requires_grad_(requires_grad))
    with pytest.raises(tessel.ArgumentError, match="no type for complex64"):
        f(torch.complex(x, x).conj().requires_grad_(requires_grad))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_custom_op_drops_no_tangent(f, device):
    x, forward = torch.ones(4, device=device), torch.autograd.forward_ad
    with forward.dual_level(), pytest.raises(tessel.ArgumentError, match="no forward-mode"):
        f.custom_op()(forward.make_dual(x, x))
