"""Plans an install, and checks the plan against the versions that the user asked for."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gfxsmith.base.errors import RelaxableError, ResolveError
from gfxsmith.base.events import Note, Sink, WarningEvent, discard
from gfxsmith.base.text import format_duration
from gfxsmith.base.urls import redact
from gfxsmith.builder.workspace import describe_estimate, jobs_for
from gfxsmith.catalog.catalog import Catalog
from gfxsmith.catalog.recipe import FIRST_USE
from gfxsmith.config.settings import Settings
from gfxsmith.environment.environment import Environment
from gfxsmith.environment.managed import root_of
from gfxsmith.hardware.host import Detection
from gfxsmith.operations.catalog import catalog
from gfxsmith.operations.detect import archs_for
from gfxsmith.operations.environments import active_environment, find_environment
from gfxsmith.operations.project import (
    apply_translation,
    as_installed,
    read_project,
)
from gfxsmith.operations.request import build_options, make_request
from gfxsmith.operations.translation import offer_compiler, translate_project
from gfxsmith.packages.dependencies import applies, is_version
from gfxsmith.packages.interpreter import Interpreter
from gfxsmith.packages.requirements import Requirements
from gfxsmith.packages.translation import Translation
from gfxsmith.planner.installed import InstalledState, StepPin, drop_replaced, is_upgraded
from gfxsmith.planner.plan import Action, Plan, Request, estimate
from gfxsmith.planner.solver import resolve
from gfxsmith.planner.variants import for_models

if TYPE_CHECKING:
    from gfxsmith.lockfile.schema import Locks
    from gfxsmith.operations.services import Services

_LONGEST_WAIT_S = 300


@dataclass(frozen=True, slots=True)
class InstallPlan:
    """A plan, and what it was made from. `times` says in words how long each build takes.

    `requirements` are the user's own, and `locks` are those that it follows. `translation`
    says what became of each requirement.
    """

    plan: Plan
    environment: Environment
    detection: Detection
    catalog: Catalog
    times: Mapping[str, str]
    requirements: Requirements = field(default_factory=Requirements)
    locks: "Locks | None" = None
    translation: Translation = field(default_factory=Translation)

    @property
    def packages(self) -> tuple[str, ...]:
        return self.requirements.lines


def plan(settings: Settings, emit: Sink = discard) -> InstallPlan:
    """Say what an install would do, and change nothing.

    It uses the network only for a model that is named by its hub name.
    """
    from gfxsmith.operations.system import missing_prerequisites

    environment = find_environment(settings)
    if settings.locked:  # only to spare other plans this import
        from gfxsmith.operations.replay import locks_for

        planned = plan_for(environment, settings, emit, locks_for(settings))
    else:
        planned = plan_for(environment, settings, emit)
    compiler = planned.plan.compiler
    if compiler and compiler.provider == "none":
        emit(WarningEvent(f"install would stop here: {compiler.why}; {compiler.hint}"))
    for text in missing_prerequisites(planned, settings).warnings:
        emit(WarningEvent(text))
    return planned


def plan_for(
    environment: Environment,
    settings: Settings,
    emit: Sink,
    locks: "Locks | None" = None,
    services: "Services | None" = None,
    *,
    is_anew: bool = False,
) -> InstallPlan:
    """Plan an install into an environment, from the lock if there is one.

    With `services`, the caches are asked for the wheels that the lock pins. `is_anew` is as for
    `translate_project`.
    """
    environment = drop_replaced(environment, emit)
    if locks:
        from gfxsmith.operations.locked_plan import plan_from_lock  # slow to import

        asked, plan = plan_from_lock(locks, settings, environment, services, emit)
        detection = asked.detection
        if not (settings.arch or locks.lock.arch_is_default):
            detection = replace(detection, why="from the lock")
        made = InstallPlan(plan, environment, detection, asked.catalog, {})
        made = replace(made, locks=locks, translation=asked.translation)
        return finish_plan(made, asked.requirements, asked.settings, emit)
    record, state = environment.record, InstalledState(environment, settings.upgrade)
    known = catalog(settings, record)
    detection = archs_for(settings, record, emit, installing=True)
    project = read_project(settings, known, emit)
    if record and settings.upgrade is not None:
        project = as_installed(project, record)
    request = make_request(project.settings, known, environment, detection, emit)
    earlier = record.project if record else None
    translated = translate_project(
        project, request, known, state, earlier, services, emit, is_anew=is_anew
    )
    translation = translated.translation
    request, known = apply_translation(translation, request, known)
    if settings.upgrade is not None:  # what is there keeps its variant and options
        fresh = (w for w in request.wanted if w.name not in request.kept or w.versions)
        request = replace(request, wanted=tuple(fresh))
    plan = resolve(request, known, state)
    if services and (newest := _newest_commits(plan, state, services)):
        plan = resolve(request, known, state := replace(state, steps=newest))
    if settings.at_terminal:
        plan = _deferring_long_builds(plan, request, state, known, settings)
    plan = offer_compiler(plan, translated.with_compiler, known)
    made = InstallPlan(plan, environment, detection, known, {}, translation=translation)
    return finish_plan(made, project.requirements(translation), settings, emit)


def _deferring_long_builds(
    plan: Plan, request: Request, state: InstalledState, known: Catalog, settings: Settings
) -> Plan:
    """Compile at first use where that is left to gfxsmith, and the whole build would be long."""
    options, reasons = dict(request.options), {}
    for step in plan.steps:
        later, is_open = step.variant.first_use, step.is_auto and step.action is Action.BUILD
        by_models = for_models(step.variant, request.models).keys() - options.get(step.name, {})
        everything = {**step.options, **{name: step.variant.defaults[name] for name in by_models}}
        whole = estimate(step.variant, everything, len(plan.build_for)) if is_open else None
        if later and whole and not settings.limits.scheduler:
            whole_s = whole.cpu_s / jobs_for(step, settings.limits)
            if whole_s > _LONGEST_WAIT_S:
                options[step.name] = {**options.get(step.name, {}), later.option: FIRST_USE}
                reasons[step.name] = (
                    f"{'other ' * bool(by_models)}kernels are compiled at first use, as all would "
                    f"take about {format_duration(whole_s)} "
                    f"(--set {step.name}.{later.option}=all turns that off)"
                )
    if not reasons:
        return plan
    plan = resolve(replace(request, options=options), known, state)
    steps = (
        replace(s, why=f"{s.why}; {reasons[s.name]}", is_auto=True) if s.name in reasons else s
        for s in plan.steps
    )
    return replace(plan, steps=tuple(steps))


def _newest_commits(plan: Plan, state: InstalledState, services: "Services") -> dict[str, StepPin]:
    """Look up where the refs of the components that are to be upgraded stand now."""
    installed = state.environment.record.components if state.environment.record else {}
    steps = (
        services.sources.pinned(replace(step, commit=None, listed=None))
        for step in plan.steps
        if step.name in installed and installed[step.name].commit and step.variant.source
        if is_upgraded(step.name, state.upgrade)
    )
    return {step.name: StepPin(step.variant.name, step.commit, step.listed) for step in steps}


def finish_plan(
    made: InstallPlan, wanted: Requirements, settings: Settings, emit: Sink
) -> InstallPlan:
    """Check a plan against the user's requirements, emit its warnings, and add build times."""
    refuse_other_versions(made.plan, wanted)
    for text in made.plan.warnings:
        emit(WarningEvent(text))
    building = [step for step in made.plan.steps if step.action is Action.BUILD]
    options = build_options(settings)
    times = {step.name: describe_estimate(step, options) for step in building if step.estimate}
    detection = made.detection.under(made.plan.variables)
    return replace(made, detection=detection, times=times, requirements=wanted)


