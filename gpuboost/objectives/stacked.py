"""The values that several models give the nodes of one tree, each from its own sums."""

import numpy as np

from gpuboost.backends.cpu.newton import newton_steps
from gpuboost.backends.protocol import GroupSums, group_units
from gpuboost.backends.rules import TreeRules
from gpuboost.layout import LEAF, Scales


def real_sums(found: GroupSums, max_bits: int) -> np.ndarray:
    """(3, groups) of float64. Where no row has a hessian each counts as 1, as in the grower."""
    sums = found.sums.astype(np.float64)
    sums[:2] *= group_units(found.exponents, max_bits)
    sums[1] = np.where(sums[1] > 0, sums[1], sums[2])
    return sums


class StackedTree:
    """Its arrays are (models, nodes)."""

    def __init__(self, nodes: np.ndarray, leaf_sums: np.ndarray) -> None:
        self._levels = []  # from the root down: the splits, and their left children
        level = np.zeros(1, np.int64)
        while len(splits := level[nodes["feature"][level] != LEAF]):
            lefts = nodes["left"][splits]
            self._levels.append((splits, lefts))
            level = np.concatenate([lefts, lefts + 1])
        self.gradients, self.weights, self.counts = self._add_up(leaf_sums)
        self.divisors = np.where(self.counts > 0, self.weights, np.finfo(np.float64).tiny)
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
        is_leaf = np.ones(leaf_values.shape[1], bool)
        for splits, _ in self._levels:
            is_leaf[splits] = False
        leaf_values = np.where(self.counts > 0, leaf_values, 0.0)
        means = self._add_up(leaf_values * self.weights) / self.divisors
        return np.where(is_leaf, leaf_values, means)

    def inherited(self, values: np.ndarray, is_thin: np.ndarray) -> np.ndarray:
        """Gives each thin node below the root its parent's value."""
        values = values.copy()
        for splits, lefts in self._levels:
            for own in (lefts, lefts + 1):
                values[:, own] = np.where(is_thin[:, own], values[:, splits], values[:, own])
        return values

    def _add_up(self, leaf_terms: np.ndarray) -> np.ndarray:
        sums = leaf_terms.copy()
        for splits, lefts in reversed(self._levels):
            sums[..., splits] = sums[..., lefts] + sums[..., lefts + 1]
        return sums
