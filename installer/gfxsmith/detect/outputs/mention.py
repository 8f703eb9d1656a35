"""What a tool says of one GPU."""

import re
from dataclasses import dataclass


@dataclass(slots=True)
class Mention:
    """Filled in as the lines go by. `gfx` is the arch as printed, which is not always its name.

    `overridable` marks a tool that asks the runtime, and so prints an override as the arch.
    """

    gfx: str = ""
    device_id: int | None = None
    name: str = ""
    uuid: str | None = None
    node: int | None = None
    overridable: bool = False


def gfx_in(text: str) -> str:
    """The target that `text` starts with, less `:xnack-`, `+sram-ecc` or `-strict`. No generic."""
    match = re.match(r"(gfx(?!0)[0-9][0-9a-f]{2,5})(?:-strict)?(?![\w-])", text.lower())
    return match[1] if match else ""


def split_field(line: str) -> tuple[str, str]:
    """("market name", "MI300X") for `MARKET_NAME: MI300X`, also in JSON's quotes."""
    key, _, value = line.partition(":")
    return field_name(key), value.strip(' \t",')


def field_name(key: str) -> str:
    return key.strip(' \t"').lower().replace("_", " ")
