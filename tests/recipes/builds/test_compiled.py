"""Components that compile to the end in the rig, through their shipped recipes."""

import subprocess
from importlib import metadata

import pytest
from packaging.utils import canonicalize_name

from gfxsmith.scripts.checking.gguf_model import write_model
from tests.support.building import add_more_libraries, real_user, timed, undefined_in, venv_with
from tests.support.code_objects import kernel_names
from tests.support.user import python_says
from tests.support.world import venv

pytestmark = pytest.mark.slow
ARCH = "gfx1100"


@pytest.fixture
def builder(tmp_path):
    return real_user(tmp_path)


def built(builder, name, target, pattern, *words):
    """The run, the one library that matches, and the names of its kernels."""
    ran = timed(builder, "install", name, "--arch", ARCH, "--into", target, *words)
    assert ran.actions[name] == "built"
    assert ran.checks[name, ARCH, "compiled"] == "passed"
    (library,) = target.glob(f"lib/*/site-packages/{pattern}")
    assert builder.asks("inspect", library).json["targets"] == [ARCH]
    assert "hipLaunchKernel" in undefined_in(library)
    return ran, library, " ".join(kernel_names(library, ARCH))


def versions_in(target):
    found = metadata.distributions(path=list(map(str, target.glob("lib/*/site-packages"))))
    return {canonicalize_name(each.name): each.version for each in found}


def test_llama_cpp_runs_a_tiny_model_on_the_cpu(builder, tmp_path):
    target = tmp_path / "venv"
    venv(target)
    ran, library, kernels = built(builder, "llama-cpp", target, "llama_cpp/lib/libggml-hip.so")
    assert ran.checks["llama_cpp_logits", ARCH, "resolved"] == "passed"
    assert ran.checks["llama_cpp_tokens", ARCH, "resolved"] == "passed"
    assert ran.checks["llama_server_tokens", ARCH, "resolved"] == "passed"
    assert ran.checks["llama_cpp_logits", ARCH, "gpu"] == "skipped"
    for kind in ("mul_mat_q", "mul_mat_vec_q", "flash_attn_ext", "rms_norm", "rope"):
        assert kind in kernels
    assert "ggml_cuda" not in undefined_in(library)
    assert versions_in(target)["llama-cpp-python"] == f"0.3.38+rocm6.4.{ARCH}"
    assert "torch" not in versions_in(target)
    assert not {"lib", "include", "bin"} & {path.name for path in library.parents[2].iterdir()}

    def says(tool, *words):
        argv = [target / "bin" / tool, *words]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(argv, cwd=tmp_path, check=False, **pipes)
        assert done.returncode == 0, done.stdout
        return done.stdout

    write_model(tmp_path / "tiny.gguf")
    says("llama-quantize", "--allow-requantize", "tiny.gguf", "q4.gguf", "Q4_0")
    bench = says("llama-bench", "-m", "q4.gguf", "-p", "8", "-n", "4", "-r", "1", "-t", "1")
    assert "Q4_0" in bench
    assert "tg4" in bench
    assert "--port" in says("llama-server", "--help")
    assert "ROCm" in says("llama-cli", "--list-devices")  # the backend's word that it found none
    assert "AVX2 = 1" in python_says(
        target, "import llama_cpp; print(llama_cpp.llama_print_system_info())"
    )

    # The check can fail: one library that computes wrongly is enough.
    binding = library.parents[1] / "llama.py"
    right = binding.read_text()
    binding.unlink()  # it is a link into uv's cache
    binding.write_text(
        right.replace("n_past = self.n_tokens", "n_past = 0; self._ctx.kv_cache_clear()")
    )
    again = builder.asks("verify", "--into", target, "--arch", ARCH, status=6)
    assert again.checks["llama_cpp_logits", ARCH, "resolved"] == "failed"


def test_mamba_ssm_brings_no_second_triton(builder, rocm_torch_wheel, tmp_path):
    target = venv_with(tmp_path / "venv", rocm_torch_wheel)
    ran, library, kernels = built(builder, "mamba-ssm", target, "selective_scan_cuda*.so")
    assert ran.checks["selective_scan", ARCH, "gpu"] == "skipped"
    assert "selective_scan_fwd_kernel" in kernels
    assert "selective_scan_bwd_kernel" in kernels
    assert "selective_scan" not in undefined_in(library)
    versions = versions_in(target)
    assert versions["mamba-ssm"] == f"2.3.2.post1+rocm6.4.torch2.13.{ARCH}"
    assert versions["torch"].endswith("buildonly")
    assert [name for name in versions if "triton" in name] == ["triton"]
    assert not [name for name in versions if name.startswith(("nvidia", "tilelang", "quack"))]


def test_deepspeed_has_fused_adam_built_ahead(builder, rocm_torch_wheel, tmp_path):
    target = venv_with(tmp_path / "venv", rocm_torch_wheel)
    ran, library, kernels = built(builder, "deepspeed", target, "deepspeed/ops/**/*.so")
    assert library.name.startswith("fused_adam_op.")
    assert ran.checks["fused_adam", ARCH, "gpu"] == "skipped"
    assert "AdamFunctor" in kernels
    assert "multi_tensor_adam" not in undefined_in(library)
    # These two decide whether it loads the op, or compiles it again.
    code = (
        "from deepspeed.git_version_info import *;"
        "print(accelerator_name, *filter(installed_ops.get, installed_ops))"
    )
    assert python_says(target, code).endswith("cuda fused_adam")
    assert not [name for name in versions_in(target) if name.startswith("nvidia")]


def test_a_projects_older_deepspeed_is_built_for_our_arch(builder, rocm_torch_wheel, tmp_path):
    target = venv_with(tmp_path / "venv", rocm_torch_wheel)
    (requirements := tmp_path / "requirements.txt").write_text("deepspeed==0.16.4\n")
    ran = timed(builder, "install", "-r", requirements, "--arch", "gfx942", "--into", target)
    assert ran.actions["deepspeed"] == "built"
    assert ran.checks["deepspeed", "gfx942", "compiled"] == "passed"
    assert versions_in(target)["deepspeed"] == "0.16.4+rocm6.4.torch2.13.gfx942"
    (library,) = target.glob("lib/*/site-packages/deepspeed/ops/**/*.so")
    assert builder.asks("inspect", library).json["targets"] == ["gfx942"]
    assert "AdamFunctor" in " ".join(kernel_names(library, "gfx942"))
    assert not [name for name in versions_in(target) if name.startswith("nvidia")]
    again = builder.asks("install", "-r", requirements, "--arch", "gfx942", "--into", target)
    assert again.actions["deepspeed"] == "present"


def test_cupy_from_its_sdist(builder, tmp_path):
    add_more_libraries()
    target = tmp_path / "venv"
    venv(target)
    builder.environ |= {"CFLAGS": "-O0", "CXXFLAGS": "-O0"}  # for the host's code, to save time
    ran, _, kernels = built(builder, "cupy", target, "cupy/cuda/cub.*.so")
    assert ran.checks["cupy_arrays", ARCH, "gpu"] == "skipped"
    assert "block_reduce_kernel" in kernels
    assert versions_in(target)["cupy"] == f"14.2.0+rocm6.4.{ARCH}"
