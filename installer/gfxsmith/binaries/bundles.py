"""Clang's offload bundles: one for each translation unit, with a code object for each target."""

import io
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from zstandard import ZstdDecompressor

from gfxsmith.binaries import compressed, elf
from gfxsmith.binaries.compressed import CompressedBundle
from gfxsmith.binaries.span import Malformed, Span
from gfxsmith.binaries.targets import Target

MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
MAX_ENTRIES = 256
MAX_ID_BYTES = 200
MAX_EXPANDED_BYTES = 32 * 2**30
CHECKED_BYTES = 64 * 2**20

_ENTRY = "<QQQ"
_MAX_INDEX_BYTES = len(MAGIC) + 8 + MAX_ENTRIES * (struct.calcsize(_ENTRY) + MAX_ID_BYTES)


@dataclass(slots=True)
class Budget:
    """What one scan has expanded. Hashes are checked only while that is cheap."""

    spent_bytes: int = 0

    def affords_check(self, size: int) -> bool:
        return self.spent_bytes + size <= CHECKED_BYTES

    def spend(self, size: int) -> None:
        self.spent_bytes += size
        if self.spent_bytes > MAX_EXPANDED_BYTES:
            raise Malformed(f"it expands past the limit of {MAX_EXPANDED_BYTES // 2**30} GiB")


@dataclass(frozen=True, slots=True)
class Entry:
    target: Target
    offset: int
    size: int


@dataclass(frozen=True, slots=True)
class Bundle:
    """`contents` gives the bytes that the entries point into, while the file is open."""

    entries: tuple[Entry, ...]
    contents: Callable[[], Span]

    @classmethod
    def single(cls, target: Target, code: Span) -> "Bundle":
        return cls((Entry(target, 0, code.size),), lambda: code)

    @property
    def targets(self) -> frozenset[Target]:
        return frozenset(entry.target for entry in self.entries)


def is_device_id(text: str) -> bool:
    """Is this an entry for an AMD GPU, rather than the host's or another vendor's?"""
    return "-amd-amdhsa" in text


def read_bundles(data: Span, budget: Budget) -> Iterator[Bundle]:
    """The bundles that follow one another in a `.hip_fatbin` section, or in a file."""
    zstd = ZstdDecompressor()
    while (data := data.past_padding()).size:
        head = data.head(len(MAGIC))
        if head == MAGIC:
            bundle, size = _plain(data)
        elif head.startswith(compressed.MAGIC):
            bundle, size = _compressed(data, budget, zstd)
        else:
            raise Malformed(f"there is no offload bundle at byte {data.start:,}")
        yield bundle
        data = data.after(size)


def _plain(data: Span) -> tuple[Bundle, int]:
    entries, size = _index(data, data.size)
    for entry in entries:
        code = data.part(entry.offset, entry.size, "a code object")
        if elf.is_code_object(code):
            true_arch = elf.code_object_target(code).arch
            if true_arch not in (entry.target.arch, entry.target.arch.removesuffix("-strict")):
                raise Malformed(f"the entry for {entry.target} holds code for {true_arch}")
    return Bundle(entries, lambda: data), size


def _compressed(data: Span, budget: Budget, zstd: ZstdDecompressor) -> tuple[Bundle, int]:
    packed = CompressedBundle.at(data)
    if packed.size is None or budget.affords_check(packed.raw_size):
        for piece in packed.expand():
            budget.spend(len(piece))
    start = packed.start(_MAX_INDEX_BYTES, zstd)
    if not start.startswith(MAGIC) or packed.size is None:
        raise Malformed("a compressed bundle does not expand to an offload bundle")
    entries, _ = _index(Span.whole(io.BytesIO(start)), packed.raw_size)
    return Bundle(entries, lambda: Span.whole(io.BytesIO(b"".join(packed.expand())))), packed.size


def _index(start: Span, room: int) -> tuple[tuple[Entry, ...], int]:
    """The device entries of a bundle that has `room` bytes at most, and where it ends."""
    (count,) = start.unpack("<Q", len(MAGIC), "a bundle's header")
    if count > MAX_ENTRIES:
        raise Malformed(f"a bundle claims {count:,} entries, past the limit of {MAX_ENTRIES}")
    entries = []
    position = end = len(MAGIC) + 8
    for _ in range(count):
        offset, size, id_size = start.unpack(_ENTRY, position, "a bundle's index")
        if id_size > MAX_ID_BYTES:
            raise Malformed(
                f"a target id claims {id_size:,} bytes, past the limit of {MAX_ID_BYTES}"
            )
        position += struct.calcsize(_ENTRY)
        name = start.table(position, id_size, "a bundle's index").decode("latin-1")
        position += id_size
        if offset + size > room:
            raise Malformed(f"the entry {name!r} ends at byte {offset + size:,}, of only {room:,}")
        end = max(end, position, offset + size)
        if size and is_device_id(name):
            entries.append(Entry(Target.parse(name), offset, size))
    return tuple(entries), end
