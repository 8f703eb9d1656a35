"""Reads one recipe folder."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from gfxsmith.errors import UsageError, did_you_mean
from gfxsmith.files import tree_digests
from gfxsmith.model.archinfo import FEATURE_NAMES
from gfxsmith.model.archtable import ArchTable
from gfxsmith.model.recipe import Heading, Recipe, Variant
from gfxsmith.model.schema import PLACEHOLDER
from gfxsmith.tomlfile import checked, read_toml

RECIPE_FILE = "recipe.toml"
_HEADING_KEYS = {field.alias or name for name, field in Heading.model_fields.items()}


def read_recipe(folder: Path, archs: ArchTable, *, bundled: bool = False) -> Recipe:
    path = folder / RECIPE_FILE
    data = read_toml(path)
    heading = checked(Heading, {key: data.pop(key) for key in _HEADING_KEYS & set(data)}, path)
    tables = data.pop("variant", None) or [{}]
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise UsageError(f"{path}: variant is not a list of tables", hint="write [[variant]]")
    data.setdefault("distribution", heading.name)
    variants = []
    for number, table in enumerate(tables, 1):
        origin = f"{path}, variant {table.get('name', number)}" if table else str(path)
        variant = checked(Variant, _merged(data, table), origin)
        _check_names(variant, archs, origin)
        _check_files(variant, folder, origin)
        variants.append(variant)
    return Recipe(heading, tuple(variants), folder, bundled)


def build_inputs(recipe: Recipe, variant: Variant) -> dict[str, object]:
    """All that the recipe puts into a wheel. Its checks, help and estimates stay out."""
    files = tree_digests(recipe.folder)
    for name in (RECIPE_FILE, variant.checks.script or ""):
        files.pop(name, None)
    return {
        "name": recipe.name,
        "files": files,
        **variant.model_dump(mode="json", include={"version", "source"}, exclude_defaults=True),
        "variant": variant.name,
        "build": variant.build.model_dump(
            mode="json", exclude={"job_memory_gb"}, exclude_defaults=True
        ),
    }


def _merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Tables merge by key; other values are replaced."""
    return base | {
        key: _merged(base[key], value)
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in over.items()
    }


def _check_names(variant: Variant, archs: ArchTable, origin: str) -> None:
    def check(kind: str, names: Iterable[str], known: Collection[str]) -> None:
        for name in names:
            if name not in known:
                choices = f"choose from {', '.join(sorted(known))}"
                hint = did_you_mean(name, known, otherwise=choices)
                raise UsageError(f"{origin}: there is no {kind} {name!r}", hint=hint)

    for when in (variant.when, *(rewrite.when for rewrite in variant.build.rewrite)):
        check("family", when.family, archs.families)
        check("feature", when.features, FEATURE_NAMES)
    used = PLACEHOLDER.findall(" ".join([*variant.build.env.values(), *variant.run.env.values()]))
    check("option", (n.partition(".")[2] for n in used if "." in n), variant.options)


def _check_files(variant: Variant, folder: Path, origin: str) -> None:
    source = variant.source
    names = [variant.build.hook, *((source.path, *source.patches) if source else ())]
    for name in filter(None, names):
        path = (folder / name).resolve()
        if not (path.exists() and path.is_relative_to(folder.resolve())):
            raise UsageError(
                f"{origin}: {name} is not in the recipe's folder",
                hint="name files by their path from recipe.toml",
            )
