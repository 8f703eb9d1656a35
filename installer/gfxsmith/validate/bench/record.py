"""A benchmark run, as it is shown and saved."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import pydantic
from pydantic import BaseModel, ConfigDict, Field

from gfxsmith import files
from gfxsmith.errors import UsageError

MAX_SAVED_BYTES = 2**20
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class _Record(BaseModel):
    """Unknown keys are passed over, so that the output of --json reads as a saved run."""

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
    """Only a row that was `measured` has a `rate`; the others say why in `detail`."""

    name: str
    case: str
    unit: str
    status: Literal["measured", "skipped", "failed"]
    rate: Rate | None = None
    backend: str | None = None
    detail: str = ""


class Device(_Record):
    """`arch` is empty unless this is an AMD GPU."""

    name: str
    arch: str
    torch: str
    hip: str | None


class Run(_Record):
    bench_format: Literal[1]
    device: Device
    quick: bool
    warmup: int
    repeats: int
    results: tuple[Row, ...]


def save(run: Run, path: Path) -> None:
    try:
        files.write_json(path, run.model_dump(mode="json"))
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}", hint="check the path") from error


def load(path: Path) -> Run:
    try:
        return Run.model_validate_json(files.read_text(path, limit_bytes=MAX_SAVED_BYTES))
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
