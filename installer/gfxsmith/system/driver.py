"""Plans the installation of AMD's kernel driver, and of ROCm as system packages."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gfxsmith.base.files import read_text_or_empty
from gfxsmith.catalog.stack import ROCM
from gfxsmith.hardware.drivers import load_drivers
from gfxsmith.hardware.host import Driver, DriverFit
from gfxsmith.system.facts import ForOldKernels, PackagingLine
from gfxsmith.system.machine import Site, Unpublished, exists, for_manager
from gfxsmith.system.needs import Need, NeedStatus
from gfxsmith.system.repositories import sources_for

DRIVER, DKMS = "driver", "amdgpu-dkms"
_SECURE_BOOT = "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
_BLACKLIST_IN_FILE = re.compile(r"^\s*(blacklist amdgpu|install amdgpu \S*(false|true))\s*$", re.M)
_BLACKLIST_AT_BOOT = re.compile(r"(?<!\S)(nomodeset|\S*blacklist=(\S*,)?amdgpu(,\S*)?)(?!\S)")
_WITHOUT_ROOT = "gfxsmith install rocm uses AMD's pip packages, which need no root"
_WSL = "under WSL, ROCm also needs librocdxg, from https://github.com/ROCm/librocdxg"


@dataclass(frozen=True, slots=True)
class Card:
    """An AMD GPU: `served` by the driver, or else on the bus and `bound_to` a driver or none."""

    name: str
    integrated: bool
    served: bool
    bound_to: str | None = None


def driver_need(name: str, site: Site, cards: Sequence[Card]) -> Need:
    """Plan the driver. `name` is DRIVER for whichever suits the cards, or DKMS for AMD's own."""
    machine = site.machine
    if machine.container or machine.wsl:
        return _guest_need(name, site)
    served = [card for card in cards if card.served]
    idle = [card for card in cards if not card.served and card.bound_to in (None, "amdgpu")]
    # Firmware may turn an integrated GPU off beside a card, and that is no fault.
    idle = [card for card in idle if not (served and card.integrated)]
    loaded = read_text_or_empty(
        site.root / "sys/module/amdgpu/version"
    ).strip()  # only AMD's has one
    named = site.facts.driver_for_rocm.get(".".join((site.rocm or "").split(".")[:2]))
    releases = sorted(site.facts.drivers.items(), key=lambda each: each[0] != named)
    release, module = next(
        (each for each in releases if _supports_rocm(each[0], site)), releases[0]
    )
    if name == DKMS and loaded and not _is_older(loaded, module):
        if _supports_rocm(loaded, site):
            return Need(name, NeedStatus.PRESENT, f"AMD's amdgpu {loaded} is loaded")
        how = f"remove {DKMS} and its repository, and reboot; or use a newer stack"
        return Need(
            name, NeedStatus.BLOCKED, f"amdgpu {loaded} is too new for ROCm {site.rocm}; {how}"
        )
    if name == DRIVER and not idle:
        if served:
            return Need(name, NeedStatus.PRESENT, f"amdgpu drives {_names(served)}")
        if cards:
            held = f"{cards[0].name} is bound to {cards[0].bound_to}, not to amdgpu"
            return Need(
                name, NeedStatus.BLOCKED, f"{held}; installing a driver does not change that"
            )
        how = f"gfxsmith system {DKMS} installs AMD's driver regardless"
        return Need(name, NeedStatus.SKIPPED, f"there is no AMD GPU on the PCI bus; {how}")
    if not served and (blacklisting := next(_blacklistings(site), None)):
        return Need(
            name,
            NeedStatus.BLOCKED,
            f"amdgpu is turned off by {blacklisting}; remove that and reboot",
        )
    own = name == DKMS or (site.distribution.dkms and not all(card.integrated for card in idle))
    try:
        need = _dkms_need(name, site, release) if own else _inbox_need(name, site, idle)
    except Unpublished:
        return Need(name, NeedStatus.BLOCKED, _no_packages(name, site))
    built = [directory.name for directory in site.root.glob("usr/src/amdgpu-*")]
    outdated = own and built and all(_is_older(each, module) for each in built)
    if outdated or not site.has(need.packages):
        return need
    detail = "installed, and not loaded; if a reboot does not help, see sudo dmesg | grep amdgpu"
    return replace(need, status=NeedStatus.WAITING, detail=detail, packages=(), sources=())


def _guest_need(name: str, site: Site) -> Need:
    if exists(site.root / "dev/dxg"):
        return Need(name, NeedStatus.PRESENT, "Windows drives the GPU, through /dev/dxg")
    if exists(site.root / "dev/kfd"):
        return Need(name, NeedStatus.PRESENT, "the host's driver, through /dev/kfd")
    if site.machine.container:
        devices = "/dev/dxg" if site.machine.wsl else "/dev/kfd --device /dev/dri"
        how = f"a container uses its host's, and must be started with --device {devices}"
    else:
        how = "WSL uses that of Windows; install AMD Software: Adrenalin Edition there"
    return Need(name, NeedStatus.SKIPPED, f"no driver is installed here, as {how}")


