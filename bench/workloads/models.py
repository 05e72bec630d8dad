"""Steps of real models: decoding, sampling, an optimiser, a recurrent layer and quantising."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import tessel
from bench.workloads.case import Case, Setup, Work, relative_error, share_that_differs, training_step

F32 = torch.float32
SEED = 1234
FP4_TIES = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)  # between each code and the next


def _on_backends(work: Work) -> dict[str, Callable[[], Work]]:
    def under(backend: SDPBackend) -> Any:
        with sdpa_kernel(backend):
            return work()

    return {
        "cudnn": lambda: lambda: under(SDPBackend.CUDNN_ATTENTION),
        "flash": lambda: lambda: under(SDPBackend.FLASH_ATTENTION),
    }


def _draws(seed: Tensor, *shape: int) -> Tensor:
    """`random(seed, i0, i1, ...)`, which PyTorch has no way to give."""
    indices = ", ".join(f"i{axis}" for axis in range(len(shape)))
    source = f"op draws(Seed: i64[]) -> (U: f32{list(shape)}) {{ U[{indices}] = random(Seed, {indices}) }}"
    result: Tensor = tessel.compile(source).draws(seed)
    return result


# Decoding


def kv_append(setup: Setup) -> Case:
    cache, new = setup.random("P G D"), setup.random("N G D")
    slot = torch.randperm(len(cache), device=setup.device)[: len(new)]
    return Case(
        (cache, new, slot),
        lambda: cache.index_copy(0, slot, new),
        lambda: lambda: cache.index_copy_(0, slot, new),
        0,
        updated=[cache],
        error=share_that_differs,
    )


def _rms(x: Tensor, gain: Tensor) -> Tensor:
    return F.rms_norm(x, gain.shape, gain, 1e-5)


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = x.float().chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)


def llama_decode(setup: Setup) -> Case:
    """PyTorch has no paged attention, so the pages lie in order and the peers read them as one."""
    batch, width, heads, groups, size, hidden, length, page = setup.sizes("B C H G D F N S")

    def weight(*shape: int, inputs: int = width) -> Tensor:
        return setup.random(*shape, scale=inputs**-0.5)

    gains = [setup.random(width, scale=0.1).add_(1) for _ in range(2)]
    projections = [weight(count, size, width) for count in (heads, groups, groups)]
    rest = [weight(width, heads, size), gains[1], weight(hidden, width), weight(hidden, width)]
    rest.append(weight(width, hidden, inputs=hidden))
    x, caches = setup.random("B C"), [setup.random(batch * length // page, "S G D") for _ in range(2)]
    count = functools.partial(torch.arange, device=setup.device)
    angles = count(length)[:, None] * 5e5 ** (-count(size // 2) / (size // 2))
    cos, sin, table = angles.cos(), angles.sin(), count(len(caches[0])).view(batch, -1).int()
    position = torch.full((batch,), length - 1, dtype=torch.int32, device=setup.device)
    slot = count(batch) * length + length - 1

    def layer(x: Tensor, gain: Tensor, joined: Tensor, keys: Tensor, values: Tensor, *rest: Tensor) -> Tensor:
        out, second_gain, gate, up, down = rest
        q, k, v = F.linear(_rms(x, gain), joined).view(batch, -1, size).split([heads, groups, groups], 1)
        turn = cos[position][:, None], sin[position][:, None]
        keys.index_copy_(0, slot, _rotated(k, *turn))
        values.index_copy_(0, slot, v)
        keys, values = (cache.view(batch, length, groups, size).transpose(1, 2) for cache in (keys, values))
        o = F.scaled_dot_product_attention(_rotated(q, *turn).view(batch, groups, -1, size), keys, values)
        r = x + F.linear(o.flatten(1), out.flatten(1))
        y = _rms(r, second_gain)
        return r + F.linear(F.silu(F.linear(y, gate)) * F.linear(y, up), down)

    theirs = x, gains[0], torch.cat(projections).flatten(0, 1), *(c.flatten(0, 1) for c in caches), *rest

    def reference() -> list[Tensor]:
        wide = [tensor.float() for tensor in theirs]
        return [layer(*wide), wide[3][slot], wide[4][slot]]

    return Case(
        (x, *caches, table, position, cos, sin, gains[0], *projections, *rest),
        reference,
        _on_backends(lambda: layer(*theirs)) | {"inductor": setup.inductor(layer, *theirs)},
        compared=lambda outputs: [outputs[0], *(cache.flatten(0, 1)[slot] for cache in outputs[1:])],
        updated=caches,
        error=relative_error,
    )


# Selection


def sort(setup: Setup) -> Case:
    x = setup.random("B N", dtype=F32)
    return Case((x,), lambda: tuple(x.sort(stable=True)), lambda: x.sort, 0, error=share_that_differs)


def top_k(setup: Setup) -> Case:
    x, count = setup.random("B N", dtype=F32, scale=3), setup.size("K")
    return Case(
        (x,),
        lambda: [part[:, :count] for part in x.sort(descending=True, stable=True)],
        lambda: lambda: x.topk(count),
        0,
        error=share_that_differs,
    )


def best_products(setup: Setup) -> Case:
    """Near ties may change the order of the indices, so each is judged by the product that it names."""
    x, base, count = setup.random("M D"), setup.random("N D"), setup.size("K")
    return Case(
        (x, base),
        lambda: [(x.float() @ base.float().T).topk(count).values] * 2,
        lambda: lambda: (x @ base.T).topk(count),
        1e-3,
        compared=lambda outputs: [outputs[0], (x[:, None].float() * base[outputs[1]].float()).sum(-1)],
        error=relative_error,
    )


def nucleus(setup: Setup) -> Case:
    """The peers are given their noise. One row in 32 may differ, where a sum's last bit moves the cut."""
    z, seed = setup.random("B V", dtype=F32, scale=3), torch.tensor(SEED, device=setup.device)
    noise = -torch.log(_draws(seed, *z.shape))

    def function(z: Tensor, noise: Tensor) -> Tensor:
        p = z.softmax(-1)
        ordered = p.sort(descending=True).values
        least = torch.where(ordered.cumsum(-1) - ordered < 0.9, ordered, 1).amin(-1, True)
        return torch.where(p >= torch.maximum(least, 1e-4 * ordered[:, :1]), p / noise, 0).argmax(-1)

    return Case(
        (z, seed),
        lambda: function(z, noise),
        {"sort": lambda: lambda: function(z, noise), "inductor": setup.inductor(function, z, noise)},
        0.04,
        error=share_that_differs,
    )


