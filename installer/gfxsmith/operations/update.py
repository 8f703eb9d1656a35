"""Moves an environment to the newest that its recipes and requirements allow."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from gfxsmith.base.errors import UsageError
from gfxsmith.base.events import Confirm, Sink, decline, discard
from gfxsmith.config.settings import Settings
from gfxsmith.environment.environment import Environment, bare_name, installed_name
from gfxsmith.environment.record import Installed
from gfxsmith.operations import sync, system
from gfxsmith.operations.catalog import catalog
from gfxsmith.operations.conflicts import conflicting_distributions, displaced_by
from gfxsmith.operations.environments import changing, find_environment
from gfxsmith.operations.install import InstallResult, execute_plan
from gfxsmith.operations.plan import InstallPlan, plan_for, refuse_without_compiler
from gfxsmith.operations.record import run_variables
from gfxsmith.operations.services import Services, using_cache
from gfxsmith.packages.stack_index import name_of
from gfxsmith.planner.plan import Action, Plan, Step

_COMMIT_DIGITS = 12


@dataclass(frozen=True, slots=True)
class VersionChange:
    """A change of a component, a package or a setting. None means absent."""

    name: str
    old: str | None
    new: str | None
    why: str = ""


def update(
    names: Sequence[str],
    settings: Settings,
    agree: Callable[[InstallPlan, Sequence[VersionChange]], bool],
    emit: Sink = discard,
    confirm: Confirm = decline,
) -> InstallResult | None:
    """Upgrade the named components and packages, or else everything.

    `agree` sees the changes first, and nothing is done unless it says so and there are some.
    `confirm` is asked before any command that changes the system.
    """
    if settings.locked:
        raise UsageError(
            "an update does not follow the locks, and GFXSMITH_LOCKED forbids that",
            hint="write new locks with gfxsmith lock, and install those",
        )
    environment = find_environment(settings)
    if not (environment.python and environment.record and environment.record.components):
        raise UsageError(
            f"gfxsmith has installed nothing in {environment.path}",
            hint="start with gfxsmith install",
        )
    with (
        using_cache(settings, emit) as settings,
        changing(settings, emit, environment) as environment,
    ):
        services = Services(_upgrading(names, environment, settings), emit)
        planned = plan_for(environment, services.settings, emit, services=services)
        refuse_without_compiler(planned.plan)
        planned = replace(planned, plan=services.with_sources(planned.plan))
        packages = list(_packages(planned, services, emit))
        planned = replace(
            planned, plan=_with_upgraded_steps(planned.plan, {each.name for each in packages})
        )
        changes = [*_components(planned), *packages]
        if not (agree(planned, changes) and changes):
            return None
        system.install_prerequisites(
            system.missing_prerequisites(planned, settings), settings, emit, confirm
        )
        return execute_plan(planned, services, emit)


def _upgrading(texts: Sequence[str], environment: Environment, settings: Settings) -> Settings:
    """No component is asked for anew, so each keeps its variant and the options that it has."""
    known = catalog(settings, environment.record)
    names = []
    for text in texts:
        package = None if known.recipes.named(bare_name(text)) else environment.python.find([text])
        is_ours = package and package.name in environment.ours
        names.append(
            package.name if package and is_ours else installed_name(text, environment, known)
        )
    return replace(settings, components=(), for_model=(), upgrade=tuple(names))


def _packages(planned: InstallPlan, services: Services, emit: Sink) -> Iterator[VersionChange]:
    """Ask uv which packages would change. For another Python there is nothing to ask yet."""
    environment = planned.environment
    if environment.python.version != planned.plan.python:
        return
    packages = sync.requested_packages(planned)
    _, changes = sync.resolve_packages(planned, environment.python, packages, services, emit)
    displaced = displaced_by(planned, *conflicting_distributions(planned))
    for name in sorted({*changes.added, *changes.removed, *displaced}):
        old, new = environment.python.find([name]), changes.added.get(name)
        why = "removed, or installed anew" if name in displaced and not new else ""
        yield VersionChange(name, old.version if old else None, new, why)


def _with_upgraded_steps(plan: Plan, moving: Collection[str]) -> Plan:
    """A component whose package moves is installed, though the old version met its recipe."""

    def moved(step: Step) -> Step:
        moves = step.requirement and name_of(step.requirement) in moving
        return replace(step, action=Action.INSTALL) if moves else step

    return replace(plan, steps=tuple(map(moved, plan.steps)))


def _components(planned: InstallPlan) -> Iterator[VersionChange]:
    plan, environment, record = planned.plan, planned.environment, planned.environment.record
    assert record is not None
    variables = run_variables(plan)
    facts = [
        VersionChange(
            "Python", environment.python.version, plan.python, "every package is installed anew"
        ),
        VersionChange("stack", record.stack, plan.stack.name if plan.stack else None),
        VersionChange("archs", ",".join(record.archs), ",".join(plan.build_for)),
        *(
            VersionChange(f"${name}", record.variables.get(name), variables.get(name))
            for name in sorted({*record.variables, *variables})
        ),
    ]
    moved = [fact for fact in facts if fact.old != fact.new]
    yield from moved
    cause = next(
        (f"for the new {fact.name}" for fact in moved if not fact.name.startswith("$")),
        "as its recipe, options or needs have changed",
    )
    for step in plan.steps:
        if step.action is Action.BUILD:
            kept = record.components.get(step.name)
            yield _rebuild(step, kept, cause, planned.times.get(step.name))
        elif (
            step.action is Action.INSTALL
            and not step.requirement
            and step.name not in record.components
        ):
            yield VersionChange(step.name, None, step.version or "added", step.why)


def _rebuild(step: Step, kept: Installed | None, cause: str, time: str | None) -> VersionChange:
    def describe(version: str | None, commit: str | None) -> str:
        release = (version or "").partition("+")[0]
        return f"{release} at {commit[:_COMMIT_DIGITS]}" if commit else release

    old = describe(kept.version, kept.commit) if kept else None
    new = describe(step.version, step.commit)
    why = ["built" if old != new else f"built again {cause}"]
    if kept and kept.variant != step.variant.name:
        why.append(f"as variant {step.variant.name}, not {kept.variant}")
    return VersionChange(step.name, old, new, "; ".join(filter(None, (*why, time))))
