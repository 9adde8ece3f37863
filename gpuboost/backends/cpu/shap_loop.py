"""The tour of shap.cu as a loop for Numba, which takes a block of rows through each step."""

import numpy as np
from numpy import uint64

from gpuboost.backends.cpu import jit
from gpuboost.backends.tour import Tour, pull_and_stake

_BLOCK_ROWS = 128
_LEAST_BLOCK_ROWS = 4  # fewer are quicker one by one
_BLOCK_CELLS = 2**22  # of its slots, which only a tree hundreds of levels deep can fill


def add_trees(tour: Tour, columns: np.ndarray, sums: np.ndarray) -> None:
    """`columns` is (features, rows), and `sums` (outputs, features, rows)."""
    block = min(_BLOCK_ROWS, columns.shape[1], _BLOCK_CELLS // (tour.slot_count * tour.most_points))
    is_single = block < _LEAST_BLOCK_ROWS
    jit.compiled(_take_tour, pull_and_stake)(
        tour.forks,
        tour.fork_starts,
        tour.steps,
        tour.subset_levels,
        tour.rules,
        tour.points,
        tour.weights,
        columns,
        sums,
        tour.slot_count,
        tour.most_points,
        None if is_single else block,
    )


def _take_tour(
    forks: np.ndarray,
    fork_starts: np.ndarray,
    steps: np.ndarray,
    subset_levels: np.ndarray,
    rules: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray,
    columns: np.ndarray,
    sums: np.ndarray,
    slot_count: int,
    most_points: int,
    block: int | None,
) -> None:
    """With None for `block`, Numba compiles a version without the loops over a block's rows.

    Indices are unsigned, which spares Numba its test for negative ones.
    """
    width = 1 if block is None else block
    slots = np.empty((slot_count, most_points, width))
    follows, tilts = np.empty((slot_count, width)), np.empty((slot_count, width))
    answers, totals = np.empty(width), np.zeros(width)
    follows[0] = 1.0  # the root's slot stands for the earlier fork of a feature that has none
    for first in range(0, columns.shape[1], width):
        lanes, output = 1 if block is None else min(width, columns.shape[1] - first), 0
        for tree in range(len(rules)):
            first_point, point_count = rules[tree, 0], rules[tree, 1]
            for point in range(point_count):
                for lane in range(lanes):
                    slots[0, point, lane] = 1.0

            for position in range(2 * fork_starts[tree], 2 * fork_starts[tree + 1]):
                step = steps[uint64(position)]
                fork = forks[uint64(step >> 1)]
                slot, left, right = fork.slot, fork.left_slot, uint64(fork.left_slot + 1)
                place, share, earlier_share = fork.place, fork.left_share, fork.earlier_share

                if step & 1:
                    for point in range(point_count):
                        at = uint64(first_point + point)
                        pull, stake = pull_and_stake(earlier_share, points[at], weights[at])
                        for lane in range(lanes):
                            on_right = slots[right, point, lane]
                            gap = slots[left, point, lane] - on_right
                            totals[lane] += stake * slots[slot, point, lane] * gap
                            chance = share + tilts[slot, lane] * pull
                            slots[slot, point, lane] = on_right + chance * gap
                    for lane in range(lanes):
                        credit = tilts[slot, lane] * totals[lane]
                        sums[uint64(output), place, uint64(first + lane)] += credit
                        totals[lane] = 0.0
                    continue

                threshold, missing_left = fork.threshold, fork.missing_left != 0
                for lane in range(lanes):
                    value = columns[place, uint64(first + lane)]
                    answers[lane] = (value <= threshold) | (np.isnan(value) & missing_left)
                for entry in range(fork.subset_size):
                    level = subset_levels[fork.first_level + entry]
                    for lane in range(lanes):
                        answers[lane] += columns[place, uint64(first + lane)] == level
                earlier = fork.earlier_slot
                for lane in range(lanes):
                    followed = follows[earlier, lane]
                    follows[left, lane] = goes_left = followed * answers[lane]
                    follows[right, lane] = followed - goes_left
                    tilts[slot, lane] = goes_left - followed * share

                # A fork's slot gets its reach, and a leaf's its value.
                left_value, right_value = fork.left_value, fork.right_value
                left_forks, right_forks = float(fork.left_forks), float(fork.right_forks)
                for point in range(point_count):
                    at = uint64(first_point + point)
                    pull = pull_and_stake(earlier_share, points[at], weights[at])[0]
                    for lane in range(lanes):
                        reach = slots[slot, point, lane]
                        leftward = reach * (share + tilts[slot, lane] * pull)
                        slots[left, point, lane] = left_forks * leftward + left_value
                        slots[right, point, lane] = right_forks * (reach - leftward) + right_value
            output = output + 1 if output + 1 < len(sums) else 0
