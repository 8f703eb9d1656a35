"""Reports what is installed in an environment."""

from dataclasses import dataclass
from typing import Literal

from gfxsmith.base.events import Sink, discard
from gfxsmith.catalog.catalog import SMOKE, Catalog
from gfxsmith.config.settings import Settings
from gfxsmith.environment import managed
from gfxsmith.environment.environment import (
    Environment,
    InstalledComponent,
    ManagedEnvironment,
    installed_components,
    listed_packages,
)
from gfxsmith.operations.catalog import catalog
from gfxsmith.operations.detect import archs_for
from gfxsmith.operations.environments import active_environment, open_environment
from gfxsmith.packages import dependencies
from gfxsmith.packages.interpreter import Distribution


@dataclass(frozen=True, slots=True)
class ComponentStatus:
    """A component, and what has become of it. `version` is the one that is there now."""

    holding: InstalledComponent
    version: str | None
    state: Literal["installed", "replaced", "missing"]
    needed_by: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class EnvironmentStatus:
    """What is installed.

    `packages` are the user's own, and `lacking` is what gfxsmith.toml lists that is not installed.
    """

    target: Environment
    generation: int | None = None
    components: tuple[ComponentStatus, ...] = ()
    packages: tuple[Distribution, ...] = ()
    lacking: tuple[str, ...] = ()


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
    named = {each.holding.kept.distribution for each in components}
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
        tuple(sorted(components, key=lambda each: each.holding.name == SMOKE)),
        tuple(sorted(set(own), key=lambda distribution: distribution.name)),
        tuple(text for text in settings.components if not _is_installed(text, components, known)),
    )


def _component_status(
    holding: InstalledComponent, installed: dict[str, InstalledComponent], environment: Environment
) -> ComponentStatus:
    kept = holding.kept
    users = tuple(name for name, other in installed.items() if holding.name in other.uses)
    if not kept.distribution:
        return ComponentStatus(holding, None, "installed", users)
    if not (found := environment.python.find([kept.distribution])):
        return ComponentStatus(holding, None, "missing", users)
    state: Literal["installed", "replaced"]
    state = "installed" if found.version == kept.version else "replaced"
    return ComponentStatus(holding, found.version, state, users)


def _is_installed(text: str, components: tuple[ComponentStatus, ...], known: Catalog) -> bool:
    wanted = known.wanted(text)
    return any(
        each.holding.name == wanted.name
        and each.state != "missing"
        and wanted.variant in (None, each.holding.kept.variant)
        and (not each.version or wanted.allows(each.version))
        for each in components
    )