# Training


def adamw(setup: Setup) -> Case:
    """The parameters are those of some layers of GPT-2."""
    c, layers = setup.sizes("C L")
    sizes = [c, c, 3 * c * c, 3 * c, c * c, c, c, c, 4 * c * c, 4 * c, 4 * c * c, c] * layers
    weights, slopes, means, squares = ([setup.random(n, dtype=F32) for n in sizes] for _ in range(4))
    squares, step = [x.abs() for x in squares], torch.tensor(3.0, device=setup.device)
    state = weights, means, squares

    def fused(weights: list[Tensor], means: list[Tensor], squares: list[Tensor]) -> Any:
        rates: dict[str, Any] = {"lr": 0.1, "beta1": 0.9, "beta2": 0.95, "weight_decay": 0.1, "eps": 1e-8}
        steps = [step] * len(sizes)
        torch._fused_adamw_(
            weights, slopes, means, squares, [], steps, **rates, amsgrad=False, maximize=False
        )
        return weights, means, squares

    def run(op: Callable[..., Any]) -> Any:
        op(weights, slopes, means, squares, step, lr=0.1, beta1=0.9, beta2=0.95, eps=1e-8, decay=0.1)
        return state

    return Case(
        [*weights, *slopes, *means, *squares],
        lambda: fused(*([x.clone() for x in part] for part in state)),
        lambda: lambda: fused(*state),
        1e-3,
        run=run,
        updated=[*weights, *means, *squares],
        error=relative_error,
    )


