"""What the shipped recipes and stacks take from their upstreams, as a plan shows it."""

import pytest

from gfxsmith.base.errors import ResolveError, UsageError
from gfxsmith.hardware.arch import Known
from gfxsmith.hardware.drivers import load_drivers
from gfxsmith.operations.record import run_variables
from gfxsmith.operations.run_settings import chosen_by
from gfxsmith.planner.plan import Request
from gfxsmith.planner.solver import resolve
from gfxsmith.toolchain.installed import open_tree, tree_at
from tests.catalog.support import ARCHS, CATALOG
from tests.support.rocms import rocm_folder

FAST_ATTENTION = "TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL"
HIPBLASLT = "TORCH_BLAS_PREFER_HIPBLASLT"
INSTINCT = "gfx942 gfx950"
MIGRAPHX_10_0 = f"{INSTINCT} gfx1100 gfx1101 gfx1102 gfx1200 gfx1201"


def plan(words, arch="gfx942", **facts):
    wanted, archs = tuple(map(CATALOG.wanted, words.split())), tuple(arch.split())
    return resolve(Request(wanted, Known(archs[0]), archs, **facts), CATALOG)


def steps(words, arch="gfx942", **facts):
    return {step.name: step for step in plan(words, arch, **facts).steps}


def fits(words, arch, **facts):
    try:
        return bool(plan(words, arch, **facts))
    except ResolveError:
        return False


@pytest.mark.parametrize(
    ("component", "stack", "archs"),
    [
        ("xformers", "7.2", "gfx942"),
        ("xformers", "7.1", ""),
        ("aiter", "10.1", f"{INSTINCT} gfx1100 gfx1151 gfx1201"),
        ("sglang-kernel", "10.1", f"{INSTINCT} gfx1100 gfx1101 gfx1102 gfx1200 gfx1201 gfx1250"),
        ("migraphx", "10.0", MIGRAPHX_10_0),
        ("onnxruntime", "10.0", MIGRAPHX_10_0),
        (
            "textgen[full]",
            "7.2",
            "gfx908 gfx90a gfx942 gfx1030 gfx1100 gfx1101 gfx1150 gfx1151 gfx1200 gfx1201",
        ),
    ],
)
def test_a_component_fits_only_the_archs_that_it_has_kernels_for(component, stack, archs):
    assert {arch for arch in ARCHS if fits(component, arch, stack=stack)} == set(archs.split())


@pytest.mark.parametrize(
    ("glibc", "variant"), [("2.28", "source"), ("2.34", "source"), ("2.35", "prebuilt")]
)
def test_vllms_wheel_gives_way_to_a_build_on_an_old_glibc(glibc, variant):
    step = steps("vllm", glibc=glibc, python="3.14")["vllm"]
    assert step.variant.name == variant
    assert (f"needs glibc >=2.35, not {glibc}" in step.why) == (variant == "source")
    assert "mooncake-transfer-engine-rocm" in step.variant.run.ignore


def test_vllms_release_is_the_one_for_its_torch():
    assert steps("vllm", stack="10.1", python="3.12")["vllm"].version == "0.35.0"
    assert steps("vllm", stack="10.2")["vllm"].version == "0.36.0"


def test_the_machines_glibc_reaches_the_plan(user):
    user.writes_recipe("thing", package="thing", when={"glibc": "<2"})
    assert (
        "needs glibc <2, not 2." in user.asks("plan", "thing", "--recipes", "recipes", status=3).err
    )


def test_vllm_gets_a_backend_for_mla_models_where_one_fits():
    assert "flash-attention" in steps("vllm")
    assert any("without flash-attention" in text for text in plan("vllm", "gfx1030").warnings)
    assert "VLLM_ROCM_USE_AITER" not in run_variables(plan("vllm"))
    assert run_variables(plan("vllm aiter"))["VLLM_ROCM_USE_AITER"] == "1"


