"""Dates, times of day and durations, as programs and spreadsheets write them."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.cli.reading.distinct import for_distinct
from gpuboost.data.columns import Kind

DATE_ORDERS = ("dmy", "mdy")
"""Those that are tried without the flag. A year of four digits in front needs no order."""

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {"sept": 9} | {
    spelling: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelling in (name, name[:3], str(number), f"{number:02}")
}
_MONTH_NAME = f"({'|'.join(filter(str.isalpha, _MONTH_NUMBERS))})"
_CLOCK = (
    r"(?P<hour>\d{1,8}):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d+))?)?"
    r"\p{Zs}*(?P<half>am|pm)?"
)
_ZONE = r"(?P<zone> ?(?:z|utc|(?P<sign>[-+])(?P<zone_hour>\d\d)(?::?(?P<zone_minute>\d\d))?))?"
_DATE = rf"^(?P<year>\d+)\x00(?P<month>\w+)\x00(?P<day>\d+)(?:(?:t|,? +){_CLOCK}{_ZONE})?$"
_DURATION = rf"^(?:(?P<days>-?\d{{1,7}}) days?,? ?\+?)?(?P<minus>-)?(?:{_CLOCK})?$"
_FIRST_SHORT_YEAR = 1969  # as in POSIX
_MICROSECONDS = 10**6
_DAY = 86_400 * _MICROSECONDS


def read_dates(cells: pa.ChunkedArray, order: str, *, sure: bool, zoned: bool) -> pa.ChunkedArray:
    """Null where a cell is no date in that order, or differs from `zoned`.

    Unless `sure` of the order, years of two digits are not read: they could be any of the parts.
    """
    timestamp = pa.timestamp("us", "UTC" if zoned else None)
    with suppress(pa.ArrowInvalid):
        cells[:1].cast(timestamp)
        return cells.cast(timestamp)  # the quick way, for ISO 8601
    return for_distinct(cells, lambda own: _dates(own, order, sure, zoned).cast(timestamp))


def read_durations(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """A time of day is the duration since midnight. Null where a cell is neither."""
    return for_distinct(cells, _durations)


def time_shapes(cells: pa.Array) -> dict[Kind, pa.Array]:
    """Which cells have the shape of each kind, be they in the calendar or not."""
    zone = pc.struct_field(_date_parts(cells, "dmy", sure=True), "zone")
    return {
        Kind.TIME: pc.equal(zone, "").fill_null(False),
        Kind.ZONED_TIME: pc.not_equal(zone, "").fill_null(False),
        Kind.DURATION: _durations(cells).is_valid(),
    }


def _date_parts(cells: pa.Array, order: str, sure: bool) -> pa.StructArray:
    part, year = r"(\d\d?)", r"(\d{4}|\d\d)" if sure else r"(\d{4})"
    numeric = [year if letter == "y" else part for letter in order]
    layouts = [
        (rf"(\d{{4}})[-/.]{part}[-/.]{part}", "ymd"),
        (r"[-/.] ?".join(numeric), order),
        (rf"{part}[-. /]*{_MONTH_NAME}[-., /]*{year}", "dmy"),
        (rf"{_MONTH_NAME}[-. ]+{part}[-, ]+{year}", "mdy"),
    ]
    cells = pc.utf8_lower(cells)
    for pattern, letters in layouts:
        # With NULs between year, month and day, no later layout takes the date for its own.
        ordered = "\0".join(f"\\{letters.index(letter) + 1}" for letter in "ymd")
        cells = pc.replace_substring_regex(cells, f"^{pattern}($|[t, ])", ordered + r"\4")
    return pc.extract_regex(cells, _DATE)


def _dates(cells: pa.Array, order: str, sure: bool, zoned: bool) -> pa.Array:
    parts = _date_parts(cells, order, sure)
    year, day = _integers(parts, "year"), _integers(parts, "day")
    is_short = pc.utf8_length(_texts(parts, "year")).to_numpy() == 2
    year = np.where(is_short, _FIRST_SHORT_YEAR + (year - _FIRST_SHORT_YEAR) % 100, year)
    spelling = pc.index_in(_texts(parts, "month"), pa.array(list(_MONTH_NUMBERS))).fill_null(-1)
    month = np.array([*_MONTH_NUMBERS.values(), 0])[spelling.to_numpy()]
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (day - 1).astype("m8[D]")
    clock, is_clock = _clock(parts)
    offset = (_integers(parts, "zone_hour") * 60 + _integers(parts, "zone_minute")) * 60
    offset = np.where(_equals(parts, "sign", "-"), -offset, offset) * _MICROSECONDS

    is_valid = (month > 0) & (days.astype("M8[M]") == months) & is_clock & (clock < _DAY)
    is_valid &= _equals(parts, "zone", "") != zoned
    return pa.array(days.astype(np.int64) * _DAY + clock - offset, mask=~is_valid)


def _durations(cells: pa.Array) -> pa.Array:
    parts = pc.extract_regex(pc.utf8_lower(cells), _DURATION)
    clock, is_clock = _clock(parts)
    is_valid = is_clock & ~(_equals(parts, "days", "") & _equals(parts, "hour", ""))
    ticks = _integers(parts, "days") * _DAY + np.where(_equals(parts, "minus", "-"), -clock, clock)
    return pa.array(ticks, mask=~is_valid).cast(pa.duration("us"))


def _clock(parts: pa.StructArray) -> tuple[np.ndarray, np.ndarray]:
    """Microseconds, and whether the hour is one that its half of the day has."""
    hour, has_half = _integers(parts, "hour"), ~_equals(parts, "half", "")
    is_valid = ~has_half | ((hour >= 1) & (hour <= 12))
    hour = np.where(has_half, hour % 12 + 12 * _equals(parts, "half", "pm"), hour)
    seconds = (hour * 60 + _integers(parts, "minute")) * 60 + _integers(parts, "second")
    fraction = pc.utf8_slice_codeunits(pc.utf8_rpad(_texts(parts, "fraction"), 6, "0"), 0, 6)
    return seconds * _MICROSECONDS + fraction.cast(pa.int64()).to_numpy(), is_valid


def _texts(parts: pa.StructArray, name: str) -> pa.Array:
    return pc.struct_field(parts, name).fill_null("")


def _integers(parts: pa.StructArray, name: str) -> np.ndarray:
    """0 where the part is absent."""
    return pc.utf8_lpad(_texts(parts, name), 1, "0").cast(pa.int64()).to_numpy()


def _equals(parts: pa.StructArray, name: str, text: str) -> np.ndarray:
    return pc.equal(_texts(parts, name), text).to_numpy(zero_copy_only=False)
