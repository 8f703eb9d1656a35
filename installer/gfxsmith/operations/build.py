"""Builds and validates wheels without installing them, and writes an index of them."""

import shutil
import zipfile
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from email.parser import BytesHeaderParser
from html import escape
from pathlib import Path
from urllib.parse import quote

from packaging.utils import parse_wheel_filename

from gfxsmith.base.errors import UsageError
from gfxsmith.base.events import Confirm, Sink, WarningEvent, decline, discard
from gfxsmith.base.filelocks import locked
from gfxsmith.base.files import file_digest, publishing
from gfxsmith.builder import workspace
from gfxsmith.builder.backends import labelled
from gfxsmith.config.settings import Settings
from gfxsmith.environment.environment import Environment, ExternalEnvironment, ManagedEnvironment
from gfxsmith.environment.record import Record
from gfxsmith.environment.transaction import temporary_venv
from gfxsmith.lockfile.schema import Locks
from gfxsmith.operations import install, system
from gfxsmith.operations.environments import find_environment
from gfxsmith.operations.install import InstallResult
from gfxsmith.operations.replay import locks_for
from gfxsmith.operations.services import Services, using_cache
from gfxsmith.operations.sync import sync_packages
from gfxsmith.operations.verify import raise_on_failure
from gfxsmith.planner.key import label

SIMPLE, _PAGE = "simple", "index.html"
_GENERATOR_TAG = '<meta name="generator" content="gfxsmith">'
_MAX_HEADER_BYTES = 2**20


@dataclass(frozen=True, slots=True)
class BuildResult:
    """The result of a build, with its wheels in the output directory. `index` is for pip."""

    outcome: InstallResult
    index: Path | None


def build(
    settings: Settings, out: Path, emit: Sink = discard, confirm: Confirm = decline
) -> BuildResult:
    """Build wheels into `out`, validated in a temporary venv with the torch of --into or --env."""
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is not a directory", hint="give --out a directory")
    with (
        using_cache(settings, emit) as settings,
        workspace.explaining_full_disk(out, settings.cache_dir),
    ):
        outcome, staged = _build_and_validate(settings, emit, locks_for(settings), confirm, out)
        plan, wheels = outcome.planned.plan, {}
        with locked(out / ".gfxsmith-lock", str(out), emit, settings.limits.deadline):
            for step in plan.steps:
                if cached := outcome.wheels.get(step.name):
                    # The cache may have one from before every wheel got its label.
                    own = None if step.wheel else label(step, plan, staged.python)
                    wheel = labelled(cached, own, out) if own else cached
                    wheels[step.name] = _copy_wheel(wheel, out, emit)
            return BuildResult(replace(outcome, wheels=wheels), write_index(out, emit))


def validated_wheels(
    settings: Settings, emit: Sink, locks: Locks | None, *, confirm: Confirm = decline
) -> tuple[InstallResult, Record]:
    """Build and validate the wheels, and leave them in the cache."""
    outcome, staged = _build_and_validate(settings, emit, locks, confirm, None)
    assert staged.record is not None
    return outcome, staged.record


def _build_and_validate(
    settings: Settings, emit: Sink, locks: Locks | None, confirm: Confirm, out: Path | None
) -> tuple[InstallResult, Environment]:
    """`out` is made first, so that a bad path costs no build."""
    settings = replace(settings, holds_kernels=True)
    environment: Environment = ManagedEnvironment(out or settings.env, environ=settings.environ)
    uses_env = settings.into or (settings.env_was_named and not locks)
    if uses_env and (named := find_environment(settings)).interpreter:
        if named.record and not (settings.arch or locks or named.record.arch_is_default):
            settings = replace(settings, arch=named.record.archs)
        environment = _with_torch_libraries(named)
    services = Services(settings, emit, locks)
    planned = install.plan_install(environment, services, emit, is_anew=True)
    system.install_prerequisites(
        system.missing_prerequisites(planned, settings), settings, emit, confirm
    )
    if out:
        out.mkdir(parents=True, exist_ok=True)
    python = install.base_python(planned, settings)
    with temporary_venv(
        services.uv, settings.cache_dir / "builds", python, environment.interpreter
    ) as venv:
        planned = replace(planned, plan=services.with_sources(planned.plan))
        synced = sync_packages(planned, venv, (), services, emit)
        toolchain = services.toolchain_for(planned.plan, synced.python)
        wheels = install.add_wheels(planned, venv, synced.python, toolchain, services, emit)
        staged = install.record_changes(planned, venv, synced, wheels, toolchain)
        outcome = install.validate_changes(planned, staged, wheels, toolchain, services, emit)
    raise_on_failure(outcome.report, planned.plan.build_for, settings, replace(outcome, wheels={}))
    return outcome, staged


