"""Logical columns, each as many libraries and types hold it."""

import datetime as dt
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

ROWS = 240
EPOCH, SECOND = dt.datetime(1970, 1, 1), dt.timedelta(seconds=1)
ZONE = "America/New_York"


def pandas_of(dtype, finish=lambda series: series):
    def frame(cells):
        # An index by which rows must not be looked up.
        index = np.arange(len(cells))[::-1] // 2
        return finish(pd.Series(cells, index, dtype)).to_frame("x")

    return frame


def polars_of(dtype):
    def frame(cells):
        series = pl.Series("x", cells, dtype)
        return pl.concat([series[:7], series[7:100], series[100:]], rechunk=False).to_frame()

    return frame


def arrow_of(kind, finish=lambda chunk: chunk):
    def frame(cells):
        parts = cells[:7], [], cells[7:100], cells[100:]
        return pa.table({"x": pa.chunked_array([finish(pa.array(part, kind)) for part in parts])})

    return frame


def forms(pandas=(), polars=(), arrow=(), **others):
    """By name, functions from a list of Python values to a frame with the one column "x"."""
    found = {f"pandas {dtype}": pandas_of(dtype) for dtype in ("object", *pandas)}
    found |= {f"polars {dtype!s:.60}": polars_of(dtype) for dtype in polars}
    for kind in arrow:
        table = found[f"arrow {kind}"] = arrow_of(kind)
        found[f"pandas on arrow {kind}"] = partial(as_pandas, table)
    return found | {"arrow batch": partial(as_batch, arrow_of(arrow[0]))} | others


def as_pandas(table, cells):
    return table(cells).to_pandas(types_mapper=pd.ArrowDtype)


def as_batch(table, cells):
    return pa.record_batch({"x": table(cells)["x"].combine_chunks()})


def categoricals(values, kind=None):
    """With an unused level, the levels in reverse, and a dictionary for each chunk."""
    return {
        "pandas category": pandas_of(pd.CategoricalDtype(values[::-1])),
        "pandas ordered": pandas_of(pd.CategoricalDtype(values, ordered=True)),
        "arrow dictionary": arrow_of(kind, pa.Array.dictionary_encode),
        "arrow null in dictionary": arrow_of(kind, lambda own: own.dictionary_encode("encode")),
    }


def sparse(dtype, fill_value):
    dense = pandas_of(object if dtype in (bool, object) else float)
    return lambda cells: dense(cells).astype(pd.SparseDtype(dtype, fill_value))


def seconds(value):
    if isinstance(value, dt.time):
        value = dt.datetime.combine(EPOCH, value)
    elif type(value) is dt.date:
        value = dt.datetime.combine(value, dt.time())
    if isinstance(value, dt.datetime):
        value -= EPOCH.replace(tzinfo=value.tzinfo and dt.UTC)
    return value / SECOND


WHOLE = [0, 1, 2, 5, 100, 127, 3]
IDS = [2**53 + step for step in range(4)] + [2**63 - 1, -(2**63) + 1, 7]
HALVES = [-1.5, 0.0, 0.25, 2.0, 1000.5, np.inf, 7.0]
REALS = [-1e50, 0.0, 1e-50, 0.1, 1.7e9, 1.7e9 + 1, 7.0]
DECIMALS = [Decimal(text) for text in ("-1.10", "0.07", "0.57", "1.13", "4.35", "9876.54", "7.00")]
WORDS = ["", "Zoë", "a", "a ", "nan", "😀 long enough to leave a view's own bytes", "unused"]
DAYS = [dt.date(1969, 12, 1) + dt.timedelta(days) for days in (0, 31, 32, 900, 20_000, 20_001, 5)]
INSTANTS = [EPOCH + step * SECOND for step in (-9, 0, 60, 1.7e9, 1.7e9 + 1, 4e9, 5)]
FINE_INSTANTS = [instant + SECOND / 8 for instant in INSTANTS]
SPANS = [instant - EPOCH for instant in INSTANTS]
CLOCKS = [dt.time(*parts) for parts in ((0,), (0, 0, 1), (6,), (12, 30), (13,), (23, 59), (5,))]
INTERVALS = [pd.Interval(low, low + 1) for low in range(7)]


def stamps(*units, zone=None):
    return {
        "pandas": [f"datetime64[{unit}{f', {zone}' if zone else ''}]" for unit in units],
        "polars": [pl.Datetime(unit, zone) for unit in units if unit != "s"],
        "arrow": [pa.timestamp(unit, zone) for unit in units],
    }


