"""The schema of gfxsmith.toml."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from gfxsmith.model.schema import Many, Name, RequirementText, Table
from gfxsmith.model.stack import Stack
from gfxsmith.tomlfile import checked, read_toml


class Manifest(Table):
    """A file without `schema` is of format 1."""

    format: Literal[1] = Field(default=1, alias="schema")
    components: Many[str] = ()
    packages: Many[RequirementText] = ()
    arch: Many[str] = ()
    strict: bool = False
    require: str | None = None
    stack: str | None = None
    rocm: str | None = None
    python: str | None = None
    for_model: Many[str] = ()
    training: bool = False
    recipes: Many[str] = ()
    jobs: int | None = None
    memory: str | None = None
    options: Mapping[str, Mapping[str, Any]] = Field(default_factory=dict)
    stacks: Mapping[Name, Stack] = Field(default_factory=dict)
    mirrors: Mapping[str, str] = Field(default_factory=dict)


def read_manifest(path: Path) -> dict[str, Any]:
    """The keys that the file sets."""
    manifest = checked(Manifest, read_toml(path), path)
    return {key: getattr(manifest, key) for key in manifest.model_fields_set - {"format"}}
