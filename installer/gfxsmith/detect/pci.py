"""The GPUs on the PCI bus, which shows them even where no driver is loaded."""

from dataclasses import dataclass
from pathlib import Path

from gfxsmith.detect import sysfs
from gfxsmith.detect.chips import AMD_VENDOR, GPU_CLASSES

NVIDIA_VENDOR = 0x10DE
_CLASS_3D = 0x0302


@dataclass(frozen=True, slots=True)
class Card:
    """`unique_id` is 0 unless amdgpu drives the card and gives it one."""

    address: str
    vendor: int
    device_id: int
    driver: str | None
    unique_id: int


def read_cards(root: Path) -> list[Card]:
    """AMD's and NVIDIA's GPUs, in bus order."""
    folder = root / "sys/bus/pci/devices"
    cards = []
    for address in sysfs.names_in(folder):
        device = folder / address
        vendor = sysfs.read_hex(device / "vendor")
        if vendor not in (AMD_VENDOR, NVIDIA_VENDOR):
            continue
        kind = sysfs.read_hex(device / "class") >> 8
        if kind in GPU_CLASSES or (vendor, kind) == (NVIDIA_VENDOR, _CLASS_3D):
            device_id = sysfs.read_hex(device / "device")
            unique_id = sysfs.read_hex(device / "unique_id")
            cards.append(Card(address, vendor, device_id, _driver(device), unique_id))
    return cards


def _driver(device: Path) -> str | None:
    try:
        return (device / "driver").readlink().name
    except OSError:
        return None
