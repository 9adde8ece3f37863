"""Chooses which categorical columns get subsets, which get statistics, and which are combined.

A statistic of noise is noise, and a subset of many noisy levels is worse. So the choice rests on
whether rows that share a level agree: in their targets, which is what a statistic shows, or in the
gradients that the other columns leave, which is what subsets follow.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from gpuboost.boosting.agreement import Agreement, Evidence
from gpuboost.boosting.slots import Slots
from gpuboost.caches import cached_property
from gpuboost.data.schema import Schema
from gpuboost.data.statistics import MAX_KEYS, Columns, key_count, keys_of
from gpuboost.sorting import distinct_and_places

FEW_LEVELS = 32

_MATTERS = 3.0  # in standard errors
_MATTERS_AMONG_MANY = 4.0  # for the best of many tests
_SUBSET_SIGNAL = 5.0
_DECISIVE_PAIRS = 2**16
_CONTRASTS = 2**12  # for all the columns together
_LEAST_CONTRASTS = 16  # for each
_COMBINED_COLUMNS = {2: 20, 3: 8}  # the most columns that are tried in pairs, and in triples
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
    queries: np.ndarray | None
    digits: Mapping[int, np.ndarray]
    """By categorical column."""
    other_bins: list[np.ndarray]
    """Of columns that are numeric or have few levels."""
    gradients_without: Callable[[Columns], np.ndarray]
    """Those of a rough model that may not use these columns, as (outputs, rows)."""


class Choice(NamedTuple):
    statistics: list[Columns]
    without_subsets: Columns


def many_levelled(schema: Schema) -> Columns:
    return tuple(own for own in sorted(schema.levels) if len(schema.levels[own]) > FEW_LEVELS)


def may_need_statistics(schema: Schema, encoding: str) -> bool:
    """If not, subsets suffice whatever the rows would say, and none need come to the host."""
    if not schema.levels or encoding == "subset":
        return False
    # A column that is all missing must not hide the pair of the other two.
    levels = sorted(max(len(own), 1) for own in schema.levels.values())
    are_few = levels[-1] <= FEW_LEVELS and math.prod(levels[-3:]) <= _FEW_COMBINATIONS
    return encoding == "ordered" or not are_few


def choose_encodings(
    sample: Sample, *, subsets_allowed: bool, may_combine: Callable[[Columns], bool]
) -> Choice:
    tests, many = _Tests(sample), many_levelled(sample.schema)
    shown = {own for own in many if tests.shows_in_targets(own)}
    useful = shown | {own for own in many if own not in shown and tests.shows_in_gradients(own)}
    without = many if subsets_allowed else tuple(own for own in many if own not in useful)
    if (fewer := tests.unsuited_to_subsets(without, useful)) != without:
        without = tests.unsuited_to_subsets(fewer, useful)  # those found may have hidden others
    if subsets_allowed:
        singles = shown | useful.intersection(without)
    else:
        singles, without = set(sample.digits).difference(without), tuple(sample.digits)

    scores = {}
    for columns in filter(may_combine, _candidates(sample, tests, subsets_allowed)):
        evidence = tests.beyond_parts(columns)
        if evidence is None:
            continue
        is_proven = evidence.exceeds(_MATTERS_AMONG_MANY)
        # Keys of so many levels seldom repeat, so the test is blind, and the pair still helps.
        if is_proven or (len(columns) == 2 and shown.issuperset(columns)):
            scores[columns] = evidence.score
        # Subsets can carry a pattern, such as a parity, to combinations that no row had.
        if subsets_allowed and is_proven:
            joint = {own for own in columns if evidence.score > tests.alone((own,)).score}
            without = tuple(own for own in without if own not in joint)
    most = max(_COMBINED_FEATURES // (1 + len(sample.targets)), 1)
    combined = sorted(scores, key=lambda own: -scores[own])[:most]
    return Choice([(own,) for own in sorted(singles)] + combined, without)


def _candidates(sample: Sample, tests: "_Tests", subsets_allowed: bool) -> Iterator[Columns]:
    schema = sample.schema
    ranked = sorted(sample.digits, key=lambda own: -tests.alone((own,)).score)
    for size, most in _COMBINED_COLUMNS.items():
        for columns in combinations(sorted(ranked[:most]), size):
            is_small = math.prod(len(schema.levels[own]) for own in columns) <= _FEW_COMBINATIONS
            if not (subsets_allowed and is_small) and key_count(schema, columns) <= MAX_KEYS:
                yield columns


class _Tests:
    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self._slots: dict[Columns, Slots] = {}
        self._alone: dict[Columns, Evidence] = {}
        self._residuals: dict[Columns, np.ndarray] = {}
        # By rank, so that a few extreme targets or weights cannot decide.
        self._weights = None if sample.weights is None else _ranks(sample.weights)
        self._targets = self._relative(np.array([_ranks(own) for own in sample.targets]))

    def alone(self, columns: Columns) -> Evidence:
        if columns not in self._alone:
            self._alone[columns] = self._agreement(self._targets, columns).evidence()
        return self._alone[columns]

    def shows_in_targets(self, column: int) -> bool:
        alone, share = self.alone((column,)), self._sample.share
        # All the rows could tell, but the sample cannot.
        is_undecided = alone.pair_count < _DECISIVE_PAIRS < alone.pair_count / (share * share)
        return is_undecided or alone.exceeds(_MATTERS)

    def shows_in_gradients(self, column: int) -> bool:
        residuals = self._left_without(many_levelled(self._sample.schema))
        return self._agreement(residuals, (column,)).evidence().exceeds(_MATTERS)

    def unsuited_to_subsets(self, columns: Columns, with_statistic: set[int]) -> Columns:
        """Subsets find what other columns hide from a statistic, and effects that depend on another
        column. But beside a statistic they only overfit, unless a level has much to say."""

        def is_suited(column: int) -> bool:
            least = _SUBSET_SIGNAL * self._sample.share if column in with_statistic else 0.0
            agreement = self._agreement(self._left_without(columns), (column,))
            found = map(agreement.evidence, (None, *self._contrasts))
            return any(own.exceeds(_MATTERS_AMONG_MANY) and own.signal > least for own in found)

        return tuple(own for own in columns if not is_suited(own))

    def beyond_parts(self, columns: Columns) -> Evidence | None:
        """None if the combination tells hardly more rows apart than a part of it does."""
        # The strongest first, or the means of a weak part would take on some of its effect.
        parts = sorted(combinations(columns, len(columns) - 1), key=self.alone, reverse=True)
        residuals = self._targets
        for part in parts:
            residuals = self._slots_of(part).centred(residuals)
        evidence = self._agreement(residuals, columns).evidence()
        part_keys = max(self.alone(own).key_count for own in parts)
        return evidence if evidence.key_count > _LEAST_NEW_KEYS * part_keys else None

    @cached_property
    def _contrasts(self) -> list[np.ndarray]:
        """Signs that part each other column's rows into low and high, then into middle and ends."""
        count = max(_CONTRASTS // len(many_levelled(self._sample.schema)), _LEAST_CONTRASTS)
        ranks = [_ranks(own).astype(np.float32) for own in self._sample.other_bins[:count]]
        halves = [own > 0.5 for own in ranks] + [abs(own - 0.5) > 0.25 for own in ranks]
        return [2 * own.astype(np.int8) - 1 for own in halves[:count] if 0 < own.sum() < len(own)]

    def _left_without(self, columns: Columns) -> np.ndarray:
        if columns not in self._residuals:
            gradients = self._sample.gradients_without(columns)
            residuals = self._relative(gradients / (np.abs(gradients).max() or 1.0))
            for signs in self._contrasts:  # or what all levels share would pass for their own
                residuals = Slots(signs > 0, self._weights).centred(residuals)
            self._residuals[columns] = residuals
        return self._residuals[columns]

    def _slots_of(self, columns: Columns) -> Slots:
        if columns not in self._slots:
            schema, digits = self._sample.schema, self._sample.digits
            keys = keys_of(schema, columns, [digits[own] for own in columns])
            if (bound := key_count(schema, columns)) > len(keys):
                _, keys = distinct_and_places(np, keys, bound)
            self._slots[columns] = Slots(keys, self._weights)
        return self._slots[columns]

    def _agreement(self, residuals: np.ndarray, columns: Columns) -> Agreement:
        slots, queries = self._slots_of(columns), self._sample.queries
        if queries is not None:  # what agrees only within a query is of no use for another
            is_first = np.zeros(len(queries), bool)
            is_first[
                np.unique(slots.ids.astype(np.int64) << 32 | queries, return_index=True)[1]
            ] = True
            residuals = residuals * is_first
        return Agreement(residuals if self._weights is None else residuals * self._weights, slots)

    def _relative(self, values: np.ndarray) -> np.ndarray:
        """A ranking gains nothing from what a whole query shares."""
        queries = self._sample.queries
        ids = np.zeros(values.shape[1], int) if queries is None else queries
        return Slots(ids, self._weights).centred(values)


def _ranks(values: np.ndarray) -> np.ndarray:
    """Between 0 and 1. Equal values share the middle of their ranks."""
    are_counts = (
        values.min() >= 0 and values.max() < len(values) and (values == np.floor(values)).all()
    )
    slots = values.astype(np.intp) if are_counts else np.unique(values, return_inverse=True)[1]
    counts = np.bincount(slots)
    return np.asarray(((np.cumsum(counts) - counts / 2) / len(values)).take(slots))
