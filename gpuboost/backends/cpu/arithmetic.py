"""Twin of arithmetic.cuh. NumPy's own exp changes its bits with the CPU's vector unit."""

from types import ModuleType

import numpy as np

from gpuboost.layout import (
    EXP_LIMIT,
    EXPONENT_BIAS,
    INVERSE_LN2,
    LN2_HIGH,
    LN2_LOW,
    LOG_TERMS,
    MANTISSA_BITS,
    SQRT2_BITS,
)

# Elements for one call of a long formula, so that its temporaries stay in the cache.
CACHED_ELEMENTS = 2**14


def portable_exp(x: np.ndarray, xp: ModuleType = np) -> np.ndarray:
    x = xp.clip(x, -EXP_LIMIT, EXP_LIMIT)
    twos = xp.rint(x * INVERSE_LN2)
    power_of_two = ((twos.astype(np.int64) + EXPONENT_BIAS) << MANTISSA_BITS).view(np.float64)
    return exp_remainder(x, twos) * power_of_two


def exp_remainder(x: np.ndarray, twos: np.ndarray) -> np.ndarray:
    """exp(x) / 2^twos, for the `twos` that brings it nearest to 1."""
    r = (x - twos * LN2_HIGH) - twos * LN2_LOW
    r2 = r * r
    even = ((r2 + 840.0) * r2 + 75600.0) * r2 + 665280.0
    odd = ((r2 * 42.0 + 10080.0) * r2 + 332640.0) * r
    return (odd + odd) / (even - odd) + 1.0


def portable_log(x: np.ndarray) -> np.ndarray:
    bits = x.view(np.int64)
    twos = ((bits - SQRT2_BITS) >> MANTISSA_BITS) + 1
    mantissa = (bits - (twos << MANTISSA_BITS)).view(np.float64)
    z = (mantissa - 1.0) / (mantissa + 1.0)
    z2, series = z * z, np.zeros(x.shape)
    for term in reversed(range(LOG_TERMS)):
        series *= z2
        series += 2.0 / (2 * term + 1)
    return twos * LN2_HIGH + (z * series + twos * LN2_LOW)
