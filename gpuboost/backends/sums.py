"""Sums over the rows of all the workers, which no order or division of those rows can change."""

import math
from collections.abc import Iterable
from fractions import Fraction
from types import ModuleType

import numpy as np

from gpuboost.backends.memory import to_host
from gpuboost.backends.peers import ALONE, Peers
from gpuboost.backends.protocol import Array, Backend
from gpuboost.layout import EXPONENT_BIAS, MAX_SUM_EXPONENT, SUM_LIMB_BITS

LEAST_DIVISOR = 1e-280  # stands in for 0


def added_up(peers: Peers, counts: Array) -> Array:
    """The sum over the workers of a contiguous integer array, which it overwrites."""
    peers.sum(counts)
    return counts


def from_each(xp: ModuleType, peers: Peers, numbers: Array) -> Array:
    """(workers, numbers): every worker's vector of 4-byte or 8-byte numbers, in one sum."""
    table = xp.zeros((peers.size, len(numbers)), numbers.dtype)
    table[peers.rank] = numbers
    peers.sum(table.view(f"i{table.dtype.itemsize}"))
    return table


def keep_largest(xp: ModuleType, peers: Peers, numbers: Array) -> None:
    """Replaces integers that fit an int32 with their maxima over the workers."""
    if peers.size > 1:
        each = from_each(xp, peers, numbers.astype(np.int32).reshape(-1))
        numbers[...] = each.max(axis=0).reshape(numbers.shape)


def largest_bits(xp: ModuleType, values: Array) -> Array:
    """Of this worker's largest magnitude, or 0. Without a sign, floats order as their bits do."""
    return xp.abs(values).view(np.int64).max() if len(values) else xp.zeros((), np.int64)


def to_units(xp: ModuleType, values: Array, peers: Peers = ALONE) -> tuple[Array, Array]:
    """Integers, so that no order changes their sums; and what the values were multiplied by."""
    if peers.size == 1:
        count, largest = len(values), xp.abs(values).max()
    else:
        own = np.array([len(values), int(largest_bits(xp, values))], np.int64)
        counts, bits = from_each(np, peers, own).T
        count, largest = int(counts.sum()), xp.asarray(bits.max().view(np.float64))
    scale = 2.0 ** (61 - count.bit_length()) / xp.maximum(largest, LEAST_DIVISOR)
    return xp.rint(values * scale).astype(np.int64), scale


def exact_sum(backend: Backend, values: Array, peers: Peers = ALONE) -> Fraction | float:
    return exact_sums(backend, [values], peers)[0]


def exact_sums(
    backend: Backend, arrays: Iterable[Array], peers: Peers = ALONE
) -> list[Fraction | float]:
    """Each to 90 bits below its largest value, whatever their order. Infinite if that is huge."""
    found = backend.sum_limbs(arrays) if peers.size == 1 else _all_limbs(backend, [*arrays], peers)
    return [_joined_limbs(*own) for own in found]


def _all_limbs(backend: Backend, arrays: list[Array], peers: Peers) -> list[list[int]]:
    xp = backend.xp
    own = to_host(xp.stack([largest_bits(xp, values) for values in arrays]))
    largest = from_each(np, peers, own).max(axis=0).view(np.float64)
    # The largest value and its negative cancel, and make every worker cut at the same bits.
    pairs = backend.asarray(np.stack([largest, -largest], axis=1))
    padded = (xp.concatenate(both) for both in zip(arrays, pairs, strict=True))
    found = np.array(backend.sum_limbs(padded), np.int64)
    found[:, 1:] = added_up(peers, found[:, 1:].copy())
    return list(found.tolist())


def _joined_limbs(exponent: int, *limbs: int) -> Fraction | float:
    if exponent > MAX_SUM_EXPONENT:
        return math.inf
    total = 0
    for limb in limbs:
        total = (total << SUM_LIMB_BITS) + limb
    power = exponent - EXPONENT_BIAS + 1 - len(limbs) * SUM_LIMB_BITS
    return Fraction(total << max(power, 0), 1 << max(-power, 0))
