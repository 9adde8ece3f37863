"""Refuses a column whose integers float64 would merge into too few values."""

from itertools import chain, pairwise

import numpy as np

from gpuboost.backends.memory import module_on, to_host
from gpuboost.backends.protocol import Array
from gpuboost.data.columns import Kind
from gpuboost.data.frames import Frame
from gpuboost.data.inference import array_levels, values_in_use
from gpuboost.data.levels import Levels
from gpuboost.data.pieces import Pieces
from gpuboost.data.schema import Schema
from gpuboost.data.sparse import sparse_source
from gpuboost.data.spread import GLANCE_ROWS, Spread, all_cells
from gpuboost.data.tables import BaseTable
from gpuboost.layout import BYTE_VALUES

_EXACT_INTEGERS = 2**53


def check_rounding(
    schema: Schema, pieces: Pieces, rows: Array | None, table: Spread, features: np.ndarray
) -> None:
    """`table` has these rows and features of the pieces. Collective."""
    coarse = _coarse_features(schema, pieces, table, features)
    if not coarse:
        return
    found: list[set[object]] = [set() for _ in coarse]
    for piece, own in pieces.with_rows(rows):
        if isinstance(piece, Frame):
            distinct = [values_in_use(piece, *piece.column(at).factorize(), own) for at in coarse]
        else:
            distinct = array_levels(piece.take(own), coarse)
        for values, more in zip(found, distinct, strict=True):
            values.update(more)
    for feature, *sets in zip(coarse, *table.peers.gather(found), strict=True):
        _check_merges(schema.label(feature), Levels.of(chain(*sets)))


def _coarse_features(
    schema: Schema, pieces: Pieces, table: Spread, features: np.ndarray
) -> list[int]:
    """Those with few values in a glance, some so large that they may stand for more."""
    is_exact = isinstance(pieces.items, list) and all(
        isinstance(own, BaseTable) and own.dtype not in (np.int64, np.uint64)
        for own in pieces.items
    )
    suspects = [] if is_exact else [_huge_places(own) for own in table.sample(GLANCE_ROWS).tables]
    places = sorted(set(chain(*table.peers.gather(set(chain(*suspects))))))
    places = [own for own in places if schema.kind_of(int(features[own])) == Kind.NUMBER]
    if not places:
        return []
    cells = to_host(all_cells(table.select(np.array(places)).sample(GLANCE_ROWS).joined()))
    glance = np.concatenate(table.peers.gather(cells.astype(np.float64)))
    return [
        int(features[place])
        for place, values in zip(places, glance.T, strict=True)
        if _is_huge(values).any() and len(np.unique(values)) < BYTE_VALUES
    ]


def _huge_places(table: BaseTable) -> list[int]:
    if table.dtype.itemsize < 8:
        return []
    sparse = sparse_source(table)
    with module_on(table.card) as xp:
        if sparse is None:
            huge = xp.flatnonzero(_is_huge(all_cells(table)).any(axis=0))
        else:
            _, places, values = sparse.entries(slice(0, sparse.shape[0]))
            huge = xp.unique(places[_is_huge(values)])
    return list(to_host(huge).tolist())


def _is_huge(values: Array) -> Array:
    is_huge = values >= _EXACT_INTEGERS
    return is_huge if values.dtype.kind == "u" else is_huge | (values <= -_EXACT_INTEGERS)


def _check_merges(label: str, distinct: Levels) -> None:
    """Where float64 leaves enough values to fill the bins, what it merges is no loss."""
    merged = [pair for pair in pairwise(distinct.values) if float(pair[0]) == float(pair[1])]
    if merged and len(distinct) - len(merged) < BYTE_VALUES:
        raise ValueError(
            f"{label} holds {merged[0][0]} and {merged[0][1]}, which are the same float64. "
            "Subtract a constant from it, or name it in categorical_features."
        )
