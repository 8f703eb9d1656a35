"""`status` and `rollback`: what an environment has, and going back to an earlier generation."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from gfxsmith.base.errors import UsageError
from gfxsmith.base.events import Sink, discard
from gfxsmith.base.files import read_text_or_empty
from gfxsmith.catalog.catalog import SMOKE, Catalog
from gfxsmith.config.settings import Settings
from gfxsmith.environment import carrying, managed
from gfxsmith.environment.environment import (
    Environment,
    InstalledComponent,
    ManagedEnvironment,
    bare_name,
    installed_components,
    listed_packages,
)
from gfxsmith.environment.record import Record, Setting, read_record
from gfxsmith.operations.catalog import catalog
from gfxsmith.operations.detect import archs_for
from gfxsmith.operations.environments import active_environment, open_environment
from gfxsmith.packages import dependencies
from gfxsmith.packages.dependencies import Dependency, dependency_owners
from gfxsmith.packages.interpreter import Distribution, distributions_in, read_venv
from gfxsmith.packages.requirements import parse_line
from gfxsmith.scripts import run_directories


@dataclass(frozen=True, slots=True)
class ComponentStatus:
    """A component, and what has become of it. `version` is the one that is there now."""

    component: InstalledComponent
    version: str | None
    state: Literal["installed", "replaced", "missing"]
    needed_by: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class SettingStatus:
    """A run-time variable, and who asks for it. `yours` is the user's own value, which wins."""

    name: str
    value: str
    by: str
    why: str
    yours: str | None


@dataclass(frozen=True, slots=True)
class EnvironmentStatus:
    """What is installed.

    `packages` are the user's own, and `lacking` is what gfxsmith.toml lists that is not installed.
    """

    environment: Environment
    generation: int | None = None
    components: tuple[ComponentStatus, ...] = ()
    packages: tuple[Distribution, ...] = ()
    lacking: tuple[str, ...] = ()
    settings: tuple[SettingStatus, ...] = ()


def status(settings: Settings, emit: Sink = discard) -> EnvironmentStatus:
    """List what is installed, with no change or check. The default environment need not exist."""
    is_named = settings.into or settings.env_was_named or active_environment(settings)
    if not (is_named or managed.current(settings.env)):
        return EnvironmentStatus(
            ManagedEnvironment(settings.env, settings.environ), lacking=settings.components
        )
    environment = open_environment(settings, emit)
    known = catalog(settings, environment.record)
    if environment.record:
        archs_for(settings, environment.record, emit, installing=False)  # warns of other GPUs
    installed = installed_components(environment, known)
    components = tuple(
        _component_status(each, installed, environment) for each in installed.values()
    )
    named = {each.component.installed.distribution for each in components}
    own = [
        d
        for d in dependencies.user_packages(environment.python, environment.ours)
        if d.name not in named
    ]
    own += filter(None, (environment.python.find([name]) for name in listed_packages(environment)))
    current = managed.current(environment.path) if environment.managed else None
    return EnvironmentStatus(
        environment,
        int(current.name) if current else None,
        tuple(sorted(components, key=lambda each: each.component.name == SMOKE)),
        tuple(sorted(set(own), key=lambda distribution: distribution.name)),
        tuple(
            t for t in settings.components if not _is_installed(t, components, known, environment)
        ),
        tuple(_settings(environment.record, settings.environ)) if environment.record else (),
    )


def _settings(record: Record, environ: Mapping[str, str]) -> Iterator[SettingStatus]:
    compiling = Setting(by="the compiler", why="for the kernels that are compiled on first use")
    values = {**record.variables, **record.compiler_variables, **record.variables}
    for name in (*record.directories, *values):
        fallback = Setting(by="an earlier install") if name in record.variables else compiling
        each, yours = record.settings.get(name, fallback), environ.get(name)
        if each.directory:
            value, _ = run_directories.located(each.directory, each.private, dict(environ))
            yours = yours if run_directories.is_users(yours) else None
        else:
            value = values[name]
        why = each.why or f"{each.by} asks for it"
        yield SettingStatus(name, value, each.by, why, None if yours == value else yours)


def _component_status(
    holding: InstalledComponent, installed: dict[str, InstalledComponent], environment: Environment
) -> ComponentStatus:
    kept = holding.installed
    users = tuple(name for name, other in installed.items() if holding.name in other.uses)
    if not kept.distribution:
        return ComponentStatus(holding, None, "installed", users)
    if not (found := environment.python.find([kept.distribution])):
        return ComponentStatus(holding, None, "missing", users)
    state: Literal["installed", "replaced"]
    state = "installed" if found.version == kept.version else "replaced"
    return ComponentStatus(holding, found.version, state, users)


