"""The loops of partition.py. A tree's buffers are its rows, and spare room for either side."""

from typing import Any

import numpy as np
from numpy import uint8, uint32, uint64

from gpuboost.backends.cpu.growth import Growth
from gpuboost.backends.cpu.loops.arrays import list_tasks, piece_count
from gpuboost.backends.cpu.loops.intrinsics import inlined, loop
from gpuboost.backends.cpu.loops.stored import Stored
from gpuboost.backends.cpu.plan import share_rows
from gpuboost.backends.cpu.primitives import copy_items
from gpuboost.layout import BYTE_VALUES, MISSING_BIN, NO_LEVEL, NONE, SUBSET, SUBSET_SIZE

_LEAST_ROWS = 4096
_SKIPPED_ENTRIES = 8  # passing so many takes as long as looking up a row
_IN_ENTRIES = 2  # in place of a side


@loop
def list_splits(growth: Growth, board: np.ndarray, tasks: np.ndarray) -> int:
    count = all_rows = 0
    for is_listing in range(2):
        for tree in range(growth.settings[0]["tree_count"]):
            for place in range(growth.trees[tree]["split_count"]):
                number = growth.splits[tree, place]
                begin, end = growth.nodes[tree, number]["begin"], growth.nodes[tree, number]["end"]
                if is_listing:
                    spans = piece_count(board, end - begin, all_rows, _LEAST_ROWS)
                    count = list_tasks(tasks, count, tree, number, (begin, end, spans), (0, 1))
                else:
                    all_rows += end - begin
    return count


@loop
def sort_rows(
    growth: Growth, stored: Stored, task: Any, buffers: np.ndarray, sides: np.ndarray
) -> None:
    """A task that has a whole node finishes it. Others leave their rows in the spare room."""
    tree, number, begin, end = task["tree"], task["node"], task["begin"], task["end"]
    node, rows, rights = growth.nodes[tree, number], buffers[0, begin:end], buffers[2, begin:end]
    is_whole = end - begin == node["end"] - node["begin"]
    question = node["feature"], node["bin"], node["missing_left"]
    subset = growth.subsets[tree, number if node["bin"] == SUBSET else 0]
    lefts = rows if is_whole else buffers[1, begin:end]
    task["first"] = left_count = split_rows(stored, question, subset, sides, rows, lefts, rights)
    if is_whole:
        copy_items(rows[left_count:], rights, len(rows) - left_count)


@loop
def list_moves(growth: Growth, tasks: np.ndarray) -> int:
    """Keeps the tasks that have rows to move back, with the places of their two sides."""
    count = first = 0
    while first < len(tasks):
        tree, number = tasks[first]["tree"], tasks[first]["node"]
        stop, left_count = first, 0
        while stop < len(tasks) and tasks[stop]["tree"] == tree and tasks[stop]["node"] == number:
            stop, left_count = stop + 1, left_count + tasks[stop]["first"]
        share_rows(growth.nodes[tree], number, left_count)
        left = tasks[first]["begin"]
        right = left + left_count
        for place in range(first, stop if stop - first > 1 else first):
            tasks[count] = tasks[place]
            task, count = tasks[count], count + 1
            task["results"][0], task["results"][1] = left, right
            left, right = left + task["first"], right + task["end"] - task["begin"] - task["first"]
        first = stop
    return count


@loop
def move_rows(task: Any, buffers: np.ndarray) -> None:
    begin, left_count, places = task["begin"], task["first"], task["results"]
    copy_items(buffers[0, places[0] :], buffers[1, begin:], left_count)
    copy_items(buffers[0, places[1] :], buffers[2, begin:], task["end"] - begin - left_count)


