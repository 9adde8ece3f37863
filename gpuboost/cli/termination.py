"""Makes SIGTERM, which `docker stop` and job schedulers send, end a command as Ctrl-C does."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event

requested = Event()


@contextmanager
def as_ctrl_c() -> Iterator[None]:
    earlier = signal.signal(signal.SIGTERM, _interrupt)
    try:
        yield
    finally:
        if not requested.is_set():
            signal.signal(signal.SIGTERM, earlier)


def _interrupt(*_: object) -> None:
    # A second one must not cut short the saving that the first began.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    requested.set()
    raise KeyboardInterrupt


def raise_if_requested() -> None:
    """Python drops an interrupt that strikes in a finaliser or in a callback from C, and a compiler
    such as Numba runs many of those. Nobody is there to send it again."""
    if requested.is_set():
        raise KeyboardInterrupt
