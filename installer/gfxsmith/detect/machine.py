"""Detection on this machine: the driver's topology, else the PCI bus, else the vendor tools."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gfxsmith.detect import sysfs
from gfxsmith.detect.chips import AMD_VENDOR, chip_of_id, unknown_id_warning
from gfxsmith.detect.choose import choose
from gfxsmith.detect.found import Found, Survey, uuid_of
from gfxsmith.detect.kfd import Topology, read_topology
from gfxsmith.detect.pci import NVIDIA_VENDOR, Card, read_cards
from gfxsmith.detect.preloaded import preloaded_simulator, simulated_arch
from gfxsmith.errors import UsageError
from gfxsmith.model.arch import Known
from gfxsmith.model.archtable import ArchTable
from gfxsmith.model.host import Detection

_PASS_DEVICES = "a container needs --device /dev/kfd --device /dev/dri"


def detect(table: ArchTable, *, environ: Mapping[str, str], sysroot: Path | None) -> Detection:
    """With a `sysroot`, read the files under it and start no program."""
    if sysroot is not None and not os.path.isdir(sysroot):  # noqa: PTH112 (is_dir can raise)
        raise UsageError(
            f"the sysroot {sysroot} is not a folder",
            hint="name a folder that holds a machine's sys/ and dev/",
        )
    if sysroot is None and preloaded_simulator():
        return _under_simulator(table, environ)
    survey = survey_machine(sysroot or Path("/"), table, None if sysroot else environ)
    return choose(survey, table, environ)


def _under_simulator(table: ArchTable, environ: Mapping[str, str]) -> Detection:
    """Nothing of the driver's is read, as that would start the simulator in this process."""
    why = "AMD's simulator is preloaded; it is not a GPU, and it hides any that is here"
    found = choose(Survey("the simulator", why_none=why), table, environ)
    if not (arch := simulated_arch(environ)):
        return found
    why = f"{why}; it simulates {arch}"
    return replace(found, build_for=(arch,), arch=Known(arch), why=why, warnings=(why,))


def survey_machine(root: Path, table: ArchTable, tool_env: Mapping[str, str] | None) -> Survey:
    """Vendor tools run in `tool_env`, and not at all without one."""
    topology = read_topology(root)
    cards = read_cards(root)
    amd_cards = [card for card in cards if card.vendor == AMD_VENDOR]
    if topology.gpus:
        warnings = (*topology.warnings, *_access_faults(root), *_passed_over(topology, amd_cards))
        return Survey("the driver's topology", topology.gpus, warnings)
    if amd_cards:
        return _survey_bus(topology, amd_cards)
    devices = sysfs.names_in(root / "dev")
    wsl = "dxg" in devices or "microsoft" in sysfs.read(root / "proc/version").lower()
    # A sandbox may pass /dev/kfd through and hide sysfs.
    if tool_env is not None and (wsl or ("kfd" in devices and not topology.present)):
        from gfxsmith.detect.tools import ask_tools

        return ask_tools(root, table, tool_env, wsl=wsl)
    return Survey("sysfs", (), topology.warnings, _why_none(root, topology, cards, wsl=wsl))


def _survey_bus(topology: Topology, cards: Sequence[Card]) -> Survey:
    gpus, warnings = [], []
    for card in cards:
        if chip := chip_of_id(card.device_id):
            gpus.append(Found(chip.arch, chip.name, uuid_of(card.unique_id)))
            warnings.append(f"{chip.name} is known only by its PCI id: {_unusable(card, topology)}")
        else:
            warnings.append(unknown_id_warning(card.device_id))
    why_none = "the AMD GPUs on the PCI bus are not in gfxsmith's table"
    return Survey("the PCI bus", tuple(gpus), tuple(warnings), why_none, runnable=False)


def _unusable(card: Card, topology: Topology) -> str:
    if card.driver not in (None, "amdgpu"):
        return f"it is bound to {card.driver}, not to amdgpu"
    if topology.withheld:
        return f"this process was not given the card; {_PASS_DEVICES}"
    if topology.present or card.driver:
        return "the compute driver (KFD) did not take it; `dmesg | grep -E 'kfd|amdgpu'` says why"
    return "the amdgpu driver is not loaded, and nothing can run on the card until it is"


def _access_faults(root: Path) -> Iterator[str]:
    if "kfd" not in sysfs.names_in(root / "dev"):
        yield f"/dev/kfd is missing, so nothing can run on the GPU here; {_PASS_DEVICES}"
    elif not os.access(root / "dev/kfd", os.R_OK | os.W_OK):
        yield (
            "this user may not open /dev/kfd, so nothing can run on the GPU; "
            "run `sudo usermod -aG render,video $USER` and log in again"
        )


def _passed_over(topology: Topology, cards: Sequence[Card]) -> Iterator[str]:
    """A new card on an old kernel leaves only the integrated GPU in the topology."""
    if topology.withheld:
        return
    driven = {gpu.arch for gpu in topology.gpus}
    ids = {gpu.reported.get("device_id") for gpu in topology.gpus}
    for card in cards:
        chip = chip_of_id(card.device_id)
        if chip and chip.arch not in driven and card.device_id not in ids:
            cause = _unusable(card, topology)
            yield f"{chip.name} ({chip.arch}) at {card.address} is left out: {cause}"


def _why_none(root: Path, topology: Topology, cards: Sequence[Card], *, wsl: bool) -> str:
    if wsl:
        return "WSL shows its GPUs only to the vendor tools, which --sysroot does not start"
    if topology.withheld:
        return f"this process may not read the driver's GPU nodes; {_PASS_DEVICES}"
    driver = "the amdgpu driver " + ("lists none" if topology.present else "is not loaded")
    if any(card.vendor == NVIDIA_VENDOR for card in cards):
        return f"{driver}, and the GPU on the PCI bus is NVIDIA's"
    if not sysfs.names_in(root / "sys/bus/pci/devices"):
        return f"{driver}, and no PCI bus can be seen"
    return f"{driver}, and there is none on the PCI bus"
