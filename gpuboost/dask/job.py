"""Runs a function on several workers at once, and ends it everywhere at the first fault.

Each worker gets one task, which is pinned to it. A task leaves the worker's thread pool, so that
waiting for the others blocks no other job. It stops once the scheduler has cancelled it, which
covers a fault elsewhere, Ctrl-C and a client that has gone.
"""

import asyncio
import time
import uuid
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from concurrent import futures
from typing import Any, Self, TypeVar

from dask.utils import format_bytes
from distributed import Client, Future, Worker, get_client, get_worker, secede
from distributed.core import Status

import gpuboost
from gpuboost.dask.seat import GLANCE_SECONDS, OPERATION, CutOffError, Seat, handle

Result = TypeVar("Result")

_CENSUS_SECONDS = 0.5
# A worker may pause for a moment while it spills to disk.
_PAUSE_SECONDS = 5.0
# How long a broken connection goes unreported, so that its cause reaches the client first.
_CAUSE_SECONDS = 10.0


class WorkerLostError(RuntimeError):
    """A worker left the cluster in the middle of a fit."""


class Job:
    """A context on the client. Leaving it releases, and so cancels, all that it submitted."""

    def __init__(self, workers: Iterable[Any] | None = None) -> None:
        self.client, self.name = current_client(), f"gpuboost-{uuid.uuid4().hex}"
        known = self.client.scheduler_info(n_workers=-1)["workers"]
        self._census = {address: known[address] for address in _chosen(known, workers)}
        self.addresses = list(self._census)
        self.has_all_workers = len(self._census) == len(known)
        self._identities: dict[str, str] = {}
        self._held: list[Future] = []
        self._started: list[futures.Future] = []
        self._gathers: list[futures.Future] = []
        self._alarms: list[futures.Future] = []

    def __enter__(self) -> Self:
        self._alarms.append(self.start(self._watch_workers()))
        return self

    def __exit__(self, *_: object) -> None:
        for own in self._started:
            own.cancel()
        self.release_all_but([])
        futures.wait(self._gathers, _CENSUS_SECONDS)

    def enrol(self) -> None:
        answers = self.ask_each(_enrol)
        others = {at: version for at, (version, _) in answers.items()}
        others = {at: own for at, own in others.items() if own != gpuboost.__version__}
        if others:
            found = ", ".join(f"{address} has {version}" for address, version in others.items())
            raise RuntimeError(
                f"The client has gpuboost {gpuboost.__version__}, but {found}. "
                "Install one version everywhere."
            )
        self._identities = {address: identity for address, (_, identity) in answers.items()}

    def ask_each(self, question: Callable[..., Result], *arguments: Any) -> dict[str, Result]:
        """It runs on the workers' event loops, so it needs no free thread."""

        async def ask() -> Any:
            return await self.client.run(question, *arguments, workers=self.addresses)

        return self.wait(self.start(ask()))

    def hold(self, computed: Iterable[Future]) -> None:
        self._held += computed

    def release_all_but(self, kept: Iterable[Future]) -> None:
        released, self._held = self._held, list(kept)
        kept_ids = set(map(id, self._held))
        for future in released:
            if id(future) not in kept_ids:
                future.release()

    def submit(self, function: Callable, *arguments: Any, on: str | None = None) -> Future:
        """Without `on`, it runs where its arguments are."""
        key = f"gpuboost-{function.__name__.strip('_')}-{uuid.uuid4().hex}"
        future = self.client.submit(function, *arguments, key=key, workers=on, retries=0)
        self._held.append(future)
        return future

    def fetch(self, computed: Any) -> Any:
        return self.wait(self._gather(computed))

    def launch(self, work: Callable, arguments: Mapping[str, Sequence[Any]]) -> futures.Future:
        """`work(seat, *arguments)` on each of those workers. The outcome is the first one's."""
        self.addresses = list(arguments)
        members = {address: self._identities[address] for address in arguments}
        tasks = [
            self.submit(_run, _Role(self.name, rank, members, work), *own, on=address)
            for rank, (address, own) in enumerate(arguments.items())
        ]
        self._alarms.append(self._gather(tasks))
        return self._gather(tasks[0])

    def call_first(self, service: str, **arguments: Any) -> futures.Future:
        """Through the scheduler, since a client may not be able to reach the workers."""
        message = {"op": OPERATION, "job": self.name, "rank": 0, "service": service, **arguments}
        first = self.addresses[0]

        async def call() -> Any:
            self._require_client()
            try:
                replies = await self.client.scheduler.broadcast(msg=message, workers=[first])
            except OSError:
                await asyncio.sleep(_CAUSE_SECONDS)
                raise
            return replies[first]

        return self.start(call())

    def start(self, work: Coroutine[Any, Any, Result]) -> "futures.Future[Result]":
        started = asyncio.run_coroutine_threadsafe(work, self.client.loop.asyncio_loop)
        self._started = [*(own for own in self._started if not own.done()), started]
        return started

    def wait(self, *wanted: futures.Future) -> Any:
        """For the first to be done. Raises the job's first fault instead, if there is one."""
        while True:
            self._require_client()
            for alarm in [own for own in self._alarms if own.done()]:
                alarm.result()
                self._alarms.remove(alarm)
            for own in wanted:
                if own.done():
                    return own.result()
            futures.wait([*wanted, *self._alarms], _CENSUS_SECONDS, futures.FIRST_COMPLETED)

    def _gather(self, computed: Any) -> futures.Future:
        """It ends when they are released. Cancelled, Dask would log errors of its own."""
        loop = self.client.loop.asyncio_loop
        self._gathers.append(asyncio.run_coroutine_threadsafe(self._gathered(computed), loop))
        return self._gathers[-1]

    async def _gathered(self, computed: Any) -> Any:
        try:
            return await self.client.gather(computed, asynchronous=True)
        except futures.CancelledError as error:
            await self._count_workers()
            raise RuntimeError(f"The cluster cancelled the work: {error}") from None
        except Exception:
            await self._count_workers()  # an error may follow from another worker's death
            raise

    async def _watch_workers(self) -> None:
        paused_since: dict[str, float] = {}
        while True:
            await asyncio.sleep(_CENSUS_SECONDS)
            await self._count_workers()
            now = time.monotonic()
            paused = [at for at in self.addresses if self._census[at]["status"] == "paused"]
            paused_since = {address: paused_since.get(address, now) for address in paused}
            for address, since in paused_since.items():
                if now - since >= _PAUSE_SECONDS:
                    raise MemoryError(
                        f"Dask paused the worker {address}, as it does when memory runs out. "
                        f"{self._memory_of(address)}"
                    )

    def _require_client(self) -> None:
        if self.client.status != "running":
            raise ConnectionError("The client was closed, or has lost its scheduler.") from None

    async def _count_workers(self) -> None:
        self._require_client()
        present = (await self.client.scheduler.identity(n_workers=-1))["workers"]
        for address in self.addresses:
            if address not in present:
                raise WorkerLostError(
                    f"The worker {address} left the cluster: it crashed, was stopped, or was "
                    f"killed for its memory. {self._memory_of(address)}"
                ) from None
            self._census[address] = present[address]

    def _memory_of(self, address: str) -> str:
        seen = self._census[address]
        limit = f" of {format_bytes(seen['memory_limit'])}" if seen["memory_limit"] else ""
        return f"It was last seen to use {format_bytes(seen['metrics']['memory'])}{limit}."


