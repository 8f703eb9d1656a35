"""Installs a plan's packages, resolved or pinned: the stack's, the recipes' and the user's own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gfxsmith.base.errors import ResolveError
from gfxsmith.base.events import Note, Sink, Started, WarningEvent
from gfxsmith.catalog.catalog import TORCH
from gfxsmith.catalog.stack import for_archs
from gfxsmith.environment import carrying, relocating, torch_guard
from gfxsmith.environment.environment import Environment
from gfxsmith.environment.transaction import Transaction
from gfxsmith.operations.conflicts import conflicting_distributions, displaced_by
from gfxsmith.operations.plan import InstallPlan
from gfxsmith.operations.services import Services
from gfxsmith.packages import dependencies
from gfxsmith.packages.dependencies import (
    are_met,
    broken_constraints,
    is_met,
    missing_extras,
    needs_of,
)
from gfxsmith.packages.interpreter import Distribution, Interpreter, inspect_python, read_venv
from gfxsmith.packages.pylock import Pin, is_source
from gfxsmith.packages.stack_index import name_of, not_hosted
from gfxsmith.packages.uv import Changes, InstallSpec, Uv
from gfxsmith.planner.installed import has_pin, keeps_torch
from gfxsmith.planner.plan import Action, Plan

_NOTHING = Changes({}, {})


@dataclass(frozen=True, slots=True)
class SyncResult:
    """An environment before and after its packages were changed, and the conflicts that it had."""

    before: Interpreter
    python: Interpreter
    known_conflicts: set[str]


def sync_packages(
    planned: InstallPlan,
    transaction: Transaction,
    extra: Sequence[str],
    services: Services,
    emit: Sink,
) -> SyncResult:
    """Install the packages that are not built: those that a lock pins, or else what uv resolves."""
    environ = planned.environment.environ
    before = inspect_python(transaction.python, environ)
    known_conflicts = dependencies.version_conflicts(before)
    if planned.locks:
        _install_pins(planned, transaction, before, services, emit)
    else:
        install_resolved(planned, transaction, before, extra, services, emit)
    python = inspect_python(transaction.python, environ)
    _refuse_a_torch_without_rocm(planned.plan, before, python)
    for step in planned.plan.steps:
        if step.action is Action.INSTALL:
            transaction.set_aside(torch_guard.harmful_files(step.variant, python))
    return SyncResult(before, python, known_conflicts)


def requested_packages(planned: InstallPlan) -> tuple[str, ...]:
    """Return the user's own requirements. Those of an earlier install hold, unless replaced."""
    named = {
        *map(name_of, planned.packages),
        *planned.requirements.dropped,
        *built_by(planned.plan),
    }
    earlier = still_installed(planned.environment) if _adds(planned) else ()
    return (*(text for text in earlier if name_of(text) not in named), *planned.packages)


def dropped_by(planned: InstallPlan) -> frozenset[str]:
    """Name what is not installed, whoever asks for it."""
    record, steps = planned.environment.record, planned.plan.steps
    earlier = set(record.dropped if record and _adds(planned) else ())
    earlier -= {
        name_of(text) for text in (*planned.packages, *(t for s in steps for t in s.requires))
    }
    earlier -= {name_of(step.requirement) for step in steps if step.requirement}
    return planned.requirements.dropped | earlier


def overruled_by(planned: InstallPlan) -> dict[str, Sequence[str]]:
    """List, by distribution, the requirements that the user's project does not follow."""
    record = planned.environment.record
    kept = record.ignored.items() if record else ()
    earlier = {k: v for k, v in kept if _adds(planned) or k in built_by(planned.plan)}
    return {**earlier, **planned.requirements.ignored}


def constrained_by(planned: InstallPlan, python: Interpreter) -> tuple[str, ...]:
    """List the user's constraints for an update, without those that a later install overruled."""
    record, stack = planned.environment.record, planned.plan.stack
    given = [text for text in planned.requirements.constraints if not Requirement(text).url]
    earlier = record.constraints if record and _adds(planned) else ()
    overruled = {*map(name_of, given), *map(name_of, broken_constraints(python, earlier))}
    texts = (*(text for text in earlier if name_of(text) not in overruled), *given)
    return tuple(text for text in texts if not (stack and stack.is_owner_of(name_of(text))))


def _adds(planned: InstallPlan) -> bool:
    return planned.requirements.adds and not planned.locks


def is_in_sync(planned: InstallPlan, packages: Sequence[str]) -> bool:
    """Tell whether `sync_packages` would change nothing."""
    python, plan, record = planned.environment.python, planned.plan, planned.environment.record
    if planned.locks:
        surplus = record and record.components.keys() - {step.name for step in plan.steps}
        if surplus or any(lock_differences(planned, python)):
            return False
    elif not are_met(python, [*packages, *(text for s in plan.steps for text in s.requires)]):
        return False
    return not broken_constraints(python, planned.requirements.constraints)


