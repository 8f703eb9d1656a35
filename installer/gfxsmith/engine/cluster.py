"""Compiles on the workers of a Dask scheduler.

Each batch is pinned to a worker that was checked, so Dask carries the work and does not place it:
it knows nothing of a compiler's memory, or of which workers have the right toolchain.
"""

import io
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import backports.tarfile as tarfile
from distributed import Client, Future, get_worker

from gfxsmith.base.errors import BuildError, GfxsmithError, TimeLimitReached, UsageError
from gfxsmith.base.events import Note, WarningEvent
from gfxsmith.base.files import publishing
from gfxsmith.base.proc import Limits
from gfxsmith.engine.local import Compilation, CompileResult, CompilerTools, CompileStatus, loads_of
from gfxsmith.engine.resources import ResourceBudget, measure_resources
from gfxsmith.engine.scheduler import KEPT, BuildLog
from gfxsmith.engine.units import Batch, BuildJob, CompileRequest, tree_files
from gfxsmith.toolchain.installed import find_trees, open_tree
from gfxsmith.toolchain.toolchain import Toolchain, host_identity

REFRESH_S = 0.5
PATIENCE_S = 300  # with no worker to compile on
STRAGGLER_S = 10  # for the other workers to answer, once one has
TRANSFER_S = 120
PROTOCOL = 1
WATCH_S = 0.2
_INHERITED = ("PATH", "LD_LIBRARY_PATH", "CXX")
_TOP = "tree"
_running: list[Compilation] = []  # of all this worker's threads, the newest last
_running_lock = threading.Lock()


# What runs on a Dask worker. It is sent all that it reads, and uses its own compilers.


@dataclass(frozen=True, slots=True)
class RequiredCompilers:
    """The compilers that a build needs. `toolchain` is None when the host's is enough."""

    protocol: int
    host_identity: str
    toolchain: Toolchain | None


@dataclass(frozen=True, slots=True)
class WorkerOffer:
    name: str
    budget: ResourceBudget
    tools: CompilerTools = field(repr=False)


@dataclass(frozen=True, slots=True)
class WorkerRefusal:
    name: str
    reason: str


