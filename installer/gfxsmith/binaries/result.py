"""The result of a scan: the files with device code, and whether they cover an arch."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import takewhile
from pathlib import PurePosixPath

from gfxsmith.base.errors import UsageError
from gfxsmith.binaries.bundles import Reference
from gfxsmith.binaries.targets import CodeFit, Malformed, TargetId, Verdict, combine, judge, listed

_ARCH_DIRECTORY = re.compile(r"(?:^|[-_])gfx\d")


class Kind(StrEnum):
    HOST_BINARY = "host-binary"
    STATIC_LIBRARY = "static-library"
    CODE_OBJECT = "code-object"
    BUNDLE = "bundle"
    KPACK = "kpack"
    TENSILE_INDEX = "tensile-index"


@dataclass(frozen=True, slots=True)
class DeviceFile:
    """A file with device code. `units` holds the targets of each translation unit.

    A split library has a `reference`, and its units are those in the `archives` that were found.
    """

    path: str
    kind: Kind
    size: int
    units: tuple[frozenset[TargetId], ...]
    reference: Reference | None = None
    archives: tuple[str, ...] = ()

    @property
    def target_ids(self) -> tuple[str, ...]:
        return tuple(sorted({str(target) for unit in set(self.units) for target in unit}))

    @property
    def targets(self) -> tuple[str, ...]:
        """The archs that any unit has code for."""
        return tuple(sorted({target.arch for unit in set(self.units) for target in unit}))

    @property
    def common_targets(self) -> tuple[str, ...]:
        """The archs that every unit has code for."""
        archs = [{target.arch for target in unit} for unit in set(self.units)]
        return tuple(arch for arch in self.targets if all(arch in unit for unit in archs))

    @property
    def folder(self) -> str | None:
        """The kernel directory that a program picks this file from; None for a host binary."""
        if self.kind in (Kind.HOST_BINARY, Kind.STATIC_LIBRARY):
            return None
        parts = PurePosixPath(self.path).parent.parts
        return str(PurePosixPath(*takewhile(lambda part: not _ARCH_DIRECTORY.search(part), parts)))

    def verdict(self, arch: str) -> Verdict:
        """Judge whether this file has code for an arch."""
        if self.reference and not self.units:
            where = listed(self.archives or self.reference.search_paths)
            found = "is not in" if self.archives else "no archive was found at"
            evidence = f"the device code of {self.path} is external, and {found} {where}"
            return Verdict(CodeFit.EXTERNAL, evidence, (self.path,))
        verdict = judge(self.path, self.units, _device(arch))
        if self.reference and not verdict.has_code:
            missing = "its code is external, and no kpack archive for that arch holds it"
            return replace(verdict, evidence=f"{verdict.evidence}: {missing}")
        return verdict


@dataclass(frozen=True, slots=True)
class KernelDirectory:
    """A directory of kernel files, such as rocBLAS's. A program loads only those for its GPU."""

    path: str
    files: tuple[DeviceFile, ...]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(sorted({arch for file in self.files for arch in file.targets}))

    def verdict(self, arch: str) -> Verdict:
        """Judge whether the directory has code for an arch.

        Tensile needs both an index for the arch and kernels; either alone is of no use.
        """
        device = _device(arch)
        name = "the directory" if self.path == "." else f"{self.path}/"
        code: set[TargetId] = set()
        indexed: set[TargetId] = set()
        for file in self.files:
            (indexed if file.kind is Kind.TENSILE_INDEX else code).update(*file.units)
        if not code:
            evidence = f"{name} has Tensile indexes but no kernels"
            return Verdict(CodeFit.NO, evidence, (self.path,), "no kernels")
        verdict = judge(name, [frozenset(code)], device)
        if not verdict.has_code:
            return Verdict(CodeFit.NO, verdict.evidence, (self.path,))
        if indexed and not any(target.runs_on(device) for target in indexed):
            has = listed(target.arch for target in indexed)
            evidence = f"{name} has no TensileLibrary index for {device.arch} (it has {has})"
            return Verdict(CodeFit.NO, evidence, (self.path,), "no TensileLibrary index")
        return verdict


@dataclass(frozen=True, slots=True)
class Damaged:
    """A file in a directory that could not be read."""

    path: str
    message: str


@dataclass(frozen=True, slots=True)
class Inspection:
    """The files with device code that a scan found, and those it could not read."""

    files: tuple[DeviceFile, ...]
    damaged: tuple[Damaged, ...] = ()

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(sorted({arch for file in self.files for arch in file.targets}))

    @property
    def parts(self) -> list[DeviceFile | KernelDirectory]:
        """What is judged as one: each host binary, and each directory of several kernel files."""
        parts: list[DeviceFile | KernelDirectory] = []
        directories: defaultdict[str, list[DeviceFile]] = defaultdict(list)
        for file in self.files:
            if (directory := file.folder) is None:
                parts.append(file)
            else:
                directories[directory].append(file)
        for directory, files in directories.items():
            alone = len(files) == 1 and files[0].kind is not Kind.TENSILE_INDEX
            parts.append(files[0] if alone else KernelDirectory(directory, tuple(files)))
        return sorted(parts, key=lambda part: part.path)

    def verdict(self, arch: str) -> Verdict:
        """Judge all files together, naming the largest parts first. Any damage makes it NO."""
        verdicts = [Verdict(CodeFit.NO, file.message, (file.path,)) for file in self.damaged]
        largest_first = sorted(self.parts, key=lambda part: -part.size)
        return combine(verdicts or [part.verdict(arch) for part in largest_first], _device(arch))


def _device(arch: str) -> TargetId:
    try:
        return TargetId.parse(arch)
    except Malformed as error:
        raise UsageError(str(error), hint="name an arch such as gfx942 or gfx90a:xnack-") from error
