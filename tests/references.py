"""Plain, slow versions of what the engine does, which share no code with it."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tests.support import initial_scores_of, is_leaf, subset_rules, subsets_of, trees_of


def rows_by_node(tree, X, subsets=None):
    """The rows of `X` that reach each node. A categorical column holds its levels' numbers."""
    reached = {0: np.arange(len(X))}
    for index, node in enumerate(tree):
        if not is_leaf(node):
            rows = reached[index]
            values = X[rows, node["feature"]]
            if node["has_subset"]:
                left = np.isin(values, list(subsets[index]))
            else:
                left = values <= node["threshold"]
            left = np.where(np.isnan(values), node["missing_left"], left)
            reached[node["left"]], reached[node["left"] + 1] = rows[left], rows[~left]
    return [reached[index] for index in range(len(tree))]


def depth_of(tree, index=0):
    if is_leaf(tree[index]):
        return 0
    return 1 + max(depth_of(tree, tree[index]["left"] + side) for side in (0, 1))


def staged_scores(model, X):
    """The scores, as (rows, outputs), before each round and after the last."""
    stages = [np.tile(initial_scores_of(model), (len(X), 1))]
    for position, (tree, subsets) in enumerate(
        zip(trees_of(model), subsets_of(model), strict=True)
    ):
        output = position % stages[0].shape[1]
        if output == 0:
            stages.append(stages[-1].copy())
        for node, rows in zip(tree, rows_by_node(tree, X, subsets), strict=True):
            if is_leaf(node):
                stages[-1][rows, output] += node["value"]
    return stages


def row_losses(loss, scores, y, alpha=0.9, power=1.5):
    score = scores[:, 0]
    size = np.abs(score - y)
    if loss == "squared_error":
        return size**2 / 2
    if loss == "absolute_error":
        return size
    if loss == "huber":
        return np.where(size <= alpha, size**2 / 2, alpha * (size - alpha / 2))
    if loss == "quantile":
        return np.maximum(alpha * (y - score), (1 - alpha) * (score - y))
    if loss == "poisson":
        return np.exp(score) - y * score
    if loss == "gamma":
        return y * np.exp(-score) + score
    if loss == "tweedie":
        mean = np.exp(score)
        return mean ** (2 - power) / (2 - power) - y * mean ** (1 - power) / (1 - power)
    if loss == "exponential":
        return np.exp(np.where(y, -score, score))
    if loss == "logistic":
        return np.logaddexp(0, scores[:, 0]) - y * scores[:, 0]
    return np.logaddexp.reduce(scores, axis=1) - scores[np.arange(len(y)), y]


def finite_differences(loss, scores, y, output, step=1e-3, **shape):
    """Each row's first and second derivative by one output's score."""
    nudge = step * (np.arange(scores.shape[1]) == output)
    below, at, above = (row_losses(loss, scores + sign * nudge, y, **shape) for sign in (-1, 0, 1))
    return (above - below) / (2 * step), (above - 2 * at + below) / step**2


def best_quantiles(values, weights, share):
    """The least and the greatest value that minimise the weighted pinball loss."""
    losses = np.array(
        [row_losses("quantile", np.array([[own]]), values, share) @ weights for own in values]
    )
    best = values[losses <= losses.min() * (1 + 1e-12)]
    return best.min(), best.max()


def lambdarank(scores, grades, top=30):
    """The gradients and hessians of one query, whose scores are distinct."""
    gains, ranks = 2.0**grades - 1, np.argsort(np.argsort(-scores))
    discounts = 1 / np.log2(ranks + 2)
    ideal = sum(gain / math.log2(rank + 2) for rank, gain in enumerate(sorted(gains)[::-1][:top]))
    gradients, hessians, mass = np.zeros(len(scores)), np.zeros(len(scores)), 0.0
    for better, worse in zip(*np.nonzero(grades[:, None] > grades), strict=True):
        if min(ranks[better], ranks[worse]) < top:
            lead = scores[better] - scores[worse]
            swap = (gains[better] - gains[worse]) * abs(discounts[better] - discounts[worse])
            weight, doubt = swap / ideal / (0.01 + abs(lead)), 1 / (1 + math.exp(lead))
            gradients[[better, worse]] += -weight * doubt, weight * doubt
            hessians[[better, worse]] += weight * doubt * (1 - doubt)
            mass += 2 * weight * doubt
    balance = math.log2(1 + mass) / mass if mass else 0
    return gradients * balance, hessians * balance


def paths_of(tree, index=0, above=frozenset()):
    """The features on the way to each leaf."""
    node = tree[index]
    if is_leaf(node):
        return [above]
    above |= {int(node["feature"])}
    return paths_of(tree, node["left"], above) + paths_of(tree, node["left"] + 1, above)


class Split(NamedTuple):
    gain: float
    feature: int
    missing_left: bool
    left: np.ndarray
    right: np.ndarray


@dataclass
class Node:
    rows: np.ndarray
    depth: int
    step: float
    bounds: tuple[float, float]
    best: Split | None
    left: int | None = None


