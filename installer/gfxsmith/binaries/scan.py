"""Find the device code in a file, a wheel, a folder or a list of installed files."""

import fnmatch
import glob
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from gfxsmith.binaries import kpack, wheels
from gfxsmith.binaries.bundles import Budget
from gfxsmith.binaries.contents import HEAD_BYTES, Kind, device_code, kind_of, may_hold_code
from gfxsmith.binaries.inspection import Damaged, DeviceFile, Inspection
from gfxsmith.binaries.span import Span, blaming, limited
from gfxsmith.binaries.targets import ARCH_PATTERN, Target
from gfxsmith.binaries.verdict import Verdict
from gfxsmith.errors import UsageError

# Most of an environment's files, and never binaries; all others are told by their first bytes.
_SOURCE_SUFFIXES = (".py", ".pyc", ".pyi", ".h", ".hpp", ".cuh", ".inc", ".cpp", ".json", ".txt")
# The file that rocBLAS and hipBLASLt open first. It has no magic, and is found by name.
_TENSILE_INDEX = re.compile(rf"TensileLibrary_(?:lazy_)?({ARCH_PATTERN})\.(?:dat|yaml)(?:\.zlib)?")


def scan(path: Path) -> Inspection:
    """A damaged file or wheel is an error. In a folder it is listed, and the scan goes on."""
    if path.is_dir():
        return scan_files(_walk(path), root=path)
    with blaming(path):
        path.stat()
        if not path.is_file():
            raise UsageError(f"{path} is not a regular file", hint="save it to a file first")
        with path.open("rb") as stream:
            head = stream.read(HEAD_BYTES)
    reader = _Reader()
    if head.startswith(wheels.MAGIC):
        return Inspection(tuple(reader.wheel(path, prefix="")))
    if not may_hold_code(head) and not _TENSILE_INDEX.fullmatch(path.name):
        raise UsageError(
            f"{path} is {'not a binary that can hold AMD GPU code' if head else 'empty'}",
            hint="give a wheel, a library, an object, a code object, a kpack archive or a folder",
        )
    return Inspection(tuple(reader.file(path, path.name)))


def scan_files(files: Iterable[Path], *, root: Path | None = None) -> Inspection:
    """Scan a list of files, passing over those that are absent. Paths are shown from `root`."""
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
    """Do these installed files have code for an arch? For several archs, use `scan_files` once."""
    return scan_files(files, root=root).verdict(arch)


def _walk(root: Path) -> Iterator[Path]:
    with blaming(root):
        os.scandir(root).close()
    for folder, _, names in os.walk(root):
        yield from (Path(folder, name) for name in names if not name.endswith(_SOURCE_SUFFIXES))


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
        self._budget = Budget()
        self._indexes: dict[Path, kpack.Index | None] = {}

    def file(self, path: Path, name: str) -> list[DeviceFile]:
        with blaming(path), path.open("rb") as stream:
            file = self._describe(name, Span.whole(stream))
        if file and file.reference:
            folder = path.resolve().parent
            near = (
                Path(folder, found)
                for pattern in file.reference.patterns
                for found in glob.glob(pattern, root_dir=folder, include_hidden=True)  # noqa: PTH207
            )
            indexes = {at.name: index for at in near if (index := self._index(at)) is not None}
            file = _joined(file, file.reference, indexes)
        return [file] if file else []

    def wheel(self, path: Path, prefix: str) -> list[DeviceFile]:
        files = []
        indexes: dict[str, kpack.Index] = {}
        with blaming(path), wheels.opened(path) as wheel:
            for member in sorted(wheel.infolist(), key=lambda member: member.filename):
                if member.filename.endswith(("/", *_SOURCE_SUFFIXES)):
                    continue
                with (
                    blaming(f"{member.filename} in {path}"),
                    wheels.unpacked(wheel, member) as data,
                ):
                    if file := self._describe(prefix + member.filename, data):
                        files.append(file)
                        if file.kind is Kind.KPACK:
                            indexes[file.path] = kpack.read_index(data)
        return [_joined_in_wheel(file, indexes) for file in files]

    def _describe(self, name: str, data: Span) -> DeviceFile | None:
        if named := _TENSILE_INDEX.fullmatch(posixpath.basename(name)):
            return DeviceFile(name, Kind.TENSILE_INDEX, 0, (frozenset({Target(named[1])}),))
        if (kind := kind_of(data)) is None:
            return None
        units, reference = [], None
        if kind is Kind.KPACK:
            units.append(frozenset[Target]().union(*kpack.read_index(data).values()))
        for code in limited(device_code(data, self._budget), "bundles"):
            if isinstance(code, kpack.Reference):
                reference = code
            else:
                units.append(code.targets)
        file = DeviceFile(name, kind, data.size, tuple(filter(None, units)), reference)
        return file if file.units or file.reference else None

    def _index(self, path: Path) -> kpack.Index | None:
        if path not in self._indexes:
            self._indexes[path] = None
            if path.is_file():
                with blaming(path), path.open("rb") as stream:
                    if kind_of(data := Span.whole(stream)) is Kind.KPACK:
                        self._indexes[path] = kpack.read_index(data)
        return self._indexes[path]


def _joined(
    file: DeviceFile, reference: kpack.Reference, indexes: Mapping[str, kpack.Index]
) -> DeviceFile:
    units = reference.units(indexes.values())
    return replace(file, units=tuple(units), archives=tuple(sorted(indexes)))


def _joined_in_wheel(file: DeviceFile, indexes: Mapping[str, kpack.Index]) -> DeviceFile:
    if not file.reference:
        return file
    folder = glob.escape(posixpath.dirname(file.path))
    near = {
        posixpath.basename(name): indexes[name]
        for pattern in file.reference.patterns
        for name in fnmatch.filter(indexes, posixpath.normpath(posixpath.join(folder, pattern)))
    }
    return _joined(file, file.reference, near)
