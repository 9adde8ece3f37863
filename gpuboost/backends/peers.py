"""The workers of one fit, each of which runs the ordinary boosting loop on its own rows.

Every call that reaches the others is collective: all workers must make it, in the same order. So no
branch around one may depend on a worker's own rows, of which it may have none.
"""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from gpuboost.backends.memory import to_host

Item = TypeVar("Item")


class StoppedError(RuntimeError):
    """A collective call gave up, as it does once another worker has failed."""


class Peers(Protocol):
    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    def sum(self, array: Any) -> None:
        """Replaces a contiguous integer array, of NumPy or CuPy, with its sum over the workers.
        On a GPU that is queued on the current stream."""

    def gather(self, item: Item) -> list[Item]:
        """Each worker's item, by rank. For what is not a number, and not for every round."""


class _Alone:
    rank, size = 0, 1

    def sum(self, array: Any) -> None:
        pass

    def gather(self, item: Item) -> list[Item]:
        return [item]


ALONE: Peers = _Alone()


def summed(peers: Peers, count: int) -> int:
    if peers.size == 1:
        return count
    total = np.array([count], np.int64)
    peers.sum(total)
    return int(total[0])


@dataclass(frozen=True)
class Share:
    """Which rows of a table this worker has. A row's number is its place in the whole table."""

    total: int
    peers: Peers = ALONE
    numbers: np.ndarray | None = None
    """Ascending int64, on the host. None if there are no other workers."""

    def numbers_in(self, xp: ModuleType, dtype: type = np.int64) -> Any:
        if self.numbers is None:
            return xp.arange(self.total, dtype=dtype)
        return xp.asarray(self.numbers.astype(dtype))

    def places_of(self, numbers: np.ndarray | None) -> np.ndarray | None:
        """Where this worker has those of some ascending rows that are its own. None is for all."""
        if self.numbers is None or numbers is None:
            return numbers
        places = np.searchsorted(self.numbers, numbers)
        return places[np.append(self.numbers, -1)[places] == numbers]

    def take(self, places: Any | None) -> "Share":
        """Of the table that is left if each worker keeps these rows, which ascend. Collective."""
        if self.numbers is None:
            return self if places is None else Share(len(places))
        kept = self.numbers if places is None else self.numbers[to_host(places)]
        words, bits = kept >> 6, np.uint64(1) << (kept & 63).astype(np.uint64)
        flags = np.zeros(self.total // 64 + 1, np.uint64)
        np.add.at(flags, words, bits)
        self.peers.sum(flags.view(np.int64))
        counts = np.bitwise_count(flags).astype(np.int64)
        before = (counts.cumsum() - counts)[words]
        numbers = before + np.bitwise_count(flags[words] & (bits - np.uint64(1)))
        return Share(int(counts.sum()), self.peers, numbers)

    def join(self, values: np.ndarray) -> np.ndarray:
        """All the rows in order, from host arrays whose last axis is a worker's. Collective."""
        if self.numbers is None:
            return values
        numbers, parts = zip(*self.peers.gather((self.numbers, values)), strict=True)
        return np.concatenate(parts, axis=-1)[..., np.argsort(np.concatenate(numbers))]


class Part(NamedTuple):
    """Stands for X in a worker's fit. `y` and the other arguments are of the same rows."""

    X: Any
    share: Share
