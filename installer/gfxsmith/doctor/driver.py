"""Checks the kernel's side: the driver, the device files, and WSL."""

import grp
import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gfxsmith.base.files import read_text_or_empty
from gfxsmith.base.text import release_of
from gfxsmith.diagnose.findings import Finding, Repair
from gfxsmith.doctor.context import DoctorContext, finding, rocm_of
from gfxsmith.doctor.runtime import variables_repair
from gfxsmith.hardware.drivers import load_drivers
from gfxsmith.hardware.host import Driver, DriverFit, DriverMismatch
from gfxsmith.system.facts import UserGroup

_DKMS_MODULES = ("updates/dkms", "updates", "extra", "weak-updates")
_KEYS = ("var/lib/shim-signed/mok/MOK.der", "var/lib/dkms/mok.pub")
_AMD, _AUDIO = "0x1002", "0x0403"
_DEVICES = "--device=/dev/kfd --device=/dev/dri"
_PASSTHROUGH_FIXES = {
    "apptainer": "Start it with --rocm, or with --bind /dev/kfd,/dev/dri.",
    "kubernetes": "Ask for amd.com/gpu in the pod's resource limits.",
    "lxc": "Add /dev/kfd and /dev/dri to its devices.",
    "podman": f"Start it with {_DEVICES} --group-add keep-groups.",
}
_OTHERS_RW, _GROUP_RW = 0o006, 0o060
DETECTION = "HSA_ENABLE_DXG_DETECTION"
_ON_BY_DEFAULT = (7, 13)
_RUNTIME = "libhsa-runtime64.so"
# The old WSL build links this library. A later runtime loads librocdxg if the variable says so.
_WSL_BUILD = b"libdxcore.so"


def check_driver(context: DoctorContext) -> Iterator[Finding]:
    """Report the AMD GPUs that the compute driver does not offer, and why."""
    if not context.idle.cards or context.withheld:
        return
    names = ", ".join(context.idle.cards)
    others = {name: by for name, by in context.idle.cards.items() if by not in (None, "amdgpu")}
    log = f"{context.sudo}dmesg | grep -E 'amdgpu|kfd'"
    if others.keys() == context.idle.cards.keys():
        yield finding(
            "driver-not-loaded",
            "\n".join(f"{name} is bound to {by}, not to amdgpu" for name, by in others.items()),
            "Unless the card is meant for a virtual machine, remove what binds it to that "
            "driver, and reboot.",
            "grep -rE 'vfio|radeon|pci.stub' /etc/modprobe.d /proc/cmdline",
        )
    elif not context.driver.loaded:
        yield _not_loaded(context, f"amdgpu is not loaded, and the PCI bus has {names}")
    elif "amdgpu" in context.idle.cards.values():
        yield finding(
            "gpu-refused",
            f"amdgpu drives {names}, but the compute driver's topology has no node for it",
            "The kernel's log says why. If the slot has no PCIe atomics, move the card to one "
            "that is wired to the CPU. Otherwise update the kernel and linux-firmware.",
            log,
        )
    else:
        yield finding(
            "driver-mismatch",
            f"{context.driver} is loaded, but has not bound to {names}",
            "The driver is older than the card, or lacks its firmware. Update the kernel and "
            "linux-firmware, or install AMD's driver, and reboot.",
            log,
            "" if context.machine.container else "gfxsmith system amdgpu-dkms",
        )


