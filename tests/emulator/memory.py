"""Device memory, pools and pinned host memory.

Pools only keep the accounts. Every allocation gets fresh, poisoned host memory of its exact size.
"""

import gc
import mmap
import operator
import weakref
from collections import defaultdict
from contextlib import contextmanager

import numpy as np

from .devices import Device
from .errors import OutOfMemoryError
from .machine import Work, current, locked

# Huge as an integer and as a float, so that neither passes for zero or for a valid index.
POISON = 0x7B
ALIGNMENT = 512
# From this size on, only the pages in use take host memory, so that a test can reach far offsets.
LAZY_BYTES = 1 << 30


def address_of(host):
    return host.__array_interface__["data"][0]


def _fresh_bytes(size):
    if size < LAZY_BYTES:
        return np.full(size, POISON, np.uint8)
    return untouched_bytes(size)


def untouched_bytes(size):
    """Zeros that take memory only where they are written."""
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0))
    pages.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(pages, np.uint8)


class Allocation:
    """The bytes themselves. Pending work keeps them alive after their `Memory` is freed."""

    def __init__(self, card, size):
        self.card = card
        self.freed = False
        self.reused = False
        # The margins keep a kernel's small overrun in plain mode away from the host's heap.
        padded = _fresh_bytes(size + 3 * ALIGNMENT)
        start = ALIGNMENT + -address_of(padded) % ALIGNMENT
        self.bytes = padded[start : start + size]
        self.begin = address_of(padded) + start
        self.end = self.begin + size
        self.written = np.zeros(size, np.uint8) if card.machine.check else None

    def mark_reused(self):
        self.reused = True


class Slab:
    """Memory taken from a card. A pool carves it up, for allocations on one stream only."""

    def __init__(self, queue, size):
        self.queue = queue
        self.size = size
        self.used = 0
        self.tenant_count = 0
        self.is_lost = False
        self.former_tenants = weakref.WeakSet()
        card = queue.card
        card.held_bytes += size
        card.peak_bytes = max(card.peak_bytes, card.held_bytes)

    @locked
    def __del__(self):
        if not self.is_lost:
            self.queue.card.held_bytes -= self.size


class Memory:
    """Ownership of an allocation, which ends with the last array that refers to it."""

    def __init__(self, card, size, slab=None):
        self._slab = None
        self._allocation = Allocation(card, size)
        self.size = _rounded(size)
        self.ptr = self._allocation.begin if size else 0
        self.device_id = card.id
        if slab:
            self._slab = slab
            slab.used += self.size
            slab.tenant_count += 1
            card.machine.live_memory.add(self)

    @locked
    def __del__(self):
        if self._slab:
            self._slab.used -= self.size
            self._slab.tenant_count -= 1
            self._slab.former_tenants.add(self._allocation)
            self._allocation.freed = True


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem = mem
        self.ptr = mem.ptr + offset
        self.device_id = mem.device_id

    @property
    def device(self):
        return Device(self.device_id)

    def __int__(self):
        return self.ptr


@locked
def pointer_at(address):
    """The pointer for a raw device address, or None if no live allocation holds it."""
    for memory in list(current().live_memory):
        if memory.ptr <= address < memory._allocation.end:
            return MemoryPointer(memory, address - memory.ptr)
    return None


def _rounded(size):
    return -(-size // ALIGNMENT) * ALIGNMENT


class MemoryPool:
    def __init__(self):
        self._slabs = defaultdict(list)

    @locked
    def __del__(self):
        """As in CuPy, only a block that one array fills is still freed once its pool is gone."""
        for slabs in self._slabs.values():
            for slab in slabs:
                slab.is_lost = slab.tenant_count != 1 or slab.used != slab.size

    @locked
    def malloc(self, size):
        size = operator.index(size)
        queue = current().queue()
        queue.refuse_in_capture("allocation")
        slab = self._slab_for(queue, _rounded(size)) if size else None
        return MemoryPointer(Memory(queue.card, size, slab), 0)

    def _slab_for(self, queue, size):
        card = queue.card
        slab = self._cached_slab(queue, size)
        if slab:
            return slab
        if card.held_bytes + size > card.memory_bytes:
            gc.collect()
            self.free_all_blocks()
        if card.held_bytes + size > card.memory_bytes:
            raise OutOfMemoryError(size, self.total_bytes())
        self._slabs[card].append(Slab(queue, size))
        return self._slabs[card][-1]

    def _cached_slab(self, queue, size):
        roomy = (
            slab
            for slab in self._slabs[queue.card]
            if slab.queue is queue and slab.size - slab.used >= size
        )
        slab = min(roomy, key=lambda slab: slab.size - slab.used, default=None)
        while slab and slab.former_tenants:
            # Work that is ordered before this point may still use the memory, and no other.
            queue.submit(Work(slab.former_tenants.pop().mark_reused))
        return slab

    @locked
    def free_all_blocks(self, stream=None):
        card = current().card()
        slabs = self._slabs[card]
        only = stream and stream._own_queue()
        kept = [slab for slab in slabs if slab.used or (only and slab.queue is not only)]
        if len(kept) < len(slabs):
            slabs[:] = kept
            card.synchronize("free_all_blocks")

    @locked
    def used_bytes(self):
        return sum(slab.used for slab in self._slabs[current().card()])

    @locked
    def total_bytes(self):
        return sum(slab.size for slab in self._slabs[current().card()])

    @locked
    def free_bytes(self):
        return self.total_bytes() - self.used_bytes()


@locked
def get_default_memory_pool():
    machine = current()
    machine.default_pool = machine.default_pool or MemoryPool()
    return machine.default_pool


def get_allocator():
    return current().thread.allocator or get_default_memory_pool().malloc


def alloc(size):
    return get_allocator()(size)


def _malloc_without_pool(size):
    return MemoryPool().malloc(size)


@contextmanager
def using_allocator(allocator=None):
    thread = current().thread
    outer, thread.allocator = thread.allocator, allocator or _malloc_without_pool
    try:
        yield
    finally:
        thread.allocator = outer


class PinnedMemoryPointer(bytearray):
    @property
    def ptr(self):
        return address_of(np.frombuffer(self, np.uint8))

    def size(self):
        return len(self)


@locked
def alloc_pinned_memory(size):
    current().queue().refuse_in_capture("allocation")
    # CuPy's pinned pool rounds up like this, and the buffer shows it: frombuffer needs a count.
    rounded = max(ALIGNMENT, 1 << (operator.index(size) - 1).bit_length())
    buffer = PinnedMemoryPointer(rounded)
    np.frombuffer(buffer, np.uint8).fill(POISON)
    current().pinned_buffers[buffer.ptr] = buffer
    return buffer


def is_pinned(host):
    address = address_of(host)
    buffers = current().pinned_buffers.items()
    return any(begin <= address < begin + len(buffer) for begin, buffer in buffers)