def carry_over(planned: InstallPlan, transaction: Transaction, uv: Uv) -> list[str]:
    """Give a new Python the user's packages, and return the further requirements that it has."""
    environment = planned.environment
    if not environment.managed:
        return []
    # Without a pip of its own, an activated environment's `pip` is the system's.
    if environment.interpreter and environment.interpreter.version == planned.plan.python:
        return [] if environment.python.find(["pip"]) else ["pip"]
    users = to_carry_over(planned)
    return [
        "pip",
        *(_copy_user_packages(users, environment, transaction.python, uv) if users else ()),
    ]


def install_resolved(
    planned: InstallPlan,
    transaction: Transaction,
    python: Interpreter,
    extra: Sequence[str],
    services: Services,
    emit: Sink,
) -> None:
    """Uninstall what conflicts, then resolve and install the packages.

    `python` is the staged environment as it is now, and `extra` the user's requirements.
    """
    if displaced := displaced_by(planned, *conflicting_distributions(planned)):
        transaction.uninstall(displaced)
        python = inspect_python(transaction.python, planned.environment.environ)
    spec, changes = resolve_packages(planned, python, extra, services, emit)
    if changes.added:
        emit(Started("installing", join_names(list(changes.added))))
        services.resuming.install(transaction, spec, changes, python)


def resolve_packages(
    planned: InstallPlan, python: Interpreter, extra: Sequence[str], services: Services, emit: Sink
) -> tuple[InstallSpec, Changes]:
    """Return what to ask uv for, and what that would change in `python`. Change nothing."""
    plan, spec = planned.plan, install_spec_for(planned, python, extra, services, emit)
    if not spec.requirements:
        return spec, _NOTHING
    unowned = not_hosted_by_stack(planned, extra, services)
    return services.resuming.resolve(spec, plan.stack, plan.build_for, python, unowned)


def install_spec_for(
    planned: InstallPlan, python: Interpreter, extra: Sequence[str], services: Services, emit: Sink
) -> InstallSpec:
    """Gather the requirements, with the user's constraints, hashes and indexes."""
    wanted, stack = planned.requirements, planned.plan.stack
    extra = [*extra, *broken_constraints(python, wanted.constraints)]
    spec = _base_spec(planned, python, extra, services.settings.upgrade)
    if spec.requirements:
        emit(Started("resolving", join_names([name_of(text) for text in spec.requirements])))
    hashes = wanted.hashes_under(stack)
    if others := sorted(map(name_of, wanted.hashes.keys() - hashes.keys())):
        emit(
            Note(f"The stack has its own {join_names(others)}, to which your hashes do not apply.")
        )
    tied = {
        n: url for n, url in services.indexes.tied.items() if not (stack and stack.is_owner_of(n))
    }
    kept = () if services.settings.upgrade is None else constrained_by(planned, python)
    spec = replace(
        spec,
        constraints=[*spec.constraints, *wanted.constraints, *kept],
        hashes=[" --hash=".join([text, *allowed]) for text, allowed in hashes.items()],
        sources=tied | dict(spec.sources),
        excluded=spec.excluded | dropped_by(planned),
        ignored={**overruled_by(planned), **spec.ignored},
        settings=wanted.uv_settings,
    )
    if wanted.requires_hashes:
        _refuse_unhashed(planned, spec, python, services)
    return spec


def _refuse_unhashed(
    planned: InstallPlan, spec: InstallSpec, python: Interpreter, services: Services
) -> None:
    """Under --require-hashes, all that the user's lines lead to has a hash, or is the stack's."""
    wanted, stack = planned.requirements, planned.plan.stack
    ours = {*built_by(planned.plan), *(stack.listed if stack else ())}
    lines = [text for text in wanted.lines if name_of(text) not in ours]
    own = replace(spec, requirements=lines, excluded=frozenset(ours), upgrade=None)
    names = services.uv.versions(python.executable, own).keys() if lines else set()
    by_url = {name_of(text) for text in lines if Requirement(text).url}
    if bare := sorted({*names, *by_url} - set(map(name_of, wanted.hashes))):
        raise ResolveError(
            f"your requirements have --require-hashes, and no hash for {join_names(bare)}",
            hint="list every package with its hashes, as uv pip compile --generate-hashes does",
        )


def not_hosted_by_stack(
    planned: InstallPlan, extra: Sequence[str], services: Services
) -> frozenset[str]:
    """Name the required packages that the stack's index does not host."""
    needed = (text for step in planned.plan.steps for text in step.requires)
    return not_hosted(services.net, planned.plan.stack, map(name_of, (*extra, *needed)))


