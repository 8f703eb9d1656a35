"""gfxsmith list"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from gfxsmith.catalog.tried import LEVELS, is_profile, levels_of
from gfxsmith.cli.options import Call, command
from gfxsmith.cli.text import paint, table

if TYPE_CHECKING:
    from gfxsmith.catalog.catalog import Catalog
    from gfxsmith.catalog.recipe import Recipe
    from gfxsmith.catalog.stack import Stack


@command("recipes")
def main(call: Call) -> None:
    """List the components and the stacks."""
    from gfxsmith.operations.catalog import catalog

    known = catalog(call.settings)
    stacks = [
        {
            "name": name,
            "rocm": s.rocm,
            "torch": s.version_of("torch"),
            "compiler": bool(s.toolchain),
            "by_version": s.by_version,
        }
        for name, s in known.stacks.items()
    ]
    components = list(map(_component, known.recipes.values()))
    call.output.result({"components": components, "stacks": stacks}, _lines(known))


def _component(recipe: "Recipe") -> dict[str, Any]:
    return {
        "name": recipe.name,
        "summary": recipe.heading.summary,
        "variants": list(recipe.variant_names),
        "profile": is_profile(recipe),
        "tried": levels_of(recipe.variants)[0],
        "tried_by_variant": [{"name": v.name, "tried": v.tried} for v in recipe.variants],
    }


def _lines(known: "Catalog") -> Iterator[str]:
    recipes = sorted(known.recipes.values(), key=is_profile)
    rows = list(table([_row(recipe) for recipe in recipes]))
    first_profile = sum(not is_profile(recipe) for recipe in recipes)
    yield from [paint("Components", bold=True), *rows[:first_profile], ""]
    if rows[first_profile:]:
        yield from [paint("Profiles", bold=True), *rows[first_profile:], ""]
    used = levels_of(variant for recipe in recipes for variant in recipe.variants)
    legend = [LEVELS[level] for level in used]
    if any(len(levels_of(recipe.variants)) > 1 for recipe in recipes):
        legend.append(("*", "its best variant; gfxsmith show NAME lists each"))
    yield from [paint("How far each was tried", bold=True), *table(legend), ""]
    yield paint("Stacks", bold=True) + ", in the order that they are tried"
    yield from table(
        [
            (name, f"torch {stack.version_of('torch') or '-'}", _compiler(stack))
            for name, stack in known.stacks.items()
            if not stack.by_version
        ]
    )
    series: dict[tuple[str, str], list[str]] = {}
    for stack in (stack for stack in known.stacks.values() if stack.by_version):
        series.setdefault((stack.series, _compiler(stack)), []).append(stack.torch_release or "-")
    if series:
        yield from ["", paint("More stacks", bold=True) + ", for a version such as torch==2.5.1"]
        yield from table([(name, " ".join(v), compiler) for (name, compiler), v in series.items()])


def _compiler(stack: "Stack") -> str:
    return "includes a compiler" if stack.toolchain else "builds need a system ROCm"


def _row(recipe: "Recipe") -> tuple[str, str, str]:
    best, *lesser = levels_of(recipe.variants)
    variants = f" [{', '.join(recipe.variant_names)}]" if recipe.variant_names else ""
    return recipe.name, LEVELS[best][0] + "*" * bool(lesser), recipe.heading.summary + variants
