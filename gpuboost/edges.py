"""Bin edges. A value belongs to the first bin whose edge is not below it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuboost.caches import cached_property
from gpuboost.ranges import concatenated_ranges, starts_of


@dataclass(frozen=True, eq=False)
class Edges:
    """The ascending edges of all features end to end, since there may be millions of features."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def within(cls, gaps: np.ndarray, counts: np.ndarray) -> "Edges":
        """The middle of each (low, high). Beside an infinity, finite values stay together."""
        low, high = gaps.T
        with np.errstate(invalid="ignore", under="ignore"):
            middle = np.where(high == np.inf, np.finfo(np.float64).max, low / 2 + high / 2)
        inside = np.where((low <= middle) & (middle < high), middle, low)
        return cls(inside + 0.0, counts)  # -0.0 becomes 0.0

    @classmethod
    def between(cls, values: np.ndarray, value_counts: np.ndarray) -> "Edges":
        """One bin for each value. The values of each feature are distinct and ascending."""
        counts = np.maximum(value_counts - 1, 0)
        lows = concatenated_ranges(starts_of(value_counts)[:-1], counts)
        return cls.within(np.stack([values[lows], values[lows + 1]], axis=1), counts)

    @classmethod
    def merge(cls, parts: Sequence[tuple[np.ndarray, "Edges"]]) -> "Edges":
        """Takes pairs of features and their edges, which together name each feature once."""
        features = np.concatenate([own for own, _ in parts])
        return cls.join([edges for _, edges in parts]).select(np.argsort(features))

    @classmethod
    def join(cls, parts: Sequence["Edges"]) -> "Edges":
        values = np.concatenate([own.values for own in parts])
        return cls(values, np.concatenate([own.counts for own in parts]))

    @cached_property
    def starts(self) -> np.ndarray:
        return starts_of(self.counts)

    @property
    def bin_counts(self) -> np.ndarray:
        """With the missing bin."""
        return self.counts + 2

    @property
    def zero_bins(self) -> np.ndarray:
        """The bin of the value 0."""
        return np.diff(starts_of(self.values < 0)[self.starts]) + 1

    def of(self, feature: int) -> np.ndarray:
        return self.values[self.starts[feature] : self.starts[feature + 1]]

    def select(self, features: np.ndarray) -> "Edges":
        counts = self.counts[features]
        return Edges(self.values[concatenated_ranges(self.starts[features], counts)], counts)
