"""PyTorch's tensors, allocator and streams, reached through Python alone."""

from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any

import torch
from torch.autograd import forward_ad

from ._arrays import DTYPE_NAMES, HOST, Framework, View, type_of
from ._errors import ArgumentError

DTYPES: dict[str, torch.dtype] = {name: getattr(torch, dtype) for name, dtype in DTYPE_NAMES.items()}
PLAIN_CLASSES = (torch.Tensor, torch.nn.Parameter)


class _Torch(Framework):
    is_asynchronous = True

    def view(self, array: torch.Tensor) -> View:
        if array.layout != torch.strided or array.device.type not in ("cuda", "cpu", "meta"):
            raise ArgumentError(
                f"it must be a strided tensor on a CUDA device or the CPU, not {array.type()}"
            )
        array = array.resolve_neg()
        ordinal = array.get_device() if array.is_cuda else HOST
        return View(
            array.data_ptr(), type_of(array.dtype), tuple(array.shape), array.stride(), ordinal, array
        )

    def check_writable(self, array: torch.Tensor) -> None:
        if array.is_neg():
            raise ArgumentError("an output may not be a negated view")

    def mark_written(self, array: torch.Tensor) -> None:
        torch.autograd.graph.increment_version(array)

    def empty(self, shape: tuple[int, ...], name: str, like: torch.Tensor) -> torch.Tensor:
        return torch.empty(shape, dtype=DTYPES[name], device=like.device)

    def on(self, ordinal: int) -> AbstractContextManager[Any]:
        return torch.cuda.device(ordinal)

    def stream(self, ordinal: int) -> int:
        return int(torch.cuda.current_stream(ordinal).cuda_stream)


TORCH = _Torch()


def refuse_tangents(tensors: list[torch.Tensor]) -> None:
    """PyTorch would drop them without a word."""
    if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
        raise ArgumentError("Tessel's ops have no forward-mode derivatives")


def needs_dispatcher(tensors: list[torch.Tensor]) -> bool:
    """Whether PyTorch has to see this call: to record, trace or transform it."""
    return (
        (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors))
        or any(type(tensor) not in PLAIN_CLASSES or tensor.is_meta for tensor in tensors)
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._get_tracing_state() is not None
        or torch._C._are_functorch_transforms_active()
    )


def _allocate(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cuda")


@cache
def launcher_hooks() -> tuple[Any, ...]:
    """What launch.c asks of PyTorch, in the order of its Hook. These are the entries that Inductor's code uses."""
    internals: Any = torch._C
    return (
        *PLAIN_CLASSES,
        getattr(internals._dynamo.guards, "_empty_strided_cuda", _allocate),
        torch.uint8,
        internals._cuda_getDevice,
        internals._cuda_getCurrentRawStream,
        torch.is_grad_enabled,
        internals._len_torch_dispatch_stack,
        internals._is_tracing,
        partial(getattr, forward_ad, "_current_level"),
        TORCH.mark_written,
        getattr(torch.Tensor, "__dlpack_c_exchange_api__", None),
    )
