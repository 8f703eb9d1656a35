"""The same kernel files, compiled upstream's way and ours. No kernel is left out on either side."""

from benchmarks.ck_build import upstream
from benchmarks.ck_build.state import ARCH, TORCH_PYTHON, State
from gfxsmith.base.events import discard
from gfxsmith.base.files import remove
from gfxsmith.base.proc import Limits
from gfxsmith.builder.backends import describe
from gfxsmith.engine.run import compile_units
from tests.support import ck
from tests.support.engine import manifests

SLICES = {"no-kv-cache": ck.ONE_MODEL | {"kv-cache": False}, "model": ck.ONE_MODEL}


def compare(state: State, name: str, jobs: int) -> None:
    if name not in state["both ways"]:
        folder = state.folder / "both-ways"
        remove(folder)
        job = ck.recipe_job(folder, TORCH_PYTHON, archs=[ARCH], options=SLICES[name])
        described = describe(job, limits=Limits(), emit=discard)
        units = tuple(unit for unit in described.units if unit.kernels)
        kernels = described.model_copy(update={"units": units})
        objects = folder / "objects"
        compile_units(kernels, job, limits=Limits(jobs=1), objects_dir=objects, emit=discard)
        batches_s = [each.usage.cpu_s for each in manifests(objects).values()]
        facts = {"batches_s": batches_s, "stems": [unit.source.stem for unit in units]}
        state.record("both ways", name, facts)
    upstream.compile_files(state, state["both ways"][name]["stems"], jobs)
