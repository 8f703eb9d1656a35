"""The level `emulated`: the smoke kernel's instructions run on the CPU."""

from collections.abc import Mapping

from gfxsmith.validate.emulator.assembly import parse
from gfxsmith.validate.emulator.descriptor import read_descriptor
from gfxsmith.validate.emulator.machine import emulate
from gfxsmith.validate.emulator.stops import Fault, Unsupported
from gfxsmith.validate.kernel import Kernel
from gfxsmith.validate.launch import Launch
from gfxsmith.validate.outcome import Outcome, failed, passed, skipped
from gfxsmith.validate.trials import OPS, Trial, coverage


def check_emulated(kernel: Kernel) -> Outcome:
    for trial in map(Trial.of, OPS):
        try:
            difference = trial.difference(run_emulated(kernel, trial.launch()))
        except Fault as fault:
            difference = str(fault)
        except Unsupported as gap:
            return skipped(f"the emulator cannot run this {kernel.arch} code: {gap}")
        if difference:
            return failed(f"{difference} ({trial})")
    return passed(f"every bit matched in the emulator ({coverage(OPS)})")


def run_emulated(kernel: Kernel, launch: Launch) -> Mapping[str, bytes]:
    descriptor = read_descriptor(kernel.code, launch.kernel)
    return emulate(parse(kernel.text, launch.kernel), descriptor, launch)
