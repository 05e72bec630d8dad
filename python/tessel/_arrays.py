"""Views of the arrays of NumPy and of whatever speaks DLPack, and how to make more of their kind."""

import ctypes
import importlib
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from ._declarations import tsl_argument, tsl_argument_kind, tsl_tensor
from ._errors import ArgumentError
from ._native import BITS, PACKED_TYPES, TYPE_CODES, library

HOST, NOWHERE = -1, -2  # in place of a GPU's ordinal; a meta tensor is nowhere
# What NumPy, ml_dtypes, JAX, CuPy and PyTorch call each type that they have.
DTYPE_NAMES: dict[str, str] = {
    name: dtype.decode() for name, code in TYPE_CODES.items() if (dtype := library.tsl_type_dtype(code))
}
_TYPE_NAMES = {dtype: name for name, dtype in DTYPE_NAMES.items()}


def type_of(dtype: object) -> str:
    """Tessel's name for a type of any array library."""
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    if name not in _TYPE_NAMES:
        raise ArgumentError(f"Tessel has no type for {name}; it takes {', '.join(_TYPE_NAMES)}")
    return _TYPE_NAMES[name]


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides, step = [], 1
    for extent in reversed(shape):
        strides.append(step)
        step *= max(extent, 1)
    return tuple(reversed(strides))


def stored_shape(shape: Sequence[Any], name: str) -> tuple[Any, ...]:
    """Of the array that holds a tensor: one of a 4-bit type counts bytes. Extents may be symbolic."""
    return (*shape[:-1], (shape[-1] + 1) // 2) if shape and name in PACKED_TYPES else tuple(shape)


def has_spare_bits(shape: Sequence[int], name: str) -> bool:
    return name in PACKED_TYPES and (not shape or shape[-1] % 2 == 1)


@dataclass(frozen=True)
class View:
    """A tsl_tensor."""

    address: int
    type: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    ordinal: int = HOST  # of its GPU
    owner: object = None  # keeps the memory alive
    is_writable: bool = True

    def packed(self, name: str) -> "View":
        """These bytes as twice as many elements of 4 bits."""
        if self.type not in ("u8", "i8") or (self.shape and self.strides[-1] != 1 and self.shape[-1] > 1):
            raise ArgumentError(
                f"{name} travels as uint8 or int8, two to a byte along a last axis of stride 1"
            )
        if not self.shape:
            return replace(self, type=name)
        strides = (*(2 * stride for stride in self.strides[:-1]), 1)
        return replace(self, type=name, shape=(*self.shape[:-1], 2 * self.shape[-1]), strides=strides)

    def folded(self, named: int, walked: Sequence[int]) -> "View":
        """With all but its last `named` axes joined into ones of these extents, which its strides must allow."""
        count = len(self.shape) - named
        long = [axis for axis in range(count) if self.shape[axis] != 1]
        strides: list[int] = []
        for extent in reversed(walked):
            strides.insert(0, self.strides[long[-1]] if long else int(not named))
            while long and extent > 1:
                extent //= self.shape[long.pop()]
        return replace(self, shape=(*walked, *self.shape[count:]), strides=(*strides, *self.strides[count:]))

    def shortened(self, length: int | None) -> "View":
        """Without the spare half of each row's last byte, if a row is known to have this odd length."""
        is_odd = self.type in PACKED_TYPES and self.shape and length == self.shape[-1] - 1
        return replace(self, shape=(*self.shape[:-1], self.shape[-1] - 1)) if is_odd else self

    def span(self) -> tuple[int, int]:
        """The first address of its elements, and the one after their last."""
        if 0 in self.shape:
            return self.address, self.address
        reaches = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + 1
        return self.address + low * BITS[self.type] // 8, self.address + (high * BITS[self.type] + 7) // 8

    def native(self) -> tsl_tensor:
        row = ctypes.c_int64 * len(self.shape)
        kind = TYPE_CODES[self.type]
        return tsl_tensor(self.address, kind, len(self.shape), row(*self.shape), row(*self.strides))

    def layout(self) -> tuple[int, int]:
        layout = library.tsl_tensor_layout(self.native())
        return layout.inner_axis, layout.alignment


def dense_view(name: str, shape: tuple[int, ...], ordinal: int = HOST) -> View:
    """Of an output that is yet to be made."""
    stored = stored_shape(shape, name)
    view = View(0, "u8" if name in PACKED_TYPES else name, stored, dense_strides(stored), ordinal)
    return replace(view.packed(name), shape=shape) if name in PACKED_TYPES else view


# One argument of a launch. None is a scalar's default, or an output not yet made.
Value = View | int | float | None


def native_arguments(values: Sequence[Value]) -> ctypes.Array[tsl_argument]:
    arguments = (tsl_argument * len(values))()
    for argument, value in zip(arguments, values, strict=True):
        if isinstance(value, View):
            argument.kind, argument.tensor = tsl_argument_kind.TSL_ARGUMENT_TENSOR, value.native()
        elif isinstance(value, float):
            argument.kind, argument.real = tsl_argument_kind.TSL_ARGUMENT_REAL, value
        elif value is not None:
            argument.kind, argument.integer = tsl_argument_kind.TSL_ARGUMENT_INTEGER, value
    return arguments


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


_DLPACK_READ_ONLY, _DLPACK_COPIED = 1, 2
_DLPACK_TYPES = {
    (library.tsl_type_dlpack_code(code), BITS[name], 1): name for name, code in TYPE_CODES.items()
}
_DLPACK_HOSTS, _DLPACK_GPUS = (1, 3), (2, 13)
_LEGACY_STREAM = 1  # DLPack's name for stream 0
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))


