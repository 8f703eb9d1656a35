"""A managed environment: numbered venvs, and a link to the one in use.

An install makes the next venv at its final path, since scripts embed that. Renaming a new link
over `current` is the only step that a user of the environment can see.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gfxsmith.errors import UsageError
from gfxsmith.events import Note, Sink
from gfxsmith.files import publishing, remove
from gfxsmith.install.staging import Venv
from gfxsmith.uv.commands import Uv

# Nothing is ever deleted from a folder that lacks this file. Its name has the layout's version.
MARKER = ".gfxsmith-environment-1"
KEPT_GENERATIONS = 3
# With `bin` alone, Python would start outside the venv.
_LINKS = ("bin", "lib", "lib64", "include", "share", "etc", "pyvenv.cfg", "gfxsmith.json")
_MAX_SCRIPT_BYTES = 2**20


def is_managed(path: Path) -> bool:
    return (path / MARKER).is_file()


def root_of(prefix: Path) -> Path | None:
    """The managed environment that a venv is, or is a generation of."""
    root = prefix.parent if prefix.name == "current" else prefix
    root = prefix.parent.parent if prefix.parent.name == "generations" else root
    return next(filter(is_managed, (prefix, root)), None)


def current(root: Path) -> Path | None:
    link = root / "current"
    return root / link.readlink() if link.is_symlink() and link.is_dir() else None


def check_is_free(root: Path) -> None:
    is_empty = not root.exists() or (root.is_dir() and not any(root.iterdir()))
    if not (is_empty or is_managed(root)):
        raise UsageError(
            f"{root} exists, and is not an environment that gfxsmith made",
            hint="use --into for a venv or conda environment, or give --env a new folder",
        )


def claim(root: Path) -> Path:
    """Make the folder a managed environment, and return its lock file."""
    check_is_free(root)
    root.mkdir(parents=True, exist_ok=True)
    (root / MARKER).touch()
    (root / "generations").mkdir(exist_ok=True)
    (root / ".gitignore").write_text("*\n")
    return root / "generations" / "lock"


@contextmanager
def next_generation(
    root: Path, uv: Uv, python: str | Path, *, inherit: bool, keep_failed: bool, emit: Sink
) -> Iterator[Venv]:
    """The caller holds the lock. With `inherit`, it starts with all that the current one has."""
    previous = current(root)
    number = int(previous.name) + 1 if previous else 1
    _prune(root, keep=range(number - KEPT_GENERATIONS, number))
    folder = root / "generations" / str(number)
    try:
        executable = uv.venv(folder, python)
        if previous and inherit:
            _inherit(previous, folder)
        yield Venv(executable, uv)
        for name in _LINKS:
            if not (root / name).is_symlink():
                (root / name).symlink_to(f"current/{name}")
        with publishing(root / "current") as pending:
            pending.symlink_to(folder.relative_to(root))
    except BaseException:
        if current(root) != folder and not keep_failed:
            remove(folder)
        elif keep_failed:
            emit(Note(f"The rejected environment is kept until the next install: {folder}"))
        raise
    _prune(root, keep=range(number + 1 - KEPT_GENERATIONS, number + 1))


def _prune(root: Path, keep: range) -> None:
    for folder in (root / "generations").iterdir():
        if folder.name.isdecimal() and int(folder.name) not in keep:
            remove(folder)


def _inherit(old: Path, new: Path) -> None:
    """Hard links cost no space, and are safe since installers replace files, never edit them."""
    for parent, folders, files in os.walk(old):
        here = Path(parent)
        there = new / here.relative_to(old)
        there.mkdir(exist_ok=True)
        for name in (*files, *(name for name in folders if (here / name).is_symlink())):
            if not os.path.lexists(there / name):
                _carry(here / name, there / name, old, new)


def _carry(source: Path, target: Path, old: Path, new: Path) -> None:
    before, after = os.fsencode(old) + b"/", os.fsencode(new) + b"/"
    if source.is_symlink():
        target.symlink_to(os.fsdecode(os.fsencode(source.readlink()).replace(before, after)))
        return
    if source.parent == old / "bin" and source.stat().st_size < _MAX_SCRIPT_BYTES:
        script = source.read_bytes()
        if script.startswith(b"#!"):
            # The end of the path is enough, and is the same however the rest was quoted.
            before, after = (f"/generations/{g.name}/bin/".encode() for g in (old, new))
            target.write_bytes(script.replace(before, after))
            shutil.copymode(source, target)
            return
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copy2(source, target)
