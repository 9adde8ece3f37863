"""Opens data frames: those on the host through narwhals, and those on a GPU in place."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gpuboost.backends.cuda.runtime import import_cupy
from gpuboost.backends.memory import adopt_gpu_array, card_of
from gpuboost.backends.protocol import Array
from gpuboost.caches import cached_property
from gpuboost.data.columns import (
    Column,
    Kind,
    array_column,
    as_numbers,
    factorize_objects,
    ticks_as_seconds,
)
from gpuboost.data.tables import Rows

_FEW_ROWS = 16
_FEW_ROWS_COLUMNS = 1024
_MANY_LABELS = 2**14


@dataclass(frozen=True)
class Frame:
    shape: tuple[int, int]
    labels: Sequence[Any] | None
    """The columns' names as the user gave them, which need not be text."""
    card: int | None
    open_column: Callable[[int], Column]
    open_part: Callable[[slice], "Frame"] | None = None
    """Frames on the host have it."""
    numbers: np.ndarray | None = None
    """All the cells, if they are few and plain numbers."""

    def __post_init__(self) -> None:
        if self.names and len(set(self.names)) < len(self.names):
            name = next(name for name, count in Counter(self.names).items() if count > 1)
            raise ValueError(f"X has more than one column named {name!r}.")

    def part(self, rows: slice) -> "Frame":
        """The frame with only this stretch of its rows."""
        assert self.open_part is not None
        return self.open_part(rows)

    @cached_property
    def names(self) -> tuple[str, ...] | None:
        return None if self.labels is None else tuple(map(str, self.labels))

    def column(self, position: int) -> Column:
        try:
            return self.open_column(position)
        except (ValueError, OverflowError) as error:
            name = position if self.labels is None else self.labels[position]
            raise ValueError(
                f"Column {name!r} cannot be used: {error}. A column holds numbers, booleans, "
                "text, categories, dates or durations."
            ) from error


def open_frame(X: Any) -> Frame | None:
    """None if `X` is no data frame."""
    if isinstance(X, np.ndarray):
        return _array_frame(X) if X.ndim == 2 and X.dtype.kind in "mM" else None
    pandas, arrow = nw.dependencies.get_pandas(), nw.dependencies.get_pyarrow()
    if pandas and type(X) is pandas.DataFrame and X.columns.is_unique:
        return _pandas_frame(X)
    if arrow and isinstance(X, arrow.RecordBatch):
        X = arrow.Table.from_batches([X])
    if type(X).__module__.startswith("dask") and type(X).__name__ == "DataFrame":
        raise TypeError(
            "X is a Dask data frame. Use the estimators in gpuboost.dask, predict inside "
            "X.map_partitions, or call X.compute() to bring it into this process."
        )
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"X is a lazy {type(X).__name__}. Collect it into a data frame first.")
    if isinstance(frame, nw.DataFrame) and not frame.implementation.is_cudf():
        return _host_frame(frame)
    labels = [] if isinstance(frame, nw.Series) else list(getattr(X, "columns", ()))
    return _device_frame(X, labels) if labels else None


def object_frame(X: Any) -> Frame | None:
    """An array or a list of rows that holds text beside its numbers; None for anything else."""
    rows = np.array(X, object) if isinstance(X, list | tuple) else X
    holds_objects = isinstance(rows, np.ndarray) and rows.dtype.kind in "OUST" and rows.ndim == 2
    return _array_frame(rows) if holds_objects else None


def _array_frame(X: np.ndarray) -> Frame:
    X = np.asarray(np.ma.filled(X, X.dtype.type("NaT")) if X.dtype.kind in "mM" else X)
    return Frame(
        (len(X), X.shape[1]),
        None,
        None,
        lambda place: array_column(X[:, place]),
        lambda rows: _array_frame(X[rows]),
    )


def _kind_of(dtype: nw.dtypes.DType) -> Kind | None:
    if dtype.is_numeric() or dtype == nw.Boolean:
        return Kind.NUMBER
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        return Kind.CATEGORY
    if dtype in (nw.Datetime, nw.Date):
        return Kind.ZONED_TIME if getattr(dtype, "time_zone", None) else Kind.TIME
    return Kind.DURATION if dtype == nw.Duration else None


def _float_for(dtype: nw.dtypes.DType) -> np.dtype:
    fits = dtype in (nw.Float32, nw.Boolean, nw.Int8, nw.UInt8, nw.Int16, nw.UInt16)
    return np.dtype(np.float32 if fits else np.float64)


