"""The saved format, and what counts as a regression."""

import json

import pytest

from gfxsmith.base.errors import UsageError
from gfxsmith.validate import bench
from gfxsmith.validate.bench import FULL, attention_to_time, changes, workloads
from gfxsmith.validate.checks import specs_of
from tests.support.components import shipped


def run_of(*samples):
    rate = bench.Rate.of(samples) if samples else None
    status = "measured" if rate else "skipped"
    row = bench.Row(name="gemm", case="f16", unit="TFLOP/s", status=status, rate=rate)
    device = bench.BenchDevice(name="Card", arch="gfx942", torch="2.13", hip="7.2")
    return bench.BenchRun(
        bench_format=1, device=device, quick=False, warmup=1, repeats=3, results=[row]
    )


def test_one_slow_sample_moves_neither_the_median_nor_the_spread():
    assert bench.Rate.of([1, 99, 100, 101, 102]) == bench.Rate(
        median=100, low=99, high=101, spread=0.02
    )


@pytest.mark.parametrize(
    ("samples", "regressed"),
    [
        ((199, 200, 201), False),
        ((94, 95, 96), False),
        ((79, 80, 81), True),
        ((40, 80, 130), False),  # too noisy to tell
        ((), True),
    ],
)
def test_a_regression_is_past_the_threshold_and_the_noise(samples, regressed):
    (change,) = changes(run_of(99, 100, 101), run_of(*samples), threshold=0.1)
    assert change.regressed == regressed


def test_what_was_not_measured_before_is_not_compared():
    assert not list(changes(run_of(), run_of(1, 2), threshold=0.1))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_run_reads_back_however_it_was_saved(tmp_path, encoding):
    path = tmp_path / "run.json"
    bench.save_run(run_of(1, 2, 3), path)
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert bench.load(path) == run_of(1, 2, 3)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is not a saved benchmark run"),
        ("[" * 100_000, "is not a saved benchmark run"),
        ('{"checks": []}', "bench_format: Field required"),
        ('{"bench_format": 2}', "has format 2, and this gfxsmith reads format 1"),
        (json.dumps(run_of(2, 2).model_dump()).replace("2.0", "0"), "greater than 0"),
        (" " * 2**21, "larger than the limit"),
    ],
    ids=range(6),
)
def test_another_file_is_refused(tmp_path, text, words):
    (tmp_path / "run.json").write_text(text)
    with pytest.raises(UsageError, match=words):
        bench.load(tmp_path / "run.json")


def test_the_work_of_a_call():
    attention = attention_to_time([])
    copy, gemm, attend = (
        next(workloads(op, FULL, attention)) for op in ("copy", "gemm", "attention")
    )
    assert copy.amount * 1e9 == pytest.approx(2 * 4 * copy.op.size)
    assert gemm.amount * 1e12 == pytest.approx(2 * 4096**3)
    assert attend.amount * 1e12 == pytest.approx(4 * 8 * 32 * 1024**2 * 128 / 2)


def test_sdpa_is_timed_in_the_shape_of_the_slice():
    sliced = shipped("flash-attention", "ck", head_dims=(64,), dtypes=("fp16",))
    assert attention_to_time([*specs_of(shipped("torch")), *specs_of(sliced)]).label == "f16 d64"
    assert attention_to_time(specs_of(shipped("flash-attention", "ck"))).label == "bf16 d128"
