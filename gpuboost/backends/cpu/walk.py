"""Twin of walk.cu."""

from collections.abc import Sequence

import numpy as np

from gpuboost.backends.cpu.partition import Partitioner
from gpuboost.backends.protocol import Bins
from gpuboost.layout import LEAF, SUBSET
from gpuboost.tree import GrownTree


class CpuWalker:
    def __init__(self, bins: Bins) -> None:
        self.partitioner = Partitioner(bins)
        self.every_row = np.arange(bins.row_count)

    def add_trees(self, trees: Sequence[GrownTree], scores: np.ndarray) -> None:
        for tree, own in zip(trees, scores, strict=True):
            own += tree.nodes["value"].take(self.find_leaves(tree))

    def find_leaves(self, tree: GrownTree) -> np.ndarray:
        nodes = tree.nodes[["feature", "bin", "missing_left", "left"]].tolist()
        with_subset = np.flatnonzero(tree.nodes["bin"] == SUBSET).tolist()
        subsets = dict(zip(with_subset, tree.subsets, strict=True))
        reached = np.empty(len(self.every_row), np.min_scalar_type(len(nodes)))
        pending = [(0, self.every_row)]
        while pending:
            node, rows = pending.pop()
            feature, last_left_bin, missing_left, left = nodes[node]
            if feature == LEAF:
                reached[rows] = node
            elif len(rows):
                question = feature, last_left_bin, missing_left, subsets.get(node)
                pending += enumerate(self.partitioner.partition_rows(rows, *question), left)
        return reached
