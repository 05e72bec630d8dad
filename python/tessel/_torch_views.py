"""Updates of views that PyTorch, as of 2.11, would put in the wrong place or refuse.

torch.compile rebuilds a view that a custom op mutates from its base and its offset, and gets that offset wrong in
two cases. Both are silent.
"""

from functools import cache
from typing import Any

import torch

from ._torch_arrays import PLAIN_CLASSES


@cache
def lower_storage_offsets() -> None:
    """Inductor takes a symbolic offset for 0, so under dynamic shapes an update of `cache[1]` writes `cache[0]`."""
    from torch._inductor import lowering, virtualized

    def traced_offset(_: Any) -> Any:
        offset = virtualized.V.graph.current_node.meta["val"]
        return offset.node.expr if isinstance(offset, torch.SymInt) else offset

    operator = torch.ops.aten.sym_storage_offset.default
    if operator not in lowering.lowerings or operator in lowering.fallbacks:
        lowering.lowerings[operator] = traced_offset


def would_be_misplaced(tensor: torch.Tensor) -> bool:
    """Whether it is a traced view of a graph input that starts inside its storage. That start would count twice."""
    if type(tensor) in PLAIN_CLASSES:
        return False
    base = (
        getattr(tensor, "_inference_mode_base", None) if torch.is_inference_mode_enabled() else tensor._base
    )
    return base is not None and bool(base.storage_offset() != 0)


def write_back(tensor: torch.Tensor, result: torch.Tensor, has_spare_bits: bool) -> None:
    """Pairs of 4 bits go as bytes, whichever type holds them, and leave the spare half of an odd row alone."""
    if tensor.dtype == result.dtype and not has_spare_bits:
        # Reading this tells a view that its base has got a history, as when a sibling was just written. Until
        # then autograd takes it for a leaf.
        _ = tensor.grad_fn
        tensor.copy_(result)
        return
    old, new = tensor.view(torch.uint8), result.view(torch.uint8)
    if has_spare_bits:
        new = torch.cat([new[..., :-1], new[..., -1:] | old[..., -1:] & 0xF0], -1)
    old.copy_(new)
