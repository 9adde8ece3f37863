"""One fit's arrays on the CPU, and each boosting step over them."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from gpuboost.backends.cpu import entries, gradients, histogram, leaves, partition, plan, sampling
from gpuboost.backends.cpu.plan import Node
from gpuboost.backends.cpu.quantise import Quantised, quantise
from gpuboost.backends.cpu.split import SplitFinder
from gpuboost.backends.protocol import Bins, Goss, Problem, TreeRules, Tuning
from gpuboost.tree import GrownTree
from gpuboost.workers import Workers

_POOL_BYTES = 2**29
_BATCH_ROWS = 2**18  # trees grow together, and try more splits, while their rows are fewer


@dataclass
class _GrowingTree:
    quantised: Quantised
    children: list[Node]
    order: list[Node] = field(default_factory=list)
    batch: list[Node] = field(default_factory=list)
    subtractions: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    """Pairs of a parent's histogram, which the larger child inherits, and the smaller child's."""


class CpuWorkspace:
    def __init__(
        self,
        bins: Bins,
        problem: Problem,
        rules: TreeRules,
        goss: Goss | None,
        tuning: Tuning,
        workers: Workers,
    ) -> None:
        self._bins, self._problem, self._rules, self._goss = bins, problem, rules, goss
        self._cell_count = bins.storage.cell_count
        self._partitioner = partition.Partitioner(bins)
        self._builder = histogram.HistogramBuilder(bins, workers)
        self._finder = SplitFinder(bins.storage.features, rules.min_child_samples, workers)
        self._every_row = np.arange(problem.row_count)
        self.scores = np.repeat(problem.initial_scores[:, None], problem.row_count, axis=1)
        self.derivatives = np.empty((2, *self.scores.shape))
        self.sample = sampling.RowSample(self._every_row)
        self._trees: list[_GrowingTree] = []
        self._grown: list[GrownTree] = []
        self._first_output = self._rounds = 0

        # A batch saves Python's time and a split that is then dropped wastes NumPy's.
        spare = max(_BATCH_ROWS // problem.row_count, 1)
        pool_slots = max(_POOL_BYTES // (24 * self._cell_count), 2)
        together = min(problem.output_count, spare, max(pool_slots // rules.num_leaves, 1))
        self.tree_count = tuning.tree_count or together
        self._slot_count = tuning.histogram_slots or max(pool_slots // self.tree_count, 2)
        batch_size = tuning.batch_size or max(rules.num_leaves // (8 if spare > 1 else 16), 1)
        self.batch_size = min(batch_size, self._slot_count // 2)

    def compute_gradients(self) -> None:
        gradients.compute_gradients(self._problem, self.scores, self.derivatives)

    def sample_rows(self, random_key: int) -> None:
        assert self._goss is not None
        self.sample = sampling.draw_sample(self.derivatives, self._goss, random_key)

    def start_trees(self, first_output: int) -> None:
        self._first_output, self._rounds, self._trees = first_output, 0, []
        for output in range(first_output, self._problem.output_count)[: self.tree_count]:
            quantised = quantise(
                self.derivatives[:, output], self.sample, self._problem, self._rules
            )
            root = Node(quantised.total, rows=self.sample.rows)
            self._trees.append(_GrowingTree(quantised, [root]))

    def partition_rows(self) -> None:
        for tree in self._trees:
            for node in tree.batch:
                assert node.rows is not None
                split, children = node.split, node.children()
                children[0].rows, children[1].rows = self._partitioner.partition_rows(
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
            histograms = [node.histogram for node in nodes if node.histogram is not None]
            totals = [node.total for node in nodes]
            splits = self._finder.find_splits(histograms, totals, tree.quantised.scales)
            tree.children = []
            for node, split in zip(nodes, splits, strict=True):
                if split is not None:
                    node.split = split
                    tree.children.append(node)

    def plan_round(self) -> None:
        self._rounds += self._rounds == 0 or any(tree.batch for tree in self._trees)
        for tree in self._trees:
            if tree.children or tree.batch:
                tree.batch = plan.plan_round(
                    tree.order, tree.children, self._rules, self.batch_size, self._slot_count
                )
                tree.children = []

    def record(self, steps: Callable[[], None]) -> Callable[[], None]:
        return steps

    def collect_trees(self) -> tuple[list[GrownTree], int] | None:
        if any(tree.batch for tree in self._trees):
            return None
        rate = self._rules.learning_rate
        self._grown = [
            leaves.finish_tree(tree.order, tree.quantised.total, tree.quantised.scales, rate)
            for tree in self._trees
        ]
        return self._grown, self._rounds

    def update_scores(self) -> None:
        for output, tree in enumerate(self._grown, self._first_output):
            leaves.update_scores(tree, self._partitioner, self._every_row, self.scores[output])
