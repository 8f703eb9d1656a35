"""Finds AMD's simulator for a validation, and fetches it when the level is required."""

from collections.abc import Collection, Sequence
from pathlib import Path

from gfxsmith.api.target import Target
from gfxsmith.config.load import NO_SIMULATOR
from gfxsmith.config.settings import Settings
from gfxsmith.detect.preloaded import preloaded_simulator
from gfxsmith.errors import GfxsmithError
from gfxsmith.events import Sink
from gfxsmith.model.catalog import Catalog
from gfxsmith.model.host import Detection
from gfxsmith.model.report import Level
from gfxsmith.model.simulator import Simulating, Simulator, find_simulator, named_simulator
from gfxsmith.toolchain.pip import DEVEL

_NAME_ONE = "name a copy of rocjitsu with --simulator PATH"


def what_to_simulate(
    target: Target,
    detection: Detection,
    prefixes: Sequence[Path],
    built: Collection[str],
    catalog: Catalog,
    settings: Settings,
    emit: Sink,
) -> Simulating:
    """`prefixes` are the environment's ROCm trees, and `built` is what this command built."""
    everything = settings.require == Level.SIMULATED
    if settings.simulator == NO_SIMULATOR:
        return Simulating(why_not="--simulator none turns the simulator off" * everything)
    own = [folder / DEVEL for folder in target.python.site]
    simulator = chosen_simulator(settings) or find_simulator([*own, *prefixes])
    has_gpus = set(detection.build_for) <= {gpu.runs_as for gpu in detection.in_use}
    if simulator or has_gpus or not everything:
        return Simulating(simulator, everything, frozenset(() if settings.locked else built))
    try:
        return Simulating(_fetched(target, detection.build_for, catalog, settings, emit), True)
    except GfxsmithError as error:
        return Simulating(why_not=f"no simulator was found: {error.message}; {_NAME_ONE}")


def chosen_simulator(settings: Settings) -> Simulator | None:
    """Open the copy that the user named or preloaded. A path with none is an error."""
    if settings.simulator:
        wanted = settings.simulator != NO_SIMULATOR
        return named_simulator(Path(settings.simulator)) if wanted else None
    library = preloaded_simulator()
    return find_simulator([library.parent]) if library else None


def _fetched(
    target: Target, archs: Sequence[str], catalog: Catalog, settings: Settings, emit: Sink
) -> Simulator:
    """It is in ROCm's development package. One release's simulator runs another's HIP."""
    from gfxsmith.api.tools import Tools

    recorded = target.record and target.record.stack
    stacks = sorted(catalog.stacks.values(), key=lambda stack: stack.name != recorded)
    fitting = (s for s in stacks if s.toolchain and (not s.archs or set(archs) <= set(s.archs)))
    if not (stack := next(fitting, None)):
        raise GfxsmithError(f"no stack has a development package for {', '.join(archs)}")
    toolchain = Tools(settings, emit).toolchains.from_index(stack, archs, target.python)
    assert toolchain.prefix is not None
    if not (simulator := find_simulator([toolchain.prefix])):
        raise GfxsmithError(f"the development package of {stack.name} has none")
    return simulator
