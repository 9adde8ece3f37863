"""Converts text cells to a given kind, in the same way for training and for prediction.

A file has one decimal mark and one order of dates. Every candidate is tried, and is dropped at the
first cell that it cannot read. A value is given out only once the candidates that are left agree on
it, so no value depends on where the batches end.
"""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.cli.messages import quote_cell
from gpuboost.cli.reading.numbers import DECIMAL_MARKS, PROBE_CELLS, read_numbers, units_of
from gpuboost.cli.reading.source import Batch, Source, any_true, first_true
from gpuboost.cli.reading.times import DATE_ORDERS, read_dates, read_durations
from gpuboost.data.columns import Kind
from gpuboost.workers import Result, Workers, slices

MISSING_MARKERS = ("", "#N/A", "<NA>", r"\N", "NULL", "null", "NaN", "nan", "NAN", "NaT")
MISSING_WORDS = ("NA", "na", "N/A", "n/a", "None", "none", "Null", "?", ".")
"""Missing among numbers and dates. Among text they may be real, like NA for Namibia."""

_THREAD_ROWS = 2**13

_Readings = dict[str, pa.ChunkedArray]


class _Attempt(NamedTuple):
    cells: pa.ChunkedArray
    values: _Readings
    """Null where a way fails."""
    units: pa.ChunkedArray | None


@dataclass
class _Convention:
    """Something that a file does in one of several ways throughout."""

    flag: str
    ways: tuple[str, ...]
    given: str | None
    sure: bool
    ruled_out: dict[str, str] = field(default_factory=dict)
    """The cell that each dropped way could not read."""

    @property
    def candidates(self) -> list[str]:
        if self.given:
            return [self.given]
        return [way for way in self.ways if way not in self.ruled_out]


