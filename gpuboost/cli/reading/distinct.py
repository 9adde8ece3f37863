"""Spares slow conversions the cells that repeat."""

from collections.abc import Callable

import pyarrow as pa


def for_distinct(
    cells: pa.ChunkedArray, convert: Callable[[pa.Array], pa.Array]
) -> pa.ChunkedArray:
    """`convert(cells)`, which is given no nulls, and each value once for each chunk."""
    chunks = [chunk.dictionary_encode() for chunk in cells.chunks or [pa.array([], cells.type)]]
    return pa.chunked_array([convert(own.dictionary).take(own.indices) for own in chunks])
