"""Bins the listed features (see `bundles`), with array operations that NumPy and CuPy share."""

from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType

import numpy as np

from gpuboost.backends.cpu import binning_loops, jit
from gpuboost.backends.memory import to_host
from gpuboost.backends.peers import Share, summed
from gpuboost.backends.protocol import Array, Backend, Bins, Storage
from gpuboost.data.sparse import Entries, read_entries
from gpuboost.data.spread import Spread
from gpuboost.data.tables import BaseTable, MatrixTable
from gpuboost.edges import Edges
from gpuboost.layout import MISSING_BIN, NONE
from gpuboost.ranges import count_each, gathered_ranges, starts_of
from gpuboost.workers import slices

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


def blank_columns(backend: Backend, row_count: int, column_count: int) -> Array:
    """`Bins.columns`, of zeros."""
    nothing = MatrixTable.of(np.empty((row_count, 0)))
    return backend.bin_features(nothing, Edges(np.empty(0), np.empty(0, np.int64)), column_count)


def store_bins(backend: Backend, table: Spread, edges: Edges, storage: Storage) -> Bins:
    """It reads each cell once. Collective."""
    plain = np.flatnonzero(storage.features["default_bin"] == NONE)
    has_listed = len(plain) < len(storage.features)
    packer = _Packer(backend, edges, storage, table.row_count) if has_listed else None
    store = _store_by_column if table.select_stored else _store_by_row
    columns = store(backend, table, plain, edges.select(plain), storage.column_count, packer)
    return packer.finish(columns, table.share) if packer else Bins(storage, columns)


def _store_by_row(
    backend: Backend,
    table: Spread,
    plain: np.ndarray,
    edges: Edges,
    column_count: int,
    packer: "_Packer | None",
) -> Array:
    columns = None
    for part, piece in table:
        own = backend.bin_features(piece.select(plain), edges, column_count)
        if packer:
            packer.add(piece.select(packer.listed), part.start, own)
        if piece.shape[0] == table.row_count:
            columns = own
            continue
        if columns is None:
            columns = blank_columns(backend, table.row_count, column_count)
        columns[:, part] = own
        del own  # so that the next piece takes its memory
    return blank_columns(backend, 0, column_count) if columns is None else columns


def _store_by_column(
    backend: Backend,
    table: Spread,
    plain: np.ndarray,
    edges: Edges,
    column_count: int,
    packer: "_Packer | None",
) -> Array:
    """For columns that are stored apart."""
    columns = blank_columns(backend, table.row_count, column_count)
    if packer:
        for part, piece in table.select(packer.listed):
            own = blank_columns(backend, piece.shape[0], column_count)
            packer.add(piece, part.start, own)
            columns[:, part] = own
    for tile, in_tile in enumerate(slices(len(plain), max(columns.shape[2], 1))):
        for features, group in table.groups(plain[in_tile]):
            places = plain.searchsorted(features)
            own_edges, first = edges.select(places), int(places[0]) - in_tile.start
            for part, piece in group:
                own = backend.bin_features(piece, own_edges, len(places))
                columns[tile, part, first : first + len(places)] = own[0, :, : len(places)]
    return columns


class _Packer:
    """Puts the cells of the listed features in their bundles' bytes, or else among the entries."""

    def __init__(self, backend: Backend, edges: Edges, storage: Storage, row_count: int) -> None:
        self._backend, self._storage = backend, storage
        self._finder = CellFinder(backend, edges, storage.features)
        self.listed = self._finder.listed
        self._lengths = backend.xp.zeros(row_count, np.int32)
        self._has_entries = backend.xp.zeros(storage.cell_count, bool)
        self._entry_parts = [backend.xp.empty(0, np.int32)]

    def add(self, table: BaseTable, first_row: int, columns: Array) -> None:
        """Takes a table of the listed features, and columns of only its rows."""
        backend, xp, lengths = self._backend, self._backend.xp, self._lengths[first_row:]
        places, cell_bytes = self._bytes_of_cells(*columns.shape[1:])
        for part, rows, cells in self._finder.read(table):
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
                self._has_entries[cells] = True
                self._entry_parts.append(cells)

    def finish(self, columns: Array, share: Share) -> Bins:
        xp, storage = self._backend.xp, self._storage
        entry_count = summed(share.peers, sum(map(len, self._entry_parts)))
        if entry_count == 0:
            return Bins(storage, columns)
        features = storage.features.copy()
        has_entries = np.logical_or.reduceat(to_host(self._has_entries), features["first_cell"])
        share.peers.sum(worker_counts := has_entries.astype(np.int32))
        features["has_entries"] = worker_counts > 0
        storage = replace(storage, features=features, entries_per_row=entry_count / share.total)
        entries = xp.concatenate(self._entry_parts)
        return Bins(storage, columns, starts_of(self._lengths, xp), entries)

    def _bytes_of_cells(self, row_count: int, width: int) -> tuple[Array, Array]:
        """For each cell, where the first row has its byte, and that byte. 0 is for none."""
        storage = self._storage
        plain_count = len(storage.features) - len(self.listed)
        bundled = storage.byte_cells[plain_count:]
        bundle, byte = np.nonzero(bundled != NONE)
        tile, in_tile = np.divmod(bundle + plain_count, width)
        places = np.zeros(storage.cell_count, np.int64)
        cell_bytes = np.zeros(storage.cell_count, np.uint8)
        places[bundled[bundle, byte]] = tile * row_count * width + in_tile
        cell_bytes[bundled[bundle, byte]] = byte
        return self._backend.asarray(places), self._backend.asarray(cell_bytes)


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
