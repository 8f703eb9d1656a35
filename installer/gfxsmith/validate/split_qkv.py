"""The smoke kernel's op and metadata buffer, and the protocol that every checked op meets."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from math import prod
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


# The buffer from which a kernel reads its arguments' lengths, shapes and strides.
#
# The layout is that of cubecl 0.8.1 (`cubecl-core/src/codegen/metadata.rs`).


@dataclass(frozen=True, slots=True)
class ArrayLayout:
    """A plain buffer. Lengths count elements."""

    buffer_len: int
    len: int


@dataclass(frozen=True, slots=True)
class TensorLayout:
    """A strided view of a buffer. All three count elements."""

    buffer_len: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def __post_init__(self) -> None:
        if len(self.shape) != len(self.strides):
            raise ValueError(f"shape {self.shape} and strides {self.strides} differ in length")

    @property
    def len(self) -> int:
        return prod(self.shape)


@dataclass(frozen=True, slots=True)
class MetadataBinding:
    """A kernel's metadata buffer.

    `data` is u32 words. The first `static_len` lie at places known from the signature alone.
    """

    data: tuple[int, ...] = ()
    static_len: int = 0

    def __post_init__(self) -> None:
        for word in self.data:
            if not 0 <= word < 2**32:
                raise ValueError(f"{word} does not fit in a u32")

    @classmethod
    def of(cls, buffers: Sequence[ArrayLayout | TensorLayout]) -> Self:
        """Bind a kernel's buffers, given in the order of its arguments."""
        tensors = [buffer for buffer in buffers if isinstance(buffer, TensorLayout)]
        static_len = 2 * len(buffers) + 3 * len(tensors)
        ranks = [len(tensor.shape) for tensor in tensors]
        offsets = list(accumulate(ranks * 2, initial=static_len))[:-1]
        words = chain(
            (buffer.buffer_len for buffer in buffers),
            (buffer.len for buffer in buffers),
            ranks,
            offsets,
            *(tensor.shape for tensor in tensors),
            *(tensor.strides for tensor in tensors),
        )
        return cls(tuple(words), static_len)

    def to_bytes(self) -> bytes:
        return struct.pack(f"<{len(self.data)}I", *self.data)


class OpUnderTest(Protocol):
    @property
    def name(self) -> str: ...

    def run_cpu(self, seed: int) -> "NDArray[np.float32]":
        """Compute the right result for the input that `seed` gives, as one flat array."""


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

    def input(self, seed: int) -> "NDArray[np.float32]":
        """Draw `[tokens, q_dim + 2 * kv_dim]` values, uniform in [-2, 2), rounded to the dtype."""
        import numpy as np

        values = np.random.default_rng(seed).random((self.tokens, self.widths[0]), np.float32)
        return self.from_bits(self.to_bits(values * 4 - 2))

    def to_bits(self, values: "NDArray[Any]") -> "NDArray[Any]":
        """Encode finite float32 values as the dtype does, in unsigned integers of its width."""
        if self.dtype == "f16":
            return values.astype("f2").view("u2")
        words: NDArray[Any] = values.view("u4")
        if self.dtype == "bf16":
            # To the nearest, ties to even. Importing ml_dtypes would double the time of `verify`.
            words = ((words + 0x7FFF + (words >> 16 & 1)) >> 16).astype("u2")
        return words

    def from_bits(self, bits: "NDArray[Any]") -> "NDArray[np.float32]":
        if self.dtype == "f16":
            return bits.view("f2").astype("f4")
        words: NDArray[Any] = bits.astype("u4") << (32 - 8 * bits.itemsize)
        return words.view("f4")

    def split(self, rows: "NDArray[Any]") -> "tuple[NDArray[Any], NDArray[Any], NDArray[Any]]":
        v_start = self.q_dim + self.kv_dim
        return rows[:, : self.q_dim], rows[:, self.q_dim : v_start], rows[:, v_start:]

    def run_cpu(self, seed: int) -> "NDArray[np.float32]":
        """Return all of Q, then all of K, then all of V."""
        import numpy as np

        return np.concatenate(self.split(self.input(seed)), axis=None)
