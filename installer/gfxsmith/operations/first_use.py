"""Kernels at first use: their settings, compiling one, and listing those that were called."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from gfxsmith.base.errors import UsageError
from gfxsmith.base.events import Note, Sink, WarningEvent, discard
from gfxsmith.base.files import json_digest
from gfxsmith.base.urls import redact, without_login
from gfxsmith.builder.first_use import KernelBuilder
from gfxsmith.cache.local import is_writable
from gfxsmith.catalog.catalog import SMOKE, ComponentSpec
from gfxsmith.config.settings import Settings
from gfxsmith.engine.archive import PATTERN, Archive
from gfxsmith.environment.environment import Environment
from gfxsmith.environment.managed import root_of
from gfxsmith.operations.catalog import catalog
from gfxsmith.operations.environments import find_environment, open_environment
from gfxsmith.operations.plan import plan_for, refuse_without_compiler
from gfxsmith.operations.services import Services, using_cache, wheel_cache
from gfxsmith.scripts.first_use import (
    DIRECTORY_VARIABLE,
    LIBRARIES,
    SETTINGS,
    directory_for,
    settings_beside,
)
from gfxsmith.toolchain.installed import tree_at
from gfxsmith.toolchain.providers import open_present
from gfxsmith.toolchain.toolchain import Toolchain


class InstallSettings(BaseModel):
    """What the install was told, for a program that is started without its flags and variables.

    `python` is the one that runs gfxsmith, and `compiler` the directory of the ROCm. A cache that
    only a project's file named gets no token.
    """

    format: Literal[1] = 1
    python: Path | None = None
    compiler: Path | None = None
    rocm: str = "auto"
    cache_dir: Path | None = None
    cache: str | None = None
    cache_read_only: bool = False
    cache_is_projects: bool = False


def settings_files(
    staged: Environment, toolchain: Toolchain | None, settings: Settings, emit: Sink
) -> dict[Path, str]:
    """Return the file to write if a component compiles at first use. An earlier cache stays."""
    assert staged.record is not None
    if not any(each.first_use for each in staged.record.components.values()):
        return {}
    path = staged.python.purelib / SETTINGS
    stored = _read(path)
    changes: dict[str, object] = {"python": Path(sys.executable), "cache_dir": settings.cache_dir}
    if toolchain and toolchain.hipcc:
        changes["compiler"] = toolchain.prefix
    if settings.rocm != "auto":
        changes["rocm"] = _storable(settings.rocm) or "auto"
    if settings.cache:
        changes["cache"] = _storable(settings.cache)
        changes["cache_read_only"] = settings.cache_read_only
        changes["cache_is_projects"] = "cache" in settings.from_project
        if changes["cache"] != settings.cache:
            text = "the shared cache's address has a secret, which the environment does not keep"
            emit(WarningEvent(f"{text}; to share kernels, run programs with GFXSMITH_CACHE set"))
    return {path: stored.model_copy(update=changes).model_dump_json(indent=2) + "\n"}


def _storable(place: str) -> str | None:
    bare = without_login(place)
    return bare if redact(bare) == bare else None


def compile_kernel(
    settings: Settings, archive: Path, kernel: str, out: Path, emit: Sink = discard
) -> Path:
    """Make a kernel's library below `out`, or elsewhere if that is read-only, and return it.

    The settings' working directory is the environment.
    """
    stored = _read(settings_beside(archive))
    with using_cache(_as_at_install(settings, stored), emit) as settings:
        places = (directory_for(archive, top) for top in _places(out, settings.cwd, settings))
        library = next(filter(is_writable, places)) / f"{kernel}.so"
        if not library.is_file():
            builder = KernelBuilder(
                Archive.read(archive),
                library.parent.name,
                _toolchain(stored, settings, emit),
                settings.environ,
                settings.cache_dir,
                wheel_cache(settings, emit),
                emit,
            )
            builder.build(kernel, library)
        return library


def with_called_kernels(settings: Settings, emit: Sink) -> Settings:
    """Ask for the components of an environment, with the kernels that it has called in it."""
    environment = open_environment(settings, emit)
    record, python = environment.record, environment.python
    known, wanted, options = catalog(settings, record), [], dict(settings.options)
    chosen, named = set(), {known.wanted(text).name for text in settings.components}
    for name, installed in record.components.items() if record else ():
        if not installed.first_use or name not in known.recipes or (named and name not in named):
            continue
        variant = known.recipes[name].variants[installed.variant_index]
        called = sorted(_called(name, environment, settings))
        if not (variant.first_use and (called or variant.is_sliced(installed.options))):
            raise UsageError(
                f"{environment.path} has compiled no kernel of {name} at first use",
                hint="run your program in it first, as this user and with these variables",
            )
        emit(Note(f"{name} has compiled {len(called)} of its kernels at first use."))
        chosen.add(name)
        version = (installed.version or "").partition("+")[0]
        wanted.append(str(ComponentSpec(name, installed.variant, f"=={version}")))
        own = {variant.first_use.option: "all", variant.first_use.called: called}
        options[name] = {**installed.options, **own, **options.get(name, {})}
    if not wanted:
        raise UsageError(
            f"nothing {'named ' * bool(named)}in {environment.path} compiles at first use",
            hint="leave out --called, or name another environment with --env or --into",
        )
    others = (text for text in settings.components if known.wanted(text).name not in chosen)
    settings = replace(settings, components=(*wanted, *others), options=options)
    if environment.managed:
        return replace(settings, env=environment.path, env_was_named=True)
    return replace(settings, into=python.prefix)


def _called(component: str, environment: Environment, settings: Settings) -> set[str]:
    """What an earlier build of the component called counts too."""
    prefix = environment.python.prefix
    tops = [*_places(prefix / LIBRARIES, prefix, settings)]
    tops += environment.path.glob(f"generations/*/{LIBRARIES}") if environment.managed else ()
    tops += map(Path, filter(None, [settings.environ.get(DIRECTORY_VARIABLE)]))
    names = {path.stem for top in tops for path in top.glob("*/*.so")}
    archives = (Archive.read(path) for path in environment.python.purelib.glob(f"*/{PATTERN}"))
    return names & {unit for each in archives if each.name == component for unit in each.units}


def _places(first: Path, prefix: Path, settings: Settings) -> Iterator[Path]:
    own = json_digest(str((root_of(prefix) or prefix).resolve()))[:16]
    yield from (first, settings.data_dir / "kernels" / own, settings.cache_dir / "first-use" / own)


def _read(path: Path | None) -> InstallSettings:
    try:
        return InstallSettings.model_validate_json(path.read_bytes() if path else b"{}")
    except (FileNotFoundError, ValidationError):
        return InstallSettings()


def _as_at_install(settings: Settings, stored: InstallSettings) -> Settings:
    """The program's own variables and files win."""
    home = stored.cache_dir if "GFXSMITH_HOME" not in settings.environ else None
    if home and home.parent.is_dir() and is_writable(home):
        settings = replace(settings, cache_dir=home)
    if stored.cache and not settings.cache:
        read_only = settings.cache_read_only or stored.cache_read_only
        settings = replace(settings, cache=stored.cache, cache_read_only=read_only)
        if stored.cache_is_projects:
            settings = replace(settings, from_project=settings.from_project | {"cache"})
    return settings


