"""Runs compilers on this machine, and defines the `Pool` protocol that a cluster also meets."""

import os
import re
import shlex
import signal
import tempfile
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import psutil

from gfxsmith.base import proc
from gfxsmith.base.files import remove
from gfxsmith.engine.resources import ResourceBudget
from gfxsmith.engine.units import Batch, CompileRequest, Usage
from gfxsmith.toolchain.toolchain import Toolchain, host_compiler

# A driver outlives the compiler proper, and reports its death in words: clang's, then gcc's.
_NO_MEMORY = re.compile(
    r"unable to execute command: Killed|LLVM ERROR: out of memory|^Killed$"
    r"|Killed signal terminated program|virtual memory exhausted|out of memory allocating",
    re.MULTILINE,
)
_DIAGNOSTIC = re.compile(r"^(?=\S+:\d+:(?:\d+:)? (?:fatal )?error: )", re.MULTILINE)
# What clang and gcc print above an error, to say how they came to it.
_NEXT_CONTEXT = re.compile(
    r"(?:^(?:In file included | +from |\S+: (?:In|At) ).*\n)+\Z", re.MULTILINE
)
_BAD_COMMAND = re.compile(
    r"^[\w+.-]+: (?:fatal )?error: (?!unable to execute|.*command failed)"
    r"|Unknown command line argument",
    re.MULTILINE,
)
# A heap on huge pages, grown in large steps, saves clang about a tenth of its time on templates.
_MALLOC = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864"}
NOTHING_MEASURED = Usage(0, 0, 0, 0)
SAMPLE_S = 0.2


class CompileStatus(Enum):
    COMPILED = auto()
    FAILED = auto()
    OUT_OF_MEMORY = auto()
    LOST = auto()  # with the machine that ran it


@dataclass(frozen=True, slots=True)
class CompileResult:
    """The result of one compiler run.

    `transcript` is the command and its output; `code` is the object, if it compiled.
    """

    end: CompileStatus
    transcript: str
    usage: Usage = NOTHING_MEASURED
    code: bytes = b""

    @property
    def output(self) -> str:
        return self.transcript.partition("\n")[2]


@dataclass(frozen=True, slots=True)
class CompilerTools:
    """A machine's compilers, and the directory that they work in."""

    toolchain: Toolchain | None
    env: Mapping[str, str]
    scratch: Path

    def command(self, request: CompileRequest) -> list[str]:
        if request.compiler == "c++":
            return host_compiler("CXX", self.env)
        assert self.toolchain is not None
        hipcc = request.compiler == "hipcc"
        return [str(self.toolchain.hipcc)] if hipcc else list(self.toolchain.clang)

    def environment(self, request: CompileRequest) -> dict[str, str]:
        return {**_MALLOC, **self.env, **request.variables, "LC_ALL": "C"}


class Compilation:
    """A running compiler. `close` stops it and removes its files."""

    def __init__(
        self, request: CompileRequest, trees: Mapping[str, Path], tools: CompilerTools
    ) -> None:
        tools.scratch.mkdir(parents=True, exist_ok=True)
        self._directory = Path(tempfile.mkdtemp(dir=tools.scratch)).resolve()
        for name, tree in trees.items():
            (self._directory / name).parent.mkdir(parents=True, exist_ok=True)
            (self._directory / name).symlink_to(tree.absolute())
        source = f"gfxsmith-batch{request.suffix}"
        (self._directory / source).write_bytes(request.text)
        self._argv = [
            *tools.command(request),
            *request.flags,
            f"-ffile-prefix-map={self._directory}=.",
        ]
        if request.compiler == "hipcc" or {"hip", "-xhip"} & set(request.flags):
            self._argv.append(f"-cuid={request.key[:32]}")  # by default it is made from the path
        self._argv += ["-c", source, "-o", "gfxsmith-batch.o"]
        env = tools.environment(request) | {"TMPDIR": str(self._directory)}
        self._started_at, self._started = time.time(), time.monotonic()
        self._child = proc.Child(self._argv, env=env, cwd=self._directory)

    @property
    def pid(self) -> int | None:
        return self._child.pid

    def poll(self) -> CompileResult | None:
        """Return the result, or None while the compiler runs."""
        finished = self._child.poll()
        if finished is None:
            return None
        wall_s = time.monotonic() - self._started
        usage = Usage(finished.cpu_s, wall_s, finished.peak_bytes, self._started_at)
        transcript = f"$ {shlex.join(self._argv)}\n{finished.output}"
        made = self._directory / "gfxsmith-batch.o"
        if finished.ok and made.is_file():
            return CompileResult(CompileStatus.COMPILED, transcript, usage, made.read_bytes())
        killed = finished.status in (-signal.SIGKILL, 128 + signal.SIGKILL)
        out_of_memory = killed or _NO_MEMORY.search(finished.output)
        return CompileResult(
            CompileStatus.OUT_OF_MEMORY if out_of_memory else CompileStatus.FAILED,
            transcript,
            usage,
        )

    def close(self) -> None:
        self._child.kill()
        self._child.wait()
        remove(self._directory)


