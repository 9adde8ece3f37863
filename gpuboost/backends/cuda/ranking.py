"""Launches ranking.cu."""

import numpy as np

from gpuboost.backends.cuda.kernels import Launcher, Records, allocate
from gpuboost.backends.cuda.source import DOUBLE2
from gpuboost.backends.protocol import Problem


def compute_gradients(launcher: Launcher, problem: Problem, derivatives: Records) -> None:
    queries, row_count = problem.queries, problem.row_count
    assert queries is not None
    ranked_rows = queries.ranking(problem.scores[0])
    arguments = {
        "ranked_rows": ranked_rows,
        "ranked_scores": problem.scores[0][ranked_rows],
        "ranked_gains": queries.gains[ranked_rows],
        "query_of": queries.query_of,
        "query_starts": queries.starts,
        "discounts": queries.discounts,
        "weights": problem.weights,
        "row_count": row_count,
        "pulls": allocate(DOUBLE2, (row_count,)),
        "masses": allocate(np.dtype(np.float64), (row_count,)),
        "derivatives": derivatives,
    }
    for kernel in ("sum_pairs", "balance_queries"):
        launcher.over(f"ranking.{kernel}", row_count, arguments)()
