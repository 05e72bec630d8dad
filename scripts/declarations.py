"""Writes python/tessel/_declarations.py, the public headers as ctypes declarations.

.venv/bin/python scripts/declarations.py           after a change to include/tessel
.venv/bin/python scripts/declarations.py --check   fails if the file is out of date
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from pycparser import CParser, c_ast

ROOT = Path(__file__).resolve().parents[1]
OUTPUT = ROOT / "python" / "tessel" / "_declarations.py"
PREAMBLE = '''"""include/tessel/*.h for ctypes. scripts/declarations.py writes this file; do not edit it."""

from __future__ import annotations

import ctypes
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Protocol
'''


class Type(NamedTuple):
    ctypes: str
    annotation: str  # what Python sees of a value


ADDRESS = Type("ctypes.c_void_p", "Any")
STANDARD_TYPES = {
    "bool": Type("ctypes.c_bool", "bool"),
    "size_t": Type("ctypes.c_size_t", "int"),
    **{f"{u}int{n}_t": Type(f"ctypes.c_{u}int{n}", "int") for u in ("", "u") for n in (8, 16, 32, 64)},
}
BUILT_IN_TYPES = {
    "void": Type("None", "None"),
    "char": Type("ctypes.c_char", "bytes"),
    "int": Type("ctypes.c_int", "int"),
    "double": Type("ctypes.c_double", "float"),
}


def preprocess(*flags: str) -> str:
    """The system's headers are left out, since they are not standard C."""
    headers = "".join(path.read_text() for path in ordered_headers())
    text = re.sub(r"(?m)^#include .*", "", headers)
    command = ["cc", "-E", "-P", "-nostdinc", "-DTSL_API=", *flags, "-"]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def ordered_headers() -> list[Path]:
    """Each after those that it includes."""

    def with_includes(path: Path) -> list[Path]:
        names = re.findall(r'(?m)^#include "(.*)"', path.read_text())
        return [*(each for name in names for each in with_includes(ROOT / "include" / name)), path]

    paths = sorted((ROOT / "include" / "tessel").glob("*.h"))
    return list(dict.fromkeys(each for path in paths for each in with_includes(path)))


class Translator:
    def __init__(self) -> None:
        self.types = {**BUILT_IN_TYPES, **STANDARD_TYPES}
        self.definitions: list[str] = []
        self.prototypes: list[str] = []
        self.signatures: list[str] = []

    def type_of(self, node: Any) -> Type:
        if isinstance(node, c_ast.PtrDecl):
            return self.pointer_to(node.type)
        if isinstance(node, c_ast.ArrayDecl):
            element = self.type_of(node.type)
            return Type(
                f"{element.ctypes} * {node.dim.value}", "bytes" if "char" in element.ctypes else "Any"
            )
        if isinstance(node.type, c_ast.Struct):
            return self.types["void"]  # its fields are hidden
        return self.types[" ".join(node.type.names)]

    def pointer_to(self, node: Any) -> Type:
        if isinstance(node, c_ast.FuncDecl):
            return Type(f"ctypes.CFUNCTYPE({self.prototype(node)})", "Any")
        target = self.type_of(node)
        if target == self.types["char"]:
            # Text that is not const must be freed, so its address must not be lost.
            return Type("ctypes.c_char_p", "Any") if "const" in node.quals else ADDRESS
        return ADDRESS if target == self.types["void"] else Type(f"ctypes.POINTER({target.ctypes})", "Any")

    def prototype(self, function: Any) -> str:
        nodes = [function.type, *(parameter.type for parameter in parameters_of(function))]
        return ", ".join(self.type_of(node).ctypes for node in nodes)

    def add_enum(self, name: str, enum: Any) -> None:
        lines, value = [f"class {name}(IntEnum):"], -1
        for enumerator in enum.values.enumerators:
            value = int(enumerator.value.value, 0) if enumerator.value else value + 1
            lines.append(f"    {enumerator.name} = {value}")
        self.definitions.append("\n".join(lines))
        self.types[name] = self.types["int"]

    def add_record(self, name: str, record: Any) -> None:
        fields, annotations, anonymous = [], [], []
        for number, member in enumerate(record.decls):
            if member.name:
                field, kind = member.name, self.type_of(member.type)
                annotations.append(f"    {field}: {kind.annotation}")
            else:
                field = f"_{number}"
                self.add_record(name + field, member.type)
                kind = self.types[name + field]
                anonymous.append(field)
            fields.append(f"({field!r}, {kind.ctypes}),")
        base = "Union" if isinstance(record, c_ast.Union) else "Structure"
        lines = [f"class {name}(ctypes.{base}):", *annotations]
        lines += [f"    _anonymous_ = {tuple(anonymous)}"] if anonymous else []
        self.definitions.append("\n".join([*lines, f"    _fields_ = ({' '.join(fields)})"]))
        self.types[name] = Type(name, name)

    def add_typedef(self, name: str, node: Any) -> None:
        if isinstance(node.type, c_ast.Enum):
            self.add_enum(name, node.type)
        elif isinstance(node.type, c_ast.Struct) and node.type.decls:
            self.add_record(name, node.type)
        elif isinstance(node.type, c_ast.FuncDecl):
            self.definitions.append(f"{name} = {self.type_of(node).ctypes}")
            self.types[name] = Type(name, "Any")
        else:
            self.types[name] = self.type_of(node)

    def add_function(self, name: str, function: Any) -> None:
        comma = "" if parameters_of(function) else ","  # after several, it would spread them over lines
        self.prototypes.append(f"{name!r}: ({self.prototype(function)}{comma}),")
        # A name in C may be a keyword in Python.
        parameters = (f"{p.name}_: {self.type_of(p.type).annotation}" for p in parameters_of(function))
        result = self.type_of(function.type).annotation
        self.signatures.append(f"        def {name}({', '.join(['self', *parameters])}, /) -> {result}: ...")


def parameters_of(function: Any) -> list[Any]:
    """Without the `void` of an empty list."""
    return [parameter for parameter in function.args.params if parameter.name]


def translate() -> str:
    translator = Translator()
    stand_ins = "".join(f"typedef int {name};" for name in STANDARD_TYPES)
    for node in CParser().parse(stand_ins + preprocess()).ext[len(STANDARD_TYPES) :]:
        if isinstance(node, c_ast.Typedef):
            translator.add_typedef(node.name, node.type)
        elif isinstance(node, c_ast.Decl):
            translator.add_function(node.name, node.type)
    constants = sorted(re.findall(r"(?m)^#define (TSL_\w+) (\d+)$", preprocess("-dM")))
    lines = [
        PREAMBLE,
        *(f"{name} = {value}" for name, value in constants),
        *translator.definitions,
        "# The result, then the parameters.",
        "PROTOTYPES: dict[str, tuple[Any, ...]] = {",
        *translator.prototypes,
        "}",
        "if TYPE_CHECKING:",
        "    class Library(Protocol):",
        *translator.signatures,
    ]
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", str(OUTPUT)]
    return subprocess.run(command, input="\n".join(lines), capture_output=True, text=True, check=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--check", action="store_true")
    if not parser.parse_args().check:
        OUTPUT.write_text(translate())
    elif OUTPUT.read_text() != translate():
        sys.exit(f"{OUTPUT.relative_to(ROOT)} differs from the headers; run scripts/declarations.py")


if __name__ == "__main__":
    main()
