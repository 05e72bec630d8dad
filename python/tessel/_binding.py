"""Matches a call's arguments to an op's parameters."""

import numbers
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._arrays import DTYPE_NAMES, HOST, NOWHERE, Framework, Value, View, framework_of, type_of
from ._errors import ArgumentError
from ._native import INPUT, PACKED_TYPES, SCALAR
from ._signature import Signature
from ._source import Declaration, Parameter

# What a position or keyword of a call stands for, if not for the input of that number.
SETTING, OUT = -1, -2


def assign_slots(declaration: Declaration, positional: int, keywords: Sequence[str]) -> tuple[int, ...]:
    """One slot for each positional argument, and then for each keyword."""
    names = [parameter.name for parameter in declaration.inputs]
    if positional > len(names):
        raise ArgumentError(f"{declaration} takes {len(names)} inputs, but got {positional}")
    slots = list(range(positional))
    for keyword in keywords:
        if keyword in names[:positional]:
            raise ArgumentError(f"{declaration} got {keyword} twice")
        if keyword in names:
            slots.append(names.index(keyword))
        elif keyword in declaration.settings or keyword in declaration.sizes:
            slots.append(SETTING)
        elif keyword == "out":
            slots.append(OUT)
        else:
            known = ", ".join([*names, *declaration.settings, *declaration.sizes, "out"])
            raise ArgumentError(f"{declaration} has nothing named {keyword}; it takes {known}")
    return tuple(slots)


def check_complete(declaration: Declaration, inputs: Sequence[object]) -> None:
    for parameter, value in zip(declaration.inputs, inputs, strict=True):
        if value is None and parameter.fallback is None:
            raise ArgumentError(f"{declaration} needs a value for {parameter.name}")


def is_list(argument: object) -> bool:
    return isinstance(argument, (list, tuple))


def has_lists(input_names: Sequence[str], inputs: Sequence[object], keywords: Mapping[str, object]) -> bool:
    given = [*inputs, *(value for name, value in keywords.items() if name in input_names)]
    return any(is_list(value) for value in given)


def common_length(names: Sequence[str], arguments: Sequence[Any]) -> int:
    """That of the lists among the arguments."""
    lengths = [(name, len(each)) for name, each in zip(names, arguments, strict=False) if is_list(each)]
    for name, length in lengths:
        if length != lengths[0][1]:
            raise ArgumentError(
                f"all lists must have one length, but {lengths[0][0]} has {lengths[0][1]} items and {name} has {length}"
            )
    return lengths[0][1]


def output_lists(out: Any, count: int) -> list[Any]:
    """`out` of a call with lists, as a list or None for each output."""
    if out is None:
        return [None] * count
    is_bare = count == 1 and not (is_list(out) and len(out) == 1 and (out[0] is None or is_list(out[0])))
    outs = [out] if is_bare or not is_list(out) else list(out)
    if len(outs) != count or not all(each is None or is_list(each) for each in outs):
        raise ArgumentError(f"a call with lists needs a list in `out` for each of the op's {count} outputs")
    return outs


def setting_text(name: str, value: object) -> str:
    if isinstance(value, str):
        return type_of(value) if value in DTYPE_NAMES.values() else value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, numbers.Real):
        return repr(int(value) if isinstance(value, numbers.Integral) else float(value))
    try:
        return type_of(value)
    except ArgumentError:
        raise ArgumentError(
            f"{name} must be a number, a bool or one of Tessel's types, not {value!r}"
        ) from None


def infer_settings(
    declaration: Declaration, given: Mapping[str, str], types: Sequence[str | None]
) -> dict[str, str]:
    """Adds each type setting that is still open, from the first tensor that has it."""
    settings = dict(given)
    for parameter, name in zip(declaration.parameters, types, strict=False):
        if name and parameter.type_is_setting and parameter.type not in declaration.choices:
            settings.setdefault(parameter.type, name)
    return settings


def plain_number(parameter: Parameter, value: Any) -> int | float | None:
    if value is None or isinstance(value, float):
        return value
    if not isinstance(value, numbers.Real) and type(value).__name__ not in ("bool", "bool_"):
        raise ArgumentError(
            f"{parameter.name} is passed by value: it must be a number, not {type(value).__name__}"
        )
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        return float(value)
    integer = operator.index(value) if isinstance(value, numbers.Integral) else int(value)
    if -(2**63) <= integer < 2**63:
        return integer
    # C would cut the high bits off. As a float it is refused wherever an integer is wanted.
    if parameter.type.startswith(("i", "u")) and not parameter.type_is_setting:
        raise ArgumentError(f"{parameter.name} is {integer}, which no signed integer of 64 bits can hold")
    return float(integer)


