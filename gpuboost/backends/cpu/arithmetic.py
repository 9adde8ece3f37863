"""Twin of arithmetic.cuh. NumPy's own exp changes its bits with the CPU's vector unit."""

import numpy as np

from gpuboost.layout import (
    EXP_LIMIT,
    EXPONENT_BIAS,
    INVERSE_LN2,
    LN2_HIGH,
    LN2_LOW,
    MANTISSA_BITS,
)

# Elements for one call of a long formula, so that its temporaries stay in the cache.
CACHED_ELEMENTS = 2**14


def portable_exp(x: np.ndarray) -> np.ndarray:
    x = np.clip(x, -EXP_LIMIT, EXP_LIMIT)
    twos = np.rint(x * INVERSE_LN2)
    r = (x - twos * LN2_HIGH) - twos * LN2_LOW
    r2 = r * r
    even = ((r2 + 840.0) * r2 + 75600.0) * r2 + 665280.0
    odd = ((r2 * 42.0 + 10080.0) * r2 + 332640.0) * r
    power_of_two = ((twos.astype(np.int64) + EXPONENT_BIAS) << MANTISSA_BITS).view(np.float64)
    return ((odd + odd) / (even - odd) + 1.0) * power_of_two
