"""One fit's device buffers, and the launches of each boosting step over them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gpuboost import layout
from gpuboost.backends.cuda import ranking, runtime
from gpuboost.backends.cuda.budget import Sizes, bytes_of
from gpuboost.backends.cuda.cluster import ClusterSums
from gpuboost.backends.cuda.columns import DrawnColumns
from gpuboost.backends.cuda.graphs import Recorder
from gpuboost.backends.cuda.kernels import Launch, Launcher, allocate
from gpuboost.backends.cuda.launches import (
    allocate_arguments,
    radix_selection,
    tree_launches,
    with_constants,
)
from gpuboost.backends.cuda.transfer import pinned_array
from gpuboost.backends.cuda.walk import CudaWalker
from gpuboost.backends.protocol import Array, Bins, Problem, Walker
from gpuboost.backends.rules import Plan, Tuning
from gpuboost.tree import GrownTree

_NO_SUBSETS = np.empty((0, layout.SUBSET_SIZE), np.int32)


class CudaWorkspace:
    """Kernels read their work lists from device memory, so the launches are made once."""

    def __init__(
        self,
        launcher: Launcher,
        sizes: Sizes,
        bins: Bins,
        problem: Problem,
        plan: Plan,
        tuning: Tuning,
        require_bytes: Callable[[int], int],
    ) -> None:
        """`require_bytes` gives unused memory back to the card, and raises if so many lack."""
        self.tree_count, self.batch_size = sizes.tree_count, sizes.batch_size
        self._launcher, self._problem, self._sizes = launcher, problem, sizes
        self._plan, self._tuning, self._require_bytes = plan, tuning, require_bytes
        self._first_output = self._random_key = 0
        self.walker = CudaWalker(launcher, bins, tuning)
        self._walks: dict[Walker, Launch] = {}
        self.arguments = allocate_arguments(
            launcher, sizes, bins.storage, self.walker.arguments, problem, plan
        )
        self._drawn = DrawnColumns(launcher, bins.storage, self.arguments)
        self._recorder = Recorder(tuning.graphs)
        self._cluster = None
        if problem.share is not None and sizes.on_cluster:
            peers = problem.share.peers
            self._cluster = ClusterSums(peers, self._recorder, bins.storage, self.arguments)
        self._make_launches()
        self._progress = pinned_array(layout.Progress, sizes.tree_count)
        self._grown = pinned_array(layout.GrownNode, sizes.tree_count * (2 * sizes.order_size + 1))
        subset_count = sizes.tree_count * sizes.order_size if sizes.categorical_count else 1
        self._subsets = pinned_array(np.dtype(np.int32), subset_count * layout.SUBSET_SIZE)
        self._copies = [
            (self.arguments[name].storage, host.view(np.uint8))
            for name, host in (("progress", self._progress), ("grown", self._grown))
        ]
        if sizes.categorical_count:
            self._copies.append((self.arguments["grown_subsets"].reshape(-1), self._subsets))
        if sizes.ranks_rows:
            sum_digits = self._cluster.sum_digits if self._cluster else lambda: None
            selection = radix_selection(launcher, self.arguments, sum_digits)
            self._find_threshold = self._recorder.capture(selection)

    @property
    def promised_bytes(self) -> int:
        """What the budget has left for the limbs that are not allocated yet."""
        fullest = replace(self._sizes, limb_room=layout.MAX_LIMBS)
        return bytes_of(fullest.buffers()) - bytes_of(self._sizes.buffers())

    def compute_gradients(self) -> None:
        if self._problem.loss == layout.Loss.LAMBDARANK:
            ranking.compute_gradients(self._launcher, self._problem, self.arguments["derivatives"])
        else:
            self._run("compute_gradients", "normalise_rows")

    def set_gradients(self, gradients: Array, hessians: Array) -> None:
        pairs = self.arguments["derivatives"].storage.view(np.float64).reshape(*gradients.shape, 2)
        pairs[..., 0], pairs[..., 1] = gradients, hessians

    def sample_rows(self, random_key: int) -> None:
        if self._sizes.ranks_rows:
            self._launches["rank_rows"](random_key=random_key)
            self._find_threshold()
        else:
            self.arguments["sample"].storage.fill(0)
        sure_row = random_key % self._sizes.total_rows
        self._launches["draw_sample"](random_key=random_key, sure_row=sure_row)
        if self._cluster and self._sizes.ranks_rows:  # a plain sample is never amplified
            self._cluster.sum_tally()

    def sampled_rows(self) -> tuple[Array, Array | None]:
        rows, row_count = self.arguments["sample_rows"], self._sizes.row_count
        if not self._sizes.samples_rows:
            return runtime.import_cupy().arange(row_count, dtype=np.int32), None
        tallies = self.arguments["samples"].storage.get().view(layout.Sample)["tally"].tolist()
        size, (kept, whole_size) = tallies[0] % 2**32, divmod(tallies[-1], 2**32)
        if kept == whole_size:
            return rows[:size], None
        is_amplified = self.arguments["amplified"][:size] != 0
        amplification = (self._sizes.total_rows - kept) / (whole_size - kept)
        return rows[:size], runtime.import_cupy().where(is_amplified, amplification, 1.0)

    def select_features(self, in_tree: np.ndarray) -> None:
        self._drawn.select(in_tree)
        if self._cluster:
            self._cluster.select_features(in_tree)

    def start_trees(self, first_output: int, random_key: int) -> None:
        self._first_output, self._random_key = first_output, random_key
        if self._cluster:
            self._cluster.round = 0
        if self._plan.features.node_share < 1:  # only then is the key used, and a graph fixes it
            _start(self._launches, self._cluster, first_output, random_key)
            return
        if first_output not in self._starts:
            self._starts[first_output] = self._recorder.capture(
                partial(_start, self._launches, self._cluster, first_output)
            )
        self._starts[first_output]()

    def partition_rows(self) -> None:
        self._run("partition_rows", "place_rows")

    def build_histograms(self) -> None:
        self._run("clear_histograms", "build_histograms", "add_entries")
        if self._cluster:
            self._launches["move_parcel"](is_back=0)
            self._cluster.sum_histograms(self._sizes)
            self._launches["move_parcel"](is_back=1)

    def find_splits(self) -> None:
        self._run("find_splits", "find_subsets", "measure_questions", "sum_questions")
        self._run("limit_features")

    def plan_round(self) -> None:
        self._run("place_children", "plan_round", "plan_level")

    def record(self, steps: Callable[[], None]) -> Callable[[], None]:
        replay, limb_room = self._recorder.capture(steps), self._sizes.limb_room

        def run() -> None:
            nonlocal replay, limb_room
            if limb_room != self._sizes.limb_room:
                replay, limb_room = self._recorder.capture(steps), self._sizes.limb_room
            replay()

        return run

    def collect_trees(self) -> tuple[list[GrownTree], int] | None:
        self._launches["finish_trees"]()
        for source, host in self._copies:
            source.get(out=host, blocking=False)
        runtime.import_cupy().cuda.get_current_stream().synchronize()
        in_use = min(self.tree_count, self._sizes.output_count - self._first_output)
        rounds = self._progress["rounds"].tolist()[:in_use]
        if not all(rounds):
            self._add_limb()
            self.start_trees(self._first_output, self._random_key)
            return None
        if any(self._progress["child_count"].tolist()):
            return None
        split_counts = self._progress["node_count"].tolist()[:in_use]
        return [self._tree(*own) for own in enumerate(split_counts)], max(rounds)

    def add_trees(
        self,
        trees: Sequence[GrownTree],
        first_output: int,
        learning_rate: float,
        others: Sequence[tuple[Walker, Array]],
    ) -> None:
        """The trees are still on the card, so nothing is uploaded."""
        for walker, scores in ((self.walker, self._problem.scores), *others):
            if walker not in self._walks:
                assert isinstance(walker, CudaWalker)
                given = {"nodes": self.arguments["grown"], "leaves": None}
                given["subsets"] = self.arguments["grown_subsets"]
                node_count = 2 * self._sizes.order_size + 1
                self._walks[walker] = walker.prepare(node_count, self.tree_count, given)
            self._walks[walker](
                tree_count=len(trees),
                first_output=first_output,
                learning_rate=learning_rate,
                scores=scores,
            )

    def _tree(self, tree: int, split_count: int) -> GrownTree:
        first = tree * (2 * self._sizes.order_size + 1)
        # As bytes, since NumPy copies records field by field.
        own = self._grown[first : first + 2 * split_count + 1].view(np.uint8)
        nodes = own.copy().view(layout.GrownNode)
        if not self._sizes.categorical_count:
            return GrownTree(nodes, _NO_SUBSETS)
        splits = tree * self._sizes.order_size + nodes["left"][nodes["bin"] == layout.SUBSET] // 2
        return GrownTree(nodes, self._subsets.reshape(-1, layout.SUBSET_SIZE)[splits])

    def _make_launches(self) -> None:
        launcher = with_constants(self._launcher, self._sizes, self._tuning)
        drawn = self._drawn.histogram_arguments
        self._launches = tree_launches(
            launcher, self._sizes, self._plan, self._tuning, self.arguments, drawn
        )
        self._starts: dict[int, Callable[[], None]] = {}

    def _add_limb(self) -> None:
        """Most fits never need a second one. The budget has left room for them all."""
        self._sizes = sizes = replace(self._sizes, limb_room=self._sizes.limb_room + 1)
        self._launches, self._starts = {}, {}  # which hold the old buffers
        names = "histograms", "limbs", "parcel"
        buffers = {name: own for name, own in sizes.buffers().items() if name in names}
        self.arguments.update(dict.fromkeys(buffers))
        for name in ("limb_room", "cell_words", "sent_words"):
            self.arguments[name] = getattr(sizes, name)
        self._require_bytes(bytes_of(buffers))
        self.arguments.update({name: allocate(*own) for name, own in buffers.items()})
        if self._cluster:
            self.arguments["parcel"].fill(0)
        self._make_launches()

    def _run(self, *kernels: str) -> None:
        """Leaves out those that this fit has no work for."""
        for kernel in kernels:
            if kernel in self._launches:
                self._launches[kernel]()


def _start(
    launches: dict[str, Launch], cluster: ClusterSums | None, first_output: int, random_key: int = 0
) -> None:
    launches["count_exponents"](first_output=first_output)
    if cluster:
        cluster.sum_exponents()
    for kernel in ("choose_scales", "quantise_rows"):
        launches[kernel](first_output=first_output)
    if cluster:
        cluster.sum_totals()
    launches["start_trees"](first_output=first_output, random_key=random_key)
