"""The level `simulated`: where an arch has no GPU, a GPU's checks run on AMD's simulator."""

import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from gfxsmith.base.events import Sink, Started, WarningEvent
from gfxsmith.catalog.catalog import SMOKE
from gfxsmith.emulator.machine import Launch
from gfxsmith.environment.report import Check, Level, Status
from gfxsmith.validate.checks import Spec, specs_of
from gfxsmith.validate.components import SEED, batches_of, job_for, script_of
from gfxsmith.validate.failures import GpuFailure, describe_exit
from gfxsmith.validate.gpu import HipRun, Ran
from gfxsmith.validate.judge import Result, classify_crash, failure_of, judge, quoted, summary
from gfxsmith.validate.ops.base import Op, split_on_cpu
from gfxsmith.validate.runner import Place, Runner, Session
from gfxsmith.validate.simulation import MAX_MEMORY_BYTES, Simulation, is_reliable, known_faults
from gfxsmith.validate.smoke import NAME, OPS, Trial, coverage
from gfxsmith.validate.static import Kernel
from gfxsmith.validate.subject import Component, Outcome, Subject, failed, passed, skipped

BUDGET_S = 30.0  # for all archs together, unless the level is required
SMOKE_TIMEOUT_S = 300.0
CALL_TIMEOUT_S = 900
PROBE_TIMEOUT_S = 20.0
_ONLY_BUILT = "only code that this command built is simulated; --require simulated runs every check"
_NO_TIME = f"not reached in {BUDGET_S:g} s; --require simulated runs every check"
_TOO_LARGE = f"stopped, as the simulator needed over {MAX_MEMORY_BYTES // 10**9} GB of memory"
_NO_CODE = "it runs no gfx code that the simulator could check"
_UNTRIED = "untried on the simulator until now"

Case = tuple[Spec, Op]


def check_simulated(
    subject: Subject, kernels: Mapping[str, Kernel], archs: Sequence[str], emit: Sink
) -> list[Check]:
    """Check the smoke kernel and the components for `archs`, which have no GPU that can be used."""
    wanted = subject.simulating
    checks: list[Check] = []
    deadline = None if wanted.everything else time.monotonic() + BUDGET_S
    for done, arch in enumerate(archs):
        if why := _why_not(subject, kernels, arch):
            checks += _skip_components(subject, arch, skipped(why), why)
            continue
        assert wanted.simulator is not None
        emit(Started("simulating", f"{arch} on AMD's simulator"))
        simulation = Simulation.of(wanted.simulator, arch, subject.env, subject.scratch)
        simulation = replace(simulation, deadline=deadline).for_share(len(archs) - done)
        checks += _on(simulation, subject, kernels[arch], emit)
    return checks


def _why_not(subject: Subject, kernels: Mapping[str, Kernel], arch: str) -> str:
    wanted = subject.simulating
    if not wanted.simulator:
        return wanted.why_not
    if arch not in wanted.simulator.configs:
        return f"the simulator has no {arch}, only {', '.join(sorted(wanted.simulator.configs))}"
    if arch not in kernels:
        return f"there is no sound smoke kernel for {arch} to run"
    return "" if any(_is_wanted(subject, c) for c in (None, *subject.components)) else _ONLY_BUILT


def _is_wanted(subject: Subject, component: Component | None) -> bool:
    """None stands for the smoke kernel."""
    wanted = subject.simulating
    if component is None:
        return wanted.everything or SMOKE in wanted.built
    has_checks = any(not spec.not_built for spec in _device_specs(component))
    return has_checks and (wanted.everything or component.name in wanted.built)


def _skip_components(subject: Subject, arch: str, smoke: Outcome, why: str) -> Iterator[Check]:
    yield smoke.as_check(NAME, arch, Level.SIMULATED)
    for component in subject.components:
        yield from _skipped(component, arch, why)


def _skipped(component: Component, arch: str, why: str) -> Iterator[Check]:
    for spec in _device_specs(component):
        detail, waived = spec.not_built or why, bool(spec.not_built)
        yield Check(spec.name, arch, Level.SIMULATED, Status.SKIPPED, detail, waived=waived)


def _device_specs(component: Component) -> list[Spec]:
    specs = (spec for spec in specs_of(component) if "gpu" in spec.params.on)
    return [spec if spec.params.simulated else replace(spec, not_built=_NO_CODE) for spec in specs]


