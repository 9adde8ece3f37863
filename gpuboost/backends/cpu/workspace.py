"""One fit's arrays on the CPU, and each boosting step over them."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import numpy as np

from gpuboost.backends.cpu import gradients, jit, ranking, sampling
from gpuboost.backends.cpu.exchange import sum_exponents, sum_histograms
from gpuboost.backends.cpu.growth import Step, allocate_growth
from gpuboost.backends.cpu.steps import NumpySteps
from gpuboost.backends.cpu.walk import CpuWalker, Start
from gpuboost.backends.peers import Share
from gpuboost.backends.protocol import Array, Bins, Problem, Walker
from gpuboost.backends.rules import Plan, Tuning
from gpuboost.layout import GrownNode, Loss
from gpuboost.randomness import hash_counter
from gpuboost.tree import GrownTree
from gpuboost.workers import Workers

_POOL_BYTES = 2**29
_SUM_WITH_PEERS = bytes([Step.SUM_WITH_PEERS])
_LARGE_CELLS = 2**15
_BATCH_ROWS = 2**18  # trees grow together, and try more splits, while their rows are fewer


class Steps(Protocol):
    rows: np.ndarray
    """(trees, rows), in which each node has a range."""

    def select_rows(self, sample: sampling.RowSample) -> None: ...

    def select_features(self, in_tree: np.ndarray) -> None: ...

    def run(self, steps: bytes) -> bool:
        """Returns whether the trees are finished, and then ignores the steps that are left."""


class HistogramPool:
    """Histograms last only while a tree grows, so the folds of a fit take turns with them."""

    def __init__(self) -> None:
        self._words = np.empty(0, np.int64)

    def lend(self, *shape: int) -> np.ndarray:
        if len(self._words) < math.prod(shape):
            self._words = np.empty(math.prod(shape), np.int64)
        return self._words[: math.prod(shape)].reshape(shape)


class CpuWorkspace:
    """Like a GPU's stream, it queues the steps of growth and takes them when the trees are asked
    for. A compiled tree is then one call."""

    def __init__(
        self,
        bins: Bins,
        problem: Problem,
        plan: Plan,
        tuning: Tuning,
        workers: Workers,
        pool: HistogramPool,
    ) -> None:
        self._problem, self._plan, self._tuning, self._workers = problem, plan, tuning, workers
        self.walker = CpuWalker(bins, workers)
        self._derivatives = np.empty((2, *problem.scores.shape))
        self._sample = sampling.RowSample(self.walker.every_row)
        self._in_tree: np.ndarray | None = None
        self._queue = bytearray()
        self._room = np.empty(0, np.int64)
        self._share = problem.share or Share(problem.row_count)
        self._sum = [Step.SUM_WITH_PEERS] if self._share.peers.size > 1 else []

        rules, storage = plan.rules, bins.storage
        spare = max(_BATCH_ROWS // problem.total_rows, 1)
        pool_slots = max(_POOL_BYTES // (24 * storage.cell_count), 2)
        together = min(problem.output_count, spare, max(pool_slots // rules.num_leaves, 1))
        self.tree_count = tuning.tree_count or together
        if rules.symmetric:  # it holds a whole level, and the last one is never expanded
            self.batch_size = max(rules.num_leaves // 4, 1)
            slots = 2 * self.batch_size
        else:
            slots = tuning.histogram_slots or max(pool_slots // self.tree_count, 2)
            # Depth-wise, only the last level can lose splits.
            # On a cluster, each round waits for the network.
            share = 4 if rules.depthwise else 8 if spare > 1 or self._sum else 16
            batch = tuning.batch_size or max(rules.num_leaves // share, 1)
            self.batch_size = min(batch, slots // 2)
            # No more than half of the waiting nodes can still be expanded, but finding the others
            # takes time.
            waiting = rules.num_leaves // (2 if storage.cell_count > _LARGE_CELLS else 1)
            slots = min(slots, waiting + 2 * self.batch_size)

        self._growth, self._finished = allocate_growth(
            storage, problem, plan, self.tree_count, self.batch_size, slots
        )
        self._settings = self._growth.settings[0]
        self._histograms = pool.lend(self.tree_count, slots, 3, storage.cell_count)
        self._round_seconds = problem.output_count * _numpy_tree_seconds(bins, plan)
        self._unforeseen_rounds = -plan.expected_rounds
        self._use_steps(compiled=jit.pays(plan.expected_rounds * self._round_seconds))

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
            self._derivatives, self._plan.sampling, random_key, self._workers, self._share
        )
        self._settings["is_amplified"] = self._sample.factors is not None
        self._steps.select_rows(self._sample)

    def sampled_rows(self) -> tuple[np.ndarray, np.ndarray | None]:
        return self._sample.rows, self._sample.factors

    def select_features(self, in_tree: np.ndarray) -> None:
        self._in_tree = self._growth.allowed[:, 0] = in_tree
        self._steps.select_features(in_tree)

    def start_trees(self, first_output: int, random_key: int) -> None:
        if not self._is_compiled and first_output == 0:
            self._unforeseen_rounds += 1
            if jit.pays(self._round_seconds * (self._unforeseen_rounds > 0)):
                self._use_steps(compiled=True)
        count = min(self._problem.output_count - first_output, self.tree_count)
        self._settings["first_output"], self._settings["tree_count"] = first_output, count
        for tree in range(count if self._plan.features.limits_nodes else 0):
            self._growth.trees[tree]["key"] = hash_counter(random_key, first_output + tree)
        self.walker.head_starts.clear()
        self._queue[:] = Step.COUNT_EXPONENTS, *self._sum, Step.START_TREES

    def partition_rows(self) -> None:
        self._queue.append(Step.PARTITION_ROWS)

    def build_histograms(self) -> None:
        self._queue.extend((Step.BUILD_HISTOGRAMS, *self._sum))

    def find_splits(self) -> None:
        if self._plan.features.limits_nodes:
            self._queue.append(Step.LIMIT_FEATURES)
        self._queue.append(Step.FIND_SPLITS)

    def plan_round(self) -> None:
        self._queue.append(Step.PLAN_ROUND)

    def record(self, steps: Callable[[], None]) -> Callable[[], None]:
        first = len(self._queue)
        steps()
        recorded, self._queue[first:] = self._queue[first:], b""
        return partial(self._queue.extend, recorded)

    def collect_trees(self) -> tuple[list[GrownTree], int] | None:
        *earlier, steps = bytes(self._queue).split(_SUM_WITH_PEERS)
        self._queue.clear()
        for own in earlier:
            if self._steps.run(own):
                return self._finished_trees()
            if own[-1] == Step.COUNT_EXPONENTS:
                sum_exponents(self._share.peers, self._growth)
            else:
                self._room = sum_histograms(
                    self._share.peers, self._growth, self._histograms, self._in_tree, self._room
                )
        return self._finished_trees() if self._steps.run(steps) else None

    def add_trees(
        self,
        trees: Sequence[GrownTree],
        first_output: int,
        learning_rate: float,
        others: Sequence[tuple[Walker, Array]],
    ) -> None:
        for walker, scores in ((self.walker, self._problem.scores), *others):
            walker.add_trees(trees, scores[first_output : first_output + len(trees)])

    def _use_steps(self, *, compiled: bool) -> None:
        """Both give the same bits, so a fit can change over between two trees."""
        self._is_compiled = compiled
        shared = self._growth, self._finished, self._histograms, self._derivatives, self.walker
        if compiled:
            from gpuboost.backends.cpu.loops.steps import CompiledSteps

            self._steps: Steps = CompiledSteps(*shared, self._workers)
        else:
            self._steps = NumpySteps(*shared, self._workers, self._plan.features)
        # Where a round costs no Python, no split needs to be tried ahead of its turn.
        self._settings["batch_size"] = (
            1 if compiled and not (self._tuning.batch_size or self._sum) else self.batch_size
        )
        self._steps.select_rows(self._sample)
        if self._in_tree is not None:
            self._steps.select_features(self._in_tree)

    def _finished_trees(self) -> tuple[list[GrownTree], int]:
        nodes, subsets, stretches = self._finished
        has_every_row = len(self._sample.rows) == self._problem.row_count
        trees, most_rounds = [], 0
        for tree in range(self._settings["tree_count"]):
            own = self._growth.trees[tree]
            # As bytes, since NumPy copies records field by field.
            copied = nodes[tree, : 2 * own["order_size"] + 1].view(np.uint8).copy().view(GrownNode)
            trees.append(grown := GrownTree(copied, subsets[tree, : own["subset_count"]].copy()))
            most_rounds = max(most_rounds, int(own["rounds"]))
            if has_every_row:
                start = Start(self._steps.rows[tree], stretches[tree, : own["stretch_count"]])
                self.walker.head_starts[id(grown)] = grown, start
        return trees, most_rounds


def _numpy_tree_seconds(bins: Bins, plan: Plan) -> float:
    """Roughly, on a server of 2026. It only decides when the compiled loops are worth loading."""
    storage, leaves = bins.storage, plan.rules.num_leaves
    visits = bins.row_count * (storage.column_count + 4 * storage.entries_per_row + 8)
    return 2e-3 + leaves * (1e-4 + 2e-8 * storage.cell_count) + visits * leaves.bit_length() * 1e-9
