"""The device code in one file, whose format is told by its first bytes."""

from collections.abc import Iterator
from enum import StrEnum

from gfxsmith.binaries import bundles, compressed, elf, kpack
from gfxsmith.binaries.bundles import Budget, Bundle
from gfxsmith.binaries.span import Malformed, Span, limited
from gfxsmith.binaries.targets import Target

HEAD_BYTES = 24

_ARCHIVE_MAGIC = b"!<arch>\n"
_OFFLOAD_BINARY_MAGIC = b"\x10\xff\x10\xad"
_FATBIN, _OFFLOADING = ".hip_fatbin", ".llvm.offloading"
_RDC_PREFIX = bundles.MAGIC.decode()


class Kind(StrEnum):
    HOST_BINARY = "host-binary"
    STATIC_LIBRARY = "static-library"
    CODE_OBJECT = "code-object"
    BUNDLE = "bundle"
    KPACK = "kpack"
    TENSILE_INDEX = "tensile-index"


_MAGICS = {
    elf.MAGIC: Kind.HOST_BINARY,
    _ARCHIVE_MAGIC: Kind.STATIC_LIBRARY,
    bundles.MAGIC: Kind.BUNDLE,
    compressed.MAGIC: Kind.BUNDLE,
    kpack.MAGIC: Kind.KPACK,
}


def may_hold_code(head: bytes) -> bool:
    return head.startswith(tuple(_MAGICS))


def kind_of(data: Span) -> Kind | None:
    if elf.is_code_object(data):
        return Kind.CODE_OBJECT
    head = data.head(HEAD_BYTES)
    return next((kind for magic, kind in _MAGICS.items() if head.startswith(magic)), None)


def device_code(data: Span, budget: Budget) -> Iterator[Bundle | kpack.Reference]:
    """A bundle for each translation unit, and the reference of a library that was split."""
    match kind_of(data):
        case Kind.HOST_BINARY:
            yield from _in_host_binary(data, budget)
        case Kind.STATIC_LIBRARY:
            for member in limited(_members(data), "members"):
                if kind_of(member) is not Kind.STATIC_LIBRARY:
                    yield from device_code(member, budget)
        case Kind.CODE_OBJECT:
            list(elf.sections(data))  # The table stands last, so this notices a cut.
            yield Bundle.single(elf.code_object_target(data), data)
        case Kind.BUNDLE:
            yield from bundles.read_bundles(data, budget)


def _in_host_binary(data: Span, budget: Budget) -> Iterator[Bundle | kpack.Reference]:
    sections = list(elf.sections(data))
    # Splitting can leave scraps of the old .hip_fatbin behind; the runtime reads none of them.
    if split := [section for section in sections if section.name == kpack.SECTION]:
        yield kpack.read_reference(split[0].data)
        return
    if sum(s.data.size for s in sections if s.name in (_FATBIN, _OFFLOADING)) > data.size:
        raise Malformed("its sections overlap")
    unlinked: list[tuple[Target, Span]] = []
    for section in sections:
        if section.name == _FATBIN:
            yield from bundles.read_bundles(section.data, budget)
        elif section.name == _OFFLOADING:
            unlinked += limited(_offload_binaries(section.data), "offload binaries")
        elif section.name.startswith(_RDC_PREFIX) and bundles.is_device_id(section.name):
            unlinked.append((Target.parse(section.name), section.data))
    if unlinked:
        entries = (bundles.Entry(t, code.start - data.start, code.size) for t, code in unlinked)
        yield Bundle(tuple(entries), lambda: data)


def _offload_binaries(data: Span) -> Iterator[tuple[Target, Span]]:
    """What `--offload-new-driver -fgpu-rdc` embeds: an image and a table of strings per target."""
    while (data := data.past_padding()).size:
        magic, size, entry_at = data.unpack("<4s4xQQ", 0, "an offload binary")
        if magic != _OFFLOAD_BINARY_MAGIC:
            raise Malformed(f"there is no offload binary at byte {data.start:,}")
        binary = data.part(0, size, "an offload binary")
        pairs_at, count, image_at, image_size = binary.unpack("<8x4Q", entry_at, "an offload entry")
        if count > bundles.MAX_ENTRIES:
            raise Malformed(f"an offload binary claims {count:,} strings")
        texts = [
            binary.after(offset).head(bundles.MAX_ID_BYTES).partition(b"\0")[0].decode("latin-1")
            for offset in binary.unpack(f"<{2 * count}Q", pairs_at, "an offload binary's strings")
        ]
        strings = dict(zip(texts[::2], texts[1::2], strict=True))
        if bundles.is_device_id(strings.get("triple", "")):
            image = binary.part(image_at, image_size, "an offload image")
            yield Target.parse(strings.get("arch", "")), image
        data = data.after(size)


def _members(archive: Span) -> Iterator[Span]:
    rest = archive.after(len(_ARCHIVE_MAGIC))
    while rest.size:
        digits, end = rest.unpack("48x10s2s", 0, "a member's header")
        if end != b"`\n" or not digits.strip().isdigit():
            raise Malformed(f"there is no archive member at byte {rest.start:,}")
        size = int(digits)
        yield rest.part(60, size, "a member")
        rest = rest.after(60 + size + size % 2)
