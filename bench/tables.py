"""Features with their target."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Table:
    X: Any
    """A NumPy array or a CSR matrix."""
    y: np.ndarray
    classes: int
    """0 for a regression or a ranking. Otherwise `y` counts from 0 to `classes` - 1."""
    categorical: tuple[int, ...] = ()
    """The columns that hold codes of levels."""
    qid: np.ndarray | None = None
    """In a ranking, each row's query. It ascends."""

    def take(self, rows: slice | np.ndarray) -> "Table":
        qid = None if self.qid is None else self.qid[rows]
        return replace(self, X=self.X[rows], y=self.y[rows], qid=qid)

    @property
    def estimator_kind(self) -> str:
        """How the name of each library's estimator for it ends."""
        return "Classifier" if self.classes else "Regressor" if self.qid is None else "Ranker"

    @property
    def query_sizes(self) -> np.ndarray:
        assert self.qid is not None
        return np.asarray(np.unique(self.qid, return_counts=True)[1])
