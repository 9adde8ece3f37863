"""One fit's arrays on the CPU, and each boosting step over them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from gpuboost.backends.cpu import entries, gradients, histogram, leaves, ranking, sampling
from gpuboost.backends.cpu.features import allowed_features
from gpuboost.backends.cpu.newton import root_bounds
from gpuboost.backends.cpu.plan import Node, plan_round
from gpuboost.backends.cpu.quantise import Quantised, quantise
from gpuboost.backends.cpu.scan import Scanner
from gpuboost.backends.cpu.split import SplitFinder
from gpuboost.backends.cpu.symmetric import LevelFinder, left_to_right
from gpuboost.backends.cpu.walk import CpuWalker
from gpuboost.backends.protocol import Array, Bins, Problem, Walker
from gpuboost.backends.rules import Plan, Tuning
from gpuboost.layout import Loss
from gpuboost.randomness import hash_counter
from gpuboost.tree import GrownTree
from gpuboost.workers import Workers

_POOL_BYTES = 2**29
_BATCH_ROWS = 2**18  # trees grow together, and try more splits, while their rows are fewer
_SCRATCH_BYTES = 2**24


def _keep_scratch_memory() -> None:
    """glibc returns freed memory to the system beyond twice the largest block that it has seen
    freed. On a small table that is less than a level takes, and faulting the same pages in again
    would be a third of each tree's time. The block is never touched, so it costs nothing."""
    np.empty(_SCRATCH_BYTES, np.uint8)


@dataclass
class _GrowingTree:
    quantised: Quantised
    key: int
    children: list[Node]
    order: list[Node] = field(default_factory=list)
    batch: list[Node] = field(default_factory=list)
    skipping: list[Node] = field(default_factory=list)
    """The open nodes of a symmetric tree that did not take the last level's question."""
    subtractions: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    """Pairs of a parent's histogram, which the larger child inherits, and the smaller child's."""


