"""What an install would do."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from gfxsmith.api.catalog import catalog
from gfxsmith.api.detect import archs_for
from gfxsmith.api.presence import mark_present, without_the_replaced
from gfxsmith.api.request import make_request
from gfxsmith.api.target import Target, active_environment, find_target
from gfxsmith.builder.estimate import describe_estimate
from gfxsmith.config.settings import Settings
from gfxsmith.events import Caution, Note, Sink, discard
from gfxsmith.install.generation import root_of
from gfxsmith.model.catalog import Catalog
from gfxsmith.model.host import Detection
from gfxsmith.model.plan import Action, Plan
from gfxsmith.resolve.solver import resolve


@dataclass(frozen=True, slots=True)
class Planned:
    """A plan, and what it was made from. `times` says in words how long each build takes."""

    plan: Plan
    target: Target
    detection: Detection
    catalog: Catalog
    times: Mapping[str, str]


def plan(settings: Settings, emit: Sink = discard) -> Planned:
    """Changes nothing, and uses the network only for a model that is named by its hub name."""
    planned = plan_for(find_target(settings), settings, emit)
    compiler = planned.plan.compiler
    if compiler and compiler.provider == "none":
        emit(Caution(f"install would stop here: {compiler.why}; {compiler.hint}"))
    return planned


def plan_for(target: Target, settings: Settings, emit: Sink) -> Planned:
    target = without_the_replaced(target, emit)
    known = catalog(settings, target.record)
    detection = archs_for(settings, target.record, emit, installing=True)
    request = make_request(settings, known, target, detection, emit)
    resolved = resolve(request, known, partial(mark_present, target=target))
    for text in resolved.warnings:
        emit(Caution(text))
    building = [step for step in resolved.steps if step.action is Action.BUILD]
    times = {step.name: describe_estimate(step, settings) for step in building if step.estimate}
    return Planned(resolved, target, detection, known, times)


def mention_active_environment(settings: Settings, target: Target, emit: Sink) -> None:
    active = active_environment(settings)
    if target.managed and active and root_of(active) != target.path:
        emit(Note(f"The active environment {active} is left alone; --into installs there."))