def dropout_attention_train(setup: Setup) -> Case:
    *inputs, slope = (setup.random("B H N D") for _ in range(4))
    seed, rate = torch.tensor(SEED, device=setup.device), 0.125

    step = functools.partial(training_step, slope=slope)

    def exact(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        scores = q @ k.mT * q.shape[-1] ** -0.5
        later = torch.ones(scores.shape[2:], dtype=torch.bool, device=setup.device).triu(1)
        kept = _draws(seed, *scores.shape) >= rate
        result: Tensor = (scores.masked_fill(later, -torch.inf).softmax(-1) * kept) @ v / (1 - rate)
        return result

    fused = functools.partial(F.scaled_dot_product_attention, is_causal=True, dropout_p=rate)
    return Case(
        inputs,
        lambda: step(exact, [x.float() for x in inputs]),
        _on_backends(lambda: step(fused, inputs)),
        run=lambda op: step(lambda *leaves: op(*leaves, seed, rate=rate), inputs),
        error=relative_error,
    )


def lstm(setup: Setup) -> Case:
    size, x = setup.size("D"), setup.random("L B D")
    weights = [setup.random(4, "D D", scale=size**-0.5) for _ in range(2)]

    def layer(dtype: torch.dtype) -> Work:
        module = torch.nn.LSTM(size, size, bias=False, device=setup.device, dtype=dtype)
        for own, given in zip(module.requires_grad_(False).eval().parameters(), weights, strict=True):
            own.copy_(given.flatten(0, 1))
        steps = x.to(dtype)
        return lambda: module(steps)[0]

    return Case((x, *weights), lambda: layer(F32)(), lambda: layer(x.dtype), error=relative_error)


# Quantising


def _fp4(x: Tensor) -> Tensor:
    """The codes, two to a byte. A tie goes to the even one."""
    codes = x.signbit().to(torch.uint8) * 8
    for code, tie in enumerate(FP4_TIES):
        codes = codes + (x.abs() >= tie if code % 2 else x.abs() > tie)
    return (codes[..., ::2] + 16 * codes[..., 1::2]).flatten(1)


def _quantiser(setup: Setup, function: Callable[..., Any], *inputs: Tensor) -> Case:
    return Case(
        inputs,
        lambda: function(*inputs),
        setup.inductor(function, *inputs),
        0,
        compared=lambda outputs: [output.view(torch.uint8) for output in outputs],
        error=share_that_differs,
    )


def quantise_mxfp4(setup: Setup) -> Case:
    def function(x: Tensor) -> tuple[Tensor, Tensor]:
        blocks = x.float().unflatten(1, (-1, 32))
        exponent = ((blocks.abs().amax(-1, True).view(torch.int32) >> 23) - 2).clamp_min(0)
        return _fp4(blocks * ((254 - exponent) << 23).view(F32)), exponent[..., 0].to(torch.uint8)

    return _quantiser(setup, function, setup.random("M", 32 * setup.size("C")))


def quantise_nvfp4(setup: Setup) -> Case:
    def function(x: Tensor, whole: Tensor) -> tuple[Tensor, Tensor]:
        blocks = x.float().unflatten(1, (-1, 16))
        scale = (blocks.abs().amax(-1, True) / (6 * whole)).clamp_max(448).to(torch.float8_e4m3fn)
        inverse = torch.where(scale.float() > 0, 1 / (scale.float() * whole), 0)
        return _fp4(blocks * inverse), scale[..., 0].view(torch.uint8)

    x = setup.random("M", 16 * setup.size("C"))
    return _quantiser(setup, function, x, x.abs().max().float() / (6 * 448))
