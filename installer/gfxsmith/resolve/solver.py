"""From a request to a plan, or to a refusal that names every candidate.

Once the stack is fixed no choice bears on another, so the stacks are simply tried in order.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from gfxsmith.errors import ResolveError
from gfxsmith.model.catalog import SMOKE, Catalog
from gfxsmith.model.plan import Action, Plan, Request
from gfxsmith.model.stack import Stack
from gfxsmith.resolve import stacks
from gfxsmith.resolve.compiler import choose_compiler
from gfxsmith.resolve.steps import StepMaker, asked_for
from gfxsmith.resolve.variants import Ground, Refusal


def resolve(
    request: Request, catalog: Catalog, mark_present: Callable[[Plan], Plan] = lambda plan: plan
) -> Plan:
    """A plan whose compiler is missing is returned if no stack can do better, or if its stack is
    the environment's own. Only steps that are not present need a compiler.
    """
    asked = asked_for(request, catalog)
    candidates: Iterable[tuple[Stack | None, str]] = [(None, "no component needs one")]
    if _needs_stack([*asked, SMOKE], catalog):
        candidates = stacks.candidates(request, catalog)
    elif request.stack:
        catalog.stack(request.stack)
    refused: list[tuple[Stack | None, Refusal]] = []
    stranded: Plan | None = None
    for stack, why in candidates:
        try:
            plan = mark_present(_plan(request, catalog, stack, why))
        except Refusal as refusal:
            refused.append((stack, refusal))
            continue
        building = [step for step in plan.steps if step.action is Action.BUILD]
        plan = replace(plan, compiler=choose_compiler(building, stack, request))
        is_own = stack is not None and stack.name == request.recorded_stack
        if plan.compiler and plan.compiler.provider == "none" and not is_own:
            stranded = stranded or plan
            refused.append((stack, Refusal([plan.compiler.why])))
            continue
        return replace(plan, stack_why="; not ".join([why, *_grouped(refused, ": ", "; ")]))
    if stranded:
        return stranded
    raise _error(request, refused)


def _plan(request: Request, catalog: Catalog, stack: Stack | None, why: str) -> Plan:
    if stack and (misfits := list(stacks.misfits(stack, request))):
        raise Refusal(misfits)
    python = stacks.python_for(stack, request)
    ground = Ground(tuple(map(catalog.archs.info, request.archs)), stack, python)
    maker = StepMaker(request, catalog, ground)
    steps = maker.steps()
    warnings = maker.warnings
    planned = {step.name for step in steps}
    warnings += [f"{name} is not in the plan, so its options have no effect" for name in
                 request.options if name not in planned]  # fmt: skip
    if request.models and not any(step.variant.model and step.named for step in steps):
        warnings.append("--for-model has no effect on these components")
    if stack and request.recorded_stack not in (None, stack.name):
        warnings.append(
            f"the environment changes from stack {request.recorded_stack} to {stack.name}"
        )
    return Plan(request.arch, request.archs, stack, why, python, steps, None, tuple(warnings))


def _needs_stack(names: Iterable[str], catalog: Catalog) -> bool:
    pending, seen = list(names), set()
    while pending:
        recipe = catalog.recipe(pending.pop())
        if recipe.name not in seen:
            seen.add(recipe.name)
            if any(v.from_stack or v.when.rocm or v.when.torch for v in recipe.variants):
                return True
            pending += [need for variant in recipe.variants for need in variant.needs]
    return False


def _grouped(refused: Sequence[tuple[Stack | None, Refusal]], lead: str, joint: str) -> list[str]:
    """Stacks that were refused for the same reasons share an entry."""
    groups: dict[str, list[str]] = {}
    for stack, refusal in refused:
        groups.setdefault(joint.join(refusal.reasons), []).append(stack.name if stack else "")
    return [f"{', '.join(names) or 'any stack'}{lead}{text}" for text, names in groups.items()]


def _error(request: Request, refused: Sequence[tuple[Stack | None, Refusal]]) -> ResolveError:
    what = ", ".join(map(str, request.wanted))
    entries = [f"  with {entry}" for entry in _grouped(refused, ":\n    ", "\n    ")]
    hints = (refusal.hint for _, refusal in refused if refusal.hint)
    return ResolveError(
        "\n".join([f"{what} cannot be had for {', '.join(request.archs)}", *entries]),
        hint=next(hints, "gfxsmith list shows the stacks; more can be added in gfxsmith.toml"),
    )
