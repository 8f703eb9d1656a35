"""Resolves packages so that those which a stack owns come from its index, and only those.

PyPI has placeholders and CUDA builds under the same names, and a stack's index has stale copies of
ordinary packages. So neither index may simply be searched before the other.
"""

import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from email import message_from_bytes
from pathlib import Path
from typing import Protocol

from packaging import tags
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from gfxsmith.base.errors import FetchError, ResolveError
from gfxsmith.base.http import NETWORK_HINT, HttpError, Net
from gfxsmith.base.urls import redact
from gfxsmith.cache.downloads import Downloads, Link
from gfxsmith.catalog.catalog import TORCH
from gfxsmith.catalog.stack import Stack, for_archs, rocm_tag
from gfxsmith.packages.interpreter import Interpreter
from gfxsmith.packages.pins import Pins
from gfxsmith.packages.pylock import Pin, file_name, files_of, sha256_of
from gfxsmith.packages.uv import Changes, InstallSpec, Uv


def name_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def not_hosted(net: Net, stack: Stack | None, names: Iterable[str]) -> frozenset[str]:
    """Return the names that match the stack's patterns, but that its index does not have."""
    if not (stack and stack.index) or stack.flat or net.offline:
        return frozenset()
    lacking = set()
    for name in set(filter(stack.is_owner_of, names)).difference(stack.listed):
        try:
            net.get(f"{stack.index.rstrip('/')}/{name}/")
        except HttpError as error:
            if error.status not in (403, 404):
                raise
            lacking.add(name)
    return frozenset(lacking)


class Resolver(Protocol):
    """What `tie_to_stack` resolves specs with."""

    def closure(self, spec: InstallSpec) -> Iterable[str]:
        """Name the packages that the spec depends on, looking at its index first."""

    def added(self, spec: InstallSpec, wheels_only: Sequence[str]) -> Iterable[str]:
        """Resolve the spec, and name what it would install."""


@dataclass(slots=True)
class DryRun:
    """Resolves for an environment without changing it. `changes` are those of the last spec."""

    uv: Uv
    python: Path
    changes: Changes = field(default_factory=lambda: Changes({}, {}))

    def closure(self, spec: InstallSpec) -> Iterable[str]:
        return self.uv.closure(self.python, spec)

    def added(self, spec: InstallSpec, wheels_only: Sequence[str]) -> Iterable[str]:
        self.changes = self.uv.changes(self.python, spec, wheels_only=wheels_only)
        return self.changes.added


def tie_to_stack(
    resolver: Resolver,
    spec: InstallSpec,
    stack: Stack | None,
    archs: Sequence[str],
    downloads: Downloads,
    unowned: frozenset[str] = frozenset(),
) -> InstallSpec:
    """Resolve a spec, and tie every package in it that the stack owns to the stack's index."""
    if not stack:
        resolver.added(spec, ())
        return spec

    def owned_among(names: Iterable[str]) -> frozenset[str]:
        return frozenset(filter(stack.is_owner_of, names)).difference(
            unowned, spec.excluded, spec.sources
        )

    pinned = (for_archs(text, archs) for text in (*stack.packages.values(), *stack.pins))
    pins: dict[str, str] = {canonicalize_name(pin.name): str(pin) for pin in pinned}
    if not stack.index:
        added = owned_among(spec.names) - _by_url(spec) if stack.companions_of else frozenset()
        added = added or owned_among(resolver.added(spec, sorted(owned_among(pins))))
        if unavailable := sorted(added - _by_url(spec)) if stack.companions_of else []:
            raise _no_build(unavailable[0], stack, "no index is known for that torch")
        return spec
    exact = [text for text in spec.requirements if "==" in text]
    owned = owned_among(spec.names) - _by_url(spec)
    while True:
        if stack.companions_of:
            for name in owned & pins.keys() - {TORCH}:
                pins[name] = _companion(pins[name], stack, downloads)
        roots = [pins.get(name, name) for name in sorted(owned)]
        roots += (text for text in exact if name_of(text) in owned and text not in roots)
        own = replace(spec, index=stack.index, owned=owned, index_is_flat=stack.flat)
        if roots:
            alone = replace(own, requirements=roots, constraints=(), sources={}, hashes=())
            owned |= owned_among(resolver.closure(alone))
        requirements = list(dict.fromkeys([*spec.requirements, *roots, *sorted(owned)]))
        tied = replace(own, requirements=requirements, owned=owned)
        added = owned_among(resolver.added(tied, sorted(pins.keys() - owned)))
        if not (untied := added - owned - _by_url(spec)):
            return tied
        owned |= untied


def _by_url(spec: InstallSpec) -> set[str]:
    return {name_of(text) for text in spec.requirements if Requirement(text).url}


def _companion(text: str, stack: Stack, downloads: Downloads) -> str:
    """Choose the build that was published with an installed torch: it has the same ROCm tag."""
    assert stack.companions_of and stack.index
    wanted, torch = Requirement(text), Version(stack.companions_of)
    if "+" in str(wanted.specifier):
        return text
    try:
        links = downloads.listed(wanted.name, stack.index, flat=stack.flat)
    except HttpError as error:
        if error.status not in (403, 404):
            raise
        links = []
    versions = {parse_wheel_filename(each.name)[1] for each in links if each.name.endswith(".whl")}
    fitting = [
        version
        for version in wanted.specifier.filter(versions, prereleases=True)
        if rocm_tag(version) == rocm_tag(torch) and version.dev in (None, torch.dev)
    ]
    if not (fitting and wanted.specifier):
        raise _no_build(wanted.name, stack, f"{redact(stack.index)} has none")
    best = max(fitting, key=lambda each: (each.dev == torch.dev, each.micro == torch.micro, each))
    wanted.specifier = SpecifierSet(f"=={best}")
    return str(wanted)


