"""Gives a model's examples the features of target statistics, learnt from its training part."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuboost.backends.memory import to_host
from gpuboost.backends.protocol import Array, Backend
from gpuboost.boosting import screening
from gpuboost.boosting.examples import Examples
from gpuboost.boosting.ordering import averaged_targets, learn_statistic, order_rows
from gpuboost.boosting.plan import shared_groups
from gpuboost.boosting.preparation import Setup, sums_by_bins
from gpuboost.data.cells import take_rows
from gpuboost.data.cuts import find_edges
from gpuboost.data.rebinning import column_bytes, exchange_features, read_bins
from gpuboost.data.statistics import (
    Columns,
    Encoding,
    Statistic,
    digits_of_bins,
    digits_of_levels,
    keys_of,
)
from gpuboost.data.tables import MatrixTable
from gpuboost.edges import Edges
from gpuboost.randomness import sample_rows
from gpuboost.tracing import phase

_COMBINED_KEYS = 2**22  # in all, since the model stores each


class Encoded(NamedTuple):
    """The arguments of an `Ensemble`."""

    setup: Setup
    train: Examples
    validation: Mapping[str, Examples]


def encode(setup: Setup, train: Examples, validation: Mapping[str, Examples]) -> Encoded:
    binning, start = setup.binning, setup.start
    learnt = Encoding()
    if binning.schema.levels and setup.params.categorical_encoding != "subset":
        with phase("statistics"):
            setup, train, validation, learnt = _with_statistics(setup, train, validation)
    if start is None or not start.encoding.statistics:
        return Encoded(setup, train, validation)
    if not learnt.statistics:
        encoding = replace(setup.binning.encoding, statistics=start.encoding.statistics)
        setup = replace(setup, binning=replace(setup.binning, encoding=encoding))
    return Encoded(setup, *_resumed(setup, train, validation))


def _with_statistics(
    setup: Setup, train: Examples, validation: Mapping[str, Examples]
) -> tuple[Setup, Examples, Mapping[str, Examples], Encoding]:
    backend, binning = setup.backend, setup.binning
    if setup.params.categorical_encoding == "auto" and screening.keeps_all_subsets(binning.schema):
        return setup, train, validation, Encoding()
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
        edges = find_edges(backend, table, numeric, binning.max_bin)
        statistics.append(statistic)
        all_edges.append(edges)
        added[0] += _bins_of(backend, values, edges)
        for own, read_keys in zip(added[1:], keys_for[1:], strict=True):
            own += _bins_of(backend, statistic.look_up(read_keys(statistic.columns)), edges)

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
    backend, binning, weights = setup.backend, setup.binning, train.targets.weights
    schema, bins, rows = binning.schema, train.bins, slice(None)
    if (sampled := sample_rows(bins.row_count, screening.SAMPLE_ROWS)) is not None:
        rows = backend.asarray(sampled)
        bins = take_rows(backend, bins, rows)
    is_categorical = np.isin(binning.features, list(schema.levels))
    edge_counts = binning.edges.counts * ~is_categorical
    numeric = np.argsort(-edge_counts, kind="stable")[: screening.NUMERIC_COLUMNS]
    sample = screening.Sample(
        schema=schema,
        share=bins.row_count / train.bins.row_count,
        targets=to_host(averaged[:, rows]),
        weights=None if weights is None else to_host(weights[rows]),
        digits={
            int(binning.features[place]): digits_of_bins(to_host(read_bins(backend, bins, place)))
            for place in np.flatnonzero(is_categorical).tolist()
        },
        numeric_bins=[
            to_host(read_bins(backend, bins, own)) for own in numeric if edge_counts[own]
        ],
    )

    def may_combine(columns: Columns) -> bool:
        return bool(shared_groups(setup.params, schema, columns).any())

    subsets_allowed = setup.params.categorical_encoding == "auto"
    choice = screening.choose_encodings(
        sample, subsets_allowed=subsets_allowed, may_combine=may_combine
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
    read_keys: Callable[[Columns], Array],
) -> Iterator[tuple[Statistic, Array]]:
    backend, room = setup.backend, _COMBINED_KEYS
    rows = order_rows(backend, averaged, train.targets, setup.seed)
    for columns in chosen:
        keys = read_keys(columns)
        distinct = backend.xp.unique(keys)
        size = len(distinct) * len(averaged) if len(columns) > 1 else 0
        if size <= room:
            room -= size
            yield learn_statistic(backend, rows, columns, keys, distinct)


def _key_reader(setup: Setup, examples: Examples) -> Callable[[Columns], Array]:
    backend, binning = setup.backend, setup.binning

    def digits(column: int) -> Array:
        if examples.levels is None:
            place = int(np.searchsorted(binning.features, column))
            return digits_of_bins(read_bins(backend, examples.bins, place))
        table = examples.levels.select(np.searchsorted(sorted(binning.schema.levels), [column]))
        return digits_of_levels(backend.widen(table.read(slice(0, table.shape[0]))[:, 0]))

    return lambda columns: keys_of(binning.schema, columns, [digits(own) for own in columns])


def _bins_of(backend: Backend, values: Array, edges: Edges) -> list[Array]:
    columns = backend.bin_features(MatrixTable.of(values.T), edges, len(values))
    return [column_bytes(columns, own).copy() for own in range(len(values))]


def _earlier(setup: Setup, learnt: Encoding) -> tuple[Statistic, ...]:
    """The statistics of the model that training continues, less those that are the learnt ones."""
    earlier = setup.start.encoding.statistics if setup.start else ()
    count = len(learnt.statistics)
    return earlier[: len(earlier) - count] if earlier[-count:] == learnt.statistics else earlier


def _resumed(
    setup: Setup, train: Examples, validation: Mapping[str, Examples]
) -> tuple[Examples, dict[str, Examples]]:
    """Stored statistics hold the targets of the rows that they were learnt from. If those are these
    rows, the earlier trees must see the ordered means again, as they did when they grew."""
    resumed = []
    for own in (train, *validation.values()):
        if own is train or own.earlier_sums is None:
            sums = sums_by_bins(setup, own.bins, own.targets, required=own.earlier_sums is None)
            own = own if sums is None else replace(own, earlier_sums=sums)
        resumed.append(own)
    return resumed[0], dict(zip(validation, resumed[1:], strict=True))
