"""Which steps of a plan an environment already has."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gfxsmith.base.events import Note, Sink
from gfxsmith.base.files import json_digest
from gfxsmith.catalog.catalog import SMOKE, TORCH
from gfxsmith.config.settings import Settings
from gfxsmith.environment import torch_guard
from gfxsmith.environment.environment import Environment
from gfxsmith.environment.report import Report
from gfxsmith.packages.dependencies import missing_extras
from gfxsmith.packages.interpreter import Interpreter
from gfxsmith.packages.pylock import Pin, identity_of, is_direct
from gfxsmith.planner.key import made_for, made_from, made_with
from gfxsmith.planner.plan import Action, Plan, Step

if TYPE_CHECKING:
    from gfxsmith.lockfile.schema import Locks


def without_the_replaced(target: Environment, emit: Sink) -> Environment:
    """A built component that the user has since replaced or removed is no longer ours to keep."""
    if not target.record:
        return target
    components = dict(target.record.components)
    for name, kept in target.record.components.items():
        found = target.python.find([kept.distribution])
        if kept.key and name != SMOKE and (not found or found.version != kept.version):
            emit(Note(f"{name} was {'replaced' if found else 'removed'} since gfxsmith built it."))
            del components[name]
    return replace(target, record=target.record.model_copy(update={"components": components}))


def with_recorded_sources(plan: Plan, target: Environment, settings: Settings, emit: Sink) -> Plan:
    """A ref stays at the commit that the environment has, unless it is to be upgraded."""

    def recorded(step: Step) -> Step:
        kept = target.record.components.get(step.name) if target.record else None
        if not (kept and step.variant.source):
            return step
        upgrade = settings.upgrade
        if upgrade is not None and (not upgrade or step.name in upgrade):
            from gfxsmith.operations.services import Services  # a plan needs it for nothing else

            step = replace(step, named=True)
            if kept.commit:
                return Services(settings, emit).sources.pinned(step)
        same = replace(step, commit=kept.commit, listed=kept.listed)
        unchanged = json_digest(made_from(replace(same, options=kept.options))) == kept.made_from
        return same if unchanged else step

    return replace(plan, steps=tuple(map(recorded, plan.steps)))


def mark_present(plan: Plan, target: Environment, locks: "Locks | None" = None) -> Plan:
    if not target.interpreter or target.interpreter.version != plan.python:
        return plan
    steps: list[Step] = []
    for step in plan.steps:
        found = target.python.find(step.variant.distributions)
        if is_broken(step, target):
            steps.append(replace(step, why=f"{step.why}; it failed its last check"))
        elif locks and not _is_as_locked(step, target, locks):
            steps.append(step)
        elif _is_built(step, plan, target, steps) or _is_installed(step, plan, target):
            version = found.version.partition("+")[0] if found and step.variant.source else None
            version = version or (found.version if found else step.version)
            steps.append(replace(step, action=Action.PRESENT, version=version))
        else:
            steps.append(step)
    return replace(plan, steps=tuple(steps))


def is_broken(step: Step, target: Environment) -> bool:
    """Asking by name for a component that `verify` found damaged installs it afresh."""
    failures = Report(target.record.checks).failures if target.record else ()
    return bool(step.asked and step.named) and any(check.name == step.name for check in failures)


def has_pin(python: Interpreter, target: Environment, pin: Pin) -> bool:
    """The files count. Only of what another tool put in a foreign environment, the version does."""
    found = python.find([pin["name"]])
    if found and found.name == "pip" and not target.managed:
        return True
    if not found or found.version != pin.get("version", found.version):
        return False
    recorded = target.record.pins.get(found.name) if target.record else None
    if recorded or target.managed or is_direct(pin):
        return recorded == json_digest(identity_of(pin))
    return True


def keeps_torch(plan: Plan, target: Environment) -> bool:
    """Whether the torch that is there stays, even if it is to get more device code."""
    python = target.interpreter
    step = next((step for step in plan.steps if step.name == TORCH), None)
    if not (python and python.torch and python.version == plan.python):
        return False
    return not (step and plan.stack) or (
        _has_the_torch(plan, target) and not is_broken(step, target)
    )


def _is_as_locked(step: Step, target: Environment, locks: "Locks") -> bool:
    found = target.python.find(step.variant.distributions)
    kept = target.record.components.get(step.name) if target.record else None
    if kept and step.wheel:
        return step.wheel.sha256 == kept.sha256
    if kept and step.variant.source:
        return kept.built_with == locks.lock.built_with(step.name)
    pins = (pin for pin in locks.pins if found and pin["name"] == found.name)
    return all(has_pin(target.python, target, pin) for pin in pins)


def _has_the_torch(plan: Plan, target: Environment) -> bool:
    torch = target.python.torch
    return bool(torch and torch.hip and plan.stack and plan.stack.allows(TORCH, torch.version))


def _is_built(step: Step, plan: Plan, target: Environment, earlier: Sequence[Step]) -> bool:
    found = target.python.find([step.variant.distribution])
    kept = target.record.components.get(step.name) if target.record else None
    return bool(
        step.variant.source
        and found
        and kept
        and (kept.version, kept.variant) == (found.version, step.variant.name)
        and kept.made_for == json_digest(made_for(step, plan.build_for, target.python))
        and (not step.named or kept.made_from == json_digest(made_from(step)))
        and (not step.named or step.wheel or kept.made_with == made_with(step, target.environ))
        and not any(
            s.name in step.variant.needs and s.action is not Action.PRESENT for s in earlier
        )
    )


def _is_installed(step: Step, plan: Plan, target: Environment) -> bool:
    python, torch = target.python, target.python.torch
    if step.variant.source:
        return False
    if step.requirement is None:  # it comes inside torch, or from the machine, or has no files
        if step.variant.from_stack and plan.stack and plan.stack.local:
            return False  # the resolver, which knows the machine's ROCm, has marked it
        if step.variant.from_stack and plan.stack and TORCH in plan.stack.packages:
            return _has_the_torch(plan, target)
        return bool(target.record and step.name in target.record.components)
    found = python.find(step.variant.distributions)
    if missing_extras(python, step.requirement) or torch_guard.harmful_files(
        step.variant, python, plan.build_for
    ):
        return False
    if torch_guard.mismatch_of(step.recipe, python):
        return False
    is_stacks = any(variant.from_stack for variant in step.recipe.variants)
    if is_stacks and not target.managed and torch and torch.hip:  # it stands for the stack
        return step.name == TORCH or bool(
            found and (not step.asked or step.asked.allows(found.version))
        )
    wanted = Requirement(step.requirement)
    same_stack = not step.variant.from_stack or bool(
        target.record and plan.stack and target.record.stack == plan.stack.name
    )
    there = python.distributions.keys() & step.variant.distributions
    return bool(
        found
        and (is_stacks or found.name == canonicalize_name(wanted.name))
        and same_stack
        and len(there) <= 1
        and wanted.specifier.contains(found.version, prereleases=True)
    )
