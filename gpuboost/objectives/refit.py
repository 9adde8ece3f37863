"""Leaf values for which a Newton step will not do: those of some losses, and of forests."""

from collections.abc import Iterable
from types import ModuleType
from typing import Any

import numpy as np

from gpuboost.backends.cpu.arithmetic import portable_log
from gpuboost.backends.cpu.links import apply_link, tame_exp
from gpuboost.backends.memory import to_host
from gpuboost.backends.order_statistics import values_at
from gpuboost.backends.peers import ALONE, Peers
from gpuboost.backends.protocol import Array, Problem
from gpuboost.backends.sums import LEAST_DIVISOR, added_up, from_each, to_units
from gpuboost.layout import LEAF, Link, Loss
from gpuboost.objectives.objective import ROBUST_LOSSES, Objective
from gpuboost.params import Params
from gpuboost.ranges import starts_of
from gpuboost.sorting import sort_within_groups

_GPU_COPIES = 32  # of each group's sum, so that the atomics of a warp go to different addresses


def refitted_values(
    xp: ModuleType,
    params: Params,
    objective: Objective,
    rows: Problem,
    leaves: Array,
    counts: np.ndarray,
) -> np.ndarray:
    """From the sampled rows and their leaves. `counts` are by node, and a split gets any value."""
    targets, scores, weights = rows.targets, rows.scores[0], rows.weights
    peers = ALONE if rows.share is None else rows.share.peers
    if objective.loss in ROBUST_LOSSES:
        return robust_centres(xp, peers, objective, targets - scores, weights, leaves, len(counts))

    def sums(*kinds: tuple[Array, Array]) -> np.ndarray:
        terms = (factors * tame_exp(exponents, xp) for factors, exponents in kinds)
        weighted = (own if weights is None else own * weights for own in terms)
        return _group_sums(xp, peers, weighted, leaves, len(counts))

    if objective.loss == Loss.TWEEDIE:
        power = objective.parameter
        observed, expected = sums((targets, (1 - power) * scores), (1.0, (2 - power) * scores))
        ratios = observed / np.maximum(expected, LEAST_DIVISOR)
        # A row at the overall mean would swamp a leaf whose rate is far below it.
        extra = ratios[ratios > 0].min(initial=1.0)
        return portable_log((ratios * counts + extra) / (counts + extra))

    ups, downs = sums((targets, -scores), (1.0 - targets, scores))
    pulls = np.copysign(np.maximum(np.abs(ups - downs) - float(params.reg_alpha), 0.0), ups - downs)
    steps = pulls / np.maximum(ups + downs + float(params.reg_lambda), LEAST_DIVISOR)
    if params.boosting_type == "rf":
        return 0.5 * (_log_ratio(steps, counts) - _log_ratio(-steps, counts))
    return np.asarray(steps)


def _group_sums(
    xp: ModuleType, peers: Peers, kinds: Iterable[Array], groups: Array, group_count: int
) -> np.ndarray:
    """(kinds, groups), of terms from 0 up. Each group has its own fixed point, so a light one
    keeps its digits."""
    copies, groups = 1 if xp is np else _GPU_COPIES, groups.astype(np.int64)
    cells = groups if xp is np else groups * copies + xp.arange(len(groups)) % copies

    def gathered(ufunc: Any, words: Array) -> Array:
        found = xp.zeros(group_count * copies, np.uint64)
        ufunc.at(found, cells, words.view(np.uint64))
        return found.reshape(group_count, copies)

    sums = []
    for terms in kinds:
        # Without a sign, not even that of -0.0, floats order as their bits do.
        largest = gathered(xp.maximum, xp.abs(terms)).max(axis=1).view(np.float64)
        if peers.size > 1:
            largest = from_each(xp, peers, largest).max(axis=0)
        largest = xp.maximum(largest, LEAST_DIVISOR)
        units, scale = to_units(xp, terms / largest[groups], peers)
        totals = added_up(peers, gathered(xp.add, units).sum(axis=1).view(np.int64))
        sums.append(totals / scale * largest)
    return np.asarray(to_host(xp.stack(sums)))


