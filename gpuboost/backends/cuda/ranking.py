"""Launches ranking.cu."""

from typing import Any

import numpy as np

from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.kernels import Launcher, Records
from gpuboost.backends.protocol import Array, Problem
from gpuboost.backends.queries import Queries
from gpuboost.layout import WARP_SIZE

# Counting a row's rank takes a step for each row of its query. Longer ones need two sorts.
LONGEST_COUNTED_QUERY = 2048
_RANKED = {"ranked_rows": np.int64, "ranked_scores": np.float64, "ranked_gains": np.float64}


def compute_gradients(launcher: Launcher, problem: Problem, derivatives: Records) -> None:
    queries = problem.queries
    assert queries is not None
    query_count = len(queries.starts) - 1
    arguments = _ranked(launcher, queries, problem.scores[0]) | {
        "query_starts": queries.starts,
        "query_count": query_count,
        "discounts": queries.discounts,
        "weights": problem.weights,
        "derivatives": derivatives,
    }
    launcher.over("ranking.sum_pairs", query_count * WARP_SIZE, arguments)()


def ndcg_terms(launcher: Launcher, queries: Queries, scores: Array) -> Array:
    if len(queries.discounts) > LONGEST_COUNTED_QUERY:
        return queries.ndcg_terms(scores)
    terms = runtime.import_cupy().empty(len(scores), np.float64)
    arguments = {"discounts_before": queries.discounts_before, "terms": terms}
    launcher.over("ranking.ndcg_terms", len(scores), _counting(queries, scores) | arguments)()
    return terms


def _ranked(launcher: Launcher, queries: Queries, scores: Array) -> dict[str, Array]:
    if len(queries.discounts) > LONGEST_COUNTED_QUERY:
        rows = queries.ranking(scores)
        arrays = [rows, scores[rows], queries.gains[rows]]
        return dict(zip(_RANKED, arrays, strict=True))
    cupy = runtime.import_cupy()
    ranked = {name: cupy.empty(len(scores), dtype) for name, dtype in _RANKED.items()}
    launcher.over("ranking.rank_queries", len(scores), _counting(queries, scores) | ranked)()
    return ranked


def _counting(queries: Queries, scores: Array) -> dict[str, Any]:
    return {
        "scores": runtime.import_cupy().ascontiguousarray(scores),
        "gains": queries.gains,
        "tied_rows": queries.tied_rows,
        "query_of": queries.query_of,
        "query_starts": queries.starts,
        "row_count": len(scores),
    }
