"""Tables as text. The first row has the headings."""

from collections.abc import Iterable, Iterator, Sequence


def format_table(rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(_lines(rows))


def print_table(rows: Iterable[Sequence[str]]) -> None:
    """Each row is printed as soon as it is ready."""
    for line in _lines(rows):
        print(line, flush=True)


def _lines(rows: Iterable[Sequence[str]]) -> Iterator[str]:
    for number, row in enumerate(rows):
        yield f"| {' | '.join(row)} |"
        if number == 0:
            yield "|---" * len(row) + "|"
