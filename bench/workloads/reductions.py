"""Workloads of reductions.tsl, most beside the same mathematics under torch.compile."""

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.workloads.case import Case, Setup


def margins(setup: Setup) -> Case:
    return setup.formula(lambda x: (x.float().sum(1), x.float().sum(0)), setup.random("M N"))


def masked_with_sums(setup: Setup) -> Case:
    def function(seed: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        y = torch.where(x > 0, seed, 0)
        return y, y.float().sum(0)

    return setup.formula(function, setup.random("M N"), setup.random("M N"))


def linear_with_squares(setup: Setup) -> Case:
    def function(x: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
        y = x @ w.T
        return y, y.float().square().sum(1)

    return setup.formula(function, setup.random("M K"), setup.random("N K"))


def best_matches(setup: Setup) -> Case:
    def function(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        scores = a @ b.T
        return scores.amax(1).float(), scores.amax(0).float()

    return setup.formula(function, setup.random("M K"), setup.random("N K"))


def _segments(setup: Setup) -> tuple[Tensor, Tensor]:
    """The starts, and the segment of each entry.

    None is empty. If they are skewed, the k-th longest has about 1/k of the longest's entries.
    """
    count, entries = setup.sizes("M Z")
    ranks = (torch.randperm(count, device=setup.device) + 1).double()
    shares = (ranks.reciprocal() if setup.row.detail == "skewed" else torch.ones_like(ranks)).cumsum(0)
    beyond_one = F.pad((shares / shares[-1] * (entries - count)).round().long(), (1, 0))
    start = beyond_one + torch.arange(count + 1, device=setup.device)
    return start.int(), torch.repeat_interleave(start.diff())


def _logsumexp(x: Tensor, segment: Tensor, count: int) -> Tensor:
    top = x.new_full((count,), -torch.inf).scatter_reduce(0, segment, x, "amax")
    return top + x.new_zeros(count).index_add(0, segment, (x - top[segment]).exp()).log()


def segment_logsumexp(setup: Setup) -> Case:
    (start, segment), count = _segments(setup), setup.size("M")
    case = setup.formula(lambda x: _logsumexp(x, segment, count), setup.random("Z", dtype=torch.float32))
    case.inputs = (start, *case.inputs)
    return case


def graph_attention(setup: Setup) -> Case:
    (start, segment), count = _segments(setup), setup.size("M")
    other = setup.integers(*setup.sizes("M Z"), dtype=torch.int32)

    def function(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        scores = (q[segment].float() * k[other]).sum(1) * q.shape[1] ** -0.5
        weights = (scores - _logsumexp(scores, segment, count)[segment]).exp()
        output: Tensor = weights.new_zeros(q.shape).index_add(0, segment, weights[:, None] * v[other])
        return output.to(q.dtype)

    case = setup.formula(function, *(setup.random("M D") for _ in range(3)))
    case.inputs = (start, other, *case.inputs)
    return case


def histogram(setup: Setup) -> Case:
    """Unlike bincount, histc does not wait for the GPU, and so can be replayed from a graph."""
    bins = setup.size("V")
    x = setup.integers(*setup.sizes("V N"), dtype=torch.int32)
    return Case((x,), lambda: x.bincount(minlength=bins), lambda: lambda: x.histc(bins, 0, bins), 0)
