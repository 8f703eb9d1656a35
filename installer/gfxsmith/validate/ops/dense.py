"""The simple ops. Their sizes are odd, so that a kernel's last, partial tile is checked too."""

from collections.abc import Mapping
from typing import ClassVar, Self

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from gfxsmith.validate.ops.base import Op, Shapes, Tensors

# Rounding a result once gives an NMSE near 6e-16, 4e-8 and 3e-6. These leave room for a few more.
ROUNDING = {"f32": 1e-11, "f16": 2e-6, "bf16": 1e-4}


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
    """`eps` is large, so that a kernel that drops it fails."""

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
