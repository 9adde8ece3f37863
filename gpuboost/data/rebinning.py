"""Reads features back from a binned table, and exchanges some of its features for others."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuboost.backends.protocol import Array, Backend, Bins, Storage
from gpuboost.data.binning import Binning
from gpuboost.data.bundles import plain_cells, plain_features, total_cells
from gpuboost.data.cells import blank_columns
from gpuboost.data.statistics import Columns, Encoding, digits_of_bins, keys_of
from gpuboost.data.tables import MatrixTable
from gpuboost.edges import Edges
from gpuboost.layout import MAX_EDGES, NONE
from gpuboost.ranges import concatenated_ranges, starts_of
from gpuboost.workers import slices


def column_bytes(columns: Array, column: int) -> Array:
    """A view into `Bins.columns`."""
    tile, in_tile = divmod(column, columns.shape[2])
    return columns[tile, :, in_tile]


def read_bins(backend: Backend, bins: Bins, feature: int) -> Array:
    """Each row's bin, as int32."""
    xp, own = backend.xp, bins.storage.features[feature]
    first, count, column = int(own["first_cell"]), int(own["bin_count"]), int(own["column"])
    if column == NONE:
        found = xp.full(bins.row_count, int(own["default_bin"]), np.int32)
    else:
        lookup = bins.storage.byte_cells[column] - first
        lookup[(lookup < 0) | (lookup >= count)] = own["default_bin"]
        found = backend.asarray(lookup)[column_bytes(bins.columns, column)]
    if own["has_entries"]:
        assert bins.entries is not None
        places = xp.flatnonzero((bins.entries >= first) & (bins.entries < first + count))
        found[xp.searchsorted(bins.row_starts, places, "right") - 1] = bins.entries[places] - first
    return found


def read_keys(backend: Backend, binning: Binning, bins: Bins, columns: Columns) -> Array:
    places = np.searchsorted(binning.features, columns).tolist()
    digits = [digits_of_bins(read_bins(backend, bins, own)) for own in places]
    return keys_of(binning.schema, columns, digits)


def bins_of(backend: Backend, values: Array, edges: Edges) -> list[Array]:
    """For each numeric feature of `values`, which are (features, rows)."""
    columns = backend.bin_features(MatrixTable.of(values.T), edges, len(values))
    return [column_bytes(columns, own).copy() for own in range(len(values))]


def with_stored_statistics(
    backend: Backend, binning: Binning, bins: Bins, encoding: Encoding, nodes: np.ndarray
) -> tuple[Binning, Bins]:
    """Adds the features of a model's statistics, with its nodes' thresholds for edges."""
    first, all_edges, added = binning.schema.feature_count, [binning.edges], []
    for statistic, start in zip(encoding.statistics, first + encoding.starts[:-1], strict=True):
        cuts = [
            np.unique(nodes["threshold"][nodes["feature"] == own])[:MAX_EDGES]
            for own in range(start, start + len(statistic.values))
        ]
        all_edges.append(Edges(np.concatenate(cuts), np.array([len(own) for own in cuts])))
        values = statistic.look_up(read_keys(backend, binning, bins, statistic.columns))
        added += bins_of(backend, values, all_edges[-1])
    edges, is_kept = Edges.join(all_edges), np.ones(len(binning.features), bool)
    features = np.append(binning.features, first + np.arange(encoding.feature_count))
    bins = exchange_features(backend, bins, is_kept, edges, added)
    return replace(binning, features=features, edges=edges, encoding=encoding), bins


def exchange_features(
    backend: Backend, bins: Bins, is_kept: np.ndarray, edges: Edges, added: Sequence[Array]
) -> Bins:
    """The kept features and then numeric ones, whose bins are `added`. `edges` has them all."""
    old, kept = bins.storage, bins.storage.features[is_kept]
    is_categorical = np.append(kept["subset_index"] != NONE, np.zeros(len(added), bool))
    features = plain_features(edges, is_categorical, backend.cell_alignment)
    moved = features[: len(kept)]
    new_cells = np.full(old.cell_count + 1, NONE, np.int32)  # the last one is NONE's own
    new_cells[concatenated_ranges(kept["first_cell"], kept["bin_count"])] = concatenated_ranges(
        moved["first_cell"], moved["bin_count"]
    )

    columns = old.columns_of(is_kept)
    moved["default_bin"], moved["has_entries"] = kept["default_bin"], kept["has_entries"]
    moved["column"] = np.where(kept["column"] == NONE, NONE, columns.searchsorted(kept["column"]))
    features["column"][len(kept) :] = len(columns) + np.arange(len(added))
    kept_cells = new_cells[old.byte_cells[columns]]
    stored = _join_columns(backend, bins, columns, added)
    is_stale = (kept_cells == NONE) & (old.byte_cells[columns] != NONE)
    for column in np.flatnonzero(is_stale.any(axis=1)).tolist():  # a bundle that lost a member
        own = column_bytes(stored, column)
        own[...] = backend.xp.where(backend.asarray(is_stale[column])[own], 0, own)

    byte_cells = np.concatenate([kept_cells, plain_cells(features[len(kept) :])])
    storage = Storage(features, total_cells(features, backend.cell_alignment), byte_cells, 0.0)
    if not features["has_entries"].any():
        return Bins(storage, stored)
    entries = backend.asarray(new_cells)[bins.entries]
    row_starts = starts_of(entries != NONE, backend.xp)[bins.row_starts]
    entries = entries[entries != NONE]
    storage = replace(storage, entries_per_row=len(entries) / max(bins.row_count, 1))
    return Bins(storage, stored, row_starts, entries)


def _join_columns(backend: Backend, bins: Bins, kept: np.ndarray, added: Sequence[Array]) -> Array:
    xp, count = backend.xp, len(kept) + len(added)
    joined = blank_columns(backend, bins.row_count, count)
    (tiles, _, width), on_device = joined.shape, backend.asarray(kept)
    for part in slices(bins.row_count, max(16 * backend.part_size // max(count, 1), 4096)):
        length = part.stop - part.start
        rows = xp.zeros((length, tiles * width), np.uint8)
        if len(kept):
            by_row = bins.columns[:, part].transpose(1, 0, 2).reshape(length, -1)
            rows[:, : len(kept)] = by_row.take(on_device, axis=1)
        if added:
            rows[:, len(kept) : count] = xp.stack([own[part] for own in added]).T
        joined[:, part] = rows.reshape(length, tiles, width).transpose(1, 0, 2)
    return joined
