"""Writes batches of rows as CSV, TSV or Parquet, to a file or to standard output."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gpuboost.cli.messages import printable
from gpuboost.cli.paths import compression_of, format_of, guarded_output

_SEPARATORS = {"csv": ",", "tsv": "\t"}
_FORMULA = r"^[\s\p{Z}]*[-+=@]|^[\t\r]"
_SIGNED_NUMBER = r"^ *[-+][.,]?\d[\d.,]*([eE][-+]?\d+)?%? *$"
# With the other separators too, at which a spreadsheet of another locale would split the cell.
_NEEDS_QUOTES = r'[",;\t\r\n]'


@contextmanager
def open_stream(path: Path | None, *inputs: Path) -> Iterator[tuple[BinaryIO, bool]]:
    """Also yields whether it is a terminal. A file changes only if the block succeeds."""
    with ExitStack() as stack:
        stream: BinaryIO
        if path is None:
            stream, is_terminal = sys.stdout.buffer, sys.stdout.isatty()
            stack.callback(stream.flush)
        else:
            temporary = stack.enter_context(guarded_output(path, *inputs))
            stream = stack.enter_context(temporary.open("wb"))
            is_terminal = stream.isatty()
            if compression := compression_of(path):
                stream = stack.enter_context(pa.CompressedOutputStream(stream, compression))
        yield stream, is_terminal


@contextmanager
def open_output(
    path: Path | None, file_format: str | None, *inputs: Path
) -> Iterator[Callable[[pa.Table], None]]:
    """`open_stream`, but yields a function that writes a batch."""
    if path is not None:
        file_format = file_format or format_of(path)
        if file_format == "parquet" and compression_of(path):
            raise ValueError(f"{path}: Parquet is compressed already. Name it .parquet.")
    with open_stream(path, *inputs) as (stream, is_terminal), ExitStack() as stack:
        if file_format != "parquet":
            yield _TextWriter(stream, _SEPARATORS[file_format or "csv"], is_terminal).write
        elif is_terminal:
            raise ValueError("Parquet is not for a terminal. Pass --output.")
        else:
            yield _ParquetWriter(stream, stack).write


class _ParquetWriter:
    def __init__(self, stream: BinaryIO, stack: ExitStack) -> None:
        self._stream, self._stack = stream, stack
        self._writer: pq.ParquetWriter | None = None

    def write(self, batch: pa.Table) -> None:
        if self._writer is None:
            self._writer = self._stack.enter_context(pq.ParquetWriter(self._stream, batch.schema))
        if len(batch):
            self._writer.write_table(batch)


class _TextWriter:
    """Arrow's own CSV writer would put quotes around all text, ids and names included."""

    def __init__(self, stream: BinaryIO, separator: str, is_terminal: bool) -> None:
        self._stream, self._separator, self._is_terminal = stream, separator, is_terminal
        self._has_header = False

    def write(self, batch: pa.Table) -> None:
        if not self._has_header:
            names = self._cells("", pa.array(batch.column_names)).to_pylist()
            self._stream.write((self._separator.join(names) + "\n").encode())
            self._has_header = True
        if len(batch):
            columns = map(self._cells, batch.column_names, batch.columns)
            lines = pc.binary_join_element_wise(*columns, self._separator).combine_chunks()
            text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
            self._stream.write(text[0].as_buffer())
            self._stream.write(b"\n")

    def _cells(self, name: str, values: pa.Array) -> pa.Array:
        try:
            cells = values.cast(pa.string()).fill_null("")  # floats in full, and no longer
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
            raise ValueError(
                f"Column {name!r} holds {values.type}, which only Parquet output can keep."
            ) from error
        if pa.types.is_primitive(values.type):
            return cells
        is_formula = pc.and_not(_matches(cells, _FORMULA), _matches(cells, _SIGNED_NUMBER))
        cells = pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)
        if self._is_terminal:
            cells = pa.array(map(printable, cells.to_pylist()), pa.string())
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
        return pc.if_else(_matches(cells, _NEEDS_QUOTES), quoted, cells)


def _matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, pattern)
