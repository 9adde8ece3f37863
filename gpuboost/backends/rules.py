"""The rules that a backend grows trees by, and its own choices that cannot change them."""

from dataclasses import dataclass

import numpy as np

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
        return len(self.features) - with_edges + _share_of(with_edges, self.tree_share)

    def draw(self, allowed: np.ndarray, share: float, random_key: int) -> np.ndarray:
        """That share of the allowed features, and at least one.

        Sparse input omits its empty columns and dense input does not, so columns without edges
        must not count. Each of those, which can still split on being missing, draws for itself.
        """
        if share == 1:
            return allowed
        draws = hash_counter(random_key, self.features["id"].astype(np.uint64))
        has_edges = self.features["has_edges"] == 1
        drawn: np.ndarray = allowed & ~has_edges & ((draws >> 11) * 2.0**-53 < share)
        rivals = np.flatnonzero(allowed & has_edges)
        drawn[rivals[np.argsort(draws[rivals])[: _share_of(len(rivals), share)]]] = True
        return drawn


def _share_of(count: int, share: float) -> int:
    return max(int(count * share + 0.5), 1)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """All that shapes the trees of a fit."""

    rules: TreeRules
    features: FeatureRules
    sampling: Sampling | None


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
    graphs: bool = True
