"""Reads and writes the lock files and bundles, with the recipes and the stack that they embed."""

import shutil
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from gfxsmith.base.errors import ResolveError, UsageError
from gfxsmith.base.files import json_digest, publishing, recipe_files, remove, tree_digests
from gfxsmith.base.toml import read_toml, validate_toml
from gfxsmith.base.urls import without_literal_secrets
from gfxsmith.catalog.recipe import Recipe
from gfxsmith.catalog.stack import Stack
from gfxsmith.lockfile.schema import Lock, LockedRecipe, Locks
from gfxsmith.packages.pylock import pylock_of
from gfxsmith.sources.directory import copy_source

LOCK, PYLOCK = "gfxsmith.lock", "pylock.toml"
MAX_LOCK_BYTES = 8 * 2**20
_HEADING = "# Written by gfxsmith lock. Commit it, and do not edit it.\n"
_RELOCK_HINT = f"take both files from one commit, or delete {LOCK} and run gfxsmith lock"
# Marks a bundle. Its name has the layout's version.
MARKER = ".gfxsmith-bundle-1"
IN_BUNDLE = "recipes"


def has_locks(directory: Path) -> bool:
    return (directory / LOCK).exists()


def _read_lock(directory: Path) -> Lock:
    path = directory / LOCK
    if not path.exists():
        raise UsageError(f"there is no {LOCK} in {directory}", hint="write it with gfxsmith lock")
    try:
        data = read_toml(path, MAX_LOCK_BYTES)
        if not (isinstance(data.get("schema"), int) and data["schema"] > 1):
            return validate_toml(Lock, data, path)
    except UsageError as error:
        raise UsageError(error.message, hint=_RELOCK_HINT) from error
    raise UsageError(f"{path} is of format {data['schema']}", hint="use a newer gfxsmith")


def read_locks(directory: Path) -> Locks:
    """Read both lock files, and check that they were written together."""
    lock = _read_lock(directory)
    pins = _read_pylock(directory).get("packages", [])
    if _digest(pins) != lock.pylock:
        problem = (
            "is not the one" if (directory / PYLOCK).exists() else "is missing: it must be the one"
        )
        raise ResolveError(
            f"{directory / PYLOCK} {problem} that was written with {LOCK}",
            hint="take both files from one commit, or run gfxsmith lock",
        )
    return Locks(lock, tuple(pins))


def read_earlier(directory: Path) -> Locks | None:
    """Read the locks that a new lock starts from. A pylock.toml that does not match is ignored."""
    if not has_locks(directory):
        return None
    lock, pins = _read_lock(directory), _read_pylock(directory).get("packages", [])
    return Locks(lock, tuple(pins) if _digest(pins) == lock.pylock else ())


def _read_pylock(directory: Path) -> dict[str, Any]:
    path = directory / PYLOCK
    try:
        return read_toml(path, MAX_LOCK_BYTES) if path.exists() else {}
    except UsageError as error:
        hint = f"take both files from one commit, or delete {PYLOCK} and run gfxsmith lock"
        raise UsageError(error.message, hint=hint) from error


def refuse_foreign_pylock(directory: Path) -> None:
    """Refuse to overwrite a pylock.toml that another tool wrote."""
    if (maker := _read_pylock(directory).get("created-by", "gfxsmith")) != "gfxsmith":
        raise UsageError(
            f"{directory / PYLOCK} was written by {maker}, and would be lost",
            hint="rename it, for example to pylock.other.toml",
        )


def write_locks(directory: Path, locks: Locks) -> list[Path]:
    """Write both lock files, and return those that changed."""
    lock = locks.lock.model_copy(update={"pylock": _digest(locks.pins)})
    own = lock.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude_none=True)
    for model in own.get("model", ()):  # sets have no order of their own
        model.update({key: sorted(model[key]) for key in ("head-dims", "dtypes")})
    changed = {}
    for name, document in ((PYLOCK, pylock_of(locks.pins, lock.python)), (LOCK, own)):
        path, data = directory / name, (_HEADING + _toml(document)).encode()
        if len(data) > MAX_LOCK_BYTES:
            raise UsageError(f"{name} would be larger than 8 MiB", hint="lock fewer packages")
        if not path.is_file() or path.read_bytes() != data:
            changed[path] = data
    for path, data in changed.items():
        with publishing(path) as pending:
            pending.write_bytes(data)
    return list(changed)


def _toml(document: Mapping[str, object]) -> str:
    """A recipe's files keep their lines, unless they have line ends that TOML would change."""
    text = tomli_w.dumps(document, multiline_strings=True)
    return text if tomllib.loads(text) == document else tomli_w.dumps(document)


def _digest(pins: object) -> str | None:
    """Hash the values, not the bytes, which a checkout with other line endings would change."""
    try:
        return json_digest(pins)
    except TypeError:  # a date, which only another tool writes
        return None


def claim_bundle(directory: Path) -> None:
    """Mark a directory as a bundle. It must be new, empty or a bundle already."""
    is_free = not directory.exists() or (directory.is_dir() and not any(directory.iterdir()))
    if not (is_free or (directory / MARKER).is_file()):
        raise UsageError(f"{directory} exists, and is not a bundle", hint="name a new directory")
    directory.mkdir(parents=True, exist_ok=True)
    (directory / MARKER).touch()


def check_bundle(directory: Path) -> None:
    """Raise a UsageError unless the directory is a complete bundle."""
    if not has_locks(directory):
        raise UsageError(
            f"{directory} is not a bundle, or its download was interrupted",
            hint="make it with gfxsmith fetch --bundle DIR; unpack an archive of one first",
        )


# Embeds recipes and the stack in a lock, so that it outlives the gfxsmith that made it.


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


def add_to_bundle(recipe: Recipe, bundle: Path, environ: Mapping[str, str]) -> None:
    """Copy the user's recipe or directory, with its source, for a machine that must build it."""
    remove(place := bundle / IN_BUNDLE / recipe.name)
    if recipe.extension:
        with publishing(place) as pending:
            copy_source(recipe.folder, pending, environ, whole=True)
        return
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
