"""Learns a schema from the training data."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any

import numpy as np

from gpuboost.backends.memory import module_of, module_on, to_host
from gpuboost.backends.peers import Peers
from gpuboost.backends.protocol import Array
from gpuboost.data.columns import Column, Kind, factorize_array, is_missing
from gpuboost.data.frames import Frame
from gpuboost.data.levels import Levels
from gpuboost.data.pieces import Piece, Pieces
from gpuboost.data.schema import Schema, narrow_codes, quote_all
from gpuboost.data.sparse import SparseTable
from gpuboost.data.tables import BaseTable
from gpuboost.limits import MAX_LEVELS, require_within
from gpuboost.ranges import count_each
from gpuboost.workers import Workers, slices

_PART_CELLS = 2**22
_GROUP_FEATURES = 64  # so that a part has many rows, however many features there are
_THREAD_ROWS = 2**16  # in a shorter column, most of the work holds the GIL


@dataclass
class _Finding:
    """What some pieces say about a column."""

    kinds: set[Kind | None] = field(default_factory=set)
    blank_kinds: set[Kind | None] = field(default_factory=set)
    """Of the pieces in which it is all null, and so may have any type."""
    values: dict[Any, None] = field(default_factory=dict)
    """If it is categorical."""

    def add_values(self, label: str, values: Iterable[Any]) -> None:
        self.values.update(dict.fromkeys(values))
        require_within(len(self.values), MAX_LEVELS, label, "levels")

    def add(self, label: str, other: "_Finding") -> None:
        self.kinds |= other.kinds
        self.blank_kinds |= other.blank_kinds
        self.add_values(label, other.values)

    def kind(self, label: str) -> Kind:
        kinds = [own for own in Kind if own in (self.kinds or self.blank_kinds)]
        if len(self.kinds) > 1:
            raise ValueError(
                f"{label} holds {kinds[0].value} in some pieces of X, and {kinds[1].value} in "
                "others. Give it one type, or name it in categorical_features."
            )
        return kinds[-1]


def learn_schema(
    pieces: Pieces,
    categorical_features: Iterable[Any] | None,
    rows: Array | None,
    n_jobs: int | None,
    peers: Peers,
) -> tuple[Schema, Pieces]:
    """Only `rows` give levels. Pieces in memory come back with their columns opened. Collective."""
    bare = Schema(pieces.form.column_count, pieces.form.names)
    named = _named_features(bare, categorical_features)
    examined = range(bare.feature_count) if pieces.form.is_frame else named
    findings, opened = {own: _Finding() for own in examined}, []
    for features, group in pieces.groups(examined):
        wanted = {own: findings[own] for own in features}
        for piece, own in group.with_rows(rows):
            if isinstance(piece, Frame):
                is_whole = peers.size == 1 and piece.shape[0] == pieces.row_count
                piece = _examine_frame(bare, set(named), piece, own, wanted, n_jobs, is_whole)
            else:
                _examine_array(bare, piece.take(own), wanted)
            if isinstance(pieces.items, list):
                opened.append(piece)
    for rank, theirs in enumerate(peers.gather(findings)):
        for feature, finding in theirs.items() if rank != peers.rank else ():
            findings[feature].add(bare.label(feature), finding)
    return _conclude(bare, set(named), findings), replace(pieces, items=opened or pieces.items)


def _examine_array(bare: Schema, table: BaseTable, findings: dict[int, _Finding]) -> None:
    for feature, values in zip(findings, array_levels(table, list(findings)), strict=True):
        findings[feature].kinds.add(Kind.NUMBER)
        findings[feature].add_values(bare.label(feature), values)


def _examine_frame(
    bare: Schema,
    named: set[int],
    frame: Frame,
    rows: Array | None,
    findings: dict[int, _Finding],
    n_jobs: int | None,
    is_whole: bool,
) -> Piece:
    def examine(feature: int) -> Column:
        column, label, finding = frame.column(feature), bare.label(feature), findings[feature]
        if frame.labels is None and column.kind == Kind.CATEGORY and feature not in named:
            # NumPy turns the numbers beside text into text too.
            raise ValueError(f"Column {feature} holds text, but is not in categorical_features.")
        if column.kind is None and feature not in named:
            raise ValueError(_describe_mix(label, column))
        if column.kind == Kind.CATEGORY or feature in named:
            codes, values = column.factorize()
            finding.add_values(label, values_in_use(frame, codes, values, rows))
            factors = narrow_codes(codes, values), values
            column = replace(column, factorize=lambda: factors)
            is_blank = all(map(is_missing, values))
        else:
            is_blank = not is_whole and _is_blank(column)
        (finding.blank_kinds if is_blank else finding.kinds).add(column.kind)
        return column

    is_long = frame.card is None and frame.shape[0] >= _THREAD_ROWS
    with closing(Workers(n_jobs if is_long else 1)) as workers:
        columns = dict(zip(findings, workers.map(examine, list(findings)), strict=True))
    return replace(frame, open_column=columns.__getitem__)


def _is_blank(column: Column) -> bool:
    for rows in slice(0, 1), slice(None):
        with module_of(values := column.read(rows)):
            if (values == values).any():
                return False
    return True


def _conclude(bare: Schema, named: set[int], findings: dict[int, _Finding]) -> Schema:
    kinds, levels = {}, {}
    for feature, finding in findings.items():
        kind = Kind.CATEGORY if feature in named else finding.kind(bare.label(feature))
        if kind != Kind.NUMBER:
            kinds[feature] = kind
        if kind == Kind.CATEGORY:
            levels[feature] = Levels.of(finding.values)
            if finding.kinds == {Kind.NUMBER}:
                _check_codes(bare.label(feature), levels[feature])
    return replace(bare, kinds=kinds, levels=levels)


def _named_features(bare: Schema, chosen: Iterable[Any] | None) -> list[int]:
    items = [] if chosen is None else list(chosen)
    for item in items:
        if isinstance(item, bool | np.bool_) or type(item).__hash__ is None:
            raise ValueError(f"categorical_features takes names or positions, but has {item!r}.")
    return sorted({bare.find(item, "categorical_features") for item in items})


def array_levels(table: BaseTable, features: list[int]) -> list[Sequence[Any]]:
    """The distinct values of each, without NaN."""
    if table.shape[0] == 0:
        return [[] for _ in features]
    if features and isinstance(table, SparseTable):
        return _sparse_levels(table, features)
    groups = slices(len(features), _GROUP_FEATURES)
    return [levels for group in groups for levels in _dense_levels(table, features[group])]


def _dense_levels(table: BaseTable, features: list[int]) -> list[Sequence[Any]]:
    table = table.select(np.array(features))
    with module_on(table.card) as xp:
        found = [xp.empty(0, table.dtype) for _ in features]
        for part in slices(table.shape[0], _PART_CELLS // len(features)):
            for place, values in enumerate(table.columns(part)):
                found[place] = _distinct(xp.concatenate([found[place], values]), xp)
                _require_few_levels(features[place], len(found[place]))
    return [to_host(own).tolist() for own in found]


def _distinct(values: Array, xp: ModuleType) -> Array:
    """Without NaN. NumPy's `unique` hashes integers, which takes longer than its sort."""
    values = xp.sort(values)
    is_new = values == values
    is_new[1:] &= values[1:] != values[:-1]
    return values[is_new]


