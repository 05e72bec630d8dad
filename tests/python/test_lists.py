"""One op on lists of tensors."""

import ctypes

import numpy as np
import pytest

import tessel
from tessel._declarations import PROTOTYPES
from tessel._lists import ListCall
from tessel._native import library

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

SOURCE = """
op axpy<T = f32>(X: T[...], Y: T[...], a: f32 = 2) -> (Z: T[...]) { Z[...] = a * X[...] + Y[...] }
op lamb(P: f32[...], U: f32[...], Rate: f32[]) -> (P, Ratio: f32) {
  Ratio  = sqrt((1 + sum[...] P[...] ** 2) / (1 + sum[...] U[...] ** 2))
  P[...] = P[...] - Rate * Ratio * U[...]
}
op product(X: bf16[M, K], W: bf16[N, K]) -> (Y: f32[M, N]) { Y[i,j] = sum[k] X[i,k] * W[j,k] }
op histogram<V = 7>(Id: i32[N], X: f32[N]) -> (Y: f32[V]) { Y[v] = sum[n if Id[n] == v] X[n] }
op scale<T = f32>(X: T[..., N], Gain: f32[N]) -> (Y: T[..., N], Total: f32) {
  Y[..., j] = X[..., j] ** 2 * Gain[j]
  Total = sum[..., j] X[..., j]
}
op double(X: f32[...], G: f32[...]) -> (X) { X[...] = X[...] * G[...] }
"""
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SHAPES = [(3,), (), (5, 7), (0, 4), (2, 3, 4), (9000,), (1,)]


def draw(shapes, **options):
    return [torch.randn(shape, device=DEVICE, **options) for shape in shapes]


def lamb(p, u, rate):
    ratio = ((1 + p.square().sum()) / (1 + u.square().sum())).sqrt()
    return p - rate * ratio * u, ratio


@pytest.fixture(scope="module")
def ops():
    return tessel.compile(SOURCE)


def test_hundreds_of_shapes_share_one_module(fresh):
    op, shapes = fresh(SOURCE).axpy, [*SHAPES, *((n,) for n in range(300))]
    x, y, a = draw(shapes), draw(shapes), [float(i) for i in range(len(shapes))]
    for _ in range(2):
        torch.testing.assert_close(op(x, tuple(y), a), [k * i + j for i, j, k in zip(x, y, a, strict=True)])
    assert op.compilations == 1


@pytest.mark.parametrize("options", [{}, {"deterministic": True}])
def test_items_differ_in_type_alignment_and_strides(ops, options):
    flat = torch.randn(100, device=DEVICE)
    x = [flat[:8], flat[1:9].half(), flat[1:9], flat[:24].view(2, 3, 4).transpose(0, 1), flat[3:50]]
    y = [torch.ones_like(each).contiguous() for each in x]
    out = [torch.empty_like(each) for each in y]
    results = ops.axpy.options(**options)(x, y, out=out)
    assert all(result is each for result, each in zip(results, out, strict=True))
    torch.testing.assert_close(out, [2 * each + 1 for each in x])


@pytest.mark.parametrize("options", [{}, {"arch": "sm_80"}])
def test_updates_with_a_norm_for_each_tensor(ops, options):
    shapes = [*SHAPES, (300, 300), (70001,)]
    p, u, rate = draw(shapes), draw(shapes), torch.tensor(0.1, device=DEVICE)
    for _ in range(2):
        wanted = [lamb(*pair, rate) for pair in zip(p, u, strict=True)]
        updated, ratios = ops.lamb.options(**options)(p, u, rate)
        assert updated is p
        torch.testing.assert_close(list(zip(p, ratios, strict=True)), wanted)


def test_short_sums_are_not_left_to_a_module_that_splits_long_ones(fresh):
    op = fresh(SOURCE).lamb
    p = [torch.empty(n, device="meta") for n in (1 << 22, 1 << 20, 20000, 5)]
    op.prepare(p, p, torch.empty((), device="meta"))
    assert op.compilations == 2


