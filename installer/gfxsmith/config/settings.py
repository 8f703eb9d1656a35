"""Everything that a user can set."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gfxsmith.model.toolchain import Limits

if TYPE_CHECKING:
    from gfxsmith.model.stack import Stack


@dataclass(frozen=True, slots=True)
class Settings:
    """Made by `load_settings`. `environ` is what children inherit from, and what detection reads.

    `options` holds recipe options by component, as typed or as TOML gave them. `project` is the
    folder of gfxsmith.toml and the locks. `cache` is the shared cache: a URL, or a folder's whole
    path. `upgrade` names what is to move to its newest version, where no name means everything.
    `typed` has what came from flags and variables, not from a file. `from_project` names the
    settings that only the project's file gives, which somebody else may have written.
    """

    environ: Mapping[str, str]
    data_dir: Path
    cache_dir: Path
    env: Path
    env_was_named: bool = False
    components: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    arch: tuple[str, ...] = ()
    strict: bool = False
    require: str | None = None
    simulator: str | None = None
    sysroot: Path | None = None
    python: str | None = None
    keep_failed: bool = False
    into: Path | None = None
    stack: str | None = None
    rocm: str = "auto"
    options: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    for_model: tuple[str, ...] = ()
    training: bool = False
    recipes: tuple[Path, ...] = ()
    limits: Limits = field(default_factory=Limits)
    offline: bool = False
    yes: bool = False
    stacks: Mapping[str, "Stack"] = field(default_factory=dict)
    mirrors: Mapping[str, str] = field(default_factory=dict)
    project: Path = Path()
    requirements: tuple[Path, ...] = ()
    driver: str | None = None
    kernel: str | None = None
    gfx_override: bool = False
    cache: str | None = None
    cache_read_only: bool = False
    locked: bool = False
    bundle: Path | None = None
    upgrade: tuple[str, ...] | None = None
    typed: Mapping[str, Any] = field(default_factory=dict)
    from_project: frozenset[str] = frozenset()
