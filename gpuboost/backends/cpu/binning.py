"""Twin of binning.cu. Bins are (rows, features)."""

from collections.abc import Sequence

import numpy as np

from gpuboost.backends.cpu.values import widen
from gpuboost.backends.protocol import Bins, count_bins
from gpuboost.layout import MISSING_BIN
from gpuboost.workers import Workers, slices

_CHUNK_CELLS = 2**19


def find_gaps(column: np.ndarray, max_bin: int) -> np.ndarray:
    values = np.sort(widen(column))
    values = values[: np.searchsorted(values, np.nan)]
    # With few distinct values, the bisection would end at one bin for each.
    cuts = np.flatnonzero(values[1:] != values[:-1]) + 1
    if len(cuts) >= max_bin:
        too_fine, step = 0, len(values)
        while step - too_fine > 1:
            middle = (too_fine + step) // 2
            if len(_cuts(values, middle)) < max_bin:
                step = middle
            else:
                too_fine = middle
        cuts = _cuts(values, step)
    return np.stack([values[cuts - 1], values[cuts]], axis=1)


def _cuts(values: np.ndarray, step: int) -> np.ndarray:
    """The run of equal values under every step-th row ends a bin. A run of `step` rows starts one
    too, so a heavy value has one bin to itself however many steps it spans."""
    probed = np.unique(values[step - 1 :: step])
    begins, ends = np.searchsorted(values, probed), np.searchsorted(values, probed, "right")
    cuts = np.union1d(ends, begins[ends - begins >= step])
    return cuts[(cuts > 0) & (cuts < len(values))]


def bin_features(
    X: np.ndarray, rows: np.ndarray | None, edges: Sequence[np.ndarray], workers: Workers
) -> Bins:
    bins = np.empty((len(X if rows is None else rows), len(edges)), np.uint8)

    def bin_chunk(part: slice) -> None:
        chunk = X[part] if rows is None else X[rows[part]]
        for feature, own_edges in enumerate(edges):
            values = widen(chunk[:, feature])
            found = np.searchsorted(own_edges, values) + 1
            found[np.isnan(values)] = MISSING_BIN
            bins[part, feature] = found

    workers.map(bin_chunk, slices(len(bins), max(_CHUNK_CELLS // len(edges), 4096)))
    return Bins(bins, count_bins(edges))
