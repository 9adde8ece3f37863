"""The columns that are no features: the target, the weights, the offsets and the queries."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.cli.messages import counted, tell
from gpuboost.cli.reading.parquet import FolderFeatures
from gpuboost.cli.reading.source import Batch, Source, first_true


@dataclass(frozen=True)
class Rows:
    features: pa.Table | FolderFeatures
    target: pa.ChunkedArray
    weights: np.ndarray | None
    offsets: np.ndarray | None
    queries: np.ndarray | None

    def __len__(self) -> int:
        return len(self.target)

    def filter(self, kept: np.ndarray) -> "Rows":
        arrays = (self.weights, self.offsets, self.queries)
        parts = (None if own is None else own[kept] for own in arrays)
        return Rows(self.features.filter(kept), self.target.filter(kept), *parts)


def role_names(arguments: Namespace) -> list[str]:
    return [arguments.target, *filter(None, [arguments.weight, arguments.query, *arguments.offset])]


class Roles:
    """Where a file has them."""

    def __init__(self, source: Source, arguments: Namespace) -> None:
        self._source, self._drop = source, arguments.drop_missing_target
        self.target = source.find(arguments.target)
        self._weight = None if arguments.weight is None else source.find(arguments.weight)
        self._query = None if arguments.query is None else source.find(arguments.query)
        self._offsets = list(map(source.find, source.listed_names(arguments.offset)))
        self.numbers = {own for own in (self._weight, *self._offsets) if own is not None}
        self.labels = set() if self._query is None else {self._query}
        self.flags = {self.target: "--target"}
        others = [(self._weight, "--weight"), (self._query, "--query")]
        for position, flag in others + [(own, "--offset") for own in self._offsets]:
            if position is not None and self.flags.setdefault(position, flag) != flag:
                raise ValueError(f"{flag} and {self.flags[position]} name the same column.")

    def rows(self, features: pa.Table | FolderFeatures, batch: Batch) -> Rows:
        """`batch` has these columns, converted."""
        source, has_target = self._source, self._has_target(batch)
        if not has_target.all():
            features, batch = features.filter(has_target), batch.filter(has_target)
        weights = queries = None
        if self._weight is not None:
            weights = _numbers(source, batch, self._weight, "a weight", least=0)
        if self._query is not None:
            cells = batch.columns[self._query]
            if (row := first_true(cells.is_null(nan_is_null=True))) is not None:
                raise ValueError(f"{source.locate(batch, self._query, row)}: the query is missing.")
            queries = cells.to_numpy()
        offsets = read_offsets(source, batch, self._offsets)
        return Rows(features, batch.columns[self.target], weights, offsets, queries)

    def _has_target(self, batch: Batch) -> np.ndarray:
        source, target, values = self._source, self.target, batch.columns[self.target]
        if pa.types.is_floating(values.type) and (row := first_true(pc.is_inf(values))) is not None:
            raise ValueError(f"{source.locate(batch, target, row)}: the target is infinite.")
        is_missing: np.ndarray = values.is_null(nan_is_null=True).to_numpy()
        if is_missing.all():
            raise ValueError(f"{source.path}: the target, {source.names[target]!r}, is empty.")
        if is_missing.any():
            rows = counted(int(is_missing.sum()), "row")
            if not self._drop:
                raise ValueError(
                    f"{source.locate(batch, target, int(is_missing.argmax()))}: the target is "
                    f"missing, in {rows} altogether. Pass --drop-missing-target to use the others."
                )
            tell("note", f"Left out {rows} of {source.path} with no target.")
        return ~is_missing


def read_offsets(source: Source, batch: Batch, positions: Sequence[int]) -> np.ndarray | None:
    """(rows, raw scores)."""
    columns = [_numbers(source, batch, own, "an offset") for own in positions]
    return np.column_stack(columns) if columns else None


def _numbers(
    source: Source, batch: Batch, position: int, noun: str, least: float = -np.inf
) -> np.ndarray:
    cells = batch.columns[position]
    try:
        values: np.ndarray = cells.cast(pa.float64(), safe=False).to_numpy()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        name = source.names[position]
        raise ValueError(f"Column {name!r} holds {cells.type}, but {noun} is a number.") from error
    is_wrong = ~(np.isfinite(values) & (values >= least))
    if is_wrong.any():
        place = source.locate(batch, position, int(is_wrong.argmax()))
        bound = f" that is at least {least}" if least > -np.inf else ""
        raise ValueError(f"{place}: {noun} must be a finite number{bound}.")
    return values
