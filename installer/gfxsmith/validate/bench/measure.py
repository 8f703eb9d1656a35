"""Times the checks that recipes mark with `bench`, through the same functions that are checked."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from gfxsmith.errors import UsageError, ValidationError
from gfxsmith.events import Sink, Started
from gfxsmith.model.report import Status
from gfxsmith.model.subject import Component
from gfxsmith.validate.bench.record import Device, Rate, Row, Run
from gfxsmith.validate.bench.workloads import FULL, QUICK, Workload, attention_to_time, workloads
from gfxsmith.validate.components.child import Job, Place, Runner, Session
from gfxsmith.validate.components.judge import fallback_of
from gfxsmith.validate.components.spec import Spec, specs_of
from gfxsmith.validate.components.stops import refusal_of, stop_of, unusable
from gfxsmith.validate.components.trial import script_of


@dataclass(frozen=True, slots=True)
class Effort:
    """`quick` takes tiny sizes. `warmup` and `repeats` count samples, of 20 ms or more each."""

    quick: bool = False
    warmup: int = 5
    repeats: int = 20


def measure(
    runner: Runner, components: Sequence[Component], place: Place, effort: Effort, emit: Sink
) -> Run:
    """Each component runs in a child of its own, one after the other."""
    marked = [[s for s in specs_of(c) if s.params.bench and not s.not_built] for c in components]
    attention = attention_to_time([spec for specs in marked for spec in specs])
    sizes = QUICK if effort.quick else FULL
    timing = {"warmup": effort.warmup, "repeats": effort.repeats, "timeout_s": runner.timeout_s}
    device, rows = None, list[Row]()
    for component, specs in zip(components, marked, strict=True):
        work = [(s, load) for s in specs for load in workloads(s.function, sizes, attention)]
        if not work:
            continue
        emit(Started("timing", component.name))
        jobs = (Job(s.function, load.op, s.params.backend, timing=timing) for s, load in work)
        with runner.sessions(script_of(component), jobs, [place]) as (session,):
            device = device or _device(session)
            rows += (_row(*pair, session, number) for number, pair in enumerate(work))
    if device is None:
        raise UsageError("this environment has nothing to time", hint="gfxsmith install torch")
    return Run(bench_format=1, device=device, results=tuple(rows), **asdict(effort))


def _device(session: Session) -> Device:
    if stop := unusable(session):
        raise ValidationError(
            f"nothing can be timed on {session.place.device}: {stop.detail}",
            hint="gfxsmith verify checks the whole environment",
        )
    return Device.model_validate(session.greeting, from_attributes=True)


def _row(spec: Spec, load: Workload, session: Session, number: int) -> Row:
    row = Row(name=spec.name, case=load.case, unit=load.unit, status="failed")
    if refusal := refusal_of(session, number):
        return row.model_copy(update={"status": "skipped", "detail": refusal})
    if stop := stop_of(session, number):
        status = "skipped" if stop.status is Status.SKIPPED else "failed"
        return row.model_copy(update={"status": status, "detail": stop.detail})
    reply = session.replies[number]
    if fallback := fallback_of(spec, reply, session):
        return row.model_copy(update={"detail": fallback})
    rate = Rate.of([load.amount / seconds for seconds in reply.seconds])
    return row.model_copy(update={"status": "measured", "rate": rate, "backend": reply.backend})
