"""A managed environment: one lasting venv, whose packages come in numbered generations.

Programs know the environment by its own path, where `bin`, `lib` and the rest are links through
`current` into a generation. An install makes the next generation beside it, and renames a new link
over `current`. That is the only step that a user of the environment can see.
"""

import fcntl
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from gfxsmith.base.errors import UsageError
from gfxsmith.base.events import Note, Sink
from gfxsmith.base.filelocks import is_local, locked
from gfxsmith.base.files import SCRIPTS_DIR, publishing, read_text, read_text_or_empty
from gfxsmith.environment import carrying, relocating, torch_guard
from gfxsmith.environment.transaction import ConcurrentChange, Venv
from gfxsmith.packages.uv import Uv

# Nothing is ever deleted from a directory that lacks this file. Its name has the layout's version.
# It holds its own path and inode, by which a move and a copy are detected.
MARKER = ".gfxsmith-environment-1"
KEPT_GENERATIONS = 3
# A lock may not reach between machines, so on a shared file system a generation lasts this long.
SHARED_GRACE_S = 14 * 24 * 3600
_SETTINGS = ("pyvenv.cfg", "gfxsmith.json", "pip.conf", torch_guard.PINS, torch_guard.FOR_PIP)
_LINKS = (*carrying.STANDARD, *_SETTINGS)
# Above the current generation, it tells one that was in use from one that a killed install left.
_ROLLED_BACK = ".gfxsmith-rolled-back"
# What is left of the generation is links into the current one, for paths that tools have recorded.
_PRUNED = ".gfxsmith-pruned"
# Its files have no hard links outside the environment.
_PRIVATE = ".gfxsmith-private"
_HOOK = "_gfxsmith_generation"


def is_managed(path: Path) -> bool:
    return (path / MARKER).is_file() and not (path / MARKER).is_symlink()


def root_of(prefix: Path) -> Path | None:
    """Return the managed environment that a venv is, or is a generation of."""
    root = prefix.parent if prefix.name == "current" else prefix
    root = prefix.parent.parent if prefix.parent.name == "generations" else root
    return next(filter(is_managed, (prefix, root)), None)


def current(root: Path) -> Path | None:
    """Return the directory of the current generation, if there is one."""
    link = root / "current"
    is_valid = link.is_symlink() and re.fullmatch(r"generations/\d+", str(link.readlink()))
    return root / link.readlink() if is_valid and link.is_dir() else None


def check_is_free(root: Path) -> None:
    """Raise a UsageError unless `root` is new, empty or an intact managed environment."""
    is_empty = not root.exists() or (root.is_dir() and not any(root.iterdir()))
    if not (is_empty or is_managed(root)):
        raise UsageError(
            f"{root} exists, and is not an environment that gfxsmith made",
            hint="use --into for a venv or conda environment, or give --env a new directory",
        )
    if is_managed(root) and (root / "current").is_dir() and not (root / "current").is_symlink():
        raise UsageError(
            f"{root} was copied without its links",
            hint="copy it with cp -a or rsync -a, or give --env a new directory",
        )


def claim(root: Path) -> Path:
    """Make the directory a managed environment, and return its lock file."""
    check_is_free(root)
    root.mkdir(parents=True, exist_ok=True)
    if not is_managed(root):
        (root / MARKER).touch()
    (root / "generations").mkdir(exist_ok=True)
    ignore = root / ".gitignore"
    if not (ignore.exists() and ignore.stat().st_size):
        with publishing(ignore) as pending:
            pending.write_text("*\n")
    return root / "generations" / "lock"


def holding_lock(root: Path, emit: Sink, deadline: float | None) -> AbstractContextManager[None]:
    """Become the only writer of the managed environment at `root`."""
    return locked(claim(root), str(root), emit, deadline)


def is_trusted(root: Path) -> bool:
    """Tell whether the user has run this very environment. One that came with a clone never was."""
    return not _is_a_copy(root) and bool(_read_marker(root).get("trusted"))


