"""The target statistics in a model file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuboost.data.schema import Schema
from gpuboost.data.statistics import MAX_KEYS, Columns, Encoding, Statistic, key_count
from gpuboost.formats.expect import brief, fields_of, require

DTYPES = {"statistic_keys": "<i8", "statistic_values": "<f8"}


def pack(encoding: Encoding) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    listed = [
        {"columns": own.columns, "keys": len(own.keys), "features": len(own.values)}
        for own in encoding.statistics
    ]
    parts = [own.keys for own in encoding.statistics], [own.values for own in encoding.statistics]
    arrays = {
        name: np.concatenate([np.empty(0, dtype), *map(np.ravel, own)], dtype=dtype)
        for (name, dtype), own in zip(DTYPES.items(), parts, strict=True)
    }
    return {"statistics": listed, "without_subsets": encoding.without_subsets}, arrays


def unpack(stored: Any, arrays: Mapping[str, np.ndarray], schema: Schema) -> Encoding:
    listed, without_subsets = fields_of(
        stored, "the encoding", statistics=list, without_subsets=list
    )
    keys, values = fields_of(arrays, "the list of arrays", **dict.fromkeys(DTYPES, np.ndarray))
    for name, dtype in DTYPES.items():
        require(arrays[name].dtype == dtype, f"the array {name!r} must have the dtype {dtype}")
    require(np.isfinite(values).all(), "a statistic has a value that is not finite")
    statistics = []
    for number, item in enumerate(listed):
        name = f"statistic {number}"
        columns, length, width = fields_of(item, name, columns=list, keys=int, features=int)
        columns, size = _columns(columns, schema), width * (length + 1)
        limit = key_count(schema, columns[:64])
        require(columns and limit <= MAX_KEYS, f"{name} has no columns, or too many")
        fits = 1 <= length <= len(keys) and width >= 1 and size <= len(values)
        require(fits, f"{name} has sizes that do not fit the arrays")
        own = keys[:length].astype(np.int64)
        is_known = own.min() >= 0 and own.max() < limit
        require(is_known and (np.diff(own) > 0).all(), f"{name} has keys out of range or order")
        table = values[:size].astype(np.float64).reshape(width, -1)
        statistics.append(Statistic(columns, own, table))
        keys, values = keys[length:], values[size:]
    require(len(keys) == len(values) == 0, "it has keys or values that belong to no statistic")
    return Encoding(tuple(statistics), _columns(without_subsets, schema))


def _columns(stored: list[Any], schema: Schema) -> Columns:
    require(
        all(type(own) is int and own in schema.levels for own in stored)
        and stored == sorted(set(stored)),
        f"{brief(stored)} are not ascending categorical columns",
    )
    return tuple(stored)
