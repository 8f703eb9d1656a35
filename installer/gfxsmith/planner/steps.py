"""Makes a plan's steps under one stack: their order, the best Python, and conflicts."""

import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gfxsmith.base.errors import UsageError
from gfxsmith.base.toml import OptionValue
from gfxsmith.catalog.catalog import SMOKE, Catalog, ComponentSpec
from gfxsmith.catalog.recipe import ALL, AUTO, FIRST_USE, Recipe, Variant
from gfxsmith.catalog.stack import ROCM, Stack, for_archs
from gfxsmith.catalog.tried import LEVELS
from gfxsmith.planner.plan import Action, Plan, Request, Step, estimate
from gfxsmith.planner.stacks import Reach
from gfxsmith.planner.variants import Platform, Refusal, choose_options, choose_variant

MAX_DEPTH = 64
# For a stack that names none, and for no stack.
USUAL_PYTHONS = ("3.12", "3.13", "3.14", "3.11", "3.10")


def asked_for(request: Request, catalog: Catalog) -> dict[str, ComponentSpec]:
    """Merge earlier components with this request's. A variant that was once named stays named."""
    asked = {
        name: catalog.wanted(kept.asked)
        for name, kept in request.kept.items()
        if kept.asked and name in catalog.recipes
    }
    now: dict[str, ComponentSpec] = {}
    for wanted in request.wanted:
        other = now.get(wanted.name, ComponentSpec(wanted.name))
        if wanted.variant and other.variant not in (None, wanted.variant):
            message = f"{other} and {wanted} cannot share an environment"
            raise UsageError(message, hint="install each with an --env of its own")
        variant = wanted.variant or other.variant
        versions = ",".join(filter(None, (other.versions, wanted.versions)))
        now[wanted.name] = ComponentSpec(wanted.name, variant, versions)
    for name, wanted in now.items():
        asked[name] = replace(wanted, variant=wanted.variant or asked.get(name, wanted).variant)
    return asked


