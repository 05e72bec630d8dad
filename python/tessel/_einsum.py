"""NumPy's einsum notation, written out as TSL."""

import importlib
import string
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from ._arrays import DTYPE_NAMES, framework_of, type_of
from ._errors import ArgumentError
from ._native import BITS, FLOAT_TYPES
from ._op import OPS
from ._ops import compile

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
# NumPy counts bytes where Tessel counts bits.
_NUMPYS_READING = {"i8": "int64", "u8": "uint64", "f16": "float128"}


def einsum(*operands: Any, out: Any = None, dtype: Any = None, precision: str = "default") -> Any:
    """As `numpy.einsum`: subscripts and then operands, or each operand followed by a list of its axes."""
    if not operands:
        raise ArgumentError("einsum needs subscripts and at least one operand")
    subscripts, arrays = (
        (operands[0], operands[1:]) if isinstance(operands[0], str) else _from_lists(operands)
    )
    torch = sys.modules.get("torch")
    is_traced = torch is not None and torch.compiler.is_dynamo_compiling()
    if not is_traced:
        arrays = tuple(a if framework_of(a) else importlib.import_module("numpy").asarray(a) for a in arrays)
    # Only axes of extent 1 can broadcast, so they are all that the source depends on.
    units = tuple(tuple(True if extent == 1 else False for extent in array.shape) for array in arrays)  # noqa: SIM210
    result_type = dtype if dtype is not None else out.dtype if out is not None else None
    key = _op_key(subscripts, units, tuple(array.dtype for array in arrays), result_type, precision)
    if is_traced:
        from . import _torch_ops

        return _torch_ops.call(key, (), arrays, {"out": out})
    return OPS[key](*arrays) if out is None else OPS[key](*arrays, out=out)


