"""The part of cuDF 26.10's interface that gpuboost uses, on the emulator's arrays.

Like cuDF, it works on the default stream and hands over arrays without waiting for it. Whatever
would take a column to the host is absent or raises.
"""

import numpy as np
import pandas as pd
import pyarrow as pa

from tests.emulator.testing import cupy

__version__ = "26.10.0"


def on_default_stream(method):
    def wrapped(*arguments, **options):
        with cupy.cuda.Stream.null:
            return method(*arguments, **options)

    return wrapped


class _OnDevice:
    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a host NumPy array via __array__ is not allowed")

    def __iter__(self):
        raise TypeError(f"{type(self).__name__} object is not iterable")


class Index:
    def __init__(self, arrow):
        self._arrow = arrow

    def to_arrow(self):
        return self._arrow


class Series(_OnDevice):
    """Text is held as its places in `levels`, and times as ticks. Nulls hold a stray value."""

    ndim, name = 1, None

    def __init__(self, dtype, data, is_null=None, levels=None):
        self.dtype, self._data, self._is_null, self._levels = dtype, data, is_null, levels

    def __len__(self):
        return len(self._data)

    @property
    def has_nulls(self):
        return self._is_null is not None

    @property
    def iloc(self):
        return _Rows(self)

    @on_default_stream
    def isna(self):
        flags = self._is_null.copy() if self.has_nulls else cupy.zeros(len(self), bool)
        return Series(np.dtype(bool), flags)

    @on_default_stream
    def astype(self, dtype):
        assert self._levels is None
        if self.dtype.kind in "mM" and np.dtype(dtype).kind == "f":
            raise TypeError(f"Cannot cast DatetimeArray to dtype {dtype}")
        return Series(np.dtype(dtype), self._data.astype(dtype), self._is_null)

    @on_default_stream
    def to_cupy(self, dtype=None, copy=False, na_value=None):
        if not isinstance(self.dtype, np.dtype) or self.dtype.kind not in "biuf":
            raise NotImplementedError(f"CuPy does not support {self.dtype}")
        if not self.has_nulls:
            return self._data.copy() if copy else self._data
        if na_value is None or (np.isnan(na_value) and self.dtype.kind != "f"):
            raise TypeError(f"Cannot safely fill the nulls of {self.dtype} with {na_value}")
        return cupy.where(self._is_null, self.dtype.type(na_value), self._data)

    def to_numpy(self):
        values = np.array(self._levels.to_pylist(), object)[self._data.get()]
        return np.where(self._is_null.get(), None, values) if self.has_nulls else values

    @on_default_stream
    def factorize(self):
        present = self._data[~self._is_null] if self.has_nulls else self._data
        distinct = cupy.unique(present)
        values = pa.array(distinct.get())
        if self._levels is not None:
            values = self._levels.take(values)
        elif self.dtype.kind in "mM":
            values = values.cast(pa.array(pd.Series([], dtype=self.dtype)).type)
        codes = cupy.searchsorted(distinct, self._data)
        return cupy.where(self._is_null, -1, codes) if self.has_nulls else codes, Index(values)


class _Rows:
    def __init__(self, series):
        self._series = series

    @on_default_stream
    def __getitem__(self, rows):
        own = self._series
        is_null = own._is_null[rows] if own.has_nulls else None
        return Series(own.dtype, own._data[rows], is_null, own._levels)


class DataFrame(_OnDevice):
    ndim = 2

    def __init__(self, series):
        self._series = series
        self.columns = pd.Index(series)
        self.shape = len(next(iter(series.values()))), len(series)

    def __getitem__(self, name):
        return self._series[name]

    def to_cupy(self, dtype=None, copy=False, na_value=None):
        raise AssertionError("That would copy the whole frame.")


@on_default_stream
def from_pandas(host):
    if isinstance(host, pd.DataFrame):
        return DataFrame({name: from_pandas(host[name]) for name in host})
    dtype, is_null, levels = host.dtype, host.isna().to_numpy(), None
    if dtype.kind in "mM":
        data = host.array.asi8
    elif dtype.kind == "O":
        data, levels = host.factorize()
        levels = pa.array(levels.tolist())
    else:
        dtype = getattr(dtype, "numpy_dtype", dtype)  # any of cuDF's columns can hold nulls
        data = host.to_numpy(dtype, na_value=0)
    data = cupy.asarray(np.where(is_null, data.dtype.type(3 if levels is None else 0), data))
    return Series(dtype, data, cupy.asarray(is_null) if is_null.any() else None, levels)
