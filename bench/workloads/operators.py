"""The data, reference and peer of each workload, in a function named for its op."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import tessel
from bench.workloads import attention, experts, models, novel, reductions, sparse
from bench.workloads.case import BF16_TOLERANCE, F32_TOLERANCE, TYPES, Case, Setup, Work

F32 = torch.float32


def make(setup: Setup, name: str) -> Case:
    makers = globals() | vars(novel) | vars(reductions) | vars(attention) | vars(models)
    makers |= vars(experts) | vars(sparse)
    maker: Callable[[Setup], Case] = makers[name]
    return maker(setup)


def _by_rows(function: Callable[..., Tensor], step: int, *inputs: Tensor) -> Tensor:
    return torch.cat([function(*parts) for parts in zip(*(x.split(step) for x in inputs), strict=True)])


# Contractions


def linear(setup: Setup) -> Case:
    name, is_tf32 = setup.row.fixed.get("T", "bf16"), setup.row.fixed.get("precision") == "tf32"
    x, w = setup.random("M K", dtype=TYPES[name]), setup.random("N K", dtype=TYPES[name])
    one = torch.ones((), device=setup.device)

    def cublas() -> Tensor:
        if name == "f8e4m3":
            return torch._scaled_mm(x, w.T, one, one, out_dtype=torch.bfloat16)
        if name == "i8":
            return torch._int_mm(x, w.T)
        torch.backends.cuda.matmul.allow_tf32 = is_tf32
        product = x @ w.T
        torch.backends.cuda.matmul.allow_tf32 = False
        return product

    wide = torch.float64 if name in ("f32", "i8") else F32
    peer = (
        setup.inductor(lambda x, w: (x @ w.T).contiguous(), x, w)
        if "inductor" in setup.peer
        else lambda: cublas
    )
    tolerance = {"f32": 5e-3 if is_tf32 else F32_TOLERANCE, "i8": 0}.get(name, BF16_TOLERANCE)
    return Case((x, w), lambda: x.to(wide) @ w.to(wide).T, peer, tolerance)


def matmul(setup: Setup) -> Case:
    a = setup.random("M K") if setup.row.detail[0] == "n" else setup.random("K M").T
    b = setup.random("K N") if setup.row.detail[1] == "n" else setup.random("N K").T
    return Case((a, b), lambda: a.float() @ b.float(), lambda: lambda: a @ b)


def einsum(setup: Setup) -> Case:
    subscripts = setup.row.detail
    inputs = [setup.random(*term) for term in subscripts.partition("->")[0].split(",")]
    return Case(
        inputs,
        lambda: torch.einsum(subscripts, *(x.float() for x in inputs)).contiguous(),
        lambda: lambda: torch.einsum(subscripts, *inputs).contiguous(),
        run=lambda _: tessel.einsum(subscripts, *inputs),
    )


def _weight(setup: Setup, shape: str) -> Tensor:
    return setup.random(shape, scale=setup.sizes(shape)[-1] ** -0.5)


def linear_w4(setup: Setup) -> Case:
    depth = 128 * setup.size("C")
    x, scale = setup.random("M", depth), setup.random("N C")
    codes = setup.integers(256, setup.size("N"), depth // 2, dtype=torch.uint8)

    def weights() -> Tensor:
        whole = torch.stack((codes & 15, codes >> 4), -1).float().sub_(8)
        return whole.view(*scale.shape, 128).mul_(scale[..., None]).flatten(1)

    def peer() -> Work:
        w = weights().to(x.dtype)
        return lambda: x @ w.T

    return Case((x, codes, scale), lambda: x.float() @ weights().T, peer)


def linear_gelu(setup: Setup) -> Case:
    x, w, bias = setup.random("M K"), _weight(setup, "N K"), setup.random("N")
    case = setup.formula(lambda x, w, bias: F.gelu(F.linear(x, w, bias), approximate="tanh"), x, w, bias)
    case.peer = lambda: lambda: torch._addmm_activation(bias, x, w.T, use_gelu=True)
    return case


def _swiglu(x: Tensor, gate: Tensor, up: Tensor) -> Tensor:
    return F.silu(x @ gate.T) * (x @ up.T)


def swiglu(setup: Setup) -> Case:
    return setup.formula(_swiglu, setup.random("M K"), _weight(setup, "N K"), _weight(setup, "N K"))


def rmsnorm_linear(setup: Setup) -> Case:
    inputs = setup.random("M K"), setup.random("K"), setup.random("N K")
    return setup.formula(lambda x, gain, w: F.rms_norm(x, gain.shape, gain, 1e-6) @ w.T, *inputs)


def low_rank(setup: Setup) -> Case:
    return setup.formula(
        lambda x, a, b: x @ a @ b, setup.random("M K"), setup.random("K R"), setup.random("R N")
    )


def monarch(setup: Setup) -> Case:
    def function(x: Tensor, first: Tensor, second: Tensor) -> Tensor:
        return torch.einsum("ipr,rsp->isr", torch.einsum("ipq,prq->ipr", x, first), second).contiguous()

    return setup.formula(function, setup.random("M P Q"), setup.random("P R Q"), setup.random("R S P"))


def _add_rmsnorm(x: Tensor, skip: Tensor, gain: Tensor) -> tuple[Tensor, Tensor]:
    total = x + skip
    return total, F.rms_norm(total, gain.shape, gain, 1e-6)


def feed_forward(setup: Setup) -> Case:
    def function(x: Tensor, skip: Tensor, gain: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
        stream, normal = _add_rmsnorm(x, skip, gain)
        return stream + _swiglu(normal, gate, up) @ down.T

    case = setup.formula(function, *map(setup.random, ("M D", "M D", "D", "F D", "F D", "D F")))
    case.tolerance *= 2  # the op rounds three intermediates, and the reference none
    return case


def _convolution(setup: Setup, x: Tensor, given: Tensor, filters: Tensor, groups: int) -> Case:
    """`filters` is `given` as PyTorch wants it."""
    torch.backends.cudnn.benchmark = True
    image, filters = x.permute(0, 3, 1, 2), filters.contiguous(memory_format=torch.channels_last)
    padding = filters.shape[2] // 2

    def reference() -> Tensor:
        with torch.backends.cudnn.flags(enabled=False):
            return F.conv2d(image.float(), filters.float(), padding=padding, groups=groups).permute(
                0, 2, 3, 1
            )

    return Case(
        (x, given), reference, lambda: lambda: F.conv2d(image, filters, padding=padding, groups=groups)
    )


def conv2d(setup: Setup) -> Case:
    filters = setup.random("K R S C")
    return _convolution(setup, setup.random("N H W C"), filters, filters.permute(0, 3, 1, 2), 1)


def depthwise(setup: Setup) -> Case:
    filters = setup.random("R R C")
    return _convolution(
        setup, setup.random("N H W C"), filters, filters.permute(2, 0, 1)[:, None], setup.size("C")
    )


# Streaming reductions


def _cross_entropy(x: Tensor, w: Tensor, label: Tensor) -> Tensor:
    return F.cross_entropy((x @ w.T).float(), label, reduction="none")


def linear_cross_entropy(setup: Setup) -> Case:
    x, w, label = setup.random("M K"), _weight(setup, "N K"), setup.integers(*setup.sizes("N M"))

    def reference() -> Tensor:
        wide = w.float()
        return _by_rows(lambda x, label: _cross_entropy(x.float(), wide, label), 1024, x, label)

    return Case((x, w, label), reference, setup.inductor(_cross_entropy, x, w, label), 1e-3)


def nearest(setup: Setup) -> Case:
    x, centres = setup.random("M K"), setup.random("N K")

    def scores(x: Tensor, centres: Tensor) -> Tensor:
        return (centres.float() ** 2).sum(1) - 2 * (x @ centres.T).float()

    # Near ties may go either way, so it is the chosen centres' scores that are compared.
    def chosen(best: Tensor) -> Tensor:
        centre = centres[best.long().clamp(0, len(centres) - 1)].float()
        return (centre * (centre - 2 * x.float())).sum(1)

    return Case(
        (x, centres),
        lambda: _by_rows(lambda x: scores(x.float(), centres.float()).amin(1), 16384, x),
        setup.inductor(lambda x, centres: scores(x, centres).argmin(1), x, centres),
        1e-3,
        compared=chosen,
    )


def contrastive(setup: Setup) -> Case:
    x, y = setup.random("N K"), setup.random("N K")

    def function(x: Tensor, y: Tensor) -> Tensor:
        s = (x @ y.T).float()
        return ((s.logsumexp(0) + s.logsumexp(1)) / 2 - s.diagonal()).mean()

    def reference() -> Tensor:
        def totals(rows: Tensor, columns: Tensor) -> Tensor:
            return _by_rows(lambda part: (part @ columns.T).logsumexp(1), 2048, rows)

        a, b = x.float(), y.float()
        return ((totals(a, b) + totals(b, a)) / 2 - (a * b).sum(1)).mean()

    return Case((x, y), reference, setup.inductor(function, x, y), 1e-3)


# Memory-bound operators


def softmax(setup: Setup) -> Case:
    return setup.formula(lambda x: x.softmax(-1), setup.random("M N"))


def _layernorm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, gain.shape, gain, bias)


def layernorm(setup: Setup) -> Case:
    return setup.formula(_layernorm, setup.random("M N"), setup.random("N"), setup.random("N"))


def add_rmsnorm(setup: Setup) -> Case:
    return setup.formula(_add_rmsnorm, setup.random("M N"), setup.random("M N"), setup.random("N"))


def groupnorm(setup: Setup) -> Case:
    return setup.formula(lambda x: F.group_norm(x, 8), setup.random("B C N"))


def column_sum(setup: Setup) -> Case:
    return setup.formula(lambda x: x.sum(0), setup.random("M N"))


def variance(setup: Setup) -> Case:
    return setup.formula(
        lambda x: torch.var_mean(x, correction=0)[::-1], setup.random("N", dtype=F32).add_(1)
    )


def transpose(setup: Setup) -> Case:
    case = setup.formula(lambda x: x.T.contiguous(), setup.random("M N"))
    case.tolerance = 0
    return case


def rope(setup: Setup) -> Case:
    def function(x: Tensor, position: Tensor) -> Tensor:
        half = x.shape[-1] // 2
        frequency = 10000 ** (-torch.arange(half, device=x.device) / half)
        angle = (position[:, None] * frequency).repeat(1, 2)[:, None]
        return (x * angle.cos() + torch.cat((-x[..., half:], x[..., :half]), -1) * angle.sin()).to(x.dtype)

    count, half = setup.sizes("N D")
    case = setup.formula(
        function, setup.random("N H", 2 * half), setup.integers(count, count, dtype=torch.int32)
    )
    case.tolerance *= 2  # the last bit of an angle of 30,000 in f32 is 0.002, on both sides
    return case


def embedding(setup: Setup) -> Case:
    table, ids = setup.random("V D"), setup.integers(*setup.sizes("V N"))
    return Case(
        (table, ids), lambda: table[ids], setup.inductor(lambda table, ids: table[ids], table, ids), 0
    )


def scatter_add(setup: Setup) -> Case:
    shape = setup.sizes("V D")
    x, ids = setup.random("N D", dtype=F32), setup.integers(*setup.sizes("V N"))
    return setup.formula(lambda x, ids: x.new_zeros(shape).index_add(0, ids, x), x, ids)


def cumsum(setup: Setup) -> Case:
    return setup.formula(lambda x: x.cumsum(1), setup.random("M N", dtype=F32))


def selective_scan(setup: Setup) -> Case:
    x, step = setup.random("B L D"), setup.random("B L D", scale=0.1).abs_()
    decay, into, out_of = -setup.random("D S", dtype=F32).abs_(), setup.random("B L S"), setup.random("B L S")

    def reference() -> Tensor:
        state, rows = x.new_zeros(setup.sizes("B D S"), dtype=F32), []
        for x_t, step_t, into_t, out_t in zip(
            *(a.float().unbind(1) for a in (x, step, into, out_of)), strict=True
        ):
            state = torch.exp(step_t[..., None] * decay) * state + (step_t * x_t)[..., None] * into_t[:, None]
            rows.append((state * out_t[:, None]).sum(-1))
        return torch.stack(rows, 1)

    return Case((x, step, decay, into, out_of), reference, None)


def _sparse_product(start: Tensor, column: Tensor, value: Tensor, x: Tensor) -> Callable[[], Work]:
    def peer() -> Work:
        matrix = torch.sparse_csr_tensor(start, column, value, (len(start) - 1, len(x)))
        return lambda: matrix @ x

    return peer


def spmv(setup: Setup) -> Case:
    rows, columns, entries = setup.sizes("M N Z")
    length = round(entries / rows)
    start = torch.arange(rows + 1, device=setup.device, dtype=torch.int32) * length
    column = setup.integers(columns, rows, length, dtype=torch.int32).sort().values.flatten()
    value, x = setup.random(rows * length, dtype=F32), setup.random("N", dtype=F32)

    def reference() -> Tensor:
        return (value.double() * x[column]).view(rows, length).sum(1)

    return Case((start, column, value, x), reference, _sparse_product(start, column, value, x), F32_TOLERANCE)


def skewed_spmv(setup: Setup) -> Case:
    """The k-th longest row has 1/k of the longest's entries, and the rows are shuffled."""
    rows, columns, entries = setup.sizes("M N Z")
    shares = (torch.randperm(rows, device=setup.device) + 1).double().reciprocal().cumsum(0)
    start = F.pad((shares / shares[-1] * entries).round(), (1, 0)).int()
    column = setup.integers(columns, entries, dtype=torch.int32)
    value, x = setup.random(entries, dtype=F32), setup.random("N", dtype=F32)

    def reference() -> Tensor:
        return F.pad((value.double() * x[column]).cumsum(0), (1, 0))[start].diff()

    return Case((start, column, value, x), reference, _sparse_product(start, column, value, x), F32_TOLERANCE)


