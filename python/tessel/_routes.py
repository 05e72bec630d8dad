"""Describes a call that has run to launch.c, which then serves those like it without Python."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from ._arrays import Value, View
from ._binding import SETTING, Call
from ._devices import Device
from ._native import PACKED_TYPES, SCALAR, TYPES, launcher, library
from ._signature import Signature
from ._variants import NEAR, Layouts, Variant

Form = tuple[tuple[Any, ...], dict[str, Any]]  # a call's positional and keyword arguments
_MOST_ROUTES = 32

# Returns the outputs, or None, with nothing queued, if no route takes the call or anything is wrong with it.
try_launch: Callable[[list[object], tuple[Any, ...], dict[str, Any]], Any] = (
    launcher.try_launch if launcher else lambda routes, inputs, keywords: None
)
_ENTRIES = ("module_output_shapes", "module_workspace_size", "module_launch", "tensor_layout")


class Routes(list[object]):
    """Newest first. A call that the extension declines for a reason of its own must not add its route twice."""

    def __init__(self) -> None:
        self.descriptions: list[tuple[Any, ...]] = []

    def forget(self) -> None:
        self.descriptions, self[:] = [], []


def describe(signature: Signature, values: Sequence[Value]) -> tuple[dict[str, int], Layouts]:
    """What decides which module suits a call."""
    sizes = signature.solve([value.shape if isinstance(value, View) else () for value in values])
    return sizes, tuple(value.layout() for value in values if isinstance(value, View))


@cache
def _hooks() -> tuple[Any, ...]:
    from ._torch_arrays import launcher_hooks

    entries = tuple(ctypes.cast(getattr(library, "tsl_" + name), ctypes.c_void_p).value for name in _ENTRIES)
    return entries, launcher_hooks()


def _bounds(signature: Signature, variant: Variant, sizes: dict[str, int]) -> tuple[tuple[int, ...], ...]:
    """For each size, the parameter and axis that it is read from, and the extents that are near enough."""
    bounds = []
    for name, (parameter, axis) in signature.origins.items():
        ends = variant.reach(name)
        extents = sorted(signature.shape(parameter, {**sizes, name: end})[axis] for end in ends)
        bounds.append((parameter, axis, *extents))
    return tuple(bounds)


def add(
    routes: Routes,
    form: Form,
    call: Call,
    signature: Signature,
    values: Sequence[Value],
    variant: Variant,
    device: Device,
    is_pinned: bool,
    is_deterministic: bool = False,
) -> None:
    """A variant that is pinned serves all sizes, and any other only those near its own.

    The route holds only while PyTorch's switch stays as `is_deterministic` says.
    """
    from ._torch_arrays import DTYPES

    sizes, layouts = describe(signature, values)
    if launcher is None or variant.distance(sizes, layouts) > NEAR:
        return
    inputs, keywords = form
    given = [*inputs, *keywords.values()]
    parameters = []
    for parameter, argument, value, name in zip(
        call.declaration.parameters, call.arguments, values, signature.types, strict=True
    ):
        is_tensor = parameter.role != SCALAR
        dtype = None if not is_tensor else DTYPES[name] if argument is None else argument.dtype
        layout = value.layout() if isinstance(value, View) else (0, 0)
        parameters.append(
            (dtype, TYPES.index(name), name in PACKED_TYPES, is_tensor and argument is None, *layout)
        )
    description = (
        *_hooks(),
        variant.module,
        device.handle,
        next(value.ordinal for value in values if isinstance(value, View)),
        library.tsl_module_uses_workspace(variant.module),
        is_deterministic,
        len(call.inputs),
        tuple(keywords),
        tuple(
            (slot, value if slot == SETTING else None) for slot, value in zip(call.slots, given, strict=True)
        ),
        tuple(parameters),
        () if is_pinned else _bounds(signature, variant, sizes),
    )
    if description not in routes.descriptions and (route := launcher.make_route(*description)) is not None:
        routes.descriptions = [description, *routes.descriptions[: _MOST_ROUTES - 1]]
        routes[:] = [route, *routes[: _MOST_ROUTES - 1]]