def mention_active_environment(settings: Settings, environment: Environment, emit: Sink) -> None:
    """Say so if the install does not go into the environment that the shell has activated."""
    active = active_environment(settings)
    if environment.managed and active and root_of(active) != environment.path:
        emit(Note(f"The active environment {active} is left alone; --into installs there."))


# Compares the versions that the user asked for with those that gfxsmith itself provides.
#
# uv never sees a component that is built here, nor a torch that is kept, so it cannot do this.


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
    for requirement in _applicable(wanted, plan.python, f"{plan.python}.0"):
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
            raise _unmet_error(requirement, f"{source} {version}")


def refuse_unmet(plan: Plan, wanted: Requirements, python: Interpreter) -> None:
    """Refuse an environment that has ended with another version than was asked for."""
    alternatives = {n: s.variant.distributions for s in plan.steps for n in s.variant.distributions}
    named = [s.asked for s in plan.steps if s.asked and s.asked.versions and s.variant.has_files]
    alternatives |= {step.name: step.variant.distributions for step in plan.steps}
    of_components = (Requirement(each.name + each.versions) for each in named)
    for requirement in (*_applicable(wanted, python.version, python.full_version), *of_components):
        name = canonicalize_name(requirement.name)
        found = python.find([name, *alternatives.get(name, ())])
        if found and not _allows(requirement, found.version):
            raise _unmet_error(
                requirement, f"the environment would have {found.name} {found.version}"
            )


def _applicable(wanted: Requirements, version: str, full_version: str) -> Iterator[Requirement]:
    parsed = map(Requirement, (*wanted.lines, *wanted.constraints))
    return (each for each in parsed if applies(each, version, full_version))


def _allows(requirement: Requirement, version: str) -> bool:
    return not is_version(version) or requirement.specifier.contains(version, prereleases=True)


def _unmet_error(requirement: Requirement, found: str) -> ResolveError:
    return ResolveError(
        f"{requirement.name}{requirement.specifier} is asked for, and {found}",
        hint="change that requirement, or choose a --stack or recipe that has such a version",
    )


def refuse_without_compiler(plan: Plan) -> None:
    if plan.compiler and plan.compiler.provider == "none":
        raise RelaxableError(plan.compiler.why, hint=plan.compiler.hint, relax=plan.compiler.relax)
