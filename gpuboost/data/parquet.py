"""Parquet files as one table, which is read in batches. Importing this needs PyArrow."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpuboost.data.columns import Column, array_column
from gpuboost.data.frames import Frame, open_frame
from gpuboost.data.pieces import Form, Pieces, Reread
from gpuboost.data.schema import quote_all

SUFFIXES = (".parquet", ".pq")
UNNAMED_INDEXES = ("__index_level_", "__null_dask_index__")
BATCH_CELLS = 2**21
_BUFFER_BYTES = 2**16
_POLARS_STEM = re.compile("[0-9a-f]{8}")  # 0000000a follows 00000009

FilePath: TypeAlias = str | os.PathLike[str]
ReadColumns: TypeAlias = Callable[[Sequence[str]], Iterable[pa.Table]]
"""A pass over the rows of some columns."""


def list_files(paths: FilePath | Sequence[FilePath]) -> list[Path]:
    """A list keeps its order. A folder's files come by name, with part-2 before part-10."""
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not isinstance(given, Sequence) or not given:
        raise ValueError(f"path must be a file, a folder or a list of them, got {paths!r}.")
    files = []
    for path in map(Path, given):
        if not path.exists() and re.search(r"[*?]|^\w\w+:/", str(path)):
            raise ValueError(
                f"{path} does not exist. A path is a local file or folder, not a pattern or a URL."
            )
        files += (found := list(_files_in(path)) if path.is_dir() else [path])
        if not found:
            raise ValueError(f"{path} holds no file whose name ends in {' or '.join(SUFFIXES)}.")
    return files


def _files_in(folder: Path) -> Iterator[Path]:
    # Without what Spark and Dask leave beside the data.
    paths = [own for own in folder.iterdir() if not own.name.startswith(("_", "."))]
    tables = [own for own in paths if own.suffix.lower() in SUFFIXES or own.is_dir()]
    is_counted_in_hex = all(_POLARS_STEM.fullmatch(own.stem) for own in tables)
    for path in sorted(tables, key=None if is_counted_in_hex else _natural_key):
        if not path.is_dir():
            yield path
        elif "=" in path.name:
            raise ValueError(
                f"{path} is a Hive-style partition, whose column {path.name.partition('=')[0]!r} "
                "is in the folder's name and would be lost. Write the files without partitions."
            )
        else:
            yield from _files_in(path)


def _natural_key(path: Path) -> tuple[list[Any], str]:
    parts = re.split(r"([0-9]+)", path.name)
    return [int(own) if place % 2 else own for place, own in enumerate(parts)], path.name


