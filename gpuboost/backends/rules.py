"""The rules that a backend grows trees by, and its own choices that cannot change them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuboost import layout
from gpuboost.randomness import hash_counter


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
    depthwise: bool
    symmetric: bool
    """If so, `max_depth` counts the levels, and `num_leaves` is 2 to that power."""


@dataclass(frozen=True, kw_only=True)
class Sampling:
    top_count: int
    """The rows that GOSS keeps. With 0 it is a plain sample, whose rows are not amplified."""
    draw_limit: int
    """Another row is drawn if 32 random bits are below this."""


@dataclass(frozen=True, kw_only=True)
class FeatureRules:
    features: np.ndarray
    """Of `layout.FeatureRule`, for each binned feature."""
    groups: np.ndarray | None
    """(features, words) of uint64, with a bit for each interaction group that has the feature."""
    tree_share: float
    node_share: float

    @property
    def limits_nodes(self) -> bool:
        return self.groups is not None or self.node_share < 1

    @property
    def most_drawn(self) -> int:
        """The most features that a round can draw."""
        with_edges = int(self.features["has_edges"].sum())
        return len(self.features) - with_edges + share_of(with_edges, self.tree_share)

    def draw(self, allowed: np.ndarray, share: float, random_key: int) -> np.ndarray:
        """That share of the allowed features, and at least one.

        Sparse input omits its empty columns and dense input does not, so columns without edges
        must not count. Each of those, which can still split on being missing, draws for itself.
        """
        if share == 1:
            return allowed
        draws = hash_counter(random_key, self.features["id"].astype(np.uint64))
        has_edges = self.features["has_edges"] == 1
        drawn: np.ndarray = allowed & ~has_edges & draws_itself(draws, share)
        rivals = np.flatnonzero(allowed & has_edges)
        drawn[rivals[np.argsort(draws[rivals])[: share_of(len(rivals), share)]]] = True
        return drawn


def draws_itself(draws: Any, share: float) -> Any:
    return (draws >> np.uint64(11)) * 2.0**-53 < share


def share_of(count: int, share: float) -> int:
    return max(int(count * share + 0.5), 1)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """All that shapes the trees of a fit."""

    rules: TreeRules
    features: FeatureRules
    sampling: Sampling | None
    expected_rounds: int
    """A guess, which changes no tree."""


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """Choices that change time and memory, never the model. None leaves one to the backend."""

    batch_size: int | None = None
    """Nodes that a tree expands in one round. A symmetric tree always takes its whole level."""
    histogram_slots: int | None = None
    """Histograms that a tree may hold; at least 2. A symmetric tree holds all that it needs."""
    tree_count: int | None = None
    """Trees that grow together."""
    column_copy: bool | None = None
    """Whether the partition reads a column-major copy of the bins. From here on, all are CUDA's."""
    graphs: bool = True
    tile_width: int = layout.WARP_SIZE
    """The most columns in a tile of bins: 4, 8, 16 or 32."""
    moves_gradients: bool | None = None
    """Whether the partition moves each row's lowest limbs along with its number."""
    stores_gradients: bool = False
    """Whether float64 derivatives are kept in memory, instead of being computed where needed."""
    packs_histograms: bool = True
    """Whether the three sums of a small node's cell share one or two words."""
    stages_rows: bool = True
    """Whether a narrow table's rows are read into shared memory before they walk the trees."""
    rows_in_flight: int = layout.ROWS_IN_FLIGHT
    """Rows that a thread of the histogram loads before its first atomic."""
    histogram_threads: int = layout.HISTOGRAM_THREADS
    histogram_blocks: int = layout.HISTOGRAM_BLOCKS
    """For each multiprocessor, as far as its shared memory and its threads allow."""
    direct_rows: int = layout.DIRECT_ROWS
    build_overhead: int = layout.BUILD_OVERHEAD
    min_span: int = layout.MIN_SPAN
    search_blocks: int = layout.SEARCH_BLOCKS
    """Blocks of the split search that must fit a multiprocessor, which limits their registers."""


SWEEP: dict[str, tuple[int, ...]] = {
    "batch_size": (8, 16, 32, 64, 128),
    "column_copy": (False, True),
    "graphs": (False,),
    "tile_width": (16,),
    "moves_gradients": (False, True),
    "stores_gradients": (True,),
    "packs_histograms": (False,),
    "stages_rows": (False,),
    "rows_in_flight": (4, 12),
    "histogram_threads": (384, 512, 768),
    "histogram_blocks": (2,),
    "direct_rows": (0, 256, 1024),
    "build_overhead": (256, 4096),
    "min_span": (512, 8192),
    "search_blocks": (3, 5),
}
"""For each field of `Tuning` that only a GPU can settle, the values to time against its default."""
