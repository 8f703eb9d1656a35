"""What families.toml knows of a model family that its configs leave unsaid."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files


@dataclass(frozen=True, slots=True)
class Family:
    """One row; the file's header explains the fields. An unknown family has no `defaults`."""

    defaults: Mapping[str, object] = field(default_factory=dict)
    keys: Mapping[str, str] = field(default_factory=dict)
    parts: Mapping[str, str] = field(default_factory=dict)
    attention: bool = True
    doubt: str = ""


def family(model_type: str) -> Family:
    return _table().get(model_type.strip().lower(), Family())


@cache
def _table() -> dict[str, Family]:
    rows = tomllib.loads(files(__package__).joinpath("families.toml").read_text(encoding="utf-8"))
    table = {name: Family(attention=False) for name in rows.pop("without_attention")}
    for name, row in rows.items():
        table |= dict.fromkeys([name, *row.pop("also", [])], Family(**row))
    return {name.lower(): family for name, family in table.items()}
