"""Twin of search.cuh: what the searches for thresholds and for subsets share."""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.newton import leaf_score
from gpuboost.layout import NONE, ROUNDING_NOISE


class BestSplit(NamedTuple):
    gain: float
    feature: int
    bin: int
    missing_left: bool
    left: np.ndarray
    subset: np.ndarray | None = None


class Block:
    """Neighbouring features, few enough that their cells stay in the cache. Its arrays count
    features and cells from its own first."""

    def __init__(self, features: np.ndarray, first_feature: int) -> None:
        self.first_feature = first_feature
        start = int(features["first_cell"][0])
        self.bin_counts = features["bin_count"].astype(np.intp)
        self.first_cells = features["first_cell"].astype(np.intp) - start
        self.cells = slice(start, start + int(self.bin_counts.sum()))
        self.is_categorical = features["subset_index"] != NONE
        self._listed = np.flatnonzero(features["default_bin"] != NONE)
        self._default_cells = (self.first_cells + features["default_bin"])[self._listed]

    def feature_of(self, cells: np.ndarray | int) -> np.ndarray:
        return np.searchsorted(self.first_cells, cells, "right") - 1

    def may_split(self, histogram: np.ndarray, min_child_samples: int) -> bool:
        """A listed feature with too few stored rows has no split, and in wide data most are so."""
        if len(self._listed) < len(self.first_cells):
            return True
        stored = np.add.reduceat(histogram[2, self.cells], self.first_cells)
        return bool(stored.max() >= min_child_samples)

    def complete(self, cells: np.ndarray, totals: np.ndarray) -> None:
        """Gives each default bin, which no row was added to, the rest of its node."""
        if len(self._listed):
            stored = np.add.reduceat(cells, self.first_cells, axis=2)[:, :, self._listed]
            cells[:, :, self._default_cells] = totals[:, :, None] - stored


def split_gains(
    left: np.ndarray,
    right: np.ndarray,
    parent_scores: np.ndarray,
    scales: np.ndarray,
    smoothing: float = 0.0,
) -> np.ndarray:
    """0 where the split is not allowed. The caller has checked the counts of rows."""
    scores = leaf_score(left, scales, smoothing) + leaf_score(right, scales, smoothing)
    gains = scores - parent_scores
    holds = np.minimum(left[1], right[1]).astype(np.float64) >= scales["min_child_weight"]
    holds &= (gains > scales["min_split_gain"]) & (gains > scores * ROUNDING_NOISE)
    return np.asarray(gains * holds)
