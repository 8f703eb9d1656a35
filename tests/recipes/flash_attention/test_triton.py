"""Our Triton kernels against float64 in Triton's interpreter, and compiled for AMD archs."""

import os
import subprocess

import pytest

from tests.support.components import flash_attention_package
from tests.support.paths import RECIPES

pytestmark = pytest.mark.torch
CHECK = ("check", "--dtypes", "float16", "--draws", "0")
INTERPRET = {"TRITON_INTERPRET": "1"}
# The controls of each case: arguments whose absence must make its check fail.
FEW = {
    "hidden-blocks": ["window"],
    "varlen-everything": ["window", "softcap", "alibi", "dropout"],
    "paged-everything": ["window", "softcap", "alibi", "shuffled"],
    "cache-window": ["window", "softcap", "alibi"],
}


@pytest.fixture
def package(tmp_path):
    return flash_attention_package(tmp_path / "package", patched=True)


@pytest.fixture
def harness(cpu_torch_python, package, tmp_path):
    def run(*words, status=0, **env):
        env |= {"PYTHONPATH": str(package), "PATH": os.environ["PATH"], "HOME": str(tmp_path)}
        command = [cpu_torch_python, "-B", "-m", "benchmarks.triton_attention", *words]
        done = subprocess.run(command, cwd=RECIPES.parent, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout.splitlines()[:-1]

    return run


def test_windows_caps_and_pages_match_float64_and_their_controls_do_not(harness):
    lines = harness(*CHECK, *FEW, **INTERPRET)
    for line, (name, controls) in zip(lines, FEW.items(), strict=True):
        assert line.startswith(f"passed {name} ")
        assert [part.split()[0] for part in line.split("; without ")[1:]] == controls


def test_a_kernel_that_only_masks_the_hidden_blocks_is_caught(harness, package):
    kernel = package / "flash_attn/triton_backend/forward.py"
    skipping = "visible_range(first, last, left, right, 0, seqlen_k)"
    assert skipping in kernel.read_text()
    kernel.write_text(kernel.read_text().replace(skipping, skipping.replace("left", "seqlen_k")))
    lines = harness(*CHECK, "hidden-blocks", status=1, **INTERPRET)
    assert lines[0].startswith("FAILED hidden-blocks float16: inf")


@pytest.mark.slow
def test_every_case_in_the_interpreter(harness):
    lines = harness(*CHECK, **INTERPRET)
    assert {line.split()[0] for line in lines} == {"passed"}


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["gfx1100", "gfx1201", "gfx942"])
def test_every_kernel_compiles_and_fits_in_shared_memory(harness, arch):
    lines = harness("compile", "--archs", arch)
    assert {line.split()[0] for line in lines} == {"fits"}
