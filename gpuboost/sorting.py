"""Sorts float64 in NumPy or in CuPy."""

from itertools import pairwise
from types import ModuleType
from typing import Any

import numpy as np

_LEAST_SORTED_APART = 32  # rows for each group, that pay for a call


def to_keys(values: Any, xp: ModuleType = np) -> Any:
    """Integers that order as the values do. Kernels compare values as these (values.cuh)."""
    magnitudes = xp.abs(values).view(np.int64)
    return xp.where(values < 0, -magnitudes, magnitudes)


def from_keys(keys: np.ndarray) -> np.ndarray:
    magnitudes = np.abs(keys).view(np.float64)
    return np.where(keys < 0, -magnitudes, magnitudes)


def sortable(xp: ModuleType, values: Any) -> Any:
    """What orders as the values do, and sorts quickest: CuPy sorts only integers by radix."""
    return values if xp is np else to_keys(values, xp)


def ascending_order(xp: ModuleType, values: Any, *, stable: bool = False) -> Any:
    """NaN comes last."""
    if xp is np:
        return np.argsort(values, kind="stable" if stable else None)
    return xp.argsort(sortable(xp, values))  # always stable


def grouped(xp: ModuleType, order: Any, groups: Any) -> Any:
    """Sorts `order` stably by the group of each index. Groups × indices must be below 2^62."""
    # One sort of packed integers is several times quicker than a stable sort.
    place_bits = len(order).bit_length()
    keys = groups[order].astype(np.int64) << place_bits
    keys |= xp.arange(len(keys))
    keys.sort()
    keys &= 2**place_bits - 1
    return order[keys]


def sort_within_groups(
    xp: ModuleType, values: Any, weights: Any | None, groups: Any, group_count: int
) -> tuple[Any, Any | None, Any, Any]:
    """The values, weights and groups by group and then value; and where each group starts."""
    groups = groups.astype(np.min_scalar_type(group_count))  # a radix sort takes a pass a byte
    # Short sorts stay in the cache, and those of bare values use vector instructions.
    sorts_each = xp is np and len(values) >= _LEAST_SORTED_APART * group_count
    if sorts_each:
        order = np.argsort(groups, kind="stable")
    else:
        order = ascending_order(xp, values)
        stably = {"kind": "stable"} if xp is np else {}  # CuPy knows no other way
        order = order[xp.argsort(groups[order], **stably)]
    values, groups = values[order], groups[order]
    weights = None if weights is None else weights[order]
    starts = xp.searchsorted(groups, xp.arange(group_count + 1, dtype=groups.dtype))
    if sorts_each:
        parts = [slice(first, end) for first, end in pairwise(starts.tolist()) if end - first > 1]
        for part in parts:
            if weights is None:
                values[part].sort()
            else:
                order = values[part].argsort()
                values[part], weights[part] = values[part][order], weights[part][order]
    return values, weights, groups, starts


def distinct_and_places(xp: ModuleType, keys: Any, bound: int) -> tuple[Any, Any]:
    """The ascending distinct keys, and each key's place among them as int32. Keys are int64, from
    0 to below `bound`. `unique` with its inverse takes several times as long."""
    if bound <= 2 * len(keys):
        is_present = xp.zeros(bound, bool)
        is_present[keys] = True
        return xp.flatnonzero(is_present), (xp.cumsum(is_present, dtype=np.int32) - 1).take(keys)
    place_bits = len(keys).bit_length()
    if bound << place_bits <= 2**63:
        packed = keys << place_bits | xp.arange(len(keys))
        packed.sort()
        order, ascending = packed & 2**place_bits - 1, packed >> place_bits
    else:
        order = xp.argsort(keys)
        ascending = keys.take(order)
    is_new, places = xp.ones(len(keys), bool), xp.empty(len(keys), np.int32)
    is_new[1:] = ascending[1:] != ascending[:-1]
    places[order] = xp.cumsum(is_new, dtype=np.int32) - 1
    return ascending.take(xp.flatnonzero(is_new)), places
