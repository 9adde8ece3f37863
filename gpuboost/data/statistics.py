"""The target statistics that a model stores, and the features that it makes of them.

Those features are numbered after the user's columns: for each statistic, its count of rows and then
its means.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Self

import numpy as np

from gpuboost.backends.cuda.resident import resident
from gpuboost.backends.memory import module_of, module_on
from gpuboost.backends.protocol import Array, Backend
from gpuboost.backends.selection import widen
from gpuboost.backends.tour import Credits
from gpuboost.caches import cached_property
from gpuboost.data.frames import Frame
from gpuboost.data.levels import UNSEEN
from gpuboost.data.schema import Schema
from gpuboost.data.tables import BaseTable, Rows
from gpuboost.ranges import starts_of

Columns = tuple[int, ...]
"""One categorical column or a combination of them, ascending."""

MAX_KEYS = 2**62
_FIRST_LEVEL = 2  # as a digit of a key, where 0 is an unseen level and 1 a missing one


def key_count(schema: Schema, columns: Columns) -> int:
    return math.prod(len(schema.levels[own]) + _FIRST_LEVEL for own in columns)


def keys_of(schema: Schema, columns: Columns, digits: Sequence[Array]) -> Array:
    """A number for each row's combination of levels. The digits are beside the columns."""
    keys = digits[0].astype(np.int64)
    for column, own in zip(columns[1:], digits[1:], strict=True):
        keys *= key_count(schema, (column,))
        keys += own
    return keys


def digits_of_levels(levels: Array) -> Array:
    """From what `Schema.telling_unseen` encodes."""
    with module_of(levels) as xp:
        digits = xp.where(levels == UNSEEN, 0, levels + _FIRST_LEVEL)
        return xp.where(levels == levels, digits, 1).astype(np.int32)


def digits_of_bins(bins: Array) -> Array:
    return bins + (_FIRST_LEVEL - 1)


@dataclass(frozen=True, eq=False)
class Statistic:
    """What the training rows say of each level of a column, or combination of levels."""

    columns: Columns
    keys: np.ndarray
    """Ascending: those that some row had."""
    values: np.ndarray
    """(features, keys + 1). The last place is for all other keys: no rows, and the prior."""

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Statistic)
            and self.columns == other.columns
            and np.array_equal(self.keys, other.keys)
            and np.array_equal(self.values, other.values)
        )

    def look_up(self, keys: Array) -> Array:
        """(features, rows), in the memory of `keys`."""
        with module_of(keys) as xp:
            return _look_up(xp.asarray(self.keys), xp.asarray(self.values), keys, xp)


def _look_up(known: Array, values: Array, keys: Array, xp: ModuleType) -> Array:
    places = xp.minimum(xp.searchsorted(known, keys), len(known) - 1)
    return values.take(xp.where(known[places] == keys, places, len(known)), axis=1)