class CpuWorkspace:
    def __init__(
        self, bins: Bins, problem: Problem, plan: Plan, tuning: Tuning, workers: Workers
    ) -> None:
        self._bins, self._problem, self._plan, self._workers = bins, problem, plan, workers
        self._rules = rules = plan.rules
        self._cell_count = bins.storage.cell_count
        self._directions = plan.features.features["direction"]
        self.walker = CpuWalker(bins)
        self._builder = histogram.HistogramBuilder(bins, workers)
        scanner = Scanner(bins.storage.features, self._directions, rules.min_child_samples, workers)
        self._finder = LevelFinder(scanner) if rules.symmetric else SplitFinder(scanner)
        self._derivatives = np.empty((2, *problem.scores.shape))
        self._sample = sampling.RowSample(self.walker.every_row)
        self._in_tree: np.ndarray | None = None
        self._trees: list[_GrowingTree] = []
        self._rounds = 0
        _keep_scratch_memory()

        # A batch saves Python's time and a split that is then dropped wastes NumPy's.
        spare = max(_BATCH_ROWS // problem.row_count, 1)
        pool_slots = max(_POOL_BYTES // (24 * self._cell_count), 2)
        together = min(problem.output_count, spare, max(pool_slots // rules.num_leaves, 1))
        self.tree_count = tuning.tree_count or together
        self._slot_count = tuning.histogram_slots or max(pool_slots // self.tree_count, 2)
        batch_size = tuning.batch_size or max(rules.num_leaves // (8 if spare > 1 else 16), 1)
        if rules.depthwise:  # only the last level can lose splits
            batch_size = tuning.batch_size or max(rules.num_leaves // 4, 1)
        self.batch_size = min(batch_size, self._slot_count // 2)

    def compute_gradients(self) -> None:
        if self._problem.loss == Loss.LAMBDARANK:
            ranking.compute_gradients(self._problem, self._derivatives, self._workers)
        else:
            gradients.compute_gradients(self._problem, self._derivatives, self._workers)

    def set_gradients(self, gradients: np.ndarray, hessians: np.ndarray) -> None:
        self._derivatives[0], self._derivatives[1] = gradients, hessians

    def sample_rows(self, random_key: int) -> None:
        assert self._plan.sampling is not None
        self._sample = sampling.draw_sample(
            self._derivatives, self._plan.sampling, random_key, self._workers
        )

    def sampled_rows(self) -> tuple[np.ndarray, np.ndarray | None]:
        return self._sample.rows, self._sample.factors

    def select_features(self, in_tree: np.ndarray) -> None:
        self._in_tree = in_tree
        self._builder.select_columns(self._bins.storage.columns_of(in_tree))

    def start_trees(self, first_output: int, random_key: int) -> None:
        self._rounds, self._trees = 0, []
        for output in range(first_output, self._problem.output_count)[: self.tree_count]:
            quantised = quantise(
                self._derivatives[:, output], self._sample, self._problem, self._rules
            )
            root = Node(quantised.total, root_bounds(quantised.scales), rows=self._sample.rows)
            self._trees.append(_GrowingTree(quantised, hash_counter(random_key, output), [root]))

    def partition_rows(self) -> None:
        for tree in self._trees:
            for node in tree.batch:
                assert node.rows is not None
                split = node.split
                is_ordered = split.bin < self._bins.storage.features[split.feature]["bin_count"] - 1
                direction = int(self._directions[split.feature]) if is_ordered else 0
                children = node.children(direction, tree.quantised.scales)
                children[0].rows, children[1].rows = self.walker.partitioner.partition_rows(
                    node.rows, split.feature, split.bin, split.missing_left, split.subset
                )
                children.sort(key=lambda child: int(child.total[2]))
                children[1].histogram = node.histogram
                node.release()
                tree.children += children

    def build_histograms(self) -> None:
        builds = []
        for tree in self._trees:
            for child in tree.children:
                assert child.rows is not None
                if child.histogram is None:
                    child.histogram = np.zeros((3, self._cell_count), np.int64)
                    builds.append(
                        histogram.Build(child.rows, tree.quantised.limbs, child.histogram)
                    )
                else:  # it holds its parent's, and its smaller sibling came just before it
                    tree.subtractions.append((child.histogram, builds[-1].histogram))
        self._builder.build_histograms(builds)
        if self._bins.entries is not None:
            for build in builds:
                entries.add_entries(self._bins, build)

    def find_splits(self) -> None:
        for tree in self._trees:
            while tree.subtractions:
                parent, sibling = tree.subtractions.pop()
                parent -= sibling
            least = 2 * self._rules.min_child_samples
            nodes = [child for child in tree.children if child.total[2] >= least]
            if self._rules.symmetric:
                nodes = self._open_level(tree, nodes)
            else:
                for node in nodes:
                    node.allowed = self._allowed(node.ancestors(), tree.key ^ node.path)
            splits = self._finder.find_splits(nodes, tree.quantised.scales, self._in_tree)
            for node, split in splits.items():
                node.split, node.allowed = split, None
            tree.children = list(splits)
            if self._rules.symmetric:
                tree.skipping = [node for node in nodes if splits and node not in splits]

    def _open_level(self, tree: _GrowingTree, children: list[Node]) -> list[Node]:
        nodes = left_to_right(tree.skipping + children)
        allowed = self._allowed(tree.order, tree.key ^ self._rounds)
        for node in nodes:
            node.allowed = allowed
        return nodes

    def _allowed(self, above: Iterable[Node], random_key: int) -> np.ndarray | None:
        return allowed_features(above, self._plan.features, self._in_tree, random_key)

    def plan_round(self) -> None:
        self._rounds += self._rounds == 0 or any(tree.batch for tree in self._trees)
        for tree in self._trees:
            if self._rules.symmetric:
                tree.order += tree.children
                tree.batch = tree.children
                if self._rounds == self._rules.max_depth:
                    tree.batch, tree.skipping = [], []
            elif tree.children or tree.batch:
                tree.batch = plan_round(
                    tree.order, tree.children, self._rules, self.batch_size, self._slot_count
                )
            tree.children = []

    def record(self, steps: Callable[[], None]) -> Callable[[], None]:
        return steps

    def collect_trees(self) -> tuple[list[GrownTree], int] | None:
        if any(tree.batch for tree in self._trees):
            return None
        grown = [
            leaves.finish_tree(tree.order, tree.quantised.total, tree.quantised.scales)
            for tree in self._trees
        ]
        return grown, self._rounds

    def add_trees(
        self,
        trees: Sequence[GrownTree],
        first_output: int,
        learning_rate: float,
        others: Sequence[tuple[Walker, Array]],
    ) -> None:
        for walker, scores in ((self.walker, self._problem.scores), *others):
            walker.add_trees(trees, scores[first_output : first_output + len(trees)])
