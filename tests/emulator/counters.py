"""Counts that carry over from the emulator to a real GPU."""

import copy
import operator
from collections import Counter, defaultdict
from dataclasses import astuple, dataclass, field
from typing import NamedTuple

HOST_TO_DEVICE = "host_to_device"
DEVICE_TO_HOST = "device_to_host"


class Transfer(NamedTuple):
    direction: str
    nbytes: int


class Collective(NamedTuple):
    card: int
    nbytes: int


class Sectors(NamedTuple):
    """Of 32 bytes. One counts once for a block between two of its barriers."""

    read: int
    written: int
    added_to: int
    """By atomics."""


@dataclass(frozen=True)
class KernelCounts:
    """Memory traffic, seen in checking mode. A conflict is one extra pass of a warp instruction."""

    global_sectors_read: int = 0
    global_sectors_written: int = 0
    global_atomics: int = 0
    shared_atomic_instructions: int = 0
    shared_atomic_conflicts: int = 0
    shared_plain_conflicts: int = 0

    def __add__(self, other):
        return KernelCounts(*map(operator.add, astuple(self), astuple(other)))

    def __sub__(self, other):
        return KernelCounts(*map(operator.sub, astuple(self), astuple(other)))


@dataclass
class Counters:
    synchronisation_causes: Counter = field(default_factory=Counter)
    launches: Counter = field(default_factory=Counter)
    """By kernel name, including those that graphs replay."""
    graph_launches: int = 0
    array_operations: int = 0
    """Calls of CuPy that compute or copy on the card. Each is one launch or, like a sort, a few."""
    transfers: list = field(default_factory=list)
    collectives: list = field(default_factory=list)
    kernels: defaultdict = field(default_factory=lambda: defaultdict(KernelCounts))
    sectors: Counter = field(default_factory=Counter)
    """By the kernel, the name of its argument and the field of `Sectors`, in checking mode."""

    @property
    def synchronisations(self):
        return self.synchronisation_causes.total()

    def bytes_moved(self, direction):
        return sum(own.nbytes for own in self.transfers if own.direction == direction)

    def snapshot(self):
        return copy.deepcopy(self)

    def reset(self):
        self.__init__()

    def __sub__(self, earlier):
        """What happened since the snapshot `earlier`."""
        difference = Counters(
            self.synchronisation_causes - earlier.synchronisation_causes,
            self.launches - earlier.launches,
            self.graph_launches - earlier.graph_launches,
            self.array_operations - earlier.array_operations,
            self.transfers[len(earlier.transfers) :],
            self.collectives[len(earlier.collectives) :],
            sectors=self.sectors - earlier.sectors,
        )
        for name, counts in self.kernels.items():
            difference.kernels[name] = counts - earlier.kernels.get(name, KernelCounts())
        return difference
