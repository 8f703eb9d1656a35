"""Runs every level of validation on an environment."""

from collections.abc import Iterator, Sequence
from functools import partial

from gfxsmith.errors import ValidationError
from gfxsmith.events import Sink, Started
from gfxsmith.model.archtable import ArchTable
from gfxsmith.model.host import Gpu
from gfxsmith.model.report import Check, FusedOpCaps, Level, Report
from gfxsmith.model.subject import Subject
from gfxsmith.validate.device_code import check_code
from gfxsmith.validate.emulated import check_emulated
from gfxsmith.validate.imports import check_imports
from gfxsmith.validate.kernel import Kernel, load_kernel
from gfxsmith.validate.on_gpu import check_on_gpus
from gfxsmith.validate.outcome import failed, fold, passed, skipped
from gfxsmith.validate.split import split_qkv
from gfxsmith.validate.trials import NAME


def validate(subject: Subject, table: ArchTable, emit: Sink) -> Report:
    """A failure is a check in the report, never an exception."""
    subject.scratch.mkdir(parents=True, exist_ok=True)
    kernels, checks = _check_kernels(subject)
    on_gpus = check_on_gpus(subject, kernels, table, emit)
    checks += [
        outcome.as_check(NAME, arch, Level.GPU) for arch, outcome in on_gpus.outcomes.items()
    ]
    checks.sort(key=lambda check: check.arch)
    checks += _check_files(subject, emit)
    checks += _check_ops(subject, on_gpus.usable, emit)
    present = {gpu.runs_as for gpu in subject.detection.gpus if gpu.visible}
    return Report(tuple(checks), FusedOpCaps.shown_by(checks), tuple(sorted(present)))


def _check_kernels(subject: Subject) -> tuple[dict[str, Kernel], list[Check]]:
    """The levels `compiled` and `emulated`, and the kernels that passed the first."""
    kernels, checks = {}, []
    for arch in subject.archs:
        try:
            kernel = kernels[arch] = load_kernel(subject.kernel, arch)
        except ValidationError as error:
            compiled = failed(f"{error.message}. To fix it, {error.hint}")
            emulated = skipped(f"there is no sound smoke kernel for {arch} to run")
        else:
            compiled = passed(f"a code object for {arch}, by {kernel.compiler}")
            emulated = check_emulated(kernel)
        checks.append(compiled.as_check(NAME, arch, Level.COMPILED))
        checks.append(emulated.as_check(NAME, arch, Level.EMULATED))
    return kernels, checks


def _check_files(subject: Subject, emit: Sink) -> Iterator[Check]:
    """One check for each component and arch: its modules import, and its libraries have code."""
    modules = [module for component in subject.components for module in component.checks.imports]
    if modules:
        emit(Started("importing", ", ".join(dict.fromkeys(modules))))
    imported = check_imports(subject, modules)
    for component in subject.components:
        wanted = component.checks
        code = [check_code(component, glob, subject.site, subject.archs) for glob in wanted.code]
        level = Level.COMPILED if code else Level.RESOLVED
        for arch in subject.archs:
            parts = [imported[module] for module in wanted.imports] + [each[arch] for each in code]
            if parts:
                yield fold(parts).as_check(component.name, arch, level)


def _check_ops(subject: Subject, gpus: Sequence[Gpu], emit: Sink) -> tuple[Check, ...]:
    if not any(component.checks.script for component in subject.components):
        return ()
    from gfxsmith.validate.components.run import check_components

    why = "no GPU of this arch can be used" if subject.detection.gpus else "there is no AMD GPU"
    return check_components(subject, gpus, partial(split_qkv, subject), emit, why_no_gpu=why)
