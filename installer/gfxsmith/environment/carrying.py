"""Carries files from one generation to another, so that none of the user's is lost.

A file belongs to a package if that lists it, to gfxsmith if it is in `_OURS`, and else to the user.
"""

import csv
import filecmp
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from stat import S_ISDIR, S_ISLNK

from gfxsmith.base.files import publishing, read_text_or_empty, remove_empty_parents
from gfxsmith.scripts.first_use import LIBRARIES

# By relative path: a file's size and time, a link's target after "->", or "" for a directory.
Snapshot = dict[str, str]

STANDARD = ("bin", "lib", "lib64", "include", "share", "etc")
# In a generation that is no longer current: its files when they were last carried over.
CARRIED = ".gfxsmith-carried"
_SITE = r"lib/python[^/]+/site-packages"
_OURS = re.compile(
    r"gfxsmith(\.json|-\w+\.txt)|pyvenv\.cfg|CACHEDIR\.TAG|\.gitignore|\.lock|lib64"
    r"|(.*/)?\.(gfxsmith|pending)-[^/]+"
    r"|bin/(python[\d.t]*|activate_this\.py|\w+\.bat)|share/gfxsmith(/uv|/kernels(/.*)?)?"
    rf"|{_SITE}/gfxsmith-first-use\.json"
    rf"|{_SITE}/(_virtualenv\.\w+|_gfxsmith_\w+\.py|~?gfxsmith-(?!doctor)[^/]+\.pth)"
)
_ACTIVATION = re.compile(r"bin/activate(\.\w+)?")
_SEES_SYSTEM = re.compile(r"^include-system-site-packages *= *\w+", re.MULTILINE)
_METADATA = re.compile(rf"{_SITE}/[^/]+\.(dist-info|egg-info|egg-link)(/RECORD)?|pip\.conf")


def snapshot(directory: Path) -> Snapshot:
    """List a generation's files, less byte code."""
    return dict(_scan(directory, "", with_bytecode=False))


def packages_in(files: Snapshot) -> Snapshot:
    """Return the part of a snapshot that changes when pip installs, removes or is configured."""
    return {name: mark for name, mark in files.items() if _METADATA.fullmatch(name)}


def clone(old: Path, new: Path, *, share: bool) -> Snapshot:
    """Add all that `old` has to `new`, and return its snapshot.

    With `share` the files are hard links, which cost no space. Installers replace files, and never
    edit them. The files at the top are settings, and are always copied.
    """
    skipped = {CARRIED, *(path.name for path in (*users_directories(old), *old.glob(".pending-*")))}
    files = {}
    for name, mark in _scan(old, "", with_bytecode=True):
        if name.partition("/")[0] not in skipped:
            if not (_OURS.fullmatch(name) and os.path.lexists(new / name)):
                with suppress(FileNotFoundError):  # a running program has just deleted it
                    _put(old / name, new / name, mark, share=share and "/" in name)
            if "__pycache__" not in name:
                files[name] = mark
    return files


def carry_users_files(old: Path, new: Path) -> None:
    """Give `new` every file of `old` that is the user's. Its Python may be another."""
    files = snapshot(old)
    kernels = (name for name in files if name.startswith(LIBRARIES))
    activation = filter(_ACTIVATION.fullmatch, files)
    carry(old, new, [*users_files(old, files), *activation, *kernels], files)
    text, chosen = (
        read_text_or_empty(new / "pyvenv.cfg"),
        _SEES_SYSTEM.search(read_text_or_empty(old / "pyvenv.cfg")),
    )
    if chosen and chosen[0] not in text:
        with publishing(new / "pyvenv.cfg") as pending:
            pending.write_text(_SEES_SYSTEM.sub(chosen[0], text))


def loose_files(old: Path, new: Path, files: Snapshot) -> dict[Path, Path]:
    """Map the user's files in the site-packages of `new` to those in `old`."""
    names = (name for name in users_files(old, files) if files[name] and re.match(_SITE, name))
    return {_counterpart(name, new): old / name for name in names}


def differs(info: Path, old: Path, new: Path) -> bool:
    """Tell whether a package's modules are not the same in both, as after an edit."""
    names = (name for name in files_of(info, old) if re.match(_SITE, name) and name[-4:] != ".pyc")
    return any(_mark(old / name) != _mark(_counterpart(name, new)) for name in names)


