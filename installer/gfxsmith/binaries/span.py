"""Bounded reads from a file whose offsets and sizes cannot be trusted."""

import io
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

from gfxsmith.errors import UsageError

MAX_TABLE_BYTES = 32 * 2**20
MAX_RECORDS = 100_000
CHUNK_BYTES = 2**16

T = TypeVar("T")


class Malformed(Exception):
    """The bytes contradict their format, or pass a limit. `blaming` adds the file's name."""


@dataclass(frozen=True, slots=True)
class Span:
    """`size` bytes of a seekable stream, from `start`."""

    stream: IO[bytes]
    start: int
    size: int

    @classmethod
    def whole(cls, stream: IO[bytes]) -> "Span":
        return cls(stream, 0, stream.seek(0, io.SEEK_END))

    def part(self, offset: int, size: int, what: str) -> "Span":
        if offset + size > self.size:
            raise Malformed(f"{what} ends at byte {offset + size:,}, of only {self.size:,}")
        return Span(self.stream, self.start + offset, size)

    def after(self, offset: int) -> "Span":
        offset = min(offset, self.size)
        return Span(self.stream, self.start + offset, self.size - offset)

    def head(self, count: int) -> bytes:
        """The first `count` bytes, or all if there are fewer."""
        self.stream.seek(self.start)
        return self.stream.read(min(count, self.size))

    def table(self, offset: int, size: int, what: str) -> bytes:
        """Bytes that describe the file, and so are never many."""
        part = self.part(offset, size, what)
        if size > MAX_TABLE_BYTES:
            raise Malformed(f"{what} is larger than the limit of {MAX_TABLE_BYTES // 2**20} MiB")
        return part.head(size)

    def unpack(self, layout: str, offset: int, what: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.table(offset, struct.calcsize(layout), what))

    def past_padding(self) -> "Span":
        """The rest, from the first byte that is not zero."""
        rest = self
        while (chunk := rest.head(4096)) and chunk == bytes(len(chunk)):
            rest = rest.after(len(chunk))
        return rest.after(len(chunk) - len(chunk.lstrip(b"\0")))


def limited(records: Iterable[T], what: str) -> Iterator[T]:
    for count, record in enumerate(records):
        if count == MAX_RECORDS:
            raise Malformed(f"it has more {what} than the limit of {MAX_RECORDS:,}")
        yield record


@contextmanager
def blaming(name: str | Path) -> Iterator[None]:
    """Turn a failure to read into an error that names the file."""
    try:
        yield
    except Malformed as error:
        raise UsageError(
            f"{name} is truncated or damaged: {error}", hint="download or build it again"
        ) from error
    except OSError as error:
        raise UsageError(
            f"cannot read {name}: {error.strerror or error}", hint="check the path"
        ) from error
