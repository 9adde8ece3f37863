"""What a model remembers of its columns, and how it finds them again in other data."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpuboost.backends.memory import module_of
from gpuboost.backends.protocol import Array
from gpuboost.caches import cached_property
from gpuboost.data.columns import Column, Kind, is_missing
from gpuboost.data.frames import Frame
from gpuboost.data.levels import UNSEEN, Levels
from gpuboost.data.tables import BaseTable, ColumnTable, MatrixTable, RecodedTable, Rows

Reader = tuple[Callable[[Rows], Array], np.dtype]
_NAMES_SHOWN = 10
_FEW_ROWS = 4


@dataclass(frozen=True)
class Schema:
    feature_count: int
    names: tuple[str, ...] | None = None
    """None if the model was trained on an array."""
    kinds: Mapping[int, Kind] = field(default_factory=dict)
    """Of the features that are not plain numbers."""
    levels: Mapping[int, Levels] = field(default_factory=dict)
    """Of the categorical features."""

    def kind_of(self, feature: int) -> Kind:
        return self.kinds.get(feature, Kind.NUMBER)

    def label(self, feature: int) -> str:
        return f"Column {feature if self.names is None else self.names[feature]!r}"

    def find(self, item: Any, parameter: str) -> int:
        """The feature that a parameter means by a name or a position."""
        named = self._features_by_name.get(str(item))
        is_number = isinstance(item, numbers.Integral) and not isinstance(item, bool)
        position = int(item) if is_number and 0 <= int(item) < self.feature_count else None
        if named is not None and position not in (None, named):
            raise ValueError(
                f"{parameter} has {item}, which is the name of one column and the position of "
                f"another. For the name, write '{item}'."
            )
        feature = position if named is None else named
        if feature is None:
            raise ValueError(
                f"{parameter} has {item!r}, which is neither the name nor the position of one of "
                f"the {self.feature_count} columns of X."
            )
        return feature

    @cached_property
    def _features_by_name(self) -> dict[str, int]:
        return {name: feature for feature, name in enumerate(self.names or ())}

    @cached_property
    def telling_unseen(self) -> "Schema":
        """The same, except that an unseen level is encoded as `UNSEEN` and not as missing."""
        levels = {feature: replace(own, unseen=UNSEEN) for feature, own in self.levels.items()}
        return replace(self, levels=levels)

    def encode(self, data: Frame | BaseTable, features: np.ndarray, model: str) -> BaseTable:
        """The features that a model uses, as the numbers that its trees compare."""
        places = self._places(data, model)
        if isinstance(data, Frame) and data.numbers is not None and not self.kinds:
            return MatrixTable.of(data.numbers[:, [places[own] for own in features.tolist()]])
        if isinstance(data, Frame):
            parts = [self._reader(own, data.column(places[own])) for own in features.tolist()]
            return _column_table(data, parts)
        coded = {}
        for place, feature in enumerate(features.tolist() if self.kinds else ()):
            if feature not in self.kinds:
                continue
            levels = self.levels.get(feature)
            if levels is None or (levels.has_text and not levels.has_numbers):
                raise ValueError(
                    f"{self.label(feature)} held {self._contents(feature)} in training, but X is "
                    "an array of numbers. Pass a data frame."
                )
            coded[place] = levels
        if not coded and len(features) == self.feature_count:
            return data
        if isinstance(data, MatrixTable) and data.card is None and data.shape[0] <= _FEW_ROWS:
            return _encode_few(data.read(slice(None)).take(features, axis=1), coded)
        table = data.select(features)
        recoders = {place: levels.recoder(data.dtype) for place, levels in coded.items()}
        return RecodedTable.of(table, recoders) if recoders else table

    def _places(self, data: Frame | BaseTable, model: str) -> Sequence[int]:
        names = data.names if isinstance(data, Frame) else None
        if names is None or self.names is None:
            if data.shape[1] != self.feature_count:
                raise ValueError(
                    f"X has {data.shape[1]} features, but {model} is expecting "
                    f"{self.feature_count} features as input."
                )
            return range(self.feature_count)
        if names == self.names:
            return range(self.feature_count)
        places = {name: place for place, name in enumerate(names)}
        if missing := [name for name in self.names if name not in places]:
            known = set(self.names)
            others = [name for name in names if name not in known]
            also = f" It has {quote_all(others)}, which the model has not seen." if others else ""
            raise ValueError(f"X lacks the column(s) {quote_all(missing)}.{also}")
        return [places[name] for name in self.names]

    def _contents(self, feature: int) -> str:
        if feature in self.levels:
            return "text" if self.levels[feature].has_text else "numbered categories"
        return self.kind_of(feature).value

    def _reader(self, feature: int, column: Column) -> Reader:
        levels = self.levels.get(feature)
        if levels is None and column.kind == self.kind_of(feature):
            return column.read, column.dtype
        codes, values = column.factorize()
        present = [value for value in values if not is_missing(value)]
        if levels is None:
            fits, levels = not present, Levels(())  # a column of nulls has whatever type
        else:
            fits = not present or not levels.values or any(map(levels.could_hold, present))
        if not fits:
            odd = next((value for value in present if isinstance(value, str)), present[0])
            raise ValueError(
                f"{self.label(feature)} held {self._contents(feature)} in training, but now it "
                f"holds {column.kind.value if column.kind else 'a mix'}, such as {odd!r}."
            )
        return _level_reader(codes, values, levels)


def _encode_few(given: np.ndarray, coded: Mapping[int, Levels]) -> MatrixTable:
    """Cell by cell, which for so few rows is over before NumPy has started."""
    cells = given.astype(np.float64) if coded else given
    for row in range(len(cells)):
        for place, levels in coded.items():
            cells[row, place] = levels.number_of(given.item(row, place))
    return MatrixTable.of(cells)


def narrow_codes(codes: Array, values: Sequence[Any]) -> Array:
    with module_of(codes):
        return codes.astype(np.min_scalar_type(-len(values) - 1), copy=False)


def _level_reader(codes: Array, values: Sequence[Any], levels: Levels) -> Reader:
    with module_of(codes) as xp:
        lookup = xp.asarray(levels.numbers_of([*values, None]))
    narrow = narrow_codes(codes, values)
    return lambda rows: lookup[narrow[rows].astype(np.intp)], np.dtype(np.float32)


def _column_table(data: Frame, readers: Sequence[Reader]) -> ColumnTable:
    return ColumnTable(
        shape=(data.shape[0], len(readers)),
        dtype=np.result_type(np.float32, *{dtype for _, dtype in readers}),
        card=data.card,
        by_column=True,
        readers=[read for read, _ in readers],
    )


def quote_all(names: Sequence[Any]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + more
