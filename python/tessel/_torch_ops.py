"""Ops as `torch.library` custom ops, with their shape functions and gradients."""

import hashlib
import keyword
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ._arrays import View, dense_strides, type_of
from ._binding import OUT, SETTING, Call, assign_slots, check_complete, infer_settings, setting_text
from ._errors import ArgumentError
from ._gradients import gradient_of, with_statistics
from ._native import FLOAT_TYPES, PACKED_TYPES, SCALAR, TYPES
from ._op import OPS, Op
from ._routes import try_launch
from ._source import Parameter
from ._torch_arrays import DTYPES

_LIBRARY = torch.library.Library("tessel", "FRAGMENT")
_REGISTERED: dict[tuple[Any, ...], "CustomOp"] = {}
_LOCK = threading.Lock()


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


class CustomOp:
    """One op with one choice of settings. Types that the arguments can tell stay open."""

    def __init__(self, op: Op, settings: Mapping[str, str], name: str) -> None:
        self.op, self.settings, self.name = op, dict(settings), name
        self.declaration = op._declaration
        inputs = ", ".join(self._schema_of(parameter) for parameter in self.declaration.inputs)
        outputs = ", ".join("Tensor" for _ in self.declaration.outputs)
        _LIBRARY.define(f"{name}({inputs}) -> ({outputs})", tags=(torch.Tag.pt2_compliant_tag,))
        _LIBRARY.impl(name, self._run, "CompositeExplicitAutograd")
        self.operator = getattr(torch.ops.tessel, name).default
        torch.library.register_fake(self.operator, self._shapes, lib=_LIBRARY)
        torch.library.register_autograd(self.operator, self._backward, setup_context=self._save, lib=_LIBRARY)

    def _schema_of(self, parameter: Parameter) -> str:
        label = parameter.name + "_" * keyword.iskeyword(parameter.name)
        if parameter.role != SCALAR:
            return f"Tensor {label}"
        name = parameter.type
        kind = "Scalar" if name not in TYPES else "float" if name in FLOAT_TYPES else "SymInt"
        kind = "bool" if name == "bool" else kind
        later = self.declaration.inputs[self.declaration.inputs.index(parameter) :]
        default = "=None" if all(other.fallback for other in later) else ""
        return f"{kind}{'?' if parameter.fallback else ''} {label}{default}"

    def _run(self, *inputs: Any) -> Any:
        result = try_launch(self.op._routes, inputs, self.settings)
        if result is None:
            result = self.op._run(Call.bind(self.declaration, inputs, self.settings), (inputs, self.settings))
        return result

    def _shapes(self, *inputs: Any) -> Any:
        tensors = [value if isinstance(value, torch.Tensor) else None for value in inputs]
        types = [None if tensor is None else type_of(tensor.dtype) for tensor in tensors]
        signature = self.op._signature(
            self.op._request.defining(infer_settings(self.declaration, self.settings, types))
        )
        shapes = [[] if tensor is None else list(tensor.shape) for tensor in tensors]
        for parameter, shape, name, axes in zip(
            self.declaration.inputs, shapes, signature.types, signature.axes, strict=False
        ):
            if len(shape) != len(axes):
                raise ArgumentError(f"{parameter.name} must have {len(axes)} axes, not {len(shape)}")
            if name in PACKED_TYPES:
                shape[-1] *= 2
        for size, (index, _) in signature.origins.items():
            if index >= len(inputs):
                raise ArgumentError(f"no input of {self.declaration} tells {size}; pass `{size}=`")
        if all(isinstance(extent, int) for shape in shapes for extent in shape):
            self._check(signature, shapes, types)
        sizes = signature.solve(shapes)
        like = next(tensor for tensor in tensors if tensor is not None)
        positions = range(len(self.declaration.inputs), len(signature.types))
        outputs = tuple(
            like.new_empty(signature.shape(i, sizes), dtype=DTYPES[signature.types[i]]) for i in positions
        )
        return outputs[0] if len(outputs) == 1 else outputs

    def _check(self, signature: Any, shapes: list[list[int]], types: list[str | None]) -> None:
        """Symbolic shapes are checked only when the op runs, so as to add no guards."""
        values: list[View | int | None] = [0] * len(self.declaration.inputs)
        for i, (shape, name) in enumerate(zip(shapes, types, strict=True)):
            if name:
                stored = signature.types[i] if signature.types[i] in PACKED_TYPES else name
                values[i] = View(0, stored, tuple(shape), dense_strides(shape))
        signature.output_shapes([*values, *[None] * signature.output_count])

    def _save(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.set_materialize_grads(False)
        ctx.scalars = [None if isinstance(value, torch.Tensor) else value for value in inputs]
        ctx.save_for_backward(
            *(value if isinstance(value, torch.Tensor) else None for value in inputs), *_as_tuple(output)
        )

    def _backward(self, ctx: Any, *seeds: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        saved, count = ctx.saved_tensors, len(ctx.scalars)
        inputs = [
            scalar if tensor is None else tensor for scalar, tensor in zip(ctx.scalars, saved, strict=False)
        ]
        wanted = tuple(i for i, is_needed in enumerate(ctx.needs_input_grad) if is_needed)
        seeded = {i: seed for i, seed in enumerate(seeds) if seed is not None and seed.is_floating_point()}
        gradients = {}
        if seeded:
            types = [None if tensor is None else type_of(tensor.dtype) for tensor in saved[:count]]
            settings = tuple(sorted(infer_settings(self.declaration, self.settings, types).items()))
            operator = custom_op(*gradient_of(self.op, settings, wanted, tuple(seeded))).operator
            results = operator(*inputs, *saved[count:], *map(_with_unit_stride, seeded.values()))
            gradients = dict(zip(wanted, _as_tuple(results), strict=True))
        return tuple(gradients.get(i) for i in range(len(ctx.needs_input_grad)))


def _with_unit_stride(seed: torch.Tensor) -> torch.Tensor:
    """The gradient of a sum is one number, expanded, which only the slow kernels can read."""
    return seed if seed.dim() == 0 or seed.stride(-1) == 1 else seed.contiguous()


def custom_op(op: Op, settings: Mapping[str, str]) -> CustomOp:
    identity = (op._key, *sorted(settings.items()))
    with _LOCK:
        if identity not in _REGISTERED:
            # The name stands for everything that decides the results, because Inductor's caches go by it.
            name = f"{op.__name__}_{hashlib.sha256(repr(identity).encode()).hexdigest()[:12]}"
            _REGISTERED[identity] = CustomOp(op, settings, name)
        return _REGISTERED[identity]


def _resolve(
    key: str, dtypes: tuple[Any, ...], keywords: tuple[str, ...], settings: tuple[Any, ...], is_training: bool
) -> tuple[str, tuple[int, ...], int]:
    """The custom op for a call, where each of its inputs is found in the call, and how many outputs count."""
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
    if is_training and (
        saving := with_statistics(op, tuple(sorted(infer_settings(declaration, texts, types).items())))
    ):
        op, texts = saving, {}
    return custom_op(op, texts).name, order, len(declaration.outputs)


# What torch.compiler.assume_constant_result does, without the second or so that importing Dynamo takes.
vars(_resolve)["_dynamo_marked_constant"] = True


def call(key: str, input_names: Sequence[str], inputs: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Calls an op through PyTorch's dispatcher. Dynamo traces this function."""
    given = [*inputs, *keywords.values()]
    out = None if "out" in input_names else keywords.get("out")
    outs = () if out is None else tuple(out) if isinstance(out, (tuple, list)) else (out,)
    tensors = [value for value in (*given, *outs) if isinstance(value, torch.Tensor)]
    is_training = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    if outs and is_training:
        raise ArgumentError("`out=` does not support gradients, but a tensor requires them")
    dtypes: list[Any] = [value.dtype if isinstance(value, torch.Tensor) else None for value in given]
    if outs:
        dtypes[len(inputs) + list(keywords).index("out")] = tuple(
            None if o is None else o.dtype for o in outs
        )
    settings = tuple(
        _constant(value) for name, value in keywords.items() if name not in input_names and name != "out"
    )
    name, order, count = _resolve(key, tuple(dtypes), tuple(keywords), settings, is_training)
    results = _as_tuple(
        getattr(torch.ops.tessel, name).default(*(given[i] if i >= 0 else None for i in order))
    )[:count]
    if outs:
        results = tuple(_stored(result, o) for result, o in zip(results, outs, strict=True))
    return results[0] if count == 1 else results


def _constant(value: Any) -> Any:
    """A setting is compiled in, so a symbolic one has to take its value."""
    if isinstance(value, bool) or not isinstance(value, (int, float, torch.SymInt, torch.SymFloat)):
        return value
    return (
        torch.fx.experimental.symbolic_shapes.guard_scalar(value) if torch.compiler.is_compiling() else value
    )


def _stored(result: torch.Tensor, out: torch.Tensor | None) -> torch.Tensor:
    if out is not None and (out.shape != result.shape or out.dtype != result.dtype):
        raise ArgumentError("`out` does not have the shape and type of the result")
    return result if out is None else out.copy_(result)
