"""One column of a data frame, in terms that no longer depend on the frame's library."""

import datetime
import math
import numbers
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from itertools import count
from types import ModuleType
from typing import Any

import numpy as np

from gpuboost.backends.memory import module_of, to_host
from gpuboost.backends.protocol import Array
from gpuboost.data.tables import Rows
from gpuboost.workers import slices

_UNITS = ("s", "ms", "us", "ns", "ps", "fs", "as")
_TABLE_ROWS = 256
_OBJECT_ROWS = 2**12  # so that text which NumPy has to make objects of stays in the cache


class Kind(Enum):
    NUMBER = "numbers"
    CATEGORY = "categories"
    TIME = "dates"
    """With or without a time of day. They become seconds since 1970."""
    ZONED_TIME = "dates with a time zone"
    DURATION = "durations"


@dataclass(frozen=True, kw_only=True)
class Column:
    kind: Kind | None
    """None if the column mixes kinds."""
    read: Callable[[Rows], Array]
    """Real numbers, with NaN where missing. Not for categories."""
    factorize: Callable[[], tuple[Array, Sequence[Any]]]
    """Each row's index into a list of values, or -1 if it is missing; and that list."""
    dtype: np.dtype = np.dtype(np.float64)  # noqa: RUF009 (a dtype is immutable)
    """One that holds whatever `read` returns."""


def array_column(values: Array) -> Column:
    """From a NumPy vector of any dtype, or a CuPy vector of numbers."""
    if values.dtype.kind in "OUST":
        return coded_column(*factorize_objects(values))
    kind = {"M": Kind.TIME, "m": Kind.DURATION}.get(values.dtype.kind, Kind.NUMBER)
    if values.dtype.kind in "cV":
        raise ValueError(f"its dtype is {values.dtype}")
    return Column(
        kind=kind,
        read=lambda rows: as_numbers(values[rows]),
        factorize=lambda: factorize_array(values),
        dtype=values.dtype if kind == Kind.NUMBER and values.itemsize < 8 else np.dtype("f8"),
    )


def coded_column(codes: np.ndarray, values: Sequence[Any]) -> Column:
    """From Python objects, whose own types say what kind of column they make."""
    examples = {_kind_of(value): value for value in values if not is_missing(value)}
    if None in examples:
        raise ValueError(f"it holds a {type(examples[None]).__name__}")
    kind = None if len(examples) > 1 else next(iter(examples), Kind.NUMBER)
    as_number = [] if kind in (None, Kind.CATEGORY) else [_number(value) for value in values]
    lookup = np.array([*as_number, np.nan])
    return Column(
        kind=kind, read=lambda rows: lookup[codes[rows]], factorize=lambda: (codes, values)
    )


def as_numbers(values: Array) -> Array:
    """Times become seconds, the same number whichever unit they came in."""
    if values.dtype.kind == "O":
        return np.array([_number(value) for value in values.tolist()], np.float64)
    if values.dtype.kind not in "mM":
        return values
    if np.datetime_data(values.dtype)[0] not in _UNITS:
        values = values.astype(f"{values.dtype.kind}8[s]")
    unit, multiple = np.datetime_data(values.dtype)
    seconds = ticks_as_seconds(values.astype(np.int64) * multiple, unit)
    seconds[np.isnat(values)] = np.nan
    return seconds


def ticks_as_seconds(ticks: Array, unit: str) -> Array:
    per_second = 1000 ** _UNITS.index(unit)
    return ticks // per_second + ticks % per_second / per_second


def factorize_array(values: Array) -> tuple[Array, list[Any]]:
    with module_of(values) as xp:
        codes, distinct = sorted_codes(values, xp)
    # `tolist` would turn nanoseconds into plain integers.
    return codes, list(distinct) if values.dtype.kind in "mM" else to_host(distinct).tolist()


def sorted_codes(values: Array, xp: ModuleType) -> tuple[Array, Array]:
    """Each value's index among the ascending distinct ones, or -1 for NaN; and those."""
    if xp is np and (found := _codes_by_table(values)):
        return found
    if values.dtype.kind in "biu" or (is_present := values == values).all():
        distinct = xp.unique(values)
        return xp.searchsorted(distinct, values), distinct
    distinct = xp.unique(values[is_present])
    return xp.where(is_present, xp.searchsorted(distinct, values), -1), distinct


def _codes_by_table(values: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Whole numbers that lie close together need no sort and no search. None for others."""
    if values.dtype.kind not in "biuf" or values.itemsize > 8 or len(values) < _TABLE_ROWS:
        return None
    low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    if not (-(2**52) < low <= high < 2**52 and high - low < len(values)):
        return None
    for_nan = math.floor(low) - 1
    whole = np.fmax(values, np.float64(for_nan)) if values.dtype.kind == "f" else values
    slots = whole.astype(np.intp)
    if whole is not values and (slots != whole).any():
        return None
    slots -= for_nan
    is_used = np.zeros(int(high) - for_nan + 1, bool)
    examples = np.empty(len(is_used), values.dtype)
    is_used[slots], examples[slots] = True, values
    is_used[0] = False
    return (np.cumsum(is_used) - 1).take(slots), examples[is_used]


def factorize_objects(values: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """In order of appearance. Hashing beats sorting so many objects."""
    code_of: dict[Any, int] = defaultdict(count().__next__)
    codes = np.empty(len(values), np.int32)
    try:
        for rows in slices(len(values), _OBJECT_ROWS):
            codes[rows] = np.fromiter(map(code_of.__getitem__, values[rows].tolist()), np.int32)
    except TypeError as error:
        raise ValueError(f"it holds values that cannot be compared ({error})") from error
    return codes, list(code_of)


def is_missing(value: Any) -> bool:
    equals_itself = value == value  # pandas' NA compares as NA, not as a bool
    return value is None or not (equals_itself is True or equals_itself is np.True_)


def _kind_of(value: Any) -> Kind | None:
    if isinstance(value, str | bytes | Enum):
        return Kind.CATEGORY
    if isinstance(value, datetime.timedelta | datetime.time | np.timedelta64):
        return Kind.DURATION
    if isinstance(value, datetime.date | np.datetime64):
        return Kind.ZONED_TIME if getattr(value, "tzinfo", None) else Kind.TIME
    return Kind.NUMBER if isinstance(value, numbers.Real | Decimal | np.bool_) else None


def as_numpy_time(value: Any) -> np.datetime64 | np.timedelta64 | None:
    """In UTC. A time of day is the duration since midnight. None for anything that is no time."""
    value = getattr(value, "asm8", value)  # with pandas' nanoseconds
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value, None) - datetime.datetime.min
    elif isinstance(value, datetime.datetime) and value.tzinfo:
        return np.datetime64(value.replace(tzinfo=None)) - np.timedelta64(value.utcoffset())
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return np.timedelta64(value)
    return np.datetime64(value) if isinstance(value, datetime.date | np.datetime64) else None


def _number(value: Any) -> float:
    if is_missing(value):
        return np.nan
    time = None if isinstance(value, float | int) else as_numpy_time(value)
    return float(value if time is None else as_numbers(np.array([time]))[0])
