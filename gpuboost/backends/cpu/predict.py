"""Twin of predict.cu. Many rows go through many trees at once, one level at a time.

With the `jit` extra, predict_loops.py does the same for each part of the rows.
"""

from collections.abc import Callable, Iterator

import numpy as np

from gpuboost.backends.cpu import jit, predict_loops
from gpuboost.backends.cpu.links import FORMULAS, apply_link
from gpuboost.backends.cpu.values import widen
from gpuboost.backends.memory import to_host
from gpuboost.backends.protocol import Table, answer_width
from gpuboost.caches import kept_with
from gpuboost.layout import BYTE_VALUES, LEAF, Link
from gpuboost.lookup import LeafTables
from gpuboost.tree import Forest
from gpuboost.workers import Workers, slices

_WALKS = 2**15  # (row, tree) pairs under way at once
_CHUNK_CELLS = 2**16
_READ_CELLS = 2**22
_LEVELS_BETWEEN_CHECKS = 3
_TABLE_WALKS = 2**12
_TABLE_ROWS = 8  # with fewer, a compiled walk is quicker than comparing columns
_PART_ROWS = 2**13
_PART_WALKS = 2**19  # a compiled part with so many is worth a thread
_NO_SCORES, _NO_LEAVES = np.empty((0, 0)), np.empty((0, 0), np.int32)


def predict(
    forest: Forest, table: Table, link: Link, start: np.ndarray | None, workers: Workers
) -> np.ndarray:
    outputs = forest.output_count
    result = np.empty((table.shape[0], answer_width(link, outputs)))

    def starting_scores(rows: slice) -> np.ndarray:
        scores = np.empty((outputs, rows.stop - rows.start))
        scores.T[...] = forest.initial_scores if start is None else start[rows]
        return scores

    def add_up_compiled(rows: slice) -> None:
        scores = starting_scores(rows)
        _visit_compiled(forest, table, rows, scores, _NO_LEAVES)
        link_loop = jit.compiled(predict_loops.apply_link, *FORMULAS)
        link_loop(int(link), scores, result[rows])

    def add_up(rows: slice, leaves_by_rounds: Iterator[np.ndarray]) -> None:
        scores = starting_scores(rows)
        for leaves in leaves_by_rounds:
            for own in values.take(leaves).reshape(-1, *scores.shape):
                scores += own
        result[rows] = apply_link(link, scores).T

    if jit.is_enabled():
        workers.map(add_up_compiled, _compiled_parts(forest, table, workers))
    else:
        values = kept_with(forest, "values", lambda: forest.nodes["value"].copy())
        _visit_chunks(forest, table, add_up, workers)
    return result


def predict_leaves(forest: Forest, table: Table, workers: Workers) -> np.ndarray:
    roots = forest.roots
    result = np.empty((table.shape[0], len(roots)), np.int32)

    def store_compiled(rows: slice) -> None:
        _visit_compiled(forest, table, rows, _NO_SCORES, result[rows])

    def store(rows: slice, leaves_by_rounds: Iterator[np.ndarray]) -> None:
        result[rows] = np.concatenate(list(leaves_by_rounds)).T - roots

    if jit.is_enabled():
        workers.map(store_compiled, _compiled_parts(forest, table, workers))
    else:
        _visit_chunks(forest, table, store, workers)
    return result


def _repays_tables(forest: Forest, row_count: int) -> bool:
    """A walk's set-up grows with the nodes. A small forest and a few rows repay no tables."""
    return row_count * len(forest.tree_sizes) + len(forest.nodes) >= _TABLE_WALKS


def _compiled_parts(forest: Forest, table: Table, workers: Workers) -> list[slice]:
    """Long, since reading one costs a call for each column of a data frame, yet one for each thread
    where the trees are many."""
    row_count, feature_count = table.shape
    if row_count == 1:
        return [slice(0, 1)]
    part_rows = min(_READ_CELLS // (feature_count + forest.output_count), _PART_ROWS)
    worthwhile_rows = _PART_WALKS // len(forest.tree_sizes)
    if row_count > worthwhile_rows:
        part_rows = min(part_rows, max(worthwhile_rows, -(-row_count // workers.count)))
    return slices(row_count, max(part_rows, 1))


def _visit_compiled(
    forest: Forest, table: Table, rows: slice, scores: np.ndarray, leaves: np.ndarray
) -> None:
    packed = kept_with(forest, "packed", lambda: predict_loops.pack_forest(forest))
    row_count, tables = rows.stop - rows.start, predict_loops.NO_TABLES
    if row_count >= _TABLE_ROWS and _repays_tables(forest, table.shape[0]):
        tables = kept_with(forest, "packed tables", lambda: predict_loops.pack_tables(forest))
    # Always a copy, so that one compiled loop serves every dtype, layout and read-only array.
    cells = to_host(table.read(rows)).astype(np.float64, "F" if table.by_column else "C")
    jit.compiled(predict_loops.visit_trees)(
        cells.ravel("K"), row_count, table.by_column, scores, leaves, *packed, *tables
    )


def _visit_chunks(
    forest: Forest,
    table: Table,
    visit: Callable[[slice, Iterator[np.ndarray]], None],
    workers: Workers,
) -> None:
    row_count, feature_count = table.shape
    tables = forest.leaf_tables if _repays_tables(forest, row_count) else None
    finder: _Lookup | _Walker
    if tables:
        finder = kept_with(forest, "lookup", lambda: _Lookup(forest, tables, feature_count))
    else:
        finder = kept_with(forest, "walker", lambda: _Walker(forest, feature_count))
    chunk_rows = max(min(_CHUNK_CELLS // feature_count, _WALKS // forest.output_count), 1)

    def visit_part(part: slice) -> None:
        cells = to_host(table.read(part))
        for chunk in slices(len(cells), chunk_rows):
            rows = slice(part.start + chunk.start, part.start + chunk.stop)
            visit(rows, finder.leaves(widen(cells[chunk])))

    # Reading a part costs a call for each column of a data frame.
    part_rows = max(chunk_rows, min(_READ_CELLS // feature_count, _PART_ROWS))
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


def _tree_batches(tree_count: int, outputs: int, row_count: int) -> list[slice]:
    """Of whole rounds."""
    return slices(tree_count, max(_WALKS // (outputs * row_count), 1) * outputs)


class _Lookup:
    """Asks every row all of a tree's questions, so that it compares whole columns."""

    def __init__(self, forest: Forest, tables: LeafTables, feature_count: int) -> None:
        self._outputs, self._tables = forest.output_count, tables
        self._columns, self._thresholds = _comparisons(forest, tables.questions, feature_count)
        has_subset = forest.nodes["has_subset"][tables.questions].any()
        self._subsets = _Subsets(forest) if has_subset else None

    def leaves(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """As `_Walker.leaves`."""
        tables, columns = self._tables, np.ascontiguousarray(_doubled(rows).T)
        for trees in _tree_batches(len(tables.questions), self._outputs, len(rows)):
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
        self._outputs, self._roots = forest.output_count, forest.roots
        self._is_split = nodes["feature"] != LEAF
        self._columns, self._thresholds = _comparisons(forest, slice(None), feature_count)
        self._rights = np.where(self._is_split, forest.left_children + 1, np.arange(len(nodes)))
        self._subsets = _Subsets(forest) if nodes["has_subset"].any() else None

    def leaves(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """For a few rounds at a time, the nodes reached, as (trees, rows)."""
        doubled = _doubled(rows)
        row_starts = np.arange(len(rows)) * doubled.shape[1]
        for trees in _tree_batches(len(self._roots), self._outputs, len(rows)):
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
