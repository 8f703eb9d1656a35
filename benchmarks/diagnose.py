"""Time and memory to diagnose 500 MB logs, beside reading their lines and trying one regex.

    python -m benchmarks.diagnose [KIND...]

Each log ends with its cause. Each figure is for a whole process, with the file in the page cache.
"""

import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

SIZE_BYTES = 500 * 10**6
TARGET_S, TARGET_MB = 20, 200
LAST_WORDS = b" clang++: error: unable to execute command: Killed\n"
CAUSE = "compiler-oom"
BASELINE = """
import re, sys
error = re.compile("error: .*Killed")
with open(sys.argv[1], errors="replace") as log:
    print([line[-60:] for line in log if error.search(line)])
"""
# Made in a child: on Linux, a child's peak memory starts from that of its parent.
GENERATE = "import sys, benchmarks.diagnose as b; b.generate(*sys.argv[1:])"


def long_lines(rng: random.Random) -> str:
    """Compiler commands and warnings, and a link command of about 5 MB."""
    names = [f"build/fmha_fwd_d{rng.choice((64, 128))}_{rng.getrandbits(64):x}" for _ in range(999)]
    steps = (
        f"[{n}/7569] /opt/rocm/bin/hipcc --offload-arch=gfx942 -Werror=return-type -c {name}.hip\n"
        f"{name}.hip:{n}:9: warning: unused variable 'error' [-Wunused-variable]\n"
        for n, name in enumerate(names)
    )
    return "".join(steps) + "c++ -shared " + ".o ".join(names * 130) + "\n"


def one_line(rng: random.Random) -> str:
    return long_lines(rng).replace("\n", " ").replace("warning:", "")


def short_lines(rng: random.Random) -> str:
    """As CI keeps them, with colours. Every line looks like a failure, and none is one."""
    return "".join(
        f"2026-01-05T10:{n % 60:02}:00.{n:07}Z \x1b[1ma.hip:{n}:1: \x1b[35mwarning:\x1b[0m "
        f"'error: No space left on device' is unused\r\n"
        for n in range(20_000)
    )


def hostile(rng: random.Random) -> str:
    """The openings of the rules' own patterns, at random, and runs that upset backtracking."""
    from gfxsmith.diagnose.search import load_rules

    patterns = (pattern for rule in load_rules().causes for pattern in rule.match)
    words = sorted({word for text in patterns for word in re.findall(r"[A-Za-z_/]{4,}", text)})
    words = [word for word in words if not re.search("[A-Z].*[A-Z]", word)]
    runs = "".join(unit * 20_000 for unit in (" ", "a", "a.", "0", "://", "\x1b[", "error "))
    return runs + " = ".join(rng.choices(words, k=200_000)) + "\n"


KINDS: dict[str, Callable[[random.Random], str]] = {
    "long-lines": long_lines,
    "one-line": one_line,
    "short-lines": short_lines,
    "hostile": hostile,
}


def generate(kind: str, path: str) -> None:
    """Each block is drawn anew: an automaton would learn a repeated one, and seem faster."""
    rng = random.Random(0)
    with Path(path).open("wb") as log:
        while log.tell() < SIZE_BYTES:
            block = KINDS[kind](rng).encode()
            log.write(block[: SIZE_BYTES - log.tell()].rpartition(b"\n")[0] or block)
            log.write(b"\n" if block.endswith(b"\n") else b"")
        log.write(LAST_WORDS)


def run(*words: str) -> tuple[float, float, float, str]:
    """Wall seconds, CPU seconds, peak MB, and what Python printed."""
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *words], stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"python {words[0]} failed")
    return time.perf_counter() - start, sum(usage[:2]), usage.ru_maxrss * 1024 / 1e6, output


def compare(kind: str, log: str) -> bool:
    run("-c", GENERATE, kind, log)
    print(f"{kind}, {Path(log).stat().st_size / 1e6:.0f} MB")
    results = {
        "lines and one regex": run("-c", BASELINE, log),
        "diagnose": run("-m", "gfxsmith", "diagnose", log),
    }
    for name, (wall_s, cpu_s, peak_mb, _) in results.items():
        print(f"  {name:20}{wall_s:6.1f} s{cpu_s:6.1f} s CPU{peak_mb:6.0f} MB")
    wall_s, _, peak_mb, output = results["diagnose"]
    if not (found := CAUSE in output.splitlines()):
        print(f"  {CAUSE} was not found")
    return found and wall_s < TARGET_S and peak_mb < TARGET_MB


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(KINDS):
        sys.exit(f"no such kind: {', '.join(unknown)}; there are {', '.join(KINDS)}")
    with tempfile.TemporaryDirectory() as folder:
        met = [compare(kind, f"{folder}/build.log") for kind in sys.argv[1:] or KINDS]
    print(f"target of {TARGET_S} s and {TARGET_MB} MB: {'met' if all(met) else 'MISSED'}")
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
