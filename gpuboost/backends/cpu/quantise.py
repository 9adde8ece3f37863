"""Twin of quantise.cu."""

import math
from dataclasses import dataclass

import numpy as np

from gpuboost import layout
from gpuboost.backends.cpu.arithmetic import CACHED_ELEMENTS
from gpuboost.backends.cpu.sampling import RowSample
from gpuboost.backends.protocol import Problem
from gpuboost.backends.rules import TreeRules
from gpuboost.layout import EXPONENT_VALUES, LIMB_BITS
from gpuboost.workers import slices

# A limb is one complex number, so that a single np.add.at sums three things exactly: the real part
# is the gradient, and the imaginary part is the hessian plus COUNT_UNIT for the row.
EXACT_ROWS = 2**16
COUNT_SHIFT = LIMB_BITS + 16
COUNT_UNIT = 2.0**COUNT_SHIFT


@dataclass(frozen=True)
class Quantised:
    scales: np.ndarray
    """One `layout.Scales`, with no dimensions."""
    limbs: np.ndarray
    """(limbs, rows), defined for the sample's rows."""
    total: np.ndarray
    """The sums of gradients, hessians and rows."""


def quantise(
    derivatives: np.ndarray, sample: RowSample, problem: Problem, rules: TreeRules
) -> Quantised:
    """Takes one output's derivatives, as (2, rows)."""
    is_subset = len(sample.rows) < problem.row_count
    if is_subset:
        derivatives = np.stack([own.take(sample.rows) for own in derivatives])
    if sample.factors is not None:
        derivatives = derivatives * sample.factors
    gradient_bits, gradient_unit = choose_width(derivatives[0], problem)
    if problem.unit_hessians and sample.factors is None:
        hessian_bits, hessian_unit = 0, 1.0
    else:
        hessian_bits, hessian_unit = choose_width(derivatives[1], problem)

    limb_count = -(-max(gradient_bits, hessian_bits) // LIMB_BITS)
    limbs = np.empty((limb_count, problem.row_count), np.complex128)
    total = np.array([0, 0, len(sample.rows)], np.int64)
    for part in slices(len(sample.rows), CACHED_ELEMENTS):
        gradients, hessians = derivatives[:, part]
        gradient_limit, hessian_limit = 2.0**gradient_bits - 1, max(2.0**hessian_bits - 1, 1)
        gradients = np.rint(gradients * (1 / gradient_unit)).clip(-gradient_limit, gradient_limit)
        hessians = np.rint(hessians * (1 / hessian_unit)).clip(1, hessian_limit)
        total[:2] += gradients.astype(np.int64).sum(), hessians.astype(np.int64).sum()
        packed = np.empty((limb_count, len(gradients)), np.complex128)
        _cut_into_limbs(gradients, packed.real)
        _cut_into_limbs(hessians, packed.imag)
        packed.imag += COUNT_UNIT
        limbs[:, sample.rows[part] if is_subset else part] = packed

    steps_per_one = hessian_unit / gradient_unit
    scales = (
        gradient_unit,
        hessian_unit,
        rules.reg_alpha / gradient_unit,
        rules.reg_lambda / hessian_unit,
        rules.min_child_weight / hessian_unit,
        rules.min_split_gain / gradient_unit * steps_per_one,
        rules.max_step * steps_per_one,
        layout.SUBSET_SMOOTHING / hessian_unit,
        gradient_bits,
        hessian_bits,
    )
    return Quantised(np.array(scales, layout.Scales), limbs, total)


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


def choose_width(values: np.ndarray, problem: Problem) -> tuple[int, float]:
    """The limb rule. Returns the bits and the unit."""
    counts = np.zeros(EXPONENT_VALUES, np.int64)
    for part in slices(len(values), 4 * CACHED_ELEMENTS):
        exponents = values[part].view(np.int64) >> layout.MANTISSA_BITS & EXPONENT_VALUES - 1
        counts += np.bincount(exponents, minlength=EXPONENT_VALUES)
    counts[0] = 0
    through = np.cumsum(counts)
    total = int(through[-1])
    if total == 0:
        return LIMB_BITS, 1.0
    percentile, quartile, top = np.searchsorted(
        through, [-(-total // 100), -(-total // 4), total]
    ).tolist()

    if problem.bounded_derivatives:
        # Confident rows crowd the low quantiles, and nothing is lost by rounding them away.
        nearest = counts[top::-1][: layout.MASS_BITS + 1]
        mean = int((nearest << layout.MASS_BITS - np.arange(len(nearest))).sum()) // total
        wanted = layout.MASS_BITS + 1 - mean.bit_length() + layout.MEAN_KEEPS_BITS
    else:
        wanted = max(
            top - quartile + layout.QUARTILE_KEEPS_BITS,
            top - percentile + layout.PERCENTILE_KEEPS_BITS,
        )
    bits = min(-(-wanted // LIMB_BITS) * LIMB_BITS, problem.max_bits)
    unit_exponent = max(top - layout.EXPONENT_BIAS + 1 - bits, layout.MIN_UNIT_EXPONENT)
    return bits, math.ldexp(1.0, unit_exponent)
