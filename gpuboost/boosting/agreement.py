"""A test of whether rows that share a key have residuals that agree.

It runs on the host, with sums in row order, so that every machine comes to the same verdict.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuboost.boosting.slots import Slots


class Evidence(NamedTuple):
    score: float
    """In standard errors: how far rows with the same key agree."""
    key_count: int
    pair_count: int
    """Of rows with the same key."""

    @property
    def signal(self) -> float:
        """The variance between the keys, over that of the error in a key's mean."""
        return self.score / math.sqrt(self.key_count / 2)

    def exceeds(self, normal_score: float) -> bool:
        """With few keys the score has the long tail of a χ², for which Wilson and Hilferty's cube
        allows."""
        variance = 2 / (9 * self.key_count)
        root = 1 - variance + normal_score * math.sqrt(variance)
        return self.signal > root * root * root - 1


class Agreement:
    """The sum of r·r' over pairs of rows with the same slot, over its standard error. `residuals`
    are (targets, rows), weighted, and small enough for their fourth powers."""

    def __init__(self, residuals: np.ndarray, slots: Slots) -> None:
        counts, self._sums, self._second, fourth = slots.moments(residuals)
        self._residuals, self._slots = residuals, slots
        self._sizes = max(int(np.count_nonzero(counts)), 1), int(counts @ (counts - 1)) // 2
        # Or the pairs of one huge level would drown those of all the others.
        self._factors = 1 / (counts + len(slots.ids) / self._sizes[0])
        terms = (self._second * self._second - fourth) * self._factors * self._factors
        self._variance = 2 * _total(terms)
        if len(residuals) > 1:  # they are not independent: those of classes add up to 0
            self._variance *= len(residuals) / (len(residuals) - 1)

    def evidence(self, signs: np.ndarray | None = None) -> Evidence:
        """With `signs`, of a contrast between two halves of the rows. That has the same squares."""
        sums = self._sums if signs is None else self._slots.sums(self._residuals, signs)
        agreement = _total((sums * sums - self._second) * self._factors)
        score = agreement / math.sqrt(self._variance) if self._variance > 0 else 0.0
        return Evidence(score, *self._sizes)


def _total(values: np.ndarray) -> float:
    """`np.sum` leaves its order to the processor."""
    return float(np.cumsum(values)[-1])