@dataclass
class BruteForce:
    """Grows one tree best-first, one split at a time, by trying every threshold on the raw rows."""

    X: np.ndarray
    gradients: np.ndarray
    hessians: np.ndarray
    num_leaves: int
    min_child_samples: int
    max_depth: float = math.inf
    min_child_weight: float = 0.0
    min_split_gain: float = 0.0
    reg_alpha: float = 0.0
    reg_lambda: float = 0.0
    max_delta_step: float = math.inf
    grow_policy: str = "leafwise"
    monotone_constraints: tuple | None = None
    level_counts: dict = field(default_factory=dict)
    """Of the categorical features, which hold their levels' numbers."""

    def grow(self):
        nodes = [self._node(np.arange(len(self.X)), 0, (-self.max_delta_step, self.max_delta_step))]
        by_level = self.grow_policy == "depthwise"
        for _ in range(self.num_leaves - 1):
            waiting = [node for node in nodes if node.best and node.left is None]
            if not waiting:
                break
            node = max(waiting, key=lambda node: (-node.depth * by_level, node.best.gain))
            node.left = len(nodes)
            nodes += self._children(node)
        return nodes

    def _children(self, node):
        """A monotone split gives each side its half of the bounds."""
        sides, bounds = (node.best.left, node.best.right), [node.bounds] * 2
        if direction := self._direction(node.best.feature, *sides):
            middle = sum(self._solve(rows, node.bounds)[0] for rows in sides) / 2
            bounds = [(node.bounds[0], middle), (middle, node.bounds[1])][::direction]
        return [self._node(sides[side], node.depth + 1, bounds[side]) for side in (0, 1)]

    def _direction(self, feature, left, right):
        """Missing values have no order."""
        if any(np.isnan(self.X[rows, feature]).all() for rows in (left, right)):
            return 0
        return self.monotone_constraints[feature] if self.monotone_constraints else 0

    def _node(self, rows, depth, bounds):
        splits = self._splits(rows, bounds) if depth < self.max_depth else ()
        best = max(splits, key=lambda split: split.gain, default=None)
        return Node(rows, depth, self._solve(rows, bounds)[0], bounds, best)

    def _solve(self, rows, bounds, smoothing=0.0):
        """The step that minimises the penalised quadratic loss, and twice what it saves."""
        gradient = self.gradients[rows].sum()
        curvature = self.hessians[rows].sum() + self.reg_lambda + smoothing
        size = max(abs(gradient) - self.reg_alpha, 0) / curvature
        step = min(max(-math.copysign(size, gradient), bounds[0]), bounds[1])
        return step, -2 * (gradient * step + curvature * step**2 / 2 + self.reg_alpha * abs(step))

    def _splits(self, rows, bounds):
        """In the order that breaks ties."""
        unsplit = self._solve(rows, bounds)[1]
        for feature, values in enumerate(self.X[rows].T):
            missing = np.isnan(values)
            questions = self._subsets if feature in self.level_counts else self._thresholds
            for goes_left, least_rows, smoothing in questions(feature, rows):
                left, right = rows[goes_left], rows[~goes_left]
                if not all(self._may_be_leaf(side, least_rows) for side in (left, right)):
                    continue
                first, second = (self._solve(side, bounds, smoothing) for side in (left, right))
                if (second[0] - first[0]) * self._direction(feature, left, right) < 0:
                    continue
                gain = first[1] + second[1] - unsplit
                side = goes_left[missing][0] if missing.any() else len(left) >= len(right)
                if gain > self.min_split_gain + 1e-12 * abs(unsplit):
                    yield Split(gain, feature, side, left, right)

    def _thresholds(self, feature, rows):
        values = self.X[rows, feature]
        missing = np.isnan(values)
        for threshold in np.unique(values[~missing]):
            for missing_left in (False, True) if missing.any() else (False,):
                yield (values <= threshold) | (missing & missing_left), 0, 0.0

    def _subsets(self, feature, rows):
        """Missing is the level before all others."""
        rules, values = subset_rules(), np.nan_to_num(self.X[rows, feature], nan=-1)
        ratios = {}
        for level in np.unique(values):
            yield values == level, 0, 0.0
            own = rows[values == level]
            if len(own) >= rules.ranked_level_rows:
                curvature = self.hessians[own].sum() + rules.subset_smoothing
                ratios[level] = self.gradients[own].sum() / curvature
        if self.level_counts[feature] + 1 > rules.singles_only_bins:
            ranked = sorted(ratios, key=ratios.get)
            for end in (ranked, ranked[::-1]):
                for size in range(1, min(math.ceil(len(ranked) / 2), rules.subset_size) + 1):
                    yield np.isin(values, end[:size]), rules.subset_rows, rules.subset_smoothing

    def _may_be_leaf(self, rows, least_rows):
        return (
            len(rows) >= max(self.min_child_samples, least_rows)
            and self.hessians[rows].sum() >= self.min_child_weight
        )