# Each has its values, of which the last is in no row; their numbers, or None; and its forms.
COLUMNS = {
    "whole": (
        WHOLE,
        float,
        forms(
            ["float64", "float32", "float16", "Int8", "UInt64", "Float32"],
            [pl.Int8, pl.UInt64, pl.Int128, pl.Decimal(9, 0)],
            [pa.int64(), pa.uint8(), pa.decimal128(9, 0)],
            sparse=sparse(float, 0.0),
        ),
    ),
    "halves": (
        HALVES,
        float,
        forms(["longdouble"], [pl.Float16, pl.Float32], [pa.float16(), pa.float32()]),
    ),
    "reals": (
        REALS,
        float,
        forms(["float64", "Float64"], [pl.Float64], [pa.float64()], sparse=sparse(float, np.nan)),
    ),
    "decimals": (
        DECIMALS,
        float,
        forms(
            [],
            [pl.Decimal(9, 2), pl.Decimal(38, 20)],
            [pa.decimal128(9, 2), pa.decimal32(9, 2), pa.decimal64(9, 2), pa.decimal256(50, 20)],
        ),
    ),
    "flags": (
        [False, True, True],
        float,
        forms(["boolean"], [pl.Boolean], [pa.bool_()], sparse=sparse(object, False)),
    ),
    "days": (
        DAYS,
        seconds,
        forms(
            ["datetime64[s]"],
            [pl.Date],
            [pa.date32(), pa.date64()],
            periods=pandas_of("datetime64[s]", lambda own: own.dt.to_period("D")),
        ),
    ),
    "instants": (INSTANTS, seconds, forms(**stamps("s", "ms", "us", "ns"))),
    "fine instants": (FINE_INSTANTS, seconds, forms(**stamps("ms", "us", "ns"))),
    "zoned": (
        [instant.replace(tzinfo=dt.UTC) for instant in INSTANTS],
        seconds,
        forms(**stamps("s", "ns", zone=ZONE))
        | forms(**stamps("us", zone="UTC"))
        | {"objects in a zone": pandas_of(f"datetime64[s, {ZONE}]", lambda s: s.astype(object))},
    ),
    "spans": (
        SPANS,
        seconds,
        forms(
            ["timedelta64[s]", "timedelta64[ns]"],
            [pl.Duration("ms"), pl.Duration("ns")],
            [pa.duration("s"), pa.duration("ns")],
        ),
    ),
    "clocks": (CLOCKS, seconds, forms([], [pl.Time], [pa.time32("s"), pa.time64("ns")])),
    "words": (
        WORDS,
        None,
        forms(
            ["str", "string[python]", "string[pyarrow]"],
            [pl.String, pl.Categorical, pl.Enum(WORDS[::-1])],
            [pa.string(), pa.large_string(), pa.string_view()],
            sparse=sparse(object, "a"),
            view_dictionary=arrow_of(pa.string_view(), pa.Array.dictionary_encode),
            **categoricals(WORDS, pa.string()),
        ),
    ),
    "bytes": (
        [word.encode() for word in WORDS],
        None,
        forms([], [pl.Binary], [pa.binary(), pa.large_binary(), pa.binary_view()]),
    ),
    "ids": (
        IDS,
        None,
        forms(["Int64"], [pl.Int64, pl.Int128], [pa.int64()], **categoricals(IDS, pa.int64())),
    ),
    "real levels": (REALS, None, categoricals(REALS, pa.float64())),
    "flag levels": ([False, True, True], None, {"pandas": pandas_of("category")}),
    "day levels": (DAYS, None, categoricals(DAYS, pa.date32())),
    "intervals": (INTERVALS, None, {"pandas": pandas_of(pd.CategoricalDtype(INTERVALS))}),
}
LIBRARIES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}


def mixed_columns(rows=400, seed=0):
    """NumPy columns of each kind, and a target that depends on all of them."""
    rng = np.random.default_rng(seed)
    columns = {
        "size": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(size=rows)),
        "city": np.array(["Oslo", "Lima", "Pune", "Kobe"])[rng.integers(4, size=rows)],
        "day": np.datetime64("2024-01-01", "ms") + rng.integers(99, size=rows).astype("m8[D]"),
        "code": rng.integers(-3, 9, rows),
    }
    y = np.isnan(columns["size"]) * 2.0 + (columns["city"] == "Lima") + columns["code"] % 2
    return columns, y + (columns["day"] > np.datetime64("2024-02-15"))


def draw(values, nulls=True, rows=ROWS):
    """Cells, and a target that tells their values apart. The last value is in no row."""
    options = [*values[:-1], *[None] * nulls]
    codes = np.random.default_rng(0).integers(len(options), size=rows)
    return [options[code] for code in codes], codes * 7 % 11 * 1.0
