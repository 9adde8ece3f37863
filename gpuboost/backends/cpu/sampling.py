"""Twin of sampling.cu."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuboost.backends.cpu import jit
from gpuboost.backends.cpu.arithmetic import CACHED_ELEMENTS
from gpuboost.backends.cpu.links import sum_in_order
from gpuboost.backends.cpu.row_loops import BLOCK_ROWS, in_parts
from gpuboost.backends.order_statistics import keys_at
from gpuboost.backends.peers import Share
from gpuboost.backends.rules import Sampling
from gpuboost.randomness import hash_words
from gpuboost.workers import Workers, slices

_LOW_WORD = np.uint64(2**32 - 1)
_SAVED_SECONDS = 4e-9  # for each row
_NO_NUMBERS = np.empty(0, np.int64)
_NO_PRIORITIES = np.empty(0, np.uint64)


@dataclass(frozen=True)
class RowSample:
    rows: np.ndarray
    """Ascending. They are int32 from a compiled loop."""
    factors: np.ndarray | None = None
    """What each row's derivatives are multiplied by. None if no row was drawn."""


def draw_sample(
    derivatives: np.ndarray, sampling: Sampling, random_key: int, workers: Workers, share: Share
) -> RowSample:
    row_count, top_count = derivatives.shape[2], sampling.top_count
    is_compiled = jit.pays(row_count * _SAVED_SECONDS)
    drawn = np.empty(row_count, bool)
    priorities = np.empty(row_count, np.uint64) if top_count else _NO_PRIORITIES
    key, limit = np.uint64(random_key), np.uint64(sampling.draw_limit)
    if is_compiled:
        loop = jit.compiled(_draw_rows, hash_words, _is_drawn, _importance, _priority)
        given = derivatives, _NO_NUMBERS if share.numbers is None else share.numbers, key, limit
        in_parts(workers, loop, row_count, row_count, *given, drawn, priorities)
    else:
        numbers = share.numbers_in(np, np.uint64)
        for part in slices(row_count, CACHED_ELEMENTS):
            bits = hash_words(key, numbers[part], np.uint64)
            drawn[part] = _is_drawn(bits, limit)
            if top_count:
                priorities[part] = _priority(
                    sum_in_order(_importance(*derivatives[..., part])), bits
                )
    rows_of = listed_rows if is_compiled else np.flatnonzero
    if not top_count:
        drawn[share.places_of(np.array([random_key % share.total]))] = True
        return RowSample(rows_of(drawn))
    kept = priorities >= _threshold(priorities, top_count, share)
    drawn |= kept
    rows = rows_of(drawn)
    counts = np.array([np.count_nonzero(kept), len(rows)], np.int64)
    share.peers.sum(counts)
    kept_count, size = counts.tolist()
    if kept_count == size:
        return RowSample(rows)
    amplification = (share.total - kept_count) / (size - kept_count)
    return RowSample(rows, np.array([amplification, 1.0]).take(kept.take(rows)))


def _threshold(priorities: np.ndarray, top_count: int, share: Share) -> Any:
    """The least priority that is kept."""
    if share.numbers is None:
        return np.partition(priorities, -top_count)[-top_count]
    return keys_at(np, share.peers, priorities, np.array([[share.total - top_count]]))[0, 0]


def _is_drawn(bits: Any, limit: Any) -> Any:
    return (bits & _LOW_WORD) < limit


def _importance(gradients: Any, hessians: Any) -> Any:
    return np.abs(gradients * hessians)


def _priority(importance: Any, bits: Any) -> Any:
    return (jit.view_as(importance, np.uint64) & ~_LOW_WORD) | bits >> 32


def listed_rows(is_chosen: np.ndarray) -> np.ndarray:
    """A compiled `flatnonzero`, as int32."""
    rows = np.empty(np.count_nonzero(is_chosen) + 1, np.int32)
    jit.compiled(_list_rows)(is_chosen.view(np.uint8), rows)
    return rows[:-1]


def _list_rows(is_chosen: np.ndarray, rows: np.ndarray) -> None:
    """`rows` has a spare place, so that no branch is needed."""
    count = np.uint64(0)
    for row in range(len(is_chosen)):
        rows[count] = row
        count += np.uint64(is_chosen[row])


def _draw_rows(
    start: int,
    stop: int,
    derivatives: np.ndarray,
    numbers: np.ndarray,
    key: Any,
    limit: Any,
    drawn: np.ndarray,
    priorities: np.ndarray,
) -> None:
    totals = np.empty(BLOCK_ROWS)
    for first in range(start, stop, BLOCK_ROWS):
        end = min(first + BLOCK_ROWS, stop)
        own_numbers = numbers[first:end]
        own_drawn, own_priorities = drawn[first:end], priorities[first:end]
        for row in range(end - first):
            bits = hash_words(
                key, np.uint64(own_numbers[row] if len(numbers) else first + row), np.uint64
            )
            own_drawn[row], totals[row] = _is_drawn(bits, limit), 0.0
        for output in range(derivatives.shape[1] if len(priorities) else 0):
            gradients, hessians = derivatives[0, output, first:], derivatives[1, output, first:]
            for row in range(end - first):
                totals[row] += _importance(gradients[row], hessians[row])
        for row in range(len(own_priorities)):
            bits = hash_words(
                key, np.uint64(own_numbers[row] if len(numbers) else first + row), np.uint64
            )
            own_priorities[row] = _priority(totals[row], bits)