class ParquetFile:
    def __init__(self, path: Path) -> None:
        self.path, self._stamp = path, _stamp_of(path)
        with self._opened() as file:
            self.schema, self.row_count = file.schema_arrow, int(file.metadata.num_rows)

    def batches(self, names: Sequence[str]) -> Iterator[pa.Table]:
        with self._opened() as file:
            for batch in file.iter_batches(max(BATCH_CELLS // len(names), 1), columns=names):
                yield pa.table([plain(batch.column(name)) for name in names], names=names)

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        if _stamp_of(self.path) != self._stamp:
            raise ValueError(f"{self.path} has changed since it was first read.")
        try:
            # With read-ahead, Arrow would hold the whole file, and without a buffer a row group.
            with pq.ParquetFile(self.path, pre_buffer=False, buffer_size=_BUFFER_BYTES) as file:
                yield file
        except (pa.ArrowInvalid, OSError) as error:
            raise ValueError(f"{self.path} cannot be read as Parquet: {error}") from error


def _stamp_of(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def plain(cells: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    """With one type for all text, and no dictionary, which would differ from batch to batch."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if cells.type in (pa.large_string(), pa.string_view()):
        cells = cells.cast(pa.string())
    return cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])


class ParquetTable:
    """Columns are found by name in each file, and their types may differ."""

    def __init__(self, paths: FilePath | Sequence[FilePath]) -> None:
        files = [ParquetFile(own) for own in list_files(paths)]
        self.files = [own for own in files if own.row_count] or files[:1]
        self.row_count = sum(own.row_count for own in self.files)
        first = self.files[0].schema.names
        later = {name: None for own in self.files[1:] for name in own.schema.names}
        self.names: list[str] = [*first, *sorted(later.keys() - first)]

    def require(self, names: Sequence[str]) -> None:
        for file in self.files:
            present = file.schema.names
            if absent := sorted(set(names) - set(present), key=names.index):
                has = f"It has {quote_all(present)}."
                raise ValueError(f"{file.path} has no column {quote_all(absent)}. {has}")
            if repeated := [own for own in names if file.schema.get_field_index(own) < 0]:
                raise ValueError(f"{file.path} has more than one column named {repeated[0]!r}.")

    def batches(self, names: Sequence[str]) -> Iterator[pa.Table]:
        self.require(names)
        for file in self.files:
            yield from file.batches(names)
        pa.default_memory_pool().release_unused()

    def column(self, name: str) -> pa.ChunkedArray:
        """Whole, in a type that holds the values of every file."""
        try:
            return pa.concat_tables(self.batches([name]), promote_options="permissive")[0]
        except (pa.ArrowTypeError, pa.ArrowInvalid) as error:
            raise ValueError(f"The files disagree on the type of {name!r}: {error}") from error


def read_parquet(
    paths: FilePath | Sequence[FilePath],
    columns: Sequence[str] | None,
    y: str,
    sample_weight: str | None,
    init_score: str | Sequence[str] | None,
    qid: str | None,
) -> dict[str, Any]:
    """The arguments of a `Dataset`. Only X is left in the files."""
    offsets = [init_score] if isinstance(init_score, str) else init_score
    if isinstance(columns, str) or not isinstance(offsets, list | tuple | None):
        raise TypeError("columns must be a list of names, and init_score a name or such a list.")
    optional = {"sample_weight": sample_weight, "qid": qid}
    vectors = {"y": y} | {role: name for role, name in optional.items() if name is not None}
    others = [*vectors.values(), *(offsets or ())]
    for name in [*others, *(() if columns is None else columns)]:
        if not isinstance(name, str):
            raise TypeError(f"Parquet columns go by their names, not by a {type(name).__name__}.")

    table = ParquetTable(paths)
    if columns is None:
        columns = [own for own in table.names if not own.startswith(UNNAMED_INDEXES)]
        columns = [own for own in columns if own not in others]
    names = list(columns)
    table.require([*others, *names])
    if y in names:
        raise ValueError(f"columns has {y!r}, which is the target.")
    if not (names and table.row_count):
        raise ValueError(f"The files have no {'rows' if names else 'column to learn from'}.")
    arguments = {role: table.column(name).to_numpy() for role, name in vectors.items()}
    if offsets:
        arguments["init_score"] = np.column_stack([table.column(own) for own in offsets])
    return {"X": as_pieces(table.batches, table.row_count, names), **arguments}


def as_pieces(read: ReadColumns, row_count: int, names: Sequence[str]) -> Pieces:
    def only(chosen: Sequence[str]) -> Iterable[Frame]:
        return Reread(lambda: (_as_frame(own, names) for own in read(chosen) if len(own)))

    return Pieces(only(names), row_count, Form(True, False, len(names), tuple(names)), None, only)


def _as_frame(batch: pa.Table, names: Sequence[str]) -> Frame:
    """The batch need have only the columns that will be opened."""

    def open_column(place: int) -> Column:
        cells = batch.column(names[place])
        # There are so many short columns that narwhals' calls would take most of a pass.
        is_whole = pa.types.is_integer(cells.type) and cells.null_count == 0
        if is_whole or pa.types.is_floating(cells.type):
            return array_column(cells.to_numpy())
        frame = open_frame(batch.select([names[place]]))
        assert frame is not None
        return frame.open_column(0)

    return Frame((len(batch), len(names)), names, None, open_column)
