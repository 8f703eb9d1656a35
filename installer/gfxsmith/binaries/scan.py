"""Find the device code in a file, a wheel, a directory or a list of installed files."""

import fnmatch
import glob
import os
import posixpath
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from gfxsmith.base.errors import UsageError
from gfxsmith.binaries import bundles, elf
from gfxsmith.binaries.bundles import Bundle, ExpansionBudget
from gfxsmith.binaries.elf import Span, errors_naming, limited
from gfxsmith.binaries.result import Damaged, DeviceFile, Inspection, Kind
from gfxsmith.binaries.targets import ARCH_PATTERN, Malformed, TargetId, Verdict

# Most of an environment's files, and never binaries; all others are told by their first bytes.
_SOURCE_SUFFIXES = (".py", ".pyc", ".pyi", ".h", ".hpp", ".cuh", ".inc", ".cpp", ".json", ".txt")
# The file that rocBLAS and hipBLASLt open first. It has no magic, and is found by name.
_TENSILE_INDEX = re.compile(rf"TensileLibrary_(?:lazy_)?({ARCH_PATTERN})\.(?:dat|yaml)(?:\.zlib)?")
HEAD_BYTES = 24
_ARCHIVE_MAGIC = b"!<arch>\n"
_OFFLOAD_BINARY_MAGIC = b"\x10\xff\x10\xad"
_FATBIN, _OFFLOADING = ".hip_fatbin", ".llvm.offloading"
_RDC_PREFIX = bundles.MAGIC.decode()
_MAGICS = {
    elf.MAGIC: Kind.HOST_BINARY,
    _ARCHIVE_MAGIC: Kind.STATIC_LIBRARY,
    bundles.MAGIC: Kind.BUNDLE,
    bundles.COMPRESSED_MAGIC: Kind.BUNDLE,
    bundles.KPACK_MAGIC: Kind.KPACK,
}
MAGIC = b"PK"
MAX_UNPACKED_BYTES = 24 * 2**30
_IN_MEMORY_BYTES = 16 * 2**20
# zipfile has no one exception for a bad archive: an encrypted member is a RuntimeError.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


def scan(path: Path) -> Inspection:
    """Find the device code in a file, a wheel or a directory.

    A damaged file or wheel is an error. In a directory it is listed, and the scan goes on.
    """
    if path.is_dir():
        return scan_files(_walk(path), root=path)
    with errors_naming(path):
        path.stat()
        if not path.is_file():
            raise UsageError(f"{path} is not a regular file", hint="save it to a file first")
        with path.open("rb") as stream:
            head = stream.read(HEAD_BYTES)
    reader = _Reader()
    if head.startswith(MAGIC):
        return Inspection(tuple(reader.wheel(path, prefix="")))
    if not may_hold_code(head) and not _TENSILE_INDEX.fullmatch(path.name):
        raise UsageError(
            f"{path} is {'not a binary that can hold AMD GPU code' if head else 'empty'}",
            hint="give a wheel, library, object file, code object, kpack archive or directory",
        )
    return Inspection(tuple(reader.file(path, path.name)))


def scan_files(files: Iterable[Path], *, root: Path | None = None) -> Inspection:
    """Scan a list of files, ignoring those that are missing. Paths are shown from `root`."""
    paths = sorted({path for path in files if not path.name.endswith(_SOURCE_SUFFIXES)}, key=str)
    if root is None and paths:
        root = Path(
            os.path.commonpath([os.path.normpath(path.parent.absolute()) for path in paths])
        )
    reader = _Reader()
    found: list[DeviceFile] = []
    damaged = []
    for path in _distinct(paths):
        name = os.path.relpath(path, root)
        try:
            is_wheel = path.suffix == ".whl"
            found += reader.wheel(path, f"{name}/") if is_wheel else reader.file(path, name)
        except UsageError as error:
            damaged.append(Damaged(name, error.message))
    return Inspection(tuple(sorted(found, key=lambda file: file.path)), tuple(damaged))


