"""Twin of shap.cu. NumPy takes the forks of many trees at once, one depth at a time."""

from itertools import pairwise

import numpy as np

from gpuboost.backends.cpu import jit, shap_loop
from gpuboost.backends.memory import to_host
from gpuboost.backends.protocol import Table
from gpuboost.backends.tour import Credits, Tour, pull_and_stake
from gpuboost.layout import NONE
from gpuboost.ranges import concatenated_ranges
from gpuboost.workers import Workers, slices

_PART_CELLS = 2**21  # of the sums that a thread holds
_BATCH_CELLS = 2**18  # forks times points times rows
_NUMPY_PART_ROWS = 512
_LOOP_PART_ROWS = 2**12
_LEAST_PART_WORK = 2**20  # less does not repay a thread


def shap_values(tour: Tour, credits: Credits, table: Table, workers: Workers) -> np.ndarray:
    (row_count, feature_count), outputs = table.shape, len(tour.expected_sums)
    result = np.zeros((row_count, outputs, credits.column_count + 1))
    if jit.is_enabled():
        # A row's bits do not depend on its part here, so the parts may follow the threads.
        add_trees, part_rows = shap_loop.add_trees, _LEAST_PART_WORK // (tour.work + 1) + 1
        if row_count > part_rows:
            part_rows = max(part_rows, -(-row_count // workers.count))
        part_rows = min(part_rows, _LOOP_PART_ROWS)
    else:
        add_trees, part_rows = _add_trees, _NUMPY_PART_ROWS

    def explain(part: slice) -> None:
        # Always a copy, so that one compiled loop serves read-only arrays too.
        columns = to_host(table.read(part)).T.astype(np.float64, "C")
        sums = np.zeros((outputs, *columns.shape))
        add_trees(tour, columns, sums)
        if not credits.is_plain:
            shared = sums.take(credits.places, axis=1) * credits.shares[:, None]
            sums = np.add.reduceat(shared, credits.starts[:-1], axis=1)
        result[part, :, credits.columns] = sums.transpose(2, 0, 1)

    part_rows = min(part_rows, _PART_CELLS // (outputs * max(feature_count, len(credits.places))))
    workers.map(explain, slices(row_count, max(part_rows, 1)))
    return result


def _add_trees(tour: Tour, columns: np.ndarray, sums: np.ndarray) -> None:
    """`columns` is (features, rows), and `sums` (outputs, features, rows)."""
    row_count = columns.shape[1]
    batch_forks = max(_BATCH_CELLS // (tour.most_points * row_count), 1)
    firsts = np.unique(tour.fork_starts[:-1] // batch_forks, return_index=True)[1].tolist()
    for first, stop in pairwise([*firsts, len(tour.rules)]):
        if tour.fork_starts[first] < tour.fork_starts[stop]:
            batch = _Batch(tour, slice(first, stop), columns.shape[0])
            for rows in slices(row_count, max(4 * _BATCH_CELLS // batch.pulls.size, 1)):
                found = batch.credits(columns[:, rows])
                sums.reshape(-1, row_count)[batch.targets, rows] += found


class _Batch:
    """The forks of some trees, ordered by depth. A branch is as in `Tour.parents`."""

    def __init__(self, tour: Tour, trees: slice, feature_count: int) -> None:
        starts = tour.fork_starts[trees.start : trees.stop + 1]
        own = slice(starts[0], starts[-1])
        order = np.argsort(tour.forks["left_slot"][own], kind="stable")
        forks = self._forks = tour.forks[own].take(order)
        depths = np.flatnonzero(np.diff(forks["left_slot"], prepend=0, append=0))
        self._levels = [slice(*bounds) for bounds in pairwise(depths.tolist())]

        new_places = np.argsort(order)
        self._parents, self._earlier = (
            np.where(
                old == NONE, NONE, 2 * new_places[np.maximum((old >> 1) - own.start, 0)] + old % 2
            )
            for old in (tour.parents[own][order], tour.earlier[own][order])
        )
        self._values = np.stack([forks["left_value"], forks["right_value"]], axis=1)

        first, length = tour.rules[trees][tour.rules[trees, 1].argmax()]
        rule = tour.points[first : first + length], tour.weights[first : first + length]
        self.pulls, self._stakes = pull_and_stake(forks["earlier_share"][:, None], *rule)

        outputs = np.arange(trees.start, trees.stop) % len(tour.expected_sums)
        targets = outputs.repeat(np.diff(starts))[order] * feature_count + forks["place"]
        self._by_target = np.argsort(targets, kind="stable")
        self.targets, self._target_starts = np.unique(targets[self._by_target], return_index=True)

        self._subsets = np.flatnonzero(forks["subset_size"])
        sizes = forks["subset_size"][self._subsets]
        levels = tour.subset_levels[concatenated_ranges(forks["first_level"][self._subsets], sizes)]
        self._subset_keys = np.append(self._subsets.repeat(sizes) << 32 | levels, 2**63 - 1)

    def credits(self, columns: np.ndarray) -> np.ndarray:
        """(targets, rows)."""
        tilts, (fork_count, point_count) = self._tilts(columns), self.pulls.shape
        shape = point_count, columns.shape[1]
        chances = self.pulls[:, :, None] * tilts[:, None]
        chances += self._forks["left_share"][:, None, None]

        # On the way down these are the branches' reaches, and on the way up their expected scores.
        branches = np.empty((2 * fork_count + 1, *shape))
        branches[NONE] = 1
        pairs, reaches = branches[:-1].reshape(fork_count, 2, *shape), []
        for level in self._levels:
            reaches.append(branches.take(self._parents[level], axis=0))
            if level is not self._levels[-1]:
                np.multiply(reaches[-1], chances[level], out=pairs[level, 0])
                np.subtract(reaches[-1], pairs[level, 0], out=pairs[level, 1])

        pairs[...] = self._values[:, :, None, None]
        for level, reach in zip(self._levels[::-1], reaches[::-1], strict=True):
            gaps = pairs[level, 0] - pairs[level, 1]
            tilts[level] *= np.einsum("fp,fpr,fpr->fr", self._stakes[level], reach, gaps)
            if level.start:
                gaps *= chances[level]
                gaps += pairs[level, 1]
                branches[self._parents[level]] = gaps
        return np.add.reduceat(tilts.take(self._by_target, axis=0), self._target_starts, axis=0)

    def _tilts(self, columns: np.ndarray) -> np.ndarray:
        forks, values = self._forks, columns[self._forks["place"]]
        goes_left = values <= forks["threshold"][:, None]
        if len(self._subsets):
            keys = self._subsets[:, None] << 32 | np.fmax(values[self._subsets], 0).astype(np.int64)
            known = self._subset_keys
            goes_left[self._subsets] = known[np.searchsorted(known, keys)] == keys
        np.copyto(goes_left, forks["missing_left"][:, None] != 0, where=np.isnan(values))

        follows = np.ones((2 * len(forks) + 1, columns.shape[1]), bool)
        lefts, rights = follows[:-1:2], follows[1::2]
        for level in self._levels:
            earlier = follows.take(self._earlier[level], axis=0)
            lefts[level], rights[level] = earlier & goes_left[level], earlier & ~goes_left[level]
        return np.asarray(lefts - (lefts | rights) * forks["left_share"][:, None])
