"""Puts a plan's packages in an environment: the stack's, what recipes need, and the user's own."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gfxsmith.api.plan import Planned
from gfxsmith.api.presence import keeps_torch
from gfxsmith.api.rivals import displaced_by, rivals_of
from gfxsmith.api.tools import Tools
from gfxsmith.errors import ResolveError
from gfxsmith.events import Note, Sink, Started
from gfxsmith.fetch.packages import name_of, not_hosted
from gfxsmith.install import keeping
from gfxsmith.install.interpreter import look_at
from gfxsmith.install.requirements import broken_constraints, is_met, missing_extras
from gfxsmith.install.staging import Staging
from gfxsmith.model.catalog import TORCH
from gfxsmith.model.interpreter import Distribution, Interpreter
from gfxsmith.model.plan import Action, Plan
from gfxsmith.model.stack import for_archs
from gfxsmith.uv.order import Changes, Order

_NOTHING = Changes({}, {})


def install_packages(
    planned: Planned,
    staging: Staging,
    python: Interpreter,
    extra: Sequence[str],
    tools: Tools,
    emit: Sink,
) -> None:
    """`python` is the staged environment as it is now, and `extra` the user's requirements."""
    if displaced := displaced_by(planned, *rivals_of(planned)):
        staging.uninstall(displaced)
        python = look_at(staging.python, planned.target.environ)
    order, changes = resolved_order(planned, python, extra, tools, emit)
    if changes.added:
        emit(Started("installing", listed(list(changes.added))))
        install = partial(staging.install, changes=changes)
        tools.resuming.install(install, order, changes.added, python)


def resolved_order(
    planned: Planned, python: Interpreter, extra: Sequence[str], tools: Tools, emit: Sink
) -> tuple[Order, Changes]:
    """What to ask uv for, and what that would change in `python`. It changes nothing."""
    plan, order = planned.plan, order_for(planned, python, extra, tools, emit)
    if not order.requirements:
        return order, _NOTHING
    unowned = unowned_in(planned, extra, tools)
    return tools.resuming.resolve(order, plan.stack, plan.build_for, python, unowned)


def order_for(
    planned: Planned, python: Interpreter, extra: Sequence[str], tools: Tools, emit: Sink
) -> Order:
    """Gather the requirements, with the user's constraints, hashes and indexes."""
    wanted, stack = planned.requirements, planned.plan.stack
    extra = [*extra, *broken_constraints(python, wanted.constraints)]
    order = _order(planned, python, extra, tools.settings.upgrade)
    if order.requirements:
        emit(Started("resolving", listed([name_of(text) for text in order.requirements])))
    hashes = wanted.hashes_under(stack)
    if others := sorted(map(name_of, wanted.hashes.keys() - hashes.keys())):
        emit(Note(f"The stack has its own {listed(others)}, to which your hashes do not apply."))
    tied = {n: url for n, url in tools.indexes.tied.items() if not (stack and stack.is_owner_of(n))}
    order = replace(
        order,
        constraints=[*order.constraints, *wanted.constraints],
        hashes=[" --hash=".join([text, *allowed]) for text, allowed in hashes.items()],
        sources=tied | dict(order.sources),
    )
    if wanted.requires_hashes:
        _refuse_unhashed(planned, order, python, tools)
    return order


def _refuse_unhashed(planned: Planned, order: Order, python: Interpreter, tools: Tools) -> None:
    """Under --require-hashes, all that the user's lines lead to has a hash, or is the stack's."""
    wanted, stack = planned.requirements, planned.plan.stack
    ours = {*built_by(planned.plan), *(stack.listed if stack else ())}
    lines = [text for text in wanted.lines if name_of(text) not in ours]
    own = replace(order, requirements=lines, excluded=frozenset(ours), upgrade=None)
    names = tools.uv.versions(python.executable, own).keys() if lines else set()
    by_url = {name_of(text) for text in lines if Requirement(text).url}
    if bare := sorted({*names, *by_url} - set(map(name_of, wanted.hashes))):
        raise ResolveError(
            f"your requirements have --require-hashes, and no hash for {listed(bare)}",
            hint="list every package with its hashes, as uv pip compile --generate-hashes does",
        )


