"""The user's data as a table of numbers, which is read in parts and never copied whole."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from gpuboost.backends.memory import card_of, module_on, to_host
from gpuboost.backends.protocol import Array, Backend
from gpuboost.backends.selection import widen
from gpuboost.workers import slices

_TURN_CELLS = 2**13  # that are transposed at once, within the first cache

Rows: TypeAlias = "slice | Array"
"""A slice, or ascending indices in the memory of the table."""


@dataclass(frozen=True, eq=False, kw_only=True)
class BaseTable:
    """Implements `protocol.Table`, given `select` and `_read`."""

    shape: tuple[int, int]
    dtype: np.dtype
    card: int | None
    by_column: bool = False
    rows: Array | None = None

    @property
    def in_place(self) -> bool:
        return False

    def take(self, rows: Array | None) -> Self:
        """The table with only these rows, which ascend. None takes all."""
        if rows is None:
            return self
        with module_on(self.card) as xp:
            rows = to_host(rows) if self.card is None else xp.asarray(rows)
            rows = rows if self.rows is None else self.rows[rows]
        return replace(self, shape=(len(rows), self.shape[1]), rows=rows)

    def part(self, rows: slice) -> Self:
        """The table with only this stretch of its rows."""
        return self.take(np.arange(rows.start, rows.stop))

    def select(self, features: np.ndarray) -> Self:
        raise NotImplementedError

    def beside(self, backend: Backend) -> Self:
        """The table in the backend's memory, where moving it whole beats moving dense parts."""
        return self

    def read(self, part: slice) -> Array:
        if self.card is None:
            return self._read(self._rows_of(part))
        with module_on(self.card):
            return self._read(self._rows_of(part))

    def columns(self, part: slice) -> Iterator[Array]:
        cells = self.read(part)
        if self.card is not None or self.by_column:
            return iter(cells.T)
        # Read in place, each column would miss the cache in every row.
        columns = np.empty(cells.shape[::-1], cells.dtype)
        for rows in slices(len(cells), max(_TURN_CELLS // len(columns), 64)):
            columns[:, rows] = cells[rows].T
        return iter(columns)

    def _rows_of(self, part: slice) -> Rows:
        return part if self.rows is None else self.rows[part]

    def _read(self, rows: Rows) -> Array:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class MatrixTable(BaseTable):
    matrix: Array
    features: np.ndarray | None = None

    @classmethod
    def of(cls, matrix: Array) -> "MatrixTable":
        return cls(
            shape=matrix.shape,
            dtype=matrix.dtype,
            card=card_of(matrix),
            by_column=abs(matrix.strides[0]) < abs(matrix.strides[1]),
            matrix=matrix,
        )

    @property
    def in_place(self) -> bool:
        return self.rows is None and self.features is None

    def part(self, rows: slice) -> Self:
        if self.rows is not None:
            return super().part(rows)
        return replace(
            self, shape=(rows.stop - rows.start, self.shape[1]), matrix=self.matrix[rows]
        )

    def select(self, features: np.ndarray) -> Self:
        shape = self.shape[0], len(features)
        if self.features is not None:
            features = self.features[features]
        first, stop = (int(features[0]), int(features[-1]) + 1) if len(features) else (0, 0)
        within = None if stop - first == len(features) else features - first
        return replace(self, shape=shape, matrix=self.matrix[:, first:stop], features=within)

    def _read(self, rows: Rows) -> Array:
        if self.features is None:
            return self.matrix[rows]
        if self.by_column and isinstance(rows, slice):
            return self.matrix.T[self.features, rows].T
        if self.card is None and 4 * len(self.features) >= self.matrix.shape[1]:
            return self.matrix[rows].take(self.features, axis=1)  # several times quicker
        return self.matrix[rows if isinstance(rows, slice) else rows[:, None], self.features]


@dataclass(frozen=True, eq=False, kw_only=True)
class ColumnTable(BaseTable):
    readers: Sequence[Callable[[Rows], Array]]

    def select(self, features: np.ndarray) -> Self:
        readers = [self.readers[feature] for feature in features]
        return replace(self, shape=(self.shape[0], len(readers)), readers=readers)

    def columns(self, part: slice) -> Iterator[Array]:
        if self.card is not None:
            return super().columns(part)
        return (reader(self._rows_of(part)) for reader in self.readers)

    def _read(self, rows: Rows) -> Array:
        length = len(range(self.shape[0])[rows] if isinstance(rows, slice) else rows)
        with module_on(self.card) as xp:
            columns = xp.empty((len(self.readers), length), self.dtype)
        for feature, reader in enumerate(self.readers):
            values = reader(rows)
            on_gpu_and_widens = self.card is not None and self.dtype == np.float64
            columns[feature] = widen(values) if on_gpu_and_widens else values
        return columns.T


Recoder: TypeAlias = Callable[[Array], Array]


@dataclass(frozen=True, eq=False, kw_only=True)
class RecodedTable(BaseTable):
    """An array or sparse matrix in which some columns become the numbers of their levels."""

    source: BaseTable
    recoders: Mapping[int, Recoder]

    @classmethod
    def of(cls, source: BaseTable, recoders: Mapping[int, Recoder]) -> "RecodedTable":
        dtype = np.dtype(np.float32 if source.dtype == np.float32 else np.float64)
        return cls(
            shape=source.shape,
            dtype=dtype if recoders else source.dtype,
            card=source.card,
            by_column=source.by_column,
            source=source,
            recoders=recoders,
        )

    def take(self, rows: Array | None) -> "RecodedTable":
        return self.of(self.source.take(rows), self.recoders)

    def select(self, features: np.ndarray) -> "RecodedTable":
        kept = enumerate(features.tolist())
        recoders = {place: self.recoders[own] for place, own in kept if own in self.recoders}
        return self.of(self.source.select(features), recoders)

    def beside(self, backend: Backend) -> "RecodedTable":
        return self.of(self.source.beside(backend), self.recoders)

    def _read(self, rows: Rows) -> Array:
        raw = self.source.read(rows)
        if not self.recoders:
            return raw
        cells = raw.astype(self.dtype)
        for feature, recode in self.recoders.items():
            cells[:, feature] = recode(raw[:, feature])
        return cells
