"""Gathers the planner's and the builder's inputs from the settings, machine and environment."""

import platform
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from gfxsmith.base.errors import UsageError
from gfxsmith.base.events import Note, Sink, WarningEvent
from gfxsmith.base.http import Net
from gfxsmith.builder.workspace import BuildOptions
from gfxsmith.catalog.catalog import Catalog
from gfxsmith.catalog.load import BUNDLED
from gfxsmith.catalog.models import notes_on
from gfxsmith.catalog.stack import Tarball
from gfxsmith.config.load import MANIFEST, ROCM_WORDS
from gfxsmith.config.settings import Settings
from gfxsmith.environment.environment import Environment
from gfxsmith.hardware.drivers import load_drivers
from gfxsmith.hardware.host import Detection, overridden_arch
from gfxsmith.modelconfig.needs import ModelNeeds
from gfxsmith.modelconfig.read import fetch_config, load_config, needs_of
from gfxsmith.operations.detect import driver_of
from gfxsmith.packages.interpreter import inspect_python, installed_pythons, python_in
from gfxsmith.planner.plan import Request
from gfxsmith.toolchain.downloaded import DEVEL, Tarballs, is_archive, trees_in
from gfxsmith.toolchain.installed import find_trees, tree_at
from gfxsmith.toolchain.toolchain import RocmTree

OWN_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def make_request(
    settings: Settings, catalog: Catalog, environment: Environment, detection: Detection, emit: Sink
) -> Request:
    """Gather all that the planner needs to know."""
    options: dict[str, dict[str, object]] = {}
    for name, given in settings.options.items():
        options.setdefault(catalog.recipe(name).name, {}).update(given)
    record = environment.record
    cards = tuple(sorted({g.arch for g in detection.gpus if g.runs_as in detection.build_for}))
    tarball = _named_tarball(settings)
    wanted = tuple(map(catalog.wanted, settings.components))
    kept = record.components if record else {}
    return Request(
        wanted=wanted,
        arch=detection.arch,
        archs=detection.build_for,
        kept=kept,
        options=options,
        models=_models(settings, {*(each.name for each in wanted), *kept}, emit),
        stack=settings.stack,
        recorded_stack=record.stack if record and environment.managed else None,
        existing=None if environment.managed else environment.python,
        python=_fixed_python(settings, environment, emit),
        pythons=_pythons(settings, environment),
        rocm=settings.rocm if settings.rocm in ROCM_WORDS else "tarball" if tarball else "path",
        trees=rocm_trees(settings, environment),
        tarball=tarball,
        driver=driver_of(settings, here=bool(cards)),
        drivers=load_drivers(),
        cards=cards,
        gfx_override=settings.gfx_override,
        recorded_override=overridden_arch(record.variables) if record else None,
        recorded_python=environment.interpreter.version if environment.interpreter else None,
        recorded_tree=record.rocm_prefix if record else None,
        glibc=platform.libc_ver()[1] or None,
        holds_kernels=settings.holds_kernels,
    )


def _named_tarball(settings: Settings) -> Tarball | None:
    if settings.rocm in ROCM_WORDS or not is_archive(settings.rocm):
        return None
    return Tarballs(settings.cache_dir / "toolchains").named(settings.rocm)


def rocm_trees(settings: Settings, environment: Environment) -> tuple[RocmTree, ...]:
    """Find the ROCm installations that --rocm allows, the environment's own first."""
    if settings.rocm in ROCM_WORDS:
        own = trees_in(environment.interpreter.site) if environment.interpreter else ()
        used = environment.record.rocm_prefix if environment.record else None
        again = tree_at(used) if used and used.name != DEVEL else None
        return (*own, *filter(None, [again]), *find_trees(settings.environ, settings.sysroot))
    if is_archive(settings.rocm):
        return ()
    if tree := tree_at(Path(settings.rocm)):
        return (tree,)
    raise UsageError(
        f"{settings.rocm} has no bin/hipcc, or no include/hip",
        hint="give --rocm the directory or tarball of a ROCm with its development files, "
        f"or one of {', '.join(ROCM_WORDS)}",
    )


def _models(settings: Settings, components: set[str], emit: Sink) -> tuple[ModelNeeds, ...]:
    if settings.training and not settings.for_model:
        emit(WarningEvent("--training has no effect without --for-model"))
    net = Net(mirrors=settings.mirrors, offline=settings.offline, emit=emit)
    directory, environ = settings.cache_dir / "model-configs", settings.environ

    def fetch(name: str) -> Path:
        return fetch_config(name, net=net, cache_dir=directory, environ=environ)

    models = []
    for name in settings.for_model:
        config = load_config(name, fetch, environ)
        kind = str(config.get("model_type"))
        notes = list(notes_on(kind, components, (*settings.recipes, BUNDLED)))
        try:
            models.append(model := needs_of(config, name=name, training=settings.training))
        except UsageError as error:
            error.hint = "; ".join([error.hint, *notes])
            raise
        for text in (*model.doubts, *notes):
            emit(Note(f"{name}: {text}"))
    return tuple(models)


def _fixed_python(settings: Settings, environment: Environment, emit: Sink) -> str | None:
    if not environment.managed:
        if settings.python:
            emit(WarningEvent("--python has no effect with --into"))
        return environment.python.version
    if not settings.python:
        return None
    if "/" in settings.python:
        return named_python(settings, environment.environ)[0]
    if match := re.fullmatch(r"(?:python)?(3\.\d+)(?:\.\d+)?", settings.python.strip().lower()):
        return match[1]
    raise UsageError(
        f"--python cannot be {settings.python!r}", hint="give a version such as 3.12, or a path"
    )


def named_python(settings: Settings, environ: Mapping[str, str]) -> tuple[str, Path]:
    """Return the version and header directory of the Python whose path is given.

    One that the project's file names may have come with a clone, and so is read and not run.
    """
    python = python_in(Path(str(settings.python)))
    if "python" not in settings.from_project:
        found = inspect_python(python, environ)
        return found.version, found.include
    base = python.resolve()
    names = [base.name, *(path.name for path in base.parent.parent.glob("lib/python3.*"))]
    if not (name := next(filter(re.compile(r"python3\.\d+t?").fullmatch, names), None)):
        raise UsageError(
            f"{MANIFEST} names {python}, whose version cannot be read without running it",
            hint="name it with --python, or give the path of the real Python behind it",
        )
    return name.removeprefix("python").removesuffix("t"), base.parent.parent / "include" / name


def _pythons(settings: Settings, environment: Environment) -> tuple[str, ...]:
    """The environment's own, then the one that runs gfxsmith, then the others."""
    current = [environment.interpreter.version] if environment.interpreter else []
    return (*current, OWN_PYTHON, *installed_pythons(settings.environ))


def build_options(settings: Settings) -> BuildOptions:
    return BuildOptions(
        settings.cache_dir,
        settings.environ,
        settings.limits,
        settings.offline,
        settings.keep_failed,
        settings.yes,
        is_for_a_model=bool(settings.for_model),
    )
