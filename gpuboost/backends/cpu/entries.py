"""Twin of entries.cu."""

import numpy as np

from gpuboost.backends.cpu.histogram import Build
from gpuboost.backends.cpu.quantise import join_limbs
from gpuboost.backends.protocol import Bins
from gpuboost.ranges import concatenated_ranges
from gpuboost.workers import slices

_CALL_ENTRIES = 2**16


def add_entries(bins: Bins, build: Build) -> None:
    assert bins.row_starts is not None
    assert bins.entries is not None
    part_rows = max(int(_CALL_ENTRIES / max(bins.storage.entries_per_row, 1)), 1)
    for part in slices(len(build.rows), part_rows):
        rows = build.rows[part]
        firsts = bins.row_starts.take(rows)
        lengths = bins.row_starts[1:].take(rows) - firsts
        if bins.storage.entries_per_row < 0.5:
            some = np.flatnonzero(lengths != 0)
            rows, firsts, lengths = rows[some], firsts[some], lengths[some]
        cells = bins.entries.take(concatenated_ranges(firsts, lengths)).astype(np.intp)
        sums = join_limbs(build.limbs.take(rows, axis=1))
        for plane, values in zip(build.histogram[:2], sums[:2], strict=True):
            np.add.at(plane, cells, values.repeat(lengths))
        np.add.at(build.histogram[2], cells, 1)
