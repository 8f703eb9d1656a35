"""Activates an environment: its variables, `run`, a shell's start-up line, a Jupyter kernel."""

import json
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from gfxsmith.base import proc
from gfxsmith.base.activated import ADDED, SEARCH_PATHS, added_by_activation
from gfxsmith.base.errors import UsageError
from gfxsmith.base.events import Sink, WarningEvent, discard
from gfxsmith.config.settings import Settings
from gfxsmith.environment import activation, jupyter, relocating, torch_guard
from gfxsmith.environment.activation import shell_lines
from gfxsmith.environment.environment import Environment
from gfxsmith.hardware.host import Detection
from gfxsmith.operations import own_builds, repair
from gfxsmith.operations.detect import archs_for
from gfxsmith.operations.environments import open_environment, open_for_use, refuse_a_colon


@dataclass(frozen=True, slots=True)
class Activation:
    """An environment, and the variables that activate it. `unset` are an earlier activation's."""

    environment: Environment
    detection: Detection
    variables: dict[str, str]
    unset: tuple[str, ...] = ()

    def lines(self, shell: str) -> list[str]:
        return list(shell_lines({**dict.fromkeys(self.unset), **self.variables}, shell))


def activate(
    settings: Settings, emit: Sink = discard, *, trusting: bool = False, fetching: bool = False
) -> Activation:
    """Return the variables to set. They name the environment itself, so outlast any install.

    The caller is `trusting` if it is going to run the environment's programs, and then a replaced
    torch is restored. With `fetching`, the stack's compiler is downloaded if there is none.
    """
    environment = open_for_use(settings, emit, trusting=trusting or fetching)
    refuse_a_colon(environment.path)
    if restoring := repair.settings_to_restore(environment, settings, emit, may_install=trusting):
        from gfxsmith.operations.install import install  # slow to import

        install(restoring, emit)
        environment = open_environment(restoring)
    detection = archs_for(settings, environment.record, emit, installing=False)
    environ, basic = settings.environ, environment.variables(detection, pinned=False)
    for_builds = own_builds.variables(environment, detection, settings, emit, fetching=fetching)
    changes: dict[str, str | None] = {name: environ.get(name) for name in _earlier(environ)}
    changes |= basic | _with_build_variables({**environ, **basic}, for_builds)
    so_far = {**environ, "PATH": changes["PATH"] or ""}
    changes |= torch_guard.project_variables(environment.path, settings.project, so_far)
    variables = {name: value for name, value in changes.items() if value is not None}
    unset = tuple(sorted(changes.keys() - variables.keys()))
    return Activation(environment, detection, variables, unset)


def _earlier(environ: Mapping[str, str]) -> list[str]:
    """Name the variables that an earlier activation set, which may not suit this environment."""
    return [*added_by_activation(environ), ADDED] if ADDED in environ else []


def _with_build_variables(environ: Mapping[str, str], ours: Mapping[str, str]) -> dict[str, str]:
    """Add what is not set yet. In a search path the user's entries come first, except in PATH."""
    added = {name: value for name, value in ours.items() if name in SEARCH_PATHS}
    added |= {name: value for name, value in ours.items() if name not in environ}
    changes = dict(added)
    for name in filter(environ.get, added.keys() & set(SEARCH_PATHS)):
        parts = environ[name].split(os.pathsep)
        parts.insert(1 if name == "PATH" else len(parts), added[name])  # after the environment's
        changes[name] = os.pathsep.join(parts)
    return changes | {ADDED: json.dumps(added, sort_keys=True)} if added else {}


def run(
    settings: Settings, argv: Sequence[str], emit: Sink = discard, *, fetching: bool = False
) -> NoReturn:
    """Replace this process with a command that runs in the environment."""
    active = activate(settings, emit, trusting=True, fetching=fetching)
    env = {**settings.environ, **active.variables}
    for name in ("PYTHONHOME", *active.unset):
        env.pop(name, None)
    if not (program := shutil.which(argv[0], path=env["PATH"])):
        raise UsageError(
            f"there is no command {argv[0]!r} in {active.environment.path}, or on the PATH",
            hint="install it with gfxsmith run -- pip install PACKAGE",
        )
    if "/" not in argv[0] and argv[0] != "gfxsmith":
        _refuse_another_python(Path(program), active.environment)
    try:
        proc.exec_program(program, argv, env=env)
    except OSError as error:
        raise UsageError(
            f"cannot run {program}: {error.strerror}",
            hint="check the interpreter that its first line names, or install it again",
        ) from error


