"""One model's slice through the real `gfxsmith build`: cold, and then after each kind of change."""

import json
import os
import re
import sys
import time
import venv
from pathlib import Path

from benchmarks.ck_build.state import ARCH, TORCH_PYTHON, State
from gfxsmith.base import proc
from gfxsmith.base.errors import TimeLimitReached
from gfxsmith.base.files import remove
from gfxsmith.base.proc import Limits
from gfxsmith.engine.resources import measure_resources
from tests.support.engine import manifests

LLAMA = {
    "model_type": "llama",
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "attention_dropout": 0.0,
}
SMALL_BUDGET = ("--memory", "2GB")
TORCH_VENV = TORCH_PYTHON.parents[1]


def cold(state: State) -> None:
    """Nothing is compiled yet. A first run, stopped at once, does the downloads."""
    home = state.folder / "home"
    remove(home)
    state.forget("slices")
    stopped = _build(state, home, TORCH_VENV, ["bfloat16"], "--time-limit", "1s")
    if stopped.status != TimeLimitReached.exit_code or manifests(_objects(home)):
        raise SystemExit(f"the run that downloads did not stop in time:\n{stopped.output}")
    _measure(state, "cold", home, TORCH_VENV, ["bfloat16"])


def changes(state: State) -> None:
    if "cold" not in state["slices"]:
        raise SystemExit("run the stage cold first")
    home, moved = state.folder / "home", state.folder / "another home"
    if "another folder" not in state["slices"]:
        home.rename(moved)
        try:
            remove(_objects(moved).with_name("wheels"))
            _measure(state, "another folder", moved, TORCH_VENV, ["bfloat16"])
        finally:
            moved.rename(home)
    if "new torch" not in state["slices"]:
        _measure(state, "new torch", home, _another_torch(state.folder / "torch"), ["bfloat16"])
    if "second type" not in state["slices"]:
        _measure(state, "second type", home, TORCH_VENV, ["bfloat16", "float16"], *SMALL_BUDGET)


def _measure(
    state: State, case: str, home: Path, into: Path, dtypes: list[str], *more: str
) -> None:
    known = manifests(_objects(home))
    started = time.monotonic()
    finished = _build(state, home, into, dtypes, *more)
    wall_s = time.monotonic() - started
    if not finished.ok:
        raise SystemExit(f"{case}: gfxsmith failed:\n{finished.output}")
    made = [each for entry, each in manifests(_objects(home)).items() if entry not in known]
    log = max(home.glob("cache/logs/flash-attention-*.log"), key=lambda path: path.stat().st_mtime)
    facts = {
        "options": " ".join(more),
        "peak": re.findall(r"this machine's peak was (.*)", log.read_text())[-1],
        "cpu_s": finished.cpu_s,
        "wall_s": wall_s,
        "cores": measure_resources(Limits()).cores,
        "batches": [each.model_dump(include={"group", "names", "usage"}) for each in made],
    }
    state.record("slices", case, facts)


def _build(state: State, home: Path, into: Path, dtypes: list[str], *more: str) -> proc.Finished:
    """The result's CPU time is that of gfxsmith and of all that it started."""
    argv: list[str | Path] = [Path(sys.executable).with_name("gfxsmith"), "build"]
    argv += ["flash-attention[ck]", "--arch", ARCH, "--into", into, "--out", state.folder / "out"]
    for dtype in dtypes:
        config = state.folder / f"llama-{dtype}.json"
        config.write_text(json.dumps(LLAMA | {"torch_dtype": dtype}))
        argv += ["--for-model", config]
    env = {**os.environ, "GFXSMITH_HOME": str(home)}
    return proc.run([*argv, *more], env=env, cwd=state.folder, log=state.folder / "gfxsmith.log")


def _objects(home: Path) -> Path:
    return home / "cache/objects"


def _another_torch(folder: Path) -> Path:
    """A venv of links to the rig's, in which torch claims another revision."""
    venv.create(folder, clear=True, symlinks=True)
    [real], [site] = (each.glob("lib/python*/site-packages") for each in (TORCH_VENV, folder))
    (site / "torch").mkdir()
    for path in [*real.iterdir(), *(real / "torch").iterdir()]:
        if path.name not in ("torch", "version.py", "__pycache__"):
            (site / path.relative_to(real)).symlink_to(path)
    version = (real / "torch/version.py").read_text()
    changed = re.sub(r"(?<=git_version = ')\w+", lambda revision: revision[0][::-1], version)
    (site / "torch/version.py").write_text(changed)
    return folder