def _no_build(name: str, stack: Stack, why: str) -> ResolveError:
    return ResolveError(
        f"{name} is needed in a ROCm build for torch {stack.companions_of}, and {why}",
        hint=f"install {name} from the same source as that torch, or use a managed environment",
    )


# Resolves and downloads packages on an index that lists no hashes, such as AMD's.
#
# uv would download each file there to learn its hash, and again on every run. Here a file is
# downloaded once, resumes if it is interrupted, and is handed to uv from the cache.


@dataclass(frozen=True, slots=True)
class DownloadedWheel:
    """A package's pin, and its wheel on this machine."""

    pin: Pin
    wheel: Path


def best_files(links: Iterable[Link], python: Interpreter) -> dict[Version, Link]:
    """Choose each version's best file for a Python: a wheel, or else the sdist."""
    release = tuple(map(int, python.version.split(".")))
    interpreter = f"cp{python.version.replace('.', '')}"
    abis = [f"cp{python.abi.split('-')[1]}"] if python.abi.startswith("cpython-") else None
    supported = [*tags.cpython_tags(release, abis), *tags.compatible_tags(release, interpreter)]
    ranks = {tag: rank for rank, tag in reversed(list(enumerate(supported)))}
    ranked = []
    for link in links:
        try:
            if link.name.endswith(".whl"):
                _, version, _, offered = parse_wheel_filename(link.name)
                ranked += [(ranks[tag], version, link) for tag in offered if tag in ranks]
            else:
                ranked.append((len(supported), parse_sdist_filename(link.name)[1], link))
        except ValueError:
            continue
    return {version: link for _, version, link in sorted(ranked, key=lambda each: -each[0])}


def fetch_closure(
    spec: InstallSpec, stack: Stack, pins: Pins, python: Interpreter, earlier: Mapping[str, Pin]
) -> dict[str, DownloadedWheel]:
    """Download a spec's requirements from its index, with the dependencies that the stack owns."""
    found: dict[str, DownloadedWheel] = {}
    seen: set[tuple[str, str]] = set()
    pending = list(map(Requirement, spec.requirements))
    while pending:
        # What names its version goes first, so that a looser requirement takes that one.
        pending.sort(key=lambda requirement: "==" in str(requirement.specifier))
        wanted = pending.pop()
        name = canonicalize_name(wanted.name)
        if name not in found:
            for other in pending:
                if canonicalize_name(other.name) == name:
                    wanted.specifier &= other.specifier
            found[name] = _fetch(wanted, spec, pins, python, earlier.get(name))
        for extra in ("", *wanted.extras):
            if (name, extra) not in seen:
                seen.add((name, extra))
                needs = _needs(found[name].wheel, extra, python)
                pending += (
                    need
                    for need in needs
                    if stack.is_owner_of(need.name)
                    and canonicalize_name(need.name)
                    not in {*spec.excluded, *spec.ignored.get(name, ())}
                )
    return found


def _fetch(
    wanted: Requirement, spec: InstallSpec, pins: Pins, python: Interpreter, earlier: Pin | None
) -> DownloadedWheel:
    name = canonicalize_name(wanted.name)
    offered = best_files(pins.links_for(name, spec.index, flat=spec.index_is_flat), python)
    versions = list(wanted.specifier.filter(offered))
    if not versions:
        raise ResolveError(
            f"cannot resolve the stack's packages: {redact(str(spec.index))} has no "
            f"{name}{wanted.specifier} for Python {python.version}",
            hint="check that name and version, or try another --stack",
        )
    version = max(versions, key=lambda each: (earlier and earlier["version"] == str(each), each))
    link = offered[version]
    known = {file_name(file): sha256_of(file) for file in files_of(earlier or {})}.get(link.name)
    path = (known and pins.downloads.kept(known)) or pins.downloads.from_link(link)
    file = {"url": link.url, "hashes": {"sha256": path.parent.name}}
    is_wheel = path.suffix == ".whl"
    pin: Pin = {"name": name, "version": str(version)}
    pin |= {"wheels": [file]} if is_wheel else {"sdist": file}
    return DownloadedWheel(pin, path if is_wheel else pins.wheel_of(pin, python))


def _needs(wheel: Path, extra: str, python: Interpreter) -> Iterator[Requirement]:
    try:
        with zipfile.ZipFile(wheel) as archive:
            names = (n for n in archive.namelist() if n.partition("/")[2] == "METADATA")
            metadata = message_from_bytes(archive.read(next(n for n in names if ".dist-info" in n)))
    except (zipfile.BadZipFile, StopIteration) as error:
        wheel.unlink()
        raise FetchError(f"{wheel.name} is not a valid wheel", hint=NETWORK_HINT) from error
    markers = {"python_version": python.version, "python_full_version": python.full_version}
    for need in map(Requirement, metadata.get_all("Requires-Dist", ())):
        if not need.marker or need.marker.evaluate(markers | {"extra": extra}):
            yield need
