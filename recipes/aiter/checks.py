"""An op that aiter compiles on first use, unless it was built ahead. See docs/checks.md."""

import os
from importlib import import_module

from torch import Tensor

IS_TRITON_ONLY = os.environ.get("AITER_TRITON_ONLY") == "1"
kernels = import_module("aiter.ops.triton.normalization.rmsnorm" if IS_TRITON_ONLY else "aiter")


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    out: Tensor = kernels.rms_norm(x, weight, eps)
    return out
