"""A callable op: from arguments to a module, and its launch."""

import hashlib
import importlib
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack

from . import _routes
from ._arrays import HOST, Framework, Value, View, dense_view, framework_of, native_arguments
from ._binding import Call, check_complete, has_lists, infer_settings, unpack_nibbles
from ._devices import Device, device_for_host_arrays, gpu
from ._errors import ArgumentError
from ._lists import ListCall
from ._native import PACKED_TYPES, SCALAR, library
from ._options import Options, Request
from ._routes import try_launch, try_launch_list
from ._signature import Signature
from ._source import Declaration, Source
from ._threads import Lock
from ._variants import NEAR, Layouts, ListVariants, Variant, Variants, settle

# Every op that was made, by its key. An op's modules must outlive any CUDA graph that holds their kernels,
# which nothing reports; so ops stay, and equal ones are one object.
OPS: dict[str, "Op"] = {}


def find_op(source: Source, request: Request) -> "Op":
    identity = repr((source.digest, source.path, request)).encode()
    key = hashlib.sha256(identity).hexdigest()[:16]
    return OPS.get(key) or OPS.setdefault(key, Op(source, request, key))


@dataclass
class Plan:
    """A checked call. Its values have a view for each output, without memory if that is yet to be made."""

    declaration: Declaration
    framework: Framework
    request: Request
    signature: Signature
    values: list[Value]
    ordinal: int
    device: Device | None
    is_switched: bool  # whether the array library asks for determinism


