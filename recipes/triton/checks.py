"""A kernel that Triton must compile, load and launch. See docs/checks.md."""

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK = 1024


# Triton reads a kernel's annotations, and pointers must have none.
@triton.jit  # type: ignore[untyped-decorator]
def _add(x, y, out, size, block: tl.constexpr):  # type: ignore[no-untyped-def]
    offsets = tl.program_id(0) * block + tl.arange(0, block)
    inside = offsets < size
    total = tl.load(x + offsets, mask=inside) + tl.load(y + offsets, mask=inside)
    tl.store(out + offsets, total, mask=inside)


def vector_add(x: Tensor, y: Tensor) -> Tensor:
    out = torch.full_like(x, torch.nan)
    _add[(triton.cdiv(x.numel(), BLOCK),)](x, y, out, x.numel(), block=BLOCK)
    return out
