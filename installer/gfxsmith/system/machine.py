"""Detects the distribution, the user and any container or WSL, and finds their system.toml rows."""

import getpass
import grp
import os
import pwd
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from gfxsmith.base import proc
from gfxsmith.base.files import read_text_or_empty
from gfxsmith.system.facts import Distro, Facts, Machine, Manager, ManagerFacts, Managers, UserGroup

_CONTAINER_FILES = {
    ".dockerenv": "docker",
    "run/.containerenv": "podman",
    ".singularity.d": "apptainer",
    "run/secrets/kubernetes.io": "kubernetes",
}
_CONTAINER_WORDS = re.compile(r"docker|buildkit|kubepods|containerd|libpod|lxc")
T = TypeVar("T")
_WORD = re.compile(r"\{(\w+)\}")
_ADMIN_PATH = "/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin"


def read_machine(facts: Facts, environ: Mapping[str, str], sysroot: Path | None) -> Machine:
    """Describe this machine, or the one recorded under `sysroot`."""
    root = sysroot or Path("/")
    text = read_text_or_empty(root / "etc/os-release") or read_text_or_empty(
        root / "usr/lib/os-release"
    )
    release = dict(re.findall(r"""^\s*(\w+)=["']?(.*?)["']?\s*$""", text, re.MULTILINE))
    ids = tuple(f"{release.get('ID', '')} {release.get('ID_LIKE', '')}".lower().split())
    managers = (name for id_ in ids for name, row in facts.managers.items() if id_ in row.ids)
    read_only = exists(root / "run/ostree-booted") or "steamos" in ids
    banner = read_text_or_empty(root / "proc/version")
    kernel = re.match(r"Linux version (\w[\w.+~-]*)", banner)
    user = (sysroot and (environ.get("SUDO_USER") or environ.get("USER"))) or _user(environ)
    return Machine(
        name=" ".join(release.get("PRETTY_NAME", "").split()) or Machine().name,
        ids=ids,
        version=release.get("VERSION_ID", ""),
        codename=release.get("UBUNTU_CODENAME") or release.get("VERSION_CODENAME", ""),
        manager=None if read_only else next(managers, None),
        kernel=kernel[1] if kernel else "" if sysroot else os.uname().release,
        container=_container(root, {} if sysroot else environ),
        wsl=exists(root / "dev/dxg") or "microsoft" in banner.lower(),
        user=user,
        is_root=not sysroot and os.geteuid() == 0,
        groups=tuple(_recorded_groups(facts, user, root) if sysroot else _groups(facts, user)),
        device_gids=() if sysroot else _device_gids(),
        recorded=sysroot is not None,
    )


def exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 (Path.exists raises below a forbidden directory)


def _container(root: Path, environ: Mapping[str, str]) -> str | None:
    marked = (kind for name, kind in _CONTAINER_FILES.items() if exists(root / name))
    declared = read_text_or_empty(root / "run/systemd/container").strip() or environ.get(
        "container", ""
    )
    if kind := next(marked, declared):
        return None if kind == "wsl" else kind  # systemd counts WSL as a container
    # An image build has no marker file, but its root is an overlay in the engine's own directory.
    mounts = read_text_or_empty(root / "proc/self/mountinfo").splitlines()
    top = " ".join(line for line in mounts if line.split()[4:5] == ["/"] and " overlay " in line)
    found = _CONTAINER_WORDS.search(read_text_or_empty(root / "proc/1/cgroup") + top)
    return found[0] if found else None


def _user(environ: Mapping[str, str]) -> str:
    if os.geteuid() == 0 and environ.get("SUDO_USER"):
        return environ["SUDO_USER"]
    with suppress(KeyError):
        return pwd.getpwuid(os.geteuid()).pw_name
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return str(os.geteuid())


def _groups(facts: Facts, user: str) -> Iterator[UserGroup]:
    for name in facts.defaults.groups:
        with suppress(KeyError):
            group = grp.getgrnam(name)
            active = group.gr_gid in (os.getegid(), *os.getgroups())
            listed = user in group.gr_mem
            # Under sudo the groups of this process are root's, and the user's login is not known.
            yield UserGroup(name, group.gr_gid, listed, listed if os.geteuid() == 0 else active)


def _recorded_groups(facts: Facts, user: str, root: Path) -> Iterator[UserGroup]:
    text = read_text_or_empty(root / "etc/group")
    for name in facts.defaults.groups:
        if row := re.search(rf"^{name}:[^:\n]*:(\d+):(.*)$", text, re.MULTILINE):
            listed = user in row[2].strip().split(",")
            yield UserGroup(name, int(row[1]), listed, listed)
        elif not text:
            yield UserGroup(name, None, listed=False, active=False)


def _device_gids() -> tuple[int, ...]:
    devices = [Path("/dev/kfd"), *Path("/dev/dri").glob("renderD*")]
    return tuple(sorted({device.stat().st_gid for device in devices if exists(device)}))


class Unpublished(Exception):
    """A URL or package name needs a placeholder that this distribution does not define."""


@dataclass(frozen=True, slots=True)
class Site:
    """A machine, with the facts that apply to it.

    `root` holds its etc/ and sys/. `rocm` is the release to be run, if known, on `archs`.
    """

    facts: Facts
    machine: Machine
    root: Path
    environ: Mapping[str, str]
    mirrors: Mapping[str, str]
    rocm: str | None = None
    archs: tuple[str, ...] = ()

    @property
    def manager(self) -> ManagerFacts:
        if not self.machine.manager:
            raise Unpublished
        return self.facts.managers[self.machine.manager]

    @property
    def distribution(self) -> Distro:
        rows = (row for row in self.facts.distributions.values() if row.fits(self.machine))
        unknown = Distro(ids=())
        return next(rows, unknown) if self.machine.manager else unknown

    def fill(self, text: str, **more: str) -> str:
        """Fill in placeholders from the machine, its distribution and `more`."""
        machine = self.machine
        words = {"kernel": machine.kernel, "version": machine.version}
        words["major"] = machine.version.partition(".")[0]
        words |= {
            name: fill_placeholders(word, words) for name, word in self.distribution.words.items()
        }
        return fill_placeholders(text, words | more)

    def has(self, packages: Iterable[str]) -> bool:
        """Say whether all the packages are installed. A recorded machine counts as having none."""
        if self.machine.recorded:
            return False
        manager, env = self.manager, admin_environ(self.environ)
        answers = (proc.run([*manager.query, name], env=env, timeout_s=60) for name in packages)
        return all(answer.ok and answer.stdout.startswith(manager.answer) for answer in answers)


def fill_placeholders(text: str, words: Mapping[str, str]) -> str:
    """Fill in {placeholders}. Raise Unpublished if one has no value."""
    if not all(words.get(name) for name in _WORD.findall(text)):
        raise Unpublished
    return _WORD.sub(lambda match: words[match[1]], text)


def for_manager(manager: Manager | None, choices: Mapping[Managers, T]) -> T | None:
    """Pick the entry for this package manager, or else that for "any"."""
    return choices.get(manager, choices.get("any")) if manager else None


def admin_environ(environ: Mapping[str, str]) -> dict[str, str]:
    """Put system programs first on the PATH, and drop variables that would affect dnf's Python."""
    foreign = ("PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH")
    kept = {name: value for name, value in environ.items() if name not in foreign}
    return kept | {"PATH": os.pathsep.join(filter(None, [_ADMIN_PATH, environ.get("PATH")]))}
