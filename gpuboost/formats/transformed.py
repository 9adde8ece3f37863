"""The matrix of numbers that stands for any model's input, and the same trees on its columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuboost.backends.memory import module_on
from gpuboost.backends.protocol import Array
from gpuboost.backends.selection import widen
from gpuboost.caches import cached_property
from gpuboost.data.schema import Schema
from gpuboost.data.tables import BaseTable
from gpuboost.formats.lightgbm_inputs import is_in_zero_band
from gpuboost.formats.lightgbm_text import Inputs
from gpuboost.formats.names import made_distinct
from gpuboost.layout import LEAF
from gpuboost.tree import Forest
from gpuboost.workers import slices

_PART_CELLS = 2**20


@dataclass(frozen=True, eq=False)
class Transformed:
    """It has a column for each of the forest's `used_features`.

    A column that is split where LightGBM sees only 0 holds each value's interval, which is the
    number of the column's thresholds below it.
    """

    original: Forest
    schema: Schema

    @cached_property
    def _interval_bounds(self) -> dict[int, np.ndarray]:
        nodes, places = self.original.nodes, self.original.used_places
        is_split = nodes["feature"] != LEAF
        return {
            place: np.unique(nodes["threshold"][is_split & (places == place)])
            for place in np.unique(places[is_in_zero_band(nodes)]).tolist()
        }

    def names(self, feature_names: Sequence[str]) -> list[str]:
        names = [feature_names[own] for own in self.original.used_features]
        for place in self._interval_bounds:
            names[place] = f"interval of {names[place]}"
        return made_distinct(names, [own not in self._interval_bounds for own in range(len(names))])

    def inputs(self, feature_names: Sequence[str]) -> Inputs:
        codes = {
            place: np.arange(len(self.schema.levels[feature]))
            for place, feature in enumerate(self.original.used_features.tolist())
            if feature in self.schema.levels
        }
        return Inputs(self.names(feature_names), codes, pandas_categories=[])

    def forest(self) -> Forest:
        nodes = self.original.nodes.copy()
        nodes["feature"] = np.where(nodes["feature"] == LEAF, LEAF, self.original.used_places)
        for place, bounds in self._interval_bounds.items():
            own = nodes["feature"] == place
            nodes["threshold"][own] = np.searchsorted(bounds, nodes["threshold"][own]) + 0.5
        return replace(self.original, nodes=nodes)

    def matrix(self, table: BaseTable) -> Array:
        """Takes the table of the used features. The result is float64, in the same memory."""
        with module_on(table.card) as xp:
            matrix = xp.empty(table.shape, np.float64)
            for rows in slices(table.shape[0], max(_PART_CELLS // table.shape[1], 1)):
                if table.card is None:
                    matrix[rows] = table.read(rows)
                else:
                    for place, values in enumerate(table.columns(rows)):
                        matrix[rows, place] = widen(values)
                for place, bounds in self._interval_bounds.items():
                    values = matrix[rows, place]
                    intervals = xp.searchsorted(xp.asarray(bounds), values)
                    matrix[rows, place] = xp.where(values == values, intervals, np.nan)
        return matrix
