"""`cupy.cuda.nccl`, between threads or processes of one machine.

The unique id names a temporary folder, in which each rank leaves a file for each call. As with
NCCL, a call waits on its stream for a rank that is dead, until the communicator is aborted.
"""

import operator
import os
import pickle
import shutil
import tempfile
import threading
import time
import uuid
from collections import deque
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from .counters import Collective
from .errors import EmulatorError
from .machine import LOCK, Work, current, locked, pause
from .memory import pointer_at
from .spans import Span

available = True
_TYPES = ("int8", "uint8", "int32", "uint32", "int64", "uint64")
CONSTANTS = {"NCCL_SUM": 0, **{f"NCCL_{name.upper()}": code for code, name in enumerate(_TYPES)}}
INVALID_USAGE = 5
_ID_BYTES = 128
_PATIENCE = 120  # seconds; another rank may be compiling
_PUSH_SECONDS = 0.02


class NcclError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"NCCL error {status}")
        self.status = status

    def __reduce__(self):
        return type(self), (self.status,)


def get_unique_id():
    unique_id = uuid.uuid4().bytes.ljust(_ID_BYTES, b"\0")
    _folder_of(unique_id).mkdir(mode=0o700)
    return unique_id


def _folder_of(unique_id):
    if not isinstance(unique_id, bytes) or len(unique_id) != _ID_BYTES:
        raise TypeError("commId must come from get_unique_id")
    return Path(tempfile.gettempdir(), f"emulated-nccl-{unique_id[:16].hex()}")


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        if not 0 <= rank < ndev:
            raise EmulatorError(f"there is no rank {rank} among {ndev}")
        self._size, self._rank, self._folder = ndev, rank, _folder_of(commId)
        self._card = current().activate()
        self._call_count = 0
        self._unsent = deque()  # of the call's number, its queue and its position there
        self._last_call = None
        self._has_ended = False
        self._fault = None
        self._post("start", self._card.uuid)
        cards = {}
        has_everyone = self._waiter("start", cards)
        while not has_everyone():
            pause()
        if len(set(self._complete(cards))) < ndev:
            raise NcclError(INVALID_USAGE)
        threading.Thread(target=self._push, daemon=True).start()

    @locked
    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        self._require_open()
        current().activate().require_own(self._card, "the communicator")
        if op != CONSTANTS["NCCL_SUM"] or datatype not in range(len(_TYPES)):
            raise EmulatorError("only sums of integers have the same bits in every order")
        queue = self._card.queue_at(stream)
        if stream and queue.handle != stream:
            raise EmulatorError(f"device {self._card.id} has no stream {stream}")
        # NCCL allows it, but then neither destroy nor abort returns while the graph is alive.
        queue.refuse_in_capture("allReduce")
        dtype = np.dtype(_TYPES[datatype])
        source, target = (self._span(own, count, dtype) for own in (sendbuf, recvbuf))
        call, self._call_count = self._call_count, self._call_count + 1
        self._card.machine.counters.collectives.append(
            Collective(self._card.id, source.host.nbytes)
        )
        if self._last_call and self._last_call[0] is not queue:
            queue.wait_for(*self._last_call)
        queue.submit(Work(partial(self._send, call, source), (source.allocation,)))
        self._unsent.append((call, queue, queue.submitted))
        parts = {}
        receive = partial(self._receive, call, parts, target)
        queue.submit(Work(receive, (target.allocation,), is_ready=self._waiter(call, parts)))
        self._last_call = queue, queue.submitted

    @locked
    def check_async_error(self):
        self._require_open()

    @locked
    def destroy(self):
        if self._has_ended:
            return
        self._require_open()
        if self._last_call:
            queue, position = self._last_call
            queue.run_until(position)
        self._has_ended = True
        self._post("end", None)
        if all(self._path("end", rank).exists() for rank in range(self._size)):
            shutil.rmtree(self._folder, ignore_errors=True)

    @locked
    def abort(self):
        self._has_ended = True
        shutil.rmtree(self._folder, ignore_errors=True)

    def _require_open(self):
        if self._fault:
            raise self._fault
        if self._has_ended:
            raise EmulatorError("the communicator was used after its end")

    def _span(self, address, count, dtype):
        pointer = pointer_at(operator.index(address))
        if pointer is None:
            raise EmulatorError("allReduce got an address that is in no device array")
        allocation = pointer.mem._allocation
        self._card.require_own(allocation.card, "the array")
        start, length = address - allocation.begin, operator.index(count) * dtype.itemsize
        if length <= 0 or address + length > allocation.end or address % dtype.itemsize:
            raise EmulatorError(f"{count} elements of {dtype} do not fit the array of allReduce")
        return Span(allocation, allocation.bytes[start : start + length].view(dtype))

    def _send(self, call, source):
        if source.has_unwritten():
            raise EmulatorError("allReduce reads memory that was never written")
        self._post(call, source.host)

    def _receive(self, call, parts, target):
        if self._has_ended:
            return  # it was aborted, and the array keeps this rank's numbers
        parts = self._complete(parts)
        shapes = [f"{part.size} of {part.dtype}" for part in parts]
        if len(set(shapes)) > 1:
            raise EmulatorError(f"in call {call} of allReduce, the ranks have {shapes}")
        target.store(np.sum(parts, axis=0, dtype=target.host.dtype))
        # Every rank has sent this call, so it has read the one before.
        self._path(call - 1, self._rank).unlink(missing_ok=True)

    def _waiter(self, call, parts):
        """A function that reads what has come into `parts`, and tells whether the wait is over."""
        deadline = None

        def is_ready():
            nonlocal deadline
            deadline = deadline or time.monotonic() + _PATIENCE
            for rank in set(range(self._size)) - parts.keys():
                has_left = self._path("end", rank).exists()  # first, as it is written last
                try:
                    parts[rank] = pickle.loads(self._path(call, rank).read_bytes())
                except FileNotFoundError:
                    if has_left or time.monotonic() > deadline:
                        self._fault = EmulatorError(f"rank {rank} never made call {call} of NCCL")
                    break
            return len(parts) == self._size or self._has_ended or self._fault is not None

        return is_ready

    def _push(self):
        """A real card goes on while its host waits for something else, such as another host. So
        a call that another rank has reached is run here, if nothing else has waited for it."""
        while not self._has_ended and not self._fault:
            time.sleep(_PUSH_SECONDS)
            with LOCK:
                for call, queue, position in list(self._unsent):
                    if not queue.has_run(position):
                        if not any(self._path(call, own).exists() for own in range(self._size)):
                            break
                        try:
                            queue.run_until(position)
                        except EmulatorError as fault:
                            self._fault = fault
                    self._unsent.popleft()

    def _path(self, call, rank):
        return self._folder / f"{call}-{rank}"

    def _post(self, call, item):
        with suppress(FileNotFoundError):  # a rank has aborted
            draft = self._path("draft", self._rank)
            draft.write_bytes(pickle.dumps(item))
            os.replace(draft, self._path(call, self._rank))

    def _complete(self, parts):
        if self._fault:
            raise self._fault
        return [parts[rank] for rank in range(self._size)]
