"""Reads the tables for `train`: chooses their columns, and infers or follows their kinds."""

from argparse import Namespace
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.cli.messages import quote_cell, tell
from gpuboost.cli.reading.cells import MISSING_WORDS, CellReader
from gpuboost.cli.reading.files import open_table
from gpuboost.cli.reading.inference import (
    are_booleans,
    are_codes,
    first_zero_padded,
    has_one_width,
    infer_kind,
)
from gpuboost.cli.reading.model_columns import ModelColumns
from gpuboost.cli.reading.parquet import FolderSource
from gpuboost.cli.reading.roles import Roles, Rows, role_names
from gpuboost.cli.reading.source import Batch, Source, first_true
from gpuboost.cli.tasks import CLASSIFICATION
from gpuboost.data.columns import Kind
from gpuboost.data.parquet import UNNAMED_INDEXES
from gpuboost.data.schema import Schema

_ADVICE = (
    " For a column of categories, pass --categorical-features, or for a target of labels, "
    f"--task {CLASSIFICATION}."
)


def read_training_table(arguments: Namespace, task: str | None) -> tuple[Rows, list[str]]:
    """Also returns the features that --categorical-features names."""
    source = _open(arguments.table, arguments, role_names(arguments))
    roles = Roles(source, arguments)
    ignored = set(source.listed_names(arguments.ignore))
    features = [
        source.find(name) if name else position
        for position, name in enumerate(source.names)
        if name.strip() not in ignored and position not in roles.flags
    ]
    categorical = _positions(source, getattr(arguments, "categorical_features", None) or ())
    numeric = _positions(source, arguments.numeric) | roles.numbers
    labels = roles.labels | ({roles.target} if task == CLASSIFICATION else set())
    numeric |= set() if task in (None, CLASSIFICATION) else {roles.target}

    batch = _whole(source, features, roles)
    reader = CellReader(source, arguments, advice=_ADVICE)
    features = [own for own in features if _is_named(source, batch, reader, own)]
    if not features:
        raise ValueError(f"{source.path} has no column left to learn from.")

    batch = _convert(source, batch, reader, numeric, categorical | labels)
    names = [source.names[own] for own in features]

    def with_numbers(part: Batch) -> pa.Table:
        present = [own for own in features if own in part.columns]
        texts = [own for own in present if own in numeric and part.columns[own].type == pa.string()]
        columns = part.columns | reader.read(part, dict.fromkeys(texts, Kind.NUMBER))
        return pa.table({source.names[own]: columns[own] for own in present})

    if isinstance(source, FolderSource):
        table = source.features(features, names, with_numbers)
    else:
        table = with_numbers(batch)
    return roles.rows(table, batch), [source.names[own] for own in features if own in categorical]


def read_alike(path: Path, arguments: Namespace, schema: Schema, *, has_text_labels: bool) -> Rows:
    """With the features and the kinds that a model, or the training table, has settled."""
    source = _open(path, arguments, [*(schema.names or ()), *role_names(arguments)])
    roles, reader = Roles(source, arguments), CellReader(source, arguments)
    # Only the training table must have the columns that the flags list.
    ignored = _positions(source, arguments.ignore, all_needed=path == arguments.table)
    others = dict.fromkeys(ignored, "--ignore") | roles.flags
    columns = ModelColumns(source, reader, schema, others)
    numeric = _positions(source, arguments.numeric, all_needed=path == arguments.table)
    for feature, position in enumerate(columns.positions):
        name = source.names[position]
        if position in others:
            raise ValueError(f"{others[position]} names {name!r}, a feature of --init-model.")
        if position in numeric and feature in schema.levels and arguments.init_model:
            raise ValueError(f"--numeric names {name!r}, which --init-model has as categories.")

    batch = _whole(source, columns.positions, roles)
    labels = roles.labels | ({roles.target} if has_text_labels else set())
    texts = {own for own in roles.flags if batch.columns[own].type == pa.string()}
    kinds = dict.fromkeys(texts - labels, Kind.NUMBER)
    if isinstance(source, FolderSource):
        batch.columns.update(reader.read(batch, kinds))
        features = source.features(
            columns.positions, columns.names, lambda part: columns.read(part, {})[0]
        )
    else:
        features, batch = columns.read(batch, kinds)
    for remark in columns.remarks():
        tell("note", f"{path}: {remark}")
    # Queries are numbered as in any training table, so that the same ones are held out.
    queries = Batch({own: batch.columns[own] for own in roles.labels}, batch.places)
    batch.columns.update(_convert(source, queries, reader, set(), roles.labels).columns)
    if has_text_labels and not source.is_typed:
        batch.columns[roles.target] = reader.tidy(batch.columns[roles.target], Kind.CATEGORY)
    return roles.rows(features, batch)


