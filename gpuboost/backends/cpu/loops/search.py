"""The loops of search.py: what the searches for thresholds, subsets and levels share."""

from typing import Any, NamedTuple

import numpy as np
from numpy import float64, int64, uint64

from gpuboost.backends.cpu.growth import Growth
from gpuboost.backends.cpu.loops.intrinsics import inlined, loop
from gpuboost.backends.cpu.newton import gain_limits, node_step, split_gain
from gpuboost.layout import NONE

_MARGIN = 2.0**-30  # far more than rounding can add to a gain
Sums = tuple[int, int, int]


class Parent(NamedTuple):
    """What a split of a node is measured against."""

    total: Sums
    bounds: tuple[float, float]
    score: float
    limits: tuple[float, float, float, float]
    least_rows: int


@loop
def describe_parent(growth: Growth, tree: int, node: Any) -> Parent:
    total, bounds = sums_at(node["total"]), (node["lower"], node["upper"])
    score = node_step(total[0], total[1], growth.scales[tree], bounds)[1]
    limits = gain_limits(growth.scales[tree], 0.0)
    return Parent(total, bounds, score, limits, growth.settings[0]["min_child_samples"])


@inlined
def sums_at(sums: np.ndarray) -> Sums:
    return sums[0], sums[1], sums[2]


@inlined
def cell_at(cells: np.ndarray, cell: int) -> Sums:
    return cells[0, cell], cells[1, cell], cells[2, cell]


@inlined
def plus(first: Sums, second: Sums) -> Sums:
    return first[0] + second[0], first[1] + second[1], first[2] + second[2]


@loop
def subtract(pool: np.ndarray, node: Any, first: int, stop: int) -> None:
    """Takes the sibling's cells from the node's, if those are still its parent's."""
    for kind in range(3 if node["sibling_slot"] != NONE else 0):
        own, sibling = pool[node["slot"], kind], pool[node["sibling_slot"], kind]
        for cell in range(uint64(first), uint64(stop)):
            own[cell] -= sibling[cell]


@inlined
def complete(histogram: np.ndarray, feature: Any, parent: Parent) -> bool:
    """Gives the default bin the rest of the node, unless too few rows are stored for a split."""
    if feature["default_bin"] == NONE:
        return True
    first, count = uint64(feature["first_cell"]), uint64(feature["bin_count"])
    default = first + uint64(feature["default_bin"])
    for kind in range(2, -1, -1):
        stored = -histogram[kind, default]
        for cell in range(first, first + count):
            stored += histogram[kind, cell]
        if kind == 2 and stored < parent.least_rows:
            return False
        histogram[kind, default] = parent.total[kind] - stored
    return True


@loop
def measure(
    lefts: np.ndarray,
    count: int,
    extra: Sums,
    parent: Parent,
    order: tuple[float, int],
    gains: np.ndarray,
) -> float:
    """Fills in the gain of each of the first `lefts` with `extra` added, and returns the highest.

    `order` is the direction of a constraint, and the count of rows in `lefts` at which it ends.
    """
    gradients, hessians, counts = lefts[0], lefts[1], lefts[2]
    total, most_rows = parent.total, parent.total[2] - parent.least_rows
    highest = 0  # gains are not negative, so their bits order them
    for place in range(uint64(count)):
        gradient, hessian = gradients[place] + extra[0], hessians[place] + extra[1]
        left = float64(gradient), float64(hessian)
        right = float64(total[0] - gradient), float64(total[1] - hessian)
        direction = order[0] if counts[place] < order[1] else 0.0
        gain = split_gain(left, right, parent.score, parent.bounds, parent.limits, direction)
        rows = counts[place] + extra[2]
        gains[place] = gain = gain if (rows >= parent.least_rows) & (rows <= most_rows) else 0.0
        highest = max(highest, float64(gain).view(int64))
    return int64(highest).view(float64)


@inlined
def may_reach(lefts: np.ndarray, count: int, extra: Sums, parent: Parent, gain: float) -> bool:
    """False only if `measure` would find nothing that high, which is so for most features.

    It needs no division, and leaves out L1 and bounds, which can only lower a side's score.
    """
    gradients, hessians, counts = lefts[0], lefts[1], lefts[2]
    total, most_rows, reg_lambda = (
        parent.total,
        parent.total[2] - parent.least_rows,
        parent.limits[1],
    )
    wanted = parent.score + gain - (abs(parent.score) + gain) * _MARGIN
    reaches = False
    for place in range(uint64(count)):
        gradient, hessian = gradients[place] + extra[0], hessians[place] + extra[1]
        left, right = float64(gradient), float64(total[0] - gradient)
        on_left, on_right = hessian + reg_lambda, total[1] - hessian + reg_lambda
        fails = left * left * on_right + right * right * on_left < wanted * on_left * on_right
        rows = counts[place] + extra[2]
        reaches |= (rows >= parent.least_rows) & (rows <= most_rows) & (not fails)
    return reaches


@inlined
def first_with(gains: np.ndarray, count: int, gain: float) -> int:
    """`count` if there is none."""
    place = 0
    while place < count and gains[uint64(place)] != gain:
        place += 1
    return place


@inlined
def beats(gain: float, feature: int, node: Any) -> bool:
    return gain > node["gain"] or (
        gain > 0.0 and gain == node["gain"] and feature < node["feature"]
    )


@loop
def store_split(node: Any, gain: float, question: tuple[int, int, bool], left: Sums) -> None:
    node["gain"] = gain
    node["feature"], node["bin"], node["missing_left"] = question
    node["left"][0], node["left"][1], node["left"][2] = left
