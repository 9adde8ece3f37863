"""A forest prepared for exact path-dependent TreeSHAP, and the formulas that NumPy and Numba share.

A feature's Shapley value is the integral, over t from 0 to 1, of what knowing it adds to the
expected score when every other feature is known with the probability t (Owen's multilinear
extension). For a tree that is a polynomial in t, of a degree below the number of distinct features
on a path. So Gauss-Legendre quadrature with half as many points is exact.

At a given t, a row goes left at a fork with the probability `left_share + tilt * pull`:

- `left_share` is the share of the fork's training rows that went left.
- `tilt` is what knowing the feature changes: 1 or 0, less `left_share`. It is 0 where the row
  answers an earlier fork on that feature otherwise than the path, which it took by chance.
- `pull` is the probability that the feature is known, given the answers to those earlier forks.
  `earlier_share` is the product of the path's shares at them.

The fork then credits its feature with `tilt * stake * reach * (left - right)`, where `reach` is the
probability of getting to it, and `left` and `right` are the expected scores below it. All of these
are probabilities or means of leaves, so nothing grows or cancels with the depth.

A depth-first tour enters each fork, to hand the reach down, and leaves it, to take the expected
scores up. Both pass through the node's slot, which is twice its depth, and 1 more on the right.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from gpuboost.caches import cached_property
from gpuboost.layout import LEAF, NONE, Fork
from gpuboost.ranges import starts_of
from gpuboost.tree import Forest

_WORK_PER_WALK = 16


def pull_and_stake(earlier_share: Any, point: Any, weight: Any) -> tuple[Any, Any]:
    inverse = 1.0 / (earlier_share + (1.0 - earlier_share) * point)
    return point * inverse, weight * earlier_share * inverse * inverse


@dataclass(frozen=True, eq=False)
class Tour:
    forks: np.ndarray
    """Of `layout.Fork`: the splits, in the order of the nodes."""
    fork_starts: np.ndarray
    """Of each tree, and the end of the last. A tree's steps start at twice that."""
    steps: np.ndarray
    """uint32: twice a fork's number to enter it, and 1 more to leave it."""
    parents: np.ndarray
    """Twice the number of the fork above, and 1 more on its right; NONE for a root."""
    earlier: np.ndarray
    """The same for the nearest fork above that has the same feature."""
    subset_levels: np.ndarray
    rules: np.ndarray
    """(trees, 2) of int32: where a tree's quadrature starts in `points`, and its length."""
    points: np.ndarray
    weights: np.ndarray
    expected_sums: np.ndarray
    """For each output, the sum of its trees' means."""
    slot_count: int
    most_points: int
    work: int
    """Forks times their points, which is what a row costs."""

    @cached_property
    def walks(self) -> int:
        """That cost in walks down a tree, as in a prediction."""
        return self.work // _WORK_PER_WALK


@dataclass(frozen=True, eq=False)
class Credits:
    """How the values of the features that a forest uses become those of the user's columns."""

    columns: np.ndarray
    """Ascending: those that get some."""
    starts: np.ndarray
    """Of each such column's entries below, and the end of the last."""
    places: np.ndarray
    """Among the used features."""
    shares: np.ndarray
    column_count: int

    @cached_property
    def is_plain(self) -> bool:
        """Whether each feature is the whole of one column, and they are in the same order."""
        in_order = np.array_equal(self.places, np.arange(len(self.columns)))
        return in_order and bool((self.shares == 1).all())


