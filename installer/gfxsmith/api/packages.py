"""Puts a plan's packages in an environment: the stack's, what recipes need, and the user's own."""

from collections.abc import Sequence

from packaging.utils import canonicalize_name

from gfxsmith.api.plan import Planned
from gfxsmith.events import Sink, Started
from gfxsmith.fetch.packages import name_of, tie_to_stack
from gfxsmith.install import keeping
from gfxsmith.install.staging import Staging
from gfxsmith.model.catalog import TORCH
from gfxsmith.model.interpreter import Distribution, Interpreter
from gfxsmith.model.plan import Action, Plan
from gfxsmith.uv import Order, Uv


def install_packages(
    planned: Planned,
    staging: Staging,
    python: Interpreter,
    extra: Sequence[str],
    uv: Uv,
    emit: Sink,
) -> None:
    """`python` is the staged environment as it is now, and `extra` the user's requirements."""
    plan, target = planned.plan, planned.target
    stack = plan.stack
    steps = [s for s in plan.steps if target.managed or s.action is not Action.PRESENT]
    asked = [*(step.requirement for step in steps if step.requirement), *extra]
    requirements = [*asked, *(text for step in plan.steps for text in step.variant.run.requires)]
    if not requirements:
        return
    owned = {name for name in python.distributions if stack and stack.is_owner_of(name)}
    excluded = keeping.already_seen(python, requirements) | _built(plan)
    if not target.managed and any(
        s.name == TORCH and s.action is Action.PRESENT for s in plan.steps
    ):
        excluded |= (owned | {TORCH}) - set(map(name_of, asked))
    kept = keeping.users_own(python, target.record.ours if target.record else {})
    free = {*owned, *map(name_of, asked), *_built(plan)}
    order = Order(
        requirements, None, frozenset(), keeping.constraints(python, kept, free), excluded
    )

    emit(Started("resolving", _listed([name_of(text) for text in requirements])))
    order, changes = tie_to_stack(uv, python.executable, order, stack, plan.build_for)
    if changes.added:
        emit(Started("installing", _listed(list(changes.added))))
        staging.install(order, changes)


def to_carry_over(planned: Planned) -> list[Distribution]:
    """The user's own packages, which a generation with another Python must install anew."""
    target, stack = planned.target, planned.plan.stack
    if not target.interpreter:
        return []
    own = keeping.users_own(target.interpreter, target.record.ours if target.record else {})
    built = _built(planned.plan)
    return [d for d in own if d.name not in built and not (stack and stack.is_owner_of(d.name))]


def _built(plan: Plan) -> frozenset[str]:
    sourced = (step.variant for step in plan.steps if step.variant.source)
    return frozenset(canonicalize_name(variant.distribution or "") for variant in sourced)


def _listed(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names) if len(names) <= 5 else f"{len(names)} packages"
