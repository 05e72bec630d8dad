"""Applies an op to lists of tensors: item by item in meaning, but in few launches."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from . import _routes
from ._arrays import HOST, View, native_arguments
from ._binding import OUT, Call, check_complete, common_length, is_list, output_lists
from ._devices import check_items
from ._errors import ArgumentError
from ._native import BITS, OUTPUT, SCALAR, UPDATED, library
from ._options import Request
from ._variants import FULL_ALIGNMENT, SMALL_SIZE, Layouts, ListVariants, Variant, settle_for_lists

if TYPE_CHECKING:
    from ._op import Op, Plan

# The counts of items that a module may be scheduled for. Blocks end unevenly, so a list needs twice as much work.
SHARERS = (1, 4, 16)


@contextmanager
def blaming(item: int) -> Iterator[None]:
    try:
        yield
    except ArgumentError as error:
        raise ArgumentError(f"item {item}: {error}") from None


class ListCall:
    """A call with lists, and the single calls that it stands for."""

    def __init__(self, op: "Op", inputs: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        self.op, self.form = op, (tuple(inputs), dict(keywords))
        declaration = op._declaration
        has_out = "out" in keywords and "out" not in op._input_names
        whole = Call.bind(declaration, inputs, {**keywords, "out": None} if has_out else keywords)
        check_complete(declaration, whole.inputs)
        if OUT in whole.slots:
            whole.arguments[len(declaration.inputs) :] = output_lists(
                keywords["out"], len(declaration.outputs)
            )
        count = common_length([parameter.name for parameter in declaration.parameters], whole.arguments)
        for parameter, argument in zip(declaration.parameters, whole.arguments, strict=True):
            if parameter.role in (UPDATED, OUTPUT) and argument is not None and not is_list(argument):
                raise ArgumentError(f"{parameter.name} is written for each item, so it must be a list too")
            if (
                parameter.role != SCALAR
                and is_list(argument)
                and argument
                and type(argument[0]) in (bool, int, float, list, tuple)
            ):
                raise ArgumentError(
                    f"{parameter.name} must be an array or a tensor, not {type(argument).__name__} of "
                    f"{type(argument[0]).__name__}; a list holds one for each item"
                )
        self.whole = whole
        self.items = [
            replace(whole, arguments=[each[i] if is_list(each) else each for each in whole.arguments])
            for i in range(count)
        ]
        for i, item in enumerate(self.items):
            with blaming(i):
                check_complete(declaration, item.inputs)
                if item.framework() is not self.items[0].framework():
                    raise ArgumentError("its arrays come from another library than those of item 0")

    def plan(self) -> list["Plan"]:
        plans: list[Plan] = []
        for i, item in enumerate(self.items):
            with blaming(i):
                plans.append(self.op._plan(item))
                if plans[i].ordinal != plans[0].ordinal:
                    raise ArgumentError("all tensors must be on one device, but item 0 is on another")
            plans[i].request = replace(plans[i].request, list_items=1)
        return plans

    def choose(self, plans: Sequence["Plan"]) -> list[Variant]:
        """The largest items go first, so that theirs are the sizes that modules are scheduled for."""
        described = [_describe(plan) for plan in plans]
        volumes, chosen = [volume(plan) for plan in plans], {}
        sharers = max(
            count for count in SHARERS if count == 1 or 2 * count * max(*volumes, 1) <= sum(volumes)
        )
        for i in sorted(range(len(plans)), key=lambda i: -volumes[i]):
            if not plans[i].request.typical and not plans[i].request.deterministic:
                plans[i].request = replace(plans[i].request, list_items=sharers)
            sizes, layouts = described[i]
            shared = _shared_sizes(plans, described, i)
            chosen[i] = _choose(self.op, plans[i].request, sizes, layouts, shared)
        return [chosen[i] for i in range(len(plans))]

    def prepare(self) -> None:
        plans = self.plan()
        if plans and plans[0].device:
            self.choose(plans)

    def largest(self) -> tuple["Plan", Variant]:
        plans = self.plan()
        if not plans:
            raise ArgumentError("the lists are empty, so there is no module to describe")
        return max(zip(plans, self.choose(plans), strict=True), key=lambda pair: volume(pair[0]))

    def run(self, adds_routes: bool) -> Any:
        plans = self.plan()
        for i, (item, plan) in enumerate(zip(self.items, plans, strict=True)):
            with blaming(i):
                item.check_writable(plan.framework)
        variants = self.choose(plans) if plans and plans[0].device else []
        made = [self.op._allocate_outputs(*pair) for pair in zip(self.items, plans, strict=True)]
        if plans:
            self._launch(plans, variants, [*self.items[0].inputs, *made[0]][self.op._declaration.results[0]])
        if adds_routes and variants and plans[0].ordinal != HOST:
            self.add_routes(plans, variants)
        for item, plan in zip(self.items, plans, strict=True):
            for _, array in item.written():
                plan.framework.mark_written(array)
        count = len(self.whole.inputs)
        results = [
            self.whole.inputs[i] if i < count else [outputs[i - count] for outputs in made]
            for i in self.op._declaration.results
        ]
        return results[0] if len(results) == 1 else tuple(results)

    def _launch(self, plans: Sequence["Plan"], variants: Sequence[Variant], like: Any) -> None:
        first, values = plans[0], [value for plan in plans for value in plan.values]
        if first.device:
            written = [i * len(first.values) + k for i in range(len(plans)) for k in first.signature.written]
            modules = tuple(variant.module for variant in variants)
            first.device.run(first.framework, first.ordinal, modules, values, written, like)
            return
        check_items(tuple(plan.signature._handle for plan in plans), values)
        for plan in plans:
            self.op._source.run(
                library.tsl_evaluate, plan.request, native_arguments(plan.values), len(plan.values)
            )

    def add_routes(self, plans: Sequence["Plan"], variants: Sequence[Variant]) -> None:
        from . import _torch_routes

        kinds = {
            (variant.module, *(getattr(each, "dtype", None) for each in item.arguments)): (
                item,
                plan,
                variant,
            )
            for item, plan, variant in zip(self.items, plans, variants, strict=True)
        }
        for item, plan, variant in kinds.values():
            assert plan.device
            is_pinned = bool(plan.request.typical)
            _torch_routes.add(
                self.op._list_routes,
                self.form,
                item,
                plan.signature,
                plan.values,
                variant,
                plan.device,
                is_pinned,
                plan.is_switched,
                list_items=plan.request.list_items,
            )


def volume(plan: "Plan") -> int:
    return sum(math.prod(value.shape) for value in plan.values if isinstance(value, View))


def _describe(plan: "Plan") -> tuple[dict[str, int], Layouts]:
    """A tensor counts as fully aligned or not at all, so that the items of a list fall into few groups."""
    sizes, layouts = _routes.describe(plan.signature, plan.values)
    signature, parameters = plan.signature, plan.declaration.parameters
    tensors = [i for i, parameter in enumerate(parameters) if parameter.role != SCALAR]
    return sizes, tuple(
        (
            inner,
            alignment
            if alignment == FULL_ALIGNMENT and signature.axes[i]
            else max(BITS[signature.types[i]] // 8, 1),
        )
        for i, (inner, alignment) in zip(tensors, layouts, strict=True)
    )


def _shared_sizes(
    plans: Sequence["Plan"], described: Sequence[tuple[dict[str, int], Layouts]], item: int
) -> Iterator[str]:
    """The small innermost sizes that all items agree in, as they do in a head size."""
    plan, (sizes, _) = plans[item], described[item]
    for name in plan.signature.innermost_sizes - {plan.declaration.leading_size}:
        if (
            len(plans) > 1
            and 0 < sizes[name] <= SMALL_SIZE
            and all(other.get(name) == sizes[name] for other, _ in described)
        ):
            yield name


def _choose(
    op: "Op", request: Request, sizes: dict[str, int], layouts: Layouts, shared: Iterator[str]
) -> Variant:
    if request.typical:
        return Variant(sizes, frozenset(), layouts, op._build(request, sizes, frozenset(), layouts))
    if request.deterministic:
        sizes, ranges = settle_for_lists(sizes)
        return Variant(sizes, frozenset(), layouts, op._build(request, sizes, frozenset(), layouts), ranges)
    variants = op._list_variants.setdefault((request, layouts), ListVariants())
    return variants.choose(sizes, layouts, shared, lambda fixed: op._build(request, sizes, fixed, layouts))
