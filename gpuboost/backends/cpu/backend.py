"""The backend protocol in NumPy."""

from collections.abc import Iterable, Iterator
from types import ModuleType

import numpy as np

from gpuboost.backends.blocks import BlockedRows
from gpuboost.backends.cpu import (
    binning,
    gradients,
    groups,
    links,
    metrics,
    predict,
    ranking,
    ranks,
    shap,
    statistics,
    taking,
    values,
)
from gpuboost.backends.cpu.walk import CpuWalker
from gpuboost.backends.cpu.workspace import CpuWorkspace
from gpuboost.backends.memory import to_host
from gpuboost.backends.protocol import Array, Bins, Grouping, GroupSums, Problem, Storage, Table
from gpuboost.backends.queries import Queries
from gpuboost.backends.rules import Plan, Tuning
from gpuboost.backends.tour import Credits, Tour
from gpuboost.edges import Edges
from gpuboost.layout import Link, Loss
from gpuboost.tree import Forest
from gpuboost.workers import Workers, slices

_READ_CELLS = 2**20
_DEFAULT_TUNING = Tuning()


class _Session:
    """A class, since a generator's set-up would be a tenth of the time to predict a row."""

    def __init__(self, workers: Workers) -> None:
        # Kernels overflow and underflow in silence, and the boosting loop checks the outcome.
        self._workers, self._silence = workers, np.errstate(all="ignore")

    def __enter__(self) -> None:
        self._silence.__enter__()

    def __exit__(self, *_: object) -> None:
        self._silence.__exit__(None, None, None)
        self._workers.close()


class CpuBackend:
    name = "cpu"
    xp: ModuleType = np
    part_size = 2**16
    entry_cost = 6.0
    cell_alignment = 1

    def __init__(self, n_jobs: int | None = None, *, tuning: Tuning | None = None) -> None:
        self._workers = Workers(n_jobs)
        self._tuning = tuning or _DEFAULT_TUNING

    def session(self) -> _Session:
        return _Session(self._workers)

    def asarray(self, array: Array) -> Array:
        return to_host(array)

    def detach(self, array: Array) -> Array:
        return array

    def widen(self, vector: Array) -> Array:
        return values.widen(to_host(vector))

    def count_true(self, mask: Array) -> int:
        return int(np.count_nonzero(mask))

    def read_parts(self, table: Table) -> Iterator[tuple[slice, Array]]:
        # Reading a column costs a call, however few its rows.
        part_rows = max(_READ_CELLS // table.shape[1], 4096 if table.by_column else 1)
        for part in slices(table.shape[0], part_rows):
            yield part, to_host(table.read(part))

    def find_distinct(self, table: Table, limit: int) -> list[np.ndarray | None]:
        return binning.find_distinct(table, limit, self._workers)

    def find_gaps(self, table: Table, max_bin: int) -> list[np.ndarray]:
        return binning.find_gaps(table, max_bin, self._workers)

    def find_sorted_gaps(
        self, values: Array, starts: np.ndarray, zero_counts: np.ndarray, max_bin: int
    ) -> list[np.ndarray]:
        features = zip(np.split(values, starts[1:-1]), zero_counts.tolist(), strict=True)
        return [binning.find_sorted_gaps(own, zeros, max_bin) for own, zeros in features]

    def check_room(self, storage: Storage, row_count: int, output_count: int, plan: Plan) -> None:
        """The operating system may have swap, so only an allocation can tell."""

    def bin_features(self, table: Table, edges: Edges, column_count: int) -> Array:
        return binning.bin_features(table, edges, column_count, self._workers)

    def ordered_means(
        self, rows: BlockedRows, slots: Array, slot_count: int
    ) -> tuple[Array, np.ndarray]:
        return statistics.ordered_means(rows, slots, slot_count)

    def open_workspace(self, bins: Bins, problem: Problem, plan: Plan) -> CpuWorkspace:
        return CpuWorkspace(bins, problem, plan, self._tuning, self._workers)

    def open_walker(self, bins: Bins) -> CpuWalker:
        return CpuWalker(bins)

    def compute_derivatives(self, problem: Problem, derivatives: Array) -> None:
        if problem.loss == Loss.LAMBDARANK:
            ranking.compute_gradients(problem, derivatives.transpose(2, 0, 1), self._workers)
        else:
            gradients.compute_gradients(problem, derivatives.transpose(2, 0, 1), self._workers)

    def sum_groups(self, derivatives: Array, grouping: Grouping) -> GroupSums:
        return groups.sum_groups(derivatives, grouping, self._workers)

    def add_taken(self, sums: Array, terms: Array, places: Array) -> None:
        taking.add_taken(sums, terms, places, self._workers)

    def shap_values(self, tour: Tour, credits: Credits, table: Table, on_host: bool) -> Array:
        return shap.shap_values(tour, credits, table, self._workers)

    def row_losses(self, problem: Problem, link: Link) -> Array:
        return metrics.row_losses(problem, link, self._workers)

    def ndcg_terms(self, queries: Queries, scores: Array) -> Array:
        return ranks.ndcg_terms(queries, scores, self._workers)

    def sum_limbs(self, arrays: Iterable[Array]) -> list[list[int]]:
        return [metrics.sum_limbs(own) for own in arrays]

    def predict(
        self, forest: Forest, table: Table, link: Link, start: Array | None, on_host: bool
    ) -> Array:
        return predict.predict(forest, table, link, to_host(start), self._workers)

    def predict_leaves(self, forest: Forest, table: Table, on_host: bool) -> Array:
        return predict.predict_leaves(forest, table, self._workers)

    def apply_link(self, link: Link, scores: Array) -> Array:
        return np.ascontiguousarray(links.apply_link(link, scores.T).T)
