"""Everything that the benchmarks need from behind gpuboost's public interface."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np

from gpuboost.backends import selection
from gpuboost.backends.cuda import source
from gpuboost.backends.cuda.backend import CudaBackend
from gpuboost.backends.cuda.kernels import Launch
from gpuboost.backends.rules import Tuning
from gpuboost.boosting.ensemble import Ensemble
from gpuboost.data import cuts
from gpuboost.layout import LEAF


@contextmanager
def watched_launches(
    around: Callable[[str, Callable[[], None]], None], *, pooled: bool = True
) -> Iterator[None]:
    """Hands each kernel's name and launch to `around`. Graphs are off, since they hide launches.

    Unless `pooled`, every array is an allocation of its own.
    """
    import cupy

    launch = Launch.__call__

    def watched(self: Launch, **late: Any) -> None:
        around(self.name, partial(launch, self, **late))

    overrides: dict[str, Any] = {"tuning": Tuning(graphs=False)}
    if not pooled:
        overrides["isolated"] = False

    def backend(*arguments: Any, **options: Any) -> CudaBackend:
        return CudaBackend(*arguments, **options | overrides)

    with (
        patch.object(Launch, "__call__", watched),
        patch.object(selection, "CudaBackend", backend),
        cupy.cuda.using_allocator(cupy.cuda.get_allocator() if pooled else None),
    ):
        yield


def bin_sample(rows: int) -> AbstractContextManager[Any]:
    """Takes the bin edges from so many rows, on every device."""
    return patch.object(cuts, "SAMPLE_ROWS", rows)


@contextmanager
def stored_cells() -> Iterator[list[int]]:
    """Collects the size of the byte columns in each fit on a GPU."""
    sizes, open_workspace = [], CudaBackend.open_workspace

    def watched(self: CudaBackend, bins: Any, *arguments: Any) -> Any:
        sizes.append(bins.columns.size)
        return open_workspace(self, bins, *arguments)

    with patch.object(CudaBackend, "open_workspace", watched):
        yield sizes


@contextmanager
def judging_scores() -> Iterator[list[np.ndarray]]:
    """Collects the scores that each round's trees are grown from, in fits on the CPU."""
    scores, prepare_round = [], Ensemble._prepare_round

    def watched(self: Ensemble) -> None:
        prepare_round(self)
        scores.append(self._problem.scores.copy())

    with patch.object(Ensemble, "_prepare_round", watched):
        yield scores


def kernel_names() -> set[str]:
    files = source.KERNEL_FOLDER.glob("*.cu")
    return {name for file in files for name in source.signatures(file.stem)}


def root_rows(model: Any) -> np.ndarray:
    """The rows that each tree was grown on."""
    forest = model.booster_.forest
    return np.asarray(forest.nodes["count"][forest.roots])


def split_rows(model: Any) -> tuple[np.ndarray, np.ndarray]:
    """For each split, its children's rows as (splits, 2), and whether either is split again."""
    forest = model.booster_.forest
    is_split = forest.nodes["feature"] != LEAF
    children = forest.left_children[is_split, None] + np.arange(2)
    return forest.nodes["count"][children], np.any(is_split[children], axis=1)