def _from_lists(operands: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    def spell(axes: Sequence[Any]) -> str:
        if any(axis is not Ellipsis and not 0 <= axis < len(_LETTERS) for axis in axes):
            raise ArgumentError(f"einsum: axes are numbered from 0 to {len(_LETTERS) - 1}")
        return "".join("..." if axis is Ellipsis else _LETTERS[axis] for axis in axes)

    subscripts = ",".join(spell(axes) for axes in operands[1::2])
    if len(operands) % 2:
        return f"{subscripts}->{spell(operands[-1])}", operands[:-1:2]
    return subscripts, operands[::2]


def _op_key(*description: Any) -> str:
    return _compile(*description)


# What torch.compiler.assume_constant_result does, without importing PyTorch.
vars(_op_key)["_dynamo_marked_constant"] = True


@cache
def _compile(
    subscripts: str, units: tuple[tuple[bool, ...], ...], dtypes: tuple[Any, ...], result: Any, precision: Any
) -> str:
    types = [type_of(dtype) for dtype in dtypes]
    terms, output = _parse(subscripts.replace(" ", ""), [len(unit) for unit in units])
    result = _promote(types) if result is None else _result_type(result)
    return compile(_source(terms, output, units, types, result), precision=precision).einsum._key


def _result_type(dtype: Any) -> str:
    """A type as NumPy, PyTorch or Tessel spells it, unless two of them would read it differently."""
    if isinstance(dtype, str) and dtype in _NUMPYS_READING:
        raise ArgumentError(
            f"einsum: dtype={dtype!r} is {_NUMPYS_READING[dtype]} to NumPy but {DTYPE_NAMES[dtype]} to Tessel; "
            f"write the type in full, such as {DTYPE_NAMES[dtype]!r}"
        )
    if isinstance(dtype, str) and dtype in DTYPE_NAMES:
        return dtype
    with suppress(TypeError):
        dtype = importlib.import_module("numpy").dtype(dtype).name
    return type_of(dtype)


def _labels(term: str, ellipsis_rank: int) -> list[str]:
    """An ellipsis becomes labels numbered from its right end, which is how it broadcasts."""
    before, dots, after = term.partition("...")
    if wrong := [letter for letter in before + after if letter not in _LETTERS]:
        raise ArgumentError(f"einsum: {wrong[0]!r} in {term!r} is neither a letter nor part of one ellipsis")
    return [*before, *(str(i) for i in reversed(range(ellipsis_rank if dots else 0))), *after]


def _parse(subscripts: str, ranks: list[int]) -> tuple[list[list[str]], list[str]]:
    left, arrow, right = subscripts.partition("->")
    texts = left.split(",")
    if len(texts) != len(ranks):
        raise ArgumentError(
            f"einsum: {subscripts!r} names {len(texts)} operands, but {len(ranks)} were given"
        )
    terms = [
        _labels(text, rank - len(text.replace("...", ""))) for text, rank in zip(texts, ranks, strict=True)
    ]
    for i, (term, rank) in enumerate(zip(terms, ranks, strict=True)):
        if len(term) != rank:
            raise ArgumentError(f"einsum: operand {i} has {rank} axes, which {texts[i]!r} does not fit")
    used = [label for term in terms for label in term]
    broadcast_rank = len({label for label in used if label.isdigit()})
    if not arrow:
        right = "..." + "".join(sorted(label for label in used if label.isalpha() and used.count(label) == 1))
    output = _labels(right, broadcast_rank)
    for label in output:
        if label not in used or output.count(label) > 1:
            raise ArgumentError(f"einsum: the output's {label!r} must appear once there, and in an operand")
    return terms, output


def _promote(types: list[str]) -> str:
    """The widest float, or else the widest integer; where that does not hold the others, the next wider."""
    candidates = {name for name in types if name in FLOAT_TYPES} or set(types) - {"bool"} or {"bool"}
    bits = max(BITS[name] for name in candidates)
    widest = [name for name in candidates if BITS[name] == bits]
    if widest[0] in FLOAT_TYPES:
        return widest[0] if len(widest) == 1 else "f32"
    has_both_signs = f"u{bits}" in widest and any(name.startswith("i") for name in candidates)
    return f"i{2 * bits}" if has_both_signs else widest[0]


def _source(
    terms: list[list[str]], output: list[str], units: Sequence[Sequence[bool]], types: list[str], result: str
) -> str:
    axes = [list(zip(term, unit, strict=True)) for term, unit in zip(terms, units, strict=True)]
    long = {label for operand in axes for label, is_unit in operand if not is_unit}
    parameters, factors = [], []
    for i, operand in enumerate(axes):
        if any((label, not is_unit) in operand for label, is_unit in operand):
            raise ArgumentError(f"einsum: the axes of operand {i} that share a letter differ in extent")
        broadcast = [is_unit and label in long for label, is_unit in operand]
        shape = ", ".join(
            "1" if skip else f"N_{label}" for label, skip in zip(terms[i], broadcast, strict=True)
        )
        place = ", ".join(
            "0" if skip else f"i_{label}" for label, skip in zip(terms[i], broadcast, strict=True)
        )
        parameters.append(f"operand{i}: {types[i]}[{shape}]")
        factors.append(f"operand{i}[{place}]" if operand else f"operand{i}")
    summed = [
        f"i_{label}"
        for label in dict.fromkeys(label for term in terms for label in term)
        if label not in output
    ]
    value = (f"sum[{', '.join(summed)}] " if summed else "") + " * ".join(factors)
    if result != "bool" and result not in FLOAT_TYPES and any(name in FLOAT_TYPES for name in types):
        raise ArgumentError(f"einsum: a product of floats cannot be stored as {result}")
    shape, place = (", ".join(f"{prefix}_{label}" for label in output) for prefix in "Ni")
    target = f"result[{place}]" if output else "result"
    value = f"({value}) != 0" if result == "bool" else value
    return f"op einsum({', '.join(parameters)}) -> (result: {result}[{shape}]) {{\n  {target} = {value}\n}}\n"
