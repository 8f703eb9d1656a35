"""How long the commands take when they have nothing to compile, and how much memory.

Each figure is the median over whole processes. The baselines are a Python that does nothing, and
one that imports typer.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from gfxsmith.base import proc

GFXSMITH = str(Path(sys.executable).with_name("gfxsmith"))
# name: argv, and the target in seconds
CASES: dict[str, tuple[list[str], float | None]] = {
    "python -c pass": ([sys.executable, "-c", "pass"], None),
    "python -c 'import typer'": ([sys.executable, "-c", "import typer"], None),
    "--help": ([GFXSMITH, "--help"], 0.3),
    "detect": ([GFXSMITH, "detect"], 0.3),
    "plan flash-attention": ([GFXSMITH, "plan", "flash-attention", "--arch", "gfx942"], 0.6),
    "install, nothing to do": ([GFXSMITH, "install", "split-qkv"], 2.0),
}


def measure(argv: list[str], env: dict[str, str], folder: Path) -> tuple[float, int]:
    start = time.perf_counter()
    done = proc.run(argv, env=env, cwd=folder)
    if not done.ok:
        sys.exit(done.output)
    return time.perf_counter() - start, done.peak_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=9)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as name:
        env = {**os.environ, "GFXSMITH_HOME": name}
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        first = [measure([GFXSMITH, "install", "split-qkv"], env, Path(name))]
        print("| command | median | range | peak memory | target |\n|---|---|---|---|---|")
        for case, (argv, target_s) in CASES.items():
            report(case, [measure(argv, env, Path(name)) for _ in range(repeats)], target_s)
        report("first install, downloads and children included", first, None)


def report(case: str, runs: list[tuple[float, int]], target_s: float | None) -> None:
    times = [seconds for seconds, _ in runs]
    median = statistics.median(times)
    verdict = f"{target_s} s: {'met' if median < target_s else 'MISSED'}" if target_s else ""
    peak_mb = max(peak for _, peak in runs) / 2**20
    spread = f"{min(times):.2f} to {max(times):.2f}"
    print(f"| {case} | {median:.2f} s | {spread} | {peak_mb:.0f} MB | {verdict} |")


if __name__ == "__main__":
    main()
