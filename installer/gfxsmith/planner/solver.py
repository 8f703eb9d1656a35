"""Resolves a request to a plan, or raises an error that names every candidate stack.

Once the stack and Python are fixed no choice bears on another, so they are simply tried in order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from packaging.version import Version

from gfxsmith.base.errors import ResolveError
from gfxsmith.catalog.catalog import SMOKE, TORCH, Catalog
from gfxsmith.catalog.stack import Stack
from gfxsmith.planner import stacks
from gfxsmith.planner.compiler import choose_compiler
from gfxsmith.planner.installed import InstalledState, apply_state
from gfxsmith.planner.plan import Plan, Request
from gfxsmith.planner.stacks import Reach, StackMismatch, check_fit, reach_of, unsupported_archs
from gfxsmith.planner.steps import Conflict, StepMaker, asked_for, with_best_python
from gfxsmith.planner.variants import Platform, Refusal

Refused = list[tuple[Stack | None, Refusal]]
_MAX_NAMED = 2


def resolve(request: Request, catalog: Catalog, state: InstalledState | None = None) -> Plan:
    """Make the plan for a request, or raise an error that says why each stack does not fit.

    A plan whose compiler is missing is returned if no stack can do better, or if its stack is
    the environment's own. Only steps that are not present in `state` need a compiler.
    """
    search = _Search(catalog, reach_of([*asked_for(request, catalog), SMOKE], catalog), state)
    overridden = stacks.with_override(request, catalog.archs)
    had_override = overridden is not None and overridden.archs == (request.recorded_override,)
    candidates = list(stacks.candidates(request, catalog, search.reach))
    # The override applies only where a stack lacks the arch, never to bypass a component's needs.
    lacks = (each for each in candidates if overridden and unsupported_archs(each[0], request))
    for_override = [(stack, f"{why}, with the override") for stack, why in lacks]
    own = [each for each in for_override if each[0] and each[0].name == request.recorded_stack]
    plan = search.first(overridden, own, []) if overridden and had_override else None
    refused: Refused = []
    plan = plan or search.first(request, candidates, refused)
    hint = ""
    only_stacks_failed = all(isinstance(refusal, StackMismatch) for _, refusal in refused)
    if overridden and only_stacks_failed and (not plan or _has_no_compiler(plan)):
        agreed = request.gfx_override or had_override
        other = search.first(overridden, for_override, refused if agreed else [])
        if other and agreed:
            plan = other if not plan or not _has_no_compiler(other) else plan
        elif other and not _has_no_compiler(other):
            hint = stacks.override_hint(request, other)
    if not plan:
        raise _error(request, refused, hint)
    if hint and plan.compiler:
        plan = replace(plan, compiler=replace(plan.compiler, hint=hint))
    return stacks.apply_override(plan, request)


@dataclass(frozen=True, slots=True)
class _Search:
    catalog: Catalog
    reach: Reach
    state: InstalledState | None

    def first(
        self, request: Request, candidates: Sequence[stacks.Candidate], refused: Refused
    ) -> Plan | None:
        """Plan with the first candidate that fits. Those that do not are added to `refused`."""
        no_compiler: Plan | None = None
        for stack, why in candidates:
            try:
                remark, driver_warnings = check_fit(stack, request)
                plan_for = partial(self._plan, request, stack)
                plan = with_best_python(plan_for, stack, request, self.reach)
                plan = stacks.use_local_rocm(plan, request)
                plan = apply_state(plan, self.state) if self.state else plan
            except Refusal as refusal:
                refused.append((stack, refusal))
                continue
            compiler = choose_compiler(plan, request, self.catalog.archs)
            warnings = (*driver_warnings, *plan.warnings, *_changes(plan, request))
            plan = replace(plan, stack_why=why + remark, compiler=compiler, warnings=warnings)
            is_own = stack is not None and stack.name == request.recorded_stack
            if compiler and _has_no_compiler(plan) and not is_own:
                no_compiler = no_compiler or plan
                refused.append((stack, StackMismatch([compiler.why])))
                continue
            others = [each for each in refused if each[0] is not stack]
            reasons = [plan.stack_why, *_grouped(others, ": ", "; ")]
            return replace(plan, stack_why="; not ".join(reasons))
        return no_compiler

    def _plan(self, request: Request, stack: Stack | None, python: str) -> Plan:
        archs = tuple(map(self.catalog.archs.info, request.archs))
        platform = Platform(archs, stack, python, request.glibc)
        maker = StepMaker(request, self.catalog, platform)
        steps = maker.steps()
        warnings = maker.warnings
        planned = {step.name for step in steps}
        warnings += [f"{name} is not in the plan, so its options have no effect" for name in
                     request.options if name not in planned]  # fmt: skip
        if request.models and not any(step.variant.model and step.named for step in steps):
            warnings.append("--for-model has no effect on these components")
        return Plan(request.arch, request.archs, stack, "", python, steps, None, tuple(warnings))


def _has_no_compiler(plan: Plan) -> bool:
    return plan.compiler is not None and plan.compiler.provider == "none"


def _changes(plan: Plan, request: Request) -> list[str]:
    changes = []
    if plan.stack and request.recorded_stack not in (None, plan.stack.name):
        changes.append(f"stack {request.recorded_stack} to {plan.stack.name}")
    if not request.python and request.recorded_python not in (None, plan.python):
        changes.append(f"Python {request.recorded_python} to {plan.python}")
    return [f"the environment changes from {change}" for change in changes]


def _grouped(refused: Refused, lead: str, joint: str) -> list[str]:
    """Stacks that were refused for the same reasons, but for their versions, share an entry."""
    groups: dict[str, dict[str, Stack]] = {}
    for stack, refusal in refused:
        reasons = refusal.reasons
        if stack and len(refused) > 1:
            for own in (stack.rocm, stack.version_of(TORCH)):
                reasons = [text.removesuffix(f", not {own}") for text in reasons]
        groups.setdefault(joint.join(reasons), {}).update({stack.name: stack} if stack else {})
    return [f"{_names(list(group.values()))}{lead}{text}" for text, group in groups.items()]


def _names(group: Sequence[Stack]) -> str:
    """Name the stacks. Many that are there for one torch release each are only counted."""
    releases = [s.torch_release for s in group if s.by_version and s.torch_release]
    if len(releases) <= _MAX_NAMED:
        return ", ".join(stack.name for stack in group) or "any stack"
    names = [s.name for s in group if not (s.by_version and s.torch_release)]
    span = f"{min(releases, key=Version)} to {max(releases, key=Version)}"
    return ", ".join([*names, f"{len(releases)} stacks for torch {span}"])


def _error(request: Request, refused: Refused, hint: str) -> ResolveError:
    if conflict := next((r for _, r in refused if isinstance(r, Conflict)), None):
        return ResolveError(conflict.reasons[0], hint=conflict.hint)
    what = ", ".join(map(str, request.wanted))
    groups = _grouped(refused, ":\n    ", "\n    ")
    if len(groups) == 1 and len({stack and stack.name for stack, _ in refused}) > 1:
        groups = ["any stack:" + groups[0].partition(":")[2]]
    entries = [f"  with {entry}" for entry in groups]
    # A stack that got as far as the components says more than one that did not.
    nearest = sorted(
        (refusal for _, refusal in refused), key=lambda r: isinstance(r, StackMismatch)
    )
    hints = filter(None, (hint, *(refusal.hint for refusal in nearest)))
    return ResolveError(
        "\n".join([f"{what} is not available for {', '.join(request.archs)}", *entries]),
        hint=next(hints, "gfxsmith list shows the stacks; more can be added in gfxsmith.toml"),
    )