class StepMaker:
    """Makes the steps for one stack and Python, each after those that it needs."""

    def __init__(self, request: Request, catalog: Catalog, platform: Platform) -> None:
        self._request = request
        self._catalog = catalog
        self._platform = platform
        self._asked = asked_for(request, catalog)
        self._steps: dict[str, Step] = {}
        self._roots: dict[str, str] = {}
        self.warnings: list[str] = []

    def steps(self) -> tuple[Step, ...]:
        for name in self._asked:
            if name != SMOKE:
                self._add(self._catalog.recipes[name], needed_by=())
        kept = self._request.kept
        for step, recipe in self._wants():
            if recipe.name in kept:
                self._keep_wanted(step, recipe)
        refuse_conflicts(self._steps, self._roots, kept)
        for step, recipe in self._wants():
            if step.named:  # or else one that the user has since removed would come back
                self._try_wanted(step, recipe)
        self._add(self._catalog.recipes[SMOKE], needed_by=())
        return tuple(self._steps.values())

    def _wants(self) -> Iterator[tuple[Step, Recipe]]:
        """What each step wants, also of the steps that are added meanwhile."""
        looked_at: set[str] = set()
        while name := next((name for name in self._steps if name not in looked_at), ""):
            looked_at.add(name)
            step = self._steps[name]
            yield from ((step, self._catalog.recipe(want)) for want in step.variant.wants)

    def _keep_wanted(self, step: Step, recipe: Recipe) -> None:
        """It is installed, so leaving it out of the plan would leave it there, unfit."""
        try:
            self._add(recipe, (self._roots[step.name], step.name), verb="wants")
        except Refusal as refusal:
            hint = f"{step.name} works without it: run gfxsmith remove {recipe.name}, and try again"
            raise Refusal(refusal.reasons, hint) from refusal

    def _try_wanted(self, step: Step, recipe: Recipe) -> None:
        steps, warnings = dict(self._steps), list(self.warnings)
        try:
            self._add(recipe, (self._roots[step.name], step.name), verb="wants")
            refuse_conflicts(self._steps, self._roots)
        except Refusal as refusal:
            reasons = "; ".join(r.removeprefix(f"{recipe.name}: ") for r in refusal.reasons)
            left_out = f"{step.name} is installed without {recipe.name}: {reasons}"
            self._steps, self.warnings = steps, [*warnings, left_out]

    def _add(self, recipe: Recipe, needed_by: tuple[str, ...], verb: str = "needs") -> None:
        name, request = recipe.name, self._request
        if name in self._steps:
            return
        if name in needed_by:
            circle = " -> ".join((*needed_by, name))
            raise UsageError(f"recipes need each other: {circle}", hint="remove one from `needs`")
        if len(needed_by) > MAX_DEPTH:
            message = f"{needed_by[0]} needs a chain of more than {MAX_DEPTH} recipes"
            raise UsageError(message, hint="let it list them in its own `needs`")
        self._roots[name] = name if name in self._asked or not needed_by else needed_by[0]
        asked = self._asked.get(name)
        kept = request.kept.get(name)
        named = not kept or name in (SMOKE, *(wanted.name for wanted in request.wanted))
        models = request.models if named else ()
        wanted = asked or ComponentSpec(name)
        variant, rejected = choose_variant(recipe, wanted, self._platform, models)
        is_other = kept and variant.name != kept.variant and not wanted.variant
        if kept and is_other and models and variant.model:
            with suppress(Refusal):  # an earlier model may need the variant that is there
                same = replace(wanted, variant=kept.variant)
                variant, rejected = choose_variant(recipe, same, self._platform, models)
        if asked and self._platform.stack and not request.existing:
            self._refuse_bundled(name)
        for need in variant.needs:
            self._add(self._catalog.recipe(need), (*needed_by, name))

        given = dict(request.options.get(name, {}))
        if kept and not named:
            given = {k: v for k, v in kept.options.items() if k in variant.options} | given
        installed = kept.options if kept and kept.variant == variant.name else {}
        if variant.first_use and variant.defers(installed):
            given = {variant.first_use.option: FIRST_USE} | given
            installed = installed if variant.is_sliced(installed) else {}
        options, warnings = choose_options(recipe, variant, given, models, installed)
        self.warnings += warnings
        is_auto = self._choose_when_to_compile(name, variant, options)
        if variant.tried == "untried" and recipe.bundled:
            self.warnings.append(f"{wanted} is {': '.join(LEVELS[variant.tried])}")
        cause = (
            f"{needed_by[-1]} {verb} it"
            if needed_by
            else "a small test kernel, part of every install"
        )
        self._steps[name] = Step(
            recipe=recipe,
            variant=variant,
            version=self._platform.version_of(recipe, variant),
            action=Action.BUILD if variant.source else Action.INSTALL,
            why="; ".join(self._reasons(recipe, variant, named, cause, rejected)),
            asked=asked,
            named=named or name in request.options,
            requirement=self._requirement(wanted, variant),
            options=options,
            rewrites=tuple(
                r for r in variant.build.rewrite if not any(self._platform.unmet(r.when))
            ),
            estimate=estimate(variant, options, len(request.archs)),
            is_auto=is_auto,
        )

    def _choose_when_to_compile(
        self, name: str, variant: Variant, options: dict[str, OptionValue]
    ) -> bool:
        """Turn `auto` into `all`, and return True if first-use would have done too."""
        if not (later := variant.first_use):
            return False
        if self._request.holds_kernels and variant.defers(options):
            self.warnings.append(f"{name}.{later.option} is ignored: this wheel holds its kernels")
        elif options[later.option] != AUTO:
            return False
        options[later.option] = ALL
        fits = later.when.items() <= options.items() and not options[later.called]
        return fits and not self._request.holds_kernels

    def _refuse_bundled(self, name: str) -> None:
        stack = self._platform.stack
        if stack and name in stack.bundled and not self._asked.keys() - {name, SMOKE}:
            hint = f"install torch instead, or {ROCM}-system with --stack {stack.name}"
            raise Refusal([f"{name}: it comes only inside torch's wheel"], hint)

    def _requirement(self, wanted: ComponentSpec, variant: Variant) -> str | None:
        stack = self._platform.stack
        text = (
            stack.requirement_of(wanted.name) if variant.from_stack and stack else variant.package
        )
        if not text:
            return None
        requirement: Requirement = for_archs(text, self._request.archs)
        requirement.specifier &= wanted.versions
        return str(requirement)

    def _reasons(
        self, recipe: Recipe, variant: Variant, named: bool, cause: str, rejected: list[str]
    ) -> list[str]:
        asked, stack = self._asked.get(recipe.name), self._platform.stack
        reasons = [cause if not asked else "asked for" if named else "installed earlier"]
        if variant.from_stack and stack and recipe.name in stack.bundled:
            reasons.append("it comes with torch")
        if variant.summary:
            reasons.append(variant.summary)
        if not (asked and asked.variant):
            reasons += [f"not {reason}" for reason in rejected if variant.name]
        if recipe.is_own:
            reasons.append(f"recipe from {recipe.folder}")
        return reasons


