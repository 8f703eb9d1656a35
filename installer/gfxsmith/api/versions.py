"""Holds the versions that the user asked for against those that gfxsmith itself provides.

uv never sees a component that is built here, nor a torch that is kept, so it cannot do this.
"""

from collections.abc import Iterator

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gfxsmith.errors import ResolveError
from gfxsmith.install.requirements import applies, is_version
from gfxsmith.model.interpreter import Interpreter
from gfxsmith.model.plan import Plan
from gfxsmith.redact import redact
from gfxsmith.reqfile import Requirements


def refuse_other_versions(plan: Plan, wanted: Requirements) -> None:
    """Refuse a plan that is known to give another version than a requirement allows."""
    versions = {
        canonicalize_name(name): (step.version, bool(step.variant.source))
        for step in plan.steps
        for name in step.variant.distributions
        if step.variant.source or step.variant.from_stack
    }
    if stack := plan.stack:
        versions = {
            canonicalize_name(n): (stack.version_of(n), False) for n in stack.listed
        } | versions
    for requirement in _applying(wanted, plan.python, f"{plan.python}.0"):
        version, is_built = versions.get(canonicalize_name(requirement.name), (None, False))
        if is_built and requirement.url:
            raise ResolveError(
                f"{redact(str(requirement))} is asked for, and gfxsmith builds {requirement.name}",
                hint="leave out either that line or the component",
            )
        # A build's label is not known yet, so that is compared after the install.
        is_label = is_built and "+" in str(requirement.specifier)
        if version and not is_label and not _allows(requirement, version):
            source = "its recipe builds" if is_built else "the stack has"
            raise _unmet(requirement, f"{source} {version}")


def refuse_unmet(plan: Plan, wanted: Requirements, python: Interpreter) -> None:
    """Refuse an environment that has ended with another version than was asked for."""
    twins = {n: s.variant.distributions for s in plan.steps for n in s.variant.distributions}
    named = [s.asked for s in plan.steps if s.asked and s.asked.versions and s.variant.has_files]
    twins |= {step.name: step.variant.distributions for step in plan.steps}
    of_components = (Requirement(each.name + each.versions) for each in named)
    for requirement in (*_applying(wanted, python.version, python.full_version), *of_components):
        name = canonicalize_name(requirement.name)
        found = python.find([name, *twins.get(name, ())])
        if found and not _allows(requirement, found.version):
            raise _unmet(requirement, f"the environment would have {found.name} {found.version}")


def _applying(wanted: Requirements, version: str, full_version: str) -> Iterator[Requirement]:
    parsed = map(Requirement, (*wanted.lines, *wanted.constraints))
    return (each for each in parsed if applies(each, version, full_version))


def _allows(requirement: Requirement, version: str) -> bool:
    return not is_version(version) or requirement.specifier.contains(version, prereleases=True)


def _unmet(requirement: Requirement, found: str) -> ResolveError:
    return ResolveError(
        f"{requirement.name}{requirement.specifier} is asked for, and {found}",
        hint="change that requirement, or choose a --stack or recipe that has such a version",
    )
