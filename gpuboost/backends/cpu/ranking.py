"""Twin of ranking.cu. One rank at a time is paired with all the later rows of every query."""

from functools import partial
from itertools import pairwise

import numpy as np

from gpuboost.backends.cpu.arithmetic import CACHED_ELEMENTS, portable_log
from gpuboost.backends.cpu.links import logistic
from gpuboost.backends.protocol import Problem
from gpuboost.layout import INVERSE_LN2, RANK_SOFTENING, RANKED_TOP
from gpuboost.ranges import owners_of
from gpuboost.workers import Workers


def compute_gradients(problem: Problem, derivatives: np.ndarray, workers: Workers) -> None:
    queries = problem.queries
    assert queries is not None
    marks = np.arange(0, problem.row_count + 2 * CACHED_ELEMENTS, 2 * CACHED_ELEMENTS)
    bounds = np.unique(np.searchsorted(queries.starts[:-1], marks))
    parts = [queries.starts[first : last + 1] for first, last in pairwise(bounds)]
    ranked_rows = queries.ranking(problem.scores[0])
    workers.map(partial(_fill_queries, problem, ranked_rows, derivatives), parts)


def _fill_queries(
    problem: Problem, ranked_rows: np.ndarray, derivatives: np.ndarray, starts: np.ndarray
) -> None:
    assert problem.queries is not None
    rows, starts = ranked_rows[starts[0] : starts[-1]], starts - starts[0]
    scores, gains = problem.scores[0, rows], problem.queries.gains[rows]
    discounts, query_of, query_count = problem.queries.discounts, owners_of(starts), len(starts) - 1
    ranks = np.arange(len(rows)) - starts[query_of]
    is_spread = scores[starts[:-1]] != scores[starts[1:] - 1]
    as_later, as_earlier = np.zeros((2, 2, len(rows)))
    masses = np.zeros(query_count)

    for rank in range(min(RANKED_TOP, int(ranks.max()))):
        later = np.flatnonzero(ranks > rank)
        gaps = gains.take(later - ranks.take(later) + rank) - gains.take(later)
        differ = np.flatnonzero(gaps != 0)
        later, gaps = later.take(differ), gaps.take(differ)
        owners = query_of.take(later)
        leads = scores.take(starts.take(owners) + rank) - scores.take(later)
        changes = np.abs(gaps) * (discounts[rank] - discounts.take(ranks.take(later)))
        changes /= np.where(is_spread.take(owners), RANK_SOFTENING + leads, 1.0)
        negative, positive = logistic(leads)
        gradients = np.where(gaps > 0, -negative, positive) * changes
        hessians = negative * positive * changes
        as_later[0, later] -= gradients
        as_later[1, later] += hessians
        # bincount adds in the order given, as the kernel's loop does.
        long_enough = np.flatnonzero(np.diff(starts) > rank)
        for sums, terms in zip(as_earlier, (gradients, hessians), strict=True):
            sums[starts[long_enough] + rank] = np.bincount(owners, terms, query_count)[long_enough]
        masses += np.bincount(owners, np.abs(gradients), query_count)

    masses += masses
    factors = np.where(masses > 0, portable_log(1.0 + masses) * INVERSE_LN2 / masses, 0.0)[query_of]
    if problem.weights is not None:
        factors *= problem.weights[rows]
    derivatives[:, 0, rows] = (as_later + as_earlier) * factors