def _toolchain(stored: InstallSettings, settings: Settings, emit: Sink) -> Toolchain:
    """If the install's compiler has gone with the cache, provide it as an install does."""
    if tree := stored.compiler and tree_at(stored.compiler):
        cache_dir = stored.cache_dir or settings.cache_dir
        return open_present(tree, cache_dir / "toolchains", settings.environ)
    root, rocm = root_of(settings.cwd), stored.rocm
    if settings.rocm != "auto" or (rocm.startswith("/") and not Path(rocm).exists()):
        rocm = settings.rocm
    alone = Settings(
        settings.environ,
        settings.data_dir,
        settings.cache_dir,
        env=root or settings.env,
        into=None if root else settings.cwd,
        components=(SMOKE,),
        rocm=rocm,
        sysroot=settings.sysroot,
        recipes=settings.recipes,
        offline=settings.offline,
        stacks=settings.stacks,
        mirrors=settings.mirrors,
    )
    environment = find_environment(alone)
    plan = plan_for(environment, alone, discard).plan
    refuse_without_compiler(plan)
    toolchain = Services(alone, emit).toolchain_for(plan, environment.python)
    if not (toolchain and toolchain.hipcc):
        raise UsageError("there is no ROCm with hipcc", hint="install the component again")
    return toolchain