def _not_loaded(context: DoctorContext, evidence: str) -> Finding:
    root, kernel, sudo = context.root, context.machine.kernel, context.sudo
    if context.machine.container:
        fix = "A container uses its host's driver. Run gfxsmith doctor on the host."
        return finding("driver-not-loaded", evidence, fix)
    modules = root / "lib/modules" / kernel
    built = [
        path for directory in _DKMS_MODULES for path in modules.glob(f"{directory}/amdgpu.ko*")
    ]
    sources = sorted(root.glob("usr/src/amdgpu-*"))
    if sources and not built:
        logs = sorted(root.glob("var/lib/dkms/amdgpu/*/build/make.log"))
        return finding(
            "dkms-build-failed",
            f"{evidence}\nDKMS has {sources[-1].name}, and no module for Linux {kernel}",
            "Install this kernel's headers and a driver release that supports it, or remove "
            "amdgpu-dkms and use the kernel's own amdgpu. Then reboot.",
            *(f"gfxsmith diagnose /{log.relative_to(root)}" for log in logs[-1:]),
            "gfxsmith system amdgpu-dkms",
        )
    if context.idle.obstacle:
        return finding("driver-not-loaded", evidence, f"{context.idle.obstacle}.")
    flags = root.glob("sys/firmware/efi/efivars/SecureBoot-*")
    if built and any(read_text_or_empty(flag).endswith("\x01") for flag in flags):
        key = next((key for key in _KEYS if os.path.lexists(root / key)), _KEYS[-1])
        return finding(
            "secure-boot-rejected",
            f"{evidence}\nSecure Boot is on, and DKMS built /{built[0].relative_to(root)}",
            "Enrol DKMS's key, reboot, and confirm it on the screen that appears. Or remove "
            "amdgpu-dkms to use the distribution's signed module.",
            f"{sudo}mokutil --import /{key}",
        )
    return finding(
        "driver-not-loaded",
        evidence,
        "Load it."
        + " If there is no such module, install it and reboot." * bool(context.idle.install),
        f"{sudo}modprobe amdgpu",
        context.idle.install,
    )


def check_fit(context: DoctorContext) -> Iterator[Finding]:
    """Report a driver that AMD rules out, and known bad firmware. `advice` has lesser doubts."""
    doubts = advice(context)
    if misfits := [
        mismatch for mismatch in _mismatches(context, context.driver) if mismatch not in doubts
    ]:
        where = " The driver and the kernel are the host's." if context.machine.container else ""
        fixes = "; ".join(dict.fromkeys(mismatch.fix for mismatch in misfits))
        yield finding(
            "driver-mismatch",
            "\n".join(
                [f"ROCm {context.rocm} is used with {context.driver}", *(m.why for m in misfits)]
            ),
            f"{fixes[:1].upper()}{fixes[1:]}.{where}",
            severe=misfits[0].fit is DriverFit.UNSUPPORTED,
        )


def advice(context: DoctorContext) -> list[DriverMismatch]:
    """List the mismatches that are only advice: many machines work on an older kernel."""
    misfits = _mismatches(context, replace(context.driver, firmware=()))
    return [mismatch for mismatch in misfits if mismatch.fit is DriverFit.DOUBTFUL]


def _mismatches(context: DoctorContext, driver: Driver) -> list[DriverMismatch]:
    if not (context.rocm and context.gpus and driver.loaded):
        return []
    misfits = load_drivers().misfits(driver, context.rocm, [gpu.arch for gpu in context.gpus])
    return [mismatch for mismatch in misfits if mismatch.fit is not DriverFit.UNKNOWN]


def check_bus(context: DoctorContext) -> Iterator[Finding]:
    """Report a card whose audio device (PCI function 1) is there without its GPU (function 0)."""
    for sound in sorted(context.root.glob("sys/bus/pci/devices/*.1")):
        gpu = sound.with_suffix(".0")
        vendor, kind = read_text_or_empty(sound / "vendor"), read_text_or_empty(sound / "class")
        if vendor.startswith(_AMD) and kind.startswith(_AUDIO) and not os.path.lexists(gpu):
            yield finding(
                "gpu-off-the-bus",
                f"the PCI bus has an AMD card's sound device at {sound.name}, and no {gpu.name}",
                "Unless it was removed on purpose, scan the bus again. If that fails, turn "
                "the machine off, reseat the card, and check its power cables.",
                f"echo 1 | {context.sudo}tee /sys/bus/pci/rescan",
                severe=False,
            )


