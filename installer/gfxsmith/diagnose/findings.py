"""The findings that `diagnose` and `doctor` report, and their table, data/causes.toml."""

import re
import shlex
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Any

_VALUE = re.compile(r"\{(\w+)\}")
_OPTIONAL = re.compile(r"\[([^\[\]]*\{\w+\}[^\[\]]*)\]")
DATA = Path(__file__).parents[1] / "data"


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"


@dataclass(frozen=True, slots=True)
class Download:
    """One version of a distribution, from that index alone."""

    name: str
    version: str
    index: str

    def __str__(self) -> str:
        return f"{self.name}=={self.version}"


@dataclass(frozen=True, slots=True)
class Repair:
    """A change to an environment that `doctor --fix` can make and undo.

    The files to `delete` are named from its prefix. Its Python is to set the `variables`.
    """

    summary: str
    delete: tuple[Path, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict, hash=False)
    download: Download | None = None


@dataclass(frozen=True, slots=True)
class Finding:
    """One diagnosed problem, with its fix.

    `evidence` is one or more lines. `fix` is prose, and `commands` are lines for a shell. `line` is
    where a log shows it.
    """

    cause: str
    summary: str
    evidence: str
    fix: str
    commands: tuple[str, ...] = ()
    severity: Severity = Severity.ERROR
    line: int | None = None
    repair: Repair | None = None


@dataclass(frozen=True, slots=True)
class Cause:
    """One row of data/causes.toml, whose header explains the fields."""

    id: str
    summary: str
    fix: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    overrules: tuple[str, ...] = ()

    def finding(
        self, evidence: str, values: Mapping[str, str], *, line: int | None = None
    ) -> Finding:
        """Make a finding, filling in the fix with the values that are known."""
        quoted = {name: shlex.quote(value) for name, value in values.items()}
        fix = " ".join(_filled(self.fix, values))
        commands = tuple(_filled(self.commands, quoted))
        return Finding(self.id, self.summary, evidence, fix, commands, line=line)


def _filled(templates: Iterable[str], values: Mapping[str, str]) -> Iterator[str]:
    def known(text: str) -> bool:
        return all(name in values for name in _VALUE.findall(text))

    for template in templates:
        text = _OPTIONAL.sub(lambda part: part[1] if known(part[1]) else "", template)
        if known(text):
            yield _VALUE.sub(lambda name: values[name[1]], text)


@cache
def load_causes() -> Mapping[str, Cause]:
    rows = tomllib.loads((DATA / "causes.toml").read_text(encoding="utf-8"))
    return {name: Cause(name, **frozen(row)) for name, row in rows.items()}


def frozen(row: Mapping[str, Any]) -> dict[str, Any]:
    """Turn a row's lists into tuples."""
    return {key: tuple(value) if isinstance(value, list) else value for key, value in row.items()}
