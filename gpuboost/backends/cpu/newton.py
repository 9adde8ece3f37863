"""Twin of newton.cuh, and of the gain in search.cuh. NumPy calls these on arrays, and the compiled
loops on numbers. Sums are integers in the tree's units, and `scales` is a `layout.Scales`."""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.primitives import choose, may_hold
from gpuboost.layout import ROUNDING_NOISE


def newton_step(
    gradient: Any, hessian: Any, reg_alpha: float, reg_lambda: float, bounds: tuple[Any, Any]
) -> tuple[Any, Any]:
    """The value, and twice the fall in loss that it brings."""
    downhill, curvature = 0.0 - gradient, hessian + reg_lambda
    pull = downhill
    if reg_alpha:
        size = np.abs(downhill) - reg_alpha
        pull = np.copysign(choose(size > 0.0, size, 0.0), downhill)
    free = pull / curvature
    is_low, is_high = free < bounds[0], free > bounds[1]
    if not may_hold(is_low | is_high):
        return free, free * pull
    value = choose(is_low, bounds[0], choose(is_high, bounds[1], free))
    size, push = np.abs(value), choose(value > 0.0, downhill, -downhill) - reg_alpha
    return value, choose(is_low | is_high, ((push + push) - size * curvature) * size, free * pull)


def split_gain(
    left: tuple[Any, Any],
    right: tuple[Any, Any],
    parent_score: Any,
    bounds: tuple[Any, Any],
    limits: tuple[float, float, float, float],
    direction: Any,
) -> Any:
    """0 where the split is not allowed. The caller has checked the counts of rows.

    Each side is a gradient and a hessian. A `direction` of 1 wants the right value to be no lower.
    """
    reg_alpha, reg_lambda, min_child_weight, min_split_gain = limits
    left_value, left_score = newton_step(left[0], left[1], reg_alpha, reg_lambda, bounds)
    right_value, right_score = newton_step(right[0], right[1], reg_alpha, reg_lambda, bounds)
    gain = (left_score + right_score) - parent_score
    holds = (left[1] >= min_child_weight) & (right[1] >= min_child_weight)
    holds &= (left_value != right_value) & (gain > min_split_gain)
    holds &= gain > (np.abs(left_score) + np.abs(right_score)) * ROUNDING_NOISE
    if direction is not None:
        holds &= ~((right_value - left_value) * direction < 0.0)
    return choose(holds, gain, 0.0)


def gain_limits(scales: Any, smoothing: float) -> tuple[float, float, float, float]:
    reg_lambda = scales["reg_lambda"] + smoothing
    return scales["reg_alpha"], reg_lambda, scales["min_child_weight"], scales["min_split_gain"]


def node_step(gradient: Any, hessian: Any, scales: Any, bounds: tuple[Any, Any]) -> tuple[Any, Any]:
    return newton_step(gradient, hessian, scales["reg_alpha"], scales["reg_lambda"], bounds)
