"""Workloads of streaming_more.tsl, each beside the same mathematics under torch.compile."""

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.workloads import attention
from bench.workloads.case import Case, Setup

REACH, WIDTH = 6, 8


def latent(setup: Setup) -> Case:
    def function(q: Tensor, q_position: Tensor, cache: Tensor, k_position: Tensor, length: Tensor) -> Tensor:
        scores = (q @ cache.mT + q_position @ k_position.mT).float() * (
            q.shape[2] + q_position.shape[2]
        ) ** -0.5
        unused = torch.arange(cache.shape[1], device=q.device) >= length[:, None, None]
        weights: Tensor = scores.masked_fill(unused, -torch.inf).softmax(-1)
        return weights.to(q.dtype) @ cache

    lengths = torch.full(setup.sizes("B"), setup.size("N"), dtype=torch.int32, device=setup.device)
    return setup.formula(function, *map(setup.random, ("B H D", "B H R", "B N D", "B N R")), lengths)


def rotated(setup: Setup) -> Case:
    half = setup.size("D")
    q, k, v = (setup.random("H N", 2 * half) for _ in range(3))
    q_gain, k_gain = (setup.random(2 * half, scale=0.1).add_(1) for _ in range(2))
    angle = setup.random("N D", dtype=torch.float32, scale=3)
    cos, sin = angle.cos().to(q.dtype), angle.sin().to(q.dtype)

    def turn(x: Tensor, gain: Tensor) -> Tensor:
        x = F.rms_norm(x.float(), gain.shape, gain.float(), 1e-6)
        turned = x * cos.repeat(1, 2) + torch.cat((-x[..., half:], x[..., :half]), -1) * sin.repeat(1, 2)
        return turned.to(v.dtype)[None]

    def function(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(turn(q, q_gain), turn(k, k_gain), v[None], is_causal=True)[0]

    def reference() -> Tensor:
        return attention.attend(turn(q, q_gain), turn(k, k_gain), v[None], seen=attention.is_causal)[0][0]

    return Case((q, k, v, q_gain, k_gain, cos, sin), reference, setup.inductor(function, q, k, v))


def neighbourhood(setup: Setup) -> Case:
    """The peer is FlexAttention, since the plain formula would hold every pair of pixels."""
    images, width = [setup.random("H Y X D") for _ in range(3)], setup.size("X")
    q, k, v = (x.flatten(1, 2)[None] for x in images)

    def near(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return ((i // width - j // width).abs() <= REACH) & ((i % width - j % width).abs() <= REACH)

    return Case(
        images,
        lambda: attention.attend(q, k, v, seen=near)[0].view(images[0].shape),
        lambda: attention.flex(setup, q, k, v, None, near),
    )


def chunked_linear(setup: Setup) -> Case:
    def function(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        update = (k.mT @ v).float()
        return q @ (update.cumsum(1) - update).to(q.dtype) + (q @ k.mT).tril() @ v

    return setup.formula(function, *map(setup.random, ("H C S D", "H C S D", "H C S E")))


def two_layers(setup: Setup) -> Case:
    inputs = map(setup.random, ("M D", "F D", "F", "E F"))
    return setup.formula(lambda x, up, bias, down: F.linear(x, up, bias).relu() @ down.T, *inputs)


def density(setup: Setup) -> Case:
    x, data = setup.random("M D"), setup.random("N D")

    def function(x: Tensor, data: Tensor) -> tuple[Tensor, Tensor]:
        distance = x.float().square().sum(1, keepdim=True) - 2 * (x @ data.T) + data.float().square().sum(1)
        scores = distance * (-0.5 / WIDTH**2)
        return scores.logsumexp(1), scores.softmax(1).to(x.dtype) @ data

    def reference() -> list[Tensor]:
        parts = [function(rows.float(), data.float()) for rows in x.split(4096)]
        return [torch.cat(outputs) for outputs in zip(*parts, strict=True)]

    return Case((x, data), reference, setup.inductor(function, x, data))
