"""Numbers as people and spreadsheets write them.

Each is rewritten as a plain decimal and only then parsed, so that 12.3% has the bits of 0.123.
"""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.cli.reading.distinct import for_distinct
from gpuboost.cli.reading.source import any_true

DECIMAL_MARKS = ("point", "comma")
_TRUE = "true|wahr|vrai|verdadero"
_FALSE = "false|falsch|faux|falso"
BOOLEAN = f"(?i)^({_TRUE}|{_FALSE})$"

_SPACE = r"[\s\p{Zs}]*"
_CURRENCY = (
    r"(?:(?:US|AU|CA|NZ|HK|MX|[ACRS])?\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|BRL|SEK|NOK|DKK"
    r"|PLN|CZK|kr\.?|Fr\.|zł|Kč)"
)
_UNDRESS = [
    (r"\x{2212}", "-"),
    (rf"^([-+(]?){_SPACE}{_CURRENCY}{_SPACE}|{_SPACE}{_CURRENCY}(\)?)$", r"\1\2"),
    (rf"^\({_SPACE}(.*?){_SPACE}\)$", r"-\1"),  # an accountant's negative
    (rf"{_SPACE}%$", "e-2"),
    (f"(?i)^({_TRUE})$", "1"),
    (f"(?i)^({_FALSE})$", "0"),
]
_NEUTRAL_GROUPERS = r"\p{Zs}'\x{2019}"
_EXACT_INTEGERS = 2**53
PROBE_CELLS = 256


def read_numbers(cells: pa.ChunkedArray, decimal: str, *, sure: bool) -> pa.ChunkedArray:
    """Null where a cell is no number with that decimal mark.

    Unless `sure` that a spreadsheet with a decimal comma may have written it, no point is taken
    for a thousands separator.
    """
    if decimal == "point":
        numbers = plain_numbers(cells)
    elif any_true(pc.match_substring(cells, ".")):
        numbers = None
    else:
        numbers = plain_numbers(pc.replace_substring(cells, ",", "."))
    if numbers is None:
        cells = for_distinct(cells, lambda distinct: _rewrite(distinct, decimal, sure))
        numbers = cells.cast(pa.float64())
    if _EXACT_INTEGERS <= (pc.max(pc.abs(numbers)).as_py() or 0) <= 2**64:
        for exact in (pa.int64(), pa.uint64()):  # long ids, which must not merge as levels
            with suppress(pa.ArrowInvalid):
                return cells.cast(exact)
    return numbers


def plain_numbers(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """The quick way, for cells as programs write them. None unless they all are."""
    try:
        cells[:PROBE_CELLS].cast(pa.float64())  # a cast is slow at each cell that fails
        numbers = cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    return None if any_true(pc.is_nan(numbers)) else numbers


def is_number(cells: pa.Array) -> pa.Array:
    """With either decimal mark."""
    bare = _undressed(cells)
    patterns = (_pattern(*_marks(decimal, sure=True)) for decimal in DECIMAL_MARKS)
    return pc.match_substring_regex(bare, "|".join(patterns))


def units_of(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Each number's currency or %, or '' if it has neither."""
    marks = pc.ascii_trim(cells, "0123456789.,+-eE")
    if not pc.max(pc.binary_length(marks)).as_py():  # far quicker than a search
        return marks
    pattern = f"(?P<unit>{_CURRENCY}|%)"
    return for_distinct(
        cells, lambda own: pc.struct_field(pc.extract_regex(own, pattern), "unit").fill_null("")
    )


def _rewrite(cells: pa.Array, decimal: str, sure: bool) -> pa.Array:
    mark, groupers = _marks(decimal, sure)
    bare = _undressed(cells)
    bare = pc.if_else(pc.match_substring_regex(bare, _pattern(mark, groupers)), bare, None)
    return pc.replace_substring(pc.replace_substring_regex(bare, f"[{groupers}]", ""), mark, ".")


def _undressed(cells: pa.Array) -> pa.Array:
    for pattern, replacement in _UNDRESS:
        if any_true(pc.match_substring_regex(cells, pattern)):  # far quicker than replacing
            cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def _marks(decimal: str, sure: bool) -> tuple[str, str]:
    """The decimal mark, and the thousands separators that go with it."""
    if decimal == "point":
        return ".", _NEUTRAL_GROUPERS + ","
    return ",", _NEUTRAL_GROUPERS + ("." if sure else "")


def _pattern(mark: str, groupers: str) -> str:
    lakhs = r"|[1-9]\d?(,\d\d)+,\d{3}" if mark == "." else ""
    whole = rf"(\d+|[1-9]\d{{0,2}}([{groupers}]\d{{3}})+{lakhs})"
    return rf"^[-+]?(({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?|(?i:inf|infinity))$"