def needs_repair(root: Path, *, trusting: bool) -> bool:
    """Tell whether `repair` has work to do, as after a move or a copy."""
    was = Path(str(_read_marker(root).get("path")))
    is_in_place = not _is_a_copy(root) and was.is_dir() and was.samefile(root)
    return not is_in_place or (trusting and not is_trusted(root))


def repair(root: Path, *, trusting: bool) -> None:
    """Make every generation name the environment by the path that it has now.

    That is needed after a move or a copy, and for format 1, whose scripts name their generation.
    It runs nothing of the environment's, and can be interrupted and run again. The caller holds the
    lock, and is `trusting` if it is about to run the environment's Python.
    """
    if not needs_repair(root, trusting=trusting):
        return
    was, trusted = _read_marker(root).get("path"), trusting or is_trusted(root)
    for directory in kept(root):
        places = [*(directory / name for name in _LINKS), *directory.glob("lib/*/site-packages")]
        if not (trusted or all(path.resolve().is_relative_to(root.resolve()) for path in places)):
            return
        _repair(directory, root, Path(str(was)) if was else None)
    if now := current(root):
        _add_links(now, root)
    with (root / MARKER).open("r+") as stream:  # in place, as the inode must stay
        inode = os.fstat(stream.fileno()).st_ino
        stream.write(json.dumps({"path": str(root), "inode": inode, "trusted": trusted}))
        stream.truncate()


def kept(root: Path) -> list[Path]:
    """List the generations that have been current and are still complete, oldest first."""
    if not (now := current(root)):
        return []
    whole = (directory for directory in numbered(root) if not (directory / _PRUNED).exists())
    found = (g for g in whole if int(g.name) <= int(now.name) or is_rolled_back(g))
    return [directory for directory in found if (directory / "lib").is_dir()]


def numbered(root: Path) -> list[Path]:
    """List every generation's directory, complete or not, oldest first."""
    directories = (root / "generations").iterdir()
    real = (
        directory
        for directory in directories
        if directory.name.isdecimal() and not directory.is_symlink()
    )
    return sorted(real, key=lambda directory: int(directory.name))


def is_rolled_back(directory: Path) -> bool:
    return (directory / _ROLLED_BACK).exists()


