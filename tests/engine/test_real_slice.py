"""Real CK kernels through the engine: in 2 GB, and on a cluster that loses a worker."""

import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest

from gfxsmith.base.events import WarningEvent, discard
from gfxsmith.base.proc import Limits
from gfxsmith.binaries.scan import scan
from gfxsmith.builder.backends import describe
from gfxsmith.engine.run import compile_units
from tests.support import ck
from tests.support.cluster import LoopbackCluster
from tests.support.engine import object_digests

pytestmark = pytest.mark.slow
BUDGET_BYTES = 2 * 10**9


def in_three_batches(description):
    """The planner cuts for the machine, so the batches are fixed here: groups too cheap to cut."""
    kernels = [unit for unit in description.units if unit.kernels]
    group = description.groups[kernels[0].group]
    dispatchers = [unit for unit in description.units if unit.group == "dispatch"]
    units = [
        unit.model_copy(update={"group": "odd" if index % 2 else "even", "cpu_s": 0})
        for index, unit in enumerate(kernels)
    ] + [unit.model_copy(update={"cpu_s": 0}) for unit in dispatchers]
    groups = description.groups | {"odd": group, "even": group}
    return description.model_copy(update={"groups": groups, "units": units})


def memory_below(process):
    total = 0
    for child in process.children(recursive=True):
        with suppress(psutil.Error):
            total += child.memory_info().rss
    return total


@pytest.fixture(scope="module")
def local(tmp_path_factory, rocm_torch_python):
    """The slice, built here under the budget while a thread of this test watches its memory."""
    folder = tmp_path_factory.mktemp("local")
    job = ck.recipe_job(folder, rocm_torch_python, options=ck.ONE_MODEL | {"kv-cache": False})
    description = in_three_batches(describe(job, limits=Limits(), emit=discard))
    samples, done = [], threading.Event()

    def watch():
        while not done.wait(0.1):
            samples.append(memory_below(psutil.Process()))

    threading.Thread(target=watch).start()
    try:
        limits = Limits(memory_bytes=BUDGET_BYTES)
        objects = compile_units(
            description, job, limits=limits, objects_dir=folder / "objects", emit=discard
        )
    finally:
        done.set()
    return SimpleNamespace(
        job=job,
        description=description,
        objects=objects,
        digests=object_digests(folder / "objects"),
        peak_bytes=max(samples),
    )


def test_a_slice_finishes_within_2_gb(local):
    print(f"peak: {local.peak_bytes / 10**9:.2f} GB")
    assert BUDGET_BYTES / 4 < local.peak_bytes < BUDGET_BYTES
    kernels = [made for made in local.objects if made.batch.kernels]
    assert [list(scan(made.path).targets) for made in kernels] == [["gfx942"]] * 2


def test_a_cluster_that_loses_a_worker_makes_the_same_objects(local, tmp_path):
    cautions = []
    with LoopbackCluster(tmp_path / "cluster") as cluster:
        for name in ("doomed", "spared"):
            cluster.add_worker(name)
        cluster.wait_for(2)
        doomed = psutil.Process(cluster.workers["doomed"].pid)

        def kill_it_in_mid_compile(event):
            if isinstance(event, WarningEvent):
                cautions.append(event.text)
            elif not cautions and memory_below(doomed) > 300 * 2**20:
                cluster.workers["doomed"].kill()

        limits = Limits(scheduler=cluster.address, deadline=time.monotonic() + 3600)
        compile_units(
            local.description,
            local.job,
            limits=limits,
            objects_dir=tmp_path / "objects",
            emit=kill_it_in_mid_compile,
        )
    [loss] = cautions
    assert loss.startswith("worker doomed (")
    assert local.job.log.read_text().count(" on worker spared") == 3
    assert object_digests(tmp_path / "objects") == local.digests
