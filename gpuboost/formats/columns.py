"""The schema in a model file."""

import math
from typing import Any

from gpuboost.data.columns import Kind
from gpuboost.data.levels import Levels
from gpuboost.data.schema import Schema
from gpuboost.formats.expect import brief, fields_of, require
from gpuboost.formats.values import decode, encode
from gpuboost.limits import MAX_FEATURES, MAX_LEVELS

_KINDS = {kind.name.lower(): kind for kind in Kind if kind != Kind.NUMBER}


def encode_schema(schema: Schema) -> dict[str, Any]:
    levels = {feature: encode(list(own.values)) for feature, own in schema.levels.items()}
    typed = [
        {"feature": int(feature), "kind": kind.name.lower(), "levels": levels.get(feature)}
        for feature, kind in sorted(schema.kinds.items())
    ]
    return {"count": int(schema.feature_count), "names": schema.names, "typed": typed}


def decode_schema(stored: Any) -> Schema:
    count, names, typed = fields_of(stored, "the schema", count=int, names=list | None, typed=list)
    require(
        1 <= count <= MAX_FEATURES,
        f"the schema has {brief(count)} columns, and may have 1 to {MAX_FEATURES:,}",
    )
    if names is not None:
        require(len(names) == count, f"the schema has {len(names):,} names for {count:,} columns")
        require(set(map(type, names)) == {str}, "a column's name is not text")
        require(len(set(names)) == count, "two columns have the same name")

    kinds, levels = {}, {}
    for column in typed:
        feature, kind, values = fields_of(
            column, "a typed column", feature=int, kind=str, levels=list | None
        )
        require(0 <= feature < count, f"the schema has no column {brief(feature)}")
        require(feature not in kinds, f"column {feature} is described twice")
        require(kind in _KINDS, f"column {feature} has the unknown kind {brief(kind)}")
        kinds[feature] = _KINDS[kind]
        require(
            (values is not None) == (kinds[feature] == Kind.CATEGORY),
            f"column {feature} must have levels if it is a category, and only then",
        )
        if values is not None:
            levels[feature] = _decode_levels(values, f"column {feature}")
    return Schema(count, None if names is None else tuple(names), kinds, levels)


def _decode_levels(stored: list[Any], owner: str) -> Levels:
    require(len(stored) <= MAX_LEVELS, f"{owner} has more than {MAX_LEVELS:,} levels")
    values = tuple(decode(stored))
    require(
        all(map(_is_level, values)),
        f"{owner} has a level that is not text, an integer or a float with a fraction",
    )
    require(len(set(values)) == len(values), f"{owner} has the same level twice")
    return Levels(values)


def _is_level(value: Any) -> bool:
    if type(value) is float:
        return not (math.isnan(value) or value.is_integer())
    return type(value) in (str, int)
