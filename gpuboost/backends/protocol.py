"""What the boosting loop and the tree grower need from a device.

A backend keeps everything that is per row or per node in its own memory. Its methods take no
nodes as arguments: each acts on the whole batch that the last `plan_round` chose.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from gpuboost.backends.blocks import BlockedRows
from gpuboost.backends.queries import Queries
from gpuboost.backends.rules import Plan
from gpuboost.backends.tour import Credits, Tour
from gpuboost.edges import Edges
from gpuboost.layout import (
    BYTE_VALUES,
    EXPONENT_BIAS,
    LIMB_BITS,
    MANTISSA_BITS,
    MAX_LIMBS,
    MIN_UNIT_EXPONENT,
    NONE,
    Link,
    Loss,
)
from gpuboost.tree import Forest, GrownTree

if TYPE_CHECKING:
    from gpuboost.backends.peers import Peers, Share

Array: TypeAlias = Any
"""A NumPy or a CuPy array."""


@dataclass(frozen=True, kw_only=True)
class Problem:
    """A loss and its rows. The arrays are float64, in the backend's memory."""

    loss: Loss
    loss_parameter: float = 0.0
    """Huber's threshold, the quantile, or Tweedie's power."""
    targets: Array
    weights: Array | None
    scores: Array
    """(outputs, rows). Boosting updates them in place."""
    queries: Queries | None = None
    share: "Share | None" = None
    """Needed to grow trees on a cluster."""

    @property
    def total_rows(self) -> int:
        """Of all the workers."""
        return self.row_count if self.share is None else self.share.total

    @property
    def row_count(self) -> int:
        return len(self.targets)

    @property
    def output_count(self) -> int:
        return len(self.scores)

    @property
    def unit_hessians(self) -> bool:
        has_none = (Loss.SQUARED_ERROR, Loss.ABSOLUTE_ERROR, Loss.HUBER, Loss.QUANTILE)
        return self.loss in (*has_none, Loss.EXPONENTIAL) and self.weights is None

    @property
    def bounded_derivatives(self) -> bool:
        return self.loss in (Loss.LOGISTIC, Loss.SOFTMAX) and self.weights is None

    @property
    def max_bits(self) -> int:
        """The widest fixed point whose sum over all the rows is safe in an int64."""
        return min(MAX_LIMBS * LIMB_BITS, 62 - (self.total_rows - 1).bit_length())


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

    def columns_of(self, is_chosen: np.ndarray) -> np.ndarray:
        """The columns that hold some of the chosen features."""
        is_held = np.zeros(self.column_count + 1, bool)  # the last takes NONE
        is_held[self.features["column"][is_chosen]] = True
        return is_held[:-1].nonzero()[0]


@dataclass(frozen=True)
class Bins:
    """A binned table, in the memory of the backend that made it."""

    storage: Storage
    columns: Array
    """Bytes, as (tiles, rows, columns in a tile)."""
    row_starts: Array | None = None
    entries: Array | None = None
    """For each row in turn, in ascending order, its cells that are in no column."""

    @property
    def row_count(self) -> int:
        return int(self.columns.shape[1])


@dataclass(frozen=True, kw_only=True)
class Grouping:
    """Puts the rows of each of some trees in groups, whose derivatives are to be summed."""

    groups: Array
    """(trees, rows) of int32. Along the rows, `groups // run_length` never falls."""
    run_length: int
    group_count: int
    factors: Array | None
    """What each row's derivatives are multiplied by, if anything. With 0 it is not counted."""
    max_bits: int
    """The `Problem.max_bits` of the most rows that a group can have."""
    peers: "Peers"
    """A group has the rows of all of them."""


class GroupSums(NamedTuple):
    """Of int64, on the host."""

    exponents: np.ndarray
    """(2, groups): the biased exponents of the largest gradient and of the largest hessian."""
    sums: np.ndarray
    """(3, groups): of gradients and of hessians, in `group_units`, and of rows."""


def group_units(exponents: np.ndarray, max_bits: int) -> np.ndarray:
    powers = np.maximum(exponents - EXPONENT_BIAS + 1 - max_bits, MIN_UNIT_EXPONENT)
    return np.asarray(((powers + EXPONENT_BIAS) << MANTISSA_BITS).view(np.float64))


