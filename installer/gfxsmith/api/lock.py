"""Writes the locks, or checks that they are current."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from gfxsmith.api import following
from gfxsmith.api.catalog import catalog
from gfxsmith.api.describing import described, stack_part_of
from gfxsmith.api.install import base_python
from gfxsmith.api.pinning import Pinner
from gfxsmith.api.pinning_wheels import with_wheels
from gfxsmith.api.plan import Planned, finished
from gfxsmith.api.presence import mark_present
from gfxsmith.api.replay import Asked, asked_of
from gfxsmith.api.target import Target, find_target
from gfxsmith.api.tools import Tools
from gfxsmith.cache.local import using_cache
from gfxsmith.config.settings import Settings
from gfxsmith.errors import ResolveError, UsageError, did_you_mean
from gfxsmith.events import Caution, Confirm, Sink, decline, discard
from gfxsmith.fetch.addresses import refuse_unlockable
from gfxsmith.install.interpreter import look_at
from gfxsmith.install.staging import throwaway
from gfxsmith.locks import files
from gfxsmith.locks.recipes import carried, carried_stack
from gfxsmith.locks.stale import all_changes
from gfxsmith.model.lock import Lock, Locks
from gfxsmith.model.plan import Plan
from gfxsmith.model.stack import LOCAL
from gfxsmith.resolve.solver import resolve


@dataclass(frozen=True, slots=True)
class Locked:
    """`changes` says how the locks differ from the earlier ones, and `written` names the files."""

    locks: Locks
    changes: tuple[str, ...] = ()
    written: tuple[Path, ...] = ()


def lock(
    settings: Settings, emit: Sink = discard, *, build: bool = False, confirm: Confirm = decline
) -> Locked:
    """Every pin of the earlier locks stays, unless the request or `settings.upgrade` moves it."""
    files.refuse_anothers_pylock(settings.project)
    earlier = files.read_earlier(settings.project)
    for path in settings.typed.get("requirements", ()):
        if not path.is_relative_to(settings.project):
            emit(Caution(f"{path} is outside the project, so every later command must name it"))
    with using_cache(replace(settings, locked=False), emit) as settings:
        locks = make_locks(settings, earlier, emit)
        if build:
            locks = with_wheels(locks, settings, emit, confirm)
    written = files.write_locks(settings.project, locks)
    return Locked(locks, tuple(all_changes(earlier, locks)) if earlier else (), tuple(written))


def check_locks(settings: Settings, emit: Sink = discard) -> Locked:
    """Raises if they are stale. It needs no network."""
    locks = files.read_locks(settings.project)
    following.check(locks, settings, ground_of(settings), emit)
    return Locked(locks)


def ground_of(settings: Settings) -> Target:
    """What a lock starts from: nothing, or the ROCm torch of --into with what belongs to it."""
    if not settings.into:
        return Target(settings.env, managed=True, environ=settings.environ)
    target = find_target(settings)
    names = stack_part_of(target.python, catalog(settings))
    kept = {name: replace(target.python.distributions[name], own=False) for name in names}
    python = replace(target.python, distributions=kept)
    return replace(target, managed=False, interpreter=python, record=None)


def make_locks(given: Settings, earlier: Locks | None, emit: Sink) -> Locks:
    target = ground_of(given)
    asked = asked_of(given, earlier.lock if earlier else None, target, emit)
    settings = asked.settings
    plan = _portable_plan(asked, earlier.lock if earlier and given.upgrade != () else None)
    bare = described(plan, asked)
    for text in filter(None, (*bare.packages, bare.index, bare.toolchain.rocm)):
        refuse_unlockable(text.partition(" @ ")[0], text)
    planned = Planned(mark_present(plan, target), target, asked.detection, asked.catalog, {})
    planned = finished(planned, asked.requirements, settings, emit)
    tools = Tools(replace(settings, upgrade=None), emit)
    base = base_python(planned, settings)
    with throwaway(tools.uv, settings.cache_dir / "builds", base, None) as venv:
        python = look_at(venv.python, target.environ)
        upgrade = _to_upgrade(settings.upgrade, planned, earlier)
        locks = Pinner(planned, bare, python, tools, earlier, upgrade, emit).locks()
    stack = asked.catalog.stacks.get(plan.stack.name) if plan.stack else None
    made_with = {
        "recipes": {step.name: carried(asked.catalog.recipes[step.name]) for step in bare.steps},
        "stack_definition": stack and carried_stack(stack),
    }
    return replace(locks, lock=locks.lock.model_copy(update=made_with))


def _portable_plan(asked: Asked, earlier: Lock | None) -> Plan:
    """The same on any machine: this one's ROCm counts only if it was named, or no stack will do."""
    request = asked.request
    if earlier:
        pythons = (earlier.python, *request.pythons)
        request = replace(request, recorded_stack=earlier.stack, pythons=pythons)
    if earlier and (request.stack or earlier.stack or "").startswith(LOCAL):
        return resolve(following.with_its_rocm(request, earlier), asked.catalog)
    if request.rocm == "auto" and request.trees:
        with suppress(ResolveError):
            plan = resolve(replace(request, trees=()), asked.catalog)
            is_earlier = earlier and plan.stack and plan.stack.name == earlier.stack
            if is_earlier or not (plan.compiler and plan.compiler.provider == "none"):
                return plan
    return resolve(request, asked.catalog)


def _to_upgrade(
    names: Sequence[str] | None, planned: Planned, earlier: Locks | None
) -> frozenset[str] | None:
    """Components and distributions. An empty set is everything."""
    if not (names and earlier):
        return None if names is None else frozenset()
    steps = {step.name: step for step in planned.plan.steps}
    for_builds = (pin for step in earlier.lock.steps for pin in step.build_requires)
    tools = (pin for pins in earlier.lock.build_tools.values() for pin in pins)
    pins = (*earlier.pins, *for_builds, *tools, *earlier.lock.toolchain.packages)
    known = {*steps, *(pin["name"] for pin in pins)}
    found = set()
    for text in names:
        recipe = planned.catalog.recipes.named(text)
        name = recipe.name if recipe and recipe.name in steps else canonicalize_name(text.strip())
        if name not in known:
            raise UsageError(
                f"the locks have no component or package named {text!r}",
                hint=did_you_mean(name, known, otherwise="--upgrade-all moves everything"),
            )
        own = steps[name].variant.distributions if name in steps else ()
        found |= {name, *map(canonicalize_name, own)}
    return frozenset(found)
