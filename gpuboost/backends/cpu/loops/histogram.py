"""The loops of histogram.py.

A thread sums some columns in a table of its own, by byte, and then moves the sums to their cells.
An item of the table is two words that one instruction adds: the gradient, and the hessian above the
count.
"""

from typing import Any

import numpy as np
from numpy import uint32, uint64

from gpuboost.backends.cpu.growth import Growth
from gpuboost.backends.cpu.loops.arrays import Drawn, list_tasks, piece_count
from gpuboost.backends.cpu.loops.intrinsics import add_pair, inlined, loop, prefetch
from gpuboost.backends.cpu.loops.team import lock, team_size, unlock
from gpuboost.layout import BYTE_VALUES, LIMB_BITS, NONE

_UNROLLED = 4
_LINE_BYTES = 64
_TABLE_COLUMNS = 64
_COLUMN_WORDS = 2 * (BYTE_VALUES + 4)  # or the columns' first bytes would share a set of the cache
TABLE_WORDS = _TABLE_COLUMNS * _COLUMN_WORDS
_PASS_BITS = 2 * LIMB_BITS  # of a hessian. The rest, which is rare, takes a second pass.
ROWS_AHEAD = 16
_SPAN_ROWS = 4096  # fewer would not repay a table of their own
_LEAST_WORK = 2**13


@loop
def _is_added_to(node: Any, has_listed: bool, board: np.ndarray) -> bool:
    """Otherwise each of its cells is written by one task, and none needs clearing."""
    return has_listed or (team_size(board) > 1 and node["end"] - node["begin"] >= 2 * _SPAN_ROWS)


