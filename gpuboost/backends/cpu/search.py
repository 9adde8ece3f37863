"""Twin of search.cuh: what the searches for thresholds and for subsets share."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.growth import Growth
from gpuboost.backends.cpu.newton import gain_limits, node_step, split_gain
from gpuboost.layout import MISSING_BIN, NO_LEVEL, NONE, SUBSET_SIZE


class BestSplit(NamedTuple):
    gain: float
    feature: int
    bin: int
    missing_left: bool
    left: np.ndarray
    subset: np.ndarray | None = None

    def store(self, growth: Growth, tree: int, number: int) -> None:
        node = growth.nodes[tree, number]
        node["gain"], node["feature"], node["bin"], node["missing_left"], node["left"] = self[:5]
        if self.subset is not None:
            growth.subsets[tree, number] = self.subset


def subset_of(bins: np.ndarray) -> np.ndarray:
    """Ascending bins as a split stores them, which is without the missing one."""
    bins = bins[bins != MISSING_BIN]
    subset = np.full(SUBSET_SIZE, NO_LEVEL, np.int32)
    subset[: len(bins)] = bins
    return subset


class Block:
    """Neighbouring features, few enough that their cells stay in the cache. Its arrays count
    features and cells from its own first."""

    def __init__(self, features: np.ndarray, directions: np.ndarray, first_feature: int) -> None:
        self.features = slice(first_feature, first_feature + len(features))
        self.directions = directions if directions.any() else None
        start = int(features["first_cell"][0])
        self.bin_counts = features["bin_count"].astype(np.intp)
        self.first_cells = features["first_cell"].astype(np.intp) - start
        self.width = int(self.bin_counts.sum())
        self.cells = slice(start, start + self.width)
        self.is_categorical = features["subset_index"] != NONE
        self._is_plain = features["default_bin"] == NONE
        self._listed = np.flatnonzero(~self._is_plain)
        self._default_cells = (self.first_cells + features["default_bin"])[self._listed]

    def feature_of(self, cells: np.ndarray | int) -> np.ndarray:
        return np.searchsorted(self.first_cells, cells, "right") - 1

    def may_split(self, histogram: np.ndarray, min_child_samples: int) -> bool:
        """A listed feature with too few stored rows has no split, and in wide data most are so."""
        if len(self._listed) < len(self.first_cells):
            return True
        stored = np.add.reduceat(histogram[2, self.cells], self.first_cells)
        return bool(stored.max() >= min_child_samples)

    def complete(self, cells: np.ndarray, totals: np.ndarray, in_tree: np.ndarray | None) -> None:
        """Gives each default bin, which need not have been summed, the rest of its node."""
        if in_tree is not None:
            # Their columns were not summed, and the running sums need every feature whole.
            left_out = self.first_cells[~in_tree[self.features] & self._is_plain]
            cells[:, :, left_out + 1] = totals[:, :, None]
        if len(self._listed):
            stored = np.add.reduceat(cells, self.first_cells, axis=2)[:, :, self._listed]
            cells[:, :, self._default_cells] += totals[:, :, None] - stored


@dataclass(frozen=True)
class Parents:
    """Some nodes of one tree, each with its place on the last axis of the arrays."""

    totals: np.ndarray
    bounds: np.ndarray
    """(2, nodes), or (2,) if they all have the same."""
    allowed: np.ndarray | None
    """(nodes, features of the block), unless all are allowed."""
    scales: np.void

    def checked_gains(
        self,
        left: np.ndarray,
        owners: np.ndarray,
        least_rows: int,
        directions: np.ndarray | None = None,
        smoothing: float = 0.0,
    ) -> np.ndarray:
        """`gains`, and 0 where a side has too few rows."""
        most_rows = (self.totals[2] - least_rows).take(owners)
        chosen = np.flatnonzero((left[2] >= least_rows) & (left[2] <= most_rows))
        directions = None if directions is None else directions.take(chosen)
        gains = np.zeros(len(owners))
        gains[chosen] = self.gains(
            left[:2].take(chosen, axis=1), owners.take(chosen), directions, smoothing
        )
        return gains

    def gains(
        self,
        left: np.ndarray,
        owners: np.ndarray,
        directions: np.ndarray | None = None,
        smoothing: float = 0.0,
    ) -> np.ndarray:
        """0 where the split is not allowed. The caller has checked the counts of rows."""
        bounds, totals = self.bounds, self.totals
        scores = node_step(totals[0], totals[1], self.scales, tuple(bounds))[1].take(owners)
        bounds = bounds if bounds.ndim == 1 else bounds.take(owners, axis=1)
        right = totals[:2].take(owners, axis=1) - left
        sides = tuple(left.astype(np.float64)), tuple(right.astype(np.float64))
        limits = gain_limits(self.scales, smoothing)
        return np.asarray(split_gain(*sides, scores, tuple(bounds), limits, directions))
