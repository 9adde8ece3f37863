"""Trained trees, as arrays of nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuboost.caches import cached_property
from gpuboost.edges import Edges
from gpuboost.layout import LEAF, NO_LEVEL, SUBSET, SUBSET_SIZE, GrownNode
from gpuboost.lookup import LeafTables, leaf_tables
from gpuboost.ranges import starts_of

# The root is node 0, and the children of the i-th split in best-first order are 2i + 1 and 2i + 2.
# The byte order is fixed so that fingerprints agree between machines.
TreeNode = np.dtype(
    [
        ("feature", "<i4"),  # LEAF for a leaf
        ("left", "<i4"),  # the right child follows it
        ("threshold", "<f8"),  # values up to it go left
        ("missing_left", "?"),
        ("has_subset", "?"),  # if so, the levels in the subset go left, and there is no threshold
        ("subset_size", "u1"),
        ("value", "<f8"),  # what the node adds to the score if it is a leaf
        ("gain", "<f8"),
        ("weight", "<f8"),  # the sum of hessians
        ("count", "<i8"),
    ]
)


class GrownTree(NamedTuple):
    nodes: np.ndarray
    """Of `layout.GrownNode`."""
    subsets: np.ndarray
    """(nodes that have one, `layout.SUBSET_SIZE`), in the order of the nodes."""


@dataclass(frozen=True, eq=False)
class Forest:
    """All the trees of a model end to end, by round and then by output."""

    nodes: np.ndarray
    tree_sizes: np.ndarray
    initial_scores: np.ndarray
    subset_levels: np.ndarray
    """int32: the subsets of the nodes end to end, each as ascending numbers of levels."""

    @classmethod
    def from_grown(
        cls,
        trees: Sequence[GrownTree],
        edges: Edges,
        features: np.ndarray,
        initial_scores: np.ndarray,
    ) -> "Forest":
        """Turns bins into thresholds and levels, and binned features into the user's `features`."""
        # Joined as bytes, since NumPy compares the fields of every record array that it joins.
        joined = np.concatenate([tree.nodes.view(np.uint8) for tree in trees])
        grown = joined.view(trees[0].nodes.dtype)
        nodes = np.zeros(len(grown), TreeNode)
        for name in ("left", "missing_left", "value", "gain", "weight", "count"):
            nodes[name] = grown[name]
        is_split, has_subset = grown["feature"] != LEAF, grown["bin"] == SUBSET
        nodes["feature"] = np.where(is_split, features[grown["feature"]], LEAF)

        cuts = grown[is_split & ~has_subset]
        places = edges.starts[cuts["feature"]] + cuts["bin"] - 1
        is_last = cuts["bin"] > edges.counts[cuts["feature"]]
        thresholds = np.full(len(cuts), np.inf)
        thresholds[~is_last] = edges.values[places[~is_last]]
        nodes["threshold"][is_split & ~has_subset] = thresholds

        subsets = np.concatenate([tree.subsets for tree in trees])
        nodes["has_subset"] = has_subset
        nodes["subset_size"][has_subset] = np.count_nonzero(subsets != NO_LEVEL, axis=1)
        sizes = np.array([len(tree.nodes) for tree in trees], np.int64)
        return cls(nodes, sizes, initial_scores, subsets[subsets != NO_LEVEL] - 1)

    def to_grown(self, edges: Edges, features: np.ndarray) -> list[GrownTree] | None:
        """The reverse of `from_grown`, or None if some split is not one between these bins."""
        grown = np.zeros(len(self.nodes), GrownNode)
        for name in ("feature", "left", "missing_left", "value"):
            grown[name] = self.nodes[name]
        has_subset, sizes = self.nodes["has_subset"], self.nodes["subset_size"]
        for feature in np.unique(self.nodes["feature"])[1:]:
            own, place = self.nodes["feature"] == feature, int(np.searchsorted(features, feature))
            if feature not in features[place : place + 1]:
                return None
            bounds, thresholds = np.append(edges.of(place), np.inf), self.nodes["threshold"][own]
            bins = np.searchsorted(bounds, thresholds)
            if not (has_subset[own] | (bounds[bins] == thresholds)).all():
                return None
            grown["feature"][own], grown["bin"][own] = place, bins + 1
        grown["bin"][has_subset] = SUBSET
        subsets = np.full((np.count_nonzero(has_subset), SUBSET_SIZE), NO_LEVEL, np.int32)
        subsets[np.arange(SUBSET_SIZE) < sizes[has_subset, None]] = self.subset_levels + 1
        cuts = self.roots[1:]
        parts = np.split(grown, cuts), np.split(subsets, starts_of(has_subset)[cuts])
        return [GrownTree(*own) for own in zip(*parts, strict=True)]

    @classmethod
    def join(cls, forests: Sequence["Forest"]) -> "Forest":
        """The rounds of each in turn, on the initial scores of the first."""
        nodes, sizes, levels = (
            np.concatenate([getattr(forest, name) for forest in forests])
            for name in ("nodes", "tree_sizes", "subset_levels")
        )
        return cls(nodes, sizes, forests[0].initial_scores, levels)

    def rounds(self, first: int, stop: int) -> "Forest":
        trees = slice(first * self.output_count, stop * self.output_count)
        nodes, levels = (slice(*own[[trees.start, trees.stop]]) for own in self._tree_starts)
        return Forest(
            self.nodes[nodes],
            self.tree_sizes[trees],
            self.initial_scores,
            self.subset_levels[levels],
        )

    @cached_property
    def _tree_starts(self) -> tuple[np.ndarray, np.ndarray]:
        """In `nodes`, and in `subset_levels`."""
        nodes = starts_of(self.tree_sizes)
        return nodes, starts_of(self.nodes["subset_size"])[nodes]

    @property
    def round_count(self) -> int:
        return len(self.tree_sizes) // self.output_count

    @cached_property
    def used_features(self) -> np.ndarray:
        """Ascending. With no split at all it has one feature, so that a table of them has rows."""
        used = np.unique(self.nodes["feature"])[1:]
        return used if len(used) else np.zeros(1, np.int32)

    @cached_property
    def leaf_tables(self) -> LeafTables | None:
        """None unless every tree asks as few distinct questions as a symmetric one."""
        return leaf_tables(self.nodes, self.tree_sizes, self.subset_levels)

    @property
    def used_places(self) -> np.ndarray:
        """Each node's feature as an index into `used_features`."""
        return np.searchsorted(self.used_features, self.nodes["feature"])

    @property
    def subset_starts(self) -> np.ndarray:
        return np.asarray(starts_of(self.nodes["subset_size"])[:-1])

    @cached_property
    def output_count(self) -> int:
        return len(self.initial_scores)

    @property
    def roots(self) -> np.ndarray:
        return np.cumsum(self.tree_sizes) - self.tree_sizes

    @property
    def left_children(self) -> np.ndarray:
        """Each node's left child as an index into `nodes`."""
        return self.nodes["left"] + np.repeat(self.roots, self.tree_sizes)

    def trees(self) -> list[np.ndarray]:
        return np.split(self.nodes, self.roots[1:])
