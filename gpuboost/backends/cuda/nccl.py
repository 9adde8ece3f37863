"""Sums arrays across cards with NCCL, and gets out of a sum that a dead worker will never join."""

import random
import threading
from contextlib import ExitStack
from typing import Any

import numpy as np

from gpuboost.backends.cuda import runtime
from gpuboost.backends.peers import Item, Peers, StoppedError

_WATCH_SECONDS = 1.0
_TURN_SECONDS = 0.2
_ABORT_SECONDS = 10.0
_cards_in_use: dict[int, threading.Lock] = {}


class NcclPeers:
    """`Peers` for a fit on `card`. What is on the host goes through `host`.

    Enclose the fit in `with`, which is collective. A thread of its own makes the communicator,
    watches it and ends it, since CuPy's calls for that can block for good once a worker is dead.
    """

    def __init__(self, host: Peers, card: int) -> None:
        self.rank, self.size, self._host, self._card = host.rank, host.size, host, card
        self._nccl = runtime.import_nccl()
        self._communicator: Any = None
        self._failure: Exception | None = None
        self._calling = threading.Lock()
        self._may_start, self._must_end = threading.Event(), threading.Event()
        self._exits = ExitStack()

    def __enter__(self) -> "NcclPeers":
        self._refuse_shared_cards()
        with ExitStack() as exits:
            exits.callback(self._take_turn().release)
            unique_id = self.gather(self._nccl.get_unique_id() if self.rank == 0 else None)[0]
            keeper = threading.Thread(target=self._keep, args=(unique_id,), daemon=True)
            keeper.start()
            exits.callback(keeper.join, _ABORT_SECONDS)
            exits.callback(self._must_end.set)
            self._may_start.wait()
            self.check()
            self._exits = exits.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._exits:
            if error is None:
                self.check()
            else:
                self.abort()

    def sum(self, array: Any) -> None:
        self.check()
        if isinstance(array, np.ndarray):
            return self._host.sum(array)
        if array.dtype.kind not in "iu" or not array.flags.c_contiguous:
            raise TypeError(f"Only contiguous integers can be summed, not these of {array.dtype}.")
        if not array.size:
            return None
        kind = getattr(self._nccl, f"NCCL_{array.dtype.name.upper()}")
        stream, start = runtime.import_cupy().cuda.get_current_stream().ptr, array.data.ptr
        with self._calling:
            self.check()
            try:
                self._communicator.allReduce(
                    start, start, array.size, kind, self._nccl.NCCL_SUM, stream
                )
            except self._nccl.NcclError as error:  # often only the echo of another worker's fault
                self.abort(error.with_traceback(None))  # whose frames hold the fit's arrays
        return self.check()

    def gather(self, item: Item) -> list[Item]:
        self.check()
        return self._host.gather(item)

    def abort(self, cause: Exception | None = None) -> None:
        """From any thread, and without blocking: ends the fit's waits for the card, and makes its
        next call here raise. `host` must be stopped as well."""
        self._failure = self._failure or cause or RuntimeError("Another worker has failed.")
        self._must_end.set()
        self._may_start.set()

    def check(self) -> None:
        """An aborted sum leaves wrong numbers behind. So call it before keeping a result."""
        if self._failure is not None:
            message = f"The sums between GPUs were stopped. {self._failure}"
            raise StoppedError(message) from self._failure

    def _refuse_shared_cards(self) -> None:
        properties = runtime.import_cupy().cuda.runtime.getDeviceProperties(self._card)
        # CuPy cuts the UUID off at a zero byte.
        cards = self.gather((properties["uuid"], properties["pciBusID"]))
        for rank, card in enumerate(cards):
            if (first := cards.index(card)) < rank:
                raise ValueError(
                    f"Workers {first} and {rank} have the same GPU, and NCCL needs one for each. "
                    "Start them with dask-cuda, or give each its own CUDA_VISIBLE_DEVICES."
                )

    def _take_turn(self) -> threading.Lock:
        """Two communicators on a card can deadlock, so a fit waits until it has all its cards."""
        card = _cards_in_use.setdefault(self._card, threading.Lock())
        while True:
            with ExitStack() as attempt:
                if is_free := card.acquire(blocking=False):
                    attempt.callback(card.release)
                if all(self.gather(is_free)):
                    attempt.pop_all()
                    return card
            self._must_end.wait(random.SystemRandom().uniform(0, _TURN_SECONDS))

    def _keep(self, unique_id: Any) -> None:
        try:
            with runtime.using_card(self._card):
                self._communicator = self._nccl.NcclCommunicator(self.size, unique_id, self.rank)
                self._may_start.set()
                self._watch()
                self._end()
        except Exception as error:
            self.abort(error)

    def _watch(self) -> None:
        """A broken link leaves NCCL's kernel spinning, and only this call tells of it."""
        try:
            while not self._must_end.wait(_WATCH_SECONDS):
                self._communicator.check_async_error()
        except self._nccl.NcclError as error:
            self.abort(error)

    def _end(self) -> None:
        if self._failure is None:
            self._communicator.destroy()
            return
        # A call under way gets time to return. One that does not is stuck, and only this frees it.
        if self._calling.acquire(timeout=_WATCH_SECONDS):
            self._calling.release()
        self._communicator.abort()
