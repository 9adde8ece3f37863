"""The loop of walk.py. A block of rows goes down a tree by being partitioned at each node."""

import numpy as np
from numpy import uint32, uint64

from gpuboost.backends.cpu.loops.intrinsics import loop
from gpuboost.backends.cpu.loops.partition import first_from, split_rows
from gpuboost.backends.cpu.loops.stored import MOST_WIDE_BINS, Stored
from gpuboost.backends.cpu.primitives import copy_items
from gpuboost.layout import LEAF, SUBSET

_BLOCK_ROWS = 2**15


def walk_rows(
    stored: Stored,
    nodes: np.ndarray,
    subsets: np.ndarray,
    rows: np.ndarray,
    stretches: np.ndarray,
    first_row: int,
    stop_row: int,
    scores: np.ndarray,
    leaves: np.ndarray,
) -> None:
    """Sends those of the stretches' rows that lie within a range on from their nodes. It adds their
    leaves' values to `scores`, or, if that is empty, writes the leaves."""
    block_rows = min(stop_row - first_row, _BLOCK_ROWS)
    block, rights = np.empty(block_rows, np.int32), np.empty(block_rows, np.int32)
    spans, sides = np.empty((len(nodes), 2), np.int64), np.empty(MOST_WIDE_BINS, np.uint8)
    for first in range(first_row, stop_row, _BLOCK_ROWS):
        filled, stop = 0, min(first + _BLOCK_ROWS, stop_row)
        for number in range(len(nodes)):
            spans[number, 0] = spans[number, 1] = 0
        for place in range(len(stretches)):
            number, own = stretches[place]["node"], rows[: stretches[place]["end"]]
            begin = first_from(own, stretches[place]["begin"], first)
            own = own[begin : first_from(own, begin, stop)]
            if nodes[number]["feature"] == LEAF:
                _arrive(own, number, nodes[number]["value"], scores, leaves)
            else:
                copy_items(block[filled:], own, len(own))
                spans[number, 0], spans[number, 1] = filled, filled + len(own)
                filled += len(own)

        subset_count = 0
        for number in range(len(nodes) if filled else 0):
            node, begin, end = nodes[number], spans[number, 0], spans[number, 1]
            own = block[begin:end]
            if node["feature"] == LEAF:
                _arrive(own, number, node["value"], scores, leaves)
            elif len(own):
                question = node["feature"], node["bin"], node["missing_left"]
                subset = subsets[subset_count : subset_count + 1].ravel()  # empty past the last
                count = split_rows(stored, question, subset, sides, own, own, rights)
                copy_items(own[count:], rights, len(own) - count)
                spans[node["left"], 0], spans[node["left"] + 1, 1] = begin, end
                spans[node["left"], 1] = spans[node["left"] + 1, 0] = begin + count
            subset_count += node["bin"] == SUBSET


@loop
def _arrive(
    rows: np.ndarray, leaf: int, value: float, scores: np.ndarray, leaves: np.ndarray
) -> None:
    if len(scores):
        for place in range(uint64(len(rows))):
            scores[uint32(rows[place])] += value
    else:
        for place in range(uint64(len(rows))):
            leaves[uint32(rows[place])] = leaf
