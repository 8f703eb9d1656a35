"""Runs each component's checks on every usable GPU, or as far as the CPU can stand in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gfxsmith.base.errors import ValidationError
from gfxsmith.base.events import Sink, Started, WarningEvent, discard
from gfxsmith.environment.report import Check, Level, Status
from gfxsmith.hardware.host import Gpu
from gfxsmith.validate.checks import Spec, specs_of
from gfxsmith.validate.gpu import Splitter, describe_gpus
from gfxsmith.validate.judge import Result, judge, summary
from gfxsmith.validate.ops.attention import Attention
from gfxsmith.validate.ops.base import Array, Op, Split, split_on_cpu
from gfxsmith.validate.runner import Job, Place, Runner
from gfxsmith.validate.split_qkv import OpUnderTest
from gfxsmith.validate.subject import Component, Subject

# Triton's interpreter has no bf16 arithmetic: it gives nonsense, and no error.
_NOT_INTERPRETED = ("bf16",)
SEED = 7
ByPlace = list[list[Result]]


@dataclass(slots=True)
class Feed:
    """Feeds attention with the Q, K and V that the split-QKV kernel wrote.

    The kernel on `gpu`, or emulated for `arch`. Inputs are seeded, so each size is cut once.
    """

    split: Splitter
    arch: str
    gpu: Gpu | None
    _cut: dict[object, tuple[Array, ...]] = field(default_factory=dict)
    _broken: bool = False

    def __call__(self, fused: Array, q_dim: int, kv_dim: int) -> tuple[Array, ...]:
        key = (fused.dtype, fused.shape, q_dim)
        if key not in self._cut and not self._broken:
            try:
                self._cut[key] = self.split(fused, q_dim, kv_dim, self.gpu, self.arch)
            except ValidationError:  # the kernel's own check says why
                self._broken = True
        return self._cut.get(key) or split_on_cpu(fused, q_dim, kv_dim)

    def remark(self, cases: Sequence[OpUnderTest]) -> str:
        """Say where the inputs of these cases came from, to follow a check's detail."""
        if not any(isinstance(case, Attention) for case in cases):
            return ""
        return "; not fed by split_qkv, which cannot run" if self._broken else "; fed by split_qkv"


def check_components(
    subject: Subject,
    gpus: Sequence[Gpu],
    split: Splitter,
    emit: Sink = discard,
    *,
    why_no_gpu: str = "no AMD GPU of this arch can be used",
) -> tuple[Check, ...]:
    """Run the components' checks.

    One check for each op, arch and level. It passes only if it does on every GPU of the arch.
    """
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
            whole = replace(whole, detail=f"{describe_gpus(alike)}: {whole.detail}")
            if whole.status is Status.SKIPPED:
                emit(WarningEvent(f"{component.name} was not fully checked on {whole.detail}"))
        yield _check(spec, whole, Level.GPU, feed)


def _check(spec: Spec, result: Result, level: Level, feed: Feed) -> Check:
    detail = result.detail + ("" if result.nmse is None else feed.remark(spec.cases))
    return Check(spec.name, feed.arch, level, result.status, detail, waived=result.waived)


def script_of(component: Component) -> Path:
    assert component.checks.script
    return component.folder / component.checks.script


def batches_of(specs: Sequence[Spec]) -> list[list[Spec]]:
    """Group the checks that have something to run by the child that can run them."""
    built = [spec for spec in specs if not spec.not_built]
    together = [spec for spec in built if not spec.params.alone]
    batches = [[spec for spec in together if spec.params.torch is way] for way in (True, False)]
    return [*filter(None, batches), *([spec] for spec in built if spec.params.alone)]


def job_for(spec: Spec, op: Op, split: Split) -> Job:
    return Job(
        spec.function,
        op,
        spec.params.backend,
        op.inputs(SEED, split),
        reference=spec.reference,
        cpu_only="gpu" not in spec.params.on,
    )


def try_specs(
    runner: Runner,
    component: Component,
    specs: Sequence[Spec],
    places: Sequence[Place],
    split: Split = split_on_cpu,
) -> Iterator[tuple[Spec, ByPlace]]:
    """Run the checks, and yield each in order with the result of each case in each place."""
    found: dict[str, ByPlace] = {}
    for batch in batches_of(specs):
        there = [replace(place, torch=batch[0].params.torch) for place in places]
        found |= _try_batch(runner, script_of(component), batch, there, split)
    for spec in specs:
        skipped = [[Result(Status.SKIPPED, spec.not_built, waived=True)] for _ in places]
        yield spec, found.get(spec.name, skipped)


def _try_batch(
    runner: Runner, script: Path, specs: Sequence[Spec], places: Sequence[Place], split: Split
) -> dict[str, ByPlace]:
    cases = [(spec, op) for spec in specs for op in spec.cases]
    jobs = (job_for(spec, op, split) for spec, op in cases)
    found: dict[str, ByPlace] = {spec.name: [[] for _ in places] for spec in specs}
    if minutes := max(spec.params.minutes or 0 for spec in specs):
        runner = replace(runner, timeout_s=60 * minutes)
    with runner.sessions(script, jobs, places) as sessions:
        for number, (spec, op) in enumerate(cases):
            for results, session in zip(found[spec.name], sessions, strict=True):
                results.append(judge(spec, op, SEED, session, number))
    return found
