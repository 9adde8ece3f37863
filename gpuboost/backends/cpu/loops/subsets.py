"""The loops of subsets.py."""

from typing import Any

import numpy as np
from numpy import uint64

from gpuboost import layout
from gpuboost.backends.cpu.loops.intrinsics import loop
from gpuboost.backends.cpu.loops.search import (
    Parent,
    beats,
    cell_at,
    first_with,
    measure,
    plus,
    store_split,
)
from gpuboost.backends.cpu.loops.team import lock, unlock
from gpuboost.layout import MISSING_BIN, NO_LEVEL, SUBSET, SUBSET_SIZE

_BINS, _RANKED, _MEMBERS = 3, 4, 5  # rows of the integer scratch, after three of sums
_RATIOS, _KEYS = 1, 2  # rows of the real scratch, after the gains


@loop
def find_subset(
    histogram: np.ndarray,
    asked: tuple[int, Any, float],
    found: tuple[Any, np.ndarray],
    parent: Parent,
    scratch: tuple[np.ndarray, np.ndarray],
    board: np.ndarray,
) -> None:
    """Equal gains go to a single level, then to the low end, the smaller subset first."""
    (number, feature, smoothing), (node, subset), (lefts, reals) = asked, found, scratch
    first, bin_count = feature["first_cell"], feature["bin_count"]
    bins, ranked, members, gains = lefts[_BINS], lefts[_RANKED], lefts[_MEMBERS], reals[0]
    count = ranked_count = uint64(0)
    for own in range(uint64(bin_count)):
        sums = cell_at(histogram, uint64(first) + own)
        lefts[0, count], lefts[1, count], lefts[2, count] = sums
        bins[count] = ranked[ranked_count] = own
        count += uint64(sums[2] >= parent.least_rows)
        ranked_count += uint64(sums[2] >= layout.RANKED_LEVEL_ROWS)
    gain = measure(lefts, int(count), (0, 0, 0), parent, (0.0, 0), gains)
    begin, size = 2 * SUBSET_SIZE, 1  # of the best subset, in `members`
    members[begin] = bins[first_with(gains, int(count), gain)]

    least_rows = max(parent.least_rows, layout.SUBSET_ROWS)
    if bin_count > layout.SINGLES_ONLY_BINS and parent.total[2] >= 2 * least_rows:
        ratios, tries = reals[_RATIOS], min((int(ranked_count) + 1) // 2, SUBSET_SIZE)
        for place in range(ranked_count):
            sums = cell_at(histogram, uint64(first + ranked[place]))
            ratios[place] = sums[0] / (sums[1] + smoothing)
        alpha, reg_lambda, weight, least_gain = parent.limits
        limits = alpha, reg_lambda + smoothing, weight, least_gain
        smoothed = Parent(parent.total, parent.bounds, parent.score, limits, least_rows)
        for end in range(2):
            own_members = members[end * SUBSET_SIZE :]
            _rank_end(ratios[:ranked_count], ranked, end, reals[_KEYS][:tries], own_members)
            left = 0, 0, 0
            for place in range(tries):
                left = plus(left, cell_at(histogram, first + own_members[place]))
                lefts[0, place], lefts[1, place], lefts[2, place] = left
            highest = measure(lefts, tries, (0, 0, 0), smoothed, (0.0, 0), gains)
            if highest > gain:
                gain, begin, size = (
                    highest,
                    end * SUBSET_SIZE,
                    first_with(gains, tries, highest) + 1,
                )
    if gain == 0.0 or gain < node["gain"]:
        return

    lock(board, node["slot"])
    if beats(gain, number, node):
        left, missing_left = (0, 0, 0), False
        for place in range(begin, begin + size):
            left = plus(left, cell_at(histogram, first + members[place]))
            missing_left |= members[place] == MISSING_BIN
        if histogram[2, first] == 0:
            missing_left = 2 * left[2] >= parent.total[2]
        store_split(node, gain, (number, SUBSET, missing_left), left)
        write_subset(members[begin : begin + size], subset)
    unlock(board, node["slot"])


@loop
def _rank_end(
    ratios: np.ndarray, bins: np.ndarray, end: int, keys: np.ndarray, members: np.ndarray
) -> None:
    """As many bins as there are `keys`, from the low end or the high. Equal ratios rank by bin."""
    kept = 0
    for step in range(len(ratios)):
        index = uint64(len(ratios) - 1 - step if end else step)
        key = -ratios[index] if end else ratios[index]
        if kept < len(keys):
            kept += 1
        elif key >= keys[uint64(kept - 1)]:
            continue
        place, one = uint64(kept - 1), uint64(1)
        while place > 0 and key < keys[place - one]:
            keys[place], members[place] = keys[place - one], members[place - one]
            place -= one
        keys[place], members[place] = key, bins[index]


@loop
def write_subset(bins: np.ndarray, subset: np.ndarray) -> None:
    for place in range(SUBSET_SIZE):
        subset[place] = NO_LEVEL
    for place in range(len(bins)):
        rank = 0
        for other in range(len(bins)):
            rank += (bins[other] < bins[place]) & (bins[other] != MISSING_BIN)
        if bins[place] != MISSING_BIN:
            subset[rank] = bins[place]