@loop
def split_rows(
    stored: Stored,
    question: tuple[int, int, int],
    subset: np.ndarray,
    sides: np.ndarray,
    rows: np.ndarray,
    lefts: np.ndarray,
    rights: np.ndarray,
) -> int:
    """Keeps their order, and returns how many go left. `lefts` may be `rows`.

    Each row is written to both sides, which is cheaper than a branch that cannot be predicted.
    """
    number, last_left_bin, missing_left = question
    feature, left = stored.features[number], uint64(0)
    column = stored.bytes[
        max(feature["column"], 0) * stored.strides[0] :
    ]  # not read if it has none
    stride = uint64(stored.strides[1])
    if last_left_bin != SUBSET and feature["default_bin"] == NONE:
        low = uint8(0 if missing_left else 1)
        span = uint8(last_left_bin - low)
        for place in range(uint64(len(rows))):
            lefts[left] = rights[place - left] = row = rows[place]
            left += uint64(uint8(column[uint32(row) * stride] - low) <= span)
        return int(left)

    first_cell, bin_count = feature["first_cell"], feature["bin_count"]
    is_wide = stored.wide_places[number] != NONE
    if is_wide or feature["default_bin"] == NONE:  # only categories come this way
        for level in range(uint64(bin_count)):
            sides[level] = 0
        for place in range(SUBSET_SIZE):
            sides[subset[place] if subset[place] != NO_LEVEL else MISSING_BIN] = 1
        sides[MISSING_BIN] = missing_left != 0
        if is_wide:
            wide_bins = stored.wide_bins[stored.wide_places[number]]
            return _split_by_table(wide_bins, uint64(1), sides, rows, lefts, rights)
        return _split_by_table(column, stride, sides, rows, lefts, rights)

    default_side = _goes_left(feature["default_bin"], question, subset)
    elsewhere = _IN_ENTRIES if feature["has_entries"] else default_side
    for byte in range(BYTE_VALUES if feature["column"] != NONE else 0):
        own = stored.byte_cells[feature["column"], byte] - first_cell
        sides[byte] = _goes_left(own, question, subset) if 0 <= own < bin_count else elsewhere
    if not feature["has_entries"] and feature["column"] != NONE:
        return _split_by_table(column, stride, sides, rows, lefts, rights)

    # A feature without a column has only entries, so most rows need not be looked up.
    listed = stored.feature_rows[: stored.feature_starts[number + 1]]
    ahead = first_from(listed, stored.feature_starts[number], rows[0] if len(rows) else 0)
    skips = feature["column"] == NONE and len(listed) - ahead < _SKIPPED_ENTRIES * len(rows)
    next_listed = -1
    for place in range(uint64(len(rows))):
        lefts[left] = rights[place - left] = row = rows[place]
        side = default_side
        if row >= next_listed:
            while skips and ahead < len(listed) and listed[uint64(ahead)] < row:
                ahead += 1
            if skips:
                next_listed = listed[uint64(ahead)] if ahead < len(listed) else 2**31
            if row >= next_listed:
                side = (
                    _IN_ENTRIES
                    if feature["column"] == NONE
                    else sides[column[uint32(row) * stride]]
                )
        if side == _IN_ENTRIES:
            own = _first_entry_from(stored, row, first_cell) - first_cell
            side = _goes_left(own, question, subset) if 0 <= own < bin_count else default_side
        left += uint64(side)
    return int(left)


@loop
def first_from(rows: np.ndarray, place: int, row: int) -> int:
    """The first place from this on that has the row or a later one."""
    length = len(rows) - place
    if length == 0 or rows[place] >= row:
        return place
    while length > 1:
        half = length // 2
        place += half * (rows[uint64(place + half)] < row)
        length -= half
    return place + 1


@loop
def _split_by_table(
    column: np.ndarray,
    stride: int,
    sides: np.ndarray,
    rows: np.ndarray,
    lefts: np.ndarray,
    rights: np.ndarray,
) -> int:
    left = uint64(0)
    for place in range(uint64(len(rows))):
        lefts[left] = rights[place - left] = row = rows[place]
        left += uint64(sides[column[uint32(row) * stride]])
    return int(left)


@inlined
def _first_entry_from(stored: Stored, row: int, cell: int) -> int:
    """The row's first entry that is at least `cell`. If it has none, something lower."""
    if not len(stored.entries):
        return NONE
    place = uint64(stored.row_starts[uint32(row)])
    length = uint64(stored.row_starts[uint32(row) + uint64(1)]) - place
    if length == 0:
        return NONE
    while length > 1:
        half = length // uint64(2)
        place += half * uint64(stored.entries[place + half - uint64(1)] < cell)
        length -= half
    return stored.entries[place]


@inlined
def _goes_left(own: int, question: tuple[int, int, int], subset: np.ndarray) -> int:
    _, last_left_bin, missing_left = question
    if own == MISSING_BIN:
        return int(missing_left != 0)
    if last_left_bin != SUBSET:
        return int(own <= last_left_bin)
    matches = 0
    for place in range(SUBSET_SIZE):
        matches |= int(subset[place] == own)
    return matches
