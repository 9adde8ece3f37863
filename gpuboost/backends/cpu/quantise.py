"""Twin of quantise.cu."""

from itertools import product

import numpy as np

from gpuboost.backends.cpu.arithmetic import CACHED_ELEMENTS, biased_exponent
from gpuboost.backends.cpu.growth import Growth
from gpuboost.backends.cpu.sampling import RowSample
from gpuboost.backends.cpu.scales import (
    choose_scales,
    counted_kinds,
    rounding_of,
    to_units,
)
from gpuboost.layout import EXPONENT_VALUES, LIMB_BITS
from gpuboost.workers import slices

# A limb is one complex number, so that a single np.add.at sums three things exactly: the real part
# is the gradient, and the imaginary part is the hessian plus COUNT_UNIT for the row.
EXACT_ROWS = 2**16
COUNT_SHIFT = LIMB_BITS + 16
COUNT_UNIT = 2.0**COUNT_SHIFT


def sampled(derivatives: np.ndarray, sample: RowSample) -> np.ndarray:
    """From one output's, as (2, rows), to those of the sample, amplified."""
    if len(sample.rows) < derivatives.shape[1]:
        derivatives = np.stack([own.take(sample.rows) for own in derivatives])
    return derivatives if sample.factors is None else derivatives * sample.factors


def count_exponents(growth: Growth, tree: int, derivatives: np.ndarray) -> None:
    counts, kinds = growth.exponent_counts[tree], counted_kinds(growth.settings[0])
    counts.fill(0)
    for part, kind in product(slices(derivatives.shape[1], 4 * CACHED_ELEMENTS), range(kinds)):
        counts[kind] += np.bincount(biased_exponent(derivatives[kind, part]), None, EXPONENT_VALUES)
    counts[:, 0] = 0


def quantise(
    growth: Growth, tree: int, derivatives: np.ndarray, sample: RowSample, row_count: int
) -> np.ndarray:
    """Takes the sampled derivatives, and sets the tree's scales and its root's total.

    Returns (limbs, rows), defined for the sample's rows.
    """
    scales, is_subset = growth.scales[tree], len(sample.rows) < row_count
    choose_scales(growth.settings[0], growth.exponent_counts[tree].cumsum(axis=1), scales)
    limb_count = -(-max(scales["gradient_bits"], scales["hessian_bits"]) // LIMB_BITS)
    limbs = np.empty((limb_count, row_count), np.complex128)
    total, rounding = growth.nodes[tree, 0]["total"], rounding_of(scales)
    total[:] = 0, 0, len(sample.rows)
    for part in slices(len(sample.rows), CACHED_ELEMENTS):
        gradients, hessians = to_units(derivatives[0, part], derivatives[1, part], rounding)
        total[:2] += gradients.astype(np.int64).sum(), hessians.astype(np.int64).sum()
        packed = np.empty((limb_count, len(gradients)), np.complex128)
        _cut_into_limbs(gradients, packed.real)
        _cut_into_limbs(hessians, packed.imag)
        packed.imag += COUNT_UNIT
        limbs[:, sample.rows[part] if is_subset else part] = packed
    return limbs


def _cut_into_limbs(units: np.ndarray, limbs: np.ndarray) -> None:
    for limb in limbs[:-1]:
        higher = np.trunc(units * 2.0**-LIMB_BITS)
        limb[:] = units - higher * 2.0**LIMB_BITS
        units = higher
    limbs[-1] = units


def join_limbs(limbs: np.ndarray) -> np.ndarray:
    """From (limbs, n), or sums of up to EXACT_ROWS such, to gradients, hessians and counts."""
    packed = limbs.imag.astype(np.int64)
    sums = np.stack([limbs.real.astype(np.int64), packed & 2**COUNT_SHIFT - 1])
    for limb in range(1, len(limbs)):
        sums[:, 0] += sums[:, limb] << limb * LIMB_BITS
    return np.concatenate([sums[:, 0], packed[:1] >> COUNT_SHIFT])
