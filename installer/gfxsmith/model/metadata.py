"""The buffer from which a kernel reads its arguments' lengths, shapes and strides.

The layout is that of cubecl 0.8.1 (`cubecl-core/src/codegen/metadata.rs`).
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from math import prod
from typing import Self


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
    """`data` is u32 words. The first `static_len` lie at places known from the signature alone."""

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
