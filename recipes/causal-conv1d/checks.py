"""The extension's convolution, and the same sum spelt out. See docs/checks.md."""

import torch
import torch.nn.functional as F
from causal_conv1d import causal_conv1d_fn  # type: ignore[import-not-found]
from torch import Tensor


def causal_conv1d(x: Tensor, weight: Tensor, bias: Tensor) -> dict[str, Tensor]:
    """Each memory layout has a kernel of its own."""
    channels_last = x.transpose(1, 2).contiguous().transpose(1, 2)
    return {
        "out": causal_conv1d_fn(x, weight, bias, activation="silu"),
        "channels_last": causal_conv1d_fn(channels_last, weight, bias, activation="silu"),
    }


def causal_conv1d_reference(x: Tensor, weight: Tensor, bias: Tensor) -> dict[str, Tensor]:
    width = weight.shape[1]
    recent = F.pad(x, (width - 1, 0)).unfold(2, width, 1)
    total = (recent * weight[:, None]).sum(-1) + bias[:, None]
    out = total * torch.sigmoid(total)
    return {"out": out, "channels_last": out}