def _refuse_another_python(program: Path, environment: Environment) -> None:
    """A command that is found by name must not silently work on another environment."""
    python = program if re.fullmatch(r"(python|pip)[\d.]*", program.name) else None
    with suppress(OSError):  # a program need not be readable
        scripts = (program, *_behind_shim(program))
        python = next(filter(None, map(relocating.interpreter_of, scripts)), python)
    own = (environment.python.executable.parent, environment.python.scripts)
    if not python or any(python.parent.resolve() == directory.resolve() for directory in own):
        return
    raise UsageError(
        f"{program.name} would run {python}, which is not part of {environment.path}",
        hint=f"use python -m, install it in this environment, or give its full path, {program}",
    )


def _behind_shim(program: Path) -> list[Path]:
    """Find the scripts that a shim of pyenv, asdf or mise may start."""
    if program.parent.name != "shims":
        return []
    directories = (*program.parents[1].glob("versions/*"), *program.parents[1].glob("installs/*/*"))
    return [
        script
        for directory in directories
        if (script := directory / "bin" / program.name).is_file()
    ]


@dataclass(frozen=True, slots=True)
class StartupEdit:
    """An edit of a shell's start-up file. `line` is gfxsmith's line in it now, if any."""

    file: Path
    line: str | None
    changed: bool


def add_to_startup(settings: Settings, shell: str, emit: Sink = discard) -> StartupEdit:
    """Make every new shell activate the environment."""
    file = _startup_file(settings, shell)
    line = _activating_line(open_environment(settings, emit), shell)
    return StartupEdit(file, line, activation.put_line(file, line))


def _activating_line(environment: Environment, shell: str) -> str:
    """It calls gfxsmith each time, since the variables follow later installs and the GPUs."""
    place = (
        ("--env", environment.path)
        if environment.managed
        else ("--into", environment.python.executable)
    )
    # -P keeps a directory named gfxsmith, where a shell happens to start, from being imported.
    argv = [sys.executable, "-P", "-m", "gfxsmith", "env", "--shell", shell, *map(str, place)]
    return activation.eval_line(argv, shell)


def add_kernel(settings: Settings, emit: Sink = discard) -> Path:
    """Register the environment as a Jupyter kernel of this user, and return its directory."""
    environment = open_environment(settings, emit)
    python = environment.python.executable
    if environment.managed:
        python = environment.path / "bin/python"
    line = _activating_line(environment, "sh")
    directory = jupyter.register(environment.path, python, line, settings.environ)
    if not environment.python.find(["ipykernel"]):
        command = f"gfxsmith install ipykernel {environment.flag}"
        emit(WarningEvent(f"the kernel cannot start until ipykernel is installed: run {command}"))
    return directory


def remove_kernel(settings: Settings) -> Path | None:
    """Delete the environment's kernel, if it has one. The environment itself may be gone."""
    path = settings.into or settings.env
    with suppress(UsageError):
        path = open_environment(settings).path
    if directory := jupyter.kernel_of(path, settings.environ):
        jupyter.unregister(directory)
    return directory


def remove_from_startup(settings: Settings, shell: str) -> StartupEdit:
    file = _startup_file(settings, shell)
    return StartupEdit(file, None, activation.put_line(file, None))


def shells_activating(environment: Path, settings: Settings) -> dict[str, Path]:
    """Find the start-up files that activate this managed environment, by shell."""
    files = {shell: activation.startup_file(shell, settings.environ) for shell in activation.SHELLS}
    return {
        shell: file
        for shell, file in files.items()
        if file.is_file()
        and f" --env {activation.quoted(str(environment), shell)} "
        in (activation.line_in(file) or "")
    }


def _startup_file(settings: Settings, shell: str) -> Path:
    if shell not in activation.SHELLS:
        raise UsageError(
            f"gfxsmith knows no start-up file for the shell {shell!r}",
            hint=f"give --shell one of {', '.join(activation.SHELLS)}",
        )
    return activation.startup_file(shell, settings.environ)
