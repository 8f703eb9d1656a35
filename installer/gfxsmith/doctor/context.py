"""What doctor's checks read: shared libraries, ROCm installations, the machine, the environment."""

import os
import re
import shlex
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gfxsmith.base.files import read_text_or_empty
from gfxsmith.base.text import release_of
from gfxsmith.base.urls import redact
from gfxsmith.binaries import elf
from gfxsmith.binaries.elf import Span
from gfxsmith.binaries.targets import Malformed
from gfxsmith.catalog.stack import Stack
from gfxsmith.diagnose.findings import Finding, Repair, Severity, load_causes
from gfxsmith.hardware.arch import load_archs
from gfxsmith.hardware.host import OVERRIDE, Detection, Driver, Gpu, overridden_arch
from gfxsmith.packages.interpreter import Interpreter, Torch
from gfxsmith.system.facts import Machine, Prerequisite
from gfxsmith.toolchain.installed import runtime_prefixes

_PIP_ROCM = "rocm-sdk-core"
PREFIX_VARIABLES = ("ROCM_PATH", "ROCM_HOME", "HIP_PATH")
LIBRARY_PATH = "LD_LIBRARY_PATH"
MAX_DEPTH = 8
_NAME = re.compile(r".+\.so(\.\d+)*")
# An editable install puts a whole checkout on the path, with its build directories.
_NOT_LOADED_FROM = {"__pycache__", "include", "build", "node_modules"}
_SYMBOL, _TAG = struct.Struct("<IBxH16x"), struct.Struct("<qQ")
_DT_NEEDED, _STB_WEAK = 1, 2


# The shared libraries of an environment, and what each asks of the loader. None is loaded.


@dataclass(frozen=True)
class Library:
    """A shared library. One that is damaged, or is not ELF, needs and defines nothing."""

    path: Path

    @cached_property
    def needed(self) -> Sequence[str]:
        """The sonames that it links."""
        return self._names(at for tag, at in self._rows(".dynamic", _TAG) if tag == _DT_NEEDED)

    @cached_property
    def defined(self) -> frozenset[str]:
        rows = self._rows(".dynsym", _SYMBOL)
        return frozenset(self._names(at for at, _, section in rows if section))

    @cached_property
    def undefined(self) -> frozenset[str]:
        """The undefined symbols, except the weak ones, which may stay undefined."""
        rows = self._rows(".dynsym", _SYMBOL)
        wanted = (at for at, info, section in rows if not section and info >> 4 != _STB_WEAK)
        return frozenset(self._names(wanted))

    @property
    def glibcxx(self) -> int:
        """N of the newest GLIBCXX_3.4.N that it has or asks for."""
        return max(map(int, re.findall(rb"GLIBCXX_3\.4\.(\d{1,4})", self._strings)), default=0)

    @cached_property
    def _strings(self) -> bytes:
        return self._section(".dynstr")

    def _names(self, offsets: Iterable[int]) -> list[str]:
        text = self._strings
        return [text[at : text.find(b"\0", at)].decode("latin-1") for at in offsets if at]

    def _rows(self, section: str, layout: struct.Struct) -> Iterator[tuple[int, ...]]:
        data = self._section(section)
        return layout.iter_unpack(data[: len(data) - len(data) % layout.size])

    def _section(self, name: str) -> bytes:
        with suppress(OSError, Malformed), self.path.open("rb") as stream:
            whole = Span.whole(stream)
            for section in elf.sections(whole) if whole.head(6) == elf.MAGIC else ():
                if section.name == name:
                    return section.data.table(0, section.data.size, name)
        return b""


@dataclass(frozen=True, slots=True)
class InstalledPackage:
    """A name at the top of the directory `site`, with the libraries under it."""

    name: str
    site: Path
    libraries: tuple[Library, ...]

    def shown(self, library: Library) -> str:
        """Return the library's path relative to `site`."""
        return str(library.path.relative_to(self.site))

    def named(self, start: str) -> list[Library]:
        """Return the libraries whose file names begin with `start`."""
        return [library for library in self.libraries if library.path.name.startswith(start)]


def packages_in(site: Iterable[Path]) -> dict[str, InstalledPackage]:
    """Find the packages that have libraries. An earlier directory shadows later ones."""
    seen: set[str] = set()
    found = {}
    for directory in site:
        tops = [top for top in sorted(directory.glob("[!.]*")) if top.name not in _NOT_LOADED_FROM]
        for top in tops:
            if top.name not in seen and (files := tuple(map(Library, _libraries(top)))):
                found[top.name] = InstalledPackage(top.name, directory, files)
        seen |= {top.name for top in tops}
    return found


