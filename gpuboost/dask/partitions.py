"""Dask's collections as lists of partitions, and what a worker does with their rows."""

from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
from dask.dataframe.dispatch import concat as concat_frames
from dask.delayed import Delayed

from gpuboost.backends.memory import module_of
from gpuboost.data.pieces import Pieces
from gpuboost.data.sparse import is_sparse_matrix


class Partitions(list[Delayed]):
    """Stands for a collection whose partitions, in the order of its rows, are at hand."""


def is_partitioned(data: Any) -> bool:
    return isinstance(data, da.Array | dd.DataFrame | dd.Series | dd.Index | Partitions)


def partitions_of(data: Any, name: str) -> list[Delayed]:
    """Not optimised: columns of one frame would each get their own shuffle, and their own order."""
    if isinstance(data, Partitions):
        return data
    if isinstance(data, da.Array):
        if data.ndim not in (1, 2):
            raise ValueError(f"{name} cannot have the shape {data.shape}.")
        if data.ndim == 2 and data.numblocks[1] > 1:
            rows = data.to_delayed(optimize_graph=False)
            return [dask.delayed(_side_by_side, pure=True)(*blocks) for blocks in rows]
        return list(data.to_delayed(optimize_graph=False).ravel())
    if is_partitioned(data):
        return list(data.to_delayed(optimize_graph=False))
    if dask.is_dask_collection(data) or np.isscalar(data):
        raise TypeError(f"{name} must be an array or a series, not a {type(data).__name__}.")
    return [dask.delayed(data if hasattr(data, "shape") else np.asarray(data), traverse=False)]


def require_table(X: Any, label: str = "") -> None:
    """`label` starts the errors of an eval set."""
    if not is_partitioned(X):
        plain = "" if label else ", or use the estimators without 'Dask' in their names"
        raise TypeError(
            f"{label}X must be a Dask array or data frame, not a {type(X).__name__} of one "
            f"process. Convert it with Dask's from_pandas or from_array{plain}."
        )
    if not isinstance(X, Partitions) and X.ndim != 2:
        raise ValueError(
            f"{label}X must have two dimensions, (rows, features), but it has {X.ndim}."
        )


def rows_of(part: Any, rows: slice | np.ndarray) -> Any:
    if hasattr(part, "iloc"):
        return part.iloc[rows]
    if _is_arrow(part):
        return part[rows] if isinstance(rows, slice) else part.take(rows)
    return _by_row(part)[rows]


def stacked(parts: Sequence[Any]) -> Any:
    """One below the other."""
    parts = _with_rows(parts)
    if len(parts) == 1:
        return _by_row(parts[0])
    if hasattr(parts[0], "iloc"):
        return concat_frames(list(parts), ignore_index=True)  # which unites their categories
    if _is_arrow(parts[0]):
        import pyarrow as pa

        return pa.concat_tables(parts, promote_options="permissive")
    return _joined(parts, axis=0)


def pieces_of(X: Any) -> Any:
    """A list of partitions is binned as it is, without a joined copy."""
    return Pieces.of([_by_row(own) for own in _with_rows(X)]) if isinstance(X, list) else X


def _with_rows(parts: Sequence[Any]) -> Sequence[Any]:
    """Or else the first. The types of empty ones are often only guesses."""
    return [own for own in parts if own.shape[0]] or parts[:1]


def _side_by_side(*blocks: Any) -> Any:
    return _joined(blocks, axis=1)


def _joined(blocks: Sequence[Any], axis: int) -> Any:
    blocks = [_by_row(own) for own in blocks]
    if type(blocks[0]).__module__.startswith("scipy.sparse"):
        from scipy import sparse

        return (sparse.hstack if axis else sparse.vstack)(blocks, format="csr")
    with module_of(blocks[0]):
        return da.core.concatenate_lookup.dispatch(type(blocks[0]))(blocks, axis=axis)


def _by_row(part: Any) -> Any:
    """The arrays of the `sparse` package, which Dask's manual uses, become SciPy's."""
    part = part.to_scipy_sparse() if hasattr(part, "to_scipy_sparse") else part
    return part.tocsr() if is_sparse_matrix(part) else part


def _is_arrow(part: Any) -> bool:
    return type(part).__module__.startswith("pyarrow")
