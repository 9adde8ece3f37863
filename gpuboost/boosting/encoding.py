"""Gives a model's examples the features of target statistics, learnt from its training part."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from gpuboost.backends.memory import to_host
from gpuboost.backends.protocol import Array
from gpuboost.booster import Curves
from gpuboost.boosting import screening
from gpuboost.boosting.ensemble import Ensemble
from gpuboost.boosting.examples import Examples
from gpuboost.boosting.ordering import averaged_targets, learn_statistic, order_rows, united_keys
from gpuboost.boosting.pilot import take_sample
from gpuboost.boosting.plan import shared_groups
from gpuboost.boosting.preparation import Setup, sums_by_bins
from gpuboost.data.cuts import find_edges
from gpuboost.data.rebinning import bins_of, exchange_features, read_keys
from gpuboost.data.spread import Spread
from gpuboost.data.statistics import (
    MAX_KEYS,
    Columns,
    Encoding,
    Statistic,
    digits_of_levels,
    key_count,
    keys_of,
)
from gpuboost.data.tables import MatrixTable
from gpuboost.edges import Edges
from gpuboost.errors import prefixed_errors
from gpuboost.params import Params
from gpuboost.sorting import distinct_and_places
from gpuboost.tracing import phase

_COMBINED_KEYS = 2**22  # in all, since the model stores each
_KeyReader = Callable[[Columns], tuple[Array, Array]]
"""Gives the distinct keys, and each row's place among them."""


class Encoded(NamedTuple):
    setup: Setup
    train: Examples
    validation: Mapping[str, Examples]
    label: str = ""
    """For messages, where it is one of the user's folds."""

    def ensemble(self, params: Params, searched: Curves | None = None) -> Ensemble:
        setup = replace(self.setup, params=params)
        with prefixed_errors(self.label) if self.label else nullcontext():
            return Ensemble(setup, self.train, self.validation, searched)


def encode(setup: Setup, train: Examples, validation: Mapping[str, Examples]) -> Encoded:
    binning, start = setup.binning, setup.start
    learnt = Encoding()
    if screening.may_need_statistics(binning.schema, setup.params.categorical_encoding):
        with phase("statistics"):
            setup, train, validation, learnt = _with_statistics(setup, train, validation)
    if start is None or not start.encoding.statistics:
        return Encoded(setup, train, validation)
    if not learnt.statistics:
        encoding = replace(setup.binning.encoding, statistics=start.encoding.statistics)
        setup = replace(setup, binning=replace(setup.binning, encoding=encoding))
    # Stored statistics hold the targets of the rows that they were learnt from. If those are these
    # rows, the earlier trees must see the ordered means again, as they did when they grew.
    sums = sums_by_bins(setup.backend, start, setup.binning, train.bins, train.targets)
    return Encoded(setup, train if sums is None else replace(train, earlier_sums=sums), validation)


def _with_statistics(
    setup: Setup, train: Examples, validation: Mapping[str, Examples]
) -> tuple[Setup, Examples, Mapping[str, Examples], Encoding]:
    backend, binning = setup.backend, setup.binning
    averaged = averaged_targets(backend, setup.objective, train.targets)
    chosen, without_subsets = _choose(setup, train, averaged)
    if not (chosen or without_subsets):
        return setup, train, validation, Encoding()

    is_kept = ~np.isin(binning.features, without_subsets)
    all_edges = [binning.edges.select(np.flatnonzero(is_kept))]
    parts = [train, *validation.values()]
    statistics: list[Statistic] = []
    added: list[list[Array]] = [[] for _ in parts]
    keys_for = [_key_reader(setup, own) for own in parts]
    for statistic, values in _learn(setup, train, averaged, chosen, keys_for[0]):
        table, numeric = MatrixTable.of(values.T), np.full(len(values), -1)
        edges = find_edges(backend, Spread.of(table, train.targets.share), numeric, binning.max_bin)
        statistics.append(statistic)
        all_edges.append(edges)
        added[0] += bins_of(backend, values, edges)
        for own, keys in zip(added[1:], keys_for[1:], strict=True):
            distinct, slots = keys(statistic.columns)
            own += [
                found.take(slots) for found in bins_of(backend, statistic.look_up(distinct), edges)
            ]
    del keys_for  # and their digits, before the new tables take their memory

    learnt, edges = Encoding(tuple(statistics), without_subsets), Edges.join(all_edges)
    encoding = replace(learnt, statistics=_earlier(setup, learnt) + learnt.statistics)
    last = binning.schema.feature_count + encoding.feature_count
    features = np.append(binning.features[is_kept], np.arange(last - learnt.feature_count, last))
    binning = replace(binning, features=features, edges=edges, encoding=encoding)
    train, *others = (
        replace(own, bins=exchange_features(backend, own.bins, is_kept, edges, new))
        for own, new in zip(parts, added, strict=True)
    )
    return (
        replace(setup, binning=binning),
        train,
        dict(zip(validation, others, strict=True)),
        learnt,
    )


