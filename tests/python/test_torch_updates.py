"""Ops that update their inputs behave as PyTorch's own operations in place do."""

import pytest

import tessel

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
FlopCounterMode = pytest.importorskip("torch.utils.flop_counter").FlopCounterMode

SOURCE = """
op append(Cache: f32[P, D], New: f32[N, D], Slot: i64[N]) -> (Cache) { Cache[Slot[n], d] = New[n,d] }
op scale(X: f32[M, D], Gain: f32[D]) -> (Total: f32[M], X) {
  X[i,d] = tanh(X[i,d]) * Gain[d]
  Total[i] = sum[d] X[i,d] }
"""


@pytest.fixture
def ops():
    return tessel.compile(SOURCE)


@pytest.fixture
def inputs(device):
    return (
        torch.randn(9, 8, device=device),
        torch.randn(3, 8, device=device),
        torch.tensor([7, 0, 4]).to(device),
    )


def test_the_argument_is_returned_and_counts_as_changed(ops, inputs):
    cache, new, slot = inputs
    for version in (1, 2, 3):
        wanted = cache.index_copy(0, slot, new.add_(1))
        assert ops.append(cache, new, slot) is cache
        assert cache._version == version and slot._version == 0 and torch.equal(cache, wanted)
    total = torch.empty_like(cache[:, 0])
    for _ in range(2):
        assert [id(x) for x in ops.scale(cache, new[0], out=total)] == [id(total), id(cache)]
        torch.testing.assert_close(total, cache.sum(1))


def test_refusals_change_nothing(ops, inputs):
    cache, new, slot = inputs
    ops.append(cache, new, slot)
    before = cache.clone()
    with torch.inference_mode():
        frozen = cache.clone()
        assert ops.append(frozen, new, slot) is frozen
    for arguments, message in [
        ((cache, cache[:3], slot), "overlaps"),
        ((cache[:1].expand(9, 8), new, slot), "overlaps itself"),
        ((cache.detach().requires_grad_(), new + 1, slot), "leaf"),
    ]:
        with pytest.raises((tessel.ArgumentError, RuntimeError), match=message):
            ops.append(*arguments)
        assert torch.equal(cache, before)


def test_refusals_under_autograd_change_nothing(device):
    op = tessel.compile("""op f<T = f32>(A: T[N], B: T[N], G: T[N]) -> (A, B, Y: T[N]) {
      A[n] += G[n]; B[n] += A[n]; Y[n] = B[n] }""")
    first, other, slope = (torch.ones(4, device=device) for _ in range(3))
    slope.requires_grad_()
    with torch.inference_mode():
        frozen = first.clone()
    for second, message in [
        (first, "overlaps"),
        (other[:1].expand(4), "overlaps itself"),
        (frozen, "inference tensor"),
        (torch.stack([slope, slope]).unbind()[0], "several views"),
    ]:
        with pytest.raises(tessel.ArgumentError, match=message):
            op(first, second, slope)
        assert (first == 1).all() and (second == 1).all()
    with pytest.raises(tessel.ArgumentError, match="item 1"):
        op([first, first.half()], [other, other.half()], [slope, slope.half()[1:]])
    with FlopCounterMode(display=False), pytest.raises(tessel.ArgumentError, match="of Y"):
        op(first, other, slope.detach(), out=first.new_empty(3))
    assert (first == 1).all() and (other == 1).all()


def test_autograd_follows_the_update(ops, inputs):
    def theirs(x, gain):
        x.copy_(x.tanh() * gain)
        return x.sum(1), x

    def gradients(append, scale):
        base, new = (x.clone().requires_grad_() for x in inputs[:2])
        cache = base * 2
        assert append(cache, new, inputs[2]) is cache
        total, _ = scale(cache[2:], new[1])
        return torch.autograd.grad(total.square().sum() + cache.square().sum(), (base, new))

    torch.testing.assert_close(
        gradients(ops.append, ops.scale), gradients(lambda c, new, slot: c.index_copy_(0, slot, new), theirs)
    )


def test_autograd_notices_that_a_saved_value_is_gone(ops, inputs):
    cache, new, slot = inputs
    loss = (torch.ones_like(cache, requires_grad=True) * cache).sum()
    with torch.no_grad():
        ops.append(cache, new, slot)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_opcheck(ops, inputs):
    torch.library.opcheck(ops.append.custom_op(), inputs)
    torch.library.opcheck(ops.scale.custom_op(), (inputs[0], inputs[1][0]))


@pytest.mark.parametrize("trains", [False, True])
def test_torch_compile(ops, inputs, device, trains):
    def step(cache, new, slot):
        total, _ = ops.scale(ops.append(cache, new * 2, slot), new[0])
        return total + cache[:, 0]

    torch._dynamo.reset()
    fast = torch.compile(step, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager")
    results = []
    for function in (step, fast):
        cache, new = inputs[0].clone(), inputs[1].clone().requires_grad_(trains)
        out = function(cache, new, inputs[2])
        results.append([out, cache, *(torch.autograd.grad(out.sum(), new) if trains else ())])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(("layer", "part", "backend"), [(0, 1, "inductor"), (1, slice(1, None), "aot_eager")])
def test_compiled_code_updates_the_view_that_it_was_given(inputs, layer, part, backend):
    op = tessel.compile("op f(X: f32[..., N]) -> (X) { X[..., n] += 1 }").f

    def step(caches):
        op(caches[part])

    torch._dynamo.reset()
    results = [inputs[0].repeat(3, 2, 1, 1) for _ in range(2)]
    fast = torch.compile(step, fullgraph=True, dynamic=not layer, backend=backend)
    for function, whole in zip((step, fast), results, strict=True):
        function(whole[layer])
    assert torch.equal(*results)


def test_two_views_of_one_tensor_get_their_history(device):
    cache, new = (
        torch.zeros(2, 3, 2, 1, 4, device=device),
        torch.ones(2, 1, 4, device=device, requires_grad=True),
    )
    slot = torch.tensor([0, 3], device=device)
    tessel.compile('import "nn.tsl"').cache_append(cache[0], cache[1], new, 2 * new, slot)
    assert (torch.autograd.grad(cache.sum(), new)[0] == 3).all()


def test_half_bytes_are_updated_under_autograd(device):
    op = tessel.compile("op f(Q: f4e2m1[N], X: f32[N]) -> (Q) { Q[n] = X[n] }")
    codes = torch.full((2,), 0x77, dtype=torch.uint8, device=device)
    op(codes, torch.ones(3, device=device, requires_grad=True))
    assert codes.tolist() == [0x22, 0x72]


def test_compiled_code_and_cuda_graphs_copy_no_cache(ops, inputs, gpu):
    cache, (_, new, slot) = torch.zeros(1 << 20, 8, device="cuda"), inputs
    fast = torch.compile(lambda cache, new, slot: ops.append(cache, new + 1, slot)[7] * 2, fullgraph=True)
    fast(cache, new, slot)
    graph = torch.cuda.CUDAGraph()
    torch.cuda.reset_peak_memory_stats()
    with torch.cuda.graph(graph):
        row = fast(cache, new, slot)
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < cache.nbytes // 2
    for _ in range(2):
        new.normal_()
        graph.replay()
        assert torch.equal(cache[slot], new + 1) and torch.equal(row, 2 * cache[7])
