"""The values that several models give the nodes of some trees, each from its own sums."""

from collections.abc import Sequence

import numpy as np

from gpuboost.backends.cpu.newton import newton_steps
from gpuboost.backends.protocol import GroupSums, group_units
from gpuboost.backends.rules import TreeRules
from gpuboost.layout import LEAF, Scales

_NEGLIGIBLE = np.finfo(np.float64).tiny


def real_sums(found: GroupSums, max_bits: int) -> np.ndarray:
    """(3, groups) of float64. Where no row has a hessian each counts as 1, as in the grower."""
    sums = found.sums.astype(np.float64)
    sums[:2] *= group_units(found.exponents, max_bits)
    sums[1] = np.where(sums[1] > 0, sums[1], sums[2])
    return sums


class StackedTrees:
    """Its arrays are (nodes, models). The trees lie end to end, filled up to one length."""

    def __init__(self, trees: Sequence[np.ndarray], leaf_sums: np.ndarray) -> None:
        """`trees` are their nodes, and `leaf_sums` is (3, trees, models, length)."""
        _, tree_count, model_count, length = leaf_sums.shape
        level = np.arange(0, tree_count * length, length)
        self._is_split = np.zeros(tree_count * length, bool)
        lefts = np.zeros(tree_count * length, np.intp)
        for root, nodes in zip(level.tolist(), trees, strict=True):
            self._is_split[root : root + len(nodes)] = nodes["feature"] != LEAF
            lefts[root : root + len(nodes)] = nodes["left"] + root
        children = np.stack([lefts, lefts + 1])
        self._levels = []  # from the roots down: the splits, and their children
        self._parents = np.arange(len(lefts))
        while len(splits := level[self._is_split.take(level)]):
            pairs = children.take(splits, axis=1)
            self._levels.append((splits, pairs))
            self._parents[pairs] = splits
            level = pairs.ravel()
        sums = self._add_up(leaf_sums.transpose(1, 3, 0, 2).copy().reshape(-1, 3, model_count))
        self.gradients, self.weights, self.counts = sums.transpose(1, 0, 2).copy()
        self.divisors = np.where(self.counts > 0, self.weights, _NEGLIGIBLE)
        """The weights, with something negligible for an empty node."""

    def newton_values(self, rules: TreeRules) -> np.ndarray:
        """Not bounded."""
        scales = np.zeros((), Scales)
        scales["reg_alpha"], scales["reg_lambda"] = rules.reg_alpha, rules.reg_lambda
        sums = np.stack([self.gradients, self.divisors])
        with np.errstate(over="ignore"):  # the caller bounds the values, or refuses them
            return newton_steps(sums, scales, np.array([[-np.inf], [np.inf]])).values

    def averaged(self, leaf_values: np.ndarray) -> np.ndarray:
        """Gives each split the mean of its leaves. An empty leaf may come with any value."""
        leaf_values = np.where(self.counts > 0, leaf_values, 0.0)
        means = self._add_up(leaf_values * self.weights) / self.divisors
        return np.where(self._is_split[:, None], means, leaf_values)

    def inherited(self, values: np.ndarray, is_thin: np.ndarray) -> np.ndarray:
        """Gives each thin node below a root its parent's value."""
        climbs = (self._parents - np.arange(len(values))) * values.shape[1]
        sources = np.arange(values.size) + (is_thin * climbs[:, None]).ravel()
        for _ in range(len(self._levels).bit_length()):  # each doubles how far they have climbed
            sources = sources.take(sources)
        return values.take(sources).reshape(values.shape)

    def _add_up(self, sums: np.ndarray) -> np.ndarray:
        """In place, from the leaves' terms."""
        for splits, pairs in reversed(self._levels):
            both = sums.take(pairs, axis=0)
            sums[splits] = both[0] + both[1]
        return sums
