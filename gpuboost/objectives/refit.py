"""Leaf values for which a Newton step will not do: those of some losses, and of forests."""

from types import ModuleType

import numpy as np

from gpuboost.backends.cpu.arithmetic import portable_log
from gpuboost.backends.cpu.links import apply_link, tame_exp
from gpuboost.backends.memory import to_host
from gpuboost.backends.protocol import Array, Problem
from gpuboost.layout import LEAF, Link, Loss
from gpuboost.objectives.objective import ROBUST_LOSSES, Objective
from gpuboost.params import Params
from gpuboost.ranges import starts_of
from gpuboost.sorting import ascending_order, grouped

_LEAST = 1e-280  # a divisor that stands in for 0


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
    if objective.loss in ROBUST_LOSSES:
        return robust_centres(xp, objective, targets - scores, weights, leaves, len(counts))

    def sums(factors: Array, exponents: Array) -> np.ndarray:
        terms = factors * tame_exp(exponents, xp)
        return _group_sums(xp, terms if weights is None else terms * weights, leaves, len(counts))

    if objective.loss == Loss.TWEEDIE:
        power = objective.parameter
        observed, expected = sums(targets, (1 - power) * scores), sums(1.0, (2 - power) * scores)
        ratios = observed / np.maximum(expected, _LEAST)
        # A row at the overall mean would swamp a leaf whose rate is far below it.
        extra = ratios[ratios > 0].min(initial=1.0)
        return portable_log((ratios * counts + extra) / (counts + extra))

    ups, downs = sums(targets, -scores), sums(1.0 - targets, scores)
    pulls = np.copysign(np.maximum(np.abs(ups - downs) - float(params.reg_alpha), 0.0), ups - downs)
    steps = pulls / np.maximum(ups + downs + float(params.reg_lambda), _LEAST)
    if params.boosting_type == "rf":
        return 0.5 * (_log_ratio(steps, counts) - _log_ratio(-steps, counts))
    return np.asarray(steps)


def _sort_groups(
    xp: ModuleType, values: Array, groups: Array, group_count: int
) -> tuple[Array, Array, Array]:
    """The order by group and then value, the groups in that order, and where each starts."""
    order = grouped(xp, ascending_order(xp, values), groups)
    groups = groups[order].astype(np.int64)
    return order, groups, xp.searchsorted(groups, xp.arange(group_count + 1))


def _group_sums(xp: ModuleType, terms: Array, groups: Array, group_count: int) -> np.ndarray:
    """Of terms from 0 up. Each group has its own fixed point, so a light one keeps its digits."""
    order, groups, starts = _sort_groups(xp, terms, groups, group_count)
    terms = terms[order]
    largest = xp.maximum(terms[xp.maximum(starts[1:] - 1, 0)], _LEAST)
    units, scale = to_units(xp, terms / largest[groups])
    before = starts_of(units, xp)[starts]
    return np.asarray(to_host((before[1:] - before[:-1]) / scale * largest))


def robust_centres(
    xp: ModuleType,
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
    order, groups, starts = _sort_groups(xp, residuals, groups, group_count)
    residuals, weights = residuals[order], None if weights is None else weights[order]
    if weights is None:
        before, weight_scale = xp.arange(len(order) + 1), 1.0
    else:
        units, weight_scale = to_units(xp, weights)
        before = starts_of(xp.maximum(units, 1), xp)
    earlier = before[starts[:-1]]
    totals = (before[starts[1:]] - earlier).astype(np.float64)

    # The two differ only where the mark falls exactly between two rows.
    marks = totals * (objective.parameter if objective.loss == Loss.QUANTILE else 0.5)
    lower = xp.searchsorted(before[1:], earlier + xp.ceil(marks).astype(np.int64))
    upper = xp.searchsorted(before[1:], earlier + xp.floor(marks).astype(np.int64), "right")
    last = xp.maximum(starts[1:] - 1, 0)
    centres = 0.5 * (residuals[xp.minimum(lower, last)] + residuals[xp.minimum(upper, last)])

    for _ in range(steps if objective.loss == Loss.HUBER else 0):
        pulls = xp.clip(residuals - centres[groups], -objective.parameter, objective.parameter)
        units, scale = to_units(xp, pulls if weights is None else pulls * weights)
        sums = starts_of(units, xp)[starts]
        centres += (sums[1:] - sums[:-1]) / scale / (xp.maximum(totals, 1.0) / weight_scale)
    return np.asarray(to_host(centres)) + 0.0


def to_units(xp: ModuleType, values: Array) -> tuple[Array, Array]:
    """Integers, so that no order changes their sums; and what the values were multiplied by."""
    scale = 2.0 ** (61 - len(values).bit_length()) / xp.maximum(xp.abs(values).max(), _LEAST)
    return xp.rint(values * scale).astype(np.int64), scale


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
