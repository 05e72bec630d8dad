"""Ops differentiate by themselves."""

import pytest

import tessel

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
F = torch.nn.functional

HEADS = [(1, 2, 4, 3)] * 3
GROUPED = [(1, 2, 4, 3), (1, 1, 4, 3), (1, 1, 4, 3)]
INDICES = torch.tensor([2, 0, 2])


def int32(*values):
    return torch.tensor(values, dtype=torch.int32)


# A shape stands for a random f64 tensor, and anything else for itself. Ops that declare an f32 parameter
# cannot be checked to f64's precision as they stand, so `widened` rewrites their files.
CASES = {
    "attention.attention": (GROUPED, {}),
    "attention.causal": ([(1, 2, 3, 2), (1, 1, 4, 2), (1, 1, 4, 3)], {}),
    "attention.causal_by_value": (HEADS, {}),
    "attention_variants.alibi": (HEADS, {}),
    "attention_variants.softcap": (GROUPED, {"cap": 2.0}),
    "attention_variants.window": (GROUPED, {"width": 2}),
    "attention_variants.sinks": ([*HEADS, (2,)], {}),
    "attention_variants.biased": ([*HEADS, (1, 4, 4)], {}),
    "attention_variants.block_sparse": ([*HEADS, torch.tensor([[[True]], [[False]]])], {}),
    "attention_variants.packed": ([(5, 1, 2), (5, 1, 2), (5, 1, 2), int32(0, 2, 5)], {}),
    "attention_variants.paged": ([(1, 2, 2), (3, 2, 1, 2), (3, 2, 1, 2), int32([2, 0]), int32(3)], {}),
    "block.feed_forward": ([(2, 3), (2, 3), (3,), (4, 3), (4, 3), (3, 4)], {}),
    "convolution.conv2d": ([(1, 4, 3, 2), (2, 3, 2, 2)], {"Stride": 2}),
    "convolution.depthwise": ([(1, 3, 3, 2), (3, 3, 2)], {}),
    "convolution.conv_transpose": ([(1, 2, 2, 2), (3, 3, 1, 2)], {}),
    "convolution.max_pool": ([(1, 4, 3, 2)], {}),
    "convolution.heat": ([(2, 3, 2)], {}),
    "gradients.causal_forward": (HEADS, {}),
    "matmul.matmul": ([(2, 3), (3, 4)], {}),
    "matmul.linear": ([(2, 3), (4, 3)], {}),
    "matmul.linear_gelu": ([(2, 3), (4, 3), (4,)], {}),
    "matmul.swiglu": ([(2, 3), (4, 3), (4, 3)], {}),
    "matmul.rmsnorm_linear": ([(2, 3), (3,), (4, 3)], {}),
    "matmul.linear_w4": ([(1, 128), torch.arange(128, dtype=torch.uint8).view(2, 64), (2, 1)], {}),
    "matmul.low_rank": ([(2, 3), (3, 2), (2, 4)], {}),
    "matmul.monarch": ([(2, 2, 3), (2, 2, 3), (2, 3, 2)], {}),
    "movement.transpose": ([(2, 3)], {}),
    "movement.rope": ([(3, 2, 4), INDICES.int()], {}),
    "movement.embedding": ([(4, 2), INDICES], {}),
    "movement.scatter_add": ([(3, 2), INDICES], {"V": 4}),
    "movement.cumsum": ([(2, 5)], {}),
    "movement.selective_scan": ([(1, 3, 2), (1, 3, 2), (2, 2), (1, 3, 2), (1, 3, 2)], {}),
    "movement.spmv": ([int32(0, 2, 2, 3), INDICES.int(), (3,), (4,)], {}),
    "norms.softmax": ([(2, 5)], {}),
    "norms.layernorm": ([(2, 5), (5,), (5,)], {}),
    "norms.add_rmsnorm": ([(2, 5), (2, 5), (5,)], {}),
    "norms.groupnorm": ([(1, 4, 3)], {"Groups": 2}),
    "norms.column_sum": ([(2, 5)], {}),
    "norms.variance": ([(6,)], {}),
    "streaming.linear_cross_entropy": ([(3, 2), (4, 2), INDICES], {}),
    "streaming.attention_kl": ([(1, 3, 2)] * 4, {}),
    "streaming_more.latent": ([(1, 2, 3), (1, 2, 2), (1, 4, 3), (1, 4, 2), int32(3)], {}),
    "streaming_more.rotated": ([*[(1, 3, 4)] * 3, (4,), (4,), (3, 2), (3, 2)], {}),
    "streaming_more.neighbourhood": ([(1, 3, 2, 2)] * 3, {"Reach": 1}),
    "streaming_more.chunked_linear": ([(1, 3, 2, 2)] * 3, {}),
    "streaming_more.two_layers": ([(2, 3), (4, 3), (4,), (2, 4)], {}),
    "streaming_more.density": ([(2, 3), (4, 3)], {}),
    "streaming.contrastive": ([(3, 2), (3, 2)], {}),
}


