"""Twin of ranking.cu. One rank at a time is paired with all the later rows of every query."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from gpuboost.backends.cpu import jit
from gpuboost.backends.cpu.arithmetic import CACHED_ELEMENTS, portable_log
from gpuboost.backends.cpu.links import FORMULAS, logistic
from gpuboost.backends.cpu.ranks import rank_rows
from gpuboost.backends.cpu.row_loops import as_input, in_parts, queries_within
from gpuboost.backends.protocol import Problem
from gpuboost.layout import INVERSE_LN2, RANK_SOFTENING, RANKED_TOP
from gpuboost.ranges import owners_of
from gpuboost.workers import Workers

_SAVED_SECONDS = 400e-9  # for each row
_LANES = 8  # pairs go in whole vectors, since the few left over would take as long as the rest


def compute_gradients(problem: Problem, derivatives: np.ndarray, workers: Workers) -> None:
    queries = problem.queries
    assert queries is not None
    ranked_rows = rank_rows(queries, problem.scores[0], workers)
    if jit.pays(problem.row_count * _SAVED_SECONDS):
        loop = jit.compiled(
            _fill_compiled, _pair_derivatives, _query_factors, queries_within, *FORMULAS
        )
        rows = problem.scores[0], queries.gains, as_input(problem.weights), ranked_rows
        in_pairs = not derivatives.flags.c_contiguous
        stored = (derivatives.transpose(1, 2, 0) if in_pairs else derivatives).reshape(-1)
        work = problem.row_count, problem.row_count * RANKED_TOP
        in_parts(workers, loop, *work, queries.starts, queries.discounts, *rows, stored, in_pairs)
        return
    marks = np.arange(0, problem.row_count + 2 * CACHED_ELEMENTS, 2 * CACHED_ELEMENTS)
    bounds = np.unique(np.searchsorted(queries.starts[:-1], marks))
    parts = [queries.starts[first : last + 1] for first, last in pairwise(bounds)]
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
        drops = discounts[rank] - discounts.take(ranks.take(later))
        divisors = np.where(is_spread.take(owners), RANK_SOFTENING + leads, 1.0)
        gradients, hessians = _pair_derivatives(leads, gaps, drops, divisors)
        as_later[0, later] -= gradients
        as_later[1, later] += hessians
        # bincount adds in the order given, as the kernel's loop does.
        long_enough = np.flatnonzero(np.diff(starts) > rank)
        for sums, terms in zip(as_earlier, (gradients, hessians), strict=True):
            sums[starts[long_enough] + rank] = np.bincount(owners, terms, query_count)[long_enough]
        masses += np.bincount(owners, np.abs(gradients), query_count)

    factors = np.where(masses > 0, _query_factors(masses), 0.0)[query_of]
    if problem.weights is not None:
        factors *= problem.weights[rows]
    derivatives[:, 0, rows] = (as_later + as_earlier) * factors


def _pair_derivatives(leads: Any, gaps: Any, drops: Any, divisors: Any) -> tuple[Any, Any]:
    """Of the earlier row, from how far its score, gain and discount are above the later one's."""
    changes = np.abs(gaps) * drops / divisors
    negative, positive = logistic(leads)
    slopes = positive * (gaps < 0) - negative * (gaps > 0)
    return slopes * changes, negative * positive * changes


def _query_factors(masses: Any) -> Any:
    """A pair's gradient counts once in its query's mass, and acts on two rows."""
    return portable_log(1.0 + (masses + masses)) * INVERSE_LN2 / (masses + masses)


def _fill_compiled(
    start: int,
    stop: int,
    starts: np.ndarray,
    discounts: np.ndarray,
    row_scores: np.ndarray,
    row_gains: np.ndarray,
    weights: np.ndarray,
    ranked_rows: np.ndarray,
    stored: np.ndarray,
    in_pairs: bool,
) -> None:
    """A pair of equal gains adds zeros, which change no sum, so that the pairs vectorise."""
    room = len(discounts) + _LANES
    scores, gains, padded_discounts = np.zeros(room), np.zeros(room), np.zeros(room)
    gradients, hessians = np.empty(room), np.empty(room)
    later_gradients, later_hessians = np.empty(room), np.empty(room)
    earlier_gradients, earlier_hessians = np.empty(room), np.empty(room)
    for rank in range(len(discounts)):
        padded_discounts[rank] = discounts[rank]
    row_step, kind_step = (2, 1) if in_pairs else (1, len(row_scores))

    for query in queries_within(starts, start, stop):
        rows = ranked_rows[starts[query] : starts[query + 1]]
        size, mass = len(rows), 0.0
        for rank in range(size):
            scores[rank], gains[rank] = row_scores[rows[rank]], row_gains[rows[rank]]
            later_gradients[rank] = later_hessians[rank] = 0.0
            earlier_gradients[rank] = earlier_hessians[rank] = 0.0
        is_spread = scores[0] != scores[size - 1]

        for rank in range(min(RANKED_TOP, size - 1)):
            score, gain, discount = scores[rank], gains[rank], discounts[rank]
            first, count = np.uint64(rank + 1), size - rank - 1
            for pair in range(np.uint64(count + _LANES - 1 & -_LANES)):
                lead, gap = score - scores[first + pair], gain - gains[first + pair]
                drop = discount - padded_discounts[first + pair]
                divisor = RANK_SOFTENING + lead if is_spread else 1.0
                gradient, hessian = _pair_derivatives(lead, gap, drop, divisor)
                gradients[pair] = gradient = gradient if gap != 0 else 0.0
                hessians[pair] = hessian = hessian if gap != 0 else 0.0
                later_gradients[first + pair] -= gradient
                later_hessians[first + pair] += hessian
            gradient = hessian = own_mass = 0.0
            for place in range(count):
                gradient += gradients[place]
                hessian += hessians[place]
                own_mass += abs(gradients[place])
            earlier_gradients[rank], earlier_hessians[rank] = gradient, hessian
            mass += own_mass

        query_factor = _query_factors(mass) if mass > 0 else 0.0
        for rank in range(size):
            factor = query_factor * weights[rows[rank]] if len(weights) else query_factor
            place = rows[rank] * row_step
            stored[place] = (later_gradients[rank] + earlier_gradients[rank]) * factor
            stored[place + kind_step] = (later_hessians[rank] + earlier_hessians[rank]) * factor
