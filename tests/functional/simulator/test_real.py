"""Real builds, run on AMD's real simulator. GFXSMITH_SIMULATOR names it; without, all are skipped.

The torch is the rig's, whose own ops run on the CPU, so its checks are left out.
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from gfxsmith.hardware.simulator import named_simulator
from gfxsmith.validate.simulated import has_fault
from gfxsmith.validate.simulation import Simulation, SimulatorFault, known_faults
from tests.support import ck
from tests.support.building import real_user, timed, venv_with
from tests.support.paths import RECIPES, RIG_DATA
from tests.support.rdna_faults import RDNA_FAULTS
from tests.support.smoke import make_subject
from tests.support.toolchains import CLANGS, with_clang
from tests.support.user import Ran

SIMULATOR = os.environ.get("GFXSMITH_SIMULATOR")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not SIMULATOR, reason="set GFXSMITH_SIMULATOR")]
HIP_7 = RIG_DATA / "hip-7/usr/lib/x86_64-linux-gnu"
FORWARD = ("", "_gqa", "_varlen", "_window")
BACKWARD = ("_backward", "_dropout", "_deterministic")
SMALLEST = "head-dims=64 dtypes=bf16 backward=false alibi=false dropout=false kv-cache=false"
SMALLEST += " softcap=false"
# It is not in simulator.toml, whose faults excuse wrong numbers. This one ends in a crash.
S_LOAD_FROM_VCC = SimulatorFault(
    "does not take the address of an s_load from vcc",
    r"""
extern "C" __global__ void probe(unsigned* right) {
    unsigned long long argument;
    asm volatile("s_mov_b64 vcc, %1\n s_load_dwordx2 %0, vcc, 0\n s_waitcnt lgkmcnt(0)"
                 : "=s"(argument) : "s"(__builtin_amdgcn_kernarg_segment_ptr()) : "vcc");
    *right = argument == (unsigned long long)right;
}
""",
)


@pytest.fixture
def user(tmp_path):
    return make_user(tmp_path)


def make_user(tmp_path):
    user = real_user(tmp_path)
    recipe = (RECIPES / "torch/recipe.toml").read_text().partition("\nscript = ")[0]
    (user.folder / "recipes/torch").mkdir(parents=True)
    (user.folder / "recipes/torch/recipe.toml").write_text(recipe)
    user.environ |= {
        "GFXSMITH_SIMULATOR": SIMULATOR,
        "GFXSMITH_RECIPES": str(user.folder / "recipes"),
        "GFXSMITH_ROCM": str(with_clang(CLANGS[-1]).prefix),
    }
    if cache := os.environ.get("TEST_OBJECTS"):  # spares the hours of a second whole build
        (user.home / "cache").mkdir()
        (user.home / "cache/objects").symlink_to(cache)
    return user


@pytest.fixture
def venv(tmp_path, rocm_torch_wheel):
    return venv_with(tmp_path / "venv", rocm_torch_wheel, *RIG_DATA.glob("host-tensors/*.whl"))


def use_hip_7(user):
    """What was linked with HIP 6 gets it too, under the name that it asks for."""
    (folder := user.folder / "hip-7").mkdir()
    for name in ("libamdhip64.so", "libamdhip64.so.6"):
        (folder / name).symlink_to(HIP_7 / "libamdhip64.so.7")
    user.environ["LD_LIBRARY_PATH"] = f"{folder}:{HIP_7}"
    user.environ["TRITON_LIBHIP_PATH"] = str(folder / "libamdhip64.so")


def options(text):
    return [word for option in text.split() for word in ("--set", f"flash-attention.{option}")]


def simulated(ran):
    checks = {each["name"]: each for each in ran.json["checks"] if each["level"] == "simulated"}
    print(*(f"{c['status']} {name}: {c['detail']}" for name, c in checks.items()), sep="\n")
    assert not any(ran.json["caps"].values())
    return checks


def run_everything(user, venv, arch):
    """A copy of the simulator with a known fault leaves some checks inconclusive, and gives 6."""
    process = user.starts(
        "verify", "--into", venv, "--arch", arch, "--require", "simulated", "--json"
    )
    ran = Ran(0, *process.communicate())
    checks = simulated(ran)
    assert not [name for name, check in checks.items() if check["status"] == "failed"]
    met = all(check["status"] == "passed" or check["waived"] for check in checks.values())
    assert process.returncode == (0 if met else 6)
    return checks


def shown_faults(names, tmp_path, arch="gfx942"):
    simulation = Simulation.of(named_simulator(Path(SIMULATOR)), arch, os.environ, tmp_path)
    found = {name: has_fault(simulation, make_subject(None, tmp_path), name) for name in names}
    assert None not in found.values()
    return {name for name in names if found[name]}


def expect_ck_to_pass(checks, labels, tmp_path):
    faults = shown_faults(known_faults(), tmp_path)
    for kind in (*FORWARD, "_kvcache", "_paged", "_alibi", "_softcap", *BACKWARD):
        check = checks[f"flash_attention{kind}"]
        may_meet_one = kind in (*BACKWARD, "_softcap") or any("d256" in label for label in labels)
        if faults and may_meet_one and check["status"] == "skipped":
            assert "inconclusive, as this simulator" in check["detail"]
        else:
            assert check["status"] == "passed"
            assert [label for label in labels if label not in check["detail"]] == []


def test_every_ck_kernel_for_gfx942(user, venv, tmp_path):
    """Hours, unless TEST_OBJECTS names the `objects` of a cache that has built it."""
    ran = timed(user, "install", "flash-attention", "--arch", "gfx942", "--into", venv)
    assert simulated(ran)["flash_attention"]["status"] == "passed"
    labels = [f"{dtype} d{size}" for dtype in ("f16", "bf16") for size in (32, 64, 96, 128, 256)]
    expect_ck_to_pass(run_everything(user, venv, "gfx942"), labels, tmp_path)


def test_a_fault_of_the_simulator_does_not_fail_cks_soft_cap(user, venv, tmp_path):
    request = ["install", "flash-attention", "--arch", "gfx942", "--into", venv]
    timed(user, *request, *options(SMALLEST.replace("softcap=false", "softcap=true")))
    check = run_everything(user, venv, "gfx942")["flash_attention_softcap"]
    expect_to_pass_unless_faulty(check, tmp_path)


def test_a_ck_slice_for_gfx950(user, venv, tmp_path):
    use_hip_7(user)
    request = ["install", "flash-attention", "--arch", "gfx950", "--into", venv]
    timed(user, *request, *options("head-dims=64 dtypes=bf16"))
    expect_ck_to_pass(run_everything(user, venv, "gfx950"), ["bf16 d64"], tmp_path)


def test_a_planted_fault_in_a_ck_kernel_fails_the_install_each_time(user, venv):
    recipe = shutil.copytree(RECIPES / "flash-attention", user.folder / "recipes/flash-attention")
    planted = f"""
