"""torch.use_deterministic_algorithms is obeyed."""

import json

import pytest

import tessel
from tessel._op import OPS

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

SCATTER = "op f(X: f32[N, D], Id: i64[N]) -> (Y: f32[64, D]) { Y[v,d] = sum[n if Id[n] == v] X[n,d] }"
GATHER = "op f(X: f32[V, D], Id: i64[N]) -> (Y: f32[N, D]) { Y[n,d] = X[Id[n], d] }"


@pytest.fixture
def switch():
    yield torch.use_deterministic_algorithms
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def atomics(monkeypatch):
    """For each launch by the general path, whether its module adds floats with atomics."""
    launched, launch = [], tessel._devices.Device.run

    def record(device, framework, ordinal, module, *rest):
        op, request = next((op, r) for op in OPS.values() for r, m in op._modules.items() if m == module)
        launched.append(
            uses_atomics(op._source.describe(tessel._native.library.tsl_explain, request, "json"))
        )
        launch(device, framework, ordinal, module, *rest)

    monkeypatch.setattr(tessel._devices.Device, "run", record)
    monkeypatch.setattr("tessel._torch_routes.add", lambda *arguments: None)
    return launched


def uses_atomics(explained):
    return any(kernel["float_atomics"] for kernel in json.loads(explained)["kernels"])


def test_explain_follows_the_switch(switch, device):
    f, inputs = (
        tessel.compile(SCATTER).f,
        (torch.ones(4096, 8, device=device), torch.zeros(4096, device=device).long()),
    )
    for is_on in (False, True, False):
        switch(is_on)
        assert uses_atomics(f.explain(*inputs, format="json")) != is_on
        assert uses_atomics(f.explain(format="json")) != is_on


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("source", [SCATTER, GATHER], ids=["forward", "backward"])
def test_calls_follow_the_switch(switch, atomics, fresh, device, source, compiled):
    op, ids = fresh(source, typical={"N": 4096, "D": 8}).f, torch.arange(64, device=device) % 4
    torch.compiler.reset()
    f = (
        torch.compile(lambda x: op(x, ids), fullgraph=True, backend="aot_eager")
        if compiled
        else lambda x: op(x, ids)
    )
    for is_on in (False, True, False):
        switch(is_on)
        x = torch.ones(64, 8, device=device, requires_grad=True)
        f(x).sum().backward()
        assert x.grad.sum() == 64 * 8
        assert any(atomics) != is_on
        atomics.clear()


def test_warm_calls_repeat_their_bits(switch, fresh, gpu):
    f, x, ids = (
        fresh(SCATTER).f,
        torch.randn(1 << 16, 8, device="cuda"),
        torch.randint(64, (1 << 16,), device="cuda"),
    )
    f(x, ids)
    switch(True)
    first = f(x, ids)
    assert f.compilations == 2
    assert all(torch.equal(f(x, ids), first) for _ in range(20))


def test_the_bits_do_not_depend_on_earlier_calls(switch, device):
    source = "op f(X: f32[N]) -> (Y: f32) { Y = sum[i] X[i] }"
    used, unused = (tessel.compile(f"# {name}\n{source}").f for name in ("used", "unused"))
    x = torch.randn(20000, device=device)
    switch(True)
    used(x[:2000])
    assert torch.equal(used(x), unused(x))
    assert list(used._modules)[-1] == list(unused._modules)[-1]