def pack(tree: Path) -> bytes:
    """Pack a tree as a gzipped tar archive, to send to workers."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=3, dereference=True) as archive:
        if tree.is_dir():
            archive.add(tree, _TOP, recursive=False)
        for name, path in tree_files(tree).items():
            archive.add(path, str(Path(_TOP, name)))
    return packed.getvalue()


def register_worker(
    demand: RequiredCompilers, packed_trees: Mapping[str, bytes]
) -> WorkerOffer | WorkerRefusal:
    """Find the compilers that are asked for, and unpack the trees under their digests."""
    worker = get_worker()
    name = str(worker.name)
    try:
        tools = _find_tools(demand, Path(worker.local_directory, "gfxsmith"))
    except GfxsmithError as error:
        return WorkerRefusal(name, error.message)
    for digest, packed in packed_trees.items():
        with (
            publishing(tools.scratch / digest) as pending,
            tarfile.open(fileobj=io.BytesIO(packed)) as archive,
        ):
            archive.extractall(pending, filter="data")
    allowed = Limits(jobs=worker.state.nthreads, memory_bytes=worker.memory_manager.memory_limit)
    return WorkerOffer(name, measure_resources(allowed), tools)


def compile_on_worker(
    request: CompileRequest, tree_digests: Mapping[str, str], offer: WorkerOffer
) -> CompileResult | None:
    """Compile a batch on this worker, or return None if the task is cancelled.

    Dask cannot stop a running task, so this one checks whether it is still wanted.
    """
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    tools = offer.tools
    trees = {
        name: (tools.scratch / digest / _TOP).resolve(strict=True)
        for name, digest in tree_digests.items()
    }
    with closing(Compilation(request, trees, tools)) as compilation:
        with _running_lock:
            _running.append(compilation)
        try:
            while task.state != "cancelled":
                if outcome := compilation.poll():
                    return outcome
                if _should_stop_for_memory(compilation, offer.budget):
                    return CompileResult(
                        CompileStatus.OUT_OF_MEMORY, "stopped at the worker's memory limit\n"
                    )
                time.sleep(WATCH_S)
        finally:
            with _running_lock:
                _running.remove(compilation)
    return None


def _should_stop_for_memory(compilation: Compilation, budget: ResourceBudget) -> bool:
    with _running_lock:
        if _running[-1] is not compilation:
            return False
        groups = {each.pid for each in _running}
    return sum(load.memory_bytes for load in loads_of(groups).values()) > budget.memory_bytes


def _find_tools(demand: RequiredCompilers, scratch: Path) -> CompilerTools:
    if demand.protocol != PROTOCOL:
        raise GfxsmithError("it has a different version of gfxsmith")
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    if host_identity(env) != demand.host_identity:
        raise GfxsmithError("its C++ compiler, C library or CPU type differs from this machine's")
    if demand.toolchain is None:
        return CompilerTools(None, env, scratch)
    found = [open_tree(tree, os.environ) for tree in find_trees(os.environ)]
    for toolchain in found:
        if toolchain.identity == demand.toolchain.identity:
            return CompilerTools(toolchain, {**env, **toolchain.env}, scratch)
    has = " and ".join(map(_describe, found)) or "no ROCm"
    raise GfxsmithError(f"it has {has}, and the build uses {_describe(demand.toolchain)}")


def _describe(toolchain: Toolchain) -> str:
    hip = f"HIP {toolchain.hip_version}" if toolchain.hip_version else "no HIP"
    return f"{toolchain.clang_version} ({hip}, identity {toolchain.identity[:8]})"


class Cluster:
    """A `Pool` of the Dask workers that have the right compilers."""

    def __init__(self, address: str, groups: Sequence[Batch], job: BuildJob, log: BuildLog):
        commands = [group.command for group in groups]
        trees = {
            command.tree_digests[name]: path
            for command in commands
            for name, path in command.group.trees.items()
        }
        self._packed = {digest: pack(path) for digest, path in trees.items()}
        only_host = all(command.group.compiler == "c++" for command in commands)
        toolchain = None if only_host else job.toolchain
        self._demand = RequiredCompilers(PROTOCOL, job.host_identity, toolchain)
        self._address = address
        self._log = log
        self._asked: dict[str, Future[Any]] = {}
        self._workers: dict[str, _Worker] = {}
        self._refused: dict[str, str] = {}
        self._refreshed, self._last_had_worker = 0.0, time.monotonic()
        self._client = _connect(address)

    def nodes(self) -> Sequence["_Worker"]:
        return list(self._workers.values())

    def wait_for_workers(self, deadline: float | None) -> None:
        """Wait for one usable worker, and then briefly for the others to answer."""
        self._update_workers()
        if not self._asked:
            self._log.emit(Note(f"waiting for a worker to join {self._address}"))
        alone_since = time.monotonic()
        while not self._workers or (self._asked and time.monotonic() - alone_since < STRAGGLER_S):
            if not self._workers:
                alone_since = time.monotonic()
            if self._refused and not (self._workers or self._asked):
                raise BuildError(
                    f"no worker can compile this: {'; '.join(self._refused.values())}",
                    hint="give the workers this machine's system image, ROCm and gfxsmith",
                )
            if deadline is not None and time.monotonic() >= deadline:
                raise TimeLimitReached(
                    f"the time limit was reached while waiting for workers at {self._address}",
                    hint="start a worker, and run the same command again",
                )
            time.sleep(REFRESH_S / 5)
            self._update_workers()
        cores = sum(each.budget.cores for each in self._workers.values())
        self._log.emit(Note(f"compiling on Dask: workers {len(self._workers)}, cores {cores}"))

    def refresh(self) -> None:
        if time.monotonic() - self._refreshed >= REFRESH_S:
            self._update_workers()

    def close(self) -> None:
        self._client.close()

    def _update_workers(self) -> None:
        try:
            present = set(self._client.nthreads())
        except Exception as error:  # Dask has no root for its errors
            raise BuildError(
                f"the Dask scheduler at {self._address} was lost: {error}",
                hint=f"start it again and run the same command; {KEPT}",
            ) from error
        self._refreshed = time.monotonic()
        for address, known in list(self._workers.items()):
            if known.lost or address not in present:
                self._workers.pop(address).lost = True
        self._asked = {key: future for key, future in self._asked.items() if key in present}
        for address in sorted(present - {*self._asked, *self._workers, *self._refused}):
            asking = (register_worker, self._demand, self._packed)
            self._asked[address] = _submit(self._client, address, *asking)
        for address in [address for address, future in self._asked.items() if future.done()]:
            self._handle_answer(address, self._asked.pop(address))
        if self._workers:
            self._last_had_worker = self._refreshed
        elif self._refreshed - self._last_had_worker > PATIENCE_S:
            raise BuildError(
                f"{self._address} has had no free worker for {PATIENCE_S} s",
                hint=f"start one with `dask worker {self._address}`, and run again; {KEPT}",
            )

    def _handle_answer(self, address: str, future: "Future[Any]") -> None:
        try:
            answer = _result(self._client, future)
        except Exception as error:
            answer = WorkerRefusal(address, f"it could not run gfxsmith ({error!r})")
        name = f"worker {answer.name}" + ("" if answer.name == address else f" ({address})")
        if isinstance(answer, WorkerOffer):
            self._workers[address] = _Worker(self._client, address, name, answer)
            self._log.write(f"{name} offers {answer.budget}")
        else:
            self._refused[address] = f"{name} is refused: {answer.reason}"
            self._log.emit(WarningEvent(self._refused[address]))


@dataclass(eq=False)
class _Worker:
    client: Client
    address: str
    name: str
    offer: WorkerOffer
    lost: bool = False

    @property
    def budget(self) -> ResourceBudget:
        return self.offer.budget

    def start(self, batch: Batch) -> "_RemoteTask":
        arguments = (batch.order(), batch.command.tree_digests, self.offer)
        future = _submit(self.client, self.address, compile_on_worker, *arguments)
        return _RemoteTask(self, future)


@dataclass(frozen=True, slots=True)
class _RemoteTask:
    node: _Worker
    future: "Future[Any]"

    def load(self) -> None:
        return None

    def poll(self) -> CompileResult | None:
        if self.node.lost:
            return CompileResult(CompileStatus.LOST, "")
        if not self.future.done():
            return None
        try:
            outcome: CompileResult = _result(self.node.client, self.future)
        except Exception as error:
            self.node.lost = True  # if it is still there, it is checked and sent the trees again
            return CompileResult(CompileStatus.LOST, f"{error!r}\n")
        return outcome

    def close(self) -> None:
        with suppress(Exception):
            self.future.release()


def _connect(address: str) -> Client:
    """Timeouts and TLS certificates come from Dask's own settings."""
    try:
        return Client(address, set_as_default=False, name="gfxsmith")
    except (ValueError, TypeError) as error:
        raise UsageError(
            f"cannot use {address!r} as a Dask scheduler: {error}",
            hint="write tcp://HOST:PORT, or tls://HOST:PORT with Dask's distributed.comm.tls set",
        ) from error
    except (OSError, RuntimeError) as error:
        raise BuildError(
            f"cannot reach the Dask scheduler at {address}: {error}",
            hint="check the address, that it runs, and Dask's TLS settings on both sides",
        ) from error


def _submit(
    client: Client, address: str, function: Callable[..., object], *arguments: object
) -> "Future[Any]":
    future: Future[Any] = client.submit(function, *arguments, workers=[address], pure=False)
    return future


def _result(client: Client, future: "Future[Any]") -> Any:
    """`Future.result` waits for ever if the pinned worker dies before it hands the result over."""
    return client.sync(
        lambda: client.gather(future, asynchronous=True), callback_timeout=TRANSFER_S
    )
