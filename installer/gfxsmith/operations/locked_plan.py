"""Plans under a lock. The plan must be the one that was locked, or the lock is stale."""

import platform
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from gfxsmith.base.errors import ResolveError, UsageError
from gfxsmith.base.events import Sink
from gfxsmith.catalog.catalog import TORCH, Catalog
from gfxsmith.catalog.load import load_catalog, read_recipe
from gfxsmith.catalog.recipe import Option, Source, Variant, When
from gfxsmith.catalog.stack import LOCAL, Stack
from gfxsmith.config.settings import Settings
from gfxsmith.environment.environment import Environment
from gfxsmith.environment.record import Record
from gfxsmith.lockfile.diff import (
    StaleLock,
    plan_changes,
    refuse_stale,
    request_changes,
    violations,
)
from gfxsmith.lockfile.files import LOCK
from gfxsmith.lockfile.recipes import is_embedded_unchanged, unpack_recipe
from gfxsmith.lockfile.schema import Lock, LockedStep, Locks
from gfxsmith.operations.catalog import catalog
from gfxsmith.operations.replay import (
    LockRequest,
    components_of,
    describe_as_lock,
    lock_request,
    packages_of,
)
from gfxsmith.planner.installed import mark_present
from gfxsmith.planner.plan import Action, PinnedWheel, Plan, Request, Step
from gfxsmith.planner.solver import resolve
from gfxsmith.planner.stacks import EXISTING
from gfxsmith.toolchain.installed import runtime_trees
from gfxsmith.toolchain.toolchain import Compiler, RocmTree

# Stands for the stack among the names of recipes, none of which can have a space.
STACK = "the stack"


def plan_from_lock(
    locks: Locks,
    given: Settings,
    target: Environment,
    has_wheel: Callable[[PinnedWheel], bool],
    emit: Sink,
) -> tuple[LockRequest, Plan]:
    """`has_wheel` tells whether a pinned wheel can be had, so that it needs no compiler."""
    lock = locks.lock

    def plan_for(asked: LockRequest, excused: Collection[str]) -> Plan:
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


def check(locks: Locks, given: Settings, target: Environment, emit: Sink) -> None:
    """Raises if the lock is stale, whether or not this machine could install it."""

    def plan_for(asked: LockRequest, excused: Collection[str]) -> Plan:
        request = with_its_rocm(_held_to(locks.lock, asked), locks.lock)
        return resolve(request, asked.catalog, lambda plan: _pinned(plan, locks, asked, excused))

    _planned(locks, given, target, plan_for, emit)


def _planned(
    locks: Locks,
    given: Settings,
    target: Environment,
    plan_for: Callable[[LockRequest, Collection[str]], Plan],
    emit: Sink,
) -> tuple[LockRequest, Plan, Collection[str]]:
    """Plan with the lock's own recipes. Where it lacks them, go by what it says of each step."""
    lock = locks.lock
    known, own = catalog_of_lock(lock, given, target.record)
    asked = lock_request(given, lock, target, emit, known)
    excused: Collection[str] = ()
    try:
        plan = plan_for(asked, excused)
    except (ResolveError, UsageError) as refusal:
        known, excused = fitted_to_lock(known, lock, own)
        asked = lock_request(given, lock, target, emit, known)
        try:
            plan = plan_for(asked, excused)
        except (ResolveError, UsageError) as other:
            raise (other if isinstance(other, StaleLock) else refusal) from None
    _refuse_an_unpinned(plan.compiler, lock)
    digests = (
        {step.name: step.recipe for step in describe_as_lock(plan, asked).steps} if excused else {}
    )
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


def _held_to(lock: Lock, asked: LockRequest) -> Request:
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


def _pinned(plan: Plan, locks: Locks, asked: LockRequest, excused: Collection[str]) -> Plan:
    """Of the steps and the stack that are `excused`, only what the user chose is compared."""
    lock, now = locks.lock, describe_as_lock(plan, asked)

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


