"""The arch of a PCI device id or of a chip's code name, from data/pci.toml."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache

from gfxsmith.catalog.archs import DATA

AMD_VENDOR = 0x1002
GPU_CLASSES = {
    0x0300: "VGA compatible controller",
    0x0380: "Display controller",
    0x1200: "Processing accelerators",
}


@dataclass(frozen=True, slots=True)
class Chip:
    arch: str
    name: str


def chip_of_id(device_id: int | None) -> Chip | None:
    return None if device_id is None else _tables()[0].get(device_id)


def arch_of_code_name(text: str) -> str | None:
    """The arch of the longest code name that `text` starts with: "Navi 23 WKS-XL", "navi31"."""
    words = re.findall(r"[a-z0-9]+", text.lower()[:80])
    starts = ("".join(words[:count]) for count in range(len(words), 0, -1))
    return next(filter(None, map(_tables()[1].get, starts)), None)


def unknown_id_warning(device_id: int) -> str:
    return (
        f"the AMD GPU with PCI id 1002:{device_id:04x} (device 0x{device_id:04x}) is left out: it "
        "is older than gfx803 or newer than gfxsmith's table; if it is new, name it with --arch"
    )


@cache
def _tables() -> tuple[dict[int, Chip], dict[str, str]]:
    data = tomllib.loads((DATA / "pci.toml").read_text(encoding="utf-8"))
    by_id: dict[int, Chip] = {}
    by_code_name: dict[str, str] = {}
    for arch, chips in data["chips"].items():
        for key, ids in chips.items():
            names = key.split(" / ")
            by_code_name |= {name.lower().replace(" ", ""): arch for name in names}
            for text in ids.split():
                by_id[int(text, 16)] = Chip(arch, f"AMD {data['names'].get(text, names[0])}")
    return by_id, by_code_name