class Op:
    """One op of a source. Call it with its inputs; scalars, settings, sizes and `out` are keywords."""

    __module__ = "tessel"

    def __init__(self, source: Source, request: Request, key: str) -> None:
        self._source, self._request, self._key = source, request, key
        self._declaration = source.declarations[request.op or ""]
        self._input_names = tuple(parameter.name for parameter in self._declaration.inputs)
        self._result_count = len(self._declaration.outputs)  # any further outputs are there for a gradient
        self._signatures: dict[Request, Signature] = {}
        self._variants: dict[Request, Variants] = {}
        self._modules: dict[Request, int] = {}
        self._list_variants: dict[tuple[Request, Layouts], ListVariants] = {}
        self._routes, self._list_routes = _routes.Routes(), _routes.Routes()
        self._lock = Lock()
        self.__name__ = self._declaration.name

    def __repr__(self) -> str:
        return f"<tessel op {self._declaration}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return find_op, (self._source, self._request)

    def __call__(self, /, *inputs: Any, **keywords: Any) -> Any:
        """Returns the output, or a tuple if there are several. For an updated input that is the very argument.

        Inputs may be lists of one length. The op is then applied to each item, and every result is a list.
        """
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_dynamo_compiling():
            from . import _torch_lists, _torch_ops

            dispatch = _torch_lists if has_lists(self._input_names, inputs, keywords) else _torch_ops
            return dispatch.call(self._key, self._input_names, inputs, keywords)
        result = try_launch(self._routes, inputs, keywords)
        return self._call_in_full(inputs, keywords) if result is None else result

    def options(self, **options: Unpack[Options]) -> "Op":
        """This op, compiled with other options."""
        return find_op(self._source, self._request.updated(options))

    def prepare(self, /, *inputs: Any, **keywords: Any) -> None:
        """Compiles what this call needs, and runs nothing. Tensors may be on PyTorch's meta device."""
        if has_lists(self._input_names, inputs, keywords):
            ListCall(self, inputs, keywords).prepare()
            return
        plan = self._plan(Call.bind(self._declaration, inputs, keywords))
        if plan.device:
            self._choose_within(plan, NEAR)

    def explain(self, /, *inputs: Any, format: str = "text", **keywords: Any) -> str:
        """What was fused and why, for this call or, without inputs, in general. Also as "json" or "html"."""
        return self._source.describe(library.tsl_explain, self._request_for(inputs, keywords), format)

    def ptx(self, /, *inputs: Any, **keywords: Any) -> str:
        """The PTX for this call or, without inputs, in general."""
        return self._source.describe(library.tsl_emit, self._request_for(inputs, keywords), "ptx")

    def schedules(self, /, *inputs: Any, count: int = 8, **keywords: Any) -> list[str]:
        """The texts of the schedules that the cost model ranks best for this call. The first is the one used."""
        return self._source.schedules(self._request_for(inputs, keywords), count)

    def custom_op(self, **settings: Any) -> Any:
        """This op in `torch.library`, with these settings and sizes. It takes the inputs and the scalars.

        As PyTorch asks of an op that mutates, it does not return the inputs that it updates.
        """
        from . import _torch_ops

        return _torch_ops.custom_op(self, Call.bind(self._declaration, (), settings).settings).operator

    @property
    def compilations(self) -> int:
        """How many modules this op has needed, from the compiler or from its disk cache."""
        return len(self._modules)

    def _call_in_full(self, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if has_lists(self._input_names, inputs, keywords):
            result = try_launch_list(self._list_routes, inputs, keywords)
            return self._call_on_lists(inputs, keywords) if result is None else result
        call = Call.bind(self._declaration, inputs, keywords)
        check_complete(self._declaration, call.inputs)
        is_torch = _is_torch(call.framework())
        if is_torch:
            from . import _torch_arrays, _torch_checks, _torch_ops

            _torch_arrays.check_tensors(call)
            if _torch_arrays.needs_dispatcher([array for _, array in call.arrays()]):
                _torch_checks.check_update(self, call)
                return _torch_ops.call(self._key, self._input_names, inputs, keywords)
        return self._run(call, (inputs, keywords) if is_torch else None)

    def _call_on_lists(self, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        lists = ListCall(self, inputs, keywords)
        is_torch = bool(lists.items) and _is_torch(lists.items[0].framework())
        if is_torch:
            from . import _torch_arrays, _torch_checks, _torch_lists

            _torch_lists.check_items(lists)
            if _torch_arrays.needs_dispatcher([array for item in lists.items for _, array in item.arrays()]):
                _torch_checks.check_updates(lists)
                return _torch_lists.call(self._key, self._input_names, inputs, keywords)
        return lists.run(adds_routes=is_torch)

    def _run(self, call: Call, form: _routes.Form | None) -> Any:
        """With a `form`, later calls of that form may skip all this."""
        plan = self._plan(call)
        call.check_writable(plan.framework)
        variant = self._choose(plan) if plan.device else None
        arguments = [*call.inputs, *self._allocate_outputs(call, plan)]
        outputs = [arguments[i] for i in self._declaration.results]
        if plan.device and variant:
            plan.device.run(
                plan.framework, plan.ordinal, variant.module, plan.values, plan.signature.written, outputs[0]
            )
            if form and plan.ordinal != HOST:
                from . import _torch_routes

                is_pinned = bool(self._request.typical)
                _torch_routes.add(
                    self._routes,
                    form,
                    call,
                    plan.signature,
                    plan.values,
                    variant,
                    plan.device,
                    is_pinned,
                    plan.is_switched,
                )
        else:
            self._source.run(
                library.tsl_evaluate, plan.request, native_arguments(plan.values), len(plan.values)
            )
        for _, array in call.written():
            plan.framework.mark_written(array)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _signature(self, request: Request) -> Signature:
        if request not in self._signatures:
            self._signatures[request] = Signature(self._source, request)
        return self._signatures[request]

    def _plan(self, call: Call) -> Plan:
        check_complete(self._declaration, call.inputs)
        framework = call.framework() or _default_framework()
        values = call.values(framework)
        types = [value.type if isinstance(value, View) else None for value in values]
        request = self._request.defining(infer_settings(self._declaration, call.settings, types))
        signature = self._signature(request)
        values = unpack_nibbles(values, signature)
        for name, (parameter, _) in signature.origins.items():
            if values[parameter] is None:
                raise ArgumentError(f"no input of {self._declaration} tells {name}; pass `{name}=` or `out=`")
        ordinal = call.ordinal(values)
        for i, shape in enumerate(signature.output_shapes(values), len(call.inputs)):
            values[i] = values[i] or dense_view(signature.types[i], shape, ordinal)
        if (walked := len(signature.walked_axes(values))) > 1:
            request = replace(request, leading_axes=walked)
            signature = self._signature(request)
        device = device_for_host_arrays(request) if ordinal == HOST else gpu(ordinal)
        if device and not request.card:
            request = replace(request, arch=request.arch or device.arch, card=device.card)
        if is_switched := framework.wants_determinism():
            request = replace(request, deterministic=True)
        return Plan(self._declaration, framework, request, signature, values, ordinal, device, is_switched)

    def _choose(self, plan: Plan, within: float = math.inf) -> Variant:
        sizes, layouts = _routes.describe(plan.signature, plan.values)
        if plan.request.typical:
            return Variant(
                sizes, frozenset(), layouts, self._build(plan.request, sizes, frozenset(), layouts)
            )
        if plan.request.deterministic:
            sizes, fixed, ranges = settle(sizes, plan.signature.innermost_sizes)
            return Variant(sizes, fixed, layouts, self._build(plan.request, sizes, fixed, layouts), ranges)
        if plan.request not in self._variants:
            variants = Variants(plan.signature.innermost_sizes, partial(self._build, plan.request))
            self._variants.setdefault(plan.request, variants)
        return self._variants[plan.request].choose(sizes, layouts, within)

    def _choose_within(self, plan: Plan, distance: float) -> Variant:
        """Calls with these sizes get this module from now on, even if another was near enough before."""
        variant = self._choose(plan, distance)
        self._routes.forget()
        return variant

    def _specialise(
        self, request: Request, sizes: dict[str, int], fixed: frozenset[str], layouts: Layouts
    ) -> Request:
        names = [parameter.name for parameter in self._declaration.parameters if parameter.role != SCALAR]
        typical = request.typical or tuple(
            (name, max(size, 1)) for name, size in sizes.items() if name not in fixed
        )
        request = request.defining({name: str(sizes[name]) for name in fixed})
        return replace(request, typical=typical, layouts=tuple(zip(names, layouts, strict=True)))

    def _build(self, request: Request, sizes: dict[str, int], fixed: frozenset[str], layouts: Layouts) -> int:
        request = self._specialise(request, sizes, fixed, layouts)
        with self._lock:
            if request not in self._modules:
                self._modules[request] = self._source.compile(request)
            return self._modules[request]

    def _request_for(self, inputs: Sequence[Any], keywords: dict[str, Any]) -> Request:
        if has_lists(self._input_names, inputs, keywords):
            return self._request_of(*ListCall(self, inputs, keywords).largest())
        call = Call.bind(self._declaration, inputs, keywords)
        if not call.arrays():
            is_switched = (
                "torch" in sys.modules and sys.modules["torch"].are_deterministic_algorithms_enabled()
            )
            return replace(
                self._request.defining(call.settings),
                deterministic=self._request.deterministic or is_switched,
            )
        plan = self._plan(call)
        return self._request_of(plan, self._choose_within(plan, 1))

    def _request_of(self, plan: Plan, variant: Variant) -> Request:
        request = self._specialise(plan.request, variant.sizes, variant.fixed, variant.layouts)
        sizes = {**variant.sizes, "...": variant.sizes.get(self._declaration.leading_size or "", 0)}
        return replace(request, typical=_nearest(request.typical, sizes))

    def _allocate_outputs(self, call: Call, plan: Plan) -> list[Any]:
        like = next((array for _, array in call.arrays()), None)
        outputs = call.outputs
        with plan.framework.on(plan.ordinal):
            for i, view in enumerate(plan.values[len(call.inputs) :]):
                if outputs[i] is None and isinstance(view, View):
                    outputs[i] = plan.framework.empty(view.shape, view.type, like)
                    made = plan.framework.view(outputs[i])
                    if view.type in PACKED_TYPES:
                        made = replace(made, type=view.type, shape=view.shape, strides=view.strides)
                    plan.values[len(call.inputs) + i] = made
        return outputs


def _nearest(typical: tuple[tuple[str, int], ...], sizes: dict[str, int]) -> tuple[tuple[str, int], ...]:
    """Of each size's typical values, the one whose schedule a launch picks."""

    def pick(name: str) -> int:
        size, values = sizes.get(name, 0), (value for other, value in typical if other == name)
        return min(values, key=lambda value: (max(value, size) + 1) / (min(value, size) + 1))

    return tuple((name, pick(name)) for name in dict(typical))


def _is_torch(framework: Framework | None) -> bool:
    return framework is not None and type(framework).__module__.endswith("_torch_arrays")


def _default_framework() -> Framework:
    """An op without tensor inputs, called without `out`, returns NumPy arrays."""
    return framework_of(importlib.import_module("numpy").empty(0)) or Framework()
