"""Which rows each model of ordered boosting is fitted on, and which rows it judges.

A row's place in an order is a hash, and prefix j has the places below 2^64 / 2^j. So a row knows
its prefixes without a sort, and those of one order have about as many rows in all as the table.
"""

from dataclasses import dataclass
from types import ModuleType

import numpy as np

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
    rows: Array
    """For each place in the stack, the table's row."""
    models: Array
    """For each place in the stack, the model."""
    judges: Array
    """(orders, rows): the model that judges each row. It is never fitted on that row."""

    @classmethod
    def of(cls, xp: ModuleType, targets: Targets, seed: int) -> "Prefixes":
        every_row = xp.arange(len(targets.values), dtype=np.int32)
        if targets.queries is not None and targets.queries.min() == targets.queries.max():
            raise ValueError(
                "boosting_type='ordered' judges each query by a model of other queries, and there "
                "is only one to train on."
            )
        counters = (every_row if targets.queries is None else targets.queries).astype(np.uint64)
        fitted, judges = [every_row], xp.empty((ORDER_COUNT, len(every_row)), np.int32)
        for order, own_judges in enumerate(judges):
            places = hash_counter(stream_key(seed, Purpose.ROW_ORDER, order), counters)
            for own, judged in _models_of(every_row, places):
                own_judges[judged] = len(fitted)
                fitted.append(own)
        starts = starts_of(np.array([len(own) for own in fitted]))
        require_within(int(starts[-1]), MAX_ROWS, "boosting_type='ordered'", "rows in its models")
        models = owners_of(xp.asarray(starts), xp).astype(np.int32)
        return cls(starts.tolist(), xp.concatenate(fitted), models, judges)

    @property
    def model_count(self) -> int:
        return len(self.starts) - 1


def _models_of(rows: Array, places: Array) -> list[tuple[Array, Array]]:
    """For each model of one order, the rows that it is fitted on and those that it judges."""
    models = []
    for halvings in range(1, max((len(rows) // SMALLEST_PREFIX).bit_length(), 2)):
        is_early = places[rows] < np.uint64(2 ** (64 - halvings))
        early, late = rows[is_early], rows[~is_early]
        if len(early) and len(late):
            models.append((early, late))
            rows = early
    if not models:  # a few rows or queries, all in one half
        is_early = places < places.max()
        models.append((rows[is_early], rows[~is_early]))
    # Nothing comes before the last prefix, so it trades places with the rows that it judges.
    early, late = models[-1]
    return [*models, (late, early)]
