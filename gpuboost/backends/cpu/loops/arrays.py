"""The arrays that only the compiled loops use, and the tasks into which they cut a job."""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.growth import record
from gpuboost.backends.cpu.loops.intrinsics import loop
from gpuboost.backends.cpu.loops.team import team_size

PIECES_PER_THREAD = 4  # so that threads that come late or run slowly even out

Task = record(
    tree="i8",
    node="i8",
    begin="i8",  # of its rows
    end="i8",
    first="i8",  # of its columns, features or cells
    stop="i8",
    results=("i8", 2),
)

# A column of bytes that the tree uses. Its bytes stand for the cells from the first on, unless that
# is NONE.
Column = record(place="u4", height="u4", first_cell="i8")


class Drawn(NamedTuple):
    """The rows and features of the next trees."""

    rows: np.ndarray
    factors: np.ndarray
    """Beside the rows, or empty."""
    in_tree: np.ndarray
    columns: np.ndarray
    cuts: np.ndarray
    """Between the features that one task searches and the next's."""


@loop
def piece_count(board: np.ndarray, work: int, all_work: int, least_work: int) -> int:
    """Into how many tasks to cut a part of a job."""
    threads = team_size(board)
    if threads == 1:
        return 1
    pieces = min(-(-work * threads * PIECES_PER_THREAD // max(all_work, 1)), work // least_work)
    return max(pieces if pieces < threads else pieces // threads * threads, 1)


@loop
def list_tasks(
    tasks: np.ndarray,
    count: int,
    tree: int,
    node: int,
    rows: tuple[int, int, int],
    items: tuple[int, int],
) -> int:
    """Adds to the `count` tasks that are there, and returns the new count.

    `rows` is a begin, an end and a number of pieces; `items` is a length and a number of pieces.
    """
    begin, end, spans = rows
    length, groups = items
    for span in range(spans):
        for group in range(groups):
            task = tasks[count]
            task["tree"], task["node"] = tree, node
            task["begin"] = begin + (end - begin) * span // spans
            task["end"] = begin + (end - begin) * (span + 1) // spans
            task["first"], task["stop"] = length * group // groups, length * (group + 1) // groups
            count += 1
    return count
