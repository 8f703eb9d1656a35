"""How the time of `plan` grows with the number of recipes.

Each figure is the median CPU time of whole processes. The larger catalogs are copies of the shipped
recipes under other names, in a copy of the package or in a folder of the user's.
"""

import argparse
import os
import re
import resource
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import gfxsmith
from gfxsmith.base import proc
from gfxsmith.catalog.load import BUNDLED, recipe_directories

PLAN = ["plan", "flash-attention", "--arch", "gfx942"]


def multiply(into: Path, times: int) -> None:
    for number in range(times):
        for folder in recipe_directories(BUNDLED):
            copy = shutil.copytree(folder, into / f"{folder.name}-{number}")
            text = (copy / "recipe.toml").read_text()
            text = re.sub(r"(?m)^name = .*", f'name = "{copy.name}"', text, count=1)
            (copy / "recipe.toml").write_text(re.sub(r"(?m)^aliases = .*", "", text))


def package(root: Path, times: int) -> Path:
    copy = shutil.copytree(Path(gfxsmith.__file__).parent, root / f"x{times}/gfxsmith")
    multiply(shutil.copytree(BUNDLED, copy / "_recipes", dirs_exist_ok=True), times - 1)
    return copy.parent


def cpu_s(words: list[str], source: Path, home: Path) -> float:
    env = {**os.environ, "GFXSMITH_HOME": str(home), "PYTHONPATH": str(source)}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = proc.run([sys.executable, *words], env=env, cwd=home)
    if not done.ok:
        sys.exit(done.output)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    repeats, count = parser.parse_args().repeats, len(list(recipe_directories(BUNDLED)))
    with tempfile.TemporaryDirectory() as name:
        root, run = Path(name), ["-m", "gfxsmith"]
        once, tenfold = package(root, 1), package(root, 10)
        cases = {
            "baseline: import typer and pydantic": (["-c", "import typer, pydantic.main"], once),
            "--help": ([*run, "--help"], once),
            f"plan, {count} shipped": ([*run, *PLAN], once),
            f"plan, {10 * count} shipped": ([*run, *PLAN], tenfold),
        }
        for times in (1, 10):
            multiply(own := root / f"own-{times}", times)
            words = [*run, *PLAN, "--recipes", str(own)]
            cases[f"plan, {times * count} more with --recipes"] = (words, once)
        rounds = [[cpu_s(*case, root) for case in cases.values()] for _ in range(repeats + 1)]
    print("| case | CPU time |\n|---|---|")
    for title, seconds in zip(cases, zip(*rounds[1:], strict=True), strict=True):
        print(f"| {title} | {statistics.median(seconds):.2f} s |")


if __name__ == "__main__":
    main()
