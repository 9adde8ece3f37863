"""Parquet files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpuboost.cli.reading.source import Batch, Source

BATCH_CELLS = 2**21
_BUFFER_BYTES = 2**16


class ParquetSource(Source):
    place_word = "row"
    is_typed = True

    def __init__(self, path: Path) -> None:
        with _opened(path) as file:
            self._schema = file.schema_arrow
        super().__init__(path, self._schema.names)

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        names = [self.names[position] for position in positions]
        batch_rows = max(BATCH_CELLS // len(names), 1)
        done = 0
        with _opened(self.path) as file:
            parts = file.iter_batches(batch_rows, columns=names)
            for part in parts if file.metadata.num_rows else [self._schema.empty_table()]:
                columns = {own: _plain(part.column(self.names[own])) for own in positions}
                yield Batch(columns, np.arange(len(part)) + done + 1)
                done += len(part)


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        # With read-ahead, Arrow would hold the whole file, and without a buffer a whole row group.
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=_BUFFER_BYTES) as file:
            yield file
    except (pa.ArrowInvalid, OSError) as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from error


def _plain(cells: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    """With one type for all text, and no dictionary, which would differ from batch to batch."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if cells.type in (pa.large_string(), pa.string_view()):
        cells = cells.cast(pa.string())
    return cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])
