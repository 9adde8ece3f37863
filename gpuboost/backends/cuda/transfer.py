"""Presents a user's matrix to kernels: in place if it is on the card, in chunks if it is not."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuboost.backends.cuda import runtime
from gpuboost.backends.protocol import Array
from gpuboost.layout import Value
from gpuboost.workers import Workers, slices

CHUNK_BYTES = 2**25
_THREAD_BYTES = 2**21


def pinned_array(dtype: np.dtype, count: int) -> np.ndarray:
    """Host memory that a copy can read or fill while the host goes on."""
    memory = runtime.import_cupy().cuda.alloc_pinned_memory(count * dtype.itemsize)
    return np.frombuffer(memory, dtype, count)


def _describe(matrix: Array, picked: Array | None, first_row: int) -> dict[str, Any]:
    return {
        "matrix": matrix,
        "row_stride": matrix.strides[0],
        "column_stride": matrix.strides[1],
        "value_type": Value[matrix.dtype.name.upper()],
        "picked": picked,
        "length": len(matrix if picked is None else picked),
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

    def chunks(self, X: Array, rows: Array | None = None) -> Iterator[dict[str, Any]]:
        """Yields kernel arguments for consecutive stretches of the picked rows.

        A chunk is valid until the next is asked for; the stream orders the work on both.
        """
        cupy = runtime.import_cupy()
        if isinstance(X, cupy.ndarray):
            yield _describe(X, rows, 0)
            return
        host_rows = None if rows is None else rows.get()
        row_count, row_bytes = len(X if rows is None else rows), X.shape[1] * X.itemsize
        by_column = abs(X.strides[0]) < abs(X.strides[1])
        chunk_rows = min(max(CHUNK_BYTES // row_bytes, 1), row_count)
        landing = cupy.empty(chunk_rows * row_bytes, np.uint8)

        def shaped(flat: Array, length: int) -> Array:
            cells = flat[: length * row_bytes].view(X.dtype)
            return cells.reshape(-1, length).T if by_column else cells.reshape(length, -1)

        for chunk in slices(row_count, chunk_rows):
            length = chunk.stop - chunk.start
            self._stages.reverse()
            stage = self._stages[0]
            stage.wait()
            if len(stage.buffer) < len(landing):
                stage.buffer = pinned_array(np.dtype(np.uint8), len(landing))
            if host_rows is None:
                self._copy(shaped(stage.buffer, length), X[chunk], None)
            else:
                self._copy(shaped(stage.buffer, length), X, host_rows[chunk])
            landing[: length * row_bytes].set(stage.buffer[: length * row_bytes])
            stage.copied = cupy.cuda.Event(disable_timing=True)
            stage.copied.record()
            yield _describe(shaped(landing, length), None, chunk.start)

    def close(self) -> None:
        for stage in self._stages:
            stage.wait()
        self._stages = [_Stage(), _Stage()]

    def _copy(self, target: np.ndarray, X: np.ndarray, rows: np.ndarray | None) -> None:
        """One thread copies more slowly than the bus."""

        def copy_part(part: slice) -> None:
            target[part] = X[part] if rows is None else X[rows[part]]

        part_rows = max(_THREAD_BYTES // (X.shape[1] * X.itemsize), 1)
        self._workers.map(copy_part, slices(len(target), part_rows))
