"""Everything that the benchmarks need from behind gpuboost's public interface."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol
from unittest.mock import patch

import numpy as np

from gpuboost.backends import peers, rules, selection
from gpuboost.backends.cuda import nccl, runtime, source
from gpuboost.backends.cuda.backend import CudaBackend
from gpuboost.backends.cuda.kernels import Launch
from gpuboost.backends.protocol import Storage
from gpuboost.backends.rules import Tuning
from gpuboost.boosting.ensemble import Ensemble
from gpuboost.boosting.grower import Grower
from gpuboost.data import cuts
from gpuboost.layout import HELD_ROW_BITS, LEAF, LIMB_BITS

SWEEP = rules.SWEEP
NcclPeers = nccl.NcclPeers


def as_only_worker(X: np.ndarray) -> Any:
    """Stands for X, and makes a fit take the paths of a cluster."""
    return peers.Part(X, peers.Share(len(X), peers.ALONE, np.arange(len(X))))


def tuned(**choices: Any) -> AbstractContextManager[Any]:
    """Fits on a GPU get `Tuning(**choices)`."""
    return patch.object(selection, "CudaBackend", partial(CudaBackend, tuning=Tuning(**choices)))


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


def smaller_card(share: float) -> AbstractContextManager[Any]:
    """Shapes launches for that share of a card's multiprocessors."""
    limits_of = runtime.Limits.of

    def smaller(card: int) -> runtime.Limits:
        limits = limits_of(card)
        return replace(limits, multiprocessors=math.ceil(share * limits.multiprocessors))

    return patch.object(runtime.Limits, "of", smaller)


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


def tree_sizes(model: Any) -> tuple[np.ndarray, np.ndarray]:
    """The leaves and the depth of each tree."""
    forest = model.booster_.forest
    is_leaf, lefts = forest.nodes["feature"] == LEAF, forest.left_children
    depths, level = np.zeros(len(is_leaf), int), forest.roots
    while len(splits := level[~is_leaf[level]]):
        level = np.concatenate([lefts[splits], lefts[splits] + 1])
        depths[level] = depths[splits[0]] + 1
    leaves = np.add.reduceat(is_leaf, forest.roots, dtype=int)
    return leaves, np.maximum.reduceat(depths, forest.roots)


class Stored(NamedTuple):
    """How a fit on a GPU holds its rows."""

    storage: Storage
    shape: tuple[int, int, int]
    """Tiles, rows, and columns in a tile."""
    row_starts: np.ndarray | None
    column_copy: bool
    moves_gradients: bool
    output_count: int
    is_ranking: bool
    min_child_samples: int


class Widths(NamedTuple):
    """Of one tree's sums."""

    gradient_bits: int
    hessian_bits: int
    """0 if the hessians are counts."""

    @property
    def limbs(self) -> int:
        return -(-max(self) // LIMB_BITS)


class GrowthWatcher(Protocol):
    """Rows ascend."""

    def open(self, stored: Stored) -> None: ...

    def add_root(self, rows: np.ndarray, widths: Widths) -> None: ...

    def add_split(self, feature: int, left: np.ndarray, right: np.ndarray, widths: Widths) -> None:
        """For each split whose rows were moved, also those that the tree then drops."""

    def add_tree(self, nodes: np.ndarray, leaves: np.ndarray) -> None: ...


@contextmanager
def watched_growth(watcher: GrowthWatcher) -> Iterator[None]:
    """Reads every node's rows back from the card, in fits of leaf-wise trees."""
    open_workspace, grow = CudaBackend.open_workspace, Grower.grow
    workspaces = []

    def watched_open(self: CudaBackend, bins: Any, problem: Any, plan: Any) -> Any:
        workspaces.append(open_workspace(self, bins, problem, plan))
        starts = None if bins.row_starts is None else bins.row_starts.get()
        layout = bins.storage, bins.columns.shape, starts
        flags = [workspaces[-1].arguments[name] for name in ("column_copy", "moves_gradients")]
        is_ranking = problem.queries is not None
        rest = problem.output_count, is_ranking, plan.rules.min_child_samples
        watcher.open(Stored(*layout, flags[0], flags[1], *rest))
        return workspaces[-1]

    def watched_grow(self: Grower, *arguments: Any) -> Any:
        trees = grow(self, *arguments)
        for tree in trees:
            watcher.add_tree(tree.nodes, workspaces[-1].walker.find_leaves(tree).get())
        return trees

    def around(kernel: str, launch: Callable[[], None]) -> None:
        launch()
        if kernel == "start_trees":
            _report_roots(workspaces[-1], watcher)
        elif kernel == "partition_rows":
            _report_splits(workspaces[-1].arguments, watcher)

    with (
        watched_launches(around),
        patch.object(CudaBackend, "open_workspace", watched_open),
        patch.object(Grower, "grow", watched_grow),
    ):
        yield


def _report_roots(workspace: Any, watcher: GrowthWatcher) -> None:
    rows = np.sort(workspace.sampled_rows()[0].get())
    for tree in np.flatnonzero(_read(workspace.arguments["progress"])["child_count"]).tolist():
        watcher.add_root(rows, _widths(workspace.arguments, tree))


def _report_splits(arguments: dict[str, Any], watcher: GrowthWatcher) -> None:
    counts = _read(arguments["progress"])["split_count"]
    splits = _read(arguments["splits"]).reshape(len(counts), -1)
    for tree in np.flatnonzero(counts).tolist():
        widths = _widths(arguments, tree)
        for split in splits[tree, : counts[tree]]:
            buffer = arguments["row_buffers"][tree, (split["depth"] + 1) % 2]
            rows = buffer[split["begin"] : split["begin"] + split["count"]].get()
            rows = (rows % 2**HELD_ROW_BITS if arguments["moves_gradients"] else rows).astype(int)
            left, right = map(np.sort, np.split(rows, [split["left_count"]]))
            watcher.add_split(split["feature"], left, right, widths)


def _widths(arguments: dict[str, Any], tree: int) -> Widths:
    scales = _read(arguments["scales"])[tree]
    return Widths(int(scales["gradient_bits"]), int(scales["hessian_bits"]))


def _read(records: Any) -> np.ndarray:
    return np.asarray(records.storage.get().view(records.dtype))
