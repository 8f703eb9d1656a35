"""Embeds recipes and the stack in a lock, so that it outlives the gfxsmith that made it."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from gfxsmith.base.files import json_digest, publishing, recipe_files, remove, tree_digests
from gfxsmith.base.urls import without_literal_secrets
from gfxsmith.catalog.recipe import Recipe
from gfxsmith.catalog.stack import Stack
from gfxsmith.lockfile.schema import LockedRecipe

IN_BUNDLE = "recipes"


def embedded_recipe(recipe: Recipe) -> LockedRecipe:
    """Embed all files of a shipped recipe; of the user's, those it names, but not its source."""
    files = {}
    for name in (
        recipe_files(recipe.folder) if recipe.bundled else sorted(set(_named_files(recipe)))
    ):
        try:
            text = (recipe.folder / name).read_bytes().decode()
        except (OSError, ValueError):  # then the recipe's own directory is needed for a build
            continue
        files[name] = text if recipe.bundled else without_literal_secrets(text)
    return LockedRecipe(own=not recipe.bundled, files=files)


def embedded_stack(stack: Stack) -> Stack:
    """Return the stack without the secrets in its URLs."""
    places = {key: getattr(stack, key) for key in ("index", "tarball", "toolchain_index")}
    return stack.model_copy(update={k: without_literal_secrets(v) for k, v in places.items() if v})


def is_embedded_unchanged(locked: LockedRecipe, recipe: Recipe) -> bool:
    return recipe.bundled and embedded_recipe(recipe) == locked


def unpack_recipe(name: str, locked: LockedRecipe, bundle: Path | None, store: Path) -> Path:
    """Write an embedded recipe to a directory. A bundle may have its source too."""
    whole = bundle / IN_BUNDLE / name if bundle and locked.own else None
    whole = whole if whole and whole.is_dir() else None
    directory = store / json_digest([dict(locked.files), whole and tree_digests(whole)])[:32] / name
    if not directory.is_dir():
        with publishing(directory) as pending:
            if whole:
                shutil.copytree(whole, pending, copy_function=shutil.copy)
                for path in (pending, *pending.rglob("*")):  # the bundle may be read-only
                    path.chmod(path.stat().st_mode | 0o200)
            for inside, text in locked.files.items():
                (pending / inside).parent.mkdir(parents=True, exist_ok=True)
                (pending / inside).write_bytes(text.encode())
    return directory


def add_to_bundle(recipe: Recipe, bundle: Path) -> None:
    """Copy the user's recipe, with its source, for a machine that must build it."""
    remove(place := bundle / IN_BUNDLE / recipe.name)
    named = embedded_recipe(recipe).files
    with publishing(place) as pending:
        pending.mkdir()
        for name in recipe_files(recipe.folder):
            if name not in named and not (recipe.folder / name).is_relative_to(bundle):
                (pending / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(recipe.folder / name, pending / name)


def _named_files(recipe: Recipe) -> Iterator[str]:
    yield from ("recipe.toml", "system.toml")
    for variant in recipe.variants:
        yield from filter(None, (variant.checks.script, variant.build.hook))
        yield from variant.source.patches if variant.source else ()
