"""The schema of gfxsmith.json, an environment's record, and reading and writing it."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gfxsmith.base.errors import UsageError
from gfxsmith.base.files import publishing
from gfxsmith.base.toml import OptionValue
from gfxsmith.catalog.extension import Extension
from gfxsmith.environment.report import Check, FusedOpCaps
from gfxsmith.hardware.arch import Default, GpuArch, Known
from gfxsmith.packages.translation import Translation

RECORD_FILE = "gfxsmith.json"


class _Stored(BaseModel):
    """Keys that a later release added are ignored; a change of meaning increments `format`."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Installed(_Stored):
    """One installed component. `asked` is how the user named it, and None for a dependency.

    For a built one, `made_for` is a digest of the archs, torch and Python, `made_from` one of the
    recipe and its options, and `key` its place in the wheel cache. `folder` is that of a recipe
    which is not shipped, and `variant_index` counts the recipe's variants from 0. `sha256` is the
    wheel's, and `commit` and `listed` are as in a plan's step. `needs`, `wants` and `paths` are the
    recipe's at the time; a record may lack `needs`. `built_with` has the build requirements that a
    lock pinned. `requires` is the variant's at the time, and `made_with` a digest of the variables
    that steered the build. `extension` stands for the recipe of one that has none. `first_use`
    says that its wheel compiles kernels when they are first called.
    """

    asked: str | None = None
    variant: str | None = None
    variant_index: int = 0
    distribution: str | None = None
    version: str | None = None
    options: Mapping[str, OptionValue] = Field(default_factory=dict)
    made_for: str = ""
    made_from: str = ""
    key: str | None = None
    folder: Path | None = None
    sha256: str | None = None
    commit: str | None = None
    listed: tuple[str, ...] | None = None
    needs: tuple[str, ...] | None = None
    wants: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    built_with: Mapping[str, str] = Field(default_factory=dict)
    requires: tuple[str, ...] = ()
    made_with: str = ""
    extension: Extension | None = None
    first_use: bool = False


class Setting(_Stored):
    """Who asks for a run-time variable, and why. A `directory` is located when Python starts."""

    by: str = ""
    why: str = ""
    directory: str = ""
    private: bool = False


class Record(_Stored):
    """The contents of gfxsmith.json: what gfxsmith installed in an environment, and its checks.

    `ours` has the distributions that gfxsmith installed; all others are the user's. Those in
    `upgraded` were the user's before gfxsmith changed their versions, and are never removed.

    `gpus` lists the visible GPUs at the time of the `checks`. `pins` has a digest of the files of
    each distribution that came from a lock. `compiler_variables` serve what compiles on first use.
    `dropped`, `ignored` and `constraints` are as in `Requirements`, and `project` is the last
    translation.
    `settings` describes the `variables` and the directories. `identity` tells the environment from
    others, also after a move.
    """

    format: Literal[1] = 1
    archs: tuple[str, ...]
    arch_is_default: bool = False
    stack: str | None = None
    stack_distributions: tuple[str, ...] = ()
    components: Mapping[str, Installed] = Field(default_factory=dict)
    packages: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    ignored: Mapping[str, tuple[str, ...]] = Field(default_factory=dict)
    constraints: tuple[str, ...] = ()
    project: Translation | None = None
    ours: Mapping[str, str] = Field(default_factory=dict)
    upgraded: tuple[str, ...] = ()
    variables: Mapping[str, str] = Field(default_factory=dict)
    settings: Mapping[str, Setting] = Field(default_factory=dict)
    identity: str = ""
    compiler_variables: Mapping[str, str] = Field(default_factory=dict)
    pins: Mapping[str, str] = Field(default_factory=dict)
    rocm_prefix: Path | None = None
    gpus: tuple[str, ...] = ()
    checks: tuple[Check, ...] = ()
    caps: FusedOpCaps = FusedOpCaps()

    @property
    def arch(self) -> GpuArch:
        return Default() if self.arch_is_default else Known(self.archs[0])

    @property
    def directories(self) -> dict[str, Setting]:
        return {name: each for name, each in self.settings.items() if each.directory}


def read_record(prefix: Path) -> Record | None:
    path = prefix / RECORD_FILE
    if not path.is_file():
        return None
    try:
        return Record.model_validate_json(path.read_bytes())
    except ValidationError as error:
        if any(problem["loc"] == ("format",) for problem in error.errors()):
            raise UsageError(f"{path} is from a newer gfxsmith", hint="upgrade gfxsmith") from error
        raise UsageError(
            f"{path} is damaged: {error.errors()[0]['msg']}",
            hint="delete that file and install again; the packages stay",
        ) from error


def record_text(record: Record) -> str:
    return record.model_dump_json(indent=2) + "\n"


def replace_record(prefix: Path, record: Record) -> None:
    """Store newer check results. A read-only environment silently keeps its old record."""
    with suppress(OSError), publishing(prefix / RECORD_FILE) as pending:
        pending.write_text(record_text(record), encoding="utf-8")
