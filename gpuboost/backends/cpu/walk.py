"""Twin of walk.cu."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpuboost.backends.cpu import jit
from gpuboost.backends.cpu.growth import Stretch
from gpuboost.backends.cpu.partition import Partitioner, columns_of
from gpuboost.backends.cpu.row_loops import in_parts
from gpuboost.backends.protocol import Bins
from gpuboost.caches import cached_property
from gpuboost.layout import LEAF, SUBSET
from gpuboost.tree import GrownTree
from gpuboost.workers import Workers

if TYPE_CHECKING:
    from gpuboost.backends.cpu.loops.stored import Stored

_NUMPY_ROW_SECONDS = 2e-8
_NO_SCORES, _NO_LEAVES = np.empty(0), np.empty(0, np.int32)


class Start(NamedTuple):
    """Every row, and the node from which each stretch of them has to be sent on."""

    rows: np.ndarray
    stretches: np.ndarray


class CpuWalker:
    def __init__(self, bins: Bins, workers: Workers) -> None:
        self.bins, self._workers = bins, workers
        self._by_column = columns_of(bins, workers)
        self.every_row = np.arange(bins.row_count, dtype=np.int32)
        self._from_root = Start(self.every_row, np.array([(0, 0, bins.row_count)], Stretch))
        self.head_starts: dict[int, tuple[GrownTree, Start]] = {}
        """By their ids, the trees that have just grown on these rows and partitioned them."""

    @cached_property
    def partitioner(self) -> Partitioner:
        return Partitioner(self.bins, self._by_column)

    @cached_property
    def stored(self) -> "Stored":
        from gpuboost.backends.cpu.loops.stored import store

        return store(self.bins, self._by_column)

    def add_trees(self, trees: Sequence[GrownTree], scores: np.ndarray) -> None:
        if not self._is_compiled(len(trees)):
            for tree, own in zip(trees, scores, strict=True):
                own += tree.nodes["value"].take(self._find_leaves(tree))
            return
        self._walk([(tree, scores[place], _NO_LEAVES) for place, tree in enumerate(trees)])

    def find_leaves(self, tree: GrownTree) -> np.ndarray:
        if not self._is_compiled(1):
            return self._find_leaves(tree)
        leaves = np.empty(len(self.every_row), np.int32)
        self._walk([(tree, _NO_SCORES, leaves)])
        return leaves

    def _is_compiled(self, tree_count: int) -> bool:
        return jit.pays(tree_count * len(self.every_row) * _NUMPY_ROW_SECONDS)

    def _start_of(self, tree: GrownTree) -> Start:
        return self.head_starts.get(id(tree), (tree, self._from_root))[1]

    def _walk(self, walks: list[tuple[GrownTree, np.ndarray, np.ndarray]]) -> None:
        loop, stored, row_count = _compiled_walk(), self.stored, len(self.every_row)

        def walk_part(first: int, stop: int) -> None:
            for tree, scores, leaves in walks:
                rows, stretches = self._start_of(tree)
                start = np.asarray(rows, np.int32), stretches, first, stop
                loop(stored, tree.nodes, tree.subsets, *start, scores, leaves)

        in_parts(self._workers, walk_part, row_count, row_count * len(walks))

    def _find_leaves(self, tree: GrownTree) -> np.ndarray:
        nodes = tree.nodes[["feature", "bin", "missing_left", "left"]].tolist()
        with_subset = np.flatnonzero(tree.nodes["bin"] == SUBSET).tolist()
        subsets = dict(zip(with_subset, tree.subsets, strict=True))
        reached = np.empty(len(self.every_row), np.min_scalar_type(len(nodes)))
        every_row, stretches = self._start_of(tree)
        every_row = np.asarray(every_row, np.intp)
        pending = [(node, every_row[begin:end]) for node, begin, end in stretches.tolist()]
        while pending:
            node, rows = pending.pop()
            feature, last_left_bin, missing_left, left = nodes[node]
            if feature == LEAF:
                reached[rows] = node
            elif len(rows):
                question = feature, last_left_bin, missing_left, subsets.get(node)
                pending += enumerate(self.partitioner.partition_rows(rows, *question), left)
        return reached


@cache
def _compiled_walk() -> Callable[..., None]:
    from gpuboost.backends.cpu.loops.walk import walk_rows

    return jit.compiled(walk_rows)
