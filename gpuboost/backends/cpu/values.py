"""Twin of values.cuh. NumPy keeps denormals, so it compares float64 where kernels compare keys."""

import numpy as np


def widen(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values, dtype=np.float64)
