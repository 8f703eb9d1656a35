"""Types that describe a machine's operating system, and the schema and loader of system.toml."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, StringConstraints

from gfxsmith.base.errors import UsageError
from gfxsmith.base.text import key_name
from gfxsmith.base.toml import Many, Specifier, Table, VersionText, read_toml, validate_toml
from gfxsmith.catalog.load import BUNDLED

SYSTEM_FILE = "system.toml"
_OPEN_TO_USERS = ("prerequisites", "keys", "repositories", "lines", "distributions", "drivers")
# Never an option or a path, as it is given to a package manager that runs as root.
Package = Annotated[
    str, StringConstraints(strip_whitespace=True, pattern=r"^[A-Za-z0-9][\w.+{}-]*$")
]
Fingerprint = Annotated[
    str,
    StringConstraints(pattern=r"^[0-9A-F]{40}$"),
    BeforeValidator(lambda text: "".join(str(text).split()).upper()),
]
Manager = Literal["apt", "dnf", "zypper", "pacman"]


@dataclass(frozen=True, slots=True)
class UserGroup:
    """A group that opens the GPU. `gid` is None if a recorded machine does not tell it.

    The user is `listed` once added, and the group is `active` from their next login.
    """

    name: str
    gid: int | None
    listed: bool
    active: bool


@dataclass(frozen=True, slots=True)
class Machine:
    """A machine's operating system and user, as far as an install depends on them.

    `ids` are ID and ID_LIKE of os-release, and `codename` is Ubuntu's on a derivative of it.
    `manager` is None on a distribution that is unknown, or whose system is a read-only image.
    `container` is a word such as "docker". `user` is the person, also under sudo, and `is_root`
    is about this process. `device_gids` own the GPU's device files, which in a container need
    not be groups that it has names for. A `recorded` machine comes from --sysroot.
    """

    name: str = "an unknown distribution"
    ids: tuple[str, ...] = ()
    version: str = ""
    codename: str = ""
    manager: Manager | None = None
    kernel: str = ""
    container: str | None = None
    wsl: bool = False
    user: str = "root"
    is_root: bool = False
    groups: tuple[UserGroup, ...] = ()
    device_gids: tuple[int, ...] = ()
    recorded: bool = False


@dataclass(frozen=True, slots=True)
class Prerequisite:
    """A program, library or header that comes from the system.

    `command` is a line to paste that installs it here, or empty if no package is known.
    """

    name: str
    summary: str
    present: bool
    packages: tuple[str, ...] = ()
    command: str = ""


Managers = Manager | Literal["any"]


class Defaults(Table):
    basics: Many[str]
    hip_build: Many[str]
    hip_run: Many[str]
    git_source: Many[str]
    groups: Many[str]


class ManagerFacts(Table):
    ids: Many[str]
    install: Many[str]
    by_hand: str
    query: Many[str]
    advice: str
    answer: str = ""
    refresh: Many[str] = ()
    always_refresh: bool = False
    sources: str = ""
    key_folder: str = Field(default="", alias="keys")


class ForOldKernels(Table):
    package: Package
    before_kernel: VersionText


class Distro(Table):
    """A distribution. `enable` names, by its id, a repository of its own that is off by default."""

    ids: Many[str]
    version: str = ""
    codename: str = ""
    words: Mapping[str, str] = Field(default_factory=dict)
    dkms: Many[Package] = ()
    inbox: Many[Package] = ()
    modules: ForOldKernels | None = None
    apu_kernel: ForOldKernels | None = None
    repositories: Many[str] = ()
    enable: Mapping[str, Package] = Field(default_factory=dict)
    rocm: Many[Package] = ()
    rocm_note: str = ""

    def fits(self, machine: Machine) -> bool:
        same_version = not self.version or f"{machine.version}.".startswith(f"{self.version}.")
        same_codename = bool(self.codename) and self.codename == machine.codename
        return bool({*self.ids} & {*machine.ids}) and (same_version or same_codename)


class Key(Table):
    url: str
    fingerprints: Many[Fingerprint] = Field(min_length=1)


class Repository(Table):
    """A package repository.

    `prefer` is the origin that apt ranks higher. A file that matches `unless` replaces it.
    """

    key: str
    url: Mapping[Managers, str]
    suite: str = ""
    prefer: Package | None = None
    unless: str = ""


class PackagingLine(Table):
    """A range of ROCm releases that AMD packages alike.

    `latest` completes a release that has no patch number. `clash` is a conflicting package.
    """

    rocm: Specifier
    repositories: Many[str]
    prefix: str
    packages: Mapping[Managers, Many[Package]]
    clash: Package | None = None
    latest: Many[VersionText] = ()
    graphics: Mapping[str, str] = Field(default_factory=dict)


class SystemPackage(Table):
    """A prerequisite. A user who sets `variable` has chosen a program of their own.

    Its headers are in the include directory of what it is `part_of`. `off_path` has the directories
    where a distribution puts its programs without putting them on the PATH.
    """

    summary: str
    packages: Mapping[Managers, Many[Package]]
    programs: Many[str] = ()
    libraries: Many[str] = ()
    headers: Many[str] = ()
    files: Many[str] = ()
    variable: str = ""
    part_of: Literal["python", "rocm"] | None = None
    off_path: Many[str] = ()


class Facts(Table):
    """The contents of system.toml."""

    format: Literal[1] = Field(alias="schema")
    defaults: Defaults
    drivers: Mapping[VersionText, VersionText]
    driver_for_rocm: Mapping[VersionText, VersionText] = Field(default_factory=dict)
    managers: Mapping[Manager, ManagerFacts]
    distributions: Mapping[str, Distro]
    signing_keys: Mapping[str, Key] = Field(alias="keys")
    repositories: Mapping[str, Repository]
    lines: Mapping[str, PackagingLine]
    prerequisites: Mapping[str, SystemPackage]


def load_facts(directories: Iterable[Path] = ()) -> Facts:
    """Load system.toml and the user's. Earlier directories' rows override, and are tried first."""
    path = BUNDLED / SYSTEM_FILE
    data = read_toml(path)
    facts = validate_toml(Facts, data, path)
    for path in reversed(
        [directory / SYSTEM_FILE for directory in directories if directory != BUNDLED]
    ):
        if not path.is_file():
            continue
        for key, rows in read_toml(path).items():
            table = key_name(key)
            if table == "schema":
                data[table] = rows
            elif table in _OPEN_TO_USERS and isinstance(rows, dict):
                own = {key_name(name): row for name, row in rows.items()}
                data[table] = own | data[table] | own
            else:
                hint = f"it may hold the tables {', '.join(_OPEN_TO_USERS)}"
                raise UsageError(f"{path} cannot set {key}", hint=hint)
        facts = validate_toml(Facts, data, path)
    return facts
