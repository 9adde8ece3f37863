"""How LightGBM can take the user's columns as they are, and when it cannot."""

import re

import numpy as np

from gpuboost.data.columns import Kind
from gpuboost.data.levels import Level, Levels
from gpuboost.data.schema import Schema
from gpuboost.formats.lightgbm_text import Inputs
from gpuboost.formats.questions import column_names
from gpuboost.layout import LEAF
from gpuboost.tree import Forest

ZERO_BAND = float(np.float32(1e-35))
"""LightGBM reads a value of at most this size as 0."""

_MAX_CODE = 2**17  # each split has a bit for every code up to its largest
# A model keeps only the text of these levels, and LightGBM would not match a frame's objects to it.
_OBJECTS = {
    "an interval": re.compile(r"[(\[][^,]*(\d|inf), [^,]*(\d|inf)[)\]]"),
    "a period": re.compile(r"\d{4}(Q[1-4]|-(0[1-9]|1[0-2])(-\d\d[/ ][-\d:]+)?)"),
    "bytes": re.compile(r"""b(['"]).*\1"""),
}
_ENUM_MEMBER = re.compile(r"(_*[A-Z]\w*)\.[A-Za-z_]\w*")


class InexpressibleError(ValueError):
    """The trees cannot be exported for the user's own columns."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return (
            f"{self.reason} Export the trees for the numeric matrix that they take:\n"
            "    booster = model.booster_  # if the model is an estimator\n"
            "    text = booster.to_lightgbm(transformed=True)\n"
            "    lightgbm.Booster(model_str=text).predict(booster.transform(X))"
        )


def own_inputs(forest: Forest, schema: Schema) -> Inputs:
    splits = forest.nodes[forest.nodes["feature"] != LEAF]
    used = set(splits["feature"].tolist())
    if max(used, default=0) >= schema.feature_count:
        raise InexpressibleError(
            "The trees split on target statistics, which LightGBM's format cannot hold."
        )
    for feature, kind in schema.kinds.items():
        if kind != Kind.CATEGORY:
            raise InexpressibleError(
                f"{schema.label(feature)} holds {kind.value}, which LightGBM does not read."
            )
    # A threshold of 0 passes, since it is no sign of tiny values: a column of -1 and 1 gets it.
    if len(tiny := splits[is_in_zero_band(splits) & (splits["threshold"] != 0)]):
        split = tiny[0]
        raise InexpressibleError(
            f"{schema.label(int(split['feature']))} is split at {split['threshold']:g}, but "
            f"LightGBM reads every value within ±{ZERO_BAND:g} as 0."
        )
    codes, categories = {}, []
    for feature, levels in sorted(schema.levels.items()):
        if (fault := _fault_of(levels)) and feature in used:
            raise InexpressibleError(f"{schema.label(feature)} has {fault}.")
        by_code = list(levels.values) if fault else _by_code(levels)
        code_of = {level: code for code, level in enumerate(by_code)}
        codes[feature] = np.array([code_of[level] for level in levels.values], np.int64)
        categories.append(by_code)
    return Inputs(column_names(schema), codes, categories)


def is_in_zero_band(nodes: np.ndarray) -> np.ndarray:
    """Whether each node parts values that LightGBM cannot tell apart."""
    is_cut = (nodes["feature"] != LEAF) & ~nodes["has_subset"]
    return is_cut & (nodes["threshold"] >= -ZERO_BAND) & (nodes["threshold"] < ZERO_BAND)


def _fault_of(levels: Levels) -> str | None:
    limit = max(_MAX_CODE, 2 * len(levels))
    for level in levels.values:
        if isinstance(level, str):
            for thing, pattern in _OBJECTS.items():
                if pattern.fullmatch(level):
                    return f"the level {level!r}. If that is {thing}, LightGBM cannot match it"
        elif not (isinstance(level, int) and 0 <= level < limit):
            return (
                f"the level {level!r}, but numbered levels are exported as LightGBM's codes, "
                f"which must be whole numbers from 0 to {limit - 1:,}"
            )
    if _are_enum_members(levels):
        return f"the level {levels.values[0]!r}. If that is an enum, LightGBM cannot match it"
    if levels.has_times:
        return "levels that read as dates or durations, which LightGBM cannot match"
    return None


def _are_enum_members(levels: Levels) -> bool:
    """All must name one class, since a lone 'St.Louis' among other towns is only text."""
    matches = (_ENUM_MEMBER.fullmatch(str(level)) for level in levels.values)
    classes = {match and match[1] for match in matches}
    return len(classes) == 1 and None not in classes


def _by_code(levels: Levels) -> list[Level]:
    """A number is its own code, so that it means the same in an array and in a frame."""
    largest = max((own for own in levels.values if isinstance(own, int)), default=-1)
    texts = [own for own in levels.values if isinstance(own, str)]
    if largest in (0, 1) and not texts:
        # These may be booleans, which pandas matches to 0 and 1 only in a list of mixed types.
        # No split has the spare level, so it goes where any unseen one does.
        texts = [""]
    return [*range(largest + 1), *texts]
