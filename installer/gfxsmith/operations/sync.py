"""Puts a plan's packages in an environment: the stack's, what recipes need, and the user's own."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gfxsmith.base.errors import ResolveError
from gfxsmith.base.events import Note, Sink, Started, WarningEvent
from gfxsmith.catalog.catalog import TORCH
from gfxsmith.catalog.stack import for_archs
from gfxsmith.environment import torch_guard
from gfxsmith.environment.transaction import Transaction
from gfxsmith.operations.plan import InstallPlan
from gfxsmith.operations.services import Services
from gfxsmith.packages import dependencies
from gfxsmith.packages.dependencies import broken_constraints, is_met, missing_extras, needs_of
from gfxsmith.packages.interpreter import Distribution, Interpreter, inspect_python
from gfxsmith.packages.pylock import Pin, is_source
from gfxsmith.packages.spec import Changes, InstallSpec
from gfxsmith.packages.stack_index import name_of, not_hosted
from gfxsmith.planner.installed import has_pin, is_broken, keeps_torch
from gfxsmith.planner.plan import Action, Plan

_NOTHING = Changes({}, {})


def install_packages(
    planned: InstallPlan,
    staging: Transaction,
    python: Interpreter,
    extra: Sequence[str],
    tools: Services,
    emit: Sink,
) -> None:
    """`python` is the staged environment as it is now, and `extra` the user's requirements."""
    if displaced := displaced_by(planned, *conflicting_distributions(planned)):
        staging.uninstall(displaced)
        python = inspect_python(staging.python, planned.target.environ)
    order, changes = resolve_packages(planned, python, extra, tools, emit)
    if changes.added:
        emit(Started("installing", listed(list(changes.added))))
        install = partial(staging.install, changes=changes)
        tools.resuming.install(install, order, changes.added, python)


def resolve_packages(
    planned: InstallPlan, python: Interpreter, extra: Sequence[str], tools: Services, emit: Sink
) -> tuple[InstallSpec, Changes]:
    """What to ask uv for, and what that would change in `python`. It changes nothing."""
    plan, order = planned.plan, install_spec_for(planned, python, extra, tools, emit)
    if not order.requirements:
        return order, _NOTHING
    unowned = unowned_in(planned, extra, tools)
    return tools.resuming.resolve(order, plan.stack, plan.build_for, python, unowned)


def install_spec_for(
    planned: InstallPlan, python: Interpreter, extra: Sequence[str], tools: Services, emit: Sink
) -> InstallSpec:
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


def _refuse_unhashed(
    planned: InstallPlan, order: InstallSpec, python: Interpreter, tools: Services
) -> None:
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


def unowned_in(planned: InstallPlan, extra: Sequence[str], tools: Services) -> frozenset[str]:
    needed = (text for step in planned.plan.steps for text in step.requires)
    return not_hosted(tools.net, planned.plan.stack, map(name_of, (*extra, *needed)))


def to_carry_over(planned: InstallPlan) -> list[Distribution]:
    """The user's own packages, which a generation with another Python must install anew."""
    target, stack = planned.target, planned.plan.stack
    if not target.interpreter:
        return []
    own = dependencies.user_packages(target.interpreter, target.ours)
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
    planned: InstallPlan, python: Interpreter, extra: Sequence[str], upgrade: Sequence[str] | None
) -> InstallSpec:
    plan, target, stack = planned.plan, planned.target, planned.plan.stack
    stays = keeps_torch(plan, target)
    rivals, chosen = conflicting_distributions(planned)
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
    excluded = dependencies.already_seen(python, requirements) | built_by(plan) | rivals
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
    return InstallSpec(
        requirements,
        constraints=dependencies.constraints(
            python, dependencies.user_packages(python, target.ours), free
        ),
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


# What must leave an environment, or stay out of it, before a plan's packages go in.


def conflicting_distributions(planned: InstallPlan) -> tuple[frozenset[str], list[str]]:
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


def displaced_by(planned: InstallPlan, rivals: frozenset[str], chosen: Sequence[str]) -> list[str]:
    """An old stack's packages, a rival and what it overwrote, and a broken one."""
    target, plan = planned.target, planned.plan
    if not (target.interpreter and target.python.version == plan.python):
        return []
    there = {name for name, found in target.python.distributions.items() if found.own}
    names = {name_of(s.requirement) for s in plan.steps if s.requirement and is_broken(s, target)}
    for step in plan.steps:
        if step.action is Action.INSTALL and torch_guard.mismatch_of(step.recipe, target.python):
            names |= set(torch_guard.names_of(step.recipe))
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


# Makes an environment's packages those of pylock.toml. Nothing is resolved.


def differences(planned: InstallPlan, python: Interpreter) -> tuple[list[Pin], list[str]]:
    """The pins that `python` lacks, and what gfxsmith once put there that the lock has not."""
    assert planned.locks is not None
    target, pins = planned.target, planned.locks.pins
    displaced = displaced_by(planned, *conflicting_distributions(planned))
    missing = [p for p in pins if p["name"] in displaced or not has_pin(python, target, p)]
    wanted = {"pip", *built_by(planned.plan), *planned.locks.lock.kept, *(p["name"] for p in pins)}
    upgraded = map(python.distributions.get, target.record.upgraded if target.record else ())
    users = (*dependencies.user_packages(python, target.ours), *filter(None, upgraded))
    pending = [distribution for distribution in users if distribution.name not in wanted]
    for distribution in pending:  # what the user installed stays, and keeps what it needs
        wanted.add(distribution.name)
        needs = (python.find([name]) for name, _ in needs_of(python, distribution))
        pending += [d for d in needs if d and d.name not in wanted and d not in pending]
    own = [name for name, found in python.distributions.items() if found.own]
    return missing, [name for name in own if name not in wanted or name in displaced]


def install_pins(
    planned: InstallPlan, staging: Transaction, python: Interpreter, tools: Services, emit: Sink
) -> None:
    assert planned.locks is not None
    missing, surplus = differences(planned, python)
    if loose := [p["name"] for p in missing if is_source(p) and not tools.is_pinned_whole(p)]:
        text = f"the lock does not pin the tools that build {listed(loose)}"
        emit(WarningEvent(f"{text}; gfxsmith lock adds them"))
    _announce(planned, python, missing, surplus, emit)
    located = tools.pins.located(missing, python)
    replaced = (python.find([pin["name"]]) for pin in missing)
    if leaving := sorted({*surplus, *(found.name for found in replaced if found and found.own)}):
        staging.uninstall(leaving)
    if located:
        added = {pin["name"]: pin.get("version", "") for pin in located}
        emit(Started("installing", listed(list(added))))
        install = partial(staging.install, changes=Changes(added, {}))
        tools.resuming.install(install, InstallSpec((), pinned=located), added, python)


def _announce(
    planned: InstallPlan, python: Interpreter, missing: list[Pin], surplus: list[str], emit: Sink
) -> None:
    assert planned.locks is not None
    locked = {pin["name"] for pin in planned.locks.pins} | built_by(planned.plan)
    users = {d.name: d.version for d in dependencies.user_packages(python, planned.target.ours)}
    if dropped := [name for name in surplus if name not in locked]:
        emit(Note(f"Removing what the lock does not have: {listed(dropped)}."))
    if planned.target.managed and (beside := [name for name in users if name not in locked]):
        emit(Note(f"Your own packages stay, though they are not in the lock: {listed(beside)}."))
    if taken := [f"{p['name']} {users[p['name']]}" for p in missing if p["name"] in users]:
        emit(WarningEvent(f"the lock's packages replace your own {', '.join(taken)}"))
