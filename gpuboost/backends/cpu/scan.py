"""Hands the nodes' histograms to a search, in pieces that stay in the cache."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import TypeVar

import numpy as np

from gpuboost.backends.cpu.plan import Node
from gpuboost.backends.cpu.search import Block, Parents
from gpuboost.layout import BYTE_VALUES
from gpuboost.workers import Workers, slices

_CALL_CELLS = 2**15
_THREADED_BLOCKS = 8

Found = TypeVar("Found")


class Scanner:
    def __init__(
        self, features: np.ndarray, directions: np.ndarray, min_child_samples: int, workers: Workers
    ) -> None:
        self.min_child_samples, self._workers = min_child_samples, workers
        self._features, self._directions = features, directions
        self._is_constrained = bool(directions.any())
        # The search for thresholds would only waste time on a feature with very many levels.
        is_wide = features["bin_count"] > 16 * BYTE_VALUES
        is_cut = (np.diff(features["first_cell"] // _CALL_CELLS) > 0) | is_wide[1:] | is_wide[:-1]
        cuts = [0, *(np.flatnonzero(is_cut) + 1).tolist(), len(features)]
        self._blocks = [self.block(start, stop) for start, stop in pairwise(cuts)]

    def block(self, start: int, stop: int) -> Block:
        return Block(self._features[start:stop], self._directions[start:stop], start)

    def map_blocks(self, search: Callable[[Block], Found]) -> Iterable[Found]:
        """In the order of the features."""
        if len(self._blocks) >= _THREADED_BLOCKS:
            return self._workers.map(search, self._blocks)
        return map(search, self._blocks)

    def batches(
        self, block: Block, nodes: Sequence[Node], scales: np.ndarray, in_tree: np.ndarray | None
    ) -> Iterator[tuple[Sequence[Node], np.ndarray, Parents]]:
        """The nodes that may split in the block, in their order and a few at a time."""
        hopeful = [
            node
            for node in nodes
            if node.histogram is not None
            and block.may_split(node.histogram, self.min_child_samples)
            and (node.allowed is None or node.allowed[block.features].any())
        ]
        for part in slices(len(hopeful), max(_CALL_CELLS // block.width, 1)):
            batch = hopeful[part]
            cells, totals = read_cells(block, batch, in_tree)
            bounds = [node.bounds for node in batch[: None if self._is_constrained else 1]]
            allowed = [node.allowed[block.features] for node in batch if node.allowed is not None]
            parents = Parents(
                totals, np.hstack(bounds), np.array(allowed) if allowed else None, scales
            )
            yield batch, cells, parents


def read_cells(
    block: Block, nodes: Sequence[Node], in_tree: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """A completed copy of their cells as (3, nodes, cells), and their totals."""
    totals = np.array([node.total for node in nodes]).T
    parts = [node.histogram[:, block.cells] for node in nodes if node.histogram is not None]
    cells = np.stack(parts, axis=1)
    block.complete(cells, totals, in_tree)
    return cells, totals
