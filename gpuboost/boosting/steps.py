"""What holds for the steps that a tree's leaves take, wherever their values come from."""

import numpy as np

from gpuboost.backends.rules import Plan
from gpuboost.edges import Edges
from gpuboost.layout import LEAF

# Far above any target, and far enough below overflow that the next round's gradients are finite.
_DIVERGED = 1e140


def node_directions(nodes: np.ndarray, plan: Plan, edges: Edges) -> np.ndarray:
    """Each node's monotone constraint. A split on being missing has none."""
    features = nodes["feature"]
    is_ordered = (features != LEAF) & (nodes["bin"] <= edges.counts[features])
    return np.asarray(plan.features.features["direction"][features] * is_ordered)


def scaled_steps(values: np.ndarray, learning_rate: float, round_number: int) -> np.ndarray:
    steps = values * learning_rate + 0.0
    if not np.abs(steps).max() < _DIVERGED:
        raise ValueError(
            f"Training diverged in round {round_number}. "
            f"Lower learning_rate, which is {learning_rate}."
        )
    return steps
