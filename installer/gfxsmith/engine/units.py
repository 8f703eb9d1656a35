"""What the engine compiles: a job, its hook's replies, units, their content keys, and batches."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from gfxsmith.base.errors import BuildError
from gfxsmith.base.files import file_digest, json_digest
from gfxsmith.base.toml import OptionValue
from gfxsmith.toolchain.toolchain import Toolchain

Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=0)]
Compiler = Literal["hipcc", "clang", "c++"]
KEY_FORMAT = 1
COMPILER_VARIABLES = (
    "CCC_OVERRIDE_OPTIONS",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "C_INCLUDE_PATH",
    "HIPCC_COMPILE_FLAGS_APPEND",
)


def _mount_points(trees: dict[str, Path]) -> dict[str, Path]:
    for name in trees:
        path = PurePosixPath(name)
        if str(path) != name or path.is_absolute() or not path.parts or ".." in path.parts:
            raise ValueError(f"{name!r} is not a plain relative name")
        if outer := trees.keys() & map(str, path.parents):
            raise ValueError(f"{name!r} lies inside {outer.pop()!r}")
    return trees


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Group(_Strict):
    """One way to run a compiler, and what a run costs whatever it holds."""

    compiler: Compiler
    flags: tuple[str, ...] = ()
    trees: Annotated[dict[str, Path], AfterValidator(_mount_points)] = {}
    needs_torch: bool = False
    concatenate: bool = False
    cpu_s: Annotated[Seconds, Field(gt=0)] = 1
    memory_bytes: Annotated[int, Field(gt=0)] = 256 * 2**20


class Unit(_Strict):
    """One source file, and what it adds to a compiler run."""

    source: Path
    group: str
    cpu_s: Seconds = 0
    memory_bytes: Count = 0
    kernels: Count = 1


class Offer(_Strict):
    """A source file that is compiled at first use, after a `header` that is precompiled."""

    source: Path
    group: str
    header: Path | None = None


class Failure(_Strict):
    message: str
    hint: str = ""


class HookReply(_Strict):
    version: Literal[1] = Field(alias="schema")
    notes: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()
    error: Failure | None = None


class Description(HookReply):
    groups: dict[str, Group] = {}
    units: tuple[Unit, ...] = ()
    first_use: tuple[Offer, ...] = ()

    @model_validator(mode="after")
    def _groups_exist(self) -> Self:
        every: list[Unit | Offer] = [*self.units, *self.first_use]
        for unit in every:
            if unit.group not in self.groups:
                raise ValueError(f"{unit.source.name} names the unknown group {unit.group!r}")
        for group in (self.groups[name] for name in {offer.group for offer in self.first_use}):
            if group.needs_torch or group.compiler != "hipcc":
                raise ValueError("a unit for first use needs hipcc, and cannot depend on torch")
        return self


class Assembly(HookReply):
    wheel: Path | None = None


@dataclass(frozen=True, slots=True)
class SourceFile:
    """A unit with its content key, which covers its name and text, and its command's key."""

    path: Path
    key: str
    cpu_s: float
    memory_bytes: int
    kernels: int


@dataclass(frozen=True, slots=True)
class CompileCommand:
    """A group with its content key, which covers all that decides an object but the sources.

    `tree_digests` is by the trees' names, and `variables` are those that steer a compiler.
    """

    name: str
    group: Group
    key: str
    tree_digests: Mapping[str, str]
    variables: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class CompileRequest:
    """All that any machine needs, beside the trees and a toolchain, to compile a batch."""

    key: str
    text: bytes
    suffix: str
    compiler: Compiler
    flags: tuple[str, ...]
    variables: Mapping[str, str]


@dataclass(frozen=True, eq=False)
class Batch:
    """Sources for one run of a compiler."""

    command: CompileCommand
    sources: tuple[SourceFile, ...]

    @cached_property
    def key(self) -> str:
        return json_digest([source.key for source in self.sources])

    @cached_property
    def cpu_s(self) -> float:
        return self.command.group.cpu_s + sum(source.cpu_s for source in self.sources)

    @cached_property
    def memory_bytes(self) -> int:
        return self.command.group.memory_bytes + sum(each.memory_bytes for each in self.sources)

    @property
    def kernels(self) -> int:
        return sum(source.kernels for source in self.sources)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(source.path.name for source in self.sources)

    @property
    def title(self) -> str:
        if len(self.sources) == 1:
            return self.sources[0].path.name
        return f"{len(self.sources)} files of {self.command.name}"

    def halves(self) -> tuple["Batch", "Batch"]:
        middle = len(self.sources) // 2
        return (
            Batch(self.command, self.sources[:middle]),
            Batch(self.command, self.sources[middle:]),
        )

    def order(self) -> CompileRequest:
        """Make the self-contained request that compiles this batch."""
        group = self.command.group
        text = b"".join(_with_line_marker(source.path) for source in self.sources)
        suffix = self.sources[0].path.suffix
        return CompileRequest(
            self.key, text, suffix, group.compiler, group.flags, self.command.variables
        )


