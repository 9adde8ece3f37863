"""Twin of newton.cuh. Sums are int64 with gradients, hessians and counts on the first axis."""

import numpy as np


def _pull(sums: np.ndarray, scales: np.ndarray) -> np.ndarray:
    size = np.abs(sums[0].astype(np.float64))
    return np.maximum(size - scales["reg_alpha"], 0.0) if scales["reg_alpha"] else size


def leaf_score(sums: np.ndarray, scales: np.ndarray, smoothing: float = 0.0) -> np.ndarray:
    pull = _pull(sums, scales)
    curvature = sums[1].astype(np.float64) + (scales["reg_lambda"] + smoothing)
    steps = pull / curvature
    scores: np.ndarray = steps * pull
    bound = scales["max_step"]
    if bound < np.inf:
        bounded = np.flatnonzero(steps > bound)
        pull = pull[bounded]
        scores[bounded] = ((pull + pull) - bound * curvature[bounded]) * bound
    return scores


def leaf_step(sums: np.ndarray, scales: np.ndarray) -> np.ndarray:
    curvature = sums[1].astype(np.float64) + scales["reg_lambda"]
    steps = np.minimum(_pull(sums, scales) / curvature, scales["max_step"])
    return np.where(sums[0] > 0, 0.0 - steps, steps)
