"""One call of a kernel, described so that the emulator and a GPU get the same bytes."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Launch:
    """The kernel takes one pointer for each of `buffers`, in order. `grid` counts blocks."""

    kernel: str
    grid: tuple[int, int, int]
    block: int
    buffers: Mapping[str, bytes]
