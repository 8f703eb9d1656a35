"""Runs each component's checks on every usable GPU, or as far as the CPU can stand in."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gfxsmith.events import Caution, Sink, Started, discard
from gfxsmith.model.host import Gpu
from gfxsmith.model.report import Check, Level, Status
from gfxsmith.model.subject import Component, Subject
from gfxsmith.validate.components.child import Place, Runner
from gfxsmith.validate.components.feed import Feed
from gfxsmith.validate.components.judge import Result, summary
from gfxsmith.validate.components.spec import Spec, specs_of
from gfxsmith.validate.components.trial import try_specs
from gfxsmith.validate.on_gpu import named
from gfxsmith.validate.split import Splitter

# Triton's interpreter has no bf16 arithmetic: it gives nonsense, and no error.
_NOT_INTERPRETED = ("bf16",)


def check_components(
    subject: Subject,
    gpus: Sequence[Gpu],
    split: Splitter,
    emit: Sink = discard,
    *,
    why_no_gpu: str = "no AMD GPU of this arch can be used",
) -> tuple[Check, ...]:
    """One check for each op, arch and level. It passes only if it does on every GPU of the arch."""
    runner = Runner(subject.python, subject.env, subject.scratch)
    present = {arch: [gpu for gpu in gpus if gpu.runs_as == arch] for arch in subject.archs}
    absent = [arch for arch, found in present.items() if not found]
    feeds = {arch: Feed(split, arch, next(iter(found), None)) for arch, found in present.items()}
    checks: list[Check] = []
    for component in subject.components:
        every = specs_of(component)
        checks += _on_cpu(runner, component, every, subject.archs, absent, emit)
        specs = [spec for spec in every if "gpu" in spec.params.on]
        if absent and (small := [_small(spec) for spec in specs if spec.params.interpreted]):
            emit(Started("interpreting", component.name))
            # No gfx code takes part, so one run speaks for every arch.
            once = list(_interpreted(runner, component, small, feeds[absent[0]]))
            checks += [replace(check, arch=arch) for arch in absent for check in once]
        for arch, found in present.items():
            if specs and found:
                emit(Started("running", f"{component.name}'s checks on {arch}"))
                places = [(gpu, Place.on(gpu, subject.detection)) for gpu in found]
                checks += _on_gpus(runner, component, specs, places, feeds[arch], emit)
            else:
                checks += (_without_gpu(spec, arch, why_no_gpu) for spec in specs)
    return tuple(checks)


def _on_cpu(
    runner: Runner,
    component: Component,
    specs: Sequence[Spec],
    archs: Sequence[str],
    absent: Sequence[str],
    emit: Sink,
) -> Iterator[Check]:
    """No gfx code takes part, so these claim the lowest level, and one run speaks for all archs."""
    speaks_for = {spec.name: absent if "gpu" in spec.params.on else archs for spec in specs}
    wanted = [spec for spec in specs if "cpu" in spec.params.on and speaks_for[spec.name]]
    if wanted:
        emit(Started("running", f"{component.name}'s checks on the CPU"))
    for spec, (results,) in try_specs(runner, component, wanted, [Place("cpu")]):
        whole = summary(results)
        detail = spec.not_built or f"on the CPU: {whole.detail}"
        for arch in speaks_for[spec.name]:
            yield Check(spec.name, arch, Level.RESOLVED, whole.status, detail, waived=whole.waived)


def _without_gpu(spec: Spec, arch: str, why: str) -> Check:
    detail = spec.not_built or why
    return Check(spec.name, arch, Level.GPU, Status.SKIPPED, detail, waived=bool(spec.not_built))


def _small(spec: Spec) -> Spec:
    cases = tuple(case for case in spec.cases if case.dtype not in _NOT_INTERPRETED)
    reason = spec.not_built or ("" if cases else "Triton's interpreter cannot compute bf16")
    return replace(spec, cases=cases, not_built=reason).resized(lambda op: op.small())


def _interpreted(
    runner: Runner, component: Component, specs: Sequence[Spec], feed: Feed
) -> Iterator[Check]:
    place = Place("cpu", feed.arch, interpreted=True)
    for spec, (results,) in try_specs(runner, component, specs, [place], feed):
        yield _check(spec, summary(results), Level.INTERPRETED, feed)


def _on_gpus(
    runner: Runner,
    component: Component,
    specs: Sequence[Spec],
    placed: Sequence[tuple[Gpu, Place]],
    feed: Feed,
    emit: Sink,
) -> Iterator[Check]:
    gpus, places = zip(*placed, strict=True)
    for spec, by_gpu in try_specs(runner, component, specs, places, feed):
        whole = summary([result for results in by_gpu for result in results])
        pairs = zip(gpus, map(summary, by_gpu), strict=True)
        alike = [gpu for gpu, own in pairs if own.status is whole.status] or gpus
        if not spec.not_built:
            whole = replace(whole, detail=f"{named(alike)}: {whole.detail}")
            if whole.status is Status.SKIPPED:
                emit(Caution(f"{component.name} was not fully checked on {whole.detail}"))
        yield _check(spec, whole, Level.GPU, feed)


def _check(spec: Spec, result: Result, level: Level, feed: Feed) -> Check:
    detail = result.detail + ("" if result.nmse is None else feed.remark(spec.cases))
    return Check(spec.name, feed.arch, level, result.status, detail, waived=result.waived)
