"""Reads the table for `train`: chooses its columns, infers their kinds, and checks its rows."""

from argparse import Namespace
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.cli.messages import counted, quote_cell, tell
from gpuboost.cli.reading.cells import MISSING_WORDS, CellReader
from gpuboost.cli.reading.files import open_table
from gpuboost.cli.reading.inference import (
    are_booleans,
    are_codes,
    first_zero_padded,
    has_one_width,
    infer_kind,
)
from gpuboost.cli.reading.source import Batch, Source, first_true
from gpuboost.cli.tasks import CLASSIFICATION, REGRESSION
from gpuboost.data.columns import Kind

_PANDAS_UNNAMED_INDEX = "__index_level_"
_ADVICE = (
    " For a column of categories, pass --categorical-features, or for a target of labels, "
    f"--task {CLASSIFICATION}."
)


@dataclass(frozen=True)
class TrainingTable:
    features: pa.Table
    target: pa.ChunkedArray
    weights: np.ndarray | None
    categorical: list[str]
    """The features that --categorical-features names."""


def read_training_table(arguments: Namespace, task: str | None) -> TrainingTable:
    source = open_table(arguments, [arguments.target, *filter(None, [arguments.weight])])
    target = source.find(arguments.target)
    weight = None if arguments.weight is None else source.find(arguments.weight)
    if weight == target:
        raise ValueError("--weight and --target name the same column.")
    roles = [target] if weight is None else [target, weight]
    ignored = set(source.listed_names(arguments.ignore))
    features = [
        source.find(name) if name else position
        for position, name in enumerate(source.names)
        if name.strip() not in ignored and position not in roles
    ]
    categorical = _positions(source, getattr(arguments, "categorical_features", None) or ())
    numeric = _positions(source, arguments.numeric) | set(roles[1:])
    labels = {target} if task == CLASSIFICATION else set()
    numeric |= {target} if task == REGRESSION else set()

    batch = Batch.join(list(source.batches([*features, *roles])))
    for remark in source.remarks():
        tell("note", remark)
    if len(batch) == 0:
        raise ValueError(f"{source.path} has a header, but no rows.")
    reader = CellReader(source, arguments, advice=_ADVICE)
    features = [own for own in features if _is_named(source, batch, reader, own)]
    if not features:
        raise ValueError(f"{source.path} has no column left to learn from.")

    batch = _convert(source, batch, reader, numeric, categorical | labels)
    batch = _with_target(source, batch, target, drop=arguments.drop_missing_target)
    return TrainingTable(
        features=pa.table({source.names[own]: batch.columns[own] for own in features}),
        target=batch.columns[target],
        weights=None if weight is None else _weights(source, batch, weight),
        categorical=[source.names[own] for own in features if own in categorical],
    )


def _positions(source: Source, words: Collection[object]) -> set[int]:
    return {source.find(name) for name in source.listed_names(words)}


def _is_named(source: Source, batch: Batch, reader: CellReader, position: int) -> bool:
    """An empty column without a name is a spreadsheet's margin. One with cells is an error."""
    if source.is_typed:
        return not source.names[position].startswith(_PANDAS_UNNAMED_INDEX)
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
    kinds = {}
    for position, cells in batch.columns.items():
        if cells.type != pa.string():
            continue
        if position in numeric:
            kinds[position] = Kind.NUMBER
        elif not source.is_typed:
            kinds[position] = _kind_of(source, batch, reader, position, position in categorical)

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
) -> Kind:
    cells = reader.tidy(batch.columns[position], Kind.NUMBER)
    if is_categorical:
        return Kind.NUMBER if are_codes(cells) else Kind.CATEGORY
    row = first_zero_padded(cells)
    if row is None:
        return infer_kind(cells)
    padded = f"{source.locate(batch, position, row)}: {quote_cell(cells[row])} has a leading zero"
    if not has_one_width(cells):
        raise ValueError(f"{padded}. For a column of numbers, pass --numeric.{_ADVICE}")
    tell("note", f"{padded}, so the column is read as text. --numeric reads it as numbers.")
    return Kind.CATEGORY


def _note_missing_word(source: Source, batch: Batch, position: int, cells: pa.ChunkedArray) -> None:
    row = first_true(pc.is_in(cells, pa.array(MISSING_WORDS)))
    if row is not None:
        word = quote_cell(cells[row])
        tell(
            "note",
            f"{source.locate(batch, position, row)}: {word} is kept as text. If it means a missing "
            f"value, pass --missing={word}.",
        )


def _with_target(source: Source, batch: Batch, target: int, *, drop: bool) -> Batch:
    values = batch.columns[target]
    if pa.types.is_floating(values.type) and (row := first_true(pc.is_inf(values))) is not None:
        raise ValueError(f"{source.locate(batch, target, row)}: the target is infinite.")
    is_missing = values.is_null(nan_is_null=True).to_numpy()
    if is_missing.all():
        raise ValueError(f"{source.path}: the target, {source.names[target]!r}, is empty.")
    if not is_missing.any():
        return batch
    rows = counted(int(is_missing.sum()), "row")
    if not drop:
        raise ValueError(
            f"{source.locate(batch, target, int(is_missing.argmax()))}: the target is missing, in "
            f"{rows} altogether. Pass --drop-missing-target to train on the others."
        )
    tell("note", f"Left out {rows} with no target.")
    return batch.filter(~is_missing)


def _weights(source: Source, batch: Batch, position: int) -> np.ndarray:
    cells = batch.columns[position]
    try:
        weights: np.ndarray = cells.cast(pa.float64(), safe=False).to_numpy()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        name = source.names[position]
        raise ValueError(f"The weights in {name!r} must be numbers, not {cells.type}.") from error
    is_wrong = ~(np.isfinite(weights) & (weights >= 0))
    if is_wrong.any():
        raise ValueError(
            f"{source.locate(batch, position, int(is_wrong.argmax()))}: a weight must be a finite "
            "number that is at least 0."
        )
    return weights
