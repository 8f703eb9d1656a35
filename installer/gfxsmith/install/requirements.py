"""Holds requirements against what is installed."""

from collections.abc import Iterable, Iterator
from importlib.metadata import PathDistribution

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gfxsmith.model.interpreter import Distribution, Interpreter


def needs_of(
    python: Interpreter, distribution: Distribution, extra: str = ""
) -> Iterator[tuple[str, Requirement]]:
    """What it always needs, or else what one extra adds; each with its canonical name."""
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
    """What an installed package still lacks for these extras, such as one arch's device code."""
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
