"""The ops that differentiation needs, derived from a forward op."""

from dataclasses import replace
from functools import cache

from ._errors import CompileError
from ._native import SCALAR, library
from ._op import Op, find_op
from ._source import Source

Settings = tuple[tuple[str, str], ...]


def _unused_name(source: Source, name: str) -> str:
    while name.encode() in source.text or name in source.declarations:
        name += "_"
    return name


def _extended(op: Op, name: str, text: str) -> Op:
    """The op of this name, in the source with more text after it."""
    precision = op._declaration.precision or op._request.precision
    return find_op(
        op._source.extended(text), replace(op._request, op=name, schedule=None, precision=precision)
    )


@cache
def plain_caller(op: Op, settings: Settings) -> Op:
    """An op that only calls this one, with these settings, and has no parameter named like a gradient.

    It updates nothing: it returns a changed copy of each input that this one updates.
    """
    declaration, name = op._declaration, _unused_name(op._source, f"{op.__name__}_renamed")
    signature = op._signature(op._request.defining(dict(settings)))
    chosen = {**declaration.choices, **dict(settings)}
    values, stem = {**declaration.settings, **chosen}, _unused_name(op._source, "argument")
    count = len(declaration.inputs)
    sources = [*range(count), *declaration.results]
    names, parameters = [f"{stem}{i}" for i in range(len(sources))], []
    for own_name, i in zip(names, sources, strict=True):
        parameter, text = declaration.parameters[i], f"{own_name}: {signature.types[i]}"
        if parameter.role != SCALAR:
            text += f"[{'...' * parameter.has_leading_axes}{', '.join(signature.axes[i])}]"
        elif parameter.fallback:
            text += f" = {_resolved(parameter.fallback, values)}"
        parameters.append(text)
    chosen |= {size: size for size, (origin, _) in signature.origins.items() if origin >= count}
    arguments = ", ".join([*names[:count], *(f"{setting} = {value}" for setting, value in chosen.items())])
    head = f"op {name}({', '.join(parameters[:count])}) -> ({', '.join(parameters[count:])})"
    return _extended(op, name, f"{head} {{ {', '.join(names[count:])} = {declaration.op}({arguments}) }}")


def _resolved(constant: str, settings: dict[str, str]) -> str:
    """A default may name a setting."""
    name = constant.removeprefix("-")
    if name not in settings:
        return constant
    return (constant.removesuffix(name) + _resolved(settings[name], settings)).removeprefix("--")


@cache
def gradient_of(
    op: Op, settings: Settings, inputs: tuple[int, ...], outputs: tuple[int, ...]
) -> tuple[Op, dict[str, str]]:
    """The gradient of these outputs for these inputs, by position, and the settings to call it with."""
    declaration = op._declaration
    wanted, seeded = (
        [declaration.inputs[i].name for i in inputs],
        [declaration.outputs[i].name for i in outputs],
    )
    taken = {
        *(parameter.name for parameter in declaration.parameters),
        *declaration.sizes,
        *declaration.settings,
    }
    if any(f"d{name}" in taken for name in (*wanted, *seeded)):
        return gradient_of(plain_caller(op, settings), (), inputs, outputs)
    name = _unused_name(op._source, f"{declaration.name}_backward")
    line = f"op {name} = grad {declaration.op}({', '.join(wanted)}) -> ({', '.join(seeded)})"
    return _extended(op, name, line), {**declaration.choices, **dict(settings)}


@cache
def tensors_read(
    op: Op, settings: Settings, inputs: tuple[int, ...], outputs: tuple[int, ...]
) -> frozenset[int]:
    """The parameters of the op, by position, whose elements that gradient reads."""
    gradient, chosen = gradient_of(op, settings, inputs, outputs)
    read = gradient._source.inputs_read(gradient._request.defining(chosen))
    return frozenset(i for i in read if i < len(op._declaration.parameters))


@cache
def with_statistics(op: Op, settings: Settings) -> Op | None:
    """The op with further outputs: the small reductions that its gradient would otherwise compute again."""
    if op._declaration.op != op._declaration.name or op._request.schedule:
        return None  # an export's precision and a schedule belong to the op as it stands
    text = op._source.describe(library.tsl_emit, op._request.defining(dict(settings)), "training")
    try:
        source = Source(text.encode(), f"<{op.__name__} for training>", ())
        source.check()
    except CompileError:
        return None  # the printed form can exceed a limit of the language that the original keeps
    if len(source.declarations[op.__name__].outputs) == len(op._declaration.outputs):
        return None
    typical = tuple(pair for pair in op._request.typical if pair[0] not in dict(settings))
    saving = find_op(source, replace(op._request, typical=typical))
    saving._result_count = len(op._declaration.outputs)
    return saving
