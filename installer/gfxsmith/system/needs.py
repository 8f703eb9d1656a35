"""What an install needs from the system, and the checks of GPU groups and prerequisites."""

import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from gfxsmith.base.files import read_text_or_empty
from gfxsmith.system.facts import Machine, Manager, SystemPackage
from gfxsmith.system.machine import Site, Unpublished, exists, fill_placeholders, for_manager

GROUPS = "groups"
_PROGRAMS = ("usr/local/bin", "usr/bin", "bin")
_LIBRARIES = ("usr/lib64", "usr/lib", f"usr/lib/{os.uname().machine}-linux-gnu", "usr/local/lib")
_HEADERS = ("usr/include", "usr/local/include")
_HEADER_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")


class NeedStatus(StrEnum):
    PRESENT = "present"
    MISSING = "missing"  # and the commands fix it
    BLOCKED = "blocked"  # missing, and no command of ours fixes it
    SKIPPED = "skipped"  # does not apply here, such as a driver in a container
    WAITING = "waiting"  # installed, and in effect after a reboot or a login


@dataclass(frozen=True, slots=True)
class SigningKey:
    name: str
    url: str
    fingerprints: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class PackageSource:
    """A package repository, with its address filled in for this machine."""

    name: str
    url: str
    suite: str
    key: SigningKey
    prefer: str | None = None


@dataclass(frozen=True, slots=True)
class SystemCommand:
    """A command to run as root. Its input is `text`, or `key` once that has been checked.

    If it fails, `undo` is run, and `advice` is given.
    """

    argv: tuple[str, ...]
    text: str = ""
    key: SigningKey | None = None
    undo: tuple[str, ...] = ()
    advice: str = ""


@dataclass(frozen=True, slots=True)
class Need:
    """A requirement and its status. `due` is "reboot" or "login"; `note` is always shown."""

    name: str
    status: NeedStatus
    detail: str
    packages: tuple[str, ...] = ()
    sources: tuple[PackageSource, ...] = ()
    commands: tuple[SystemCommand, ...] = ()
    due: str = ""
    note: str = ""
    needed_by: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return f"{self.name} (for {', '.join(self.needed_by)})" if self.needed_by else self.name

    def __str__(self) -> str:
        return f"{self.title}: {self.detail}"


@dataclass(frozen=True, slots=True)
class SystemFix:
    """A machine's needs, and the commands that fix the missing ones."""

    machine: Machine
    needs: tuple[Need, ...] = ()
    commands: tuple[SystemCommand, ...] = ()

    def having(self, *statuses: NeedStatus) -> list[Need]:
        return [need for need in self.needs if need.status in statuses]

    @property
    def lacking(self) -> str:
        return ", ".join(need.title for need in self.having(NeedStatus.MISSING))

    @property
    def due(self) -> str:
        """What must follow: "reboot", which includes a new login, "login" or ""."""
        return max((need.due for need in self.needs), key=["", "login", "reboot"].index, default="")

    @property
    def reminders(self) -> Iterator[str]:
        yield from (need.note for need in self.needs if need.note)
        if self.due == "reboot":
            yield "reboot to load the driver; gfxsmith detect then shows the GPU"
        elif self.due:
            yield f"{self.machine.user} must log out and in again for the new groups to take effect"

    @property
    def warnings(self) -> list[str]:
        """The warnings to show with a plan, which changes nothing."""
        texts = [f"install would stop here: {need}" for need in self.having(NeedStatus.BLOCKED)]
        if missing := self.having(NeedStatus.MISSING):
            names = " ".join(need.name for need in missing)
            texts.append(
                f"this machine lacks {self.lacking}; install will ask before it uses root, "
                f"and gfxsmith system --script {names} prints the commands"
            )
        return texts + list(map(str, self.having(NeedStatus.SKIPPED, NeedStatus.WAITING)))


def groups_need(site: Site, *, gpu_expected: bool) -> Need:
    """Check that the user is in the groups that may open the GPU."""
    machine, user = site.machine, site.machine.user
    device = site.root / ("dev/dxg" if machine.wsl else "dev/kfd")
    if user == "root":
        return Need(GROUPS, NeedStatus.PRESENT, "root needs none")
    # udev and logind can grant access too. Only the user's own process can try it.
    if not (machine.is_root or machine.recorded) and os.access(device, os.R_OK | os.W_OK):
        return Need(GROUPS, NeedStatus.PRESENT, f"{user} may open {device}")
    if machine.container:
        flags = " ".join(f"--group-add {gid}" for gid in machine.device_gids)
        how = flags or "--group-add and the host's ids of render and video"
        return Need(GROUPS, NeedStatus.SKIPPED, f"a container gets them at its start, with {how}")
    if not (gpu_expected or exists(device)):
        return Need(GROUPS, NeedStatus.SKIPPED, "there is no AMD GPU to open")
    if not machine.groups:
        how = "gfxsmith cannot tell who may open the GPU; see ls -l /dev/kfd"
        return Need(GROUPS, NeedStatus.BLOCKED, f"there is no group render or video, so {how}")
    if absent := [group.name for group in machine.groups if not (group.listed or group.active)]:
        command = SystemCommand(("usermod", "-a", "-G", ",".join(absent), "--", user))
        detail = f"{user} is not in {' or '.join(absent)}"
        return Need(GROUPS, NeedStatus.MISSING, detail, commands=(command,), due="login")
    member = f"{user} is in {' and '.join(group.name for group in machine.groups)}"
    if all(group.active for group in machine.groups):
        return Need(GROUPS, NeedStatus.PRESENT, member)
    return Need(GROUPS, NeedStatus.WAITING, f"{member} from the next login on", due="login")


