"""Lists of PCI devices: lspci in its several layouts, and Windows' device ids."""

import re
from collections.abc import Iterator, Sequence

from gfxsmith.detect.chips import GPU_CLASSES
from gfxsmith.detect.outputs.mention import Mention, split_field

SLOT = re.compile(r"(?:[0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]\s+(.+)", re.I)
_GPU_CLASS = re.compile(
    "|".join(rf"{name}|(?:class |.*\[)?{code:04x}\b" for code, name in GPU_CLASSES.items()), re.I
)
_AMD_NAME = r"(?:Advanced Micro Devices.{0,20}\[AMD/ATI\]|ATI Technologies Inc|AMD/ATI)"
_ID = "([0-9a-f]{4})"


def lspci(lines: Sequence[str]) -> Iterator[Mention]:
    """Only a device's own line counts: a `Subsystem` under it may have vendor 1002 too."""
    for kind, description in _devices(lines):
        if not _GPU_CLASS.match(kind):
            continue
        name = re.match(rf"{_AMD_NAME}\s*(.*)", description, re.I)
        numbered = re.search(rf"(?:^|\[|^Device )1002:{_ID}\b", description, re.I)
        if numbered := numbered or (name and re.match(rf"Device {_ID}\b", name[1], re.I)):
            yield Mention(device_id=int(numbered[1], 16))
        elif name:
            yield Mention(name=re.sub(r" \((?:rev|prog-if) .*", "", name[1]))


def _devices(lines: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each device's class and description, as the plain layout has them."""
    record: dict[str, str] = {}
    for line in lines:
        key, value = split_field(line)
        if slot := SLOT.match(line):
            columns = re.findall(r'"([^"]*)"', slot[1])  # -m, -mm
            if len(columns) >= 3:
                yield columns[0], _description(columns[1], columns[2])
            else:
                kind, _, description = slot[1].partition(":")
                yield kind, description.strip()
        elif key in ("class", "vendor"):  # -vm, -vmm
            record[key] = value
        elif key == "device" and len(record) == 2:
            yield record.pop("class"), _description(record.pop("vendor"), value)


def _description(vendor: str, device: str) -> str:
    ids = [re.search(rf"(?:^|\[){_ID}\]?$", text, re.I) for text in (vendor, device)]
    return f"{ids[0][1]}:{ids[1][1]}" if ids[0] and ids[1] else f"{vendor} {device}"


def windows_adapters(lines: Sequence[str]) -> Iterator[Mention]:
    for line in lines:
        if match := re.search(rf"PCI\\VEN_1002&DEV_{_ID}", line, re.I):
            yield Mention(device_id=int(match[1], 16))
