"""The environment that a command is about."""

import errno
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from gfxsmith.config.settings import Settings
from gfxsmith.errors import UsageError
from gfxsmith.events import Note, Sink, discard
from gfxsmith.install import generation, into
from gfxsmith.install.activation import activation, hiding_mask
from gfxsmith.install.interpreter import look_at, python_in, read_venv
from gfxsmith.install.records import read_record
from gfxsmith.locking import locked
from gfxsmith.model.host import Detection
from gfxsmith.model.interpreter import Interpreter
from gfxsmith.model.record import Record


@dataclass(frozen=True, slots=True)
class Target:
    """`interpreter` is None for a managed environment that has not been made yet.

    `environ` is what its Python starts with, before activation.
    """

    path: Path
    managed: bool
    environ: Mapping[str, str]
    interpreter: Interpreter | None = None
    record: Record | None = None

    @property
    def python(self) -> Interpreter:
        if not self.interpreter:
            raise UsageError(
                f"there is no environment at {self.path}",
                hint="make it with gfxsmith install COMPONENT, or name one with --env or --into",
            )
        return self.interpreter

    @property
    def flag(self) -> str:
        """How a command names it."""
        return f"--{'env' if self.managed else 'into'} {shlex.quote(str(self.path))}"

    @property
    def ours(self) -> Mapping[str, str]:
        """The distributions that gfxsmith put there, with their versions."""
        return self.record.ours if self.record else {}

    def variables(self, detection: Detection, *, pinned: bool = True) -> dict[str, str]:
        """What activation sets. `pinned` names the generation itself, which may not be current."""
        prefix, scripts = self.python.prefix, self.python.scripts
        if self.managed and not pinned:
            prefix, scripts = self.path, self.path / "bin"
        record = self.record
        recorded = {**record.compiler_variables, **record.variables} if record else {}
        mask = hiding_mask(detection, detection.build_for)
        return activation(prefix, scripts, recorded, mask, self.environ)


def find_target(settings: Settings) -> Target:
    """The environment of --into, or else the managed one, which need not exist."""
    if not settings.into:
        generation.check_is_free(settings.env)
        return _managed(settings.env, settings)
    return _existing(settings.into, settings)


def open_target(settings: Settings, emit: Sink = discard) -> Target:
    """For commands that change nothing: it exists, and --env may name any environment."""
    is_ours = generation.is_managed(settings.env) and generation.current(settings.env)
    is_named = settings.env_was_named and (settings.env / "bin/python").exists()
    if settings.into or is_ours or is_named:
        return _settled(settings.into or settings.env, settings, emit)
    if not settings.env_was_named and (active := active_environment(settings)):
        emit(Note(f"gfxsmith has made no environment here; using the active one, {active}"))
        return _settled(active, settings, emit)
    target = _managed(settings.env, settings)
    return replace(target, interpreter=target.python)  # which raises if it has not been made


def open_for_use(settings: Settings, emit: Sink, *, trusting: bool) -> Target:
    """Open an environment, and repair it first if it was moved or copied.

    The caller is `trusting` if it is going to run the environment's programs.
    """
    target = open_target(settings, emit)
    if not (target.managed and generation.needs_repair(target.path, trusting=trusting)):
        return target
    try:
        with locked(
            generation.claim(target.path), str(target.path), emit, settings.limits.deadline
        ):
            generation.repair(target.path, trusting=trusting)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSPC, errno.EDQUOT):
            raise
    return _managed(target.path, settings)


def refuse_a_colon(environment: Path) -> None:
    if os.pathsep in str(environment):
        raise UsageError(
            f"{environment} cannot be put on the PATH, as it has a colon in it",
            hint="rename that directory, or give --env a path without one",
        )


def active_environment(settings: Settings) -> Path | None:
    named = settings.environ.get("VIRTUAL_ENV") or settings.environ.get("CONDA_PREFIX")
    return Path(named) if named else None


def _settled(path: Path, settings: Settings, emit: Sink) -> Target:
    """Never half way through an install that was killed."""
    target = _existing(path, settings)
    was_undone = not target.managed and into.settle(target.python, emit, settings.limits.deadline)
    return _existing(path, settings) if was_undone else target


def _existing(path: Path, settings: Settings) -> Target:
    if generation.is_managed(path):
        return _managed(path, settings)
    python = python_in(path)
    if root := generation.root_of(python.parent.parent):
        return _managed(root, settings)
    interpreter = look_at(python, settings.environ)
    prefix = interpreter.prefix
    return Target(prefix, False, settings.environ, interpreter, read_record(prefix))


def _managed(root: Path, settings: Settings) -> Target:
    environ = {k: v for k, v in settings.environ.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
    if not (folder := generation.current(root)):
        return Target(root, True, environ)
    if not (folder / "bin/python").exists():
        raise UsageError(
            f"the Python that {root} was made with is gone",
            hint=f"install {(folder / 'bin/python').resolve()} again, or use a new --env",
        )
    return Target(root, True, environ, read_venv(folder), read_record(folder))
