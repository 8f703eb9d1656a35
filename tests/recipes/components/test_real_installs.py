"""The real packages from the index, through their recipes. Each is then spoilt, and must fail."""

import os

import pytest

from gfxsmith.validate.runner import Place, Runner
from tests.support.building import real_user, timed, venv_with
from tests.support.components import results_of, shipped

pytestmark = pytest.mark.slow
ARCH = "gfx1100"


@pytest.fixture
def user(tmp_path):
    return real_user(tmp_path)


@pytest.fixture
def target(tmp_path, rocm_torch_wheel):
    return venv_with(tmp_path / "venv", rocm_torch_wheel)


def installed(user, name, check, *more):
    ran = timed(user, "install", name, "--arch", ARCH, *more)
    assert ran.actions[name] == "installed"
    assert ran.checks[check, ARCH, "resolved"] == "passed"
    assert ran.checks.get((check, ARCH, "gpu"), "skipped") == "skipped"
    assert not any(ran.json["caps"].values())
    return ran


def spoil(prefix, path, old, new):
    """As a new file, since the old one may be a link into uv's cache."""
    (file,) = prefix.glob(f"lib/*/site-packages/{path}")
    text = file.read_text()
    assert old in text
    file.unlink()
    file.write_text(text.replace(old, new))


def failure(user, *more, **variables):
    return user.asks("verify", *more, status=6, **variables).json["error"]["message"]


def test_bitsandbytes(user, target):
    ran = installed(user, "bitsandbytes", "bitsandbytes_nf4", "--into", target)
    assert ran.checks["bitsandbytes", ARCH, "compiled"] == "passed"
    (library,) = target.glob("lib/*/site-packages/bitsandbytes/libbitsandbytes_rocm64.so")
    targets = user.asks("inspect", library).json["targets"]
    assert ARCH in targets
    assert "gfx950" not in targets
    refusal = user.asks("plan", "bitsandbytes", "--arch", "gfx950", "--into", target, status=3)
    assert "gfx950" in refusal.json["error"]["message"]

    spoil(
        target,
        "bitsandbytes/functional.py",
        "def dequantize_4bit(",
        "def dequantize_4bit(*given): return 1.05 * _right(*given)\ndef _right(",
    )
    assert "bitsandbytes_nf4 on gfx1100 (resolved): on the CPU" in failure(user, "--into", target)


def test_megatron(user, target):
    installed(user, "megatron", "megatron_linear", "--into", target)
    layers = "megatron/core/tensor_parallel/layers.py"
    spoil(target, layers, "torch.matmul(total_input, weight.t())", "total_input @ -weight.t()")
    assert "megatron_linear on gfx1100 (resolved): on the CPU" in failure(user, "--into", target)


def test_torch_profiler(user, target):
    installed(user, "torch-profiler", "profiled_matmul", "--into", target)
    spoil(target, "torch_tb_profiler/profiler/op_agg.py", "agg.calls += 1", "agg.calls += 2")
    assert "aten::mm is 6, not 3" in failure(user, "--into", target)


def test_mpi4py_runs_two_ranks_with_no_mpi_on_the_machine(user):
    installed(user, "mpi4py", "mpi_two_ranks")
    mpiexec = user.env / "bin/mpiexec"
    mpiexec.unlink()
    mpiexec.write_text('#!/bin/sh\nshift 2\n"$@" && "$@"\n')  # as another MPI's does
    mpiexec.chmod(0o755)
    assert "ranks is 1, not 2" in failure(user)


def test_wandb(user):
    installed(user, "wandb", "wandb_offline")
    (service,) = user.env.glob("lib/*/site-packages/wandb/bin/wandb-core")
    service.unlink()
    assert "wandb_offline on gfx1100 (resolved): on the CPU" in failure(user)


@pytest.mark.parametrize(
    ("name", "package", "words"),
    [
        ("jax", "jax==0.10.0", "Unable to initialize backend 'rocm'"),
        ("onnxruntime", "onnxruntime==1.29.0", "No module named 'onnxruntime_ep_migraphx'"),
    ],
)
def test_without_amds_plug_in_only_the_cpu_passes(tmp_path, name, package, words):
    runner = Runner(venv_with(tmp_path / "venv", package) / "bin/python", os.environ, tmp_path)
    ((on_cpu,),) = results_of(runner, shipped(name), Place("cpu")).values()
    ((on_gpu,),) = results_of(runner, shipped(name), Place("cuda:0", ARCH)).values()
    assert (on_cpu.status, on_gpu.status) == ("passed", "failed")
    assert words in on_gpu.detail
