"""Twin of statistics.cu."""

import numpy as np

from gpuboost.backends.blocks import BlockedRows, mean_of
from gpuboost.backends.cpu import jit

_SAVED_SECONDS = 15e-9  # for each mean


def ordered_means(
    rows: BlockedRows, slots: np.ndarray, slot_count: int
) -> tuple[np.ndarray, np.ndarray]:
    means = np.empty((len(rows.priors), len(slots)))
    is_compiled = jit.pays(means.size * _SAVED_SECONDS)
    # Unsigned, which spares a compiled loop the test for a negative index.
    blocks = [(block, slots.take(block).view(np.uint32)) for block in rows.blocks]

    def read(number: int, sums: np.ndarray) -> None:
        block, own = blocks[number]
        if is_compiled:
            shared = rows.unit_sizes, rows.priors, rows.prior_weight
            jit.compiled(_read_means, mean_of)(block, own, sums, *shared, means)
        else:
            means[:, block] = rows.means(sums.take(own, axis=1))

    def add(number: int, sums: np.ndarray) -> None:
        block, own = blocks[number]
        if is_compiled:
            jit.compiled(_add_block)(block, own, rows.units, sums)
        else:
            for plane, units in zip(sums, rows.units, strict=True):
                np.add.at(plane, own, units.take(block))

    return means, rows.take_in_turn(np, slot_count, read, add)


def _read_means(
    block: np.ndarray,
    own: np.ndarray,
    sums: np.ndarray,
    unit_sizes: np.ndarray,
    priors: np.ndarray,
    prior_weight: float,
    means: np.ndarray,
) -> None:
    for target in range(len(priors)):
        for place in range(len(block)):
            weight = sums[0, own[place]] * unit_sizes[0]
            excess = sums[target + 1, own[place]] * unit_sizes[target + 1]
            means[target, np.uint32(block[place])] = mean_of(
                excess, weight, priors[target], prior_weight
            )


def _add_block(block: np.ndarray, own: np.ndarray, units: np.ndarray, sums: np.ndarray) -> None:
    for plane in range(len(units)):
        for place in range(len(block)):
            sums[plane, own[place]] += units[plane, np.uint32(block[place])]
