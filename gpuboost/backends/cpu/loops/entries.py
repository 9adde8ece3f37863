"""The loops of entries.py, and the sums of the wide features."""

from typing import Any

import numpy as np
from numpy import uint32, uint64

from gpuboost.backends.cpu.loops.histogram import ROWS_AHEAD
from gpuboost.backends.cpu.loops.intrinsics import loop, prefetch
from gpuboost.backends.cpu.loops.stored import Stored
from gpuboost.backends.cpu.loops.team import lock, unlock

_BLOCK_ROWS = 2**12  # whose units are still in the cache for the next feature


@loop
def add_entries(
    stored: Stored,
    in_tree: np.ndarray,
    node: Any,
    arrays: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    board: np.ndarray,
    task: Any,
) -> None:
    """A task with only some of a node's rows sums them in a clear histogram of its thread's."""
    units, tree_rows, spare, histogram = arrays
    is_whole = task["end"] - task["begin"] == node["end"] - node["begin"]
    sums = histogram if is_whole else spare
    for begin in range(task["begin"], task["end"], _BLOCK_ROWS):
        rows = tree_rows[begin : min(begin + _BLOCK_ROWS, task["end"])]
        for place in range(len(stored.wide_features)):
            feature = stored.wide_features[place]
            if in_tree[feature]:
                first_cell = stored.features[feature]["first_cell"]
                _add_wide(stored.wide_bins[place], first_cell, rows, units, sums)
        if len(stored.entries):
            _add_listed(stored.row_starts, stored.entries, rows, units, sums)
    if not is_whole:
        lock(board, task["node"])
        for kind in range(3):
            target, source = histogram[kind], spare[kind]
            for cell in range(uint64(len(source))):
                target[cell] += source[cell]
                source[cell] = 0
        unlock(board, task["node"])


@loop
def _add_wide(
    bins: np.ndarray, first: int, rows: np.ndarray, units: np.ndarray, sums: np.ndarray
) -> None:
    gradients, hessians, counts = sums[0, first:], sums[1, first:], sums[2, first:]
    for place in range(uint64(len(rows))):
        ahead = uint32(rows[min(place + uint64(2 * ROWS_AHEAD), uint64(len(rows) - 1))])
        prefetch(bins, ahead)
        prefetch(units, uint64(2) * ahead)
        row = uint64(uint32(rows[place]))
        own = bins[row]
        gradients[own] += units[uint64(2) * row]
        hessians[own] += units[uint64(2) * row + uint64(1)]
        counts[own] += 1


@loop
def _add_listed(
    starts: np.ndarray, entries: np.ndarray, rows: np.ndarray, units: np.ndarray, sums: np.ndarray
) -> None:
    gradients, hessians, counts = sums[0], sums[1], sums[2]
    for place in range(len(rows)):
        prefetch(starts, rows[min(place + 2 * ROWS_AHEAD, len(rows) - 1)])
        ahead = uint32(rows[min(place + ROWS_AHEAD, len(rows) - 1)])
        prefetch(entries, starts[ahead])
        prefetch(units, uint64(2) * ahead)
        row = uint64(uint32(rows[place]))
        gradient, hessian = units[uint64(2) * row], units[uint64(2) * row + uint64(1)]
        for entry in range(uint64(starts[row]), uint64(starts[row + uint64(1)])):
            cell = uint32(entries[entry])
            gradients[cell] += gradient
            hessians[cell] += hessian
            counts[cell] += 1
