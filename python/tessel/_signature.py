"""An op's types and shapes once its settings are chosen."""

import math
import re
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from ._arrays import Value, View, native_arguments
from ._declarations import tsl_shape
from ._native import OUTPUT, PACKED_TYPES, TYPE_NAMES, UPDATED, call, library
from ._options import Request
from ._source import Source, listed

_BUILT_IN: dict[str, Any] = {
    "abs": abs,
    "sign": lambda x: (x > 0) - (x < 0),
    "clamp": lambda x, low, high: min(max(x, low), high),
    "where": lambda condition, then, otherwise: then if condition else otherwise,
    "max": max,
    "min": min,
    "true": True,
    "false": False,
}


@cache
def _extent_function(text: str) -> Callable[[Mapping[str, Any]], Any]:
    """Sizes are combined as in Python, so an axis as the compiler prints it needs only its names looked up."""

    def look_up(match: re.Match[str]) -> str:
        return match[0] if match[0] in ("and", "or", "not") else f"names[{match[0]!r}]"

    code = compile(re.sub(r"\b[A-Za-z_]\w*", look_up, text), "<axis>", "eval")
    return lambda sizes: eval(code, {"__builtins__": {}}, {"names": {**_BUILT_IN, **sizes}})


class Signature:
    """A module without code."""

    def __init__(self, source: Source, request: Request) -> None:
        self._handle = source.make(library.tsl_compile_signature, request)
        weakref.finalize(self, library.tsl_module_free, self._handle).atexit = False
        parameters = [pointer.contents for pointer in listed(library.tsl_module_parameter, self._handle)]
        self.types = tuple(TYPE_NAMES[parameter.type] for parameter in parameters)
        self.axes = tuple(tuple(axis.decode() for axis in p.axes[: p.rank]) for p in parameters)
        self.leading_axes = tuple(parameter.leading_axes for parameter in parameters)  # of each's axes
        self.output_count = sum(parameter.role == OUTPUT for parameter in parameters)
        self.written = tuple(i for i, p in enumerate(parameters) if p.role in (OUTPUT, UPDATED))
        sizes = (pointer.contents for pointer in listed(library.tsl_module_size, self._handle))
        # The parameter and the axis that each size is read from.
        self.origins: dict[str, tuple[int, int]] = {s.name.decode(): (s.parameter, s.axis) for s in sizes}
        self.innermost_sizes = {axes[-1] for axes in self.axes if axes} & self.origins.keys()

    def output_shapes(self, values: Sequence[Value]) -> list[tuple[int, ...]]:
        """Also checks the arguments."""
        shapes = (tsl_shape * self.output_count)()
        call(library.tsl_module_output_shapes, self._handle, native_arguments(values), len(values), shapes)
        return [tuple(shape.extents[: shape.rank]) for shape in shapes]

    def walked_axes(self, values: Sequence[Value]) -> tuple[int, ...]:
        """The extents of the fewest axes as which the leading ones can be walked. Also checks that they agree."""
        if not any(self.leading_axes):
            return ()
        walked = tsl_shape()
        call(library.tsl_module_leading_axes, self._handle, native_arguments(values), len(values), walked)
        return tuple(walked.extents[: walked.rank])

    def folded(self, values: Sequence[Value]) -> list[Value]:
        """The values with the ranks that a launch gives them."""
        walked = self.walked_axes(values)
        return [
            value.folded(len(axes) - count, walked) if count and isinstance(value, View) else value
            for value, axes, count in zip(values, self.axes, self.leading_axes, strict=True)
        ]

    def infer_shapes(self, shapes: Sequence[Sequence[Any]]) -> list[list[Any]]:
        """The shapes of the parameters after these. Extents may be symbolic, and are not checked."""
        leading: Sequence[Any] = ()
        flat = [list(shape) for shape in shapes]
        for shape, axes, count in reversed(list(zip(flat, self.axes, self.leading_axes, strict=False))):
            if count:
                leading = shape[: len(shape) - len(axes) + 1]
                shape[: len(leading)] = [math.prod(leading)]
        sizes, is_led = self.solve(flat), any(self.leading_axes[: len(shapes)])
        return [
            [*leading, *self.shape(i, sizes)[1:]] if is_led and self.leading_axes[i] else self.shape(i, sizes)
            for i in range(len(shapes), len(self.axes))
        ]

    def packed_lengths(self, shapes: Sequence[Sequence[Any] | None]) -> list[Any]:
        """The length of each 4-bit tensor's rows, where a constant or the same axis of a wider tensor tells it.

        Its own bytes cannot tell an odd length from the next even one.
        """
        told = {
            text: extent
            for name, axes, shape in zip(self.types, self.axes, shapes, strict=False)
            if shape and name not in PACKED_TYPES
            for text, extent in zip(axes[::-1], shape[::-1], strict=False)
        }
        lasts = [
            axes[-1] if axes and name in PACKED_TYPES else ""
            for name, axes in zip(self.types, self.axes, strict=True)
        ]
        return [int(text) if text.isdigit() else told.get(text) for text in lasts]

    def solve(self, shapes: Sequence[Sequence[Any]]) -> dict[str, Any]:
        """The sizes that the parameters' shapes give. Extents may be symbolic."""
        sizes: dict[str, Any] = {}
        for name, (parameter, axis) in self.origins.items():
            text, extent = self.axes[parameter][axis], shapes[parameter][axis]
            if text != name:
                offset, at_one = (_extent_function(text)({**sizes, name: trial}) for trial in (0, 1))
                extent = (extent - offset) // (at_one - offset)
            sizes[name] = extent
        return sizes

    def shape(self, parameter: int, sizes: Mapping[str, Any]) -> list[Any]:
        return [_extent_function(text)(sizes) for text in self.axes[parameter]]
