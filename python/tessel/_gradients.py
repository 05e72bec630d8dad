"""The ops that differentiation needs, derived from a forward op."""

from dataclasses import replace
from functools import cache

from ._op import Op, find_op
from ._source import Source


@cache
def gradient_of(op: Op, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> tuple[Op, dict[str, str]]:
    """The gradient of these outputs for these inputs, by position, and the settings that an export fixes."""
    declaration, source = op._declaration, op._source
    name = f"{declaration.name}_backward"
    while name.encode() in source.text or name in source.declarations:
        name += "_"
    wanted = ", ".join(declaration.inputs[i].name for i in inputs)
    seeded = ", ".join(declaration.outputs[i].name for i in outputs)
    line = f"\nop {name} = grad {declaration.op}({wanted}) -> ({seeded})\n"
    derived = Source(source.text + line.encode(), source.path, source.include)
    return find_op(derived, replace(op._request, op=name, schedule=None)), declaration.choices


@cache
def with_statistics(op: Op, settings: tuple[tuple[str, str], ...]) -> Op | None:
    """The op with further outputs: the small reductions that its gradient would otherwise compute again."""
    return None
