"""CPU threads for NumPy calls and compiled loops, which release the GIL."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

import joblib

Item = TypeVar("Item")
Result = TypeVar("Result")


def slices(length: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


class Workers:
    """Threads start on first use and end with `close`, so that none is left to break a fork."""

    def __init__(self, n_jobs: int | None) -> None:
        self._n_jobs = -1 if n_jobs is None else int(n_jobs)
        self._executor: ThreadPoolExecutor | None = None

    @property
    def count(self) -> int:
        if self._n_jobs < 1:  # kept, since joblib reads files to count
            self._n_jobs = max(joblib.cpu_count() + 1 + self._n_jobs, 1)
        return self._n_jobs

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        if len(items) < 2 or self._n_jobs == 1:
            return [function(item) for item in items]
        context = copy_context()  # which holds NumPy's error state
        return list(self._threads().map(lambda item: context.copy().run(function, item), items))

    def start(self, function: Callable[..., object], *arguments: object) -> None:
        """Nothing waits for it but `close`."""
        self._threads().submit(function, *arguments)

    def _threads(self) -> ThreadPoolExecutor:
        if self._executor is None:
            self._executor = ThreadPoolExecutor(self.count, "gpuboost")
        return self._executor

    def close(self) -> None:
        if self._executor is not None:
            self._executor.shutdown(cancel_futures=True)
            self._executor = None