def to_carry_over(planned: InstallPlan) -> list[Distribution]:
    """List the user's own packages, which a generation with another Python must reinstall."""
    environment, stack = planned.environment, planned.plan.stack
    if not environment.interpreter:
        return []
    own = dependencies.user_packages(environment.interpreter, environment.ours)
    ours_now = {*built_by(planned.plan), *(stack.listed if stack else ())}
    return [distribution for distribution in own if distribution.name not in ours_now]


def built_by(plan: Plan) -> frozenset[str]:
    """Name the distributions that the plan builds from source."""
    sourced = (step.variant for step in plan.steps if step.variant.source)
    return frozenset(canonicalize_name(variant.distribution or "") for variant in sourced)


def ignored_by(plan: Plan) -> dict[str, list[str]]:
    """List, by distribution, the requirements in its metadata that are ignored."""
    return {
        canonicalize_name(name): [canonicalize_name(each) for each in step.variant.run.ignore]
        for step in plan.steps
        for name in step.variant.distributions
        if step.variant.run.ignore
    }


def join_names(names: Sequence[str]) -> str:
    """Join a few names for a message, or count many."""
    names = list(dict.fromkeys(names))
    return ", ".join(names) if len(names) <= 5 else f"{len(names)} packages"


def _base_spec(
    planned: InstallPlan, python: Interpreter, extra: Sequence[str], upgrade: Sequence[str] | None
) -> InstallSpec:
    plan, environment, stack = planned.plan, planned.environment, planned.plan.stack
    stays = keeps_torch(plan, environment)
    conflicting, chosen = conflicting_distributions(planned)
    asked = [*extra, *_step_requirements(plan, python, stays, upgrade is not None)]
    if stack and environment.interpreter and not stays:  # torchvision must follow its torch
        asked += [name for name in stack.listed if name in environment.python.distributions]
    installed = environment.python.distributions if environment.interpreter else {}
    asked += [
        n for n in chosen if n in installed and not python.find([n]) and n not in built_by(plan)
    ]
    ignored = ignored_by(plan)
    companions = (
        {name_of(str(for_archs(p, plan.build_for))) for p in stack.pins} if stack else set()
    )
    asked += sorted(n for n in companions & set().union(*ignored.values()) if not python.find([n]))
    requirements = [*asked, *(text for step in plan.steps for text in step.requires)]

    owned = {name for name in python.distributions if stack and stack.is_owner_of(name)}
    excluded = dependencies.inherited_names(python, requirements) | built_by(plan) | conflicting
    if stays:  # it is never fetched again, whoever asks for it
        staying = {*owned, TORCH} & python.distributions.keys()
        moving = {name_of(text) for text in asked if not is_met(python, Requirement(text))}
        excluded |= staying - moving
        requirements += (
            need
            for text in asked
            if name_of(text) in excluded & staying
            for need in missing_extras(python, text)
        )
    free = {*owned, *map(name_of, asked), *built_by(plan)}
    return InstallSpec(
        requirements,
        constraints=dependencies.constraints(
            python, dependencies.user_packages(python, environment.ours), free
        ),
        excluded=excluded,
        sources=_sources(plan),
        ignored=ignored,
        upgrade=upgrade and _distributions(plan, upgrade),
    )


def _step_requirements(plan: Plan, python: Interpreter, stays: bool, upgrading: bool) -> list[str]:
    asked = []
    for step in plan.steps:
        if not step.requirement:
            continue
        is_torchs = stays and step.variant.from_stack
        if step.action is not Action.PRESENT:
            is_kept = is_torchs and python.find([name_of(step.requirement)])
            asked += missing_extras(python, step.requirement) if is_kept else [step.requirement]
        elif upgrading and not is_torchs:
            asked.append(step.requirement)
    return asked


def _sources(plan: Plan) -> dict[str, str]:
    sources: dict[str, str] = {}
    for step in plan.steps:
        for name, index in step.variant.indexes.items():
            url = plan.stack.index if index == "stack" and plan.stack else index
            if not url or url == "stack":
                raise ResolveError(
                    f"{step.name} needs {name} from the stack's index, and the stack has none",
                    hint="install it in a managed environment, or name a --stack",
                )
            sources[canonicalize_name(name)] = url
    return sources


def _distributions(plan: Plan, names: Sequence[str]) -> list[str]:
    """A name may be a component's or a package's."""
    steps = (step for step in plan.steps if step.name in names)
    return [*names, *(name for step in steps for name in step.variant.distributions)]


# Makes an environment's packages those of pylock.toml. Nothing is resolved.


