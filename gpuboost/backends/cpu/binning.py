"""Twin of binning.cu. All the columns of bytes make one tile."""

from collections.abc import Callable, Iterator
from itertools import product

import numpy as np

from gpuboost.backends.cpu import binning_loops, jit
from gpuboost.backends.cpu.values import widen
from gpuboost.backends.memory import to_host
from gpuboost.backends.protocol import Table
from gpuboost.edges import Edges
from gpuboost.layout import MISSING_BIN
from gpuboost.workers import Workers, slices

_GROUP_FEATURES = 16  # read together, since they share a cache line
_PART_ROWS = 2**15
_GRID_STEPS = 2**14
_BLOCK_FEATURES = 64  # of a row-major table, for the compiled loops
_BLOCK_CELLS = 2**16
_THREAD_CELLS = 2**17  # fewer are done before a thread has started

# The seconds that the compiled loops save.
_SAVED_BY_CELL = 3e-9
_SAVED_BY_SEARCH = 2e-8
_SAVED_BY_BISECTION = 2e-4


def find_distinct(table: Table, limit: int, workers: Workers) -> list[np.ndarray | None]:
    found: list[set[float]] = [set() for _ in range(table.shape[1])]

    def collect(feature: int, _: slice, values: np.ndarray) -> None:
        if len(found[feature]) <= limit:
            values = _ascending(values)
            firsts = np.concatenate([values[:1], values[1:][values[1:] != values[:-1]]])
            found[feature].update(widen(firsts[: limit + 1]).tolist())

    def collect_compiled(part: slice, features: slice, group: Table) -> None:
        rooms = np.array([limit + 1 if len(own) <= limit else 0 for own in found[features]])
        sets = np.full((len(rooms), binning_loops.SET_SLOTS), binning_loops.EMPTY_SLOT)
        for rows, block in _flat_blocks(group, part):
            jit.compiled(binning_loops.collect_distinct)(
                *block, rows.stop - rows.start, sets, rooms
            )
        for own, slots in zip(found[features], sets.view(np.float64), strict=True):
            own.update(slots[slots == slots].tolist())

    if jit.pays(_SAVED_BY_CELL * table.shape[0] * table.shape[1]):
        _visit_groups(table, 4 * _PART_ROWS, _block_features(table), collect_compiled, workers)
    else:
        _visit_columns(table, _PART_ROWS, collect, workers)
    return [np.array(sorted(own)) if len(own) <= limit else None for own in found]


def find_gaps(table: Table, max_bin: int, workers: Workers) -> list[np.ndarray]:
    found = {}

    def cut(feature: int, _: slice, values: np.ndarray) -> None:
        found[feature] = find_sorted_gaps(widen(_ascending(values)), 0, max_bin)

    _visit_columns(table, table.shape[0], cut, workers)
    return [found[feature] for feature in range(table.shape[1])]


def find_sorted_gaps(stored: np.ndarray, implicit_zeros: int, max_bin: int) -> np.ndarray:
    if jit.pays(_SAVED_BY_BISECTION):
        formulas = binning_loops.count_below, binning_loops.cut_at_steps
        loop, gaps = (
            jit.compiled(binning_loops.find_sorted_gaps, *formulas),
            np.empty((max_bin - 1, 2)),
        )
        return gaps[: loop(stored, implicit_zeros, gaps)].copy()
    negatives, positives = np.split(stored, [np.searchsorted(stored, 0.0)])
    positives = positives[np.searchsorted(positives, 0.0, "right") :]
    zeros = len(stored) + implicit_zeros - len(negatives) - len(positives)

    def values_at(step: int) -> np.ndarray:
        """Zeros beyond one step change no cut, so sparse columns need not spell them out."""
        if zeros <= step and not implicit_zeros:
            return stored
        return np.concatenate([negatives, np.zeros(min(zeros, step)), positives])

    # With few distinct values, the bisection would end at one bin for each.
    values = values_at(1)
    cuts = np.flatnonzero(values[1:] != values[:-1]) + 1
    if len(cuts) >= max_bin:
        too_fine, step = 0, len(stored) + implicit_zeros
        while step - too_fine > 1:
            middle = (too_fine + step) // 2
            if len(_cuts(values_at(middle), middle)) < max_bin:
                step = middle
            else:
                too_fine = middle
        values = values_at(step)
        cuts = _cuts(values, step)
    return np.stack([values[cuts - 1], values[cuts]], axis=1)


def _ascending(values: np.ndarray) -> np.ndarray:
    """Without NaN. NumPy sorts these two dtypes with vector instructions."""
    values = values.astype(np.float32 if values.dtype == np.float32 else np.float64)
    values.sort()
    return values[: np.searchsorted(values, values.dtype.type(np.nan))]


def _cuts(values: np.ndarray, step: int) -> np.ndarray:
    """The run of equal values under every step-th row ends a bin. A run of `step` rows starts one
    too, so a heavy value has one bin to itself however many steps it spans."""
    probed = values[step - 1 :: step]
    begins, ends = np.searchsorted(values, probed), np.searchsorted(values, probed, "right")
    cuts = np.sort(np.concatenate([[0], ends, begins[ends - begins >= step]]))
    return cuts[1:][(cuts[1:] != cuts[:-1]) & (cuts[1:] < len(values))]