@pytest.fixture(scope="module")
def widened(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("widened")
    for path in (request.config.rootpath / "examples").glob("*.tsl"):
        (folder / path.name).write_text(path.read_text().replace("f32", "f64"))

    def make(name, where, **options):
        (file, op), (shapes, keywords) = name.split("."), CASES[name]
        torch.manual_seed(0)
        inputs = [
            torch.randn(x, dtype=torch.float64, device=where, requires_grad=True)
            if type(x) is tuple
            else x.to(where)
            for x in shapes
        ]
        loaded = tessel.load(folder / f"{file}.tsl", **options)[op]
        return lambda *tensors: loaded(*tensors, **keywords), inputs

    return make


@pytest.mark.parametrize("name", CASES)
def test_gradcheck_on_the_reference(widened, name):
    assert torch.autograd.gradcheck(*widened(name, "cpu", device="ref"))


@pytest.mark.parametrize("name", CASES)
def test_gradcheck_of_compiled_code(widened, device, name):
    assert torch.autograd.gradcheck(*widened(name, device), fast_mode=True, nondet_tol=1e-12)


@pytest.mark.parametrize("name", ["attention.causal", "norms.layernorm", "movement.selective_scan"])
def test_second_derivatives(widened, name):
    assert torch.autograd.gradgradcheck(*widened(name, "cpu", device="ref"))


def test_parameters_may_be_named_like_gradients():
    source = """op f<T = f32, K = 2, L = -K>(t: T[N], dt: T[N], in: f32 = -L) -> (Y: T[V]) {
      Y[v] = sum[n] t[n] * dt[n] * in * v
    }"""
    t, dt = torch.randn(2, 3, dtype=torch.float64, requires_grad=True)
    tessel.compile(source, device="ref")(t, dt, V=3).sum().backward(inputs=[t])
    torch.testing.assert_close(t.grad, 6 * dt)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_derivatives_that_would_be_lost_are_refused(example):
    heat, u = example("convolution", device="ref").heat, torch.randn(2, 2, 2)
    with pytest.raises(tessel.ArgumentError, match="no forward-mode derivatives"):
        torch.func.jvp(heat, (u,), (u,))
    with pytest.raises(tessel.ArgumentError, match="rate must be a number"):
        heat(u.requires_grad_(), rate=torch.tensor(0.1, requires_grad=True))


def saved_shapes(function):
    shapes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: shapes.append(tuple(x.shape)) or x, lambda x: x):
        function()
    return shapes


def test_only_what_is_read_and_row_statistics_are_saved(example):
    q, x = torch.randn(1, 2, 5, 3, requires_grad=True), torch.randn(4, 6, requires_grad=True)
    causal, norms = example("attention", device="ref").causal, example("norms", device="ref")
    assert saved_shapes(lambda: causal(q, q, q)) == [(1, 2, 5, 3)] * 4 + [(1, 2, 5)] * 2
    assert saved_shapes(lambda: norms.layernorm(x, x[0], x[1])) == [(4, 6), (6,), (4,), (4,)]
    # The gradient of a centring needs no value at all.
    centre = tessel.compile(
        "op f(X: f32[M, N]) -> (Y: f32[M, N]) { Y[i,j] = X[i,j] - mean[k] X[i,k] }", device="ref"
    )
    assert saved_shapes(lambda: centre(x)) == []


def test_relu_keeps_its_slope_at_zero_when_statistics_are_saved():
    ops = tessel.compile(
        "op f(X: f32[M, N]) -> (Y: f32[M]) { Y[i] = (sum[j] relu(X[i,j])) ** 2 }", device="ref"
    )
    x = torch.tensor([[0.0, 3.0, -1.0]], requires_grad=True)
    ops(x).sum().backward()
    assert x.grad.tolist() == [[0, 6, 0]]


def test_exports_einsum_and_inputs_that_want_no_gradient(device):
    ops = tessel.compile('import "matmul.tsl"\nexport narrow = matmul(T = f32, K = 3)', include="examples")
    a, b = torch.randn(2, 3, device=device), torch.randn(3, 4, device=device, requires_grad=True)
    (ops.narrow(a, b) + tessel.einsum("ik,kj", a, b)).sum().backward()
    torch.testing.assert_close(b.grad, 2 * a.sum(0)[:, None].expand(3, 4))


@pytest.mark.parametrize("compiled", [False, True])
def test_attention_backward(example, device, compiled):
    causal, shape = example("attention").causal, (2, 4, 300, 64) if device == "cuda" else (1, 2, 9, 16)
    inputs = [torch.randn(shape, device=device, dtype=torch.bfloat16, requires_grad=True) for _ in range(3)]
    wide = [x.detach().float().requires_grad_() for x in inputs]

    def loss(q, k, v):
        return causal(q, k, v).sum()

    backend = "inductor" if device == "cuda" else "aot_eager"
    (torch.compile(loss, fullgraph=True, backend=backend) if compiled else loss)(*inputs).backward()
    F.scaled_dot_product_attention(*wide, is_causal=True).sum().backward()
    for ours, theirs in zip(inputs, wide, strict=True):
        assert (ours.grad - theirs.grad).norm() < 0.02 * theirs.grad.norm()


def test_opcheck_with_gradients(example, device):
    inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in ((4, 16), (16,), (16,))]
    torch.library.opcheck(example("norms").layernorm.custom_op(), inputs)


def test_training_follows_pytorch(import_from, device):
    example, steps = import_from("examples/python", "train"), 200 if device == "cuda" else 8
    ours, theirs = (example.train(kernels, device, steps) for kernels in (example.TESSEL, example.PYTORCH))
    assert steps < 200 or ours[-1] < 0.6 * ours[0]
    assert ours == pytest.approx(theirs, rel=0.02)
