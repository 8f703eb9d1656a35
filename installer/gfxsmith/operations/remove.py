"""Takes components out of an environment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gfxsmith.base.errors import UsageError
from gfxsmith.base.events import Note, Sink, discard
from gfxsmith.catalog.catalog import Catalog
from gfxsmith.config.load import MANIFEST
from gfxsmith.config.settings import Settings
from gfxsmith.environment import discarding, managed, torch_guard
from gfxsmith.environment.environment import (
    Environment,
    bare_name,
    find_environment,
    installed_components,
    installed_name,
)
from gfxsmith.environment.record import RECORD_FILE, record_text
from gfxsmith.operations.activate import remove_from_startup, shells_activating
from gfxsmith.operations.catalog import catalog
from gfxsmith.operations.install import changing, transaction, write_start_up_files
from gfxsmith.operations.removal import Removal, apply_removal, removal_of
from gfxsmith.operations.services import Services
from gfxsmith.packages.interpreter import inspect_python


def remove(
    texts: Sequence[str], settings: Settings, emit: Sink = discard, *, dry_run: bool = False
) -> tuple[Environment, Removal]:
    """As a new generation, or under a journal: if it fails, the environment is as it was."""
    target = find_environment(settings)
    removal, known = _decided(texts, target, settings)
    if dry_run:
        return target, removal
    with changing(settings, emit, target) as target:
        removal, known = _decided(texts, target, settings)
        assert target.record is not None
        with transaction(target, Services(settings, emit).uv, settings, emit) as staging:
            python = inspect_python(staging.python, target.environ)
            python, record = apply_removal(
                removal, staging, python, target.record, known, target.environ
            )
            write_start_up_files(staging, python, record)
            stack = known.stacks.get(record.stack or "")
            torch_guard.write(staging, python, torch_guard.pins_for(python, stack, record, known))
            staging.write(python.prefix / RECORD_FILE, record_text(record))
    gone = {each.name for each in removal.leaving}
    for text in settings.components:
        if (recipe := known.recipes.named(bare_name(text))) and recipe.name in gone:
            emit(Note(f"{MANIFEST} still lists {text}, so the next install brings it back."))
    return target, removal


def _decided(
    texts: Sequence[str], target: Environment, settings: Settings
) -> tuple[Removal, Catalog]:
    known = catalog(settings, target.record)
    held = installed_components(target, known)
    names = list(dict.fromkeys(installed_name(text, target, known) for text in texts))
    return removal_of(names, held, target), known


# Removes a whole environment.


@dataclass(frozen=True, slots=True)
class EnvironmentRemoval:
    """`kept` is what gfxsmith did not make there, and `startup` the files that activate it."""

    path: Path
    kept: tuple[Path, ...]
    startup: Mapping[str, Path]


def plan_environment_removal(settings: Settings) -> EnvironmentRemoval:
    """It runs nothing in the environment, so a broken one can be removed too."""
    root = settings.into or settings.env
    if not root.exists():
        raise UsageError(f"there is no environment at {root}", hint="name one with --env")
    if not managed.is_managed(root):
        raise UsageError(
            f"{root} is not an environment that gfxsmith made, so it is left alone",
            hint="to take components out of your own, name them: remove COMPONENT --into PATH",
        )
    return EnvironmentRemoval(
        root, tuple(discarding.others_in(root)), shells_activating(root, settings)
    )


def remove_environment(
    environment: EnvironmentRemoval, settings: Settings, emit: Sink = discard
) -> None:
    """The caller has the user's consent. The caches stay."""
    discarding.discard_environment(environment.path, emit, settings.limits.deadline)
    for shell in environment.startup:
        remove_from_startup(settings, shell)
