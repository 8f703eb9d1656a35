"""Reads the sources that a project's requirements name: directories, repositories and archives."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import parse_qs, urlsplit

from packaging.utils import parse_sdist_filename
from packaging.version import Version

from gfxsmith.base.errors import BuildError, ResolveError
from gfxsmith.base.events import Sink, Started, WarningEvent
from gfxsmith.base.urls import PYPI, Index, redact, without_login
from gfxsmith.cache.downloads import Link
from gfxsmith.catalog.extension import Extension
from gfxsmith.packages.pins import Pins
from gfxsmith.packages.pyproject import PYTHON, Pyproject
from gfxsmith.packages.requirements import Line, Listing, is_project
from gfxsmith.project.files import PYPROJECT
from gfxsmith.project.source import ask_backend, has_gpu_sources, read_source, with_variables
from gfxsmith.sources.archives import unpack
from gfxsmith.sources.directory import copy_source, digests_of, lend_history


def read_directory(path: Path, environ: Mapping[str, str]) -> tuple[Extension, bool]:
    """Describe a project's directory, and tell whether that is certain. Nothing of it is run."""
    found, is_certain = read_source(path, environ)
    place = {"directory": str(path), "digests": digests_of(path, environ)}
    return with_variables(found.model_copy(update=place), environ), is_certain


def as_it_is_now(extension: Extension, environ: Mapping[str, str]) -> Extension:
    """Hash an extension's directory again, if it has one and that is there."""
    path = Path(extension.directory or "")
    if extension.detached or not (extension.directory and is_project(path)):
        return extension
    return extension.model_copy(update={"digests": digests_of(path, environ)})


def says_the_same(one: Extension, other: Extension) -> bool:
    """Tell whether two readings of a source must give the same metadata."""
    digests = {each.digests and each.digests.metadata for each in (one, other)}
    return len(digests) == 1 and one.env == other.env


