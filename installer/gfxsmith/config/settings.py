"""Everything that a user can set, and the parsers of option values."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gfxsmith.base.proc import Limits

if TYPE_CHECKING:
    from gfxsmith.catalog.stack import Stack


_UNIT_BYTES = {"k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_NUMBER = r"(\d{1,15}(?:\.\d+)?)\s*"


@dataclass(frozen=True, slots=True)
class Settings:
    """The merged settings of one command, made by `load_settings`.

    `environ` is what children inherit from, and what detection reads. `options` holds recipe
    options by component, as typed or as TOML gave them. `project` is the directory of gfxsmith.toml
    and the locks. `cache` is the shared cache: a URL, or a directory's whole path. `upgrade` names
    what is to move to its newest version, where no name means everything. `typed` has what came
    from flags and variables, not from a file. `from_project` names the settings that only the
    project's file gives, which somebody else may have written. `at_terminal` says that a person is
    waiting, and `holds_kernels` that the wheels must work without a compiler.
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
    cwd: Path = Path()
    requirements: tuple[Path, ...] = ()
    editable: tuple[str, ...] = ()
    extra: tuple[str, ...] = ()
    group: tuple[str, ...] = ()
    relax: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    cpu_only: tuple[str, ...] = ()
    driver: str | None = None
    kernel: str | None = None
    gfx_override: bool = False
    cache: str | None = None
    cache_read_only: bool = False
    locked: bool = False
    bundle: Path | None = None
    upgrade: tuple[str, ...] | None = None
    at_terminal: bool = False
    holds_kernels: bool = False
    typed: Mapping[str, Any] = field(default_factory=dict)
    from_project: frozenset[str] = frozenset()


# Parsers of option values. Each raises ValueError with what it expects.


def size_bytes(text: str) -> int:
    """Parse a size. 2G, 2GB and 2GiB are all 2 x 2^30 bytes."""
    match = re.fullmatch(rf"{_NUMBER}([kmgt])i?b?", text.strip().lower())
    if not match or not float(match[1]):
        raise ValueError("expected a size with a unit, such as 16G or 512M")
    return int(float(match[1]) * _UNIT_BYTES[match[2]])


def duration_s(text: str) -> float:
    """Parse a duration such as 5h30m. A bare number is seconds."""
    part = rf"{_NUMBER}(s(?:ec)?|m(?:in)?|h|d)\s*"
    text = text.strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not re.fullmatch(f"(?:{part})+", text):
        raise ValueError("expected a duration such as 90s, 45m or 5h30m")
    return sum(float(number) * _UNIT_SECONDS[unit[0]] for number, unit in re.findall(part, text))


def count(text: str) -> int:
    """Parse a positive whole number."""
    if not re.fullmatch(r"[1-9]\d{0,5}", text.strip()):
        raise ValueError("expected a whole number from 1 up")
    return int(text)


def one_of(*words: str) -> Callable[[str], str]:
    """Make a parser that accepts only these words, in any letter case."""

    def read(text: str) -> str:
        if (word := text.strip().lower()) not in words:
            raise ValueError(f"expected one of {', '.join(words)}")
        return word

    return read


def assignment(text: str) -> tuple[str, str, str]:
    """Split COMPONENT.OPTION=VALUE into its three parts."""
    match = re.fullmatch(r"\s*([\w.-]+)\.([\w-]+)\s*=(.*)", text, re.DOTALL)
    if not match:
        raise ValueError("expected COMPONENT.OPTION=VALUE, such as flash-attention.backward=false")
    return match[1], match[2], match[3].strip()
