"""Resolves and downloads packages on an index that lists no hashes, such as AMD's.

uv would download each file there to learn its hash, and again whenever it is asked. Here a file is
downloaded once, resumes if it is interrupted, and is handed to uv from the cache.
"""

import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from email import message_from_bytes
from pathlib import Path

from packaging import tags
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from gfxsmith.base.errors import FetchError, ResolveError
from gfxsmith.base.http import NETWORK_HINT
from gfxsmith.base.urls import redact
from gfxsmith.cache.downloads import Link
from gfxsmith.catalog.stack import Stack
from gfxsmith.packages.interpreter import Interpreter
from gfxsmith.packages.pins import Pins
from gfxsmith.packages.pylock import Pin, file_name, files_of, sha256_of
from gfxsmith.packages.spec import InstallSpec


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
    spec: InstallSpec,
    stack: Stack,
    pins: Pins,
    python: Interpreter,
    earlier: Mapping[str, Pin],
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
