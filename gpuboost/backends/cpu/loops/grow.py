"""The one compiled call that takes the steps of growth, on each of a team's threads."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu import arithmetic, leaves, newton, plan, scales
from gpuboost.backends.cpu.growth import Finished, Growth
from gpuboost.backends.cpu.loops import (
    features,
    histogram,
    partition,
    quantise,
    split,
    symmetric,
    team,
)
from gpuboost.backends.cpu.loops.arrays import Drawn
from gpuboost.backends.cpu.loops.entries import add_entries
from gpuboost.backends.cpu.loops.intrinsics import atomic_exchange, inlined, loop
from gpuboost.backends.cpu.loops.stored import Stored
from gpuboost.layout import NONE
from gpuboost.randomness import hash_words

for _module in (leaves, newton, plan, scales):
    for _function in vars(_module).values():
        if getattr(_function, "__module__", None) == _module.__name__:
            (inlined if _module is newton or _function is scales.to_units else loop)(_function)
inlined(hash_words)
inlined(arithmetic.biased_exponent)


class Job(IntEnum):
    COUNT_EXPONENTS = 0
    JOIN_COUNTS = 1
    QUANTISE = 2
    START_TREES = 3
    SORT_ROWS = 4
    MOVE_ROWS = 5
    CLEAR_CELLS = 6
    BUILD_COLUMNS = 7
    ADD_ENTRIES = 8
    FIND_SPLITS = 9
    MEASURE_QUESTIONS = 10
    ASK_QUESTIONS = 11
    LIMIT_FEATURES = 12
    PLAN_ROUND = 13


class Buffers(NamedTuple):
    by_row: np.ndarray
    derivatives: np.ndarray
    has_listed: bool
    entries_per_row: int
    tasks: np.ndarray
    draws: np.ndarray
    # For each tree
    units: np.ndarray
    rows: np.ndarray
    histograms: np.ndarray
    # For each thread
    exponent_counts: np.ndarray
    sides: np.ndarray
    tables: np.ndarray
    spare_histograms: np.ndarray
    integers: np.ndarray
    reals: np.ndarray


def take_steps(
    jobs: bytes,
    board: np.ndarray,
    thread: int,
    growth: Growth,
    finished: Finished,
    stored: Stored,
    drawn: Drawn,
    buffers: Buffers,
) -> bool:
    """Returns, on thread 0, whether the trees are finished. Other threads help while it runs.

    Numba optimises a function again for each caller above it, so this calls each job directly.
    """
    tasks, settings = buffers.tasks, growth.settings[0]
    scratch = buffers.integers[thread], buffers.reals[thread]
    position, count, seen, is_finished = 0, 0, NONE, False
    while True:
        if thread:
            seen = team.await_job(board, seen)
            if seen == NONE:
                break
        elif position == len(jobs) or is_finished:
            atomic_exchange(board, team.IS_CLOSED, 1)
            break
        else:
            job, position = jobs[position], position + 1
            last, count, cells = tasks[:count], 0, buffers.histograms.shape[3]
            if job == Job.COUNT_EXPONENTS or job == Job.QUANTISE:
                if job == Job.QUANTISE:
                    quantise.settle_scales(growth)
                count = quantise.list_rows(growth, drawn, board, tasks)
            elif job == Job.JOIN_COUNTS:
                quantise.join_counts(growth, buffers.exponent_counts)
            elif job == Job.START_TREES:
                quantise.start_trees(growth, len(drawn.rows), last)
            elif job == Job.SORT_ROWS:
                count = partition.list_splits(growth, board, tasks)
            elif job == Job.MOVE_ROWS:
                count = partition.list_moves(growth, last)
            elif job <= Job.ADD_ENTRIES:
                columns = len(drawn.columns) * (job == Job.BUILD_COLUMNS)
                entries = buffers.entries_per_row * (job == Job.ADD_ENTRIES)
                sizes = columns, entries, cells * (job == Job.CLEAR_CELLS), buffers.has_listed
                if sizes[0] or sizes[1] or sizes[2]:
                    count = histogram.list_builds(growth, board, tasks, sizes)
            elif job <= Job.MEASURE_QUESTIONS:
                count = split.list_searches(growth, drawn, tasks)
            elif job == Job.ASK_QUESTIONS:
                symmetric.ask_questions(growth, buffers.histograms, scratch, last)
            elif job == Job.LIMIT_FEATURES:
                for tree in range(settings["tree_count"]):
                    features.limit_features(growth, tree, drawn.in_tree, buffers.draws)
            else:
                is_finished = True
                for tree in range(settings["tree_count"]):
                    plan.plan_round(growth, tree)
                    is_finished &= growth.trees[tree]["search_count"] == 0
                for tree in range(settings["tree_count"] if is_finished else 0):
                    leaves.finish_tree(growth, finished, tree)
            if count == 0:
                continue
            team.post(board, job, count)

        done = 0
        while True:
            number = team.claim(board, thread)
            if number == NONE:
                break
            posted, task, done = board[team.JOB], tasks[number], done + 1
            tree = task["tree"]
            node, pool = growth.nodes[tree, task["node"]], buffers.histograms[tree]
            units, rows = buffers.units[tree], buffers.rows[tree]
            if posted == Job.COUNT_EXPONENTS:
                counts = buffers.exponent_counts[thread]
                quantise.count_exponents(settings, drawn, buffers.derivatives, task, counts)
            elif posted == Job.QUANTISE:
                quantise.quantise_rows(growth, drawn, buffers.derivatives, task, units, rows[0])
            elif posted == Job.SORT_ROWS:
                partition.sort_rows(growth, stored, task, rows, buffers.sides[thread])
            elif posted == Job.MOVE_ROWS:
                partition.move_rows(task, rows)
            elif posted == Job.CLEAR_CELLS:
                histogram.clear_cells(task, pool[node["slot"]])
            elif posted == Job.BUILD_COLUMNS:
                table, own = buffers.tables[thread], pool[node["slot"]]
                arrays = buffers.by_row, stored.byte_cells, units, rows[0], table, own
                histogram.build_columns(growth, drawn, arrays, buffers.has_listed, board, task)
            elif posted == Job.ADD_ENTRIES:
                summed = units, rows[0], buffers.spare_histograms[thread], pool[node["slot"]]
                add_entries(stored, drawn.in_tree, node, summed, board, task)
            elif posted == Job.FIND_SPLITS:
                split.find_splits(growth, drawn, pool, scratch, board, task)
            else:
                symmetric.measure_questions(growth, drawn, pool, scratch, task)
        team.report(board, done)
        if thread == 0:
            team.await_tasks(board)
    return is_finished
