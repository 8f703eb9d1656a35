"""A venv that shows the user's environment as it will be, and leaves that environment untouched.

It starts as a link to each of the environment's entries. A directory is made real where something
below it changes.
"""

import filecmp
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gfxsmith.base.errors import InstallError
from gfxsmith.base.files import remove, remove_empty_parents
from gfxsmith.environment import transaction
from gfxsmith.environment.transaction import write_like
from gfxsmith.packages.interpreter import Interpreter, distributions_in, forget_bytecode
from gfxsmith.packages.uv import Changes, InstallSpec, Uv


class Preview:
    """A transaction that collects changes to an external environment in a scratch venv.

    `added` maps each new file's path in the environment to the staged file. `deleted` has paths in
    the environment.
    """

    def __init__(self, target: Interpreter, uv: Uv, scratch: Path, cache_dir: Path) -> None:
        self.prefix, self._cache_dir = target.prefix, cache_dir
        self.added: dict[Path, Path] = {}
        self.deleted: set[Path] = set()
        self._environment, self._uv, self._scratch = target, uv, scratch
        self._venv = scratch / "venv"
        self.python = self._venv / "bin/python"
        suffix = "t" if target.abi.startswith(f"cpython-3{target.version[2:]}t") else ""
        self._site = self._venv / f"lib/python{target.version}{suffix}/site-packages"
        self._mirror()

    def install(self, spec: InstallSpec, changes: Changes) -> None:
        parsed = map(Requirement, spec.requirements)
        by_url: dict[str, str] = {canonicalize_name(r.name): str(r) for r in parsed if r.url}
        pins = [by_url.get(name, f"{name}=={version}") for name, version in changes.added.items()]
        self._swap(replace(spec, requirements=pins, constraints=()), list(changes.removed))

    def add_wheel(self, distribution: str, wheel: Path) -> None:
        self._swap(InstallSpec([f"{distribution} @ {wheel.as_uri()}"]), [distribution])

    def uninstall(self, distributions: Sequence[str]) -> None:
        installed = distributions_in([self._site], own=[self._site])
        names = map(canonicalize_name, distributions)
        leaving = [installed[name].metadata for name in names if name in installed]
        shared = transaction.shared_with_others(leaving, self._site)
        for info in leaving:
            files = [path for path in _files_of(info, self._venv) if path not in shared]
            linked = self._links_to(files)
            self.delete([path for path in files if not linked[path.parent]])

    def write(self, path: Path, text: str) -> None:
        if not (path.is_file() and path.read_bytes() == text.encode(errors="surrogateescape")):
            write_like(path, staged := self._scratch / "text", text)
            self._put(staged, path)

    def delete(self, files: Sequence[Path]) -> None:
        for path in files:
            self._materialize_directory(path.parent)
            path.unlink()
            if os.path.lexists(place := self._place(path)):
                self.deleted.add(place)
            self.added.pop(place, None)
        remove_empty_parents(files, self._site)

    def set_aside(self, files: Sequence[Path]) -> None:
        for path in (path for path in files if self._place(path) not in self.added):
            shutil.copy2(path, staged := self._scratch / "aside")
            self._put(staged, path.with_name(f"{path.name}.disabled"))
        self.delete(files)

    def _mirror(self) -> None:
        target = self._environment
        self._site.mkdir(parents=True)
        self.python.parent.mkdir()
        for name in ("python", "python3", f"python{target.version}"):
            (self.python.parent / name).symlink_to(target.base_executable)
        (self._venv / "lib64").symlink_to("lib")
        (self._venv / "pyvenv.cfg").write_text(
            f"home = {target.base_executable.parent}\ninclude-system-site-packages = false\n"
        )
        own = target.purelib.resolve()
        inherited = [path for path in target.site if not path.resolve().is_relative_to(own)]
        self._uv.add_site_directories(self._venv, inherited)
        data = target.scripts.parent
        for path in (*filter(Path.is_file, self.prefix.glob("*")), *data.glob("*/")):
            if not (path.name.startswith(".") or os.path.lexists(self._venv / path.name)):
                (self._venv / path.name).symlink_to(path)
        for name, real in (("bin", target.scripts), ("lib", data / "lib")):
            _link_entries(real, self._venv / name)
        _link_entries(target.purelib, self._site)
        for info in self._site.glob("*.dist-info"):  # uv takes no link for one
            self._materialize_directory(info)

    def _swap(self, spec: InstallSpec, replaced: Sequence[str]) -> None:
        stage = self._scratch / "stage"
        self._uv.install_exactly(self.python, spec, prefix=stage)
        (stage / ".lock").unlink(missing_ok=True)
        self.uninstall(replaced)
        files = {self._venv / path.relative_to(stage): path for path in _files(stage)}
        self._refuse_collisions(files)
        for path, staged in files.items():
            self._put(staged, path)
        inside = (p.relative_to(self._site) for p in files if p.is_relative_to(self._site))
        for name in {path.parts[0] for path in inside}:
            self._make_real(self._site / name)
        remove(stage)

    def _refuse_collisions(self, files: Mapping[Path, Path]) -> None:
        site = self._environment.purelib
        for link in filter(None, self._links_to(files).values()):
            raise transaction.collision_error(link)
        places = {self._place(path): staged for path, staged in files.items()}
        taken = [
            place
            for place, staged in places.items()
            if place not in self.deleted and place not in self.added and place.is_file()
            if site in place.parents and place.suffix != ".pyc"
            if not filecmp.cmp(place, staged, shallow=False)
        ]
        listed = transaction.listed_by(site.glob("*.dist-info")) if taken else set()
        for place in taken:
            if str(place.relative_to(site)) not in listed:
                raise transaction.collision_error(place)

    def _links_to(self, files: Iterable[Path]) -> dict[Path, Path | None]:
        """By directory, the user's link through which its files would be reached."""
        places = {path.parent: path for path in files}
        site = self._environment.purelib
        return {k: transaction.link_on_the_way(self._place(v), site) for k, v in places.items()}

    def _put(self, staged: Path, path: Path) -> None:
        self._materialize_directory(path.parent)
        if (place := self._place(path)).suffix == ".py":
            for source in (path, place):
                forget_bytecode(source, self._cache_dir)
            if place.is_file():
                _invalidate_bytecode(place, staged)
        staged.replace(path)
        self.added[place] = path

    def _materialize_directory(self, directory: Path) -> None:
        """Make a directory and its parents real, so that nothing is written through a link."""
        if directory == self._venv:
            return
        self._materialize_directory(directory.parent)
        if directory.is_symlink() and (real := directory.readlink()).is_absolute():  # lib64 is not
            directory.unlink()
            _link_entries(real, directory)
        directory.mkdir(exist_ok=True)

    def _make_real(self, path: Path) -> None:
        """Replace links below `path`: a library finds its data, new files too, by its real path."""
        if path.is_dir() and not self._place(path).is_symlink():
            self._materialize_directory(path)
            for inner in path.iterdir():
                self._make_real(inner)
        elif path.is_symlink() and ".so" in path.suffixes and not self._place(path).is_symlink():
            real = path.resolve()
            path.unlink()
            try:
                path.hardlink_to(real)
            except OSError:
                shutil.copy2(real, path)

    def _place(self, path: Path) -> Path:
        """Map a path in the preview to the environment, whose layout may differ (as on Debian)."""
        parts = path.relative_to(self._venv).parts
        if parts[0] in ("lib", "lib64") and parts[2:3] == ("site-packages",):
            return self._environment.purelib.joinpath(*parts[3:])
        return (self._environment.scripts.parent if parts[1:] else self.prefix).joinpath(*parts)