def _is_installed(
    text: str, components: tuple[ComponentStatus, ...], known: Catalog, environment: Environment
) -> bool:
    line = None if known.recipes.named(bare_name(text)) else parse_line(text)
    if line and line.name:
        return bool(environment.python.find([line.name]))
    if line:  # a directory or a URL, whose project's name only an install finds out
        return True
    wanted = known.wanted(text)
    return any(
        each.component.name == wanted.name
        and each.state != "missing"
        and wanted.variant in (None, each.component.installed.variant)
        and (not each.version or wanted.allows(each.version))
        for each in components
    )


@dataclass(frozen=True, slots=True)
class RollbackResult:
    """The two generations, and each changed package's version in both, or None if it is absent."""

    environment: Path
    before: int
    now: int
    changes: Mapping[str, tuple[str | None, str | None]]


def rollback(settings: Settings, emit: Sink = discard, *, to: int | None = None) -> RollbackResult:
    """Switch to an earlier generation. Nothing in it is run, so the current one may be broken."""
    root = _root(settings)
    with managed.holding_lock(root, emit, settings.limits.deadline):
        if not (before := managed.current(root)):
            raise _no_environment(root)
        wanted = _choose(managed.kept(root), before, to)
        if not (wanted / "bin/python").exists():
            raise UsageError(
                f"the Python that generation {wanted.name} was made with is gone",
                hint=f"install {(wanted / 'bin/python').resolve()} again",
            )
        with suppress(OSError):  # on a full disk, which is one reason to roll back
            managed.repair(root, trusting=False)
        managed.gather(root)
        if wanted != before:
            _copy_user_files_and_packages(before, wanted, agreed=settings.yes)
        old, new = _versions(before), _versions(wanted)
        managed.switch(root, wanted)
    pairs = {name: (old.get(name), new.get(name)) for name in sorted({*old, *new})}
    changes = {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
    return RollbackResult(root, int(before.name), int(wanted.name), changes)


def _root(settings: Settings) -> Path:
    path = settings.into or settings.env
    if root := managed.root_of(path.parent.parent if path.parent.name == "bin" else path):
        return root
    if settings.into or (path / "bin/python").exists():
        raise UsageError(
            f"{path} has no generations, since gfxsmith did not make it",
            hint="an install there that fails is undone automatically; to undo one that "
            "succeeded, install the earlier versions",
        )
    raise _no_environment(path)


def _no_environment(path: Path) -> UsageError:
    return UsageError(f"there is no environment at {path}", hint="name one with --env")


def _choose(kept: Sequence[Path], current: Path, to: int | None) -> Path:
    if to is None:
        earlier = kept[: kept.index(current)]
        fitting = [directory for directory in earlier if not managed.is_rolled_back(directory)]
    else:
        fitting = [directory for directory in kept if int(directory.name) == to]
    if fitting:
        return fitting[-1]
    others = ", ".join(directory.name for directory in kept if directory != current)
    raise UsageError(
        f"there is no generation before {current.name} to go back to"
        if to is None
        else f"generation {to} is not kept",
        hint=f"name one of these with --to: {others}"
        if others
        else "each install that changes the environment keeps the one before it",
    )


def _copy_user_files_and_packages(before: Path, wanted: Path, *, agreed: bool) -> None:
    """Copy the user's files and packages to the generation, except for its own components."""
    environment, record = read_venv(wanted), _record(wanted)
    source = replace(environment, distributions=_installed(before))
    components = {kept.distribution for kept in record.components.values()}
    users = dependencies.user_packages(source, _record(before).ours)
    roots = [
        (Dependency(d.name), "")
        for d in users
        if d.name not in {*components, *record.stack_distributions}
    ]
    names = {need.name for need, _ in roots}
    names |= dependency_owners(source, roots, ignored={}).keys() - environment.distributions.keys()
    moving = [
        found
        for found in map(source.distributions.__getitem__, sorted(names))
        if read_text_or_empty(found.metadata / "RECORD")
        != read_text_or_empty(environment.purelib / found.metadata.name / "RECORD")
        or carrying.differs(found.metadata, before, wanted)
    ]
    is_same_python = (before / environment.purelib.relative_to(wanted)).is_dir()
    incompatible = [d for d in moving if not (is_same_python or dependencies.is_portable(d))]
    if incompatible and not agreed:
        raise UsageError(
            f"generation {wanted.name} has another Python, and would lack your packages "
            f"{', '.join(d.name for d in incompatible)}",
            hint="add --yes, and install them again afterwards",
        )
    moving = [found for found in moving if found not in incompatible]
    for replaced in filter(None, (environment.distributions.get(found.name) for found in moving)):
        carrying.uninstall(replaced.metadata, wanted)
    carrying.carry_packages(before, wanted, [found.metadata for found in moving])
    carrying.carry_users_files(before, wanted)


def _record(venv: Path) -> Record:
    with suppress(UsageError):
        if record := read_record(venv):
            return record
    return Record(archs=())


def _installed(venv: Path) -> dict[str, Distribution]:
    site = list(venv.glob("lib/*/site-packages"))
    return distributions_in(site, own=site)


def _versions(venv: Path) -> dict[str, str]:
    return {name: distribution.version for name, distribution in _installed(venv).items()}
