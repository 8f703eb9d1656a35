"""Try the numerical checks, their tolerances and the timings on any GPU that torch can use.

    python -m benchmarks.silicon [--device cuda:0] [--flash-attention DIR]

It shows that right results pass and planted faults fail on real hardware. It writes no report and
sets no FusedOpCaps flag: on another maker's GPU it says nothing of ROCm.
"""

import argparse
import math
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gfxsmith.base.events import discard
from gfxsmith.validate.bench import Effort, measure
from gfxsmith.validate.judge import summary
from gfxsmith.validate.ops.table import OPS
from gfxsmith.validate.runner import Place, Runner
from gfxsmith.validate.subject import Component
from tests.support import components as support


def tolerances(runner: Runner, place: Place) -> Iterator[bool]:
    """For each op and type: the NMSE of torch's result, the limit, and the mildest fault's NMSE."""
    on_gpu = ("on-the-cpu",) if place.device != "cpu" else ()
    results = support.planted_results(runner, place, more_faults=on_gpu)
    print(f"{'check':12}{'case':11}{'right':>9}{'limit':>9}{'mildest':>9}  faults caught")
    for check, (op, _, faults) in support.PLANTED.items():
        for number, right in enumerate(results[check, support.RIGHT]):
            wrong = {fault: results[check, fault][number] for fault in (*faults, *on_gpu)}
            missed = [fault for fault, result in wrong.items() if result.status != "failed"]
            # One wrong value is for the test of outliers to find, not for the mean.
            spread = [each.nmse for fault, each in wrong.items() if fault != "one-wrong-value"]
            limit = OPS[op].limits[right.case.split()[0]]
            error = math.nan if right.nmse is None else right.nmse
            print(
                f"{check:12}{right.case:11}{error:9.1e}{limit:9.0e}"
                f"{min(filter(None, spread), default=math.nan):9.1e}  "
                f"{len(wrong) - len(missed)} of {len(wrong)}",
                *missed,
                right.detail,
            )
            yield right.status == "passed" and not missed


def recipe_checks(runner: Runner, place: Place, component: Component) -> Iterator[bool]:
    print(f"\n{component.name}")
    for check, results in support.results_of(runner, component, place).items():
        result = summary(results)
        print(f"{check:26}{result.status:9}{result.detail[:150]}")
        yield result.status == "passed" or result.waived


def timings(runner: Runner, place: Place, components: list[Component]) -> Iterator[bool]:
    run = measure(runner, components, place, Effort(), discard)
    print(f"\n{run.device.name}, torch {run.device.torch}")
    for row in run.results:
        rate = row.rate and f"{row.rate.median:.0f} {row.unit}, spread {row.rate.spread:.1%}"
        print(f"{row.name:21}{row.case:29}{rate or row.detail} {row.backend or ''}")
        yield row.status != "failed"


def portable_copy(package: Path, folder: Path) -> Path:
    """Our Triton build, less the one launch option that only Triton's AMD backend accepts."""
    if not package.exists():
        support.flash_attention_package(package, patched=True)
    for path in shutil.copytree(package, folder).glob("flash_attn/flash_attn_triton_amd/*.py"):
        path.write_text(re.sub(r'"?waves_per_eu"? ?[:=] ?\w+,', "", path.read_text()))
    return folder


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0", help="a torch device")
    parser.add_argument("--python", type=Path, default=sys.executable, help="one that has torch")
    parser.add_argument(
        "--flash-attention",
        type=Path,
        metavar="DIR",
        help="also check our Triton build, which is unpacked here if the folder is missing",
    )
    arguments = parser.parse_args()
    place, env = Place(arguments.device), dict(os.environ)
    with tempfile.TemporaryDirectory() as scratch:
        components = [support.shipped("torch"), support.shipped("triton")]
        if arguments.flash_attention:
            env["PYTHONPATH"] = str(portable_copy(arguments.flash_attention, Path(scratch, "site")))
            components.append(support.shipped("flash-attention", "triton"))
        runner = Runner(arguments.python, env, Path(scratch))
        verdicts = list(tolerances(runner, place))
        for component in components:
            verdicts += recipe_checks(runner, place, component)
        verdicts += timings(runner, place, components)
    print(f"\n{sum(verdicts)} of {len(verdicts)} rows are as they should be")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
