"""Twin of groups.cu."""

import numpy as np

from gpuboost.backends.protocol import Grouping, GroupSums, group_units
from gpuboost.layout import EXPONENT_VALUES, MANTISSA_BITS


def sum_groups(derivatives: np.ndarray, grouping: Grouping) -> GroupSums:
    groups, factors, count = grouping.groups, grouping.factors, grouping.group_count
    if factors is not None:
        sample = np.flatnonzero(factors)
        groups, factors = groups.take(sample, axis=1), factors.take(sample)
        derivatives = derivatives.take(sample, axis=1) * factors[:, None]
    groups = groups.ravel().astype(np.intp)
    exponents, sums = np.zeros((2, count), np.int64), np.zeros((3, count), np.int64)
    for kind, values in enumerate(derivatives.reshape(-1, 2).T):
        own = values.view(np.int64) >> MANTISSA_BITS & EXPONENT_VALUES - 1
        np.maximum.at(exponents[kind], groups, own)
        scales = 1 / group_units(exponents[kind], grouping.max_bits)
        np.add.at(sums[kind], groups, np.rint(values * scales.take(groups)).astype(np.int64))
    sums[2] = np.bincount(groups, minlength=count)
    return GroupSums(exponents, sums)
