"""Finds, opens and locks the environment that the settings name."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from gfxsmith.base.errors import UsageError
from gfxsmith.base.events import Note, Sink, discard
from gfxsmith.builder.workspace import explaining_full_disk
from gfxsmith.config.settings import Settings
from gfxsmith.environment import external, managed
from gfxsmith.environment.environment import Environment, ExternalEnvironment, ManagedEnvironment
from gfxsmith.environment.record import read_record
from gfxsmith.packages.interpreter import inspect_python, python_in, read_venv


def find_environment(settings: Settings) -> Environment:
    """Return the environment of --into, or else the managed one, which need not exist."""
    if not settings.into:
        managed.check_is_free(settings.env)
        return _managed(settings.env, settings)
    return _existing(settings.into, settings)


def open_environment(settings: Settings, emit: Sink = discard) -> Environment:
    """Open an existing environment for a command that changes nothing. --env may name any."""
    is_ours = managed.is_managed(settings.env) and managed.current(settings.env)
    is_named = settings.env_was_named and (settings.env / "bin/python").exists()
    if settings.into or is_ours or is_named:
        return _open_after_recovery(settings.into or settings.env, settings, emit)
    if not settings.env_was_named and (active := active_environment(settings)):
        emit(Note(f"gfxsmith has made no environment here; using the active one, {active}"))
        return _open_after_recovery(active, settings, emit)
    environment = _managed(settings.env, settings)
    # `python` raises an error if the environment has not been made.
    return replace(environment, interpreter=environment.python)


def open_for_use(settings: Settings, emit: Sink, *, trusting: bool) -> Environment:
    """Open an environment, and repair it first if it was moved or copied.

    The caller is `trusting` if it is going to run the environment's programs.
    """
    environment = open_environment(settings, emit)
    if not (environment.managed and managed.needs_repair(environment.path, trusting=trusting)):
        return environment
    try:
        with managed.holding_lock(environment.path, emit, settings.limits.deadline):
            managed.repair(environment.path, trusting=trusting)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSPC, errno.EDQUOT):
            raise
    return _managed(environment.path, settings)


def refuse_a_colon(environment: Path) -> None:
    if os.pathsep in str(environment):
        raise UsageError(
            f"{environment} cannot be put on the PATH, as it has a colon in it",
            hint="rename that directory, or give --env a path without one",
        )


def active_environment(settings: Settings) -> Path | None:
    """Return the venv or conda environment that the shell has activated."""
    named = settings.environ.get("VIRTUAL_ENV") or settings.environ.get("CONDA_PREFIX")
    return Path(named) if named else None


def _open_after_recovery(path: Path, settings: Settings, emit: Sink) -> Environment:
    """Open an environment, after waiting for a running install or undoing a killed one."""
    environment = _existing(path, settings)
    was_undone = not environment.managed and external.wait_or_recover(
        environment.python, emit, settings.limits.deadline
    )
    return _existing(path, settings) if was_undone else environment


def _existing(path: Path, settings: Settings) -> Environment:
    if managed.is_managed(path):
        return _managed(path, settings)
    python = python_in(path)
    if root := managed.root_of(python.parent.parent):
        return _managed(root, settings)
    interpreter = inspect_python(python, settings.environ)
    prefix = interpreter.prefix
    return ExternalEnvironment(prefix, settings.environ, interpreter, read_record(prefix))


def _managed(root: Path, settings: Settings) -> Environment:
    environ = {k: v for k, v in settings.environ.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
    if not (directory := managed.current(root)):
        return ManagedEnvironment(root, environ)
    if not (directory / "bin/python").exists():
        raise UsageError(
            f"the Python that {root} was made with is gone",
            hint=f"install {(directory / 'bin/python').resolve()} again, or use a new --env",
        )
    return ManagedEnvironment(root, environ, read_venv(directory), read_record(directory))


@contextmanager
def changing(settings: Settings, emit: Sink, environment: Environment) -> Iterator[Environment]:
    """Hold the environment's lock, and yield the environment as it is then."""
    with (
        explaining_full_disk(environment.path, settings.cache_dir),
        environment.locked(emit, settings.limits.deadline),
    ):
        yield find_environment(settings)
