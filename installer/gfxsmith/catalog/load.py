"""Gathers the shipped recipes and stacks, and the user's own."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from gfxsmith.catalog.archs import load_archs
from gfxsmith.catalog.lazy import LazyRecipes
from gfxsmith.catalog.recipes import RECIPE_FILE, read_recipe
from gfxsmith.errors import UsageError
from gfxsmith.model.catalog import Catalog
from gfxsmith.model.recipe import Recipe
from gfxsmith.model.schema import Name, Specifier, Table
from gfxsmith.model.stack import Publisher, Stack
from gfxsmith.tomlfile import checked, read_toml

STACKS_FILE = "stacks.toml"
_PACKAGE = Path(__file__).parents[1]
# A wheel has the recipes inside the package. An editable install reads those of the checkout.
BUNDLED = next(p for p in (_PACKAGE / "_recipes", _PACKAGE.parents[1] / "recipes") if p.is_dir())


class StacksFile(Table):
    format: Literal[1] = Field(default=1, alias="schema")
    stacks: Mapping[Name, Stack] = Field(default_factory=dict)
    publishers: tuple[Publisher, ...] = ()
    companions: Mapping[Name, Mapping[str, Specifier]] = Field(default_factory=dict)


def load_catalog(
    folders: Sequence[Path] = (), stacks: Mapping[str, Stack] | None = None
) -> Catalog:
    """Earlier folders win over later ones and the shipped. The user's stacks are tried first."""
    archs = load_archs()
    own: dict[str, Recipe] = {}
    for path in (
        path for folder in folders if folder != BUNDLED for path in recipe_folders(folder)
    ):
        recipe = read_recipe(path, archs)
        own.setdefault(recipe.name, recipe)
    shipped = {path.name: path for path in recipe_folders(BUNDLED)}
    found_stacks = dict(stacks or {})
    paths = filter(Path.is_file, (folder / STACKS_FILE for folder in (*folders, BUNDLED)))
    files = [checked(StacksFile, read_toml(path), path) for path in paths]
    for name, stack in (pair for file in files for pair in file.stacks.items()):
        found_stacks.setdefault(name, stack)
    named = {name: stack.model_copy(update={"name": name}) for name, stack in found_stacks.items()}
    publishers = tuple(publisher for file in files for publisher in file.publishers)
    companions = {name: row for file in files[::-1] for name, row in file.companions.items()}
    return Catalog(LazyRecipes(own, shipped, archs), named, archs, publishers, companions)


def recipe_folders(folder: Path) -> Iterator[Path]:
    files = [*folder.glob(RECIPE_FILE), *sorted(folder.glob(f"*/{RECIPE_FILE}"))]
    if not files and not any((folder / name).is_file() for name in (STACKS_FILE, "system.toml")):
        raise UsageError(
            f"there is no recipe in {folder}",
            hint=f"name a folder that holds {RECIPE_FILE}, or whose subfolders do",
        )
    return (path.parent for path in files)
