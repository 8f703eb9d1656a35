"""Writes a project's gfxsmith.toml."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import tomlkit

from gfxsmith.api.offers import Offers
from gfxsmith.config.load import MANIFEST
from gfxsmith.config.manifest import read_manifest
from gfxsmith.config.settings import Settings
from gfxsmith.errors import UsageError
from gfxsmith.files import publishing, read_text
from gfxsmith.model.catalog import SMOKE, TORCH
from gfxsmith.model.plan import Plan
from gfxsmith.model.words import key_name
from gfxsmith.tomlfile import assignment, with_plain_spaces


def manifest_path(settings: Settings) -> Path:
    return settings.project / MANIFEST


def usual_components(offers: Offers, settings: Settings) -> list[str]:
    """For a user who names none, and cannot be asked."""
    if settings.components:
        return list(settings.components)
    return [TORCH if offers.usual_stack() else SMOKE]


def write_manifest(
    components: Sequence[str], offers: Offers, settings: Settings, *, change: bool = False
) -> list[str]:
    """Refuses components that could not be installed together. Returns them as it spelt them.

    With `change`, a file that is there gets the new values, and keeps all else that it has.
    """
    path = manifest_path(settings)
    plan = offers.plan(components)
    names = list(dict.fromkeys(str(offers.catalog.wanted(text)) for text in components))
    exists = os.path.lexists(path)
    if exists and not change:
        raise already_there(path)
    given = {"arch": list(plan.build_for), "stack": settings.stack, "python": settings.python}
    values: dict[str, object] = {"components": names}
    values |= {key: value for key, value in given.items() if key in settings.typed}
    listed = read_manifest(path).get("recipes", ()) if exists else ()
    if more := _unlisted_recipes(plan, path.parent, listed):
        values["recipes"] = [*listed, *more]
    text = _changed(read_text(path), values) if exists else _new(values, plan)
    with publishing(path.resolve()) as pending:
        pending.touch()
        if exists:
            shutil.copymode(path, pending)  # its mirrors may have passwords
        pending.write_text(text, encoding="utf-8")
    return names


def already_there(path: Path) -> UsageError:
    return UsageError(
        f"{path} exists, and is left as it is",
        hint="edit it, or add --force to change its components",
    )


def _new(values: Mapping[str, object], plan: Plan) -> str:
    # key: an example, and what holds without the key
    examples = {
        "arch": (plan.build_for, "detected"),
        "stack": (plan.stack and plan.stack.name, "the best that fits"),
        "python": (plan.python, "one that the stack supports"),
    }
    lines = [assignment(key, value) for key, value in {"schema": 1, **values}.items()]
    lines += ["", '# packages = ["transformers>=5"]  # your own, resolved with the stack']
    lines += [
        f"# {assignment(key, example)}  # default: {otherwise}".replace("\n", "\n# ")
        for key, (example, otherwise) in examples.items()
        if example and key not in values
    ]
    return "\n".join(lines) + "\n"


def _changed(text: str, values: Mapping[str, object]) -> str:
    document = tomlkit.parse(with_plain_spaces(text))
    spelt = {key_name(key): key for key in document}
    for key, value in values.items():
        document[spelt.get(key, key)] = value
    return document.as_string()


def _unlisted_recipes(plan: Plan, project: Path, listed: Sequence[str]) -> list[str]:
    known = {(project / os.path.expanduser(text)).resolve() for text in listed}  # noqa: PTH111 - never raises
    return [
        str(folder.relative_to(project) if folder.is_relative_to(project) else folder)
        for folder in (step.recipe.folder for step in plan.steps if not step.recipe.bundled)
        if not known & {folder.resolve(), folder.parent.resolve()}
    ]
