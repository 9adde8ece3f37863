"""Twin of groups.cu."""

from functools import reduce

import numpy as np

from gpuboost.backends.cpu import jit
from gpuboost.backends.cpu.arithmetic import biased_exponent
from gpuboost.backends.cpu.row_loops import as_input, in_parts
from gpuboost.backends.cpu.sampling import listed_rows
from gpuboost.backends.protocol import Grouping, GroupSums, group_units
from gpuboost.backends.sums import keep_largest
from gpuboost.workers import Workers

_SAVED_SECONDS = 15e-9  # for each row of each tree
_EVERY_ROW = np.empty(0, np.int32)


def sum_groups(derivatives: np.ndarray, grouping: Grouping, workers: Workers) -> GroupSums:
    if jit.pays(grouping.groups.size * _SAVED_SECONDS):
        found = _sum_compiled(derivatives, grouping, workers)
    else:
        found = _sum_arrays(derivatives, grouping)
    grouping.peers.sum(found.sums)
    return found


def _sum_arrays(derivatives: np.ndarray, grouping: Grouping) -> GroupSums:
    groups, factors, count = grouping.groups, grouping.factors, grouping.group_count
    if factors is not None:
        sample = np.flatnonzero(factors)
        groups, factors = groups.take(sample, axis=1), factors.take(sample)
        derivatives = derivatives.take(sample, axis=1) * factors[:, None]
    groups = groups.ravel().astype(np.intp)
    exponents, sums = np.zeros((2, count), np.int64), np.zeros((3, count), np.int64)
    for kind, values in enumerate(derivatives.reshape(-1, 2).T):
        np.maximum.at(exponents[kind], groups, biased_exponent(values))
    keep_largest(np, grouping.peers, exponents)
    scales = 1 / group_units(exponents, grouping.max_bits)
    for kind, values in enumerate(derivatives.reshape(-1, 2).T):
        np.add.at(sums[kind], groups, np.rint(values * scales[kind].take(groups)).astype(np.int64))
    sums[2] = np.bincount(groups, minlength=count)
    return GroupSums(exponents, sums)


def _sum_compiled(derivatives: np.ndarray, grouping: Grouping, workers: Workers) -> GroupSums:
    groups, factors, count = grouping.groups, grouping.factors, grouping.group_count
    sample = _EVERY_ROW if factors is None else listed_rows(factors != 0)
    length = groups.shape[1] if factors is None else len(sample)
    # Each thread has sums of its own, which it does not repay where groups have few rows.
    sizes = length, length * len(groups) * (length * len(groups) > 16 * count)
    rows = (
        derivatives.reshape(len(groups), 2 * groups.shape[1]),
        groups,
        sample,
        as_input(factors),
        count,
    )
    found = in_parts(workers, jit.compiled(_find_exponents, biased_exponent), *sizes, *rows)
    exponents = reduce(np.maximum, found)
    keep_largest(np, grouping.peers, exponents)
    scales = 1 / group_units(exponents, grouping.max_bits)
    found = in_parts(workers, jit.compiled(_add_units), *sizes, *rows, scales)
    return GroupSums(exponents, reduce(np.add, found))


def _find_exponents(
    start: int,
    stop: int,
    pairs: np.ndarray,
    groups: np.ndarray,
    sample: np.ndarray,
    factors: np.ndarray,
    count: int,
) -> np.ndarray:
    exponents = np.zeros((2, count), np.int64)
    for tree in range(len(groups)):
        for place in range(np.uint64(start), np.uint64(stop)):
            row = np.uint32(sample[place]) if len(factors) else np.uint32(place)
            factor, group = factors[row] if len(factors) else 1.0, np.uint32(groups[tree, row])
            for kind in range(2):
                exponent = biased_exponent(pairs[tree, np.uint64(2 * row + kind)] * factor)
                exponents[kind, group] = max(exponents[kind, group], exponent)
    return exponents


def _add_units(
    start: int,
    stop: int,
    pairs: np.ndarray,
    groups: np.ndarray,
    sample: np.ndarray,
    factors: np.ndarray,
    count: int,
    scales: np.ndarray,
) -> np.ndarray:
    sums = np.zeros((3, count), np.int64)
    for tree in range(len(groups)):
        for place in range(np.uint64(start), np.uint64(stop)):
            row = np.uint32(sample[place]) if len(factors) else np.uint32(place)
            factor, group = factors[row] if len(factors) else 1.0, np.uint32(groups[tree, row])
            for kind in range(2):
                value = pairs[tree, np.uint64(2 * row + kind)] * factor
                sums[kind, group] += np.int64(np.rint(value * scales[kind, group]))
            sums[2, group] += 1
    return sums
