"""Twin of sampling.cu."""

from dataclasses import dataclass

import numpy as np

from gpuboost.backends.cpu.arithmetic import CACHED_ELEMENTS
from gpuboost.backends.cpu.links import sum_in_order
from gpuboost.backends.rules import Sampling
from gpuboost.randomness import hash_counter
from gpuboost.workers import slices

_LOW_WORD = np.uint64(2**32 - 1)


@dataclass(frozen=True)
class RowSample:
    rows: np.ndarray
    factors: np.ndarray | None = None
    """What each row's derivatives are multiplied by. None if no row was drawn."""


def draw_sample(derivatives: np.ndarray, sampling: Sampling, random_key: int) -> RowSample:
    row_count = derivatives.shape[2]
    priorities, drawn = np.empty(row_count, np.uint64), np.empty(row_count, bool)
    for part in slices(row_count, CACHED_ELEMENTS):
        bits = hash_counter(random_key, np.arange(part.start, part.stop, dtype=np.uint64))
        drawn[part] = (bits & _LOW_WORD) < sampling.draw_limit
        if sampling.top_count:
            scores = sum_in_order(np.abs(derivatives[0, :, part] * derivatives[1, :, part]))
            priorities[part] = (scores.view(np.uint64) & ~_LOW_WORD) | bits >> 32
    if not sampling.top_count:
        drawn[random_key % row_count] = True
        return RowSample(np.flatnonzero(drawn))
    kept = priorities >= np.partition(priorities, -sampling.top_count)[-sampling.top_count]
    rows = np.flatnonzero(kept | drawn)
    kept_count = np.count_nonzero(kept)
    if kept_count == len(rows):
        return RowSample(rows)
    amplification = (row_count - kept_count) / (len(rows) - kept_count)
    return RowSample(rows, np.where(kept[rows], 1.0, amplification))
