"""Twin of statistics.cu."""

import numpy as np

from gpuboost.backends.blocks import BlockedRows, mean_of
from gpuboost.backends.cpu import jit

_SAVED_SECONDS = 15e-9  # for each mean


def ordered_means(
    rows: BlockedRows, slots: np.ndarray, slot_count: int
) -> tuple[np.ndarray, np.ndarray]:
    sums = np.zeros((len(rows.units), slot_count), np.int64)
    means = np.empty((len(rows.priors), len(slots)))
    if jit.pays(means.size * _SAVED_SECONDS):
        loop, shared = jit.compiled(_take_block, mean_of), (rows.unit_sizes, rows.priors)
        for block in rows.blocks:
            loop(block, slots, rows.units, *shared, rows.prior_weight, sums, means)
        return means, sums
    for block in rows.blocks:
        own = slots.take(block)
        means[:, block] = rows.means(sums.take(own, axis=1))
        for plane, units in zip(sums, rows.units, strict=True):
            np.add.at(plane, own, units.take(block))
    return means, sums


def _take_block(
    block: np.ndarray,
    slots: np.ndarray,
    units: np.ndarray,
    unit_sizes: np.ndarray,
    priors: np.ndarray,
    prior_weight: float,
    sums: np.ndarray,
    means: np.ndarray,
) -> None:
    own = np.empty(len(block), np.uint32)
    for place in range(len(block)):
        own[place] = slots[np.uint32(block[place])]
    for target in range(len(priors)):
        for place in range(len(block)):
            weight = sums[0, own[place]] * unit_sizes[0]
            excess = sums[target + 1, own[place]] * unit_sizes[target + 1]
            means[target, np.uint32(block[place])] = mean_of(
                excess, weight, priors[target], prior_weight
            )
    for plane in range(len(units)):
        for place in range(len(block)):
            sums[plane, own[place]] += units[plane, np.uint32(block[place])]
