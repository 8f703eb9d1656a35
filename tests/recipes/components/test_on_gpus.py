"""The level `gpu`, through the real probe, with a stand-in for torch and its GPU."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from gfxsmith.base.events import WarningEvent
from gfxsmith.environment.report import FusedOpCaps
from gfxsmith.validate.components import check_components
from gfxsmith.validate.runner import Place, Runner
from tests.support.components import made_up, results_of, shipped
from tests.support.smoke import gpu, make_subject

STAND_IN = Path(__file__).with_name("stand_in")
ENV = {"PATH": os.environ["PATH"], "PYTHONPATH": str(STAND_IN), "OPENBLAS_NUM_THREADS": "1"}


def component(params, options=None):
    return made_up(STAND_IN / "checks.py", {"all": {"op": "vector_add"}} | params, options)


@pytest.fixture
def check(tmp_path):
    def run(params, *, gpus=1, options=None, **env):
        cards = [gpu("gfx942", index) for index in range(gpus)]
        parts = (component(params, options),)
        subject = make_subject(None, tmp_path, ["gfx942"], cards, env=ENV | env, components=parts)
        checks = check_components(subject, cards, None, run.events.append)
        assert {(each.arch, each.level) for each in checks} == {("gfx942", "gpu")}
        assert not list(tmp_path.glob("tmp*"))
        return {each.name: each for each in checks}

    run.events = []
    return run


def test_each_kind_of_error_has_its_own_status_and_words(check):
    wanted = {
        "right": ("passed", "GPU 0 (Card gfx942): f32, f16, bf16: NMSE"),
        "no-code": ("failed", "found no code for this GPU (HIP error: invalid device function)"),
        "no-memory": ("skipped", "the GPU is out of memory"),
        "declines": ("failed", "NotImplementedError: no such kernel"),
        "on-the-cpu": ("failed", "a silent fallback: the result is on the device cpu"),
        "no-code-by-name": ("failed", "found no code for this GPU"),
        "no-cc": ("failed", "Triton cannot compile its launcher (Failed to find C compiler"),
        "no-headers": ("failed", "Python.h: No such file or directory). To fix it, install a C"),
        "aborts": ("failed", "crashed (killed by SIGKILL in this call: Memory access fault"),
        "later": ("skipped", "an earlier call ended the process"),
    }
    checks = check({name: {"backend": name} for name in wanted})
    for name, (status, words) in wanted.items():
        assert (checks[name].status, checks[name].waived) == (status, False)
        assert words in checks[name].detail
    assert any(isinstance(e, WarningEvent) and "out of memory" in e.text for e in check.events)


def test_only_a_refusal_counts_as_one(check):
    backends = ("declines", "typo", "no-code")
    checks = check(
        {
            f"{then} {backend}": {"backend": backend, "if-refused": then}
            for then in ("pass", "skip")
            for backend in backends
        }
    )
    assert [each.status for each in checks.values()] == ["skipped", "failed", "failed"] * 2
    waived = [name for name, each in checks.items() if each.waived]
    assert waived == ["pass declines", "skip declines"]
    assert "refused, so no kernel ran: no such kernel" in checks["pass declines"].detail


def test_a_refusal_in_other_words_than_the_guards_is_a_failure(check):
    refusing = {"backend": "declines", "if-refused": "skip"}
    checks = check({text: refusing | {"refusal": text} for text in ("no such kernel", "softcap")})
    assert [each.status for each in checks.values()] == ["skipped", "failed"]


def test_a_missing_kernel_is_waived_only_if_the_build_is_unknown(check):
    params = {"add": {"backend": "f32-only", "outside-build": "--set made-up."}}
    assert check(params)["add"].detail.endswith("; no kernel for f16, bf16")
    assert check(params, options={"dtypes": ("f16",)})["add"].status == "failed"


def test_a_hang_is_ended(tmp_path):
    runner = Runner(Path(sys.executable), ENV, tmp_path, timeout_s=3)
    hung = results_of(runner, component({"add": {"backend": "hangs"}}), Place("cuda:0", "gfx942"))
    assert hung["add"][0].status == "failed"
    assert "the GPU did not answer" in hung["add"][0].detail


def test_one_wrong_gpu_fails_the_arch_and_leaves_the_flag_false(check, monkeypatch):
    monkeypatch.setattr("gfxsmith.validate.runner.GPUS_AT_ONCE", 1)
    checks = check({"gemm": {"op": "gemm", "backend": "wrong-on-gpu-1"}}, gpus=2)
    assert checks["gemm"].status == "failed"
    assert checks["gemm"].detail.startswith("GPU 1 (Card gfx942): f32: out[0, ")
    assert FusedOpCaps.shown_by(checks.values()) == FusedOpCaps()


@pytest.mark.parametrize(
    ("env", "status", "words"),
    [
        ({}, "passed", "NMSE"),
        ({"STAND_IN_HIP": ""}, "failed", "is not a ROCm build"),
        ({"STAND_IN_ARCH": "gfx1036"}, "failed", "cuda:0 is a gfx1036, not this gfx942"),
        ({"STAND_IN_ERROR": "No HIP GPUs are available"}, "failed", "would fall back to the CPU"),
        ({"STAND_IN_ERROR": "No CUDA GPUs are available"}, "failed", "would fall back to the CPU"),
        ({"STAND_IN_ERROR": "HIP error: out of memory"}, "skipped", "is out of memory"),
    ],
)
def test_a_flag_needs_a_rocm_torch_on_the_right_gpu(check, env, status, words):
    gemm = check({"gemm": {"op": "gemm"}}, **env)["gemm"]
    assert gemm.status == status
    assert words in gemm.detail
    assert FusedOpCaps.shown_by([gemm]) == FusedOpCaps(rocm_gemm=status == "passed")


def test_a_check_that_is_alone_has_a_fresh_process(check, tmp_path):
    one = {"backend": "pid", "set": {"dtype": "f32"}}
    check({"a": one, "b": one | {"alone": True}, "c": one}, PID_FILE=str(tmp_path / "pids"))
    a, c, b = (tmp_path / "pids").read_text().split()
    assert a == c != b


def test_a_recipe_brings_an_op_with_its_own_reference(check):
    own = {"inputs": {"x": [3, 5]}, "tolerance": {"f16": 1e-6}}
    checks = check({name: own | {"op": name} for name in ("square", "cube")})
    assert [each.status for each in checks.values()] == ["passed", "failed"]


def test_with_no_gpu_nothing_is_started(tmp_path):
    parts = (
        *(shipped(name) for name in ("torch", "triton", "causal-conv1d")),
        shipped("flash-attention", "ck", backward=False),
    )
    scratch = tmp_path / "scratch"
    subject = make_subject(None, scratch, ["gfx90a", "gfx942"], python=None, components=parts)
    checks = check_components(subject, (), None, why_no_gpu="there is none")
    assert len(checks) == 2 * sum(len(part.checks.ops) for part in parts)
    assert {(each.level, each.status, each.detail, each.waived) for each in checks} == {
        ("gpu", "skipped", "there is none", False),
        ("gpu", "skipped", "built with backward = false", True),
    }
    assert not scratch.exists()


def test_a_rocblas_that_aborts_for_want_of_kernels_has_no_code(check):
    detail = check({"add": {"backend": "no-tensile"}})["add"].detail
    assert "found no code for this GPU" in detail
    assert "for GPU arch : gfx942" in detail


def test_exit_handlers_which_may_hang_are_not_waited_for(check, tmp_path):
    checks = check({"add": {"backend": "lingers"}}, EXIT_FOLDER=str(tmp_path / "exit"))
    assert checks["add"].status == "passed"
    assert not (tmp_path / "exit").exists()


@pytest.mark.parametrize(("masked", "status"), [(False, "passed"), (True, "failed")])
def test_an_integrated_gpu_is_hidden_unless_the_user_has_a_mask(tmp_path, masked, status):
    cards = [gpu("gfx1036", 0, integrated=True), gpu("gfx942", 1)]
    parts = (component({"add": {"backend": "one-gpu"}}),)
    subject = make_subject(None, tmp_path, ["gfx942"], cards, env=ENV, components=parts)
    subject = replace(subject, detection=replace(subject.detection, masked=masked))
    [add] = check_components(subject, cards[1:], None)
    assert (add.status, add.detail[:5]) == (status, "GPU 1")
