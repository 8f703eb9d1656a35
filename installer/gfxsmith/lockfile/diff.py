"""Compares two locks, and checks a lock against the user's constraints and hashes."""

from collections.abc import Iterable, Iterator, Mapping

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gfxsmith.base.errors import ResolveError
from gfxsmith.base.urls import without_secrets
from gfxsmith.catalog.catalog import TORCH
from gfxsmith.catalog.recipe import option_text
from gfxsmith.catalog.stack import Stack
from gfxsmith.lockfile.files import LOCK
from gfxsmith.lockfile.schema import Lock, LockedStep, Locks
from gfxsmith.packages.pylock import Pin, identity_of
from gfxsmith.packages.requirements import Requirements

_CHANGES_SHOWN = 10
_PLATFORM_FIELDS = {"archs", "gfx_override", "machine", "python", "stack", "kept"}


class StaleLock(ResolveError):
    """The request is no longer the one that was locked."""


def refuse_stale(changes: Iterable[str]) -> None:
    """Raise StaleLock, listing the changes, if there are any."""
    if not (found := list(changes)):
        return
    if len(found) > _CHANGES_SHOWN:
        found[_CHANGES_SHOWN:] = [f"and {len(found) - _CHANGES_SHOWN} more"]
    raise StaleLock(
        "\n  ".join([f"{LOCK} is stale:", *found]), hint="run gfxsmith lock, and commit both files"
    )


def request_changes(
    old: Lock, components: Iterable[str], packages: Iterable[str], sources: Iterable[str]
) -> Iterator[str]:
    """Describe the components and packages that were added or removed. It needs no plan."""
    for kind, before, after in (
        ("component", set(old.components), set(components)),
        ("package", set(old.packages), set(packages)),
        ("requirement", set(sources_of(old)), set(sources)),
    ):
        yield from (f"{kind} {text} was added" for text in sorted(after - before))
        yield from (f"{kind} {text} was removed" for text in sorted(before - after))


def sources_of(lock: Lock) -> tuple[str, ...]:
    return lock.project.sources if lock.project else ()


def plan_changes(old: Lock, new: Lock) -> Iterator[str]:
    """Describe the differences in what was asked for and planned. It needs no network."""
    yield from request_changes(old, new.components, new.packages, sources_of(new))
    yield from _changed("the archs", ", ".join(old.archs), ", ".join(new.archs))
    yield from _changed("the processor", old.machine, new.machine)
    yield from _changed("Python", old.python, new.python)
    yield from _changed("the stack", old.stack, new.stack)
    if old.stack == new.stack:
        # An earlier release hid less of an address.
        yield from _changed(
            "the stack's index", old.index and without_secrets(old.index), new.index
        )
        if old.stack_digest != new.stack_digest:
            yield f"the versions or variables of stack {new.stack} have changed"
    if old.toolchain.rocm and new.toolchain.rocm:
        yield from _changed("the compiler", old.toolchain.rocm, new.toolchain.rocm)
    if old.kept:
        yield from _versions("the environment's ", old.kept, new.kept)
    for name in dict.fromkeys(step.name for step in (*old.steps, *new.steps)):
        before, after = old.step(name), new.step(name)
        if before and after:
            extensions = new.project.extensions if new.project else ()
            yield from _step_changes(before, after, any(each.name == name for each in extensions))
        else:
            yield f"{name} is {'no longer' if before else 'now'} in the plan"


def allowed_hashes(
    wanted: Requirements, stack: Stack | None, python: str
) -> dict[str, frozenset[str]]:
    """Give, by name, the sha256 hashes that the user's requirements allow."""
    return {
        canonicalize_name(requirement.name): frozenset(each.partition(":")[2] for each in hashes)
        for text, hashes in wanted.hashes_under(stack).items()
        if _holds_for(requirement := Requirement(text), python)
    }