def _export(array: Any, **keywords: Any) -> tuple[object, _DLTensor, bool]:
    """A capsule, its tensor, and whether writing to that changes the array."""
    try:
        capsule = array.__dlpack__(**keywords, max_version=(1, 0))  # only that can describe a read-only array
    except TypeError:
        capsule = array.__dlpack__(**keywords)
    name = _capsule_name(capsule)
    if name == b"dltensor":
        return capsule, _DLTensor.from_address(_capsule_pointer(capsule, name)), True
    managed = _DLManagedTensorVersioned.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
    return capsule, managed.tensor, not managed.flags & (_DLPACK_READ_ONLY | _DLPACK_COPIED)


class Framework:
    """An array library that speaks DLPack. Tessel knows nothing of its streams, so each call waits."""

    is_asynchronous = False

    def view(self, array: Any) -> View:
        kind, ordinal = array.__dlpack_device__()
        # The capsule is not consumed, so it releases the array when it goes.
        if kind in _DLPACK_GPUS:
            capsule, tensor, is_writable = _export(array, stream=_LEGACY_STREAM)
        elif kind in _DLPACK_HOSTS:
            (capsule, tensor, is_writable), ordinal = _export(array), HOST
        else:
            raise ArgumentError("it is neither in host memory nor on a CUDA device")
        is_pair = (tensor.bits, tensor.lanes) == (4, 2)
        name = _DLPACK_TYPES.get((tensor.code, tensor.bits, 1 if is_pair else tensor.lanes)) or type_of(
            array.dtype
        )
        shape = tuple(tensor.shape[: tensor.rank])
        strides = tuple(tensor.strides[: tensor.rank]) if tensor.strides else dense_strides(shape)
        view = View(
            (tensor.data or 0) + tensor.byte_offset, name, shape, strides, ordinal, capsule, is_writable
        )
        return replace(view, type="u8").packed(name) if is_pair else view

    def check_writable(self, array: Any) -> None:
        """Raises unless `array` may be updated, or given as an output."""
        if not self.view(array).is_writable:
            raise ArgumentError("it must be writeable, but this array is read-only")

    def wants_determinism(self) -> bool:
        """Whether the library has a switch for that, and it is on."""
        return False

    def mark_written(self, array: Any) -> None:
        """Hears that an array that the caller gave has changed."""

    def empty(self, shape: tuple[int, ...], name: str, like: Any) -> Any:
        if not hasattr(like, "__array_namespace__"):
            raise ArgumentError(f"Tessel cannot make arrays of the kind {type(like).__name__}; pass `out=`")
        namespace = like.__array_namespace__()
        make = namespace.zeros if has_spare_bits(shape, name) else namespace.empty
        return make(stored_shape(shape, name), dtype=_dtype(namespace, name), device=like.device)

    def on(self, ordinal: int) -> AbstractContextManager[Any]:
        """Makes a GPU the current one."""
        return nullcontext()

    def stream(self, ordinal: int) -> int:
        return 0


