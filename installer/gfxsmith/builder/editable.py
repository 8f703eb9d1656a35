"""Makes an editable install out of a project's ordinary wheel.

The wheel is built from a copy, and is cached and locked like any other. Its files that the
project's directory has too are then left out, and imported from there.
"""

import os
import re
import shutil
import zipfile
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import count, filterfalse
from pathlib import Path, PurePosixPath

from gfxsmith.base.files import SCRIPTS_DIR, file_digest, publishing, read_text, read_text_or_empty
from gfxsmith.builder.backends import writing_wheel

_MODULE = re.compile(r"([\w/]+?)(?:/__init__)?\.(?:py|(?:[\w-]+\.)?so)")
# Code that looks for a library beside its own file, where only pip's kind of install has it.
_LOADS_BY_PATH = re.compile(r"load_library|CDLL|LoadLibrary|PathFinder|spec_from_file_location")


@dataclass(frozen=True, slots=True)
class EditableWheel:
    """The wheel to install, and the libraries in it that must also lie in the project."""

    path: Path
    libraries: Mapping[str, Path]

    def copy_libraries(self, ledger: Path) -> list[Path]:
        """Copy the libraries, and return the new names of the files that were in their way.

        `ledger` has an empty file named by the digest of each copy, as only those are overwritten.
        """
        renamed = []
        with zipfile.ZipFile(self.path) as archive:
            for name, place in self.libraries.items():
                with publishing(place) as pending, archive.open(name) as stream:
                    with pending.open("wb") as copy:
                        shutil.copyfileobj(stream, copy)
                    pending.chmod(0o755)
                    ledger.mkdir(parents=True, exist_ok=True)
                    (ledger / file_digest(pending)).touch()
                    if place.exists() and not (ledger / file_digest(place)).exists():
                        names = (Path(f"{place}.before-gfxsmith{n or ''}") for n in count())
                        renamed.append(place.rename(next(filterfalse(os.path.lexists, names))))
        return renamed


def make_editable(wheel: Path, project: Path, files: Collection[str], out: Path) -> EditableWheel:
    """Write the editable form of a wheel into `out`. `files` are the project's own."""
    with zipfile.ZipFile(wheel) as archive:
        members = {each.filename: each for each in archive.infolist() if not each.is_dir()}
        info = next(n for n in members if re.fullmatch(r"[^/]+\.dist-info/METADATA", n))[:-9]
        roots = _roots(members, files, project, archive)

        def in_project(name: str) -> str:
            top, slash, rest = name.partition("/")
            return f"{roots[top]}{slash}{rest}".removeprefix("./") if top in roots else ""

        built = [n for n in members if in_project(n) not in files or n.endswith(".so")]
        live = [in_project(n) for n in members.keys() - built if n.endswith(".py")]
        modules = {
            found[1].replace("/", "."): name
            for name in built
            if in_project(name) and (found := _MODULE.fullmatch(name))
        }
        sources = {top.removesuffix(".py"): str(project / root) for top, root in roots.items()}
        finder = f"__editable___{info.partition('-')[0]}_finder"
        code = f"{read_text(SCRIPTS_DIR / 'editable.py')}\n\ninstall({sources!r}, {modules!r})\n"
        with writing_wheel(out / wheel.name, info) as editable:
            editable.add(f"{finder}.py", code.encode())
            editable.add(f"{finder}.pth", f"import {finder}\n".encode())
            for name in (name for name in built if name != f"{info}/RECORD"):
                with archive.open(name) as stream:
                    size, mode = members[name].file_size, members[name].external_attr >> 16
                    editable.copy(name, stream, size, executable=bool(mode & 0o100))
    libraries = [name for name in built if name.endswith(".so") and in_project(name)]
    texts = (read_text_or_empty(project / name) for name in live)
    needed = libraries if libraries and any(map(_LOADS_BY_PATH.search, texts)) else []
    return EditableWheel(out / wheel.name, {name: project / in_project(name) for name in needed})


def _roots(
    members: Collection[str], files: Collection[str], project: Path, archive: zipfile.ZipFile
) -> dict[str, str]:
    """Find where the project has each of the wheel's top-level packages and modules.

    A backend can take a package from anywhere, so the directory with most of its modules counts.
    """
    by_name: dict[str, list[PurePosixPath]] = {}
    for path in (PurePosixPath(name) for name in files if name.endswith(".py")):
        by_name.setdefault(path.name, []).append(path)
    votes: dict[str, Counter[PurePosixPath]] = {}
    for name in (PurePosixPath(each) for each in members if _MODULE.fullmatch(each)):
        top, *rest = name.parts
        for path in by_name.get(name.name, ()):
            if rest and list(path.parts[-len(rest) :]) != rest:
                continue
            root = path.parents[len(rest) - 1] if rest else path
            if root.name == top or (project / path).read_bytes() == archive.read(str(name)):
                votes.setdefault(top, Counter())[root] += 1
    return {
        top: str(max(found, key=lambda root: (root.name == top, found[root], -len(root.parts))))
        for top, found in votes.items()
    }
