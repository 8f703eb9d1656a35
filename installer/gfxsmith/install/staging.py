"""An environment while it is being changed."""

import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

from packaging.utils import canonicalize_name

from gfxsmith.errors import InstallError
from gfxsmith.files import publishing
from gfxsmith.install import collisions
from gfxsmith.install.interpreter import distributions_in
from gfxsmith.model.interpreter import Interpreter
from gfxsmith.uv.commands import Uv
from gfxsmith.uv.order import Changes, Order


class ChangedMeanwhile(InstallError):
    """Another tool changed the environment's packages, so what was checked is out of date."""

    def __init__(self, environment: Path) -> None:
        super().__init__(
            f"another program changed the packages in {environment} while gfxsmith worked",
            hint="nothing was lost; run the same command again",
        )


class Staging(Protocol):
    """Comes from a context manager, which keeps the changes only if its block ends well."""

    @property
    def python(self) -> Path:
        """That of a venv which shows the changes."""

    @property
    def prefix(self) -> Path:
        """Where that venv's files will be found once the changes are kept."""

    def install(self, order: Order, changes: Changes) -> None:
        """`changes` is what uv foresees for this order."""

    def add_wheel(self, distribution: str, wheel: Path) -> None: ...

    def uninstall(self, distributions: Sequence[str]) -> None: ...

    def write(self, path: Path, text: str) -> None: ...

    def delete(self, files: Sequence[Path]) -> None: ...

    def set_aside(self, files: Sequence[Path]) -> None:
        """Put files out of use. They are deleted only if this change has installed them."""


@dataclass(frozen=True, slots=True)
class Venv:
    """A venv that nobody uses yet, so that it can simply be written to.

    `loose` maps the files in its site-packages that belong to no package to their originals.
    """

    python: Path
    uv: Uv
    prefix: Path
    loose: Mapping[Path, Path] = field(default_factory=dict)

    def install(self, order: Order, changes: Changes) -> None:
        with collisions.sparing(self.loose):
            self.uv.install(self.python, order)

    def add_wheel(self, distribution: str, wheel: Path) -> None:
        with collisions.sparing(self.loose):
            self.uv.install_exactly(self.python, Order([f"{distribution} @ {wheel.as_uri()}"]))

    def uninstall(self, distributions: Sequence[str]) -> None:
        (site,) = self.python.parents[1].glob("lib/python*/site-packages")
        found = distributions_in([site], own=[site])
        infos = (found[n].metadata for n in map(canonicalize_name, distributions) if n in found)
        shared = list(filter(Path.is_file, collisions.shared_with_others(infos, site)))
        with collisions.sparing(self.loose), TemporaryDirectory(dir=site.parent) as aside:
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
    """With the permissions of the file that it will replace, which may hold a password."""
    new.touch()
    if old.exists():
        shutil.copymode(old, new)
        new.chmod(new.stat().st_mode | stat.S_IWUSR)
    new.write_bytes(text.encode(errors="surrogateescape"))


@contextmanager
def throwaway(uv: Uv, parent: Path, python: str | Path, over: Interpreter | None) -> Iterator[Venv]:
    """A venv that is deleted afterwards. It sees the packages of `over`, which stays untouched."""
    parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=parent, prefix="venv-") as name:
        venv = Path(name) / "venv"
        executable = uv.venv(venv, python)
        if over:
            uv.let_see(venv, over.site)
        yield Venv(executable, uv, venv)
