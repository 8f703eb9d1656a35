"""A layer of SGLang's models, which needs its run time and its kernels. See docs/checks.md."""

from unittest.mock import patch

import torch
from sglang.srt.layers.activation import SiluAndMul  # type: ignore[import-not-found]
from torch import Tensor


def silu_mul(gate: Tensor, up: Tensor) -> Tensor:
    """Where SGLang does not recognize the platform, the layer computes with torch's own ops."""
    fallback = LookupError("a silent fallback: the layer used torch's silu, not SGLang's kernel")
    with patch("torch.nn.functional.silu", side_effect=fallback):
        out: Tensor = SiluAndMul()(torch.cat([gate, up], -1))
    return out
