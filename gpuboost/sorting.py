"""Sorts float64 in NumPy or in CuPy."""

from types import ModuleType
from typing import Any

import numpy as np


def to_keys(values: Any, xp: ModuleType = np) -> Any:
    """Integers that order as the values do. Kernels compare values as these (values.cuh)."""
    magnitudes = xp.abs(values).view(np.int64)
    return xp.where(values < 0, -magnitudes, magnitudes)


def from_keys(keys: np.ndarray) -> np.ndarray:
    magnitudes = np.abs(keys).view(np.float64)
    return np.where(keys < 0, -magnitudes, magnitudes)


def ascending_order(xp: ModuleType, values: Any, *, stable: bool = False) -> Any:
    """NaN comes last."""
    if xp is np:
        return np.argsort(values, kind="stable" if stable else None)
    return xp.argsort(to_keys(values, xp))  # always stable, and by radix only for integers


def grouped(xp: ModuleType, order: Any, groups: Any) -> Any:
    """Sorts `order` stably by the group of each index. Groups × indices must be below 2^62."""
    # One sort of packed integers is several times quicker than a stable sort.
    place_bits = len(order).bit_length()
    keys = groups[order].astype(np.int64) << place_bits
    keys |= xp.arange(len(keys))
    keys.sort()
    keys &= 2**place_bits - 1
    return order[keys]
