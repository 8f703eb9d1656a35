"""GPU detection: from the driver's topology, the PCI bus, vendor tools or their saved output."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gfxsmith.base import proc
from gfxsmith.base.errors import UsageError
from gfxsmith.base.files import read_text
from gfxsmith.hardware import sysfs
from gfxsmith.hardware.arch import ArchTable, Known
from gfxsmith.hardware.host import MASKS, OVERRIDE, Detection, Found, Survey, uuid_of
from gfxsmith.hardware.selection import BUILD_VARIABLES, choose
from gfxsmith.hardware.simulator import preloaded_simulator, simulated_arch
from gfxsmith.hardware.sysfs import PciCard, Topology
from gfxsmith.hardware.tool_output import read_output

_PASS_DEVICES = "a container needs --device /dev/kfd --device /dev/dri"
MAX_OUTPUT_BYTES = 4 * 2**20
TIMEOUT_S = 20
_ROCM_TOOLS = (("rocminfo",), ("offload-arch",), ("amdgpu-arch",), ("amd-smi", "static", "--asic"))
# Windows knows the card before ROCm is installed in WSL.
_ADAPTERS = "(Get-CimInstance Win32_VideoController).PNPDeviceID"
_WINDOWS_TOOLS = (("powershell.exe", "-NoProfile", "-NonInteractive", "-Command", _ADAPTERS),)


def detect(table: ArchTable, *, environ: Mapping[str, str], sysroot: Path | None) -> Detection:
    """Detect this machine's GPUs, and choose the archs to build for.

    With a `sysroot`, read the files under it and start no program.
    """
    if sysroot is not None and not os.path.isdir(sysroot):  # noqa: PTH112 (is_dir can raise)
        raise UsageError(
            f"the sysroot {sysroot} is not a directory",
            hint="name a directory that holds a machine's sys/ and dev/",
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
    """Find the GPUs under `root`. Vendor tools run in `tool_env`, and not at all without one."""
    topology = sysfs.read_topology(root)
    cards = sysfs.read_cards(root)
    amd_cards = [card for card in cards if card.vendor == sysfs.AMD_VENDOR]
    if topology.gpus:
        warnings = (
            *topology.warnings,
            *_access_warnings(root),
            *_ignored_cards(topology, amd_cards),
        )
        return Survey("the driver's topology", topology.gpus, warnings)
    if amd_cards:
        return _survey_bus(topology, amd_cards)
    devices = sysfs.names_in(root / "dev")
    wsl = "dxg" in devices or "microsoft" in sysfs.read(root / "proc/version").lower()
    # A sandbox may pass /dev/kfd through and hide sysfs.
    if tool_env is not None and (wsl or ("kfd" in devices and not topology.present)):
        return ask_tools(root, table, tool_env, wsl=wsl)
    return Survey("sysfs", (), topology.warnings, _why_none(root, topology, cards, wsl=wsl))


def _survey_bus(topology: Topology, cards: Sequence[PciCard]) -> Survey:
    gpus, warnings = [], []
    for card in cards:
        if chip := sysfs.chip_of_id(card.device_id):
            gpus.append(Found(chip.arch, chip.name, uuid_of(card.unique_id)))
            warnings.append(f"{chip.name} is known only by its PCI id: {_unusable(card, topology)}")
        else:
            warnings.append(sysfs.unknown_id_warning(card.device_id))
    why_none = "the AMD GPUs on the PCI bus are not in gfxsmith's table"
    return Survey("the PCI bus", tuple(gpus), tuple(warnings), why_none, runnable=False)


def _unusable(card: PciCard, topology: Topology) -> str:
    if card.driver not in (None, "amdgpu"):
        return f"it is bound to {card.driver}, not to amdgpu"
    if topology.withheld:
        return f"this process has no access to the card; {_PASS_DEVICES}"
    if topology.present or card.driver:
        return "the compute driver (KFD) did not accept it; `dmesg | grep -E 'kfd|amdgpu'` says why"
    return "the amdgpu driver is not loaded, and nothing can run on the card until it is"


def _access_warnings(root: Path) -> Iterator[str]:
    if "kfd" not in sysfs.names_in(root / "dev"):
        yield f"/dev/kfd is missing, so nothing can run on the GPU here; {_PASS_DEVICES}"
    elif not os.access(root / "dev/kfd", os.R_OK | os.W_OK):
        yield (
            "this user may not open /dev/kfd, so nothing can run on the GPU; "
            "run `sudo usermod -aG render,video $USER` and log in again"
        )


def _ignored_cards(topology: Topology, cards: Sequence[PciCard]) -> Iterator[str]:
    """A new card on an old kernel leaves only the integrated GPU in the topology."""
    if topology.withheld:
        return
    driven = {gpu.arch for gpu in topology.gpus}
    ids = {gpu.reported.get("device_id") for gpu in topology.gpus}
    for card in cards:
        chip = sysfs.chip_of_id(card.device_id)
        if chip and chip.arch not in driven and card.device_id not in ids:
            cause = _unusable(card, topology)
            yield f"{chip.name} ({chip.arch}) at {card.address} is ignored: {cause}"


def _why_none(root: Path, topology: Topology, cards: Sequence[PciCard], *, wsl: bool) -> str:
    if wsl:
        return "WSL shows its GPUs only to the vendor tools, which --sysroot does not start"
    if topology.withheld:
        return f"this process may not read the driver's GPU nodes; {_PASS_DEVICES}"
    driver = "the amdgpu driver " + ("lists none" if topology.present else "is not loaded")
    if any(card.vendor == sysfs.NVIDIA_VENDOR for card in cards):
        return f"{driver}, and the GPU on the PCI bus is NVIDIA's"
    if not sysfs.names_in(root / "sys/bus/pci/devices"):
        return f"{driver}, and no PCI bus can be seen"
    return f"{driver}, and there is none on the PCI bus"


def detect_from(table: ArchTable, path: Path, *, environ: Mapping[str, str]) -> Detection:
    """Detect GPUs from a tool's saved output.

    The file describes another machine, so this one's masks and overrides do not apply to it.
    """
    survey = read_output(read_text(path, limit_bytes=MAX_OUTPUT_BYTES), table, source=path.name)
    if survey is None:
        raise UsageError(
            f"{path} holds no tool output that names a GPU's arch or PCI id",
            hint="save the output of `rocminfo`, `amd-smi static --asic` or `lspci -nn`",
        )
    unused = sorted(name for name in environ if name in MASKS or name.startswith(OVERRIDE))
    if unused and survey.gpus:
        note = f"not applied to saved output: this shell's {', '.join(unused)}"
        survey = replace(survey, warnings=(*survey.warnings, note))
    return choose(survey, table, {k: environ[k] for k in BUILD_VARIABLES if k in environ})


def ask_tools(root: Path, table: ArchTable, environ: Mapping[str, str], *, wsl: bool) -> Survey:
    """Run vendor tools until one names a GPU. They run unmasked, as masks are applied later."""
    env = {k: v for k, v in environ.items() if k not in MASKS and not k.startswith(OVERRIDE)}
    if wsl:
        env.setdefault("HSA_ENABLE_DXG_DETECTION", "1")
    search_path = os.pathsep.join(_tool_directories(root, environ))
    failures = []
    for name, *arguments in _ROCM_TOOLS + (_WINDOWS_TOOLS if wsl else ()):
        if (program := shutil.which(name, path=search_path)) is None:
            continue
        finished = proc.run([program, *arguments], env=env, timeout_s=TIMEOUT_S)
        survey = read_output(finished.output, table, source=name)
        if survey and survey.gpus:
            return survey
        if finished.timed_out:
            failures.append(f"{name} timed out after {TIMEOUT_S} s")
        else:
            failures.append(survey.why_none if survey else f"{name} names no AMD GPU")
    place = "WSL has no driver topology" if wsl else "sysfs is hidden here"
    answers = "; ".join(failures) or "no rocminfo, offload-arch or amd-smi is installed"
    return Survey("the vendor tools", why_none=f"{place}, and {answers}")


def _tool_directories(root: Path, environ: Mapping[str, str]) -> Iterator[str]:
    yield from filter(None, environ.get("PATH", "").split(os.pathsep))
    trees = [Path(environ[name]) for name in ("ROCM_PATH", "ROCM_HOME") if environ.get(name)]
    for pattern in ("opt/rocm/core*", "opt/rocm", "opt/rocm-*"):
        trees += sorted(root.glob(pattern), reverse=True)
    for tree in trees:
        yield from (
            os.fspath(tree / directory) for directory in ("bin", "lib/llvm/bin", "llvm/bin")
        )