def test_tensor_maps_come_from_the_table_too(ops):
    op = ops.product.options(typical={"M": 4096, "N": 4096, "K": 4096})
    x = draw([(130, 64), (8, 128), (1, 16), (5, 3)], dtype=torch.bfloat16)
    w = draw([(16, 64), (264, 128), (8, 16), (2, 3)], dtype=torch.bfloat16)
    wanted = [a.float() @ b.float().T for a, b in zip(x, w, strict=True)]
    torch.testing.assert_close(op(x, w), wanted, rtol=1e-4, atol=1e-4)


def test_each_scatter_starts_from_zeros(ops):
    x = draw([(50,), (0,), (700,)])
    ids = [torch.randint(7, each.shape, device=DEVICE, dtype=torch.int32) for each in x]
    wanted = [each.new_zeros(7).index_add(0, i, each) for i, each in zip(ids, x, strict=True)]
    torch.testing.assert_close(ops.histogram(ids, x), wanted, rtol=1e-4, atol=1e-4)


def test_numpy_arrays_empty_lists_and_descriptions(ops):
    x = [np.arange(3, dtype=np.float32), np.ones((2, 2), np.float32)]
    for device in (None, "ref"):
        got = ops.axpy.options(device=device)(x, x, a=3)
        assert [each.tolist() for each in got] == [[0, 4, 8], [[4, 4], [4, 4]]]
    assert ops.axpy([], []) == []
    assert ops.lamb([], [], x[0][0]) == ([], [])
    assert ".entry" in ops.axpy.ptx(x, x)


@pytest.mark.parametrize("device", [None, "ref"])
def test_a_refused_call_changes_nothing(ops, device):
    op = ops.double.options(device=device)
    a, b, c = (np.full(4, 2, np.float32) for _ in range(3))
    for x, g, message in [
        ([a, b], [c, c[:3]], "item 1: .*leading axes of G"),
        ([a, b], [c, c.astype(np.float16)], "item 1: .*G has type f16"),
        ([a, b], [c], "X has 2 items and G has 1"),
        ([a, b], [c, None], "item 1: .*needs a value for G"),
        ([a, a], c, "writes its X, which overlaps the X of item"),
        ([a, b], [c, a], "item 0 writes its X, which overlaps the G of item 1"),
        ([a, b], [c, b], "item 1: the updated input X overlaps G"),
        (a, [b, c], "X is written for each item"),
        ([a, np.broadcast_to(b, 4)], c, "item 1: X: it must be writeable"),
    ]:
        with pytest.raises(tessel.ArgumentError, match=message):
            op(x, g)
        assert a.tolist() == b.tolist() == [2] * 4
    both = np.ones((4, 2), np.float32)
    op([both[:, 0], both[:, 1]], c)
    assert (both == 2).all()


