"""Workloads of the attention family."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from bench.workloads.case import Case, Setup, Work

# As FlexAttention takes them: (score, batch, head, query, key), and the same without the score.
Score = Callable[[Tensor, Any, Tensor, Tensor, Tensor], Tensor]
Mask = Callable[[Any, Tensor, Tensor, Tensor], Tensor]
GRADIENT_TOLERANCE = 0.08  # the gradient rounds two factors, and sums terms that mostly cancel
SOFT_CAP, WINDOW = 50, 1024
SEQUENCE_LENGTHS = (100, 3000, 500, 1200, 37, 2000, 655, 700)


def _parts(q: Tensor, k: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Each batch entry, with as many of its heads as have scores of a moderate size."""
    step = max(2**26 // (q.shape[2] * k.shape[2]), 1)
    return itertools.product(range(q.shape[0]), torch.arange(q.shape[1], device=q.device).split(step))


def _scores(q: Tensor, k: Tensor, b: int, heads: Tensor, score: Score | None, seen: Mask | None) -> Tensor:
    group = q.shape[1] // k.shape[1]
    s = (q[b, heads].float() * q.shape[3] ** -0.5) @ k[b, heads // group].float().mT
    i, j = torch.arange(q.shape[2], device=q.device)[:, None], torch.arange(k.shape[2], device=q.device)
    s = score(s, b, heads[:, None, None], i, j) if score else s
    return torch.where(seen(b, heads[:, None, None], i, j), s, -torch.inf) if seen else s


def attend(
    q: Tensor, k: Tensor, v: Tensor, score: Score | None = None, seen: Mask | None = None
) -> tuple[Tensor, Tensor]:
    """The output and the logsumexp, in f32."""
    out, total = (
        q.new_empty((*q.shape[:3], v.shape[3]), dtype=torch.float32),
        q.new_empty(q.shape[:3], dtype=torch.float32),
    )
    for b, heads in _parts(q, k):
        s = _scores(q, k, b, heads, score, seen)
        total[b, heads] = s.logsumexp(-1)
        out[b, heads] = s.softmax(-1).nan_to_num_(0) @ v[b, heads // (q.shape[1] // v.shape[1])].float()
    return out, total


def attend_backward(
    inputs: list[Tensor], out: Tensor, seed: Tensor, score: Score | None, seen: Mask | None
) -> list[Tensor]:
    """The gradients, given the rounded output that a backward pass reads."""
    q, k, v = (x.detach().float().requires_grad_() for x in inputs)
    for b, heads in _parts(q, k):
        s, values = _scores(q, k, b, heads, score, seen), v[b, heads // (q.shape[1] // v.shape[1])]
        weights, given = s.detach().softmax(-1), seed[b, heads].float()
        shift = (given * out[b, heads].float()).sum(-1, keepdim=True)
        s.backward(weights * (given @ values.detach().mT - shift))
        (weights @ values).backward(given)
    return [x.grad for x in (q, k, v) if x.grad is not None]


def is_causal(b: Any, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
    return j <= i


def in_window(b: Any, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
    return (j <= i) & (i - j < WINDOW)


def capped(s: Tensor, b: Any, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
    return SOFT_CAP * torch.tanh(s / SOFT_CAP)


def sdpa(
    setup: Setup, q: Tensor, k: Tensor, v: Tensor, causal: bool = False, bias: Tensor | None = None
) -> Work:
    backend = SDPBackend.CUDNN_ATTENTION
    if setup.arch == "sm_80" and bias is None:
        backend, setup.peer = SDPBackend.FLASH_ATTENTION, setup.row.peer.replace("cudnn", "flash2")

    def work() -> Tensor:
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(
                q, k, v, bias, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1]
            )

    return work


def flex(
    setup: Setup, q: Tensor, k: Tensor, v: Tensor, score: Score | None, seen: Mask, heads: int | None = None
) -> Work:
    mask = create_block_mask(seen, None, heads, q.shape[2], k.shape[2], device=setup.device)
    fast = setup.compiled(flex_attention)
    return lambda: fast(q, k, v, score_mod=score, block_mask=mask, enable_gqa=q.shape[1] != k.shape[1])


def operands(setup: Setup) -> list[Tensor]:
    keys = setup.size("G", "H")
    return [
        setup.random("B H", setup.size("M", "N"), "D"),
        setup.random("B", keys, "N D"),
        setup.random("B", keys, "N", setup.size("E", "D")),
    ]


def attention(setup: Setup) -> Case:
    q, k, v = operands(setup)
    return Case((q, k, v), lambda: attend(q, k, v)[0], lambda: sdpa(setup, q, k, v))


def causal(setup: Setup) -> Case:
    q, k, v = operands(setup)
    shift = k.shape[2] - q.shape[2]
    return Case(
        (q, k, v),
        lambda: attend(q, k, v, seen=lambda b, h, i, j: j <= i + shift)[0],
        lambda: sdpa(setup, q, k, v, causal=q.shape[2] > 1),  # a single query sees every key
    )


causal_by_value = causal


def _variant(setup: Setup, score: Score | None, seen: Mask) -> Case:
    q, k, v = operands(setup)
    return Case((q, k, v), lambda: attend(q, k, v, score, seen)[0], lambda: flex(setup, q, k, v, score, seen))


def softcap(setup: Setup) -> Case:
    return _variant(setup, capped, is_causal)


def window(setup: Setup) -> Case:
    return _variant(setup, None, in_window)


def alibi(setup: Setup) -> Case:
    count = setup.size("H")
    slopes = torch.exp2(-8.0 * torch.arange(1, count + 1, device=setup.device) / count)
    return _variant(setup, lambda s, b, h, i, j: s + slopes[h] * (j - i), is_causal)


def sinks(setup: Setup) -> Case:
    q, k, v = operands(setup)
    sink = setup.random("H", dtype=torch.float32)

    def weigh(out: Tensor, total: Tensor) -> Tensor:
        return out * torch.sigmoid(total - sink[:, None])[..., None]

    def peer() -> Work:
        mask = create_block_mask(is_causal, None, None, q.shape[2], k.shape[2], device=setup.device)

        def function(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            return weigh(*flex_attention(q, k, v, block_mask=mask, return_lse=True)).to(q.dtype)

        return setup.inductor(function, q, k, v)()

    return Case((q, k, v, sink), lambda: weigh(*attend(q, k, v, seen=is_causal)), peer)


def biased(setup: Setup) -> Case:
    q, k, v = operands(setup)
    bias = setup.random("B M N")
    return Case(
        (q, k, v, bias),
        lambda: attend(q, k, v, lambda s, b, h, i, j: s + bias[b])[0],
        lambda: sdpa(setup, q, k, v, bias=bias[:, None]),
    )


def block_sparse(setup: Setup) -> Case:
    q, k, v = operands(setup)
    keep = torch.rand(setup.sizes("H C C"), device=setup.device) < 0.25

    def seen(b: Any, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return keep[h, i // 128, j // 128]

    return Case(
        (q, k, v, keep),
        lambda: attend(q, k, v, seen=seen)[0],
        lambda: flex(setup, q, k, v, None, seen, q.shape[1]),
    )


def packed(setup: Setup) -> Case:
    rows = [setup.random("N H D") for _ in range(3)]
    ends = [end * setup.size("N") // sum(SEQUENCE_LENGTHS) for end in itertools.accumulate(SEQUENCE_LENGTHS)]
    start = torch.tensor([0, *ends], dtype=torch.int32, device=setup.device)
    sequence = torch.repeat_interleave(start.diff().long())
    q, k, v = (x.transpose(0, 1)[None].contiguous() for x in rows)

    def seen(b: Any, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return (j <= i) & (sequence[i] == sequence[j])

    return Case(
        (*rows, start),
        lambda: attend(q, k, v, seen=seen)[0][0].transpose(0, 1),
        lambda: flex(setup, q, k, v, None, seen),
    )


def paged(setup: Setup) -> Case:
    batch, pages, columns, slots = setup.sizes("B P C S")
    q, keys, values = setup.random("B H D"), setup.random("P S G D"), setup.random("P S G D")
    table = torch.randperm(pages, device=setup.device)[: batch * columns].view(batch, columns)
    lengths = torch.full((batch,), columns * slots, dtype=torch.int32, device=setup.device)

    def gathered() -> tuple[Tensor, Tensor, Tensor]:
        k, v = (cache[table].flatten(1, 2).transpose(1, 2).contiguous() for cache in (keys, values))
        return q[:, :, None], k, v

    inputs = (q, keys, values, table.int(), lengths)
    return Case(inputs, lambda: attend(*gathered())[0][:, :, 0], lambda: sdpa(setup, *gathered()))


def fp8(setup: Setup) -> Case:
    narrow = [x.to(torch.float8_e4m3fn) for x in operands(setup)]
    q, k, v = (x.to(torch.bfloat16) for x in narrow)
    inputs = (narrow[0], narrow[1], v.mT.contiguous().to(torch.float8_e4m3fn))
    # The op rounds its weights to three bits, and the reference does not.
    return Case(inputs, lambda: attend(q, k, v)[0], lambda: sdpa(setup, q, k, v), tolerance=0.3)


def causal_backward(setup: Setup) -> Case:
    q, k, v = operands(setup)
    seed = setup.random(*q.shape)
    out, total = attend(q, k, v, seen=is_causal)
    leaves = [x.clone().requires_grad_() for x in (q, k, v)]

    def forward() -> Work:
        return sdpa(setup, leaves[0], leaves[1], leaves[2], causal=True)

    def step() -> Work:
        work = forward()
        return lambda: torch.autograd.grad(work(), leaves, seed)

    return Case(
        (q, k, v, out.to(q.dtype), total, seed),
        lambda: attend_backward([q, k, v], out.to(q.dtype), seed, None, is_causal),
        step,
        GRADIENT_TOLERANCE,
        peer_less=forward,
    )


def attention_kl(setup: Setup) -> Case:
    inputs = [setup.random("H N D") for _ in range(4)]

    def function(q1: Tensor, k1: Tensor, q2: Tensor, k2: Tensor) -> Tensor:
        scale = q1.shape[-1] ** -0.5
        first = torch.log_softmax((q1 @ k1.mT).float() * scale, -1)
        second = torch.log_softmax((q2 @ k2.mT).float() * scale, -1)
        return (first.exp() * (first - second)).sum(-1)

    def reference() -> Tensor:
        return torch.stack([function(*(x.float() for x in head)) for head in zip(*inputs, strict=True)])

    return Case(inputs, reference, setup.inductor(function, *inputs), 2e-3)
