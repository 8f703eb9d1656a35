"""A linear layer whose weights torchao has quantized. See docs/checks.md."""

import torch
from torch import Tensor
from torchao import quantization  # type: ignore[import-not-found]

GROUP = 32


def _uneven(weight: Tensor) -> Tensor:
    """Rows of several sizes, so that each needs its own scale."""
    return weight * (2 ** (torch.arange(len(weight))[:, None] % 3)).to(weight)


def _quantized_layer(config: object, x: Tensor, weight: Tensor) -> Tensor:
    layer = torch.nn.Linear(weight.shape[1], len(weight), bias=False).to(weight)
    layer.load_state_dict({"weight": _uneven(weight)})
    quantization.quantize_(layer, config)
    if type(layer.weight) is torch.nn.Parameter:
        raise LookupError("a silent fallback: torchao left the weights as they were")
    with torch.no_grad():
        return layer(x)


def torchao_int8(x: Tensor, weight: Tensor) -> Tensor:
    return _quantized_layer(quantization.Int8WeightOnlyConfig(), x, weight)


def torchao_int8_reference(x: Tensor, weight: Tensor) -> Tensor:
    return x @ _uneven(weight).T


def torchao_int4(x: Tensor, weight: Tensor) -> Tensor:
    config = quantization.IntxWeightOnlyConfig(torch.int4, quantization.PerGroup(GROUP))
    return _quantized_layer(config, x, weight)


def torchao_int4_reference(x: Tensor, weight: Tensor) -> Tensor:
    return x @ _uneven(weight).T
