"""gfxsmith show"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from gfxsmith.cli.options import Call, command
from gfxsmith.cli.text import paint, table, wrapped

if TYPE_CHECKING:
    from gfxsmith.model.recipe import Recipe, Variant

_TRIED = {
    "untried": "untried",
    "resolved": "resolved; its real packages have not been installed",
    "installed": "installed; not run on a GPU",
    "compiled": "compiled; not run on a GPU",
    "gpu": "ran on a GPU",
}
_KEYS = {"name", "summary", "version", "needs", "when", "by_name", "tried", "source", "options"}


@command("recipes")
def main(
    call: Call, component: Annotated[str, typer.Argument(metavar="COMPONENT", help="Its name.")]
) -> None:
    """Show one component, with its variants and options."""
    from gfxsmith.api.catalog import catalog

    known = catalog(call.settings)
    wanted = known.wanted(component)
    recipe = known.recipes[wanted.name]
    variants = [variant for variant in recipe.variants if wanted.variant in (None, variant.name)]
    document = recipe.heading.model_dump(mode="json", exclude={"format"})
    document["variants"] = [variant.model_dump(mode="json", include=_KEYS) for variant in variants]
    call.output.result(document, _lines(recipe, variants))


def _lines(recipe: "Recipe", variants: "list[Variant]") -> Iterator[str]:
    from gfxsmith.model.template import option_text

    heading = recipe.heading
    yield wrapped(heading.summary, lead=paint(recipe.name, bold=True) + "  ")
    facts = {
        "home": heading.homepage,
        "licence": heading.license,
        "aliases": ", ".join(heading.aliases),
    }
    yield from table([row for row in facts.items() if row[1]])
    for variant in variants:
        title = f"{recipe.name}[{variant.name}]" if variant.name else recipe.name
        yield from ["", paint(title, bold=True), *table([r for r in _facts(variant) if r[1]])]
    options = {name: option for variant in variants for name, option in variant.options.items()}
    if options:
        yield from ["", paint("Options", bold=True) + f" (--set {recipe.name}.OPTION=VALUE)"]
        yield from table(
            [
                (
                    f"{name}={option_text(option.default)}",
                    option.help + (f" ({option_text(option.choices)})" if option.choices else ""),
                )
                for name, option in options.items()
            ]
        )


def _facts(variant: "Variant") -> Iterator[tuple[str, str]]:
    source = variant.source
    origin = variant.package or "the stack"
    if source:
        places = (source.sdist and f"the sdist of {source.sdist}", source.url)
        git = source.git and f"{source.git} at {source.commit}"
        origin = next(filter(None, (*places, git)), "the recipe's own folder")
    yield "what", variant.summary
    yield "version", variant.version or ""
    yield "from", origin
    yield "needs", ", ".join(variant.needs)
    for key, value in variant.when.model_dump().items():
        yield key, value if isinstance(value, str) else ", ".join(value)
    yield "chosen", "only when it is asked for by name" if variant.by_name else ""
    yield "tried", _TRIED[variant.tried]
