"""What an install would do."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from packaging.requirements import Requirement

from gfxsmith.api.catalog import catalog
from gfxsmith.api.detect import archs_for
from gfxsmith.api.request import make_request
from gfxsmith.api.target import Target, active_environment, find_target
from gfxsmith.builder.estimate import describe_estimate
from gfxsmith.builder.key import made_for, made_from
from gfxsmith.config.settings import Settings
from gfxsmith.events import Caution, Note, Sink, discard
from gfxsmith.files import json_digest
from gfxsmith.install.generation import root_of
from gfxsmith.model.catalog import Catalog
from gfxsmith.model.host import Detection
from gfxsmith.model.plan import Action, Plan, Step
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
    known = catalog(settings, target.record)
    detection = archs_for(settings, target.record, emit, installing=True)
    resolved = resolve(make_request(settings, known, target, detection, emit), known)
    for text in resolved.warnings:
        emit(Caution(text))
    steps: list[Step] = []
    for step in resolved.steps:
        needs = {known.recipe(name).name for name in step.variant.needs}
        unsettled = any(s.name in needs and s.action is not Action.PRESENT for s in steps)
        steps.append(_as_found(step, resolved, target, unsettled))
    building = [step for step in steps if step.action is Action.BUILD]
    compiler = (
        resolved.compiler if any(s.variant.build.compiler != "none" for s in building) else None
    )
    times = {step.name: describe_estimate(step, settings) for step in building if step.estimate}
    final = replace(resolved, steps=tuple(steps), compiler=compiler)
    return Planned(final, target, detection, known, times)


def mention_active_environment(settings: Settings, target: Target, emit: Sink) -> None:
    active = active_environment(settings)
    if target.managed and active and root_of(active) != target.path:
        emit(Note(f"The active environment {active} is left alone; --into installs there."))


def _as_found(step: Step, plan: Plan, target: Target, needs_are_changing: bool) -> Step:
    """The step, marked present if the environment has it just so."""
    python, record, variant = target.interpreter, target.record, step.variant
    if not python or python.version != plan.python:
        return step
    found = python.find([variant.distribution, *variant.same_as])
    kept = record.components.get(step.name) if record else None
    if variant.source:
        present = bool(
            found
            and kept
            and (kept.version, kept.variant) == (found.version, variant.name)
            and kept.made_for == json_digest(made_for(step, plan.build_for, python))
            and (not step.named or kept.made_from == json_digest(made_from(step)))
            and not needs_are_changing
        )
    elif step.requirement is None:  # it comes inside torch
        pinned = plan.stack.version_of("torch") if plan.stack else None
        present = bool(python.torch and python.torch.version == pinned)
    elif not target.managed and python.torch and python.torch.hip:  # it stands for the stack
        present = bool(found and (not step.asked or step.asked.allows(found.version)))
        present |= step.name == "torch"
    else:
        stack = plan.stack.name if plan.stack else None
        same_ground = record and (record.stack, record.archs) == (stack, plan.build_for)
        allowed = Requirement(step.requirement).specifier
        present = bool(found and same_ground and allowed.contains(found.version, prereleases=True))
    if not present:
        return step
    version = found.version if found and not variant.source else step.version
    return replace(step, action=Action.PRESENT, version=version)
