"""The level `gpu`: runs the smoke kernel through HIP on every visible GPU that it was built for."""

import json
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gfxsmith.base import proc
from gfxsmith.base.errors import ValidationError
from gfxsmith.base.events import Sink, Started, WarningEvent
from gfxsmith.base.files import SCRIPTS_DIR, remove, write_json
from gfxsmith.emulator.assembly import KernelFault, Unsupported
from gfxsmith.emulator.machine import Launch
from gfxsmith.environment.report import Status
from gfxsmith.hardware.arch import ArchTable
from gfxsmith.hardware.host import Detection, Gpu, compare_with_device
from gfxsmith.validate.failures import BY_HIP_ERROR, GpuFailure, describe_exit, forbidden_node
from gfxsmith.validate.smoke import GPU_OPS, Trial, coverage, run_emulated
from gfxsmith.validate.split_qkv import SplitQkvOp
from gfxsmith.validate.static import Kernel, load_kernel
from gfxsmith.validate.subject import Outcome, Subject, failed, fold, passed, skipped

# More work on such a GPU would only meet the same failure, or wait out another timeout.
_UNUSABLE = (
    GpuFailure.FORBIDDEN,
    GpuFailure.NO_DEVICE,
    GpuFailure.OUT_OF_MEMORY,
    GpuFailure.HANG,
    GpuFailure.SIMULATOR,
)
TIMEOUT_S = 60.0
_IN_SITE = ("_rocm_sdk_core/lib", "torch/lib")
_IN_PREFIX = ("lib", "lib64", "lib/x86_64-linux-gnu")
_MAX_QUOTE_CHARS = 300
GPUS_AT_ONCE = 8
Splitter = Callable[[NDArray[Any], int, int, Gpu | None, str], tuple[NDArray[Any], ...]]


@dataclass(frozen=True, slots=True)
class Stopped:
    """A HIP run that did not finish: why, and in which call."""

    trouble: GpuFailure
    evidence: str = ""
    call: str = ""


@dataclass(frozen=True, slots=True)
class Ran:
    """A finished HIP run, with the buffers that each launch left."""

    library: str
    buffers: tuple[Mapping[str, bytes], ...]
    simulated: bool


def find_hip_library(subject: Subject) -> Path | None:
    """Find libamdhip64.so.

    The environment's own before a ROCm tree's. With None, the child asks the system's loader.
    """
    directories = [site / part for part in _IN_SITE for site in subject.site]
    directories += map(Path, filter(None, subject.env.get("LD_LIBRARY_PATH", "").split(":")))
    directories += (prefix / part for prefix in subject.rocm_prefixes for part in _IN_PREFIX)
    found = (
        path for directory in directories for path in sorted(directory.glob("libamdhip64.so*"))
    )
    return next((path.absolute() for path in found if path.is_file()), None)


