"""Removes components, or a whole environment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gfxsmith.base.errors import UsageError
from gfxsmith.base.events import Note, Sink, discard
from gfxsmith.catalog.catalog import Catalog
from gfxsmith.config.load import MANIFEST
from gfxsmith.config.settings import Settings
from gfxsmith.environment import discarding, jupyter, managed, torch_guard
from gfxsmith.environment.environment import (
    ChangeOptions,
    Environment,
    bare_name,
    installed_components,
    installed_name,
)
from gfxsmith.environment.record import RECORD_FILE, record_text
from gfxsmith.operations.activate import remove_from_startup, shells_activating
from gfxsmith.operations.catalog import catalog
from gfxsmith.operations.environments import changing, find_environment
from gfxsmith.operations.record import write_start_up_files
from gfxsmith.operations.removal import Removal, apply_removal, removal_of
from gfxsmith.operations.services import Services
from gfxsmith.packages.interpreter import inspect_python


def remove(
    texts: Sequence[str], settings: Settings, emit: Sink = discard, *, dry_run: bool = False
) -> tuple[Environment, Removal]:
    """Remove components in one transaction. If it fails, the environment is unchanged."""
    environment = find_environment(settings)
    removal, known = _plan_removal(texts, environment, settings)
    if dry_run:
        return environment, removal
    with changing(settings, emit, environment) as environment:
        removal, known = _plan_removal(texts, environment, settings)
        assert environment.record is not None
        with environment.transaction(
            Services(settings, emit).uv,
            emit,
            ChangeOptions(settings.cache_dir, while_in_use=settings.yes),
        ) as transaction:
            python = inspect_python(transaction.python, environment.environ)
            python, record = apply_removal(
                removal, transaction, python, environment.record, known, environment.environ
            )
            write_start_up_files(transaction, python, record)
            stack = known.stacks.get(record.stack or "")
            torch_guard.write(
                transaction, python, torch_guard.pins_for(python, stack, record, known)
            )
            transaction.write(python.prefix / RECORD_FILE, record_text(record))
    gone = {each.name for each in removal.leaving}
    for text in settings.components:
        if (recipe := known.recipes.named(bare_name(text))) and recipe.name in gone:
            emit(Note(f"{MANIFEST} still lists {text}, so the next install brings it back."))
    return environment, removal


def _plan_removal(
    texts: Sequence[str], environment: Environment, settings: Settings
) -> tuple[Removal, Catalog]:
    known = catalog(settings, environment.record)
    installed = installed_components(environment, known)
    names = list(dict.fromkeys(installed_name(text, environment, known) for text in texts))
    return removal_of(names, installed, environment), known


@dataclass(frozen=True, slots=True)
class EnvironmentRemoval:
    """An environment to be deleted.

    `kept` is what gfxsmith did not make there, `startup` the files that activate it, and `kernel`
    its directory in Jupyter's.
    """

    path: Path
    kept: tuple[Path, ...]
    startup: Mapping[str, Path]
    kernel: Path | None = None


def plan_environment_removal(settings: Settings) -> EnvironmentRemoval:
    """Say what would be deleted. Nothing in it is run, so a broken environment can be removed."""
    root = settings.into or settings.env
    if not root.exists():
        raise UsageError(f"there is no environment at {root}", hint="name one with --env")
    if not managed.is_managed(root):
        raise UsageError(
            f"{root} is not an environment that gfxsmith made, so it is left alone",
            hint="to take components out of your own, name them: remove COMPONENT --into PATH",
        )
    return EnvironmentRemoval(
        root,
        tuple(discarding.user_files_in(root)),
        shells_activating(root, settings),
        jupyter.kernel_of(root, settings.environ),
    )


def remove_environment(
    environment: EnvironmentRemoval, settings: Settings, emit: Sink = discard
) -> None:
    """Delete an environment, but not the caches. The caller has the user's consent."""
    discarding.discard_environment(environment.path, emit, settings.limits.deadline)
    for shell in environment.startup:
        remove_from_startup(settings, shell)
    if environment.kernel:
        jupyter.unregister(environment.kernel)
