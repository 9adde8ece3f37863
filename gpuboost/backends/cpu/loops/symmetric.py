"""The loops of symmetric.py. A task sums the gains of some features' questions over a level."""

from typing import Any

import numpy as np
from numpy import float64, int64, uint64

from gpuboost.backends.cpu.growth import Growth
from gpuboost.backends.cpu.loops.arrays import Drawn
from gpuboost.backends.cpu.loops.intrinsics import loop
from gpuboost.backends.cpu.loops.search import (
    Parent,
    cell_at,
    complete,
    describe_parent,
    measure,
    plus,
    store_split,
    subtract,
)
from gpuboost.backends.cpu.loops.subsets import write_subset
from gpuboost.layout import MISSING_BIN, NONE, SUBSET

_SUMS = 2  # the first of two rows of the real scratch, after a node's gains with either side


@loop
def measure_questions(
    growth: Growth,
    drawn: Drawn,
    pool: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray],
    task: Any,
) -> None:
    """Leaves in the task the bits of the best sum, and its feature << 32 | 2 * bin + side."""
    tree, gains, best, choice = task["tree"], scratch[1], 0.0, 0
    for number in range(drawn.cuts[task["first"]], drawn.cuts[task["stop"]]):
        feature = growth.features[number]
        first, bin_count = feature["first_cell"], feature["bin_count"]
        direction = float(growth.feature_rules[number]["direction"])
        if not drawn.in_tree[number]:
            continue
        for own in range(uint64(bin_count)):
            gains[_SUMS, own] = gains[_SUMS + 1, own] = 0.0
        for place in range(growth.trees[tree]["search_count"]):
            node = growth.nodes[tree, growth.searches[tree, place]]
            subtract(pool, node, first, first + bin_count)
            if not growth.allowed[tree, 0, number]:
                continue
            parent = describe_parent(growth, tree, node)
            sides = _measure_node(pool[node["slot"]], feature, direction, parent, scratch)
            for side in range(2 if sides else 0):
                sums, own_gains = gains[_SUMS + side], gains[min(side, sides - 1)]
                for own in range(uint64(bin_count)):
                    sums[own] += own_gains[own]
        for question in range(2 * bin_count):
            if gains[_SUMS + question % 2, question // 2] > best:
                best, choice = gains[_SUMS + question % 2, question // 2], number << 32 | question
    task["results"][0], task["results"][1] = float64(best).view(int64), choice


@loop
def _measure_node(
    histogram: np.ndarray,
    feature: Any,
    direction: float,
    parent: Parent,
    scratch: tuple[np.ndarray, np.ndarray],
) -> int:
    """Its gain by each question. Returns how many sides for missing values it measured."""
    if not complete(histogram, feature, parent):
        return 0
    (lefts, gains), first, bin_count = scratch, uint64(feature["first_cell"]), feature["bin_count"]
    left = lefts[0, 0], lefts[1, 0], lefts[2, 0] = 0, 0, 0
    for own in range(uint64(1), uint64(bin_count)):
        sums = cell_at(histogram, first + own)
        left = plus(left, sums) if feature["subset_index"] == NONE else sums
        lefts[0, own], lefts[1, own], lefts[2, own] = left
    missing, order = cell_at(histogram, first), (direction, parent.total[2] + 1)
    measure(lefts, bin_count, (0, 0, 0), parent, order, gains[0])
    if missing[2] == 0:
        return 1
    measure(lefts, bin_count, missing, parent, order, gains[1])
    # Missing values against all the others says nothing of order.
    measure(lefts, 1, missing, parent, (0.0, 0), gains[1])
    return 2


@loop
def ask_questions(
    growth: Growth,
    histograms: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray],
    tasks: np.ndarray,
) -> None:
    """Takes the tasks that measured them, and gives each tree's best to the nodes that gain."""
    best = choice = 0
    for place in range(len(tasks)):
        tree, results = tasks[place]["tree"], tasks[place]["results"]
        if results[0] > best:
            best, choice = results[0], results[1]
        if best and (place + 1 == len(tasks) or tasks[place + 1]["tree"] != tree):
            _ask(growth, tree, histograms[tree], scratch, choice)
            best = 0


@loop
def _ask(
    growth: Growth, tree: int, pool: np.ndarray, scratch: tuple[np.ndarray, np.ndarray], choice: int
) -> None:
    number, asked, side = choice >> 32, (choice & 2**32 - 1) // 2, choice % 2
    feature, (lefts, gains) = growth.features[number], scratch
    direction = float(growth.feature_rules[number]["direction"])
    is_categorical = feature["subset_index"] != NONE
    stored_bin, missing_left = SUBSET if is_categorical else asked, side == 1
    # A threshold cannot lie below every value, so the two sides change places.
    is_turned = asked == MISSING_BIN and not is_categorical
    if is_turned:
        stored_bin, missing_left = feature["bin_count"] - 1, False

    missing_rows = left_lead = 0
    searches = growth.searches[tree, : growth.trees[tree]["search_count"]]
    for own in searches:
        node = growth.nodes[tree, own]
        parent, histogram = describe_parent(growth, tree, node), pool[node["slot"]]
        sides = _measure_node(histogram, feature, direction, parent, scratch)
        gain = gains[min(side, sides - 1), asked] if sides else 0.0
        if gain > 0.0:
            left = cell_at(lefts, stored_bin if is_turned else asked)
            missing = cell_at(histogram, feature["first_cell"])
            left = plus(left, missing) if missing_left else left
            store_split(node, gain, (number, stored_bin, missing_left), left)
            missing_rows += missing[2]
            left_lead += 2 * left[2] - parent.total[2]
    lefts[0, 0] = asked
    for own in searches:
        if missing_rows == 0:
            growth.nodes[tree, own]["missing_left"] = left_lead >= 0
        if is_categorical:
            write_subset(lefts[0, :1], growth.subsets[tree, own])
