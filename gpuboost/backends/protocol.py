"""What the boosting loop and the tree grower need from a device.

A backend keeps everything that is per row or per node in its own memory. Its methods take no
nodes as arguments: each acts on the whole batch that the last `plan_round` chose.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Protocol, TypeAlias

import numpy as np

from gpuboost.edges import Edges
from gpuboost.layout import BYTE_VALUES, LIMB_BITS, MAX_LIMBS, NONE, Loss
from gpuboost.tree import Forest, GrownTree

Array: TypeAlias = Any
"""A NumPy or a CuPy array."""


@dataclass(frozen=True, kw_only=True)
class Problem:
    """What to fit. The arrays are float64, in the backend's memory."""

    loss: Loss
    targets: Array
    weights: Array | None
    initial_scores: np.ndarray

    @property
    def row_count(self) -> int:
        return len(self.targets)

    @property
    def output_count(self) -> int:
        return len(self.initial_scores)

    @property
    def unit_hessians(self) -> bool:
        return self.loss == Loss.SQUARED_ERROR and self.weights is None

    @property
    def bounded_derivatives(self) -> bool:
        return self.loss != Loss.SQUARED_ERROR and self.weights is None

    @property
    def max_bits(self) -> int:
        """The widest fixed point whose sum over all the rows is safe in an int64."""
        return min(MAX_LIMBS * LIMB_BITS, 62 - (self.row_count - 1).bit_length())


@dataclass(frozen=True, kw_only=True)
class TreeRules:
    """The tree parameters, with every "no limit" replaced by a number."""

    num_leaves: int
    max_depth: int
    min_child_samples: int
    min_child_weight: float
    min_split_gain: float
    reg_alpha: float
    reg_lambda: float
    max_step: float
    learning_rate: float


@dataclass(frozen=True, kw_only=True)
class Goss:
    top_count: int
    draw_limit: int
    """Another row is drawn if 32 random bits are below this."""


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """Choices that change time and memory, never the model. None leaves one to the backend."""

    batch_size: int | None = None
    """Nodes that a tree expands in one round."""
    histogram_slots: int | None = None
    """Histograms that a tree may hold; at least 2."""
    tree_count: int | None = None
    """Trees that grow together."""
    column_copy: bool | None = None
    graphs: bool = True


class Table(Protocol):
    """The user's data as numbers, with NaN for a missing value and a number for each level."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def card(self) -> int | None:
        """The GPU that holds it, if any."""

    @property
    def by_column(self) -> bool:
        """Whether a column is quicker to read than as many cells of rows."""

    @property
    def in_place(self) -> bool:
        """Whether `read` copies nothing."""

    def select(self, features: np.ndarray) -> "Table":
        """The table with only these features, which ascend."""

    def read(self, part: slice) -> Array:
        """Some rows as a matrix, in the table's memory."""

    def columns(self, part: slice) -> Iterator[Array]:
        """The columns of `read`, perhaps each in a dtype of its own."""


@dataclass(frozen=True)
class Storage:
    """Where each feature's bins are. A cell is one bin of one feature, in a histogram."""

    features: np.ndarray
    """Of `layout.Feature`."""
    cell_count: int
    byte_cells: np.ndarray
    """(columns, 256): the cell that a byte stands for, or `layout.NONE`."""
    entries_per_row: float
    """An estimate, until the rows are stored."""

    @property
    def column_count(self) -> int:
        return len(self.byte_cells)

    @property
    def column_heights(self) -> np.ndarray:
        """How many byte values each column uses."""
        return np.asarray(BYTE_VALUES - (self.byte_cells[:, ::-1] != NONE).argmax(axis=1))


@dataclass(frozen=True)
class Bins:
    """A binned table, in the memory of the backend that made it."""

    storage: Storage
    columns: Array
    """Bytes, as (tiles, rows, columns in a tile)."""
    row_starts: Array | None = None
    entries: Array | None = None
    """For each row in turn, in ascending order, its cells that are in no column."""


class Workspace(Protocol):
    """The state of one fit: scores, gradients, the row sample and a batch of growing trees."""

    tree_count: int
    batch_size: int

    def compute_gradients(self) -> None:
        """Takes the derivatives of the loss at the current scores, for all outputs."""

    def sample_rows(self, random_key: int) -> None:
        """Replaces the sample, which starts as every row, by a GOSS sample."""

    def start_trees(self, first_output: int) -> None:
        """Quantises up to `tree_count` outputs' derivatives, and makes their roots the batch."""

    def partition_rows(self) -> None:
        """Hands the rows of the batch's nodes to their children."""

    def build_histograms(self) -> None:
        """Builds the histograms of the children that cannot get theirs by subtraction."""

    def find_splits(self) -> None:
        """Subtracts, and finds the best split of every child."""

    def plan_round(self) -> None:
        """Files the children in best-first order, and chooses the next batch."""

    def record(self, steps: Callable[[], None]) -> Callable[[], None]:
        """Returns a callable with the effect of `steps`, which may be cheaper to repeat."""

    def collect_trees(self) -> tuple[list[GrownTree], int] | None:
        """Waits for the device. Returns the trees and the rounds that they took, or None if one
        still grows. Rounds after the last have no effect."""

    def update_scores(self) -> None:
        """Adds the collected trees to the scores of all rows."""


class Backend(Protocol):
    name: str
    xp: ModuleType
    part_size: int
    """Elements for one array operation, where there are many."""
    entry_cost: float
    """What an entry adds to the time of a histogram, counted in bytes of a column."""
    cell_alignment: int
    """Each feature's first cell is a multiple of this."""

    def session(self) -> AbstractContextManager[None]:
        """Encloses every other call. What was allocated inside and dropped is released after."""

    def asarray(self, array: Array) -> Array:
        """The array in the backend's memory."""

    def widen(self, vector: Array) -> Array:
        """A vector of any real dtype as float64, in the backend's memory."""

    def read_parts(self, table: Table) -> Iterator[tuple[slice, Array]]:
        """Stretches of rows in the backend's memory. Each is valid until the next is asked for."""

    def find_distinct(self, table: Table, limit: int) -> list[np.ndarray | None]:
        """For each feature, its ascending values, or None if it has more than `limit`."""

    def find_gaps(self, table: Table, max_bin: int) -> list[np.ndarray]:
        """For each feature, the values on both sides of each cut between bins, as (cuts, 2)."""

    def find_sorted_gaps(
        self, values: Array, starts: np.ndarray, zero_counts: np.ndarray, max_bin: int
    ) -> list[np.ndarray]:
        """The same, from each feature's ascending non-zero values and its count of zeros."""

    def check_room(
        self, storage: Storage, problem: Problem, rules: TreeRules, goss: Goss | None
    ) -> None:
        """Raises a MemoryError that tells the need, if bins and workspace are known not to fit."""

    def bin_features(self, table: Table, edges: Edges, column_count: int) -> Array:
        """`Bins.columns`: first the bins of the table's features, then columns of zeros."""

    def open_workspace(
        self, bins: Bins, problem: Problem, rules: TreeRules, goss: Goss | None
    ) -> Workspace: ...

    def predict(self, forest: Forest, table: Table, probabilities: bool, on_host: bool) -> Array:
        """Scores as (rows, outputs), or probabilities as (rows, classes).

        The table holds `forest.used_features`.
        """