def _dtype(namespace: Any, name: str) -> Any:
    if name in PACKED_TYPES:
        return namespace.uint8
    if name == "bool":
        return getattr(namespace, "bool_", None) or namespace.bool
    if hasattr(namespace, DTYPE_NAMES[name]):
        return getattr(namespace, DTYPE_NAMES[name])
    try:
        return getattr(importlib.import_module("ml_dtypes"), DTYPE_NAMES[name])
    except ImportError:
        raise ArgumentError(f"{namespace.__name__} holds {name} only with the package ml_dtypes") from None


class _NumPy(Framework):
    def view(self, array: Any) -> View:
        if (
            "numpy.ma" in sys.modules
            and isinstance(array, sys.modules["numpy.ma"].MaskedArray)
            and array.mask.any()
        ):
            raise ArgumentError(
                "Tessel would ignore its mask; pass `.filled(value)`, or the mask as an input"
            )
        if not _is_plain(array):
            array = array.astype(array.dtype.newbyteorder("="), order="C")
        array = sys.modules["numpy"].asarray(array)
        strides = tuple(stride // array.itemsize for stride in array.strides)
        return View(array.ctypes.data, type_of(array.dtype), array.shape, strides, HOST, array)

    def check_writable(self, array: Any) -> None:
        if not array.flags.writeable or not _is_plain(array):
            raise ArgumentError("it must be writeable, aligned and in the machine's byte order")

    def empty(self, shape: tuple[int, ...], name: str, like: Any) -> Any:
        numpy = sys.modules["numpy"]
        make = numpy.zeros if has_spare_bits(shape, name) else numpy.empty
        return make(stored_shape(shape, name), _dtype(numpy, name))


def _is_plain(array: Any) -> bool:
    return bool(array.dtype.isnative and array.flags.aligned)


class _CuPy(Framework):
    is_asynchronous = True

    def empty(self, shape: tuple[int, ...], name: str, like: Any) -> Any:
        cupy = sys.modules["cupy"]
        make = cupy.zeros if has_spare_bits(shape, name) else cupy.empty
        return make(stored_shape(shape, name), _dtype(cupy, name))

    def view(self, array: Any) -> View:
        """Not by DLPack, through which CuPy gives wrong strides for a reversed view."""
        if any(
            stride % array.itemsize
            for stride, extent in zip(array.strides, array.shape, strict=True)
            if extent > 1
        ):
            raise ArgumentError("its strides must be whole numbers of elements")
        if not array.dtype.isnative:
            raise ArgumentError("it must be in the machine's byte order")
        strides = tuple(stride // array.itemsize for stride in array.strides)
        return View(array.data.ptr, type_of(array.dtype), array.shape, strides, array.device.id, array)

    def on(self, ordinal: int) -> AbstractContextManager[Any]:
        cuda = sys.modules["cupy"].cuda
        # Setting a device, even the current one, puts its primary context in place of the caller's.
        device: AbstractContextManager[Any] = (
            nullcontext() if cuda.runtime.getDevice() == ordinal else cuda.Device(ordinal)
        )
        return device

    def stream(self, ordinal: int) -> int:
        return int(sys.modules["cupy"].cuda.get_current_stream().ptr)


class _Jax(Framework):
    def view(self, array: Any) -> View:
        if isinstance(array, sys.modules["jax"].core.Tracer):
            raise ArgumentError("it is a JAX tracer; call Tessel outside jax.jit, jax.grad and jax.vmap")
        return super().view(array.block_until_ready())

    def check_writable(self, array: Any) -> None:
        raise ArgumentError("JAX arrays are immutable, so they cannot be updated or given as outputs")


_FRAMEWORKS = (
    ("numpy", ("ndarray", "generic"), _NumPy()),
    ("cupy", ("ndarray",), _CuPy()),
    ("jax", ("Array",), _Jax()),
)
_ANY_OTHER = Framework()


def framework_of(array: object) -> Framework | None:
    """Imports no array library: one that is not loaded has made no array."""
    if "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor):
        from ._torch_arrays import TORCH

        return TORCH
    for module, classes, framework in _FRAMEWORKS:
        if module in sys.modules and isinstance(
            array, tuple(getattr(sys.modules[module], c) for c in classes)
        ):
            return framework
    return _ANY_OTHER if hasattr(array, "__dlpack__") else None
