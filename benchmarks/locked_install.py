"""A locked install of torch and flash-attention from a warm cache, beside bare uv and pip.

Run it in the rig. The torch is the rig's, on a loopback index, and flash-attention is the CK slice
of a Llama-style model; the first run builds it. Each contender makes a new venv, installs the same
wheels and imports torch and flash_attn. gfxsmith also validates. It copies files from the cache,
and so does the uv that it is held against; uv by default links them.
"""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import tomli_w
from uv import find_uv_bin

from gfxsmith.base import proc
from gfxsmith.base.files import remove
from tests.support.index import index
from tests.support.paths import RIG_DATA

GFXSMITH = Path(sys.executable).with_name("gfxsmith")
LLAMA = {"model_type": "llama", "hidden_size": 4096, "num_attention_heads": 32, "dtype": "bfloat16"}
TARGET_RATIO = 1.3


class Contest:
    def __init__(self, folder: Path) -> None:
        self.folder, self.venv, self.cache = folder, folder / "venv", folder / "home/cache"
        self.env = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        self.env |= {"GFXSMITH_HOME": str(folder / "home"), "UV_CACHE_DIR": str(self.cache / "uv")}

    def run(self, *argv: str | Path) -> str:
        done = proc.run(argv, env=self.env, cwd=self.folder)
        if not done.ok:
            sys.exit(done.output)
        return done.stdout

    def prepare(self, torch: Path, url: str) -> None:
        packages = {"torch": f"torch=={torch.name.split('-')[1]}"}
        stack = {"rocm": "6.4.3", "index": url, "bundled": "rocm", "packages": packages}
        manifest = {"components": ["torch", "flash-attention[ck]"], "arch": "gfx942"}
        manifest |= {"for-model": "config.json", "stack": "rig", "stacks": {"rig": stack}}
        (self.folder / "config.json").write_text(json.dumps(LLAMA))
        (self.folder / "gfxsmith.toml").write_text(tomli_w.dumps(manifest))
        for name in ("gfxsmith.lock", "pylock.toml", "bundle"):
            remove(self.folder / name)
        self.run(GFXSMITH, "lock", "--build")
        self.run(GFXSMITH, "fetch", "--bundle", "bundle")
        # From here on every contender needs no network: uv and gfxsmith share uv's cache.
        self.wheels = sorted(self.folder.glob("bundle/downloads/*/*.whl"))

    def gfxsmith(self) -> None:
        self.run(GFXSMITH, "install", "--locked", "--env", self.venv)

    def uv_by_default(self) -> None:
        self.uv([])

    def uv(self, flags: Sequence[str] = ("--link-mode=copy",)) -> None:
        self.run(find_uv_bin(), "venv", "--no-project", "--python", sys.executable, self.venv)
        install = [find_uv_bin(), "pip", "install", "--no-deps", *flags]
        self.run(*install, "--python", self.venv, *self.wheels)
        self.imports()

    def pip(self) -> None:
        self.run(sys.executable, "-m", "venv", self.venv)
        self.run(self.venv / "bin/pip", "install", "--no-deps", "--no-index", *self.wheels)
        self.imports()

    def imports(self) -> None:
        self.run(self.venv / "bin/python", "-c", "import torch, flash_attn")

    def timed(self, contender: Callable[[], None]) -> tuple[float, int]:
        """Return the time, and the bytes of the files that are the environment's alone."""
        remove(self.venv)
        start = time.perf_counter()
        contender()
        seconds, files = time.perf_counter() - start, map(Path.lstat, self.venv.rglob("*"))
        return seconds, sum(facts.st_size for facts in files if facts.st_nlink == 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--folder", type=Path, default=RIG_DATA / "locked-install")
    given = parser.parse_args()
    torch = next(RIG_DATA.glob("wheels/torch-*.whl"))
    remove(given.folder / "index")
    with index(given.folder / "index") as served:
        served.publish("torch", torch)
        contest = Contest(given.folder)
        contest.prepare(torch, served.url)
        for warming in (contest.gfxsmith, contest.uv):
            contest.timed(warming)
        contenders = {"uv": contest.uv, "gfxsmith": contest.gfxsmith, "pip": contest.pip}
        contenders["uv, linking"] = contest.uv_by_default
        rounds = [
            {k: contest.timed(v) for k, v in contenders.items()} for _ in range(given.repeats)
        ]
    if not rounds:
        return
    medians = {name: statistics.median(each[name][0] for each in rounds) for name in contenders}
    print("| installer | median | range | against uv | disk |\n|---|---|---|---|---|")
    for name, median in medians.items():
        times, disk_mb = [each[name][0] for each in rounds], rounds[-1][name][1] / 2**20
        spread = f"{min(times):.1f} to {max(times):.1f}"
        ratio = median / medians["uv"]
        print(f"| {name} | {median:.1f} s | {spread} | {ratio:.2f} | {disk_mb:.0f} MB |")
    met = medians["gfxsmith"] <= min(TARGET_RATIO * medians["uv"], medians["pip"])
    print(f"At most {TARGET_RATIO} times uv, and faster than pip: {'met' if met else 'MISSED'}")


if __name__ == "__main__":
    main()
