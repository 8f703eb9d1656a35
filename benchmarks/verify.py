"""Time for `verify` on the smoke kernel with no GPU, beside a Python that only imports numpy.

    python -m benchmarks.verify

It installs split-qkv into temporary environments first, which may download the embedded clang.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

GFXSMITH = Path(sys.executable).with_name("gfxsmith")
REPEATS = 7
TARGET_S = 2.0
ARCHS = {"one arch": "gfx1100", "four archs": "gfx90a,gfx942,gfx1100,gfx1201"}


def measure(label: str, argv: list[str | Path], folder: Path) -> float:
    """Print the spread of the wall time and the mean CPU time; return the median wall time."""
    # As for a user, a first run leaves byte code for the later ones.
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "pyc")}
    subprocess.run(argv, cwd=folder, env=env, check=True, capture_output=True)
    walls = []
    cpu_before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    for _ in range(REPEATS):
        start = time.perf_counter()
        subprocess.run(argv, cwd=folder, env=env, check=True, capture_output=True)
        walls.append(time.perf_counter() - start)
    cpu_s = (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_before) / REPEATS
    median = statistics.median(walls)
    print(f"{label:20} {median:.2f} s ({min(walls):.2f} to {max(walls):.2f}), CPU {cpu_s:.2f} s")
    return median


def main() -> int:
    medians = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        measure("import numpy", [sys.executable, "-c", "import numpy"], folder)
        for label, archs in ARCHS.items():
            # An empty sysroot hides any GPU that this machine has.
            (folder / "root/sys").mkdir(parents=True, exist_ok=True)
            where = ["--env", label, "--sysroot", "root"]
            install: list[str | Path] = [GFXSMITH, "install", "split-qkv", "--arch", archs, *where]
            subprocess.run(install, cwd=folder, check=True, stdout=subprocess.DEVNULL)
            verify: list[str | Path] = [GFXSMITH, "verify", "--require", "emulated", *where]
            medians[label] = measure(f"verify, {label}", verify, folder)
    met = medians["one arch"] < TARGET_S
    print(f"the target of {TARGET_S:g} s for one arch is {'met' if met else 'missed'}")
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
