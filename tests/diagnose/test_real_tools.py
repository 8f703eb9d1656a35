"""Failures that are provoked in the real compilers, so that the rules follow their wording."""

import subprocess

import pytest

from gfxsmith.operations.diagnose import diagnose

KERNEL = "#include <hip/hip_runtime.h>\n__global__ void kernel() {}\n"
HIPCC = "hipcc -c a.hip --offload-arch"


@pytest.mark.rig
@pytest.mark.parametrize(
    ("command", "causes"),
    [
        (f"{HIPCC}=gfx1399", ["compiler-rejects-target"]),
        (f"{HIPCC}=native", ["arch-not-detected"]),
        (f"{HIPCC}=gfx942 --rocm-device-lib-path=/nowhere", ["missing-device-libs"]),
        (f"{HIPCC}=gfx942 -nostdinc++", ["missing-libstdcxx-headers"]),
        (f"env ROCM_PATH=/nowhere HIP_PATH=/nowhere {HIPCC}=gfx942", ["missing-hip-headers"]),
        ("g++ -fdiagnostics-color=always -nostdinc -c -x c++ a.hip", ["missing-hip-headers"]),
        ("g++ -S -x c++ /dev/null -o /dev/full", ["disk-full"]),
        (f"{HIPCC}=gfx942 -v -Weverything", []),
    ],
)
def test_the_cause_of_a_real_failure(tmp_path, command, causes):
    (tmp_path / "a.hip").write_text(KERNEL)
    with (tmp_path / "log").open("wb") as log:
        status = subprocess.call(command.split(), cwd=tmp_path, stdout=log, stderr=log)
    assert bool(status) == bool(causes)
    assert [finding.cause for finding in diagnose(tmp_path / "log").findings] == causes
