"""Twin of newton.cuh. Sums are int64 with gradients, hessians and counts on the first axis."""

from typing import NamedTuple

import numpy as np


class Steps(NamedTuple):
    values: np.ndarray
    scores: np.ndarray


def newton_steps(
    sums: np.ndarray, scales: np.ndarray, bounds: np.ndarray, smoothing: float = 0.0
) -> Steps:
    """`bounds` is (2, sums), or (2, 1) for all of them."""
    downhill = np.negative(sums[0]).astype(np.float64)
    curvature = sums[1].astype(np.float64) + (scales["reg_lambda"] + smoothing)
    pull = downhill
    if scales["reg_alpha"]:
        pull = np.copysign(np.maximum(np.abs(downhill) - scales["reg_alpha"], 0.0), downhill)
    free = pull / curvature
    scores = free * pull
    if bounds.size == 2 and bounds[0] == -np.inf and bounds[1] == np.inf:
        return Steps(free, scores)
    values = free.clip(*(bounds if bounds.size > 2 else bounds.ravel()))
    held = np.flatnonzero(values != free)
    size = np.abs(values[held])
    push = np.where(values[held] > 0, downhill[held], -downhill[held]) - scales["reg_alpha"]
    scores[held] = ((push + push) - size * curvature[held]) * size
    return Steps(values, scores)


def root_bounds(scales: np.ndarray) -> np.ndarray:
    return np.array([[-1.0], [1.0]]) * scales["max_step"]