def _sparse_levels(table: SparseTable, features: list[int]) -> list[Sequence[Any]]:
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
    return [list(own) for own in found]


def _require_few_levels(feature: int, count: int) -> None:
    if count > MAX_LEVELS:
        raise ValueError(f"Column {feature} is past the limit of {MAX_LEVELS:,} levels.")


def values_in_use(
    data: Frame, codes: Array, values: Sequence[Any], rows: Array | None
) -> Sequence[Any]:
    """Those of a factorized column that these rows have, and that are not missing."""
    if rows is not None:
        with module_on(data.card) as xp:
            rows = to_host(rows) if data.card is None else xp.asarray(rows)
            used = to_host(_distinct(codes[rows], xp))
        values = [values[code] for code in used.tolist() if code >= 0]
    return [own for own in values if not is_missing(own)]


def _check_codes(label: str, levels: Levels) -> None:
    fractions = (level for level in levels.values if isinstance(level, float))
    if (fraction := next(fractions, None)) is not None:
        raise ValueError(
            f"{label} is in categorical_features, so it must hold whole numbers "
            f"or text, but it holds {fraction}."
        )


def _describe_mix(label: str, column: Column) -> str:
    values = [value for value in column.factorize()[1] if not is_missing(value)]
    examples = {type(value): value for value in reversed(values)}
    return (
        f"{label} mixes values such as {quote_all(list(examples.values()))}. Give it one type, or "
        "name it in categorical_features."
    )
