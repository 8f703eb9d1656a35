"""Applies what is installed and pinned to a plan, so that finished steps are not repeated."""

import platform
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gfxsmith.base.errors import ResolveError
from gfxsmith.base.events import Note, Sink
from gfxsmith.base.files import json_digest
from gfxsmith.binaries import glibc
from gfxsmith.catalog.catalog import SMOKE, TORCH
from gfxsmith.catalog.extension import Extension
from gfxsmith.environment import torch_guard
from gfxsmith.environment.environment import Environment
from gfxsmith.environment.report import Report
from gfxsmith.packages.dependencies import missing_extras
from gfxsmith.packages.interpreter import Interpreter
from gfxsmith.packages.pylock import Pin, identity_of, is_direct
from gfxsmith.planner.key import made_for, made_from, made_with
from gfxsmith.planner.plan import Action, PinnedWheel, Plan, Step


def drop_replaced(environment: Environment, emit: Sink) -> Environment:
    """Drop from the record each built component that the user has since replaced or removed."""
    if not environment.record:
        return environment
    components = dict(environment.record.components)
    for name, installed in environment.record.components.items():
        found = environment.python.find([installed.distribution])
        if installed.key and name != SMOKE and (not found or found.version != installed.version):
            emit(Note(f"{name} was {'replaced' if found else 'removed'} since gfxsmith built it."))
            del components[name]
    return replace(
        environment, record=environment.record.model_copy(update={"components": components})
    )


@dataclass(frozen=True, slots=True)
class StepPin:
    """What a lock, or a query of a repository, has pinned for one variant of a component."""

    variant: str | None
    commit: str | None
    listed: tuple[str, ...] | None
    wheel: PinnedWheel | None = None
    built_with: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class InstalledState:
    """What is installed and pinned. The caller looks it up, so that planning needs no network.

    `locked_packages` is None without a lock. `missing_wheels` are pinned ones that no cache has.
    """

    environment: Environment
    upgrade: Collection[str] | None = None
    steps: Mapping[str, StepPin] = field(default_factory=dict)
    locked_packages: Sequence[Pin] | None = None
    missing_wheels: Collection[PinnedWheel] = ()


def apply_state(plan: Plan, state: InstalledState) -> Plan:
    """Pin the plan's steps, and mark those that are present or have a pinned wheel."""
    steps = tuple(_with_source(step, state) for step in plan.steps)
    return _use_pinned_wheels(_mark_present(replace(plan, steps=steps), state), state)


def is_upgraded(name: str, upgrade: Collection[str] | None) -> bool:
    """Tell whether a component is to move to its newest version. No names stand for all."""
    return upgrade is not None and (not upgrade or name in upgrade)


def _with_source(step: Step, state: InstalledState) -> Step:
    """Keep a ref at the commit that the environment has, unless it is pinned to another."""
    record, pin = state.environment.record, state.steps.get(step.name)
    installed = record.components.get(step.name) if record and step.variant.source else None
    if installed and is_upgraded(step.name, state.upgrade):
        step = replace(step, named=True)
    if pin and pin.variant == step.variant.name:
        return replace(step, commit=pin.commit, listed=pin.listed, wheel=pin.wheel)
    if not installed:
        return step
    same = replace(step, commit=installed.commit, listed=installed.listed)
    unchanged = (
        json_digest(made_from(replace(same, options=installed.options))) == installed.made_from
    )
    return same if unchanged else step


def _mark_present(plan: Plan, state: InstalledState) -> Plan:
    environment = state.environment
    if not environment.interpreter or environment.interpreter.version != plan.python:
        return plan
    steps: list[Step] = []
    for step in plan.steps:
        found = environment.python.find(step.variant.distributions)
        if is_broken(step, environment):
            steps.append(replace(step, why=f"{step.why}; it failed its last check"))
        elif not _is_as_locked(step, state):
            steps.append(step)
        elif _is_built(step, plan, environment, steps) or _is_installed(step, plan, environment):
            version = found.version.partition("+")[0] if found and step.variant.source else None
            version = version or (found.version if found else step.version)
            steps.append(replace(step, action=Action.PRESENT, version=version))
        else:
            steps.append(step)
    return replace(plan, steps=tuple(steps))


def is_broken(step: Step, environment: Environment) -> bool:
    """Tell whether a component that is asked for by name failed `verify`, and so is reinstalled."""
    failures = Report(environment.record.checks).failures if environment.record else ()
    return bool(step.asked and step.named) and any(check.name == step.name for check in failures)


def has_pin(python: Interpreter, environment: Environment, pin: Pin) -> bool:
    """Tell whether a pinned package is installed.

    Its files are compared. Only for what another tool put in an --into environment is the version
    enough.
    """
    found = python.find([pin["name"]])
    if found and found.name == "pip" and not environment.managed:
        return True
    if not found or found.version != pin.get("version", found.version):
        return False
    recorded = environment.record.pins.get(found.name) if environment.record else None
    if recorded or environment.managed or is_direct(pin):
        return recorded == json_digest(identity_of(pin))
    return True


