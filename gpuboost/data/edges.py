"""Bin edges. A value belongs to the first bin whose edge is not below it."""

import numpy as np

from gpuboost.backends.protocol import Array, Backend
from gpuboost.randomness import Purpose, hash_counter, stream_key

SAMPLE_ROWS = 200_000


def find_edges(
    backend: Backend, X: Array, rows: Array | None, max_bin: int, seed: int
) -> list[np.ndarray]:
    row_count = len(X if rows is None else rows)
    if row_count > SAMPLE_ROWS:
        sample = backend.asarray(_sample(row_count, seed))
        rows = sample if rows is None else rows[sample]
    return [_edges_within(gaps) for gaps in backend.find_gaps(X, rows, max_bin)]


def _sample(row_count: int, seed: int) -> np.ndarray:
    """One hashed row from each of SAMPLE_ROWS equal stretches of the table."""
    stretches = np.arange(SAMPLE_ROWS + 1, dtype=np.uint64)
    starts = stretches * row_count // SAMPLE_ROWS
    draws = hash_counter(stream_key(seed, Purpose.BIN_SAMPLE), stretches[:-1])
    return np.asarray(starts[:-1] + draws % np.diff(starts), np.int32)


def _edges_within(gaps: np.ndarray) -> np.ndarray:
    """The middle of each gap. Beside an infinity, every finite value stays on the other side."""
    low, high = gaps.T
    with np.errstate(invalid="ignore", under="ignore"):
        middle = np.where(high == np.inf, np.finfo(np.float64).max, low / 2 + high / 2)
    return np.where((low <= middle) & (middle < high), middle, low) + 0.0  # -0.0 becomes 0.0
