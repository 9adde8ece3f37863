"""The backend protocol on one CUDA card."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from weakref import WeakSet

import numpy as np

from gpuboost.backends.blocks import BlockedRows
from gpuboost.backends.cuda import binning, groups, predict, ranking, runtime, shap, statistics
from gpuboost.backends.cuda.budget import Sizes, agree_on_sizes, choose_sizes
from gpuboost.backends.cuda.kernels import Launcher, Records
from gpuboost.backends.cuda.launches import problem_arguments
from gpuboost.backends.cuda.source import DOUBLE2
from gpuboost.backends.cuda.transfer import Uploader, describe
from gpuboost.backends.cuda.walk import CudaWalker
from gpuboost.backends.cuda.workspace import CudaWorkspace
from gpuboost.backends.peers import Share
from gpuboost.backends.protocol import Array, Bins, Grouping, GroupSums, Problem, Storage, Table
from gpuboost.backends.queries import Queries
from gpuboost.backends.rules import Plan, Tuning
from gpuboost.backends.tour import Credits, Tour
from gpuboost.edges import Edges
from gpuboost.layout import ROWS_PER_THREAD, SUM_LIMBS, Link, Loss
from gpuboost.sorting import to_keys
from gpuboost.tree import Forest
from gpuboost.workers import Workers, slices

_STAGED_BYTES = 2**20  # cupy.asarray is one call, but keeps a pinned copy of the whole array
_KEPT_BYTES = 2**25  # of free blocks, which a small fit had better reuse than free and take again
_WAYS_OUT = "Use fewer rows or features, free the GPU, or set device='cpu'."


class CudaBackend:
    part_size = 2**22
    entry_cost = 24.0
    cell_alignment = 4  # a 32-byte sector

    def __init__(
        self,
        card: int,
        n_jobs: int | None = None,
        *,
        isolated: bool = True,
        tuning: Tuning | None = None,
    ) -> None:
        """Unless `isolated`, it works on the caller's stream and allocator, to hand arrays back."""
        self.name = f"cuda:{card}"
        self.xp = runtime.import_cupy()
        self._launcher = Launcher(card, runtime.Limits.of(card))
        self._workers = Workers(n_jobs)
        self._uploader = Uploader(self._workers)
        self._pool = self.xp.cuda.MemoryPool() if isolated else None
        self._tuning = tuning or Tuning()
        self._workspaces: WeakSet[CudaWorkspace] = WeakSet()

    @contextmanager
    def session(self) -> Iterator[None]:
        try:
            with ExitStack() as stack:
                stack.enter_context(runtime.using_card(self._launcher.card))
                if self._pool is not None:
                    stack.enter_context(runtime.isolated_work(self._pool))
                stack.enter_context(closing(self._workers))
                stack.enter_context(closing(self._uploader))
                yield
        except self.xp.cuda.memory.OutOfMemoryError as error:
            raise MemoryError(f"{self.name} ran out of memory. {error} {_WAYS_OUT}") from None

    def asarray(self, array: Array) -> Array:
        if isinstance(array, self.xp.ndarray):
            return array
        if array.ndim == 2 and np.isfortran(array):
            return self.asarray(array.T).T
        if array.nbytes <= _STAGED_BYTES:
            return self.xp.asarray(array, order="C")
        return self._uploader.upload(array)

    def detach(self, array: Array) -> Array:
        """CuPy never frees a block of a dead pool that it had split, so the copy is in no pool."""
        self._require_bytes(array.nbytes)
        with self.xp.cuda.using_allocator(None):
            return array.copy()

    def widen(self, vector: Array) -> Array:
        widened = self.xp.empty(len(vector), np.float64)
        if len(vector):
            arguments = describe(self.asarray(vector)[:, None], 0) | {"widened": widened}
            self._launcher.over("values.widen_values", len(vector), arguments)()
        return widened

    def count_true(self, mask: Array) -> int:
        count, flat = self.xp.zeros((), np.int64), self.xp.ascontiguousarray(mask).view(np.uint8)
        if mask.size:
            arguments = {"mask": flat, "length": mask.size, "count": count}
            launch = self._launcher.over
            launch("values.count_true", mask.size, arguments, per_thread=ROWS_PER_THREAD)()
        return int(count)

    def read_parts(self, table: Table) -> Iterator[tuple[slice, Array]]:
        for chunk in self._uploader.chunks(table):
            # A table on the card comes whole, and the caller's temporaries should stay small.
            for part in slices(chunk["length"], max(8 * self.part_size // table.shape[1], 1)):
                first = chunk["first_row"]
                yield slice(first + part.start, first + part.stop), chunk["matrix"][part]

    def find_distinct(self, table: Table, limit: int) -> list[np.ndarray | None]:
        return binning.find_distinct(self._launcher, self._uploader, table, limit)

    def find_gaps(self, table: Table, max_bin: int) -> list[np.ndarray]:
        return binning.find_gaps(self._launcher, self._uploader, table, max_bin)

    def find_sorted_gaps(
        self, values: Array, starts: np.ndarray, zero_counts: np.ndarray, max_bin: int
    ) -> list[np.ndarray]:
        keys = to_keys(values, self.xp)
        return binning.find_sorted_gaps(self._launcher, keys, starts, zero_counts, max_bin)

    def check_room(self, storage: Storage, row_count: int, output_count: int, plan: Plan) -> None:
        least = Sizes.least(storage, row_count, output_count, plan, self._tuning)
        self._require_bytes(least.bins_bytes + 8 * output_count * row_count + least.workspace_bytes)

    def bin_features(self, table: Table, edges: Edges, column_count: int) -> Array:
        shape = column_count, self._tuning.tile_width
        return binning.bin_features(self._launcher, self._uploader, table, edges, *shape)

    def ordered_means(
        self, rows: BlockedRows, slots: Array, slot_count: int
    ) -> tuple[Array, np.ndarray]:
        return statistics.ordered_means(self._launcher, rows, slots, slot_count)

    def open_workspace(self, bins: Bins, problem: Problem, plan: Plan) -> CudaWorkspace:
        tuning = self._tuning
        least = Sizes.least(bins.storage, problem.row_count, problem.output_count, plan, tuning)
        if problem.loss in (Loss.LAMBDARANK, Loss.CUSTOM):
            least = replace(least, stores_gradients=True)
        share = problem.share or Share(problem.row_count)
        least = replace(
            least,
            total_rows=share.total,
            on_cluster=share.numbers is not None,
            stores_hessians=least.ranks_rows or not problem.unit_hessians,
        )
        # The other folds of a fit may yet need their further limbs.
        promised = sum(own.promised_bytes for own in self._workspaces)
        free = self._require_bytes(least.workspace_bytes) - promised
        sizes = agree_on_sizes(choose_sizes(least, plan, free, tuning), share.peers)
        workspace = CudaWorkspace(
            self._launcher, sizes, bins, problem, plan, tuning, self._require_bytes
        )
        self._workspaces.add(workspace)
        return workspace

    def open_walker(self, bins: Bins) -> CudaWalker:
        return CudaWalker(self._launcher, bins, self._tuning)

    def compute_derivatives(self, problem: Problem, derivatives: Array) -> None:
        pairs = Records(DOUBLE2, derivatives)
        if problem.loss == Loss.LAMBDARANK:
            ranking.compute_gradients(self._launcher, problem, pairs)
        else:
            arguments = problem_arguments(problem) | {"derivatives": pairs}
            self._launcher.over("gradients.compute_gradients", problem.row_count, arguments)()

    def sum_groups(self, derivatives: Array, grouping: Grouping) -> GroupSums:
        return groups.sum_groups(self._launcher, derivatives, grouping)

    def add_taken(self, sums: Array, terms: Array, places: Array) -> None:
        sums += terms.take(places)

    def shap_values(self, tour: Tour, credits: Credits, table: Table, on_host: bool) -> Array:
        return shap.shap_values(self._launcher, self._uploader, tour, credits, table, on_host)

    def row_losses(self, problem: Problem, link: Link) -> Array:
        losses = self.xp.empty(problem.row_count, np.float64)
        arguments = problem_arguments(problem) | {"link": link, "losses": losses}
        self._launcher.over("metrics.row_losses", problem.row_count, arguments)()
        return losses

    def ndcg_terms(self, queries: Queries, scores: Array) -> Array:
        return ranking.ndcg_terms(self._launcher, queries, scores)

    def sum_limbs(self, arrays: Iterable[Array]) -> list[list[int]]:
        totals = []
        for values in arrays:
            totals.append(self.xp.zeros((1, 1 + SUM_LIMBS), np.int64))
            arguments = {"values": values, "length": len(values), "total": totals[-1]}
            for kernel in ("metrics.find_exponent", "metrics.sum_limbs"):
                self._launcher.over(kernel, len(values), arguments, per_thread=ROWS_PER_THREAD)()
        if len(totals) > 1:
            totals = [self.xp.concatenate(totals)]
        return list(totals[0].get().tolist()) if totals else []

    def predict(
        self, forest: Forest, table: Table, link: Link, start: Array | None, on_host: bool
    ) -> Array:
        return predict.predict(self._launcher, self._uploader, forest, table, link, start, on_host)

    def predict_leaves(self, forest: Forest, table: Table, on_host: bool) -> Array:
        return predict.predict_leaves(self._launcher, self._uploader, forest, table, on_host)

    def apply_link(self, link: Link, scores: Array) -> Array:
        return predict.apply_link(self._launcher, link, scores)

    def _require_bytes(self, needed: int) -> int:
        """Returns the bytes that are free."""
        free = self._free_bytes()
        if self._pool is not None and (
            needed > free or self._pool.free_bytes() > min(_KEPT_BYTES, free // 256)
        ):
            self._pool.free_all_blocks()
            free = self._free_bytes()
        if needed > free:
            raise MemoryError(
                f"Training needs {needed / 2**20:,.1f} MiB more of the memory of {self.name}, "
                f"and {free / 2**20:,.1f} MiB is free. {_WAYS_OUT}"
            )
        return free

    def _free_bytes(self) -> int:
        return int(self.xp.cuda.runtime.memGetInfo()[0])