def check_access(context: DoctorContext) -> Iterator[Finding]:
    """Check that /dev/kfd and the render nodes exist, and that this user may open them."""
    served = [gpu for gpu in context.detection.gpus if gpu.reported]
    if context.machine.wsl or not (served or context.withheld):
        return
    dev = context.root / "dev"
    minors = sorted({gpu.reported.get("drm_render_minor", 0) for gpu in served} - {0})
    render = [path for minor in minors if os.path.lexists(path := dev / f"dri/renderD{minor}")]
    absent = ["/dev/kfd"] * (not os.path.lexists(dev / "kfd"))
    if not served or (minors and not render):
        absent.append("the GPU's /dev/dri/renderD*")
    if absent:
        yield _missing_device_finding(context, " and ".join(absent))
        return
    # Where one GPU of several may be opened, the others were withheld on purpose.
    denied = [path for path in render if not _can_open(path, context)]
    denied = [dev / "kfd"] * (not _can_open(dev / "kfd", context)) + (
        denied if denied == render else []
    )
    if denied:
        yield _permission_finding(context, denied)


def _missing_device_finding(context: DoctorContext, absent: str) -> Finding:
    evidence = f"the driver has an AMD GPU, but this process lacks {absent}"
    if kind := context.machine.container:
        how = _PASSTHROUGH_FIXES.get(kind, f"Start it with {_DEVICES}.")
        how += " To build, it needs no GPU: name the arch with --arch."
        return finding(
            "kfd-missing-in-container", f"{evidence} ({kind})", how, severe=not context.named
        )
    return finding(
        "kfd-missing-in-container",
        evidence,
        f"If this is a container or a sandbox, pass the devices in ({_DEVICES}). In a batch "
        "job, ask for a GPU. Otherwise have udev recreate them.",
        f"{context.sudo}udevadm trigger --action=add",
    )


def _can_open(path: Path, context: DoctorContext) -> bool:
    """Try to open it: unlike access(), that also tests a container's list of allowed devices."""
    if context.machine.recorded:
        status, group = path.stat(), _group(path, context)
        is_left_out = group.gid and not group.listed and context.machine.user != "root"
        is_open = status.st_mode & _OTHERS_RW == _OTHERS_RW
        return os.access(path, os.R_OK | os.W_OK) and (is_open or not is_left_out)
    try:
        os.close(os.open(path, os.O_RDWR))
    except OSError as error:
        return not isinstance(error, PermissionError)
    return True


def _group(path: Path, context: DoctorContext) -> UserGroup:
    gid, machine = path.stat().st_gid, context.machine
    if known := next((group for group in machine.groups if group.gid == gid), None):
        return known
    if machine.recorded:
        return UserGroup(str(gid), None, listed=False, active=False)
    active = gid in (os.getegid(), *os.getgroups())
    with suppress(KeyError):
        entry = grp.getgrgid(gid)
        return UserGroup(entry.gr_name, gid, machine.user in entry.gr_mem, active)
    return UserGroup(str(gid), gid, listed=False, active=active)


def _permission_finding(context: DoctorContext, paths: Sequence[Path]) -> Finding:
    machine, sudo = context.machine, context.sudo
    owners = {path: _group(path, context) for path in paths}
    evidence = "\n".join(
        f"{machine.user} may not open /{path.relative_to(context.root)} "
        f"(group {group.name}, id {path.stat().st_gid}, mode {path.stat().st_mode & 0o777:o})"
        for path, group in list(owners.items())[:2]
    )
    groups = list(dict.fromkeys(owners.values()))
    is_for_root = any(
        not path.stat().st_gid or path.stat().st_mode & _GROUP_RW != _GROUP_RW for path in paths
    )
    commands = []
    if machine.container:
        ids = " ".join(f"--group-add {gid}" for gid in sorted({p.stat().st_gid for p in paths}))
        ids = "--group-add keep-groups" if machine.container == "podman" else ids
        fix = f"Start the container with {_DEVICES} {ids}. A mounted volume is not enough."
    elif is_for_root:
        rule = 'SUBSYSTEM=="kfd|drm", KERNEL=="kfd|renderD*", GROUP="render", MODE="0660"'
        fix = "No group may open it. Give it to the group render, join that, and log in again."
        commands = [
            f"echo '{rule}' | {sudo}tee /etc/udev/rules.d/70-amdgpu-render.rules",
            f"{sudo}udevadm control --reload && {sudo}udevadm trigger",
            f"{sudo}usermod -aG render {shlex.quote(machine.user)}",
        ]
    elif absent := [group.name for group in groups if not (group.listed or group.active)]:
        fix = "Join the group that owns it, and log in again."
        commands = [sudo + shlex.join(["usermod", "-aG", ",".join(absent), machine.user])]
    elif waiting := [group.name for group in groups if not group.active]:
        fix = "Your group membership starts at the next login. Log in again, or for one shell:"
        commands = [shlex.join(["newgrp", waiting[0]])]
    else:
        fix = "The groups are right, so a cgroup or SELinux denies it. "
        fix += "In a batch job, ask for a GPU."
    return finding("kfd-permission", evidence, fix, *commands)


