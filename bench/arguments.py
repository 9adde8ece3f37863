"""Types for command-line arguments."""

import math
from argparse import ArgumentDefaultsHelpFormatter, ArgumentParser, ArgumentTypeError
from collections.abc import Iterable


def positive(text: str) -> int:
    if int(text) < 1:
        raise ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def positive_number(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ArgumentTypeError(f"must be above 0 and finite, got {text}")
    return float(text)


def add_choice(parser: ArgumentParser, flag: str, names: Iterable[str]) -> None:
    """An option that takes some of the names, and by default all."""
    choices = list(names)
    listing = f"any of {', '.join(choices)}"
    parser.add_argument(
        flag, nargs="+", choices=choices, default=choices, metavar="NAME", help=listing
    )


def new_parser(module: str, description: str | None) -> ArgumentParser:
    return ArgumentParser(
        prog=f"python -m bench.{module}",
        description=description,
        formatter_class=ArgumentDefaultsHelpFormatter,
    )