# Whether a program, library or header is there. Only files are looked at, as a plan is quick.


@dataclass(frozen=True, slots=True)
class SearchPaths:
    """Where to look for prerequisites.

    `includes` has the include directory of "python" and of "rocm", unless that is still to be
    downloaded, and so will be complete.
    """

    root: Path
    environ: Mapping[str, str]
    python: str
    includes: Mapping[str, Path] = field(default_factory=dict)

    def folders(self, standard: tuple[str, ...], *variables: str) -> Iterator[Path]:
        yield from (self.root / directory for directory in standard)
        for variable in variables:
            yield from map(Path, filter(None, self.environ.get(variable, "").split(os.pathsep)))


def prerequisite_need(name: str, site: Site, places: SearchPaths) -> Need:
    """Check one prerequisite, and name the packages that install it if it is missing."""
    wanted = site.facts.prerequisites[name]
    if is_installed(wanted, places):
        return Need(name, NeedStatus.PRESENT, wanted.summary)
    for directory in wanted.off_path:
        if all(exists(places.root / directory.lstrip("/") / each) for each in wanted.programs):
            how = f"load its module, or add {directory} to the PATH"
            return Need(name, NeedStatus.BLOCKED, f"{wanted.summary} is installed; {how}")
    include = places.includes.get(wanted.part_of or "")
    if include and not _belongs_to_distro(include, site, places):
        other = "--python" if wanted.part_of == "python" else "--rocm, such as pip"
        how = f"add that to it, or choose another {other}"
        return Need(name, NeedStatus.BLOCKED, f"{include} has no {wanted.headers[0]}; {how}")
    if packages := packages_of(wanted, site.machine.manager, places.python):
        hidden = wanted.off_path and site.machine.manager in ("dnf", "zypper")
        note = f"{name} is not put on the PATH here: load its module first" if hidden else ""
        return Need(name, NeedStatus.MISSING, wanted.summary, packages, note=note)
    how = f"install it yourself, as gfxsmith knows no package for {site.machine.name}"
    return Need(name, NeedStatus.BLOCKED, f"{wanted.summary}; {how}")


def packages_of(wanted: SystemPackage, manager: Manager | None, python: str) -> tuple[str, ...]:
    """List the packages that provide a prerequisite. Empty if none is known."""
    words = {"python": python, "python_digits": python.replace(".", "")}
    try:
        return tuple(
            fill_placeholders(name, words) for name in for_manager(manager, wanted.packages) or ()
        )
    except Unpublished:
        return ()


def is_installed(wanted: SystemPackage, places: SearchPaths) -> bool:
    if places.environ.get(wanted.variable, "").strip():
        return True
    if wanted.part_of:
        include = places.includes.get(wanted.part_of)
        return not include or all(exists(include / header) for header in wanted.headers)
    path = places.environ.get("PATH") or os.pathsep.join(map(str, places.folders(_PROGRAMS)))
    headers = [*places.folders(_HEADERS, *_HEADER_VARIABLES)]
    files = [places.root / file.lstrip("/") for file in wanted.files]
    return (
        all(shutil.which(program, path=path) for program in wanted.programs)
        and all(_has_library(library, places) for library in wanted.libraries)
        and all(
            any(exists(directory / header) for directory in headers) for header in wanted.headers
        )
        and (not files or any(map(exists, files)))
    )


def _has_library(name: str, places: SearchPaths) -> bool:
    directories = places.folders(_LIBRARIES, "LD_LIBRARY_PATH")
    if any(exists(directory / name) for directory in directories):
        return True
    return f"/{name}\0" in read_text_or_empty(places.root / "etc/ld.so.cache")


def _belongs_to_distro(include: Path, site: Site, places: SearchPaths) -> bool:
    arch_rocm = site.machine.manager == "pacman" and include == Path("/opt/rocm/include")
    return arch_rocm or include.is_relative_to(places.root / "usr/include")
