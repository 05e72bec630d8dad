"""What a workload is made from, and how its results are judged."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from bench.workloads.table import Row

Work = Callable[[], Any]
TYPES = {
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "f32": torch.float32,
    "f8e4m3": torch.float8_e4m3fn,
    "i8": torch.int8,
}
# In the units of `error_of`: a few roundings of a bf16, and a long sum in f32.
BF16_TOLERANCE, F32_TOLERANCE = 0.02, 1e-4


def as_tuple(outputs: Any) -> tuple[Tensor, ...]:
    """The tensors of lists and tuples, however they nest."""
    if isinstance(outputs, tuple | list):
        return tuple(tensor for item in outputs for tensor in as_tuple(item))
    return (outputs,)


def error_of(result: Tensor, reference: Tensor) -> float:
    """The worst difference, relative to the element's size plus that of a typical one in its row or tensor.

    Errors of rounding peak at several times their root mean square. That is counted four times, so that a
    small error in every element is caught too.
    """
    if result.shape != reference.shape:
        return math.inf
    width = result.shape[-1] if result.dim() else 1
    result, reference = result.reshape(-1, width), reference.reshape(-1, width)
    step = max(2**25 // width, 1)
    wide = torch.float32 if reference.dtype == torch.float32 else torch.float64
    squares = sum(part.to(wide).square().sum() for part in reference.split(step))
    typical = torch.as_tensor(squares / reference.numel()).sqrt().clamp_min(1e-30)
    worst, total = [], []
    for got, wanted in zip(result.split(step), reference.split(step), strict=True):
        wanted = wanted.to(wide)
        scale = wanted.abs() + wanted.square().mean(1, keepdim=True).sqrt().maximum(typical)
        errors = (got.to(wide) - wanted).abs_().div_(scale)
        worst.append(errors.max())
        total.append(errors.square_().sum())
    error = float(torch.stack(worst).max().maximum(4 * (torch.stack(total).sum() / result.numel()).sqrt()))
    return math.inf if math.isnan(error) else error


def relative_error(result: Tensor, reference: Tensor) -> float:
    """The root mean square of the differences, over that of the reference: for long chains of roundings."""
    if result.shape != reference.shape:
        return math.inf
    error = float((result.double() - reference.double()).norm() / reference.double().norm())
    return math.inf if math.isnan(error) else error


def share_that_differs(result: Tensor, reference: Tensor) -> float:
    return int((result != reference).sum()) / result.numel() if result.shape == reference.shape else math.inf


def training_step(function: Callable[..., Tensor], inputs: Sequence[Tensor], slope: Tensor) -> list[Tensor]:
    """The output, and then the gradient of each input."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    output = function(*leaves)
    return [output.detach(), *torch.autograd.grad(output, leaves, slope.to(output.dtype))]


@dataclass
class Case:
    inputs: Sequence[Tensor]
    reference: Work  # the outputs, from PyTorch in higher precision
    # Called only if the peer is timed, since it may compile. Of several, by name, the fastest counts.
    # A name that ends in ~ is that of a peer which waits for the GPU, and so cannot be replayed from a graph.
    peer: Callable[[], Work] | dict[str, Callable[[], Work]] | None
    tolerance: float = BF16_TOLERANCE
    peer_less: Callable[[], Work] | None = None  # work whose time is taken off the peer's
    run: Callable[..., Any] | None = None  # given the row's ops, if there is more to do than call one
    compared: Callable[[Any], Any] = lambda outputs: outputs  # what of the outputs the reference gives
    updated: Sequence[Tensor] = ()  # the inputs that a call changes
    error: Callable[[Tensor, Tensor], float] = error_of


class Setup:
    """A row's sizes and peer, and seeded data for it."""

    def __init__(self, row: Row, device: str, arch: str | None) -> None:
        self.row, self.device, self.arch = row, device, arch
        self.peer = row.peer
        self._sizes = {
            **row.sizes,
            **{name: int(value) for name, value in row.fixed.items() if value.isdigit()},
        }
        torch.manual_seed(0)

    def sizes(self, names: str) -> list[int]:
        return [self._sizes[name] for name in names.split()]

    def size(self, name: str, otherwise: str | None = None) -> int:
        return self._sizes[name if name in self._sizes or otherwise is None else otherwise]

    def random(self, *shape: int | str, dtype: torch.dtype | None = None, scale: float = 1.0) -> Tensor:
        """Each axis is a number, or names of sizes. The default type is bf16, unless the row is for f16."""
        dtype = dtype or (torch.float16 if self.row.fixed.get("T") == "f16" else torch.bfloat16)
        extents = [n for axis in shape for n in (self.sizes(axis) if isinstance(axis, str) else [axis])]
        if dtype == torch.int8:
            return torch.randint(-127, 128, extents, device=self.device, dtype=dtype)
        return torch.randn(extents, device=self.device).mul_(scale).to(dtype)

    def integers(self, bound: int, *shape: int, dtype: torch.dtype = torch.int64) -> Tensor:
        return torch.randint(bound, shape, device=self.device, dtype=dtype)

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        mode = "max-autotune-no-cudagraphs" if "autotuned" in self.row.peer else None
        return torch.compile(function, dynamic=False, mode=mode)

    def inductor(self, function: Callable[..., Any], *inputs: Tensor) -> Callable[[], Work]:
        def make() -> Work:
            fast = self.compiled(function)
            return lambda: fast(*inputs)

        return make

    def formula(self, function: Callable[..., Any], *inputs: Tensor) -> Case:
        """A case whose peer is `function` compiled, and whose reference is `function` in wider floats."""
        is_single = inputs[0].dtype == torch.float32
        wide = torch.float64 if is_single else torch.float32
        return Case(
            inputs,
            lambda: function(*(x.to(wide) if x.is_floating_point() else x for x in inputs)),
            self.inductor(function, *inputs),
            F32_TOLERANCE if is_single else BF16_TOLERANCE,
        )
