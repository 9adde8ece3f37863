"""Trained trees, as arrays of nodes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuboost.layout import LEAF

# The root is node 0, and the children of the i-th split in best-first order are 2i + 1 and 2i + 2.
# The byte order is fixed so that fingerprints agree between machines.
TreeNode = np.dtype(
    [
        ("feature", "<i4"),  # LEAF for a leaf
        ("left", "<i4"),  # the right child follows it
        ("threshold", "<f8"),  # values up to it go left
        ("missing_left", "?"),
        ("value", "<f8"),  # what the node adds to the score if it is a leaf
        ("gain", "<f8"),
        ("weight", "<f8"),  # the sum of hessians
        ("count", "<i8"),
    ]
)


@dataclass(frozen=True, eq=False)
class Forest:
    """All the trees of a model end to end, by round and then by output."""

    nodes: np.ndarray
    tree_sizes: np.ndarray
    initial_scores: np.ndarray

    @classmethod
    def from_grown(
        cls, trees: Sequence[np.ndarray], edges: Sequence[np.ndarray], initial_scores: np.ndarray
    ) -> "Forest":
        """Takes trees of `layout.GrownNode` and turns their bins into thresholds on raw values."""
        # Joined as bytes, since NumPy compares the fields of every record array that it joins.
        grown = np.concatenate([tree.view(np.uint8) for tree in trees]).view(trees[0].dtype)
        nodes = np.zeros(len(grown), TreeNode)
        for name in ("feature", "left", "missing_left", "value", "gain", "weight", "count"):
            nodes[name] = grown[name]
        upper_bounds = np.concatenate([np.append(own, np.inf) for own in edges])
        first_bounds = np.cumsum([0, *(len(own) + 1 for own in edges)])
        splits = grown["feature"] != LEAF
        bounds = first_bounds[grown["feature"][splits]] + grown["bin"][splits] - 1
        nodes["threshold"][splits] = upper_bounds[bounds]
        return cls(nodes, np.array([len(tree) for tree in trees], np.int64), initial_scores)

    @property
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
