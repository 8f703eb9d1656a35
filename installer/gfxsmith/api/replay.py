"""Makes again the request that a lock was made from.

There is one rule: the lock's word holds for what no flag, variable or gfxsmith.toml names.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gfxsmith.api.catalog import catalog
from gfxsmith.api.detect import archs_for
from gfxsmith.api.request import make_request
from gfxsmith.api.target import Target
from gfxsmith.config.load import MANIFEST
from gfxsmith.config.settings import Settings
from gfxsmith.events import Sink
from gfxsmith.locks import bundles
from gfxsmith.locks.files import has_locks, read_locks
from gfxsmith.model.catalog import Catalog
from gfxsmith.model.host import Detection
from gfxsmith.model.lock import Flags, Lock, Locks
from gfxsmith.model.needs import ModelNeeds
from gfxsmith.model.plan import Request
from gfxsmith.model.template import option_text
from gfxsmith.model.words import key_name
from gfxsmith.reqfile import Requirements, read_requirements

Options = dict[str, dict[str, str]]


@dataclass(frozen=True, slots=True)
class Asked:
    """A request as a lock sees it. `flags` is what the next lock is to remember of it."""

    settings: Settings
    catalog: Catalog
    detection: Detection
    request: Request
    requirements: Requirements
    flags: Flags


def locks_for(settings: Settings) -> Locks | None:
    """Under --locked, the project's locks, or else the bundle's."""
    if not settings.locked:
        return None
    if settings.bundle:
        bundles.check(settings.bundle)
        if not has_locks(settings.project):
            return read_locks(settings.bundle)
    return read_locks(settings.project)


def asked_of(
    given: Settings, lock: Lock | None, target: Target, emit: Sink, known: Catalog | None = None
) -> Asked:
    settings, standing_in = remembered(given, lock) if lock else (given, ())
    known = known or catalog(settings, target.record)
    flags = _flags_of(given, lock) if lock else Flags()
    options = _still_options(flags.options, given, known)
    both = {name: {**options.get(name, {}), **table} for name, table in given.options.items()}
    settings = replace(settings, options={**options, **both})
    detection = archs_for(settings, None, emit, installing=True)
    request = make_request(settings, known, target, detection, emit)
    read = (
        replace(model, name=_portable(reference, given.project), doubts=())
        for model, reference in zip(request.models, settings.for_model, strict=True)
    )
    models = sorted({*read, *standing_in}, key=lambda m: (m.name, sorted(m.head_dims)))
    packages = read_requirements(settings.packages, settings.requirements, emit)
    flags = _to_remember(given, settings, flags.model_copy(update={"options": options}), known)
    return Asked(
        settings, known, detection, replace(request, models=tuple(models)), packages, flags
    )


def remembered(given: Settings, lock: Lock) -> tuple[Settings, tuple[ModelNeeds, ...]]:
    """The settings with the lock's word, options aside; and the models of the lock that stand in
    for those which are not on this machine.
    """
    flags = _flags_of(given, lock)
    files = tuple(filter(Path.exists, (given.project / name for name in flags.requirements)))
    training = given.training or (flags.training and "for_model" not in given.typed)
    references = given.for_model
    if flags.for_model and not references:
        references = tuple(str(given.project / model.name) for model in lock.models)
    to_read, standing_in = _models(references, lock.models, training, given.project)
    settings = replace(
        given,
        components=given.components or lock.components,
        packages=lock.packages if _bundle_came_alone(given) else given.packages,
        arch=given.arch or (("default",) if lock.arch_is_default else lock.archs),
        gfx_override=given.gfx_override or lock.gfx_override,
        rocm=(lock.toolchain.rocm or "auto") if given.rocm == "auto" else given.rocm,
        requirements=given.requirements or files,
        for_model=to_read,
        training=training and bool(to_read),
    )
    return settings, standing_in


def _bundle_came_alone(given: Settings) -> bool:
    return bool(given.bundle) and not (given.project / MANIFEST).exists()


def _flags_of(given: Settings, lock: Lock) -> Flags:
    """With no gfxsmith.toml, the lock must also speak for all that the file held."""
    if not _bundle_came_alone(given):
        return lock.flags
    options = {
        step.name: {name: option_text(value) for name, value in step.options.items() if value != ()}
        for step in lock.steps
    }
    training = any(model.training for model in lock.models)
    return Flags(options=options, for_model=True, training=training)


def _models(
    references: Sequence[str], locked: Sequence[ModelNeeds], training: bool, project: Path
) -> tuple[tuple[str, ...], tuple[ModelNeeds, ...]]:
    """The references to read, and the lock's models for the others."""
    names = {text: _portable(text, project) for text in references}
    absent = {name for text, name in names.items() if not (project / text).exists()}
    standing_in = tuple(m for m in locked if m.name in absent and m.training == training)
    covered = {model.name for model in standing_in}
    to_read = (t for t, name in names.items() if (project / t).exists() or name not in covered)
    return tuple(to_read), standing_in


def _still_options(
    options: Mapping[str, Mapping[str, str]], given: Settings, known: Catalog
) -> Options:
    """Those that the recipes still have, and that nothing sets now."""
    named = {(known.recipe(name).name, k) for name, table in given.options.items() for k in table}
    left: Options = {}
    for name in options.keys() & known.recipes.keys():
        offered = {key for variant in known.recipes[name].variants for key in variant.options}
        for key, text in options[name].items():
            if key in offered and (name, key) not in named:
                left.setdefault(name, {})[key] = text
    return left


def _to_remember(given: Settings, settings: Settings, earlier: Flags, known: Catalog) -> Flags:
    typed, project = given.typed, given.project
    options = {name: dict(table) for name, table in earlier.options.items()}
    for name, key, value in typed.get("set", ()):
        options.setdefault(known.recipe(name).name, {})[key_name(key)] = option_text(value)
    files = settings.requirements if "requirements" in typed or not given.requirements else ()
    return Flags(
        options={name: dict(sorted(options[name].items())) for name in sorted(options)},
        requirements=tuple(_portable(p, project) for p in files if p.is_relative_to(project)),
        for_model="for_model" in typed or (earlier.for_model and not given.for_model),
        training="training" in typed or (earlier.training and "for_model" not in typed),
    )


def _portable(reference: str | Path, project: Path) -> str:
    """A path from the project's folder, or a hub name. Of a file elsewhere, only the last part."""
    path = Path(os.path.normpath(project / os.path.expanduser(reference)))  # noqa: PTH111
    return str(path.relative_to(project)) if path.is_relative_to(project) else f".../{path.name}"
