"""PyTorch's tensors, allocator and streams, reached through Python alone."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

from ._arrays import DTYPE_NAMES, HOST, NOWHERE, Framework, View, has_spare_bits, stored_shape, type_of
from ._binding import Call
from ._errors import ArgumentError
from ._native import PACKED_TYPES

DTYPES: dict[str, torch.dtype] = dict.fromkeys(PACKED_TYPES, torch.uint8) | {
    name: getattr(torch, dtype) for name, dtype in DTYPE_NAMES.items() if hasattr(torch, dtype)
}
# A code of 4 bits or a power of two is too coarse to carry a gradient.
DIFFERENTIABLE = frozenset(
    dtype
    for name, dtype in DTYPES.items()
    if dtype.is_floating_point and name not in (*PACKED_TYPES, "f8e8m0")
)
PLAIN_CLASSES = (torch.Tensor, torch.nn.Parameter)


class _Torch(Framework):
    is_asynchronous = True

    def view(self, array: torch.Tensor) -> View:
        _refuse_odd_layout(array)
        if array.device.type not in ("cuda", "cpu", "meta"):
            raise ArgumentError(f"it must be on a CUDA device or the CPU, not on {array.device}")
        if array._is_zerotensor():
            array = torch.zeros(array.shape, dtype=array.dtype, device=array.device)
        array = array.resolve_neg()
        ordinal = array.get_device() if array.is_cuda else NOWHERE if array.is_meta else HOST
        view = View(
            array.data_ptr(), type_of(array.dtype), tuple(array.shape), array.stride(), ordinal, array
        )
        if view.type in PACKED_TYPES:
            view = replace(view, type="u8").packed(view.type)
        if ordinal != NOWHERE and array.numel():
            storage = array.untyped_storage()
            if (
                view.address == array.storage_offset() * array.element_size()
                or view.span()[1] > storage.data_ptr() + storage.nbytes()
            ):
                raise ArgumentError(
                    "it has no memory for its elements: its storage was freed, or it only wraps a tensor"
                )
        return view

    def check_writable(self, array: torch.Tensor) -> None:
        if array.is_neg() or array._is_zerotensor():
            raise ArgumentError("it is written, so it may not be a negated view or a ZeroTensor")

    def wants_determinism(self) -> bool:
        return torch.are_deterministic_algorithms_enabled()

    def mark_written(self, array: torch.Tensor) -> None:
        torch.autograd.graph.increment_version(array)

    def empty(self, shape: tuple[int, ...], name: str, like: torch.Tensor) -> torch.Tensor:
        if has_spare_bits(shape, name):
            return torch.zeros(stored_shape(shape, name), dtype=torch.uint8, device=like.device).view(
                DTYPES[name]
            )
        return torch.empty(stored_shape(shape, name), dtype=DTYPES[name], device=like.device)

    def on(self, ordinal: int) -> AbstractContextManager[Any]:
        return torch.cuda.device(ordinal)

    def stream(self, ordinal: int) -> int:
        return int(torch.cuda.current_stream(ordinal).cuda_stream)


TORCH = _Torch()


def _refuse_odd_layout(tensor: torch.Tensor) -> None:
    if tensor.layout != torch.strided or tensor.is_nested:
        raise ArgumentError(
            f"it must be a strided tensor, not {'nested' if tensor.is_nested else tensor.layout}"
        )


def check_tensors(call: Call) -> None:
    """Refuses what the dispatcher would drop without a word, or fail on with a word that does not help."""
    for parameter, tensor in call.arrays():
        try:
            _refuse_odd_layout(tensor)
        except ArgumentError as error:
            raise ArgumentError(f"{parameter.name}: {error}") from None
        if forward_ad.unpack_dual(tensor).tangent is not None:
            raise ArgumentError("Tessel's ops have no forward-mode derivatives")
    check_one_device([(parameter.name, tensor) for parameter, tensor in call.arrays()])


def check_one_device(tensors: Sequence[tuple[str, torch.Tensor]]) -> None:
    for name, tensor in tensors:
        if tensor.device != tensors[0][1].device:
            first = f"{tensors[0][0]} on {_place(tensors[0][1].device)}"
            raise ArgumentError(
                f"all tensors must be on one device, but there is {first} and {name} on {_place(tensor.device)}"
            )


def _place(device: torch.device) -> str:
    return {"cpu": "the CPU", "cuda": f"GPU {device.index}"}.get(device.type, f"the {device.type} device")


def is_recorded(tensors: list[torch.Tensor]) -> bool:
    """Whether autograd records a call on these."""
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def is_protected_leaf(tensor: torch.Tensor) -> bool:
    """Whether it is a leaf that requires a gradient, or a view of one. Autograd refuses to have it written."""
    return tensor.requires_grad and (tensor if tensor._base is None else tensor._base).is_leaf


def needs_dispatcher(tensors: list[torch.Tensor]) -> bool:
    """Whether PyTorch has to see this call: to record, trace or transform it."""
    return (
        is_recorded(tensors)
        or any(type(tensor) not in PLAIN_CLASSES or tensor.is_meta for tensor in tensors)
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._get_tracing_state() is not None
        or torch._C._are_functorch_transforms_active()
    )


def _allocate(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cuda")


def _mark_all_written(tensors: Sequence[torch.Tensor]) -> None:
    try:
        torch.autograd.graph.increment_version(tensors)
    except TypeError:  # older versions take one at a time
        for tensor in tensors:
            TORCH.mark_written(tensor)


class Hooks(NamedTuple):
    """What the extension asks of PyTorch."""

    tensor_class: type
    parameter_class: type
    allocate: Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], torch.Tensor]  # on the current device
    byte_type: torch.dtype
    current_device: Callable[[], int]
    current_stream: Callable[[int], int]
    records_gradients: Callable[[], bool]
    dispatch_modes: Callable[[], int]
    is_tracing: Callable[[], bool]
    tangent_level: Callable[[], int]  # -1 outside forward-mode differentiation
    mark_written: Callable[[torch.Tensor], None]
    mark_all_written: Callable[[Sequence[torch.Tensor]], None]
    is_deterministic: Callable[[], bool]
    exchange: object  # the capsule of DLPack's exchange functions, or None before PyTorch had them


@cache
def launcher_hooks() -> Hooks:
    """These are the entries that Inductor's code uses."""
    internals: Any = torch._C
    return Hooks(
        tensor_class=torch.Tensor,
        parameter_class=torch.nn.Parameter,
        allocate=getattr(internals._dynamo.guards, "_empty_strided_cuda", _allocate),
        byte_type=torch.uint8,
        current_device=internals._cuda_getDevice,
        current_stream=internals._cuda_getCurrentRawStream,
        records_gradients=torch.is_grad_enabled,
        dispatch_modes=internals._len_torch_dispatch_stack,
        is_tracing=internals._is_tracing,
        tangent_level=partial(getattr, forward_ad, "_current_level"),
        mark_written=TORCH.mark_written,
        mark_all_written=_mark_all_written,
        is_deterministic=internals._get_deterministic_algorithms,
        exchange=getattr(torch.Tensor, "__dlpack_c_exchange_api__", None),
    )