class HipRun:
    """A child process that runs launches through HIP, since a bad driver can abort or hang it.

    Starts at once. Leaving the `with` block ends the child and removes its files.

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
        self._directory = Path(tempfile.mkdtemp(prefix="hip-", dir=subject.scratch))
        self._write_request(find_hip_library(subject), device, code, compile_for)
        argv: proc.Argv = [
            subject.python,
            "-I",
            "-S",
            "-B",
            SCRIPTS_DIR / "hip.py",
            self._directory,
        ]
        self.child = proc.Child(argv, env=env, cwd=self._directory)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.child.__exit__(*exception)
        remove(self._directory)

    def read(self, finished: proc.Finished) -> Ran | Stopped:
        """Read what the child left when it ended."""
        path = self._directory / "reply.json"
        reply = json.loads(path.read_bytes()) if path.exists() else {"call": "Python's start"}
        call = reply["call"]
        if call == "find":
            return Stopped(GpuFailure.NO_LIBRARY, call=call)
        if "error" in reply and call == "dlopen":
            return Stopped(GpuFailure.BAD_LIBRARY, f"{reply['library']}: {reply['error']}", call)
        if error := reply.get("error"):
            return Stopped(
                BY_HIP_ERROR.get(error, GpuFailure.ERROR), f"{call} returned {error}", call
            )
        if finished.timed_out:
            return Stopped(GpuFailure.HANG, f"stopped after {TIMEOUT_S:g} s in {call}")
        if not finished.ok or "done" not in reply:
            said = "".join(finished.output.strip().splitlines()[-1:])[:_MAX_QUOTE_CHARS]
            where = f"{describe_exit(finished.status)} in {call}"
            return Stopped(GpuFailure.CRASH, f"{where}: {said}" if said else where)
        buffers = tuple(
            {name: (self._directory / f"{number}-{name}").read_bytes() for name in launch.buffers}
            for number, launch in enumerate(self._launches)
        )
        return Ran(reply["library"], buffers, bool(reply["simulated"]))

    def _write_request(self, library: Path | None, device: int, code: bytes, arch: str) -> None:
        calls = []
        for number, launch in enumerate(self._launches):
            files = {f"{number}-{name}": data for name, data in launch.buffers.items()}
            for name, data in files.items():
                (self._directory / name).write_bytes(data)
            geometry = {"grid": launch.grid, "block": launch.block}
            calls.append({"kernel": launch.kernel, "buffers": list(files), **geometry})
        (self._directory / "code").write_bytes(code)
        target = {"library": library and str(library), "device": device, "compile_for": arch}
        write_json(self._directory / "request.json", {**target, "launches": calls})


class GpuRun:
    """A `HipRun` on one of the machine's GPUs, which this user may be unable to reach."""

    def __init__(self, subject: Subject, gpu: Gpu, code: bytes, launches: Sequence[Launch]) -> None:
        self._gpu, self._run = gpu, None
        self._deadline = time.monotonic() + TIMEOUT_S
        if gpu.hip_index is not None:
            device, mask = select_device(gpu, subject.detection)
            self._run = HipRun(subject, device, {**subject.env, **mask}, code, launches)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._run:
            self._run.__exit__(*exception)

    def result(self) -> Ran | Stopped:
        if self._run is None:
            return self._forbidden() or Stopped(GpuFailure.NO_DEVICE, "the driver does not list it")
        child = self._run.child
        ran = self._run.read(child.poll() or child.wait(max(0, self._deadline - time.monotonic())))
        if isinstance(ran, Ran):
            return Stopped(GpuFailure.SIMULATOR) if ran.simulated else ran
        if ran.trouble is GpuFailure.NO_DEVICE or ran.call in ("find", "hipInit"):
            return self._forbidden() or ran
        return ran

    def _forbidden(self) -> Stopped | None:
        node = forbidden_node(self._gpu)
        return Stopped(GpuFailure.FORBIDDEN, f"cannot open {node}") if node else None


@dataclass(frozen=True, slots=True)
class OnGpus:
    """An outcome for each arch, and the GPUs that further checks may use."""

    outcomes: Mapping[str, Outcome]
    usable: tuple[Gpu, ...] = ()


def check_on_gpus(
    subject: Subject, kernels: Mapping[str, Kernel], table: ArchTable, emit: Sink
) -> OnGpus:
    """Run the smoke kernel on each visible GPU, and compare its results bit for bit."""
    visible = subject.detection.in_use
    if not any(gpu.runs_as in subject.archs for gpu in visible):
        return OnGpus(_without_gpu(subject, visible, emit))

    outcomes, usable = {}, []
    for arch in subject.archs:
        gpus = [gpu for gpu in visible if gpu.runs_as == arch]
        if not gpus:
            outcomes[arch] = skipped(f"no {arch} GPU is visible")
            continue
        if arch not in kernels:
            outcomes[arch] = failed(f"there is no sound smoke kernel for {arch} to run")
            continue
        emit(Started("checking", f"split-qkv on {describe_gpus(gpus)}"))
        by_outcome: dict[Outcome, list[Gpu]] = {}
        for gpu, outcome, failure in _try_on(subject, gpus, kernels[arch]):
            by_outcome.setdefault(_with_arch_differences(outcome, gpu, table, emit), []).append(gpu)
            if failure not in _UNUSABLE:
                usable.append(gpu)
        parts = [
            Outcome(o.status, f"{describe_gpus(some)}: {o.detail}")
            for o, some in by_outcome.items()
        ]
        for part in parts:
            if part.status is Status.SKIPPED:
                emit(WarningEvent(f"nothing was checked on {part.detail}"))
        outcomes[arch] = fold(parts)
    return OnGpus(outcomes, tuple(usable))


def _without_gpu(subject: Subject, visible: Sequence[Gpu], emit: Sink) -> dict[str, Outcome]:
    if not subject.detection.gpus:
        return dict.fromkeys(subject.archs, skipped("this machine has no AMD GPU"))
    if not visible:
        why = "every AMD GPU is hidden by a device mask, or was not given to this container"
        emit(WarningEvent(f"nothing was checked on a GPU: {why}"))
        return dict.fromkeys(subject.archs, skipped(why))

    outcomes = {arch: skipped(f"no {arch} GPU is visible") for arch in subject.archs}
    # An integrated GPU beside a discrete one is not what the user meant.
    wanted = [gpu for gpu in visible if not gpu.integrated] or visible
    archs = sorted({gpu.runs_as for gpu in wanted})
    for arch in archs:
        why = (
            f"{describe_gpus([gpu for gpu in wanted if gpu.runs_as == arch])}: "
            "nothing was built for "
            f"{arch}, only for {', '.join(subject.archs)}. To fix it, install again with "
            f"--arch {','.join(archs)}"
        )
        if subject.expects_own_gpu:
            outcomes[arch] = failed(why)
        else:
            emit(WarningEvent(f"nothing was checked on {why}"))
    return outcomes


