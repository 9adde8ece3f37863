"""Twin of predict.cu. Many rows walk many trees at once, one level at a time."""

import numpy as np

from gpuboost.backends.cpu.links import logistic, softmax
from gpuboost.backends.cpu.values import widen
from gpuboost.layout import LEAF
from gpuboost.tree import Forest
from gpuboost.workers import Workers, slices

_WALKS = 2**15  # (row, tree) pairs under way at once
_CHUNK_CELLS = 2**16
_LEVELS_BETWEEN_CHECKS = 3


def predict(forest: Forest, X: np.ndarray, probabilities: bool, workers: Workers) -> np.ndarray:
    walker = _Walker(forest, X.shape[1])
    outputs = forest.output_count
    result = np.empty((len(X), max(outputs, 2) if probabilities else outputs))

    def predict_chunk(part: slice) -> None:
        scores = walker.scores(widen(X[part]))
        if probabilities:
            scores = np.concatenate(logistic(scores)) if outputs == 1 else softmax(scores)
        result[part] = scores.T

    chunk_rows = max(min(_CHUNK_CELLS // X.shape[1], _WALKS // outputs), 1)
    workers.map(predict_chunk, slices(len(X), chunk_rows))
    return result


class _Walker:
    """A step is `right - (value <= threshold)`, with no other case.

    A row appears twice: as it is, where NaN goes right, and with -inf for NaN, which goes left.
    A leaf has a NaN threshold and is its own right child, so it leads to itself.
    """

    def __init__(self, forest: Forest, feature_count: int) -> None:
        nodes = forest.nodes
        self._is_split = nodes["feature"] != LEAF
        columns = nodes["feature"] + feature_count * nodes["missing_left"]
        self._columns = np.where(self._is_split, columns, 0).astype(np.intp)
        self._thresholds = np.where(self._is_split, nodes["threshold"], np.nan)
        self._rights = np.where(self._is_split, forest.left_children + 1, np.arange(len(nodes)))
        self._values = nodes["value"].copy()
        self._roots = forest.roots.reshape(-1, forest.output_count)
        self._initial_scores = forest.initial_scores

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
                nodes = self._rights.take(nodes) - (values <= self._thresholds.take(nodes))
            leaves[walks] = nodes
            going = np.flatnonzero(self._is_split.take(nodes))
            walks, nodes, row_starts = walks.take(going), nodes.take(going), row_starts.take(going)
        return leaves
