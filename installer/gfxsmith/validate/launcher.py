"""Runs launches through HIP, in a child, since a bad driver can abort or hang its caller."""

import json
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from gfxsmith import proc
from gfxsmith.files import remove, write_json
from gfxsmith.model.host import Gpu
from gfxsmith.model.subject import Subject
from gfxsmith.validate.devices import reach
from gfxsmith.validate.launch import Launch
from gfxsmith.validate.trouble import BY_HIP_ERROR, Trouble, ending, forbidden_node

TIMEOUT_S = 60.0
_IN_SITE = ("_rocm_sdk_core/lib", "torch/lib")
_IN_PREFIX = ("lib", "lib64", "lib/x86_64-linux-gnu")
_MAX_QUOTE_CHARS = 300


@dataclass(frozen=True, slots=True)
class Stopped:
    trouble: Trouble
    evidence: str = ""
    call: str = ""


@dataclass(frozen=True, slots=True)
class Ran:
    """The buffers that each launch left."""

    library: str
    buffers: tuple[Mapping[str, bytes], ...]
    simulated: bool


def find_hip_library(subject: Subject) -> Path | None:
    """The environment's own before a ROCm tree's. With None, the child asks the system's loader."""
    folders = [site / part for part in _IN_SITE for site in subject.site]
    folders += map(Path, filter(None, subject.env.get("LD_LIBRARY_PATH", "").split(":")))
    folders += (prefix / part for prefix in subject.rocm_prefixes for part in _IN_PREFIX)
    found = (path for folder in folders for path in sorted(folder.glob("libamdhip64.so*")))
    return next((path.absolute() for path in found if path.is_file()), None)


class HipRun:
    """Starts at once. Leaving the `with` block ends the child and removes its files.

    `code` is a code object, or HIP source if `compile_for` names an arch.
    """

    def __init__(
        self,
        subject: Subject,
        device: int,
        env: Mapping[str, str],
        code: bytes,
        launches: Sequence[Launch],
        compile_for: str = "",
    ) -> None:
        self._launches = launches
        self._folder = Path(tempfile.mkdtemp(prefix="hip-", dir=subject.scratch))
        self._write_request(find_hip_library(subject), device, code, compile_for)
        argv: proc.Argv = [subject.python, "-I", "-S", "-B", proc.PROBES / "hip.py", self._folder]
        self.child = proc.Child(argv, env=env, cwd=self._folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.child.__exit__(*exception)
        remove(self._folder)

    def read(self, finished: proc.Finished) -> Ran | Stopped:
        """Read what the child left when it ended."""
        path = self._folder / "reply.json"
        reply = json.loads(path.read_bytes()) if path.exists() else {"call": "Python's start"}
        call = reply["call"]
        if call == "find":
            return Stopped(Trouble.NO_LIBRARY, call=call)
        if "error" in reply and call == "dlopen":
            return Stopped(Trouble.BAD_LIBRARY, f"{reply['library']}: {reply['error']}", call)
        if error := reply.get("error"):
            return Stopped(BY_HIP_ERROR.get(error, Trouble.ERROR), f"{call} returned {error}", call)
        if finished.timed_out:
            return Stopped(Trouble.HANG, f"stopped after {TIMEOUT_S:g} s in {call}")
        if not finished.ok or "done" not in reply:
            said = "".join(finished.output.strip().splitlines()[-1:])[:_MAX_QUOTE_CHARS]
            where = f"{ending(finished.status)} in {call}"
            return Stopped(Trouble.CRASH, f"{where}: {said}" if said else where)
        buffers = tuple(
            {name: (self._folder / f"{number}-{name}").read_bytes() for name in launch.buffers}
            for number, launch in enumerate(self._launches)
        )
        return Ran(reply["library"], buffers, bool(reply["simulated"]))

    def _write_request(self, library: Path | None, device: int, code: bytes, arch: str) -> None:
        calls = []
        for number, launch in enumerate(self._launches):
            files = {f"{number}-{name}": data for name, data in launch.buffers.items()}
            for name, data in files.items():
                (self._folder / name).write_bytes(data)
            geometry = {"grid": launch.grid, "block": launch.block}
            calls.append({"kernel": launch.kernel, "buffers": list(files), **geometry})
        (self._folder / "code").write_bytes(code)
        target = {"library": library and str(library), "device": device, "compile_for": arch}
        write_json(self._folder / "request.json", {**target, "launches": calls})


class GpuRun:
    """A `HipRun` on one of the machine's GPUs, which this user may be unable to reach."""

    def __init__(self, subject: Subject, gpu: Gpu, code: bytes, launches: Sequence[Launch]) -> None:
        self._gpu, self._run = gpu, None
        self._deadline = time.monotonic() + TIMEOUT_S
        if gpu.hip_index is not None:
            device, mask = reach(gpu, subject.detection)
            self._run = HipRun(subject, device, {**subject.env, **mask}, code, launches)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._run:
            self._run.__exit__(*exception)

    def result(self) -> Ran | Stopped:
        if self._run is None:
            return self._forbidden() or Stopped(Trouble.NO_DEVICE, "the driver does not list it")
        child = self._run.child
        ran = self._run.read(child.poll() or child.wait(max(0, self._deadline - time.monotonic())))
        if isinstance(ran, Ran):
            return Stopped(Trouble.SIMULATOR) if ran.simulated else ran
        if ran.trouble is Trouble.NO_DEVICE or ran.call in ("find", "hipInit"):
            return self._forbidden() or ran
        return ran

    def _forbidden(self) -> Stopped | None:
        node = forbidden_node(self._gpu)
        return Stopped(Trouble.FORBIDDEN, f"cannot open {node}") if node else None