def _libraries(top: Path) -> Iterator[Path]:
    paths = [top]
    for directory, directories, names in os.walk(top):
        # A venv inside a checkout is another environment.
        if "pyvenv.cfg" in names or directory.count("/") - str(top).count("/") >= MAX_DEPTH:
            directories.clear()
        directories[:] = [
            name for name in directories if name not in _NOT_LOADED_FROM and name[0] != "."
        ]
        paths += (Path(directory, name) for name in names if ".so" in name)
    return filter(os.path.isfile, sorted(path for path in paths if _NAME.fullmatch(path.name)))


@dataclass(frozen=True, slots=True)
class Rocm:
    """A ROCm installation. `entry` is its directory as written in `source`, a variable or file."""

    prefix: Path
    version: str
    source: str
    entry: str

    @property
    def release(self) -> tuple[int, ...]:
        return release_of(self.version)

    def __str__(self) -> str:
        return f"{self.source} has {self.entry} (ROCm {self.version})"


@dataclass(frozen=True, slots=True)
class Rocms:
    """Finds the ROCm installations under `root`, and those that variables point at."""

    root: Path
    environ: Mapping[str, str]

    def place(self, entry: str) -> Path:
        """Resolve a variable's entry, a directory of either the recorded machine or this one."""
        under = self.root / entry.lstrip("/")
        is_recorded = entry.startswith("/") and any(map(os.path.exists, (under, under.parent)))
        return under if is_recorded and under.parent != self.root else Path(entry)

    def entries(self, variable: str) -> list[str]:
        return list(filter(None, self.environ.get(variable, "").split(os.pathsep)))

    def listed_in(self, variable: str) -> list[Rocm]:
        return list(filter(None, (self._at(entry, variable) for entry in self.entries(variable))))

    @property
    def chosen(self) -> list[Rocm]:
        """The installations that the user has selected for tools and builds."""
        named = (rocm for name in PREFIX_VARIABLES for rocm in self.listed_in(name))
        for entry in self.entries("PATH"):
            if rocm := self._at(entry, "PATH"):
                return [*named, rocm]
            if os.path.lexists(self.place(entry) / "hipcc"):  # such as an environment's own
                break
        return list(named)

    @property
    def installed(self) -> Iterator[Rocm]:
        for prefix in runtime_prefixes({}, self.root):
            if version := _version(prefix):
                entry = "/" + os.path.relpath(prefix, self.root.resolve())
                yield Rocm(prefix, version, "this machine", entry)

    @property
    def configured(self) -> Iterator[Rocm]:
        """The installations listed in ld.so.conf.d."""
        for file in sorted(self.root.glob("etc/ld.so.conf.d/*.conf")):
            for entry in re.findall(r"^\s*(/\S+)", read_text_or_empty(file), re.MULTILINE):
                if rocm := self._at(entry, f"/{file.relative_to(self.root)}"):
                    yield rocm

    @property
    def in_use(self) -> Rocm | None:
        """The installation whose runtime a program loads, unless it bundles its own."""
        return next(iter([*self.listed_in(LIBRARY_PATH), *self.chosen, *self.installed]), None)

    def _at(self, entry: str, source: str) -> Rocm | None:
        directory = self.place(entry)
        for prefix in (directory, *directory.parents[:2]):
            if version := _version(prefix):
                return Rocm(prefix, version, source, entry)
        return None


def rocm_of(torch: Torch) -> str | None:
    """Return torch's ROCm version. Before torch recorded it, HIP had ROCm's major and minor."""
    texts = (torch.rocm, torch.version.partition("+rocm")[2], torch.hip)
    found = (re.match(r"\d+\.\d+(\.\d\d?\b)?", text or "") for text in texts)
    return next((match[0] for match in found if match), None)


def _version(prefix: Path) -> str | None:
    found = re.match(r"\s*(\d+(?:\.\d+)+)", read_text_or_empty(prefix / ".info/version"))
    return found[1] if found else None


@dataclass(frozen=True, slots=True)
class UnusedCards:
    """The AMD GPUs that the compute driver does not offer, each with the driver that has it.

    `obstacle` is what no package would fix, and `install` a line that installs the driver.
    """

    cards: Mapping[str, str | None]
    obstacle: str = ""
    install: str = ""


