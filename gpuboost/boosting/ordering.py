"""Ordered target statistics: a training row's means come only from rows in earlier blocks."""

from itertools import pairwise

import numpy as np

from gpuboost.backends.blocks import BlockedRows
from gpuboost.backends.memory import to_host
from gpuboost.backends.order_statistics import values_at
from gpuboost.backends.peers import Peers
from gpuboost.backends.protocol import Array, Backend
from gpuboost.backends.sums import added_up, to_units
from gpuboost.data.statistics import Columns, Statistic
from gpuboost.data.targets import Targets
from gpuboost.layout import Link, Loss
from gpuboost.objectives.initial import weighted_mean
from gpuboost.objectives.objective import ROBUST_LOSSES, Objective
from gpuboost.randomness import Purpose, hash_counter, stream_key
from gpuboost.ranges import count_each
from gpuboost.sorting import grouped

BLOCKS = 32
PRIOR_WEIGHT = 2.0
MOST_CLASSES = 32
GATHERED_KEYS = 2**22  # in one call
_RARE_ROWS = 8
_CLIPPED_SHARE = 0.05


def averaged_targets(backend: Backend, objective: Objective, targets: Targets) -> Array:
    """What the statistics are means of, as (targets, rows)."""
    xp, values, peers = backend.xp, targets.values, targets.share.peers
    if objective.link == Link.SOFTMAX:
        counts = added_up(peers, count_each(values.astype(np.int64), targets.class_count, xp))
        commonest = np.sort(np.argsort(-to_host(counts), kind="stable")[:MOST_CLASSES])
        return xp.stack([(values == label).astype(np.float64) for label in commonest.tolist()])
    if objective.link == Link.IDENTITY and not objective.is_ranking:
        values = values if targets.offsets is None else values - targets.offsets[0]
    if objective.loss not in ROBUST_LOSSES:
        return values[None]
    # Clipped, or one outlier would spoil its whole level.
    last, tail = targets.share.total - 1, int(targets.share.total * _CLIPPED_SHARE)
    ranks = [tail, last - tail]
    if objective.loss == Loss.QUANTILE:
        ranks.append(int(last * objective.parameter))
    low, high, *quantile = values_at(xp, peers, values, np.array(ranks)[:, None])[:, 0].tolist()
    clipped = xp.clip(values, low, high) if low < high else values
    if objective.loss != Loss.QUANTILE:
        return clipped[None]
    # A level's quantile depends on its spread, which no mean of the targets shows.
    return xp.stack([clipped, (values > quantile[0]).astype(np.float64)])


def order_rows(backend: Backend, averaged: Array, targets: Targets, seed: int) -> BlockedRows:
    """The first b of B blocks hold (b / B)² of the rows, so that few rows have little to go by. A
    query stays in one block."""
    xp, count, peers = backend.xp, len(targets.values), targets.share.peers
    members = targets.share.numbers_in(xp) if targets.queries is None else targets.queries
    draws = hash_counter(stream_key(seed, Purpose.ROW_ORDER), members.astype(np.uint64))
    roots = backend.asarray(np.sqrt(np.arange(BLOCKS**2)).astype(np.int64))
    blocks = roots.take((draws >> 32).astype(np.int64) * BLOCKS**2 >> 32)
    order = grouped(xp, xp.arange(count, dtype=np.int32), blocks)
    starts = to_host(xp.searchsorted(blocks.take(order), xp.arange(BLOCKS + 1))).tolist()

    weights = xp.ones(count) if targets.weights is None else targets.weights
    priors = [weighted_mean(backend, targets, own) for own in averaged]
    excesses = ((own - prior) * weights for own, prior in zip(averaged, priors, strict=True))
    units, scales = zip(*(to_units(xp, own, peers) for own in (weights, *excesses)), strict=True)
    return BlockedRows(
        blocks=[order[start:stop] for start, stop in pairwise(starts)],
        units=xp.stack(units),
        unit_sizes=1 / np.array([float(scale) for scale in scales]),
        priors=np.array(priors),
        prior_weight=PRIOR_WEIGHT,
        peers=peers,
    )


def united_keys(peers: Peers, keys: np.ndarray, limit: int) -> np.ndarray | None:
    """The distinct keys of all the workers, from those of each. None if there are over `limit`."""
    known, step = keys[:0], max(GATHERED_KEYS // peers.size, 1)
    while True:
        parts, rests = zip(*peers.gather((keys[:step], len(keys) > step)), strict=True)
        merged = np.concatenate([known, *parts])
        merged.sort(kind="stable")  # which merges ascending runs
        known = merged[np.diff(merged, prepend=-1) != 0]
        if len(known) > limit:
            return None
        if not any(rests):
            return known
        keys = keys[step:][known.take(known.searchsorted(keys[step:]), mode="clip") != keys[step:]]


def learn_statistic(
    backend: Backend, rows: BlockedRows, columns: Columns, distinct: Array, slots: Array
) -> tuple[Statistic, Array]:
    """`slots` are the rows' places in `distinct`. It also returns (features, rows)."""
    xp, slot_count = backend.xp, len(distinct) + 1
    means, sums = backend.ordered_means(rows, slots, slot_count)
    counts = added_up(rows.peers, count_each(slots, slot_count, xp)).astype(np.float64)
    # A new row is not among those counted, so neither is a training row. Where that makes little
    # difference it stays in, since a tree may use the exact count to tell levels apart.
    others = counts - (counts <= _RARE_ROWS)
    stored = np.concatenate([to_host(counts)[None], rows.means(sums)])
    return Statistic(columns, to_host(distinct), stored), xp.concatenate(
        [others.take(slots)[None], means]
    )