def test_adamw_is_pytorchs(example):
    op, ours = example("nn").adamw, draw(SHAPES)
    theirs = [torch.nn.Parameter(each.clone()) for each in ours]
    optimiser, (m, v) = (
        torch.optim.AdamW(theirs, lr=0.01),
        ([torch.zeros_like(p) for p in ours] for _ in "mv"),
    )
    step = torch.zeros((), device=DEVICE)
    for _ in range(3):
        slopes = draw(SHAPES)
        for parameter, slope in zip(theirs, slopes, strict=True):
            parameter.grad = slope
        optimiser.step()
        op(ours, slopes, m, v, step.add_(1), lr=0.01)
    torch.testing.assert_close(ours, theirs, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_gradients(ops, is_compiled):
    def loss(op, x, gain):
        y, totals = op(x, gain)
        return y[0].sin().sum() + y[1].float().sum() + totals[2]

    def model(x, gain):
        return [(each**2 * gain).to(each.dtype) for each in x], [each.sum() for each in x]

    x = [each.requires_grad_() for each in draw([(2, 8), (3, 2, 8), (8,)])]
    x[1] = x[1].detach().half().requires_grad_()
    gain = torch.randn(8, device=DEVICE, requires_grad=True)
    function = torch.compile(loss, fullgraph=True, backend="aot_eager") if is_compiled else loss
    got = torch.autograd.grad(function(ops.scale, x, gain), [*x, gain])
    torch.testing.assert_close(
        got, torch.autograd.grad(loss(model, x, gain), [*x, gain]), rtol=1e-2, atol=1e-2
    )


def test_updates_have_gradients_and_spare_leaves(ops):
    leaves, g = draw([(3,), (2, 2)], requires_grad=True), draw([(3,), (2, 2)], requires_grad=True)
    x = [each.clone() for each in leaves]
    with pytest.raises(tessel.ArgumentError, match="leaf"):
        ops.double([x[0], leaves[1]], g)
    ops.double(x, g)
    torch.testing.assert_close(torch.autograd.grad(x[0].sum() + x[1].sum(), [*leaves, *g]), [*g, *leaves])


def test_updates_under_compile_with_a_changing_scalar(ops):
    def step(p, u, rate, a):
        return ops.lamb(p, ops.axpy(u, u, a), rate)[1]

    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    p, u, rate = draw(SHAPES[:3]), draw(SHAPES[:3]), torch.tensor(0.1, device=DEVICE)
    for a in (1.5, 2.5, 3.5):
        wanted = [lamb(one, (a + 1) * other, rate) for one, other in zip(p, u, strict=True)]
        torch.testing.assert_close(list(zip(p, compiled(p, u, rate, a), strict=True)), wanted)


@pytest.mark.skipif(DEVICE == "cpu", reason="there is no GPU")
def test_a_graph_holds_the_tables_and_few_launches(ops):
    p, u = draw([(n,) for n in range(1, 301)]), draw([(n,) for n in range(1, 301)])
    rate, graph = torch.tensor(0.1, device=DEVICE), torch.cuda.CUDAGraph()
    ops.lamb(p, u, rate)
    with torch.cuda.graph(graph):
        _, ratios = ops.lamb(p, u, rate)
    ops.lamb(u, draw([each.shape for each in u]), rate)
    wanted = [lamb(*pair, rate) for pair in zip(p, u, strict=True)]
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        graph.replay()
        torch.cuda.synchronize()
    torch.testing.assert_close(list(zip(p, ratios, strict=True)), wanted)
    assert 0 < sum(event.name.startswith("tsl_") for event in profile.events()) <= 8


def test_the_extension_serves_warm_lists(fresh, monkeypatch):
    """With the reference evaluator in place of the launch."""
    from tessel import _routes, _torch_arrays, _torch_routes

    op, requests = fresh(SOURCE, device="sim").lamb, {}

    @ctypes.CFUNCTYPE(*PROTOTYPES["tsl_list_launch"])
    def launch(items, count, device, workspace, size, stream, error):
        status = library.tsl_list_check(items, count, None)
        for item in [] if status else items[:count]:
            with requests[item.module].native() as (options, _):
                status |= library.tsl_evaluate(op._source._handle, options, item.arguments, item.count, None)
        return status

    entries = _torch_routes._entries()._replace(tsl_list_launch=ctypes.cast(launch, ctypes.c_void_p).value)
    hooks = _torch_arrays.launcher_hooks()._replace(
        allocate=lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype),
        current_device=lambda: -1,
        current_stream=lambda _: 0,
    )
    monkeypatch.setattr(_torch_routes, "_entries", lambda: entries)
    monkeypatch.setattr(_torch_routes, "launcher_hooks", lambda: hooks)
    p, rate = [torch.randn(100), torch.randn(9)[1:]], torch.tensor(0.1)
    lists = ListCall(op, (p, [each.clone() for each in p], rate), {})
    plans = lists.plan()
    variants = lists.choose(plans)
    requests.update({variant.module: plans[0].request for variant in variants})
    lists.add_routes(plans, variants)

    def serve(*inputs):
        return _routes.try_launch_list(op._list_routes, inputs, {})

    p = [torch.randn(5, 7), torch.randn(12)[2:], torch.randn(()), torch.randn(0), torch.randn(2, 3, 4)]
    u = [torch.randn(each.shape) for each in p]
    wanted = [lamb(*pair, rate) for pair in zip(p, u, strict=True)]
    updated, ratios = serve(p, u, rate)
    assert updated is p
    assert [each._version for each in p] == [1] * len(p)
    for declined in [
        (p, u[:-1]),
        (p[:1] * 2, u[:1] * 2),
        ([*p, torch.randn(999)], [*u, torch.randn(999)]),
        (p[0], u[:1]),
    ]:
        assert serve(*declined, rate) is None
    torch.testing.assert_close(list(zip(p, ratios, strict=True)), wanted)
