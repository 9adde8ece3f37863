"""The backend protocol on one CUDA card."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

import numpy as np

from gpuboost.backends.cuda import binning, predict, runtime
from gpuboost.backends.cuda.budget import Sizes, choose_sizes
from gpuboost.backends.cuda.kernels import Launcher
from gpuboost.backends.cuda.transfer import Uploader
from gpuboost.backends.cuda.workspace import CudaWorkspace
from gpuboost.backends.protocol import Array, Bins, Goss, Problem, TreeRules, Tuning
from gpuboost.tree import Forest
from gpuboost.workers import Workers

_WAYS_OUT = "Use fewer rows or features, free the GPU, or set device='cpu'."


class CudaBackend:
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
        # cupy.asarray would keep a pinned copy of the whole array.
        uploaded = self.xp.empty(array.shape, array.dtype)
        uploaded.set(np.ascontiguousarray(array))
        self.xp.cuda.get_current_stream().synchronize()
        return uploaded

    def widen(self, vector: Array) -> Array:
        widened = self.xp.empty(len(vector), np.float64)
        for chunk in self._uploader.chunks(vector[:, None]):
            arguments = chunk | {"widened": widened[chunk["first_row"] :]}
            self._launcher.over("values.widen_values", chunk["length"], arguments)()
        return widened

    def find_gaps(self, X: Array, rows: Array | None, max_bin: int) -> list[np.ndarray]:
        return binning.find_gaps(self._launcher, self._uploader, X, rows, max_bin)

    def check_room(
        self, bin_counts: np.ndarray, problem: Problem, rules: TreeRules, goss: Goss | None
    ) -> None:
        least = Sizes.least(bin_counts, problem, rules, goss)
        needed, free = least.bins_bytes + least.workspace_bytes, self._free_bytes()
        if needed > free:
            raise MemoryError(
                f"Training needs {needed / 2**20:,.1f} MiB more of the memory of {self.name}, "
                f"and {free / 2**20:,.1f} MiB is free. {_WAYS_OUT}"
            )

    def bin_features(self, X: Array, rows: Array | None, edges: Sequence[np.ndarray]) -> Bins:
        return binning.bin_features(self._launcher, self._uploader, X, rows, edges)

    def open_workspace(
        self, bins: Bins, problem: Problem, rules: TreeRules, goss: Goss | None
    ) -> CudaWorkspace:
        least = Sizes.least(bins.bin_counts, problem, rules, goss)
        sizes = choose_sizes(least, rules, self._free_bytes(), self._tuning)
        return CudaWorkspace(
            self._launcher, sizes, bins, problem, rules, goss, graphs=self._tuning.graphs
        )

    def predict(self, forest: Forest, X: Array, probabilities: bool) -> Array:
        return predict.predict(self._launcher, self._uploader, forest, X, probabilities)

    def _free_bytes(self) -> int:
        if self._pool is not None:
            self._pool.free_all_blocks()
        return int(self.xp.cuda.runtime.memGetInfo()[0])
