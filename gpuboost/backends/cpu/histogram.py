"""Twin of histogram.cu. A histogram is (3, cells): gradients, hessians and counts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gpuboost.backends.cpu.quantise import COUNT_SHIFT, EXACT_ROWS
from gpuboost.backends.protocol import Bins
from gpuboost.layout import LIMB_BITS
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
    """Zero on entry."""


def build_histograms(bins: Bins, builds: Sequence[Build], workers: Workers) -> None:
    offsets = np.concatenate([[0], np.cumsum(bins.bin_counts)])
    pieces = list(_pieces(builds, max(_PIECE_CELLS // int(offsets[-1]), 1)))
    # In waves, so that the sums waiting to be added stay few.
    for wave in slices(len(pieces), 64):
        sums = workers.map(lambda piece: _sum_piece(bins.cells, offsets, piece), pieces[wave])
        for piece, piece_sums in zip(pieces[wave], sums, strict=True):
            for node, build in enumerate(piece):
                np.add(build.histogram, piece_sums[:, node], out=build.histogram)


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


def _sum_piece(cells: np.ndarray, offsets: np.ndarray, piece: list[Build]) -> np.ndarray:
    """Returns (3, nodes, cells)."""
    rows = np.concatenate([build.rows for build in piece])
    limbs = np.concatenate([build.limbs.take(build.rows, axis=1) for build in piece], axis=1)
    columns = cells.take(rows, axis=0).T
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

    packed = tables.imag.astype(np.int64)
    sums = np.stack([tables.real.astype(np.int64), packed & 2**COUNT_SHIFT - 1])
    for limb in range(1, len(tables)):
        sums[:, 0] += sums[:, limb] << limb * LIMB_BITS
    return np.concatenate([sums[:, 0], packed[:1] >> COUNT_SHIFT]).reshape(3, len(piece), -1)
