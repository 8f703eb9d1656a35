"""Looks at what an install has put in place: an extension's code, and libraries that need CUDA."""

import glob
import mmap
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from importlib.metadata import PathDistribution
from pathlib import Path, PurePosixPath

from gfxsmith.binaries.cuda import is_cuda_library
from gfxsmith.binaries.scan import scan_files
from gfxsmith.catalog.catalog import TORCH
from gfxsmith.catalog.extension import Extension
from gfxsmith.catalog.packages import PackageRules
from gfxsmith.packages.dependencies import is_version, needs_of
from gfxsmith.packages.interpreter import Distribution, Interpreter
from gfxsmith.toolchain.libraries import needed_by

_SIGNS = (b"libcu", b"libnccl", b"libnv", b"_cuda.so")


def with_checks(extension: Extension, python: Interpreter) -> Extension:
    """Find the modules that an installed extension is checked by, and its files with gfx code.

    A library of torch's kind loads only after torch. A project with no library is not imported, as
    nothing that gfxsmith compiled would be tried.
    """
    if not (found := python.find([extension.name])):
        return extension
    libraries = _libraries(found)
    site = found.metadata.parent
    # A library at the top that only registers torch's operators is loaded by its path.
    modules = (n for n in libraries if len(n.parts) > 1 or _contains(site / n, [b"PyInit_"]))
    tops = (name.parts[0].partition(".")[0] for name in modules if ".libs" not in name.parts[0])
    imports = [TORCH] * (extension.uses_torch and bool(libraries)) + sorted(set(tops))
    code = [n for n in libraries if extension.for_gpu and scan_files([site / n]).targets]
    # A package may catch the ImportError of its GPU code, and go on without it.
    for name in code:
        stem = name.name.partition(".")[0]
        if len(name.parts) > 1 and _contains(site / name, [f"PyInit_{stem}\0".encode()]):
            imports.append(".".join([*name.parts[:-1], stem]))
    update = {"imports": tuple(imports), "code": tuple(glob.escape(str(name)) for name in code)}
    return extension.model_copy(update=update)


def missing_requirements(
    extension: Extension, python: Interpreter, ignored: Collection[str]
) -> list[str]:
    """Name what an extension's wheel asks for, though its source did not say so beforehand."""
    found = python.find([extension.name])
    needs = needs_of(python, found) if found else ()
    return [name for name, _ in needs if name not in ignored and not python.find([name])]


def needing_cuda(python: Interpreter, names: Collection[str], rules: PackageRules) -> Iterator[str]:
    """Say which of these installed packages need CUDA, and what that costs."""
    for found in filter(None, (python.find([name]) for name in sorted(names))):
        rule = rules.rule_for(found.name, f"=={found.version}" * is_version(found.version))
        title = f"{found.name} {found.version}"
        if rule and rule.why and rule.action in ("keep", "drop"):
            yield f"{title} needs CUDA: {rule.why}"
        elif linked := next(_cuda_links(found), None):
            file, library = linked
            yield f"{title} needs CUDA: {file} links {library}, so what it does is not available"


def _libraries(found: Distribution) -> list[PurePosixPath]:
    files = (PurePosixPath(file) for file in PathDistribution(found.metadata).files or ())
    return [file for file in files if ".so" in file.suffixes and file.parts[0] != ".."]


def _cuda_links(found: Distribution) -> Iterator[tuple[str, str]]:
    """A package that has a library for ROCm too chooses between them."""
    libraries = _libraries(found)
    if any(re.search("rocm|hip", file.name) for file in libraries):
        return
    for file in libraries:
        if _contains(path := found.metadata.parent / file, _SIGNS):
            yield from ((file.name, n) for n in needed_by(path) if is_cuda_library(n))


def _contains(path: Path, signs: Collection[bytes]) -> bool:
    """A search is far quicker than reading the ELF tables of every library."""
    with (
        suppress(OSError, ValueError),
        path.open("rb") as stream,
        mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        return any(data.find(sign) >= 0 for sign in signs)
    return False
