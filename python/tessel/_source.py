"""A loaded source, and the ops that it declares."""

import ctypes
import hashlib
import itertools
import os
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ._native import OUTPUT, SCALAR, call, create, library
from ._options import Request


@dataclass(frozen=True)
class Parameter:
    name: str
    role: int
    type: str  # as written
    type_is_setting: bool
    fallback: str | None


@dataclass(frozen=True)
class Declaration:
    """An op, a gradient or an export, before any setting is chosen."""

    name: str
    op: str
    is_own: bool  # whether a library built from the source would hold it
    settings: dict[str, str]  # with their defaults, as written
    sizes: tuple[str, ...]
    choices: dict[str, str]  # what an export fixes
    parameters: tuple[Parameter, ...]

    @cached_property
    def inputs(self) -> tuple[Parameter, ...]:
        """Tensors and scalars."""
        return tuple(parameter for parameter in self.parameters if parameter.role != OUTPUT)

    @cached_property
    def outputs(self) -> tuple[Parameter, ...]:
        return self.parameters[len(self.inputs) :]

    def __str__(self) -> str:
        inputs = (p.name + (f"={p.fallback}" if p.role == SCALAR and p.fallback else "") for p in self.inputs)
        return f"{self.name}({', '.join(inputs)}) -> ({', '.join(p.name for p in self.outputs)})"


def listed(query: Callable[[int, int], Any], handle: int) -> Iterator[Any]:
    """What a query by index gives, up to its first NULL."""
    return itertools.takewhile(bool, (query(handle, index) for index in itertools.count()))


def _read_declaration(entry: Any) -> Declaration:
    settings = (pointer.contents for pointer in entry.settings[: entry.setting_count])
    choices = (pointer.contents for pointer in entry.choices[: entry.choice_count])
    parameters = (pointer.contents for pointer in entry.parameters[: entry.parameter_count])
    return Declaration(
        name=entry.name.decode(),
        op=entry.op.decode(),
        is_own=entry.in_library,
        settings={setting.name.decode(): setting.fallback.decode() for setting in settings},
        sizes=tuple(size.decode() for size in entry.sizes[: entry.size_count]),
        choices={choice.name.decode(): choice.value.decode() for choice in choices},
        parameters=tuple(
            Parameter(
                p.name.decode(),
                p.role,
                p.type.decode(),
                p.type_is_setting,
                p.fallback and p.fallback.decode(),
            )
            for p in parameters
        ),
    )


class Source:
    """A tsl_source. `digest` tells it from any other text, in this process and the next."""

    def __init__(self, text: bytes, path: str, include: tuple[str, ...]) -> None:
        self.text, self.path, self.include = text, path, include
        with Request(include=include).native() as (options, diagnostics):
            arguments = (os.fsencode(path), text, len(text), options)
            self._handle = create(library.tsl_source_load_text, *arguments, diagnostics=diagnostics)
        weakref.finalize(self, library.tsl_source_free, self._handle).atexit = False
        entries = [
            _read_declaration(entry.contents) for entry in listed(library.tsl_source_entry, self._handle)
        ]
        self.declarations = {declaration.name: declaration for declaration in entries}
        imports = [Path(os.fsdecode(file)) for file in listed(library.tsl_source_file, self._handle)][1:]
        self.digest = hashlib.sha256(b"\0".join([text, *map(Path.read_bytes, imports)])).hexdigest()

    def __reduce__(self) -> tuple[Any, ...]:
        return Source, (self.text, self.path, self.include)

    def check(self) -> None:
        self.run(library.tsl_source_check, Request())

    def run(self, function: Any, request: Request, *arguments: Any) -> None:
        with request.native() as (options, diagnostics):
            call(function, self._handle, options, *arguments, diagnostics=diagnostics)

    def make(self, function: Any, request: Request, *arguments: Any) -> int:
        with request.native() as (options, diagnostics):
            return create(function, self._handle, options, *arguments, diagnostics=diagnostics)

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
