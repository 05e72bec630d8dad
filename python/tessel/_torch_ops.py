"""Ops as `torch.library` custom ops, with their shape functions and gradients."""

import hashlib
import itertools
import keyword
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy
import torch

from ._arrays import View, dense_strides, stored_shape, type_of
from ._binding import (
    OUT,
    SETTING,
    Call,
    assign_slots,
    check_complete,
    infer_settings,
    is_list,
    plain_number,
    setting_text,
)
from ._errors import ArgumentError, CompileError
from ._gradients import gradient_of, plain_caller, tensors_read, with_statistics
from ._native import PACKED_TYPES, SCALAR, UPDATED, version
from ._op import OPS, Op
from ._routes import try_launch
from ._signature import Signature
from ._source import Parameter
from ._threads import Lock
from ._torch_arrays import (
    DIFFERENTIABLE,
    DTYPES,
    PLAIN_CLASSES,
    check_one_device,
    check_tensors,
    is_protected_leaf,
    is_recorded,
)
from ._torch_views import lower_storage_offsets, would_be_misplaced, write_back

_LIBRARY = torch.library.Library("tessel", "FRAGMENT")
_REGISTERED: dict[tuple[Any, ...], "CustomOp"] = {}
_LOCK = Lock()
_MOST_OPTIONAL_SEEDS = 6
_DISPATCHED = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)
_UNSAFE_IN_GRAPHS = (torch.Tag.cudagraph_unsafe,) if hasattr(torch.Tag, "cudagraph_unsafe") else ()


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else () if result is None else (result,)


def flat(argument: Any) -> Sequence[Any]:
    return argument if is_list(argument) else [argument]


def _as_result(outputs: Sequence[Any]) -> Any:
    """As an op of `torch.library` returns them."""
    return outputs[0] if len(outputs) == 1 else tuple(outputs) or None


