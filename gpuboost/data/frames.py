"""Opens data frames: those on the host through narwhals, and those on a GPU in place."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gpuboost.backends.memory import adopt_gpu_array, card_of, module_of
from gpuboost.backends.protocol import Array
from gpuboost.data.columns import Column, Kind, array_column, as_numbers, ticks_as_seconds
from gpuboost.data.tables import Rows


@dataclass(frozen=True)
class Frame:
    shape: tuple[int, int]
    labels: Sequence[Any] | None
    """The columns' names as the user gave them, which need not be text."""
    card: int | None
    open_column: Callable[[int], Column]

    @property
    def names(self) -> tuple[str, ...] | None:
        return None if self.labels is None else tuple(map(str, self.labels))

    def column(self, position: int) -> Column:
        try:
            return self.open_column(position)
        except ValueError as error:
            name = position if self.labels is None else self.labels[position]
            raise ValueError(
                f"Column {name!r} cannot be used: {error}. A column holds numbers, booleans, "
                "text, categories, dates or durations."
            ) from error


def open_frame(X: Any) -> Frame | None:
    """None if `X` is no data frame."""
    if isinstance(X, np.ndarray):
        return _array_frame(X) if X.ndim == 2 and X.dtype.kind in "mM" else None
    labels = list(getattr(X, "column_names", None) or getattr(X, "columns", ()))
    repeated = [name for name, count in Counter(map(str, labels)).items() if count > 1]
    if repeated:
        raise ValueError(f"X has more than one column named {repeated[0]!r}.")
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"X is a lazy {type(X).__name__}. Collect it into a data frame first.")
    if isinstance(frame, nw.DataFrame) and not frame.implementation.is_cudf():
        return Frame(
            frame.shape, labels, None, lambda place: _host_column(frame.get_column(labels[place]))
        )
    if not labels:
        return None
    first = X[labels[0]]
    card = card_of(first.isna().to_cupy() if hasattr(first, "to_cupy") else first)
    if card is None:
        return None
    shape = len(first), len(labels)
    return Frame(shape, labels, card, lambda place: _device_column(X[labels[place]]))


def object_frame(X: Any) -> Frame | None:
    """An array or a list of rows that holds text beside its numbers; None for anything else."""
    rows = np.array(X, object) if isinstance(X, list | tuple) else X
    holds_objects = isinstance(rows, np.ndarray) and rows.dtype.kind in "OUST" and rows.ndim == 2
    return _array_frame(rows) if holds_objects else None


def _array_frame(X: np.ndarray) -> Frame:
    return Frame((len(X), X.shape[1]), None, None, lambda place: array_column(X[:, place]))


def _host_column(series: nw.Series) -> Column:
    native, is_pandas = series.to_native(), series.implementation.is_pandas_like()
    if is_pandas and isinstance(native.dtype, np.dtype):
        return array_column(native.to_numpy())
    if is_pandas and hasattr(native.dtype, "pyarrow_dtype"):
        return _host_column(nw.from_native(_chunked(series.to_arrow()), series_only=True))

    def read(rows: Rows) -> np.ndarray:
        part = series[rows]
        if series.dtype in (nw.Decimal, nw.Boolean):
            part = part.cast(nw.Float64)
        return np.asarray(as_numbers(part.to_numpy()))

    def factorize() -> tuple[np.ndarray, list[Any]]:
        if is_pandas:
            codes, values = native.factorize()
            return codes, values.tolist()
        return _factorize_series(series)

    kind = _kind_of(series.dtype)
    if kind is None and str(native.dtype if is_pandas else "").startswith("Sparse["):
        if native.dtype.kind not in "biuf":
            return array_column(native.to_numpy())
        cells = native.array
        return Column(kind=Kind.NUMBER, read=lambda r: np.asarray(cells[r]), factorize=factorize)
    if kind is None and is_pandas and hasattr(native.dtype, "freq"):  # periods
        return array_column(native.dt.to_timestamp().to_numpy())
    if kind is None:
        if series.dtype.is_nested():
            raise ValueError(f"its type is {series.dtype}")
        return array_column(np.fromiter(series.to_list(), object, len(series)))
    dtype = np.dtype(np.float32 if series.dtype == nw.Float32 else np.float64)
    return Column(kind=kind, read=read, factorize=factorize, dtype=dtype)


def _chunked(array: Any) -> Any:
    import pyarrow

    return pyarrow.chunked_array(array if hasattr(array, "chunks") else [array])


def _kind_of(dtype: nw.dtypes.DType) -> Kind | None:
    if dtype.is_numeric() or dtype == nw.Boolean:
        return Kind.NUMBER
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        return Kind.CATEGORY
    if dtype in (nw.Datetime, nw.Date):
        return Kind.ZONED_TIME if getattr(dtype, "time_zone", None) else Kind.TIME
    return Kind.DURATION if dtype == nw.Duration else None


def _factorize_series(series: nw.Series) -> tuple[np.ndarray, list[Any]]:
    if series.implementation.is_pyarrow():
        chunks = series.to_native()
        if series.dtype == nw.Categorical:
            chunks = chunks.cast(chunks.type.value_type)
        encoded = chunks.dictionary_encode().combine_chunks()
        return encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary.to_pylist()
    if series.dtype in (nw.Categorical, nw.Enum):
        series = series.cast(nw.String)
    values = series.drop_nulls().unique().to_list()
    if not values:
        return np.full(len(series), -1), values
    codes = series.replace_strict(values, list(range(len(values))), return_dtype=nw.Int32)
    return codes.fill_null(-1).to_numpy(), values


def _device_column(series: Any) -> Column:
    """From a DLPack producer, or from cuDF, whose nulls and text DLPack cannot carry."""
    if not hasattr(series, "to_cupy"):
        return array_column(adopt_gpu_array(series))

    def factorize() -> tuple[Array, list[Any]]:
        codes, values = series.factorize()
        return codes, values.to_arrow().to_pylist()

    kind = _kind_of(nw.from_native(series, series_only=True).dtype)
    if kind is None:
        raise ValueError(f"its type is {series.dtype}")
    if kind == Kind.CATEGORY:
        return Column(kind=kind, read=NotImplemented, factorize=factorize)
    if kind == Kind.NUMBER:
        as_float = series if series.dtype.kind == "f" else series.astype("float64")
        return replace(array_column(as_float.to_cupy(na_value=np.nan)), factorize=factorize)
    ticks, missing = series.astype("int64").to_cupy(na_value=0), series.isna().to_cupy()
    with module_of(ticks) as xp:
        seconds = xp.where(missing, np.nan, ticks_as_seconds(ticks, series.dt.unit))
    return replace(array_column(seconds), kind=kind, factorize=factorize)