@pytest.mark.parametrize(
    ("archs", "stack", "names"),
    [
        ("gfx1100", "10.1", {FAST_ATTENTION, HIPBLASLT}),
        ("gfx1151", "7.14", {FAST_ATTENTION, HIPBLASLT}),
        ("gfx1100", "10.2", {FAST_ATTENTION}),
        ("gfx1100", "6.4", {FAST_ATTENTION}),
        ("gfx1200", "10.1", {FAST_ATTENTION}),
        ("gfx1030 gfx1100", "10.1", {FAST_ATTENTION}),
        ("gfx1030", "10.1", set()),
        ("gfx942", "10.1", set()),
    ],
)
def test_torch_gets_the_settings_of_its_card_and_stack(archs, stack, names):
    chosen = chosen_by(plan("torch", archs, stack=stack))
    assert chosen.keys() & {FAST_ATTENTION, HIPBLASLT} == names
    assert {"MIOPEN_USER_DB_PATH", "TORCH_EXTENSIONS_DIR"} <= chosen.keys()
    assert all(each.setting.why for each in chosen.values())


def test_a_radeon_gets_aiters_triton_kernels_without_a_compiler():
    made = plan("aiter", "gfx1201", stack="7.2")
    assert not made.compiler.whole
    assert run_variables(made) == {"AITER_TRITON_ONLY": "1", FAST_ATTENTION: "1"}
    assert plan("aiter", "gfx942").compiler.whole


def test_textgens_llama_cpp_needs_a_rocm_outside_torchs_wheel(tmp_path):
    compiler = plan("textgen", "gfx1100").compiler
    assert compiler.provider == "none"
    assert "gfxsmith system rocm==7.2" in compiler.hint
    tree = tree_at(rocm_folder(tmp_path, "7.2.53211"))
    assert plan("textgen", "gfx1100", trees=(tree,)).compiler.tree == tree
    assert not plan("textgen[transformers]", "gfx1100", stack="7.2").compiler.whole


def test_sglang_gets_amdsmi():
    assert "amd-smi" in steps("sglang")


def test_a_refusal_names_the_archs_of_every_variant():
    with pytest.raises(ResolveError, match=r"supports gfx942, gfx950, gfx1100, .*, not gfx908"):
        plan("sglang-kernel", "gfx908")
    with pytest.raises(ResolveError, match="supports gfx942, not gfx950"):
        plan("sglang-kernel", INSTINCT)


@pytest.mark.parametrize("component", ["migraphx", "onnxruntime"])
def test_only_rocm_10_0_has_migraphx_for_python_3_14(component):
    assert plan(component, python="3.14").stack.name == "rocm-10.0"
    assert not fits(component, "gfx942", python="3.13")


def test_what_rocm_10_has():
    for stack in ("10.0", "10.1", "10.2"):
        assert all(fits("torch", arch, stack=stack) for arch in ("gfx1010", "gfx1032", "gfx1036"))
        assert not fits("torch", "gfx906", stack=stack)
        assert fits("torch", "gfx942", stack=stack, python="3.10") == (stack != "10.0")
    assert plan("torch", "gfx1250").stack.name == "rocm-10.1"
    assert run_variables(plan("torch", stack="10.0")) == {"ROCPROFILER_QUEUE_INTERPOSITION": "0"}
    assert load_drivers().release_of("7.2.3") == "31.70"


def test_a_build_finds_the_headers_that_hipcub_needs(tmp_path):
    hipcc = rocm_folder(tmp_path, "7.17.0") / "bin/hipcc"
    hipcc.write_text("#!/bin/sh\necho AMD clang version 24; echo InstalledDir: /nowhere/bin\n")
    hipcc.chmod(0o755)

    def headers():
        return open_tree(tree_at(tmp_path), {}).env.get("CPLUS_INCLUDE_PATH", "").split(":")

    directory = tmp_path / "include/hipccl"
    assert str(directory) not in headers()
    directory.mkdir()
    assert str(directory) in headers()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("vlm", "vllm"),
        ("Flash_Atenton", "flash-attention"),
        ("bitsnadbytes", "bitsandbytes"),
        ("sgl-kernels", "sgl-kernel"),
        ("llama", "llama-cpp"),
        ("liger-kernels", "liger-kernel"),
        ("sageattention2", "sageattention"),
        *((name, None) for name in ("lmcache-kernel", "flash-mla", "sageattn3")),
        *((name, None) for name in ("torchrl", "transformers", "deepseek", "diffusers", "")),
    ],
)
def test_a_component_is_suggested_only_for_a_slip(typed, meant):
    with pytest.raises(UsageError) as refusal:
        CATALOG.recipe(typed)
    assert refusal.value.hint.startswith(f"did you mean {meant}?" if meant else "see gfxsmith list")
