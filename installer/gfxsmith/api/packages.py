"""Puts a plan's packages in an environment: the stack's, what recipes need, and the user's own."""

from collections.abc import Sequence

from packaging.utils import canonicalize_name

from gfxsmith.api.plan import Planned
from gfxsmith.api.presence import is_broken
from gfxsmith.api.tools import Tools
from gfxsmith.events import Sink, Started
from gfxsmith.fetch.packages import name_of, not_hosted, tie_to_stack
from gfxsmith.install import keeping
from gfxsmith.install.interpreter import look_at
from gfxsmith.install.requirements import missing_extras
from gfxsmith.install.staging import Staging
from gfxsmith.model.catalog import TORCH
from gfxsmith.model.interpreter import Distribution, Interpreter
from gfxsmith.model.plan import Action, Plan
from gfxsmith.uv.order import Order


def install_packages(
    planned: Planned,
    staging: Staging,
    python: Interpreter,
    extra: Sequence[str],
    tools: Tools,
    emit: Sink,
) -> None:
    """`python` is the staged environment as it is now, and `extra` the user's requirements."""
    plan, target, stack = planned.plan, planned.target, planned.plan.stack
    keeps_torch = _keeps_torch(planned)
    rivals, chosen = _rivals(planned, keeps_torch)
    if displaced := _displaced(planned, rivals, chosen, keeps_torch):
        staging.uninstall(displaced)
        python = look_at(staging.python, target.environ)

    asked = list(extra)
    for step in plan.steps:
        if step.requirement and step.action is not Action.PRESENT:
            is_kept = (
                keeps_torch and step.variant.from_stack and python.find([name_of(step.requirement)])
            )
            asked += missing_extras(python, step.requirement) if is_kept else [step.requirement]
    if stack and target.interpreter and not keeps_torch:  # torchvision must follow its torch
        asked += [name for name in stack.listed if name in target.python.distributions]
    asked += [name for name in chosen if name in displaced]
    requirements = [*asked, *(text for step in plan.steps for text in step.variant.run.requires)]
    if not requirements:
        return

    owned = {name for name in python.distributions if stack and stack.is_owner_of(name)}
    excluded = keeping.already_seen(python, requirements) | _built(plan) | rivals
    if keeps_torch:
        excluded |= (owned | {TORCH}) - set(map(name_of, asked))
    kept = keeping.users_own(python, target.ours)
    free = {*owned, *map(name_of, asked), *_built(plan)}
    constraints = keeping.constraints(python, kept, free)
    order = Order(requirements, constraints=constraints, excluded=excluded)

    emit(Started("resolving", _listed([name_of(text) for text in requirements])))
    unowned = not_hosted(tools.net, stack, map(name_of, extra))
    order, changes = tie_to_stack(
        tools.uv, python.executable, order, stack, plan.build_for, unowned
    )
    if changes.added:
        emit(Started("installing", _listed(list(changes.added))))
        staging.install(order, changes)


def to_carry_over(planned: Planned) -> list[Distribution]:
    """The user's own packages, which a generation with another Python must install anew."""
    target, stack = planned.target, planned.plan.stack
    if not target.interpreter:
        return []
    own = keeping.users_own(target.interpreter, target.ours)
    ours_now = {*_built(planned.plan), *(stack.listed if stack else ())}
    return [distribution for distribution in own if distribution.name not in ours_now]


def _keeps_torch(planned: Planned) -> bool:
    """Whether the torch that is there stays, even if it is to get more device code."""
    python, stack = planned.target.interpreter, planned.plan.stack
    step = next((step for step in planned.plan.steps if step.name == TORCH), None)
    if not (python and python.torch and python.version == planned.plan.python):
        return False
    if not (step and stack):
        return True
    fits = python.torch.hip is not None and stack.allows(TORCH, python.torch.version)
    return fits and not is_broken(step, planned.target)


def _rivals(planned: Planned, keeps_torch: bool) -> tuple[frozenset[str], list[str]]:
    """Of distributions that install the same files, those to keep out, and the one to have."""
    stack, python = planned.plan.stack, planned.target.interpreter
    rivals: set[str] = set()
    chosen = []
    for name, recipe in planned.catalog.recipes.items():
        variant = recipe.variants[0]
        names = list(map(canonicalize_name, variant.distributions))
        found = python.find(names) if python else None
        choice = found.name if found else None
        if stack and name in stack.packages and (planned.target.managed or not keeps_torch):
            choice = stack.distribution_of(name)
        if variant.same_as and choice:
            rivals |= set(names) - {choice}
            chosen.append(choice)
    return frozenset(rivals), chosen


def _displaced(
    planned: Planned, rivals: frozenset[str], chosen: Sequence[str], keeps_torch: bool
) -> list[str]:
    """What must go first: an old stack's packages, a rival and what it overwrote, a broken one."""
    target, plan = planned.target, planned.plan
    if not (target.interpreter and plan.stack):
        return []
    there = {name for name, found in target.python.distributions.items() if found.own}
    names = {name_of(s.requirement) for s in plan.steps if s.requirement and is_broken(s, target)}
    if rivals & there and (target.managed or not keeps_torch):
        names |= {*rivals, *chosen}
    if target.record and target.record.stack != plan.stack.name and not keeps_torch:
        names |= set(target.record.stack_distributions)
    return sorted(names & there) if target.python.version == plan.python else []


def _built(plan: Plan) -> frozenset[str]:
    sourced = (step.variant for step in plan.steps if step.variant.source)
    return frozenset(canonicalize_name(variant.distribution or "") for variant in sourced)


def _listed(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names) if len(names) <= 5 else f"{len(names)} packages"
