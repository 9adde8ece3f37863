"""Twin of symmetric.cu, which describes a question. It works on several nodes at once."""

from functools import partial
from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.scan import Scanner, Searched
from gpuboost.backends.cpu.search import BestSplit, Block, Parents, subset_of
from gpuboost.layout import MISSING_BIN, SUBSET


class _Question(NamedTuple):
    gain: float
    feature: int
    bin: int
    missing_left: bool
    takers: dict[int, float]
    """The nodes that gain by it from left to right, and how much."""


class LevelFinder:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner

    def find_splits(self, searched: Searched) -> dict[int, BestSplit]:
        """Takes one tree's open nodes from left to right, and leaves out those that skip."""
        found = self._scanner.map_blocks(partial(self._search, searched))
        question = max(found, key=lambda own: own.gain)
        return self._split(searched, question) if question.takers else {}

    def _search(self, searched: Searched, block: Block) -> _Question:
        gains: dict[int, np.ndarray] = {}
        for batch, cells, parents in self._scanner.batches(block, searched):
            measured = _measure(block, cells, parents, self._scanner.min_child_samples)
            gains.update(zip(batch, measured.transpose(1, 0, 2), strict=True))
        sums = np.zeros((max(map(len, gains.values()), default=1), block.width))
        for own in gains.values():  # np.sum promises no order
            sums += own
        cell = int(sums.max(axis=0).argmax())
        missing_left, feature = bool(sums[-1, cell] > sums[0, cell]), int(block.feature_of(cell))
        side = -1 if missing_left else 0
        return _Question(
            gain=float(sums[side, cell]),
            feature=block.features.start + feature,
            bin=cell - int(block.first_cells[feature]),
            missing_left=missing_left,
            takers={node: gain for node, own in gains.items() if (gain := own.item(side, cell))},
        )

    def _split(self, searched: Searched, question: _Question) -> dict[int, BestSplit]:
        _, feature, high, missing_left, takers = question
        block = self._scanner.block(feature, feature + 1)
        low, subset = 1, None
        if block.is_categorical[0]:
            low, subset = max(high, 1), subset_of(np.array([high]))
        elif high == MISSING_BIN:
            # A threshold cannot lie below every value, so the two sides change places.
            high, missing_left = block.width - 1, False

        cells, totals = searched.read_cells(block, list(takers))
        missing = cells[:, :, MISSING_BIN]
        lefts = cells[:, :, low : high + 1].sum(axis=2) + missing * missing_left
        if not missing[2].any():
            missing_left = bool(2 * lefts[2].sum() >= totals[2].sum())
        stored_bin = high if subset is None else SUBSET
        return {
            node: BestSplit(gain, feature, stored_bin, missing_left, left, subset)
            for (node, gain), left in zip(takers.items(), lefts.T, strict=True)
        }


def _measure(block: Block, cells: np.ndarray, parents: Parents, least_rows: int) -> np.ndarray:
    """Each node's gain by each question, as (missing sides, nodes, cells). There is one side only
    if no value is missing. `cells` is (3, nodes, cells).

    In a deep level most cells are empty, and only repeat the gain of the cell before them. So it
    measures those that may differ, and spreads their gains.
    """
    node_count, width = cells.shape[1:]
    differs = cells[2] > 0
    if block.is_categorical.any():  # a level's rows do not carry over to the next
        differs[:, 1:] |= differs[:, :-1] & block.is_categorical.repeat(block.bin_counts)[1:]
    if block.directions is not None:
        differs[:, block.first_cells + 1] = True  # from where the constraint holds
    if parents.allowed is not None:
        differs &= parents.allowed.repeat(block.bin_counts, axis=1)
    differs[:, block.first_cells] = True
    places = np.flatnonzero(differs)
    # A run is the measured cells of one feature in one node.
    firsts = np.searchsorted(places, np.arange(node_count)[:, None] * width + block.first_cells)
    owners = np.arange(node_count).repeat(_lengths(firsts[:, 0], len(places)))
    firsts = firsts.ravel()
    run_lengths = _lengths(firsts, len(places))

    sums = cells.reshape(3, -1).take(places, axis=1)
    missing, totals = sums[:, firsts], parents.totals.repeat(len(block.bin_counts), axis=1)
    present = totals - missing
    if parents.allowed is not None:
        missing, present = missing * parents.allowed.ravel(), present * parents.allowed.ravel()
    # Each run's first cell cancels the run before it, so one running sum serves all.
    sums[:, 0], sums[:, firsts[1:]] = 0, -present[:, :-1]
    lefts = np.cumsum(sums, axis=1)
    if block.is_categorical.any():
        sums[:, firsts] = 0
        lefts = np.where(np.tile(block.is_categorical, node_count).repeat(run_lengths), sums, lefts)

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
    return gains.repeat(_lengths(places, differs.size), axis=1).reshape(-1, node_count, width)


def _lengths(firsts: np.ndarray, end: int) -> np.ndarray:
    return np.asarray(np.concatenate([firsts[1:], [end]]) - firsts)
