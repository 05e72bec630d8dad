"""What a compilation is asked for."""

import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypedDict

from ._declarations import tsl_diagnostics_handler, tsl_import, tsl_layout
from ._errors import ArgumentError, CompileError
from ._native import library

DEVICES = ("gpu", "sim", "ref")

Imports = tuple[
    tuple[bytes, bytes, bytes, bytes], ...
]  # the importer, name, path and text of each tsl_import


class Options(TypedDict, total=False):
    """The keywords of `compile`, `load` and `Op.options`."""

    precision: Literal["default", "exact", "tf32"]
    deterministic: bool
    device: Literal["gpu", "sim", "ref"]
    arch: str
    card: str
    typical: Mapping[str, int | Sequence[int]]
    schedule: str | os.PathLike[str]
    disable: Sequence[str]
    cache: bool


@dataclass(frozen=True)
class Request:
    """The contents of a tsl_options, as a value that can be hashed."""

    op: str | None = None
    include: tuple[str, ...] = ()
    defines: tuple[tuple[str, str], ...] = ()
    typical: tuple[tuple[str, int], ...] = ()
    layouts: tuple[tuple[str, tuple[int, int]], ...] = ()
    precision: str | None = None
    deterministic: bool = False
    device: str | None = None
    arch: str | None = None
    card: str | None = None
    schedule: tuple[str, str] | None = None  # its path and its text
    disable: tuple[str, ...] = ()
    cache: bool = True
    imports: Imports = ()
    list_items: int = 0
    leading_axes: int = 1  # as how many `...` is walked

    def updated(self, options: Options) -> "Request":
        changes: dict[str, Any] = dict(options)
        if unknown := sorted(changes.keys() - Options.__annotations__.keys()):
            raise ArgumentError(
                f"no option is named {unknown[0]}; there are {', '.join(Options.__annotations__)}"
            )
        if changes.get("device") not in (None, *DEVICES):
            raise ArgumentError(f"the device must be one of {', '.join(DEVICES)}, not {changes['device']!r}")
        if "typical" in options:
            changes["typical"] = tuple(_typical_pairs(options["typical"]))
        if changes.get("schedule") is not None:
            changes["schedule"] = (os.fspath(options["schedule"]), _read_schedule(options["schedule"]))
        if "disable" in options:
            names = options["disable"]
            changes["disable"] = (names,) if isinstance(names, str) else tuple(names)
        return replace(self, **changes)

    def defining(self, defines: Mapping[str, str]) -> "Request":
        return replace(self, defines=tuple(sorted({**dict(self.defines), **defines}.items())))

    @contextmanager
    def native(self) -> Iterator[tuple[int, list[bytes]]]:
        """A tsl_options, and the list that receives its diagnostics."""
        handle = library.tsl_options_create()
        if not handle:
            raise MemoryError
        diagnostics: list[bytes] = []
        handler = tsl_diagnostics_handler(lambda _, text: diagnostics.append(text))
        try:
            library.tsl_options_on_diagnostics(handle, handler, None, False)
            self._fill(handle)
            yield handle, diagnostics
        finally:
            library.tsl_options_free(handle)

    def _fill(self, handle: int) -> None:
        for setter, values in (
            (library.tsl_options_set_op, (self.op,)),
            (library.tsl_options_set_precision, (self.precision,)),
            (library.tsl_options_add_arch, (self.arch,)),
            (library.tsl_options_set_card, (self.card,)),
            (library.tsl_options_add_include, self.include),
            (library.tsl_options_disable, self.disable),
        ):
            for value in values:
                if value is not None:
                    setter(handle, os.fsencode(value))
        for importer, written, path, content in self.imports:
            library.tsl_options_add_import(handle, tsl_import(importer, written, path, content, len(content)))
        for name, text in self.defines:
            library.tsl_options_define(handle, name.encode(), text.encode())
        for name, size in self.typical:
            library.tsl_options_add_typical(handle, name.encode(), size)
        for name, layout in self.layouts:
            library.tsl_options_set_layout(handle, name.encode(), tsl_layout(*layout))
        if self.schedule:
            library.tsl_options_set_schedule(handle, os.fsencode(self.schedule[0]), self.schedule[1].encode())
        if self.leading_axes != 1:
            library.tsl_options_set_leading_axes(handle, self.leading_axes)
        library.tsl_options_set_lists(handle, self.list_items)
        library.tsl_options_set_deterministic(handle, self.deterministic)
        library.tsl_options_set_cache(handle, self.cache)


def _read_schedule(path: str | os.PathLike[str]) -> str:
    text = Path(path).read_text("utf-8", "replace")
    if "\0" in text:
        raise CompileError(f"{os.fspath(path)} holds zero bytes, as UTF-16 does; save it as UTF-8")
    return text


def _typical_pairs(typical: Mapping[str, int | Sequence[int]]) -> Iterator[tuple[str, int]]:
    for name, values in typical.items():
        for value in values if isinstance(values, Sequence) else (values,):
            yield name, operator.index(value)
