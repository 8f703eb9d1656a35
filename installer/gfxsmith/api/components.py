"""Which of the catalog's components an environment has, as validation needs to know them."""

import glob
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from gfxsmith.api.target import Target
from gfxsmith.events import Caution, Note, Sink
from gfxsmith.install import companions
from gfxsmith.model.catalog import SMOKE, Catalog
from gfxsmith.model.interpreter import Interpreter
from gfxsmith.model.recipe import Recipe, Variant
from gfxsmith.model.record import Installed
from gfxsmith.model.subject import Component


def components_in(
    target: Target,
    catalog: Catalog,
    archs: Sequence[str],
    emit: Sink,
    *,
    recorded_only: bool = False,
) -> Iterator[Component]:
    """Those that are recorded, and any others that the environment turns out to have."""
    recorded = target.record.components if target.record else {}
    for name in (name for name in catalog.recipes if name != SMOKE):
        component = None
        if name in recorded:
            component = _recorded(catalog.recipes[name], recorded[name], target.python)
        elif not recorded_only:
            component = _found(catalog.recipes[name], target.python, emit)
        if component:
            recipe, python = catalog.recipes[name], target.python
            harmful = (
                f for v in recipe.variants for f in companions.harmful_files(v, python, archs)
            )
            misfit = next((f"{path.name} breaks it" for path in harmful), "")
            misfit = companions.misfit(recipe, python) or misfit
            yield replace(component, misfit=misfit, fix=_fix(name, target, catalog))


def _fix(name: str, target: Target, catalog: Catalog) -> str:
    """--into replaces a torch that is not for ROCm only if a stack is named."""
    command, torch = f"gfxsmith install {name} {target.flag}", target.python.torch
    if target.managed or not torch or torch.hip:
        return command
    stack = target.record and target.record.stack
    return f"{command} --stack {stack if stack in catalog.stacks else next(iter(catalog.stacks))}"


def without_recipes(target: Target, catalog: Catalog, emit: Sink) -> dict[str, str]:
    """Give the reason for each recorded component that cannot be checked."""
    names = (
        sorted(target.record.components.keys() - catalog.recipes.keys()) if target.record else []
    )
    why = "its recipe is gone; name its folder with --recipes"
    for name in names:
        emit(Caution(f"{name} is not checked: {why}"))
    return dict.fromkeys(names, why)


def _recorded(recipe: Recipe, kept: Installed, python: Interpreter) -> Component | None:
    """It is checked even if it is gone, or is no longer a ROCm build."""
    indexed = recipe.variants[kept.variant_index : kept.variant_index + 1]
    named = (each for each in (*indexed, *recipe.variants) if each.name == kept.variant)
    variant = next(named, None) or _likeliest(recipe.variants, python)
    found = python.find(variant.distributions)
    if found and found.version != kept.version:  # somebody has replaced it
        return _component(recipe, _likeliest(recipe.variants, python), None, python)
    if found or kept.distribution or not variant.has_files:
        return _component(recipe, variant, kept, python)
    return None  # it comes inside another's wheel


def _found(recipe: Recipe, python: Interpreter, emit: Sink) -> Component | None:
    """A name is not enough where a CPU or CUDA build, or another project, has the same one."""
    named = [each for each in recipe.variants if python.find(each.distributions)]
    ours = [each for each in named if _is_recognised(each, python)]
    if ours:
        return _component(recipe, _likeliest(ours, python), None, python)
    if stranger := python.find(each.distribution for each in named if each.checks.found_by):
        emit(Note(f"{stranger.name} {stranger.version} is not checked: it is no known ROCm build."))
    return None


def _is_recognised(variant: Variant, python: Interpreter) -> bool:
    marks = variant.checks.found_by
    return marks is None or (bool(marks) and _are_there([*marks, *variant.checks.code], python))


def _likeliest(variants: Iterable[Variant], python: Interpreter) -> Variant:
    """The first that is installed with all its compiled files."""

    def fit(variant: Variant) -> tuple[bool, bool]:
        return bool(python.find(variant.distributions)), _are_there(variant.checks.code, python)

    return max(variants, key=fit)


def _are_there(patterns: Iterable[str], python: Interpreter) -> bool:
    return all(
        any(glob.glob(pattern, root_dir=folder, recursive=True) for folder in python.site)  # noqa: PTH207
        for pattern in patterns
    )


def _component(
    recipe: Recipe, variant: Variant, kept: Installed | None, python: Interpreter
) -> Component:
    found = python.find(variant.distributions)
    return Component(
        name=recipe.name,
        variant=variant.name,
        distribution=found.name if found else next(iter(variant.distributions), None),
        options=kept.options if kept else {},
        checks=variant.checks,
        folder=recipe.folder,
        built=bool(kept and variant.source),
        seen_simulated=variant.tried in ("simulated", "gpu"),
    )