def _on(simulation: Simulation, subject: Subject, kernel: Kernel, emit: Sink) -> Iterator[Check]:
    """The smoke kernel goes first, and shows whether the simulator works with this HIP runtime."""
    arch, smoke = simulation.arch, _check_smoke(simulation, subject, kernel)
    if smoke.status is not Status.PASSED:
        if smoke.status is Status.SKIPPED:
            emit(WarningEvent(f"nothing was simulated for {arch}: {smoke.detail}"))
        yield from _skip_components(subject, arch, smoke, f"not run, as {NAME} did not pass here")
        return
    yield smoke.as_check(NAME, arch, Level.SIMULATED)
    waiting = sum(_is_wanted(subject, component) for component in subject.components)
    for component in subject.components:
        if _is_wanted(subject, component):
            emit(Started("simulating", f"{component.name}'s checks on {arch}"))
            yield from _check_component(simulation.for_share(waiting), subject, component, emit)
            waiting -= 1
        else:
            yield from _skipped(component, arch, _ONLY_BUILT)


def _check_smoke(simulation: Simulation, subject: Subject, kernel: Kernel) -> Outcome:
    trials = [Trial.of(op) for op in OPS]
    launches = [trial.launch() for trial in trials]
    with HipRun(subject, 0, simulation.env, kernel.code, launches) as run:
        finished, too_large = simulation.wait(run.child, SMOKE_TIMEOUT_S)
        ran = run.read(finished)
    if too_large or finished.timed_out:
        return skipped(_TOO_LARGE if too_large else "the simulator did not finish in time")
    if not isinstance(ran, Ran):
        evidence = f" ({ran.evidence})" if ran.evidence else ""
        return skipped(f"the simulator does not work here: {ran.trouble.summary}{evidence}")
    if not ran.simulated:
        said = quoted(finished.output.strip().partition("\n")[0])
        return skipped(f"the simulator did not load: {said or 'it is not rocjitsu'}")
    for trial, buffers in zip(trials, ran.buffers, strict=True):
        if difference := trial.difference(buffers):
            wrong = f"wrong result: {difference} ({trial})"
            return (
                failed(wrong)
                if is_reliable(kernel.arch)
                else skipped(_inconclusive(wrong, kernel.arch))
            )
    return passed(f"every bit matched on the simulator ({coverage(OPS)}), through {ran.library}")


def _check_component(
    simulation: Simulation, subject: Subject, component: Component, emit: Sink
) -> Iterator[Check]:
    specs = [spec.resized(lambda op: op.for_simulator()) for spec in _device_specs(component)]
    runner = Runner(subject.python, simulation.env, subject.scratch, CALL_TIMEOUT_S, simulation)
    results: dict[str, list[Result]] = {spec.name: [] for spec in specs}
    for batch in batches_of(specs):
        for spec, result in _try_cases(runner, component, _spread(batch)):
            results[spec.name].append(result)
    warnings, is_tried = [], component.seen_simulated
    has = cache(partial(has_fault, replace(simulation, deadline=None), subject))
    for spec in specs:
        found = [_allow_for_known_faults(r, spec, has, is_tried) for r in results[spec.name]]
        if not found:
            whole = Result(Status.SKIPPED, spec.not_built or _NO_TIME, waived=bool(spec.not_built))
        else:
            whole = summary(found)
        detail = whole.detail
        if whole.status is Status.SKIPPED and found and not whole.waived:
            warnings.append(detail)
        if whole.status is Status.PASSED and (left := len(spec.cases) - len(found)):
            detail += f"; no time for {left} of its {len(spec.cases)} cases"
        if found and not is_tried and whole.status is not Status.SKIPPED:
            detail += f"; {_UNTRIED}"
        yield Check(
            spec.name, simulation.arch, Level.SIMULATED, whole.status, detail, waived=whole.waived
        )
    if warnings:
        text = f"{component.name} was not fully simulated on {simulation.arch}: {warnings[0]}"
        emit(WarningEvent(text))


def _allow_for_known_faults(
    result: Result, spec: Spec, has: Callable[[str], bool | None], is_tried: bool
) -> Result:
    """A wrong number is inconclusive if the simulator has a fault that this check may meet."""
    case = next((op for op in spec.cases if op.label == result.case), None)
    limits = spec.params.simulator_faults_above.items()
    if result.mismatch and all(getattr(case, k.replace("-", "_"), 0) > n for k, n in limits):
        # The kernels of an untried component may meet any fault that this copy is shown to have.
        for name in spec.params.simulator_faults or filter(has, () if is_tried else known_faults()):
            if (found := has(name)) is not False:
                whose = "this simulator" if found else "hiprtc cannot tell whether this simulator"
                why = f"inconclusive, as {whose} {known_faults()[name].summary}"
                return Result(Status.SKIPPED, f"{why}: {result.detail}", result.case)
    return result


def has_fault(simulation: Simulation, subject: Subject, name: str) -> bool | None:
    """Probe the simulator for one of its known faults. None means that the probe could not run."""
    launch = Launch("probe", (1, 1, 1), 64, {"right": bytes(4)})
    source = known_faults()[name].probe.encode()
    with HipRun(subject, 0, simulation.env, source, [launch], simulation.arch) as run:
        ran = run.read(simulation.wait(run.child, PROBE_TIMEOUT_S)[0])
    return not any(ran.buffers[0]["right"]) if isinstance(ran, Ran) else None


