"""The requirements between installed packages, and which packages are the user's."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from importlib.metadata import PathDistribution
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gfxsmith.base.errors import ResolveError
from gfxsmith.base.files import read_text_or_empty
from gfxsmith.packages.interpreter import Distribution, Interpreter

# A new venv has these marked as requested, in versions that nobody chose.
_SEEDED = ("setuptools", "wheel")


def needs_of(
    python: Interpreter, distribution: Distribution, extra: str = ""
) -> Iterator[tuple[str, Requirement]]:
    """Yield a distribution's requirements, or only those of one extra, with canonical names."""
    for text in PathDistribution(distribution.metadata).requires or ():
        if ("extra ==" in text) != bool(extra):
            continue
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            continue
        if _applies(python, requirement, extra):
            requirement.marker = None
            yield canonicalize_name(requirement.name), requirement


def missing_extras(python: Interpreter, text: str) -> list[str]:
    """List what an installed package lacks for these extras, such as one arch's device code."""
    wanted = Requirement(text)
    if not (found := python.find([wanted.name])):
        return []
    needs = (need for extra in sorted(wanted.extras) for _, need in needs_of(python, found, extra))
    return [str(need) for need in needs if not is_met(python, need)]


def are_met(python: Interpreter, requirements: Iterable[str]) -> bool:
    return all(is_met(python, r) for r in map(Requirement, requirements) if _applies(python, r))


def broken_constraints(python: Interpreter, constraints: Iterable[str]) -> list[str]:
    """Name the installed packages that are outside their constraints."""
    parsed = (r for r in map(Requirement, constraints) if _applies(python, r))
    return [r.name for r in parsed if python.find([r.name]) and not is_met(python, r)]


def is_met(python: Interpreter, requirement: Requirement) -> bool:
    found = python.find([requirement.name])
    if not (found and is_version(found.version)):
        return found is not None
    return requirement.specifier.contains(found.version, prereleases=True)


def is_version(text: str) -> bool:
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True


def _applies(python: Interpreter, requirement: Requirement, extra: str = "") -> bool:
    return applies(requirement, python.version, python.full_version, extra)


def applies(requirement: Requirement, version: str, full_version: str, extra: str = "") -> bool:
    """Tell whether its marker holds for a Python on this machine."""
    markers = {"python_version": version, "python_full_version": full_version}
    return not requirement.marker or requirement.marker.evaluate(markers | {"extra": extra})


class Dependency(NamedTuple):
    """A required distribution, and the extras that are asked of it."""

    name: str
    extras: Collection[str] = ()


def dependency_owners(
    python: Interpreter,
    roots: Iterable[tuple[Dependency, str]],
    *,
    ignored: Mapping[str, Collection[str]],
    every_extra: Collection[str] = (),
) -> dict[str, str]:
    """Map each installed distribution that the roots depend on to the first owner that needs it.

    A root is a dependency and its owner. `ignored` has, by distribution, the requirements that are
    not followed. For those in `every_extra`, it is not known which extras were asked for.
    """
    pending = list(roots)
    owners: dict[str, str] = {}
    seen: set[tuple[str, str]] = set()
    for wanted, owner in pending:
        if not (found := python.find([wanted.name])):
            continue
        owners.setdefault(found.name, owner)
        extras = {"", *wanted.extras}
        if found.name in every_extra:
            extras.update(PathDistribution(found.metadata).metadata.get_all("Provides-Extra") or ())
        for extra in sorted(extra for extra in extras if (found.name, extra) not in seen):
            seen.add((found.name, extra))
            skipped = ignored.get(found.name, ())
            needs = needs_of(python, found, extra)
            pending += (
                (Dependency(name, need.extras), owner)
                for name, need in needs
                if name not in skipped
            )
    return owners


def user_packages(python: Interpreter, ours: Mapping[str, str]) -> list[Distribution]:
    """List the environment's own distributions that gfxsmith did not install."""
    return [d for d in python.distributions.values() if d.own and not is_ours(d, ours)]