def _other_gpus(plan: Plan, asked: LockRequest) -> list[str]:
    gpus = [gpu for gpu in asked.detection.under(plan.variables).gpus if gpu.visible]
    if not gpus or any(gpu.runs_as in plan.build_for for gpu in gpus):
        return []
    here = ",".join(sorted({gpu.arch for gpu in gpus}))
    return [
        f"the lock is for {', '.join(plan.build_for)}, and this machine has {here}; "
        f"gfxsmith lock --arch {here} locks for it"
    ]


# The recipes and the stack under which a lock is followed.


def catalog_of_lock(
    lock: Lock, settings: Settings, record: Record | None
) -> tuple[Catalog, set[str]]:
    """Put what the lock carries in place of what is shipped or missing.

    The user's own recipes and stack stay, so that an edit makes the lock stale. They are named too.
    """
    known, store = catalog(settings, record), settings.data_dir / "locked-recipes"
    there = {s.name: known.recipes[s.name] for s in lock.steps if s.name in known.recipes}
    own = {n for n, r in there.items() if not (r.bundled or r.folder.is_relative_to(store))}
    carried = {}
    for name, locked in lock.recipes.items():
        if name not in own and not (name in there and is_embedded_unchanged(locked, there[name])):
            folder = unpack_recipe(name, locked, settings.bundle, store)
            carried[name] = read_recipe(
                folder, known.archs, bundled=not locked.own, lacks_source=locked.own
            )
            for source in (v.source for v in carried[name].variants if v.source and locked.own):
                if not (folder / (source.path or "")).exists():  # later commands read it again
                    (folder / (source.path or "")).mkdir(parents=True)
    stacks, name = dict(known.stacks), lock.stack or ""
    if name in stacks and stacks[name] != load_catalog().stacks.get(name):
        own.add(STACK)
    elif lock.stack_definition:
        stacks[name] = lock.stack_definition.model_copy(update={"name": name})
    return replace(known, recipes=known.recipes.replacing(carried), stacks=stacks), own


def fitted_to_lock(known: Catalog, lock: Lock, own: Collection[str]) -> tuple[Catalog, set[str]]:
    """Bend the catalog to what a lock says of each step, and name the steps that this is done for.

    A lock of format 1 carries no recipes. It needs none for a package or a pinned wheel.
    """
    names, recipes = {step.name for step in lock.steps}, {}
    for step in lock.steps:
        if step.name in known.recipes and step.name not in own:
            recipe = known.recipes[step.name]
            variants = [v for v in recipe.variants if v.name == step.variant] or [
                recipe.variants[0]
            ]
            if step.wheel or step.requirement or not all(variant.source for variant in variants):
                anywhere = variants[0].model_copy(update={"when": When()})
                fitted = [_variant(each, step, names) for each in (*variants, anywhere)]
                others = (v for v in recipe.variants if v.name != step.variant)
                recipes[step.name] = replace(recipe, variants=(*fitted, *others))
    stacks, excused = dict(known.stacks), set(recipes)
    if STACK not in own:
        excused.add(STACK)
        if lock.stack in stacks:
            stacks[lock.stack] = _stack(stacks[lock.stack], lock)
    return replace(known, recipes=known.recipes.replacing(recipes), stacks=stacks), excused


def _variant(variant: Variant, step: LockedStep, names: Collection[str]) -> Variant:
    options = dict(variant.options)
    for key, value in step.options.items():
        options[key] = options.get(key, Option(default=value)).model_copy(update={"default": value})
    changes: dict[str, object] = {
        "name": step.variant,
        "by_name": False,
        "options": options,
        "conflicts": {},
        "needs": tuple(name for name in variant.needs if name in names),
        "wants": tuple(name for name in variant.wants if name in names),
    }
    if step.wheel:
        changes |= {"source": variant.source or Source(path="."), "package": None}
    elif step.requirement and not variant.from_stack:
        changes |= {"source": None, "package": step.requirement}
    return variant.model_copy(
        update=changes | ({} if variant.from_stack else {"version": step.version})
    )


def _stack(stack: Stack, lock: Lock) -> Stack:
    locked = {
        s.name: s.requirement for s in lock.steps if s.requirement and s.name in stack.packages
    }
    changes = {"packages": {**stack.packages, **locked}, "archs": (), "python": ()}
    return stack.model_copy(update=changes)