def _with_line_marker(path: Path) -> bytes:
    """Diagnostics and `__FILE__` then name the unit, and not the batch or its directory."""
    name = os.fsencode(path.name).replace(b"\\", b"\\\\").replace(b'"', b'\\"')
    return b'#line 1 "%s"\n%s\n' % (name, path.read_bytes().removeprefix(b"\xef\xbb\xbf"))


@dataclass(frozen=True, slots=True)
class BuildJob:
    """One build, ready to run.

    `source` is unpacked, patched and may be written to; `work` and `out` are empty directories.

    `python` has the recipe's build requirements and sees the environment's torch. `env` is the
    whole environment of the build. `label` is the local part of the wheel's `version`.
    `torch_identity` is a digest of that torch and of Python's ABI, and `host_identity` one of the
    host C++ compiler and C library.
    """

    name: str
    version: str
    label: str
    hook: Path | None
    source: Path
    work: Path
    out: Path
    python: Path
    env: Mapping[str, str]
    archs: tuple[str, ...]
    options: Mapping[str, OptionValue]
    toolchain: Toolchain | None
    torch_identity: str
    host_identity: str
    log: Path


def key_units(description: Description, job: BuildJob) -> list[Batch]:
    """Give each unit its content key, and return one batch for each group that has units.

    A key is made of content alone, so that its object can be reused in any directory.
    """
    digest_of = cache(_tree_digest)
    commands: dict[str, CompileCommand] = {}
    sources: dict[str, dict[str, SourceFile]] = {}
    try:
        for unit in description.units:
            if unit.group not in commands:
                group = description.groups[unit.group]
                commands[unit.group] = _command(unit.group, group, job, digest_of)
            path = unit.source
            key = json_digest([commands[unit.group].key, path.name, file_digest(path)])
            source = SourceFile(path, key, unit.cpu_s, unit.memory_bytes, unit.kernels)
            if sources.setdefault(unit.group, {}).setdefault(key, source) is not source:
                raise BuildError(
                    f"the build hook of {job.name} lists {path.name} twice in {unit.group}",
                    hint="its symbols would be defined twice; list it once",
                )
    except OSError as error:
        raise BuildError(
            f"the build hook of {job.name} names {error.filename}: {error.strerror}",
            hint=f"check the sources and trees in {job.hook}",
        ) from error
    return [Batch(commands[name], tuple(found.values())) for name, found in sources.items()]


def tree_files(tree: Path) -> dict[str, Path]:
    """List the files that a compiler can open in a tree, by relative name.

    A tree of one file is named ".".
    """
    if not tree.is_dir():
        return {".": tree}
    found: dict[str, Path] = {}
    for directory, subdirectories, names in os.walk(tree, followlinks=True):
        here = Path(directory)
        above = {path.resolve() for path in (here, *here.parents) if path.is_relative_to(tree)}
        subdirectories[:] = [
            name
            for name in subdirectories
            if name not in (".git", "__pycache__") and (here / name).resolve() not in above
        ]
        prefix = here.relative_to(tree)
        found |= {str(prefix / name): here / name for name in names if (here / name).is_file()}
    return found


def compiler_variables(job: BuildJob) -> dict[str, str]:
    """Return the variables that steer a compiler, less the toolchain's own.

    Those hold paths of this machine, and the toolchain's identity stands for them.
    """
    own = job.toolchain.env if job.toolchain else {}
    return {
        variable: job.env[variable]
        for variable in COMPILER_VARIABLES
        if variable in job.env and job.env[variable] != own.get(variable)
    }


def _tree_digest(tree: Path) -> str:
    return json_digest({name: file_digest(path) for name, path in tree_files(tree).items()})


def _command(
    name: str, group: Group, job: BuildJob, digest_of: Callable[[Path], str]
) -> CompileCommand:
    toolchain = job.toolchain if group.compiler != "c++" else None
    if group.compiler != "c++" and not (toolchain and getattr(toolchain, group.compiler)):
        raise BuildError(
            f"{job.name} compiles {name} with {group.compiler}, which this build does not have",
            hint='a recipe asks for a full ROCm with build.compiler = "hip"',
        )
    trees = {mount: digest_of(path) for mount, path in group.trees.items()}
    variables = compiler_variables(job)
    facts = {
        "format": KEY_FORMAT,
        "compiler": [group.compiler, toolchain and toolchain.identity, job.host_identity],
        "flags": group.flags,
        "trees": trees,
        "variables": variables,
        "torch": job.torch_identity if group.needs_torch else None,
    }
    return CompileCommand(name, group, json_digest(facts), trees, variables)


@dataclass(frozen=True, slots=True)
class Usage:
    """What a compiler run took. `started_at` is a Unix time."""

    cpu_s: float
    wall_s: float
    peak_bytes: int
    started_at: float
