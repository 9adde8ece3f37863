"""What a model's features and splits mean, in the user's own names, levels and units."""

import datetime
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gpuboost.data.columns import Kind
from gpuboost.data.levels import Level
from gpuboost.data.schema import Schema
from gpuboost.data.statistics import Encoding
from gpuboost.formats.names import made_distinct
from gpuboost.layout import LEAF
from gpuboost.tree import Forest


def column_names(schema: Schema) -> Sequence[str]:
    """An array's columns are named as LightGBM names them."""
    return schema.names or [f"Column_{own}" for own in range(schema.feature_count)]


def feature_names(schema: Schema, encoding: Encoding, classes: np.ndarray | None) -> list[str]:
    """Distinct names for the user's columns, and then for the features of the statistics."""
    columns = column_names(schema)
    names = list(columns)
    for statistic in encoding.statistics:
        source = " + ".join(columns[own] for own in statistic.columns)
        amounts = ["rows", *_means(len(statistic.values) - 1, classes)]
        names += [f"{amount} by {source}" for amount in amounts]
    return made_distinct(names, kept=[place < len(columns) for place in range(len(names))])


def _means(count: int, classes: np.ndarray | None) -> list[str]:
    """What `ordering.averaged_targets` averages."""
    if classes is None:
        return ["share above the quantile" if own == 1 else "mean target" for own in range(count)]
    labels = classes[1:] if len(classes) == 2 else classes
    if len(labels) == count:
        return [f"share of class {label}" for label in labels]
    # The model does not keep which of very many classes were the commonest.
    return [f"share of common class {own}" for own in range(count)]


@dataclass(frozen=True)
class Question:
    """What a split asks of a row. Yes leads to the left child."""

    feature: str
    kind: Kind
    threshold: float | None
    """Values up to it go left. Dates and durations are in seconds."""
    levels: tuple[Level, ...] | None
    """In place of a threshold, those that go left."""
    missing_left: bool
    """Unseen levels go the same way."""

    def condition(self, digits: int | None = None, most_levels: int | None = None) -> str:
        """What follows the feature's name, such as '<= 2.5'. By default nothing is cut short."""
        if self.levels == ():
            return "is missing"
        if self.levels is not None:
            shown = list(map(repr, self.levels[:most_levels]))
            more = len(self.levels) - len(shown)
            return f"in {{{', '.join(shown)}{f' and {more:,} more' if more else ''}}}"
        assert self.threshold is not None
        if self.threshold == math.inf and not self.missing_left:
            return "is not missing"
        if self.threshold == sys.float_info.max:
            return "< inf"
        return f"<= {_amount(self.threshold, self.kind, digits)}"

    def __str__(self) -> str:
        return f"{self.feature} {self.condition()}"


def questions(forest: Forest, schema: Schema, names: Sequence[str]) -> Iterator[Question | None]:
    """For each node, with None for a leaf. `names` are the `feature_names`."""
    fields = forest.nodes[["feature", "threshold", "missing_left", "has_subset", "subset_size"]]
    for node, start in zip(fields.tolist(), forest.subset_starts.tolist(), strict=True):
        feature, threshold, missing_left, has_subset, size = node
        if feature == LEAF:
            yield None
        elif has_subset:
            known, subset = (
                schema.levels[feature].values,
                forest.subset_levels[start : start + size],
            )
            levels = tuple(known[own] for own in subset.tolist())
            yield Question(names[feature], Kind.CATEGORY, None, levels, missing_left)
        else:
            yield Question(names[feature], schema.kind_of(feature), threshold, None, missing_left)


def _amount(value: float, kind: Kind, digits: int | None) -> str:
    if kind == Kind.NUMBER:
        return repr(value) if digits is None else f"{value:.{digits}g}"
    try:
        span = datetime.timedelta(seconds=value)
        if kind == Kind.DURATION:
            return "-" * (value < 0) + str(abs(span))
        moment = datetime.datetime(1970, 1, 1) + span
    except OverflowError:
        return f"{value!r} seconds"
    return f"{moment} UTC" if kind == Kind.ZONED_TIME else str(moment)
