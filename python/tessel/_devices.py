"""GPUs and simulators, opened on first use and kept."""

import ctypes
import math
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from typing import Any

from ._arrays import HOST, Framework, Value, View, native_arguments, stored_shape
from ._declarations import tsl_item
from ._errors import ArgumentError, DeviceError, NoDeviceError
from ._native import BITS, PACKED_TYPES, call, create, library
from ._options import DEVICES, Request

_ALIGNMENT = 256

# One module, or one for each item of a list. The values of the items then follow each other.
Modules = int | tuple[int, ...]


def _native_items(modules: tuple[int, ...], values: Sequence[Value]) -> ctypes.Array[tsl_item]:
    count, items = len(values) // len(modules), (tsl_item * len(modules))()
    for i, item in enumerate(items):
        item.module, item.arguments, item.count = (
            modules[i],
            native_arguments(values[i * count : (i + 1) * count]),
            count,
        )
    return items


def check_items(modules: tuple[int, ...], values: Sequence[Value]) -> None:
    call(library.tsl_list_check, _native_items(modules, values), len(modules))


class Device:
    def __init__(self, handle: int) -> None:
        self.handle = handle
        info = library.tsl_device_get_info(handle).contents
        if info.arch is None:
            raise DeviceError(
                f"Tessel needs compute capability 8.0 or later, which the {info.name.decode()} lacks"
            )
        self.arch: str = info.arch.decode()
        card = library.tsl_card_of(info)
        self.card: str | None = card and card.decode()

    def run(
        self,
        framework: Framework,
        ordinal: int,
        module: Modules,
        values: Sequence[Value],
        written: Sequence[int],
        like: Any,
    ) -> None:
        """Launches in the way that suits arrays such as `like`."""
        if ordinal == HOST:
            self.launch_from_host(module, values, written)
        elif not framework.is_asynchronous:
            self.launch_and_wait(module, values)
        else:
            with framework.on(ordinal):
                # The framework's allocator gives the workspace out again only to later work on this stream.
                size = self.workspace_size(module, values)
                workspace = framework.view(framework.empty((size,), "u8", like)) if size else None
                self.launch(
                    module, values, workspace.address if workspace else 0, size, framework.stream(ordinal)
                )

    def _work(self, module: Modules, values: Sequence[Value]) -> tuple[Any, ...]:
        """The first arguments of a launch, and of a query of its workspace."""
        if isinstance(module, tuple):
            return _native_items(module, values), len(module), self.handle
        return module, self.handle, native_arguments(values), len(values)

    def workspace_size(self, module: Modules, values: Sequence[Value]) -> int:
        size = ctypes.c_size_t()
        query = (
            library.tsl_list_workspace_size
            if isinstance(module, tuple)
            else library.tsl_module_workspace_size
        )
        call(query, *self._work(module, values), size)
        return size.value

    def launch(
        self, module: Modules, values: Sequence[Value], workspace: int, size: int, stream: int
    ) -> None:
        launch = library.tsl_list_launch if isinstance(module, tuple) else library.tsl_module_launch
        call(launch, *self._work(module, values), workspace, size, stream)

    def synchronize(self) -> None:
        call(library.tsl_device_synchronize, self.handle)

    def allocate(self, size: int, lifetime: ExitStack) -> int:
        address = create(library.tsl_device_allocate, self.handle, size)
        lifetime.callback(library.tsl_device_free, self.handle, address, None)
        return address

    def launch_and_wait(self, module: Modules, values: Sequence[Value]) -> None:
        with ExitStack() as lifetime:
            size = self.workspace_size(module, values)
            self.launch(module, values, self.allocate(size, lifetime), size, 0)
            self.synchronize()

    def launch_from_host(self, module: Modules, values: Sequence[Value], written: Sequence[int]) -> None:
        """Mirrors the arguments' memory on the device, with their strides, alignment and overlaps."""
        with ExitStack() as lifetime:
            shifts = {}
            for low, high, members in _regions(values):
                start = self.allocate(high - low + low % _ALIGNMENT, lifetime) + low % _ALIGNMENT
                call(library.tsl_device_write, self.handle, start, low, high - low)
                shifts.update(dict.fromkeys(members, start - low))
            mirrors = [
                replace(value, address=value.address + shifts[i] if i in shifts else 0)
                if isinstance(value, View)
                else value
                for i, value in enumerate(values)
            ]
            self.launch_and_wait(module, mirrors)
            for i in written:
                if i in shifts and isinstance(value := values[i], View):
                    self._read_back(value, shifts[i])

    def _read_back(self, view: View, shift: int) -> None:
        """Leaves the gaps between the elements alone: another thread may be writing there."""
        if view.type in PACKED_TYPES:  # the spare half of a byte is as it was sent
            strides = [*(stride // 2 for stride in view.strides[:-1]), 1][: len(view.shape)]
            view = replace(view, type="u8", shape=stored_shape(view.shape, view.type), strides=tuple(strides))
        (low, high), width = view.span(), BITS[view.type] // 8
        if high - low == math.prod(view.shape) * width:
            return call(library.tsl_device_read, self.handle, low, low + shift, high - low)
        import numpy

        copy, original = (
            ctypes.create_string_buffer(high - low),
            (ctypes.c_char * (high - low)).from_address(low),
        )
        call(library.tsl_device_read, self.handle, copy, low + shift, high - low)
        strides = [stride * width for stride in view.strides]
        source, target = (
            numpy.ndarray(view.shape, f"u{width}", memoryview(memory), view.address - low, strides)
            for memory in (copy, original)
        )
        target[...] = source


def _regions(values: Sequence[Value]) -> list[tuple[int, int, list[int]]]:
    """Disjoint runs of memory that cover the views, each with the positions of those in it."""
    regions: list[tuple[int, int, list[int]]] = []
    for (low, high), i in sorted(
        (value.span(), i) for i, value in enumerate(values) if isinstance(value, View)
    ):
        if low == high:
            continue
        if regions and low < regions[-1][1]:
            start, end, members = regions.pop()
            regions.append((start, max(end, high), [*members, i]))
        else:
            regions.append((low, high, [i]))
    return regions


@cache
def gpu(ordinal: int) -> Device:
    return Device(create(library.tsl_device_open_gpu_in_context, ordinal))


@cache
def simulator(arch: str | None) -> Device:
    return Device(create(library.tsl_device_open_simulator, arch and arch.encode()))


# A child could inherit a simulator in the middle of another thread's launch.
os.register_at_fork(after_in_child=simulator.cache_clear)


@cache
def _has_gpu() -> bool:
    try:
        gpu(0)
    except NoDeviceError:
        return False
    except DeviceError as error:
        raise DeviceError(
            f'{error}\nnote: device="sim", or TESSEL_DEVICE=sim, runs on the simulator instead'
        ) from None
    return True


def device_for_host_arrays(request: Request) -> Device | None:
    """None is the reference evaluator."""
    choice = request.device or os.environ.get("TESSEL_DEVICE") or ("gpu" if _has_gpu() else "sim")
    if choice not in DEVICES:
        raise ArgumentError(f"TESSEL_DEVICE must be one of {', '.join(DEVICES)}, not {choice!r}")
    if choice == "ref":
        return None
    return gpu(0) if choice == "gpu" else simulator(request.arch)
