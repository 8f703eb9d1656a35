"""Plans under a lock. The plan must be the one that was locked, or the lock is stale."""

import platform
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from gfxsmith.api.describing import components_of, described, packages_of
from gfxsmith.api.locked_catalog import STACK, catalog_of_lock, fitted_to_lock
from gfxsmith.api.presence import mark_present
from gfxsmith.api.replay import Asked, asked_of
from gfxsmith.api.target import Target
from gfxsmith.config.settings import Settings
from gfxsmith.errors import ResolveError, UsageError
from gfxsmith.events import Sink
from gfxsmith.locks.files import LOCK
from gfxsmith.locks.stale import StaleLock, plan_changes, refuse_stale, request_changes, violations
from gfxsmith.model.catalog import TORCH
from gfxsmith.model.lock import Lock, LockedStep, Locks
from gfxsmith.model.plan import Action, Compiler, PinnedWheel, Plan, Request, Step
from gfxsmith.model.stack import LOCAL
from gfxsmith.model.toolchain import RocmTree
from gfxsmith.resolve.solver import resolve
from gfxsmith.resolve.stacks import EXISTING
from gfxsmith.toolchain.system import runtime_trees


def follow(
    locks: Locks,
    given: Settings,
    target: Target,
    has_wheel: Callable[[PinnedWheel], bool],
    emit: Sink,
) -> tuple[Asked, Plan]:
    """`has_wheel` tells whether a pinned wheel can be had, so that it needs no compiler."""
    lock = locks.lock

    def plan_for(asked: Asked, excused: Collection[str]) -> Plan:
        request, settings = _held_to(lock, asked), asked.settings
        wheels = [step.wheel for step in lock.steps if step.wheel]
        if (request.stack or "").startswith(LOCAL) and wheels and all(map(has_wheel, wheels)):
            runtimes = runtime_trees(settings.environ, settings.sysroot)
            request = replace(request, trees=(*request.trees, *runtimes))

        def mark(plan: Plan) -> Plan:
            present = mark_present(_pinned(plan, locks, asked, excused), target, locks)
            return _spare_builds(present, has_wheel)

        return resolve(request, asked.catalog, mark)

    asked, plan, excused = _planned(locks, given, target, plan_for, emit)
    if lost := [s.name for s in plan.steps if s.action is Action.BUILD and s.name in excused]:
        raise ResolveError(
            f"no cache has the lock's wheel of {lost[0]}, and its recipe is not as it was then",
            hint="name the cache with --cache or the recipe with --recipes, or run gfxsmith lock",
        )
    stack_why = "from the lock" if plan.stack and not given.stack else plan.stack_why
    warnings = (*plan.warnings, *_other_gpus(plan, asked))
    return asked, replace(plan, stack_why=stack_why, warnings=warnings)


def check(locks: Locks, given: Settings, target: Target, emit: Sink) -> None:
    """Raises if the lock is stale, whether or not this machine could install it."""

    def plan_for(asked: Asked, excused: Collection[str]) -> Plan:
        request = with_its_rocm(_held_to(locks.lock, asked), locks.lock)
        return resolve(request, asked.catalog, lambda plan: _pinned(plan, locks, asked, excused))

    _planned(locks, given, target, plan_for, emit)


def _planned(
    locks: Locks,
    given: Settings,
    target: Target,
    plan_for: Callable[[Asked, Collection[str]], Plan],
    emit: Sink,
) -> tuple[Asked, Plan, Collection[str]]:
    """Plan with the lock's own recipes. Where it lacks them, go by what it says of each step."""
    lock = locks.lock
    known, own = catalog_of_lock(lock, given, target.record)
    asked = asked_of(given, lock, target, emit, known)
    excused: Collection[str] = ()
    try:
        plan = plan_for(asked, excused)
    except (ResolveError, UsageError) as refusal:
        known, excused = fitted_to_lock(known, lock, own)
        asked = asked_of(given, lock, target, emit, known)
        try:
            plan = plan_for(asked, excused)
        except (ResolveError, UsageError) as other:
            raise (other if isinstance(other, StaleLock) else refusal) from None
    _refuse_an_unpinned(plan.compiler, lock)
    digests = {step.name: step.recipe for step in described(plan, asked).steps} if excused else {}
    return asked, plan, {s.name for s in lock.steps if digests.get(s.name, s.recipe) != s.recipe}


