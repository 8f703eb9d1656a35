"""Checks that give a plain value: without torch, on a GPU or on the CPU."""

import os
from pathlib import Path

import pytest

from gfxsmith.base.errors import UsageError
from gfxsmith.environment.report import FusedOpCaps
from gfxsmith.validate.checks import specs_of
from gfxsmith.validate.components import check_components
from gfxsmith.validate.ops.table import difference
from tests.support.components import made_up
from tests.support.smoke import gpu, make_subject

SCRIPT = """
import os, sys
def number(gpu, falls=False): return [gpu, "torch" in sys.modules], gpu is not None and not falls
def masks(gpu): return [os.getenv(f"{kind}_VISIBLE_DEVICES", "") for kind in ("HIP", "CUDA")], True
def two(): return 2
def near_two(): return 2.001
def bare(gpu): return [1, True]
def unsendable(): return object()
def nothing(): pass
"""


@pytest.fixture
def check(tmp_path):
    def run(params, *, gpus=0, **env):
        (tmp_path / "checks.py").write_text(SCRIPT)
        parts = (made_up(tmp_path / "checks.py", {"all": {"torch": False}} | params),)
        cards = [gpu("gfx942", 3)] * gpus
        env = {"PATH": os.environ["PATH"], **env}
        archs = ["gfx90a", "gfx942"]
        subject = make_subject(None, tmp_path, archs, cards, env=env, components=parts)
        return {(c.name, c.arch, c.level): c for c in check_components(subject, cards, None)}

    return run


def test_a_run_on_the_cpu_says_so_and_claims_the_lowest_level(check):
    checks = check({"gemm": {"op": "two", "on": "cpu", "expect": 2}}, gpus=1)
    assert set(checks) == {("gemm", "gfx90a", "resolved"), ("gemm", "gfx942", "resolved")}
    assert {(c.status, c.detail) for c in checks.values()} == {
        ("passed", "on the CPU: it gave 2, as expected")
    }
    assert FusedOpCaps.shown_by(checks.values()) == FusedOpCaps()


def test_the_cpu_stands_in_only_for_an_arch_with_no_gpu(check):
    checks = check({"number": {"on": ["gpu", "cpu"], "expect": [0, False]}}, gpus=1)
    assert {key[1:]: each.status for key, each in checks.items()} == {
        ("gfx90a", "resolved"): "failed",
        ("gfx90a", "gpu"): "skipped",
        ("gfx942", "gpu"): "passed",
    }
    assert checks["number", "gfx90a", "resolved"].detail == "on the CPU: [0] is null, not 0"


def test_a_gpu_run_must_say_that_the_gpu_computed_it(check):
    params = {
        "number": {"set": {"falls": True}, "expect": [0, False]},
        "bare": {"expect": 1},
    }
    checks = check(params, gpus=1)
    for name, words in {"number": "a silent fallback", "bare": "must return a value, and"}.items():
        assert checks[name, "gfx942", "gpu"].status == "failed"
        assert words in checks[name, "gfx942", "gpu"].detail


@pytest.mark.parametrize(
    ("env", "masks"), [({}, ["3", ""]), ({"CUDA_VISIBLE_DEVICES": "7,6,5, 4"}, ["4", "4"])]
)
def test_without_torch_only_the_gpu_under_test_is_visible(check, env, masks):
    checks = check({"masks": {"expect": masks}}, gpus=1, **env)
    assert checks["masks", "gfx942", "gpu"].status == "passed"


@pytest.mark.long
def test_with_torch_the_build_and_the_device_are_checked_first(check):
    params = {"number": {"torch": True, "expect": [3, True]}}
    stand_in = str(Path(__file__).with_name("stand_in"))
    assert check(params, gpus=1, PYTHONPATH=stand_in)["number", "gfx942", "gpu"].status == "passed"
    cuda = check(params, gpus=1, PYTHONPATH=stand_in, STAND_IN_HIP="")["number", "gfx942", "gpu"]
    assert "is not a ROCm build" in cuda.detail


def test_a_reference_is_computed_by_the_script_and_compared_here(check):
    wanted = {
        "close": ({"op": "near_two", "reference": "two", "within": 1e-3}, "it agrees with two"),
        "exact": ({"op": "near_two", "reference": "two"}, "the result is 2.001, not 2"),
        "empty": ({"op": "nothing", "reference": "nothing"}, "nothing to compare with"),
        "unsendable": ({"expect": 1}, "not JSON serializable"),
    }
    checks = check({name: table | {"on": "cpu"} for name, (table, _) in wanted.items()})
    for name, (_, words) in wanted.items():
        assert words in checks[name, "gfx942", "resolved"].detail
        assert (checks[name, "gfx942", "resolved"].status == "passed") == (name == "close")


@pytest.mark.parametrize(
    ("expected", "actual", "fault"),
    [
        ({"a": [1, 200.0]}, {"a": [1.05, 210], "more": 0}, None),
        ({"a": [1, {"b": 2}]}, {"a": [1, {}]}, "a[1].b is null, not 2"),
        ([1, 2], [1, 2, 3], "the result is [1, 2, 3], not [1, 2]"),
        (1, True, "the result is true, not 1"),
        (1.0, float("nan"), "the result is NaN, not 1.0"),
        (float("inf"), 1.0, "the result is 1.0, not Infinity"),
        ("a", "A", 'the result is "A", not "a"'),
    ],
)
def test_the_first_difference_is_named(expected, actual, fault):
    assert difference(expected, actual, within=0.1) == fault


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"expect": 1, "reference": "two"}, "not both"),
        ({"op": "gemm", "torch": False}, "need expect or reference"),
        ({"expect": 1, "bench": True}, "bench is for ops on tensors"),
        ({"expect": 1, "on": "tpu"}, "'gpu' or 'cpu'"),
        ({"expect": 1, "on": []}, "at least 1 item"),
    ],
)
def test_a_bad_table_is_named(table, words):
    with pytest.raises(UsageError, match=words):
        specs_of(made_up(Path(__file__), {"mine": table}))
