"""Measure the CK build, inside the rig: about 70 CPU-minutes with the default samples.

What has been measured in FOLDER is not measured again, but for a cold build that is asked for by
name. The default folder is a new one after a change to the compiler, the recipe or the engine.
"""

import argparse
from pathlib import Path

from benchmarks.ck_build import both_ways, first_use, full, slices, upstream
from benchmarks.ck_build.report import report
from benchmarks.ck_build.state import State, default_folder
from gfxsmith.base.proc import Limits
from gfxsmith.engine.resources import measure_resources

STAGES = ("upstream", "full", "first-use", "cold", "changes", "both-ways")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ck_build", description=__doc__)
    add = parser.add_argument
    add("--stages", nargs="*", choices=STAGES, help="default: all; with none, only print")
    add("--folder", type=Path, default=default_folder())
    add("--both-ways", choices=both_ways.SLICES, default="no-kv-cache", help="the slice for that")
    add("--heavy", type=_positive, default=4, help="upstream files of each of the 3 costly kinds")
    add("--light", type=_positive, default=2, help="upstream files of each other kind")
    add("--batches", type=_positive, default=2, help="our batches of each direction")
    add("--jobs", type=_positive, default=measure_resources(Limits()).cores, help="for the samples")
    add("--seed", type=int, default=1)
    options = parser.parse_args()
    stages = STAGES if options.stages is None else options.stages
    state = State(options.folder)
    state.folder.mkdir(parents=True, exist_ok=True)

    if "upstream" in stages:
        upstream.sample(
            state, heavy=options.heavy, light=options.light, seed=options.seed, jobs=options.jobs
        )
    if "full" in stages:
        full.sample(state, batches=options.batches, seed=options.seed, jobs=options.jobs)
    if "first-use" in stages and (options.stages or not state["first use"]):
        first_use.measure(state, options.jobs)
    if "cold" in stages and (options.stages or "cold" not in state["slices"]):
        slices.cold(state)
    if "changes" in stages:
        slices.changes(state)
    if "both-ways" in stages:
        both_ways.compare(state, options.both_ways, options.jobs)
    print(f"\n{report(state)}")


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


if __name__ == "__main__":
    main()