def coverage(files: Iterable[Path], arch: str, *, root: Path | None = None) -> Verdict:
    """Judge whether installed files cover an arch. For several archs, use `scan_files` once."""
    return scan_files(files, root=root).verdict(arch)


def _walk(root: Path) -> Iterator[Path]:
    with errors_naming(root):
        os.scandir(root).close()
    for directory, _, names in os.walk(root):
        yield from (Path(directory, name) for name in names if not name.endswith(_SOURCE_SUFFIXES))


def _distinct(paths: list[Path]) -> list[Path]:
    """The regular files, each under one name: its own if that is listed, else that of a link."""
    distinct = []
    seen = set()
    for path in sorted(filter(os.path.isfile, paths), key=os.path.islink):
        status = path.stat()
        if (status.st_dev, status.st_ino) not in seen or not path.is_symlink():
            distinct.append(path)
        seen.add((status.st_dev, status.st_ino))
    return distinct


class _Reader:
    """One scan's budget, and the kpack indexes that its libraries share."""

    def __init__(self) -> None:
        self._budget = ExpansionBudget()
        self._indexes: dict[Path, bundles.Index | None] = {}

    def file(self, path: Path, name: str) -> list[DeviceFile]:
        with errors_naming(path), path.open("rb") as stream:
            file = self._describe(name, Span.whole(stream))
        if file and file.reference:
            directory = path.resolve().parent
            near = (
                Path(directory, found)
                for pattern in file.reference.patterns
                for found in glob.glob(pattern, root_dir=directory, include_hidden=True)  # noqa: PTH207
            )
            indexes = {at.name: index for at in near if (index := self._index(at)) is not None}
            file = _joined(file, file.reference, indexes)
        return [file] if file else []

    def wheel(self, path: Path, prefix: str) -> list[DeviceFile]:
        files = []
        indexes: dict[str, bundles.Index] = {}
        with errors_naming(path), opened(path) as wheel:
            for member in sorted(wheel.infolist(), key=lambda member: member.filename):
                if member.filename.endswith(("/", *_SOURCE_SUFFIXES)):
                    continue
                with errors_naming(f"{member.filename} in {path}"), unpacked(wheel, member) as data:
                    if file := self._describe(prefix + member.filename, data):
                        files.append(file)
                        if file.kind is Kind.KPACK:
                            indexes[file.path] = bundles.read_index(data)
        return [_joined_in_wheel(file, indexes) for file in files]

    def _describe(self, name: str, data: Span) -> DeviceFile | None:
        if named := _TENSILE_INDEX.fullmatch(posixpath.basename(name)):
            return DeviceFile(name, Kind.TENSILE_INDEX, 0, (frozenset({TargetId(named[1])}),))
        if (kind := kind_of(data)) is None:
            return None
        units, reference = [], None
        if kind is Kind.KPACK:
            units.append(frozenset[TargetId]().union(*bundles.read_index(data).values()))
        for code in limited(device_code(data, self._budget), "bundles"):
            if isinstance(code, bundles.Reference):
                reference = code
            else:
                units.append(code.targets)
        file = DeviceFile(name, kind, data.size, tuple(filter(None, units)), reference)
        return file if file.units or file.reference else None

    def _index(self, path: Path) -> bundles.Index | None:
        if path not in self._indexes:
            self._indexes[path] = None
            if path.is_file():
                with errors_naming(path), path.open("rb") as stream:
                    if kind_of(data := Span.whole(stream)) is Kind.KPACK:
                        self._indexes[path] = bundles.read_index(data)
        return self._indexes[path]


def _joined(
    file: DeviceFile, reference: bundles.Reference, indexes: Mapping[str, bundles.Index]
) -> DeviceFile:
    units = reference.units(indexes.values())
    return replace(file, units=tuple(units), archives=tuple(sorted(indexes)))


