"""Resolves packages to pins for a lock, and downloads or builds the files that they pin."""

import hashlib
import os
import platform
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gfxsmith.base import proc
from gfxsmith.base.errors import BuildError, FetchError
from gfxsmith.base.files import file_digest, json_digest, publishing, remove
from gfxsmith.base.http import NETWORK_HINT, HttpError, Net
from gfxsmith.base.toml import read_toml
from gfxsmith.base.urls import (
    HIDDEN,
    PYPI,
    Addresses,
    Index,
    host_of,
    refuse_unlockable,
    without_secrets,
)
from gfxsmith.cache.downloads import Downloads, Link
from gfxsmith.diagnose.errors import first_error
from gfxsmith.packages.interpreter import Interpreter
from gfxsmith.packages.pylock import (
    Pin,
    file_name,
    files_of,
    identity_of,
    is_direct,
    is_source,
    sha256_of,
    source_key,
)
from gfxsmith.packages.uv import InstallSpec, Uv
from gfxsmith.sources.archives import unpack
from gfxsmith.sources.git import Git

_THREADS = 8
# What a source without a [build-system] table gets (PEP 517).
_LEGACY = {"requires": ["setuptools>=40.8.0"], "build-backend": "setuptools.build_meta:__legacy__"}


@dataclass(frozen=True, slots=True)
class Pins:
    """Makes pins, and finds, downloads or builds their files.

    `made` caches the wheels that are built from pinned sources. With `only_fetched`, as in a
    bundle, uv's own cache is not used. `build_tools` has each source's tools, by `source_key`.
    """

    net: Net
    downloads: Downloads
    git: Git
    uv: Uv
    addresses: Addresses
    environ: Mapping[str, str]
    made: Path
    only_fetched: bool = False
    build_tools: dict[str, tuple[Pin, ...]] = field(default_factory=dict)

    def portable(self, pins: Iterable[Pin], spec: InstallSpec) -> tuple[Pin, ...]:
        """Prepare pins for a lock: a sha256 for each file, and no secret, path, date or mirror."""
        found = deepcopy(sorted(pins, key=lambda pin: pin["name"]))
        for pin in found:
            name = pin["name"]
            if index := spec.sources.get(name, spec.index if name in spec.owned else None):
                pin["index"] = without_secrets(index)
            for file in files_of(pin):
                file["hashes"] = {"sha256": file["hashes"].get("sha256") or self._hashed(file)}
            for place in (*files_of(pin), *filter(None, map(pin.get, ("directory", "vcs")))):
                place.pop("upload-time", None)
                url = place.get("url") or Path("/", place.pop("path")).resolve().as_uri()
                url = self.addresses.portable(url)
                place["url"] = url if is_direct(pin) else without_secrets(url)
                refuse_unlockable(name, place["url"])
        return tuple(found)

    def located(self, pins: Iterable[Pin], python: Interpreter) -> list[Pin]:
        """Point pins, for uv, at their cached files, or else at this machine's mirror."""
        with ThreadPoolExecutor(_THREADS) as pool:
            return list(pool.map(lambda pin: self._located(pin, python), pins))

    def download(self, pins: Iterable[Pin], python: Interpreter) -> None:
        """Download the pins' wheels. Build those that have none, so a bundle needs no tools."""
        for pin in pins:
            if is_source(pin):
                self.wheel_of(pin, python)
            elif not all(self.downloads.kept(sha256_of(file)) for file in _wheels(pin)):
                for file in _wheels(self._with_urls(pin)):
                    self.downloads.from_url(file["url"], sha256_of(file))

    def pin_tools(self, pin: Pin, python: Interpreter) -> tuple[Pin, ...]:
        """Return the tools that build a pinned source, and choose them if that is not yet done."""
        if (key := source_key(pin)) not in self.build_tools:
            self.build_tools[key] = self._choose_tools(pin, python)
        return self.build_tools[key]

    def resolve(
        self,
        spec: InstallSpec,
        python: Interpreter,
        preferred: Iterable[Pin],
        wheels_only: Sequence[str],
    ) -> list[Pin]:
        """Resolve a spec to pins. Public files replace local copies, which a lock cannot hold."""
        if not spec.requirements:
            return []
        found = self.uv.pins(python, spec, preferred, wheels_only=wheels_only)
        local = [pin for pin in found if pin["name"] not in spec.files and _is_local(pin)]
        if local and all(map(self._is_public, local)):
            return self.uv.pins(python, spec, preferred, wheels_only=wheels_only, remote=True)
        return found

    def wheel_of(self, pin: Pin, python: Interpreter) -> Path:
        """Build a pinned source, once. The wheel lies in a directory named for its sha256."""
        if not self._built_wheels(pin, python):
            tools = self.build_tools.get(source_key(pin))
            tools = self._choose_tools(pin, python) if tools is None else tools
            remove(directory := self._build_directory(pin, python))
            with self._unpacked(pin) as source, publishing(directory) as pending:
                out = pending / "out"
                located = self.located(tools, python)
                wheel = build_wheel(source, located, out, self.uv, python, self.environ)
                out.rename(pending / file_digest(wheel))
        return self._built_wheels(pin, python)[0]

    def links_for(self, name: str, index: str | None = None, *, flat: bool = False) -> list[Link]:
        """List a package's files on its own index, or else on the first that has it."""
        indexes = [Index(self.addresses.revealed(index), flat)] if index else self.uv.indexes
        for each in (*indexes, *([] if index else [Index(PYPI)])):
            try:
                if links := self.downloads.listed(name, each.url, flat=each.flat):
                    return links
            except HttpError as error:
                if error.status not in (403, 404):
                    raise
        return []

    def still_come_first(self, pins: Iterable[Pin]) -> bool:
        """Tell whether no index that the user has added since now serves one of these names."""

        def holds(pin: Pin) -> bool:
            names = set(map(file_name, files_of(pin)))
            return any(link.name in names for link in self.links_for(pin["name"])) or bool(
                self._is_public(pin) and all(self._has_copy(i, pin) for i in self.uv.indexes)
            )

        if self.net.offline:
            return True
        with ThreadPoolExecutor(_THREADS) as pool:
            return all(pool.map(holds, (p for p in pins if not (is_direct(p) or "index" in p))))

    def _choose_tools(self, pin: Pin, python: Interpreter) -> tuple[Pin, ...]:
        with self._unpacked(pin) as source:
            spec = InstallSpec(build_requirements(source, self.uv, python, self.environ))
        return self.portable(self.resolve(spec, python, (), wheels_only=[":all:"]), spec)

    def _is_public(self, pin: Pin) -> bool:
        public = {link.sha256 for link in self.links_for(pin["name"], PYPI)}
        hashes = (f["hashes"].get("sha256") or file_digest(_path(f)) for f in files_of(pin))
        return not is_direct(pin) and not public.isdisjoint(hashes)

    def _has_copy(self, index: Index, pin: Pin) -> bool:
        """A local directory with other versions of a public package does not make it private."""
        if not index.path:
            return False
        public = {link.name for link in self.links_for(pin["name"], PYPI)}
        listed = self.downloads.listed(pin["name"], index.url, flat=index.flat)
        return all(link.name in public for link in listed)

    def _hashed(self, file: dict[str, Any]) -> str:
        """Compute a file's sha256, since some private indexes list only an md5."""
        if "url" not in file:
            return file_digest(_path(file))
        path = self.downloads.unpinned(self.addresses.with_login(self.net.mirrored(file["url"])))
        for kind in file["hashes"].keys() & hashlib.algorithms_guaranteed:
            with path.open("rb") as stream:
                if hashlib.file_digest(stream, kind).hexdigest() != file["hashes"][kind]:
                    message = f"{path.name} does not have the {kind} that its index lists"
                    raise FetchError(message, hint=NETWORK_HINT)
        return path.parent.name

    @contextmanager
    def _unpacked(self, pin: Pin) -> Iterator[Path]:
        with TemporaryDirectory(prefix="gfxsmith-") as scratch:
            directory = Path(scratch, pin["name"])
            if "vcs" in pin:
                self.git.clone(
                    self._with_urls(pin)["vcs"]["url"], pin["vcs"]["commit-id"], directory
                )
            elif not (archive := self.downloads.kept(sha256 := sha256_of(next(files_of(pin))))):
                url = next(files_of(self._with_urls(pin)))["url"]
                unpack(self.downloads.from_url(url, sha256), directory)
            else:
                unpack(archive, directory)
            yield directory / str(
                (pin.get("vcs") or pin.get("archive") or {}).get("subdirectory", "")
            )

    def _located(self, pin: Pin, python: Interpreter) -> Pin:
        kept = [self.downloads.kept(sha256_of(file)) for file in _wheels(pin)]
        paths = list(filter(None, kept)) if all(kept) or self.net.offline else []
        if is_source(pin):
            paths = self._built_wheels(pin, python)
            if not (paths or self.only_fetched) and source_key(pin) in self.build_tools:
                paths = [self.wheel_of(pin, python)]
        if paths:
            return local_pin(pin["name"], paths)
        if self.only_fetched and self.net.offline:
            raise FetchError(
                f"{pin['name']} {pin.get('version', '')} is needed, and the bundle lacks it",
                hint="run gfxsmith fetch --bundle again, with these locks",
            )
        # uv would build the sdist where no wheel fits, with tools that nothing pins.
        return self._with_urls({k: v for k, v in pin.items() if k != "sdist" or is_source(pin)})

    def _with_urls(self, pin: Pin) -> Pin:
        pin = deepcopy(pin)
        places = [*files_of(pin), *filter(None, [pin.get("vcs")])]
        for place in places:
            place["url"] = self.addresses.with_login(self.net.mirrored(place["url"]))
        if is_direct(pin):
            return pin
        index = pin.get("index", PYPI)
        mirror = self.net.mirrored(index)
        is_hidden = any(f"/{HIDDEN}/" in place["url"] for place in places)
        is_there = mirror == index or all(host_of(p["url"]) == host_of(mirror) for p in places)
        if is_there and not is_hidden:
            return pin
        with suppress(*([FetchError] if self.net.offline else [])):  # uv's cache may have it
            if moved := self._on_our_index(pin):
                return moved
        if is_hidden:
            raise FetchError(
                f"{pin['name']} is from a private index at {host_of(places[0]['url'])}",
                hint="configure that index for pip or uv, or name it under [mirrors]",
            )
        return pin

    def _on_our_index(self, pin: Pin) -> Pin | None:
        """Find a pin's files on this machine's index, which may have other URLs, or only some."""
        links = self.links_for(pin["name"], pin.get("index"))
        if "index" not in pin and self.uv.indexes:
            links += self.links_for(pin["name"], PYPI)
        urls = {link.name: link.url for link in links} | {link.sha256: link.url for link in links}

        def moved(files: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
            found = ((f, urls.get(sha256_of(f)) or urls.get(file_name(f))) for f in files)
            return [file | {"url": url} for file, url in found if url]

        heading = {key: value for key, value in pin.items() if key not in ("wheels", "sdist")}
        wheels, sources = moved(pin.get("wheels", ())), moved(filter(None, [pin.get("sdist")]))
        there = ({"wheels": wheels} if wheels else {}) | ({"sdist": sources[0]} if sources else {})
        return heading | there if there else None

    def _build_directory(self, pin: Pin, python: Interpreter) -> Path:
        tools = [identity_of(tool) for tool in self.build_tools.get(source_key(pin), ())]
        name = f"{pin['name']}-{json_digest([*identity_of(pin), *tools])[:32]}"
        return self.made / f"{platform.machine()}-{python.version}" / name

    def _built_wheels(self, pin: Pin, python: Interpreter) -> list[Path]:
        wheels = sorted(self._build_directory(pin, python).glob("*/*.whl"))
        return [path for path in wheels if file_digest(path) == path.parent.name]


def local_pin(name: str, paths: Sequence[Path]) -> Pin:
    """Pin wheels that each lie in a directory named for their sha256."""
    wheels = [{"path": str(path), "hashes": {"sha256": path.parent.name}} for path in paths]
    return {"name": name, "version": paths[0].name.split("-")[1], "wheels": wheels}


def _wheels(pin: Pin) -> list[dict[str, Any]]:
    return [file for file in files_of(pin) if file_name(file).endswith(".whl")]


def _is_local(pin: Pin) -> bool:
    return any(file.get("url", "file:").startswith("file:") for file in files_of(pin))


def _path(file: dict[str, Any]) -> Path:
    return Path("/", file.get("path") or Index(file["url"]).path or "")


def build_requirements(
    source: Path, uv: Uv, python: Interpreter, environ: Mapping[str, str]
) -> list[str]:
    """Return what the source declares for its build, and what its backend then asks for."""
    from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller

    def run(cmd: Sequence[str], cwd: str | None = None, extra_environ: Any = None) -> None:
        done = proc.run(cmd, env=_build_env(venv, {**environ, **(extra_environ or {})}), cwd=source)
        if not done.ok:
            raise _failure(source, done.output)

    path = source / "pyproject.toml"
    system = _LEGACY | (read_toml(path).get("build-system", {}) if path.is_file() else {})
    with _venv_with(InstallSpec(system["requires"]), uv, python) as venv:
        hooks = BuildBackendHookCaller(
            str(source), str(system["build-backend"]), system.get("backend-path"), run, str(venv)
        )
        try:
            with warnings.catch_warnings(action="ignore"):  # the backend's, passed on
                return [*system["requires"], *hooks.get_requires_for_build_wheel()]
        except BackendUnavailable as error:
            raise _failure(source, error.traceback) from error


def build_wheel(
    source: Path,
    tools: Sequence[Pin],
    out: Path,
    uv: Uv,
    python: Interpreter,
    environ: Mapping[str, str],
) -> Path:
    """Build a wheel from a source tree, with exactly the pinned `tools`."""
    with _venv_with(InstallSpec((), pinned=tools), uv, python) as venv:
        done = proc.run(
            uv.build_command(venv, source, out), env=_build_env(venv, environ), cwd=source
        )
    if not done.ok:
        raise _failure(source, done.output)
    return next(out.glob("*.whl"))


@contextmanager
def _venv_with(spec: InstallSpec, uv: Uv, python: Interpreter) -> Iterator[Path]:
    with TemporaryDirectory(prefix="gfxsmith-") as scratch:
        executable = uv.venv(Path(scratch, "venv"), python.base_executable)
        if spec.requirements or spec.pinned:
            uv.install(executable, spec)
        yield executable


def _build_env(python: Path, environ: Mapping[str, str]) -> dict[str, str]:
    kept = {k: v for k, v in environ.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
    return kept | {"PATH": f"{python.parent}{os.pathsep}{environ.get('PATH', os.defpath)}"}


def _failure(source: Path, output: str) -> BuildError:
    return BuildError(
        f"{source.name} has no wheel, and its source did not build: {first_error(output)}",
        hint="fix the cause above, or choose a version of it that has a wheel",
    )
