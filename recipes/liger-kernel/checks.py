"""Three of Liger's kernels, each with its gradients. See docs/checks.md."""

from collections.abc import Callable
from importlib import import_module

import torch
import triton.language as tl
from liger_kernel.transformers import functional  # type: ignore[import-not-found]
from torch import Tensor
from torch.nn.functional import cross_entropy, silu

EPSILON = 0.125  # large, so that a kernel that drops it fails
IGNORED = -100


class _Float32(float):
    def to(self, dtype: object) -> float:
        return self


def prepare(interpreted: bool) -> None:
    """The interpreter has no libdevice, and leaves a kernel's float arguments without `to`."""
    if interpreted:
        vars(import_module("liger_kernel.ops.rms_norm"))["rsqrt"] = lambda x: 1 / tl.sqrt(x)
        interpreter = vars(import_module("triton.runtime.interpreter"))
        convert = interpreter["_implicit_cvt"]
        interpreter["_implicit_cvt"] = lambda x: _Float32(x) if type(x) is float else convert(x)


def _with_gradients(
    function: Callable[..., Tensor], dout: Tensor | None, **inputs: Tensor
) -> dict[str, Tensor]:
    """Liger writes gradients over its inputs, so it gets copies."""
    leaves = {name: tensor.clone().requires_grad_() for name, tensor in inputs.items()}
    out = function(*leaves.values())
    results = {"out": out.detach().clone().reshape(-1)}
    gradients = torch.autograd.grad(out, [*leaves.values()], None if dout is None else dout.clone())
    return results | {f"d{name}": each for name, each in zip(leaves, gradients, strict=True)}


def liger_rms_norm(x: Tensor, weight: Tensor, dout: Tensor) -> dict[str, Tensor]:
    def norm(x: Tensor, weight: Tensor) -> Tensor:
        return functional.liger_rms_norm(x, weight, EPSILON)

    return _with_gradients(norm, dout, x=x, weight=weight)


def liger_rms_norm_reference(x: Tensor, weight: Tensor, dout: Tensor) -> dict[str, Tensor]:
    def norm(x: Tensor, weight: Tensor) -> Tensor:
        return x / (x.square().mean(-1, keepdim=True) + EPSILON).sqrt() * weight

    return _with_gradients(norm, dout, x=x, weight=weight)


def liger_swiglu(gate: Tensor, up: Tensor, dout: Tensor) -> dict[str, Tensor]:
    return _with_gradients(functional.liger_swiglu, dout, gate=gate, up=up)


def liger_swiglu_reference(gate: Tensor, up: Tensor, dout: Tensor) -> dict[str, Tensor]:
    return _with_gradients(lambda gate, up: silu(gate) * up, dout, gate=gate, up=up)


def _targets(x: Tensor, weight: Tensor) -> Tensor:
    words = [IGNORED if row % 5 == 3 else 37 * row % len(weight) for row in range(len(x))]
    return torch.tensor(words).to(x.device)


def liger_linear_loss(x: Tensor, weight: Tensor) -> dict[str, Tensor]:
    """A model's last layer and its cross entropy in one, with some tokens left out."""

    def loss(x: Tensor, weight: Tensor) -> Tensor:
        return functional.liger_fused_linear_cross_entropy(x, weight, _targets(x, weight))

    return _with_gradients(loss, None, x=x / 8, weight=weight)


def liger_linear_loss_reference(x: Tensor, weight: Tensor) -> dict[str, Tensor]:
    def loss(x: Tensor, weight: Tensor) -> Tensor:
        return cross_entropy(x @ weight.T, _targets(x, weight), ignore_index=IGNORED)

    return _with_gradients(loss, None, x=x / 8, weight=weight)
