"""The levels of a categorical column. They are matched by value: 7, 7.0 and never "7"."""

import math
import numbers
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np

from gpuboost.backends.memory import module_of
from gpuboost.backends.protocol import Array
from gpuboost.caches import cached_property, kept_with
from gpuboost.data.columns import as_numpy_time, is_missing
from gpuboost.data.tables import Recoder

Level: TypeAlias = str | int | float
UNSEEN = -1.0
_TABLE_REACH = 2**20
_TIME_LEVEL = re.compile(r"-?\d+-\d\d-\d\d(T[\d:.]+)?|(-?\d+ days?, )?\d+:\d\d:[\d.]+")


def as_level(value: Any) -> Level | None:
    """None if it is missing. What is neither text nor a number, like an interval, is its text."""
    if type(value) in (str, int):
        return value
    if is_missing(value):
        return None
    # Libraries spell times differently, and Polars hands over no more than microseconds.
    time = None if isinstance(value, float) else as_numpy_time(value)
    if isinstance(time, np.datetime64):
        return str(np.datetime_as_string(time.astype("M8[us]"), "auto"))
    if time is not None:
        return str(time.astype("m8[us]").item())
    if isinstance(value, numbers.Real | Decimal | np.bool_):
        return int(value) if float(value).is_integer() else float(value)  # type: ignore[arg-type]
    return str.__str__(value) if isinstance(value, str) else str(value)


@dataclass(frozen=True)
class Levels:
    values: tuple[Level, ...]
    """A level's number is its place here."""
    unseen: float = field(default=math.nan, compare=False)
    """The number of a value that is no level."""

    @classmethod
    def of(cls, found: Iterable[Any]) -> "Levels":
        """In an order that depends on nothing but the values. 0 is first, so that an implicit
        zero of a sparse matrix is its own number."""
        distinct = set(map(as_level, found))
        text = sorted(level for level in distinct if isinstance(level, str))
        nonzero = sorted(level for level in distinct if isinstance(level, int | float) and level)
        return cls((*([0] if 0 in distinct else []), *nonzero, *text))

    def __len__(self) -> int:
        return len(self.values)

    def could_hold(self, value: Any) -> bool:
        """Whether the value is of a sort that some level is, and so at worst an unseen one."""
        if not isinstance(as_level(value), str):
            return self.has_numbers
        return self.has_text if as_numpy_time(value) is None else self.has_times

    @cached_property
    def has_text(self) -> bool:
        return any(isinstance(level, str) for level in self.values)

    @cached_property
    def has_times(self) -> bool:
        """Whether some text is what `as_level` makes of a date or a duration."""
        return any(isinstance(own, str) and _TIME_LEVEL.fullmatch(own) for own in self.values)

    @cached_property
    def has_numbers(self) -> bool:
        return not all(isinstance(level, str) for level in self.values)

    @cached_property
    def _numbers(self) -> dict[Level | None, float]:
        return {None: math.nan, **{level: number for number, level in enumerate(self.values)}}

    def numbers_of(self, values: Sequence[Any]) -> np.ndarray:
        """float32, with NaN for a value that is missing."""
        return np.array([self._numbers.get(as_level(own), self.unseen) for own in values], "f4")

    def number_of(self, value: float) -> float:
        """`numbers_of` for one Python number."""
        return self._numbers.get(value, self.unseen) if value == value else value

    def recoder(self, dtype: np.dtype) -> Recoder:
        """`numbers_of` for NumPy or CuPy vectors of a numeric dtype."""
        return kept_with(self, dtype.kind, lambda: self._make_recoder(dtype))

    def _make_recoder(self, dtype: np.dtype) -> Recoder:
        unseen = self.unseen
        known = [level for level in self.values if not isinstance(level, str)]
        common = np.dtype({"u": np.uint64, "i": np.int64, "b": np.int64}.get(dtype.kind, "f8"))
        if common.kind == "f":
            known = [level for level in known if float(level) == level]
        else:
            bounds = np.iinfo(common)
            known = [n for n in known if isinstance(n, int) and bounds.min <= n <= bounds.max]
        # The last place is for values above every level.
        ascending = np.array([*sorted(known), 0], common)
        numbers = np.append(self.numbers_of(sorted(known)), np.float32(self.unseen))

        def search(values: Array) -> Array:
            with module_of(values) as xp:
                others = xp.where(values == values, unseen, np.nan).astype(np.float32)
                levels, values = xp.asarray(ascending), values.astype(common)
                places = xp.searchsorted(levels[:-1], values)
                return xp.where(levels[places] == values, xp.asarray(numbers)[places], others)

        low, high = (min(known), max(known)) if known else (0, math.inf)
        if not (-_TABLE_REACH < low <= high < _TABLE_REACH and high - low < 64 * len(known)):
            return search
        low, high = math.floor(low) - 1, math.ceil(high) + 1
        table = np.full(high + 1 - low, unseen, np.float32)
        whole = [level for level in known if isinstance(level, int)]
        table[np.array(whole, np.intp) - low] = self.numbers_of(whole)

        def look_up(values: Array) -> Array:
            """Spares whole numbers the binary search, whose branches no CPU predicts."""
            if not isinstance(values, np.ndarray):
                return search(values)
            floats = values.astype(np.float64)
            places = np.fmin(np.fmax(floats, low), high).astype(np.intp)
            found, others = table.take(places - low), np.flatnonzero(places != floats)
            if len(others):
                found[others] = search(values[others])
            return found

        return look_up
