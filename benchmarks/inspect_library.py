"""Time and memory to list the targets of a 1 GB library, beside searching all of its bytes.

    python -m benchmarks.inspect_library [LIBRARY]

LIBRARY defaults to the system's rocBLAS. A library of compressed bundles is generated as well.
Each figure is for a whole Python process, with the file in the page cache.
"""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support import binaries as make

ROCBLAS = Path("/usr/lib/x86_64-linux-gnu/librocblas.so")
REPEATS = 5
TARGET_S, TARGET_MB = 2.0, 200

INSPECT = """
import pathlib, sys
from gfxsmith.binaries.scan import scan
print(len(scan(pathlib.Path(sys.argv[1])).targets))
"""
BASELINE = """
import re, sys
data = open(sys.argv[1], "rb").read()
print(len(set(re.findall(rb"hipv4-amdgcn-amd-amdhsa--(gfx[0-9a-f]+)", data))))
"""
# Made in a child: on Linux, a child's peak memory starts from that of its parent.
GENERATE = "import sys, benchmarks.inspect_library as b; b.generate(sys.argv[1])"


def generate(path: str) -> None:
    """4,000 translation units for four archs, each of which compresses to about 250 KB."""
    rng = random.Random(0)
    archs = ("gfx90a", "gfx942", "gfx1100", "gfx1201")
    code = {f"hipv4-amdgcn-amd-amdhsa--{arch}": rng.randbytes(2**16) * 4 for arch in archs}
    Path(path).write_bytes(make.library(*[make.compressed(make.bundle_of(code))] * 4000))


def run(program: str, path: Path) -> tuple[float, float, float, str]:
    """Wall seconds, CPU seconds, peak MB, and what the program printed."""
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-c", program, path], stdout=subprocess.PIPE)
    assert child.stdout
    output = child.stdout.read().decode().strip()
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"the measurement of {path} failed")
    cpu_s = usage.ru_utime + usage.ru_stime
    return time.perf_counter() - start, cpu_s, usage.ru_maxrss * 1024 / 1e6, output


def compare(path: Path) -> bool:
    print(f"{path.name}, {path.stat().st_size / 1e9:.2f} GB; median of {REPEATS}")
    results = {}
    for name, program in (("read and search", BASELINE), ("inspect", INSPECT)):
        walls, cpus, peaks, counts = zip(*(run(program, path) for _ in range(REPEATS)), strict=True)
        wall_s, peak_mb = results[name] = statistics.median(walls), max(peaks)
        print(
            f"  {name:16}{wall_s:6.2f} s ({min(walls):.2f}-{max(walls):.2f})"
            f"{statistics.median(cpus):6.2f} s CPU{peak_mb:6.0f} MB  {counts[0]} targets"
        )
    wall_s, peak_mb = results["inspect"]
    return bool(wall_s < TARGET_S and peak_mb < TARGET_MB)


def main() -> None:
    real = Path(sys.argv[1]) if sys.argv[1:] else ROCBLAS
    if not real.is_file():
        sys.exit(f"there is no {real}: name a library, or run this inside tests/rig/rocm-root")
    with tempfile.TemporaryDirectory() as folder:
        generated = Path(folder, "generated-compressed.so")
        run(GENERATE, generated)
        met = [compare(path) for path in (real, generated)]
    print(f"target of {TARGET_S:.0f} s and {TARGET_MB} MB: {'met' if all(met) else 'MISSED'}")
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
