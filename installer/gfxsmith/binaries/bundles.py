"""The containers of device code: offload bundles, compressed bundles and kpack archives."""

import glob
import hashlib
import io
import struct
import sys
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from gfxsmith.binaries import elf
from gfxsmith.binaries.elf import Span, unpack_map
from gfxsmith.binaries.targets import Malformed, TargetId

if sys.version_info >= (3, 14):
    from compression.zstd import ZstdDecompressor, ZstdError
else:
    from backports.zstd import ZstdDecompressor, ZstdError

MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
MAX_ENTRIES = 256
MAX_ID_BYTES = 200
MAX_EXPANDED_BYTES = 32 * 2**30
CHECKED_BYTES = 64 * 2**20
_ENTRY = "<QQQ"
_MAX_INDEX_BYTES = len(MAGIC) + 8 + MAX_ENTRIES * (struct.calcsize(_ENTRY) + MAX_ID_BYTES)
COMPRESSED_MAGIC = b"CCOB"
MAX_BUNDLE_BYTES = 8 * 2**30
_HEADERS = {1: "<8xI8s", 2: "<8xII8s", 3: "<8xQQ8s"}
_ZLIB, _ZSTD = 0, 1
# zstd can expand 32,768-fold, so this much input never gives more than 32 MiB at once.
_FEED_BYTES = 1024
_ZSTD_BLOCK_BYTES = 2**17  # the largest block; zstd gives no output until it has a whole one
KPACK_MAGIC = b"KPAK"
SECTION = ".rocm_kpack_ref"
MAX_SEARCH_PATHS = 64
# The targets of each translation unit, by names such as "lib/libtorch_hip.so#7".
Index = Mapping[str, frozenset[TargetId]]


@dataclass(slots=True)
class ExpansionBudget:
    """The bytes that one scan has decompressed. Hashes are checked only while that is cheap."""

    spent_bytes: int = 0

    def affords_check(self, size: int) -> bool:
        return self.spent_bytes + size <= CHECKED_BYTES

    def spend(self, size: int) -> None:
        self.spent_bytes += size
        if self.spent_bytes > MAX_EXPANDED_BYTES:
            raise Malformed(f"it expands past the limit of {MAX_EXPANDED_BYTES // 2**30} GiB")


@dataclass(frozen=True, slots=True)
class BundleEntry:
    """The position of one target's code in a bundle."""

    target: TargetId
    offset: int
    size: int


@dataclass(frozen=True, slots=True)
class Bundle:
    """One translation unit's device code, for one or more targets.

    `contents` gives the bytes that the entries point into, while the file is open.
    """

    entries: tuple[BundleEntry, ...]
    contents: Callable[[], Span]

    @classmethod
    def single(cls, target: TargetId, code: Span) -> "Bundle":
        return cls((BundleEntry(target, 0, code.size),), lambda: code)

    @property
    def targets(self) -> frozenset[TargetId]:
        return frozenset(entry.target for entry in self.entries)


def is_device_id(text: str) -> bool:
    """Tell whether an entry is for an AMD GPU, rather than the host or another vendor's."""
    return "-amd-amdhsa" in text


def read_bundles(data: Span, budget: ExpansionBudget) -> Iterator[Bundle]:
    """Yield the consecutive bundles in a `.hip_fatbin` section, or in a file."""
    while (data := data.past_padding()).size:
        head = data.head(len(MAGIC))
        if head == MAGIC:
            bundle, size = _plain(data)
        elif head.startswith(COMPRESSED_MAGIC):
            bundle, size = _compressed(data, budget)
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


def _compressed(data: Span, budget: ExpansionBudget) -> tuple[Bundle, int]:
    packed = CompressedBundle.at(data)
    if packed.size is None or budget.affords_check(packed.raw_size):
        for piece in packed.expand():
            budget.spend(len(piece))
    start = packed.start(_MAX_INDEX_BYTES)
    if not start.startswith(MAGIC) or packed.size is None:
        raise Malformed("a compressed bundle does not expand to an offload bundle")
    entries, _ = _index(Span.whole(io.BytesIO(start)), packed.raw_size)
    return Bundle(entries, lambda: Span.whole(io.BytesIO(b"".join(packed.expand())))), packed.size


def _index(start: Span, room: int) -> tuple[tuple[BundleEntry, ...], int]:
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
            entries.append(BundleEntry(TargetId.parse(name), offset, size))
    return tuple(entries), end


