"""The SHAP values of a sample of rows, and what those rows hold."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backends.memory import to_host
from gpuboost.booster import Batch, Booster
from gpuboost.data.arrays import open_data


def explain_sample(
    booster: Booster, X: Any, max_rows: int | None, *, device: str, n_jobs: int | None
) -> tuple[np.ndarray, Callable[[int], np.ndarray]]:
    """The values without the bias, and a reader of a column's numbers or numbers of levels."""
    data = open_data(X, min_rows=1, has_categories=bool(booster.schema.kinds))
    count, rows = data.shape[0], None
    if max_rows is not None and count > max_rows:
        rows = np.sort(np.random.default_rng(0).choice(count, max_rows, replace=False))
    effects = to_host(Batch(booster, X, device, n_jobs).take(rows).shap_values())[..., :-1]

    def read_column(column: int) -> np.ndarray:
        table = booster.schema.encode(data, np.array([column]), "the model").take(rows)
        return np.asarray(to_host(table.read(slice(0, len(effects))))[:, 0], np.float64)

    return effects, read_column
