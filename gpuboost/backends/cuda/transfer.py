"""Presents a table to kernels: in place if it is on the card, in chunks if it is not."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuboost.backends.cuda import runtime
from gpuboost.backends.protocol import Array, Table
from gpuboost.layout import Value
from gpuboost.workers import Workers, slices

CHUNK_BYTES = 2**25
_THREAD_BYTES = 2**21


def pinned_array(dtype: np.dtype, count: int) -> np.ndarray:
    """Host memory that a copy can read or fill while the host goes on."""
    memory = runtime.import_cupy().cuda.alloc_pinned_memory(count * dtype.itemsize)
    return np.frombuffer(memory, dtype, count)


def describe(matrix: Array, first_row: int) -> dict[str, Any]:
    return {
        "matrix": matrix,
        "row_stride": matrix.strides[0],
        "column_stride": matrix.strides[1],
        "value_type": Value[matrix.dtype.name.upper()],
        "length": len(matrix),
        "first_row": first_row,
    }


@dataclass
class _Stage:
    """A pinned buffer, and the event after which it may be filled again."""

    buffer: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint8))
    copied: Any = None

    def wait(self) -> None:
        if self.copied is not None:
            self.copied.synchronize()
            self.copied = None


class Uploader:
    """The host fills one pinned buffer while the card copies from the other."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._stages = [_Stage(), _Stage()]

    def chunks(self, table: Table, part: slice | None = None) -> Iterator[dict[str, Any]]:
        """Yields kernel arguments for consecutive stretches of rows, counted from the part's first.

        A chunk is valid until the next is asked for; the stream orders the work on both.
        """
        cupy = runtime.import_cupy()
        part = part or slice(0, table.shape[0])
        row_count, row_bytes = part.stop - part.start, table.shape[1] * table.dtype.itemsize

        def rows_of(chunk: slice) -> slice:
            return slice(part.start + chunk.start, part.start + chunk.stop)

        if table.card is not None:
            chunk_rows = row_count if table.in_place else max(8 * CHUNK_BYTES // row_bytes, 1)
            for chunk in slices(row_count, chunk_rows):
                yield describe(table.read(rows_of(chunk)), chunk.start)
            return
        chunk_rows = min(max(CHUNK_BYTES // row_bytes, 1), row_count)
        landing = cupy.empty(chunk_rows * row_bytes, np.uint8)

        def shaped(flat: Array, length: int) -> Array:
            cells = flat[: length * row_bytes].view(table.dtype)
            return cells.reshape(-1, length).T if table.by_column else cells.reshape(length, -1)

        for chunk in slices(row_count, chunk_rows):
            length = chunk.stop - chunk.start
            self._stages.reverse()
            stage = self._stages[0]
            stage.wait()
            if len(stage.buffer) < len(landing):
                stage.buffer = pinned_array(np.dtype(np.uint8), len(landing))
            self._copy(shaped(stage.buffer, length), table, rows_of(chunk))
            landing[: length * row_bytes].set(stage.buffer[: length * row_bytes])
            stage.copied = cupy.cuda.Event(disable_timing=True)
            stage.copied.record()
            yield describe(shaped(landing, length), chunk.start)

    def close(self) -> None:
        for stage in self._stages:
            stage.wait()
        self._stages = [_Stage(), _Stage()]

    def _copy(self, target: np.ndarray, table: Table, rows: slice) -> None:
        """One thread copies more slowly than the bus."""

        def copy_columns(group: slice) -> None:
            target[:, group] = table.select(np.arange(group.start, group.stop)).read(rows)

        def copy_rows(part: slice) -> None:
            target[part] = table.read(slice(rows.start + part.start, rows.start + part.stop))

        count = target.shape[1 if table.by_column else 0]
        parts = slices(count, max(_THREAD_BYTES * count // target.nbytes, 1))
        self._workers.map(copy_columns if table.by_column else copy_rows, parts)
