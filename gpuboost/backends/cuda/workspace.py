"""One fit's device buffers, and the launches of each boosting step over them."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np

from gpuboost import layout
from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.budget import Sizes
from gpuboost.backends.cuda.kernels import Launch, Launcher, Records, allocate
from gpuboost.backends.cuda.transfer import pinned_array
from gpuboost.backends.protocol import Bins, Goss, Problem, TreeRules
from gpuboost.tree import GrownTree


class CudaWorkspace:
    """Kernels read their work lists from device memory, so the launches are made once."""

    def __init__(
        self,
        launcher: Launcher,
        sizes: Sizes,
        bins: Bins,
        problem: Problem,
        rules: TreeRules,
        goss: Goss | None,
        *,
        graphs: bool,
    ) -> None:
        self.tree_count, self.batch_size = sizes.tree_count, sizes.batch_size
        self._sizes, self._graphs = sizes, graphs
        self._first_output = 0
        self.arguments = _allocate(launcher, sizes, bins, problem) | asdict(rules)
        self._launches = _tree_launches(launcher, sizes, self.arguments)
        self._progress = pinned_array(layout.Progress, sizes.tree_count)
        self._grown = pinned_array(layout.GrownNode, sizes.tree_count * (2 * sizes.order_size + 1))
        subset_count = sizes.tree_count * sizes.order_size if sizes.categorical_count else 1
        self._subsets = pinned_array(np.dtype(np.int32), subset_count * layout.SUBSET_SIZE)
        if goss:
            arguments = self.arguments | asdict(goss)
            rows, per_thread = sizes.row_count, layout.ROWS_PER_THREAD
            self._rank_rows = launcher.over("sampling.rank_rows", rows, arguments)
            self._find_threshold = self.record(_radix_selection(launcher, arguments))
            self._draw_sample = launcher.over(
                "sampling.draw_sample", rows, arguments, per_thread=per_thread
            )

    def compute_gradients(self) -> None:
        self._launches["compute_gradients"]()

    def sample_rows(self, random_key: int) -> None:
        self._rank_rows(random_key=random_key)
        self._find_threshold()
        self._draw_sample(random_key=random_key)

    def start_trees(self, first_output: int) -> None:
        self._first_output = first_output
        for kernel in ("count_exponents", "choose_scales", "quantise_rows", "start_trees"):
            self._launches[kernel](first_output=first_output)

    def partition_rows(self) -> None:
        self._launches["partition_rows"]()

    def build_histograms(self) -> None:
        self._run("clear_histograms", "build_histograms", "add_entries")

    def find_splits(self) -> None:
        self._run("find_splits", "find_subsets")

    def plan_round(self) -> None:
        self._launches["plan_round"]()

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

    def update_scores(self) -> None:
        self._launches["update_scores"](first_output=self._first_output)

    def _run(self, *kernels: str) -> None:
        """Leaves out those that this table has no work for."""
        for kernel in kernels:
            if kernel in self._launches:
                self._launches[kernel]()


def _allocate(launcher: Launcher, sizes: Sizes, bins: Bins, problem: Problem) -> dict[str, Any]:
    """The buffers and constants of a fit, under the names by which the kernels take them."""
    cupy = runtime.import_cupy()
    storage = bins.storage
    table_height = -(-int(storage.column_heights.max(initial=1)) // 4) * 4
    plane_bytes = table_height * layout.WARP_SIZE * 4
    tile_width = bins.columns.shape[2]
    categorical_features = np.flatnonzero(storage.features["subset_index"] != layout.NONE)
    arguments: dict[str, Any] = {
        **asdict(sizes),
        "loss": problem.loss,
        "targets": problem.targets,
        "weights": problem.weights,
        "max_bits": problem.max_bits,
        "bounded_derivatives": problem.bounded_derivatives,
        "unit_hessians": problem.unit_hessians,
        "bins": bins.columns,
        "tile_width": tile_width,
        "features": Records(layout.Feature, cupy.asarray(storage.features.view(np.uint8))),
        "categorical_features": cupy.asarray(categorical_features.astype(np.int32)),
        "byte_cells": cupy.asarray(storage.byte_cells),
        "row_starts": bins.row_starts,
        "entries": bins.entries,
        "lane_bits": min(int(storage.entries_per_row / 2).bit_length(), 5),
        "table_height": table_height,
        "table_planes": min(launcher.limits.shared_bytes // plane_bytes, 3),
        "sample_rows": cupy.arange(sizes.row_count, dtype=np.int32),
        **dict.fromkeys(["amplified", "candidate_subsets", "order_subsets", "grown_subsets"]),
        **{name: allocate(dtype, shape) for name, (dtype, shape) in sizes.buffers().items()},
    }
    if arguments["table_planes"] < 2:
        raise RuntimeError(
            f"This GPU has {launcher.limits.shared_bytes // 1024} KiB of shared memory for a "
            "block, and 255 bins need 64 KiB. Set max_bin to 191 or less."
        )

    for output, score in enumerate(problem.initial_scores):
        arguments["scores"][output].fill(score)
    arguments["exponent_counts"].fill(0)
    if sizes.samples:
        arguments["digit_counts"].fill(0)
    every_row = np.zeros(1, layout.Sample)
    every_row["tally"] = sizes.row_count << 32 | sizes.row_count
    arguments["sample"].storage.set(every_row.view(np.uint8))
    if not sizes.column_copy:
        return arguments | {"split_bins": bins.columns, "split_width": tile_width}
    launcher.over("binning.copy_columns", sizes.row_count, arguments)()
    return arguments | {"split_bins": arguments["columns"], "split_width": 1}


def _tree_launches(
    launcher: Launcher, sizes: Sizes, arguments: dict[str, Any]
) -> dict[str, Launch]:
    """Each grid is sized for the most work that a round can have."""
    rows, trees, children = sizes.row_count, sizes.tree_count, 2 * sizes.batch_size
    per_thread = layout.ROWS_PER_THREAD
    tiles, multiprocessors = arguments["bins"].shape[0], launcher.limits.multiprocessors
    built_rows = rows + sizes.batch_size * layout.BUILD_OVERHEAD
    table_bytes = 4 * layout.WARP_SIZE * arguments["table_planes"] * arguments["table_height"]

    def per_tree(kernel: str, items: int, per_thread: int = 1) -> Launch:
        return launcher.over(kernel, items, arguments, layers=trees, per_thread=per_thread)

    launches = [
        launcher.over("gradients.compute_gradients", rows, arguments),
        per_tree("quantise.count_exponents", rows, per_thread),
        launcher.blocks("quantise.choose_scales", trees, arguments),
        per_tree("quantise.quantise_rows", rows, per_thread),
        launcher.blocks("plan.start_trees", 1, arguments, threads=layout.WARP_SIZE),
        per_tree(
            "partition.partition_rows", rows + sizes.batch_size * layout.CHUNK_ROWS, per_thread
        ),
        per_tree(
            "histogram.clear_histograms",
            sizes.batch_size * max(3 * sizes.cell_count // 2, layout.CHUNK_ROWS),
            per_thread,
        ),
        launcher.blocks("plan.plan_round", trees, arguments, threads=layout.PLAN_THREADS),
        launcher.blocks("leaves.finish_trees", trees, arguments),
        per_tree("leaves.update_scores", rows),
    ]
    if tiles:
        block_count = min(-(-tiles * built_rows * trees // layout.MIN_SPAN), multiprocessors)
        shape = {"threads": layout.HISTOGRAM_THREADS, "shared_bytes": table_bytes}
        launches.append(
            launcher.blocks("histogram.build_histograms", block_count, arguments, **shape)
        )
    if arguments["entries"] is not None:
        launches.append(per_tree("entries.add_entries", built_rows << arguments["lane_bits"]))
    warps = children * layout.WARP_SIZE
    if sizes.categorical_count < sizes.feature_count:
        launches.append(per_tree("split.find_splits", warps * sizes.feature_count))
    if sizes.categorical_count:
        launches.append(per_tree("subsets.find_subsets", warps * sizes.categorical_count))
    return {launch.name: launch for launch in launches}


def _radix_selection(launcher: Launcher, arguments: dict[str, Any]) -> Callable[[], None]:
    """Fixes the threshold digit by digit. Once it separates the rows, the rest do nothing."""
    launches = []
    for unknown in range(64, 0, -layout.DIGIT_BITS):
        digit = arguments | {
            "known_bits": 2**64 - 2**unknown,
            "shift": max(unknown - layout.DIGIT_BITS, 0),
        }
        launches += [
            launcher.over(
                "sampling.count_digits",
                digit["row_count"],
                digit,
                per_thread=layout.ROWS_PER_THREAD,
            ),
            launcher.blocks("sampling.pick_digit", 1, digit),
        ]

    def run() -> None:
        for launch in launches:
            launch()

    return run
