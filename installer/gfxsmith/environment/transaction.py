"""The interface through which an environment is changed, and checks for file conflicts."""

import filecmp
import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

from packaging.utils import canonicalize_name

from gfxsmith.base.errors import InstallError, ResolveError
from gfxsmith.base.files import publishing
from gfxsmith.environment.carrying import read_record_paths
from gfxsmith.packages.interpreter import Interpreter, distributions_in
from gfxsmith.packages.uv import Changes, InstallSpec, Uv


class ConcurrentChange(InstallError):
    """Another tool changed the environment's packages, so what was checked is out of date."""

    def __init__(self, environment: Path) -> None:
        super().__init__(
            f"another program changed the packages in {environment} while gfxsmith worked",
            hint="nothing was lost; run the same command again",
        )


class Transaction(Protocol):
    """Changes to an environment, which its context manager keeps only if the block succeeds."""

    @property
    def python(self) -> Path:
        """The Python of a venv that shows the changes."""

    @property
    def prefix(self) -> Path:
        """Where that venv's files will be found once the changes are kept."""

    def install(self, spec: InstallSpec, changes: Changes) -> None:
        """Install a spec. `changes` is what uv's dry run of it reported."""

    def add_wheel(self, distribution: str, wheel: Path) -> None: ...

    def uninstall(self, distributions: Sequence[str]) -> None: ...

    def write(self, path: Path, text: str) -> None: ...

    def delete(self, files: Sequence[Path]) -> None: ...

    def set_aside(self, files: Sequence[Path]) -> None:
        """Disable files. They are deleted only if this change has installed them."""


@dataclass(frozen=True, slots=True)
class Venv:
    """A transaction on a venv that nobody uses yet, so that it can simply be written to.

    `loose` maps the files in its site-packages that belong to no package to their originals.
    """

    python: Path
    uv: Uv
    prefix: Path
    loose: Mapping[Path, Path] = field(default_factory=dict)

    def install(self, spec: InstallSpec, changes: Changes) -> None:
        with protecting_user_files(self.loose):
            self.uv.install(self.python, spec)

    def add_wheel(self, distribution: str, wheel: Path) -> None:
        with protecting_user_files(self.loose):
            self.uv.install_exactly(
                self.python, InstallSpec([f"{distribution} @ {wheel.as_uri()}"])
            )

    def uninstall(self, distributions: Sequence[str]) -> None:
        (site,) = self.python.parents[1].glob("lib/python*/site-packages")
        found = distributions_in([site], own=[site])
        infos = (found[n].metadata for n in map(canonicalize_name, distributions) if n in found)
        shared = list(filter(Path.is_file, shared_with_others(infos, site)))
        with protecting_user_files(self.loose), TemporaryDirectory(dir=site.parent) as aside:
            for number, path in enumerate(shared):
                path.rename(f"{aside}/{number}")
            self.uv.uninstall(self.python, distributions)
            for number, path in enumerate(shared):
                path.parent.mkdir(parents=True, exist_ok=True)
                Path(aside, str(number)).rename(path)

    def write(self, path: Path, text: str) -> None:
        with publishing(path) as pending:  # it may be a hard link into another generation
            write_like(path, pending, text)

    def delete(self, files: Sequence[Path]) -> None:
        for path in files:
            path.unlink()

    def set_aside(self, files: Sequence[Path]) -> None:
        self.delete(files)


def write_like(old: Path, new: Path, text: str) -> None:
    """Write `new` with the permissions of the file it replaces, which may hold a password."""
    new.touch()
    if old.exists():
        shutil.copymode(old, new)
        new.chmod(new.stat().st_mode | stat.S_IWUSR)
    new.write_bytes(text.encode(errors="surrogateescape"))


@contextmanager
def temporary_venv(
    uv: Uv, parent: Path, python: str | Path, over: Interpreter | None
) -> Iterator[Venv]:
    """Yield a venv that is deleted afterwards. It sees the packages of `over`, and changes none."""
    parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=parent, prefix="venv-") as name:
        venv = Path(name) / "venv"
        executable = uv.venv(venv, python)
        if over:
            uv.add_site_directories(venv, over.site)
        yield Venv(executable, uv, venv)


# File conflicts: an installer must not overwrite the user's files, or delete another package's.


def collision_error(path: Path) -> ResolveError:
    return ResolveError(
        f"a package would overwrite {path}, which is yours",
        hint="nothing was changed; move it away, and run the same command again",
    )


def listed_by(infos: Iterable[Path]) -> set[str]:
    """Return what these .dist-info directories list, by its path from site-packages."""
    return {os.path.normpath(path) for info in infos for path in read_record_paths(info)}


def shared_with_others(leaving: Iterable[Path], site: Path) -> set[Path]:
    """Find the files of the packages being removed that another package lists too."""
    if not (leaving := set(leaving)):
        return set()
    names = listed_by(leaving) & listed_by(set(site.glob("*.dist-info")) - leaving)
    return {Path(os.path.normpath(site / name)) for name in names}


def link_on_the_way(path: Path, site: Path) -> Path | None:
    """Find a symlink through which `path` leaves site-packages, such as one to a checkout."""
    links = (p for p in path.parents if site in p.parents and p.is_symlink())
    return next((p for p in links if not p.resolve().is_relative_to(site.resolve())), None)


@contextmanager
def protecting_user_files(loose: Mapping[Path, Path]) -> Iterator[None]:
    """Let uv work in a new generation, and refuse the result if it collides with a `loose` file.

    That maps the user's files and links to those in the former generation. uv would write through
    a link to a directory, so these are removed meanwhile.
    """
    links = {path: path.readlink() for path in loose if path.is_symlink() and path.is_dir()}
    inodes = {path: path.lstat().st_ino for path in loose if path.is_file()}
    for path in links:
        path.unlink()
    yield
    for path, target in links.items():
        if os.path.lexists(path):
            raise collision_error(loose[path])
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(target)
    for path, inode in inodes.items():
        was_replaced = path.is_file() and path.lstat().st_ino != inode and loose[path].is_file()
        if was_replaced and not filecmp.cmp(path, loose[path], shallow=False):
            raise collision_error(loose[path])
