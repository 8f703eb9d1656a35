"""The ops that a recipe can name, and the one that it can define."""

from collections.abc import Mapping

from gfxsmith.validate.ops.attention import (
    Attention,
    AttentionBackward,
    AttentionDropout,
    AttentionKvCache,
    AttentionVarlen,
)
from gfxsmith.validate.ops.base import Op, Shapes, Tensors
from gfxsmith.validate.ops.dense import Copy, Gemm, RmsNorm, SiluMul, VectorAdd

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