@dataclass(frozen=True)
class Encoding:
    """How a model's trees see its categorical columns."""

    statistics: tuple[Statistic, ...] = ()
    without_subsets: Columns = ()
    """The columns whose levels the trees could not split on."""

    @cached_property
    def starts(self) -> np.ndarray:
        """Each statistic's first feature, counted from the first after the user's."""
        return np.asarray(starts_of([len(own.values) for own in self.statistics]))

    @property
    def feature_count(self) -> int:
        return int(self.starts[-1])

    @cached_property
    def sources(self) -> list[Columns]:
        """For each of its features."""
        return [own.columns for own in self.statistics for _ in own.values]

    def columns_behind(self, schema: Schema, features: Sequence[int]) -> set[int]:
        """The user's columns from which these features are made."""
        first = schema.feature_count
        made = (self.sources[own - first] if own >= first else (own,) for own in features)
        return {column for own in made for column in own}

    def credit_columns(self, amounts: np.ndarray) -> np.ndarray:
        """Shares each statistic's amounts equally among its columns."""
        own = self.credits(len(amounts) - self.feature_count, np.arange(len(amounts)), 1.0)
        return np.add.reduceat(amounts[own.places] * own.shares, own.starts[:-1])

    def credits(self, column_count: int, features: np.ndarray, scale: float) -> Credits:
        """The columns' shares of these ascending features. Those of a feature sum to `scale`."""
        plain = features[features < column_count]
        members = [self.sources[own - column_count] for own in features[len(plain) :].tolist()]
        sizes = np.concatenate([np.ones_like(plain), np.array([*map(len, members)], np.int64)])
        columns = np.concatenate([plain, *members], dtype=np.int64)
        places = np.arange(len(features)).repeat(sizes)[np.argsort(columns, kind="stable")]
        columns, counts = np.unique(columns, return_counts=True)
        return Credits(columns, starts_of(counts), places, scale / sizes[places], column_count)

    def encode(
        self, schema: Schema, data: Frame | BaseTable, features: np.ndarray, model: str
    ) -> BaseTable:
        """As `Schema.encode`, but the features may be those of the statistics too."""
        if len(features) == 0 or features[-1] < schema.feature_count:
            return schema.encode(data, features, model)
        read = np.array(sorted(self.columns_behind(schema, features.tolist())))
        return _EncodedTable(
            source=(source := schema.telling_unseen.encode(data, read, model)),
            shape=(source.shape[0], len(features)),
            dtype=np.dtype(np.float64),
            card=source.card,
            by_column=True,
            schema=schema,
            encoding=self,
            source_features=read,
            features=features,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class _EncodedTable(BaseTable):
    source: BaseTable
    schema: Schema
    encoding: Encoding
    source_features: np.ndarray
    features: np.ndarray

    def take(self, rows: Array | None) -> Self:
        source = self.source.take(rows)
        return replace(self, source=source, shape=(source.shape[0], self.shape[1]))

    def select(self, features: np.ndarray) -> Self:
        return replace(self, features=self.features[features], shape=(self.shape[0], len(features)))

    def beside(self, backend: Backend) -> Self:
        source = self.source.beside(backend)
        return replace(self, source=source, card=source.card)

    def _read(self, rows: Rows) -> Array:
        schema, encoding = self.schema, self.encoding
        plain = self.features[self.features < schema.feature_count].tolist()
        extra = self.features[len(plain) :] - schema.feature_count
        owners = np.searchsorted(encoding.starts, extra, "right") - 1
        members = encoding.columns_behind(schema, self.features[len(plain) :].tolist())
        wanted = sorted({*plain, *members})
        source = self.source.select(np.searchsorted(self.source_features, wanted))
        given = dict(zip(wanted, source.columns(rows), strict=True))
        digits = {column: digits_of_levels(given[column]) for column in members}
        with module_on(self.card) as xp:
            cells = xp.empty((self.shape[1], len(given[wanted[0]])), np.float64)
            for place, feature in enumerate(plain):
                values = given[feature] if self.card is None else widen(given[feature])
                if feature in schema.levels:  # to a subset, an unseen level is a missing one
                    values = xp.where(values == UNSEEN, np.nan, values)
                cells[place] = values
            found = {own: self._look_up(own, digits, xp) for own in set(owners.tolist())}
            within = (extra - encoding.starts[owners]).tolist()
            for place, owner in enumerate(owners.tolist()):
                cells[len(plain) + place] = found[owner][within[place]]
        return cells.T

    def _look_up(self, number: int, digits: dict[int, Array], xp: ModuleType) -> Array:
        own = self.encoding.statistics[number]
        keys = keys_of(self.schema, own.columns, [digits[column] for column in own.columns])
        if self.card is None:
            return own.look_up(keys)
        known, values = resident(
            self.encoding, number, lambda: (xp.asarray(own.keys), xp.asarray(own.values))
        )
        return _look_up(known, values, keys, xp)
