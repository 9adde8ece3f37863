"""Types for command-line arguments."""

from argparse import ArgumentTypeError


def positive(text: str) -> int:
    if int(text) < 1:
        raise ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)
