"""No offset wraps on a table of more than 2^31 cells.

NumPy would take minutes over that many cells. So only the last columns vary, and NumPy trains on
those alone. A constant column is never split, so the predictions must still be equal in every bit.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from bench import internals
from bench.gpu_check.parity import prediction_faults
from bench.jobs import Job, Record
from gpuboost import GPUBoostRegressor

# (rows, features). The last rows of the first are past 2^31 within one tile of 32 features, and the
# last tile of the second starts past it.
SHAPES = {"tall": (72_000_000, 32), "wide": (1_100_000, 2048)}
_DRY_SHAPES = {"tall": (3000, 32), "wide": (300, 96)}
_SIGNAL_COLUMNS = 2
_PARAMETERS: dict[str, Any] = {
    "n_estimators": 2,
    "num_leaves": 6,
    "min_child_samples": 2,
    "categorical_encoding": "subset",  # which trains on the table as it was stored
    "enable_bundle": False,  # which would store nothing for the columns of zeros
}


def jobs(dry_run: bool) -> list[Job]:
    shapes = _DRY_SHAPES if dry_run else SHAPES
    return [
        Job(name, partial(compare, *shape, categorical=name == "wide"))
        for name, shape in shapes.items()
    ]


def compare(rows: int, features: int, categorical: bool = False) -> Iterator[Record]:
    """A `categorical` column has too many levels for a byte, so CuPy's indexing stores it."""
    import cupy

    def predictions(X: Any, device: str) -> Any:
        named = [X.shape[1] - _SIGNAL_COLUMNS] if categorical else None
        model = GPUBoostRegressor(device=device, categorical_features=named, **_PARAMETERS)
        return model.fit(X, y).predict(X)

    signal, y = _signal(rows)
    expected = predictions(signal, "cpu")
    if expected[-1] <= expected[: rows // 2].max():
        raise RuntimeError("The reference has not learnt the last rows, so it proves nothing.")
    table = np.zeros((rows, features), np.uint8)
    table[:, -_SIGNAL_COLUMNS:] = signal
    for place, move in {"host": np.asarray, "device": cupy.asarray}.items():
        with internals.stored_cells() as stored:
            faults = prediction_faults(predictions(move(table), "cuda"), expected, place)
        if stored[0] < table.size:
            faults.append(f"only {stored[0]:,} of {table.size:,} cells were stored")
        yield {
            "case": f"synthetic {rows:,} x {features:,} on the {place}",
            "cells": stored[0],
            "faults": faults,
        }


def _signal(rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Every row adds noise of its own to its leaf, and the last rows have values of their own."""
    random = np.random.default_rng(0)
    signal = random.integers(100, size=(rows, _SIGNAL_COLUMNS), dtype=np.uint8)
    signal[:256, 0] = range(256)
    last_rows = slice(-(rows // 50), None)
    signal[last_rows, -1] += 150
    y = random.random(rows, np.float32)
    y += signal[:, 0] > 40
    y += signal[:, -1] > 70
    y[last_rows] += 10
    return signal, y
