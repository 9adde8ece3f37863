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


def quantise(growth: Growth, tree: int, derivatives: np.ndarray, sample: RowSample) -> np.ndarray:
    """Takes the tree's derivatives as (2, rows), and sets its scales and its root's total.

    Returns (limbs, rows), defined for the sample's rows.
    """
    row_count, scales = derivatives.shape[1], growth.scales[tree]
    is_subset = len(sample.rows) < row_count
    if is_subset:
        derivatives = np.stack([own.take(sample.rows) for own in derivatives])
    if sample.factors is not None:
        derivatives = derivatives * sample.factors
    through = np.zeros((2, EXPONENT_VALUES), np.int64)
    kinds = counted_kinds(growth.settings[0], sample.factors is not None)
    for part, kind in product(slices(len(sample.rows), 4 * CACHED_ELEMENTS), range(kinds)):
        exponents = biased_exponent(derivatives[kind, part])
        through[kind] += np.bincount(exponents, minlength=EXPONENT_VALUES)
    through[:, 0] = 0
    choose_scales(growth.settings[0], through.cumsum(axis=1), kinds, scales)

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
