"""Calls with lists as `torch.library` custom ops, whose schemas have lists of tensors."""

import keyword
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch

from . import _torch_ops
from ._arrays import type_of
from ._binding import common_length, infer_settings, is_list, output_lists
from ._errors import ArgumentError, CompileError
from ._gradients import gradient_of, plain_caller, tensors_read
from ._lists import ListCall, blaming
from ._native import SCALAR, UPDATED
from ._op import OPS, Op
from ._routes import try_launch_list
from ._torch_arrays import PLAIN_CLASSES, check_tensors, is_protected_leaf, is_recorded
from ._torch_ops import CustomOp, _as_result, _as_tuple, custom_op, flat
from ._torch_views import write_back


def _item(arguments: Sequence[Any], i: int) -> list[Any]:
    return [each[i] if is_list(each) else each for each in arguments]


def _picked(arguments: Sequence[Any], items: Sequence[int]) -> list[Any]:
    return [[each[i] for i in items] if is_list(each) else each for each in arguments]


class ListOp(CustomOp):
    """An op whose `listed` inputs, and all of whose outputs, are lists.

    PyTorch cannot trace an op that both mutates and returns lists. So where this one updates, `operator` makes the
    outputs, and `kernel` takes them as further arguments.
    """

    def __init__(
        self, op: Op, settings: Mapping[str, str], boxed: tuple[int, ...], listed: tuple[int, ...], name: str
    ) -> None:
        self.listed = listed
        super().__init__(op, settings, boxed, name)

    def _schema(self, is_kernel: bool) -> str:
        inputs = [self._schema_of(position) for position in range(len(self.declaration.inputs))]
        outputs = ["Tensor[]"] * len(self.declaration.outputs)
        if is_kernel and self.declaration.updated:
            inputs, outputs = (
                [*inputs, *(f"Tensor(b{i}!)[] tessel_output{i}" for i in range(len(outputs)))],
                [],
            )
        return f"({', '.join(inputs)}) -> ({', '.join(outputs)})"

    def _schema_of(self, position: int) -> str:
        parameter = self.declaration.inputs[position]
        kind = "Scalar" if parameter.role == SCALAR and position not in self.boxed else "Tensor"
        kind += f"(a{position}!)" * (parameter.role == UPDATED)
        kind += "[]" if position in self.listed else "?" * bool(parameter.fallback)
        return f"{kind} {parameter.name}{'_' * keyword.iskeyword(parameter.name)}"

    def _count(self, inputs: Sequence[Any]) -> int:
        return common_length([parameter.name for parameter in self.declaration.inputs], inputs)

    def _settings_of(self, inputs: Sequence[Any]) -> tuple[tuple[str, str], ...]:
        """Where gradients are recorded, `call` sees to it that all items have the types of the first."""
        types = [
            None if tensor is None else type_of(tensor.dtype) for tensor in self._tensors(_item(inputs, 0))
        ]
        return tuple(sorted(infer_settings(self.declaration, self.settings, types).items()))

    def _wanted(self, inputs: Sequence[Any]) -> tuple[int, ...]:
        tensors = enumerate(self._tensors(inputs))
        return tuple(
            i for i, each in tensors if each is not None and any(t.requires_grad for t in flat(each))
        )

    def _call_kernel(self, boxed: tuple[int, ...], inputs: Sequence[Any]) -> Any:
        twin = custom_op(self.op, self.settings, boxed, self.listed)
        if not self.declaration.updated:
            return twin.kernel(*inputs)
        outputs = self._make_outputs(inputs) if self.declaration.outputs else []
        twin.kernel(*inputs, *outputs)
        return _as_result(outputs)

    def _update_by_copies(self, inputs: Sequence[Any], wanted: tuple[int, ...]) -> Any:
        declaration, copying = self.declaration, plain_caller(self.op, self._settings_of(inputs))
        overwritten = _torch_ops._read_by_gradients(copying, wanted).intersection(declaration.updated)
        arguments = [[t.clone() for t in each] if i in overwritten else each for i, each in enumerate(inputs)]
        outputs = _as_tuple(custom_op(copying, {}, self.boxed, self.listed).operator(*arguments))
        results = dict(zip(declaration.results, outputs, strict=True))
        odd = [self._ending_in_spare_bits(_item(inputs, k)) for k in range(self._count(inputs))]
        places = [(i, k) for i in declaration.updated for k in range(len(odd))]
        for i, k in sorted(places, key=lambda at: not is_protected_leaf(inputs[at[0]][at[1]])):
            write_back(inputs[i][k], results[i][k], i in odd[k])
        return _as_result([result for i, result in results.items() if i not in declaration.updated])

    def _run(self, *arguments: Any) -> Any:
        count = len(self.declaration.inputs)
        inputs = tuple(each.item() if i in self.boxed else each for i, each in enumerate(arguments[:count]))
        keywords = {**self.settings, "out": arguments[count:]} if arguments[count:] else self.settings
        result = try_launch_list(self.op._list_routes, inputs, keywords)
        if result is None:
            lists = ListCall(self.op, inputs, keywords)
            check_items(lists)
            result = lists.run(adds_routes=True)
        return None if self.declaration.updated else result

    def _make_outputs(self, inputs: Sequence[Any]) -> list[list[torch.Tensor]]:
        made = []
        for i in range(self._count(inputs)):
            with blaming(i):
                made.append(_as_tuple(super()._shapes(*_item(inputs, i))))
        return [[outputs[k] for outputs in made] for k in range(len(self.declaration.outputs))]

    def _shapes(self, *arguments: Any) -> Any:
        outputs = self._make_outputs(arguments[: len(self.declaration.inputs)])
        return None if self.declaration.updated else _as_result(outputs)

    def _save(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        tensors = [*self._tensors(inputs), *_as_tuple(output)]
        ctx.set_materialize_grads(False)
        ctx.settings, ctx.wanted = self._settings_of(inputs), self._wanted(inputs)
        ctx.scalars = {i: inputs[i] for i, each in enumerate(tensors) if each is None}
        ctx.forms = [None if each is None else [(t.shape, t.dtype) for t in flat(each)] for each in tensors]
        ctx.floats = tuple(i for i, each in enumerate(_as_tuple(output)) if each[0].is_floating_point())
        ctx.kept, ctx.choices = frozenset(), None
        with suppress(CompileError):  # the backward pass reports it, if there is one
            if ctx.floats:
                ctx.kept = tensors_read(self.op, ctx.settings, ctx.wanted, ctx.floats)
            if type(_as_tuple(output)[0][0]) not in PLAIN_CLASSES:
                self._register_gradients(ctx, ctx.floats)
        ctx.save_for_backward(*(tensor for i in sorted(ctx.kept) for tensor in flat(tensors[i])))

    def _gradient(self, ctx: Any, seeded: tuple[int, ...]) -> Any:
        later = range(len(self.declaration.inputs), len(self.declaration.parameters) + len(seeded))
        gradient = gradient_of(self.op, ctx.settings, ctx.wanted, seeded)
        return custom_op(*gradient, self.boxed, (*self.listed, *later)).kernel

    def _recall(self, ctx: Any, like: torch.Tensor) -> list[Any]:
        """The forward call's inputs and outputs, with stand-ins for those that were not saved."""
        saved, arguments = iter(ctx.saved_tensors), []
        for i, forms in enumerate(ctx.forms):
            tensors = [
                next(saved) if i in ctx.kept else _torch_ops._stand_in(like, *form) for form in forms or ()
            ]
            is_single = i < len(self.declaration.inputs) and i not in self.listed
            arguments.append(ctx.scalars[i] if forms is None else tensors[0] if is_single else tensors)
        return arguments

    def _backward(self, ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        """Items whose outputs got no gradient are left out. A tensor that all share gets the sum of theirs."""
        count = len(self.declaration.inputs)
        given = tuple(i for i in ctx.floats if any(seed is not None for seed in seeds[i]))
        items = [k for k in range(len(seeds[0])) if any(seeds[i][k] is not None for i in given)]
        gradients: list[Any] = [
            [None] * len(seeds[0]) if i in self.listed and ctx.forms[i] else None for i in range(count)
        ]
        if not items:
            return tuple(gradients)
        like = next(seed for i in given for seed in seeds[i] if seed is not None)
        seeded = given if self._can_seed(ctx, given) else ctx.floats
        arguments = _picked(self._recall(ctx, like), items)
        arguments += [[_seed(seeds[i][k], like, *ctx.forms[count + i][k]) for k in items] for i in seeded]
        for i, slopes in zip(ctx.wanted, _as_tuple(self._gradient(ctx, seeded)(*arguments)), strict=True):
            found = dict(zip(items, slopes, strict=True))
            gradients[i] = (
                [*map(found.get, range(len(seeds[0])))] if i in self.listed else torch.stack(slopes).sum(0)
            )
        return tuple(gradients)


def _seed(
    seed: torch.Tensor | None, like: torch.Tensor, shape: torch.Size, dtype: torch.dtype
) -> torch.Tensor:
    return like.new_zeros(shape, dtype=dtype) if seed is None else _torch_ops._with_unit_stride(seed)


def check_items(lists: ListCall) -> None:
    for i, item in enumerate(lists.items):
        with blaming(i):
            check_tensors(item)


def _layout(key: str) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
    declaration = OPS[key]._declaration
    return len(declaration.outputs), declaration.updated, declaration.results


vars(_layout)["_dynamo_marked_constant"] = True


def _types_of(arguments: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(each.dtype if isinstance(each, torch.Tensor) else None for each in arguments)


def _groups(arguments: Sequence[Any], count: int, by_type: bool) -> list[list[int]]:
    if not by_type:
        return [list(range(count))] if count else []
    groups: dict[tuple[Any, ...], list[int]] = {}
    for i in range(count):
        groups.setdefault(_types_of(_item(arguments, i)), []).append(i)
    return list(groups.values())


def _call_group(
    key: str,
    input_names: Sequence[str],
    given: Sequence[Any],
    outs: Sequence[Any],
    keywords: Mapping[str, Any],
) -> tuple[Any, ...]:
    """`given` are the positional arguments and then the keywords' values. Returns a list for each output."""
    dtypes: list[Any] = list(_types_of(_item(given, 0)))
    if any(out is not None for out in outs):
        dtypes[len(given) - len(keywords) + list(keywords).index("out")] = _types_of(_item(outs, 0))
    settings, boxed = _torch_ops.settings_and_boxed(input_names, given, keywords)
    listed = tuple(i for i, each in enumerate(given) if is_list(each))
    name, order, _ = _torch_ops._resolve(key, tuple(dtypes), tuple(keywords), settings, False, boxed, listed)
    arguments: list[Any] = [given[i] if i >= 0 else None for i in order]
    if boxed is None:
        convert = _torch_ops._for_dispatcher
        arguments = [
            [convert(parameter, one) for one in each] if is_list(each) else convert(parameter, each)
            for parameter, each in zip(OPS[key]._declaration.inputs, arguments, strict=True)
        ]
    return _as_tuple(getattr(torch.ops.tessel, name).default(*arguments))


def call(key: str, input_names: Sequence[str], inputs: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Calls an op on lists through PyTorch's dispatcher. Dynamo traces this function."""
    output_count, updated, returned = _layout(key)
    has_out = "out" in keywords and "out" not in input_names
    outs = output_lists(keywords["out"] if has_out else None, output_count)
    given = [*inputs, *(None if has_out and name == "out" else value for name, value in keywords.items())]
    names = [*input_names[: len(inputs)], *keywords]
    count = common_length([*names, *["out"] * output_count], [*given, *outs])
    by_name = dict(zip(names, given, strict=False))
    for i in updated:
        if not is_list(by_name.get(input_names[i])):
            raise ArgumentError(f"{input_names[i]} is written for each item, so it must be a list too")
    tensors = [t for each in (*given, *outs) for t in flat(each) if isinstance(t, torch.Tensor)]
    is_training = is_recorded(tensors)
    has_out = any(out is not None for out in outs)
    if has_out and is_training:
        raise ArgumentError("`out=` does not support gradients, but a tensor requires them")
    made: list[list[Any]] = [[None] * count for _ in range(output_count)]
    for items in _groups([*given, *outs], count, is_training or has_out):
        results = _call_group(key, input_names, _picked(given, items), _picked(outs, items), keywords)
        for k, i in enumerate(items):
            for whole, result in zip(
                made, _torch_ops._stored(_item(results, k), _item(outs, i)), strict=True
            ):
                whole[i] = result
    parameters = [*(by_name.get(name) for name in input_names), *made]
    return parameters[returned[0]] if len(returned) == 1 else tuple(parameters[i] for i in returned)