class Load(NamedTuple):
    """What a compiler holds now, and the CPU time that it has had."""

    memory_bytes: int = 0
    cpu_s: float = 0.0


def loads_of(groups: Collection[int | None]) -> dict[int | None, Load]:
    """Measure each of these process groups. Shared libraries count once for each process."""
    totals = dict.fromkeys(groups, Load())
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if (group := os.getpgid(pid)) in groups:
                process, so_far = psutil.Process(pid), totals[group]
                cpu_s = sum(process.cpu_times()[:4])  # with that of the children that have ended
                memory_bytes = process.memory_info().rss
                totals[group] = Load(so_far.memory_bytes + memory_bytes, so_far.cpu_s + cpu_s)
    return totals


def fails_alone(output: str, names: Sequence[str]) -> bool:
    """Tell whether a batch of these files failed for a reason that smaller batches cannot cure.

    They cure only a clash between two files. An error that all files share is met in the first,
    before the compiler has read another, or else in the command line.
    """
    first, *later = _DIAGNOSTIC.split(output, maxsplit=2)
    block = first + _NEXT_CONTEXT.sub("", later[0]) if later else ""
    named = [name for name in names if re.search(rf"(?<![\w.-]){re.escape(name)}:", block)]
    return named == list(names[:1]) or (not named and bool(_BAD_COMMAND.search(output)))


class LocalMachine:
    """This machine, as a `Pool` of one node."""

    name = "this machine"

    def __init__(self, tools: CompilerTools, budget: ResourceBudget) -> None:
        self.tools = tools
        self.budget = budget
        self._tasks: list[Compilation] = []
        self._sample: dict[int | None, Load] = {}
        self._sampled = 0.0

    def nodes(self) -> Sequence[Self]:
        return [self]

    def refresh(self) -> None:
        pass

    def start(self, batch: Batch) -> "_LocalTask":
        task = _LocalTask(batch, self)
        self._tasks = [each for each in self._tasks if each.pid] + [task]
        return task

    def load_of(self, task: Compilation) -> Load:
        """Measure a task. One walk through the process table serves all the tasks."""
        if time.monotonic() - self._sampled >= SAMPLE_S:
            self._sample = loads_of({each.pid for each in self._tasks})
            self._sampled = time.monotonic()
        return self._sample.get(task.pid, Load())


class _LocalTask(Compilation):
    def __init__(self, batch: Batch, machine: LocalMachine) -> None:
        super().__init__(batch.order(), batch.command.group.trees, machine.tools)
        self._machine = machine

    def load(self) -> Load:
        return self._machine.load_of(self)


class Task(Protocol):
    """A batch that is being compiled."""

    def load(self) -> Load | None:
        """Measure the task, or return None if its node watches memory itself."""

    def poll(self) -> CompileResult | None: ...

    def close(self) -> None:
        """End it, if it still runs."""


class Node(Protocol):
    """One machine."""

    @property
    def name(self) -> str: ...

    @property
    def budget(self) -> ResourceBudget: ...

    def start(self, batch: Batch) -> Task: ...


class Pool(Protocol):
    """The machines that compile for a scheduler."""

    def nodes(self) -> Sequence[Node]:
        """List the machines that took work at the last refresh."""

    def refresh(self) -> None:
        """Update the list of nodes. Raise BuildError when none can be expected any more."""