def check_wsl(context: DoctorContext) -> Iterator[Finding]:
    """Check that WSL has /dev/dxg, and that the HSA runtime in use supports it."""
    if not context.machine.wsl:
        return
    if not os.path.lexists(context.root / "dev/dxg"):
        yield _no_device(context)
        return
    environment, system = context.environment, context.rocms.in_use
    packages = environment.packages.values() if environment else ()
    bundled = [library.path for package in packages for library in package.named(_RUNTIME)]
    installed = sorted(system.prefix.glob(f"lib/{_RUNTIME}*")) if system else []
    if not (runtime := bundled or installed):
        return
    torch = environment and environment.rocm_torch
    version = rocm_of(torch) if torch and bundled else system and system.version
    if _contains(runtime, DETECTION.encode()):
        value = context.environ.get(DETECTION)
        if value == "0" or (not value and release_of(version or "0") < _ON_BY_DEFAULT):
            yield finding(
                "wsl-runtime-library",
                f"{runtime[0]} looks for /dev/kfd, as {DETECTION} is {value or 'not set'}",
                "Have it look for /dev/dxg. It needs librocdxg for that.",
                f"export {DETECTION}=1",
                repair=variables_repair(context, {DETECTION: "1"}) if value is None else None,
            )
    elif not _contains(runtime, _WSL_BUILD):
        replacement = _contains(installed, _WSL_BUILD) or _contains(installed, DETECTION.encode())
        yield _kfd_only_finding(context, runtime, has_replacement=replacement)


def _kfd_only_finding(
    context: DoctorContext, runtime: Sequence[Path], *, has_replacement: bool
) -> Finding:
    evidence = f"{runtime[0]} supports only /dev/kfd, which WSL does not have"
    in_torch = [path for path in runtime if path.parent.parts[-2:] == ("torch", "lib")]
    if not (context.environment and in_torch):
        fix = "Install a ROCm for WSL: a release that loads librocdxg, and that library."
        return finding("wsl-runtime-library", evidence, fix)
    files = context.environment.inside(in_torch) if has_replacement else None
    first = "Remove" if has_replacement else "Install ROCm's runtime for WSL. Then remove"
    return finding(
        "wsl-runtime-library",
        evidence,
        f"{first} torch's copy, so that the system's is loaded.",
        shlex.join(["rm", *map(str, in_torch)]),
        repair=Repair(f"remove torch's own {_RUNTIME}", delete=files) if files else None,
    )


def _no_device(context: DoctorContext) -> Finding:
    evidence = "this is WSL, and there is no /dev/dxg"
    if context.machine.container:
        fix = "Start it with --device=/dev/dxg, and mount libdxcore.so from /usr/lib/wsl/lib."
        return finding("kfd-missing-in-container", evidence, fix)
    fix = "Use WSL 2, and install AMD Software: Adrenalin Edition in Windows. Then restart WSL."
    return finding("driver-not-loaded", evidence, fix, "wsl.exe --update", "wsl.exe --shutdown")


def _contains(files: Sequence[Path], word: bytes) -> bool:
    with suppress(OSError):
        return any(word in file.read_bytes() for file in files[:1])
    return False