[[variant.build.rewrite]]
file = "{ck.CK}/include/ck_tile/ops/fmha/pipeline/block_fmha_pipeline_qr_ks_vs_async.hpp"
old = "l(i_idx) = tmp * l[i_idx] + rowsum_p[i_idx];"
new = "l(i_idx) = l[i_idx] + rowsum_p[i_idx];"

[variant.validate]"""
    text = (recipe / "recipe.toml").read_text()
    (recipe / "recipe.toml").write_text(text.replace("\n[variant.validate]", planted, 1))
    request = ["install", "flash-attention", "--arch", "gfx942", "--into", venv, *options(SMALLEST)]
    for _ in range(2):  # the second must not take the wheel from the cache, unchecked
        ran = timed(user, *request, status=6)
        assert simulated(ran)["flash_attention"]["status"] == "failed"
        assert ran.checks["flash-attention", "gfx942", "compiled"] == "passed"
    assert not list(venv.glob("lib/*/site-packages/flash_attn*"))


@pytest.mark.parametrize("arch", ["gfx1100", "gfx1201"])
def test_the_triton_backend_passes_or_is_inconclusive(user, venv, arch, tmp_path, monkeypatch):
    use_hip_7(user)
    timed(user, "install", "flash-attention", "--arch", arch, "--into", venv)
    checks = run_everything(user, venv, arch)
    others = [check for check in checks.values() if check["status"] != "passed"]
    assert all(check["waived"] or "inconclusive" in check["detail"] for check in others)
    if arch == "gfx1100":
        assert checks["vector_add"]["status"] == "passed"
        monkeypatch.setattr("gfxsmith.validate.simulated.known_faults", lambda: RDNA_FAULTS)
        if not shown_faults(RDNA_FAULTS, tmp_path, arch):
            assert [check["name"] for check in others if not check["waived"]] == []


def test_mamba_ssm_and_causal_conv1d(user, venv, tmp_path, monkeypatch):
    """About 20 minutes of CPU, unless CCACHE_DIR names a ccache that has built them."""
    use_hip_7(user)
    ran = timed(user, "install", "mamba-ssm", "--arch", "gfx942", "--into", venv)
    assert ran.checks["mamba-ssm", "gfx942", "compiled"] == "passed"
    checks = run_everything(user, venv, "gfx942")
    faults = shown_faults(known_faults(), tmp_path)
    probes = {"s_load": S_LOAD_FROM_VCC}
    monkeypatch.setattr("gfxsmith.validate.simulated.known_faults", lambda: probes)
    misreads_vcc = shown_faults(probes, tmp_path)
    for name in ("causal_conv1d", "selective_scan"):
        status, detail = checks[name]["status"], checks[name]["detail"]
        if status == "passed":
            assert detail.startswith("f32, f16, bf16: NMSE")
        elif "inconclusive, as this simulator" in detail:
            assert any(known_faults()[fault].summary in detail for fault in faults)
        else:
            assert name == "selective_scan"
            assert misreads_vcc
            assert detail.startswith("f16, bf16: inconclusive: the process crashed")


# Each case has a function, and inputs on the CPU. The rows of a segment are summed across a warp.
EXTENSION_CASES = {
    "torch-scatter": """
