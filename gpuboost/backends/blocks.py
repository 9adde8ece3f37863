"""Training rows in the order that target statistics take them."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuboost.workers import slices

if TYPE_CHECKING:
    from gpuboost.backends.peers import Peers

EXCHANGED_SUMS = 2**22  # in one call, unless one block has more
BlockStep = Callable[[int, Any], None]
"""Takes the number of a block that has rows, and sums as (1 + targets, slots)."""


@dataclass(frozen=True, kw_only=True)
class BlockedRows:
    """`blocks` and `units` are in the backend's memory."""

    blocks: list[Any]
    """This worker's rows in each block, as int32."""
    units: Any
    """(1 + targets, rows) of int64: the weights, then the weighted targets less their priors."""
    unit_sizes: np.ndarray
    priors: np.ndarray
    prior_weight: float
    peers: "Peers"

    def means(self, sums: np.ndarray) -> np.ndarray:
        """From sums of `units` on the host, as (1 + targets, any), to (targets, any)."""
        real = sums.astype(np.float64) * self.unit_sizes[:, None]
        return np.asarray(mean_of(real[1:], real[0], self.priors[:, None], self.prior_weight))

    def take_in_turn(self, xp: ModuleType, slot_count: int, read: BlockStep, add: BlockStep) -> Any:
        """Lets each block read the sums of all the earlier ones. Returns the sums of them all."""
        sums = xp.zeros((len(self.units), slot_count), np.int64)
        filled = [number for number, block in enumerate(self.blocks) if len(block)]
        if self.peers.size == 1:  # which need not pass over all the slots for each block
            for number in filled:
                read(number, sums)
                add(number, sums)
            return sums
        # What a block adds does not depend on what it reads, so many blocks share a call.
        for part in slices(len(self.blocks), max(EXCHANGED_SUMS // sums.size, 1)):
            added = xp.zeros((part.stop - part.start, *sums.shape), np.int64)
            for number in range(part.start, part.stop):
                if number in filled:
                    add(number, added[number - part.start])
            self.peers.sum(added)
            for number in range(part.start, part.stop):
                if number in filled:
                    read(number, sums)
                sums += added[number - part.start]
        return sums


def mean_of(excess: Any, weight: Any, prior: Any, prior_weight: float) -> Any:
    return prior + excess / (weight + prior_weight)