def is_ours(distribution: Distribution, ours: Mapping[str, str]) -> bool:
    """Tell whether gfxsmith installed a distribution.

    One that was installed from a directory is the user's fork, whatever its version.
    """
    is_recorded = ours.get(distribution.name) == distribution.version
    return is_recorded and '"dir_info"' not in read_text_or_empty(
        distribution.metadata / "direct_url.json"
    )


def is_from_an_index(distribution: Distribution) -> bool:
    """False for one that is inherited, was installed from a URL or has a local version."""
    is_direct = (distribution.metadata / "direct_url.json").exists()
    return distribution.own and not is_direct and "+" not in distribution.version


def constraints(
    python: Interpreter, kept: Iterable[Distribution], free: Collection[str]
) -> list[str]:
    """Return the constraints that protect the `kept` distributions during an install.

    One that the user asked for keeps its version, and each keeps its requirements met. The names in
    `free` are those that this install is asked to change.
    """
    lines = set()
    for distribution in kept:
        if distribution.name in free:
            continue
        chosen = distribution.name not in _SEEDED and (distribution.metadata / "REQUESTED").exists()
        if chosen and is_version(distribution.version):
            lines.add(f"{distribution.name}=={distribution.version}")
        for name, requirement in needs_of(python, distribution):
            if requirement.specifier and is_met(python, requirement):
                lines.add(f"{name}{requirement.specifier}")
    return sorted(lines)


def inherited_names(python: Interpreter, requirements: Iterable[str]) -> frozenset[str]:
    """Name the inherited distributions that need no install. uv cannot see them."""
    parsed = map(Requirement, requirements)
    unmet = {canonicalize_name(r.name) for r in parsed if not is_met(python, r)}
    return frozenset(d.name for d in python.distributions.values() if not d.own) - unmet


def version_conflicts(
    python: Interpreter, ignored: Mapping[str, Collection[str]] | None = None
) -> set[str]:
    """Describe each requirement that an installed version breaks, except the `ignored` ones."""
    return {
        f"{d.name} {d.version} needs {name}{requirement.specifier}, not {found.version}"
        for d in python.distributions.values()
        for name, requirement in needs_of(python, d)
        if name not in (ignored or {}).get(d.name, ())
        if (found := python.find([name])) and not is_met(python, requirement)
    }


def refuse_new_conflicts(
    known: set[str], after: Interpreter, ignored: Mapping[str, Collection[str]]
) -> None:
    """Raise a ResolveError if the install has caused a version conflict.

    uv cannot tell: it never sees torch in an external environment, or the wheels that we build.
    """
    if new := sorted(version_conflicts(after, ignored) - known):
        raise ResolveError(
            f"this install would break a requirement: {'; '.join(new)}",
            hint="change or uninstall the conflicting package, or use a new --env",
        )


def is_portable(distribution: Distribution) -> bool:
    """Tell whether its files serve any Python. An egg's are carried as the user's own files."""
    tags = re.findall(
        r"^Tag: *(\S+)", read_text_or_empty(distribution.metadata / "WHEEL"), re.MULTILINE
    )
    return all(re.fullmatch(r"(py\d\.)*py\d-none-.*", tag) for tag in tags)


def as_requirement(distribution: Distribution) -> str:
    """Return a requirement that installs the same package for another Python."""
    text = PathDistribution(distribution.metadata).read_text("direct_url.json")
    if not text:
        return f"{distribution.name}=={distribution.version}"
    origin = json.loads(text)
    if origin.get("dir_info", {}).get("editable"):
        raise ResolveError(
            f"{distribution.name} is an editable install that was built for this Python alone",
            hint="uninstall it first and install it again afterwards, or use a new --env",
        )
    vcs = origin.get("vcs_info")
    url = f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}" if vcs else origin["url"]
    part = f"#subdirectory={origin['subdirectory']}" if origin.get("subdirectory") else ""
    return f"{distribution.name} @ {url}{part}"
