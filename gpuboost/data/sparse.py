"""SciPy's and CuPy's sparse matrices as tables, and the non-zero cells of any table."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from types import ModuleType
from typing import Any, NamedTuple, Self

import numpy as np

from gpuboost.backends.memory import card_of, module_on, to_host
from gpuboost.backends.protocol import Array, Backend
from gpuboost.data.tables import BaseTable, RecodedTable, Rows
from gpuboost.ranges import count_each, gathered_ranges, starts_of

_DROPPED = -1


class Entries(NamedTuple):
    """Cells of some rows, in order of row and then feature. All other cells are zero."""

    rows: Array
    """Counted from the first of these rows."""
    features: Array
    values: Array
    """May be a view of the user's."""


def is_sparse_matrix(X: Any) -> bool:
    """By its methods, since CuPy's sparse package may be absent or fail to import."""
    return hasattr(X, "tocsr") and hasattr(X, "nnz")


@dataclass(frozen=True, eq=False, kw_only=True)
class SparseTable(BaseTable):
    """Compressed rows, each with ascending columns and no duplicates."""

    starts: Array
    stored_columns: Array
    values: Array
    feature_of_column: Array
    """_DROPPED for a column that was not selected."""

    @classmethod
    def of(cls, matrix: Any) -> "SparseTable":
        card = card_of(getattr(matrix, "data", None))
        with module_on(card) as xp:
            compressed = matrix.tocsr()
            if not compressed.has_canonical_format:
                compressed = compressed.copy()
                compressed.sum_duplicates()
            return cls(
                shape=compressed.shape,
                dtype=compressed.data.dtype,
                card=card,
                starts=compressed.indptr,
                stored_columns=compressed.indices,
                values=compressed.data,
                feature_of_column=xp.arange(compressed.shape[1], dtype=np.int32),
            )

    def select(self, features: np.ndarray) -> Self:
        places = np.full(self.shape[1] + 1, _DROPPED, np.int32)  # the last one is _DROPPED's own
        places[features] = np.arange(len(features))
        with module_on(self.card) as xp:
            selected = xp.asarray(places)[self.feature_of_column]
        return replace(self, shape=(self.shape[0], len(features)), feature_of_column=selected)

    def beside(self, backend: Backend) -> Self:
        starts = backend.asarray(self.starts)
        return replace(
            self,
            card=card_of(starts),
            rows=None if self.rows is None else backend.asarray(self.rows),
            starts=starts,
            stored_columns=backend.asarray(self.stored_columns),
            values=backend.asarray(self.values),
            feature_of_column=backend.asarray(self.feature_of_column),
        )

    def parts(self, entry_count: int) -> list[slice]:
        """Stretches of rows that have about so many stored cells each."""
        with module_on(self.card) as xp:
            _, lengths = self._spans(self._rows_of(slice(None)))
            starts = starts_of(lengths + 1, xp)
            marks = xp.arange(0, int(starts[-1]), entry_count)
            firsts = to_host(xp.searchsorted(starts, marks)).tolist()
        return [slice(*bounds) for bounds in pairwise(sorted({*firsts, self.shape[0]}))]

    def entries(self, part: slice) -> Entries:
        return self._entries(self._rows_of(part))[0]

    def _spans(self, rows: Rows) -> tuple[Array, Array]:
        firsts = self.starts[:-1][rows]
        return firsts, self.starts[1:][rows] - firsts

    def _entries(self, rows: Rows) -> tuple[Entries, int]:
        with module_on(self.card) as xp:
            firsts, lengths = self._spans(rows)
            if isinstance(rows, slice) and self.card is None and len(firsts):
                owners = np.arange(len(firsts)).repeat(lengths)
                places = slice(int(firsts[0]), int(firsts[0]) + len(owners))
            else:
                owners, places = gathered_ranges(firsts, starts_of(lengths, xp), xp)
            features, values = self.stored_columns[places].astype(np.int64), self.values[places]
            if self.shape[1] < len(self.feature_of_column):
                features = self.feature_of_column[features]
                kept = xp.flatnonzero(features != _DROPPED)
                if len(kept) < len(features):
                    owners, features, values = owners[kept], features[kept], values[kept]
            return Entries(owners, features, values), len(firsts)

    def _read(self, rows: Rows) -> Array:
        entries, length = self._entries(rows)
        with module_on(self.card) as xp:
            cells = xp.zeros((length, self.shape[1]), self.dtype)
        cells[entries.rows, entries.features] = entries.values
        return cells


def sparse_source(table: BaseTable) -> SparseTable | None:
    source = table.source if isinstance(table, RecodedTable) else table
    return source if isinstance(source, SparseTable) else None


def read_entries(backend: Backend, table: BaseTable) -> Iterator[tuple[slice, Entries]]:
    """Every cell that is not zero, and maybe some that are, as float64 in the backend's memory."""
    xp, sparse = backend.xp, sparse_source(table)
    if sparse is None:
        for part, cells in backend.read_parts(table):
            # By their bits, since a GPU would take a denormal for zero.
            flat = cells.ravel()
            found = xp.flatnonzero(flat.view(f"u{cells.itemsize}") != 0)
            rows = found // table.shape[1]
            yield part, Entries(rows, found - rows * table.shape[1], backend.widen(flat[found]))
        return

    recoders = table.recoders if isinstance(table, RecodedTable) else {}
    # Where 0 is a level it is the first, so that an implicit zero needs no recoding.
    lack_zero = {
        own for own, recode in recoders.items() if recode(np.zeros(1, sparse.dtype))[0] != 0
    }
    for part in sparse.parts(backend.part_size):
        rows, features, stored = sparse.entries(part)
        values = backend.widen(stored.copy() if recoders else stored)  # which may be the user's
        entries, lacking = Entries(rows, features, values), []
        if recoders:
            order = xp.argsort(features)
            starts = starts_of(to_host(count_each(features, table.shape[1], xp))).tolist()
        for feature, recode in recoders.items():
            own = order[starts[feature] : starts[feature + 1]]
            if len(own):
                values[own] = recode(stored[own])
            if feature in lack_zero and len(own) < part.stop - part.start:
                lacking.append(feature)
        for feature in lacking:
            entries = _with_zeros_missing(xp, entries, feature, part.stop - part.start)
        yield part, entries


def _with_zeros_missing(xp: ModuleType, entries: Entries, feature: int, row_count: int) -> Entries:
    is_implicit = xp.ones(row_count, bool)
    is_implicit[entries.rows[entries.features == feature]] = False
    rows = xp.flatnonzero(is_implicit)
    added = rows, xp.full(len(rows), feature, np.int32), xp.full(len(rows), np.nan)
    joined = [xp.concatenate(pair) for pair in zip(entries, added, strict=True)]
    order = xp.argsort(joined[0] << 32 | joined[1])
    return Entries(*(own[order] for own in joined))
