"""Twin of split.cu, over many cells of several nodes at once."""

from functools import partial

import numpy as np

from gpuboost.backends.cpu.scan import Scanner, Searched
from gpuboost.backends.cpu.search import BestSplit, Block, Parents
from gpuboost.backends.cpu.subsets import find_subsets


class SplitFinder:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner, self._min_child_samples = scanner, scanner.min_child_samples

    def find_splits(self, searched: Searched) -> dict[int, BestSplit]:
        """Nodes without a split are left out."""
        best: dict[int, BestSplit] = {}
        for found in self._scanner.map_blocks(partial(self._search, searched)):
            for node, split in found:
                rival = best.setdefault(node, split)
                if (split.gain, rival.feature) > (rival.gain, split.feature):
                    best[node] = split
        return best

    def _search(self, searched: Searched, block: Block) -> list[tuple[int, BestSplit]]:
        least = self._min_child_samples
        found: list[tuple[int, BestSplit | None]] = []
        for batch, cells, parents in self._scanner.batches(block, searched):
            if block.is_categorical.any():
                found += zip(batch, find_subsets(block, cells, parents, least), strict=True)
            if not block.is_categorical.all():
                found += zip(batch, self._thresholds(block, cells, parents), strict=True)
        return [(node, split) for node, split in found if split]

    def _thresholds(
        self, block: Block, cells: np.ndarray, parents: Parents
    ) -> list[BestSplit | None]:
        """`cells` is (3, nodes, cells), and is overwritten."""
        missing_cells, totals = block.first_cells, parents.totals
        missing = cells[:, :, missing_cells]
        is_threshold = cells[2] > 0  # an empty bin would only repeat the split before it
        is_threshold[:, missing_cells] = False
        if block.is_categorical.any():
            is_threshold &= ~block.is_categorical.repeat(block.bin_counts)
        if parents.allowed is not None:
            is_threshold &= parents.allowed.repeat(block.bin_counts, axis=1)
        # Each feature's first cell cancels the feature before it, so one running sum serves all.
        cells[:, :, 0] = 0
        cells[:, :, missing_cells[1:]] = missing[:, :, :-1] - totals[:, :, None]
        lefts = np.cumsum(cells, axis=2, out=cells)

        directions = None
        if block.directions is not None:
            # Missing values against all the others says nothing of order.
            is_ordered = lefts[2] + missing[2].repeat(block.bin_counts, axis=1) < totals[2, :, None]
            directions = block.directions.repeat(block.bin_counts) * is_ordered
        gains = self._gains(lefts, is_threshold, parents, directions)
        goes_left = np.zeros(gains.shape, bool)
        if missing[2].any():
            missing_by_cell = np.repeat(missing, block.bin_counts, axis=2)
            is_threshold &= missing_by_cell[2] > 0
            other_gains = self._gains(lefts + missing_by_cell, is_threshold, parents, directions)
            goes_left = other_gains > gains
            gains = np.maximum(gains, other_gains)

        found: list[BestSplit | None] = []
        best_cells = gains.argmax(axis=1)
        features = block.feature_of(best_cells).tolist()
        for node, (cell, feature) in enumerate(zip(best_cells.tolist(), features, strict=True)):
            gain = float(gains[node, cell])
            if not gain > 0.0:
                found.append(None)
                continue
            last_left_bin = cell - int(missing_cells[feature])
            missing_left, own_missing = bool(goes_left[node, cell]), missing[:, node, feature]
            left = lefts[:, node, cell] + own_missing * missing_left
            right_count = totals[2, node] - left[2]
            if own_missing[2] == 0:
                missing_left = bool(left[2] >= right_count)
            elif not missing_left and right_count == own_missing[2]:
                last_left_bin = int(block.bin_counts[feature]) - 1
            feature += block.features.start
            found.append(BestSplit(gain, feature, last_left_bin, missing_left, left))
        return found

    def _gains(
        self,
        lefts: np.ndarray,
        is_threshold: np.ndarray,
        parents: Parents,
        directions: np.ndarray | None,
    ) -> np.ndarray:
        """The gain of each cell as the last on the left, or 0 where that is no split."""
        least, counts = self._min_child_samples, parents.totals[2]
        allowed = is_threshold & (lefts[2] >= least) & (lefts[2] <= counts[:, None] - least)
        chosen = np.flatnonzero(allowed)
        owners = np.arange(len(counts)).repeat(np.count_nonzero(allowed, axis=1))
        left = lefts[:2].reshape(2, -1).take(chosen, axis=1)
        gains = np.zeros(allowed.shape)
        own_directions = None if directions is None else directions.take(chosen)
        gains.ravel()[chosen] = parents.gains(left, owners, own_directions)
        return gains
