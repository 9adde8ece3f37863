"""A table of numbers whose rows lie in pieces, in this process and on other workers.

Samples are drawn by row number, so they do not depend on where the pieces end.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from gpuboost.backends.memory import to_host
from gpuboost.backends.peers import Peers, Share
from gpuboost.backends.protocol import Array, Backend
from gpuboost.data.pieces import READ_COLUMNS, Piece, Pieces, Reread, alike, rows_within
from gpuboost.data.tables import BaseTable, MatrixTable
from gpuboost.randomness import sample_rows
from gpuboost.workers import slices

GLANCE_ROWS = 512


@dataclass(frozen=True)
class Spread:
    tables: Iterable[BaseTable]
    """This process's. A list if they are all in memory. None of them is empty."""
    feature_count: int
    share: Share
    is_sparse: bool = False
    remembered: Mapping[int, "Spread"] = field(default_factory=dict)
    """Samples, by their size."""
    select_stored: Callable[[np.ndarray], "Spread"] | None = None
    """If columns are stored apart: a `select` whose passes read no others."""

    @classmethod
    def of(cls, table: BaseTable, share: Share) -> "Spread":
        """From a dense table with all of this process's rows."""
        return cls([table] if table.shape[0] else [], table.shape[1], share)

    @classmethod
    def encoded(
        cls,
        backend: Backend,
        pieces: Pieces,
        rows: Array | None,
        share: Share,
        encode: Callable[[Piece], BaseTable],
        feature_count: int,
    ) -> "Spread":
        """Of these rows, which `share` numbers."""

        def read() -> Iterator[BaseTable]:
            for piece, own in pieces.with_rows(rows):
                if own is None or len(own):
                    yield encode(piece).beside(backend).take(own)

        return cls(alike(pieces.items, read), feature_count, share, pieces.form.is_sparse)

    @property
    def peers(self) -> Peers:
        return self.share.peers

    @property
    def row_count(self) -> int:
        """In this process."""
        return self.share.total if self.share.numbers is None else len(self.share.numbers)

    @property
    def is_held(self) -> bool:
        return isinstance(self.tables, list)

    def __iter__(self) -> Iterator[tuple[slice, BaseTable]]:
        start = 0
        for table in self.tables:
            yield slice(start, start := start + table.shape[0]), table

    def select(self, features: np.ndarray) -> "Spread":
        remembered = {size: own.select(features) for size, own in self.remembered.items()}
        if self.select_stored:
            return replace(self.select_stored(features), remembered=remembered)
        tables = alike(self.tables, lambda: (own.select(features) for own in self.tables))
        return replace(self, tables=tables, feature_count=len(features), remembered=remembered)

    def groups(self, features: np.ndarray) -> Iterator[tuple[np.ndarray, "Spread"]]:
        """As many of these features as should be read together, and their table."""
        size = READ_COLUMNS if self.select_stored else max(len(features), 1)
        return ((features[own], self.select(features[own])) for own in slices(len(features), size))

    def sample(self, size: int) -> "Spread":
        """The rows of `sample_rows`, as a table of their own."""
        if size in self.remembered:
            return self.remembered[size]
        places, share = self._draw(size)

        def read() -> Iterator[BaseTable]:
            taken = (own.take(rows_within(places, part, self.row_count)) for part, own in self)
            return (own for own in taken if own.shape[0])

        return Spread(alike(self.tables, read), self.feature_count, share, self.is_sparse)

    def watched(self, visit: Callable[[slice, BaseTable], None]) -> "Spread":
        """Any pass over it also shows the pieces to `visit`, which so needs no pass of its own."""

        def read() -> Iterator[BaseTable]:
            for part, table in self:
                visit(part, table)
                yield table

        return replace(self, tables=Reread(read), select_stored=None)

    def remembering(self, size: int) -> "Spread":
        """Copies a sample during the next pass, if reading it would take another."""
        if self.is_held or self.is_sparse:
            return self
        places, share = self._draw(size)
        length = self.row_count if places is None else len(places)
        columns, is_filled = (
            np.empty((self.feature_count, length)),
            np.zeros(self.feature_count, bool),
        )

        def fill(features: np.ndarray, part: slice, table: BaseTable) -> None:
            if is_filled[features].all():
                return
            first = part.start if places is None else places.searchsorted(np.int32(part.start))
            taken = table.take(rows_within(places, part, self.row_count))
            if taken.shape[0]:
                columns[features, first : first + taken.shape[0]] = to_host(all_cells(taken)).T
            is_filled[features] |= part.stop == self.row_count

        def read() -> Iterator[BaseTable]:
            for features, group in self.groups(np.flatnonzero(~is_filled)):
                for part, table in group:
                    fill(features, part, table)
            yield from Spread.of(MatrixTable.of(columns.T), share).tables

        def select_stored(features: np.ndarray) -> Spread:
            return self.select(features).watched(partial(fill, features))

        return replace(
            self.watched(partial(fill, np.arange(self.feature_count))),
            remembered={**self.remembered, size: Spread(Reread(read), self.feature_count, share)},
            select_stored=select_stored if self.select_stored else None,
        )

    def joined(self) -> BaseTable:
        """This process's rows as one table. If they are in several pieces, it is a dense copy."""
        is_narrow = self.is_held and all(own.dtype == np.float32 for own in self.tables)
        columns = np.empty((self.feature_count, 0), np.float32 if is_narrow else np.float64)
        for part, table in self:
            if table.shape[0] == self.row_count:
                return table
            if part.start == 0:
                columns = np.empty((self.feature_count, self.row_count), columns.dtype)
            columns[:, part] = to_host(all_cells(table)).T
        return MatrixTable.of(columns.T)

    def _draw(self, size: int) -> tuple[np.ndarray | None, Share]:
        share, numbers = self.share, sample_rows(self.share.total, size)
        if numbers is None:
            return None, share
        if share.numbers is None:
            return numbers, Share(size)
        places = share.places_of(numbers)
        return places, Share(size, share.peers, np.searchsorted(numbers, share.numbers[places]))


def all_cells(table: BaseTable) -> Array:
    return table.read(slice(0, table.shape[0]))
