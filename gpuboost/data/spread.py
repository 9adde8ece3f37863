"""A table of numbers whose rows lie in pieces, in this process and on other workers.

Samples are drawn by row number, so they do not depend on where the pieces end.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from gpuboost.backends.memory import to_host
from gpuboost.backends.peers import Peers, Share
from gpuboost.backends.protocol import Array, Backend
from gpuboost.data.pieces import Piece, Pieces, Reread, alike, rows_within
from gpuboost.data.tables import BaseTable, MatrixTable
from gpuboost.randomness import sample_rows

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
        return replace(
            self,
            tables=alike(self.tables, lambda: (own.select(features) for own in self.tables)),
            feature_count=len(features),
            select_stored=None,
            remembered={size: own.select(features) for size, own in self.remembered.items()},
        )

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
        columns, filled = np.empty((self.feature_count, length)), 0

        def fill(part: slice, table: BaseTable) -> None:
            nonlocal filled
            first = part.start if places is None else places.searchsorted(np.int32(part.start))
            if first == filled < length:  # or an earlier pass came this far
                taken = table.take(rows_within(places, part, self.row_count))
                filled += taken.shape[0]
                _copy(taken, columns[:, first:filled])

        def read() -> Iterator[BaseTable]:
            for part, table in self if filled < length else ():
                fill(part, table)
            yield from Spread.of(MatrixTable.of(columns.T), share).tables

        sample = Spread(Reread(read), self.feature_count, share)
        return replace(self.watched(fill), remembered={**self.remembered, size: sample})

    def joined(self) -> BaseTable:
        """This process's rows as one table. If they are in several pieces, it is a dense copy."""
        is_narrow = self.is_held and all(own.dtype == np.float32 for own in self.tables)
        columns = np.empty((self.feature_count, 0), np.float32 if is_narrow else np.float64)
        for part, table in self:
            if table.shape[0] == self.row_count:
                return table
            if part.start == 0:
                columns = np.empty((self.feature_count, self.row_count), columns.dtype)
            _copy(table, columns[:, part])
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


def _copy(table: BaseTable, columns: np.ndarray) -> None:
    if table.shape[0]:
        columns[:] = to_host(all_cells(table)).T
