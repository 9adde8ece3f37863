"""Trees as tables. A tree that asks n distinct questions is a table of 2^n leaves.

That holds for any tree, and is small for a symmetric one. So the tables follow from the nodes, and
no model has to record how it was grown.
"""

from typing import NamedTuple

import numpy as np

from gpuboost.layout import LEAF
from gpuboost.limits import MAX_SYMMETRIC_DEPTH
from gpuboost.ranges import concatenated_ranges, starts_of

_ENTRIES_PER_NODE = 32  # beyond this, tables take far more memory and time than the trees are worth


class LeafTables(NamedTuple):
    """A row's entry in a table has the bit i set if the tree's i-th question sends it left."""

    questions: np.ndarray
    """(trees, the most questions): a node that asks each, and then a leaf to fill the row."""
    question_counts: np.ndarray
    depths: np.ndarray
    starts: np.ndarray
    """Of each tree's table in `leaves`, and the end of the last."""
    leaves: np.ndarray
    """Indices into the forest's nodes."""


def leaf_tables(
    nodes: np.ndarray, tree_sizes: np.ndarray, subset_levels: np.ndarray
) -> LeafTables | None:
    """Takes a forest's arrays. None if some tree asks too many questions."""
    node_starts, largest = starts_of(tree_sizes), int(tree_sizes.argmax())
    # One tree is enough to rule out most forests that are not symmetric.
    sample = nodes["threshold"][node_starts[largest] : node_starts[largest + 1]]
    if len(np.unique(sample[sample != 0])) > MAX_SYMMETRIC_DEPTH:
        return None

    is_split = nodes["feature"] != LEAF
    splits, owners = np.flatnonzero(is_split), np.arange(len(tree_sizes)).repeat(tree_sizes)
    keys = [nodes[name][splits] for name in ("threshold", "missing_left", "feature")]
    keys += [_subset_numbers(nodes["subset_size"][splits], subset_levels), owners[splits]]
    numbers, examples = _distinct(keys)
    askers = splits[examples]
    counts = np.bincount(owners[askers], minlength=len(tree_sizes))
    if counts.max() > MAX_SYMMETRIC_DEPTH or (1 << counts).sum() > _ENTRIES_PER_NODE * len(nodes):
        return None

    bits = np.zeros(len(nodes), np.intp)
    bits[splits] = numbers - starts_of(counts)[owners[splits]]
    questions = np.full((len(tree_sizes), max(counts.max(), 1)), is_split.argmin())
    questions[owners[askers], bits[askers]] = askers

    # Every entry walks its tree. A leaf is its own right child, and no bit turns it left.
    rights = np.where(is_split, nodes["left"] + node_starts[owners] + 1, np.arange(len(nodes)))
    masks, starts = is_split << bits, starts_of(1 << counts)
    entries = concatenated_ranges(np.zeros_like(counts), 1 << counts)
    reached, depths = node_starts[:-1].repeat(1 << counts), np.zeros_like(counts)
    while (asked := masks.take(reached)).any():
        if depths.max() == MAX_SYMMETRIC_DEPTH:  # only a file can repeat a question on a path
            return None
        depths += np.maximum.reduceat(asked, starts[:-1]) > 0
        reached = rights.take(reached) - (entries & asked != 0)
    return LeafTables(questions, counts, depths, starts, reached)


def _subset_numbers(sizes: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Equal for equal subsets, and 0 for a split without levels."""
    numbers, filled = np.zeros(len(sizes), np.intp), np.flatnonzero(sizes)
    if len(filled):
        padded = np.full((len(filled), int(sizes.max())), -1, np.int32)
        padded[np.arange(padded.shape[1]) < sizes[filled, None]] = levels
        numbers[filled] = _distinct(list(padded.T))[0] + 1
    return numbers


def _distinct(keys: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Numbers the distinct rows of these columns, ascending by the last. Returns each row's number,
    and a row for each number."""
    order = np.lexsort(keys)
    is_new = np.arange(len(order)) == 0
    for key in keys:
        ordered = key[order]
        is_new[1:] |= ordered[1:] != ordered[:-1]
    numbers = np.empty_like(order)
    numbers[order] = np.cumsum(is_new) - 1
    return numbers, order[is_new]
