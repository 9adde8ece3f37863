"""Between float64 and the ordered integers by which kernels compare values (values.cuh)."""

from types import ModuleType

import numpy as np

from gpuboost.backends.protocol import Array


def to_keys(values: Array, xp: ModuleType = np) -> Array:
    magnitudes = xp.abs(values).view(np.int64)
    return xp.where(values < 0, -magnitudes, magnitudes)


def from_keys(keys: np.ndarray) -> np.ndarray:
    magnitudes = np.abs(keys).view(np.float64)
    return np.where(keys < 0, -magnitudes, magnitudes)