def is_in_use(directory: Path) -> bool:
    """Tell whether a running Python imports from this generation."""
    with ExitStack() as opened:
        for site in directory.glob("lib/python*/site-packages"):
            try:
                opened.callback(os.close, descriptor := os.open(site, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                return isinstance(error, BlockingIOError)
    return False


def gather(root: Path) -> None:
    """Bring into the current generation what was written elsewhere since the last switch.

    That is what running programs wrote in their own generations, and a setting that an editor saved
    over its link. The caller holds the lock.
    """
    if not (now := current(root)):
        return
    for name in _SETTINGS:
        if (root / name).is_file() and not (root / name).is_symlink():
            with publishing(now / name) as pending:
                pending.hardlink_to(root / name)
            with publishing(root / name) as pending:
                pending.symlink_to(f"current/{name}")
    for directory in reversed(kept(root)):
        if directory != now:
            _catch_up(directory, now, carrying.last_carried(directory), deleting=False)


def switch(root: Path, directory: Path) -> None:
    """Make a kept generation the current one. The caller holds the lock."""
    for later in kept(root):
        if int(later.name) > int(directory.name):
            (later / _ROLLED_BACK).touch()
    if (root / torch_guard.PINS).exists():  # an activated shell's uv fails without it
        (directory / torch_guard.PINS).touch()
    if (left := current(root)) and left != directory:
        carrying.note_carried(left, carrying.snapshot(left))
    _make_current(directory, root)
    (directory / _ROLLED_BACK).unlink(missing_ok=True)


def delete(directory: Path) -> None:
    """Delete a generation, except for the user's directories at its top."""
    _empty(directory)
    with suppress(OSError):
        directory.rmdir()


@contextmanager
def next_generation(
    root: Path, uv: Uv, python: str | Path, *, inherit: bool, keep_failed: bool, emit: Sink
) -> Iterator[Venv]:
    """Make a generation, which becomes current if the block succeeds. The caller holds the lock.

    With `inherit` it starts with the current one's packages. It always has the user's other files.
    """
    previous, earlier = current(root), kept(root)
    for directory in numbered(root):
        if directory not in earlier:
            _prune(directory)
    for leftover in (*root.glob("generations/*.pruned"), *root.glob(".pending-*")):
        carrying.delete(leftover)
    directory = (
        root / "generations" / str(max((int(g.name) for g in numbered(root)), default=0) + 1)
    )
    try:
        before = _start(directory, previous, uv, python, inherit=inherit)
        relocating.repoint_scripts(directory / "bin", _is_in(root), directory / "bin")
        loose = carrying.loose_files(previous, directory, before) if previous else {}
        yield Venv(directory / "bin/python", uv, root, loose)
        _repoint_to_root(directory, root, root)
        if previous:
            now = carrying.snapshot(previous)
            if carrying.packages_in(now) != carrying.packages_in(before):
                raise ConcurrentChange(root)
            before = carrying.catch_up(previous, directory, before, deleting=True)
            carrying.note_carried(previous, before)
        _make_current(directory, root)
    except BaseException as error:
        if keep_failed and not isinstance(error, ConcurrentChange):
            emit(Note(f"The rejected environment is kept until the next install: {directory}"))
        elif current(root) != directory:
            carrying.delete(directory)
        raise
    with suppress(OSError):  # the install is done, and the next one does all this too
        if previous:
            _catch_up(previous, directory, before, deleting=True)
        earlier.sort(key=lambda each: not is_rolled_back(each))
        for old in earlier[: 1 - KEPT_GENERATIONS]:
            _retire(old, directory)


def _start(
    directory: Path, previous: Path | None, uv: Uv, python: str | Path, *, inherit: bool
) -> carrying.Snapshot:
    """Create a generation, and return the snapshot of the previous one that it was made from."""
    is_same = previous and inherit and Path(python) == (previous / "bin/python").resolve()
    if is_same:
        directory.mkdir()
    else:
        uv.venv(directory, python)
    before: carrying.Snapshot = {}
    if previous:
        (previous / _ROLLED_BACK).unlink(missing_ok=True)  # left by a killed rollback
        if inherit:
            before = carrying.clone(previous, directory, share=(previous / _PRIVATE).exists())
        else:
            before = carrying.snapshot(previous)
            carrying.carry_users_files(previous, directory)
            carrying.carry(previous, directory, [torch_guard.PINS, torch_guard.FOR_PIP], before)
    (directory / _PRIVATE).touch()
    _add_our_files(directory)
    return before


def _add_our_files(directory: Path) -> None:
    for name in ("include", "share", "etc"):  # pip deletes one that is empty, and its link dangles
        (directory / name).mkdir(exist_ok=True)
        (directory / name / ".gfxsmith-keep").touch()
    # The .pth file is the last by name, so that it sees the paths that others add.
    texts = {f"{_HOOK}.py": read_text(SCRIPTS_DIR / "generation.py")}
    texts["~gfxsmith-generation.pth"] = f"import {_HOOK}; {_HOOK}.hold()\n"
    for site in directory.glob("lib/python*/site-packages"):
        for name, text in texts.items():
            if read_text_or_empty(site / name) != text:
                with publishing(site / name) as pending:
                    pending.write_text(text)


def _repair(directory: Path, root: Path, was: Path | None) -> None:
    pip = directory / "bin/pip"
    if not was and pip.is_file() and (python := relocating.interpreter_of(pip)):
        was = python.parents[3] if python.match("generations/*/bin/*") else None
    if was and was != root:
        # A project's environment moves with its sources, which editable installs name.
        in_project = was.name == root.name == ".gfxsmith"
        old, new = (was.parent, root.parent) if in_project else (was, root)
        relocating.repoint_settings(directory, old, new)
        relocating.repoint_packages(directory, old, new)
        # Another may have moved with them. Then they are at the same place beside it.
        while old.name == new.name and old != old.parent:
            old, new = old.parent, new.parent
        if not in_project:
            relocating.repoint_packages(directory, old, new, if_there=True)
    _repoint_to_root(directory, was or root, root)
    _add_our_files(directory)
    if _is_a_copy(root) and (carried := carrying.last_carried(directory)):
        files = carrying.snapshot(directory)  # a copy may have given every file a new time
        carrying.note_carried(directory, {name: files[name] for name in files.keys() & carried})


def _repoint_to_root(directory: Path, was: Path, root: Path) -> None:
    relocating.repoint_scripts(directory / "bin", _is_in(was), root / "bin")
    relocating.repoint_settings(directory, root / "generations" / directory.name, root)


def _is_in(root: Path) -> Callable[[Path], bool]:
    return lambda scripts: root in (scripts.parent, *scripts.parents[2:3]) and scripts.name == "bin"


def _is_a_copy(root: Path) -> bool:
    return _read_marker(root).get("inode") != (root / MARKER).stat().st_ino


def _read_marker(root: Path) -> dict[str, object]:
    with suppress(ValueError, TypeError):
        return dict(json.loads(read_text_or_empty(root / MARKER)))
    return {}


def _catch_up(old: Path, new: Path, before: carrying.Snapshot | None, *, deleting: bool) -> None:
    if (now := carrying.catch_up(old, new, before, deleting=deleting)) != before:
        carrying.note_carried(old, now)


def _add_links(directory: Path, root: Path) -> None:
    """Give the environment a link for each name at the generation's top."""
    places = {path.name: f"current/{path.name}" for path in directory.glob("[!.]*")}
    places |= {name: f"current/{name}" for name in _LINKS}
    places |= {p.name: str(p.relative_to(root)) for p in carrying.users_directories(directory)}
    for name, place in places.items():
        if name != "CACHEDIR.TAG" and not os.path.lexists(root / name):
            (root / name).symlink_to(place)


def _make_current(directory: Path, root: Path) -> None:
    _add_links(directory, root)
    with publishing(root / "current") as pending:
        pending.symlink_to(directory.relative_to(root))


def _retire(directory: Path, now: Path) -> None:
    """Free a generation's space, unless a program may still run from it."""
    carried = directory / carrying.CARRIED
    is_recent = carried.exists() and time.time() - carried.stat().st_mtime < SHARED_GRACE_S
    if not (is_in_use(directory) or (is_recent and not is_local(directory))):
        _catch_up(directory, now, carrying.last_carried(directory), deleting=False)
        _leave_links(directory)


def _prune(directory: Path) -> None:
    """Finish with a generation that was pruned half way, or never became current."""
    if not (directory / _PRUNED).exists():
        delete(directory)
    elif not (directory / torch_guard.FOR_PIP).is_symlink():
        _leave_links(directory)


def _empty(directory: Path, but: Path | None = None) -> None:
    """`lib` goes last: its RECORD files tell the packages' directories from the user's."""
    staying = (*carrying.users_directories(directory), but)
    for path in sorted(directory.iterdir(), key=lambda path: path.name == "lib"):
        if path not in staying:
            carrying.delete(path)


def _leave_links(directory: Path) -> None:
    """Replace a generation's files with links. It is marked first, in case this is interrupted."""
    (directory / _PRUNED).touch()
    _empty(directory, but=directory / _PRUNED)
    for name in _LINKS:
        if not os.path.lexists(directory / name):
            (directory / name).symlink_to(f"../../current/{name}")