def violations(locks: Locks, wanted: Requirements, stack: Stack | None) -> Iterator[str]:
    """Say which pins are outside the constraints and hashes of the user's requirements files."""
    pins, python = {pin["name"]: pin for pin in locks.pins}, locks.lock.python
    for requirement in map(Requirement, wanted.constraints):
        version = pins.get(canonicalize_name(requirement.name), {}).get("version")
        allows = not version or requirement.specifier.contains(version, prereleases=True)
        if _holds_for(requirement, python) and not allows:
            yield f"{requirement.name} {version} is outside the constraint {requirement.specifier}"
    for name, allowed in allowed_hashes(wanted, stack, python).items():
        if name in pins and not allowed.issuperset(identity_of(pins[name])):
            yield f"{name} has a file whose hash the requirements do not list"


def _holds_for(requirement: Requirement, python: str) -> bool:
    markers = {"python_version": python, "python_full_version": f"{python}.0"}
    return not requirement.marker or requirement.marker.evaluate(markers)


def all_changes(old: Locks, new: Locks) -> Iterator[str]:
    """Describe every difference between two locks, pins and wheels included."""
    yield from plan_changes(old.lock, new.lock)
    yield from _pin_changes("", old.pins, new.pins)
    before, after = old.lock.toolchain, new.lock.toolchain
    yield from _pin_changes("the compiler's ", before.packages, after.packages)
    yield from _changed("the compiler's archive", before.sha256, after.sha256)
    for step in new.lock.steps:
        if was := old.lock.step(step.name):
            yield from _changed(f"{step.name}'s commit", was.commit, step.commit)
            yield from _pin_changes(f"{step.name}'s ", was.build_requires, step.build_requires)
            hashes = (each.wheel.sha256[:12] if each.wheel else None for each in (was, step))
            yield from _changed(f"{step.name}'s wheel", *hashes)


def platform_is_same(old: Locks, new: Locks) -> bool:
    """Tell whether two locks agree on all that every wheel is built for, against and with."""

    def platform_of(locks: Locks) -> tuple[object, ...]:
        toolchain = locks.lock.toolchain
        pins = (*(pin for pin in locks.pins if pin["name"] == TORCH), *toolchain.packages)
        facts = locks.lock.model_dump(include=_PLATFORM_FIELDS)
        return facts, toolchain.rocm, toolchain.sha256, list(map(identity_of, pins))

    return platform_of(old) == platform_of(new)


def step_is_same(old: LockedStep, new: LockedStep) -> bool:
    """Tell whether two steps agree on all that goes into the wheel."""
    changes = (*_step_changes(old, new), *_pin_changes("", old.build_requires, new.build_requires))
    return (old.commit, old.source_sha256) == (new.commit, new.source_sha256) and not changes


def _step_changes(old: LockedStep, new: LockedStep, is_extension: bool = False) -> Iterator[str]:
    name = old.name
    if old.variant != new.variant or old.version != new.version:
        titles = (" ".join(filter(None, (step.variant, step.version))) for step in (old, new))
        yield from _changed(name, *titles)
        return
    yield from _changed(name, old.requirement, new.requirement)
    before, after = ({k: option_text(v) for k, v in s.options.items()} for s in (old, new))
    yield from _versions(f"{name}.", before, after)
    if old.recipe != new.recipe:
        yield f"{name}'s {'source' if is_extension else 'recipe'} has changed"


def _pin_changes(prefix: str, old: Iterable[Pin], new: Iterable[Pin]) -> Iterator[str]:
    before, after = ({pin["name"]: pin for pin in pins} for pins in (old, new))
    versions = ({k: pin.get("version", "?") for k, pin in t.items()} for t in (before, after))
    yield from _versions(prefix, *versions)
    for name in sorted(before.keys() & after.keys()):
        same_version = before[name].get("version") == after[name].get("version")
        if same_version and identity_of(before[name]) != identity_of(after[name]):
            what = "commit" if "vcs" in after[name] else "set of files"
            yield f"{prefix}{name}: the same version, from another {what}"


def _versions(prefix: str, old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    for name in sorted({*old, *new}):
        yield from _changed(prefix + name, old.get(name), new.get(name))


def _changed(what: str, old: str | None, new: str | None) -> Iterator[str]:
    if old != new:
        yield f"{what}: {old or 'none'} -> {new or 'none'}"
