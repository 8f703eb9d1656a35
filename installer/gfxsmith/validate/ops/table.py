"""The ops that a recipe can name or define, and the comparison of plain values."""

import json
import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from gfxsmith.validate.ops.attention import (
    Attention,
    AttentionBackward,
    AttentionDropout,
    AttentionKvCache,
    AttentionVarlen,
)
from gfxsmith.validate.ops.base import Op, Shapes, Tensors

# Rounding a result once gives an NMSE near 6e-16, 4e-8 and 3e-6. These leave room for a few more.
ROUNDING = {"f32": 1e-11, "f16": 2e-6, "bf16": 1e-4}
_MAX_SHOWN_CHARS = 60


# The simple ops. Their sizes are odd, so that a kernel's last, partial tile is checked too.


class Copy(Op):
    name = "copy"
    limits: ClassVar = {"f32": 0.0}
    size: PositiveInt = 100_003

    def shapes(self) -> Shapes:
        return {"x": (self.size,)}

    def reference(self, inputs: Tensors) -> Tensors:
        return {"out": inputs["x"]}


class VectorAdd(Op):
    name = "vector_add"
    limits: ClassVar = ROUNDING
    size: PositiveInt = 4099

    def shapes(self) -> Shapes:
        return {"x": (self.size,), "y": (self.size,)}

    def reference(self, inputs: Tensors) -> Tensors:
        return {"out": inputs["x"] + inputs["y"]}


class RmsNorm(Op):
    """RMS normalization. `eps` is large, so that a kernel that drops it fails."""

    name = "rms_norm"
    limits: ClassVar = ROUNDING
    tokens: PositiveInt = 37
    dim: PositiveInt = 1001
    eps: PositiveFloat = 0.125

    def shapes(self) -> Shapes:
        return {"x": (self.tokens, self.dim), "weight": (self.dim,)}

    def settings(self) -> Mapping[str, object]:
        return {"eps": self.eps}

    def reference(self, inputs: Tensors) -> Tensors:
        x = inputs["x"]
        rms = np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + self.eps)
        return {"out": x / rms * inputs["weight"]}


class SiluMul(Op):
    name = "silu_mul"
    limits: ClassVar = ROUNDING
    tokens: PositiveInt = 37
    dim: PositiveInt = 1001

    def shapes(self) -> Shapes:
        return {"gate": (self.tokens, self.dim), "up": (self.tokens, self.dim)}

    def reference(self, inputs: Tensors) -> Tensors:
        gate = inputs["gate"]
        return {"out": gate / (1 + np.exp(-gate)) * inputs["up"]}


class Gemm(Op):
    """`a @ b.T`, as in a linear layer. The limit for f32 admits TF32, which a user may turn on."""

    name = "gemm"
    limits: ClassVar = {"f32": 2e-6, "f16": 1e-5, "bf16": 2e-4}
    m: PositiveInt = 131
    n: PositiveInt = 264
    k: PositiveInt = 520

    def for_simulator(self) -> Self:
        return self.model_copy(update={"m": 35, "n": 40, "k": 72})

    def shapes(self) -> Shapes:
        return {"a": (self.m, self.k), "b": (self.n, self.k)}

    def reference(self, inputs: Tensors) -> Tensors:
        return {"out": inputs["a"] @ inputs["b"].T}


OPS: Mapping[str, type[Op]] = {
    op.name: op
    for op in (
        *(Copy, VectorAdd, RmsNorm, SiluMul, Gemm),
        *(Attention, AttentionVarlen, AttentionKvCache, AttentionBackward, AttentionDropout),
    )
}


class RecipeOp(Op):
    """An op whose inputs and limit are a recipe's data, and whose reference is in its script."""

    name = "recipe"
    sizes: Shapes
    limit: float

    @property
    def tolerance(self) -> float:
        return self.limit

    def shapes(self) -> Shapes:
        return self.sizes

    def reference(self, inputs: Tensors) -> None:
        return None


class ValueOp(Op):
    """A check that returns a plain value. `arguments` go to the script's function by name."""

    name = "value"
    arguments: Mapping[str, Any]

    @property
    def label(self) -> str:
        return ""

    def shapes(self) -> Shapes:
        return {}

    def settings(self) -> Mapping[str, object]:
        return self.arguments

    def reference(self, inputs: Tensors) -> None:
        return None


def difference(expected: object, actual: object, within: float, where: str = "") -> str | None:
    """Describe where two JSON values first differ. A table may have more keys than expected."""
    parts: list[tuple[object, object, str]]
    if isinstance(expected, Mapping) and isinstance(actual, Mapping):
        parts = [(right, actual.get(key), f"{where}.{key}") for key, right in expected.items()]
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        parts = [(right, actual[n], f"{where}[{n}]") for n, right in enumerate(expected)]
    elif _is_same(expected, actual, within):
        return None
    else:
        return f"{where.lstrip('.') or 'the result'} is {shown(actual)}, not {shown(expected)}"
    faults = (difference(right, found, within, place) for right, found, place in parts)
    return next(filter(None, faults), None)


def shown(value: object) -> str:
    """Format a value as JSON, shortened for a message."""
    text = json.dumps(value, default=str)
    return text if len(text) <= _MAX_SHOWN_CHARS else f"{text[:_MAX_SHOWN_CHARS]}..."


def _is_same(expected: Any, actual: Any, within: float) -> bool:
    if {type(expected), type(actual)} <= {int, float}:  # not bool: True is no answer for 1
        return math.isfinite(expected) and abs(actual - expected) <= within * max(1, abs(expected))
    return type(expected) is type(actual) and expected == actual
