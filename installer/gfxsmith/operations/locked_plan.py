"""Plans from a lock, with its recipes. The plan must be the locked one, or the lock is stale."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from gfxsmith.base.errors import ResolveError, UsageError
from gfxsmith.base.events import Sink
from gfxsmith.catalog.catalog import TORCH, Catalog
from gfxsmith.catalog.load import load_catalog, read_recipe
from gfxsmith.catalog.recipe import Option, Source, Variant, When
from gfxsmith.catalog.stack import LOCAL, Stack
from gfxsmith.config.settings import Settings
from gfxsmith.environment.environment import Environment
from gfxsmith.environment.record import Record
from gfxsmith.lockfile import diff
from gfxsmith.lockfile.diff import StaleLock
from gfxsmith.lockfile.files import LOCK, is_embedded_unchanged, unpack_recipe
from gfxsmith.lockfile.schema import Lock, LockedStep, Locks
from gfxsmith.operations import replay
from gfxsmith.operations.catalog import catalog
from gfxsmith.operations.replay import LockRequest
from gfxsmith.operations.services import Services
from gfxsmith.planner.installed import InstalledState, StepPin
from gfxsmith.planner.plan import Action, PinnedWheel, Plan, Request, Step
from gfxsmith.planner.solver import resolve
from gfxsmith.planner.stacks import EXISTING
from gfxsmith.toolchain.installed import runtime_trees
from gfxsmith.toolchain.toolchain import Compiler, RocmTree

# Stands for the stack among the names of recipes, none of which can have a space.
STACK = "the stack"


def plan_from_lock(
    locks: Locks, given: Settings, environment: Environment, services: Services | None, emit: Sink
) -> tuple[LockRequest, Plan]:
    """Plan what a lock says. Without `services`, its wheels are taken to be in a cache."""
    lock = locks.lock
    wheels = [step.wheel for step in lock.steps if step.wheel]
    trees: tuple[RocmTree, ...] = ()
    if (lock.stack or "").startswith(LOCAL) and wheels and not _missing_wheels(wheels, services):
        trees = tuple(runtime_trees(given.environ, given.sysroot))  # no compiler is needed
    asked, request, _, excused = _checked_plan(locks, given, environment, trees, emit)
    pins = {
        step.name: StepPin(
            step.variant, step.commit, step.listed, step.wheel, lock.built_with(step.name)
        )
        for step in lock.steps
    }
    state = InstalledState(environment, steps=pins, locked_packages=locks.pins)
    plan = resolve(request, asked.catalog, state)
    needed = [step.wheel for step in plan.steps if step.action is Action.CACHED and step.wheel]
    if missing := _missing_wheels(needed, services):
        plan = resolve(request, asked.catalog, replace(state, missing_wheels=missing))
    _refuse_an_unpinned_compiler(plan.compiler, lock)
    if lost := [s.name for s in plan.steps if s.action is Action.BUILD and s.name in excused]:
        raise ResolveError(
            f"no cache has the lock's wheel of {lost[0]}, and its recipe has changed since",
            hint="name the cache with --cache or the recipe with --recipes, or run gfxsmith lock",
        )
    stack_why = "from the lock" if plan.stack and not given.stack else plan.stack_why
    warnings = (*plan.warnings, *_gpu_mismatch_warnings(plan, asked))
    return asked, replace(plan, stack_why=stack_why, warnings=warnings)


def check(locks: Locks, given: Settings, environment: Environment, emit: Sink) -> None:
    """Raise an error if the lock is stale, whether or not this machine could install it."""
    _, _, plan, _ = _checked_plan(locks, given, environment, _stand_in_rocm(locks.lock), emit)
    _refuse_an_unpinned_compiler(plan.compiler, locks.lock)


def _missing_wheels(wheels: Sequence[PinnedWheel], services: Services | None) -> list[PinnedWheel]:
    return [wheel for wheel in wheels if services and not services.pinned_wheel(wheel)]


def _checked_plan(
    locks: Locks, given: Settings, environment: Environment, trees: Sequence[RocmTree], emit: Sink
) -> tuple[LockRequest, Request, Plan, Collection[str]]:
    """Plan with the lock's own recipes, as for an empty environment, and compare with the lock.

    Where it lacks them, what it says of each step counts. The last value names those steps.
    """
    lock = locks.lock

    def attempt(asked: LockRequest, excused: Collection[str]) -> tuple[Request, Plan]:
        request = _constrain_to_lock(lock, asked)
        request = replace(request, trees=(*request.trees, *trees))
        _refuse_differences(plan := resolve(request, asked.catalog), locks, asked, excused)
        return request, plan

    known, own = catalog_of_lock(lock, given, environment.record)
    asked = replay.lock_request(given, lock, environment, emit, known)
    try:
        return asked, *attempt(asked, ()), ()
    except (ResolveError, UsageError) as refusal:
        known, excused = fitted_to_lock(known, lock, own)
        asked = replay.lock_request(given, lock, environment, emit, known)
        try:
            request, plan = attempt(asked, excused)
        except (ResolveError, UsageError) as other:
            raise (other if isinstance(other, StaleLock) else refusal) from None
    digests = {step.name: step.recipe for step in replay.describe_as_lock(plan, asked).steps}
    changed = {s.name for s in lock.steps if digests.get(s.name, s.recipe) != s.recipe}
    return asked, request, plan, changed


def with_locked_rocm(request: Request, lock: Lock) -> Request:
    """Add the ROCm that the lock took from another machine to a request, for planning only."""
    return replace(request, trees=(*request.trees, *_stand_in_rocm(lock)))


def _stand_in_rocm(lock: Lock) -> tuple[RocmTree, ...]:
    if not (lock.stack and lock.stack.startswith(LOCAL)):
        return ()
    return (RocmTree(Path("/opt/rocm"), lock.stack.removeprefix(LOCAL)),)


def _constrain_to_lock(lock: Lock, asked: LockRequest) -> Request:
    """Constrain the request to the lock, ignoring all that the environment records."""
    request = asked.request
    components, sources = replay.components_of(asked), asked.translation.sources
    diff.refuse_stale(diff.request_changes(lock, components, asked.project.packages, sources))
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
        recorded_override=None,
        recorded_python=None,
        holds_kernels=request.holds_kernels or any(step.wheel for step in lock.steps),
    )


def _refuse_differences(
    plan: Plan, locks: Locks, asked: LockRequest, excused: Collection[str]
) -> None:
    """Refuse a plan that is not the lock's. Of what is `excused`, only the user's choices count."""
    lock, now = locks.lock, replay.describe_as_lock(plan, asked)

    held = plan.steps if asked.request.holds_kernels else ()
    overruled = {s.name: s.variant.first_use.option for s in held if s.variant.first_use}

    def as_compared(step: LockedStep) -> LockedStep:
        if not (was := lock.step(step.name)):
            return step
        if (option := overruled.get(step.name, "")) in was.options:
            step = step.model_copy(
                update={"options": {**step.options, option: was.options[option]}}
            )
        if step.name not in excused:
            return step
        options = {key: step.options.get(key, value) for key, value in was.options.items()}
        return was.model_copy(update={"variant": step.variant, "options": options})

    same = {"stack_digest": lock.stack_digest, "index": lock.index} if STACK in excused else {}
    now = now.model_copy(update={"steps": tuple(map(as_compared, now.steps)), **same})
    diff.refuse_stale(
        [*diff.plan_changes(lock, now), *diff.violations(locks, asked.requirements, plan.stack)]
    )
    for step in plan.steps:
        _refuse_an_unpinned_source(step, lock)


def _refuse_an_unpinned_source(step: Step, lock: Lock) -> None:
    locked, source = lock.step(step.name), step.variant.source
    assert locked is not None
    if locked.wheel or not source:
        return
    if source.git and not (locked.commit and locked.commit.startswith(source.commit or "")):
        diff.refuse_stale([f"{step.name}'s commit is not the recipe's"])
    if step.variant.run.requires_from and locked.listed is None:
        diff.refuse_stale([f"{step.name}'s requirements are not pinned"])


def _refuse_an_unpinned_compiler(compiler: Compiler | None, lock: Lock) -> None:
    if compiler and compiler.provider == "pip" and not lock.toolchain.packages:
        diff.refuse_stale(["the compiler is now AMD's development packages, which it does not pin"])
    if compiler and compiler.tarball and not (compiler.tarball.sha256 or lock.toolchain.sha256):
        diff.refuse_stale([f"the compiler is now {compiler.tarball.name}, which it does not pin"])


def _gpu_mismatch_warnings(plan: Plan, asked: LockRequest) -> list[str]:
    gpus = [gpu for gpu in asked.detection.under(plan.variables).gpus if gpu.visible]
    if not gpus or any(gpu.runs_as in plan.build_for for gpu in gpus):
        return []
    here = ",".join(sorted({gpu.arch for gpu in gpus}))
    return [
        f"the lock is for {', '.join(plan.build_for)}, and this machine has {here}; "
        f"gfxsmith lock --arch {here} locks for it"
    ]


def catalog_of_lock(
    lock: Lock, settings: Settings, record: Record | None
) -> tuple[Catalog, set[str]]:
    """Load the catalog, with the lock's embedded recipes in place of shipped or missing ones.

    The user's own recipes and stack stay, so that an edit makes the lock stale. Their names are
    returned too.
    """
    known, store = catalog(settings, record), settings.data_dir / "locked-recipes"
    there = {s.name: known.recipes[s.name] for s in lock.steps if s.name in known.recipes}
    own = {n for n, r in there.items() if not (r.bundled or r.folder.is_relative_to(store))}
    embedded = {}
    for name, locked in lock.recipes.items():
        if name not in own and not (name in there and is_embedded_unchanged(locked, there[name])):
            directory = unpack_recipe(name, locked, settings.bundle, store)
            embedded[name] = read_recipe(
                directory, known.archs, bundled=not locked.own, lacks_source=locked.own
            )
            for source in (v.source for v in embedded[name].variants if v.source and locked.own):
                if not (directory / (source.path or "")).exists():  # later commands read it again
                    (directory / (source.path or "")).mkdir(parents=True)
    stacks, name = dict(known.stacks), lock.stack or ""
    if name in stacks and stacks[name] != load_catalog().stacks.get(name):
        own.add(STACK)
    elif lock.stack_definition:
        stacks[name] = lock.stack_definition.model_copy(update={"name": name})
    return replace(known, recipes=known.recipes.replacing(embedded), stacks=stacks), own


def fitted_to_lock(known: Catalog, lock: Lock, own: Collection[str]) -> tuple[Catalog, set[str]]:
    """Adapt the catalog to what a lock says of each step, and name the adapted steps.

    A lock of format 1 embeds no recipes. It needs none for a package or a pinned wheel.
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
                fitted = [_fitted_variant(each, step, names) for each in (*variants, anywhere)]
                others = (v for v in recipe.variants if v.name != step.variant)
                recipes[step.name] = replace(recipe, variants=(*fitted, *others))
    stacks, excused = dict(known.stacks), set(recipes)
    if STACK not in own:
        excused.add(STACK)
        if lock.stack in stacks:
            stacks[lock.stack] = _fitted_stack(stacks[lock.stack], lock)
    return replace(known, recipes=known.recipes.replacing(recipes), stacks=stacks), excused


def _fitted_variant(variant: Variant, step: LockedStep, names: Collection[str]) -> Variant:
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


def _fitted_stack(stack: Stack, lock: Lock) -> Stack:
    locked = {
        s.name: s.requirement for s in lock.steps if s.requirement and s.name in stack.packages
    }
    changes = {"packages": {**stack.packages, **locked}, "archs": (), "python": ()}
    return stack.model_copy(update=changes)
