"""The extension that serves warm calls, on CPU tensors, with the reference evaluator in place of a launch."""

import ctypes
import sys
from types import SimpleNamespace

import pytest

from tessel import _routes
from tessel._binding import Call
from tessel._declarations import PROTOTYPES
from tessel._native import library
from tessel._variants import Variant

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

SOURCE = """op f<Shift = 0>(X: f32[M, N], W: u4[2 * N], k: i32 = 1) -> (Y: f32[N, M], Total: f32) {
  Y[j,i] = k * X[i,j] + W[2 * j + 1] + Shift
  Total = sum[i, j] X[i,j]
}
op led(X: f32[..., N]) -> (Y: f32[..., N]) { Y[..., j] = X[..., j] + j }"""
STREAM, WORKSPACE_BYTES = 1234, 512
W = torch.arange(8, dtype=torch.uint8) * 16


@pytest.fixture(params=["by exchange", "by methods"])
def route(fresh, monkeypatch, request):
    """Adds a route for a call, with N fixed, and returns what then serves such calls."""
    from tessel import _torch_arrays, _torch_routes

    op, routes, requests = (
        fresh(SOURCE, device="ref")["led" if "leading" in request.node.name else "f"],
        _routes.Routes(),
        {},
    )

    @ctypes.CFUNCTYPE(*PROTOTYPES["tsl_module_workspace_size"])
    def workspace_size(module, device, arguments, count, size, error):
        size[0] = WORKSPACE_BYTES
        return 0

    @ctypes.CFUNCTYPE(*PROTOTYPES["tsl_module_launch"])
    def launch(module, device, arguments, count, workspace, size, stream, error):
        with requests[module].native() as (options, _):
            status = library.tsl_evaluate(op._source._handle, options, arguments, count, None)
        return status or not (workspace and size == WORKSPACE_BYTES and stream == STREAM)

    def allocate(shape, strides, dtype):
        return torch.empty_strided(shape, strides, dtype=dtype)

    entries = _torch_routes._entries()._replace(
        tsl_module_workspace_size=ctypes.cast(workspace_size, ctypes.c_void_p).value,
        tsl_module_launch=ctypes.cast(launch, ctypes.c_void_p).value,
    )
    hooks = _torch_arrays.launcher_hooks()._replace(
        allocate=allocate, current_device=lambda: -1, current_stream=lambda _: STREAM
    )
    if request.param == "by methods":
        hooks = hooks._replace(exchange=None)
    monkeypatch.setattr(_torch_routes, "_entries", lambda: entries)
    monkeypatch.setattr(_torch_routes, "launcher_hooks", lambda: hooks)
    monkeypatch.setattr(library, "tsl_module_uses_workspace", lambda _: True)

    def add(*inputs, **keywords):
        call = Call.bind(op._declaration, inputs, keywords)
        plan = op._plan(call)
        sizes, layouts = _routes.describe(plan.signature, plan.values)
        variant = Variant(sizes, frozenset("N"), layouts, plan.signature._handle)
        requests[variant.module] = plan.request
        device = SimpleNamespace(handle=0)
        _torch_routes.add(
            routes, (inputs, keywords), call, plan.signature, plan.values, variant, device, False
        )
        return lambda *inputs, **keywords: _routes.try_launch(routes, inputs, keywords)

    yield add  # not returned, which would free the callbacks


def test_calls_like_the_first_are_served(route):
    x = torch.randn(20, 8)
    serve = route(x[:10], W, k=2)
    route(x[:10], W=W, Shift=5)
    for rows in (4, 10, 20):
        y, total = serve(x[:rows], W, k=-3)
        torch.testing.assert_close(y, (-3 * x[:rows] + torch.arange(8)).T)
        torch.testing.assert_close(total, x[:rows].sum())
    torch.testing.assert_close(serve(x[12:], W, k=1)[1], x[12:].sum())
    torch.testing.assert_close(serve(x, W=W, Shift=5)[0], (x + torch.arange(8) + 5).T)
    with torch.no_grad():
        assert serve(torch.nn.Parameter(x), W, k=1) is not None


def test_given_outputs_are_written_and_marked(route):
    x, out = torch.randn(4, 8), torch.empty(8, 4)
    serve = route(x, W, out=(out, None))
    assert serve(x, W, out=(out, None))[0] is out
    assert out._version == 1
    torch.testing.assert_close(out, (x + torch.arange(8)).T)
    for wrong in (out, (None, None), (out, torch.empty(())), (out[1:], None), (x.view(8, 4), None)):
        assert serve(x, W, out=wrong) is None


def test_anything_else_is_declined(route):
    x = torch.randn(10, 8)
    serve = route(x, W, 2, Shift=1)
    others = [x[:3], x.repeat(4, 1), x.double(), x.T.contiguous().T, x[:, :4], x[0], x[None], x.to_sparse()]
    others += [x.clone().requires_grad_(), torch._neg_view(x), x.to("meta"), x.numpy(), None, 1.0]
    for other in others:
        assert serve(other, W, 2, Shift=1) is None
    for scalar in (2.5, 2**40, 2**70, "2", x):
        assert serve(x, W, scalar, Shift=1) is None
    for keywords in ({}, {"Shift": 2}, {"Shift": 1.0}, {"shift": 1}, {"Shift": 1, "out": None}):
        assert serve(x, W, 2, **keywords) is None
    assert serve(x, W[:4], 2, Shift=1) is None
    assert serve(x, W, 2, Shift=1) is not None


def test_no_reference_is_kept(route):
    x = torch.randn(10, 8)
    serve = route(x, W)
    before = [sys.getrefcount(thing) for thing in (x, W, torch.float32)]
    y, total = serve(x, W)
    assert (sys.getrefcount(y), sys.getrefcount(total)) == (2, 2)
    assert serve(x, W[:4]) is None
    assert [sys.getrefcount(thing) for thing in (x, W, torch.float32)] == before


def test_a_route_holds_only_while_the_deterministic_switch_stays(route):
    x = torch.randn(10, 8)
    serve = route(x, W)
    torch.use_deterministic_algorithms(True)
    try:
        assert serve(x, W) is None
    finally:
        torch.use_deterministic_algorithms(False)
    assert serve(x, W) is not None


def test_tensors_without_memory_are_declined(route):
    serve, freed = route(torch.randn(10, 8), W), torch.randn(12, 8)[2:]
    freed.untyped_storage().resize_(0)
    zeros = torch._efficientzerotensor((12, 8))
    for tensor in (freed, zeros[:10], zeros[2:]):
        assert serve(tensor, W) is None


def test_a_route_serves_leading_axes_that_are_walked_as_its_own(route):
    x = torch.randn(4, 6, 8)
    serve = route(x)
    for served in (x[:2], x.reshape(2, 12, 8)):
        assert torch.equal(serve(served), served + torch.arange(8))
    for declined in (x.transpose(0, 1), x[:1, :2], x.reshape(4, 3, 16)):
        assert serve(declined) is None
    serve = route(x.transpose(0, 1))
    assert torch.equal(serve(x.transpose(0, 1)), x.transpose(0, 1) + torch.arange(8))
