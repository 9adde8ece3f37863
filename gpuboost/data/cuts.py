"""Decides where to cut each feature into bins. Dense and sparse input get the same cuts.

A feature with at most `max_bin` distinct values, in all the rows, gets a bin for each. The others
are cut by a sample.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import TypeVar

import numpy as np

from gpuboost.backends.memory import to_host
from gpuboost.backends.peers import Peers
from gpuboost.backends.protocol import Backend
from gpuboost.data.distinct import find_distinct
from gpuboost.data.nonzeros import Nonzeros
from gpuboost.data.spread import Spread, all_cells
from gpuboost.data.tables import MatrixTable
from gpuboost.edges import Edges
from gpuboost.ranges import concatenated_ranges, starts_of
from gpuboost.workers import slices

SAMPLE_ROWS = 200_000
GROUP_CELLS = 2**23  # of the sample, that are brought together at once

_Parcel = TypeVar("_Parcel")
_Gaps = tuple[np.ndarray, list[np.ndarray]]
"""Some features, and the gaps of each."""


def find_edges(backend: Backend, table: Spread, level_counts: np.ndarray, max_bin: int) -> Edges:
    """`level_counts` is -1 for a numeric feature. Every level has a bin. Collective."""
    categorical, numeric = np.flatnonzero(level_counts >= 0), np.flatnonzero(level_counts < 0)
    counts = level_counts[categorical]
    levels = concatenated_ranges(np.zeros_like(counts), counts).astype(np.float64)
    parts = [(categorical, Edges.between(levels, counts))]
    parts += [
        (own, _numeric_edges(backend, group, max_bin)) for own, group in table.groups(numeric)
    ]
    return Edges.merge(parts)


def _numeric_edges(backend: Backend, table: Spread, max_bin: int) -> Edges:
    parts, features = [], np.arange(table.feature_count)
    group_cells = GROUP_CELLS
    if not table.is_held and table.peers.size == 1:
        # Each group costs a pass, and the room that the bins will take is still free.
        group_cells = max(group_cells, table.row_count * table.feature_count // 8)
    if table.is_sparse or table.share.total > SAMPLE_ROWS:
        if SAMPLE_ROWS * table.feature_count <= group_cells:
            table = table.remembering(SAMPLE_ROWS)
        distinct = find_distinct(backend, table, max_bin)
        parts.append((np.flatnonzero(distinct.is_few), distinct.edges()))
        features = np.flatnonzero(~distinct.is_few)
    if len(features):
        sample = table.select(features).sample(SAMPLE_ROWS)
        find = _sparse_gaps if table.is_sparse else _dense_gaps
        found = [
            (features[own], _within(gaps))
            for own, gaps in find(backend, sample, max_bin, group_cells)
        ]
        parts += chain(*table.peers.gather(found))
    return Edges.merge(parts)


def _dense_gaps(
    backend: Backend, sample: Spread, max_bin: int, group_cells: int
) -> Iterator[_Gaps]:
    """Of the features that fall to this worker."""
    peers, features = sample.peers, np.arange(sample.feature_count)
    if peers.size == 1 and sample.is_held and len([*sample.tables]) == 1:
        yield features, backend.find_gaps(sample.joined(), max_bin)
        return
    group_size = max(group_cells // sample.share.total // peers.size, 1) * peers.size
    for group in slices(len(features), group_size):
        table = sample.select(features[group]).joined()
        own = np.array_split(features[group], peers.size)[peers.rank]
        if peers.size > 1:
            columns = to_host(all_cells(table)).T
            columns = columns.astype("f4" if columns.dtype == np.float32 else "f8", "C", copy=False)
            parcels = _exchange(peers, np.array_split(columns, peers.size))
            table = MatrixTable.of(np.concatenate(parcels, axis=1).T)
            del columns, parcels
        if len(own):
            yield own, backend.find_gaps(table, max_bin)
        del table  # so that the next group takes its memory


def _sparse_gaps(
    backend: Backend, sample: Spread, max_bin: int, group_cells: int
) -> Iterator[_Gaps]:
    """Of the features that fall to this worker."""
    nonzeros = Nonzeros.of(backend, sample.tables, sample.feature_count, all_repeats=True)
    groups: Iterable[tuple[np.ndarray, Nonzeros]] = [(np.arange(sample.feature_count), nonzeros)]
    if sample.peers.size > 1:
        groups = _dealt(backend, sample.peers, nonzeros, group_cells)
    del nonzeros
    for features, own in groups:
        own.sort(backend)
        starts, zero_counts = starts_of(own.kept_counts(backend)), sample.share.total - own.counts
        yield features, backend.find_sorted_gaps(own.values, starts, zero_counts, max_bin)


def _dealt(
    backend: Backend, peers: Peers, nonzeros: Nonzeros, group_cells: int
) -> Iterator[tuple[np.ndarray, Nonzeros]]:
    """Some features at a time, with their cells from all the workers."""
    counts = nonzeros.counts.copy()
    peers.sum(counts)
    values, features = to_host(nonzeros.values), to_host(nonzeros.features)
    starts = starts_of(counts)
    firsts = np.searchsorted(starts, np.arange(0, starts[-1], group_cells)).tolist()
    for first, stop in pairwise(sorted({0, *firsts, len(counts)})):
        bounds = first + (stop - first) * np.arange(peers.size + 1) // peers.size
        masks = ((low <= features) & (features < high) for low, high in pairwise(bounds))
        parcels = _exchange(peers, [(values[mask], features[mask]) for mask in masks])
        low, high = bounds[peers.rank : peers.rank + 2].tolist()
        if low < high:
            own, owners = (backend.asarray(np.concatenate(at)) for at in zip(*parcels, strict=True))
            yield np.arange(low, high), Nonzeros(own, owners - low, counts[low:high])


def _exchange(peers: Peers, parcels: Sequence[_Parcel]) -> list[_Parcel]:
    """Takes a parcel for each worker, and returns one from each."""
    sent = {rank: own for rank, own in enumerate(parcels) if rank != peers.rank}
    return [theirs.get(peers.rank, parcels[peers.rank]) for theirs in peers.gather(sent)]


def _within(gaps: list[np.ndarray]) -> Edges:
    return Edges.within(np.concatenate(gaps), np.array([len(own) for own in gaps], np.int64))
