"""Upstream's build: the commands of its own ninja file, one process for each source."""

import json
import random
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from benchmarks.ck_build.state import ARCH, TORCH_PYTHON, State
from gfxsmith.base import proc
from gfxsmith.base.files import remove, write_json
from tests.support import ck

# These kinds are over nine tenths of the time, so they get the larger sample.
HEAVY = ("bwd", "fwd", "fwd_splitkv")


def sample(state: State, *, heavy: int, light: int, seed: int, jobs: int) -> None:
    """A larger sample with the same seed begins with the smaller one."""
    chosen = []
    for kind, stems in ck.by_kind(_commands(state)).items():
        random.Random(f"{seed} {kind}").shuffle(stems)
        drawn = stems[: heavy if kind in HEAVY else light]
        state.record("upstream sample", kind, {"files": len(stems), "drawn": drawn})
        chosen += drawn
    compile_files(state, chosen, jobs)


def compile_files(state: State, stems: Iterable[str], jobs: int) -> None:
    commands, env = _commands(state), ck.build_env(TORCH_PYTHON)

    def measure(stem: str) -> None:
        finished = proc.run(commands[stem], env=env, cwd=state.folder)
        if not finished.ok:
            raise SystemExit(f"upstream's {stem} does not compile:\n{finished.output[-2000:]}")
        state.record("upstream", stem, {"cpu_s": finished.cpu_s, "peak_bytes": finished.peak_bytes})

    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(measure, [stem for stem in stems if stem not in state["upstream"]]))


def _commands(state: State) -> dict[str, list[str]]:
    saved = state.folder / "upstream-commands.json"
    if not saved.exists():
        remove(state.folder / "upstream")
        source = ck.unpack(state.folder / "upstream")
        write_json(saved, ck.upstream_commands(source, TORCH_PYTHON, [ARCH]))
    commands: dict[str, list[str]] = json.loads(saved.read_bytes())
    return commands
