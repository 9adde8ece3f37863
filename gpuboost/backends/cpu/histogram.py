"""Twin of histogram.cu. A histogram is (3, cells): gradients, hessians and counts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gpuboost.backends.cpu.quantise import EXACT_ROWS, join_limbs
from gpuboost.backends.protocol import Bins
from gpuboost.layout import BYTE_VALUES, NONE
from gpuboost.ranges import starts_of
from gpuboost.workers import Workers, slices

_PIECE_ROWS = 2**15
_PIECE_CELLS = 2**17  # of the tables of the nodes in a piece
_CALL_CELLS = 2**15  # features share a call until it has this many cells to add
assert _PIECE_ROWS <= EXACT_ROWS


@dataclass(frozen=True)
class Build:
    rows: np.ndarray
    limbs: np.ndarray
    histogram: np.ndarray


class HistogramBuilder:
    """Sums by byte, and then moves each byte's sums to its cell."""

    def __init__(self, bins: Bins, workers: Workers) -> None:
        self._bins, self._workers = bins, workers
        self._heights = bins.storage.column_heights
        self.select_columns(np.arange(bins.storage.column_count))

    def select_columns(self, columns: np.ndarray) -> None:
        storage, heights = self._bins.storage, self._heights[columns]
        self._columns = slice(None) if len(columns) == storage.column_count else columns
        self._offsets = starts_of(heights)
        cells = storage.byte_cells[self._columns][np.arange(BYTE_VALUES) < heights[:, None]]
        self._bytes: np.ndarray | slice = np.flatnonzero(cells != NONE)
        self._cells: np.ndarray | slice = cells[self._bytes].astype(np.intp)
        if np.array_equal(cells, np.arange(storage.cell_count)):
            self._bytes = self._cells = slice(None)

    def build_histograms(self, builds: Sequence[Build]) -> None:
        for build in builds:
            build.histogram.fill(0)
        if len(self._offsets) == 1:
            return
        pieces = list(_pieces(builds, max(_PIECE_CELLS // int(self._offsets[-1]), 1)))
        sum_piece = partial(_sum_piece, self._bins.columns[0], self._columns, self._offsets)
        # In waves, so that the sums waiting to be added stay few.
        for wave in slices(len(pieces), 64):
            sums = self._workers.map(sum_piece, pieces[wave])
            for piece, piece_sums in zip(pieces[wave], sums, strict=True):
                for node, build in enumerate(piece):
                    for plane, own in zip(build.histogram, piece_sums[:, node], strict=True):
                        plane[self._cells] += own[self._bytes]


def _pieces(builds: Sequence[Build], most_nodes: int) -> Iterator[list[Build]]:
    """Cuts large nodes and joins small ones, so that a NumPy call has a cache's worth of rows."""
    piece: list[Build] = []
    room = _PIECE_ROWS
    for build in builds:
        for part in slices(len(build.rows), _PIECE_ROWS):
            rows = build.rows[part]
            if piece and (
                len(rows) > room
                or len(piece) == most_nodes
                or len(build.limbs) != len(piece[0].limbs)
            ):
                yield piece
                piece, room = [], _PIECE_ROWS
            piece.append(Build(rows, build.limbs, build.histogram))
            room -= len(rows)
    if piece:
        yield piece


def _sum_piece(
    cells: np.ndarray, chosen: np.ndarray | slice, offsets: np.ndarray, piece: list[Build]
) -> np.ndarray:
    """Returns (3, nodes, cells)."""
    rows = np.concatenate([build.rows for build in piece])
    limbs = np.concatenate([build.limbs.take(build.rows, axis=1) for build in piece], axis=1)
    columns = cells.take(rows, axis=0).T[chosen]
    cell_count = int(offsets[-1])
    tables = np.zeros((len(limbs), len(piece) * cell_count), np.complex128)
    node_starts = np.repeat(np.arange(len(piece)) * cell_count, [len(b.rows) for b in piece])

    group_size = min(max(_CALL_CELLS // len(rows), 1), len(columns))
    limbs = np.tile(limbs, group_size) if group_size > 1 else limbs
    for group in slices(len(columns), group_size):
        indices = columns[group].astype(np.intp, order="C")
        first = offsets[group.start]
        if group_size > 1:
            indices += offsets[group, None] - first
        if len(piece) > 1:
            indices += node_starts
        for table, values in zip(tables, limbs, strict=True):
            np.add.at(table[first:], indices.ravel(), values[: indices.size])

    return join_limbs(tables).reshape(3, len(piece), -1)