def _spread(specs: Sequence[Spec]) -> list[Case]:
    """Order the cases so that a short time reaches many checks, in different types and sizes."""
    return [
        (spec, spec.cases[(turn + place) % len(spec.cases)])
        for turn in range(max(len(spec.cases) for spec in specs))
        for place, spec in enumerate(specs)
        if turn < len(spec.cases)
    ]


def _try_cases(
    runner: Runner, component: Component, cases: list[Case]
) -> Iterator[tuple[Spec, Result]]:
    """Judge the cases that there is time for. When a child dies, a new one takes up the rest."""
    simulation = runner.simulation
    assert simulation is not None
    place = Place("cuda:0", simulation.arch, torch=cases[0][0].params.torch)
    while cases and not simulation.is_late:
        jobs = (job_for(spec, op, split_on_cpu) for spec, op in cases)
        with runner.sessions(script_of(component), jobs, [place]) as (session,):
            if not session.greeting and simulation.is_late:
                return
            if why := _why_unusable(session):
                yield from ((spec, Result(Status.SKIPPED, why)) for spec, _ in cases)
                return
            done = len(session.replies)
            for number, (spec, op) in enumerate(cases[:done]):
                result = _judged(spec, op, session, number, is_tried=component.seen_simulated)
                yield spec, _skip_if_unreliable(result, simulation.arch)
            cases = cases[done:]
            # Earlier calls may have left the memory that a call was stopped for.
            if cases and not simulation.is_late and not (session.too_large and done):
                spec, op = cases.pop(0)
                yield spec, replace(_crash_result(session, component), case=op.label)


def _why_unusable(session: Session) -> str:
    """What goes wrong before the first call says nothing of the component's kernels."""
    greeting = session.greeting
    if greeting is None:
        how = _TOO_LARGE if session.too_large else _describe_end(session)
        return f"it does not load on the simulator ({how})"
    if greeting.kinds:
        return f"it does not load on the simulator ({quoted(greeting.error) or greeting.kinds[0]})"
    if not greeting.simulated:
        return "the simulator did not load"
    if session.place.torch and greeting.arch != session.place.arch:
        return f"torch {greeting.torch} does not see the simulated GPU"
    return ""


def _judged(spec: Spec, op: Op, session: Session, number: int, *, is_tried: bool) -> Result:
    """Judge as on a GPU, but without a GPU's advice, and without blame for what may be no fault.

    An untried component may raise because it wants something that the simulator does not have.
    """
    reply = session.replies[number]
    failure = failure_of(reply)
    said = quoted(reply.error.strip().partition("\n")[0])
    if failure is None:
        result = judge(spec, op, SEED, session, number)
    elif failure in (GpuFailure.NO_CODE, GpuFailure.CRASH):
        result = Result(Status.FAILED, f"{failure.summary} ({said})", op.label)
    else:
        cannot = "the simulator cannot run this call"
        why = failure.summary if failure is GpuFailure.NO_COMPILER else cannot
        result = Result(Status.SKIPPED, f"{why} ({said})", op.label)
    is_to_blame = is_tried or result.mismatch or failure is GpuFailure.NO_CODE
    if result.status is Status.FAILED and not is_to_blame:
        return Result(Status.SKIPPED, f"inconclusive: {result.detail}", result.case)
    return result


def _crash_result(session: Session, component: Component) -> Result:
    """The simulator shares the process, so a crash under code that it never ran may be its own."""
    if session.too_large:
        return Result(Status.SKIPPED, _TOO_LARGE)
    if session.hung:
        return Result(Status.SKIPPED, f"the simulator did not finish in {CALL_TIMEOUT_S} s")
    crash = f"the process crashed on the simulator ({_describe_end(session)})"
    if not component.seen_simulated:
        return Result(Status.SKIPPED, f"inconclusive: {crash}, where it has not been tried before")
    return _skip_if_unreliable(Result(Status.FAILED, crash), session.place.arch)


def _describe_end(session: Session) -> str:
    status = session.finished.status  # what a process printed before a SIGSEGV is not about it
    said = "" if status == -signal.SIGSEGV else quoted(classify_crash(session.finished.output)[1])
    return describe_exit(session.finished.status) + (f": {said}" if said else "")


def _skip_if_unreliable(result: Result, arch: str) -> Result:
    if result.status is not Status.FAILED or is_reliable(arch):
        return result
    return Result(Status.SKIPPED, _inconclusive(result.detail, arch), result.case)


def _inconclusive(fault: str, arch: str) -> str:
    return f"inconclusive, as the simulator is not known to be right for {arch}: {fault}"
