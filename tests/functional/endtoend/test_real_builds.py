"""Upstream's real sources, built by the real hipcc against a torch that builds ROCm extensions."""

import json
import subprocess

import pytest

from tests.support.building import real_user, timed, venv_with
from tests.support.code_objects import kernel_names
from tests.support.index import index
from tests.support.user import python_says

LLAMA = {
    "model_type": "llama",
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "torch_dtype": "bfloat16",
}


@pytest.fixture
def builder(tmp_path):
    return real_user(tmp_path)


@pytest.mark.slow
def test_flash_attention_ck_for_one_model(builder, rocm_torch_wheel, tmp_path):
    target = venv_with(tmp_path / "venv", rocm_torch_wheel)
    (builder.folder / "config.json").write_text(json.dumps(LLAMA))
    request = ["install", "flash-attention[ck]", "--arch", "gfx942", "--for-model", "config.json"]

    ran = timed(builder, *request, "--into", target)
    assert ran.actions["flash-attention"] == "built"
    assert ran.checks["flash-attention", "gfx942", "compiled"] == "passed"
    assert ran.checks["split_qkv", "gfx942", "emulated"] == "passed"
    assert ran.checks["flash_attention", "gfx942", "gpu"] == "skipped"
    code = (
        "import torch, flash_attn_2_cuda, importlib.metadata as m; print(m.version('flash-attn'))"
    )
    assert "+rocm6.4.torch2.13.gfx942.hd128.bf16" in python_says(target, code)
    (library,) = target.glob("lib/*/site-packages/flash_attn_2_cuda*.so")
    kernels = " ".join(kernel_names(library, "gfx942"))
    for kind in (
        "FmhaFwdKernel",
        "FmhaFwdSplitKVKernel",
        "SplitKVCombine",
        "FmhaFwdAppendKVKernel",
    ):
        assert kind in kernels
    assert "FmhaBwd" not in kernels
    undefined = subprocess.run(["nm", "-DuC", library], capture_output=True, text=True, check=True)
    assert "hipLaunchKernel" in undefined.stdout
    assert "fmha" not in undefined.stdout.lower()

    (builder.home / "cache/objects").rename(builder.home / "cache/objects-aside")
    with index(tmp_path / "index") as served:
        served.publish("torch", rocm_torch_wheel)
        packages = {"torch": f"torch=={rocm_torch_wheel.name.split('-')[1]}"}
        stack = {"rocm": "6.4.3", "index": served.url, "bundled": "rocm", "packages": packages}
        builder.configure(stacks={"rig": stack})
        again = timed(builder, *request, "--stack", "rig")
    assert again.actions["torch"] == "installed"
    assert again.actions["flash-attention"] == again.actions["split-qkv"] == "cached"
    assert again.checks["flash-attention", "gfx942", "compiled"] == "passed"
    assert not (builder.home / "cache/objects").exists()


@pytest.mark.slow
def test_causal_conv1d_through_its_recipe_alone(builder, rocm_torch_wheel, tmp_path):
    target = venv_with(tmp_path / "venv", rocm_torch_wheel)
    ran = timed(builder, "install", "causal-conv1d", "--arch", "gfx1100", "--into", target)
    assert ran.actions["causal-conv1d"] == "built"
    assert ran.checks["causal-conv1d", "gfx1100", "compiled"] == "passed"
    (library,) = target.glob("lib/*/site-packages/causal_conv1d_cuda*.so")
    assert builder.asks("inspect", library).json["targets"] == ["gfx1100"]


@pytest.mark.slow
def test_flash_attention_triton_is_checked_in_the_interpreter(builder, rocm_torch_wheel, tmp_path):
    target = venv_with(tmp_path / "venv", rocm_torch_wheel)
    ran = timed(builder, "install", "flash-attention", "--arch", "gfx1100", "--into", target)
    assert ran.actions["triton"] == "installed"
    assert ran.checks["flash_attention", "gfx1100", "interpreted"] == "passed"
    assert ran.checks["flash_attention", "gfx1100", "gpu"] == "skipped"
