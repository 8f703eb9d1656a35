"""flash-attention's CK kernels, compiled at first use and run on AMD's real simulator."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from gfxsmith.hardware.simulator import named_simulator
from gfxsmith.validate.simulation import Simulation, known_faults
from tests.functional.simulator.test_real import SIMULATOR, make_user, shown_faults, use_hip_7
from tests.support.building import timed, venv_with
from tests.support.paths import RIG_DATA

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not SIMULATOR, reason="set GFXSMITH_SIMULATOR")]
PROGRAMS = Path(__file__).parents[2] / "support/first_use_calls.py"
PASSED_ON = ("HF_", "SSL_", "REQUESTS_")
LIMIT = 1e-4  # of the NMSE in bf16


def install(user, venv, *words):
    first_use = ("--set", "flash-attention.kernels=first-use")
    request = ("flash-attention", "--arch", "gfx942", "--into", venv, *first_use)
    return timed(user, "install", *request, *words)


def run(user, venv, function, **variables):
    """Returns the result, and the number of kernels that were compiled."""
    env = {k: v for k, v in os.environ.items() if k.startswith(PASSED_ON)} | user.environ
    simulator = named_simulator(Path(SIMULATOR))
    simulation = Simulation.of(simulator, "gfx942", env | variables, user.folder)
    argv = [venv / "bin/python", PROGRAMS, function]
    done = subprocess.run(argv, env=simulation.env, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    return json.loads(done.stdout.splitlines()[-1]), done.stderr.count("Compiled in")


def new_venv(folder, torch, *more):
    return venv_with(folder / "venv", torch, *RIG_DATA.glob("host-tensors/*.whl"), *more)


def test_a_model_compiles_its_kernels_once_and_they_make_a_wheel(rocm_torch_wheel, tmp_path):
    user, venv = make_user(tmp_path), new_venv(tmp_path, rocm_torch_wheel, "transformers")
    install(user, venv, "--simulator", "none")
    for expected in (2, 0):
        tokens, compiled = run(user, venv, "generate")
        assert tokens["flash_attention_2"] == tokens["eager"]
        assert (tokens["calls"], compiled) == (4 * 30, expected)

    for function in ("in_threads", "after_a_fork", "under_capture"):  # each links its kernel anew
        errors = run(user, venv, function, GFXSMITH_KERNEL_DIR=str(tmp_path / function))[0]
        if function == "under_capture":
            assert errors.pop(0) > 0.9
        assert max(errors) < LIMIT

    out = ("--out", tmp_path / "dist", "--simulator", "none")
    timed(user, "build", "--called", "--into", venv, *out)
    wheel = next(tmp_path.glob("dist/flash_attn-*.whl"))
    production = new_venv(tmp_path / "production", rocm_torch_wheel, wheel)
    (*errors, refusal), compiled = run(user, production, "other_calls")
    assert max(errors) < LIMIT and not compiled
    assert "built without this call's kernel for head size 128" in refusal


def test_soft_caps_match_float64_and_not_the_attention_without_them(rocm_torch_wheel, tmp_path):
    if faults := shown_faults(known_faults(), tmp_path):
        pytest.skip(f"these kernels meet the simulator's faults in {', '.join(sorted(faults))}")
    user, venv = make_user(tmp_path), new_venv(tmp_path, rocm_torch_wheel, "numpy", "triton==3.7.1")
    use_hip_7(user)
    install(user, venv, "--simulator", "none")
    errors = run(user, venv, "soft_caps")[0]
    assert len(errors) == 12
    for case, (with_cap, without) in errors.items():
        assert with_cap < LIMIT < 0.1 < without, case
