"""Describes a call that has run to the extension, which then serves those like it without Python."""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from ._arrays import Value, View
from ._binding import SETTING, Call
from ._devices import Device
from ._native import PACKED_TYPES, SCALAR, TYPE_CODES, launcher, library
from ._routes import Form, Routes, describe
from ._signature import Signature
from ._torch_arrays import DTYPES, Hooks, launcher_hooks
from ._variants import FULL_ALIGNMENT, NEAR, Layouts, Variant

_MOST_ROUTES = 32

# route.c reads the fields of these by name, once, when a route is made.


class Entries(NamedTuple):
    """The addresses of libtessel's functions, which the extension does not link."""

    tsl_module_leading_axes: int
    tsl_module_output_shapes: int
    tsl_module_workspace_size: int
    tsl_module_launch: int
    tsl_list_workspace_size: int
    tsl_list_launch: int
    tsl_tensor_layout: int


class Slot(NamedTuple):
    """One argument as the caller gives it."""

    parameter: int  # or SETTING or OUT
    setting: object  # the value that a setting must have


class Parameter(NamedTuple):
    dtype: object  # None for a scalar
    type: int
    is_packed: bool
    is_made_here: bool
    named_axes: int  # those after its leading ones, or -1 if it has none
    inner_axis: int
    least_alignment: int
    most_alignment: int


class Bound(NamedTuple):
    """The extents of one axis that are near enough, ends included. Axes are counted as the module has them."""

    parameter: int
    axis: int
    low: int
    high: int


class Route(NamedTuple):
    entries: Entries
    hooks: Hooks
    module: int
    device: int
    ordinal: int
    uses_workspace: bool
    is_deterministic: bool
    leading_axes: int  # of the module
    list_items: int  # the fewest that a list must have
    input_count: int
    results: tuple[int, ...]  # the parameters to return
    keywords: tuple[str, ...]
    slots: tuple[Slot, ...]
    parameters: tuple[Parameter, ...]
    bounds: tuple[Bound, ...]


@cache
def _entries() -> Entries:
    return Entries(
        *(ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0 for name in Entries._fields)
    )


def _bounds(signature: Signature, variant: Variant, sizes: dict[str, int]) -> tuple[Bound, ...]:
    """One for each size, on the axis that it is read from."""
    bounds = []
    for name, (parameter, axis) in signature.origins.items():
        ends = variant.reach(name)
        extents = sorted(signature.shape(parameter, {**sizes, name: end})[axis] for end in ends)
        bounds.append(Bound(parameter, axis, *extents))
    return tuple(bounds)


def _parameters(
    call: Call, signature: Signature, alignments: Sequence[tuple[int, int, int]]
) -> tuple[Parameter, ...]:
    """`alignments` has the inner axis, the least alignment and the most for each tensor."""
    parameters, layouts = [], iter(alignments)
    for i, (parameter, argument) in enumerate(zip(call.declaration.parameters, call.arguments, strict=True)):
        name, leading, is_tensor = signature.types[i], signature.leading_axes[i], parameter.role != SCALAR
        dtype = None if not is_tensor else DTYPES[name] if argument is None else argument.dtype
        is_packed, is_made_here = name in PACKED_TYPES, is_tensor and argument is None
        named_axes = len(signature.axes[i]) - leading if leading else -1
        layout = next(layouts) if is_tensor else (0, 0, 0)
        parameters.append(Parameter(dtype, TYPE_CODES[name], is_packed, is_made_here, named_axes, *layout))
    return tuple(parameters)


def _alignments(
    layouts: Layouts, signature: Signature, call: Call, is_item: bool
) -> list[tuple[int, int, int]]:
    """An item of a list need only be on the same side of full alignment, unless it is a single value."""
    ranks = [
        len(axes)
        for axes, each in zip(signature.axes, call.declaration.parameters, strict=True)
        if each.role != SCALAR
    ]
    return [
        (inner, alignment, alignment)
        if not is_item or (rank and alignment == FULL_ALIGNMENT)
        else (inner, 0, FULL_ALIGNMENT - bool(rank))
        for (inner, alignment), rank in zip(layouts, ranks, strict=True)
    ]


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
    list_items: int = 0,
) -> None:
    """A variant that is pinned serves all sizes, and any other only those near its own.

    The route holds only while PyTorch's switch stays as `is_deterministic` says. With `list_items`, `call` is one
    item of a call with lists, which `form` is the form of.
    """
    sizes, layouts = describe(signature, values)
    if launcher is None or (not list_items and variant.distance(sizes, layouts) > NEAR):
        return
    inputs, keywords = form
    given = [*inputs, *keywords.values()]
    description = Route(
        entries=_entries(),
        hooks=launcher_hooks(),
        module=variant.module,
        device=device.handle,
        ordinal=next(value.ordinal for value in values if isinstance(value, View)),
        uses_workspace=library.tsl_module_uses_workspace(variant.module),
        is_deterministic=is_deterministic,
        leading_axes=max(signature.leading_axes),
        list_items=list_items,
        input_count=len(call.inputs),
        results=call.declaration.results,
        keywords=tuple(keywords),
        slots=tuple(
            Slot(slot, value if slot == SETTING else None)
            for slot, value in zip(call.slots, given, strict=True)
        ),
        parameters=_parameters(call, signature, _alignments(layouts, signature, call, list_items > 0)),
        bounds=() if is_pinned else _bounds(signature, variant, sizes),
    )
    if description not in routes.descriptions and (route := launcher.make_route(description)) is not None:
        routes.descriptions = [description, *routes.descriptions[: _MOST_ROUTES - 1]]
        routes[:] = [route, *routes[: _MOST_ROUTES - 1]]
