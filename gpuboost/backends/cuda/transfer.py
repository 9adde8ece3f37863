"""Presents a table to kernels: in place if it is on the card, in chunks if it is not."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from gpuboost.backends.cuda import runtime
from gpuboost.backends.protocol import Array, Table
from gpuboost.layout import Value
from gpuboost.workers import Workers, slices

CHUNK_BYTES = 2**25
_THREAD_BYTES = 2**21
_LEAST_THREADED_BYTES = 2**23  # less is copied sooner than threads are started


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
    """The host fills one pinned buffer while the card copies from the other, and while kernels
    work on the chunk before that."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._stages = [_Stage(), _Stage()]
        self._copy_stream: Any = None

    def upload(self, array: np.ndarray) -> Array:
        """A C-ordered copy on the card. The host does not wait for its last chunks."""
        cupy = runtime.import_cupy()
        uploaded = cupy.empty(array.shape, array.dtype)
        for chunk in slices(len(array), max(CHUNK_BYTES * len(array) // array.nbytes, 1)):
            fill = partial(self._copy_array, array[chunk])
            self._send(uploaded[chunk], fill, cupy.cuda.get_current_stream())
        return uploaded

    def chunks(self, table: Table, part: slice | None = None) -> Iterator[dict[str, Any]]:
        """Yields kernel arguments for consecutive stretches of rows, counted from the part's first.

        A chunk is valid until the next is asked for.
        """
        cupy = runtime.import_cupy()
        part = part or slice(0, table.shape[0])
        row_count, width = part.stop - part.start, table.shape[1]
        row_bytes = width * table.dtype.itemsize
        if table.card is not None:
            chunk_rows = max(row_count if table.in_place else 8 * CHUNK_BYTES // row_bytes, 1)
            for chunk in slices(row_count, chunk_rows):
                yield describe(table.read(_within(part, chunk)), chunk.start)
            return

        chunks = slices(row_count, max(CHUNK_BYTES // row_bytes, 1))
        landings = [cupy.empty((own.stop - own.start) * width, table.dtype) for own in chunks[:2]]
        work = copying = cupy.cuda.get_current_stream()
        if len(chunks) > 1:
            copying = self._copy_stream = self._copy_stream or cupy.cuda.Stream(non_blocking=True)
        # The pool hands out memory that earlier work on its stream may still be using.
        vacated = [work.record()] * len(landings)
        for number, chunk in enumerate(chunks):
            length, turn = chunk.stop - chunk.start, number % 2
            shape = (width, length) if table.by_column else (length, width)
            landing = landings[turn][: length * width].reshape(shape)
            fill = partial(self._copy_table, table, _within(part, chunk))
            copying.wait_event(vacated[turn])
            work.wait_event(self._send(landing, fill, copying))
            yield describe(landing.T if table.by_column else landing, chunk.start)
            vacated[turn] = work.record()

    def close(self) -> None:
        for stage in self._stages:
            stage.wait()
        self._stages, self._copy_stream = [_Stage(), _Stage()], None

    def _send(self, target: Array, fill: Callable[[np.ndarray], None], stream: Any) -> Any:
        """Copies what `fill` writes to `target`. Returns the event after which it has arrived."""
        self._stages.reverse()
        stage = self._stages[0]
        stage.wait()
        if len(stage.buffer) < target.nbytes:
            stage.buffer = pinned_array(np.dtype(np.uint8), target.nbytes)
        staged = stage.buffer[: target.nbytes].view(target.dtype).reshape(target.shape)
        fill(staged)
        target.set(staged, stream)
        stage.copied = stream.record()
        return stage.copied

    def _copy_array(self, source: np.ndarray, target: np.ndarray) -> None:
        parts = _shares(len(target), target.nbytes)
        self._workers.map(lambda part: np.copyto(target[part], source[part]), parts)

    def _copy_table(self, table: Table, rows: slice, target: np.ndarray) -> None:
        """`target` is transposed if the table is read by column."""

        def copy(part: slice) -> None:
            if table.by_column:
                target[part] = table.select(np.arange(part.start, part.stop)).read(rows).T
            else:
                target[part] = table.read(_within(rows, part))

        self._workers.map(copy, _shares(len(target), target.nbytes))


def _shares(length: int, byte_count: int) -> list[slice]:
    """For the threads, since one copies more slowly than the bus."""
    share_bytes = byte_count if byte_count < _LEAST_THREADED_BYTES else _THREAD_BYTES
    return slices(length, max(share_bytes * length // byte_count, 1))


def _within(whole: slice, part: slice) -> slice:
    return slice(whole.start + part.start, whole.start + part.stop)