def heat(setup: Setup) -> Case:
    def function(u: Tensor) -> Tensor:
        p, c = F.pad(u, (1,) * 6), slice(1, -1)
        return u + 0.1 * (
            p[:-2, c, c] + p[2:, c, c] + p[c, :-2, c] + p[c, 2:, c] + p[c, c, :-2] + p[c, c, 2:] - 6 * u
        )

    return setup.formula(function, setup.random("Z Y X", dtype=F32))


def max_pool(setup: Setup) -> Case:
    x = setup.random("N H W C")

    def function(x: Tensor) -> Tensor:
        return F.max_pool2d(x.permute(0, 3, 1, 2), 3, 2, 1)

    return Case((x,), lambda: function(x).permute(0, 2, 3, 1), setup.inductor(function, x), 0)


# Forward and backward together


def training(setup: Setup) -> Case:
    name = setup.row.detail
    forward = make(setup, name)
    inputs, peer = forward.inputs, forward.peer
    leaves = [x.requires_grad_() for x in inputs if x.is_floating_point()]
    seed = setup.random("M", dtype=F32) if name == "linear_cross_entropy" else setup.random(*inputs[0].shape)

    saved: dict[str, Tensor] = {}

    def step() -> Work:
        assert callable(peer)
        work = peer()
        return lambda: torch.autograd.grad(work(), leaves, seed)

    def reference() -> Any:
        if name not in ("layernorm", "linear_cross_entropy"):
            seen = attention.in_window if name == "window" else attention.is_causal
            return attention.attend_backward(
                leaves, saved["output"], seed, attention.capped if name == "softcap" else None, seen
            )
        wide = [x.detach().float().requires_grad_() for x in leaves]
        for first in range(0, len(seed), 1024):
            rows = slice(first, first + 1024)
            if name == "layernorm":
                part = _layernorm(wide[0][rows], wide[1], wide[2])
            else:
                part = _cross_entropy(wide[0][rows], wide[1], inputs[2][rows])
            part.backward(seed[rows].float())
        return [x.grad for x in wide]

    def run(op: Callable[..., Any]) -> Any:
        output = op(*inputs)
        saved.setdefault("output", output.detach())
        return torch.autograd.grad(output, leaves, seed)

    return Case(inputs, reference, step, attention.GRADIENT_TOLERANCE, run=run)
