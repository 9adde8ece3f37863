"""The loops of split.py. A task searches some features for all of a tree's new nodes."""

from typing import Any

import numpy as np
from numpy import uint64

from gpuboost.backends.cpu.growth import Growth
from gpuboost.backends.cpu.loops.arrays import Drawn, list_tasks
from gpuboost.backends.cpu.loops.intrinsics import inlined, loop
from gpuboost.backends.cpu.loops.search import (
    Parent,
    beats,
    cell_at,
    complete,
    describe_parent,
    first_with,
    may_reach,
    measure,
    plus,
    store_split,
    subtract,
)
from gpuboost.backends.cpu.loops.subsets import find_subset
from gpuboost.backends.cpu.loops.team import lock, unlock
from gpuboost.layout import NONE

_RUN_CELLS = 2**10  # subtracted together, and still in the cache when they are searched


@loop
def list_searches(growth: Growth, drawn: Drawn, tasks: np.ndarray) -> int:
    count, pieces = 0, len(drawn.cuts) - 1
    for tree in range(growth.settings[0]["tree_count"]):
        if growth.trees[tree]["search_count"]:
            count = list_tasks(tasks, count, tree, 0, (0, 0, 1), (pieces, pieces))
    return count


@loop
def find_splits(
    growth: Growth,
    drawn: Drawn,
    pool: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray],
    board: np.ndarray,
    task: Any,
) -> None:
    """Tasks offer what they find to the node, whose rule for ties ignores who came first."""
    tree, features = task["tree"], growth.features
    first, stop = drawn.cuts[task["first"]], drawn.cuts[task["stop"]]
    while first < stop:
        end, first_cell = first + 1, features[first]["first_cell"]
        if not drawn.in_tree[first]:
            first = end
            continue
        while end < stop and features[end]["first_cell"] - first_cell < _RUN_CELLS:
            if not drawn.in_tree[end] and features[end]["default_bin"] == NONE:
                break
            end += 1
        end_cell = features[end - 1]["first_cell"] + features[end - 1]["bin_count"]
        for place in range(growth.trees[tree]["search_count"]):
            number = growth.searches[tree, place]
            node = growth.nodes[tree, number]
            subtract(pool, node, first_cell, end_cell)
            parent, histogram = describe_parent(growth, tree, node), pool[node["slot"]]
            allowed = growth.allowed[tree, min(place, growth.allowed.shape[1] - 1)]
            for own in range(first, end):
                feature = features[own]
                if not (allowed[own] and complete(histogram, feature, parent)):
                    continue
                if feature["subset_index"] == NONE:
                    asked = own, feature, float(growth.feature_rules[own]["direction"])
                    _find_threshold(histogram, asked, node, parent, scratch, board)
                else:
                    smoothing = growth.scales[tree]["subset_smoothing"]
                    found = node, growth.subsets[tree, number]
                    find_subset(histogram, (own, feature, smoothing), found, parent, scratch, board)
        first = end


@inlined
def _find_threshold(
    histogram: np.ndarray,
    asked: tuple[int, Any, float],
    node: Any,
    parent: Parent,
    scratch: tuple[np.ndarray, np.ndarray],
    board: np.ndarray,
) -> None:
    (number, feature, direction), (lefts, gains) = asked, scratch
    first, bin_count = feature["first_cell"], feature["bin_count"]
    gradients, hessians, counts = histogram[0, first:], histogram[1, first:], histogram[2, first:]
    left_gradients, left_hessians, left_counts = lefts[0], lefts[1], lefts[2]
    gradient = hessian = rows = 0
    count = uint64(0)
    for own in range(uint64(1), uint64(bin_count)):
        gradient, hessian, added = gradient + gradients[own], hessian + hessians[own], counts[own]
        rows += added
        left_gradients[count], left_hessians[count], left_counts[count] = gradient, hessian, rows
        count += uint64(added > 0)  # an empty bin would only repeat the split before it

    # Missing values against all the others says nothing of order.
    missing, order, length = cell_at(histogram, first), (direction, rows), int(count)
    if not (
        may_reach(lefts, length, (0, 0, 0), parent, node["gain"])
        or (missing[2] > 0 and may_reach(lefts, length, missing, parent, node["gain"]))
    ):
        return
    gain = measure(lefts, length, (0, 0, 0), parent, order, gains[0])
    if missing[2]:
        gain = max(gain, measure(lefts, length, missing, parent, order, gains[1]))
    if gain == 0.0 or gain < node["gain"]:
        return

    place = first_with(gains[0], length, gain)
    other = first_with(gains[1], place, gain) if missing[2] else place
    missing_left, left = other < place, cell_at(lefts, other)
    last_left_bin, rows = 0, left[2]
    while rows:
        last_left_bin += 1
        rows -= counts[last_left_bin]
    if missing_left:
        left = plus(left, missing)
    elif missing[2] == 0:
        missing_left = 2 * left[2] >= parent.total[2]
    elif left[2] + missing[2] == parent.total[2]:
        last_left_bin = bin_count - 1
    lock(board, node["slot"])
    if beats(gain, number, node):
        store_split(node, gain, (number, last_left_bin, missing_left), left)
    unlock(board, node["slot"])
