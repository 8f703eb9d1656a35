"""Benchmarks an environment on one device, and compares the figures with a saved run."""

import re
from dataclasses import dataclass
from pathlib import Path

from gfxsmith.base.errors import UsageError, ValidationError
from gfxsmith.base.events import Sink, WarningEvent, discard
from gfxsmith.config.settings import Settings
from gfxsmith.hardware.host import Detection
from gfxsmith.operations.catalog import catalog
from gfxsmith.operations.detect import archs_for
from gfxsmith.operations.environments import open_environment
from gfxsmith.operations.verify import subject_for
from gfxsmith.validate.bench import BenchChange, BenchRun, Effort, changes, load, measure, save_run
from gfxsmith.validate.runner import Place, Runner

USUAL = Effort()


@dataclass(frozen=True, slots=True)
class BenchResult:
    """A run, and how it differs from the saved one."""

    run: BenchRun
    changes: tuple[BenchChange, ...] = ()


def bench(
    settings: Settings,
    emit: Sink = discard,
    *,
    device: str | None = None,
    effort: Effort = USUAL,
    save: Path | None = None,
    compare: Path | None = None,
    threshold_percent: float = 10.0,
) -> BenchResult:
    """Time the workloads on a device: an AMD GPU's number, or a torch device.

    Nothing is written to the environment. A failed workload or a regression raises a
    ValidationError that carries the result.
    """
    saved = load(compare) if compare else None
    if saved and saved.quick != effort.quick:
        hint = "add --quick" if saved.quick else "leave out --quick"
        raise UsageError(f"{compare} was measured at other sizes than this run uses", hint=hint)
    environment = open_environment(settings, emit)
    detection = archs_for(settings, environment.record, discard, installing=False)
    place = _choose_device(device, detection)
    with subject_for(
        environment, detection, catalog(settings, environment.record), settings, emit
    ) as subject:
        runner = Runner(subject.python, subject.env, subject.scratch)
        run = measure(runner, subject.components, place, effort, emit)
    if not run.device.arch:
        emit(
            WarningEvent(f"{run.device.name} is not an AMD GPU: these figures say nothing of ROCm")
        )
    if saved and saved.device.name != run.device.name:
        emit(WarningEvent(f"{compare} is from another device, {saved.device.name}"))
    found = tuple(changes(saved, run, threshold=threshold_percent / 100)) if saved else ()
    result = BenchResult(run, found)
    failures = _failures(result)
    # A run that fails against a baseline must not become that baseline.
    if save and not (failures and compare and save.resolve() == compare.resolve()):
        save_run(run, save)
    if failures:
        hint = "make sure that nothing else uses the GPU, and run gfxsmith verify"
        raise ValidationError("\n".join(failures), hint=hint, result=result)
    return result


def _choose_device(device: str | None, detection: Detection) -> Place:
    name = (device or "").strip().lower()
    if re.fullmatch(r"cpu|cuda(:[0-9]{1,3})?", name):
        return Place("cuda:0" if name == "cuda" else name)
    gpus = {str(gpu.hip_index): gpu for gpu in detection.in_use if gpu.hip_index is not None}
    built_for = (number for number, gpu in gpus.items() if gpu.runs_as in detection.build_for)
    if gpu := gpus.get(name or next(built_for, "")):
        return Place.on(gpu, detection)
    choices = [f"{number} ({gpu.name})" for number, gpu in gpus.items()]
    raise UsageError(
        f"there is no device {device!r}"
        if name
        else "there is no AMD GPU to time that this environment was built for",
        hint=f"--device takes {', '.join([*choices, 'cpu'])} or a torch device such as cuda:0",
    )


def _failures(result: BenchResult) -> list[str]:
    rows = result.run.results
    failures = [f"{row.name} {row.case}: {row.detail}" for row in rows if row.status == "failed"]
    if not failures and not any(row.rate for row in rows):
        failures.append("nothing could be timed")
    for change in result.changes:
        if change.regressed:
            how = "was not measured" if change.ratio is None else f"fell by {1 - change.ratio:.0%}"
            failures.append(f"regression: {change.name} {change.case} {how}")
    return failures
