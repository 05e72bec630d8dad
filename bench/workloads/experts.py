"""Workloads of experts.tsl, at the sizes of Qwen3-30B-A3B."""

import importlib
import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.workloads.case import Case, Setup, Work, relative_error, share_that_differs, training_step

F32 = torch.float32
Function = Callable[..., Any]


def _routed(z: Tensor, top: int) -> tuple[Tensor, Tensor]:
    values, chosen = z.topk(top)
    return values.softmax(-1), chosen.int()


def _permuted(chosen: Tensor, experts: int) -> tuple[Tensor, Tensor, Tensor]:
    ordered, order = chosen.flatten().sort(stable=True)
    numbers, rows = (
        torch.arange(n, device=order.device, dtype=torch.int32) for n in (experts + 1, len(order))
    )
    start = torch.searchsorted(ordered, numbers, out_int32=True)
    return start, torch.empty_like(ordered).scatter_(0, order, rows), order.int()


def _routed_stably(z: Tensor, top: int) -> tuple[Tensor, Tensor]:
    values, chosen = z.sort(descending=True, stable=True)
    return values[:, :top].softmax(-1), chosen[:, :top].int()


def route_permute(setup: Setup) -> Case:
    z, (experts, top) = setup.random("M E", dtype=F32), setup.sizes("E K")

    def function(z: Tensor, route: Function = _routed) -> Any:
        weight, chosen = route(z, top)
        return weight, chosen, *_permuted(chosen, experts)

    def run(route: Function, permute: Function) -> Any:
        weight, chosen = route(z, Top=top)
        return weight, chosen, *permute(chosen.view(-1), E=experts)

    def error(result: Tensor, reference: Tensor) -> float:
        return (relative_error if result.is_floating_point() else share_that_differs)(result, reference)

    return Case(
        (z,),
        lambda: function(z, _routed_stably),
        {"eager": lambda: lambda: function(z), "inductor": setup.inductor(function, z)},
        1e-5,
        run=run,
        error=error,
    )


def grouped(setup: Setup) -> Case:
    """Each group is a multiple of 8 rows, as the peer's gradient needs."""
    rows, experts, depth = setup.sizes("M E K")
    counts = torch.multinomial(torch.rand(experts) + 0.3, rows // 8, True).bincount(minlength=experts) * 8
    start = F.pad(counts.cumsum(0), (1, 0)).int().to(setup.device)
    inputs, slope = [setup.random("M K"), setup.random("E N K", scale=depth**-0.5)], setup.random("M N")
    ends, trains = start[1:].clone(), setup.row.detail == "train"

    def call(function: Function, inputs: Sequence[Tensor]) -> Any:
        return training_step(function, inputs, slope) if trains else function(*inputs)

    def exact(x: Tensor, w: Tensor) -> Tensor:
        return torch.cat(
            [part @ one.T for part, one in zip(x.split(counts.tolist()), w.unbind(), strict=True)]
        )

    return Case(
        (*inputs, start),
        lambda: call(exact, [x.float() for x in inputs]),
        lambda: lambda: call(lambda x, w: torch._grouped_mm(x, w.mT, ends), inputs),
        run=(lambda op: call(lambda x, w: op(x, w, start), inputs)) if trains else None,
        error=relative_error,
    )


def _weights(setup: Setup) -> list[Tensor]:
    """The gates joined to the ups, and the downs."""
    width, hidden = setup.sizes("D N")
    return [setup.random("E", 2 * hidden, "D", scale=width**-0.5), setup.random("E D N", scale=hidden**-0.5)]


def _expert_by_expert(x: Tensor, both: Tensor, down: Tensor, chosen: Tensor, share: Tensor) -> Tensor:
    y = torch.zeros_like(x, dtype=F32)
    for expert, (first, second) in enumerate(zip(both.unbind(), down.unbind(), strict=True)):
        row, slot = (chosen == expert).nonzero(as_tuple=True)
        gate, up = F.linear(x[row].float(), first.float()).chunk(2, 1)
        y = y.index_add(0, row, share[row, slot, None] * F.linear(F.silu(gate) * up, second.float()))
    return y


def _permuted_by_hand(x: Tensor, both: Tensor, down: Tensor, chosen: Tensor, share: Tensor) -> Tensor:
    start, place, order = _permuted(chosen, len(down))
    ends = start[1:].clone()
    gate, up = torch._grouped_mm(x[order // chosen.shape[1]], both.mT, ends).chunk(2, -1)
    y: Tensor = torch._grouped_mm(F.silu(gate) * up, down.mT, ends)
    return (y[place].view(*chosen.shape, -1) * share[..., None]).sum(1).to(x.dtype)


def routed_layer(setup: Setup) -> Case:
    x, z, (both, down) = setup.random("M D"), setup.random("M E", dtype=F32), _weights(setup)
    top = setup.size("K")

    def function(x: Tensor, z: Tensor, both: Tensor, down: Tensor) -> Tensor:
        weight, chosen = _routed(z, top)
        return _permuted_by_hand(x, both, down, chosen, weight)

    def run(route: Function, layer: Function) -> Any:
        weight, chosen = route(z, Top=top)
        return layer(x, chosen, weight, *both.chunk(2, 1), down)

    inputs = x, z, both, down
    return Case(
        inputs,
        lambda: _expert_by_expert(x, both, down, *reversed(_routed_stably(z, top))),
        {"grouped_mm": lambda: lambda: function(*inputs), "inductor": setup.inductor(function, *inputs)},
        run=run,
        error=relative_error,
    )


def joined(setup: Setup) -> Case:
    """The routes are given. The forward row's bar is over Liger, so it has another peer only where that is missing."""
    share, chosen = _routed(setup.random("M E", dtype=F32), setup.size("K"))
    floats, slope = [setup.random("M D"), *_weights(setup), share.bfloat16()], setup.random("M D")
    trains = setup.row.detail == "train"

    def call(function: Function, floats: Sequence[Tensor]) -> Any:
        def of_floats(*floats: Tensor) -> Any:
            return function(*floats[:3], chosen, floats[3])

        return training_step(of_floats, floats, slope) if trains else of_floats(*floats)

    def liger() -> Work:
        layer = importlib.import_module("liger_kernel.ops.fused_moe").LigerFusedMoEFunction.apply
        return lambda: call(layer, floats)

    peers = {"liger~": liger} if importlib.util.find_spec("liger_kernel") else {}
    if trains or not peers:
        peers["grouped_mm"] = lambda: lambda: call(_permuted_by_hand, floats)
    return Case(
        (*floats[:3], chosen, floats[3]),
        lambda: call(_expert_by_expert, [x.float() for x in floats] if trains else floats),
        dict(peers),
        run=(lambda op: call(op, floats)) if trains else None,
        error=relative_error,
    )
