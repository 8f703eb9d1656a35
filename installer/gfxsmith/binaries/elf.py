"""A minimal ELF reader with bounded reads, enough to find device code.

pyelftools parses hash tables and symbols as it lists sections, which is too slow for a whole
environment, and it reads whatever sizes a file claims.
"""

import io
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

import msgpack

from gfxsmith.base.errors import UsageError
from gfxsmith.binaries.targets import MACHINES, Malformed, TargetId

# 64-bit and little-endian, like every host that ROCm runs on.
MAGIC = b"\x7fELF\x02\x01"
_HEADER = "<8xB9xH20xQI6xHHH"
_SECTION = struct.Struct("<II16xQQI20x")
_EM_AMDGPU = 224
_SHT_NOTE, _SHT_NOBITS = 7, 8
_SHN_XINDEX = 0xFFFF
_NT_AMDGPU_METADATA = 32
_ABI_OF_CODE_OBJECT_V4 = 2
_MAX_NAME_BYTES = 256
_MAX_NOTES = 16
MAX_TABLE_BYTES = 32 * 2**20
MAX_RECORDS = 100_000
CHUNK_BYTES = 2**16
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Span:
    """A range of a seekable stream: `size` bytes from `start`."""

    stream: IO[bytes]
    start: int
    size: int

    @classmethod
    def whole(cls, stream: IO[bytes]) -> "Span":
        return cls(stream, 0, stream.seek(0, io.SEEK_END))

    def part(self, offset: int, size: int, what: str) -> "Span":
        """Return a subrange, raising Malformed with the name `what` if it is out of bounds."""
        if offset + size > self.size:
            raise Malformed(f"{what} ends at byte {offset + size:,}, of only {self.size:,}")
        return Span(self.stream, self.start + offset, size)

    def after(self, offset: int) -> "Span":
        offset = min(offset, self.size)
        return Span(self.stream, self.start + offset, self.size - offset)

    def head(self, count: int) -> bytes:
        """Read the first `count` bytes, or all if there are fewer."""
        self.stream.seek(self.start)
        return self.stream.read(min(count, self.size))

    def table(self, offset: int, size: int, what: str) -> bytes:
        """Read metadata, which is limited to `MAX_TABLE_BYTES`."""
        part = self.part(offset, size, what)
        if size > MAX_TABLE_BYTES:
            raise Malformed(f"{what} is larger than the limit of {MAX_TABLE_BYTES // 2**20} MiB")
        return part.head(size)

    def unpack(self, layout: str, offset: int, what: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.table(offset, struct.calcsize(layout), what))

    def past_padding(self) -> "Span":
        """Skip leading zero bytes."""
        rest = self
        while (chunk := rest.head(4096)) and chunk == bytes(len(chunk)):
            rest = rest.after(len(chunk))
        return rest.after(len(chunk) - len(chunk.lstrip(b"\0")))


def limited(records: Iterable[T], what: str) -> Iterator[T]:
    """Yield the records, raising Malformed if there are more than `MAX_RECORDS`."""
    for count, record in enumerate(records):
        if count == MAX_RECORDS:
            raise Malformed(f"it has more {what} than the limit of {MAX_RECORDS:,}")
        yield record


@contextmanager
def errors_naming(name: str | Path) -> Iterator[None]:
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


@dataclass(frozen=True, slots=True)
class Section:
    name: str
    kind: int
    data: Span


def sections(elf: Span) -> Iterator[Section]:
    """Yield the sections that hold bytes, each checked to lie inside the file."""
    _, _, table_at, _, entry_size, count, names_index = elf.unpack(_HEADER, 0, "the ELF header")
    if not table_at:
        return
    if entry_size != _SECTION.size:
        raise Malformed(f"its section headers claim {entry_size} bytes each, not {_SECTION.size}")
    # Numbers too large for the ELF header stand in the first section header.
    *_, large_count, large_index = elf.unpack(_SECTION.format, table_at, "the section table")
    count = count or large_count
    names_index = large_index if names_index == _SHN_XINDEX else names_index
    table = elf.table(table_at, count * _SECTION.size, "the section table")
    if names_index >= count:
        raise Malformed(f"it looks for section names in section {names_index}, of only {count}")
    _, _, offset, size, _ = _SECTION.unpack_from(table, names_index * _SECTION.size)
    names = elf.table(offset, size, "the table of section names")
    for name_at, kind, offset, size, _ in _SECTION.iter_unpack(table):
        if kind not in (0, _SHT_NOBITS) and size:
            name = names[name_at : name_at + _MAX_NAME_BYTES].partition(b"\0")[0].decode("latin-1")
            yield Section(name, kind, elf.part(offset, size, f"section {name!r}"))


def is_code_object(data: Span) -> bool:
    """Tell whether the data is an ELF file for an AMD GPU."""
    head = data.head(20)
    return head.startswith(MAGIC) and int.from_bytes(head[18:], "little") == _EM_AMDGPU


def code_object_target(elf: Span) -> TargetId:
    """Read a code object's target from its header flags.

    For an arch newer than our table, it comes from the metadata note.
    """
    abi, _, _, flags, *_ = elf.unpack(_HEADER, 0, "the ELF header")
    if arch := MACHINES.get(flags & 0xFF):
        return TargetId(arch, _modes(flags) if abi >= _ABI_OF_CODE_OBJECT_V4 else ())
    for section in sections(elf):
        if section.kind == _SHT_NOTE and (named := _noted_target(section.data)):
            return TargetId.parse(named)
    raise Malformed(f"it is for an unknown GPU (machine {flags & 0xFF:#x}) and has no metadata")


def _modes(flags: int) -> tuple[str, ...]:
    settings = {"sramecc": flags >> 10 & 3, "xnack": flags >> 8 & 3}  # 2 is off and 3 is on
    return tuple(name + "-+"[value - 2] for name, value in settings.items() if value >= 2)


def _noted_target(notes: Span) -> str | None:
    for _ in range(_MAX_NOTES):
        if not notes.size:
            break
        name_size, size, kind = notes.unpack("<III", 0, "a note")
        body_at = 12 + name_size + -name_size % 4
        if kind == _NT_AMDGPU_METADATA:
            metadata = unpack_map(notes.part(body_at, size, "the metadata"), "the metadata")
            return str(metadata.get("amdhsa.target", ""))
        notes = notes.after(body_at + size + -size % 4)
    return None


def unpack_map(data: Span, what: str) -> dict[str, object]:
    """Parse the MessagePack map that a note or section starts with."""
    unpacker = msgpack.Unpacker(max_buffer_size=max(data.size, 1))
    unpacker.feed(data.table(0, data.size, what))
    try:
        value = unpacker.unpack()
    except (ValueError, msgpack.UnpackException) as error:
        raise Malformed(f"{what} is not valid MessagePack") from error
    if not isinstance(value, dict):
        raise Malformed(f"{what} is not a map")
    return value
