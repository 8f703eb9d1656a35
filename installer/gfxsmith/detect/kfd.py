"""The compute driver's topology, read as the runtime's libhsakmt reads it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

from gfxsmith.detect import sysfs
from gfxsmith.detect.chips import AMD_VENDOR, chip_of_id, unknown_id_warning
from gfxsmith.detect.found import Found, uuid_of
from gfxsmith.model.arch import arch_of_target_version

_NODES = ("sys/class/kfd/kfd/topology/nodes", "sys/devices/virtual/kfd/kfd/topology/nodes")
_PROPERTY = re.compile(r"^(\w+) (\d{1,20})\s*$", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Topology:
    """`withheld` counts the nodes that could not be read: cards that a container was not given."""

    present: bool
    gpus: tuple[Found, ...] = ()
    withheld: int = 0
    warnings: tuple[str, ...] = ()


def read_topology(root: Path) -> Topology:
    folder = next((root / path for path in _NODES if sysfs.names_in(root / path)), None)
    if folder is None:
        return Topology(present=False)
    render_nodes = {name for name in sysfs.names_in(root / "dev/dri") if name.startswith("renderD")}
    numbers = sorted((name for name in sysfs.names_in(folder) if name.isdecimal()), key=int)
    nodes = [_properties(folder / number) for number in numbers]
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
    return {key: int(value) for key, value in _PROPERTY.findall(sysfs.read(node / "properties"))}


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
