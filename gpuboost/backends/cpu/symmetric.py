"""Twin of symmetric.cu, which describes a question. It works on several nodes at once."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.plan import Node
from gpuboost.backends.cpu.scan import Scanner
from gpuboost.backends.cpu.search import BestSplit, Block, Parents, subset_of
from gpuboost.layout import MISSING_BIN, SUBSET


class _Question(NamedTuple):
    gain: float
    feature: int
    bin: int
    missing_left: bool


class LevelFinder:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner

    def find_splits(
        self, nodes: Sequence[Node], scales: np.ndarray, in_tree: np.ndarray | None
    ) -> dict[Node, BestSplit]:
        """Takes one tree's open nodes from left to right, and leaves out those that skip."""
        found = self._scanner.map_blocks(partial(self._search, nodes, scales, in_tree))
        question = max(found, key=lambda own: own.gain)
        return self._ask(question, nodes, scales) if question.gain > 0 else {}

    def _search(
        self, nodes: Sequence[Node], scales: np.ndarray, in_tree: np.ndarray | None, block: Block
    ) -> _Question:
        sums = np.zeros((2, block.cells.stop - block.cells.start))
        for _, cells, parents in self._scanner.batches(block, nodes, scales, in_tree):
            gains = _measure(block, cells, parents, self._scanner.min_child_samples)
            for own in gains.transpose(1, 0, 2):  # np.sum promises no order
                sums += own
        cell = int(sums.max(axis=0).argmax())
        side, feature = int(sums[:, cell].argmax()), int(block.feature_of(cell))
        own_bin = cell - int(block.first_cells[feature])
        return _Question(sums[side, cell], block.features.start + feature, own_bin, bool(side))

    def _ask(
        self, question: _Question, nodes: Sequence[Node], scales: np.ndarray
    ) -> dict[Node, BestSplit]:
        _, feature, last_bin, missing_left = question
        block = self._scanner.block(feature, feature + 1)
        direction = 0 if block.directions is None else block.directions[0]
        low, subset = 1, None
        if block.is_categorical[0]:
            low, subset = max(last_bin, 1), subset_of(np.array([last_bin]))
        elif last_bin == MISSING_BIN:
            # A threshold cannot lie below every value, so the two sides change places.
            last_bin, missing_left, direction = int(block.bin_counts[0]) - 1, False, 0

        takers: list[tuple[Node, float, np.ndarray]] = []
        missing_count = left_lead = 0
        for batch, cells, parents in self._scanner.batches(block, nodes, scales, None):
            missing = cells[:, :, MISSING_BIN]
            lefts = cells[:, :, low : last_bin + 1].sum(axis=2) + missing * missing_left
            gains = parents.checked_gains(
                lefts,
                np.arange(len(batch)),
                self._scanner.min_child_samples,
                np.full(len(batch), direction),
            )
            takes = np.flatnonzero(gains)
            takers += [(batch[own], float(gains[own]), lefts[:, own]) for own in takes.tolist()]
            missing_count += missing[2, takes].sum()
            left_lead += (2 * lefts[2, takes] - parents.totals[2, takes]).sum()
        if missing_count == 0:
            missing_left = bool(left_lead >= 0)
        stored_bin = last_bin if subset is None else SUBSET
        return {
            node: BestSplit(gain, feature, stored_bin, missing_left, left, subset)
            for node, gain, left in takers
        }


def _measure(block: Block, cells: np.ndarray, parents: Parents, least_rows: int) -> np.ndarray:
    """Each node's gain by each question, as (missing sides, nodes, cells). There is one side only
    if no value is missing. `cells` is (3, nodes, cells).

    In a deep level most cells are empty, and only repeat the gain of the cell before them. So it
    measures those that may differ, and spreads their gains.
    """
    node_count, width = cells.shape[1:]
    differs = cells[2] > 0
    is_level = block.is_categorical.repeat(block.bin_counts)
    if block.is_categorical.any():
        differs[:, 1:] |= differs[:, :-1] & is_level[1:]
    if block.directions is not None:
        differs[:, block.first_cells + 1] = True  # from where the constraint holds
    if parents.allowed is not None:
        differs &= parents.allowed.repeat(block.bin_counts, axis=1)
    differs[:, block.first_cells] = True
    places = np.flatnonzero(differs)
    # A run is the measured cells of one feature in one node.
    firsts = np.searchsorted(places, np.arange(node_count)[:, None] * width + block.first_cells)
    run_lengths = np.diff(firsts.ravel(), append=len(places))
    owners = np.arange(node_count).repeat(np.diff(firsts[:, 0], append=len(places)))

    own_sums = cells.reshape(3, -1).take(places, axis=1)
    missing = cells[:, :, block.first_cells]
    present = parents.totals[:, :, None] - missing
    if parents.allowed is not None:
        missing, present = missing * parents.allowed, present * parents.allowed
    missing, present, firsts = missing.reshape(3, -1), present.reshape(3, -1), firsts.ravel()
    # Each run's first cell cancels the run before it, so one running sum serves all.
    own_sums[:, 0] = 0
    own_sums[:, firsts[1:]] = -present[:, :-1]
    lefts = np.cumsum(own_sums, axis=1)
    if block.is_categorical.any():
        own_sums[:, firsts] = 0
        lefts = np.where(
            np.tile(block.is_categorical, node_count).repeat(run_lengths), own_sums, lefts
        )

    directions = None
    if block.directions is not None:
        directions = np.tile(block.directions, node_count).repeat(run_lengths)
        directions[firsts] = 0  # missing values against all the others says nothing of order
    gains = parents.checked_gains(lefts, owners, least_rows, directions)[None]
    if missing[2].any():
        asked = np.flatnonzero((missing[2] > 0).repeat(run_lengths))
        lefts = lefts.take(asked, axis=1) + missing.repeat(run_lengths * (missing[2] > 0), axis=1)
        gains = gains.repeat(2, axis=0)
        gains[1, asked] = parents.checked_gains(
            lefts, owners[asked], least_rows, None if directions is None else directions[asked]
        )
    spans = np.diff(places, append=differs.size)
    return gains.repeat(spans, axis=1).reshape(-1, node_count, width)


def left_to_right(nodes: list[Node]) -> list[Node]:
    """Sorts nodes of which none is below another."""
    return sorted(nodes, key=_turns)


def _turns(node: Node) -> tuple[int, ...]:
    return (*_turns(node.parent), node.side) if node.parent else ()
