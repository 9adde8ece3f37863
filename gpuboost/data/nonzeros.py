"""The cells of sparse tables that are not zero, to be sorted for their edges."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gpuboost.backends.memory import to_host
from gpuboost.backends.protocol import Array, Backend
from gpuboost.data.sparse import read_entries
from gpuboost.data.tables import BaseTable
from gpuboost.ranges import count_each
from gpuboost.sorting import ascending_order, grouped


@dataclass
class Nonzeros:
    values: Array
    features: Array
    counts: np.ndarray
    """Of each feature, with its NaN and all its repeats."""

    @classmethod
    def of(
        cls, backend: Backend, tables: Iterable[BaseTable], feature_count: int, *, all_repeats: bool
    ) -> "Nonzeros":
        xp = backend.xp
        value_parts, feature_parts = [xp.empty(0)], [xp.empty(0, np.int32)]
        counts, seen = xp.zeros(feature_count, np.int32), xp.zeros(feature_count)
        for table in tables:
            for _, (_, features, values) in read_entries(backend, table):
                is_kept = values != 0
                xp.add.at(counts, features, is_kept.astype(np.int32))
                if not all_repeats:  # one remembered value leaves little of a one-hot column
                    is_kept &= values != seen[features]
                kept = xp.flatnonzero(is_kept)
                value_parts.append(values[kept])
                feature_parts.append(features[kept].astype(np.int32))
                if not all_repeats:
                    seen[feature_parts[-1]] = value_parts[-1]
        values, features = xp.concatenate(value_parts), xp.concatenate(feature_parts)
        return cls(values, features, to_host(counts).astype(np.int64))

    def sort(self, backend: Backend) -> None:
        """By feature and value, and drops NaN. In place, which frees the unsorted ones."""
        xp, values = backend.xp, self.values
        by_value = ascending_order(xp, values)[: backend.count_true(values == values)]
        order = grouped(xp, by_value, self.features)
        del by_value
        self.values, self.features = values[order], self.features[order]

    def drop_repeats(self, backend: Backend) -> None:
        """Once they are sorted."""
        values, features = self.values, self.features
        is_new = backend.xp.ones(len(values), bool)
        is_new[1:] = (values[1:] != values[:-1]) | (features[1:] != features[:-1])
        self.values, self.features = values[is_new], features[is_new]

    def kept_counts(self, backend: Backend) -> np.ndarray:
        counts = count_each(self.features, len(self.counts), backend.xp)
        return np.asarray(to_host(counts), np.int64)
