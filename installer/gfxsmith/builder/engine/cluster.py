"""The workers of a Dask scheduler, as a pool.

Each batch is pinned to a worker that was checked, so Dask carries the work and does not place it:
it knows nothing of a compiler's memory, or of which workers have the right toolchain.
"""

# Most of Dask has no annotations.
# mypy: allow-untyped-calls

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from distributed import Client, Future

from gfxsmith.builder.engine import worker
from gfxsmith.builder.engine.budget import Budget
from gfxsmith.builder.engine.compiler import End, Outcome
from gfxsmith.builder.engine.journal import KEPT, Journal
from gfxsmith.builder.engine.work import Batch
from gfxsmith.errors import BuildError, TimeLimitReached, UsageError
from gfxsmith.events import Caution, Note
from gfxsmith.model.job import BuildJob

REFRESH_S = 0.5
PATIENCE_S = 300  # with no worker to compile on
STRAGGLER_S = 10  # for the other workers to answer, once one has
TRANSFER_S = 120


class Cluster:
    def __init__(self, address: str, groups: Sequence[Batch], job: BuildJob, journal: Journal):
        commands = [group.command for group in groups]
        trees = {
            command.tree_digests[name]: path
            for command in commands
            for name, path in command.group.trees.items()
        }
        self._packed = {digest: worker.pack(path) for digest, path in trees.items()}
        only_host = all(command.group.compiler == "c++" for command in commands)
        toolchain = None if only_host else job.toolchain
        self._demand = worker.Demand(worker.PROTOCOL, job.host_identity, toolchain)
        self._address = address
        self._journal = journal
        self._asked: dict[str, Future[Any]] = {}
        self._workers: dict[str, _Worker] = {}
        self._refused: dict[str, str] = {}
        self._refreshed, self._staffed = 0.0, time.monotonic()
        self._client = _connect(address)

    def nodes(self) -> Sequence["_Worker"]:
        return list(self._workers.values())

    def wait_for_workers(self, deadline: float | None) -> None:
        self._look()
        if not self._asked:
            self._journal.emit(Note(f"waiting for a worker to join {self._address}"))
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
                    f"the time limit passed while waiting for workers at {self._address}",
                    hint="start a worker, and run the same command again",
                )
            time.sleep(REFRESH_S / 5)
            self._look()
        cores = sum(each.budget.cores for each in self._workers.values())
        self._journal.emit(Note(f"compiling on Dask: workers {len(self._workers)}, cores {cores}"))

    def refresh(self) -> None:
        if time.monotonic() - self._refreshed >= REFRESH_S:
            self._look()

    def close(self) -> None:
        self._client.close()

    def _look(self) -> None:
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
            asking = (worker.enlist, self._demand, self._packed)
            self._asked[address] = _submit(self._client, address, *asking)
        for address in [address for address, future in self._asked.items() if future.done()]:
            self._hear(address, self._asked.pop(address))
        if self._workers:
            self._staffed = self._refreshed
        elif self._refreshed - self._staffed > PATIENCE_S:
            raise BuildError(
                f"{self._address} has had no free worker for {PATIENCE_S} s",
                hint=f"start one with `dask worker {self._address}`, and run again; {KEPT}",
            )

    def _hear(self, address: str, future: "Future[Any]") -> None:
        try:
            answer = _result(self._client, future)
        except Exception as error:
            answer = worker.Refusal(address, f"it could not run gfxsmith ({error!r})")
        name = f"worker {answer.name}" + ("" if answer.name == address else f" ({address})")
        if isinstance(answer, worker.Offer):
            self._workers[address] = _Worker(self._client, address, name, answer)
            self._journal.write(f"{name} offers {answer.budget}")
        else:
            self._refused[address] = f"{name} is refused: {answer.reason}"
            self._journal.emit(Caution(self._refused[address]))


@dataclass(eq=False)
class _Worker:
    client: Client
    address: str
    name: str
    offer: worker.Offer
    lost: bool = False

    @property
    def budget(self) -> Budget:
        return self.offer.budget

    def start(self, batch: Batch) -> "_RemoteTask":
        arguments = (batch.order(), batch.command.tree_digests, self.offer)
        future = _submit(self.client, self.address, worker.compile_order, *arguments)
        return _RemoteTask(self, future)


@dataclass(frozen=True, slots=True)
class _RemoteTask:
    node: _Worker
    future: "Future[Any]"

    def load(self) -> None:
        return None

    def poll(self) -> Outcome | None:
        if self.node.lost:
            return Outcome(End.LOST, "")
        if not self.future.done():
            return None
        try:
            outcome: Outcome = _result(self.node.client, self.future)
        except Exception as error:
            self.node.lost = True  # if it is still there, it is checked and stocked anew
            return Outcome(End.LOST, f"{error!r}\n")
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
