"""Builds a wheel from somebody's source, with exactly the tools that are pinned for it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gfxsmith import proc
from gfxsmith.errors import BuildError
from gfxsmith.logs.errors import first_error
from gfxsmith.model.interpreter import Interpreter
from gfxsmith.model.pins import Pin
from gfxsmith.tomlfile import read_toml
from gfxsmith.uv.commands import Uv
from gfxsmith.uv.order import Order

# What a source without a [build-system] table gets (PEP 517).
_LEGACY = {"requires": ["setuptools>=40.8.0"], "build-backend": "setuptools.build_meta:__legacy__"}


def build_requirements(
    source: Path, uv: Uv, python: Interpreter, environ: Mapping[str, str]
) -> list[str]:
    """Return what the source declares for its build, and what its backend then asks for."""
    from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller

    def run(cmd: Sequence[str], cwd: str | None = None, extra_environ: Any = None) -> None:
        done = proc.run(cmd, env=_for(venv, {**environ, **(extra_environ or {})}), cwd=source)
        if not done.ok:
            raise _failure(source, done.output)

    path = source / "pyproject.toml"
    system = _LEGACY | (read_toml(path).get("build-system", {}) if path.is_file() else {})
    with _venv_with(Order(system["requires"]), uv, python) as venv:
        hooks = BuildBackendHookCaller(
            str(source), str(system["build-backend"]), system.get("backend-path"), run, str(venv)
        )
        try:
            return [*system["requires"], *hooks.get_requires_for_build_wheel()]
        except BackendUnavailable as error:
            raise _failure(source, error.traceback) from error


def build_wheel(
    source: Path,
    tools: Sequence[Pin],
    out: Path,
    uv: Uv,
    python: Interpreter,
    environ: Mapping[str, str],
) -> Path:
    with _venv_with(Order((), pinned=tools), uv, python) as venv:
        done = proc.run(uv.build_command(venv, source, out), env=_for(venv, environ), cwd=source)
    if not done.ok:
        raise _failure(source, done.output)
    return next(out.glob("*.whl"))


@contextmanager
def _venv_with(order: Order, uv: Uv, python: Interpreter) -> Iterator[Path]:
    with TemporaryDirectory(prefix="gfxsmith-") as scratch:
        executable = uv.venv(Path(scratch, "venv"), python.base_executable)
        if order.requirements or order.pinned:
            uv.install(executable, order)
        yield executable


def _for(python: Path, environ: Mapping[str, str]) -> dict[str, str]:
    kept = {k: v for k, v in environ.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
    return kept | {"PATH": f"{python.parent}{os.pathsep}{environ.get('PATH', os.defpath)}"}


def _failure(source: Path, output: str) -> BuildError:
    return BuildError(
        f"{source.name} has no wheel, and its source did not build: {first_error(output)}",
        hint="fix the cause above, or choose a version of it that has a wheel",
    )