def _copy_wheel(wheel: Path, out: Path, emit: Sink) -> Path:
    copy = out / wheel.name
    if copy.is_file():
        if file_digest(copy) == file_digest(wheel):
            return copy
        emit(
            WarningEvent(
                f"{copy.name} overwrites a different file of that name; pins of its hash will fail"
            )
        )
    with publishing(copy) as pending:
        shutil.copyfile(wheel, pending)
    return copy


def _with_torch_libraries(environment: Environment) -> Environment:
    """An extension looks for torch's libraries beside itself, as they are once installed."""
    directories = [environment.environ.get("LD_LIBRARY_PATH")]
    directories += [
        str(lib) for site in environment.python.site if (lib := site / "torch/lib").is_dir()
    ]
    environ = {**environment.environ, "LD_LIBRARY_PATH": ":".join(filter(None, directories))}
    return ExternalEnvironment(environment.path, environ, environment.interpreter)


def write_index(directory: Path, emit: Sink) -> Path | None:
    """Index every wheel in a directory, whoever made it. None if another tool's index is there."""
    root = directory / SIMPLE
    pages = [*root.glob(_PAGE), *root.glob(f"*/{_PAGE}")]
    if root.is_file() or any(_GENERATOR_TAG.encode() not in page.read_bytes() for page in pages):
        emit(
            WarningEvent(
                f"{root} was not made by gfxsmith, and is left alone; no index was written"
            )
        )
        return None
    projects: defaultdict[str, list[str]] = defaultdict(list)
    for wheel in sorted(directory.glob("*.whl")):
        try:
            name, link = parse_wheel_filename(wheel.name)[0], _link(wheel)
        except (ValueError, OSError, zipfile.BadZipFile) as error:
            emit(WarningEvent(f"{wheel.name} is left out of the index: {error}"))
        else:
            projects[name].append(link)
    for project, links in projects.items():
        _write(root / project / _PAGE, project, links)
    names = (f'<a href="{project}/">{project}</a>' for project in sorted(projects))
    _write(root / _PAGE, "Wheels", names)
    for page in pages:
        if page.parent != root and page.parent.name not in projects:
            page.unlink()
            if not any(page.parent.iterdir()):
                page.parent.rmdir()
    return root


def _link(wheel: Path) -> str:
    """Relative, so that the directory can be moved, or served from anywhere."""
    with zipfile.ZipFile(wheel) as archive:
        found = [n for n in archive.namelist() if n.partition(".dist-info/")[2] == "METADATA"]
        if not found:
            raise ValueError("it has no METADATA")
        with archive.open(min(found, key=lambda name: name.count("/"))) as stream:
            python = BytesHeaderParser().parsebytes(stream.read(_MAX_HEADER_BYTES))[
                "Requires-Python"
            ]
    needs = f' data-requires-python="{escape(str(python))}"' if python else ""
    href = f"../../{quote(wheel.name)}#sha256={file_digest(wheel)}"
    return f'<a href="{href}"{needs}>{escape(wheel.name)}</a>'


def _write(page: Path, title: str, links: Iterable[str]) -> None:
    lines = [
        "<!DOCTYPE html>",
        '<html lang="en"><head><meta charset="utf-8">',
        f'<meta name="pypi:repository-version" content="1.0">{_GENERATOR_TAG}',
        f"<title>{title}</title></head><body>",
        *(f"{link}<br>" for link in links),
        "</body></html>\n",
    ]
    with publishing(page) as pending:
        pending.write_text("\n".join(lines), encoding="utf-8")
