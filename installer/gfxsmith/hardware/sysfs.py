"""Reads GPUs and their driver from the kernel's files, and looks up PCI ids in data/pci.toml."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import MappingProxyType

from gfxsmith.hardware.arch import DATA, arch_of_target_version
from gfxsmith.hardware.host import Driver, Found, uuid_of

_NODES = ("sys/class/kfd/kfd/topology/nodes", "sys/devices/virtual/kfd/kfd/topology/nodes")
_PROPERTY = re.compile(r"^(\w+) (\d{1,20})\s*$", re.MULTILINE)
_PAGE_BYTES = 65536
NVIDIA_VENDOR = 0x10DE
_CLASS_3D = 0x0302
AMD_VENDOR = 0x1002
GPU_CLASSES = {
    0x0300: "VGA compatible controller",
    0x0380: "Display controller",
    0x1200: "Processing accelerators",
}
_FIRMWARE = "_fw_version"


@dataclass(frozen=True, slots=True)
class Topology:
    """The GPUs that the compute driver (KFD) lists.

    `withheld` counts the nodes that could not be read: cards that a container was not given.
    """

    present: bool
    gpus: tuple[Found, ...] = ()
    withheld: int = 0
    warnings: tuple[str, ...] = ()


def read_topology(root: Path) -> Topology:
    directory = next((root / path for path in _NODES if names_in(root / path)), None)
    if directory is None:
        return Topology(present=False)
    render_nodes = {name for name in names_in(root / "dev/dri") if name.startswith("renderD")}
    numbers = sorted((name for name in names_in(directory) if name.isdecimal()), key=int)
    nodes = [_properties(directory / number) for number in numbers]
    gpus, warnings = [], []
    position = 0  # the runtime numbers only the nodes that it can open
    for node in filter(None, nodes):
        minor = node.get("drm_render_minor")
        reachable = not (render_nodes and minor) or f"renderD{minor}" in render_nodes
        if _is_amd_gpu(node):
            if gpu := _gpu(node, position if reachable else None):
                gpus.append(gpu)
            else:
                warnings.append(unknown_id_warning(node.get("device_id", 0)))
        position += reachable
    return Topology(True, tuple(gpus), nodes.count({}), tuple(warnings))


def _properties(node: Path) -> dict[str, int]:
    return {key: int(value) for key, value in _PROPERTY.findall(read(node / "properties"))}


def _is_amd_gpu(node: Mapping[str, int]) -> bool:
    """An old APU is one node with both CPU cores and SIMDs; an NPU has no SIMDs."""
    has_simds = node.get("simd_count", node.get("gfx_target_version", 0)) > 0
    return has_simds and node.get("vendor_id", 0) in (0, AMD_VENDOR)


def _gpu(node: dict[str, int], position: int | None) -> Found | None:
    """Old kernels give no `gfx_target_version`, and the runtime then goes by the device id."""
    chip = chip_of_id(node.get("device_id"))
    arch = arch_of_target_version(node.get("gfx_target_version", 0)) or (chip and chip.arch)
    if not arch:
        return None
    return Found(
        arch=arch,
        name=chip.name if chip and chip.arch == arch else f"AMD {arch}",
        uuid=uuid_of(node.get("unique_id", 0)),
        node=position,
        reachable=position is not None,
        reported=MappingProxyType(node),
    )


# Reads the kernel's small files. Any of them may be missing, or forbidden to a container.


def read(path: Path) -> str:
    """Read a sysfs file, or return "" if it cannot be read."""
    try:
        with path.open(encoding="ascii", errors="replace") as stream:
            return stream.read(_PAGE_BYTES).strip()
    except OSError:
        return ""


def read_hex(path: Path) -> int:
    """Read a hexadecimal number, or return 0 if there is none."""
    try:
        return int(read(path), 16)
    except ValueError:
        return 0


def names_in(directory: Path) -> list[str]:
    """List a directory in sorted order, or return [] if it cannot be read."""
    try:
        return sorted(entry.name for entry in directory.iterdir())
    except OSError:
        return []


@dataclass(frozen=True, slots=True)
class PciCard:
    """A GPU on the PCI bus. `unique_id` is 0 unless amdgpu drives the card and gives it one."""

    address: str
    vendor: int
    device_id: int
    driver: str | None
    unique_id: int


def read_cards(root: Path) -> list[PciCard]:
    """List AMD's and NVIDIA's GPUs, in bus order."""
    directory = root / "sys/bus/pci/devices"
    cards = []
    for address in names_in(directory):
        device = directory / address
        vendor = read_hex(device / "vendor")
        if vendor not in (AMD_VENDOR, NVIDIA_VENDOR):
            continue
        kind = read_hex(device / "class") >> 8
        if kind in GPU_CLASSES or (vendor, kind) == (NVIDIA_VENDOR, _CLASS_3D):
            device_id = read_hex(device / "device")
            unique_id = read_hex(device / "unique_id")
            cards.append(PciCard(address, vendor, device_id, _driver(device), unique_id))
    return cards


def _driver(device: Path) -> str | None:
    try:
        return (device / "driver").readlink().name
    except OSError:
        return None


@dataclass(frozen=True, slots=True)
class Chip:
    arch: str
    name: str


def chip_of_id(device_id: int | None) -> Chip | None:
    return None if device_id is None else _tables()[0].get(device_id)


def arch_of_code_name(text: str) -> str | None:
    """Look up the longest code name that `text` starts with: "Navi 23 WKS-XL", "navi31"."""
    words = re.findall(r"[a-z0-9]+", text.lower()[:80])
    starts = ("".join(words[:count]) for count in range(len(words), 0, -1))
    return next(filter(None, map(_tables()[1].get, starts)), None)


def unknown_id_warning(device_id: int) -> str:
    return (
        f"the AMD GPU with PCI id 1002:{device_id:04x} (device 0x{device_id:04x}) is ignored: it "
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


def read_driver(root: Path) -> Driver:
    """Read the driver's versions. Only AMD's DKMS build gives the module one."""
    banner = re.match(r"Linux version (\S+)", read(root / "proc/version"))
    kernel = banner[1] if banner else read(root / "proc/sys/kernel/osrelease")
    if "microsoft" in kernel.lower():  # under WSL the driver is Windows', whatever the kernel
        return Driver()
    module, drm = root / "sys/module/amdgpu", root / "sys/class/drm"
    cards = (name for name in names_in(drm) if re.fullmatch(r"card\d+", name))
    firmware = (_firmware(drm / card / "device/fw_version") for card in cards)
    return Driver(
        version=read(module / "version") or None,
        kernel=kernel or None,
        loaded=bool(names_in(module)),
        firmware=tuple(filter(None, firmware)),
    )


def _firmware(directory: Path) -> dict[str, int]:
    names = (name for name in names_in(directory) if name.endswith(_FIRMWARE))
    return {name.removesuffix(_FIRMWARE): read_hex(directory / name) for name in names}
