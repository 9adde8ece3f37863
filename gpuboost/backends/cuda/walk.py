"""Launches walk.cu."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuboost import layout
from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.kernels import Launch, Launcher, upload_records
from gpuboost.backends.protocol import Array, Bins
from gpuboost.backends.rules import Tuning
from gpuboost.tree import GrownTree

_ROUTES = 4096  # in shared memory, for the first nodes of all the trees of a block
_STAGED_BYTES = 96  # a row that is longer has sectors which its walk will not touch


class CudaWalker:
    def __init__(self, launcher: Launcher, bins: Bins, tuning: Tuning) -> None:
        self._launcher = launcher
        tiles, _, width = bins.columns.shape
        is_staged = tuning.stages_rows and 0 < tiles * width <= _STAGED_BYTES
        self.arguments: dict[str, Any] = {
            "row_count": bins.row_count,
            "bins": bins.columns,
            "tile_width": width,
            "staged_tiles": tiles if is_staged else 0,
            # An odd number, so that neighbouring rows start in different banks.
            "staged_words": tiles * width // 4 | 1 if is_staged else 0,
            "features": upload_records(bins.storage.features),
            "byte_cells": runtime.import_cupy().asarray(bins.storage.byte_cells),
            "row_starts": bins.row_starts,
            "entries": bins.entries,
        }

    def add_trees(self, trees: Sequence[GrownTree], scores: Array) -> None:
        self._walk(trees, scores=scores, leaves=None)

    def find_leaves(self, tree: GrownTree) -> Array:
        leaves = runtime.import_cupy().empty(self.arguments["row_count"], np.int32)
        self._walk([tree], scores=None, leaves=leaves)
        return leaves

    def prepare(self, node_count: int, most_trees: int, given: dict[str, Any]) -> Launch:
        """For up to so many trees of `node_count` nodes. The call takes what is not `given`."""
        together = min(most_trees, layout.WALKED_TREES)
        route_count = min(node_count, _ROUTES // together)
        words = together * route_count + layout.ROW_THREADS * self.arguments["staged_words"]
        return self._launcher.over(
            "walk.update_scores",
            self.arguments["row_count"],
            self.arguments | given | {"node_count": node_count, "route_count": route_count},
            layers=-(-most_trees // layout.WALKED_TREES),
            per_thread=1 + route_count // layout.ROW_THREADS,  # to pay for the routes
            shared_bytes=4 * words,
        )

    def _walk(self, trees: Sequence[GrownTree], **results: Array | None) -> None:
        node_count = max(len(tree.nodes) for tree in trees)
        nodes = np.zeros((len(trees), node_count), layout.GrownNode)
        for own, tree in zip(nodes, trees, strict=True):
            own[: len(tree.nodes)] = tree.nodes
        given = {"nodes": upload_records(nodes.ravel()), "subsets": None}
        if any(len(tree.subsets) for tree in trees):
            subsets = np.zeros((len(trees), node_count // 2, layout.SUBSET_SIZE), np.int32)
            owners, places = np.nonzero(nodes["bin"] == layout.SUBSET)
            splits = nodes["left"][owners, places] // 2
            subsets[owners, splits] = np.concatenate([tree.subsets for tree in trees])
            given["subsets"] = runtime.import_cupy().asarray(subsets)
        launch = self.prepare(node_count, len(trees), given | results)
        launch(tree_count=len(trees), first_output=0, learning_rate=1.0)
