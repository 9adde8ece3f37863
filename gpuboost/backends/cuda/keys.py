"""Between float64 and the ordered integers by which kernels compare values (values.cuh)."""

import numpy as np


def to_keys(values: np.ndarray) -> np.ndarray:
    magnitudes = np.abs(values).view(np.int64)
    return np.where(values < 0, -magnitudes, magnitudes)


def from_keys(keys: np.ndarray) -> np.ndarray:
    magnitudes = np.abs(keys).view(np.float64)
    return np.where(keys < 0, -magnitudes, magnitudes)
