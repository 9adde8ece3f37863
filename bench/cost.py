"""The time and the peak memory of one call, each in a process of its own. Linux only."""

import ctypes
import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any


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
    ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse freed memory unseen
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before, start = _status_bytes("VmRSS"), time.perf_counter()
    result = call()
    seconds, peak = time.perf_counter() - start, _status_bytes("VmHWM")
    return Cost(seconds, peak - before, peak, str(result))


def _status_bytes(name: str) -> int:
    return 1024 * int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0])
