"""Bins the listed features (see `bundles`), with array operations that NumPy and CuPy share."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuboost.backends.memory import to_host
from gpuboost.backends.protocol import Array, Backend, Bins, Storage
from gpuboost.data.sparse import read_entries
from gpuboost.data.tables import BaseTable
from gpuboost.edges import Edges
from gpuboost.layout import MISSING_BIN, NONE
from gpuboost.ranges import count_each, gathered_ranges, starts_of


class CellFinder:
    def __init__(self, backend: Backend, edges: Edges, features: np.ndarray) -> None:
        self.listed = np.flatnonzero(features["default_bin"] != NONE)
        self._backend = backend
        edges, features = edges.select(self.listed), features[self.listed]
        # Each feature's edges end in one that no value is above, which stops its search.
        self._edges = backend.asarray(np.insert(edges.values, edges.starts[1:], np.inf))
        self._starts = backend.asarray(starts_of(edges.counts + 1))
        self._steps = int(edges.counts.max()).bit_length()
        self._first_cells = backend.asarray(features["first_cell"].copy())
        self._default_bins = backend.asarray(features["default_bin"].copy())

    def read(self, table: BaseTable) -> Iterator[tuple[slice, Array, Array]]:
        """Takes a table of the listed features. For stretches of its rows, yields the cells that
        are not the default, in order, and their rows within the stretch."""
        xp = self._backend.xp
        for part, (rows, features, values) in read_entries(self._backend, table):
            first, last = self._starts[features], self._starts[1:][features] - 1
            passed = first
            for step in reversed(range(self._steps)):
                probe = xp.minimum(passed + (2**step - 1), last)
                passed = passed + (self._edges[probe] < values) * 2**step
            bins = xp.where(values == values, passed - first + 1, MISSING_BIN)
            kept = xp.flatnonzero(bins != self._default_bins[features])
            yield part, rows[kept], (self._first_cells[features] + bins)[kept].astype(np.int32)


def store_bins(backend: Backend, table: BaseTable, edges: Edges, storage: Storage) -> Bins:
    plain = np.flatnonzero(storage.features["default_bin"] == NONE)
    columns = backend.bin_features(table.select(plain), edges.select(plain), storage.column_count)
    if len(plain) == len(storage.features):
        return Bins(storage, columns)

    xp, (_, row_count, width) = backend.xp, columns.shape
    bundled = storage.byte_cells[len(plain) :]
    bundle, byte = np.nonzero(bundled != NONE)
    tile, in_tile = np.divmod(bundle + len(plain), width)
    places, cell_bytes = np.zeros(storage.cell_count, np.int64), np.zeros(storage.cell_count, "u1")
    places[bundled[bundle, byte]] = tile * row_count * width + in_tile
    cell_bytes[bundled[bundle, byte]] = byte
    places, cell_bytes = backend.asarray(places), backend.asarray(cell_bytes)

    finder, flat = CellFinder(backend, edges, storage.features), columns.reshape(-1)
    lengths, entry_parts = xp.zeros(row_count, np.int32), []
    has_entries = xp.zeros(storage.cell_count, bool)
    for part, rows, cells in finder.read(table.select(finder.listed)):
        is_entry = cell_bytes[cells] == 0
        own = xp.flatnonzero(~is_entry)
        own_places, own_bytes = places[cells[own]], cell_bytes[cells[own]]
        own_places += (rows[own] + part.start) * width
        # Where members of a bundle clash, one of them gets the byte, and it matters not which.
        flat[own_places] = own_bytes
        is_entry[own] = flat[own_places] != own_bytes
        rows, cells = rows[is_entry], cells[is_entry]
        if len(cells):
            lengths[part] = count_each(rows, part.stop - part.start, xp)
            has_entries[cells] = True
            entry_parts.append(cells)
    if not entry_parts:
        return Bins(storage, columns)

    features = storage.features.copy()
    features["has_entries"] = np.logical_or.reduceat(to_host(has_entries), features["first_cell"])
    entries = xp.concatenate(entry_parts)
    storage = replace(storage, features=features, entries_per_row=len(entries) / row_count)
    return Bins(storage, columns, starts_of(lengths, xp), entries)


def take_rows(backend: Backend, bins: Bins, rows: Array) -> Bins:
    columns = bins.columns.take(rows, axis=1)
    if bins.entries is None or bins.row_starts is None:
        return Bins(bins.storage, columns)
    xp, firsts = backend.xp, bins.row_starts[rows]
    starts = starts_of(bins.row_starts[1:][rows] - firsts, xp)
    _, places = gathered_ranges(firsts, starts, xp)
    return Bins(bins.storage, columns, starts, bins.entries[places])