def _link_entries(real: Path, mirror: Path) -> None:
    mirror.mkdir(exist_ok=True)
    for path in real.glob("*"):
        if not os.path.lexists(mirror / path.name):
            (mirror / path.name).symlink_to(path)


def _files_of(metadata: Path, venv: Path) -> list[Path]:
    listed = PathDistribution(metadata).files if (metadata / "RECORD").is_file() else None
    if listed is None:
        raise InstallError(
            f"{metadata.name} must be replaced, and does not list its files",
            hint="remove it with the tool that installed it, and run again",
        )
    paths = {Path(os.path.normpath(metadata.parent / name)) for name in listed}
    below = os.walk(metadata, followlinks=True)
    paths |= {Path(top, name) for top, _, names in below for name in names}
    for source in [path for path in paths if path.suffix == ".py"]:
        paths |= set((source.parent / "__pycache__").glob(f"{source.stem}.*.pyc"))
    there = (path for path in paths if path.is_file() or (path.is_symlink() and not path.is_dir()))
    return sorted(path for path in there if path.is_relative_to(venv))


def _invalidate_bytecode(old: Path, new: Path) -> None:
    """Backdate `new` if it has the size and mtime of `old`, whose byte code Python would trust."""
    was, now = old.stat(), new.stat()
    if (was.st_size, int(was.st_mtime)) == (now.st_size, int(now.st_mtime)) and (
        old.read_bytes() != new.read_bytes()
    ):
        os.utime(new, (now.st_atime, now.st_mtime - 1))


def _files(directory: Path) -> Iterator[Path]:
    return (path for path in directory.rglob("*") if path.is_symlink() or path.is_file())