def carry_packages(old: Path, new: Path, infos: Sequence[Path]) -> None:
    """Give `new` the packages that have these .dist-info directories in `old`."""
    if infos:
        names = [name for info in infos for name in files_of(info, old)]
        # The RECORD comes last, so that a package which has one is whole.
        carry(old, new, sorted(names, key=lambda name: name.endswith("/RECORD")), snapshot(old))


def uninstall(info: Path, directory: Path) -> None:
    """Delete a package's files from a generation."""
    files = [
        directory / name for name in files_of(info, directory) if not name.startswith(("../", "/"))
    ]
    for path in sorted(files, key=lambda path: path == info / "RECORD"):
        delete(path)
    for path in {path.parent / "__pycache__" for path in files if path.suffix == ".py"}:
        delete(path)
    remove_empty_parents(files, info.parent)


def carry(old: Path, new: Path, names: Iterable[str], files: Snapshot) -> None:
    """Put these files of `old` in `new`, in place of what is there."""
    for name in names:
        if name in files and _mark(target := _counterpart(name, new)) != files[name]:
            if "/" not in name and _has_the_same_bytes(old / name, target):
                shutil.copystat(old / name, target)  # a rollback must work on a full disk
            else:
                _put(old / name, target, files[name], share="/" in name)


def catch_up(old: Path, new: Path, before: Snapshot | None, *, deleting: bool) -> Snapshot:
    """Repeat in `new` what has changed in `old` since `before`, and return the new snapshot.

    Where both have changed a file of the user's, both versions are kept. Without `before`, nothing
    is known to have been carried over. `deleting` is for an `old` that was current a moment ago.
    What is deleted from an earlier one was deleted to make room, and may have no other copy.
    """
    now = snapshot(old)
    if before is None:
        mine = set(users_files(old, now))
        before = {name: mark for name, mark in now.items() if name not in mine}
    if now == before:
        return now
    user_dirs = {path.name for path in users_directories(old)}
    replaced = _files_of_replaced_packages(old, new, before)
    for name in sorted(before.keys() - now.keys(), reverse=True) if deleting else ():
        target = _counterpart(name, new)
        if not _OURS.fullmatch(name) and _mark(target) == before[name]:
            with suppress(OSError):
                (os.unlink if before[name] else os.rmdir)(target)
    for name, mark in now.items():
        if mark == before.get(name) or name in replaced or name.partition("/")[0] in user_dirs:
            continue
        target = _counterpart(name, new)
        if _OURS.fullmatch(name) or (there := _mark(target)) == mark:
            continue
        with suppress(FileNotFoundError):
            if there not in (None, before.get(name)):
                if not mark or _has_the_same_bytes(old / name, target):
                    continue
                target = target.with_name(f"{target.name}.from-generation-{old.name}")
            _put(old / name, target, mark, share="/" in name)
    return now


def note_carried(directory: Path, files: Snapshot) -> None:
    """Record the snapshot that was last carried over from a generation.

    A full disk must not stop a rollback, so errors are ignored; all is then compared again.
    """
    with suppress(OSError), publishing(directory / CARRIED) as pending:
        pending.write_text(json.dumps(files))


def last_carried(directory: Path) -> Snapshot | None:
    """Return the snapshot that `note_carried` recorded, if it can be read."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((directory / CARRIED).read_bytes()))
    return None


def users_files(directory: Path, files: Snapshot) -> list[str]:
    """Name the files and empty directories of a generation that nobody else owns."""
    owned = {name for info in _infos(directory) for name in files_of(info, directory)}
    user_dirs = {path.name for path in users_directories(directory)}
    parents = {name.rpartition("/")[0] for name in files}
    return [
        name
        for name in files
        if not (name in owned or name in parents or name in STANDARD)
        and not (_OURS.fullmatch(name) or _ACTIVATION.fullmatch(name) or re.fullmatch(_SITE, name))
        and name.partition("/")[0] not in user_dirs
    ]


def users_directories(directory: Path) -> list[Path]:
    """Find directories such as pip's `src` at a generation's top. They stay where they are."""
    found = [
        path
        for path in directory.iterdir()
        if path.name not in STANDARD and path.is_dir() and not path.is_symlink()
    ]
    listed = (
        (name for info in _infos(directory) for name in files_of(info, directory)) if found else ()
    )
    owned = {name.partition("/")[0] for name in listed}
    return [path for path in found if path.name not in owned]


def read_record_paths(info: Path) -> list[str]:
    """Read the paths in a package's RECORD, which start from site-packages."""
    return [row[0] for row in csv.reader(read_text_or_empty(info / "RECORD").splitlines()) if row]