def robust_centres(
    xp: ModuleType,
    peers: Peers,
    objective: Objective,
    residuals: Array,
    weights: Array | None,
    groups: Array | None = None,
    group_count: int = 1,
    steps: int = 1,
) -> np.ndarray:
    """Each group's weighted quantile. For Huber's loss, the median after some steps towards the
    best value, each by the mean of the clipped residuals. An empty group gets any value."""
    groups = xp.zeros(len(residuals), np.int32) if groups is None else groups
    residuals, weights, groups, starts = sort_within_groups(
        xp, residuals, weights, groups, group_count
    )
    through, units, weight_scale = starts, None, 1.0
    if weights is not None:
        units, weight_scale = to_units(xp, weights, peers)
        units = xp.maximum(units, 1)
        before = starts_of(units, xp)
        through = before[starts]
    sizes = added_up(peers, through[1:] - through[:-1])
    totals = sizes.astype(np.float64)

    # The two rows differ only where the mark falls exactly between them.
    marks = totals * (objective.parameter if objective.loss == Loss.QUANTILE else 0.5)
    middle = xp.stack([xp.ceil(marks), xp.floor(marks)]).astype(np.int64)
    middle[0] -= 1
    if peers.size == 1:
        middle += through[:-1]
        if weights is not None:
            middle = xp.searchsorted(before[1:], middle, "right")
        lower, upper = residuals[xp.minimum(middle, starts[1:] - 1)]
    else:
        ranks = to_host(xp.minimum(middle, sizes - 1))
        picks = values_at(xp, peers, residuals, ranks, groups, units)
        lower, upper = xp.asarray(np.where(ranks < 0, 0.0, picks))
    centres = 0.5 * (lower + upper)

    for _ in range(steps if objective.loss == Loss.HUBER else 0):
        pulls = xp.clip(residuals - centres[groups], -objective.parameter, objective.parameter)
        units, scale = to_units(xp, pulls if weights is None else pulls * weights, peers)
        sums = starts_of(units, xp)[starts]
        sums = added_up(peers, sums[1:] - sums[:-1])
        centres += sums / scale / (xp.maximum(totals, 1.0) / weight_scale)
    return np.asarray(to_host(centres)) + 0.0


def forest_values(
    objective: Objective, nodes: np.ndarray, initial_scores: np.ndarray, output: int
) -> np.ndarray:
    """A forest's tree takes a single step, so that step must be exact. From the initial score, the
    Newton step tells a leaf's mean target. One more row at the overall mean keeps it finite."""
    steps, counts = nodes["value"], nodes["count"]
    if objective.loss not in (Loss.LOGISTIC, Loss.SOFTMAX):
        return steps.copy()
    priors = apply_link(objective.link, initial_scores[:, None])[:, 0]
    if objective.link == Link.LOGIT:
        return _log_ratio(steps * priors[0], counts) - _log_ratio(-steps * priors[1], counts)
    return _log_ratio(steps * (1.0 - priors[output]) * len(priors) / (len(priors) - 1), counts)


def _log_ratio(excess: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return portable_log((np.maximum(1.0 + excess, 0.0) * counts + 1.0) / (counts + 1.0))


def settle(nodes: np.ndarray, leaf_values: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Gives each split the mean of its leaves, and makes the new values monotone again.

    `directions` has each node's constraint. A node comes before its children.
    """
    splits = np.flatnonzero(nodes["feature"] != LEAF).tolist()
    values, weights, lefts = leaf_values.tolist(), nodes["weight"].tolist(), nodes["left"].tolist()
    for node in reversed(splits):
        left, right = lefts[node], lefts[node] + 1
        values[node] = (
            values[left] + (values[right] - values[left]) * weights[right] / weights[node]
        )

    bounds = {0: (-np.inf, np.inf)}
    for node in splits if directions.any() else ():
        (lower, upper), left, right = bounds[node], lefts[node], lefts[node] + 1
        bounds[left] = bounds[right] = lower, upper
        if directions[node]:
            low, high = (left, right) if directions[node] > 0 else (right, left)
            is_ordered = values[low] <= values[high]
            middle = 0.5 * (values[low] + values[high]) if is_ordered else values[node]
            middle = min(max(middle, lower), upper)
            bounds[low], bounds[high] = (lower, middle), (middle, upper)
        for child in (left, right):
            values[child] = min(max(values[child], bounds[child][0]), bounds[child][1])
    return np.array(values)
