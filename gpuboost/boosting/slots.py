"""Sums over the rows that share a slot, on the host. They are in row order, on any machine."""

import numpy as np

from gpuboost.backends.cpu import jit
from gpuboost.caches import cached_property

_SAVED_SECONDS = 2e-9  # for each number in each sum
_NO_SIGNS = np.empty(0, np.int8)


class Slots:
    """Values are (targets, rows), and sums are (targets, slots)."""

    def __init__(self, ids: np.ndarray, weights: np.ndarray | None) -> None:
        self.ids, self._weights = ids.astype(np.uint32), weights
        self._count = int(ids.max()) + 1

    def sums(self, values: np.ndarray, signs: np.ndarray | None = None) -> np.ndarray:
        if jit.pays(values.size * _SAVED_SECONDS):
            sums = np.zeros((len(values), self._count))
            jit.compiled(_add)(self.ids, values, _NO_SIGNS if signs is None else signs, sums)
            return sums
        ids = self.ids.astype(np.intp)
        return np.array([np.bincount(ids, own if signs is None else own * signs) for own in values])

    def moments(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Each slot's count of rows, and the sums of the first, second and fourth powers."""
        if jit.pays(4 * values.size * _SAVED_SECONDS):
            sums = np.zeros((len(values), self._count, 4))
            jit.compiled(_add_powers)(self.ids, values, sums)
            return sums[0, :, 0].astype(np.int64), sums[..., 1], sums[..., 2], sums[..., 3]
        squares = values * values
        counts = np.bincount(self.ids)
        return counts, self.sums(values), self.sums(squares), self.sums(squares * squares)

    def centred(self, values: np.ndarray) -> np.ndarray:
        """Less the weighted mean of their slot."""
        weighted = values if self._weights is None else values * self._weights
        means, centred = self.sums(weighted) / self._masses, np.empty(values.shape)
        if jit.pays(values.size * _SAVED_SECONDS):
            jit.compiled(_subtract)(self.ids, values, means, centred)
        else:
            np.subtract(values, means.take(self.ids, axis=1), out=centred)
        return centred

    @cached_property
    def _masses(self) -> np.ndarray:
        masses = np.bincount(self.ids, self._weights)
        return np.where(masses > 0, masses, 1.0)


def _add(ids: np.ndarray, values: np.ndarray, signs: np.ndarray, sums: np.ndarray) -> None:
    for target in range(len(values)):
        for row in range(len(ids)):
            sums[target, ids[row]] += values[target, row] * (signs[row] if len(signs) else 1)


def _add_powers(ids: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    for target in range(len(values)):
        own = sums[target].reshape(-1)
        for row in range(len(ids)):
            value, first = values[target, row], np.uint64(4 * ids[row])
            square = value * value
            own[first] += 1.0
            own[first + np.uint64(1)] += value
            own[first + np.uint64(2)] += square
            own[first + np.uint64(3)] += square * square


def _subtract(ids: np.ndarray, values: np.ndarray, means: np.ndarray, centred: np.ndarray) -> None:
    for target in range(len(values)):
        for row in range(len(ids)):
            centred[target, row] = values[target, row] - means[target, ids[row]]
