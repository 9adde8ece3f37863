"""One fit's device buffers, and the launches of each boosting step over them."""

from collections.abc import Callable

import numpy as np

from gpuboost import layout
from gpuboost.backends.cuda import ranking, runtime
from gpuboost.backends.cuda.budget import Sizes
from gpuboost.backends.cuda.columns import DrawnColumns
from gpuboost.backends.cuda.kernels import Launcher
from gpuboost.backends.cuda.launches import allocate_arguments, radix_selection, tree_launches
from gpuboost.backends.cuda.transfer import pinned_array
from gpuboost.backends.cuda.walk import CudaWalker
from gpuboost.backends.protocol import Array, Bins, Problem
from gpuboost.backends.rules import Plan
from gpuboost.tree import GrownTree


class CudaWorkspace:
    """Kernels read their work lists from device memory, so the launches are made once."""

    def __init__(
        self,
        launcher: Launcher,
        sizes: Sizes,
        bins: Bins,
        problem: Problem,
        plan: Plan,
        *,
        graphs: bool,
    ) -> None:
        self.tree_count, self.batch_size = sizes.tree_count, sizes.batch_size
        self._launcher, self._problem, self._sizes, self._graphs = launcher, problem, sizes, graphs
        self._first_output = 0
        self.walker = CudaWalker(launcher, bins)
        self.arguments = allocate_arguments(
            launcher, sizes, bins.storage, self.walker.arguments, problem, plan
        )
        self._drawn = DrawnColumns(launcher, bins.storage, self.arguments)
        self._launches = tree_launches(
            launcher, sizes, plan, self.arguments, self._drawn.histogram_arguments
        )
        self._progress = pinned_array(layout.Progress, sizes.tree_count)
        self._grown = pinned_array(layout.GrownNode, sizes.tree_count * (2 * sizes.order_size + 1))
        subset_count = sizes.tree_count * sizes.order_size if sizes.categorical_count else 1
        self._subsets = pinned_array(np.dtype(np.int32), subset_count * layout.SUBSET_SIZE)
        if sizes.ranks_rows:
            self._find_threshold = self.record(radix_selection(launcher, self.arguments))

    def compute_gradients(self) -> None:
        if self._problem.loss == layout.Loss.LAMBDARANK:
            ranking.compute_gradients(self._launcher, self._problem, self.arguments["derivatives"])
        else:
            self._launches["compute_gradients"]()

    def set_gradients(self, gradients: Array, hessians: Array) -> None:
        pairs = self.arguments["derivatives"].storage.view(np.float64).reshape(*gradients.shape, 2)
        pairs[..., 0], pairs[..., 1] = gradients, hessians

    def sample_rows(self, random_key: int) -> None:
        if self._sizes.ranks_rows:
            self._launches["rank_rows"](random_key=random_key)
            self._find_threshold()
        else:
            self.arguments["sample"].storage.fill(0)
        sure_row = random_key % self._sizes.row_count
        self._launches["draw_sample"](random_key=random_key, sure_row=sure_row)

    def sampled_rows(self) -> tuple[Array, Array | None]:
        rows, row_count = self.arguments["sample_rows"], self._sizes.row_count
        if not self._sizes.samples_rows:
            return rows, None
        (sample,) = self.arguments["sample"].storage.get().view(layout.Sample)
        kept, size = divmod(int(sample["tally"]), 2**32)
        if kept == size:
            return rows[:size], None
        is_amplified = self.arguments["amplified"][:size] != 0
        amplification = (row_count - kept) / (size - kept)
        return rows[:size], runtime.import_cupy().where(is_amplified, amplification, 1.0)

    def select_features(self, in_tree: np.ndarray) -> None:
        self._drawn.select(in_tree)

    def start_trees(self, first_output: int, random_key: int) -> None:
        self._first_output = first_output
        for kernel in ("count_exponents", "choose_scales", "quantise_rows"):
            self._launches[kernel](first_output=first_output)
        self._launches["start_trees"](first_output=first_output, random_key=random_key)

    def partition_rows(self) -> None:
        self._launches["partition_rows"]()

    def build_histograms(self) -> None:
        self._run("clear_histograms", "build_histograms", "add_entries")

    def find_splits(self) -> None:
        self._run("find_splits", "find_subsets", "measure_questions", "sum_questions")
        self._run("limit_features")

    def plan_round(self) -> None:
        self._run("plan_round", "plan_level")

    def record(self, steps: Callable[[], None]) -> Callable[[], None]:
        if not self._graphs:
            return steps
        stream = runtime.import_cupy().cuda.get_current_stream()
        stream.begin_capture()
        try:
            steps()
        finally:
            graph = stream.end_capture()
        return lambda: graph.launch(stream)

    def collect_trees(self) -> tuple[list[GrownTree], int] | None:
        self._launches["finish_trees"]()
        for name, host in (("progress", self._progress), ("grown", self._grown)):
            self.arguments[name].storage.get(out=host.view(np.uint8), blocking=False)
        if self._sizes.categorical_count:
            self.arguments["grown_subsets"].reshape(-1).get(out=self._subsets, blocking=False)
        runtime.import_cupy().cuda.get_current_stream().synchronize()
        if self._progress["child_count"].any():
            return None
        in_use = min(self.tree_count, self._sizes.output_count - self._first_output)
        grown = self._grown.reshape(self.tree_count, -1)
        subsets, trees = self._subsets.reshape(-1, layout.SUBSET_SIZE), []
        for tree, split_count in enumerate(self._progress["node_count"][:in_use]):
            nodes = grown[tree, : 2 * split_count + 1].copy()
            splits = nodes["left"][nodes["bin"] == layout.SUBSET] // 2
            trees.append(GrownTree(nodes, subsets[tree * self._sizes.order_size + splits]))
        return trees, int(self._progress["rounds"].max())

    def _run(self, *kernels: str) -> None:
        """Leaves out those that this fit has no work for."""
        for kernel in kernels:
            if kernel in self._launches:
                self._launches[kernel]()
