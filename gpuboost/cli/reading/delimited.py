"""CSV and TSV files, as batches of text cells with the line on which each row starts."""

import io
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpuboost.cli.messages import counted, quote_cell
from gpuboost.cli.paths import compression_of
from gpuboost.cli.reading.header import LINES_SEARCHED, find_header
from gpuboost.cli.reading.source import Batch, Source, first_true

BATCH_CHARACTERS = 2**23
# Past this, a quote that is never closed would take the rest of the file into memory.
MAX_ROW_CHARACTERS = 2**25
_ENCODING_ADVICE = (
    "Name its encoding with --encoding, such as cp1252 for a Western spreadsheet's CSV, or utf-16 "
    "for its Unicode text."
)


class DelimitedSource(Source):
    place_word = "line"
    is_typed = False
    separator: str

    def __init__(
        self,
        path: Path,
        wanted: Collection[str],
        *,
        encoding: str,
        separator: str | None,
        header_line: int | None,
    ) -> None:
        """`wanted` are names to recognise the header by."""
        self.path, self._encoding = path, encoding
        with self._opened() as text:
            lines = list(islice(text, (header_line or 0) + 2 * LINES_SEARCHED))
        if any("\0" in line for line in lines):
            raise ValueError(f"{path} holds NUL characters as {encoding}. {_ENCODING_ADVICE}")
        lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
        header = find_header(lines, wanted, separator, header_line)
        if header is None:
            fault = f"has no names on line {header_line}" if header_line else "is empty"
            raise ValueError(f"{path} {fault}.")
        self._header, self.separator, self._empty_rows = header, header.separator, 0
        last_named = max(position for position, name in enumerate(header.names) if name)
        super().__init__(path, header.names[: last_named + 1])

    def remarks(self) -> list[str]:
        remarks = []
        if self._header.has_title:
            remarks.append(f"Skipped the text above the header on line {self._header.first_line}.")
        if self._empty_rows:
            remarks.append(f"Skipped {counted(self._empty_rows, 'empty row')}.")
        return remarks

    def describe_absent(self, names: Sequence[str]) -> str:
        return (
            f"{super().describe_absent(names)} If line {self._header.first_line}, split at "
            f"{self.separator!r}, is not its header, pass --header-line or --separator."
        )

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        line, unfinished, empty_rows = self._header.last_line + 1, "", 0
        with self._opened() as text:
            for _ in range(self._header.last_line):
                text.readline()
            while True:
                more = text.read(max(BATCH_CHARACTERS, len(unfinished))) + text.readline()
                if unfinished and (not more or len(unfinished) > MAX_ROW_CHARACTERS):
                    raise ValueError(f"{self.path}, line {line}: a quote is never closed.")
                is_last = not more.endswith("\n")
                lines = unfinished + more + ("\n" if more and is_last else "")
                batch, line_count, unfinished, empty_count = self._parse(lines, line)
                line, empty_rows = line + line_count, empty_rows + empty_count
                yield Batch({own: batch.columns[own] for own in positions}, batch.places)
                if is_last and not unfinished:
                    break
        self._empty_rows = empty_rows

    @contextmanager
    def _opened(self) -> Iterator[TextIO]:
        """With every kind of line end as a line feed, within quotes too."""
        try:
            with (
                pa.input_stream(self.path, compression_of(self.path)) as data,
                io.TextIOWrapper(data, self._encoding) as text,
            ):
                yield text
        except UnicodeError as error:
            raise ValueError(
                f"{self.path} is not {self._encoding} text. {_ENCODING_ADVICE}"
            ) from error
        except OSError as error:
            raise ValueError(f"{self.path} cannot be read: {error}") from error

    def _parse(self, lines: str, first_line: int) -> tuple[Batch, int, str, int]:
        """The rows, the lines that they take, the rest of the text, and the empty rows left out."""
        # The last record is then this empty line, or else one whose quote is still open.
        table, misfits = _split((lines + "\n").encode(), self.separator, len(self._header.names))
        fits = np.ones(len(table) + len(misfits), bool)
        fits[[misfit.number - 1 for misfit in misfits]] = False
        heights, unfinished = np.ones(len(fits), np.int64), ""
        if len(fits) != lines.count("\n") + 1:
            heights[fits] += sum(pc.count_substring(own, "\n").to_numpy() for own in table.columns)
            heights[~fits] += np.array([misfit.text.count("\n") for misfit in misfits], np.int64)
        starts = np.cumsum(heights) - heights
        if heights.max() > 1:
            each_line = lines.split("\n")
            unfinished = "\n".join(each_line[starts[-1] :])
            self._check_quotes(each_line, starts, first_line)

        misfits = [misfit for misfit in misfits if misfit.number < len(fits)]
        for misfit in misfits:
            if misfit.text.replace(self.separator, "").strip():
                raise ValueError(
                    f"{self.path}, line {first_line + starts[misfit.number - 1]} has "
                    f"{counted(misfit.actual_columns, 'cell')}, but the header on line "
                    f"{self._header.first_line} has {misfit.expected_columns}: "
                    f"{quote_cell(misfit.text)}. Quote cells that hold {self.separator!r}, or "
                    "name the right header with --header-line."
                )
        places = first_line + starts[:-1][fits[:-1]]
        batch = _without_empty_rows(Batch(dict(enumerate(table[: len(places)].columns)), places))
        self._check_unnamed(batch)
        return batch, int(starts[-1]), unfinished, len(fits) - 1 - len(batch)

    def _check_quotes(self, lines: list[str], starts: np.ndarray, first_line: int) -> None:
        """Two stray quotes would make one cell of all the rows between them."""
        tall = np.flatnonzero(np.diff(starts) > 1)
        records = pa.array(["\n".join(lines[starts[own] : starts[own + 1]]) for own in tall], "str")
        mark = rf"\x{ord(self.separator):02x}"
        cell = rf'(?:"(?:[^"]|"")*" *|[^"{mark}\n][^{mark}\n]*|)'
        wrong = first_true(pc.invert(pc.match_substring_regex(records, f"^{cell}({mark}{cell})*$")))
        if wrong is not None:
            raise ValueError(
                f"{self.path}, line {first_line + starts[tall[wrong]]}: a quote opens a cell, and "
                "the next quote, on a later line, does not end it. Write a quote as two within a "
                "quoted cell."
            )

    def _check_unnamed(self, batch: Batch) -> None:
        """A cell past the last name is the sign of a row that a stray separator has shifted."""
        for position in range(len(self.names), len(batch.columns)):
            row = first_true(_is_filled(batch.columns[position]))
            if row is not None:
                raise ValueError(
                    f"{self.path}, line {batch.places[row]}: column {position + 1} holds "
                    f"{quote_cell(batch.columns[position][row])}, but has no name in the header "
                    f"on line {self._header.first_line}."
                )


def _split(data: bytes, separator: str, width: int) -> tuple[pa.Table, list]:
    """The records that have `width` cells, and the others."""
    misfits = []

    def set_aside(record: pyarrow.csv.InvalidRow) -> str:
        misfits.append(record)
        return "skip"

    names = list(map(str, range(width)))
    table = pyarrow.csv.read_csv(
        pa.py_buffer(data),
        # Only a single thread numbers the records.
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()), check_utf8=False
        ),
    )
    return table, misfits


def _is_filled(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.not_equal(pc.utf8_trim_whitespace(cells), "")


def _without_empty_rows(batch: Batch) -> Batch:
    suspects = np.arange(len(batch))
    for cells in batch.columns.values():
        suspects = suspects[~_is_filled(cells.take(suspects)).to_numpy()]
        if len(suspects) == 0:
            return batch
    return batch.filter(~np.isin(np.arange(len(batch)), suspects))