def unowned_in(planned: Planned, extra: Sequence[str], tools: Tools) -> frozenset[str]:
    needed = (text for step in planned.plan.steps for text in step.requires)
    return not_hosted(tools.net, planned.plan.stack, map(name_of, (*extra, *needed)))


def to_carry_over(planned: Planned) -> list[Distribution]:
    """The user's own packages, which a generation with another Python must install anew."""
    target, stack = planned.target, planned.plan.stack
    if not target.interpreter:
        return []
    own = keeping.users_own(target.interpreter, target.ours)
    ours_now = {*built_by(planned.plan), *(stack.listed if stack else ())}
    return [distribution for distribution in own if distribution.name not in ours_now]


def built_by(plan: Plan) -> frozenset[str]:
    sourced = (step.variant for step in plan.steps if step.variant.source)
    return frozenset(canonicalize_name(variant.distribution or "") for variant in sourced)


def ignored_by(plan: Plan) -> dict[str, list[str]]:
    """By distribution, the requirements in its metadata that are not followed."""
    return {
        canonicalize_name(name): [canonicalize_name(each) for each in step.variant.run.ignore]
        for step in plan.steps
        for name in step.variant.distributions
        if step.variant.run.ignore
    }


def listed(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names) if len(names) <= 5 else f"{len(names)} packages"


def _order(
    planned: Planned, python: Interpreter, extra: Sequence[str], upgrade: Sequence[str] | None
) -> Order:
    plan, target, stack = planned.plan, planned.target, planned.plan.stack
    stays = keeps_torch(plan, target)
    rivals, chosen = rivals_of(planned)
    asked = [*extra, *_of_steps(plan, python, stays, upgrade is not None)]
    if stack and target.interpreter and not stays:  # torchvision must follow its torch
        asked += [name for name in stack.listed if name in target.python.distributions]
    there = target.python.distributions if target.interpreter else {}
    asked += [n for n in chosen if n in there and not python.find([n]) and n not in built_by(plan)]
    ignored = ignored_by(plan)
    companions = (
        {name_of(str(for_archs(p, plan.build_for))) for p in stack.pins} if stack else set()
    )
    asked += sorted(n for n in companions & set().union(*ignored.values()) if not python.find([n]))
    requirements = [*asked, *(text for step in plan.steps for text in step.requires)]

    owned = {name for name in python.distributions if stack and stack.is_owner_of(name)}
    excluded = keeping.already_seen(python, requirements) | built_by(plan) | rivals
    if stays:  # it is never fetched again, whoever asks for it
        there_to_stay = {*owned, TORCH} & python.distributions.keys()
        moving = {name_of(text) for text in asked if not is_met(python, Requirement(text))}
        excluded |= there_to_stay - moving
        requirements += (
            need
            for text in asked
            if name_of(text) in excluded & there_to_stay
            for need in missing_extras(python, text)
        )
    free = {*owned, *map(name_of, asked), *built_by(plan)}
    return Order(
        requirements,
        constraints=keeping.constraints(python, keeping.users_own(python, target.ours), free),
        excluded=excluded,
        sources=_sources(plan),
        ignored=ignored,
        upgrade=upgrade and _distributions(plan, upgrade),
    )


def _of_steps(plan: Plan, python: Interpreter, stays: bool, upgrading: bool) -> list[str]:
    asked = []
    for step in plan.steps:
        if not step.requirement:
            continue
        is_torchs = stays and step.variant.from_stack
        if step.action is not Action.PRESENT:
            is_kept = is_torchs and python.find([name_of(step.requirement)])
            asked += missing_extras(python, step.requirement) if is_kept else [step.requirement]
        elif upgrading and not is_torchs:
            asked.append(step.requirement)
    return asked


def _sources(plan: Plan) -> dict[str, str]:
    sources: dict[str, str] = {}
    for step in plan.steps:
        for name, index in step.variant.indexes.items():
            url = plan.stack.index if index == "stack" and plan.stack else index
            if not url or url == "stack":
                raise ResolveError(
                    f"{step.name} needs {name} from the stack's index, and the stack has none",
                    hint="install it in a managed environment, or name a --stack",
                )
            sources[canonicalize_name(name)] = url
    return sources


def _distributions(plan: Plan, names: Sequence[str]) -> list[str]:
    """A name may be a component's or a package's."""
    steps = (step for step in plan.steps if step.name in names)
    return [*names, *(name for step in steps for name in step.variant.distributions)]
