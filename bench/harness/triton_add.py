"""The Triton launch that a warm call is measured beside."""

import triton
import triton.language as tl
from torch import Tensor

BLOCK = 1024


@triton.jit
def _add(a: tl.tensor, b: tl.tensor, c: tl.tensor, count: tl.tensor, block: tl.constexpr) -> None:
    i = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(c + i, tl.load(a + i, i < count) + tl.load(b + i, i < count), i < count)


def launch(a: Tensor, b: Tensor, c: Tensor) -> None:
    count = a.numel()
    _add[((count + BLOCK - 1) // BLOCK,)](a, b, c, count, BLOCK)
