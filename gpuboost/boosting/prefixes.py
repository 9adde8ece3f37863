"""Which rows each model of ordered boosting is fitted on, and which rows it judges.

A row's place in an order is a hash, and prefix j has the places below 2^64 / 2^j. So a row knows
its prefixes without a sort, and those of one order have about as many rows in all as the table.
"""

from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import numpy as np

from gpuboost.backends.peers import Peers, summed
from gpuboost.backends.protocol import Array
from gpuboost.data.targets import Targets
from gpuboost.limits import MAX_ROWS, require_within
from gpuboost.randomness import Purpose, hash_counter, stream_key
from gpuboost.ranges import owners_of, starts_of

# A prefix's own noise stays in the gradients of the rows that it judges, and with one order the
# trees chase it round after round. Orders that take turns do not share it.
ORDER_COUNT = 4
SMALLEST_PREFIX = 32  # the expected rows of the last prefix are from this to twice as many


@dataclass(frozen=True)
class Prefixes:
    """The models lie end to end in one stack of rows. Model 0 is the full one."""

    starts: list[int]
    """Where each model starts in the stack, and where the last one ends."""
    sizes: np.ndarray
    """The rows of each model, on all the workers."""
    rows: Array
    """For each place in the stack, the table's row."""
    models: Array
    """For each place in the stack, the model."""
    judges: Array
    """(orders, rows): the model that judges each row. It is never fitted on that row."""

    @classmethod
    def of(cls, xp: ModuleType, targets: Targets, seed: int) -> "Prefixes":
        every_row, share = xp.arange(len(targets.values), dtype=np.int32), targets.share
        if targets.queries is None:
            counters = share.numbers_in(xp, np.uint64)
        else:
            counters = targets.queries.astype(np.uint64)
        fitted, sizes = [every_row], [share.total]
        judges = xp.empty((ORDER_COUNT, len(every_row)), np.int32)
        for order, own_judges in enumerate(judges):
            places = hash_counter(stream_key(seed, Purpose.ROW_ORDER, order), counters)
            for prefix, judged in _models_of(_Rows(every_row, share.total), places, share.peers):
                own_judges[judged.own] = len(fitted)
                fitted.append(prefix.own)
                sizes.append(prefix.total)
        if targets.queries is not None and 0 in sizes:
            raise ValueError(
                "boosting_type='ordered' judges each query by a model of other queries, and there "
                "is only one to train on."
            )
        starts = starts_of(np.array([len(own) for own in fitted]))
        require_within(int(starts[-1]), MAX_ROWS, "boosting_type='ordered'", "rows in its models")
        models = owners_of(xp.asarray(starts), xp).astype(np.int32)
        return cls(starts.tolist(), np.array(sizes), xp.concatenate(fitted), models, judges)

    @property
    def model_count(self) -> int:
        return len(self.starts) - 1


class _Rows(NamedTuple):
    own: Array
    total: int
    """With those of the other workers."""

    def parted(self, is_early: Array, peers: Peers) -> tuple["_Rows", "_Rows"]:
        early, late = self.own[is_early], self.own[~is_early]
        count = summed(peers, len(early))
        return _Rows(early, count), _Rows(late, self.total - count)


def _models_of(rows: _Rows, places: Array, peers: Peers) -> list[tuple[_Rows, _Rows]]:
    """For each model of one order, the rows that it is fitted on and those that it judges."""
    models = []
    for halvings in range(1, max((rows.total // SMALLEST_PREFIX).bit_length(), 2)):
        early, late = rows.parted(places[rows.own] < np.uint64(2 ** (64 - halvings)), peers)
        if early.total and late.total:
            models.append((early, late))
            rows = early
    if not models:  # a few rows or queries, all in one half
        last = max(peers.gather(int(places.max()) if len(places) else 0))
        models.append(rows.parted(places < np.uint64(last), peers))
    # Nothing comes before the last prefix, so it trades places with the rows that it judges.
    early, late = models[-1]
    return [*models, (late, early)]
