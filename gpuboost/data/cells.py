"""Bins the listed features (see `bundles`), with array operations that NumPy and CuPy share."""

from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType

import numpy as np

from gpuboost.backends.cpu import binning_loops, jit
from gpuboost.backends.memory import to_host
from gpuboost.backends.protocol import Array, Backend, Bins, Storage
from gpuboost.data.sparse import Entries, read_entries
from gpuboost.data.tables import BaseTable
from gpuboost.edges import Edges
from gpuboost.layout import MISSING_BIN, NONE
from gpuboost.ranges import count_each, gathered_ranges, starts_of

_SAVED_BY_ENTRY = 1e-8  # seconds, by a compiled loop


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
        for part, entries in read_entries(self._backend, table):
            is_compiled = _is_compiled(self._backend, len(entries.rows))
            yield part, *(self._search_compiled if is_compiled else self._search)(entries)

    def _search(self, entries: Entries) -> tuple[Array, Array]:
        xp, (rows, features, values) = self._backend.xp, entries
        first, last = self._starts[features], self._starts[1:][features] - 1
        passed = first
        for step in reversed(range(self._steps)):
            probe = xp.minimum(passed + (2**step - 1), last)
            passed = passed + (self._edges[probe] < values) * 2**step
        bins = xp.where(values == values, passed - first + 1, MISSING_BIN)
        kept = xp.flatnonzero(bins != self._default_bins[features])
        return rows[kept], (self._first_cells[features] + bins)[kept].astype(np.int32)

    def _search_compiled(self, entries: Entries) -> tuple[Array, Array]:
        rows, cells = np.empty_like(entries.rows), np.empty(len(entries.rows), np.int32)
        count = jit.compiled(binning_loops.find_cells)(
            entries.rows,
            entries.features.astype(np.int64, copy=False),
            np.require(entries.values, requirements="W"),
            self._edges,
            self._starts,
            self._first_cells,
            self._default_bins,
            rows,
            cells,
        )
        return rows[:count], cells[:count]


def _is_compiled(backend: Backend, entry_count: int) -> bool:
    return backend.xp is np and jit.pays(_SAVED_BY_ENTRY * entry_count)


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

    finder = CellFinder(backend, edges, storage.features)
    lengths, entry_parts = xp.zeros(row_count, np.int32), []
    has_entries = xp.zeros(storage.cell_count, bool)
    for part, rows, cells in finder.read(table.select(finder.listed)):
        if _is_compiled(backend, len(cells)):
            is_entry = np.empty(len(cells), bool)
            pack = jit.compiled(binning_loops.pack_cells)
            pack(rows, cells, places, cell_bytes, columns[0, part], is_entry)
        else:
            is_entry = _pack(xp, rows + part.start, cells, places, cell_bytes, columns)
        left = xp.flatnonzero(is_entry)
        rows, cells = rows[left], cells[left]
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


def _pack(
    xp: ModuleType, rows: Array, cells: Array, places: Array, cell_bytes: Array, columns: Array
) -> Array:
    """Writes the cells that have a byte into the columns. Returns which cells are left over."""
    flat, is_entry = columns.reshape(-1), cell_bytes[cells] == 0
    own = xp.flatnonzero(~is_entry)
    own_places, own_bytes = places[cells[own]], cell_bytes[cells[own]]
    own_places += rows[own] * columns.shape[2]
    # Where members of a bundle clash, one of them gets the byte, and it matters not which.
    flat[own_places] = own_bytes
    is_entry[own] = flat[own_places] != own_bytes
    return is_entry


def take_rows(backend: Backend, bins: Bins, rows: Array) -> Bins:
    columns = bins.columns.take(rows, axis=1)
    if bins.entries is None or bins.row_starts is None:
        return Bins(bins.storage, columns)
    xp, firsts = backend.xp, bins.row_starts[rows]
    starts = starts_of(bins.row_starts[1:][rows] - firsts, xp)
    _, places = gathered_ranges(firsts, starts, xp)
    return Bins(bins.storage, columns, starts, bins.entries[places])
