"""A sample of the user's rows, whatever holds them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.backends.memory import module_on, to_host
from gpuboost.backends.protocol import Array
from gpuboost.data.arrays import open_data
from gpuboost.data.columns import Column
from gpuboost.data.frames import Frame
from gpuboost.data.schema import Schema
from gpuboost.data.tables import BaseTable


def sample_of(schema: Schema, X: Any, max_rows: int | None) -> Frame | BaseTable:
    """The same rows each time."""
    data = open_data(X, min_rows=1, has_categories=bool(schema.kinds))
    if max_rows is None or data.shape[0] <= max_rows:
        return data
    chosen = np.sort(np.random.default_rng(0).choice(data.shape[0], max_rows, replace=False))
    with module_on(data.card) as xp:
        rows = xp.asarray(chosen)
    return data.take(rows) if isinstance(data, BaseTable) else _frame_of(data, rows)


def _frame_of(data: Frame, rows: Array) -> Frame:
    def open_column(place: int) -> Column:
        whole = data.open_column(place)

        def factorize() -> tuple[Array, Sequence[Any]]:
            codes, values = whole.factorize()
            with module_on(data.card):
                return codes[rows], values

        return replace(whole, read=lambda part: whole.read(rows[part]), factorize=factorize)

    shape = len(rows), data.shape[1]
    return Frame(shape, data.labels, data.card, open_column, lambda own: _frame_of(data, rows[own]))


def column_of(schema: Schema, data: Frame | BaseTable, column: int) -> np.ndarray:
    """Its numbers, or the numbers of its levels. NaN is missing or unseen."""
    table = schema.encode(data, np.array([column]), "the model")
    return np.asarray(to_host(table.read(slice(0, table.shape[0])))[:, 0], np.float64)
