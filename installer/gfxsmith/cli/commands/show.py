"""gfxsmith show"""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated

import typer

from gfxsmith.base.text import format_duration, format_size
from gfxsmith.catalog.tried import LEVELS
from gfxsmith.cli.options import Call, command
from gfxsmith.cli.text import paint, table, wrapped

if TYPE_CHECKING:
    from gfxsmith.catalog.recipe import Recipe, Variant


_KEYS = {
    *("name", "summary", "version", "needs", "wants", "conflicts", "when", "by_name", "tried"),
    *("source", "package", "options", "size_mb", "releases"),
}
_RELEASES_NAMED = 6


@command("recipes")
def main(
    call: Call, component: Annotated[str, typer.Argument(metavar="COMPONENT", help="Its name.")]
) -> None:
    """Show one component, with its variants and options."""
    from gfxsmith.operations.catalog import catalog

    known = catalog(call.settings)
    wanted = known.wanted(component)
    recipe = known.recipes[wanted.name]
    variants = [variant for variant in recipe.variants if wanted.variant in (None, variant.name)]
    document = recipe.heading.model_dump(mode="json", exclude={"format"})
    document["conflicts"] = conflicts = known.conflicts_of(recipe)
    document["variants"] = [
        variant.model_dump(mode="json", include=_KEYS)
        | {"system": {"build": variant.build.system, "run": variant.run.system}}
        for variant in variants
    ]
    call.output.result(document, _lines(recipe, variants, conflicts))


def _lines(
    recipe: "Recipe", variants: "list[Variant]", conflicts: Mapping[str, str]
) -> Iterator[str]:
    from gfxsmith.catalog.recipe import option_text

    heading = recipe.heading
    yield wrapped(heading.summary, lead=paint(recipe.name, bold=True) + "  ")
    facts = {
        "home": heading.homepage,
        "licence": heading.license,
        "aliases": ", ".join(heading.aliases),
        "conflicts": "\n".join(f"{name}: {reason}" for name, reason in conflicts.items()),
    }
    each = [[row for row in _facts(variant) if row[1]] for variant in variants]
    shared = [row for row in each[0] if all(row in rows for rows in each)]
    yield from table([*(row for row in facts.items() if row[1]), *shared])
    for variant, rows in zip(variants, each, strict=True):
        title = f"{recipe.name}[{variant.name}]" if variant.name else recipe.name
        if own := [row for row in rows if row not in shared]:
            yield from ["", paint(title, bold=True), *table(own)]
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
    yield "what", variant.summary
    yield "version", variant.version or ""
    yield "releases", _releases(variant)
    yield "from", _origin(variant)
    yield "needs", ", ".join(variant.needs)
    yield "wants", f"{', '.join(variant.wants)} (each where it fits)" if variant.wants else ""
    uses = (("to build", variant.build.system), ("to run", variant.run.system))
    yield "system", "\n".join(f"{use}: {', '.join(names)}" for use, names in uses if names)
    for key, value in variant.when.model_dump().items():
        if isinstance(value, str):  # the lower bound first
            yield key, ",".join(sorted(value.split(","), reverse=True))
        else:
            yield key.replace("_", " "), " ".join(value)
    yield "chosen", "only when it is asked for by name" if variant.by_name else ""
    yield "build", _build(variant)
    yield "size", format_size(variant.size_mb * 2**20) if variant.size_mb else ""
    yield "tried", ": ".join(LEVELS[variant.tried])
    yield "evidence", variant.evidence


def _releases(variant: "Variant") -> str:
    from packaging.version import Version

    versions = sorted({release.version for release in variant.releases}, key=Version)
    if len(versions) > _RELEASES_NAMED:
        return f"{len(versions)} others, from {versions[0]} to {versions[-1]} (--json lists them)"
    return ", ".join(versions)


def _origin(variant: "Variant") -> str:
    if not (source := variant.source):
        return variant.package or ("the stack" if variant.from_stack else "")
    places = (source.sdist and f"the sdist of {source.sdist}", source.url)
    git = source.git and f"{source.git} at {source.commit or source.ref}"
    return next(filter(None, (*places, git)), "the recipe's own directory")


def _build(variant: "Variant") -> str:
    from gfxsmith.planner.plan import estimate

    if not (cost := estimate(variant, variant.defaults, 1)):
        return ""
    return f"about {format_duration(cost.cpu_s)} of CPU time for one arch, with the default options"
