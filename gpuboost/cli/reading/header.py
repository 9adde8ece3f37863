"""Finds the header and the separator of delimited text, by the names that the command needs."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

LINES_SEARCHED = 100
_SEPARATORS = ",;\t|"
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\n?', re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    names: list[str]
    separator: str
    first_line: int
    last_line: int
    has_title: bool
    """Whether there is text above it."""

    @property
    def name_count(self) -> int:
        return sum(map(bool, self.names))


def find_header(
    lines: Sequence[str], wanted: Collection[str], separator: str | None, line_number: int | None
) -> Header | None:
    """None if there is nothing but blanks."""
    declared = _SEPARATOR_LINE.fullmatch(lines[0]) if lines else None
    separators = separator or (declared[1] if declared else _SEPARATORS)
    top = 1 if declared else 0
    starts = [line_number - 1] if line_number else range(top, min(len(lines), LINES_SEARCHED))
    wanted_names = {name.strip() for name in wanted}

    def merit(header: Header) -> tuple[int, ...]:
        # A title may be the target's very name, but it is alone on its line.
        if matches := len(wanted_names.intersection(header.names)):
            return matches, header.name_count > 1, -header.first_line, header.name_count
        return 0, header.name_count, -header.first_line

    candidates = list(_candidates(lines, top, starts, separators))
    if not candidates:
        return None
    best = max(candidates, key=merit)
    # A line as full is no title. The best one is then a row, with a wanted name as a value.
    return next(
        header
        for header in candidates
        if header.separator == best.separator and header.name_count >= best.name_count
    )


def _candidates(
    lines: Sequence[str], top: int, starts: Sequence[int], separators: str
) -> Iterator[Header]:
    for start in starts:
        has_title = any(line.strip(_SEPARATORS + '" \n') for line in lines[top:start])
        for separator in separators:
            reader = csv.reader(lines[start:], delimiter=separator)
            with suppress(csv.Error):  # under the wrong separator, a wide header is one huge cell
                names = [name.strip() for name in next(reader, [])]
                if any(name.strip(_SEPARATORS) for name in names):
                    yield Header(names, separator, start + 1, start + reader.line_num, has_title)
