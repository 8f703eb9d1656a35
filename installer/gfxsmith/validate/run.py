"""Runs every level of validation on an environment, and decides whether --require is met."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from gfxsmith.base.errors import ValidationError
from gfxsmith.base.events import Sink, Started
from gfxsmith.base.urls import redact
from gfxsmith.environment.report import Check, FusedOpCaps, Level, Report, Status
from gfxsmith.hardware.arch import ArchTable
from gfxsmith.hardware.host import Gpu
from gfxsmith.validate.gpu import check_on_gpus, split_qkv
from gfxsmith.validate.smoke import NAME, check_emulated
from gfxsmith.validate.static import Kernel, check_code, check_imports, load_kernel
from gfxsmith.validate.subject import Component, Outcome, Subject, failed, fold, passed, skipped

# For each of a component's patterns, the outcome by arch.
Code = list[dict[str, Outcome]]
# `interpreted` says nothing of gfx code, so it is not ranked.
_LEVELS = (Level.RESOLVED, Level.COMPILED, Level.EMULATED, Level.SIMULATED, Level.GPU)


def validate(subject: Subject, table: ArchTable, emit: Sink) -> Report:
    """Run every level of validation. A failure is a check in the report, never an exception."""
    subject.scratch.mkdir(parents=True, exist_ok=True)
    modules = [module for component in subject.components for module in component.checks.imports]
    with ThreadPoolExecutor(
        1
    ) as executor:  # importing torch takes longer than all that needs no GPU
        if modules:
            emit(Started("importing", ", ".join(dict.fromkeys(modules))))
        importing = executor.submit(check_imports, subject, modules)
        kernels, checks = _check_kernels(subject)
        on_gpus = check_on_gpus(subject, kernels, table, emit)
        checks += [each.as_check(NAME, arch, Level.GPU) for arch, each in on_gpus.outcomes.items()]
        checks.sort(key=lambda check: check.arch)
        code = [_check_code(subject, component) for component in subject.components]
        if on_gpus.usable:  # each GPU's process then finds the byte code ready
            importing.result()
        ops = _check_ops(subject, on_gpus.usable, emit)
        checks += [*_file_checks(subject, importing.result(), code), *ops]
    checks += _check_simulated(subject, kernels, on_gpus.usable, emit)
    for name, why in subject.unchecked.items():
        checks += (skipped(why).as_check(name, arch, Level.GPU) for arch in subject.archs)
    checks = [replace(check, detail=redact(check.detail)) for check in checks]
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


def _check_code(subject: Subject, component: Component) -> Code:
    globs = component.checks.code
    return [check_code(component, glob, subject.site, subject.archs) for glob in globs]


def _file_checks(
    subject: Subject, imported: Mapping[str, Outcome], codes: Sequence[Code]
) -> Iterator[Check]:
    """One check for each component and arch: its modules import, and its libraries have code."""
    for component, code in zip(subject.components, codes, strict=True):
        wanted = component.checks
        level = Level.COMPILED if code else Level.RESOLVED
        for arch in subject.archs:
            parts = [imported[module] for module in wanted.imports] + [each[arch] for each in code]
            if component.misfit:
                parts.insert(0, failed(f"{component.misfit}. To fix it, run `{component.fix}`"))
            if parts:
                yield fold(parts).as_check(component.name, arch, level)


def _check_simulated(
    subject: Subject, kernels: Mapping[str, Kernel], gpus: Sequence[Gpu], emit: Sink
) -> list[Check]:
    archs = [arch for arch in subject.archs if all(gpu.runs_as != arch for gpu in gpus)]
    if not (archs and (subject.simulating.simulator or subject.simulating.why_not)):
        return []
    from gfxsmith.validate.simulated import check_simulated

    return check_simulated(subject, kernels, archs, emit)


def _check_ops(subject: Subject, gpus: Sequence[Gpu], emit: Sink) -> tuple[Check, ...]:
    if not any(component.checks.script for component in subject.components):
        return ()
    from gfxsmith.validate.components import check_components

    why = "no GPU of this arch can be used" if subject.detection.gpus else "there is no AMD GPU"
    return check_components(subject, gpus, partial(split_qkv, subject), emit, why_no_gpu=why)


def unmet(report: Report, level: Level, archs: Iterable[str]) -> str | None:
    """Say why the requirement is not met, or return None if it is.

    An environment may be built for more archs than one machine has. `gpu` then holds for those that
    it has, and there must be one.
    """
    archs = tuple(archs)
    if level is Level.GPU:
        archs = tuple(arch for arch in archs if arch in report.gpu_archs) or archs
    reasons = [reason for arch in archs for reason in _shortfalls(report, level, arch)]
    if not reasons:
        return None
    more = f" (and {len(reasons) - 1} more)" if reasons[1:] else ""
    return f"the level {level} is required, but {reasons[0]}{more}"


def _shortfalls(report: Report, level: Level, arch: str) -> Iterator[str]:
    far_enough = _LEVELS[_LEVELS.index(level) :]
    checks = [check for check in report.checks if check.arch == arch and check.level in far_enough]
    checks.sort(key=lambda check: far_enough.index(check.level))
    smoke = [check for check in checks if check.name == NAME]
    if not any(map(_counts, smoke)):
        yield _why_not(smoke[0]) if smoke else f"{NAME} was not checked that far on {arch}"
    elif level in (Level.SIMULATED, Level.GPU):
        # Two components may have checks of one name, and one's pass is nothing to the other.
        short = [check for check in checks if not (_counts(check) or check.waived)]
        whole = {(c.name, c.level) for c in checks} - {(c.name, c.level) for c in short}
        met = {name for name, _ in whole}
        first = {check.name: check for check in reversed(short) if check.name not in met}
        yield from map(_why_not, reversed(first.values()))


def _counts(check: Check) -> bool:
    return check.status is Status.PASSED and not check.stored


def _why_not(check: Check) -> str:
    if check.stored:
        return f"{check.name} on {check.arch} has only a stored result; run `gfxsmith verify`"
    verb = "failed" if check.status is Status.FAILED else "was skipped"
    return f"{check.name} on {check.arch} {verb}: {check.detail}"
