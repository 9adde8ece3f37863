"""What shared formulas need where NumPy and Numba differ. loops/intrinsics.py has Numba's half."""

from typing import Any

import numpy as np


def choose(condition: Any, if_true: Any, if_false: Any) -> Any:
    if isinstance(condition, np.ndarray):
        return np.where(condition, if_true, if_false)
    return if_true if condition else if_false


def may_hold(condition: Any) -> bool:
    """Lets NumPy skip work that no element needs. A compiled loop would lose by the branch."""
    return bool(condition.any())


def copy_items(target: np.ndarray, source: np.ndarray, count: int) -> None:
    """The first so many, between vectors that do not overlap."""
    target[:count] = source[:count]