class CellReader:
    def __init__(self, source: Source, arguments: Namespace, *, advice: str = "") -> None:
        """`advice` ends the message about a cell that is not of its column's kind."""
        self._source, self._advice = source, advice
        self._workers = Workers(getattr(arguments, "n_jobs", None))
        self._units: dict[int, dict[str, str]] = defaultdict(dict)
        self._markers = pa.array([*MISSING_MARKERS, *arguments.missing])
        self._markers_and_words = pa.array([*MISSING_MARKERS, *MISSING_WORDS, *arguments.missing])
        decimal, order = arguments.decimal, arguments.date_order
        # Where commas separate the cells, as where a program wrote them, 1.234 is not a thousand.
        may_group_by_points = bool(decimal) or source.separator not in (",", None)
        dates = _Convention("--date-order", DATE_ORDERS, order, sure=bool(order))
        self._conventions = {
            Kind.NUMBER: _Convention("--decimal", DECIMAL_MARKS, decimal, may_group_by_points),
            Kind.TIME: dates,
            Kind.ZONED_TIME: dates,
            Kind.DURATION: _Convention("", ("",), None, sure=True),
        }

    def tidy(self, cells: pa.ChunkedArray, kind: Kind) -> pa.ChunkedArray:
        """Without padding, and null where missing."""
        if any(map(_may_have_spaces, cells.chunks)):
            cells = pc.utf8_trim_whitespace(cells)
        missing = self._markers if kind == Kind.CATEGORY else self._markers_and_words
        is_missing = pc.is_in(cells, missing)
        return pc.if_else(is_missing, None, cells) if any_true(is_missing) else cells

    def read(
        self, batch: Batch, kinds: Mapping[int, Kind], *, is_whole_file: bool = False
    ) -> dict[int, pa.ChunkedArray]:
        """The columns at the positions in `kinds`, which are numbers, dates or durations."""
        readings = dict(self._narrow_all(batch, kinds))
        values = {}
        for position, kind in kinds.items():
            own, convention = readings.pop(position), self._conventions[kind]
            if not is_whole_file and _first_dispute(own, convention) is not None:
                self._look_through_file(convention, kinds)
            if (row := _first_dispute(own, convention)) is not None:
                choices = (f"{convention.flag} {way} for {own[way][row]}" for way in own)
                raise ValueError(
                    f"{self._cite(batch, position, row)} is ambiguous, and no other cell settles "
                    f"it. Pass {', or '.join(choices)}."
                )
            values[position] = own[convention.candidates[0]]
        return values

    def _look_through_file(self, convention: _Convention, kinds: Mapping[int, Kind]) -> None:
        positions = [own for own, kind in kinds.items() if self._conventions[kind] is convention]
        for batch in self._source.batches(positions):
            dict(self._narrow_all(batch, {own: kinds[own] for own in positions}))
            if len(convention.candidates) == 1:
                return

    def each_column(
        self, batch: Batch, work: Callable[[int], Result], positions: Sequence[int]
    ) -> list[Result]:
        """On `--n-jobs` threads, since Arrow's functions use one each."""
        if len(batch) < _THREAD_ROWS:
            return list(map(work, positions))
        with closing(self._workers):
            return self._workers.map(work, positions)

    def _narrow_all(
        self, batch: Batch, kinds: Mapping[int, Kind]
    ) -> Iterator[tuple[int, _Readings]]:
        """A few columns at a time, since an attempt holds a copy of their text."""
        positions = list(kinds)
        for part in slices(len(positions), self._workers.count):
            group = positions[part]
            attempts = self.each_column(batch, lambda own: self._try(batch, own, kinds[own]), group)
            for position, attempt in zip(group, attempts, strict=True):
                yield position, self._narrow(batch, position, kinds[position], attempt)

    def _try(self, batch: Batch, position: int, kind: Kind) -> _Attempt:
        """Reads a column in each way that is left."""
        cells, convention = self.tidy(batch.columns[position], kind), self._conventions[kind]
        values: _Readings = {}
        for way in convention.candidates:
            if any(own.null_count == cells.null_count for own in values.values()):
                # A way has read them all, so of the others' failures only the first matters.
                probe = _parse(cells[:PROBE_CELLS], kind, way, convention.sure)
                if probe.null_count > cells[:PROBE_CELLS].null_count:
                    rest = pa.nulls(len(cells) - len(probe), probe.type)
                    values[way] = pa.chunked_array([*probe.chunks, rest])
                    continue
            values[way] = _parse(cells, kind, way, convention.sure)
        return _Attempt(cells, values, units_of(cells) if kind == Kind.NUMBER else None)

    def _narrow(self, batch: Batch, position: int, kind: Kind, attempt: _Attempt) -> _Readings:
        """Drops the ways that failed."""
        cells, convention = attempt.cells, self._conventions[kind]
        readings: _Readings = {}
        failures = []
        for way in convention.candidates:
            values = attempt.values[way]
            if values.null_count > cells.null_count:
                row = pc.index(pc.and_(values.is_null(), cells.is_valid()), True).as_py()
                failures.append((values.null_count, row))
                convention.ruled_out[way] = self._cite(batch, position, row)
            else:  # equal readings share their memory
                readings[way] = next(filter(values.equals, readings.values()), values)
        if not readings:
            _, odd_row = min(failures)  # as judged by the way that reads the most cells
            raise ValueError(self._describe_odd(batch, position, odd_row, kind))
        if attempt.units is not None:
            self._check_units(batch, position, attempt.units)
        return readings

    def _check_units(self, batch: Batch, position: int, units: pa.ChunkedArray) -> None:
        """An amount may leave out the column's currency, but 12 among percentages is ambiguous."""
        first_cells = self._units[position]
        for unit in pc.unique(units).drop_null().to_pylist():
            if unit in first_cells:
                continue
            cited = self._cite(batch, position, pc.index(units, unit).as_py())
            for other, earlier in first_cells.items():
                if "%" in (unit, other) or (unit and other):
                    raise ValueError(
                        f"{cited} is in another unit than {earlier}. Write the column in one "
                        f"unit.{self._advice}"
                    )
            first_cells[unit] = cited

    def _describe_odd(self, batch: Batch, position: int, row: int, kind: Kind) -> str:
        cell = self.tidy(batch.columns[position][row : row + 1], kind)
        convention, cited = self._conventions[kind], self._cite(batch, position, row)
        ways = [way for way in convention.ways if _parse(cell, kind, way, True).null_count == 0]
        if not ways:
            return (
                f"{cited} does not fit a column of {kind.value}. Correct it, or if it means a "
                f"missing value, pass --missing={quote_cell(cell[0])}.{self._advice}"
            )
        needs = f"{cited} needs {convention.flag} {' or '.join(ways)}"
        conflict = convention.ruled_out.get(ways[0], cited)
        if conflict != cited and _parse(cell, kind, ways[0], convention.sure).null_count == 0:
            return f"{needs}, which does not fit {conflict}.{self._advice}"
        return f"{needs}.{self._advice}"

    def _cite(self, batch: Batch, position: int, row: int) -> str:
        place = self._source.locate(batch, position, row)
        return f"{place}: {quote_cell(batch.columns[position][row])}"


def _may_have_spaces(cells: pa.Array) -> bool:
    """Far quicker than a trim. As signed bytes, all beyond ASCII are below the space too."""
    return bool(np.frombuffer(cells.buffers()[2] or b"", np.int8).min(initial=127) <= ord(" "))


def _parse(cells: pa.ChunkedArray, kind: Kind, way: str, sure: bool) -> pa.ChunkedArray:
    if kind == Kind.NUMBER:
        return read_numbers(cells, way, sure=sure)
    if kind == Kind.DURATION:
        return read_durations(cells)
    return read_dates(cells, way, sure=sure, zoned=kind == Kind.ZONED_TIME)


def _first_dispute(readings: _Readings, convention: _Convention) -> int | None:
    first, *others = (readings[way] for way in convention.candidates)
    if not others or first is others[0]:
        return None
    return first_true(pc.not_equal(first.cast(others[0].type, safe=False), others[0]))