def keeps_torch(plan: Plan, environment: Environment) -> bool:
    """Tell whether the torch that is there stays, even if it is to get more device code."""
    python = environment.interpreter
    step = next((step for step in plan.steps if step.name == TORCH), None)
    if not (python and python.torch and python.version == plan.python):
        return False
    return not (step and plan.stack) or (
        _has_the_torch(plan, environment) and not is_broken(step, environment)
    )


def _is_as_locked(step: Step, state: InstalledState) -> bool:
    if state.locked_packages is None or step.name not in state.steps:
        return True
    environment = state.environment
    found = environment.python.find(step.variant.distributions)
    installed = environment.record.components.get(step.name) if environment.record else None
    if installed and step.wheel:
        return step.wheel.sha256 == installed.sha256
    if installed and step.variant.source:
        return installed.built_with == state.steps[step.name].built_with
    pins = (pin for pin in state.locked_packages if found and pin["name"] == found.name)
    return all(has_pin(environment.python, environment, pin) for pin in pins)


def _has_the_torch(plan: Plan, environment: Environment) -> bool:
    torch = environment.python.torch
    return bool(torch and torch.hip and plan.stack and plan.stack.allows(TORCH, torch.version))


def _is_built(step: Step, plan: Plan, environment: Environment, earlier: Sequence[Step]) -> bool:
    found = environment.python.find([step.variant.distribution])
    installed = environment.record.components.get(step.name) if environment.record else None
    return bool(
        step.variant.source
        and found
        and installed
        and (installed.version, installed.variant) == (found.version, step.variant.name)
        and _place_of(installed.extension) == _place_of(step.recipe.extension)
        and installed.made_for == json_digest(made_for(step, plan.build_for, environment.python))
        and (not step.named or installed.made_from == json_digest(made_from(step)))
        and (
            not step.named
            or step.wheel
            or installed.made_with == made_with(step, environment.environ)
        )
        and not any(
            s.name in step.variant.needs and s.action is not Action.PRESENT for s in earlier
        )
    )


def _place_of(extension: Extension | None) -> str | None:
    """Return the directory from which an editable install imports."""
    return extension.directory if extension and extension.is_live else None


def _is_installed(step: Step, plan: Plan, environment: Environment) -> bool:
    python, torch = environment.python, environment.python.torch
    if step.variant.source:
        return False
    if step.requirement is None:  # it comes inside torch, or from the machine, or has no files
        if step.variant.from_stack and plan.stack and plan.stack.local:
            return False  # the resolver, which knows the machine's ROCm, has marked it
        if step.variant.from_stack and plan.stack and TORCH in plan.stack.packages:
            return _has_the_torch(plan, environment)
        return bool(environment.record and step.name in environment.record.components)
    found = python.find(step.variant.distributions)
    if missing_extras(python, step.requirement) or torch_guard.harmful_files(
        step.variant, python, plan.build_for
    ):
        return False
    if torch_guard.mismatch_of(step.recipe, python):
        return False
    is_stacks = any(variant.from_stack for variant in step.recipe.variants)
    if is_stacks and not environment.managed and torch and torch.hip:  # it stands for the stack
        return step.name == TORCH or bool(
            found and (not step.asked or step.asked.allows(found.version))
        )
    wanted = Requirement(step.requirement)
    same_stack = not step.variant.from_stack or bool(
        environment.record and plan.stack and environment.record.stack == plan.stack.name
    )
    there = python.distributions.keys() & step.variant.distributions
    return bool(
        found
        and (is_stacks or found.name == canonicalize_name(wanted.name))
        and same_stack
        and len(there) <= 1
        and wanted.specifier.contains(found.version, prereleases=True)
    )


def why_too_new(wheel: PinnedWheel, environment: Environment) -> str | None:
    """Say what this machine lacks for a pinned wheel, if anything.

    A libstdc++ may be newer than is usual for the glibc, as conda's is, so the files are read.
    """
    if not wheel.is_newer_than(here := platform.libc_ver()[1]):
        return None
    python = environment.interpreter
    prefix = python.base_executable.parent.parent if python else Path(sys.base_prefix)
    listed = filter(None, environment.environ.get("LD_LIBRARY_PATH", "").split(":"))
    directories = [prefix / "lib", *map(Path, listed)]
    unmet = [
        need
        for need in glibc.beyond(wheel.needs, here)
        if need.is_glibc_release or not glibc.is_installed(need, directories)
    ]
    if wheel.needs and not unmet:
        return None
    return f"{wheel.describe_needs(unmet)}, and this machine has glibc {here}"


def _use_pinned_wheels(plan: Plan, state: InstalledState) -> Plan:
    steps, warnings = list(plan.steps), list(plan.warnings)
    for place, step in enumerate(plan.steps):
        if not (step.action is Action.BUILD and (wheel := step.wheel)):
            continue
        if reason := why_too_new(wheel, state.environment):
            raise ResolveError(reason, hint=wheel.remedy)
        if wheel not in state.missing_wheels:
            steps[place] = replace(step, action=Action.CACHED, why=f"{step.why}; the lock's wheel")
        else:
            warnings.append(
                f"no cache has the lock's wheel of {step.name}; name a shared cache with --cache"
            )
    return replace(plan, steps=tuple(steps), warnings=tuple(warnings))
