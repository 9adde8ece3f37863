"""The backend protocol in NumPy."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from types import ModuleType

import numpy as np

from gpuboost.backends.cpu import binning, predict, values
from gpuboost.backends.cpu.workspace import CpuWorkspace
from gpuboost.backends.memory import to_host
from gpuboost.backends.protocol import Array, Bins, Goss, Problem, TreeRules, Tuning
from gpuboost.tree import Forest
from gpuboost.workers import Workers, slices

_SAMPLE_COLUMNS = 16  # gathered together, since they share a cache line


class CpuBackend:
    name = "cpu"
    xp: ModuleType = np

    def __init__(self, n_jobs: int | None = None, *, tuning: Tuning | None = None) -> None:
        self._workers = Workers(n_jobs)
        self._tuning = tuning or Tuning()

    @contextmanager
    def session(self) -> Iterator[None]:
        # Kernels overflow and underflow in silence, and the boosting loop checks the outcome.
        with closing(self._workers), np.errstate(all="ignore"):
            yield

    def asarray(self, array: Array) -> Array:
        return to_host(array)

    def widen(self, vector: Array) -> Array:
        return values.widen(to_host(vector))

    def find_gaps(self, X: Array, rows: Array | None, max_bin: int) -> list[np.ndarray]:
        X = to_host(X)
        gaps = []
        for columns in slices(X.shape[1], _SAMPLE_COLUMNS):
            sample = X[:, columns] if rows is None else X[rows, columns]
            gaps += self._workers.map(lambda own: binning.find_gaps(own, max_bin), list(sample.T))
        return gaps

    def check_room(
        self, bin_counts: np.ndarray, problem: Problem, rules: TreeRules, goss: Goss | None
    ) -> None:
        """The operating system may have swap, so only an allocation can tell."""

    def bin_features(self, X: Array, rows: Array | None, edges: Sequence[np.ndarray]) -> Bins:
        return binning.bin_features(to_host(X), rows, edges, self._workers)

    def open_workspace(
        self, bins: Bins, problem: Problem, rules: TreeRules, goss: Goss | None
    ) -> CpuWorkspace:
        return CpuWorkspace(bins, problem, rules, goss, self._tuning, self._workers)

    def predict(self, forest: Forest, X: Array, probabilities: bool) -> Array:
        return predict.predict(forest, X, probabilities, self._workers)
