"""A first-use install, the kernels that a model then calls, and the host time of a loaded one."""

import json
import os
import sys
import zipfile
from pathlib import Path
from typing import Any

from benchmarks.ck_build import upstream
from benchmarks.ck_build.state import ARCH, State
from gfxsmith.base import proc
from gfxsmith.base.files import remove
from gfxsmith.hardware.simulator import named_simulator
from gfxsmith.validate.simulation import Simulation
from tests.support.building import venv_with
from tests.support.engine import manifests
from tests.support.paths import RIG_DATA

PROGRAM = Path(__file__).with_name("first_use_program.py")
ROUNDS = 5


def measure(state: State, jobs: int) -> None:
    """A first install does the downloads, and all that it built is then deleted."""
    if not (simulator := os.environ.get("GFXSMITH_SIMULATOR")):
        raise SystemExit("the stage first-use runs a model: set GFXSMITH_SIMULATOR")
    remove(folder := state.folder / "first-use")
    wheels = (*RIG_DATA.glob("wheels/torch-*.whl"), *RIG_DATA.glob("host-tensors/*.whl"))
    venv, home = venv_with(folder / "venv", "--compile-bytecode", *wheels, "transformers"), folder
    env = {**os.environ, "GFXSMITH_HOME": str(home), "GFXSMITH_SIMULATOR": "none"}

    def gfxsmith(*words: str | Path) -> proc.Finished:
        argv = [Path(sys.executable).with_name("gfxsmith"), *words, "--arch", ARCH, "--into", venv]
        return proc.run(argv, env=env, cwd=folder, log=state.folder / "gfxsmith.log")

    def program(function: str, **variables: str) -> Any:
        simulation = Simulation.of(named_simulator(Path(simulator)), ARCH, env | variables, folder)
        done = _succeeded(proc.run([venv / "bin/python", PROGRAM, function], env=simulation.env))
        return json.loads(done.stdout.splitlines()[-1])

    install = ("install", "flash-attention[ck]", "--set", "flash-attention.kernels=first-use")
    gfxsmith(*install, "--time-limit", "1s")
    for built in ("objects", "wheels"):
        remove(home / "cache" / built)
    installed = _succeeded(gfxsmith(*install))
    batches = {each.group: each.usage.cpu_s for each in manifests(home / "cache/objects").values()}
    state.record("first use", "install", {"cpu_s": installed.cpu_s, "batches": batches})
    state.record("first use", "kernels", list(program("generate").items()))

    # Like a whole wheel, this one has the dispatchers for every kernel, with ours linked in.
    _succeeded(gfxsmith("build", "--called", "--out", folder / "out"))
    with zipfile.ZipFile(next(folder.glob("out/flash_attn-*.whl"))) as wheel:
        wheel.extractall(folder / "linked")
    linked = {"PYTHONPATH": str(folder / "linked")}
    pairs = [(program("host_time"), program("host_time", **linked)) for _ in range(ROUNDS)]
    state.record("first use", "host_us", [min(times) for times in zip(*pairs, strict=True)])
    upstream.compile_files(state, [name for name, _ in state["first use"]["kernels"]], jobs)


def _succeeded(finished: proc.Finished) -> proc.Finished:
    if not finished.ok:
        raise SystemExit(f"the stage first-use failed:\n{finished.output}")
    return finished
