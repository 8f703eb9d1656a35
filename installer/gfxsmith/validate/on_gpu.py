"""The level `gpu`: the smoke kernel runs on every visible GPU that it was built for."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from gfxsmith.events import Caution, Sink, Started
from gfxsmith.model.archinfo import compare_with_device
from gfxsmith.model.archtable import ArchTable
from gfxsmith.model.host import Gpu
from gfxsmith.model.report import Status
from gfxsmith.model.subject import Subject
from gfxsmith.validate.devices import GPUS_AT_ONCE
from gfxsmith.validate.kernel import Kernel
from gfxsmith.validate.launcher import GpuRun, Ran, Stopped
from gfxsmith.validate.outcome import Outcome, failed, fold, passed, skipped
from gfxsmith.validate.trials import GPU_OPS, Trial, coverage
from gfxsmith.validate.trouble import Trouble

# More work on such a GPU would only meet the same trouble, or wait out another timeout.
_UNUSABLE = (
    Trouble.FORBIDDEN,
    Trouble.NO_DEVICE,
    Trouble.OUT_OF_MEMORY,
    Trouble.HANG,
    Trouble.SIMULATOR,
)


@dataclass(frozen=True, slots=True)
class OnGpus:
    """An outcome for each arch, and the GPUs that further checks may use."""

    outcomes: Mapping[str, Outcome]
    usable: tuple[Gpu, ...] = ()


def check_on_gpus(
    subject: Subject, kernels: Mapping[str, Kernel], table: ArchTable, emit: Sink
) -> OnGpus:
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
        emit(Started("checking", f"split-qkv on {named(gpus)}"))
        by_outcome: dict[Outcome, list[Gpu]] = {}
        for gpu, outcome, trouble in _try_on(subject, gpus, kernels[arch]):
            by_outcome.setdefault(_compared(outcome, gpu, table, emit), []).append(gpu)
            if trouble not in _UNUSABLE:
                usable.append(gpu)
        parts = [Outcome(o.status, f"{named(some)}: {o.detail}") for o, some in by_outcome.items()]
        for part in parts:
            if part.status is Status.SKIPPED:
                emit(Caution(f"nothing was checked on {part.detail}"))
        outcomes[arch] = fold(parts)
    return OnGpus(outcomes, tuple(usable))


def _without_gpu(subject: Subject, visible: Sequence[Gpu], emit: Sink) -> dict[str, Outcome]:
    if not subject.detection.gpus:
        return dict.fromkeys(subject.archs, skipped("this machine has no AMD GPU"))
    if not visible:
        why = "every AMD GPU is hidden by a device mask, or was not given to this container"
        emit(Caution(f"nothing was checked on a GPU: {why}"))
        return dict.fromkeys(subject.archs, skipped(why))

    outcomes = {arch: skipped(f"no {arch} GPU is visible") for arch in subject.archs}
    # An integrated GPU beside a discrete one is not what the user meant.
    wanted = [gpu for gpu in visible if not gpu.integrated] or visible
    archs = sorted({gpu.runs_as for gpu in wanted})
    for arch in archs:
        why = (
            f"{named([gpu for gpu in wanted if gpu.runs_as == arch])}: nothing was built for "
            f"{arch}, only for {', '.join(subject.archs)}. To fix it, install again with "
            f"--arch {','.join(archs)}"
        )
        if subject.expects_own_gpu:
            outcomes[arch] = failed(why)
        else:
            emit(Caution(f"nothing was checked on {why}"))
    return outcomes


def _try_on(
    subject: Subject, gpus: Sequence[Gpu], kernel: Kernel
) -> Iterator[tuple[Gpu, Outcome, Trouble | None]]:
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
                    case Stopped(trouble, evidence):
                        yield gpu, trouble.outcome(evidence), trouble
                    case ran:
                        yield gpu, _judged(trials, ran), None


def _judged(trials: Sequence[Trial], ran: Ran) -> Outcome:
    for trial, buffers in zip(trials, ran.buffers, strict=True):
        if difference := trial.difference(buffers):
            return failed(f"wrong result: {difference} ({trial})")
    return passed(f"every bit matched ({coverage(GPU_OPS)}), through {ran.library}")


def _compared(outcome: Outcome, gpu: Gpu, table: ArchTable, emit: Sink) -> Outcome:
    """A GPU that contradicts the arch table may still work, so this warns and fails nothing."""
    differences = compare_with_device(table.info(gpu.arch), gpu)
    for difference in differences:
        emit(Caution(f"{named([gpu])}: {difference}"))
    return Outcome(outcome.status, "; ".join([outcome.detail, *differences]))


def named(gpus: Sequence[Gpu]) -> str:
    """As in "GPU 0, 1 (MI300X)". One that the driver does not list has no number."""
    numbers = ", ".join(str(gpu.hip_index) for gpu in gpus if gpu.hip_index is not None)
    names = ", ".join(dict.fromkeys(gpu.name for gpu in gpus))
    return f"GPU {numbers} ({names})" if numbers else names
