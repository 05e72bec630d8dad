"""A loaded source, and the ops that it declares."""

import ctypes
import hashlib
import itertools
import os
import re
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from ._declarations import tsl_entry, tsl_import
from ._errors import PerformanceWarning
from ._native import OUTPUT, SCALAR, UPDATED, call, library
from ._options import Imports, Request
from ._threads import run_interruptibly


@dataclass(frozen=True)
class Parameter:
    name: str
    role: int
    type: str  # as written
    type_is_setting: bool
    fallback: str | None
    has_leading_axes: bool


@dataclass(frozen=True)
class Declaration:
    """An op, a gradient or an export, before any setting is chosen."""

    name: str
    op: str
    is_own: bool  # whether a library built from the source would hold it
    settings: dict[str, str]  # with their defaults, as written
    sizes: tuple[str, ...]
    leading_size: str | None  # which of them counts the points of the leading axes
    choices: dict[str, str]  # what an export fixes
    precision: str | None  # likewise
    parameters: tuple[Parameter, ...]
    inputs: tuple[Parameter, ...]  # tensors and scalars
    outputs: tuple[Parameter, ...]  # without the updated inputs
    updated: tuple[int, ...]  # the positions of those
    results: tuple[int, ...]  # the positions of the parameters that a call returns, in that order

    def __str__(self) -> str:
        inputs = (p.name + (f"={p.fallback}" if p.role == SCALAR and p.fallback else "") for p in self.inputs)
        return f"{self.name}({', '.join(inputs)}) -> ({', '.join(self.parameters[i].name for i in self.results)})"


def listed(query: Callable[[Any, int], Any], handle: Any) -> Iterator[Any]:
    """What a query by index gives, up to its first NULL."""
    return itertools.takewhile(bool, (query(handle, index) for index in itertools.count()))


def _text_of(settled: tsl_import) -> bytes:
    """All of it: ctypes would stop at a zero byte."""
    return ctypes.string_at(
        ctypes.c_void_p.from_buffer(settled, tsl_import.__dict__["text"].offset), settled.length
    )


def _read_declaration(entry: tsl_entry) -> Declaration:
    settings = (pointer.contents for pointer in entry.settings[: entry.setting_count])
    choices = (pointer.contents for pointer in entry.choices[: entry.choice_count])
    parameters = tuple(
        Parameter(
            p.name.decode(),
            p.role,
            p.type.decode(),
            p.type_is_setting,
            p.fallback and p.fallback.decode(),
            p.has_leading_axes,
        )
        for p in (pointer.contents for pointer in entry.parameters[: entry.parameter_count])
    )
    places = {entry.parameters[i].contents.result: i for i in range(entry.parameter_count)}
    return Declaration(
        name=entry.name.decode(),
        op=entry.op.decode(),
        is_own=entry.in_library,
        settings={setting.name.decode(): setting.fallback.decode() for setting in settings},
        sizes=tuple(size.decode() for size in entry.sizes[: entry.size_count]),
        leading_size=entry.leading_size and entry.leading_size.decode(),
        choices={choice.name.decode(): choice.value.decode() for choice in choices},
        precision=entry.precision and entry.precision.decode(),
        parameters=parameters,
        inputs=tuple(parameter for parameter in parameters if parameter.role != OUTPUT),
        outputs=tuple(parameter for parameter in parameters if parameter.role == OUTPUT),
        updated=tuple(i for i, parameter in enumerate(parameters) if parameter.role == UPDATED),
        results=tuple(places[result] for result in sorted(places) if result >= 0),
    )


def _run(request: Request, function: Any, before: tuple[Any, ...], after: tuple[Any, ...]) -> str:
    """Calls a function of the compiler, with options between these arguments. Returns its warnings."""
    with request.native() as (options, diagnostics):
        run_interruptibly(
            partial(call, function, *before, options, *after, diagnostics=diagnostics),
            partial(library.tsl_options_interrupt, options),
        )
    return b"".join(diagnostics).decode(errors="replace")


def _warn(text: str) -> None:
    """Blames the nearest caller outside the package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    # Each starts at the margin, and the source line that it quotes is indented or numbered.
    for warning in re.split(r"\n(?! *\d* \|)", text.rstrip()):
        warnings.warn(warning.replace(" warning: ", " ", 1), PerformanceWarning, stacklevel=level)


class Source:
    """A tsl_source, with its imports as they were when it was first loaded.

    `digest` tells it from any other text, in this process and the next.
    """

    def __init__(self, text: bytes, path: str, include: tuple[str, ...], imports: Imports = ()) -> None:
        self.text, self.path, self._handle = text, path, ctypes.c_void_p()
        request, result = Request(include=include, imports=imports), ctypes.byref(self._handle)
        weakref.finalize(self, library.tsl_source_free, self._handle).atexit = False
        _run(request, library.tsl_source_load_text, (os.fsencode(path), text, len(text)), (result,))
        entries = [
            _read_declaration(entry.contents) for entry in listed(library.tsl_source_entry, self._handle)
        ]
        self.declarations = {declaration.name: declaration for declaration in entries}
        found = (pointer.contents for pointer in listed(library.tsl_source_import, self._handle))
        self.imports = tuple((i.importer, i.name, i.path, _text_of(i)) for i in found)
        self.digest = hashlib.sha256(b"\0".join([text, *(each[-1] for each in self.imports)])).hexdigest()

    def __reduce__(self) -> tuple[Any, ...]:
        return Source, (self.text, self.path, (), self.imports)

    def extended(self, text: str) -> "Source":
        return Source(self.text + f"\n{text}\n".encode(), self.path, (), self.imports)

    def check(self) -> None:
        self.run(library.tsl_source_check, Request())

    def run(self, function: Any, request: Request, *arguments: Any) -> None:
        _run(request, function, (self._handle,), arguments)

    def make(self, function: Any, request: Request, *arguments: Any) -> int:
        result = ctypes.c_void_p()
        self.run(function, request, *arguments, ctypes.byref(result))
        return result.value or 0

    def compile(self, request: Request) -> int:
        module = ctypes.c_void_p()
        text = _run(request, library.tsl_compile, (self._handle,), (ctypes.byref(module),))
        try:
            if text:
                _warn(text)
        except BaseException:  # a filter may make the warning an error
            library.tsl_module_free(module)
            raise
        return module.value or 0

    def inputs_read(self, request: Request) -> frozenset[int]:
        """The positions of the tensors whose elements the op depends on."""
        flags = (ctypes.c_bool * len(self.declarations[request.op or ""].parameters))()
        self.run(library.tsl_find_inputs_read, request, flags, len(flags))
        return frozenset(i for i, is_read in enumerate(flags) if is_read)

    def describe(self, function: Any, request: Request, form: str) -> str:
        text = self.make(function, request, form.encode())
        try:
            return ctypes.string_at(text).decode(errors="replace")
        finally:
            library.tsl_text_free(text)

    def schedules(self, request: Request, count: int) -> list[str]:
        ranking = self.make(library.tsl_rank_schedules, request, count)
        try:
            return [
                each.contents.schedule.decode() for each in listed(library.tsl_ranking_candidate, ranking)
            ]
        finally:
            library.tsl_ranking_free(ranking)
