"""Twin of predict.cu. Many rows walk many trees at once, one level at a time."""

import numpy as np

from gpuboost.backends.cpu.links import logistic, softmax
from gpuboost.backends.cpu.values import widen
from gpuboost.backends.protocol import Table
from gpuboost.layout import BYTE_VALUES, LEAF
from gpuboost.tree import Forest
from gpuboost.workers import Workers, slices

_WALKS = 2**15  # (row, tree) pairs under way at once
_CHUNK_CELLS = 2**16
_READ_CELLS = 2**22
_LEVELS_BETWEEN_CHECKS = 3


def predict(forest: Forest, table: Table, probabilities: bool, workers: Workers) -> np.ndarray:
    row_count, feature_count = table.shape
    walker = _Walker(forest, feature_count)
    outputs = forest.output_count
    result = np.empty((row_count, max(outputs, 2) if probabilities else outputs))
    chunk_rows = max(min(_CHUNK_CELLS // feature_count, _WALKS // outputs), 1)

    def predict_part(part: slice) -> None:
        cells, answers = table.read(part), result[part]
        for chunk in slices(len(cells), chunk_rows):
            scores = walker.scores(widen(cells[chunk]))
            if probabilities:
                scores = np.concatenate(logistic(scores)) if outputs == 1 else softmax(scores)
            answers[chunk] = scores.T

    # Reading a part costs a call for each column of a data frame.
    part_rows = max(chunk_rows, min(_READ_CELLS // feature_count, 2**13))
    workers.map(predict_part, slices(row_count, part_rows))
    return result


class _Subsets:
    """Tells whether a level is in a node's subset.

    A table of the levels' low bytes answers for most, and only its hits among high levels need a
    search. One flag for each level of each node would not fit in memory.
    """

    def __init__(self, forest: Forest) -> None:
        self.has_subset = forest.nodes["has_subset"].copy()
        self._missing_left = forest.nodes["missing_left"].copy()
        self._starts = (np.cumsum(self.has_subset) - 1) * BYTE_VALUES
        owners = np.arange(len(forest.nodes)).repeat(forest.nodes["subset_size"])
        levels = forest.subset_levels
        self._keys = np.append(owners << 32 | levels, np.iinfo(np.int64).max)
        self._flags = np.zeros(self._starts[-1] + BYTE_VALUES, bool)
        self._flags[self._starts[owners] + levels % BYTE_VALUES] = True
        self._has_high_level = np.zeros(len(forest.nodes), bool)
        self._has_high_level[owners[levels >= BYTE_VALUES]] = True

    def go_left(self, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
        is_missing = ~(values >= 0)  # NaN, or the -inf that stands for it
        levels = np.fmax(values, 0).astype(np.int64)
        found = self._flags.take(self._starts.take(nodes) + (levels & BYTE_VALUES - 1))
        unsure = np.flatnonzero(
            found & ((levels >= BYTE_VALUES) | self._has_high_level.take(nodes))
        )
        keys = nodes[unsure] << 32 | levels[unsure]
        found[unsure] = self._keys[np.searchsorted(self._keys, keys)] == keys
        return np.where(is_missing, self._missing_left.take(nodes), found)


class _Walker:
    """A step is `right - (value <= threshold)`, and only subsets are a case of their own.

    A row appears twice: as it is, where NaN goes right, and with -inf for NaN, which goes left.
    A leaf has a NaN threshold and is its own right child, so it leads to itself.
    """

    def __init__(self, forest: Forest, feature_count: int) -> None:
        nodes = forest.nodes
        self._is_split = nodes["feature"] != LEAF
        columns = forest.used_places + feature_count * nodes["missing_left"]
        self._columns = np.where(self._is_split, columns, 0).astype(np.intp)
        self._thresholds = np.where(self._is_split, nodes["threshold"], np.nan)
        self._rights = np.where(self._is_split, forest.left_children + 1, np.arange(len(nodes)))
        self._values = nodes["value"].copy()
        self._roots = forest.roots.reshape(-1, forest.output_count)
        self._initial_scores = forest.initial_scores
        self._subsets = _Subsets(forest) if nodes["has_subset"].any() else None

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """Returns (outputs, rows)."""
        doubled = np.concatenate([rows, np.fmax(rows, -np.inf)], axis=1)
        row_starts = np.arange(len(rows)) * doubled.shape[1]
        scores = np.repeat(self._initial_scores[:, None], len(rows), axis=1)
        for rounds in slices(len(self._roots), max(_WALKS // scores.size, 1)):
            roots = self._roots[rounds].ravel()
            leaves = self._walk(
                doubled.ravel(), np.repeat(roots, len(rows)), np.tile(row_starts, len(roots))
            )
            for values in self._values.take(leaves).reshape(-1, *scores.shape):
                scores += values
        return scores

    def _walk(self, cells: np.ndarray, nodes: np.ndarray, row_starts: np.ndarray) -> np.ndarray:
        leaves = np.empty_like(nodes)
        walks = np.arange(len(nodes))
        while len(walks):
            for _ in range(_LEVELS_BETWEEN_CHECKS):
                values = cells.take(self._columns.take(nodes) + row_starts)
                goes_left = values <= self._thresholds.take(nodes)
                if self._subsets:
                    asked = np.flatnonzero(self._subsets.has_subset.take(nodes))
                    goes_left[asked] = self._subsets.go_left(nodes.take(asked), values.take(asked))
                nodes = self._rights.take(nodes) - goes_left
            leaves[walks] = nodes
            going = np.flatnonzero(self._is_split.take(nodes))
            walks, nodes, row_starts = walks.take(going), nodes.take(going), row_starts.take(going)
        return leaves
