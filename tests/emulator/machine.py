"""The state behind the stand-in: cards, their queues of pending work, and each thread's choices."""

import functools
import random
import threading
import uuid
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from .counters import Counters
from .errors import INVALID_DEVICE, NO_DEVICE, CUDARuntimeError, EmulatorError

KIB = 1 << 10
GIB = 1 << 30
# CUDA's launch queue is finite too. The limit bounds the memory that pending work keeps alive.
MAX_PENDING = 1024

# One lock for everything: the native runtime has a single set of fibers.
LOCK = threading.RLock()
_POLL_SECONDS = 0.001


def pause():
    """Let other threads have the lock for a moment, however many times this one holds it."""
    with LOCK:
        threading.Condition(LOCK).wait(_POLL_SECONDS)


def locked(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        with LOCK:
            return function(*args, **kwargs)

    return wrapper


@dataclass(frozen=True)
class Profile:
    name: str
    compute_capability: tuple
    multiprocessors: int
    threads_per_multiprocessor: int
    shared_bytes_per_block: int
    shared_bytes_per_multiprocessor: int
    memory_bytes: int
    memory_clock_khz: int
    memory_bus_bits: int


PROFILES = {
    "t4": Profile("Emulated T4", (7, 5), 40, 1024, 64 * KIB, 64 * KIB, 16 * GIB, 5_001_000, 256),
    "h100": Profile(
        "Emulated H100", (9, 0), 132, 2048, 227 * KIB, 228 * KIB, 80 * GIB, 2_619_000, 5120
    ),
}


class Work(NamedTuple):
    run: Callable[[], None]
    allocations: tuple = ()
    kernel_name: str | None = None
    is_ready: Callable[[], bool] | None = None
    """For work that waits for other cards."""


class Queue:
    """The work of one stream. Nothing runs until something waits for it."""

    def __init__(self, card, non_blocking=False):
        self.card = card
        self.non_blocking = non_blocking
        self.pending = deque()
        self.submitted = 0
        self.captured = None
        # In DLPack and the array interface, 1 is the null stream and 2 is reserved.
        self.handle = 2 + len(card.queues) if card.queues else 1
        card.queues.append(self)

    def submit(self, work):
        if self.captured is not None:
            self.captured.append(work)
            return
        for other in self._implicitly_ordered():
            self.wait_for(other, other.submitted)
        if work.kernel_name:
            self.card.machine.counters.launches[work.kernel_name] += 1
        self._append(work)
        self.run_until(self.submitted - MAX_PENDING)

    def wait_for(self, other, position):
        """Hold later work back until `other` has run its first `position` items."""
        if not other.has_run(position):
            self._append(Work(lambda: other.run_until(position)))

    def has_run(self, position):
        return self.submitted - len(self.pending) >= position

    def run_until(self, position):
        while self.pending and not self.has_run(position):
            if self.pending[0].is_ready and not self.pending[0].is_ready():
                pause()
                continue
            work = self.pending.popleft()
            try:
                if any(allocation.reused for allocation in work.allocations):
                    raise EmulatorError(
                        f"{work.kernel_name or 'an array operation'} uses memory that was freed "
                        "and handed out again on another stream"
                    )
                work.run()
            except BaseException:
                # What follows would only report the consequences of this fault.
                self.card.machine.discard_pending()
                raise

    def synchronize(self, cause):
        self.refuse_in_capture(cause)
        self.card.count_synchronisation(cause)
        for queue in (self, *self._implicitly_ordered()):
            queue.run_until(queue.submitted)

    def refuse_in_capture(self, action):
        if self.captured is not None:
            raise EmulatorError(f"{action} is not allowed during graph capture")

    def _append(self, work):
        self.pending.append(work)
        self.submitted += 1

    def _implicitly_ordered(self):
        """CUDA orders the null stream with every stream that is not non-blocking."""
        if self.non_blocking:
            return []
        if self is not self.card.null_queue:
            return [self.card.null_queue]
        others = [queue for queue in self.card.queues[1:] if not queue.non_blocking]
        for queue in others:
            queue.refuse_in_capture("using the null stream")
        return others


class Card:
    def __init__(self, machine, device_id, memory_bytes):
        self.machine = machine
        self.id = device_id
        self.uuid = uuid.uuid4().bytes
        self.memory_bytes = memory_bytes
        self.held_bytes = 0
        self.peak_bytes = 0
        self.synchronisations = 0
        self.has_context = False
        self.queues = []
        self.null_queue = Queue(self)

    def queue_at(self, handle):
        return next((queue for queue in self.queues if queue.handle == handle), self.null_queue)

    def finish(self):
        for queue in self.queues:
            queue.run_until(queue.submitted)

    def count_synchronisation(self, cause):
        self.synchronisations += 1
        self.machine.counters.synchronisation_causes[cause] += 1

    def synchronize(self, cause):
        self.count_synchronisation(cause)
        self.finish()

    def require_own(self, card, what):
        if card.machine is not self.machine:
            raise EmulatorError(f"{what} belongs to another emulate() block")
        if card is not self:
            raise EmulatorError(f"{what} is on device {card.id}, and is used on device {self.id}")


class ThreadState(threading.local):
    def __init__(self):
        self.device_id = 0
        self.has_context = False
        self.allocator = None
        self.streams = {}
        self.outer_streams = []
        self.outer_devices = []


class Machine:
    """What `emulate` yields."""

    def __init__(self, profile, check, seed, devices, memory_bytes):
        if profile not in PROFILES:
            raise ValueError(f"profile must be one of {sorted(PROFILES)}, not {profile!r}")
        self.profile = PROFILES[profile]
        self.check = check
        self.random = random.Random(seed)
        self.counters = Counters()
        if memory_bytes is None:
            memory_bytes = self.profile.memory_bytes
        self.devices = [Card(self, device_id, memory_bytes) for device_id in range(devices)]
        self.thread = ThreadState()
        self.default_pool = None
        self.live_memory = weakref.WeakSet()
        self.pinned_buffers = weakref.WeakValueDictionary()

    def card(self, device_id=None):
        if not self.devices:
            raise CUDARuntimeError(NO_DEVICE)
        if device_id is None:
            device_id = self.thread.device_id
        if not 0 <= device_id < len(self.devices):
            raise CUDARuntimeError(INVALID_DEVICE)
        return self.devices[device_id]

    def activate(self, device_id=None):
        """Make a card current, which creates its context."""
        card = self.card(device_id)
        self.thread.device_id = card.id
        self.thread.has_context = card.has_context = True
        return card

    def queue(self, stream=None):
        """The queue of `stream`, or of the current stream, on the current card."""
        card = self.activate()
        stream = stream or self.thread.streams.get(card.id)
        if stream is None or stream._queue is None:
            return card.null_queue
        card.require_own(stream._queue.card, "the stream")
        return stream._queue

    @locked
    def finish(self):
        """Run all pending work, without counting a synchronisation."""
        for card in self.devices:
            card.finish()

    @locked
    def discard_pending(self):
        for card in self.devices:
            for queue in card.queues:
                queue.pending.clear()


_machines = []


def current():
    if not _machines:
        raise EmulatorError("the stand-in cupy was used outside an emulate() block")
    return _machines[-1]


@contextmanager
def running(machine):
    _machines.append(machine)
    try:
        yield
        machine.finish()
    finally:
        machine.discard_pending()
        _machines.pop()
