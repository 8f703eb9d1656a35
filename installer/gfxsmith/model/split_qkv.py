"""The op behind the smoke kernel, and the protocol that every checked op meets."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol

from gfxsmith.model.metadata import MetadataBinding, TensorLayout

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class OpUnderTest(Protocol):
    @property
    def name(self) -> str: ...

    def run_cpu(self, seed: int) -> "NDArray[np.float32]":
        """The right result for the input that `seed` gives, as one flat array."""


@dataclass(frozen=True, slots=True)
class SplitQkvOp:
    """Split rows of `q_dim + 2 * kv_dim` values into Q, K and V.

    In memory, `padding` unused elements follow each row of all four tensors.
    """

    tokens: int
    q_dim: int
    kv_dim: int
    dtype: Literal["f32", "f16", "bf16"] = "f32"
    padding: int = 0

    def __post_init__(self) -> None:
        if self.tokens < 2:
            raise ValueError("with fewer than 2 tokens, a plain copy would pass for a split")
        if min(self.q_dim, self.kv_dim) < 1 or self.padding < 0:
            raise ValueError("q_dim and kv_dim must be positive, and padding not negative")

    @property
    def name(self) -> str:
        return "split_qkv"

    @property
    def widths(self) -> tuple[int, int, int, int]:
        """The columns of the input, Q, K and V."""
        return self.q_dim + 2 * self.kv_dim, self.q_dim, self.kv_dim, self.kv_dim

    def metadata(self) -> MetadataBinding:
        pitches = ((width, width + self.padding) for width in self.widths)
        return MetadataBinding.of(
            [
                TensorLayout(self.tokens * pitch, (self.tokens, width), (pitch, 1))
                for width, pitch in pitches
            ]
        )

    def input(self, seed: int) -> "NDArray[Any]":
        """`[tokens, q_dim + 2 * kv_dim]`, uniform in [-2, 2) and then rounded to the dtype."""
        import ml_dtypes
        import numpy as np

        dtype = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}[self.dtype]
        values = np.random.default_rng(seed).uniform(-2, 2, (self.tokens, self.widths[0]))
        return values.astype(dtype)

    def split(self, rows: "NDArray[Any]") -> "tuple[NDArray[Any], NDArray[Any], NDArray[Any]]":
        v_start = self.q_dim + self.kv_dim
        return rows[:, : self.q_dim], rows[:, self.q_dim : v_start], rows[:, v_start:]

    def run_cpu(self, seed: int) -> "NDArray[np.float32]":
        """All of Q, then all of K, then all of V."""
        import numpy as np

        return np.concatenate(self.split(self.input(seed).astype(np.float32)), axis=None)
