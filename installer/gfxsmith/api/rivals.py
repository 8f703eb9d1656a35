"""What must leave an environment, or stay out of it, before a plan's packages go in."""

from collections.abc import Sequence

from packaging.utils import canonicalize_name

from gfxsmith.api.plan import Planned
from gfxsmith.api.presence import is_broken, keeps_torch
from gfxsmith.fetch.packages import name_of
from gfxsmith.install import companions
from gfxsmith.model.plan import Action


def rivals_of(planned: Planned) -> tuple[frozenset[str], list[str]]:
    """Of distributions that install the same files, those to keep out, and the ones to have."""
    plan, target = planned.plan, planned.target
    stack, python = plan.stack, target.interpreter
    in_plan = {step.name: step for step in plan.steps}
    rivals: set[str] = set()
    chosen = []
    for recipe in planned.catalog.recipes.mentioning("same-as"):
        step = in_plan.get(recipe.name)
        variant = step.variant if step else recipe.variants[0]
        names = list(map(canonicalize_name, variant.distributions))
        found = python.find(names) if python else None
        choice = found.name if found else None
        if stack and recipe.name in stack.packages:
            if target.managed or not keeps_torch(plan, target):
                choice = stack.distribution_of(recipe.name)
        elif step and not (found and step.action is Action.PRESENT):
            choice = name_of(step.requirement) if step.requirement else next(iter(names), None)
        elif not (step or variant.from_stack):
            continue
        if variant.same_as and choice:
            rivals |= set(names) - {choice}
            chosen.append(choice)
    return frozenset(rivals), chosen


def displaced_by(planned: Planned, rivals: frozenset[str], chosen: Sequence[str]) -> list[str]:
    """An old stack's packages, a rival and what it overwrote, and a broken one."""
    target, plan = planned.target, planned.plan
    if not (target.interpreter and target.python.version == plan.python):
        return []
    there = {name for name, found in target.python.distributions.items() if found.own}
    names = {name_of(s.requirement) for s in plan.steps if s.requirement and is_broken(s, target)}
    for step in plan.steps:
        if step.action is Action.INSTALL and companions.misfit(step.recipe, target.python):
            names |= set(companions.names_of(step.recipe))
    for step in plan.steps:  # another variant's distribution may have the same files
        kept = target.record.components.get(step.name) if target.record else None
        if kept and kept.variant != step.variant.name and kept.distribution in target.ours:
            names |= {str(kept.distribution)} - set(
                map(canonicalize_name, step.variant.distributions)
            )
    stays = keeps_torch(plan, target)
    for recipe in planned.catalog.recipes.mentioning("same-as"):
        twins = {canonicalize_name(n) for variant in recipe.variants for n in variant.distributions}
        is_torchs = any(variant.from_stack for variant in recipe.variants)
        if twins & rivals & there and not (is_torchs and stays and not target.managed):
            names |= twins & {*rivals, *chosen}
    if plan.stack and target.record and target.record.stack != plan.stack.name and not stays:
        names |= set(target.record.stack_distributions)
    return sorted(names & there)
