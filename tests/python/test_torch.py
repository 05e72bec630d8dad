"""Ops on PyTorch's tensors, under its dispatcher and its compiler."""

import pytest

import tessel

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
F = torch.nn.functional


def heads(device, length=None, dtype=torch.bfloat16):
    torch.manual_seed(0)
    shape = (2, 4, length or 300, 64) if device == "cuda" else (1, 2, length or 9, 16)
    return [torch.randn(shape, device=device, dtype=dtype) for _ in range(3)]


def assert_causal(out, q, k, v):
    expected = F.scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=True)
    assert (out.dtype, out.device) == (q.dtype, q.device)
    torch.testing.assert_close(out.float(), expected, atol=0.02, rtol=0.02)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_attention(example, device, dtype):
    q, k, v = heads(device, dtype=dtype)
    for _ in range(2):
        assert_causal(example("attention").causal(q, k, v), q, k, v)


def test_out_counts_as_a_change_in_place(example, device):
    x, out = torch.randn(4, 8, device=device), torch.empty(8, 4, device=device)
    for version in (1, 2):
        assert example("movement").transpose(x, out=out) is out
        assert out._version == version
    assert torch.equal(out, x.T)
    with pytest.raises(tessel.ArgumentError, match="does not support gradients"):
        example("movement").transpose(x.requires_grad_(), out=out)


def test_tensors_that_are_not_plain_memory(example, device):
    transpose, x = example("movement").transpose, torch.randn(4, 8, device=device)
    transpose(x)
    assert torch.equal(transpose(torch._neg_view(x)), -x.T)
    assert transpose(x.to("meta")).shape == (8, 4)
    assert torch.equal(torch.vmap(transpose)(torch.stack([x, 2 * x]))[1], 2 * x.T)
    with pytest.raises(tessel.ArgumentError, match="must be a strided tensor"):
        transpose(x.to_sparse())
    with pytest.raises(tessel.ArgumentError, match="all must come from one library"):
        example("matmul").matmul(x, x.T.cpu().numpy())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_tracers_see_the_call(example, device):
    transpose, x = example("movement").transpose, torch.randn(4, 8, device=device)
    transpose(x)
    make_fx = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx
    for traced in (torch.jit.trace(lambda x: transpose(x), x), make_fx(lambda x: transpose(x))(x)):
        assert torch.equal(traced(2 * x), 2 * x.T)


def test_opcheck(example, device):
    torch.library.opcheck(example("attention").causal.custom_op(), heads(device))
    x, gain = torch.randn(5, 16, device=device), torch.randn(16, device=device)
    torch.library.opcheck(example("norms").add_rmsnorm.custom_op(), (x, x * 2, gain, 1e-3))
    image, filters = torch.randn(1, 7, 6, 4, device=device), torch.randn(2, 3, 3, 4, device=device)
    torch.library.opcheck(example("convolution").conv2d.custom_op(Stride=2), (image, filters))


@pytest.mark.parametrize("dynamic", [False, True])
def test_torch_compile_takes_the_whole_graph(example, device, dynamic):
    ops, norms = example("attention"), example("norms")

    def function(q, k, v, eps, groups):
        out = ops.causal(q, k, V=v)
        normal = norms.groupnorm(out.flatten(2).float(), eps=eps, Groups=groups)
        return out, tessel.einsum("bc...->c...", normal + 1)

    torch._dynamo.reset()
    fast = torch.compile(
        function, fullgraph=True, dynamic=dynamic, backend="inductor" if device == "cuda" else "aot_eager"
    )
    for length, groups in ((10, 2), (13, 1)):
        q, k, v = heads(device, length)
        out, total = fast(q, k, v, 0.25, groups)
        assert_causal(out, q, k, v)
        expected = (F.group_norm(out.flatten(2).float(), groups, eps=0.25) + 1).sum(0)
        torch.testing.assert_close(total, expected, atol=1e-4, rtol=1e-4)