class Walker(Protocol):
    """Sends the rows of a binned table down trees."""

    def add_trees(self, trees: Sequence[GrownTree], scores: Array) -> None:
        """Adds each tree's leaf values to its own row of `scores`."""

    def find_leaves(self, tree: GrownTree) -> Array:
        """The node at which each row ends."""


class Workspace(Protocol):
    """The state of one fit: gradients, the samples and a batch of growing trees."""

    tree_count: int
    batch_size: int

    @property
    def walker(self) -> Walker: ...

    def compute_gradients(self) -> None:
        """Takes the derivatives of the loss at the problem's scores, for all outputs."""

    def set_gradients(self, gradients: Array, hessians: Array) -> None:
        """Takes them from elsewhere instead, as (outputs, rows), already weighted."""

    def sample_rows(self, random_key: int) -> None:
        """Replaces the sample, which starts as every row."""

    def sampled_rows(self) -> tuple[Array, Array | None]:
        """The sample in any order, and what its rows' weights are multiplied by, if anything."""

    def select_features(self, in_tree: np.ndarray) -> None:
        """Limits the next trees. It must be called if the plan draws features for trees."""

    def start_trees(self, first_output: int, random_key: int) -> None:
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

    def add_trees(
        self,
        trees: Sequence[GrownTree],
        first_output: int,
        learning_rate: float,
        others: Sequence[tuple[Walker, Array]],
    ) -> None:
        """Adds the trees just collected to the problem's scores, and to those of `others`, which
        are (outputs, rows). The caller has scaled their values by `learning_rate`, and no more."""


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

    def detach(self, array: Array) -> Array:
        """The array, or a copy, in memory that may outlive the session."""

    def widen(self, vector: Array) -> Array:
        """A vector of any real dtype as float64, in the backend's memory."""

    def count_true(self, mask: Array) -> int:
        """Of bools in the backend's memory. It waits for the device."""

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

    def check_room(self, storage: Storage, row_count: int, output_count: int, plan: Plan) -> None:
        """Raises a MemoryError that tells the need, if bins, scores and workspace cannot fit."""

    def bin_features(self, table: Table, edges: Edges, column_count: int) -> Array:
        """`Bins.columns`: first the bins of the table's features, then columns of zeros."""

    def ordered_means(
        self, rows: BlockedRows, slots: Array, slot_count: int
    ) -> tuple[Array, np.ndarray]:
        """Each row's means over the rows of earlier blocks that share its slot, as (targets, rows).
        Then, on the host, the sums of all the rows' units, as (1 + targets, slots)."""

    def open_workspace(self, bins: Bins, problem: Problem, plan: Plan) -> Workspace: ...

    def open_walker(self, bins: Bins) -> Walker: ...

    def compute_derivatives(self, problem: Problem, derivatives: Array) -> None:
        """Fills (outputs, rows, 2) with the weighted gradients and hessians at the scores."""

    def sum_groups(self, derivatives: Array, grouping: Grouping) -> GroupSums:
        """Of (trees, rows, 2). It waits for the device."""

    def add_taken(self, sums: Array, terms: Array, places: Array) -> None:
        """`sums += terms.take(places)`, for contiguous arrays. `places` are int32."""

    def shap_values(self, tour: Tour, credits: Credits, table: Table, on_host: bool) -> Array:
        """(rows, outputs, columns + 1), with 0 for the bias. The table is as for `predict`."""

    def row_losses(self, problem: Problem, link: Link) -> Array:
        """Weighted, and scaled as the metric of that name is."""

    def ndcg_terms(self, queries: Queries, scores: Array) -> Array:
        """Those of `Queries.ndcg_terms`, in any order within each query."""

    def sum_limbs(self, arrays: Iterable[Array]) -> list[list[int]]:
        """What `exact_sums` needs of each. It waits for the device once, and keeps no array."""

    def predict(
        self, forest: Forest, table: Table, link: Link, start: Array | None, on_host: bool
    ) -> Array:
        """(rows, outputs or classes). The table holds `forest.used_features`.

        `start`, (rows, outputs) in any memory, takes the place of the forest's initial scores.
        """

    def predict_leaves(self, forest: Forest, table: Table, on_host: bool) -> Array:
        """(rows, trees) of int32: the node at which each row ends."""

    def apply_link(self, link: Link, scores: Array) -> Array:
        """From (rows, outputs), in the backend's memory, to what `predict` would give."""


def answer_width(link: Link, output_count: int) -> int:
    return 2 if link in (Link.LOGIT, Link.HALF_LOGIT) else output_count
