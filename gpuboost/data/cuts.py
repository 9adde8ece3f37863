"""Decides where to cut each feature into bins. Dense and sparse input get the same cuts.

A feature with at most `max_bin` distinct values, in all the rows, gets a bin for each. The others
are cut by a sample.
"""

import numpy as np

from gpuboost.backends.memory import to_host
from gpuboost.backends.protocol import Array, Backend
from gpuboost.data.sparse import read_entries, sparse_source
from gpuboost.data.tables import BaseTable
from gpuboost.edges import Edges
from gpuboost.randomness import sample_rows
from gpuboost.ranges import concatenated_ranges, count_each, starts_of
from gpuboost.sorting import ascending_order, grouped

SAMPLE_ROWS = 200_000
_GLANCE_ROWS = 4096


def find_edges(backend: Backend, table: BaseTable, level_counts: np.ndarray, max_bin: int) -> Edges:
    """`level_counts` is -1 for a numeric feature. Every level has a bin."""
    categorical, numeric = np.flatnonzero(level_counts >= 0), np.flatnonzero(level_counts < 0)
    counts = level_counts[categorical]
    levels = concatenated_ranges(np.zeros_like(counts), counts).astype(np.float64)
    parts = [(categorical, Edges.between(levels, counts))]
    if len(numeric):
        find = _sparse_edges if sparse_source(table) else _dense_edges
        parts.append((numeric, find(backend, table.select(numeric), max_bin)))
    return Edges.merge(parts)


def _dense_edges(backend: Backend, table: BaseTable, max_bin: int) -> Edges:
    parts, features = [], np.arange(table.shape[1])
    if table.shape[0] > SAMPLE_ROWS:
        # A glance spares most continuous features the pass over all the rows.
        few = features
        for rows in (sample_rows(table.shape[0], _GLANCE_ROWS), None):
            found = backend.find_distinct(table.select(few).take(rows), max_bin) if len(few) else []
            few = few[np.array([own is not None for own in found], bool)]
        distinct = [own for own in found if own is not None]
        counts = np.array([len(own) for own in distinct], np.int64)
        parts.append((few, Edges.between(np.concatenate([[], *distinct]), counts)))
        features = np.setdiff1d(features, few)
    if len(features):
        sample = table.select(features).take(sample_rows(table.shape[0], SAMPLE_ROWS))
        parts.append((features, _within(backend.find_gaps(sample, max_bin))))
    return Edges.merge(parts)


def _sparse_edges(backend: Backend, table: BaseTable, max_bin: int) -> Edges:
    xp = backend.xp
    values, features, zero_counts = _sorted_nonzeros(backend, table, all_repeats=False)
    is_new = xp.ones(len(values), bool)
    is_new[1:] = (values[1:] != values[:-1]) | (features[1:] != features[:-1])
    values, features = values[is_new], features[is_new]
    has_zero = zero_counts > 0
    counts = _count_each(backend, features, table.shape[1]) + has_zero
    is_few = counts <= max_bin

    listed = backend.asarray(is_few)[features]
    values, features = to_host(values[listed]), to_host(features[listed])
    with_zero = np.flatnonzero(is_few & has_zero)
    zero_places = np.searchsorted(2 * features.astype(np.int64) + (values > 0), 2 * with_zero + 1)
    few, many = np.flatnonzero(is_few), np.flatnonzero(~is_few)
    parts = [(few, Edges.between(np.insert(values, zero_places, 0.0), counts[few]))]

    if len(many):
        sample = table.select(many).take(sample_rows(table.shape[0], SAMPLE_ROWS))
        values, features, zero_counts = _sorted_nonzeros(backend, sample, all_repeats=True)
        starts = starts_of(_count_each(backend, features, len(many)))
        parts.append(
            (many, _within(backend.find_sorted_gaps(values, starts, zero_counts, max_bin)))
        )
    return Edges.merge(parts)


def _sorted_nonzeros(
    backend: Backend, table: BaseTable, *, all_repeats: bool
) -> tuple[Array, Array, np.ndarray]:
    """The values other than 0 and NaN, by feature and value; their features; zeros by feature."""
    xp = backend.xp
    value_parts, feature_parts = [], []
    nonzero_counts, seen = xp.zeros(table.shape[1], np.int32), xp.zeros(table.shape[1])
    for _, (_, features, values) in read_entries(backend, table):
        is_kept = values != 0
        xp.add.at(nonzero_counts, features, is_kept.astype(np.int32))
        if not all_repeats:  # one remembered value leaves little of a one-hot column to sort
            is_kept &= values != seen[features]
        kept = xp.flatnonzero(is_kept)
        value_parts.append(values[kept])
        feature_parts.append(features[kept].astype(np.int32))
        if not all_repeats:
            seen[feature_parts[-1]] = value_parts[-1]
    values, features = xp.concatenate(value_parts), xp.concatenate(feature_parts)
    del value_parts, feature_parts
    zero_counts = table.shape[0] - to_host(nonzero_counts).astype(np.int64)

    by_value = ascending_order(xp, values)[: backend.count_true(values == values)]
    order = grouped(xp, by_value, features)
    del by_value
    return values[order], features[order], zero_counts


def _count_each(backend: Backend, features: Array, feature_count: int) -> np.ndarray:
    return np.asarray(to_host(count_each(features, feature_count, backend.xp)), np.int64)


def _within(gaps: list[np.ndarray]) -> Edges:
    return Edges.within(np.concatenate(gaps), np.array([len(own) for own in gaps], np.int64))