def current_client() -> Client:
    try:
        client = get_client()
    except ValueError:
        raise RuntimeError("There is no Dask client. Create a distributed.Client first.") from None
    if client.asynchronous:
        raise RuntimeError("gpuboost needs a Dask client that is not asynchronous.")
    return client


def _chosen(known: dict[str, dict], workers: Iterable[Any] | None) -> list[str]:
    by_name = {own["name"]: address for address, own in known.items()}
    wanted = known if workers is None else [workers] if isinstance(workers, str) else workers
    chosen = {by_name.get(own, own) for own in wanted}
    if unknown := chosen - known.keys():
        raise ValueError(f"workers has {unknown.pop()!r}, which is not in the cluster.")
    if not chosen:
        raise RuntimeError("There is no worker to train on. See Client.wait_for_workers.")
    return sorted(chosen)


def _enrol(dask_worker: Worker) -> tuple[str, str]:
    dask_worker.handlers[OPERATION] = handle
    return gpuboost.__version__, dask_worker.id


class _Role:
    """No tuple or dataclass, which Dask would search for futures."""

    def __init__(self, job: str, rank: int, members: dict[str, str], work: Callable) -> None:
        self.job, self.rank, self.members, self.work = job, rank, members, work


def _run(role: _Role, *arguments: Any) -> Any:
    worker = get_worker()
    if worker.id != [*role.members.values()][role.rank]:  # Dask would run the task again
        raise WorkerLostError(f"The worker {worker.address} was restarted.")
    task = worker.state.tasks[worker.get_current_task()]

    def is_abandoned() -> bool:
        is_open = worker.status in (Status.running, Status.paused, Status.closing_gracefully)
        return not is_open or task.state not in ("executing", "long-running")

    secede()
    seat = Seat(worker, role.job, role.rank, list(role.members))
    try:
        with seat.taken(is_abandoned):
            return role.work(seat, *arguments)
    except CutOffError:
        deadline = time.monotonic() + _CAUSE_SECONDS
        while not is_abandoned():
            if time.monotonic() > deadline:
                raise
            time.sleep(GLANCE_SECONDS)
        return None
    except Exception as error:
        error.add_note(f"Raised on the worker {worker.address}.")
        raise
