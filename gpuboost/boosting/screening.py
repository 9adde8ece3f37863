"""Chooses which categorical columns get subsets, which get statistics, and which are combined.

A statistic of noise is noise, and a subset of many noisy levels is worse. So the choice rests on a
test of whether rows that share a level have targets that agree. It runs on the host, on a sample,
with sums in row order.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from gpuboost.data.schema import Schema
from gpuboost.data.statistics import MAX_KEYS, Columns, key_count, keys_of

FEW_LEVELS = 32
SAMPLE_ROWS = 2**16
NUMERIC_COLUMNS = 32
NUMERIC_BANDS = 16

_MATTERS = 3.0  # in standard errors
_MATTERS_AMONG_MANY = 4.5  # for the best of many tests
_SUBSET_SIGNAL = 5.0
_DECISIVE_PAIRS = 2**16
_COMBINED_COLUMNS = 12
_TRIPLED_COLUMNS = 6
_COMBINED_FEATURES = 64
_FEW_COMBINATIONS = 100  # trees find their way among so few
_LEAST_NEW_KEYS = 1.05


@dataclass(frozen=True, kw_only=True)
class Sample:
    schema: Schema
    share: float
    """Of the training rows."""
    targets: np.ndarray
    """(targets, rows)."""
    weights: np.ndarray | None
    digits: Mapping[int, np.ndarray]
    """By categorical column."""
    numeric_bins: list[np.ndarray]


class Choice(NamedTuple):
    statistics: list[Columns]
    without_subsets: Columns


class _Evidence(NamedTuple):
    score: float
    """In standard errors: how far rows with the same key agree."""
    key_count: int
    pair_count: float
    """Of rows with the same key."""

    @property
    def signal(self) -> float:
        """The variance between the keys, over that of the error in a key's mean."""
        return self.score / math.sqrt(self.key_count / 2)


def keeps_all_subsets(schema: Schema) -> bool:
    """Whether 'auto' has nothing to test, so that no row need leave the device."""
    levels = sorted(len(own) for own in schema.levels.values())
    return levels[-1] <= FEW_LEVELS and math.prod(levels[-3:]) <= _FEW_COMBINATIONS