@dataclass
class Call:
    """A call's arguments, one for each parameter, with None for what was not given."""

    declaration: Declaration
    arguments: list[Any]
    settings: dict[str, str]
    slots: tuple[int, ...]

    @classmethod
    def bind(cls, declaration: Declaration, positional: Sequence[Any], keywords: Mapping[str, Any]) -> "Call":
        slots = assign_slots(declaration, len(positional), list(keywords))
        call = cls(declaration, [None] * len(declaration.parameters), {}, slots)
        names = [""] * len(positional) + list(keywords)
        for slot, name, value in zip(slots, names, [*positional, *keywords.values()], strict=True):
            if slot == SETTING:
                call.settings[name] = setting_text(name, value)
            elif slot != OUT:
                call.arguments[slot] = value
            elif value is not None:
                outputs = list(value) if isinstance(value, tuple | list) else [value]
                if len(outputs) != len(declaration.outputs):
                    raise ArgumentError(
                        f"{declaration} needs {len(declaration.outputs)} in `out`, not {len(outputs)}"
                    )
                call.arguments[len(declaration.inputs) :] = outputs
        return call

    @property
    def inputs(self) -> list[Any]:
        return self.arguments[: len(self.declaration.inputs)]

    @property
    def outputs(self) -> list[Any]:
        return self.arguments[len(self.declaration.inputs) :]

    def written(self) -> list[tuple[Parameter, Any]]:
        """The arrays that the caller gave to be written."""
        return [(parameter, array) for parameter, array in self.arrays() if parameter.role != INPUT]

    def check_writable(self, framework: Framework) -> None:
        for parameter, array in self.written():
            try:
                framework.check_writable(array)
            except ArgumentError as error:
                raise ArgumentError(f"{parameter.name}: {error}") from None

    def arrays(self) -> list[tuple[Parameter, Any]]:
        pairs = zip(self.declaration.parameters, self.arguments, strict=True)
        return [
            (parameter, value) for parameter, value in pairs if parameter.role != SCALAR and value is not None
        ]

    def framework(self) -> Framework | None:
        """The one library that all the arrays come from."""
        found = None
        for parameter, array in self.arrays():
            framework = framework_of(array)
            if framework is None:
                advice = "; a number goes in one of rank 0" if isinstance(array, numbers.Real) else ""
                raise ArgumentError(
                    f"{parameter.name} must be an array or a tensor, not {type(array).__name__}{advice}"
                )
            if found not in (None, framework):
                first, other = self.arrays()[0]
                raise ArgumentError(
                    f"{first.name} is a {type(other).__module__}.{type(other).__name__}, but {parameter.name} "
                    f"is a {type(array).__module__}.{type(array).__name__}; all must come from one library"
                )
            found = framework
        return found

    def values(self, framework: Framework) -> list[Value]:
        values: list[Value] = []
        for parameter, argument in zip(self.declaration.parameters, self.arguments, strict=True):
            if parameter.role == SCALAR:
                values.append(plain_number(parameter, argument))
                continue
            try:
                values.append(None if argument is None else framework.view(argument))
            except ArgumentError as error:
                raise ArgumentError(f"{parameter.name}: {error}") from None
        return values

    def ordinal(self, values: Sequence[Value]) -> int:
        """Where all the arrays are. A meta tensor, which is never launched on, stands for one in that place."""
        pairs = zip(self.declaration.parameters, values, strict=True)
        places = {value.ordinal: parameter.name for parameter, value in pairs if isinstance(value, View)}
        places.pop(NOWHERE, None)
        if len(places) > 1:
            words = (f"{name} on {'the CPU' if i == HOST else f'GPU {i}'}" for i, name in places.items())
            raise ArgumentError(f"all tensors must be on one device, but there is {' and '.join(words)}")
        return next(iter(places), HOST)


def unpack_nibbles(values: Sequence[Value], signature: Signature) -> list[Value]:
    lengths = signature.packed_lengths([value.shape if isinstance(value, View) else None for value in values])
    return [
        (value if value.type == name else value.packed(name)).shortened(length)
        if isinstance(value, View) and name in PACKED_TYPES
        else value
        for value, name, length in zip(values, signature.types, lengths, strict=True)
    ]
