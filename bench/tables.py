"""Features with their target."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Table:
    X: np.ndarray
    y: np.ndarray
    classes: int
    """0 for a regression. Otherwise `y` counts from 0 to `classes` - 1."""

    def take(self, rows: slice | np.ndarray) -> "Table":
        return Table(self.X[rows], self.y[rows], self.classes)
