"""The steps of growth in NumPy. loops/steps.py has the compiled ones."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from gpuboost.backends.cpu.entries import add_entries
from gpuboost.backends.cpu.features import limit_features
from gpuboost.backends.cpu.growth import Finished, Growth, Step
from gpuboost.backends.cpu.histogram import Build, HistogramBuilder
from gpuboost.backends.cpu.leaves import finish_tree
from gpuboost.backends.cpu.plan import plan_round, share_rows, start_tree
from gpuboost.backends.cpu.quantise import count_exponents, quantise, sampled
from gpuboost.backends.cpu.sampling import RowSample
from gpuboost.backends.cpu.scan import Scanner, Searched
from gpuboost.backends.cpu.split import SplitFinder
from gpuboost.backends.cpu.symmetric import LevelFinder
from gpuboost.backends.cpu.walk import CpuWalker
from gpuboost.backends.rules import FeatureRules
from gpuboost.layout import NONE, SUBSET
from gpuboost.workers import Workers

_SCRATCH_BYTES = 2**24


def _keep_scratch_memory() -> None:
    """glibc returns freed memory to the system beyond twice the largest block that it has seen
    freed. On a small table that is less than a level takes, and faulting the same pages in again
    would be a third of each tree's time. The block is never touched, so it costs nothing."""
    np.empty(_SCRATCH_BYTES, np.uint8)


class NumpySteps:
    """A batch saves Python's time, and a split that is then dropped wastes NumPy's."""

    def __init__(
        self,
        growth: Growth,
        finished: Finished,
        histograms: np.ndarray,
        derivatives: np.ndarray,
        walker: CpuWalker,
        workers: Workers,
        rules: FeatureRules,
    ) -> None:
        self._growth, self._finished, self._histograms = growth, finished, histograms
        self._derivatives, self._walker, self._bins = derivatives, walker, walker.bins
        self._rules = rules
        self._settings = settings = growth.settings[0]
        self._builder = HistogramBuilder(self._bins, workers)
        least_rows = int(settings["min_child_samples"])
        scanner = Scanner(growth.features, growth.feature_rules["direction"], least_rows, workers)
        self._finder = LevelFinder(scanner) if settings["symmetric"] else SplitFinder(scanner)
        self.rows = np.empty((len(growth.trees), self._bins.row_count), np.intp)
        self._sample = RowSample(walker.every_row)
        self._in_tree: np.ndarray | None = None
        self._sampled: dict[int, np.ndarray] = {}
        self._limbs: dict[int, np.ndarray] = {}
        _keep_scratch_memory()

    def select_rows(self, sample: RowSample) -> None:
        self._sample = sample

    def select_features(self, in_tree: np.ndarray) -> None:
        self._in_tree = in_tree
        self._builder.select_columns(self._bins.storage.columns_of(in_tree))

    def run(self, steps: bytes) -> bool:
        """Returns whether the trees are finished."""
        trees = range(self._settings["tree_count"])
        for step in steps:
            if step == Step.BUILD_HISTOGRAMS:
                self._build_histograms(trees)
                continue
            for tree in trees:
                self._STEPS[step](self, tree)
            if step == Step.PLAN_ROUND and not self._growth.trees["search_count"].any():
                for tree in trees:
                    finish_tree(self._growth, self._finished, tree)
                return True
        return False

    def _count_exponents(self, tree: int) -> None:
        derivatives = self._derivatives[:, self._settings["first_output"] + tree]
        self._sampled[tree] = sampled(derivatives, self._sample)
        count_exponents(self._growth, tree, self._sampled[tree])

    def _start_tree(self, tree: int) -> None:
        derivatives, row_count = self._sampled.pop(tree), self._bins.row_count
        self._limbs[tree] = quantise(self._growth, tree, derivatives, self._sample, row_count)
        self.rows[tree, : len(self._sample.rows)] = self._sample.rows
        start_tree(self._growth, tree, len(self._sample.rows))

    def _partition_rows(self, tree: int) -> None:
        growth, nodes = self._growth, self._growth.nodes[tree]
        for number in growth.splits[tree, : growth.trees[tree]["split_count"]]:
            node = nodes[number]
            rows = self.rows[tree, node["begin"] : node["end"]]
            subset = growth.subsets[tree, number] if node["bin"] == SUBSET else None
            lefts, rights = self._walker.partitioner.partition_rows(
                rows, node["feature"], int(node["bin"]), bool(node["missing_left"]), subset
            )
            rows[: len(lefts)], rows[len(lefts) :] = lefts, rights
            share_rows(nodes, number, len(lefts))

    def _build_histograms(self, trees: range) -> None:
        growth = self._growth
        builds = [
            Build(
                self.rows[tree, node["begin"] : node["end"]],
                self._limbs[tree],
                self._histograms[tree, node["slot"]],
            )
            for tree in trees
            for node in growth.nodes[tree, growth.builds[tree, : growth.trees[tree]["build_count"]]]
        ]
        self._builder.build_histograms(builds)
        if self._bins.entries is not None:
            for build in builds:
                add_entries(self._bins, build)

    def _limit_features(self, tree: int) -> None:
        every = np.ones(len(self._rules.features), bool)
        limit_features(
            self._growth, tree, self._rules, every if self._in_tree is None else self._in_tree
        )

    def _find_splits(self, tree: int) -> None:
        growth, pool = self._growth, self._histograms[tree]
        numbers = growth.searches[tree, : growth.trees[tree]["search_count"]]
        nodes = growth.nodes[tree].take(numbers)
        histograms = [pool[slot] for slot in nodes["slot"].tolist()]
        for histogram, slot in zip(histograms, nodes["sibling_slot"].tolist(), strict=True):
            if slot != NONE:
                histogram -= pool[slot]
        allowed = None
        if self._settings["limits_nodes"] or self._in_tree is not None:
            own = growth.allowed[tree, : len(nodes)]
            allowed = np.broadcast_to(own, (len(nodes), len(growth.features)))
        searched = Searched(nodes, histograms, allowed, self._in_tree, growth.scales[tree])
        for place, split in self._finder.find_splits(searched).items():
            split.store(growth, tree, numbers[place])

    def _plan_round(self, tree: int) -> None:
        plan_round(self._growth, tree)

    _STEPS: ClassVar[dict[int, Callable[["NumpySteps", int], None]]] = {
        Step.COUNT_EXPONENTS: _count_exponents,
        Step.START_TREES: _start_tree,
        Step.PARTITION_ROWS: _partition_rows,
        Step.LIMIT_FEATURES: _limit_features,
        Step.FIND_SPLITS: _find_splits,
        Step.PLAN_ROUND: _plan_round,
    }
