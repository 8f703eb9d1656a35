"""The schema of gfxsmith.toml."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from gfxsmith.base.text import key_name
from gfxsmith.base.toml import Many, Name, RequirementText, Table, read_toml, validate_toml
from gfxsmith.base.urls import PYPI, PYTHONS, redact
from gfxsmith.catalog.stack import Stack

_WORDS = {"pypi": PYPI, "python": PYTHONS}


class Manifest(Table):
    """The keys of gfxsmith.toml. A file without `schema` is of format 1."""

    format: Literal[1] = Field(default=1, alias="schema")
    components: Many[str] = ()
    packages: Many[RequirementText] = ()
    requirements: Many[str] = ()
    editable: Many[str] = ()
    extra: Many[str] = ()
    group: Many[str] = ()
    relax: Many[str] = ()
    exclude: Many[str] = ()
    cpu_only: Many[str] = ()
    arch: Many[str] = ()
    strict: bool = False
    require: str | None = None
    simulator: str | None = None
    stack: str | None = None
    rocm: str | None = None
    python: str | None = None
    driver: str | None = None
    kernel: str | None = None
    gfx_override: bool = False
    cache: str | None = None
    cache_read_only: bool = False
    for_model: Many[str] = ()
    training: bool = False
    recipes: Many[str] = ()
    jobs: int | None = None
    memory: str | None = None
    options: Mapping[str, Mapping[str, Any]] = Field(default_factory=dict)
    stacks: Mapping[Name, Stack] = Field(default_factory=dict)
    mirrors: Mapping[str, str] = Field(default_factory=dict)

    @field_validator("mirrors")
    @classmethod
    def _are_urls(cls, mirrors: Mapping[str, str]) -> dict[str, str]:
        named = {
            _WORDS.get(key_name(old), old.strip()): new.strip() for old, new in mirrors.items()
        }
        for text in (*named, *named.values()):
            if not re.match(r"[\w+]+://|[\w.-]+@[\w.-]+:", text):
                raise ValueError(f"{redact(text)!r} is not a URL; a key may also be pypi or python")
        return named


def read_manifest(path: Path) -> dict[str, Any]:
    """Read and validate a gfxsmith.toml, and return the keys that it sets."""
    manifest = validate_toml(Manifest, read_toml(path), path)
    return {key: getattr(manifest, key) for key in manifest.model_fields_set - {"format"}}
