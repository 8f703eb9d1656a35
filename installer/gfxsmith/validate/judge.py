"""What a child's replies mean: for each case, and for a check as a whole."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gfxsmith.diagnose.errors import first_error
from gfxsmith.environment.report import Status
from gfxsmith.validate.checks import Spec
from gfxsmith.validate.failures import BY_HIP_ERROR, GpuFailure, describe_exit
from gfxsmith.validate.ops.base import Op, compare
from gfxsmith.validate.ops.table import difference, shown
from gfxsmith.validate.runner import Reply, Session
from gfxsmith.validate.subject import Outcome, failed, skipped

_MAX_QUOTE_CHARS = 400
_REFUSALS = frozenset({"RuntimeError", "ValueError", "AssertionError"})
# torch and Triton give HIP's description of an error, and seldom its name. The first match counts.
_BY_ERROR_TEXT = {
    "out of memory": GpuFailure.OUT_OF_MEMORY,
    r"failed to find c\S* compiler|\.c', .* returned non-zero exit status": GpuFailure.NO_COMPILER,
    r"no \w+ gpus are available|no \w+-capable device|invalid device ordinal": GpuFailure.NO_DEVICE,
    "invalid device function|no kernel image|device kernel image is invalid": GpuFailure.NO_CODE,
    "illegal memory access|unspecified launch failure": GpuFailure.CRASH,
    **{rf"{name}\b": failure for name, failure in BY_HIP_ERROR.items()},
    r"hip error|cuda error|\[hip\]|blas_status_": GpuFailure.ERROR,
}
# What ROCm prints as it ends a process. Lists of files and notes on core dumps follow it.
_BY_CRASH_OUTPUT = {
    "rocBLAS error: Cannot read .*TensileLibrary|hipErrorNoBinaryForGpu": GpuFailure.NO_CODE,
    "Memory access fault|HSA_STATUS_ERROR": GpuFailure.CRASH,
}


@dataclass(frozen=True, slots=True)
class Result:
    """The result of one case, or of a whole check.

    Only tensors that were compared have an `nmse`; any other pass has a `detail`.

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
    """Judge the session's call of this number against its reference."""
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
    """Say how a call ran on another backend or device than it was meant to, if it did."""
    if spec.params.backend and reply.backend != spec.params.backend:
        ran = reply.backend or "unknown"
        return f"a silent fallback: the backend that ran is {ran}, not {spec.params.backend}"
    wanted = session.place.device.partition(":")[0]
    if spec.params.gives_value and wanted != "cpu" and not reply.on_gpu:
        return "a silent fallback: the result was not computed on an AMD GPU"
    if other_devices := {saved.on for saved in reply.outputs.values()} - {wanted}:
        return f"a silent fallback: the result is on the device {min(other_devices)}, not {wanted}"
    return None


def summary(results: Sequence[Result]) -> Result:
    """Combine the results of a check's cases.

    One failed case fails the check, and one that could not run keeps it from passing.
    """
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


def stop_of(session: Session, number: int) -> Outcome | None:
    """Say why the call of this number gave no result, or return None if it returned."""
    if stop := unusable(session):
        return stop
    if number > len(session.replies):
        return skipped("not run, as an earlier call ended the process")
    if number == len(session.replies):
        return _crash_outcome(session, "in this call")
    reply = session.replies[number]
    return _raised(reply, session) if reply.kinds else None


def refusal_of(session: Session, number: int) -> str | None:
    """Return a call's error if it rejected its arguments. A fault of the device is no refusal."""
    if number >= len(session.replies) or unusable(session):
        return None
    reply = session.replies[number]
    if _REFUSALS.isdisjoint(reply.kinds) or failure_of(reply):
        return None
    return quoted(reply.error) or reply.kinds[0]


def unusable(session: Session) -> Outcome | None:
    """Say why no call of this session counts, if none does."""
    greeting, place = session.greeting, session.place
    if greeting is None:
        return _crash_outcome(session, "while the component was loading")
    if "Unavailable" in greeting.kinds:
        return skipped(greeting.error)
    if greeting.kinds:
        return _raised(greeting, session)
    if place.interpreted or not (place.arch and place.torch):
        return None
    if not greeting.hip:
        return failed(
            f"torch {greeting.torch} is not a ROCm build, so it cannot use this GPU. "
            "To fix it, run `gfxsmith install torch`"
        )
    if greeting.arch != place.arch:
        return failed(
            f"torch's {place.device} is a {greeting.arch}, not this {place.arch}. To fix it, set "
            "only one of ROCR_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES"
        )
    return None


def _crash_outcome(session: Session, when: str) -> Outcome:
    failure, said = classify_crash(session.finished.output)
    how = "stopped at the time limit" if session.hung else describe_exit(session.finished.status)
    evidence = f"{how} {when}: {quoted(said)}" if said else f"{how} {when}"
    if session.place.device == "cpu":
        return failed(evidence)
    return (GpuFailure.HANG if session.hung else failure).outcome(evidence)


def classify_crash(output: str) -> tuple[GpuFailure, str]:
    """Classify a crash from a process's output, and return the line that shows it."""
    lines = output.strip().splitlines()
    for words, failure in _BY_CRASH_OUTPUT.items():
        if said := next((line for line in lines if re.search(words, line)), None):
            return failure, said
    return GpuFailure.CRASH, "".join(lines[-1:])


def _raised(reply: Reply, session: Session) -> Outcome:
    failure, said = failure_of(reply), reply.error.strip().partition("\n")[0]
    if failure is None:
        return failed(f"{reply.kinds[0]}: {quoted(reply.error)}")
    if failure is GpuFailure.NO_DEVICE and session.place.arch and not session.place.interpreted:
        failure = GpuFailure.UNSEEN  # an absent or forbidden GPU stops at the smoke kernel
    if failure is GpuFailure.NO_COMPILER and "CalledProcessError" in reply.kinds:
        said = first_error(session.finished.output)
    return failure.outcome(quoted(said))


def failure_of(reply: Reply) -> GpuFailure | None:
    """Recognise a GPU failure in a reply's error text."""
    if "STATUS_NOT_SUPPORTED" in reply.error:  # a BLAS library's way to decline a type
        return None
    found = (kind for words, kind in _BY_ERROR_TEXT.items() if re.search(words, reply.error, re.I))
    return next(found, None)


def quoted(text: str) -> str:
    """Shorten a message to one line. A long one keeps both ends: a compiler's reason is last."""
    line, half = " ".join(text.split()), _MAX_QUOTE_CHARS // 2
    return line if len(line) <= _MAX_QUOTE_CHARS else f"{line[:half]} ... {line[-half:]}"
