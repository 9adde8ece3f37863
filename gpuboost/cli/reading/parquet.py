"""Parquet files, and folders of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from gpuboost.cli.reading.source import Batch, Source
from gpuboost.data.parquet import ParquetTable, ReadColumns, as_pieces, plain
from gpuboost.data.pieces import Pieces


class ParquetSource(Source):
    place_word = "row"
    is_typed = True

    def __init__(self, path: Path) -> None:
        self._table = ParquetTable(path)
        super().__init__(path, self._table.names)

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        names, done = [self.names[position] for position in positions], 0
        empty = [self._table.files[0].schema.empty_table()]
        for part in self._table.batches(names) if self._table.row_count else empty:
            columns = {own: plain(part.column(self.names[own])) for own in positions}
            yield Batch(columns, np.arange(len(part)) + done + 1)
            done += len(part)


class FolderSource(ParquetSource):
    """It may be larger than memory, so its features are never read whole."""

    def whole(self, positions: Sequence[int]) -> Batch:
        if self._table.row_count == 0:
            raise ValueError(f"The files in {self.path} have no rows.")
        columns = {own: self._table.column(self.names[own]) for own in positions}
        return Batch(columns, np.arange(1, self._table.row_count + 1))

    def features(
        self, positions: Sequence[int], names: Sequence[str], convert: Callable[[Batch], pa.Table]
    ) -> "FolderFeatures":
        """`convert` may be given only some of the columns."""
        self._table.require([self.names[own] for own in positions])
        by_name = dict(zip(names, positions, strict=True))

        def read(chosen: Sequence[str]) -> Iterator[pa.Table]:
            return map(convert, self.batches([by_name[own] for own in chosen]))

        return FolderFeatures(read, self._table.row_count, list(names))

    def locate(self, batch: Batch, position: int, row: int) -> str:
        place = int(batch.places[row])
        for file in self._table.files:
            if place <= file.row_count:
                break
            place -= file.row_count
        return f"{file.path}, row {place}, column {self.names[position]!r}"


@dataclass(frozen=True)
class FolderFeatures:
    """Stands in for a `pyarrow.Table`."""

    read: ReadColumns
    num_rows: int
    column_names: list[str]

    def filter(self, kept: np.ndarray) -> "FolderFeatures":
        def read(chosen: Sequence[str]) -> Iterator[pa.Table]:
            start = 0
            for batch in self.read(chosen):
                yield batch.filter(kept[start : (start := start + len(batch))])

        return FolderFeatures(read, int(kept.sum()), self.column_names)


def pieces_of(features: pa.Table | FolderFeatures) -> Pieces:
    if isinstance(features, FolderFeatures):
        return as_pieces(features.read, features.num_rows, features.column_names)
    return Pieces.of([features])
