"""Resumes interrupted downloads, which uv would start again from the beginning."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from packaging.requirements import Requirement
from packaging.version import Version

from gfxsmith.base.errors import FetchError
from gfxsmith.base.events import Note, Sink
from gfxsmith.base.files import json_digest
from gfxsmith.catalog.stack import Stack
from gfxsmith.packages import uv
from gfxsmith.packages.interpreter import Interpreter
from gfxsmith.packages.pins import Pins, local_pin
from gfxsmith.packages.pylock import Pin, file_name, files_of, sha256_of
from gfxsmith.packages.stack_index import DryRun, best_files, fetch_closure, name_of, tie_to_stack
from gfxsmith.packages.uv import Changes, InstallSpec, Uv


@dataclass(slots=True)
class _DownloadingResolver:
    """Resolves with the stack's files, once they have been fetched here."""

    dry: DryRun
    pins: Pins
    stack: Stack
    python: Interpreter
    files: dict[str, Path] = field(default_factory=dict)

    def closure(self, spec: InstallSpec) -> Iterable[str]:
        fetched = fetch_closure(spec, self.stack, self.pins, self.python, {})
        self.files = {name: each.wheel for name, each in fetched.items()}
        return self.files

    def added(self, spec: InstallSpec, wheels_only: Sequence[str]) -> Iterable[str]:
        return self.dry.added(replace(spec, files=self.files), wheels_only)


class Installer(Protocol):
    """Anything that can install a resolved spec, such as a transaction."""

    def install(self, spec: InstallSpec, changes: Changes) -> None: ...


@dataclass(frozen=True, slots=True)
class UvInstaller:
    """Installs straight into the venv of a Python."""

    uv: Uv
    python: Path

    def install(self, spec: InstallSpec, changes: Changes) -> None:
        self.uv.install(self.python, spec)


@dataclass(frozen=True, slots=True)
class ResumingInstaller:
    """Resolves and installs through uv, and takes over a download that is interrupted.

    A file in `marks` tells a later run to resume that package's download.
    """

    pins: Pins
    marks: Path
    emit: Sink

    def resolve(
        self,
        spec: InstallSpec,
        stack: Stack | None,
        archs: Sequence[str],
        python: Interpreter,
        unowned: frozenset[str] = frozenset(),
    ) -> tuple[InstallSpec, Changes]:
        """Tie a spec to the stack, and return it with what it would change in `python`.

        uv reads the wheel itself on an index without metadata files. If that download is
        interrupted, gfxsmith takes it over.
        """
        mark, pins = self.marks / f"index-{json_digest(stack and stack.index)[:16]}", self.pins
        if not mark.exists():
            try:
                dry = DryRun(pins.uv, python.executable)
                return tie_to_stack(dry, spec, stack, archs, pins.downloads, unowned), dry.changes
            except FetchError as error:
                name = uv.broken_download(error.message)
                if not (name and stack and stack.index and stack.is_owner_of(name)):
                    raise
                self._mark_interrupted(name, mark)
        assert stack is not None
        own = _DownloadingResolver(DryRun(pins.uv, python.executable), pins, stack, python)
        spec = tie_to_stack(own, spec, stack, archs, pins.downloads, unowned)
        return replace(spec, files=own.files), own.dry.changes

    def install(
        self, installer: Installer, spec: InstallSpec, changes: Changes, python: Interpreter
    ) -> None:
        """Make the changes, and take over each download that is interrupted."""
        versions = changes.added
        marks = {name: self.marks / f"{name}-{version}" for name, version in versions.items()}
        ours = {name for name, mark in marks.items() if mark.exists()}
        while True:
            try:
                with_files = self._with_our_files(spec, {n: versions[n] for n in ours}, python)
                return installer.install(with_files, changes)
            except FetchError as error:
                broken = uv.broken_download(error.message)
                if not broken or broken in ours or broken not in versions:
                    raise
                self._mark_interrupted(broken, marks[broken])
                # A second failure means a poor connection: uv would waste a try on each file.
                ours = set(versions) if ours else {broken}

    def _mark_interrupted(self, name: str, mark: Path) -> None:
        self.emit(Note(f"The download of {name} was interrupted; retrying with resume support."))
        self.marks.mkdir(parents=True, exist_ok=True)
        mark.touch()

    def _with_our_files(
        self, spec: InstallSpec, versions: Mapping[str, str], python: Interpreter
    ) -> InstallSpec:
        if spec.pinned:
            pinned = [self._fetched(p) if p["name"] in versions else p for p in spec.pinned]
            return replace(spec, pinned=pinned)
        direct = {name_of(text) for text in spec.requirements if Requirement(text).url}
        files = dict(spec.files)
        for name in sorted(versions.keys() - direct - files.keys()):
            index = spec.sources.get(name, spec.index if name in spec.owned else None)
            links = self.pins.links_for(name, index, flat=spec.index_is_flat and bool(index))
            link = best_files(links, python).get(Version(versions[name]))
            if link and link.name.endswith(".whl") and not link.url.startswith("file:"):
                files[name] = self.pins.downloads.from_link(link)
        exact = [f"{name}=={versions[name]}" for name in files.keys() & versions.keys()]
        return replace(spec, requirements=[*spec.requirements, *exact], files=files)

    def _fetched(self, pin: Pin) -> Pin:
        wheels = [f for f in files_of(pin) if "url" in f and file_name(f).endswith(".whl")]
        paths = [self.pins.downloads.from_url(file["url"], sha256_of(file)) for file in wheels]
        return local_pin(pin["name"], paths) if paths else pin
