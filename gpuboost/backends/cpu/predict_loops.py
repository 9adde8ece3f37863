"""The loops of predict.py, for `jit.compiled`.

A block of rows first becomes integer keys, as [column][row]. There is a column for each pair of a
feature and a side for its missing values, so a question is one comparison. Indices are unsigned,
which spares Numba its test for negative ones.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import int64, uint32, uint64

from gpuboost.backends.cpu.arithmetic import portable_exp
from gpuboost.backends.cpu.links import logistic
from gpuboost.layout import LEAF, MISSING_KEY, Link
from gpuboost.ranges import starts_of
from gpuboost.sorting import to_keys
from gpuboost.tree import Forest

_BLOCK_ROWS = 128
_BLOCK_KEYS = 2**16
_WALKS = 256  # (row, tree) pairs in flight
_MOST_BLIND_STEPS = 32
_LEAST_KEY = -(2**63)
_EXACT_WORDS = 64  # of a subset's bits; one for each of a million levels would not fit in memory

# A leaf is its own left child, and no key is above its own. A subset's key is the least, which only
# a missing value that goes left does not exceed.
_Node = np.dtype([("key", "i8"), ("column", "u4"), ("left", "u4")], align=True)
_Column = np.dtype([("missing_key", "i8"), ("feature", "u4"), ("has_levels", "u4")], align=True)
_Subset = np.dtype([("first_word", "u4"), ("word_count", "u4")], align=True)


class PackedForest(NamedTuple):
    columns: np.ndarray
    nodes: np.ndarray
    values: np.ndarray
    roots: np.ndarray
    blind_steps: np.ndarray
    """For each tree, how far all rows go before any is checked for having arrived."""
    subsets: np.ndarray
    """Beside the nodes, or empty if none has one."""
    words: np.ndarray
    """For each subset, a bit for each level, and then one word that all higher levels share, where
    a bit calls for a search. Other nodes have only that word, and it is empty."""
    level_starts: np.ndarray
    levels: np.ndarray
    """Empty if no subset needs a search."""


class PackedTables(NamedTuple):
    """`lookup.LeafTables`, with each entry's value at hand."""

    questions: np.ndarray
    question_counts: np.ndarray
    starts: np.ndarray
    leaves: np.ndarray
    entry_values: np.ndarray


_NONE = np.empty(0, uint32)
NO_TABLES = PackedTables(np.empty((0, 0), uint32), _NONE, _NONE, _NONE, np.empty(0))


def pack_forest(forest: Forest) -> PackedForest:
    given, roots = forest.nodes, forest.roots
    is_split, has_subset = given["feature"] != LEAF, given["has_subset"]
    kinds = 4 * forest.used_places + 2 * has_subset + given["missing_left"]
    distinct, places = np.unique(kinds[is_split], return_inverse=True)
    columns = np.zeros(max(len(distinct), 1), _Column)
    columns["feature"][: len(distinct)] = distinct // 4
    columns["has_levels"][: len(distinct)] = distinct & 2
    columns["missing_key"][: len(distinct)] = np.where(distinct & 1, _LEAST_KEY, MISSING_KEY)

    nodes = np.zeros(len(given), _Node)
    keys = np.where(has_subset, _LEAST_KEY, to_keys(given["threshold"]))
    nodes["key"] = np.where(is_split, keys, MISSING_KEY)
    nodes["column"][is_split] = places
    nodes["left"] = np.where(is_split, forest.left_children, np.arange(len(given)))

    counts = given["count"].astype(np.float64)
    mean_depths = np.add.reduceat(counts * is_split, roots) / np.maximum(counts[roots], 1)
    blind_steps = np.rint(np.minimum(mean_depths, _MOST_BLIND_STEPS)).astype(uint32)
    values = given["value"].copy()
    return PackedForest(
        columns, nodes, values, roots.astype(uint32), blind_steps, *_pack_subsets(forest)
    )


