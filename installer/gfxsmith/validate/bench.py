"""Times the checks that recipes mark with `bench`, and saves, loads and compares the runs.

The functions that are timed are the same ones that are checked.
"""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal

import pydantic
from pydantic import BaseModel, ConfigDict, Field

from gfxsmith.base import files
from gfxsmith.base.errors import UsageError, ValidationError
from gfxsmith.base.events import Sink, Started
from gfxsmith.environment.report import Status
from gfxsmith.validate.checks import Spec, specs_of
from gfxsmith.validate.components import script_of
from gfxsmith.validate.judge import fallback_of, refusal_of, stop_of, unusable
from gfxsmith.validate.ops.attention import Attention
from gfxsmith.validate.ops.base import Op
from gfxsmith.validate.ops.table import Copy, Gemm
from gfxsmith.validate.runner import Job, Place, Runner, Session
from gfxsmith.validate.subject import Component

GEMM_TYPES = ("f64", "f32", "f16", "bf16", "f8", "i8")
MAX_SAVED_BYTES = 2**20
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class _Record(BaseModel):
    """Unknown keys are ignored, so that the output of --json reads as a saved run."""

    model_config = ConfigDict(frozen=True)


class Rate(_Record):
    """The median and the quartiles of the samples. `spread` is their gap, over the median."""

    median: Positive
    low: Positive
    high: Positive
    spread: float

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Rate":
        low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
        return cls(median=median, low=low, high=high, spread=(high - low) / median)


class Row(_Record):
    """One timed case. Only one that was `measured` has a `rate`; the others say why in `detail`."""

    name: str
    case: str
    unit: str
    status: Literal["measured", "skipped", "failed"]
    rate: Rate | None = None
    backend: str | None = None
    detail: str = ""


class BenchDevice(_Record):
    """The device that was timed. `arch` is empty unless it is an AMD GPU."""

    name: str
    arch: str
    torch: str
    hip: str | None


class BenchRun(_Record):
    bench_format: Literal[1]
    device: BenchDevice
    quick: bool
    warmup: int
    repeats: int
    results: tuple[Row, ...]


def save_run(run: BenchRun, path: Path) -> None:
    try:
        files.write_json(path, run.model_dump(mode="json"))
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}", hint="check the path") from error


def load(path: Path) -> BenchRun:
    """Read a saved benchmark run."""
    try:
        return BenchRun.model_validate_json(files.read_text(path, limit_bytes=MAX_SAVED_BYTES))
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        if key == "bench_format" and first["type"] == "literal_error":
            raise UsageError(
                f"{path} has format {first['input']!r}, and this gfxsmith reads format 1",
                hint="upgrade gfxsmith, or save a new run with --save",
            ) from error
        raise UsageError(
            f"{path} is not a saved benchmark run: {f'{key}: ' if key else ''}{first['msg']}",
            hint="make one with gfxsmith bench --save FILE",
        ) from error


@dataclass(frozen=True, slots=True)
class Sizes:
    copy_mib: int
    gemm_side: int
    batches: tuple[tuple[int, int], ...]  # sequences, and the tokens of each
    heads: int


# The copy is four times the largest GPU cache, the MI300X's 256 MiB.
FULL = Sizes(copy_mib=1024, gemm_side=4096, batches=((8, 1024), (2, 4096)), heads=32)
QUICK = Sizes(copy_mib=16, gemm_side=256, batches=((2, 128),), heads=4)


@dataclass(frozen=True, slots=True)
class Workload:
    """A call to time. It does `amount` of work, so its rate in `unit` is `amount` per its time."""

    op: Op
    case: str
    amount: float
    unit: str


def attention_to_time(specs: Sequence[Spec]) -> Attention:
    """Choose one type and head size for all, near bf16 and 128. A sliced build takes priority."""
    sliced = [spec for spec in specs if spec.params.from_options] or specs
    cases = [case for spec in sliced for case in spec.cases if isinstance(case, Attention)]
    usual = Attention(dtype="bf16")
    nearest = min(
        cases,
        key=lambda case: (abs(case.head_dim - usual.head_dim), case.dtype != usual.dtype),
        default=usual,
    )
    return Attention(dtype=nearest.dtype, head_dim=nearest.head_dim)


def workloads(function: str, sizes: Sizes, attention: Attention) -> Iterator[Workload]:
    if function == Copy.name:
        size = sizes.copy_mib * 2**20
        yield Workload(
            Copy(dtype="f32", size=size // 4), f"{sizes.copy_mib} MiB", size * 2e-9, "GB/s"
        )
    elif function == Gemm.name:
        side = sizes.gemm_side
        for dtype in GEMM_TYPES:
            op = Gemm(dtype=dtype, m=side, n=side, k=side)
            unit = "TOP/s" if dtype == "i8" else "TFLOP/s"
            yield Workload(op, f"{dtype} {side}x{side}x{side}", 2e-12 * side**3, unit)
    elif function == Attention.name:
        for batch, tokens in sizes.batches:
            yield _attention(attention, batch, tokens, sizes.heads)


def _attention(like: Attention, batch: int, tokens: int, heads: int) -> Workload:
    """No grouped heads: some kernels would need K and V copied, and the copy would be timed."""
    op = like.model_copy(
        update={"batch": batch, "tokens": tokens, "heads": heads, "kv_heads": heads}
    )
    # Two matrix products, of which the causal mask leaves half.
    flops = 2 * batch * heads * tokens**2 * op.head_dim
    return Workload(op, f"{op.label} {batch}x{tokens}x{heads} causal", flops * 1e-12, "TFLOP/s")


@dataclass(frozen=True, slots=True)
class Effort:
    """How thoroughly to measure.

    `quick` takes tiny sizes. `warmup` and `repeats` count samples, of 20 ms or more each.
    """

    quick: bool = False
    warmup: int = 5
    repeats: int = 20


def measure(
    runner: Runner, components: Sequence[Component], place: Place, effort: Effort, emit: Sink
) -> BenchRun:
    """Time the components, each in a child process of its own, one after the other."""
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
    return BenchRun(bench_format=1, device=device, results=tuple(rows), **asdict(effort))


def _device(session: Session) -> BenchDevice:
    if stop := unusable(session):
        raise ValidationError(
            f"nothing can be timed on {session.place.device}: {stop.detail}",
            hint="gfxsmith verify checks the whole environment",
        )
    return BenchDevice.model_validate(session.greeting, from_attributes=True)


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


@dataclass(frozen=True, slots=True)
class BenchChange:
    """A change in one figure. `ratio` is the new median over the saved one, or None if gone."""

    name: str
    case: str
    ratio: float | None
    regressed: bool


def changes(saved: BenchRun, run: BenchRun, *, threshold: float) -> Iterator[BenchChange]:
    """Compare each saved figure with the new run's.

    A regression is a figure that is gone, or one that fell by more than the fraction `threshold`
    and by more than noise: the middle halves of the two runs' samples do not meet.
    """
    rates = {(row.name, row.case): row.rate for row in run.results}
    for row in saved.results:
        if row.rate is None:
            continue
        if now := rates.get((row.name, row.case)):
            ratio = now.median / row.rate.median
            slower = ratio < 1 - threshold and now.high < row.rate.low
            yield BenchChange(row.name, row.case, ratio, slower)
        else:
            yield BenchChange(row.name, row.case, None, regressed=True)