@dataclass(slots=True)
class CompressedBundle:
    """The header and payload of a compressed bundle.

    `size` counts the header too. Version 1 does not state it: `expand` finds it out.
    """

    method: int
    header_size: int
    payload: Span
    raw_size: int
    digest: bytes
    size: int | None

    @classmethod
    def at(cls, data: Span) -> "CompressedBundle":
        """Parse the header at the start of `data`."""
        version, method = data.unpack("<4xHH", 0, "a compressed bundle's header")
        if version not in _HEADERS or method not in (_ZLIB, _ZSTD):
            raise Malformed(f"a compressed bundle has unknown version {version} or method {method}")
        *stated, raw_size, digest = data.unpack(_HEADERS[version], 0, "a compressed bundle")
        if raw_size > MAX_BUNDLE_BYTES:
            raise Malformed(
                f"a compressed bundle claims to expand to {raw_size:,} bytes, "
                f"past the limit of {MAX_BUNDLE_BYTES // 2**30} GiB"
            )
        size = stated[0] if stated else None
        if size is not None:
            data = data.part(0, size, "a compressed bundle")
        header_size = struct.calcsize(_HEADERS[version])
        return cls(method, header_size, data.after(header_size), raw_size, digest, size)

    def start(self, count: int) -> bytes:
        """Decompress at most `count` bytes from the start, without checking the hash."""
        packed = self.payload.head(count + _ZSTD_BLOCK_BYTES)
        with _decoding():
            if self.method == _ZLIB:
                return zlib.decompressobj().decompress(packed, count)
            return ZstdDecompressor().decompress(packed, count)

    def expand(self) -> Iterator[bytes]:
        """Decompress the bundle in pieces. Its size and hash are checked after the last."""
        decoder = zlib.decompressobj() if self.method == _ZLIB else ZstdDecompressor()
        md5 = hashlib.md5(usedforsecurity=False)
        fed = expanded = 0
        while not decoder.eof:
            packed = self.payload.after(fed).head(_FEED_BYTES)
            if not packed:
                raise Malformed("a compressed bundle ends in the middle of its data")
            with _decoding():
                piece = decoder.decompress(packed)
            fed += len(packed)
            expanded += len(piece)
            if expanded > self.raw_size:
                raise Malformed(f"a compressed bundle exceeds its stated {self.raw_size:,} bytes")
            md5.update(piece)
            yield piece
        if expanded < self.raw_size:
            raise Malformed(f"a compressed bundle gives {expanded:,} of {self.raw_size:,} bytes")
        if not md5.digest().startswith(self.digest):
            raise Malformed("a compressed bundle does not match its hash")
        if self.size is None:
            self.size = self.header_size + fed - len(decoder.unused_data)


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except (zlib.error, ZstdError) as error:
        raise Malformed(f"a compressed bundle does not expand ({error})") from error


@dataclass(frozen=True, slots=True)
class Reference:
    """A split library's pointer to its code: its name in the archives, and their paths."""

    name: str
    search_paths: tuple[str, ...]

    @property
    def patterns(self) -> list[str]:
        """Globs for the archives of every arch, relative to the library's directory."""
        return [glob.escape(path).replace("@GFXARCH@", "*", 1) for path in self.search_paths]

    def units(self, indexes: Iterable[Index]) -> list[frozenset[TargetId]]:
        """Collect the targets of each of this library's translation units from the indexes."""
        merged: defaultdict[str, frozenset[TargetId]] = defaultdict(frozenset)
        for index in indexes:
            for name, targets in index.items():
                if self.name in (name, name.rpartition("#")[0]):
                    merged[name] |= targets
        return list(merged.values())


def read_reference(section: Span) -> Reference:
    """Parse a library's kpack reference section."""
    fields = unpack_map(section, "the kpack reference")
    name, paths = fields.get("kernel_name"), fields.get("kpack_search_paths")
    if not isinstance(name, str) or not isinstance(paths, list):
        raise Malformed("the kpack reference lacks kernel_name or kpack_search_paths")
    if len(paths) > MAX_SEARCH_PATHS or any("\0" in str(path) for path in paths):
        raise Malformed(f"the kpack reference must hold at most {MAX_SEARCH_PATHS} valid paths")
    return Reference(name, tuple(map(str, paths)))


def read_index(archive: Span) -> Index:
    """Read the table of contents of a kpack archive."""
    version, index_at = archive.unpack("<4xIQ", 0, "the kpack header")
    if version != 1:
        raise Malformed(f"it is a kpack archive of unknown version {version}")
    archive.part(index_at, 1, "the kpack index")
    toc = unpack_map(archive.after(index_at), "the kpack index").get("toc")
    if not isinstance(toc, dict) or not all(isinstance(archs, dict) for archs in toc.values()):
        raise Malformed("the kpack index has no table of contents")
    return {
        str(name): frozenset(TargetId.parse(str(arch)) for arch in archs)
        for name, archs in toc.items()
    }