def _supports_rocm(version: str, site: Site) -> bool:
    misfits = load_drivers().misfits(Driver(version), site.rocm) if site.rocm else []
    return all(misfit.fit is not DriverFit.UNSUPPORTED for misfit in misfits)


def _dkms_need(name: str, site: Site, release: str) -> Need:
    row = site.distribution
    if not row.dkms:
        raise Unpublished
    packages = (*_for_old_kernel(row.modules, site), *map(site.fill, row.dkms))
    note = ""
    if read_text_or_empty(site.root / _SECURE_BOOT).endswith("\x01"):
        note = "Secure Boot is on: the driver loads only once mokutil has enrolled DKMS's key"
    sources = sources_for(["amdgpu"], site, amdgpu=release)
    detail = f"AMD's amdgpu {release}, built for this kernel"
    return Need(name, NeedStatus.MISSING, detail, packages, sources, due="reboot", note=note)


def _inbox_need(name: str, site: Site, idle: Sequence[Card]) -> Need:
    row = site.distribution
    if not row.inbox:
        raise Unpublished
    packages = (
        *(_for_old_kernel(row.apu_kernel, site) or _for_old_kernel(row.modules, site)),
        *row.inbox,
    )
    detail = f"the kernel's own amdgpu and its firmware, for {_names(idle)}"
    return Need(name, NeedStatus.MISSING, detail, packages, due="reboot")


def _for_old_kernel(extra: ForOldKernels | None, site: Site) -> tuple[str, ...]:
    if extra and _is_older(site.machine.kernel, extra.before_kernel):
        return (site.fill(extra.package),)
    return ()


def _is_older(text: str, than: str) -> bool:
    number = re.search(r"\d+(\.\d+)+", text)
    return number is not None and Version(number[0]) < Version(than)


def _blacklistings(site: Site) -> Iterator[str]:
    if found := _BLACKLIST_AT_BOOT.search(read_text_or_empty(site.root / "proc/cmdline")):
        yield f"{found[1]} on the kernel's command line"
    for file in sorted(site.root.glob("etc/modprobe.d/*.conf")):
        if found := _BLACKLIST_IN_FILE.search(read_text_or_empty(file)):
            yield f"'{found[1]}' in /{file.relative_to(site.root)}"


def _no_packages(name: str, site: Site) -> str:
    if name == DKMS:
        return f"AMD publishes no driver for {site.machine.name}; use the kernel's own"
    return f"install a recent kernel and amdgpu's firmware as is usual on {site.machine.name}"


def _names(cards: Sequence[Card]) -> str:
    return ", ".join(dict.fromkeys(card.name for card in cards))


def rocm_need(release: str, archs: Sequence[str], site: Site) -> Need:
    """Plan ROCm as system packages: the distribution's, or AMD's line that has the release."""
    row = site.distribution
    if row.rocm:
        if site.has(row.rocm):
            return Need(ROCM, NeedStatus.PRESENT, "the distribution's ROCm")
        return Need(
            ROCM, NeedStatus.MISSING, "the distribution's ROCm", row.rocm, note=row.rocm_note
        )
    lines = site.facts.lines.values()
    try:
        if line := next((line for line in lines if release in SpecifierSet(line.rocm)), None):
            return _from_amd(line, _placeholders(line, Version(release)), archs, site)
    except Unpublished:
        pass
    lack = f"no packages of ROCm {release} are known for {site.machine.name}"
    return Need(ROCM, NeedStatus.BLOCKED, f"{lack}; {_WITHOUT_ROOT}")


def _from_amd(line: PackagingLine, words: dict[str, str], archs: Sequence[str], site: Site) -> Need:
    sources = sources_for(line.repositories, site, **words)
    names = for_manager(site.machine.manager, line.packages) or ()
    packages = tuple({site.fill(n, arch=arch, **words): None for arch in archs for n in names})
    prefix = site.fill(line.prefix, **words)
    detail = f"ROCm {words['release']} with its compiler, in {prefix}"
    if site.has(packages):
        return Need(ROCM, NeedStatus.PRESENT, detail)
    if line.clash and site.has([line.clash]):
        if exists(site.root / prefix.lstrip("/") / "bin/hipcc"):
            return Need(ROCM, NeedStatus.PRESENT, detail)
        clash = f"{line.clash} is installed, and conflicts with a second release"
        return Need(ROCM, NeedStatus.BLOCKED, f"{clash}; remove it, or else {_WITHOUT_ROOT}")
    note = _WSL if site.machine.wsl else site.distribution.rocm_note
    return Need(ROCM, NeedStatus.MISSING, detail, packages, sources, note=note)


def _placeholders(line: PackagingLine, asked: Version) -> dict[str, str]:
    minor = f"{asked.major}.{asked.minor}"
    release = f"{minor}.{asked.micro}"
    if len(asked.release) < 3:
        release = next((known for known in line.latest if known.startswith(f"{minor}.")), release)
    directory = release.removesuffix(".0")
    graphics = line.graphics.get(release, directory)
    return {"release": release, "minor": minor, "folder": directory, "graphics": graphics}
