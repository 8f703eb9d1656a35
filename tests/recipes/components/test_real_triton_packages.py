"""The real packages that bring only Python and Triton. Each is then spoilt, and must fail.

The torch is the rig's, whose own ops run on the CPU. GFXSMITH_SIMULATOR names AMD's simulator.
"""

import subprocess
from pathlib import Path

import pytest
from uv import find_uv_bin

from gfxsmith.hardware.simulator import named_simulator
from gfxsmith.validate.runner import Place, Runner
from gfxsmith.validate.simulation import Simulation, known_faults
from tests.functional.simulator.test_real import SIMULATOR, shown_faults, use_hip_7
from tests.recipes.builds.test_compiled import versions_in
from tests.recipes.components.test_real_installs import ARCH, failure, spoil
from tests.support.building import real_user, timed, venv_with
from tests.support.components import results_of, shipped
from tests.support.index import wheel
from tests.support.paths import RIG_DATA

pytestmark = pytest.mark.slow
needs_simulator = pytest.mark.skipif(not SIMULATOR, reason="set GFXSMITH_SIMULATOR")
# What Unsloth asks of a GPU, and the rig's torch lacks.
FOR_UNSLOTH = """
import torch
torch.cuda.mem_get_info = lambda device=None: (2**32, 2**32)
torch.cuda.get_rng_state = lambda *given, **named: torch.zeros(16, dtype=torch.uint8)
torch.cuda.set_rng_state = lambda *given, **named: None
"""


@pytest.fixture
def user(tmp_path):
    return real_user(tmp_path)


@pytest.fixture
def target(tmp_path, rocm_torch_wheel):
    """Unsloth wants a torchvision for this torch, and its `datasets` an older fsspec."""
    vision = wheel(tmp_path, "torchvision", "0.28.0+rocm6.4", files={"no-vision.txt": ""})
    return venv_with(tmp_path / "venv", rocm_torch_wheel, vision, "fsspec<2026")


def install(user, target, name, level):
    """Every check passes, and neither torch nor Triton is joined by PyPI's build for CUDA."""
    ran = timed(user, "install", name, "--arch", ARCH, "--into", target)
    assert {ran.checks[op, ARCH, level] for op in shipped(name).checks.ops} == {"passed"}
    versions = versions_in(target)
    assert versions["torch"].endswith("buildonly")
    assert not [each for each in versions if each.startswith(("nvidia", "cuda", "xformers"))]
    return versions


def on_the_simulator(user, target, name, tmp_path):
    (backend,) = RIG_DATA.glob("host-tensors/*.whl")
    subprocess.run([find_uv_bin(), "pip", "install", "-q", "--python", target, backend], check=True)
    use_hip_7(user)
    simulation = Simulation.of(named_simulator(Path(SIMULATOR)), "gfx942", user.environ, tmp_path)
    runner = Runner(target / "bin/python", simulation.env, tmp_path)
    found = results_of(runner, shipped(name), Place("cuda:0", "gfx942"))
    print(found)
    return [result.status for results in found.values() for result in results]


def test_liger_kernel(user, target):
    assert install(user, target, "liger-kernel", "interpreted")["liger-kernel"] == "0.8.7"
    spoil(target, "liger_kernel/ops/rms_norm.py", "mean_square + eps", "mean_square")
    assert "liger_rms_norm on gfx1100 (interpreted)" in failure(user, "--into", target)


@needs_simulator
def test_liger_kernel_on_the_simulator(user, target, tmp_path):
    install(user, target, "liger-kernel", "interpreted")
    assert on_the_simulator(user, target, "liger-kernel", tmp_path) == ["passed"] * 9


def test_flash_linear_attention(user, target):
    assert install(user, target, "flash-linear-attention", "interpreted")["fla-core"] == "0.6.2"
    spoil(target, "fla/ops/gated_delta_rule/fused_recurrent.py", "b_h *= exp(b_g)", "pass")
    assert "fla_delta_rule_decode on gfx1100 (interpreted)" in failure(user, "--into", target)


def test_sageattention(user, target):
    install(user, target, "sageattention", "interpreted")
    as_upstream = ('qk, float("-inf"))', "qk, 0.0)")
    spoil(target, "sageattention/attn_qk_int8_per_block.py", *as_upstream)
    assert "sage_attention on gfx1100 (interpreted)" in failure(user, "--into", target)


def test_torchao(user, target):
    assert install(user, target, "torchao", "resolved")["torchao"] == "0.18.0"
    assert not list(target.glob("lib/*/site-packages/torchao/*.so"))
    no_op = "def quantize_(*given): pass\ndef _right("
    spoil(target, "torchao/quantization/quant_api.py", "def quantize_(", no_op)
    assert "torchao left the weights as they were" in failure(user, "--into", target)


def test_a_projects_older_torchao_is_installed_as_it_is_pinned(user, target, tmp_path):
    (requirements := tmp_path / "requirements.txt").write_text("torchao==0.14.1\n")
    ran = timed(user, "install", "-r", requirements, "--arch", ARCH, "--into", target)
    assert ran.checks["torchao", ARCH, "resolved"] == "passed"
    assert versions_in(target)["torchao"] == "0.14.1"


def test_unsloth(user, target, tmp_path):
    """On the CPU it is stock transformers, so only the simulator meets its own kernels."""
    versions = install(user, target, "unsloth", "resolved")
    assert versions["unsloth"] == versions["unsloth-zoo"] == "2026.10.9"
    spoil(target, "unsloth_zoo/cpu/loader.py", "= lora_alpha,", "= 2 * lora_alpha,")
    assert "unsloth_lora on gfx1100 (resolved)" in failure(user, "--into", target)
    if SIMULATOR:
        (tmp_path / "sitecustomize.py").write_text(FOR_UNSLOTH)
        user.environ["PYTHONPATH"] = str(tmp_path)
        user.environ |= {"TORCHDYNAMO_DISABLE": "1", "UNSLOTH_COMPILE_DISABLE": "1"}
        statuses = on_the_simulator(user, target, "unsloth", tmp_path)
        assert statuses == ["passed"] or shown_faults(known_faults(), tmp_path)
