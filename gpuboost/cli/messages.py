"""Everything that the commands say. Names and cells come from files, so none of it is raw."""

import sys
import textwrap

_LABEL_WIDTH = 16
_LINE_WIDTH = 100
_CELL_CHARACTERS_SHOWN = 60


def printable(text: str) -> str:
    """With escapes in place of the characters that a terminal would obey."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def report(label: str, text: str) -> None:
    """One entry of a command's report, on standard output."""
    lines = textwrap.wrap(
        printable(text),
        _LINE_WIDTH,
        initial_indent=f"{label} ".ljust(_LABEL_WIDTH),
        subsequent_indent=" " * _LABEL_WIDTH,
        break_long_words=False,
        break_on_hyphens=False,
    )
    print(*lines, sep="\n", flush=True)


def tell(severity: str, text: str) -> None:
    """One line on standard error."""
    print(f"gpuboost: {severity}: {printable(text)}", file=sys.stderr, flush=True)


def quote_cell(cell: object) -> str:
    text = str(cell)
    return repr(text[:_CELL_CHARACTERS_SHOWN]) + "..." * (len(text) > _CELL_CHARACTERS_SHOWN)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
