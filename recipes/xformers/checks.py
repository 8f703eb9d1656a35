"""Attention by whichever kernel xFormers picks. See docs/checks.md."""

from typing import Any

import torch
from torch import Tensor
from xformers import ops  # type: ignore[import-not-found]


def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float, **_: object) -> Tensor:
    mask = ops.LowerTriangularMask() if causal else None
    return ops.memory_efficient_attention(q, k, v, attn_bias=mask, scale=scale)


def attention_backward(
    q: Tensor, k: Tensor, v: Tensor, dout: Tensor, **settings: Any
) -> dict[str, Tensor]:
    leaves = [tensor.requires_grad_() for tensor in (q, k, v)]
    dq, dk, dv = torch.autograd.grad(attention(q, k, v, **settings), leaves, dout)
    return {"dq": dq, "dk": dk, "dv": dv}