def _joined_in_wheel(file: DeviceFile, indexes: Mapping[str, bundles.Index]) -> DeviceFile:
    if not file.reference:
        return file
    directory = glob.escape(posixpath.dirname(file.path))
    near = {
        posixpath.basename(name): indexes[name]
        for pattern in file.reference.patterns
        for name in fnmatch.filter(indexes, posixpath.normpath(posixpath.join(directory, pattern)))
    }
    return _joined(file, file.reference, near)


def may_hold_code(head: bytes) -> bool:
    return head.startswith(tuple(_MAGICS))


def kind_of(data: Span) -> Kind | None:
    """Identify a file's format by its first bytes."""
    if elf.is_code_object(data):
        return Kind.CODE_OBJECT
    head = data.head(HEAD_BYTES)
    return next((kind for magic, kind in _MAGICS.items() if head.startswith(magic)), None)


def device_code(data: Span, budget: ExpansionBudget) -> Iterator[Bundle | bundles.Reference]:
    """Yield a bundle for each translation unit, and the reference of a library that was split."""
    match kind_of(data):
        case Kind.HOST_BINARY:
            yield from _in_host_binary(data, budget)
        case Kind.STATIC_LIBRARY:
            for member in limited(_members(data), "members"):
                if kind_of(member) is not Kind.STATIC_LIBRARY:
                    yield from device_code(member, budget)
        case Kind.CODE_OBJECT:
            list(elf.sections(data))  # The table comes last, so this detects truncation.
            yield Bundle.single(elf.code_object_target(data), data)
        case Kind.BUNDLE:
            yield from bundles.read_bundles(data, budget)


def _in_host_binary(data: Span, budget: ExpansionBudget) -> Iterator[Bundle | bundles.Reference]:
    sections = list(elf.sections(data))
    # Splitting can leave scraps of the old .hip_fatbin behind; the runtime reads none of them.
    if split := [section for section in sections if section.name == bundles.SECTION]:
        yield bundles.read_reference(split[0].data)
        return
    if sum(s.data.size for s in sections if s.name in (_FATBIN, _OFFLOADING)) > data.size:
        raise Malformed("its sections overlap")
    unlinked: list[tuple[TargetId, Span]] = []
    for section in sections:
        if section.name == _FATBIN:
            yield from bundles.read_bundles(section.data, budget)
        elif section.name == _OFFLOADING:
            unlinked += limited(_offload_binaries(section.data), "offload binaries")
        elif section.name.startswith(_RDC_PREFIX) and bundles.is_device_id(section.name):
            unlinked.append((TargetId.parse(section.name), section.data))
    if unlinked:
        entries = (
            bundles.BundleEntry(t, code.start - data.start, code.size) for t, code in unlinked
        )
        yield Bundle(tuple(entries), lambda: data)


def _offload_binaries(data: Span) -> Iterator[tuple[TargetId, Span]]:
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
            yield TargetId.parse(strings.get("arch", "")), image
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


@contextmanager
def opened(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open a wheel, raising Malformed if it is damaged or exceeds the limits."""
    try:
        with zipfile.ZipFile(path) as wheel:
            _check_limits(wheel.infolist())
            yield wheel
    except _ZIP_ERRORS as error:
        raise Malformed(
            f"it is not a complete zip archive ({str(error) or 'it ends early'})"
        ) from error


@contextmanager
def unpacked(wheel: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[Span]:
    """Extract a binary member whole, and only the start of any other.

    Seeking backwards in a member inflates it anew, so a binary is copied out once instead.
    """
    with wheel.open(member) as source, tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as copy:
        head = source.read(HEAD_BYTES)
        copy.write(head)
        if may_hold_code(head):
            shutil.copyfileobj(source, copy)
        yield Span.whole(copy)


def _check_limits(members: list[zipfile.ZipInfo]) -> None:
    """zipfile keeps to the stated sizes, but bounds its memory only for deflate."""
    if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
        raise Malformed(f"it expands past the limit of {MAX_UNPACKED_BYTES // 2**30} GiB")
    for member in members:
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Malformed(f"{member.filename} is neither stored nor deflated, as in a wheel")
