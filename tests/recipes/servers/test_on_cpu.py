"""The checks of servers and of FastVideo, against the real packages on the CPU."""

import os
import re
import shutil
import subprocess
import tarfile
import zipfile
from dataclasses import replace
from email import message_from_string
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from uv import find_uv_bin

from gfxsmith.validate.judge import summary
from gfxsmith.validate.runner import Place, Runner
from tests.catalog.support import CATALOG
from tests.support.components import results_of, shipped
from tests.support.downloads import pypi_wheel, sdist
from tests.support.paths import DOWNLOADS, RIG_DATA
from tests.support.world import venv

pytestmark = pytest.mark.slow
CPU, GPU = Place("cpu"), Place("cuda:0", "gfx1100")
NOT_FOR_TEXT_ON_A_CPU = (
    "extra ==|^(cuda|nvidia|nvshmem|flashinfer|humming|quack|sgl|torch|tilelang|timm|av=|decord"
    "|datasets|modelscope|py-spy|tml|outlines|kernels|numba)"
)


def outcome(python, component, check, place, scratch, **variables):
    checks = component.checks.model_copy(update={"ops": (check,)})
    checks = checks.model_copy(update={"params": {check: checks.params[check]}})
    env = {**os.environ, "HOME": str(scratch), **variables}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    runner = Runner(Path(python), env, scratch)
    ((result,),) = results_of(runner, replace(component, checks=checks), place).values()
    return result


def install(folder, *words):
    subprocess.run([find_uv_bin(), "pip", "install", "-q", "--python", folder, *words], check=True)


def add_torchvision(environment):
    install(environment, "--no-deps", "torchvision==0.28.0")
    (ops,) = environment.glob("lib/*/site-packages/torchvision/_meta_registrations.py")
    ops.unlink()  # its compiled ops are for CUDA
    ops.touch()


@pytest.fixture(scope="module")
def llama_server():
    """conda-forge's build for the CPU."""
    if not (program := DOWNLOADS / "llama.cpp-9222/bin/llama-server").exists():
        mamba = ["micromamba", "--root-prefix", DOWNLOADS / "conda", "create", "-q", "-y"]
        options = ["--override-channels", "-c", "conda-forge", "-p", program.parents[1]]
        subprocess.run([*mamba, *options, "llama.cpp=9222=cpu*"], check=True)
    return program


@pytest.mark.parametrize(
    ("name", "check"), [("llama-cpp", "llama_server_tokens"), ("textgen", "textgen_tokens")]
)
def test_llama_server_generates_and_does_not_pass_for_a_gpu(llama_server, tmp_path, name, check):
    install(environment := venv(tmp_path / "venv"), "numpy")
    (program := environment / "bin/llama-server").write_text(
        f'#!/bin/sh\nexec {llama_server} "$@" $PLANTED\n'
    )
    program.chmod(0o755)
    (site,) = environment.glob("lib/*/site-packages")
    (site / "llama_cpp_binaries.py").write_text(f"get_binary_path = lambda: {str(program)!r}")

    def result(place, **variables):
        python = environment / "bin/python"
        return outcome(python, shipped(name), check, place, tmp_path, **variables)

    assert result(CPU).status == "passed", result(CPU).detail
    assert "wrong is" in result(CPU, PLANTED="--rope-freq-base 2").detail
    on_gpu = result(GPU)
    assert (on_gpu.status, "invalid device: ROCm0" in on_gpu.detail) == ("failed", True)


@pytest.fixture(scope="module")
def vllm_python():
    """The sdist's Python package, on its CPU platform."""
    environment = DOWNLOADS / "servers" / sdist("vllm").name.removesuffix(".tar.gz")
    source = environment / "source"
    if not (script := environment / "bin/vllm").exists():
        venv(environment)
        with tarfile.open(sdist("vllm")) as archive:
            for member in archive:
                member.name = member.name.partition("/")[2]
                if member.name.startswith(
                    ("vllm/", "vllm.egg-info/", "requirements/", "csrc/cpu/")
                ):
                    archive.extract(member, source, filter="data")
        torch = RIG_DATA.glob("cpu/torch-*.whl")
        install(environment, *torch, "-r", source / "requirements/common.txt", "numba", "uvloop")
        next(environment.glob("lib/*/site-packages")).joinpath("vllm.pth").write_text(str(source))
    main = Path(__file__).with_name("vllm_on_cpu.py").read_text()
    script.write_text(f"#!{environment}/bin/python\n{main}")
    script.chmod(0o755)
    return environment / "bin/python"


def test_vllm_generates(vllm_python, tmp_path):
    def result(**more):
        more |= {"VLLM_TARGET_DEVICE": "cpu", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
        return outcome(vllm_python, shipped("vllm"), "vllm_tokens", CPU, tmp_path, **more)

    right = result()
    assert right.status == "passed", right.detail
    assert "wrong is" in result(PLANTED="1").detail


@pytest.fixture(scope="module")
def sglang_python():
    """PyPI's wheel of the recipe's release, less its CUDA packages. Its layers are then torch's."""
    requirement = f"sglang=={CATALOG.recipes['sglang'].variants[0].version}"
    environment = DOWNLOADS / "servers" / requirement.replace("==", "-")
    if not (environment / "bin/sglang").exists():
        with zipfile.ZipFile(wheel := pypi_wheel(requirement)) as archive:
            text = archive.read(f"{environment.name}.dist-info/METADATA").decode()
        listed = message_from_string(text).get_all("Requires-Dist")
        needed = [each for each in listed if not re.search(NOT_FOR_TEXT_ON_A_CPU, each)]
        needed.append("dill")  # which datasets would bring
        install(venv(environment), *RIG_DATA.glob("cpu/torch-*.whl"), "triton==3.7.1", *needed)
        add_torchvision(environment)
        (site,) = environment.glob("lib/*/site-packages")
        shutil.copy(Path(__file__).with_name("sglang_kernel_names.py"), site / "sgl_kernel.py")
        install(environment, "--no-deps", wheel)
    return environment / "bin/python"


def test_sglang_generates(sglang_python, tmp_path):
    variables = {"SGLANG_USE_CPU_ENGINE": "1"}
    result = outcome(sglang_python, shipped("sglang"), "sglang_tokens", CPU, tmp_path, **variables)
    assert result.status == "passed", result.detail


def test_fastvideo_computes_its_layer(tmp_path):
    variant = CATALOG.recipes["fastvideo"].variants[0]
    with zipfile.ZipFile(wheel := pypi_wheel(variant.package)) as archive:
        text = archive.read(f"fastvideo-{variant.version}.dist-info/METADATA").decode()
    listed = map(Requirement, message_from_string(text).get_all("Requires-Dist"))
    left_out = {*variant.run.ignore, "timm", "gradio", "wandb", "test-tube", "watch", "gpustat"}
    needed = [str(each) for each in listed if not each.marker and each.name not in left_out]
    torch = RIG_DATA.glob("cpu/torch-*.whl")
    install(environment := venv(tmp_path / "venv"), *torch, *needed, *variant.run.requires)
    install(environment, "--no-deps", "triton==3.7.1", wheel)
    add_torchvision(environment)
    env = {**os.environ, "HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    runner = Runner(environment / "bin/python", env, tmp_path)
    result = summary(results_of(runner, shipped("fastvideo"), CPU)["fastvideo_norm"])
    assert result.status == "passed", result.detail
