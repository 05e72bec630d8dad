"""The ops of one source."""

import difflib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Unpack

from ._errors import ArgumentError
from ._op import Op, find_op
from ._options import Options, Request
from ._source import Source


class Ops:
    """Each op and export of a source, imported ones too, as an attribute or an item."""

    __module__ = "tessel"

    def __init__(self, source: Source, options: Options) -> None:
        ops = {name: find_op(source, Request(op=name).updated(options)) for name in source.declarations}
        vars(self).update(ops)
        self.__ops = ops
        self.__own = [ops[name] for name, declaration in source.declarations.items() if declaration.is_own]

    def __getitem__(self, name: str) -> Op:
        return self.__ops[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.__ops)

    def __len__(self) -> int:
        return len(self.__ops)

    def __repr__(self) -> str:
        return f"<tessel ops: {', '.join(self)}>"

    def __call__(self, /, *inputs: Any, **keywords: Any) -> Any:
        """Calls the source's only op."""
        if len(self.__own) != 1:
            raise ArgumentError(
                f"this source does not define exactly one op; choose among: {', '.join(self)}"
            )
        return self.__own[0](*inputs, **keywords)

    def __getattr__(self, name: str) -> Op:
        """Python asks only for what is missing."""
        names = list(vars(self).get("_Ops__ops", ()))
        nearest = difflib.get_close_matches(name, names) or names
        raise AttributeError(f"no op is named {name}; there is {', '.join(nearest) or 'none'}")


Folders = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def _absolute(folders: Folders) -> tuple[str, ...]:
    return tuple(map(os.path.abspath, [folders] if isinstance(folders, str | os.PathLike) else folders))


def _open(source: Source, options: Options) -> Ops:
    source.check()
    return Ops(source, options)


def compile(source: str, *, include: Folders = (), **options: Unpack[Options]) -> Ops:
    """Checks TSL text, and returns its ops. Kernels are made when an op is first called.

    Imports are looked for in the current folder, and then in those of `include`.
    """
    if not isinstance(source, str):
        raise ArgumentError(f"`compile` takes TSL text, not {type(source).__name__}; `load` reads a file")
    return _open(Source(source.encode(), "<source>", (os.getcwd(), *_absolute(include))), options)


def load(path: str | os.PathLike[str], *, include: Folders = (), **options: Unpack[Options]) -> Ops:
    """As `compile`, for a .tsl file. Its imports are looked for beside it, and then in `include`."""
    return _open(Source(Path(path).read_bytes(), os.path.abspath(path), _absolute(include)), options)