def _try_on(
    subject: Subject, gpus: Sequence[Gpu], kernel: Kernel
) -> Iterator[tuple[Gpu, Outcome, GpuFailure | None]]:
    trials = [Trial.of(op) for op in GPU_OPS]
    launches = [trial.launch() for trial in trials]
    for start in range(0, len(gpus), GPUS_AT_ONCE):
        some = gpus[start : start + GPUS_AT_ONCE]
        with ExitStack() as stack:
            runs = [
                stack.enter_context(GpuRun(subject, gpu, kernel.code, launches)) for gpu in some
            ]
            for gpu, run in zip(some, runs, strict=True):
                match run.result():
                    case Stopped(failure, evidence):
                        yield gpu, failure.outcome(evidence), failure
                    case ran:
                        yield gpu, _judged(trials, ran), None


def _judged(trials: Sequence[Trial], ran: Ran) -> Outcome:
    for trial, buffers in zip(trials, ran.buffers, strict=True):
        if difference := trial.difference(buffers):
            return failed(f"wrong result: {difference} ({trial})")
    return passed(f"every bit matched ({coverage(GPU_OPS)}), through {ran.library}")


def _with_arch_differences(outcome: Outcome, gpu: Gpu, table: ArchTable, emit: Sink) -> Outcome:
    """A GPU that contradicts the arch table may still work, so this warns and fails nothing."""
    differences = compare_with_device(table.info(gpu.arch), gpu)
    for difference in differences:
        emit(WarningEvent(f"{describe_gpus([gpu])}: {difference}"))
    return Outcome(outcome.status, "; ".join([outcome.detail, *differences]))


def describe_gpus(gpus: Sequence[Gpu]) -> str:
    """Name GPUs, as in "GPU 0, 1 (MI300X)". One that the driver does not list has no number."""
    numbers = ", ".join(str(gpu.hip_index) for gpu in gpus if gpu.hip_index is not None)
    names = ", ".join(dict.fromkeys(gpu.name for gpu in gpus))
    return f"GPU {numbers} ({names})" if numbers else names


def select_device(gpu: Gpu, detection: Detection) -> tuple[int, Mapping[str, str]]:
    """Return the GPU's device number in a child, and the variables to start that child with.

    An integrated GPU with no code of its own can make HIP fail on the others too. The environment
    hides it unless the user has set a mask, so the checks do the same.
    """
    index = gpu.hip_index or 0
    others = (other for other in detection.gpus if other.visible and other.arch != gpu.arch)
    if detection.masked or not any(other.integrated for other in others):
        return index, {}
    return 0, {"HIP_VISIBLE_DEVICES": str(index)}


def split_qkv(
    subject: Subject, qkv: NDArray[Any], q_dim: int, kv_dim: int, gpu: Gpu | None, arch: str
) -> tuple[NDArray[Any], ...]:
    """Split `qkv`, whose elements have 2 or 4 bytes, with the smoke kernel for `arch`.

    It runs on `gpu`, or with None in the emulator. The result is not compared with anything. Bound
    to a subject, this is a `Splitter`.
    """
    kernel = load_kernel(subject.kernel, arch)
    trial = Trial(SplitQkvOp(len(qkv), q_dim, kv_dim), np.ascontiguousarray(qkv))
    launch = trial.launch()
    return trial.outputs(_on(gpu, subject, kernel, launch) if gpu else _emulated(kernel, launch))


def _on(gpu: Gpu, subject: Subject, kernel: Kernel, launch: Launch) -> Mapping[str, bytes]:
    with GpuRun(subject, gpu, kernel.code, [launch]) as run:
        result = run.result()
    if isinstance(result, Stopped):
        raise ValidationError(result.trouble.outcome(result.evidence).detail)
    return result.buffers[0]


def _emulated(kernel: Kernel, launch: Launch) -> Mapping[str, bytes]:
    try:
        return run_emulated(kernel, launch)
    except (KernelFault, Unsupported) as stop:
        raise ValidationError(f"the smoke kernel stopped in the emulator: {stop}") from stop
