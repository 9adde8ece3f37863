"""Twin of arithmetic.cuh. NumPy's own exp changes its bits with the CPU's vector unit.

These are formulas: they take arrays, or single numbers in a compiled loop.
"""

from types import ModuleType
from typing import Any

import numpy as np

from gpuboost.backends.cpu.jit import view_as
from gpuboost.layout import (
    EXP_LIMIT,
    EXPONENT_BIAS,
    EXPONENT_VALUES,
    INVERSE_LN2,
    LN2_HIGH,
    LN2_LOW,
    LOG_TERMS,
    MANTISSA_BITS,
    SQRT2_BITS,
)

# Elements for one call of a long formula, so that its temporaries stay in the cache.
CACHED_ELEMENTS = 2**14
# Adding it rounds to a whole number and leaves that in the low bits. Few vector units can convert.
_ROUNDER = 1.5 * 2.0**MANTISSA_BITS


def portable_exp(x: np.ndarray, xp: ModuleType = np) -> np.ndarray:
    x = xp.minimum(xp.maximum(x, -EXP_LIMIT), EXP_LIMIT)
    rounded = x * INVERSE_LN2 + _ROUNDER
    twos = rounded - _ROUNDER
    power_of_two = view_as(
        (view_as(rounded, np.int64) + EXPONENT_BIAS) << MANTISSA_BITS, np.float64
    )
    r = (x - twos * LN2_HIGH) - twos * LN2_LOW
    r2 = r * r
    even = ((r2 + 840.0) * r2 + 75600.0) * r2 + 665280.0
    odd = ((r2 * 42.0 + 10080.0) * r2 + 332640.0) * r
    return ((odd + odd) / (even - odd) + 1.0) * power_of_two


def portable_log(x: np.ndarray) -> np.ndarray:
    bits = view_as(x, np.int64)
    twos = ((bits - SQRT2_BITS) >> MANTISSA_BITS) + 1
    mantissa = view_as(bits - (twos << MANTISSA_BITS), np.float64)
    z = (mantissa - 1.0) / (mantissa + 1.0)
    z2 = z * z
    series = z2 * 0.0
    for term in range(LOG_TERMS - 1, -1, -1):
        series *= z2
        series += 2.0 / (2 * term + 1)
    return twos * LN2_HIGH + (z * series + twos * LN2_LOW)


def biased_exponent(x: Any) -> Any:
    return view_as(x, np.int64) >> MANTISSA_BITS & EXPONENT_VALUES - 1
