"""Streams the table for a command that applies a model to it."""

from argparse import Namespace
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from gpuboost.cli.reading.cells import CellReader
from gpuboost.cli.reading.files import open_table
from gpuboost.cli.reading.model_columns import ModelColumns
from gpuboost.cli.reading.roles import read_offsets
from gpuboost.data.columns import Kind
from gpuboost.data.schema import Schema


class ScoringTable:
    def __init__(self, arguments: Namespace, schema: Schema) -> None:
        wanted = [*(schema.names or ()), *arguments.keep, *arguments.offset]
        self._source = source = open_table(arguments.table, arguments, wanted)
        self._kept = list(dict.fromkeys(map(source.find, source.listed_names(arguments.keep))))
        self._offsets = list(map(source.find, source.listed_names(arguments.offset)))
        reader = CellReader(source, arguments)
        self._columns = ModelColumns(source, reader, schema, [*self._kept, *self._offsets])

    def __iter__(self) -> Iterator[tuple[pa.Table, np.ndarray | None, dict[str, pa.ChunkedArray]]]:
        """For each batch, the features, the offsets, and the kept columns as the file has them."""
        source, offsets = self._source, self._offsets
        for batch in source.batches(sorted({*self._columns.positions, *self._kept, *offsets})):
            kept = {source.names[own]: batch.columns[own] for own in self._kept}
            kinds = {own: Kind.NUMBER for own in offsets if batch.columns[own].type == pa.string()}
            features, converted = self._columns.read(batch, kinds)
            yield features, read_offsets(source, converted, offsets), kept

    def remarks(self) -> list[str]:
        return self._source.remarks() + self._columns.remarks()
