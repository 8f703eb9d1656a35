"""Writes down a plan as a lock has it, so that the two can be compared."""

import platform
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gfxsmith.api.replay import Asked
from gfxsmith.builder.key import made_from
from gfxsmith.config.load import ROCM_WORDS
from gfxsmith.files import json_digest
from gfxsmith.model.arch import Default
from gfxsmith.model.catalog import Catalog
from gfxsmith.model.interpreter import Interpreter
from gfxsmith.model.lock import Lock, LockedStep, LockedToolchain
from gfxsmith.model.plan import Plan, Step
from gfxsmith.model.stack import ROCM, Stack
from gfxsmith.redact import without_login, without_secrets

_OF_A_STACK = {"packages", "pins", "owns", "toolchain", "env"}
_OF_A_RECIPE = {"needs", "distribution", "same_as", "run", "indexes", "delete"}


def described(plan: Plan, asked: Asked) -> Lock:
    """The part of a lock that needs no network."""
    stack, request = plan.stack, asked.request
    steps = [_step(step, stack) for step in sorted(plan.steps, key=lambda step: step.name)]
    options = {k: v for k, v in asked.flags.options.items() if k in {s.name for s in steps}}
    return Lock(
        format=1,
        components=components_of(asked),
        packages=packages_of(asked),
        archs=request.archs,
        arch_is_default=isinstance(request.arch, Default),
        gfx_override=request.archs != plan.build_for,
        machine=platform.machine(),
        python=plan.python,
        stack=stack and stack.name,
        stack_digest=stack and _digest(stack.model_dump(mode="json", include=_OF_A_STACK)),
        index=without_secrets(stack.index) if stack and stack.index else None,
        kept=stack_part_of(request.existing, asked.catalog) if request.existing else {},
        flags=asked.flags.model_copy(update={"options": options}),
        models=request.models,
        steps=tuple(steps),
        toolchain=LockedToolchain(rocm=_rocm_choice(asked.settings.rocm)),
    )


def components_of(asked: Asked) -> tuple[str, ...]:
    return tuple(sorted(set(map(str, asked.request.wanted))))


def packages_of(asked: Asked) -> tuple[str, ...]:
    """Another spelling of a name is no change."""
    requirements = [Requirement(without_login(text)) for text in asked.requirements.lines]
    for requirement in requirements:
        requirement.name = canonicalize_name(requirement.name)
    return tuple(sorted(set(map(str, requirements))))


def stack_part_of(python: Interpreter, catalog: Catalog) -> dict[str, str]:
    """The versions of an environment's ROCm torch, and of the distributions that go with one."""
    if not (python.torch and python.torch.hip):
        return {}
    return {
        name: found.version
        for name, found in sorted(python.distributions.items())
        if any(stack.is_owner_of(name) for stack in catalog.stacks.values())
    }


def _rocm_choice(choice: str) -> str | None:
    """One that means the same on any machine."""
    if choice in ROCM_WORDS:
        return None if choice in ("auto", "system") else choice
    return without_login(choice) if "://" in choice and not choice.startswith("file:") else None


def _step(step: Step, stack: Stack | None) -> LockedStep:
    variant = step.variant
    built = made_from(replace(step, commit=None, options={})) if variant.source else {}
    rest = variant.model_dump(
        mode="json", include=_OF_A_RECIPE, exclude={"run": {"system"}}, exclude_defaults=True
    )
    any_release_will_do = step.name == ROCM and stack and stack.local
    return LockedStep(
        name=step.name,
        variant=variant.name,
        version=None if any_release_will_do else step.version,
        requirement=step.requirement and without_login(step.requirement),
        recipe=_digest([built.get("recipe"), built.get("app"), rest]),
        source_sha256=variant.source and variant.source.sha256,
        options=step.options,
    )


def _digest(value: object) -> str:
    return json_digest(value)[:16]