def with_best_python(
    plan_for: Callable[[str], Plan], stack: Stack | None, request: Request, reach: Reach
) -> Plan:
    """Plan with the Python that suits the components best.

    An environment keeps its Python while that will do. Otherwise it is the first with which the
    components get their most preferred variants, such as a wheel in place of a build.
    """
    first, *others = _python_candidates(stack, request, reach)
    plans: list[Plan] = []
    refusals: list[Refusal] = []
    for python in (first, *others):
        try:
            plans.append(plan_for(python))
        except Refusal as refusal:
            refusals.append(refusal)
        if plans and (plans[0].python == request.recorded_python or not any(_loss(plans[-1]))):
            break
    if not plans:  # a reason that another Python would have fixed is not the one to give
        raise min(refusals, key=lambda refusal: str(refusal.reasons).count("needs python"))
    best = min(plans, key=_loss)
    if best.python == first:
        return best
    needs = (
        f"{step.title} needs Python {step.variant.when.python}"
        for step in best.steps
        if first not in SpecifierSet(step.variant.when.python)
    )
    why = f"not {first}: {', '.join(needs) or 'it suits the components less'}"
    if best.python not in request.pythons:
        why += "; uv provides it"
    return replace(best, python_why=why)


def _python_candidates(stack: Stack | None, request: Request, reach: Reach) -> list[str]:
    """Installed ones first. Of those that no recipe tells apart, one is enough."""
    if request.python:
        return [request.python]
    offered = stack.python if stack else ()
    installed = [version for version in request.pythons if not offered or version in offered]
    ranges = [SpecifierSet(text) for text in {v.when.python for v in reach.variants} if text]
    distinct: dict[tuple[bool, ...], str] = {}
    versions = [*installed, *(offered or USUAL_PYTHONS)]
    if wanted := request.python_range:
        versions = [
            v for v in versions if v in SpecifierSet(wanted) and v in (offered or USUAL_PYTHONS)
        ]
    if not versions:
        raise Refusal([f"it has no build for Python {wanted}"], "choose a Python with --python")
    for version in versions:
        distinct.setdefault(tuple(version in each for each in ranges), version)
    return list(distinct.values())


def _loss(plan: Plan) -> tuple[int, int]:
    """Count the wanted components that are left out, and the variants that were skipped."""
    planned = {step.name for step in plan.steps}
    return (
        sum(len(set(step.variant.wants) - planned) for step in plan.steps),
        sum(step.recipe.index_of(step.variant) for step in plan.steps),
    )


class Conflict(Refusal):
    """Two components conflict. Each would fit alone, so this says more than any other refusal."""


def refuse_conflicts(
    steps: Mapping[str, Step], roots: Mapping[str, str], installed: Collection[str] = ()
) -> None:
    """Raise Conflict if two steps cannot share an environment.

    `roots` names, for each step, the component that was asked for and led to it.
    """
    for step in steps.values():
        for name, reason in step.variant.conflicts.items():
            if other := steps.get(name):
                asked = (steps[roots[each.name]] for each in (step, other))
                commands = " and ".join(map(_command, asked))
                if there := next((n for n in (step.name, name) if n in installed), None):
                    commands += f"; or first run gfxsmith remove {there}"
                raise Conflict(
                    [f"{step.title} and {other.title} cannot share an environment: {reason}"],
                    f"install them in separate environments: {commands}",
                )


def _command(step: Step) -> str:
    return f"gfxsmith install {shlex.quote(str(step.asked or step.name))} --env {step.name}-env"
