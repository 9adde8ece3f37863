"""What screening judges by: a sample of the training rows, and a rough model's gradients on it."""

from dataclasses import replace
from functools import partial

import numpy as np

from gpuboost.backends.cpu.gradients import row_derivatives
from gpuboost.backends.memory import to_host
from gpuboost.backends.peers import Peers, Share, summed
from gpuboost.backends.protocol import Array, Backend
from gpuboost.boosting import screening
from gpuboost.boosting.defaults import candidates, with_values
from gpuboost.boosting.ensemble import Ensemble
from gpuboost.boosting.examples import Examples
from gpuboost.boosting.joining import joined_examples
from gpuboost.boosting.preparation import Setup, sums_by_bins
from gpuboost.data.rebinning import exchange_features, read_bins
from gpuboost.data.statistics import Columns, digits_of_bins
from gpuboost.data.targets import Targets
from gpuboost.edges import Edges
from gpuboost.objectives.objective import loss_named
from gpuboost.params import Params
from gpuboost.randomness import sample_rows

SAMPLE_ROWS = 2**16
_GLANCE_ROWS = 2**12  # which spare most tables a sort of all their labels
_PROBED_COLUMNS = 128
_MOST_LEAVES, _ROWS_PER_LEAF = 64, 100
_PILOT = Params(n_estimators=10, learning_rate=0.5, reg_lambda=1.0)


def take_sample(setup: Setup, train: Examples, averaged: Array) -> screening.Sample:
    """Every worker gets the whole sample, so that all come to one choice."""
    backend, binning, share = setup.backend, setup.binning, 1.0
    train = Examples(train.bins, train.targets)
    if train.targets.share.total > SAMPLE_ROWS:
        rows, share = _sampled_rows(backend, train.targets)
        if train.targets.class_count:  # a model needs a row of each
            is_taken = backend.xp.zeros(train.bins.row_count, bool)
            is_taken[rows] = is_taken[_first_of_each_class(backend, train.targets)] = True
            rows = backend.xp.flatnonzero(is_taken)
        train, averaged = train.take(backend, rows), averaged[:, rows]
    averaged = train.targets.share.join(to_host(averaged))
    train = joined_examples(backend, train)

    def bins_of(place: int) -> np.ndarray:
        return np.asarray(to_host(read_bins(backend, train.bins, place)))

    is_many = np.isin(binning.features, screening.many_levelled(binning.schema))
    edge_counts = binning.edges.counts * ~is_many
    probed = np.argsort(-edge_counts, kind="stable")[: _PROBED_COLUMNS if is_many.any() else 0]
    places = np.searchsorted(binning.features, sorted(binning.schema.levels)).tolist()
    return screening.Sample(
        schema=binning.schema,
        share=share,
        targets=averaged,
        weights=to_host(train.targets.weights),
        queries=to_host(train.targets.queries),
        digits={int(binning.features[own]): digits_of_bins(bins_of(own)) for own in places},
        other_bins=[bins_of(own) for own in probed if edge_counts[own]],
        gradients_without=partial(_gradients_without, setup, train),
    )


def _first_of_each_class(backend: Backend, targets: Targets) -> Array:
    """Those of the whole table that are this worker's."""
    share = targets.share
    for length in (_GLANCE_ROWS, None):
        labels, firsts = backend.xp.unique(targets.values[:length], return_index=True)
        if len(firsts) == targets.class_count:
            break
    if share.numbers is None:
        return firsts
    labels, numbers = to_host(labels).astype(np.intp), share.numbers[to_host(firsts)]
    earliest = np.full(targets.class_count, share.total)
    for their_labels, their_numbers in share.peers.gather((labels, numbers)):
        np.minimum.at(earliest, their_labels, their_numbers)
    return backend.asarray(to_host(firsts)[earliest[labels] == numbers])


def _sampled_rows(backend: Backend, targets: Targets) -> tuple[Array, float]:
    """Also their share of the rows that tell most. Where most rows have one target, those are the
    others. Queries are taken whole."""
    xp, share, count = backend.xp, targets.share, targets.share.total

    def some(members: Array, among: Share, size: int) -> Array:
        places = among.places_of(sample_rows(among.total, size))
        return members if places is None else members[backend.asarray(places)]

    if targets.queries is not None:
        queries = xp.unique(targets.queries)
        among = _share_of_queries(share.peers, queries)
        is_taken = xp.zeros(len(queries), bool)
        size = max(among.total * SAMPLE_ROWS // count, 1)
        is_taken[some(xp.arange(len(queries)), among, size)] = True
        rows = xp.flatnonzero(is_taken[xp.searchsorted(queries, targets.queries)])
        return rows, summed(share.peers, len(rows)) / count
    rows = some(xp.arange(len(targets.values)), share, SAMPLE_ROWS)
    sampled = np.concatenate(share.peers.gather(to_host(targets.values[rows])))
    is_rare = targets.values != float(np.sort(sampled)[SAMPLE_ROWS // 2])
    rare = xp.flatnonzero(is_rare)
    if not 0 < 2 * summed(share.peers, len(rare)) < count:
        return rows, SAMPLE_ROWS / count
    among, common = share.take(rare), xp.flatnonzero(~is_rare)
    size = min(among.total, SAMPLE_ROWS // 2)
    parts = some(rare, among, size), some(common, share.take(common), SAMPLE_ROWS - size)
    return xp.sort(xp.concatenate(parts)), size / among.total


def _share_of_queries(peers: Peers, queries: Array) -> Share:
    """Numbers the ascending queries from 0, since a hold-out leaves gaps between them."""
    if peers.size == 1:
        return Share(len(queries))
    numbers = to_host(queries).astype(np.int64)
    return Share(max(peers.gather(int(numbers.max(initial=0)))) + 1, peers, numbers).take(None)


def _gradients_without(setup: Setup, sample: Examples, columns: Columns) -> np.ndarray:
    """(outputs, rows), after a few large steps on the other columns. None of the user's parameters
    but the loss has a say, so that a continued fit comes to the same choice."""
    backend, binning, objective = setup.backend, setup.binning, setup.objective
    targets, row_count = replace(sample.targets, weights=None), sample.bins.row_count
    if objective.function or objective.is_ranking:  # whose gradients depend on more than a row
        name = "log_loss" if targets.class_count else "squared_error"
        loss, _ = loss_named(name, _PILOT, targets.class_count)
        objective = replace(objective, name=name, loss=loss, function=None, is_ranking=False)

    # With a constant feature, since trees need one and there may be no other.
    is_kept, constant = ~np.isin(binning.features, columns), backend.xp.ones(row_count, np.uint8)
    no_edge = Edges(np.empty(0), np.zeros(1, np.int64))
    edges = Edges.join([binning.edges.select(np.flatnonzero(is_kept)), no_edge])
    bins = exchange_features(backend, sample.bins, is_kept, edges, [constant])
    features = np.append(binning.features[is_kept], binning.schema.feature_count)
    binning = replace(binning, features=features, edges=edges)

    leaves = min(max(row_count // _ROWS_PER_LEAF, 2), _MOST_LEAVES)
    (params,) = candidates(with_values(_PILOT, num_leaves=leaves), row_count, len(features))
    setup = Setup(backend, params, objective, binning, 0, None)
    ensemble = Ensemble(setup, Examples(bins, targets), {})
    for _ in range(int(params.n_estimators)):
        ensemble.add_round(float(params.learning_rate))
    scores = to_host(sums_by_bins(backend, ensemble.booster(), binning, bins, targets))
    return row_derivatives(objective.loss, objective.parameter, scores, to_host(targets.values))[0]
