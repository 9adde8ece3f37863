"""The loops of quantise.py. A row's units are its gradient and its hessian, as int64."""

from typing import Any

import numpy as np
from numpy import int64, uint64

from gpuboost.backends.cpu.arithmetic import biased_exponent
from gpuboost.backends.cpu.growth import Growth
from gpuboost.backends.cpu.loops.arrays import Drawn, list_tasks, piece_count
from gpuboost.backends.cpu.loops.intrinsics import loop
from gpuboost.backends.cpu.plan import start_tree
from gpuboost.backends.cpu.primitives import copy_items
from gpuboost.backends.cpu.scales import (
    choose_scales,
    counted_kinds,
    rounding_of,
    to_units,
)
from gpuboost.layout import EXPONENT_VALUES

COPIES = 4  # of the counts, since neighbouring rows would wait for each other's count
_LEAST_ROWS = 2048


@loop
def list_rows(growth: Growth, drawn: Drawn, board: np.ndarray, tasks: np.ndarray) -> int:
    count, rows, trees = 0, len(drawn.rows), growth.settings[0]["tree_count"]
    spans = piece_count(board, rows, rows * trees, _LEAST_ROWS)
    for tree in range(trees):
        count = list_tasks(tasks, count, tree, 0, (0, rows, spans), (0, 1))
    return count


@loop
def count_exponents(
    settings: Any, drawn: Drawn, derivatives: np.ndarray, task: Any, counts: np.ndarray
) -> None:
    """Adds to this thread's `counts`, which are (trees, kinds, exponents * COPIES)."""
    rows, factors = drawn.rows, drawn.factors
    for kind in range(counted_kinds(settings)):
        values = derivatives[kind, settings["first_output"] + task["tree"]]
        own = counts[task["tree"], kind]
        for place in range(uint64(task["begin"]), uint64(task["end"])):
            value = values[uint64(rows[place])]
            if len(factors):
                value *= factors[place]
            exponent = uint64(biased_exponent(value))
            own[exponent * uint64(COPIES) + place % uint64(COPIES)] += 1


@loop
def join_counts(growth: Growth, counts: np.ndarray) -> None:
    """Adds up all the threads' counts, and clears them."""
    for tree in range(growth.settings[0]["tree_count"]):
        for kind in range(counted_kinds(growth.settings[0])):
            sums = growth.exponent_counts[tree, kind]
            for exponent in range(uint64(EXPONENT_VALUES)):
                sums[exponent] = 0
            for thread in range(len(counts)):
                own = counts[thread, tree, kind]
                for exponent in range(uint64(EXPONENT_VALUES)):
                    for copy in range(uint64(COPIES)):
                        sums[exponent] += own[exponent * uint64(COPIES) + copy]
                for place in range(uint64(len(own))):
                    own[place] = 0
            sums[0] = 0


@loop
def settle_scales(growth: Growth) -> None:
    """It turns the counts into running sums."""
    for tree in range(growth.settings[0]["tree_count"]):
        through = growth.exponent_counts[tree]
        for kind in range(counted_kinds(growth.settings[0])):
            total, sums = 0, through[kind]
            for exponent in range(uint64(EXPONENT_VALUES)):
                total += sums[exponent]
                sums[exponent] = total
        choose_scales(growth.settings[0], through, growth.scales[tree])


@loop
def quantise_rows(
    growth: Growth,
    drawn: Drawn,
    derivatives: np.ndarray,
    task: Any,
    units: np.ndarray,
    tree_rows: np.ndarray,
) -> None:
    """Leaves their sums in the task."""
    rows, factors, begin, end = drawn.rows, drawn.factors, task["begin"], task["end"]
    output = growth.settings[0]["first_output"] + task["tree"]
    gradients, hessians = derivatives[0, output], derivatives[1, output]
    rounding = rounding_of(growth.scales[task["tree"]])
    gradient_sum = hessian_sum = 0
    if len(rows) == len(gradients) and not len(factors):  # this loop can use vector instructions
        for row in range(uint64(begin), uint64(end)):
            gradient, hessian = to_units(gradients[row], hessians[row], rounding)
            units[uint64(2) * row], units[uint64(2) * row + uint64(1)] = gradient, hessian
            gradient_sum, hessian_sum = gradient_sum + int64(gradient), hessian_sum + int64(hessian)
    else:
        for place in range(uint64(begin), uint64(end)):
            row, factor = uint64(rows[place]), factors[place] if len(factors) else 1.0
            gradient, hessian = to_units(gradients[row] * factor, hessians[row] * factor, rounding)
            units[uint64(2) * row], units[uint64(2) * row + uint64(1)] = gradient, hessian
            gradient_sum, hessian_sum = gradient_sum + int64(gradient), hessian_sum + int64(hessian)
    task["results"][0], task["results"][1] = gradient_sum, hessian_sum
    copy_items(tree_rows[begin:], rows[begin:], end - begin)


@loop
def start_trees(growth: Growth, row_count: int, tasks: np.ndarray) -> None:
    """Takes the tasks that quantised the rows."""
    for tree in range(growth.settings[0]["tree_count"]):
        total = growth.nodes[tree, 0]["total"]
        total[0], total[1], total[2] = 0, 0, row_count
        start_tree(growth, tree, row_count)
    for place in range(len(tasks)):
        total = growth.nodes[tasks[place]["tree"], 0]["total"]
        total[0] += tasks[place]["results"][0]
        total[1] += tasks[place]["results"][1]