def choose_encodings(
    sample: Sample, *, subsets_allowed: bool, may_combine: Callable[[Columns], bool]
) -> Choice:
    tests = _Tests(sample)
    singles, without_subsets, doubtful = [], [], set()
    for column in sample.digits:
        if len(sample.schema.levels[column]) <= FEW_LEVELS:
            has_statistic, has_subsets = not subsets_allowed, subsets_allowed
        else:
            has_statistic = tests.matters(column)
            has_subsets = subsets_allowed and tests.suits_subsets(column, has_statistic)
            doubtful |= set() if has_statistic else {column}
        singles += [(column,)] if has_statistic else []
        without_subsets += [] if has_subsets else [column]

    ranked = sorted(sample.digits, key=lambda own: -tests.alone(own).score)[:_COMBINED_COLUMNS]
    sizes = (2, 3) if len(ranked) <= _TRIPLED_COLUMNS else (2,)
    scores = {}
    for columns in (own for size in sizes for own in combinations(sorted(ranked), size)):
        levels = [len(sample.schema.levels[own]) for own in columns]
        is_small = subsets_allowed and math.prod(levels) <= _FEW_COMBINATIONS
        if is_small or key_count(sample.schema, columns) > MAX_KEYS or not may_combine(columns):
            continue
        # Keys of so many levels seldom repeat, so the test is blind, and the pair still helps.
        is_trusted = len(columns) == 2 and min(levels) > FEW_LEVELS and not doubtful & {*columns}
        score = tests.beyond_parts(columns)
        if score is not None and (is_trusted or score > _MATTERS_AMONG_MANY):
            scores[columns] = score
    most = max(_COMBINED_FEATURES // (1 + len(sample.targets)), 1)
    return Choice(
        singles + sorted(scores, key=lambda own: -scores[own])[:most], (*without_subsets,)
    )


class _Tests:
    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self._slots: dict[Columns, np.ndarray] = {}
        # By rank, so that a few extreme targets cannot decide.
        ranks = np.array([_ranks(own) for own in sample.targets])
        self._targets = self._centred(ranks, np.zeros(ranks.shape[1], np.intp))
        self._residuals: np.ndarray | None = None
        self._bands = [
            (_ranks(bins) * NUMERIC_BANDS).astype(np.intp) for bins in sample.numeric_bins
        ]

    def alone(self, column: int) -> _Evidence:
        return self._evidence(self._targets, self._slots_of((column,)))

    def matters(self, column: int) -> bool:
        alone, slots = self.alone(column), self._slots_of((column,))
        pairs, share = alone.pair_count, self._sample.share
        is_undecided = pairs < _DECISIVE_PAIRS < pairs / share**2  # by the sample, not by the rows
        return (
            is_undecided
            or alone.score > _MATTERS
            or self._evidence(self._unexplained(), slots).score > _MATTERS
        )

    def suits_subsets(self, column: int, has_statistic: bool) -> bool:
        """Subsets follow the gradients, so they find what other columns hide from a statistic, and
        effects that depend on a number. But they overfit unless a level has much to say."""
        slots, residuals = self._slots_of((column,)), self._unexplained()
        least = _SUBSET_SIGNAL * self._sample.share if has_statistic else 0.0
        halves = (2 * slots + (own >= NUMERIC_BANDS // 2) for own in self._bands)
        for groups in ([slots], halves):
            for keys in groups:
                evidence = self._evidence(residuals, keys)
                if evidence.score > _MATTERS_AMONG_MANY and evidence.signal > least:
                    return True
        return False

    def beyond_parts(self, columns: Columns) -> float | None:
        """None if the combination tells hardly more rows apart than a part of it does."""
        residuals, part_keys = self._targets, 0
        for part in combinations(columns, len(columns) - 1):
            residuals = self._centred(residuals, self._slots_of(part))
            part_keys = max(part_keys, int(self._slots_of(part).max()) + 1)
        evidence = self._evidence(residuals, self._slots_of(columns))
        return evidence.score if evidence.key_count > _LEAST_NEW_KEYS * part_keys else None

    def _unexplained(self) -> np.ndarray:
        """What an additive model of the numeric columns and of those with few levels leaves."""
        if self._residuals is None:
            sample, self._residuals = self._sample, self._targets
            few = [own for own in sample.digits if len(sample.schema.levels[own]) <= FEW_LEVELS]
            for slots in 2 * [*self._bands, *(sample.digits[own] for own in few)]:
                self._residuals = self._centred(self._residuals, slots)
        return self._residuals

    def _slots_of(self, columns: Columns) -> np.ndarray:
        if columns not in self._slots:
            sample = self._sample
            keys = keys_of(sample.schema, columns, [sample.digits[own] for own in columns])
            self._slots[columns] = np.unique(keys, return_inverse=True)[1].astype(np.int32)
        return self._slots[columns]

    def _weighted(self, values: np.ndarray) -> np.ndarray:
        return values if self._sample.weights is None else values * self._sample.weights

    def _centred(self, values: np.ndarray, slots: np.ndarray) -> np.ndarray:
        masses = np.bincount(slots, self._sample.weights)
        means = np.array([np.bincount(slots, own) for own in self._weighted(values)])
        return np.asarray(values - (means / np.where(masses > 0, masses, 1)).take(slots, axis=1))

    def _evidence(self, residuals: np.ndarray, slots: np.ndarray) -> _Evidence:
        """The sum of r·r' over pairs of rows with the same key, over its standard error."""
        agreement = variance = 0.0
        for own in self._weighted(residuals):
            squares = own * own
            sums, second, fourth = (
                np.bincount(slots, v) for v in (own, squares, squares * squares)
            )
            agreement += _total(sums * sums - second)
            variance += 2 * _total(second * second - fourth)
        if len(residuals) > 1:  # the classes' residuals add up to 0
            variance *= len(residuals) / (len(residuals) - 1)
        counts = np.bincount(slots)
        score = agreement / math.sqrt(variance) if variance > 0 else 0.0
        return _Evidence(score, int(np.count_nonzero(counts)), int(counts @ (counts - 1)) / 2)


def _total(values: np.ndarray) -> float:
    """`np.sum` leaves its order to the processor."""
    return float(np.cumsum(values)[-1])


def _ranks(values: np.ndarray) -> np.ndarray:
    """Between 0 and 1. Equal values share the middle of their ranks."""
    _, slots, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(((np.cumsum(counts) - counts / 2) / len(values))[slots])