def bin_features(table: Table, edges: Edges, column_count: int, workers: Workers) -> np.ndarray:
    bins = np.zeros((1, table.shape[0], column_count), np.uint8)
    grids: dict[int, _Grid] = {}

    def store(feature: int, part: slice, values: np.ndarray) -> None:
        if table.shape[0] < _GRID_STEPS:
            bins[0, part, feature] = _search(edges.of(feature), widen(values))
            return
        grid = grids.get(feature) or grids.setdefault(feature, _Grid(edges.of(feature)))
        bins[0, part, feature] = grid.bins_of(widen(values))

    def store_compiled(part: slice, features: slice, group: Table) -> None:
        own = np.empty(group.shape[1], binning_loops.Grid)
        make_grids = jit.compiled(binning_loops.make_grids, binning_loops.step_of)
        make_grids(edges.values, edges.starts[features.start :], own)
        bin_block = jit.compiled(binning_loops.bin_block, binning_loops.step_of)
        for rows, block in _flat_blocks(group, part):
            bin_block(*block, own, bins[0, rows], features.start)

    saved = _SAVED_BY_SEARCH if table.shape[0] < _GRID_STEPS else _SAVED_BY_CELL
    if jit.pays(saved * table.shape[0] * table.shape[1]):
        _visit_groups(table, _PART_ROWS, _block_features(table), store_compiled, workers)
    else:
        _visit_columns(table, _PART_ROWS, store, workers)
    return bins


def _search(edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), MISSING_BIN, np.searchsorted(edges, values) + 1)


class _Grid:
    """Spares most values the binary search, whose branches no CPU predicts.

    A value's step never falls as the value rises. So all the values of a step that holds no edge
    share their bin, however the arithmetic rounds.
    """

    _UNKNOWN = MISSING_BIN

    def __init__(self, edges: np.ndarray) -> None:
        self._edges = edges
        tame = edges[np.abs(edges) < 1e300]
        low, high = (tame[0], tame[-1]) if len(tame) else (0.0, 0.0)
        width = max(high - low, abs(low) * 2.0**-20, 1e-290) if high > low else max(abs(low), 1.0)
        self._origin, self._scale = low - width / 64, _GRID_STEPS / (width * (1 + 1 / 32))
        edge_steps = self._steps_of(edges)
        edge_counts = np.bincount(edge_steps, minlength=_GRID_STEPS + 2)
        self._bins = (np.cumsum(edge_counts) + 1).astype(np.uint8)
        self._bins[edge_steps] = self._bins[-1] = self._UNKNOWN

    def _steps_of(self, values: np.ndarray) -> np.ndarray:
        """NaN has a step of its own, after all the others."""
        steps = values - self._origin
        steps *= self._scale
        steps.clip(0, _GRID_STEPS, out=steps)
        return np.fmin(steps, _GRID_STEPS + 1, out=steps).astype(np.intp)

    def bins_of(self, values: np.ndarray) -> np.ndarray:
        bins = self._bins.take(self._steps_of(values))
        unknown = np.flatnonzero(bins == self._UNKNOWN)
        bins[unknown] = _search(self._edges, values[unknown])
        return bins


def _visit_columns(
    table: Table, part_rows: int, visit: Callable[[int, slice, np.ndarray], None], workers: Workers
) -> None:
    def visit_group(part: slice, features: slice, group: Table) -> None:
        columns = group.columns(part) if table.card is None else to_host(group.read(part)).T
        for feature, values in enumerate(columns, features.start):
            visit(feature, part, values)

    _visit_groups(table, part_rows, _GROUP_FEATURES, visit_group, workers)


def _visit_groups(
    table: Table,
    part_rows: int,
    group_features: int,
    visit: Callable[[slice, slice, Table], None],
    workers: Workers,
) -> None:
    """Calls `visit` with some rows, some features, and the table of only those features."""
    groups = [
        (features, table.select(np.arange(features.start, features.stop)))
        for features in slices(table.shape[1], group_features)
    ]
    if table.shape[0] * table.shape[1] < _THREAD_CELLS:
        workers = Workers(1)
    blocks = list(product(slices(table.shape[0], part_rows), groups))
    workers.map(lambda block: visit(block[0], *block[1]), blocks)


def _block_features(table: Table) -> int:
    return _GROUP_FEATURES if table.by_column else _BLOCK_FEATURES


def _flat_blocks(table: Table, part: slice) -> Iterator[tuple[slice, tuple[np.ndarray, int, int]]]:
    """Stretches of these rows, each with its cells as the compiled loops take them."""
    # Reading a frame's column, or from a GPU, costs a call however few the rows.
    is_cheap = table.card is None and not table.by_column
    block_rows = _BLOCK_CELLS // table.shape[1] if is_cheap else _PART_ROWS
    for first in range(part.start, part.stop, block_rows):
        rows = slice(first, min(first + block_rows, part.stop))
        cells = to_host(table.read(rows))
        row_step, feature_step = (1, len(cells)) if table.by_column else (cells.shape[1], 1)
        flat = np.require(
            cells.T if table.by_column else cells, np.float64, ["C", "A", "W"]
        ).ravel()
        yield rows, (flat, row_step, feature_step)