# On the host


def _host_frame(frame: nw.DataFrame) -> Frame:
    if frame.implementation.is_pandas_like():
        return _pandas_frame(frame.to_native())
    labels = frame.columns  # to take a column by its position, narwhals would list them each time
    return Frame(
        frame.shape,
        labels,
        None,
        lambda place: _host_column(frame.get_column(labels[place])),
        lambda rows: _host_frame(frame[rows]),
    )


def _pandas_frame(X: Any) -> Frame:
    # pandas takes longer to hand over a column than the trees take for a few rows.
    # A lone column is left out: beside a missing value, its integer levels would become floats.
    is_small = 0 < len(X) <= _FEW_ROWS and 1 < X.shape[1] <= _FEW_ROWS_COLUMNS
    dtypes = X.dtypes.tolist() if is_small else []
    # It cannot make objects of some of Arrow's types.
    has_arrow = any(hasattr(own, "pyarrow_dtype") for own in dtypes)
    cells = X.to_numpy(object) if is_small and not has_arrow else None

    def open_column(place: int) -> Column:
        if cells is not None and (column := _small_column(cells[:, place], dtypes[place])):
            return column
        series = X.iloc[:, place]  # labels need not be unique as keys
        return _pandas_column(series) or _host_column(nw.from_native(series, series_only=True))

    labels = X.columns.tolist()
    numbers = None
    if cells is not None and all(
        isinstance(own, np.dtype) and own.kind in "biuf" for own in dtypes
    ):
        numbers = cells.astype(np.float64)
    return Frame(
        X.shape, labels, None, open_column, lambda rows: _pandas_frame(X.iloc[rows]), numbers
    )


def _small_column(cells: np.ndarray, dtype: Any) -> Column | None:
    """From the objects in a column of pandas, if its dtype is a common one."""
    if isinstance(dtype, np.dtype):
        return array_column(cells.astype(dtype)) if dtype.kind in "biuf" else None
    if dtype.name not in ("category", "str", "string"):
        return None
    return Column(
        kind=Kind.CATEGORY,
        read=lambda rows: as_numbers(cells[rows]),
        factorize=lambda: factorize_objects(cells),
    )


def _host_column(series: nw.Series) -> Column:
    series = series.alias("cells")  # Polars takes some names for patterns
    dtype = series.dtype
    kind = _kind_of(dtype)
    if kind is None:
        if dtype.is_nested():
            raise ValueError(f"its type is {dtype}")
        return array_column(np.fromiter(series.to_list(), object, len(series)))

    def read(rows: Rows) -> np.ndarray:
        if isinstance(rows, slice) or len(rows) == 0:
            part = series[rows]
        else:  # Arrow joins all the chunks that it is to pick from
            part = series[int(rows[0]) : int(rows[-1]) + 1][rows - rows[0]]
        if dtype == nw.Decimal:
            part = part.cast(nw.String)  # a direct cast misses the nearest float
        if dtype in (nw.Decimal, nw.Boolean, nw.Int128, nw.UInt128):
            part = part.cast(nw.Float64)
        return np.asarray(as_numbers(part.to_numpy()))

    return Column(
        kind=kind, read=read, factorize=lambda: _factorize(series), dtype=_float_for(dtype)
    )


def _pandas_column(series: Any) -> Column | None:
    """For the dtypes that narwhals does not know, or would only slow down."""
    dtype, cells = series.dtype, series.array
    if isinstance(dtype, np.dtype):
        return array_column(series.to_numpy())
    if hasattr(dtype, "pyarrow_dtype"):
        return _host_column(nw.from_native(cells.__arrow_array__(), series_only=True))
    if hasattr(dtype, "freq"):  # periods
        return array_column(cells.to_timestamp().to_numpy())
    if not hasattr(dtype, "fill_value"):
        return None
    if dtype.kind not in "biuf":  # and it is sparse
        return array_column(series.to_numpy())
    return Column(
        kind=Kind.NUMBER,
        read=lambda rows: as_numbers(np.asarray(cells[rows])),
        factorize=lambda: array_column(np.asarray(cells)).factorize(),
    )


