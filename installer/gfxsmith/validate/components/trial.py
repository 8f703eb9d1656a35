"""Runs checks in as few children as their recipe allows, and judges each case."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gfxsmith.model.report import Status
from gfxsmith.model.subject import Component
from gfxsmith.validate.components.child import Job, Place, Runner
from gfxsmith.validate.components.judge import Result, judge
from gfxsmith.validate.components.spec import Spec
from gfxsmith.validate.ops.base import Op, Split, split_on_cpu

SEED = 7
ByPlace = list[list[Result]]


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
    """Each check, in order, with the result of each of its cases in each place."""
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
    with runner.sessions(script, jobs, places) as sessions:
        for number, (spec, op) in enumerate(cases):
            for results, session in zip(found[spec.name], sessions, strict=True):
                results.append(judge(spec, op, SEED, session, number))
    return found
