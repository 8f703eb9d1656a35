"""Hands an environment to validation, and judges the report."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from gfxsmith.api.components import components_in, without_recipes
from gfxsmith.api.simulator import what_to_simulate
from gfxsmith.api.target import Target
from gfxsmith.cache import bytecode
from gfxsmith.config.settings import Settings
from gfxsmith.errors import ValidationError
from gfxsmith.events import Sink, Started
from gfxsmith.model.catalog import Catalog
from gfxsmith.model.host import Detection
from gfxsmith.model.interpreter import Interpreter
from gfxsmith.model.record import Record
from gfxsmith.model.report import Level, Report
from gfxsmith.model.subject import Subject
from gfxsmith.toolchain.system import runtime_prefixes

KERNEL_PACKAGE = "gfxsmith_split_qkv"
_FAILURES_SHOWN = 3


def check(
    target: Target,
    detection: Detection,
    catalog: Catalog,
    settings: Settings,
    emit: Sink,
    *,
    kernel: Path | None = None,
    verifying: bool = False,
    built: Collection[str] = (),
    compiler: Path | None = None,
) -> Report:
    """`kernel` is the smoke kernel's package, where the environment does not hold it.

    An install answers only for its own components, and may be meant for another machine's GPU.
    It names what it has `built`, and the ROCm tree of its `compiler`.
    """
    from gfxsmith.validate.levels import validate  # numpy is slow to import

    emit(Started("validating", f"for {', '.join(detection.build_for)}"))
    with subject_for(target, detection, catalog, settings, emit, kernel, verifying) as subject:
        prefixes = (*filter(None, [compiler]), *subject.rocm_prefixes)
        wanted = what_to_simulate(target, detection, prefixes, built, catalog, settings, emit)
        if wanted.simulator:  # its tree may have the only HIP runtime that there is
            prefixes = (*subject.rocm_prefixes, *prefixes, wanted.simulator.library.parent.parent)
            subject = replace(subject, rocm_prefixes=prefixes)
        return validate(replace(subject, simulating=wanted), catalog.archs, emit)


@contextmanager
def subject_for(
    target: Target,
    detection: Detection,
    catalog: Catalog,
    settings: Settings,
    emit: Sink,
    kernel: Path | None = None,
    verifying: bool = True,
) -> Iterator[Subject]:
    """Its scratch folder lasts as long as the block."""
    python, record = target.python, target.record
    recorded = [record.rocm_prefix] if record and record.rocm_prefix else []
    prefixes = (*recorded, *runtime_prefixes(settings.environ, settings.sysroot))
    # Checks choose devices by their numbers under the user's own masks, so ours is left out.
    variables = target.variables(replace(detection, masked=True))
    env = {**target.environ, **variables}
    if not target.managed:
        env = bytecode.kept_in_cache(env, python, settings.cache_dir)
    with TemporaryDirectory(prefix="gfxsmith-") as scratch:
        yield Subject(
            python=python.executable,
            env=env,
            site=python.site,
            archs=detection.build_for,
            detection=detection,
            kernel=kernel or kernel_in(python) or python.purelib / KERNEL_PACKAGE,
            components=tuple(
                components_in(
                    target, catalog, detection.build_for, emit, recorded_only=not verifying
                )
            ),
            scratch=Path(scratch),
            expects_own_gpu=verifying,
            may_write_bytecode=target.managed or bytecode.VARIABLE in env,
            rocm_prefixes=tuple(dict.fromkeys(prefixes)),
            unchecked=without_recipes(target, catalog, emit),
        )


def kernel_in(python: Interpreter) -> Path | None:
    return next(filter(Path.is_dir, (folder / KERNEL_PACKAGE for folder in python.site)), None)


def gpus_of(detection: Detection) -> tuple[str, ...]:
    return tuple(gpu.runs_as for gpu in detection.gpus if gpu.visible)


def with_results(record: Record, report: Report, detection: Detection) -> Record:
    results = {"checks": report.checks, "caps": report.caps, "gpus": gpus_of(detection)}
    return record.model_copy(update=results)


def judge(report: Report, archs: tuple[str, ...], settings: Settings, result: object) -> None:
    """Raise if a check failed or --require is not met. The error carries `result`."""
    from gfxsmith.validate.require import unmet

    if failures := report.failures:
        lines = [f"{c.name} on {c.arch} ({c.level}): {c.detail}" for c in failures]
        more = [f"and {len(lines) - _FAILURES_SHOWN} more"] * (len(lines) > _FAILURES_SHOWN)
        message = "validation failed: " + "\n".join([*lines[:_FAILURES_SHOWN], *more])
        hint = "mend the cause above, and run the command again"
        if all(check.level is Level.SIMULATED for check in failures):
            hint += "; if you doubt the simulator, add --simulator none and check on a GPU"
        raise ValidationError(message, hint=hint, result=result)
    if settings.require and (reason := unmet(report, Level(settings.require), archs)):
        hint = "run this where that level can be reached, or require less"
        raise ValidationError(reason, hint=hint, result=result)
