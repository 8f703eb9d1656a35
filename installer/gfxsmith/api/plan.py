"""What an install would do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from gfxsmith.api.catalog import catalog
from gfxsmith.api.detect import archs_for
from gfxsmith.api.presence import mark_present, with_recorded_sources, without_the_replaced
from gfxsmith.api.request import make_request
from gfxsmith.api.target import Target, active_environment, find_target
from gfxsmith.api.versions import refuse_other_versions
from gfxsmith.builder.estimate import describe_estimate
from gfxsmith.config.settings import Settings
from gfxsmith.events import Caution, Note, Sink, discard
from gfxsmith.install.generation import root_of
from gfxsmith.model.catalog import SMOKE, Catalog
from gfxsmith.model.host import Detection
from gfxsmith.model.plan import Action, PinnedWheel, Plan
from gfxsmith.reqfile import Requirements, read_requirements
from gfxsmith.resolve.solver import resolve

if TYPE_CHECKING:
    from gfxsmith.model.lock import Locks


@dataclass(frozen=True, slots=True)
class Planned:
    """A plan, and what it was made from. `times` says in words how long each build takes.

    `requirements` are the user's own, and `locks` are those that it follows.
    """

    plan: Plan
    target: Target
    detection: Detection
    catalog: Catalog
    times: Mapping[str, str]
    requirements: Requirements = field(default_factory=Requirements)
    locks: "Locks | None" = None

    @property
    def packages(self) -> tuple[str, ...]:
        return self.requirements.lines


def plan(settings: Settings, emit: Sink = discard) -> Planned:
    """Changes nothing, and uses the network only for a model that is named by its hub name."""
    from gfxsmith.api.system import lacks

    target = find_target(settings)
    if settings.locked:
        from gfxsmith.api.replay import locks_for

        planned = plan_for(target, settings, emit, locks_for(settings))
    else:
        planned = plan_for(target, settings, emit)
    compiler = planned.plan.compiler
    if compiler and compiler.provider == "none":
        emit(Caution(f"install would stop here: {compiler.why}; {compiler.hint}"))
    for text in lacks(planned, settings).warnings:
        emit(Caution(text))
    return planned


def plan_for(
    target: Target,
    settings: Settings,
    emit: Sink,
    locks: "Locks | None" = None,
    has_wheel: Callable[[PinnedWheel], bool] = lambda wheel: True,
) -> Planned:
    target = without_the_replaced(target, emit)
    if locks:
        return _under_locks(target, settings, emit, locks, has_wheel)
    known = catalog(settings, target.record)
    detection = archs_for(settings, target.record, emit, installing=True)
    if settings.upgrade is not None and not settings.components:  # only what is there
        alone = replace(settings, components=(SMOKE,))
        request = replace(make_request(alone, known, target, detection, emit), wanted=())
    else:
        request = make_request(settings, known, target, detection, emit)

    def mark(plan: Plan) -> Plan:
        return mark_present(with_recorded_sources(plan, target, settings, emit), target)

    made = Planned(resolve(request, known, mark), target, detection, known, {})
    packages = read_requirements(settings.packages, settings.requirements, emit)
    return finished(made, packages, settings, emit)


def finished(made: Planned, wanted: Requirements, settings: Settings, emit: Sink) -> Planned:
    refuse_other_versions(made.plan, wanted)
    for text in made.plan.warnings:
        emit(Caution(text))
    building = [step for step in made.plan.steps if step.action is Action.BUILD]
    times = {step.name: describe_estimate(step, settings) for step in building if step.estimate}
    detection = made.detection.under(made.plan.variables)
    return replace(made, detection=detection, times=times, requirements=wanted)


def mention_active_environment(settings: Settings, target: Target, emit: Sink) -> None:
    active = active_environment(settings)
    if target.managed and active and root_of(active) != target.path:
        emit(Note(f"The active environment {active} is left alone; --into installs there."))


def _under_locks(
    target: Target,
    given: Settings,
    emit: Sink,
    locks: "Locks",
    has_wheel: Callable[[PinnedWheel], bool],
) -> Planned:
    from gfxsmith.api.following import follow  # an unlocked plan starts faster without these

    asked, plan = follow(locks, given, target, has_wheel, emit)
    detection = asked.detection
    if not (given.arch or locks.lock.arch_is_default):
        detection = replace(detection, why="from the lock")
    made = Planned(plan, target, detection, asked.catalog, {}, locks=locks)
    return finished(made, asked.requirements, asked.settings, emit)
