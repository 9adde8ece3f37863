"""When training changes over from NumPy to the compiled loops, which give the same bits.

Loading Numba takes longer than a small fit, and compiling takes longer than a middling one. So a
process starts with NumPy, and changes over for good once that costs it more than the wait.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_LOAD_SECONDS = 1.0
_COMPILE_SECONDS = 25.0


class Payback:
    """Compiling pays only over many fits. The first one that is too short for it stays with NumPy
    and leaves a mark on disk, and any later fit on the machine compiles."""

    def __init__(self, code_version: Callable[[], str]) -> None:
        self._code_version = code_version
        self.is_due = False
        self._forgone_seconds = 0.0
        self._price = _LOAD_SECONDS

    def add(self, seconds: float) -> None:
        self._forgone_seconds += seconds
        if self._forgone_seconds < self._price:
            return
        if self._price == _LOAD_SECONDS and _leave_first_mark(self._code_version()):
            self._price = _COMPILE_SECONDS
        self.is_due = self._forgone_seconds >= self._price

    def end_fit(self) -> None:
        self.is_due |= self._price == _COMPILE_SECONDS


def _leave_first_mark(version: str) -> bool:
    """False if it was there already. Without a folder for it, each process counts as the first."""
    with suppress(OSError, RuntimeError):  # the second is for a user without a home
        folder = Path(os.environ.get("NUMBA_CACHE_DIR") or Path.home() / ".cache") / "gpuboost"
        if (folder / version).exists():
            return False
        folder.mkdir(parents=True, exist_ok=True)
        (folder / version).touch()
    return True