def text_vector(data: Any) -> np.ndarray | None:
    """`np.asarray` for a long series of text, with one object for each label and not for each row.
    None for anything else."""
    series = nw.from_native(data, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series) or len(series) < _MANY_LABELS:
        return None
    if isinstance(getattr(data, "dtype", None), np.dtype):
        return None
    if _kind_of(series.dtype) != Kind.CATEGORY or series.null_count():
        return None
    codes, values = _factorize(series)
    examples = np.zeros(len(values), np.intp)
    examples[codes] = np.arange(len(codes))
    return np.asarray(np.asarray(series[examples].to_native()).take(codes))


def _factorize(series: nw.Series) -> tuple[np.ndarray, list[Any]]:
    native = series.to_native()
    if series.null_count() == len(series):
        return np.full(len(series), -1), []
    if series.implementation.is_pandas_like():
        codes, values = native.factorize()
        return codes, values.tolist()
    if series.implementation.is_pyarrow():
        plain = _decoded(native) if series.dtype == nw.Categorical else native
        encoded = plain.dictionary_encode().combine_chunks()
        return encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary.to_pylist()
    values = native.drop_nulls().unique()
    codes = native.replace_strict(values, np.arange(len(values), dtype=np.int32), default=-1)
    return codes.to_numpy(), values.to_list()


def _decoded(chunks: Any) -> Any:
    """Arrow's dictionaries may differ by chunk, and hold nulls, repeats and unused levels."""
    arrow, kind = nw.dependencies.get_pyarrow(), chunks.type.value_type
    # It cannot pick from the views in which Polars hands over its text.
    kind = arrow.large_string() if str(kind) == "string_view" else kind
    return chunks.cast(arrow.dictionary(chunks.type.index_type, kind)).cast(kind)


# On a GPU


def is_cudf(data: Any) -> bool:
    return hasattr(type(data), "to_cupy")


def cudf_vector(series: Any) -> Array:
    """Targets or weights. Numbers stay on the GPU, which can hold no other labels."""
    if _kind_of(nw.from_native(series, series_only=True).dtype) != Kind.NUMBER:
        return series.to_numpy()
    return _cudf_column(series).read(slice(None))


def _device_frame(X: Any, labels: list[Any]) -> Frame | None:
    """From cuDF, or from anything with `columns` whose items are DLPack producers."""
    if is_cudf(X):
        card = card_of(X[labels[0]].isna().to_cupy())
        return Frame(X.shape, labels, card, lambda place: _cudf_column(X[labels[place]]))
    card = card_of(X[labels[0]])
    if card is None:
        return None
    shape = adopt_gpu_array(X[labels[0]]).size, len(labels)

    def open_column(place: int) -> Column:
        producer = X[labels[place]]
        if card_of(producer) != card:
            raise ValueError(f"it is not on cuda:{card} with the first column")
        values = adopt_gpu_array(producer)
        if values.shape != shape[:1]:
            raise ValueError(f"its shape is {values.shape}, and X has {shape[0]} rows")
        return array_column(values)

    return Frame(shape, labels, card, open_column)


def _cudf_column(series: Any) -> Column:
    """DLPack carries neither nulls nor text."""
    dtype = nw.from_native(series, series_only=True).dtype
    kind = _kind_of(dtype)
    if kind is None:
        raise ValueError(f"its type is {series.dtype}")
    if kind == Kind.NUMBER and isinstance(series.dtype, np.dtype) and not series.has_nulls:
        with _cudfs_turn():
            return array_column(series.to_cupy(copy=False))

    def read(rows: Rows) -> Array:
        with _cudfs_turn() as xp:
            part = series.iloc[rows]
            if not isinstance(dtype, nw.Datetime | nw.Duration):
                return part.astype(_float_for(dtype)).to_cupy(na_value=np.nan)
            ticks, missing = part.astype(np.int64).to_cupy(na_value=0), part.isna().to_cupy()
        return xp.where(missing, np.nan, ticks_as_seconds(ticks, dtype.time_unit))

    def factorize() -> tuple[Array, list[Any]]:
        with _cudfs_turn():
            codes, values = series.factorize()
            return codes, values.to_arrow().to_pylist()

    return Column(kind=kind, read=read, factorize=factorize, dtype=_float_for(dtype))


@contextmanager
def _cudfs_turn() -> Iterator[ModuleType]:
    """cuDF works on the default stream, and hands over arrays that it may still be computing."""
    cupy = import_cupy()
    cupy.cuda.get_current_stream().synchronize()
    yield cupy
    cupy.cuda.Stream.null.synchronize()
