"""Twin of statistics.cu."""

import numpy as np

from gpuboost.backends.blocks import BlockedRows


def ordered_means(
    rows: BlockedRows, slots: np.ndarray, slot_count: int
) -> tuple[np.ndarray, np.ndarray]:
    sums = np.zeros((len(rows.units), slot_count), np.int64)
    means = np.empty((len(rows.priors), len(slots)))
    for block in rows.blocks:
        own = slots.take(block)
        means[:, block] = rows.means(sums.take(own, axis=1))
        for plane, units in zip(sums, rows.units, strict=True):
            np.add.at(plane, own, units.take(block))
    return means, sums