from torch_scatter import scatter_max, segment_coo, segment_csr
x, index = torch.randn(300), torch.randint(5, (300,)).sort().values
cases = [
    (lambda x, i: scatter_max(x, i, dim_size=5)[0], x, index),
    (lambda x, i: segment_coo(x, i, dim_size=5, reduce="sum"), x, index),
    (lambda x, p: segment_csr(x, p, reduce="sum"), x, torch.tensor([0, 3, 140, 140, 300])),
    (lambda x, p: segment_csr(x, p, reduce="min"), x, torch.tensor([0, 3, 140, 141, 300])),
]
""",
    "torch-spline-conv": """
from torch_spline_conv import spline_basis, spline_weighting
pseudo, size, is_open = torch.rand(40, 2), torch.tensor([4, 5]), torch.tensor([1, 0]).byte()
basis, index = spline_basis(pseudo, size, is_open, 2)
cases = [
    (lambda *inputs: spline_basis(*inputs, 2)[0], pseudo, size, is_open),
    (spline_weighting, torch.randn(40, 3), torch.randn(20, 3, 4), basis, index),
]
""",
}
COMPARE = """
for function, *inputs in cases:
    result = function(*(each.cuda() for each in inputs))
    assert result.is_cuda
    torch.testing.assert_close(result.cpu(), function(*inputs), atol=1e-4, rtol=1e-4)
print(len(cases), "agree")
"""


@pytest.mark.parametrize("name", EXTENSION_CASES)
def test_an_extension_with_no_recipe_gives_the_cpus_numbers(name, user, venv, tmp_path):
    del user.environ["GFXSMITH_ROCM"]
    timed(user, "install", name, "--arch", "gfx942", "--into", venv)
    simulation = Simulation.of(named_simulator(Path(SIMULATOR)), "gfx942", user.environ, tmp_path)
    code = f"import torch; torch.manual_seed(7)\n{EXTENSION_CASES[name]}{COMPARE}"
    argv = [venv / "bin/python", "-c", code]
    done = subprocess.run(argv, env=simulation.env, capture_output=True, text=True, timeout=600)
    print(done.stdout, done.stderr)
    assert done.stdout.endswith(" agree\n")


def expect_to_pass_unless_faulty(check, tmp_path):
    faults = shown_faults(known_faults(), tmp_path)
    excuses = [known_faults()[fault].summary for fault in faults]
    assert check["status"] == "passed" or any(each in check["detail"] for each in excuses)


def test_deepspeeds_fused_adam(user, venv, tmp_path):
    use_hip_7(user)
    timed(user, "install", "deepspeed", "--arch", "gfx942", "--into", venv)
    expect_to_pass_unless_faulty(run_everything(user, venv, "gfx942")["fused_adam"], tmp_path)


def test_llama_cpp(user, venv, tmp_path):
    """About 35 minutes of CPU, unless CCACHE_DIR names a ccache that has built it."""
    small = ["--set", "llama-cpp.tools=false", "--set", "llama-cpp.flash-attention=false"]
    ran = timed(user, "install", "llama-cpp", "--arch", "gfx942", "--into", venv, *small)
    assert ran.checks["llama_cpp_tokens", "gfx942", "resolved"] == "passed"
    assert ran.checks["llama_cpp_logits", "gfx942", "resolved"] == "passed"
    # The logits of a batch need rocBLAS, and the rig's has no kernels for gfx942.
    expect_to_pass_unless_faulty(run_everything(user, venv, "gfx942")["llama_cpp_tokens"], tmp_path)
