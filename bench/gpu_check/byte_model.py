"""The least bytes that each kernel must read and write to give a model.

It counts one limb, no dropped split, no flush of a table and no unused part of a sector. So the
bandwidth that follows from it is the useful part of what the memory delivers.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bench import internals
from bench.tables import Table

_BIN, _ROW_INDEX, _REAL, _LIMB_PAIR, _DERIVATIVES, _PRIORITY, _CELL = 1, 4, 8, 8, 16, 8, 24
_ROWS_FOR_COUNTING_BINS = 50_000

WITHOUT_MODEL = {
    # No timed table has categories or entries.
    *("add_entries", "find_subsets", "read_means", "add_block"),
    # No timed fit has the options that launch these.
    *("limit_features", "gather_columns", "row_losses", "sum_pairs", "balance_queries"),
    *("find_group_exponents", "sum_groups"),
    *("measure_questions", "sum_questions", "plan_level"),
    # These move next to nothing, or run once, or not in a fit.
    *("choose_scales", "start_trees", "plan_round", "finish_trees", "count_digits", "pick_digit"),
    *("widen_values", "gather_keys", "find_gaps", "predict_scores", "apply_link"),
    *("find_exponent", "sum_limbs", "tour_trees", "credit_columns"),
}


def least_bytes(model: Any, table: Table, launches: Mapping[str, int]) -> dict[str, int]:
    """For one fit of `model` on a dense table of numbers that does not bundle."""
    rows, features = table.X.shape
    roots = internals.root_rows(model)
    trees, sampled = len(roots), roots.sum()
    outputs = trees // model.n_estimators
    children, has_grandchildren = internals.split_rows(model)
    # Rows need to move, and to be summed again, only on the way to a further split.
    searched = children[has_grandchildren]
    columns = table.X[:_ROWS_FOR_COUNTING_BINS].T
    value_counts = np.array([len(np.unique(column)) for column in columns])
    histogram = _CELL * np.minimum(value_counts, model.max_bin).sum()
    few_valued = np.count_nonzero(value_counts <= model.max_bin)
    counted = {
        "find_distinct": rows * few_valued * table.X.itemsize if "find_distinct" in launches else 0,
        "bin_rows": rows * features * (table.X.itemsize + _BIN),
        "copy_columns": rows * features * 2 * _BIN,
        "compute_gradients": rows * (model.n_estimators * _REAL + trees * (_REAL + _DERIVATIVES)),
        "rank_rows": launches.get("rank_rows", 0) * rows * (outputs * _DERIVATIVES + _PRIORITY),
        "draw_sample": launches.get("draw_sample", 0) * rows * _PRIORITY,
        "count_exponents": sampled * (_ROW_INDEX + _DERIVATIVES),
        "quantise_rows": sampled * (_ROW_INDEX + _DERIVATIVES + _LIMB_PAIR),
        "partition_rows": searched.sum() * (2 * _ROW_INDEX + _BIN),
        "clear_histograms": (trees + len(searched)) * histogram,
        "build_histograms": (sampled + searched.min(axis=1).sum())
        * (_ROW_INDEX + _LIMB_PAIR + features * _BIN),
        "find_splits": (trees + 2 * len(searched)) * histogram,
        "update_scores": trees * rows * 2 * _REAL + children.sum() * _BIN,
    }
    return {kernel: int(count) for kernel, count in counted.items()}