def _open(path: Path, arguments: Namespace, wanted: Collection[str]) -> Source:
    return FolderSource(path) if path.is_dir() else open_table(path, arguments, wanted)


def _whole(source: Source, features: list[int], roles: Roles) -> Batch:
    """A folder's features stay on disk."""
    if isinstance(source, FolderSource):
        return source.whole(list(roles.flags))
    batch = Batch.join(list(source.batches([*features, *roles.flags])))
    for remark in source.remarks():
        tell("note", f"{source.path}: {remark}")
    if len(batch) == 0:
        raise ValueError(f"{source.path} has a header, but no rows.")
    return batch


def _positions(source: Source, words: Collection[str], *, all_needed: bool = True) -> set[int]:
    if not all_needed:
        words = list(filter(source.has, [*words, *",".join(words).split(",")])) if words else []
    return {source.find(name) for name in source.listed_names(words)}


def _is_named(source: Source, batch: Batch, reader: CellReader, position: int) -> bool:
    """An empty column without a name is a spreadsheet's margin. One with cells is an error."""
    if source.is_typed:
        return not source.names[position].startswith(UNNAMED_INDEXES)
    if source.names[position]:
        return True
    if first_true(reader.tidy(batch.columns[position], Kind.CATEGORY).is_valid()) is None:
        return False
    raise ValueError(
        f"{source.path}: column {position + 1} has no name. Name it, or if it only numbers the "
        "rows, pass --ignore ''."
    )


def _convert(
    source: Source, batch: Batch, reader: CellReader, numeric: set[int], categorical: set[int]
) -> Batch:
    def kind_of(position: int) -> tuple[Kind, str | None]:
        if position in numeric:
            return Kind.NUMBER, None
        return _kind_of(source, batch, reader, position, position in categorical)

    strings = [own for own, cells in batch.columns.items() if cells.type == pa.string()]
    strings = [own for own in strings if own in numeric or not source.is_typed]
    kinds = {}
    for position, (kind, note) in zip(
        strings, reader.each_column(batch, kind_of, strings), strict=True
    ):
        kinds[position] = kind
        if note:
            tell("note", note)

    texts = [position for position, kind in kinds.items() if kind == Kind.CATEGORY]
    columns = {own: reader.tidy(batch.columns[own], kinds.pop(own)) for own in texts}
    for position, cells in columns.items():
        _note_missing_word(source, batch, position, cells)
    for position, values in reader.read(batch, kinds, is_whole_file=True).items():
        is_small = kinds[position] == Kind.NUMBER and pc.max(values).as_py() in (0, 1)
        is_boolean = is_small and are_booleans(reader.tidy(batch.columns[position], Kind.NUMBER))
        columns[position] = values.cast(pa.bool_()) if is_boolean else values
    return replace(batch, columns=batch.columns | columns)


def _kind_of(
    source: Source, batch: Batch, reader: CellReader, position: int, is_categorical: bool
) -> tuple[Kind, str | None]:
    """With a note for the user, if the kind may surprise."""
    cells = reader.tidy(batch.columns[position], Kind.NUMBER)
    if is_categorical:
        return Kind.NUMBER if are_codes(cells) else Kind.CATEGORY, None
    row = first_zero_padded(cells)
    if row is None:
        return infer_kind(cells), None
    padded = f"{source.locate(batch, position, row)}: {quote_cell(cells[row])} has a leading zero"
    if not has_one_width(cells):
        raise ValueError(f"{padded}. For a column of numbers, pass --numeric.{_ADVICE}")
    return Kind.CATEGORY, f"{padded}, so the column is read as text. --numeric reads it as numbers."


def _note_missing_word(source: Source, batch: Batch, position: int, cells: pa.ChunkedArray) -> None:
    row = first_true(pc.is_in(cells, pa.array(MISSING_WORDS)))
    if row is not None:
        word = quote_cell(cells[row])
        tell(
            "note",
            f"{source.locate(batch, position, row)}: {word} is kept as text. If it means a missing "
            f"value, pass --missing={word}.",
        )
