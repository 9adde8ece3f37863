"""Twin of split.cu, over all the cells of several nodes at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.newton import leaf_score
from gpuboost.layout import ROUNDING_NOISE
from gpuboost.workers import slices

_CALL_CELLS = 2**15


class BestSplit(NamedTuple):
    gain: float
    feature: int
    bin: int
    missing_left: bool
    left: np.ndarray


class SplitFinder:
    def __init__(self, bin_counts: np.ndarray, min_child_samples: int) -> None:
        self._bin_counts = bin_counts
        self._missing_cells = np.cumsum(bin_counts) - bin_counts
        self._cell_features = np.repeat(np.arange(len(bin_counts)), bin_counts)
        self._min_child_samples = min_child_samples

    def find_splits(
        self, histograms: Sequence[np.ndarray], scales: np.ndarray
    ) -> list[BestSplit | None]:
        """The histograms are of one tree."""
        found = []
        for part in slices(len(histograms), max(_CALL_CELLS // len(self._cell_features), 1)):
            found += self._search(np.stack(histograms[part], axis=1), scales)
        return found

    def _search(self, cells: np.ndarray, scales: np.ndarray) -> list[BestSplit | None]:
        """`cells` is (3, nodes, cells), and is overwritten."""
        totals = cells[:, :, : self._bin_counts[0]].sum(axis=2)
        missing = cells[:, :, self._missing_cells]
        is_threshold = cells[2] > 0  # an empty bin would only repeat the split before it
        is_threshold[:, self._missing_cells] = False
        # Each feature's first cell cancels the feature before it, so one running sum serves all.
        cells[:, :, 0] = 0
        cells[:, :, self._missing_cells[1:]] = missing[:, :, :-1] - totals[:, :, None]
        lefts = np.cumsum(cells, axis=2, out=cells)

        gains = self._gains(lefts, is_threshold, totals, scales)
        goes_left = np.zeros(gains.shape, bool)
        if missing[2].any():
            missing_by_cell = np.repeat(missing, self._bin_counts, axis=2)
            is_threshold &= missing_by_cell[2] > 0
            other_gains = self._gains(lefts + missing_by_cell, is_threshold, totals, scales)
            goes_left = other_gains > gains
            gains = np.maximum(gains, other_gains)

        found: list[BestSplit | None] = []
        for node, cell in enumerate(gains.argmax(axis=1).tolist()):
            gain = float(gains[node, cell])
            if gain == 0.0:
                found.append(None)
                continue
            feature = int(self._cell_features[cell])
            last_left_bin = cell - int(self._missing_cells[feature])
            missing_left, own_missing = bool(goes_left[node, cell]), missing[:, node, feature]
            left = lefts[:, node, cell] + own_missing * missing_left
            right_count = totals[2, node] - left[2]
            if own_missing[2] == 0:
                missing_left = bool(left[2] >= right_count)
            elif not missing_left and right_count == own_missing[2]:
                last_left_bin = int(self._bin_counts[feature]) - 1
            found.append(BestSplit(gain, feature, last_left_bin, missing_left, left))
        return found

    def _gains(
        self, lefts: np.ndarray, is_threshold: np.ndarray, totals: np.ndarray, scales: np.ndarray
    ) -> np.ndarray:
        """The gain of each cell as the last on the left, or 0 where that is no split."""
        least = self._min_child_samples
        allowed = is_threshold & (lefts[2] >= least) & (lefts[2] <= totals[2, :, None] - least)
        chosen, per_node = np.flatnonzero(allowed), np.count_nonzero(allowed, axis=1)
        left = lefts[:2].reshape(2, -1).take(chosen, axis=1)
        right = np.repeat(totals[:2], per_node, axis=1) - left
        scores = leaf_score(left, scales) + leaf_score(right, scales)
        found = scores - np.repeat(leaf_score(totals, scales), per_node)
        holds = np.minimum(left[1], right[1]).astype(np.float64) >= scales["min_child_weight"]
        holds &= (found > scales["min_split_gain"]) & (found > scores * ROUNDING_NOISE)
        gains = np.zeros(allowed.shape)
        gains.ravel()[chosen] = found * holds
        return gains
