"""The steps of growth as compiled loops: the counterpart of `NumpySteps`."""

import numpy as np

from gpuboost import layout
from gpuboost.backends.cpu import jit
from gpuboost.backends.cpu.growth import Finished, Growth, Step
from gpuboost.backends.cpu.loops import histogram, quantise, team
from gpuboost.backends.cpu.loops.arrays import PIECES_PER_THREAD, Column, Drawn, Task
from gpuboost.backends.cpu.loops.grow import Buffers, Job, take_steps
from gpuboost.backends.cpu.loops.stored import MOST_WIDE_BINS
from gpuboost.backends.cpu.sampling import RowSample
from gpuboost.backends.cpu.walk import CpuWalker
from gpuboost.backends.protocol import Storage
from gpuboost.layout import NONE
from gpuboost.workers import Workers

_THREAD_WORK = 2**19  # cells to add or search in a batch of trees, for each thread that is started
_SEARCH_CELLS = 2**9  # the fewest that are worth a task
_PADDING = 128  # items between the scratch of two threads
_NO_FACTORS = np.empty(0)


class CompiledSteps:
    def __init__(
        self,
        growth: Growth,
        finished: Finished,
        histograms: np.ndarray,
        derivatives: np.ndarray,
        walker: CpuWalker,
        workers: Workers,
    ) -> None:
        self._storage = storage = walker.bins.storage
        self._workers, self._take_steps = workers, jit.compiled(take_steps, allocates=False)
        trees, rows, settings = len(growth.trees), walker.bins.row_count, growth.settings[0]
        leaves, cells = int(settings["num_leaves"]), storage.cell_count
        per_row = storage.column_count + 4 * storage.entries_per_row + 8
        work = trees * (rows * per_row * leaves.bit_length() / 2 + 4 * leaves * cells)
        self._threads = threads = max(min(int(work // _THREAD_WORK), workers.count), 1)

        stored = walker.stored
        entries = len(stored.wide_features) + len(stored.entries) / max(rows, 1)
        has_entries = entries > 0
        width = int(growth.features["bin_count"].max()) + _PADDING
        most_tasks = trees * (growth.builds.shape[1] + threads * PIECES_PER_THREAD)
        self._buffers = Buffers(
            by_row=walker.bins.columns[0],
            derivatives=derivatives,
            has_listed=bool((growth.features["default_bin"] != NONE).any()),
            entries_per_row=int(4 * entries) + 4 if has_entries else 0,
            tasks=np.zeros(most_tasks, Task),
            draws=np.empty(len(growth.features) + growth.groups.shape[1], np.uint64),
            units=np.empty((trees, 2 * rows), np.int64),
            rows=np.empty((trees, 3, rows), np.int32),
            histograms=histograms,
            exponent_counts=np.zeros(
                (threads, trees, 2, layout.EXPONENT_VALUES * quantise.COPIES), np.int32
            ),
            sides=np.empty((threads, MOST_WIDE_BINS + _PADDING), np.uint8),
            tables=np.zeros((threads, histogram.TABLE_WORDS), np.int64),
            spare_histograms=np.zeros((threads, 3, cells * has_entries), np.int64),
            integers=np.zeros((threads, 6, width), np.int64),
            reals=np.zeros((threads, 4, width)),
        )
        self.rows = self._buffers.rows[:, 0]
        self._state = growth, finished, stored
        self._search_pieces = -(-threads * (PIECES_PER_THREAD if cells > 2**15 else 1) // trees)
        if trees % threads and trees < PIECES_PER_THREAD * threads:
            self._search_pieces = max(self._search_pieces, threads)
        self._columns, self._is_in_bytes = _describe_columns(storage), stored.wide_places == NONE
        every = np.ones(len(growth.features), bool)
        self._drawn = Drawn(walker.every_row, _NO_FACTORS, *self._features(every))

        searches = [Job.MEASURE_QUESTIONS, Job.ASK_QUESTIONS]
        self._jobs: dict[int, list[Job]] = {
            Step.COUNT_EXPONENTS: [Job.COUNT_EXPONENTS, Job.JOIN_COUNTS],
            Step.START_TREES: [Job.QUANTISE, Job.START_TREES],
            Step.PARTITION_ROWS: [Job.SORT_ROWS, Job.MOVE_ROWS],
            Step.BUILD_HISTOGRAMS: [Job.CLEAR_CELLS, Job.BUILD_COLUMNS, Job.ADD_ENTRIES],
            Step.LIMIT_FEATURES: [Job.LIMIT_FEATURES],
            Step.FIND_SPLITS: searches if settings["symmetric"] else [Job.FIND_SPLITS],
            Step.PLAN_ROUND: [Job.PLAN_ROUND],
        }
        self._last_steps = self._last_jobs = b""

    def select_rows(self, sample: RowSample) -> None:
        factors = _NO_FACTORS if sample.factors is None else sample.factors
        self._drawn = self._drawn._replace(rows=np.asarray(sample.rows, np.int32), factors=factors)

    def select_features(self, in_tree: np.ndarray) -> None:
        self._drawn = Drawn(self._drawn.rows, self._drawn.factors, *self._features(in_tree))

    def run(self, steps: bytes) -> bool:
        """Returns whether the trees are finished."""
        if steps != self._last_steps:
            self._last_steps = steps
            self._last_jobs = bytes(job for step in steps for job in self._jobs[step])
        arguments = *self._state, self._drawn, self._buffers
        board = team.new_board(self._threads)
        try:
            for thread in range(1, self._threads):
                self._workers.start(self._take_steps, b"", board, thread, *arguments)
            return bool(self._take_steps(self._last_jobs, board, 0, *arguments))
        finally:
            board[team.IS_CLOSED] = 1  # or Ctrl-C could leave the helpers waiting

    def _features(self, in_tree: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The last three fields of `Drawn`."""
        columns = self._columns.take(self._storage.columns_of(in_tree & self._is_in_bytes))
        costs = ((self._storage.features["bin_count"] + 16) * in_tree).cumsum()
        pieces = max(min(self._search_pieces, int(costs[-1]) // _SEARCH_CELLS), 1)
        cuts = costs.searchsorted(costs[-1] * np.arange(pieces + 1) // pieces) + 1
        cuts[0] = 0
        return in_tree, columns, cuts


def _describe_columns(storage: Storage) -> np.ndarray:
    columns = np.zeros(storage.column_count, Column)
    columns["place"], columns["height"] = np.arange(len(columns)), storage.column_heights
    columns["first_cell"] = NONE
    plain = storage.features[storage.features["default_bin"] == NONE]
    columns["first_cell"][plain["column"]] = plain["first_cell"]
    return columns
