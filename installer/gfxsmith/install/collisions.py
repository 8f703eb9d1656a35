"""Keeps an installer from writing over what is the user's, or deleting what another package has."""

import csv
import filecmp
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from gfxsmith.errors import ResolveError
from gfxsmith.files import text_at


def in_the_way(path: Path) -> ResolveError:
    return ResolveError(
        f"a package would write over {path}, which is yours",
        hint="nothing was changed; move it away, and run the same command again",
    )


def listed_by(infos: Iterable[Path]) -> set[str]:
    """Return what these .dist-info directories list, by its path from site-packages."""
    rows = (row for info in infos for row in csv.reader(text_at(info / "RECORD").splitlines()))
    return {os.path.normpath(row[0]) for row in rows if row}


def shared_with_others(leaving: Iterable[Path], site: Path) -> set[Path]:
    """Find the files of the packages that leave which another package lists too."""
    if not (leaving := set(leaving)):
        return set()
    names = listed_by(leaving) & listed_by(set(site.glob("*.dist-info")) - leaving)
    return {Path(os.path.normpath(site / name)) for name in names}


def link_on_the_way(path: Path, site: Path) -> Path | None:
    """Find a link in site-packages that leads `path` out of it, as to a checkout."""
    links = (p for p in path.parents if site in p.parents and p.is_symlink())
    return next((p for p in links if not p.resolve().is_relative_to(site.resolve())), None)


@contextmanager
def sparing(loose: Mapping[Path, Path]) -> Iterator[None]:
    """Let uv work in a new generation, and refuse the result if it collides with a `loose` file.

    That maps the user's files and links to those in the former generation. uv would write through
    a link to a directory, so these are away meanwhile.
    """
    links = {path: path.readlink() for path in loose if path.is_symlink() and path.is_dir()}
    inodes = {path: path.lstat().st_ino for path in loose if path.is_file()}
    for path in links:
        path.unlink()
    yield
    for path, target in links.items():
        if os.path.lexists(path):
            raise in_the_way(loose[path])
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(target)
    for path, inode in inodes.items():
        was_replaced = path.is_file() and path.lstat().st_ino != inode and loose[path].is_file()
        if was_replaced and not filecmp.cmp(path, loose[path], shallow=False):
            raise in_the_way(loose[path])
