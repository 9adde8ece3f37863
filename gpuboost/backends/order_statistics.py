"""Finds the values at some ranks among the rows of all the workers, by radix selection."""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from gpuboost.backends.memory import to_host
from gpuboost.backends.peers import Peers
from gpuboost.backends.protocol import Array
from gpuboost.backends.sums import added_up
from gpuboost.ranges import starts_of
from gpuboost.sorting import from_keys, grouped, to_keys

_TOP_BIT = np.uint64(2**63)
_COUNT_BITS = 15  # a pass sums about 2^15 counts, unless its digit would then be too narrow
_LEAST_DIGIT_BITS, _MOST_DIGIT_BITS = 5, 13
_FEW_KEYS = 2**13  # cost no more to send than the counts of a pass


class _Running(NamedTuple):
    """This worker's rows that a pick may still turn out to be."""

    keys: Array
    groups: Array
    units: Array | None


def values_at(
    xp: ModuleType,
    peers: Peers,
    values: Array,
    ranks: np.ndarray,
    groups: Array | None = None,
    units: Array | None = None,
) -> np.ndarray:
    """`keys_at` for float64."""
    if peers.size == 1 and groups is None and units is None:
        return np.asarray(to_host(xp.sort(values)[xp.asarray(ranks)]))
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

    A row takes up as many ranks as it has `units`, or one. Picks times units stay below 2^63.
    A rank that its group lacks gets any key.

    Each pass sums the counts of one digit, until so few keys are left that they are sent."""
    groups = xp.zeros(len(keys), np.int64) if groups is None else groups.astype(np.int64)
    if peers.size == 1 and units is None:
        order = grouped(xp, xp.argsort(keys), groups)
        places = xp.searchsorted(groups[order], xp.arange(ranks.shape[1])) + xp.asarray(ranks)
        return np.asarray(to_host(keys[order[xp.clip(places, 0, len(keys) - 1)]]))

    widest = min(max(_COUNT_BITS - ranks.size.bit_length(), _LEAST_DIGIT_BITS), _MOST_DIGIT_BITS)
    found, ranks = np.zeros(ranks.shape, np.uint64), ranks.astype(np.int64)
    running = [_Running(keys, groups, units)] * len(ranks)
    for top in range(64, 0, -widest):
        width = min(widest, top)
        digits = [(own.keys >> np.uint64(top - width)).view(np.int64) % 2**width for own in running]
        counts = xp.zeros((len(ranks), ranks.shape[1] << width), np.uint64)
        for pick, own in enumerate(running):
            terms = 1 if own.units is None else own.units.view(np.uint64)
            xp.add.at(counts[pick], (own.groups << width) + digits[pick], terms)
        held = (np.arange(peers.size) == peers.rank) * sum(map(len, digits))
        message = added_up(peers, np.append(held, to_host(counts).view(np.int64)))
        held, totals = message[: peers.size], message[peers.size :].reshape(*ranks.shape, -1)
        is_passed = totals.cumsum(axis=-1) <= ranks[..., None]
        is_passed[..., -1] = False
        chosen = is_passed.sum(axis=-1)
        ranks -= (totals * is_passed).sum(axis=-1)
        found = found << np.uint64(width) | chosen.astype(np.uint64)
        for pick, own in enumerate(running):
            kept = xp.flatnonzero(digits[pick] == xp.asarray(chosen[pick])[own.groups])
            running[pick] = _Running(*(None if array is None else array[kept] for array in own))
        if top > width and held.sum() <= _FEW_KEYS:
            return _among_few(peers, running, ranks, held)
    return found


def _among_few(
    peers: Peers, running: list[_Running], ranks: np.ndarray, room: np.ndarray
) -> np.ndarray:
    """No worker has more rows than its `room`. What it leaves free has no units."""
    table, first = np.zeros((3, room.sum() + 1), np.int64), int(room[: peers.rank].sum())
    for pick, own in enumerate(running):
        part, first = table[:, first : first + len(own.keys)], first + len(own.keys)
        part[0] = to_host(own.keys).view(np.int64)
        part[1] = to_host(own.groups) + pick * ranks.shape[1]
        part[2] = 1 if own.units is None else to_host(own.units)
    peers.sum(table)
    keys, slots, units = table[:, np.lexsort((table[0].view(np.uint64), table[1]))]
    before = starts_of(units, np)
    marks = before[np.searchsorted(slots, np.arange(ranks.size).reshape(ranks.shape))] + ranks
    places = np.searchsorted(before[1:], marks, "right")
    return np.asarray(keys.take(places, mode="clip").view(np.uint64))
