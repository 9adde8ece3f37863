"""Hands the nodes' histograms to a search, in pieces that stay in the cache."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from gpuboost.backends.cpu.search import Block, Parents
from gpuboost.layout import BYTE_VALUES
from gpuboost.workers import Workers, slices

_CALL_CELLS = 2**15
_THREADED_BLOCKS = 8

Found = TypeVar("Found")


class Searched(NamedTuple):
    """The nodes of one tree that a round searches. A node is known by its place among them."""

    nodes: np.ndarray
    histograms: list[np.ndarray]
    allowed: np.ndarray | None
    """(nodes, features), unless all are allowed."""
    in_tree: np.ndarray | None
    scales: np.void

    def read_cells(self, block: Block, places: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """A completed copy of their cells as (3, nodes, cells), and their totals."""
        totals = self.nodes["total"].take(places, axis=0).T
        cells = np.stack([self.histograms[place][:, block.cells] for place in places], axis=1)
        block.complete(cells, totals, self.in_tree)
        return cells, totals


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
        self, block: Block, searched: Searched
    ) -> Iterator[tuple[list[int], np.ndarray, Parents]]:
        """The nodes that may split in the block, in their order and a few at a time."""
        allowed = None if searched.allowed is None else searched.allowed[:, block.features]
        hopeful = [
            place
            for place, histogram in enumerate(searched.histograms)
            if block.may_split(histogram, self.min_child_samples)
            and (allowed is None or allowed[place].any())
        ]
        for part in slices(len(hopeful), max(_CALL_CELLS // block.width, 1)):
            batch = hopeful[part]
            cells, totals = searched.read_cells(block, batch)
            nodes = searched.nodes[batch if self._is_constrained else 0]
            bounds = np.array([nodes["lower"], nodes["upper"]])
            own_allowed = None if allowed is None else allowed[batch]
            yield batch, cells, Parents(totals, bounds, own_allowed, searched.scales)
