"""What the boosting loop and the tree grower need from a device.

A backend keeps everything that is per row or per node in its own memory. Its methods take no
nodes as arguments: each acts on the whole batch that the last `plan_round` chose.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Protocol, TypeAlias

import numpy as np

from gpuboost.layout import LIMB_BITS, MAX_LIMBS, Loss
from gpuboost.tree import Forest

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


@dataclass(frozen=True)
class Bins:
    """A binned table, in the layout of the backend that made it."""

    cells: Array
    bin_counts: np.ndarray
    """For each feature, with the missing bin."""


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

    def collect_trees(self) -> tuple[list[np.ndarray], int] | None:
        """Waits for the device. Returns the trees, as `layout.GrownNode`, and the rounds that
        they took, or None if one still grows. Rounds after the last have no effect."""

    def update_scores(self) -> None:
        """Adds the collected trees to the scores of all rows."""


class Backend(Protocol):
    """`X` is a matrix of any real dtype and layout. `rows` picks rows of it, in ascending order,
    and is in the backend's memory; None picks all."""

    name: str
    xp: ModuleType

    def session(self) -> AbstractContextManager[None]:
        """Encloses every other call. What was allocated inside and dropped is released after."""

    def asarray(self, array: Array) -> Array:
        """The array in the backend's memory."""

    def widen(self, vector: Array) -> Array:
        """A vector of any real dtype as float64, in the backend's memory."""

    def find_gaps(self, X: Array, rows: Array | None, max_bin: int) -> list[np.ndarray]:
        """For each feature, the values on both sides of each cut between bins, as (cuts, 2)."""

    def check_room(
        self, bin_counts: np.ndarray, problem: Problem, rules: TreeRules, goss: Goss | None
    ) -> None:
        """Raises a MemoryError that tells the need, if the fit is known not to fit."""

    def bin_features(self, X: Array, rows: Array | None, edges: Sequence[np.ndarray]) -> Bins: ...

    def open_workspace(
        self, bins: Bins, problem: Problem, rules: TreeRules, goss: Goss | None
    ) -> Workspace: ...

    def predict(self, forest: Forest, X: Array, probabilities: bool) -> Array:
        """Scores as (rows, outputs), or probabilities as (rows, classes), in the memory of `X`."""


def count_bins(edges: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([len(own) + 2 for own in edges], np.int32)