def _choose(setup: Setup, train: Examples, averaged: Array) -> screening.Choice:
    binning, schema = setup.binning, setup.binning.schema

    def may_combine(columns: Columns) -> bool:
        return bool(shared_groups(setup.params, schema, columns).any())

    subsets_allowed = setup.params.categorical_encoding == "auto"
    choice = screening.choose_encodings(
        take_sample(setup, train, averaged),
        subsets_allowed=subsets_allowed,
        may_combine=may_combine,
    )
    if len(choice.without_subsets) < len(binning.features):
        return choice
    # Trees need some feature, and a combination may yet prove too large.
    singles = [own for own in choice.statistics if len(own) == 1]
    return (
        choice
        if singles
        else choice._replace(statistics=[choice.without_subsets[:1], *choice.statistics])
    )


def _learn(
    setup: Setup,
    train: Examples,
    averaged: Array,
    chosen: list[Columns],
    keys_for: _KeyReader,
) -> Iterator[tuple[Statistic, Array]]:
    backend, room = setup.backend, _COMBINED_KEYS
    rows = order_rows(backend, averaged, train.targets, setup.seed)
    for columns in chosen:
        distinct, slots = keys_for(columns)
        is_combined = len(columns) > 1
        limit = room // len(averaged) if is_combined else MAX_KEYS
        if rows.peers.size > 1:
            united = united_keys(rows.peers, to_host(distinct), limit)
            if united is None:
                continue
            own, distinct = distinct, backend.asarray(united)
            slots = backend.xp.searchsorted(distinct, own).astype(np.int32).take(slots)
        if len(distinct) <= limit:
            room -= len(distinct) * len(averaged) * is_combined
            yield learn_statistic(backend, rows, columns, distinct, slots)


def _key_reader(setup: Setup, examples: Examples) -> _KeyReader:
    backend, schema, levels = setup.backend, setup.binning.schema, examples.levels

    @cache
    def digits(column: int) -> Array:
        if levels is None:
            found = read_keys(backend, setup.binning, examples.bins, (column,))
        else:
            table = levels.select(np.searchsorted(sorted(schema.levels), [column]))
            found = digits_of_levels(backend.widen(table.read(slice(0, table.shape[0]))[:, 0]))
        return found.astype(np.min_scalar_type(key_count(schema, (column,))))

    def read(columns: Columns) -> tuple[Array, Array]:
        keys = keys_of(schema, columns, [digits(own) for own in columns])
        return distinct_and_places(backend.xp, keys, key_count(schema, columns))

    return read


def _earlier(setup: Setup, learnt: Encoding) -> tuple[Statistic, ...]:
    """The statistics of the model that training continues, less those that are the learnt ones."""
    earlier = setup.start.encoding.statistics if setup.start else ()
    count = len(learnt.statistics)
    return earlier[: len(earlier) - count] if earlier[-count:] == learnt.statistics else earlier
