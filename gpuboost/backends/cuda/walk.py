"""Launches walk.cu."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuboost import layout
from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.kernels import Launcher, upload_records
from gpuboost.backends.protocol import Array, Bins
from gpuboost.tree import GrownTree


class CudaWalker:
    def __init__(self, launcher: Launcher, bins: Bins) -> None:
        self._launcher = launcher
        self.arguments: dict[str, Any] = {
            "row_count": bins.row_count,
            "bins": bins.columns,
            "tile_width": bins.columns.shape[2],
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

    def _walk(self, trees: Sequence[GrownTree], **results: Array | None) -> None:
        node_count = max(len(tree.nodes) for tree in trees)
        nodes = np.zeros((len(trees), node_count), layout.GrownNode)
        for own, tree in zip(nodes, trees, strict=True):
            own[: len(tree.nodes)] = tree.nodes
        given = {"nodes": upload_records(nodes.ravel()), "node_count": node_count, "subsets": None}
        if any(len(tree.subsets) for tree in trees):
            subsets = np.zeros((len(trees), node_count // 2, layout.SUBSET_SIZE), np.int32)
            owners, places = np.nonzero(nodes["bin"] == layout.SUBSET)
            splits = nodes["left"][owners, places] // 2
            subsets[owners, splits] = np.concatenate([tree.subsets for tree in trees])
            given["subsets"] = runtime.import_cupy().asarray(subsets)
        arguments = self.arguments | given | results
        row_count = self.arguments["row_count"]
        self._launcher.over("walk.update_scores", row_count, arguments, layers=len(trees))()
