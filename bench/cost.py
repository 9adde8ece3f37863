"""Peak memory, and the cost of one call in a process of its own. Linux only."""

import ctypes
import multiprocessing
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Self

_POLL_SECONDS = 0.0005


@dataclass(frozen=True)
class Cost:
    seconds: float
    added_bytes: int
    """The peak of resident memory, above what the process held with its input ready."""
    peak_bytes: int
    result: str

    def __str__(self) -> str:
        return f"{self.seconds:7.2f} s {self.added_bytes / 2**20:+7.0f} MiB"


def cost_of(prepare: Callable[..., Callable[[], Any]], *arguments: Any) -> Cost:
    """`prepare(*arguments)` makes the input, and returns the call to measure."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure, prepare, arguments).result()


def _measure(prepare: Callable[..., Callable[[], Any]], arguments: tuple[Any, ...]) -> Cost:
    call = prepare(*arguments)
    with HostPeak() as memory:
        start = time.perf_counter()
        result = call()
        seconds = time.perf_counter() - start
    return Cost(seconds, memory.added_bytes, memory.peak_bytes, str(result))


class HostPeak:
    """The most resident memory within a `with` block, above what there was at its start."""

    def __enter__(self) -> Self:
        ctypes.CDLL(None).malloc_trim(0)  # or freed memory would be reused unseen
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
        self._before = _status_bytes("VmRSS")
        return self

    def __exit__(self, *_: object) -> None:
        self.peak_bytes = _status_bytes("VmHWM")
        self.added_bytes = max(self.peak_bytes - self._before, 0)


class DevicePeak:
    """The most of a card's memory within a `with` block, above what was in use when this was made.

    A thread asks the driver, which counts every library's memory alike.
    """

    def __init__(self) -> None:
        self._memory_info = import_module("cupy").cuda.runtime.memGetInfo
        self._free_before, self.added_bytes = self._memory_info()[0], 0

    def __enter__(self) -> None:
        self.added_bytes, self._done = 0, threading.Event()
        self._watcher = threading.Thread(target=self._watch)
        self._watcher.start()

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._watcher.join()

    def _watch(self) -> None:
        while not self._done.wait(_POLL_SECONDS):
            self.added_bytes = max(self.added_bytes, self._free_before - self._memory_info()[0])


def _status_bytes(name: str) -> int:
    return 1024 * int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0])