class CustomOp:
    """One op with one choice of settings. Types that the arguments can tell stay open.

    torch.compile keeps a float symbolic only in arithmetic on tensors, and compiles any other use of it in. So
    `operator` turns symbolic floats into tensors on the CPU, for a twin of `kernel` that has those scalars `boxed`.

    PyTorch differentiates no custom op that mutates. So where a gradient is recorded, the `operator` of an op that
    updates calls one that returns changed copies, and copies those back.
    """

    def __init__(self, op: Op, settings: Mapping[str, str], boxed: tuple[int, ...], name: str) -> None:
        self.op, self.settings, self.boxed = op, dict(settings), boxed
        self.declaration = op._declaration
        # A CUDA graph would replay the value that it was captured with.
        self.kernel = self._define(
            name, self._run, "CompositeExplicitAutograd", *_UNSAFE_IN_GRAPHS * bool(boxed)
        )
        torch.library.register_fake(self.kernel, self._shapes, lib=_LIBRARY)
        if not self.declaration.updated:
            torch.library.register_autograd(
                self.kernel, self._backward, setup_context=self._save, lib=_LIBRARY
            )
        self.operator = self.kernel
        if self.declaration.updated or sum(p.role == SCALAR for p in self.declaration.inputs) > len(boxed):
            self.operator = self._define(f"{name}_entry", self._enter, "CompositeImplicitAutograd")

    def _define(self, name: str, function: Any, dispatch_key: str, *tags: torch.Tag) -> Any:
        schema = self._schema(is_kernel=dispatch_key == "CompositeExplicitAutograd")
        _LIBRARY.define(f"{name}{schema}", tags=(torch.Tag.pt2_compliant_tag, *tags))
        _LIBRARY.impl(name, function, dispatch_key)
        return getattr(torch.ops.tessel, name).default

    def _schema(self, is_kernel: bool) -> str:
        inputs = ", ".join(map(self._schema_of, range(len(self.declaration.inputs))))
        return f"({inputs}) -> ({', '.join('Tensor' for _ in self.declaration.outputs)})"

    def _schema_of(self, position: int) -> str:
        parameter = self.declaration.inputs[position]
        label = parameter.name + "_" * keyword.iskeyword(parameter.name)
        if parameter.role == UPDATED:
            return f"Tensor(a{position}!) {label}"
        if parameter.role != SCALAR:
            return f"Tensor {label}"
        kind = "Tensor" if position in self.boxed else "Scalar"
        default = "=None" if all(later.fallback for later in self.declaration.inputs[position:]) else ""
        return f"{kind}{'?' if parameter.fallback else ''} {label}{default}"

    def _enter(self, *inputs: Any) -> Any:
        if self.declaration.updated and torch.is_grad_enabled() and (wanted := self._wanted(inputs)):
            return self._update_by_copies(inputs, wanted)
        if any(would_be_misplaced(tensor) for i in self.declaration.updated for tensor in flat(inputs[i])):
            return self._update_by_copies(inputs, ())
        symbolic = [i for i, value in enumerate(inputs) if isinstance(value, torch.SymFloat)]
        if not symbolic:
            return self._call_kernel(self.boxed, inputs)
        one = torch.ones((), dtype=torch.float64, device="cpu")
        arguments = [one * value if i in symbolic else value for i, value in enumerate(inputs)]
        return self._call_kernel(tuple(sorted([*self.boxed, *symbolic])), arguments)

    def _wanted(self, inputs: Sequence[Any]) -> tuple[int, ...]:
        return tuple(
            i for i, tensor in enumerate(self._tensors(inputs)) if tensor is not None and tensor.requires_grad
        )

    def _call_kernel(self, boxed: tuple[int, ...], inputs: Sequence[Any]) -> Any:
        return (self if boxed == self.boxed else custom_op(self.op, self.settings, boxed)).kernel(*inputs)

    def _update_by_copies(self, inputs: Sequence[Any], wanted: tuple[int, ...]) -> Any:
        """`copy_` gives each updated tensor its history, and refuses a leaf as any operation in place does."""
        declaration = self.declaration
        types = [None if tensor is None else type_of(tensor.dtype) for tensor in self._tensors(inputs)]
        copying = plain_caller(
            self.op, tuple(sorted(infer_settings(declaration, self.settings, types).items()))
        )
        if wanted:
            copying = with_statistics(copying, ()) or copying
        overwritten = _read_by_gradients(copying, wanted).intersection(declaration.updated)
        arguments = [value.clone() if i in overwritten else value for i, value in enumerate(inputs)]
        outputs = _as_tuple(custom_op(copying, {}, self.boxed).operator(*arguments))
        results = dict(zip(declaration.results, outputs, strict=False))
        odd = self._ending_in_spare_bits(inputs)
        # Protected leaves go first, so that a refusal changes nothing.
        for i in sorted(declaration.updated, key=lambda i: not is_protected_leaf(inputs[i])):
            write_back(inputs[i], results.pop(i), i in odd)
        return _as_result(list(results.values()))

    def _ending_in_spare_bits(self, inputs: Sequence[Any]) -> list[int]:
        """The inputs of 4-bit types whose rows have an odd length."""
        tensors = self._tensors(inputs)
        lengths = self._signature_for(tensors).packed_lengths(
            [None if t is None else t.shape for t in tensors]
        )
        return [i for i, length in enumerate(lengths) if length is not None and length % 2]

    def _signature_for(self, tensors: Sequence[torch.Tensor | None]) -> Signature:
        types = [None if tensor is None else type_of(tensor.dtype) for tensor in tensors]
        return self.op._signature(
            self.op._request.defining(infer_settings(self.declaration, self.settings, types))
        )

    def _tensors(self, inputs: Sequence[Any]) -> list[torch.Tensor | None]:
        """None in place of each scalar."""
        return [
            None if p.role == SCALAR else value
            for p, value in zip(self.declaration.inputs, inputs, strict=False)
        ]

    def _run(self, *inputs: Any) -> Any:
        if self.boxed:
            inputs = tuple(value.item() if i in self.boxed else value for i, value in enumerate(inputs))
        result = try_launch(self.op._routes, inputs, self.settings)
        if result is None:
            call = Call.bind(self.declaration, inputs, self.settings)
            check_tensors(call)
            result = self.op._run(call, (inputs, self.settings))
        if self.declaration.updated:
            pairs = zip(self.declaration.results, _as_tuple(result), strict=True)
            return _as_result([output for i, output in pairs if i not in self.declaration.updated])
        return result

    def _shapes(self, *inputs: Any) -> Any:
        tensors = self._tensors(inputs)
        if any(isinstance(inputs[i].storage_offset(), torch.SymInt) for i in self.declaration.updated):
            lower_storage_offsets()
        check_one_device(
            [(p.name, t) for p, t in zip(self.declaration.inputs, tensors, strict=False) if t is not None]
        )
        types = [None if tensor is None else type_of(tensor.dtype) for tensor in tensors]
        signature = self._signature_for(tensors)
        shapes = [[] if tensor is None else list(tensor.shape) for tensor in tensors]
        for parameter, shape, axes in zip(self.declaration.inputs, shapes, signature.axes, strict=False):
            if parameter.has_leading_axes and len(shape) < len(axes) - 1:
                raise ArgumentError(
                    f"{parameter.name} must have {len(axes) - 1} axes or more, not {len(shape)}"
                )
            if not parameter.has_leading_axes and len(shape) != len(axes):
                raise ArgumentError(f"{parameter.name} must have {len(axes)} axes, not {len(shape)}")
        for shape, name, length in zip(
            shapes, signature.types, signature.packed_lengths(shapes), strict=False
        ):
            if name in PACKED_TYPES and shape:
                shape[-1] = length if length is not None and (length + 1) // 2 == shape[-1] else 2 * shape[-1]
        for size, (index, _) in signature.origins.items():
            if index >= len(inputs):
                raise ArgumentError(f"no input of {self.declaration} tells {size}; pass `{size}=`")
        if all(isinstance(extent, int) for shape in shapes for extent in shape):
            self._check(signature, shapes, types)
        like = next(tensor for tensor in tensors if tensor is not None)
        count = len(self.declaration.inputs)
        inferred = signature.infer_shapes([*shapes, *[[]] * (count - len(shapes))])
        outputs = tuple(
            like.new_empty(stored_shape(shape, name), dtype=DTYPES[name])
            for shape, name in zip(inferred, signature.types[count:], strict=True)
        )
        return _as_result(outputs)

    def _check(self, signature: Any, shapes: list[list[int]], types: list[str | None]) -> None:
        """Symbolic shapes are checked only when the op runs, so as to add no guards."""
        values: list[View | int | None] = [0] * len(self.declaration.inputs)
        for i, (shape, name) in enumerate(zip(shapes, types, strict=True)):
            if name:
                stored = signature.types[i] if signature.types[i] in PACKED_TYPES else name
                values[i] = View(0, stored, tuple(shape), dense_strides(shape))
        signature.output_shapes([*values, *[None] * signature.output_count])

    def _save(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        tensors = [*self._tensors(inputs), *_as_tuple(output)]
        types = [None if tensor is None else type_of(tensor.dtype) for tensor in tensors[: len(inputs)]]
        ctx.set_materialize_grads(False)
        ctx.settings = tuple(sorted(infer_settings(self.declaration, self.settings, types).items()))
        ctx.scalars = {i: inputs[i] for i, tensor in enumerate(tensors) if tensor is None}
        ctx.forms = [None if tensor is None else (tensor.shape, tensor.dtype) for tensor in tensors]
        ctx.wanted = tuple(i for i, is_needed in enumerate(ctx.needs_input_grad) if is_needed)
        ctx.floats = tuple(i for i, result in enumerate(_as_tuple(output)) if result.dtype in DIFFERENTIABLE)
        ctx.mark_non_differentiable(
            *(result for result in _as_tuple(output) if result.dtype not in DIFFERENTIABLE)
        )
        results = tuple(i for i in ctx.floats if i < self.op._result_count)
        ctx.kept, ctx.choices = frozenset(), None
        # Which outputs will get a gradient is not known yet: usually the op's results, and at most all.
        with suppress(CompileError):  # the backward pass reports it, if there is one
            for seeded in {results, ctx.floats} - {()}:
                ctx.kept |= tensors_read(self.op, ctx.settings, ctx.wanted, seeded)
            if type(_as_tuple(output)[0]) not in PLAIN_CLASSES:
                self._register_gradients(ctx, results)
        ctx.save_for_backward(*(tensor if i in ctx.kept else None for i, tensor in enumerate(tensors)))

    def _register_gradients(self, ctx: Any, results: tuple[int, ...]) -> None:
        """A backward graph from Inductor's cache is not traced again, so each op that it may name must exist."""
        counts = range(1, len(results)) if len(results) <= _MOST_OPTIONAL_SEEDS else ()
        subsets = (subset for count in counts for subset in itertools.combinations(results, count))
        ctx.choices = {results, ctx.floats, *subsets} - {()}
        for seeded in ctx.choices:
            self._gradient(ctx, seeded)

    def _gradient(self, ctx: Any, seeded: tuple[int, ...]) -> Any:
        return custom_op(*gradient_of(self.op, ctx.settings, ctx.wanted, seeded), self.boxed).kernel

    def _can_seed(self, ctx: Any, seeded: tuple[int, ...]) -> bool:
        is_registered = ctx.choices is None or seeded in ctx.choices
        return is_registered and tensors_read(self.op, ctx.settings, ctx.wanted, seeded) <= ctx.kept

    def _backward(self, ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        given = {i: seed for i, seed in enumerate(seeds) if seed is not None and i in ctx.floats}
        gradients = {}
        if given:
            like, forms = next(iter(given.values())), ctx.forms[len(self.declaration.inputs) :]
            seeded = tuple(given) if self._can_seed(ctx, tuple(given)) else ctx.floats
            arguments = [
                ctx.scalars[i] if form is None else _stand_in(like, *form) if tensor is None else tensor
                for i, (form, tensor) in enumerate(zip(ctx.forms, ctx.saved_tensors, strict=True))
            ]
            arguments += [
                _with_unit_stride(given[i]) if i in given else like.new_zeros(forms[i][0], dtype=forms[i][1])
                for i in seeded
            ]
            gradients = dict(zip(ctx.wanted, _as_tuple(self._gradient(ctx, seeded)(*arguments)), strict=True))
        return tuple(gradients.get(i) for i in range(len(ctx.needs_input_grad)))


def _read_by_gradients(op: Op, wanted: tuple[int, ...]) -> frozenset[int]:
    """The parameters that a backward pass may need, whichever outputs it starts from."""
    if not wanted:
        return frozenset()
    types = op._signature(op._request).types[len(op._declaration.inputs) :]
    floats = tuple(i for i, name in enumerate(types) if DTYPES[name] in DIFFERENTIABLE)
    seedings = {floats, tuple(i for i in floats if i < op._result_count)} - {()}
    with suppress(CompileError):  # the backward pass reports it, if there is one
        return frozenset().union(*(tensors_read(op, (), wanted, seeded) for seeded in seedings))
    return frozenset()


def _stand_in(like: torch.Tensor, shape: torch.Size, dtype: torch.dtype) -> torch.Tensor:
    """For a tensor of which only the shape is used. Bytes may be pairs of 4 bits, which need a whole row."""
    return like.new_empty(shape[-1:] if dtype.itemsize == 1 else (), dtype=dtype).expand(shape)


def _with_unit_stride(seed: torch.Tensor) -> torch.Tensor:
    """The gradient of a sum is one number, expanded, which only the slow kernels can read."""
    return seed if seed.dim() == 0 or seed.stride(-1) == 1 else seed.contiguous()


def custom_op(
    op: Op, settings: Mapping[str, str], boxed: tuple[int, ...] = (), listed: tuple[int, ...] = ()
) -> CustomOp:
    from ._torch_lists import ListOp

    identity = (op._key, boxed, listed, *sorted(settings.items()))
    with _LOCK:
        if identity not in _REGISTERED:
            # The name stands for everything that decides the results, because Inductor's caches go by it.
            name = f"{op.__name__}_{hashlib.sha256(repr((version(), identity)).encode()).hexdigest()[:12]}"
            _REGISTERED[identity] = (
                ListOp(op, settings, boxed, listed, name) if listed else CustomOp(op, settings, boxed, name)
            )
        return _REGISTERED[identity]


def _resolve(
    key: str,
    dtypes: tuple[Any, ...],
    keywords: tuple[str, ...],
    settings: tuple[Any, ...],
    is_training: bool,
    boxed: tuple[int, ...] | None,
    listed: tuple[int, ...] = (),
) -> tuple[str, tuple[int, ...], tuple[int, ...]]:
    """The custom op for a call, where each of its inputs is found in the call, and the parameters to return.

    `boxed` is None unless the call is traced; then it lists the arguments that the tracer holds as tensors.
    `listed` are those that are lists.
    """
    op = OPS[key]
    declaration = op._declaration
    slots = assign_slots(declaration, len(dtypes) - len(keywords), keywords)
    order = tuple(slots.index(i) if i in slots else -1 for i in range(len(declaration.inputs)))
    check_complete(declaration, [position if position >= 0 else None for position in order])
    names = [
        name
        for name, slot in zip(keywords, slots[len(slots) - len(keywords) :], strict=True)
        if slot == SETTING
    ]
    texts = {name: setting_text(name, value) for name, value in zip(names, settings, strict=True)}
    types = [type_of(dtypes[i]) if i >= 0 and dtypes[i] is not None else None for i in order]
    for parameter, position, name in zip(declaration.inputs, order, types, strict=True):
        if position >= 0 and (name is None) != (parameter.role == SCALAR):
            raise ArgumentError(f"{parameter.name} must be a {'tensor' if name is None else 'number'}")
    if OUT in slots and dtypes[slots.index(OUT)] is not None:
        types += [None if dtype is None else type_of(dtype) for dtype in dtypes[slots.index(OUT)]]
        texts = infer_settings(declaration, texts, types)
    if (
        is_training
        and not declaration.updated
        and (saving := with_statistics(op, tuple(sorted(infer_settings(declaration, texts, types).items()))))
    ):
        op, texts = saving, {}
    lists = tuple(i for i, position in enumerate(order) if position in listed)
    if boxed is None:
        chosen = custom_op(op, texts, (), lists)
        operator = chosen.operator if declaration.updated else chosen.kernel
    else:
        operator = custom_op(
            op, texts, tuple(i for i, position in enumerate(order) if position in boxed), lists
        ).operator
    return operator.overloadpacket.__name__, order, declaration.results


# What torch.compiler.assume_constant_result does, without the second or so that importing Dynamo takes.
vars(_resolve)["_dynamo_marked_constant"] = True


def call(key: str, input_names: Sequence[str], inputs: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Calls an op through PyTorch's dispatcher. Dynamo traces this function."""
    given = [*inputs, *keywords.values()]
    out = None if "out" in input_names else keywords.get("out")
    outs = () if out is None else tuple(out) if isinstance(out, (tuple, list)) else (out,)
    tensors = [value for value in (*given, *outs) if isinstance(value, torch.Tensor)]
    is_training = is_recorded(tensors)
    if outs and is_training:
        raise ArgumentError("`out=` does not support gradients, but a tensor requires them")
    dtypes: list[Any] = [value.dtype if isinstance(value, torch.Tensor) else None for value in given]
    if outs:
        dtypes[len(inputs) + list(keywords).index("out")] = tuple(
            None if o is None else o.dtype for o in outs
        )
    settings, boxed = settings_and_boxed(input_names, given, keywords)
    name, order, returned = _resolve(key, tuple(dtypes), tuple(keywords), settings, is_training, boxed)
    arguments = [given[i] if i >= 0 else None for i in order]
    if boxed is None:
        arguments = list(map(_for_dispatcher, OPS[key]._declaration.inputs, arguments))
    count = len([i for i in returned if i >= len(arguments)])
    if outs and len(outs) != count:
        raise ArgumentError(f"the op needs {count} in `out`, not {len(outs)}")
    results = _as_tuple(getattr(torch.ops.tessel, name).default(*arguments))[:count]
    if outs:
        results = _stored(results, outs)
    parameters = [*arguments, *results]
    return parameters[returned[0]] if len(returned) == 1 else tuple(parameters[i] for i in returned)


def settings_and_boxed(
    input_names: Sequence[str], given: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[tuple[Any, ...], tuple[int, ...] | None]:
    """What `_resolve` takes under those names."""
    settings = tuple(
        _constant(value) for name, value in keywords.items() if name not in input_names and name != "out"
    )
    if not torch.compiler.is_compiling():
        return settings, None
    # Dynamo takes each of NumPy's numbers for an array, and that for a tensor.
    return settings, tuple(i for i, value in enumerate(given) if isinstance(value, numpy.ndarray))


def _constant(value: Any) -> Any:
    """A setting is compiled in, so a symbolic one has to take its value."""
    if isinstance(value, bool) or not isinstance(value, (int, float, torch.SymInt, torch.SymFloat)):
        return value
    return (
        torch.fx.experimental.symbolic_shapes.guard_scalar(value) if torch.compiler.is_compiling() else value
    )


def _for_dispatcher(parameter: Parameter, value: Any) -> Any:
    """It takes none of NumPy's numbers."""
    return value if isinstance(value, _DISPATCHED) else plain_number(parameter, value)


def _stored(results: Sequence[torch.Tensor], outs: Sequence[torch.Tensor | None]) -> tuple[torch.Tensor, ...]:
    for result, out in zip(results, outs, strict=True):
        if out is not None:
            check_one_device([("an input", result), ("`out`", out)])
            if out.shape != result.shape or out.dtype != result.dtype:
                raise ArgumentError("`out` does not have the shape and type of the result")
    return tuple(
        result if out is None else out.copy_(result) for result, out in zip(results, outs, strict=True)
    )
