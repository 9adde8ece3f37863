"""Training rows in the order that target statistics take them."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, kw_only=True)
class BlockedRows:
    """`blocks` and `units` are in the backend's memory."""

    blocks: list[Any]
    """The rows of each block that has some, as int32."""
    units: Any
    """(1 + targets, rows) of int64: the weights, then the weighted targets less their priors."""
    unit_sizes: np.ndarray
    priors: np.ndarray
    prior_weight: float

    def means(self, sums: np.ndarray) -> np.ndarray:
        """From sums of `units` on the host, as (1 + targets, any), to (targets, any)."""
        real = sums.astype(np.float64) * self.unit_sizes[:, None]
        return np.asarray(mean_of(real[1:], real[0], self.priors[:, None], self.prior_weight))


def mean_of(excess: Any, weight: Any, prior: Any, prior_weight: float) -> Any:
    return prior + excess / (weight + prior_weight)
