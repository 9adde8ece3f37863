"""Arithmetic on many ranges that lie end to end in one array, in NumPy or in CuPy."""

from types import ModuleType
from typing import Any

import numpy as np


def starts_of(lengths: Any, xp: ModuleType = np) -> Any:
    """Where each range starts, and where the last one ends."""
    return xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(lengths, dtype=np.int64)])


def count_each(indices: Any, length: int, xp: ModuleType = np) -> Any:
    """CuPy's `bincount` would take a copy of the counts for each block: gigabytes, for millions."""
    if xp is np:
        return np.bincount(indices, minlength=length)
    counts = xp.zeros(length, np.int32)
    xp.add.at(counts, indices, 1)
    return counts


def owners_of(starts: Any, xp: ModuleType = np) -> Any:
    """For each element, the range that holds it. CuPy's `repeat` would go through the host."""
    return xp.cumsum(count_each(starts[1:], int(starts[-1]) + 1, xp)[:-1])


def gathered_ranges(firsts: Any, starts: Any, xp: ModuleType = np) -> tuple[Any, Any]:
    """For ranges that move from `firsts` to `starts`: each element's range, and its old place."""
    owners = owners_of(starts, xp)
    return owners, (firsts - starts[:-1])[owners] + xp.arange(len(owners))


def concatenated_ranges(firsts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """first, first + 1, ... for each range in turn."""
    starts = starts_of(lengths)
    return np.repeat(firsts - starts[:-1], lengths) + np.arange(starts[-1])
