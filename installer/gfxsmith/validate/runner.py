"""Runs scripts/torch_ops.py in an environment's Python, and reads what it wrote."""

import json
import signal
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel

from gfxsmith.base import files, proc
from gfxsmith.base.files import SCRIPTS_DIR
from gfxsmith.hardware.host import Detection, Gpu
from gfxsmith.validate.gpu import GPUS_AT_ONCE, select_device
from gfxsmith.validate.ops.base import DTYPES, Op, Tensors
from gfxsmith.validate.ops.table import ValueOp
from gfxsmith.validate.simulation import Simulation

# For one call. Triton may compile first: the backward pass of attention has taken it over a minute.
CALL_TIMEOUT_S = 600
_SLACK = 10
_DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


@dataclass(frozen=True, slots=True)
class Place:
    """Where calls run: a torch `device`, or Triton's interpreter standing in for an arch.

    `arch` is what the device must say it is. Without one, any torch and any device will do.
    Without `torch` nobody is asked, and each call says for itself where it ran.
    """

    device: str
    arch: str = ""
    interpreted: bool = False
    mask: Mapping[str, str] = field(default_factory=dict)
    torch: bool = True

    @classmethod
    def on(cls, gpu: Gpu, detection: Detection) -> Self:
        number, mask = select_device(gpu, detection)
        return cls(f"cuda:{number}", gpu.runs_as, mask=mask)


@dataclass(frozen=True, slots=True)
class Job:
    """One call. Without `inputs`, the child draws its own; with `timing`, it times the call.

    `reference` is the script's function for the right result. One that is `cpu_only` is not told
    of any device.
    """

    function: str
    op: Op
    backend: str | None
    inputs: Tensors | None = None
    reference: str | None = None
    cpu_only: bool = False
    timing: Mapping[str, int] | None = None


class Saved(BaseModel):
    """A tensor that the child wrote to a file, and the device that it was `on`."""

    file: str
    shape: tuple[int, ...]
    on: str


class Reply(BaseModel):
    """One line from the child. `kinds` names the classes of the exception, if one was raised."""

    error: str = ""
    kinds: tuple[str, ...] = ()
    backend: str | None = None
    outputs: Mapping[str, Saved] = {}
    expected: Mapping[str, Saved] = {}
    seconds: tuple[float, ...] = ()
    value: Any = None
    right: Any = None
    on_gpu: bool = False


class Greeting(Reply):
    """The child's first line, which describes its torch and its device."""

    torch: str = ""
    hip: str | None = None
    name: str = ""
    arch: str = ""
    simulated: bool = False


@dataclass(frozen=True, slots=True)
class Session:
    """One child. If it died, `replies` is shorter than its jobs, and `greeting` may be None."""

    place: Place
    greeting: Greeting | None
    replies: tuple[Reply, ...]
    finished: proc.Finished
    folder: Path
    too_large: bool = False

    @property
    def hung(self) -> bool:
        return self.finished.timed_out or self.finished.status == -signal.SIGALRM

    def tensors(self, saved: Mapping[str, Saved]) -> Tensors:
        return {
            name: np.fromfile(self.folder / each.file, np.float32).reshape(each.shape)
            for name, each in saved.items()
        }


@dataclass(frozen=True, slots=True)
class Runner:
    """An environment's Python. It writes no byte code there, and its files go under `scratch`."""

    python: Path
    env: Mapping[str, str]
    scratch: Path
    timeout_s: int = CALL_TIMEOUT_S
    simulation: Simulation | None = None

    @contextmanager
    def sessions(
        self, script: Path, jobs: Iterator[Job], places: Sequence[Place]
    ) -> Iterator[list[Session]]:
        """Make the same calls in every place. Their tensors last as long as the block."""
        self.scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.scratch) as name:
            root = Path(name).absolute()
            calls = [_call(job, number, root) for number, job in enumerate(jobs)]
            directories = [(place, root / f"place-{number}") for number, place in enumerate(places)]
            sessions: list[Session] = []
            for start in range(0, len(directories), GPUS_AT_ONCE):
                sessions += self._at_once(script, calls, directories[start : start + GPUS_AT_ONCE])
            yield sessions

    def _at_once(
        self, script: Path, calls: list[object], directories: Sequence[tuple[Place, Path]]
    ) -> list[Session]:
        with ExitStack() as stack:
            children = []
            for place, directory in directories:
                files.write_json(directory / "request.json", self._request(script, calls, place))
                argv: proc.Argv = [self.python, "-B", SCRIPTS_DIR / "torch_ops.py", directory]
                child = proc.Child(argv, env={**self.env, **place.mask}, cwd=directory)
                children.append((place, stack.enter_context(child), directory))
            # The child's own alarm is the limit. This one is for a child that never sets it.
            limit_s = self.timeout_s * (len(calls) + 2) * _SLACK
            return [
                _read(place, directory, *self._wait(child, limit_s))
                for place, child, directory in children
            ]

    def _wait(self, child: proc.Child, limit_s: float) -> tuple[proc.Finished, bool]:
        if self.simulation:
            return self.simulation.wait(child, limit_s)
        return child.wait(limit_s), False

    def _request(self, script: Path, calls: list[object], place: Place) -> object:
        return {
            "script": str(script.absolute()),
            "device": place.device,
            "torch": place.torch,
            "interpret": place.arch if place.interpreted else None,
            "hip_only": bool(place.arch) and not place.interpreted,
            "timeout_s": self.timeout_s,
            "jobs": calls,
        }


def _call(job: Job, number: int, root: Path) -> object:
    inputs: dict[str, object] = {
        name: {"shape": shape, "dtype": job.op.dtype} for name, shape in job.op.shapes().items()
    }
    for position, (name, array) in enumerate((job.inputs or {}).items()):
        file = root / f"{number}.{position}"
        file.write_bytes(array.tobytes())
        inputs[name] = {"shape": array.shape, "dtype": _DTYPE_NAMES[array.dtype], "file": str(file)}
    return {
        "id": number,
        "function": job.function,
        "reference": job.reference,
        "gives_value": isinstance(job.op, ValueOp),
        "cpu_only": job.cpu_only,
        "inputs": inputs,
        "settings": job.op.settings(),
        "backend": job.backend,
        "timing": job.timing,
    }


def _read(place: Place, directory: Path, finished: proc.Finished, too_large: bool) -> Session:
    path = directory / "replies.jsonl"
    whole_lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    lines = [json.loads(line) for line in whole_lines]
    greeting = Greeting.model_validate(lines[0]) if lines else None
    replies = tuple(map(Reply.model_validate, lines[1:]))
    return Session(place, greeting, replies, finished, directory, too_large)
