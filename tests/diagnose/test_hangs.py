import pytest

from gfxsmith.diagnose import search
from gfxsmith.diagnose.diagnosis import diagnose_text
from gfxsmith.hardware.arch import load_archs
from gfxsmith.operations.knowledge import KNOWLEDGE

START = "app 1.0\nconfig read\n"


def first_error(*pieces):
    found = diagnose_text(pieces, load_archs(), KNOWLEDGE)
    assert not found.findings
    return found.first_error


@pytest.mark.parametrize(
    "ending",
    [
        "rank 1 is stuck at the barrier\nrank 0: 12 open files",
        "worker 3 has not answered in 600 seconds",
        "watchdog: no progress for 300 s",
        "waiting for the engine to become ready",
        "Loading checkpoint shards:  50%|#####     | 1/2",
        "Compiling the graph for shape 8",
        "moving weights to the device...",
        "INFO 01-05 10:00:00 [pynccl.py:111] vLLM is using nccl==2.27.7",
        "Avg generation throughput: 0.0 tokens/s, Running: 2 reqs",
        "peer 2 silent (10s)\npeer 2 silent (20s)\npeer 2 silent (30s)",
        "epoch 1\n^C",
        "slurmstepd: *** JOB 7 ON n1 CANCELLED AT 2026-01-05T10:00:00 DUE TO TIME LIMIT ***",
        'Thread 41 (idle): "MainThread"\n    synchronize (torch/cuda/__init__.py:900)',
        'Traceback (most recent call last):\n  File "a.py", line 1, in f\nKeyboardInterrupt',
    ],
)
def test_a_hang_in_any_words_is_reported_with_a_hint(ending):
    error = first_error(START + ending)
    assert error.text in ending.splitlines()
    assert error.text == (START + ending).splitlines()[error.line - 1]
    assert "py-spy" in error.hint


@pytest.mark.parametrize(
    "ending",
    [
        "Loading weights...\nLoading weights took 3.1 s",
        "Loading checkpoint shards:  50%|#  | 1/2\rLoading checkpoint shards: 100%|###| 2/2",
        "waiting for the engine\nengine is ready",
        "the first request timed out\nthe second succeeded",
        "Waiting for requests",
        "Disabling parallelism to avoid deadlocks...",
        "If this hangs, set NCCL_DEBUG=INFO",
        "options: --timeout 60 --hang-detect=1",
        "step 1 loss 2.5\nstep 2 loss 2.4\nstep 3 loss 2.3",
        "Loading weights...\nuser@box:~$ ",
        "$ grep stuck run.log",
    ],
)
def test_a_log_that_ends_well_is_no_hang(ending):
    assert first_error(START + ending) is None


def test_the_end_of_a_long_log_is_numbered_and_has_its_context():
    count = 3 * search.MARGIN_BYTES
    error = first_error("a\n" * count, "b\nConnecting to rank 1\n\n")
    assert (error.line, error.context) == (count + 2, ("a", "a", "b", "Connecting to rank 1"))


def test_a_line_whose_start_is_out_of_reach_is_not_shown():
    assert first_error(f"https://me:{'s3cr3t' * search.MARGIN_BYTES}@example.org ...") is None
