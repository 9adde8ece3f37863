"""Compiled steps of `Queries`. In a short query, counting better rows beats sorting."""

import numpy as np

from gpuboost.backends.cpu import jit
from gpuboost.backends.cpu.row_loops import as_input, in_parts, queries_within
from gpuboost.backends.queries import Queries, shared_discount
from gpuboost.layout import MISSING_KEY
from gpuboost.workers import Workers

_SAVED_SECONDS = 50e-9  # for each row
_MOST_RIVALS = 800  # in the query of an average row
_LANES = 16  # keys are compared in whole vectors


def rank_rows(queries: Queries, scores: np.ndarray, workers: Workers) -> np.ndarray:
    if queries.mean_rivals > _MOST_RIVALS or not jit.pays(len(scores) * _SAVED_SECONDS):
        return queries.ranking(scores)
    ranked = np.empty(len(scores), np.int64)
    rows = queries.starts, len(queries.discounts), queries.tied_rows, as_input(scores), ranked
    work = len(scores), len(scores) * 8
    in_parts(workers, jit.compiled(_rank_rows, queries_within), *work, *rows)
    return ranked


def ndcg_terms(queries: Queries, scores: np.ndarray, workers: Workers) -> np.ndarray:
    if not jit.pays(len(scores) * _SAVED_SECONDS):
        return np.asarray(queries.ndcg_terms(scores))
    terms, ranked = np.empty(len(scores)), rank_rows(queries, scores, workers)
    jit.compiled(_fill_terms, shared_discount)(
        queries.starts, queries.discounts_before, queries.gains, as_input(scores), ranked, terms
    )
    return terms


def _fill_terms(
    starts: np.ndarray,
    discounts_before: np.ndarray,
    gains: np.ndarray,
    scores: np.ndarray,
    ranked: np.ndarray,
    terms: np.ndarray,
) -> None:
    for query in range(len(starts) - 1):
        first, stop = starts[query], starts[query + 1]
        while first < stop:
            end = first + 1
            while end < stop and scores[ranked[end]] == scores[ranked[first]]:
                end += 1
            discount = shared_discount(discounts_before, first - starts[query], end - first)
            for position in range(first, end):
                terms[position] = gains[ranked[position]] * discount
            first = end


def _rank_rows(
    start: int,
    stop: int,
    starts: np.ndarray,
    longest: int,
    tied: np.ndarray,
    scores: np.ndarray,
    ranked: np.ndarray,
) -> None:
    keys, taken = np.empty(longest + _LANES, np.int64), np.empty(longest, np.int64)
    for query in queries_within(starts, start, stop):
        first, size = starts[query], starts[query + 1] - starts[query]
        for place in range(size):
            score = scores[tied[first + place]]
            magnitude = jit.view_as(score, np.int64) & MISSING_KEY
            key = -magnitude if score > 0 else magnitude
            keys[place], taken[place] = key if score == score else MISSING_KEY, 0
        for place in range(size, size + _LANES):
            keys[place] = MISSING_KEY
        for place in range(size):
            key, betters = keys[place], 0
            for other in range(size + _LANES - 1 & -_LANES):
                betters += keys[other] < key
            # Rows with equal scores have as many betters, and follow each other.
            ranked[first + betters + taken[betters]] = tied[first + place]
            taken[betters] += 1
