"""flash-attention's real Triton kernels in Triton's interpreter: our build, and upstream's."""

import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from gfxsmith.environment.report import FusedOpCaps
from gfxsmith.validate.runner import Place, Runner
from tests.support import toolchains
from tests.support.components import flash_attention_package, results_of, shipped
from tests.support.smoke import build_kernel, checked, make_subject

pytestmark = pytest.mark.torch
ENABLE = {"FLASH_ATTENTION_TRITON_AMD_ENABLE": "TRUE"}
IGNORED = ("flash_attention_window", "flash_attention_softcap", "flash_attention_paged")


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    return flash_attention_package(tmp_path_factory.mktemp("ours"), patched=True)


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    return flash_attention_package(tmp_path_factory.mktemp("upstream"), patched=False)


@pytest.fixture(scope="module")
def interpret(cpu_torch_python, tmp_path_factory):
    kernel = build_kernel(tmp_path_factory.mktemp("kernel"), ["gfx1100"], toolchains.embedded())
    component = shipped("flash-attention", "triton")

    def run(package, only=component.checks.ops, **env):
        params = {
            key: each for key, each in component.checks.params.items() if key in ("all", *only)
        }
        checks = component.checks.model_copy(update={"imports": (), "ops": only, "params": params})
        subject = make_subject(
            kernel,
            tmp_path_factory.mktemp("scratch"),
            python=cpu_torch_python,
            env={"PATH": os.environ["PATH"], "PYTHONPATH": str(package), **env},
            components=(replace(component, checks=checks),),
        )
        report, _ = checked(subject)
        return report, {c.name: c for c in report.checks if c.level == "interpreted"}

    return run


def test_our_build_passes_with_no_variable_set(interpret, ours):
    report, checks = interpret(ours)
    assert list(checks) == list(shipped("flash-attention", "triton").checks.ops)
    assert not report.failures
    for check in checks.values():
        assert check.status == "passed"
        assert check.detail.endswith("backend triton; fed by split_qkv")
    assert {check.status for check in report.checks if check.level == "gpu"} == {"skipped"}
    assert report.caps == FusedOpCaps()
    assert not list(ours.rglob("__pycache__"))


def test_upstreams_build_fails_on_what_it_ignores(interpret, upstream):
    report, checks = interpret(upstream, ("flash_attention_gqa", *IGNORED), **ENABLE)
    assert tuple(check.name for check in report.failures) == IGNORED
    assert checks["flash_attention_gqa"].status == "passed"
    assert all("NMSE" in checks[name].detail for name in IGNORED)


def test_the_fall_to_plain_torch_is_caught(interpret, upstream):
    only = ("flash_attention",)
    _, checks = interpret(upstream, only, FLASH_ATTENTION_TRITON_AMD_REF="1", **ENABLE)
    assert checks["flash_attention"].status == "failed"
    assert "a silent fallback" in checks["flash_attention"].detail


def test_calls_at_the_edges_are_computed_or_raise(cpu_torch_python, ours):
    script = Path(__file__).with_name("triton_calls.py")
    env = {"PYTHONPATH": str(ours), "TRITON_INTERPRET": "1"}
    done = subprocess.run([cpu_torch_python, "-B", script], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert len(seen) > 25
    assert {call: got for call, (got, wanted) in seen.items() if got != wanted} == {}


def test_the_variable_that_turns_ck_off_is_named(cpu_torch_python, upstream, tmp_path):
    runner = Runner(cpu_torch_python, {"PYTHONPATH": str(upstream), **ENABLE}, tmp_path)
    ck = shipped("flash-attention", "ck", head_dims=[8], dtypes=["fp16"])
    [result] = results_of(runner, ck, Place("cpu", "gfx942", interpreted=True))["flash_attention"]
    assert result.status == "failed"
    assert "FLASH_ATTENTION_TRITON_AMD_ENABLE=TRUE turns the CK kernels off" in result.detail
