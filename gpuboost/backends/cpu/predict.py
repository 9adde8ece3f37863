"""Twin of predict.cu. Many rows go through many trees at once, one level at a time."""

from collections.abc import Callable, Iterator

import numpy as np

from gpuboost.backends.cpu.links import apply_link
from gpuboost.backends.cpu.values import widen
from gpuboost.backends.memory import to_host
from gpuboost.backends.protocol import Table, answer_width
from gpuboost.layout import BYTE_VALUES, LEAF, Link
from gpuboost.lookup import LeafTables
from gpuboost.tree import Forest
from gpuboost.workers import Workers, slices

_WALKS = 2**15  # (row, tree) pairs under way at once
_CHUNK_CELLS = 2**16
_READ_CELLS = 2**22
_LEVELS_BETWEEN_CHECKS = 3
_TABLE_WALKS = 2**12


def predict(
    forest: Forest, table: Table, link: Link, start: np.ndarray | None, workers: Workers
) -> np.ndarray:
    outputs, values = forest.output_count, forest.nodes["value"].copy()
    result = np.empty((table.shape[0], answer_width(link, outputs)))
    starts = np.broadcast_to(
        forest.initial_scores if start is None else start, (len(result), outputs)
    )

    def add_up(rows: slice, leaves_by_rounds: Iterator[np.ndarray]) -> None:
        scores = starts[rows].T.copy()
        for leaves in leaves_by_rounds:
            for own in values.take(leaves).reshape(-1, *scores.shape):
                scores += own
        result[rows] = apply_link(link, scores).T

    _visit_chunks(forest, table, add_up, workers)
    return result


def predict_leaves(forest: Forest, table: Table, workers: Workers) -> np.ndarray:
    roots = forest.roots
    result = np.empty((table.shape[0], len(roots)), np.int32)

    def store(rows: slice, leaves_by_rounds: Iterator[np.ndarray]) -> None:
        result[rows] = np.concatenate(list(leaves_by_rounds)).T - roots

    _visit_chunks(forest, table, store, workers)
    return result


def _visit_chunks(
    forest: Forest,
    table: Table,
    visit: Callable[[slice, Iterator[np.ndarray]], None],
    workers: Workers,
) -> None:
    row_count, feature_count = table.shape
    # A walk's set-up grows with the nodes. A small forest and a few rows never repay the tables.
    work = row_count * len(forest.tree_sizes) + len(forest.nodes)
    tables = forest.leaf_tables if work >= _TABLE_WALKS else None
    finder = _Lookup(forest, tables, feature_count) if tables else _Walker(forest, feature_count)
    chunk_rows = max(min(_CHUNK_CELLS // feature_count, _WALKS // forest.output_count), 1)

    def visit_part(part: slice) -> None:
        cells = to_host(table.read(part))
        for chunk in slices(len(cells), chunk_rows):
            rows = slice(part.start + chunk.start, part.start + chunk.stop)
            visit(rows, finder.leaves(widen(cells[chunk])))

    # Reading a part costs a call for each column of a data frame.
    part_rows = max(chunk_rows, min(_READ_CELLS // feature_count, 2**13))
    workers.map(visit_part, slices(row_count, part_rows))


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


def _doubled(rows: np.ndarray) -> np.ndarray:
    """Each row twice: as it is, where NaN goes right, and with -inf for NaN, which goes left."""
    return np.concatenate([rows, np.fmax(rows, -np.inf)], axis=1)


def _comparisons(
    forest: Forest, chosen: np.ndarray | slice, feature_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The chosen nodes' columns in a doubled row, and their thresholds. A leaf's is NaN."""
    features, missing_left, thresholds = (
        forest.nodes[name][chosen] for name in ("feature", "missing_left", "threshold")
    )
    columns = np.searchsorted(forest.used_features, features) + feature_count * missing_left
    return columns, np.where(features != LEAF, thresholds, np.nan)


def _tree_batches(forest: Forest, row_count: int) -> list[slice]:
    """Of whole rounds."""
    outputs = forest.output_count
    return slices(len(forest.tree_sizes), max(_WALKS // (outputs * row_count), 1) * outputs)


class _Lookup:
    """Asks every row all of a tree's questions, so that it compares whole columns."""

    def __init__(self, forest: Forest, tables: LeafTables, feature_count: int) -> None:
        self._forest, self._tables = forest, tables
        self._columns, self._thresholds = _comparisons(forest, tables.questions, feature_count)
        has_subset = forest.nodes["has_subset"][tables.questions].any()
        self._subsets = _Subsets(forest) if has_subset else None

    def leaves(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """As `_Walker.leaves`."""
        tables, columns = self._tables, np.ascontiguousarray(_doubled(rows).T)
        for trees in _tree_batches(self._forest, len(rows)):
            answers = np.zeros((trees.stop - trees.start, len(rows)), np.uint16)
            for bit in reversed(range(tables.question_counts[trees].max())):
                values = columns.take(self._columns[trees, bit], axis=0)
                goes_left = values <= self._thresholds[trees, bit, None]
                if self._subsets:
                    nodes = tables.questions[trees, bit]
                    asked = np.flatnonzero(self._subsets.has_subset.take(nodes))
                    goes_left[asked] = self._subsets.go_left(
                        nodes[asked].repeat(len(rows)), values[asked].ravel()
                    ).reshape(-1, len(rows))
                answers += answers
                answers += goes_left
            yield tables.leaves.take(answers + tables.starts[trees, None])


class _Walker:
    """A step is `right - (value <= threshold)`, and only subsets are a case of their own.

    A leaf is its own right child, so it leads to itself.
    """

    def __init__(self, forest: Forest, feature_count: int) -> None:
        nodes = forest.nodes
        self._forest, self._roots = forest, forest.roots
        self._is_split = nodes["feature"] != LEAF
        self._columns, self._thresholds = _comparisons(forest, slice(None), feature_count)
        self._rights = np.where(self._is_split, forest.left_children + 1, np.arange(len(nodes)))
        self._subsets = _Subsets(forest) if nodes["has_subset"].any() else None

    def leaves(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """For a few rounds at a time, the nodes reached, as (trees, rows)."""
        doubled = _doubled(rows)
        row_starts = np.arange(len(rows)) * doubled.shape[1]
        for trees in _tree_batches(self._forest, len(rows)):
            roots = self._roots[trees]
            leaves = self._walk(
                doubled.ravel(), np.repeat(roots, len(rows)), np.tile(row_starts, len(roots))
            )
            yield leaves.reshape(len(roots), len(rows))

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