def lock_differences(planned: InstallPlan, python: Interpreter) -> tuple[list[Pin], list[str]]:
    """Return the pins that `python` lacks, and gfxsmith's packages that the lock does not have."""
    assert planned.locks is not None
    environment, pins = planned.environment, planned.locks.pins
    displaced = displaced_by(planned, *conflicting_distributions(planned))
    missing = [p for p in pins if p["name"] in displaced or not has_pin(python, environment, p)]
    wanted = {"pip", *built_by(planned.plan), *planned.locks.lock.kept, *(p["name"] for p in pins)}
    upgraded = map(
        python.distributions.get, environment.record.upgraded if environment.record else ()
    )
    users = (*dependencies.user_packages(python, environment.ours), *filter(None, upgraded))
    pending = [distribution for distribution in users if distribution.name not in wanted]
    for distribution in pending:  # what the user installed stays, and keeps what it needs
        wanted.add(distribution.name)
        needs = (python.find([name]) for name, _ in needs_of(python, distribution))
        pending += [d for d in needs if d and d.name not in wanted and d not in pending]
    own = [name for name, found in python.distributions.items() if found.own]
    return missing, [name for name in own if name not in wanted or name in displaced]


def _install_pins(
    planned: InstallPlan,
    transaction: Transaction,
    python: Interpreter,
    services: Services,
    emit: Sink,
) -> None:
    assert planned.locks is not None
    missing, surplus = lock_differences(planned, python)
    if unpinned := [p["name"] for p in missing if is_source(p) and not services.is_pinned_whole(p)]:
        text = f"the lock does not pin the tools that build {join_names(unpinned)}"
        emit(WarningEvent(f"{text}; gfxsmith lock adds them"))
    _report_lock_changes(planned, python, missing, surplus, emit)
    located = services.pins.located(missing, python)
    replaced = (python.find([pin["name"]]) for pin in missing)
    if leaving := sorted({*surplus, *(found.name for found in replaced if found and found.own)}):
        transaction.uninstall(leaving)
    if located:
        added = {pin["name"]: pin.get("version", "") for pin in located}
        emit(Started("installing", join_names(list(added))))
        services.resuming.install(
            transaction, InstallSpec((), pinned=located), Changes(added, {}), python
        )


def _report_lock_changes(
    planned: InstallPlan, python: Interpreter, missing: list[Pin], surplus: list[str], emit: Sink
) -> None:
    assert planned.locks is not None
    locked = {pin["name"] for pin in planned.locks.pins} | built_by(planned.plan)
    users = {
        d.name: d.version for d in dependencies.user_packages(python, planned.environment.ours)
    }
    if dropped := [name for name in surplus if name not in locked]:
        emit(Note(f"Removing what the lock does not have: {join_names(dropped)}."))
    if planned.environment.managed and (beside := [name for name in users if name not in locked]):
        emit(
            Note(f"Your own packages stay, though they are not in the lock: {join_names(beside)}.")
        )
    if taken := [f"{p['name']} {users[p['name']]}" for p in missing if p["name"] in users]:
        emit(WarningEvent(f"the lock's packages replace your own {', '.join(taken)}"))


def _refuse_a_torch_without_rocm(plan: Plan, before: Interpreter, python: Interpreter) -> None:
    if not (plan.stack and python.torch) or python.torch.hip:
        return
    if any(step.name == TORCH for step in plan.steps):
        raise ResolveError(
            f"stack {plan.stack.name} has torch {python.torch.version}, which is not a ROCm build",
            hint="fix the stack's index and versions",
        )
    if not before.torch:
        raise ResolveError(
            f"a package brought in torch {python.torch.version}, which is not a ROCm build",
            hint="add torch to the components",
        )


def _copy_user_packages(
    users: Sequence[Distribution], old: Environment, executable: Path, uv: Uv
) -> list[str]:
    """Give another Python the user's packages. Returns what they need under that Python alone."""
    directory = executable.parent.parent
    compiled = [dependencies.as_requirement(d) for d in users if not dependencies.is_portable(d)]
    portable = [each.metadata for each in users if dependencies.is_portable(each)]
    carrying.carry_packages(old.python.prefix, directory, portable)
    relocating.repoint_scripts(
        directory / "bin", lambda path: path == old.path / "bin", directory / "bin"
    )
    if compiled:
        uv.install_exactly(executable, InstallSpec(compiled))
    python = read_venv(directory)
    before = {name for each in users for name, _ in needs_of(old.python, each)}
    needs = (need for each in python.distributions.values() for need in needs_of(python, each))
    return [str(need) for name, need in needs if name not in before or name in old.ours]


def still_installed(environment: Environment) -> tuple[str, ...]:
    """Return an earlier install's `packages` that remain. They apply if no new list is given."""
    recorded = environment.record.packages if environment.record else ()
    return tuple(text for text in recorded if environment.python.find([name_of(text)]))
