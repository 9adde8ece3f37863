"""Learns a schema from the training data."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from types import ModuleType
from typing import Any

import numpy as np

from gpuboost.backends.memory import module_of, module_on, to_host
from gpuboost.backends.protocol import Array
from gpuboost.data.columns import Column, Kind, factorize_array, is_missing
from gpuboost.data.frames import Frame
from gpuboost.data.levels import Levels
from gpuboost.data.schema import Reader, Schema, column_table, level_reader, quote_all
from gpuboost.data.sparse import SparseTable, sparse_source
from gpuboost.data.tables import BaseTable, Rows
from gpuboost.layout import BYTE_VALUES
from gpuboost.limits import MAX_LEVELS, require_within
from gpuboost.randomness import sample_rows
from gpuboost.ranges import count_each
from gpuboost.workers import Workers, slices

_PART_CELLS = 2**22
_GROUP_FEATURES = 64  # so that a part has many rows, however many features there are
_GLANCE_ROWS = 512
_THREAD_ROWS = 2**16  # in a shorter column, most of the work holds the GIL
_EXACT_INTEGERS = 2**53


def learn_schema(
    data: Frame | BaseTable,
    categorical_features: Iterable[Any] | None,
    rows: Array | None,
    n_jobs: int | None,
) -> tuple[Schema, BaseTable]:
    """Also returns the table to train on. Only `rows` leave a trace in either."""
    bare = Schema(data.shape[1], data.names if isinstance(data, Frame) else None)
    named = _named_features(bare, categorical_features)
    if not isinstance(data, Frame):
        table = data.take(rows)
        found = dict(zip(named, _array_levels(table, named), strict=True))
        schema = Schema(data.shape[1], None, dict.fromkeys(named, Kind.CATEGORY), found)
        for feature in named:
            _check_codes(schema.label(feature), found[feature])
        coarse = [own for own in _coarse_features(table) if own not in found]
        for feature, distinct in zip(coarse, _array_levels(table, coarse), strict=True):
            _check_rounding(schema.label(feature), distinct)
        return schema, schema.encode(table, np.arange(data.shape[1]), "") if named else table

    named_set, glance = set(named), _glance(data, rows)

    def learn(feature: int) -> tuple[Kind, Levels | None, Reader]:
        column, label = data.column(feature), bare.label(feature)
        kind = Kind.CATEGORY if feature in named_set else column.kind
        if data.labels is None and kind == Kind.CATEGORY and feature not in named_set:
            # NumPy turns the numbers beside text into text too.
            raise ValueError(f"Column {feature} holds text, but is not in categorical_features.")
        if kind is None:
            raise ValueError(_describe_mix(label, column))
        if kind == Kind.NUMBER and column.dtype == np.float64 and _is_coarse(column.read(glance)):
            _check_rounding(label, Levels.of(_in_use(data, *column.factorize(), rows)))
        if kind != Kind.CATEGORY:
            return kind, None, (column.read, column.dtype)
        codes, values = column.factorize()
        in_use = [own for own in _in_use(data, codes, values, rows) if not is_missing(own)]
        require_within(len(in_use), MAX_LEVELS, label, "levels")
        levels = Levels.of(in_use)
        if column.kind == Kind.NUMBER:
            _check_codes(label, levels)
        return kind, levels, level_reader(codes, values, levels)

    with closing(
        Workers(n_jobs if data.card is None and data.shape[0] >= _THREAD_ROWS else 1)
    ) as workers:
        learned = workers.map(learn, range(data.shape[1]))
    kinds = {own: kind for own, (kind, _, _) in enumerate(learned) if kind != Kind.NUMBER}
    levels = {own: found for own, (_, found, _) in enumerate(learned) if found is not None}
    table = column_table(data, [reader for _, _, reader in learned])
    return replace(bare, kinds=kinds, levels=levels), table.take(rows)


def _named_features(bare: Schema, chosen: Iterable[Any] | None) -> list[int]:
    items = [] if chosen is None else list(chosen)
    for item in items:
        if isinstance(item, bool | np.bool_) or type(item).__hash__ is None:
            raise ValueError(f"categorical_features takes names or positions, but has {item!r}.")
    return sorted({bare.find(item, "categorical_features") for item in items})


def _array_levels(table: BaseTable, features: list[int]) -> list[Levels]:
    if features and isinstance(table, SparseTable):
        return _sparse_levels(table, features)
    groups = slices(len(features), _GROUP_FEATURES)
    return [levels for group in groups for levels in _dense_levels(table, features[group])]


def _dense_levels(table: BaseTable, features: list[int]) -> list[Levels]:
    table = table.select(np.array(features))
    with module_on(table.card) as xp:
        found = [xp.empty(0, table.dtype) for _ in features]
        for part in slices(table.shape[0], _PART_CELLS // len(features)):
            for place, values in enumerate(table.columns(part)):
                found[place] = _distinct(xp.concatenate([found[place], values]), xp)
                _require_few_levels(features[place], len(found[place]))
    return [Levels.of(to_host(own).tolist()) for own in found]


def _distinct(values: Array, xp: ModuleType) -> Array:
    """Without NaN. NumPy's `unique` hashes integers, which takes longer than its sort."""
    values = xp.sort(values)
    is_new = values == values
    is_new[1:] &= values[1:] != values[:-1]
    return values[is_new]


