"""Keeps what the user installed: an install works around it, or stops and names the conflict."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from importlib.metadata import PathDistribution

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gfxsmith.errors import ResolveError
from gfxsmith.files import text_at
from gfxsmith.install.requirements import is_met, is_version, needs_of
from gfxsmith.model.interpreter import Distribution, Interpreter

# A new venv has these marked as requested, in versions that nobody chose.
_SEEDED = ("setuptools", "wheel")


def users_own(python: Interpreter, ours: Mapping[str, str]) -> list[Distribution]:
    return [d for d in python.distributions.values() if d.own and not is_ours(d, ours)]


def is_ours(distribution: Distribution, ours: Mapping[str, str]) -> bool:
    """One that was installed from a directory is the user's fork, whatever its version."""
    is_recorded = ours.get(distribution.name) == distribution.version
    return is_recorded and '"dir_info"' not in text_at(distribution.metadata / "direct_url.json")


def constraints(
    python: Interpreter, kept: Iterable[Distribution], free: Collection[str]
) -> list[str]:
    """A package that the user asked for keeps its version, and every kept one what it needs.

    The names in `free` are those that this install is asked to change.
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


def already_seen(python: Interpreter, requirements: Iterable[str]) -> frozenset[str]:
    """What is inherited from another environment, and will do. uv cannot see it."""
    parsed = map(Requirement, requirements)
    unmet = {canonicalize_name(r.name) for r in parsed if not is_met(python, r)}
    return frozenset(d.name for d in python.distributions.values() if not d.own) - unmet


def clashes(python: Interpreter, ignored: Mapping[str, Collection[str]] | None = None) -> set[str]:
    """Each requirement that an installed version fails, but those that recipes do not follow."""
    return {
        f"{d.name} {d.version} needs {name}{requirement.specifier}, not {found.version}"
        for d in python.distributions.values()
        for name, requirement in needs_of(python, d)
        if name not in (ignored or {}).get(d.name, ())
        if (found := python.find([name])) and not is_met(python, requirement)
    }


def refuse_new_clashes(
    known: set[str], after: Interpreter, ignored: Mapping[str, Collection[str]]
) -> None:
    """uv never sees torch in a foreign environment, or the wheels that we build."""
    if new := sorted(clashes(after, ignored) - known):
        raise ResolveError(
            f"this install would break a requirement: {'; '.join(new)}",
            hint="change or uninstall the package that is in the way, or use a new --env",
        )


def is_portable(distribution: Distribution) -> bool:
    """Tell whether its files serve any Python. An egg's are carried as the user's own files."""
    tags = re.findall(r"^Tag: *(\S+)", text_at(distribution.metadata / "WHEEL"), re.MULTILINE)
    return all(re.fullmatch(r"(py\d\.)*py\d-none-.*", tag) for tag in tags)


def as_requirement(distribution: Distribution) -> str:
    """How to get the same package for another Python."""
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