@dataclass(frozen=True, slots=True)
class SourceReader:
    """Downloads sources, and asks their build backends where reading them is not enough."""

    pins: Pins
    emit: Sink

    def of_line(self, line: Line) -> Extension:
        """Describe what is at a line's directory or URL."""
        environ = self.pins.environ
        self.emit(Started("reading", f"the source of {line.name}"))
        if line.path:
            found = read_directory(line.path, environ)[0]
            with TemporaryDirectory(prefix="gfxsmith-") as scratch:
                copy_source(line.path, copy := Path(scratch, line.path.name), environ)
                lend_history(line.path, copy, environ)
                return self._asked(copy, found)
        origin = without_login(line.url)
        address, _, fragment = origin.partition("#")
        extra = {key: values[0] for key, values in parse_qs(fragment).items()}
        place: dict[str, object] = {"origin": origin}
        with TemporaryDirectory(prefix="gfxsmith-") as scratch:
            root = Path(scratch, "source")
            if address.startswith("git+"):
                place |= self._export(address.removeprefix("git+"), root)
            else:
                archive = self._download(Link("", address, extra.get("sha256"), False))
                _check_hash(line.name, archive, line.hashes)
                place |= {"url": address, "sha256": archive.parent.name}
                unpack(archive, root)
            if part := extra.get("subdirectory", "").strip("/"):
                place["subdirectory"] = part
            if ".." in part.split("/") or not is_project(root / part):
                raise ResolveError(
                    f"{redact(line.url)} has no {PYPROJECT} or setup.py",
                    hint="name the project's directory in it with #subdirectory=PATH",
                )
            return self._described(root / part, line.name, place)

    def check_sdist(
        self, name: str, version: str, index: str | None, hashes: Sequence[str]
    ) -> None:
        """Refuse a release's sdist unless it has one of these hashes. Nothing of it is run."""
        for link in self._sdists(name, version, index):
            _check_hash(name, self._download(link), hashes)

    def of_sdist(self, name: str, version: str, index: str | None) -> Extension | None:
        """Describe a release's sdist, if it has one."""
        if not (links := self._sdists(name, version, index)):
            return None
        self.emit(Started("reading", f"the source of {name} {version}"))
        archive = self._download(links[0])
        place: dict[str, object] = {"name": name, "version": version, "sha256": archive.parent.name}
        is_private = index or self.pins.uv.indexes
        if is_private and links[0].name not in {
            each.name for each in self.pins.links_for(name, PYPI)
        }:
            place["url"] = without_login(links[0].url)
        with TemporaryDirectory(prefix="gfxsmith-") as scratch:
            unpack(archive, root := Path(scratch, "source"))
            return self._described(root, name, place)

    def _sdists(self, name: str, version: str, index: str | None) -> list[Link]:
        return [link for link in self.pins.links_for(name, index) if _is_sdist_of(link, version)]

    def _export(self, address: str, root: Path) -> dict[str, str]:
        parts, git = urlsplit(address), self.pins.git
        path, at, ref = parts.path.partition("@")
        url = address.removesuffix(at + ref) if at and path else address
        ref = ref if at and path else "HEAD"
        is_hash = re.fullmatch(r"[0-9a-f]{7,40}", ref)
        commit = git.full_commit(url, ref) if is_hash else git.commit_of(url, ref)
        git.export(url, commit, ["."], root)
        return {"git": url, "commit": commit}

    def _download(self, link: Link) -> Path:
        if path := Index(link.url).path:
            return self.pins.downloads.from_file(path, link.sha256)
        return self.pins.downloads.from_link(link)

    def _described(self, root: Path, name: str, place: Mapping[str, object]) -> Extension:
        found, is_certain = read_source(root, self.pins.environ, name)
        found = with_variables(found.model_copy(update=place), self.pins.environ)
        if found.declared is None:  # its pyproject.toml will not be at hand later
            found = found.model_copy(update={"declared": _as_metadata(root / PYPROJECT)})
        if not found.uses_torch and has_gpu_sources(root):
            text = f"{found.name} has CUDA sources and is no torch extension"
            self.emit(WarningEvent(f"{text}, so it is built as for a machine with no GPU"))
        is_needed = found.uses_torch or not found.is_from_index
        return self._asked(root, found) if is_needed and not is_certain else found

    def _asked(self, root: Path, found: Extension) -> Extension:
        try:
            answer, switch = ask_backend(root, found, self.pins.uv, self.pins.environ)
        except BuildError as error:
            text = f"{found.name} did not say what it needs, so that is guessed from its files"
            self.emit(WarningEvent(f"{text}: {error.message}"))
            return found
        if switch:
            text = f"{answer.name} compiles its CUDA code only with {switch}, which is not set"
            self.emit(WarningEvent(f"{text}, so it is built without that code"))
        return (
            answer if found.declared is not None else answer.model_copy(update={"declared": None})
        )


def _check_hash(name: str, archive: Path, hashes: Sequence[str]) -> None:
    with archive.open("rb") as stream:
        for kind in {text.partition(":")[0] for text in hashes}:
            stream.seek(0)
            if f"{kind}:{hashlib.file_digest(stream, kind).hexdigest()}" in hashes:
                return
    if hashes:
        raise ResolveError(
            f"{name}'s source has the sha256 {archive.parent.name}, which is not listed for it",
            hint="check its --hash, and the index",
        )


def _as_metadata(path: Path) -> tuple[str, ...]:
    """List a pyproject.toml's requirements as a wheel's METADATA would."""
    project, found = Pyproject(path), {}
    for extra in ("", *project.extras):
        project.add_dependencies(listing := Listing(), [extra] if extra else [])
        for line in listing.lines:
            plain = line.requirement if line.is_standard else line.name
            if plain and line.name != PYTHON and (plain, "") not in found:
                condition = (f"({line.marker}) and " if line.marker else "") + f"extra == {extra!r}"
                found[plain, extra] = f"{plain.partition(';')[0]} ; {condition}" if extra else plain
    return tuple(map(without_login, found.values()))


def _is_sdist_of(link: Link, version: str) -> bool:
    try:
        return parse_sdist_filename(link.name)[1] == Version(version)
    except ValueError:
        return False