def test_the_first_call_may_be_a_compiled_one(python, device):
    script = """
import tessel, sys
ops = tessel.compile("op f(X: f32[N]) -> (Y: f32[2 * N]) { Y[i] = X[i // 2] }")
assert "torch" not in sys.modules
import torch
print(torch.compile(lambda x: ops(x) + 1, fullgraph=True, backend="eager")(torch.arange(2.0)).tolist())
"""
    assert python("-c", script) == "[1.0, 1.0, 2.0, 2.0]\n"


@pytest.mark.parametrize("order", ["tessel, triton", "triton, tessel"])
def test_beside_triton_in_either_order(python, order):
    pytest.importorskip("triton", reason="Triton is not installed")
    script = f"""
import {order}
from triton._C.libtriton import llvm
llvm.init_targets()
print(tessel.load("examples/norms.tsl").column_sum.ptx())
"""
    assert ".entry" in python("-c", script)


def test_two_ranks_merge_their_attention(python, device):
    launch = (
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr",
        "127.0.0.1",
        "--nproc-per-node",
        2,
    )
    assert (
        python(*launch, "examples/python/context_parallel.py", GLOO_SOCKET_IFNAME="lo").count("agrees") == 2
    )


@pytest.mark.parametrize("model", ["llama", "qwen2", "qwen3", "glm4", "gemma2", "vit"])
def test_transformers_models_keep_their_logits(import_from, device, model):
    pytest.importorskip("transformers", reason="transformers is not installed")
    for case, (ours, theirs) in import_from("examples/python", "hugging_face").compare(model, device).items():
        assert ours <= 1.5 * theirs, case


def test_cuda_graphs_and_side_streams(example, gpu):
    causal, (q, k, v) = example("attention").causal, heads("cuda", 2000)
    last = q[:, :, -1:]
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.graph(graph, stream=stream):
        whole, step = causal(q, k, v), causal(last, k, v)
    for _ in range(2):
        q.normal_()
        graph.replay()
        assert_causal(whole, q, k, v)
        torch.testing.assert_close(step, whole[:, :, -1:], atol=0.01, rtol=0.01)


def test_a_seed_in_a_tensor_changes_between_replays(example, gpu):
    dropout, seed = example("nn").dropout, torch.tensor(0, device="cuda")
    x = torch.ones(64, 256, device="cuda", requires_grad=True)
    dropout(x, seed).sum().backward()
    assert torch.equal(x.grad, dropout(x, seed))
    graph, before = torch.cuda.CUDAGraph(), x.grad
    with torch.cuda.graph(graph), torch.no_grad():
        y = dropout(x, seed.add_(1))
    for step in (1, 2):
        graph.replay()
        assert torch.equal(y, dropout(x, torch.tensor(step, device="cuda")))
        assert 0.45 < (y != before).float().mean() < 0.55
        before = y.clone()


def test_warm_calls_skip_the_general_path_but_no_check(fresh, gpu, monkeypatch):
    add = fresh("op add(A: f32[N], B: f32[N], k: f32 = 1) -> (C: f32[N]) { C[i] = A[i] + k * B[i] }").add
    a, b = torch.randn(2, 4096, device="cuda")
    add(a, b, k=1.0)
    with monkeypatch.context() as patch:
        patch.delattr(tessel.Op, "_call_in_full")
        assert torch.equal(add(a[:3000], b[:3000], k=2), a[:3000] + 2 * b[:3000])
    with pytest.raises(tessel.ArgumentError, match="3000"):
        add(a, b[:3000], k=1.0)
    with pytest.raises(tessel.ArgumentError, match="A on GPU 0 and B on the CPU"):
        add(a, b.cpu(), k=1.0)
    assert add(a.requires_grad_(), b, k=1.0).requires_grad


def test_growing_sequences_compile_at_most_four_times(example, gpu):
    causal = example("attention", precision="default").causal
    for length in range(7, 7 + 200 * 11, 11):
        q, k, v = heads("cuda", length)
        out = causal(q, k, v)
        if length % 10 == 0:
            assert_causal(out, q, k, v)
    assert causal.compilations <= 4
