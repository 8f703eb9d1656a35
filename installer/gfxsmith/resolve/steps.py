"""The steps of a plan under one stack, each after those that it needs."""

from collections.abc import Iterator
from dataclasses import replace

from packaging.requirements import Requirement

from gfxsmith.errors import UsageError
from gfxsmith.model.catalog import SMOKE, Catalog, Wanted
from gfxsmith.model.plan import Action, Request, Step
from gfxsmith.model.recipe import Recipe, Variant
from gfxsmith.model.stack import ROCM, for_archs
from gfxsmith.model.standing import LEVELS
from gfxsmith.resolve.conflicts import refuse_conflicts
from gfxsmith.resolve.cost import estimate
from gfxsmith.resolve.options import choose_options
from gfxsmith.resolve.variants import Ground, Refusal, choose_variant

MAX_DEPTH = 64


def asked_for(request: Request, catalog: Catalog) -> dict[str, Wanted]:
    """Earlier components, then this request's. A variant that was once named stays named."""
    asked = {
        name: catalog.wanted(kept.asked)
        for name, kept in request.kept.items()
        if kept.asked and name in catalog.recipes
    }
    now: dict[str, Wanted] = {}
    for wanted in request.wanted:
        other = now.get(wanted.name, Wanted(wanted.name))
        if wanted.variant and other.variant not in (None, wanted.variant):
            message = f"{other} and {wanted} cannot share an environment"
            raise UsageError(message, hint="install each with an --env of its own")
        variant = wanted.variant or other.variant
        versions = ",".join(filter(None, (other.versions, wanted.versions)))
        now[wanted.name] = Wanted(wanted.name, variant, versions)
    for name, wanted in now.items():
        asked[name] = replace(wanted, variant=wanted.variant or asked.get(name, wanted).variant)
    return asked


class StepMaker:
    def __init__(self, request: Request, catalog: Catalog, ground: Ground) -> None:
        self._request = request
        self._catalog = catalog
        self._ground = ground
        self._asked = asked_for(request, catalog)
        self._steps: dict[str, Step] = {}
        self._roots: dict[str, str] = {}
        self.warnings: list[str] = []

    def steps(self) -> tuple[Step, ...]:
        for name in self._asked:
            if name != SMOKE:
                self._add(self._catalog.recipes[name], needed_by=())
        kept = self._request.kept
        for step, recipe in self._wishes():
            if recipe.name in kept:
                self._keep_wanted(step, recipe)
        refuse_conflicts(self._steps, self._roots, kept)
        for step, recipe in self._wishes():
            if step.named:  # or else one that the user has since removed would come back
                self._try_wanted(step, recipe)
        self._add(self._catalog.recipes[SMOKE], needed_by=())
        return tuple(self._steps.values())

    def _wishes(self) -> Iterator[tuple[Step, Recipe]]:
        """What each step wants, also of the steps that are added meanwhile."""
        looked_at: set[str] = set()
        while name := next((name for name in self._steps if name not in looked_at), ""):
            looked_at.add(name)
            step = self._steps[name]
            yield from ((step, self._catalog.recipe(wish)) for wish in step.variant.wants)

    def _keep_wanted(self, step: Step, recipe: Recipe) -> None:
        """It is installed, so leaving it out of the plan would leave it there, unfit."""
        try:
            self._add(recipe, (self._roots[step.name], step.name), verb="wants")
        except Refusal as refusal:
            hint = f"{step.name} can go without it: gfxsmith remove {recipe.name}, and try again"
            raise Refusal(refusal.reasons, hint) from refusal

    def _try_wanted(self, step: Step, recipe: Recipe) -> None:
        steps, warnings = dict(self._steps), list(self.warnings)
        try:
            self._add(recipe, (self._roots[step.name], step.name), verb="wants")
            refuse_conflicts(self._steps, self._roots)
        except Refusal as refusal:
            reasons = "; ".join(r.removeprefix(f"{recipe.name}: ") for r in refusal.reasons)
            left_out = f"{step.name} goes without {recipe.name}: {reasons}"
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
        wanted = asked or Wanted(name)
        variant, passed_over = choose_variant(recipe, wanted, self._ground, models)
        if asked and self._ground.stack and not request.existing:
            self._refuse_bundled(name)
        for need in variant.needs:
            self._add(self._catalog.recipe(need), (*needed_by, name))

        given = dict(request.options.get(name, {}))
        if kept and not named:
            given = {k: v for k, v in kept.options.items() if k in variant.options} | given
        options, warnings = choose_options(recipe, variant, given, models)
        self.warnings += warnings
        if variant.tried == "untried" and recipe.bundled:
            self.warnings.append(f"{wanted} is {': '.join(LEVELS[variant.tried])}")
        cause = f"{needed_by[-1]} {verb} it" if needed_by else "every plan ends with it"
        self._steps[name] = Step(
            recipe=recipe,
            variant=variant,
            version=self._ground.version_of(recipe, variant),
            action=Action.BUILD if variant.source else Action.INSTALL,
            why="; ".join(self._reasons(recipe, variant, named, cause, passed_over)),
            asked=asked,
            named=named or name in request.options,
            requirement=self._requirement(wanted, variant),
            options=options,
            rewrites=tuple(r for r in variant.build.rewrite if not any(self._ground.unmet(r.when))),
            estimate=estimate(variant, options, len(request.archs)),
        )

    def _refuse_bundled(self, name: str) -> None:
        stack = self._ground.stack
        if stack and name in stack.bundled and not self._asked.keys() - {name, SMOKE}:
            hint = f"install torch instead, or {ROCM}-system with --stack {stack.name}"
            raise Refusal([f"{name}: it comes only inside torch's wheel"], hint)

    def _requirement(self, wanted: Wanted, variant: Variant) -> str | None:
        stack = self._ground.stack
        text = (
            stack.requirement_of(wanted.name) if variant.from_stack and stack else variant.package
        )
        if not text:
            return None
        requirement: Requirement = for_archs(text, self._request.archs)
        requirement.specifier &= wanted.versions
        return str(requirement)

    def _reasons(
        self,
        recipe: Recipe,
        variant: Variant,
        named: bool,
        cause: str,
        passed_over: list[str],
    ) -> list[str]:
        asked, stack = self._asked.get(recipe.name), self._ground.stack
        reasons = [cause if not asked else "asked for" if named else "installed earlier"]
        if variant.from_stack and stack and recipe.name in stack.bundled:
            reasons.append("it comes with torch")
        if variant.summary:
            reasons.append(variant.summary)
        if not (asked and asked.variant):
            reasons += [f"not {reason}" for reason in passed_over if variant.name]
        if not recipe.bundled:
            reasons.append(f"recipe from {recipe.folder}")
        return reasons