def _pack_subsets(forest: Forest) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    sizes = forest.nodes["subset_size"][: None if len(forest.subset_levels) else 0]
    owners, levels = np.arange(len(sizes)).repeat(sizes), forest.subset_levels.astype(int64)
    counts = np.zeros(len(sizes), int64)
    np.maximum.at(counts, owners, np.minimum(levels // 64 + 1, _EXACT_WORDS))
    starts = 1 + starts_of(counts + (sizes > 0))
    subsets = np.zeros(len(sizes), _Subset)
    subsets["first_word"], subsets["word_count"] = starts[:-1] * (sizes > 0), counts
    words, bits = np.zeros(starts[-1], uint64), uint64(1) << (levels % 64).astype(uint64)
    np.bitwise_or.at(words, starts[owners] + np.minimum(levels // 64, counts[owners]), bits)
    searched = levels if (levels >= 64 * _EXACT_WORDS).any() else levels[:0]
    return subsets, words, starts_of(sizes).astype(uint32), searched


def pack_tables(forest: Forest) -> PackedTables:
    if (tables := forest.leaf_tables) is None:
        return NO_TABLES
    indices = tables.questions, tables.question_counts, tables.starts, tables.leaves
    questions, counts, starts, leaves = (own.astype(uint32) for own in indices)
    return PackedTables(questions, counts, starts, leaves, forest.nodes["value"][leaves])


def visit_trees(
    cells: np.ndarray,
    row_count: int,
    by_column: bool,
    scores: np.ndarray,
    leaves: np.ndarray,
    columns: np.ndarray,
    nodes: np.ndarray,
    values: np.ndarray,
    roots: np.ndarray,
    blind_steps: np.ndarray,
    subsets: np.ndarray,
    words: np.ndarray,
    level_starts: np.ndarray,
    levels: np.ndarray,
    questions: np.ndarray,
    question_counts: np.ndarray,
    table_starts: np.ndarray,
    table_leaves: np.ndarray,
    entry_values: np.ndarray,
) -> None:
    """Adds the trees to `scores`, (outputs, rows), or else fills `leaves`, (rows, trees).

    `cells` is a flat matrix of float64. The other arguments are a `PackedForest` and `PackedTables`
    spread out, since Numba takes microseconds to recognise a named tuple.
    """
    feature_count, tree_count, output_count = len(cells) // row_count, len(roots), len(scores)
    row_step, feature_step = (1, row_count) if by_column else (feature_count, 1)
    block_rows = min(row_count, _BLOCK_ROWS, max(_BLOCK_KEYS // len(columns), 1))
    keys = np.empty(len(columns) * block_rows, int64)
    entries = np.empty(block_rows, uint64)
    # For each walk: its node and its row, and then the walks that have not arrived.
    reached = np.empty(_WALKS, uint32)
    rows = np.empty(_WALKS, uint32)
    going = np.empty(_WALKS, uint32)
    has_subsets, needs_search = len(subsets) > 0, len(levels) > 0

    def has_bit(place: Any, key: Any) -> Any:
        subset, word = subsets[place], uint64(key) >> uint64(6)
        found = words[subset.first_word + min(word, uint64(subset.word_count))] >> uint64(key & 63)
        return found & uint64(1)

    def is_in_subset(place: Any, key: Any) -> Any:
        found = has_bit(place, key)
        if found & uint64(uint64(key) >= uint64(64 * _EXACT_WORDS)):  # one branch, and a rare one
            found = uint64(0)
            for index in range(level_starts[place], level_starts[place + uint32(1)]):
                found |= uint64(levels[index] == key)
        return found

    def step(place: Any, row: Any, length: Any, with_subsets: bool, with_search: bool) -> Any:
        """The flags are constants, so that each loop is compiled with no more than it needs."""
        node = nodes[place]
        key = keys[node.column * length + row]
        goes_right = uint64(key > node.key)
        if with_subsets:
            goes_right &= ~(is_in_subset(place, key) if with_search else has_bit(place, key))
        return node.left + goes_right

    def walk_down(count: Any, steps: Any, length: Any, with_subsets: bool, search: bool) -> None:
        for _ in range(steps):
            for walk in range(count):
                reached[walk] = step(reached[walk], rows[walk], length, with_subsets, search)
        going_count = uint64(0)
        for walk in range(count):
            going[going_count] = walk
            going_count += uint64(nodes[reached[walk]].left != reached[walk])
        while going_count:
            kept = uint64(0)
            for index in range(going_count):
                walk = going[index]
                place = step(reached[walk], rows[walk], length, with_subsets, search)
                reached[walk], going[kept] = place, walk
                kept += uint64(nodes[place].left != place)
            going_count = kept

    for first in range(0, row_count, block_rows):
        length = uint64(min(block_rows, row_count - first))
        for column in range(len(columns)):
            own, missing_key = columns[column], columns[column].missing_key
            origin = uint64(first * row_step + int64(own.feature) * feature_step)
            target = uint64(column) * length
            if own.has_levels:
                for row in range(length):
                    value = cells[origin + row * uint64(row_step)]
                    keys[target + row] = int64(value) if value >= 0 else missing_key
            else:
                for row in range(length):
                    value = cells[origin + row * uint64(row_step)]
                    bits = np.float64(value).view(int64)
                    key = -(bits & MISSING_KEY) if bits < 0 else bits
                    keys[target + row] = key if value == value else missing_key

        output = 0
        if len(question_counts):
            for tree in range(tree_count):
                entries[:] = 0
                for bit in range(int64(question_counts[tree])):
                    place, mask = questions[tree, bit], uint64(1) << uint64(bit)
                    origin, bound = nodes[place].column * length, nodes[place].key
                    for row in range(length):
                        entries[row] |= mask if keys[origin + row] <= bound else uint64(0)
                    if has_subsets and subsets[place].word_count == _EXACT_WORDS:
                        for row in range(length):
                            entries[row] |= is_in_subset(place, keys[origin + row]) << uint64(bit)
                    elif has_subsets and subsets[place].word_count:
                        for row in range(length):
                            entries[row] |= has_bit(place, keys[origin + row]) << uint64(bit)
                start = table_starts[tree]
                if output_count:
                    for row in range(length):
                        value = entry_values[start + entries[row]]
                        scores[uint64(output), uint64(first) + row] += value
                    output = output + 1 if output + 1 < output_count else 0
                else:
                    for row in range(length):
                        leaf = table_leaves[start + entries[row]]
                        leaves[uint64(first) + row, tree] = leaf - roots[tree]
            continue

        # The walks of a level do not depend on each other, so the processor overlaps their loads.
        group_size: Any = _WALKS // int64(length)
        for member in range(min(group_size, tree_count)):
            for row in range(length):
                rows[uint64(member) * length + row] = row
        for first_tree in range(0, tree_count, group_size):
            trees = range(first_tree, min(first_tree + group_size, tree_count))
            walk_count = uint64(0)
            for tree in trees:
                root = roots[tree]
                for row in range(length):
                    reached[walk_count + row] = root
                walk_count += length
            if needs_search:
                walk_down(walk_count, blind_steps[first_tree], length, True, True)
            elif has_subsets:
                walk_down(walk_count, blind_steps[first_tree], length, True, False)
            else:
                walk_down(walk_count, blind_steps[first_tree], length, False, False)

            origin = uint64(0)
            for tree in trees:
                if output_count:
                    for row in range(length):
                        scores[uint64(output), uint64(first) + row] += values[reached[origin + row]]
                    output = output + 1 if output + 1 < output_count else 0
                else:
                    for row in range(length):
                        leaves[uint64(first) + row, tree] = reached[origin + row] - roots[tree]
                origin += length


def apply_link(link: int, scores: np.ndarray, answers: np.ndarray) -> None:
    """From (outputs, rows) to (rows, outputs or classes)."""
    output_count, row_count = scores.shape
    if link == Link.LOGIT.value or link == Link.HALF_LOGIT.value:
        factor = 2.0 if link == Link.HALF_LOGIT.value else 1.0
        for row in range(row_count):
            answers[row, 0], answers[row, 1] = logistic(scores[0, row] * factor)
    elif link == Link.SOFTMAX.value:
        for row in range(row_count):
            largest, total = scores[0, row], 0.0
            for output in range(output_count):
                largest = max(largest, scores[output, row])
            for output in range(output_count):
                answers[row, output] = portable_exp(scores[output, row] - largest)
                total += answers[row, output]
            for output in range(output_count):
                answers[row, output] /= total
    else:
        for output in range(output_count):
            for row in range(row_count):
                score = scores[output, row]
                answers[row, output] = portable_exp(score) if link == Link.LOG.value else score
