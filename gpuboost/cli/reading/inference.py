"""Tells from the text of a column what it holds."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.cli.reading.numbers import BOOLEAN, is_number, plain_numbers
from gpuboost.cli.reading.source import first_true
from gpuboost.cli.reading.times import time_shapes
from gpuboost.data.columns import Kind

_WHOLE_NUMBER = r"^-?(0|[1-9]\d{0,18})([.,]0)?$"


def infer_kind(cells: pa.ChunkedArray) -> Kind:
    """The kind of most cells, or of most distinct cells. Reading it then refuses the others.

    Both are needed: a few odd cells may outnumber the values 0 and 1, and a few numbers may hide
    among very many cells that say 'unknown'.
    """
    if cells.null_count == len(cells):
        return Kind.CATEGORY
    if plain_numbers(cells) is not None:
        return Kind.NUMBER
    tally = pc.value_counts(cells.drop_null())
    distinct, counts = tally.field("values"), tally.field("counts").to_numpy()

    def prevails(*masks: pa.Array) -> bool:
        fits = np.any([mask.to_numpy(zero_copy_only=False) for mask in masks], axis=0)
        return 2 * counts[fits].sum() >= counts.sum() or 2 * fits.sum() > len(fits)

    if prevails(is_number(distinct)):
        return Kind.NUMBER
    shapes = time_shapes(distinct)
    if prevails(*shapes.values()):
        return max(shapes, key=lambda kind: counts[shapes[kind].to_numpy(False)].sum())
    return Kind.CATEGORY


def first_zero_padded(cells: pa.ChunkedArray) -> int | None:
    """The first row like 007, in a column of nothing but digits."""
    if not pc.all(pc.ascii_is_decimal(cells)).as_py():
        return None
    return first_true(pc.and_(pc.starts_with(cells, "0"), pc.not_equal(cells, "0")))


def has_one_width(cells: pa.ChunkedArray) -> bool:
    shortest, longest = pc.min_max(pc.binary_length(cells)).as_py().values()
    return bool(shortest == longest)


def are_booleans(cells: pa.ChunkedArray) -> bool:
    return _all_match(cells, BOOLEAN)


def are_codes(cells: pa.ChunkedArray) -> bool:
    """Whether categories lose nothing by being read as numbers, as they would be in Parquet."""
    return _all_match(cells, _WHOLE_NUMBER) or are_booleans(cells)


def _all_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    # The first cells settle nearly every column that does not match.
    parts = cells[:256], cells
    matches = (pc.all(pc.match_substring_regex(own, pattern), min_count=0).as_py() for own in parts)
    return cells.null_count < len(cells) and all(matches)
