"""Distributions that cannot share an environment, and those that an install must remove first."""

from collections.abc import Sequence

from packaging.utils import canonicalize_name

from gfxsmith.environment import torch_guard
from gfxsmith.operations.plan import InstallPlan
from gfxsmith.packages.stack_index import name_of
from gfxsmith.planner.installed import is_broken, keeps_torch
from gfxsmith.planner.plan import Action


def conflicting_distributions(planned: InstallPlan) -> tuple[frozenset[str], list[str]]:
    """Among distributions with the same files, name those to exclude and those to install."""
    plan, environment = planned.plan, planned.environment
    stack, python = plan.stack, environment.interpreter
    in_plan = {step.name: step for step in plan.steps}
    conflicting: set[str] = set()
    chosen = []
    for recipe in planned.catalog.recipes.mentioning("same-as"):
        step = in_plan.get(recipe.name)
        variant = step.variant if step else recipe.variants[0]
        names = list(map(canonicalize_name, variant.distributions))
        found = python.find(names) if python else None
        choice = found.name if found else None
        if stack and recipe.name in stack.packages:
            if environment.managed or not keeps_torch(plan, environment):
                choice = stack.distribution_of(recipe.name)
        elif step and not (found and step.action is Action.PRESENT):
            choice = name_of(step.requirement) if step.requirement else next(iter(names), None)
        elif not (step or variant.from_stack):
            continue
        if variant.same_as and choice:
            conflicting |= set(names) - {choice}
            chosen.append(choice)
    return frozenset(conflicting), chosen


def displaced_by(
    planned: InstallPlan, conflicting: frozenset[str], chosen: Sequence[str]
) -> list[str]:
    """Name what to uninstall first.

    That is an old stack's packages, a conflicting one and what it overwrote, and a broken one.
    """
    environment, plan = planned.environment, planned.plan
    if not (environment.interpreter and environment.python.version == plan.python):
        return []
    installed = {name for name, found in environment.python.distributions.items() if found.own}
    names = {
        name_of(s.requirement) for s in plan.steps if s.requirement and is_broken(s, environment)
    }
    for step in plan.steps:
        if step.action is Action.INSTALL and torch_guard.mismatch_of(
            step.recipe, environment.python
        ):
            names |= set(torch_guard.names_of(step.recipe))
    for step in plan.steps:  # another variant's distribution may have the same files
        kept = environment.record.components.get(step.name) if environment.record else None
        if kept and kept.variant != step.variant.name and kept.distribution in environment.ours:
            names |= {str(kept.distribution)} - set(
                map(canonicalize_name, step.variant.distributions)
            )
    stays = keeps_torch(plan, environment)
    for recipe in planned.catalog.recipes.mentioning("same-as"):
        alternatives = {
            canonicalize_name(n) for variant in recipe.variants for n in variant.distributions
        }
        is_torchs = any(variant.from_stack for variant in recipe.variants)
        if alternatives & conflicting & installed and not (
            is_torchs and stays and not environment.managed
        ):
            names |= alternatives & {*conflicting, *chosen}
    if (
        plan.stack
        and environment.record
        and environment.record.stack != plan.stack.name
        and not stays
    ):
        names |= set(environment.record.stack_distributions)
    return sorted(names & installed)
