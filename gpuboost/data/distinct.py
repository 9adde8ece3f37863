"""Finds the features that have few values in all the rows, and those values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuboost.backends.memory import to_host
from gpuboost.backends.protocol import Backend
from gpuboost.data.nonzeros import Nonzeros
from gpuboost.data.spread import Spread
from gpuboost.data.tables import BaseTable
from gpuboost.edges import Edges
from gpuboost.randomness import sample_rows

_GLANCE_ROWS = 4096


class Distinct(NamedTuple):
    is_few: np.ndarray
    features: np.ndarray
    values: np.ndarray
    """Of the features that have few, by feature and then by value."""

    def edges(self) -> Edges:
        """Of the features that have few."""
        counts = np.bincount(self.features, minlength=len(self.is_few))
        return Edges.between(self.values, counts[self.is_few])


def find_distinct(backend: Backend, table: Spread, limit: int) -> Distinct:
    """Collective."""
    found = Distinct(np.ones(table.feature_count, bool), np.empty(0, np.int64), np.empty(0))
    for part, piece in table:
        if table.is_sparse:
            own = _in_sparse(backend, piece, limit)
        else:
            is_few = found.is_few
            if part.start == 0:  # a glance spares most continuous features the pass over the rows
                glance = piece.take(sample_rows(piece.shape[0], _GLANCE_ROWS))
                is_few = _in_dense(backend, glance, is_few, limit).is_few
            own = _in_dense(backend, piece, is_few, limit)
        found = _merged([found, own] if part.start else [own], limit)
    return _merged(table.peers.gather(found), limit)


def _in_dense(backend: Backend, table: BaseTable, may_be_few: np.ndarray, limit: int) -> Distinct:
    few, is_few = np.flatnonzero(may_be_few), may_be_few.copy()
    found = backend.find_distinct(table.select(few), limit) if len(few) else []
    is_few[few] = [own is not None for own in found]
    distinct = [own for own in found if own is not None]
    features = np.flatnonzero(is_few).repeat(np.array([len(own) for own in distinct], np.int64))
    return Distinct(is_few, features, np.concatenate([[], *distinct]))


def _in_sparse(backend: Backend, table: BaseTable, limit: int) -> Distinct:
    nonzeros = Nonzeros.of(backend, [table], table.shape[1], all_repeats=False)
    nonzeros.sort(backend)
    nonzeros.drop_repeats(backend)
    has_zero = nonzeros.counts < table.shape[0]
    is_few = nonzeros.kept_counts(backend) + has_zero <= limit

    listed = backend.asarray(is_few)[nonzeros.features]
    values = to_host(nonzeros.values[listed])
    features = to_host(nonzeros.features[listed]).astype(np.int64)
    with_zero = np.flatnonzero(is_few & has_zero)
    places = np.searchsorted(2 * features + (values > 0), 2 * with_zero + 1)
    return Distinct(is_few, np.insert(features, places, with_zero), np.insert(values, places, 0.0))


def _merged(parts: Sequence[Distinct], limit: int) -> Distinct:
    if len(parts) == 1:
        return parts[0]
    features = np.concatenate([own.features for own in parts])
    values = np.concatenate([own.values for own in parts])
    order = np.lexsort((values, features))
    features, values = features[order], values[order]
    is_kept = np.ones(len(values), bool)
    is_kept[1:] = (values[1:] != values[:-1]) | (features[1:] != features[:-1])
    is_few = np.all([own.is_few for own in parts], axis=0)
    is_few &= np.bincount(features[is_kept], minlength=len(is_few)) <= limit
    is_kept &= is_few[features]
    return Distinct(is_few, features[is_kept], values[is_kept])
