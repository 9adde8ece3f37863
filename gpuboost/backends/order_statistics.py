"""Finds the values at some ranks among the rows of all the workers, by radix selection."""

from types import ModuleType

import numpy as np

from gpuboost.backends.memory import to_host
from gpuboost.backends.peers import Peers
from gpuboost.backends.protocol import Array
from gpuboost.backends.sums import added_up
from gpuboost.sorting import from_keys, grouped, to_keys

_TOP_BIT = np.uint64(2**63)
_COUNT_BITS = 15  # a pass sums about 2^15 counts, unless its digit would then be too narrow
_LEAST_DIGIT_BITS, _MOST_DIGIT_BITS = 5, 13


def values_at(
    xp: ModuleType,
    peers: Peers,
    values: Array,
    ranks: np.ndarray,
    groups: Array | None = None,
    units: Array | None = None,
) -> np.ndarray:
    """`keys_at` for float64."""
    keys = to_keys(values, xp).view(np.uint64) ^ _TOP_BIT
    found = keys_at(xp, peers, keys, ranks, groups, units)
    return from_keys((found ^ _TOP_BIT).view(np.int64))


def keys_at(
    xp: ModuleType,
    peers: Peers,
    keys: Array,
    ranks: np.ndarray,
    groups: Array | None = None,
    units: Array | None = None,
) -> np.ndarray:
    """The uint64 keys at `ranks`, which are (picks, groups) and count from 0 within each group.

    A row takes up as many ranks as it has `units`, or one. A rank that its group lacks gets any
    key. Only counts travel, in 5 to 13 sums."""
    groups = xp.zeros(len(keys), np.int64) if groups is None else groups.astype(np.int64)
    if peers.size == 1 and units is None:
        order = grouped(xp, xp.argsort(keys), groups)
        places = xp.searchsorted(groups[order], xp.arange(ranks.shape[1])) + xp.asarray(ranks)
        return np.asarray(to_host(keys[order[xp.clip(places, 0, len(keys) - 1)]]))

    widest = min(max(_COUNT_BITS - ranks.size.bit_length(), _LEAST_DIGIT_BITS), _MOST_DIGIT_BITS)
    found, ranks = np.zeros(ranks.shape, np.uint64), ranks.astype(np.int64)
    running = [(keys, groups, units)] * len(ranks)  # for each pick, the rows that it may still be
    for top in range(64, 0, -widest):
        width = min(widest, top)
        counts = xp.zeros((len(ranks), ranks.shape[1] << width), np.uint64)
        digits = [(own >> np.uint64(top - width)).view(np.int64) % 2**width for own, *_ in running]
        for pick, (_, members, sizes) in enumerate(running):
            terms = 1 if sizes is None else sizes.view(np.uint64)
            xp.add.at(counts[pick], (members << width) + digits[pick], terms)
        totals = added_up(peers, to_host(counts).view(np.int64)).reshape(*ranks.shape, -1)
        is_passed = totals.cumsum(axis=-1) <= ranks[..., None]
        is_passed[..., -1] = False
        chosen = is_passed.sum(axis=-1)
        ranks -= (totals * is_passed).sum(axis=-1)
        found = found << np.uint64(width) | chosen.astype(np.uint64)
        for pick, (own, members, sizes) in enumerate(running):
            kept = xp.flatnonzero(digits[pick] == xp.asarray(chosen[pick])[members])
            running[pick] = own[kept], members[kept], None if sizes is None else sizes[kept]
    return found
