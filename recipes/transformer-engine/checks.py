"""Transformer Engine's layers with given weights, its attention and FP8. See docs/checks.md."""

import torch
import transformer_engine.pytorch as te  # type: ignore[import-not-found]
from torch import Tensor
from transformer_engine.common import recipe  # type: ignore[import-not-found]


def gemm(a: Tensor, b: Tensor) -> Tensor:
    layer = te.Linear(b.shape[1], b.shape[0], bias=False, params_dtype=b.dtype, device=b.device)
    return _applied(layer, b, a)


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return _applied(te.RMSNorm(len(weight), eps=eps, dtype=x.dtype, device=x.device), weight, x)


def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float, **_: object) -> Tensor:
    layer = te.DotProductAttention(
        q.shape[2],
        q.shape[3],
        num_gqa_groups=k.shape[2],
        qkv_format="bshd",
        attn_mask_type="causal" if causal else "no_mask",
        softmax_scale=scale,
    )
    out: Tensor = layer(q.contiguous(), k.contiguous(), v.contiguous())
    return out.reshape(q.shape)


def te_fp8_linear(gpu: int | None) -> tuple[list[float], bool]:
    """Sum 128 times 16.5. At the first step the scale is 1, and FP8 rounds each term to 16."""
    device = "cpu" if gpu is None else f"cuda:{gpu}"
    ones = torch.ones(128, 128, dtype=torch.bfloat16, device=device)
    with te.autocast(enabled=True, recipe=recipe.DelayedScaling()):
        out = gemm(16.5 * ones, ones)
    return out.float().unique().tolist(), out.is_cuda


def _applied(layer: torch.nn.Module, weight: Tensor, x: Tensor) -> Tensor:
    with torch.no_grad():
        layer.get_parameter("weight").copy_(weight)
        out: Tensor = layer(x)
    return out