@dataclass(frozen=True)
class EnvironmentFacts:
    """What doctor knows about a Python environment.

    `archs` and `ours` are from gfxsmith's record there. `flag` names it in a command.
    `component_of` gives the component that installs a distribution, if one does, and `stack_for`
    the stack that a new environment with this Python would get for some archs.
    """

    path: Path
    python: Interpreter
    flag: str
    archs: Sequence[str]
    ours: Mapping[str, str]
    stacks: Sequence[Stack]
    prerequisites: Sequence[Prerequisite]
    component_of: Callable[[str], str | None]
    stack_for: Callable[[Sequence[str]], str | None]
    harmful: Sequence[Path] = ()

    @cached_property
    def packages(self) -> Mapping[str, InstalledPackage]:
        return packages_in(self.python.site)

    @property
    def rocm_torch(self) -> Torch | None:
        return torch if (torch := self.python.torch) and torch.hip else None

    @property
    def has_pip_rocm(self) -> bool:
        return self.python.find([_PIP_ROCM]) is not None

    @property
    def rocm(self) -> str | None:
        """The release that its programs get, if the environment decides that."""
        if torch := self.rocm_torch:
            return rocm_of(torch)
        return core.version if (core := self.python.find([_PIP_ROCM])) else None

    def is_ours(self, name: str) -> bool:
        """Say whether gfxsmith installed this version of the distribution."""
        found = self.python.find([name])
        return found is not None and self.ours.get(found.name) == found.version

    def inside(self, paths: Sequence[Path]) -> tuple[Path, ...] | None:
        """Make paths relative to the prefix, for a repair. None if one is outside it."""
        prefix = self.python.prefix.resolve()
        real = [path.parent.resolve() / path.name for path in paths]
        if all(path.is_relative_to(prefix) for path in real):
            return tuple(path.relative_to(prefix) for path in real)
        return None

    def pip(self, *words: str) -> str:
        """Format a pip command for this environment, with uv if it has no pip."""
        python = str(self.python.executable)
        if self.python.find(["pip"]):
            return shlex.join([python, "-m", "pip", *words])
        kept = (word for word in words[1:] if word != "--yes")
        return shlex.join(["uv", "pip", words[0], "--python", python, *kept])


@dataclass(frozen=True)
class DoctorContext:
    """The input of every check.

    `root` holds the machine's sys/ and dev/. `environ` is what a program would run under.
    `unmasked` is the detection without device masks. `withheld` says that there are GPUs which
    this container was not given. `named` has the archs of --arch. `installer` starts a line that
    installs system packages, and `scratch` lists the directories that builds write to.
    """

    machine: Machine
    root: Path
    environ: Mapping[str, str]
    driver: Driver
    detection: Detection
    unmasked: Detection
    idle: UnusedCards
    withheld: bool
    has_nvidia: bool
    named: Sequence[str]
    installer: str
    scratch: Sequence[Path]
    environment: EnvironmentFacts | None

    @property
    def sudo(self) -> str:
        return "" if self.machine.is_root else "sudo "

    @cached_property
    def rocms(self) -> Rocms:
        return Rocms(self.root, self.environ)

    @cached_property
    def rocm(self) -> str | None:
        """The release that a program gets."""
        if self.environment and self.environment.rocm:
            return self.environment.rocm
        return system.version if (system := self.rocms.in_use) else None

    @property
    def is_for_nvidia(self) -> bool:
        """Whether the machine is set up for NVIDIA. An iGPU, which most Ryzens have, is ignored."""
        environment = self.environment
        wants_rocm = self.named or (environment and (environment.archs or environment.rocm))
        has_card = not all(gpu.integrated for gpu in self.detection.gpus)
        return self.has_nvidia and not (wants_rocm or has_card)

    @cached_property
    def gpus(self) -> Sequence[Gpu]:
        """The GPUs that programs are meant to run on, even if a wrong mask hides them."""
        built_for = self.environment.archs if self.environment else ()

        def is_meant(gpu: Gpu) -> bool:
            own = gpu.arch in (*self.named, *built_for)
            return not gpu.integrated or own

        everything = self.detection.gpus
        visible = [gpu for gpu in everything if gpu.visible and is_meant(gpu)]
        return visible or [gpu for gpu in everything if is_meant(gpu)] or everything

    @cached_property
    def archs(self) -> Sequence[str]:
        """The archs that need device code. Empty if they are not known."""
        found = {gpu.runs_as if can_override(gpu) else gpu.arch for gpu in self.gpus}
        return self.named or sorted(found) or (self.environment.archs if self.environment else ())

    def install(self, *components: str) -> str:
        """Format the command that installs these components for this environment and its archs."""
        arch = f" --arch {','.join(self.archs)}" if self.archs else ""
        flag = self.environment.flag if self.environment else ""
        return f"gfxsmith install {' '.join(components)}{flag}{arch}"


def can_override(gpu: Gpu) -> bool:
    """Say whether the GPU can run its override's code: same family, or its usual override's."""
    table = load_archs()
    own, override = table.info(gpu.arch), table.info(gpu.runs_as)
    usual = table.info(overridden_arch({OVERRIDE: own.override or ""}) or gpu.arch)
    return own.family is None or override.family in (own.family, usual.family)


def finding(
    cause: str,
    evidence: str,
    fix: str,
    *commands: str,
    severe: bool = True,
    repair: Repair | None = None,
) -> Finding:
    """Make a finding with the cause's summary. Empty commands are left out."""
    severity = Severity.ERROR if severe else Severity.WARNING
    lines = tuple(map(redact, filter(None, commands)))
    summary = load_causes()[cause].summary
    return Finding(cause, summary, evidence, fix, lines, severity, repair=repair)
