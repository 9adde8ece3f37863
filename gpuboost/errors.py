"""Says where an error arose."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def prefixed_errors(prefix: str, suffix: str = "") -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{prefix}: {str(error).removesuffix('.')}.{suffix}") from error
