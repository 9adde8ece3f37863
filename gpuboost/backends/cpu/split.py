"""Twin of split.cu, over many cells of several nodes at once."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from gpuboost.backends.cpu.newton import leaf_score
from gpuboost.backends.cpu.search import BestSplit, Block, split_gains
from gpuboost.backends.cpu.subsets import find_subsets
from gpuboost.layout import BYTE_VALUES
from gpuboost.workers import Workers, slices

_CALL_CELLS = 2**15
_THREADED_BLOCKS = 8


class SplitFinder:
    def __init__(self, features: np.ndarray, min_child_samples: int, workers: Workers) -> None:
        self._min_child_samples, self._workers = min_child_samples, workers
        # The search for thresholds would only waste time on a feature with very many levels.
        is_wide = features["bin_count"] > 16 * BYTE_VALUES
        is_cut = (np.diff(features["first_cell"] // _CALL_CELLS) > 0) | is_wide[1:] | is_wide[:-1]
        bounds = [0, *(np.flatnonzero(is_cut) + 1).tolist(), len(features)]
        self._blocks = [Block(features[start:stop], start) for start, stop in pairwise(bounds)]

    def find_splits(
        self, histograms: Sequence[np.ndarray], totals: Sequence[np.ndarray], scales: np.ndarray
    ) -> list[BestSplit | None]:
        """The nodes are of one tree."""

        def search(block: Block) -> list[tuple[int, BestSplit | None]]:
            least = self._min_child_samples
            hopeful = [n for n, own in enumerate(histograms) if block.may_split(own, least)]
            found: list[tuple[int, BestSplit | None]] = []
            width = block.cells.stop - block.cells.start
            for part in slices(len(hopeful), max(_CALL_CELLS // width, 1)):
                nodes = hopeful[part]
                cells = np.stack([histograms[node][:, block.cells] for node in nodes], axis=1)
                sums = np.array([totals[node] for node in nodes]).T
                block.complete(cells, sums)
                if block.is_categorical.any():
                    found += zip(
                        nodes, find_subsets(block, cells, sums, scales, least), strict=True
                    )
                if not block.is_categorical.all():
                    found += zip(nodes, self._thresholds(block, cells, sums, scales), strict=True)
            return found

        threaded = len(self._blocks) >= _THREADED_BLOCKS
        best: list[BestSplit | None] = [None] * len(histograms)
        for found in (self._workers.map if threaded else map)(search, self._blocks):
            for node, split in found:
                rival = best[node]
                if split and (
                    not rival or (split.gain, rival.feature) > (rival.gain, split.feature)
                ):
                    best[node] = split
        return best

    def _thresholds(
        self, block: Block, cells: np.ndarray, totals: np.ndarray, scales: np.ndarray
    ) -> list[BestSplit | None]:
        """`cells` is (3, nodes, cells), and is overwritten."""
        missing_cells = block.first_cells
        missing = cells[:, :, missing_cells]
        is_threshold = cells[2] > 0  # an empty bin would only repeat the split before it
        is_threshold[:, missing_cells] = False
        if block.is_categorical.any():
            is_threshold &= ~block.is_categorical.repeat(block.bin_counts)
        # Each feature's first cell cancels the feature before it, so one running sum serves all.
        cells[:, :, 0] = 0
        cells[:, :, missing_cells[1:]] = missing[:, :, :-1] - totals[:, :, None]
        lefts = np.cumsum(cells, axis=2, out=cells)

        gains = self._gains(lefts, is_threshold, totals, scales)
        goes_left = np.zeros(gains.shape, bool)
        if missing[2].any():
            missing_by_cell = np.repeat(missing, block.bin_counts, axis=2)
            is_threshold &= missing_by_cell[2] > 0
            other_gains = self._gains(lefts + missing_by_cell, is_threshold, totals, scales)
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
            feature += block.first_feature
            found.append(BestSplit(gain, feature, last_left_bin, missing_left, left))
        return found

    def _gains(
        self, lefts: np.ndarray, is_threshold: np.ndarray, totals: np.ndarray, scales: np.ndarray
    ) -> np.ndarray:
        """The gain of each cell as the last on the left, or 0 where that is no split."""
        least = self._min_child_samples
        allowed = is_threshold & (lefts[2] >= least) & (lefts[2] <= totals[2, :, None] - least)
        chosen, per_node = np.flatnonzero(allowed), np.count_nonzero(allowed, axis=1)
        left = lefts[:2].reshape(2, -1).take(chosen, axis=1)
        right = np.repeat(totals[:2], per_node, axis=1) - left
        parent_scores = np.repeat(leaf_score(totals, scales), per_node)
        gains = np.zeros(allowed.shape)
        gains.ravel()[chosen] = split_gains(left, right, parent_scores, scales)
        return gains
