"""Finds a model's features in a file, and reads each as the kind that it had in training."""

from collections import Counter
from collections.abc import Collection, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.cli.messages import counted
from gpuboost.cli.reading.cells import CellReader
from gpuboost.cli.reading.numbers import is_number
from gpuboost.cli.reading.source import Batch, Source
from gpuboost.data.columns import Kind
from gpuboost.data.schema import Schema, quote_all


class ModelColumns:
    def __init__(
        self, source: Source, reader: CellReader, schema: Schema, others: Collection[int]
    ) -> None:
        """A model without column names takes the columns that are not among `others`."""
        self._source, self._reader, self._schema = source, reader, schema
        names = schema.names
        self.positions = self._by_order(others) if names is None else self._by_name(names)
        self.names = names or [source.names[position] for position in self.positions]
        self._text_levels = {
            feature: self._as_text(feature)
            for feature, levels in schema.levels.items()
            if not levels.has_numbers or levels.has_text
        }
        self._unseen: Counter[str] = Counter()

    def read(self, batch: Batch, other_kinds: Mapping[int, Kind]) -> tuple[pa.Table, Batch]:
        """The features that it has, and the batch with the columns in `other_kinds` converted.

        A column that has a type of its own is left for the model to take or refuse.
        """
        columns, kinds = dict(batch.columns), dict(other_kinds)
        present = {own: at for own, at in enumerate(self.positions) if at in batch.columns}
        for feature, position in present.items():
            if columns[position].type != pa.string():
                continue
            if feature in self._text_levels:
                columns[position] = self._match_levels(feature, batch.columns[position])
            else:
                kind = self._schema.kind_of(feature)
                kinds[position] = Kind.NUMBER if kind == Kind.CATEGORY else kind
        columns |= self._reader.read(batch, kinds)
        names = [self.names[own] for own in present]
        features = pa.table([columns[own] for own in present.values()], names=names)
        return features, Batch(columns, batch.places)

    def remarks(self) -> list[str]:
        remarks = []
        if self._schema.names is None:
            remarks.append(f"The model has no column names, so it took {quote_all(self.names)}.")
        if unseen := (+self._unseen).most_common():
            columns = ", ".join(f"{counted(count, 'cell')} of {name!r}" for name, count in unseen)
            remarks.append(
                "Text that training never saw counts as missing in a subset, and as average in a "
                f"statistic: {columns}."
            )
        return remarks

    def _by_name(self, names: tuple[str, ...]) -> list[int]:
        if absent := [name for name in names if not self._source.has(name)]:
            raise ValueError(self._source.describe_absent(absent))
        return [self._source.find(name) for name in names]

    def _by_order(self, others: Collection[int]) -> list[int]:
        source, count = self._source, self._schema.feature_count
        positions = [own for own in range(len(source.names)) if own not in others]
        if len(positions) != count:
            raise ValueError(
                f"The model was trained on an array, so it takes {counted(count, 'column')} in "
                f"order, but {source.path} has {len(positions):,} beside those in --keep "
                "and other flags."
            )
        names = [source.names[position] for position in positions]
        is_numbered = names == list(map(str, range(count)))
        if not is_numbered and pc.any(is_number(pa.array(names))).as_py():
            raise ValueError(f"{source.path} needs a header, but starts with {quote_all(names)}.")
        return positions

    def _as_text(self, feature: int) -> pa.Array:
        levels = self._schema.levels[feature]
        if levels.has_numbers:
            raise ValueError(
                f"{self._schema.label(feature)} mixed text and numbers in training, which a file "
                "cannot tell apart. Predict in Python, or train with one type in the column."
            )
        return pa.array(levels.values, pa.string())

    def _match_levels(self, feature: int, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        """Exact matches first: a level from Python or Parquet may be padded, blank or 'nan'."""
        levels = self._text_levels[feature]
        places = pc.index_in(cells, levels)
        if places.null_count <= cells.null_count:
            return pa.chunked_array([levels]).take(places)
        tidy = self._reader.tidy(cells, Kind.CATEGORY)
        places = pc.coalesce(places, pc.index_in(tidy, pc.utf8_trim_whitespace(levels)))
        unseen = pc.sum(pc.and_(places.is_null(), tidy.is_valid())).as_py()
        self._unseen[self.names[feature]] += unseen
        # Unseen text stays, since a statistic tells it from a missing cell.
        return pc.coalesce(pa.chunked_array([levels]).take(places), tidy)