def with_its_rocm(request: Request, lock: Lock) -> Request:
    """As if this machine had the ROCm that the lock took from another's. Only for planning."""
    if not (lock.stack and lock.stack.startswith(LOCAL)):
        return request
    stand_in = RocmTree(Path("/opt/rocm"), lock.stack.removeprefix(LOCAL))
    return replace(request, trees=(*request.trees, stand_in))


def runs_here(wheel: PinnedWheel) -> bool:
    here = platform.libc_ver()[1]
    return not (wheel.glibc and here) or Version(here) >= Version(wheel.glibc)


def _held_to(lock: Lock, asked: Asked) -> Request:
    """Nothing that an environment records has a say."""
    request = asked.request
    refuse_stale(request_changes(lock, components_of(asked), packages_of(asked)))
    if lock.kept and not request.existing:
        raise ResolveError(
            f"{LOCK} was made for an environment that has torch {lock.kept.get(TORCH)}",
            hint="name one with --into, or run gfxsmith lock without --into",
        )
    return replace(
        request,
        stack=request.stack or (None if lock.stack == EXISTING else lock.stack),
        python=request.python or lock.python,
        kept={},
        recorded_stack=None,
        recorded_pose=None,
        recorded_python=None,
    )


def _pinned(plan: Plan, locks: Locks, asked: Asked, excused: Collection[str]) -> Plan:
    """Of the steps and the stack that are `excused`, only what the user chose is compared."""
    lock, now = locks.lock, described(plan, asked)

    def as_compared(step: LockedStep) -> LockedStep:
        if step.name not in excused or not (was := lock.step(step.name)):
            return step
        options = {key: step.options.get(key, value) for key, value in was.options.items()}
        return was.model_copy(update={"variant": step.variant, "options": options})

    same = {"stack_digest": lock.stack_digest, "index": lock.index} if STACK in excused else {}
    now = now.model_copy(update={"steps": tuple(map(as_compared, now.steps)), **same})
    refuse_stale([*plan_changes(lock, now), *violations(locks, asked.requirements, plan.stack)])
    return replace(plan, steps=tuple(_pinned_step(step, lock) for step in plan.steps))


def _pinned_step(step: Step, lock: Lock) -> Step:
    locked, source = lock.step(step.name), step.variant.source
    assert locked is not None
    if locked.wheel and step.variant.source:
        return replace(step, commit=locked.commit, listed=locked.listed, wheel=locked.wheel)
    is_pinned = source and locked.commit and locked.commit.startswith(source.commit or "")
    if source and source.git and not is_pinned:
        refuse_stale([f"{step.name}'s commit is not the recipe's"])
    if source and step.variant.run.requires_from and locked.listed is None:
        refuse_stale([f"{step.name}'s requirements are not pinned"])
    return replace(step, commit=locked.commit, listed=locked.listed, wheel=locked.wheel)


def _spare_builds(plan: Plan, has_wheel: Callable[[PinnedWheel], bool]) -> Plan:
    steps, warnings = list(plan.steps), list(plan.warnings)
    for place, step in enumerate(plan.steps):
        if not (step.action is Action.BUILD and (wheel := step.wheel)):
            continue
        if not runs_here(wheel):
            raise ResolveError(
                f"{wheel.name} was built on glibc {wheel.glibc}, "
                f"and this machine has {platform.libc_ver()[1]}",
                hint="run gfxsmith lock --build on a system as old as the oldest that installs it",
            )
        if has_wheel(wheel):
            steps[place] = replace(step, action=Action.CACHED, why=f"{step.why}; the lock's wheel")
        else:
            warnings.append(
                f"no cache has the lock's wheel of {step.name}; --cache names a shared one"
            )
    return replace(plan, steps=tuple(steps), warnings=tuple(warnings))


def _refuse_an_unpinned(compiler: Compiler | None, lock: Lock) -> None:
    if compiler and compiler.provider == "pip" and not lock.toolchain.packages:
        refuse_stale(["the compiler is now AMD's development packages, which it does not pin"])
    if compiler and compiler.tarball and not (compiler.tarball.sha256 or lock.toolchain.sha256):
        refuse_stale([f"the compiler is now {compiler.tarball.name}, which it does not pin"])


def _other_gpus(plan: Plan, asked: Asked) -> list[str]:
    gpus = [gpu for gpu in asked.detection.under(plan.variables).gpus if gpu.visible]
    if not gpus or any(gpu.runs_as in plan.build_for for gpu in gpus):
        return []
    here = ",".join(sorted({gpu.arch for gpu in gpus}))
    return [
        f"the lock is for {', '.join(plan.build_for)}, and this machine has {here}; "
        f"gfxsmith lock --arch {here} locks for it"
    ]
