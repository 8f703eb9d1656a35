"""SageAttention's public calls, on `[batch, heads, tokens, head_dim]`. See docs/checks.md."""

from itertools import pairwise

import sageattention  # type: ignore[import-not-found]
import torch
from torch import Tensor

FIRST_LENGTH = 70  # of the two packed sequences


def prepare(interpreted: bool) -> None:
    if interpreted:  # its calls refuse any other tensor
        torch.Tensor.is_cuda = True


def _attend(q: Tensor, k: Tensor, v: Tensor, *, causal: bool = False) -> Tensor:
    scores = q @ k.mT / q.shape[-1] ** 0.5
    if causal:
        scores = scores + torch.full_like(scores, -torch.inf).triu(1)
    return scores.softmax(-1) @ v


def sage_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Cross attention, with two heads on one. The keys do not fill their last block."""
    return sageattention.sageattn(q, k, v)


def sage_attention_reference(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return _attend(q, k, v)


def sage_attention_causal(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return sageattention.sageattn(q, k, v, is_causal=True)


def sage_attention_causal_reference(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return _attend(q, k, v, causal=True)


def sage_attention_varlen(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    starts = torch.tensor([0, FIRST_LENGTH, q.shape[2]], dtype=torch.int32).to(q.device)
    packed = (each[0].transpose(0, 1).contiguous() for each in (q, k, v))
    out = sageattention.sageattn_varlen(*packed, starts, starts, FIRST_LENGTH, FIRST_LENGTH)
    return out.transpose(0, 1)[None]


def sage_attention_varlen_reference(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    spans = (slice(*ends) for ends in pairwise([0, FIRST_LENGTH, q.shape[2]]))
    return torch.cat([_attend(q[:, :, s], k[:, :, s], v[:, :, s]) for s in spans], 2)