def plan_tour(forest: Forest) -> Tour:
    is_split = forest.nodes["feature"] != LEAF
    numbers, splits = starts_of(is_split), np.flatnonzero(is_split)
    fork_starts = numbers[starts_of(forest.tree_sizes)]
    trees = np.arange(len(forest.tree_sizes)).repeat(np.diff(fork_starts))
    # A branch is twice a fork's number, and 1 more on its right. NONE indexes a last, spare one.
    children = (forest.left_children[splits, None] + np.arange(2)).ravel()
    goes_on = is_split[children]
    parents = np.full(len(splits), NONE)
    parents[numbers[children[goes_on]]] = np.flatnonzero(goes_on)

    forks = _questions(forest, splits)
    earlier = _earlier_branches(parents, forks["place"].copy())
    counts = forest.nodes["count"][children].astype(np.float64).reshape(-1, 2)
    counts[counts[:, 0] + counts[:, 1] == 0] = 1  # no training row says where an unknown one goes
    shares = counts / (counts[:, :1] + counts[:, 1:])
    values = np.where(goes_on, 0.0, forest.nodes["value"][children])

    levels = _levels(parents, numbers[children], goes_on)
    covers, feature_shares = np.ones((2, len(children) + 1))
    slots, distinct = np.zeros((2, len(children) + 1), np.int64)
    for depth, own in enumerate(levels, 1):
        cover, feature_share = covers[parents[own]], feature_shares[earlier[own]]
        features = distinct[parents[own]] + (earlier[own] == NONE)
        for side in (0, 1):
            branches, share = 2 * own + side, shares[own, side]
            covers[branches], feature_shares[branches] = cover * share, feature_share * share
            slots[branches], distinct[branches] = 2 * depth + side, features

    forks["left_share"], forks["earlier_share"] = shares[:, 0], feature_shares[earlier]
    forks["left_value"], forks["right_value"] = values[::2], values[1::2]
    forks["left_forks"], forks["right_forks"] = goes_on[::2], goes_on[1::2]
    forks["slot"], forks["left_slot"] = slots[parents], slots[:-1:2]
    forks["earlier_slot"], forks["is_repeat"] = slots[earlier], earlier != NONE

    point_counts = np.ones(len(forest.tree_sizes), np.int64)
    np.maximum.at(point_counts, trees, (distinct[:-1:2] + 1) // 2)
    lengths, kinds = np.unique(point_counts, return_inverse=True)
    points, weights = np.concatenate([_quadrature(own) for own in lengths.tolist()], axis=1)
    means = np.where(is_split[forest.roots], 0.0, forest.nodes["value"][forest.roots])
    means += np.bincount(trees.repeat(2), covers[:-1] * values, len(means))
    return Tour(
        forks=forks,
        fork_starts=fork_starts,
        steps=_steps(parents, levels, 2 * fork_starts[trees]),
        parents=parents,
        earlier=earlier,
        subset_levels=forest.subset_levels,
        rules=np.stack([starts_of(lengths)[kinds], point_counts], axis=1).astype(np.int32),
        points=points,
        weights=weights,
        expected_sums=means.reshape(-1, forest.output_count).sum(axis=0),
        slot_count=2 * len(levels) + 2,
        most_points=int(lengths[-1]),
        work=int(point_counts @ np.diff(fork_starts)),
    )


def _questions(forest: Forest, splits: np.ndarray) -> np.ndarray:
    nodes, forks = forest.nodes, np.zeros(len(splits), Fork)
    sizes = nodes["subset_size"][splits].astype(np.int32)
    forks["place"] = np.searchsorted(forest.used_features, nodes["feature"][splits])
    forks["threshold"] = np.where(nodes["has_subset"][splits], np.nan, nodes["threshold"][splits])
    forks["missing_left"] = nodes["missing_left"][splits]
    forks["first_level"] = starts_of(sizes)[:-1]
    forks["subset_size"] = sizes
    return forks


def _earlier_branches(parents: np.ndarray, features: np.ndarray) -> np.ndarray:
    earlier, seekers = np.full(len(parents), NONE), np.flatnonzero(parents != NONE)
    branches, wanted = parents[seekers], features[seekers]
    while len(seekers):
        above = branches >> 1
        is_found = features[above] == wanted
        earlier[seekers[is_found]] = branches[is_found]
        branches = parents[above]
        going = np.flatnonzero(~is_found & (branches != NONE))
        seekers, branches, wanted = seekers[going], branches[going], wanted[going]
    return earlier


def _levels(parents: np.ndarray, forks_below: np.ndarray, goes_on: np.ndarray) -> list[np.ndarray]:
    """The forks at each depth."""
    levels, level = [], np.flatnonzero(parents == NONE)
    while len(level):
        levels.append(level)
        branches = (2 * level[:, None] + np.arange(2)).ravel()
        level = forks_below[branches[goes_on[branches]]]
    return levels


def _steps(parents: np.ndarray, levels: list[np.ndarray], first_steps: np.ndarray) -> np.ndarray:
    """`first_steps` has, for each fork, that of its tree."""
    steps_below = np.zeros(2 * len(parents) + 1, np.int64)
    for own in reversed(levels):
        steps_below[parents[own]] = steps_below[2 * own] + steps_below[2 * own + 1] + 2
    entries = first_steps.copy()
    for own in levels[1:]:
        above = parents[own]
        entries[own] = entries[above >> 1] + 1 + (above & 1) * steps_below[above & ~1]
    steps = np.empty(2 * len(parents), np.uint32)
    steps[entries] = 2 * np.arange(len(parents))
    steps[entries + steps_below[:-1:2] + steps_below[1::2] + 1] = steps[entries] + 1
    return steps


@cache
def _quadrature(length: int) -> np.ndarray:
    """The points and the weights for an integral from 0 to 1."""
    points, weights = np.polynomial.legendre.leggauss(length)
    return np.stack([(points + 1) / 2, weights / 2])