def _sparse_levels(table: SparseTable, features: list[int]) -> list[Levels]:
    table = table.select(np.array(features))
    found: list[set[Any]] = [set() for _ in features]
    stored_counts = np.zeros(len(features), np.int64)
    with module_on(table.card) as xp:
        for part in table.parts(_PART_CELLS):
            _, places, values = table.entries(part)
            stored_counts += to_host(count_each(places, len(features), xp))
            codes, distinct = factorize_array(values)
            pairs = xp.unique((places.astype(np.int64) * len(distinct) + codes)[codes >= 0])
            for pair in to_host(pairs).tolist():
                place, code = divmod(pair, len(distinct))
                found[place].add(distinct[code])
                _require_few_levels(features[place], len(found[place]))
    for place in np.flatnonzero(stored_counts < table.shape[0]).tolist():
        found[place].add(0)
        _require_few_levels(features[place], len(found[place]))
    return [Levels.of(own) for own in found]


def _require_few_levels(feature: int, count: int) -> None:
    if count > MAX_LEVELS:
        raise ValueError(f"Column {feature} is past the limit of {MAX_LEVELS:,} levels.")


def _in_use(data: Frame, codes: Array, values: Sequence[Any], rows: Array | None) -> Sequence[Any]:
    if rows is None:
        return values
    with module_on(data.card) as xp:
        used = to_host(_distinct(codes[to_host(rows) if data.card is None else rows], xp))
    return [values[code] for code in used.tolist() if code >= 0]


def _check_codes(label: str, levels: Levels) -> None:
    fractions = (level for level in levels.values if isinstance(level, float))
    if (fraction := next(fractions, None)) is not None:
        raise ValueError(
            f"{label} is in categorical_features, so it must hold whole numbers "
            f"or text, but it holds {fraction}."
        )


def _glance(data: Frame, rows: Array | None) -> Rows:
    table = column_table(data, []).take(rows)
    sample = table.take(sample_rows(table.shape[0], _GLANCE_ROWS)).rows
    return slice(None) if sample is None else sample


def _is_huge(values: Array) -> Array:
    is_huge = values >= _EXACT_INTEGERS
    return is_huge if values.dtype.kind == "u" else is_huge | (values <= -_EXACT_INTEGERS)


def _is_coarse(sample: Array) -> bool:
    """Whether it has few values as float64, and some so large that they may stand for more."""
    with module_of(sample) as xp:
        floats = sample.astype(np.float64)
        return bool(_is_huge(floats).any()) and len(xp.unique(floats)) < BYTE_VALUES


def _coarse_features(table: BaseTable) -> list[int]:
    if table.dtype not in (np.int64, np.uint64):
        return []
    glance, sparse = table.take(sample_rows(table.shape[0], _GLANCE_ROWS)), sparse_source(table)
    every_row = slice(0, glance.shape[0])
    with module_on(table.card) as xp:
        if sparse is None:
            huge = xp.flatnonzero(_is_huge(glance.read(every_row)).any(axis=0))
        else:
            huge = xp.unique(sparse.stored_columns[_is_huge(sparse.values)])
    features = to_host(huge).tolist()
    return [own for own in features if _is_coarse(glance.select(np.array([own])).read(every_row))]


def _check_rounding(label: str, distinct: Levels) -> None:
    """Where float64 leaves enough values to fill the bins, what it merges is no loss."""
    merged = [pair for pair in pairwise(distinct.values) if float(pair[0]) == float(pair[1])]
    if merged and len(distinct) - len(merged) < BYTE_VALUES:
        raise ValueError(
            f"{label} holds {merged[0][0]} and {merged[0][1]}, which are the same float64. "
            "Subtract a constant from it, or name it in categorical_features."
        )


def _describe_mix(label: str, column: Column) -> str:
    values = [value for value in column.factorize()[1] if not is_missing(value)]
    examples = {type(value): value for value in reversed(values)}
    return (
        f"{label} mixes values such as {quote_all(list(examples.values()))}. Give it one type, or "
        "name it in categorical_features."
    )
