"""A worker's place in one job: its connections to the others, and the signal to stop.

The connections are Dask's, to the port on which a worker listens anyway and with its security
settings. They live on the worker's event loop, and the job's thread waits for that.
"""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from typing import Any, TypeVar

from distributed import Worker
from distributed.comm import Comm, connect
from distributed.core import Status

from gpuboost.backends.peers import StoppedError

Result = TypeVar("Result")

OPERATION = "gpuboost"
GLANCE_SECONDS = 0.1
_KNOCK_SECONDS = 0.01
_seats: dict[tuple[str, int], "Seat"] = {}


class CutOffError(StoppedError, ConnectionError):
    """Only a consequence: the job has ended elsewhere, and the client is learning why."""


async def handle(comm: Comm, job: str, rank: int, service: str, **arguments: Any) -> Any:
    """The handler of `OPERATION`. It answers None while the worker is not in that job."""
    seat = _seats.get((job, rank))
    if seat is None or service not in seat.services:
        return None
    return await seat.services[service](comm, **arguments)


class Seat:
    def __init__(self, worker: Worker, job: str, rank: int, addresses: Sequence[str]) -> None:
        self.worker, self.job, self.rank, self.addresses = worker, job, rank, addresses
        self.services: dict[str, Callable[..., Awaitable[Any]]] = {"link": self._accept}
        self.on_stop: list[Callable[[], None]] = []
        """Called from another thread, to end waits that the event loop cannot."""
        self.checks: list[Callable[[], None]] = []
        """They raise if the job's numbers can no longer be trusted."""
        self._loop = worker.loop.asyncio_loop
        self._links: dict[int, Comm] = {}
        self._arrived: defaultdict[int, asyncio.Event] = defaultdict(asyncio.Event)
        self._closed = asyncio.Event()
        self._waited_for: Future[Any] = Future()
        self._is_stopped = False

    @contextmanager
    def taken(self, is_abandoned: Callable[[], bool]) -> Iterator[None]:
        is_over = threading.Event()

        def watch() -> None:
            while not is_over.wait(GLANCE_SECONDS):
                if is_abandoned():
                    return self._stop()
            return None

        watcher = threading.Thread(target=watch, name="gpuboost-watcher", daemon=True)
        watcher.start()
        _seats[self.job, self.rank] = self
        try:
            yield
            self.run(self._flush())
        finally:
            del _seats[self.job, self.rank]
            is_over.set()
            watcher.join()
            self.worker.loop.add_callback(self._close)

    def check(self) -> None:
        if self._is_stopped:
            raise CutOffError("The client ended the job.")
        for check in self.checks:
            check()

    def run(self, work: Coroutine[Any, Any, Result]) -> Result:
        self._waited_for = outcome = asyncio.run_coroutine_threadsafe(work, self._loop)
        if self._is_stopped:
            outcome.cancel()
        try:
            return outcome.result()
        except CancelledError:
            raise CutOffError("The client ended the job.") from None
        except OSError as error:
            raise CutOffError(f"A connection between the workers broke: {error}") from None

    async def link(self, other: int) -> Comm:
        """Made at its first use, by the higher rank."""
        if other not in self._links:
            await (self._dial(other) if other < self.rank else self._arrived[other].wait())
        return self._links[other]

    async def _dial(self, other: int) -> None:
        comm = await connect(self.addresses[other], **self.worker.connection_args)
        self._links[other] = comm
        knock = {"op": OPERATION, "job": self.job, "rank": other, "service": "link"}
        while True:
            await comm.write(knock | {"caller": self.rank})
            if (answer := await comm.read()) is True:
                return
            if answer is not None:  # such as from a worker that blocks the handler
                raise RuntimeError(f"{self.addresses[other]} refused: {answer['exception_text']}")
            await asyncio.sleep(_KNOCK_SECONDS)

    async def _accept(self, comm: Comm, caller: int) -> Status:
        await comm.write(True)
        self._links[caller] = comm
        self._arrived[caller].set()
        await self._closed.wait()  # or the worker would read the next message itself
        return Status.dont_reply

    def _stop(self) -> None:
        self._is_stopped = True
        self._waited_for.cancel()
        for stop in self.on_stop:
            stop()

    async def _flush(self) -> None:
        for comm in self._links.values():
            await comm.close()

    def _close(self) -> None:
        for comm in self._links.values():
            comm.abort()
        self._closed.set()
        self.services.clear()
