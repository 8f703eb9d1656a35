"""What a child's replies mean: for each case, and for a check as a whole."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gfxsmith.model.report import Status
from gfxsmith.validate.components.child import Reply, Session
from gfxsmith.validate.components.spec import Spec
from gfxsmith.validate.components.stops import refusal_of, stop_of
from gfxsmith.validate.ops.base import Op
from gfxsmith.validate.ops.compare import compare
from gfxsmith.validate.ops.value import difference, shown


@dataclass(frozen=True, slots=True)
class Result:
    """Only tensors that were compared have an `nmse`; any other pass has a `detail`.

    `waived` marks a skip of what the build is not meant to have, and `mismatch` a call that
    returned wrong numbers. An `essential` case is of a check that every build has, so that some
    case of it must run.
    """

    status: Status
    detail: str
    case: str = ""
    nmse: float | None = None
    backend: str | None = None
    waived: bool = False
    mismatch: bool = False
    essential: bool = False


def judge(spec: Spec, op: Op, seed: int, session: Session, number: int) -> Result:
    """The result of a session's call of this number."""
    if refusal := refusal_of(session, number):
        params = spec.params
        if spec.outside and spec.outside in refusal:
            return Result(
                Status.SKIPPED, refusal, op.label, waived=True, essential=not params.needs
            )
        if params.if_refused == "skip" and params.refusal in refusal:
            return Result(Status.SKIPPED, f"refused, so no kernel ran: {refusal}", waived=True)
    if stop := stop_of(session, number):
        started = session.greeting and not session.greeting.kinds
        return Result(stop.status, stop.detail, op.label if started else "")
    reply = session.replies[number]
    if fault := fallback_of(spec, reply, session):
        return Result(Status.FAILED, fault, op.label)
    if spec.params.gives_value:
        return _judge_value(spec, reply)
    made = session.tensors(reply.outputs)
    if fault := op.implausible(made):
        return Result(Status.FAILED, fault, op.label, mismatch=True)
    right = op.expected(seed, made) or session.tensors(reply.expected)
    comparison = compare(right, made, op.tolerance)
    if comparison.fault:
        return Result(Status.FAILED, comparison.fault, op.label, comparison.nmse, mismatch=True)
    return Result(Status.PASSED, "", op.label, comparison.nmse, reply.backend)


def _judge_value(spec: Spec, reply: Reply) -> Result:
    params = spec.params
    right = reply.right if params.reference else params.expect
    if right is None:
        return Result(Status.FAILED, f"{params.reference} returned nothing to compare with")
    if fault := difference(right, reply.value, params.within):
        return Result(Status.FAILED, fault, mismatch=True)
    if params.reference:
        return Result(Status.PASSED, f"it agrees with {params.reference}")
    return Result(Status.PASSED, f"it gave {shown(reply.value)}, as expected")


def fallback_of(spec: Spec, reply: Reply, session: Session) -> str | None:
    """How a call ran on another backend or device than it was meant to, if it did."""
    if spec.params.backend and reply.backend != spec.params.backend:
        ran = reply.backend or "unknown"
        return f"a silent fallback: the backend that ran is {ran}, not {spec.params.backend}"
    wanted = session.place.device.partition(":")[0]
    if spec.params.gives_value and wanted != "cpu" and not reply.on_gpu:
        return "a silent fallback: the result was not computed on an AMD GPU"
    if strays := {saved.on for saved in reply.outputs.values()} - {wanted}:
        return f"a silent fallback: the result is on the device {min(strays)}, not {wanted}"
    return None


def summary(results: Sequence[Result]) -> Result:
    """One failed case fails the check, and one that could not run keeps it from passing."""
    counted = [result for result in results if not result.waived] or results
    for status in (Status.FAILED, Status.SKIPPED):
        if found := [result for result in counted if result.status is status]:
            waived = found[0].waived and not found[0].essential
            return Result(status, _first_of(found), waived=waived)
    matched = [result for result in counted if result.nmse is not None]
    worst = max((result.nmse or 0.0 for result in matched), default=None)
    backends = _listed(result.backend for result in matched)
    parts = [f"{_listed(result.case for result in matched)}: NMSE {worst:.1e}"] if matched else []
    if backends:
        parts[0] += f", backend {backends}"
    if others := [result for result in counted if result.nmse is None]:
        parts.append(_first_of(others))
    if lacking := _listed(result.case for result in results if result.waived):
        parts.append(f"no kernel for {lacking}")
    return Result(Status.PASSED, "; ".join(parts), nmse=worst)


def _first_of(results: Sequence[Result]) -> str:
    """The first detail, after the cases that share it."""
    detail = results[0].detail
    cases = _listed(result.case for result in results if result.detail == detail)
    return f"{cases}: {detail}" if cases else detail


def _listed(words: Iterable[str | None]) -> str:
    return ", ".join(dict.fromkeys(word for word in words if word))
