"""Compressed offload bundles (`CCOB`), in format versions 1 to 3."""

import hashlib
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import zstandard

from gfxsmith.binaries.span import CHUNK_BYTES, Malformed, Span

MAGIC = b"CCOB"
MAX_BUNDLE_BYTES = 8 * 2**30

_HEADERS = {1: "<8xI8s", 2: "<8xII8s", 3: "<8xQQ8s"}
_ZLIB, _ZSTD = 0, 1
# zstd can expand 32,768-fold, so this much input never gives more than 32 MiB at once.
_FEED_BYTES = 1024


@dataclass(slots=True)
class CompressedBundle:
    """`size` counts the header too. Version 1 does not state it: `expand` finds it out."""

    method: int
    header_size: int
    payload: Span
    raw_size: int
    digest: bytes
    size: int | None

    @classmethod
    def at(cls, data: Span) -> "CompressedBundle":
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

    def start(self, count: int, zstd: zstandard.ZstdDecompressor) -> bytes:
        """The first bytes of the plain bundle, unchecked. Reusing `zstd` saves its buffers."""
        packed = self.payload.head(count + zstandard.BLOCKSIZE_MAX)
        with _decoding():
            if self.method == _ZLIB:
                return zlib.decompressobj().decompress(packed, count)
            return zstd.stream_reader(packed).read(count)

    def expand(self) -> Iterator[bytes]:
        """The plain bundle in pieces. Its size and hash are checked after the last."""
        decoder = (
            zlib.decompressobj()
            if self.method == _ZLIB
            else zstandard.ZstdDecompressor().decompressobj(write_size=CHUNK_BYTES)
        )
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
                raise Malformed(f"a compressed bundle outgrows its stated {self.raw_size:,} bytes")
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
    except (zlib.error, zstandard.ZstdError) as error:
        raise Malformed(f"a compressed bundle does not expand ({error})") from error
