"""Takes in data without copying it, and refuses what cannot be a table or a column."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, column_or_1d

from gpuboost.backends.memory import adopt_gpu_array, card_of, module_of
from gpuboost.backends.protocol import Array
from gpuboost.data.frames import Frame, cudf_vector, is_cudf, object_frame, open_frame, text_vector
from gpuboost.data.sparse import SparseTable, is_sparse_matrix
from gpuboost.data.tables import BaseTable, MatrixTable
from gpuboost.errors import prefixed_errors
from gpuboost.layout import Value
from gpuboost.limits import MAX_FEATURES, MAX_ROWS, require_within

_READABLE = {np.dtype(own.name.lower()) for own in Value if own != Value.BFLOAT16}


def open_data(X: Any, *, min_rows: int, has_categories: bool) -> Frame | BaseTable:
    if type(X) is np.ndarray and X.dtype in _READABLE:  # the rest would be much of one row's time
        _check_shape(X.shape, min_rows)
        return MatrixTable.of(X)
    if isinstance(X, Frame | BaseTable):  # such as a plot's sample
        return X
    data = open_frame(X) or (object_frame(X) if has_categories else None)
    if data is None and is_sparse_matrix(X):
        _check_shape(X.shape, min_rows)  # before it costs memory
        return _as_sparse_table(X)
    if data is None:
        matrix = _as_matrix(X)
        _check_shape(matrix.shape, min_rows)
        _require_readable(matrix, "X")
        return MatrixTable.of(matrix)
    _check_shape(data.shape, min_rows)
    return data


def _as_sparse_table(X: Any) -> SparseTable:
    with module_of(getattr(X, "data", None)):
        if not _has_sound_indices(X):
            raise ValueError(f"X, a {type(X).__name__}, has indices out of range or out of order.")
    table = SparseTable.of(X)
    if table.dtype.type is np.longdouble:
        return replace(table, values=table.values.astype(np.float64), dtype=np.dtype(np.float64))
    _require_readable(table.values, "X")
    return table


def _has_sound_indices(X: Any) -> bool:
    """SciPy's conversions trust them, and CuPy's indexing would wrap around in silence."""

    def are_below(indices: Array, bound: int) -> bool:
        in_range = len(indices) == 0 or 0 <= int(indices.min()) <= int(indices.max()) < bound
        return in_range and len(indices) == len(X.data)

    if X.format == "coo":
        return are_below(X.row, X.shape[0]) and are_below(X.col, X.shape[1])
    if not hasattr(X, "indptr"):
        return True
    blocks = np.floor_divide(X.shape, getattr(X, "blocksize", 1)).tolist()
    major, minor = blocks[::-1] if X.format == "csc" else blocks
    starts = X.indptr
    return (
        len(starts) == major + 1
        and int(starts[0]) == 0
        and int(starts[-1]) <= len(X.indices)
        and bool((starts[1:] >= starts[:-1]).all())
        and are_below(X.indices, minor)
    )


def _as_matrix(X: Any) -> Array:
    if type(X) is dict or hasattr(X, "binned"):
        raise TypeError(
            f"X must be an array, a sparse matrix or a data frame, not a {type(X).__name__}."
        )
    X = _adopt(X, "X")
    if card_of(X) is None and not (isinstance(X, np.ndarray) and _is_readable(X)):
        return _as_numbers(X, "X")
    return X


def _check_shape(shape: tuple[int, ...], min_rows: int) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"X must have two dimensions, (rows, features), but its shape is {shape}. Reshape "
            "your data with X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one row."
        )
    for count, noun, least, most in (
        (shape[0], "sample", min_rows, MAX_ROWS),
        (shape[1], "feature", 1, MAX_FEATURES),
    ):
        if count < least:
            raise ValueError(
                f"X has 0 {noun}(s) (shape={shape}) while a minimum of {least} is required."
            )
        require_within(count, most, "X", f"{noun}s")


def as_vector(values: Any, name: str, row_count: int, *, labels: bool = False) -> Array:
    """One value for each row. Only labels may be something other than real numbers."""
    values = _adopt(cudf_vector(values) if is_cudf(values) and values.ndim == 1 else values, name)
    on_host = card_of(values) is None
    if on_host and labels:
        values = _as_labels(values)
    elif on_host and not (isinstance(values, np.ndarray) and _is_readable(values)):
        with prefixed_errors(f"{name} must hold real numbers"):
            values = _as_numbers(values, name)
    if not (on_host and labels):
        _require_readable(values, name)
    if values.ndim == 2 and values.shape[1] == 1 and name == "y":
        column_or_1d(np.empty((1, 1)), warn=True)  # scikit-learn's own warning, for any device
        values = values[:, 0]
    if values.shape != (row_count,):
        raise ValueError(
            f"{name} must have one value for each of the {row_count} rows of X, "
            f"but its shape is {values.shape}."
        )
    return values


def as_columns(values: Any, name: str, row_count: int) -> tuple[Array, ...]:
    """One or more numbers for each row."""
    values = values if is_cudf(values) else _adopt(values, name)
    if card_of(values) is None and not is_cudf(values):
        values = _as_numbers(values, name)
    columns = values.T if values.ndim == 2 and values.shape[1] else [values]
    return tuple(as_vector(own, name, row_count) for own in columns)


def _adopt(data: Any, name: str) -> Any:
    """Turns DLPack producers and masked arrays into plain arrays, and leaves the rest alone."""
    if isinstance(data, np.ma.MaskedArray):
        return np.where(data.mask, np.nan, data.data) if data.mask.any() else data.data
    if isinstance(data, np.ndarray):
        return np.asarray(data)
    try:
        if card_of(data) is not None or hasattr(data, "__cuda_array_interface__"):
            return adopt_gpu_array(data)
        # Arrow's arrays offer DLPack too, but only while they hold numbers and no nulls.
        if hasattr(data, "__dlpack__") and not hasattr(data, "__arrow_c_array__"):
            return np.from_dlpack(data)
    except (BufferError, RuntimeError) as error:
        kind = f"{type(data).__name__} of {getattr(data, 'dtype', 'an unknown dtype')}"
        raise ValueError(f"{name}, a {kind}, cannot be read: {error}") from error
    return data


def _as_numbers(data: Any, name: str) -> np.ndarray:
    if np.isscalar(data):
        return np.asarray(data)
    array: np.ndarray = check_array(
        data,
        dtype="numeric",
        ensure_all_finite=False,
        ensure_2d=False,
        allow_nd=True,
        ensure_min_samples=0,
        ensure_min_features=0,
        input_name=name,
    )
    # Such as long doubles, the other byte order, and lists that hold None.
    return (
        array.astype(np.float64)
        if array.dtype.kind in "iufO" and not _is_readable(array)
        else array
    )


def _as_labels(data: Any) -> np.ndarray:
    labels = np.asarray(data) if (text := text_vector(data)) is None else text
    # NumPy would turn a list of mixed types into text, and a NaN in it into the class "nan".
    if labels.dtype.kind == "U" and isinstance(data, list | tuple):
        as_given = np.array(data, object)
        if not all(isinstance(label, str) for label in as_given.flat):
            return as_given
    if labels.dtype.kind == "c":
        raise ValueError("Complex data not supported: y must hold labels.")
    return labels if labels.dtype.isnative else labels.astype(labels.dtype.newbyteorder())


def _is_readable(array: Array) -> bool:
    return bool(array.dtype.name.upper() in Value.__members__ and array.dtype.isnative)


def _require_readable(array: Array, name: str) -> None:
    if not _is_readable(array):
        raise ValueError(f"{name} must hold real numbers, but its dtype is {array.dtype}.")
