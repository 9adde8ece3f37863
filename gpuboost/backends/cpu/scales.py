"""The limb rule and the rounding of quantise.cu, which NumPy and the compiled loops share."""

import math
from typing import Any

import numpy as np

from gpuboost import layout
from gpuboost.layout import LIMB_BITS, MASS_BITS

Rounding = tuple[float, float, float, float]


def counted_kinds(settings: Any) -> int:
    """Whether the exponents of the gradients alone are counted, or of the hessians too."""
    return 1 if settings["unit_hessians"] and not settings["is_amplified"] else 2


def choose_scales(settings: Any, through: np.ndarray, scales: Any) -> None:
    """`through` counts, for each kind, the non-zero values up to each exponent."""
    scales["gradient_bits"], gradient_unit = choose_width(settings, through[0])
    scales["hessian_bits"], hessian_unit = (
        choose_width(settings, through[1]) if counted_kinds(settings) == 2 else (0, 1.0)
    )
    steps_per_one = hessian_unit / gradient_unit
    scales["gradient_unit"], scales["hessian_unit"] = gradient_unit, hessian_unit
    scales["reg_alpha"] = settings["reg_alpha"] / gradient_unit
    scales["reg_lambda"] = settings["reg_lambda"] / hessian_unit
    scales["min_child_weight"] = settings["min_child_weight"] / hessian_unit
    scales["min_split_gain"] = settings["min_split_gain"] / gradient_unit * steps_per_one
    scales["max_step"] = settings["max_step"] * steps_per_one
    scales["subset_smoothing"] = layout.SUBSET_SMOOTHING / hessian_unit


def choose_width(settings: Any, through: np.ndarray) -> tuple[int, float]:
    """Returns the bits and the unit."""
    total = through[-1]
    if total == 0:
        return LIMB_BITS, 1.0
    top = _first_with(through, total)
    if settings["bounded_derivatives"]:
        # Confident rows crowd the low quantiles, and nothing is lost by rounding them away.
        mass = 0
        for below in range(min(MASS_BITS + 1, top)):
            mass += through[top - below] - through[top - below - 1] << MASS_BITS - below
        wanted = MASS_BITS + 1 - math.frexp(mass // total)[1] + layout.MEAN_KEEPS_BITS
    else:
        wanted = top + max(
            layout.QUARTILE_KEEPS_BITS - _first_with(through, -(-total // 4)),
            layout.PERCENTILE_KEEPS_BITS - _first_with(through, -(-total // 100)),
        )
    bits = min(-(-wanted // LIMB_BITS) * LIMB_BITS, int(settings["max_bits"]))
    return bits, math.ldexp(
        1.0, max(top - layout.EXPONENT_BIAS + 1 - bits, layout.MIN_UNIT_EXPONENT)
    )


def _first_with(through: np.ndarray, count: int) -> int:
    """The lowest exponent through which there are so many. `searchsorted` is slow to compile."""
    found, step = 0, layout.EXPONENT_VALUES // 2
    while step:
        found += step if through[found + step - 1] < count else 0
        step //= 2
    return found


def rounding_of(scales: Any) -> Rounding:
    """For gradients and then for hessians: the units in 1, and the most units."""
    most_gradient = math.ldexp(1.0, int(scales["gradient_bits"])) - 1.0
    most_hessian = max(math.ldexp(1.0, int(scales["hessian_bits"])) - 1.0, 1.0)
    return 1.0 / scales["gradient_unit"], most_gradient, 1.0 / scales["hessian_unit"], most_hessian


def to_units(gradients: Any, hessians: Any, rounding: Rounding) -> tuple[Any, Any]:
    per_gradient, most_gradient, per_hessian, most_hessian = rounding
    gradients, hessians = np.rint(gradients * per_gradient), np.rint(hessians * per_hessian)
    return (
        np.minimum(np.maximum(gradients, -most_gradient), most_gradient),
        np.minimum(np.maximum(hessians, 1.0), most_hessian),
    )