@loop
def list_builds(
    growth: Growth, board: np.ndarray, tasks: np.ndarray, job: tuple[int, int, int, bool]
) -> int:
    """`job` has the columns to sum, the entries in a row or the cells to clear, and whether any
    feature is listed. Only one of the three counts is above 0."""
    columns, entries, cells, has_listed = job
    count = all_work = 0
    for is_listing in range(2):
        for tree in range(growth.settings[0]["tree_count"]):
            for place in range(growth.trees[tree]["build_count"]):
                number = growth.builds[tree, place]
                node = growth.nodes[tree, number]
                rows = node["end"] - node["begin"]
                work = (rows + BYTE_VALUES) * columns + rows * entries + cells
                if not is_listing:
                    all_work += work
                    continue
                pieces, spans, groups = piece_count(board, work, all_work, _LEAST_WORK), 1, 1
                if cells:
                    groups = pieces * _is_added_to(node, has_listed, board)
                elif entries:
                    spans = max(min(pieces, team_size(board), rows // _SPAN_ROWS), 1)
                else:
                    groups = min(pieces, -(-columns // _TABLE_COLUMNS))
                    spans = max(min(pieces // groups, rows // _SPAN_ROWS), 1)
                    if spans * groups < min(pieces, team_size(board)):
                        groups = max(min(min(pieces, team_size(board)) // spans, columns // 4), 1)
                bounds = node["begin"], node["end"], spans
                count = list_tasks(tasks, count, tree, number, bounds, (columns + cells, groups))
    return count


@loop
def clear_cells(task: Any, histogram: np.ndarray) -> None:
    for kind in range(3):
        cells = histogram[kind]
        for cell in range(uint64(task["first"]), uint64(task["stop"])):
            cells[cell] = 0


@loop
def build_columns(
    growth: Growth,
    drawn: Drawn,
    arrays: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    has_listed: bool,
    board: np.ndarray,
    task: Any,
) -> None:
    by_row, byte_cells, units, tree_rows, table, histogram = arrays
    bits = growth.scales[task["tree"]]["hessian_bits"]
    count_bits = min((63 - min(bits, _PASS_BITS)) // 2, 30)
    is_added_to = _is_added_to(growth.nodes[task["tree"], task["node"]], has_listed, board)
    rows, most_rows = tree_rows[task["begin"] : task["end"]], (1 << count_bits) - 1
    length = task["stop"] - task["first"]
    groups = -(-length // _TABLE_COLUMNS)
    for group in range(groups):
        first = task["first"] + length * group // groups
        columns = drawn.columns[first : task["first"] + length * (group + 1) // groups]
        adds = is_added_to
        for skipped_bits in range(0, max(bits, 1), _PASS_BITS):
            for begin in range(0, max(len(rows), 1), most_rows):
                packing = skipped_bits, count_bits
                _add_rows(by_row, columns, rows[begin : begin + most_rows], units, packing, table)
                lock(board, task["node"] + first)
                _flush(table, columns, byte_cells, packing, adds, histogram)
                unlock(board, task["node"] + first)
                adds = True


@loop
def _add_rows(
    by_row: np.ndarray,
    columns: np.ndarray,
    rows: np.ndarray,
    units: np.ndarray,
    packing: tuple[int, int],
    table: np.ndarray,
) -> None:
    skipped_bits, count_bits = packing
    is_first_pass, count, width = int(skipped_bits == 0), uint64(len(columns)), by_row.shape[1]
    low, high = uint64(columns[0]["place"]), uint64(columns[len(columns) - 1]["place"])
    are_neighbours, fours = high - low + uint64(1) == count, count // uint64(_UNROLLED)
    for place in range(uint64(len(rows))):
        ahead = uint64(uint32(rows[min(place + uint64(ROWS_AHEAD), uint64(len(rows) - 1))]))
        prefetch(by_row, ahead * uint64(width) + low)
        if high - low > _LINE_BYTES:
            for offset in range(low + uint64(_LINE_BYTES), high, uint64(_LINE_BYTES)):
                prefetch(by_row, ahead * uint64(width) + offset)
        prefetch(by_row, ahead * uint64(width) + high)
        prefetch(units, ahead * uint64(2))
        row = uint64(uint32(rows[place]))
        gradient = units[uint64(2) * row] & -is_first_pass
        hessian = units[uint64(2) * row + uint64(1)] >> skipped_bits & 2**_PASS_BITS - 1
        packed, own = hessian << count_bits | is_first_pass, by_row[row]
        if are_neighbours:
            for four in range(fours):
                for step in range(uint64(_UNROLLED)):
                    column = four * uint64(_UNROLLED) + step
                    add_pair(table, _word(column, own[low + column]), gradient, packed)
        else:
            for four in range(fours):
                for step in range(uint64(_UNROLLED)):
                    column = four * uint64(_UNROLLED) + step
                    add_pair(table, _word(column, own[columns[column]["place"]]), gradient, packed)
        for column in range(fours * uint64(_UNROLLED), count):
            add_pair(table, _word(column, own[columns[column]["place"]]), gradient, packed)


@inlined
def _word(column: Any, byte: Any) -> Any:
    return column * uint64(_COLUMN_WORDS) + uint64(2) * byte


@loop
def _flush(
    table: np.ndarray,
    columns: np.ndarray,
    byte_cells: np.ndarray,
    packing: tuple[int, int],
    adds: bool,
    histogram: np.ndarray,
) -> None:
    """Leaves the table clear."""
    skipped_bits, count_bits = packing
    mask, two = (1 << count_bits) - 1, uint64(2)
    for number in range(len(columns)):
        column, words = columns[number], table[number * _COLUMN_WORDS :]
        height, first = uint64(column["height"]), max(column["first_cell"], 0)
        gradients, hessians = histogram[0, first:], histogram[1, first:]
        counts = histogram[2, first:]
        if column["first_cell"] != NONE and not adds:
            for byte in range(height):
                gradient, packed = words[two * byte], words[two * byte + uint64(1)]
                gradients[byte], hessians[byte] = gradient, packed >> count_bits
                counts[byte] = packed & mask
        elif column["first_cell"] != NONE:
            for byte in range(height):
                gradient, packed = words[two * byte], words[two * byte + uint64(1)]
                gradients[byte] += gradient
                hessians[byte] += packed >> count_bits << skipped_bits
                counts[byte] += packed & mask
        else:
            for byte in range(height):
                cell, packed = byte_cells[column["place"], byte], words[two * byte + uint64(1)]
                if cell != NONE:
                    gradients[uint32(cell)] += words[two * byte]
                    hessians[uint32(cell)] += packed >> count_bits << skipped_bits
                    counts[uint32(cell)] += packed & mask
        for word in range(two * height):
            words[word] = 0
