"""Which components validation takes an environment to have."""

import dataclasses
from pathlib import Path

import pytest

from gfxsmith.config.load import load_settings
from gfxsmith.environment.environment import ExternalEnvironment
from gfxsmith.environment.record import Installed, Record
from gfxsmith.operations.catalog import catalog
from gfxsmith.operations.verify import components_in
from gfxsmith.packages.interpreter import Distribution, Interpreter


@pytest.fixture(scope="module")
def known():
    return catalog(load_settings(), None)


@pytest.fixture
def found(tmp_path, known):
    def look(names, files=(), recorded=None, **keys):
        for name in files:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).touch()
        blank = {field.name: None for field in dataclasses.fields(Interpreter)}
        installed = {name: Distribution(name, "1.0", Path(), True) for name in names}
        python = Interpreter(**blank | {"site": (tmp_path,), "distributions": installed})
        record = recorded and Record(archs=("gfx942",), components=recorded)
        target = ExternalEnvironment(tmp_path, {}, python, record)
        return {
            each.name: each for each in components_in(target, known, (), look.said.append, **keys)
        }

    look.said = []
    return look


def test_namesakes_and_builds_for_other_devices_are_not_taken_for_ours(found):
    squatters = ["aiter", "migraphx", "rccl", "inference", "textgen", "comfyui", "flash-attention"]
    elsewhere = ["vllm", "jax", "jaxlib", "onnxruntime", "llama-cpp-python", "xformers", "cupy"]
    anywhere = ["wandb", "mpi4py", "megatron-core", "torch-tb-profiler", "amdsmi", "bitsandbytes"]
    files = ["vllm/_C.abi3.so", "bitsandbytes/libbitsandbytes_cuda118.so"]
    assert found([*squatters, *elsewhere, *anywhere], files) == {}
    said = [event.text for event in found.said]
    assert "vllm 1.0 is not checked: it is no known ROCm build." in said
    assert not any("wandb" in text for text in said)


def test_a_rocm_build_is_known_by_its_files_or_its_plug_in(found):
    library = "bitsandbytes/libbitsandbytes_rocm64.so"
    components = found(["bitsandbytes", "jax", "jax-rocm7-plugin"], [library])
    assert components["bitsandbytes"].checks.code == (library,)
    assert components["jax"].distribution == "jax-rocm7-plugin"
    assert found(["bitsandbytes"], recorded_only=True) == {}


def test_a_release_whose_libraries_no_variant_names_is_not_failed_for_that(found):
    assert found(["bitsandbytes"], ["bitsandbytes/libbitsandbytes_rocm62.so"]) == {}


def test_what_is_recorded_is_checked_with_no_distribution_or_after_a_swap(found):
    recorded = {
        "rccl": Installed(),
        "amd-smi": Installed(),
        "vllm": Installed(distribution="vllm", version="0.35.0+rocm101", variant="prebuilt"),
        "wandb": Installed(distribution="wandb", version="1.0"),
    }
    components = found(["vllm"], recorded=recorded, recorded_only=True)
    assert components.keys() == recorded.keys()
    assert components["rccl"].checks.ops == ("rccl_starts", "rccl_all_reduce")
    assert components["amd-smi"].distribution is None