def files_of(info: Path, directory: Path) -> list[str]:
    """List the files in a package's RECORD and metadata, by their paths from `directory`."""
    site = info.parent.relative_to(directory)
    listed = read_record_paths(info)
    listed += [str(path.relative_to(info.parent)) for path in info.rglob("*") if path.is_file()]
    return list(dict.fromkeys(os.path.normpath(f"{site}/{name}") for name in listed))


def delete(path: Path) -> None:
    """Delete a file or tree, but nothing on another file system that is mounted inside it."""
    if path.is_dir() and not path.is_symlink():
        if os.path.ismount(path):
            return
        for name, mark in reversed(list(_scan(path, "", with_bytecode=True))):
            with suppress(OSError):
                (os.unlink if mark else os.rmdir)(f"{path}/{name}")
        with suppress(OSError):
            path.rmdir()
    else:
        path.unlink(missing_ok=True)


def _scan(directory: Path, below: str, *, with_bytecode: bool) -> Iterator[tuple[str, str]]:
    """A directory comes before its files. A mount point is given as a link to itself."""
    try:
        device = os.stat(f"{directory}/{below}").st_dev  # noqa: PTH116 - pathlib doubles the time
        entries = sorted(os.scandir(f"{directory}/{below}"), key=lambda entry: entry.name)
    except FileNotFoundError:
        return
    for entry in entries:
        name = below + entry.name
        with suppress(FileNotFoundError):
            if not entry.is_dir(follow_symlinks=False):
                yield name, _mark_of(entry.path, entry.stat(follow_symlinks=False))
            elif entry.stat().st_dev != device:
                yield name, f"->{os.path.realpath(entry.path)}"
            elif with_bytecode or entry.name != "__pycache__":
                yield name, ""
                yield from _scan(directory, f"{name}/", with_bytecode=with_bytecode)


def _mark_of(path: str | Path, facts: os.stat_result) -> str:
    if S_ISLNK(facts.st_mode):
        return f"->{os.readlink(path)}"  # noqa: PTH115
    return "" if S_ISDIR(facts.st_mode) else f"{facts.st_size} {facts.st_mtime_ns}"


def _mark(path: Path) -> str | None:
    try:
        return _mark_of(path, path.lstat())
    except (FileNotFoundError, NotADirectoryError):
        return None


def _has_the_same_bytes(one: Path, other: Path) -> bool:
    are_files = all(path.is_file() and not path.is_symlink() for path in (one, other))
    return are_files and filecmp.cmp(one, other, shallow=False)


def _put(source: Path, target: Path, mark: str, *, share: bool) -> None:
    if not mark:
        target.mkdir(parents=True, exist_ok=True)
        target.chmod(source.stat().st_mode | 0o700)
        return
    try:
        _make(source, target, mark, share)
    except (FileExistsError, FileNotFoundError):
        with publishing(target) as pending:
            _make(source, pending, mark, share)


def _make(source: Path, target: Path, mark: str, share: bool) -> None:
    if mark.startswith("->"):
        target.symlink_to(mark[2:])
        return
    try:
        if share or not source.is_file():
            target.hardlink_to(source)
            return
    except (FileExistsError, FileNotFoundError):
        raise
    except OSError:
        pass
    if os.path.lexists(target):  # it may be a hard link, which a copy would write through
        raise FileExistsError(target)
    shutil.copy2(source, target)


def _counterpart(name: str, new: Path) -> Path:
    """Return a file's path in `new`, whose site-packages may be another Python's."""
    match = re.match(_SITE, name)
    if not match or (new / match[0]).is_dir():
        return new / name
    site = next(new.glob("lib/python*/site-packages"), new / match[0])
    return Path(f"{site}{name[match.end() :]}")


def _infos(directory: Path) -> list[Path]:
    return list(directory.glob("lib/python*/site-packages/*.dist-info"))


def _files_of_replaced_packages(old: Path, new: Path, before: Snapshot) -> set[str]:
    """List the files of versions that `new` no longer has, whose edits would damage it."""
    gone = (info for info in _infos(old) if str(info.relative_to(old)) in before)
    return {
        name
        for info in gone
        if not (new / info.relative_to(old) / "RECORD").is_file()
        or not filecmp.cmp(info / "RECORD", new / info.relative_to(old) / "RECORD")
        for name in files_of(info, old)
    }
