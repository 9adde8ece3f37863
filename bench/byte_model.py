"""The least bytes that boosting must move on a GPU, in sectors of 32, for the splits that it tried.

It takes the rows of the real nodes and the layout of the arrays, and nothing from the kernels. Work
lists, lookup tables and histogram flushes count for nothing here.
"""

from collections import Counter

import numpy as np

from bench.internals import Stored, Widths
from gpuboost.layout import LEAF, NONE, Candidate

SECTOR = 32
_INDEX, _REAL, _LIMB_PAIR, _DERIVATIVES, _PRIORITY, _ROW_START = 4, 8, 8, 16, 8, 8

STEPS = ("rows", "partition", "histogram", "search")
_KERNELS = {
    "partition": ("partition_rows",),
    "histogram": ("build_histograms", "add_entries"),
    "search": (
        *("clear_histograms", "find_splits", "find_subsets"),
        *("start_trees", "place_children", "plan_round", "finish_trees"),
    ),
}


def step_of(kernel: str) -> str:
    """Gradients, sampling, quantising and the update of the scores are all "rows"."""
    return next((step for step, kernels in _KERNELS.items() if kernel in kernels), "rows")


def gathered(items: np.ndarray, size: int) -> int:
    """The bytes of the sectors that hold some ascending items. Their size divides a sector."""
    if len(items) == 0:
        return 0
    return SECTOR * (1 + int(np.count_nonzero(np.diff(items // (SECTOR // size)))))


def _listed(count: int, size: int) -> int:
    return -(-count * size // SECTOR) * SECTOR


class ByteModel:
    """Pass it to `internals.watched_growth`, around a fit of leaf-wise trees on all columns."""

    def __init__(self) -> None:
        self.least: Counter[str] = Counter()
        """By step."""
        self.splits_tried = 0

    def open(self, stored: Stored) -> None:
        self._stored = stored
        self._tiles, self._rows, self._width = stored.shape
        self._features = stored.storage.features
        self._held = _LIMB_PAIR if stored.moves_gradients else _INDEX

    def add_root(self, rows: np.ndarray, widths: Widths) -> None:
        """One pass is enough where the tree has the last one's scale."""
        outputs, each_row = self._stored.output_count, 0.0
        inputs = [_REAL, _REAL]  # a score and a target
        if outputs > 1:  # the classes share a normaliser
            inputs.append(_DERIVATIVES)
            each_row += _REAL + _DERIVATIVES / outputs
        if self._stored.is_ranking:  # a row's place, its query, and its pull and mass out and in
            inputs = [_DERIVATIVES]
            each_row += _DERIVATIVES + 3 * _REAL + 2 * (_DERIVATIVES + _REAL)
        if len(rows) < self._rows:  # a priority is computed, written, ranked and compared
            each_row += inputs[0] + (sum(inputs[1:]) + 3 * _PRIORITY) / outputs
            self.least["rows"] += 2 * _listed(len(rows), _INDEX)
        read = sum(gathered(rows, size) for size in inputs)
        self.least["rows"] += round(self._rows * each_row) + read + self._with_limbs(rows, widths)
        self._add_histogram(rows, widths)
        self._add_search([rows], widths)

    def add_split(self, feature: int, left: np.ndarray, right: np.ndarray, widths: Widths) -> None:
        self.splits_tried += 1
        rows = np.sort(np.concatenate([left, right]))
        self.least["partition"] += 2 * _listed(len(rows), self._held)
        if self._features["column"][feature] == NONE:
            self.least["partition"] += self._lookups(rows)
        else:
            width = 1 if self._stored.column_copy else self._width
            self.least["partition"] += gathered(rows, width)
        self._add_histogram(min(left, right, key=len), widths)
        self._add_search([left, right], widths)

    def add_tree(self, nodes: np.ndarray, leaves: np.ndarray) -> None:
        """Each row finds its leaf, through whichever copy of the bins is cheaper."""
        columns = self._features["column"][nodes["feature"]]
        # The last column, which NONE reaches, stands for the entries.
        on_path = np.zeros((len(nodes), self._tiles * self._width + 1), bool)
        for node in np.flatnonzero(nodes["feature"] != LEAF):
            children = slice(nodes["left"][node], nodes["left"][node] + 2)
            on_path[children] = on_path[node]
            on_path[children, columns[node]] = True
        widths = (1, self._width) if self._stored.column_copy else (self._width,)
        self.least["rows"] += (
            2 * _REAL * self._rows
            + min(_walked(on_path[:, :-1], leaves, width) for width in widths)
            + self._lookups(np.flatnonzero(on_path[leaves, -1]))
        )

    def _with_limbs(self, rows: np.ndarray, widths: Widths) -> int:
        apart = widths.limbs - self._stored.moves_gradients
        return _listed(len(rows), self._held) + apart * gathered(rows, _LIMB_PAIR)

    def _add_histogram(self, rows: np.ndarray, widths: Widths) -> None:
        moved = self._with_limbs(rows, widths) + self._tiles * gathered(rows, self._width)
        if (starts := self._stored.row_starts) is not None:
            first, lengths = starts[rows], starts[rows + 1] - starts[rows]
            places = np.repeat(first - (lengths.cumsum() - lengths), lengths)
            moved += gathered(rows, _ROW_START) + gathered(places + np.arange(len(places)), _INDEX)
        self.least["histogram"] += moved

    def _add_search(self, nodes: list[np.ndarray], widths: Widths) -> None:
        """One histogram is cleared and read. Of two, the parent's is read, and written again as
        the larger one's."""
        sizes = sorted(map(len, nodes))
        moved = [sizes[0], sizes[0], *([sum(sizes), sizes[1]] if len(sizes) == 2 else [])]
        words = sum(_cell_words(size, widths) for size in moved)
        searched = sum(size >= 2 * self._stored.min_child_samples for size in sizes)
        results = len(self._features) * 2 * _REAL + 2 * Candidate.itemsize
        plane = _listed(self._stored.storage.cell_count, _REAL)
        self.least["search"] += words * plane + searched * results

    def _lookups(self, rows: np.ndarray) -> int:
        """To find one feature among the entries of each row."""
        if (starts := self._stored.row_starts) is None:
            return 0
        has_entries = starts[rows + 1] > starts[rows]
        return gathered(rows, _ROW_START) + gathered(starts[rows[has_entries]], _INDEX)


def _cell_words(rows: int, widths: Widths) -> int:
    """The words that hold a node's count and its sums, with no sum split between two."""
    count_bits = rows.bit_length()
    low_bits = count_bits + (widths.hessian_bits + count_bits if widths.hessian_bits else 0)
    return 1 + (low_bits + widths.gradient_bits + count_bits > 63) + (low_bits > 63)


def _walked(on_path: np.ndarray, leaves: np.ndarray, width: int) -> int:
    """`on_path` is (nodes, columns), and the bins are in tiles of `width` columns."""
    tiles = np.packbits(on_path.reshape(len(on_path), -1, width).any(axis=2), axis=1)
    sectors = np.bitwise_or.reduceat(tiles[leaves], np.arange(0, len(leaves), SECTOR // width))
    return SECTOR * int(np.unpackbits(sectors).sum())
