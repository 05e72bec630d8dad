"""Refuses an update before PyTorch's dispatcher gets it.

There a call is several steps: kernels for each type in a list, and copies into `out` and into the updated tensors.
If a later one were refused, the earlier ones would have changed the arguments.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch

from ._binding import Call
from ._devices import check_items
from ._errors import ArgumentError
from ._lists import ListCall, blaming
from ._native import UPDATED
from ._torch_arrays import DIFFERENTIABLE, PLAIN_CLASSES, TORCH, is_protected_leaf, is_recorded

if TYPE_CHECKING:
    from ._op import Op, Plan


def check_update(op: "Op", call: Call) -> None:
    tensors = [tensor for _, tensor in call.arrays()]
    if not op._declaration.updated or not _have_memory(tensors):
        return
    with torch._C._DisableTorchDispatch():
        _check_written(call, is_recorded(tensors))
        _check_memory(op, [call], [op._plan(call)])


def check_updates(lists: ListCall) -> None:
    tensors = [tensor for item in lists.items for _, tensor in item.arrays()]
    if not lists.op._declaration.updated or not _have_memory(tensors):
        return
    is_training = is_recorded(tensors)
    with torch._C._DisableTorchDispatch():
        for i, item in enumerate(lists.items):
            with blaming(i):
                _check_written(item, is_training)
        _check_memory(lists.op, lists.items, lists.plan())


def _have_memory(tensors: Sequence[torch.Tensor]) -> bool:
    return (
        all(type(tensor) in PLAIN_CLASSES and not tensor.is_meta for tensor in tensors)
        and torch._C._get_tracing_state() is None
        and not torch._C._are_functorch_transforms_active()
    )


def _check_written(call: Call, is_training: bool) -> None:
    call.check_writable(TORCH)
    for parameter, tensor in call.written():
        if is_training and parameter.role == UPDATED and (kind := _protected_kind(tensor)):
            raise ArgumentError(
                f"{parameter.name} is {kind}, so it cannot be updated while gradients are recorded; "
                "pass a clone, or call under torch.no_grad()"
            )


def _check_memory(op: "Op", calls: Sequence[Call], plans: Sequence["Plan"]) -> None:
    for call, plan in zip(calls, plans, strict=True):
        op._allocate_outputs(call, plan)
    check_items(
        tuple(plan.signature._handle for plan in plans), [value for plan in plans for value in plan.values]
    )


def _protected_kind(tensor: torch.Tensor) -> str | None:
    """Why autograd would refuse to have it written, if it would."""
    if tensor.is_inference():
        return "an inference tensor"
    base = tensor._base
    if is_protected_leaf(tensor):
        return f"{'a' if base is None else 'a view of a'} leaf that requires a gradient"
    autograd = torch._C._autograd
    if (
        base is not None
        and tensor.dtype in DIFFERENTIABLE
        and autograd._get_creation_meta(tensor) != autograd.CreationMeta.DEFAULT
    ):
        return "one of several views from one function, or a view made without gradients"
    return None
