"""What runs on a Dask worker. It is sent all that it reads, and uses its own compilers."""

import io
import os
import threading
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import backports.tarfile as tarfile
from distributed import get_worker

from gfxsmith.builder.engine.budget import Budget, measure
from gfxsmith.builder.engine.compiler import Compilation, End, Outcome, Tools, loads_of
from gfxsmith.builder.engine.keys import tree_files
from gfxsmith.builder.engine.work import Order
from gfxsmith.errors import GfxsmithError
from gfxsmith.files import publishing
from gfxsmith.model.toolchain import Limits, Toolchain
from gfxsmith.toolchain.host import host_identity
from gfxsmith.toolchain.system import find_trees, open_tree

PROTOCOL = 1
WATCH_S = 0.2
_INHERITED = ("PATH", "LD_LIBRARY_PATH", "CXX")
_TOP = "tree"


@dataclass(frozen=True, slots=True)
class Demand:
    """The compilers that a build needs. `toolchain` is None when the host's is enough."""

    protocol: int
    host_identity: str
    toolchain: Toolchain | None


@dataclass(frozen=True, slots=True)
class Offer:
    name: str
    budget: Budget
    tools: Tools = field(repr=False)


@dataclass(frozen=True, slots=True)
class Refusal:
    name: str
    reason: str


_running: list[Compilation] = []  # of all this worker's threads, the youngest last
_running_lock = threading.Lock()


def pack(tree: Path) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=3, dereference=True) as archive:
        if tree.is_dir():
            archive.add(tree, _TOP, recursive=False)
        for name, path in tree_files(tree).items():
            archive.add(path, str(Path(_TOP, name)))
    return packed.getvalue()


def enlist(demand: Demand, packed_trees: Mapping[str, bytes]) -> Offer | Refusal:
    """Find the compilers that are asked for, and unpack the trees under their digests."""
    worker = get_worker()
    name = str(worker.name)
    try:
        tools = _find_tools(demand, Path(worker.local_directory, "gfxsmith"))
    except GfxsmithError as error:
        return Refusal(name, error.message)
    for digest, packed in packed_trees.items():
        with (
            publishing(tools.scratch / digest) as pending,
            tarfile.open(fileobj=io.BytesIO(packed)) as archive,
        ):
            archive.extractall(pending, filter="data")
    allowed = Limits(jobs=worker.state.nthreads, memory_bytes=worker.memory_manager.memory_limit)
    return Offer(name, measure(allowed), tools)


def compile_order(order: Order, tree_digests: Mapping[str, str], offer: Offer) -> Outcome | None:
    """Dask cannot stop a running task, so this one looks whether it is still wanted."""
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    tools = offer.tools
    trees = {
        name: (tools.scratch / digest / _TOP).resolve(strict=True)
        for name, digest in tree_digests.items()
    }
    with closing(Compilation(order, trees, tools)) as compilation:
        with _running_lock:
            _running.append(compilation)
        try:
            while task.state != "cancelled":
                if outcome := compilation.poll():
                    return outcome
                if _must_give_way(compilation, offer.budget):
                    return Outcome(End.OUT_OF_MEMORY, "stopped at the worker's memory limit\n")
                time.sleep(WATCH_S)
        finally:
            with _running_lock:
                _running.remove(compilation)
    return None


def _must_give_way(compilation: Compilation, budget: Budget) -> bool:
    with _running_lock:
        if _running[-1] is not compilation:
            return False
        groups = {each.pid for each in _running}
    return sum(load.memory_bytes for load in loads_of(groups).values()) > budget.memory_bytes


def _find_tools(demand: Demand, scratch: Path) -> Tools:
    if demand.protocol != PROTOCOL:
        raise GfxsmithError("it has another version of gfxsmith")
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    if host_identity(env) != demand.host_identity:
        raise GfxsmithError("its C++ compiler, C library or CPU kind is not this machine's")
    if demand.toolchain is None:
        return Tools(None, env, scratch)
    found = [open_tree(tree, os.environ) for tree in find_trees(os.environ)]
    for toolchain in found:
        if toolchain.identity == demand.toolchain.identity:
            return Tools(toolchain, {**env, **toolchain.env}, scratch)
    has = " and ".join(map(_described, found)) or "no ROCm"
    raise GfxsmithError(f"it has {has}, and the build uses {_described(demand.toolchain)}")


def _described(toolchain: Toolchain) -> str:
    hip = f"HIP {toolchain.hip_version}" if toolchain.hip_version else "no HIP"
    return f"{toolchain.clang_version} ({hip}, identity {toolchain.identity[:8]})"
