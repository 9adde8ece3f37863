"""What the compiled loops over a problem's rows have in common."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backends.cpu import jit, links
from gpuboost.workers import Workers, slices

BLOCK_ROWS = 512  # a loop makes several simple passes over so many, which the compiler vectorises
_THREAD_ELEMENTS = 2**16  # fewer do not repay waking a thread
_ABSENT = np.frombuffer(b"")


def as_input(vector: np.ndarray | None) -> np.ndarray:
    """Read-only, as the user's may be, and empty for None. Each kind would be compiled anew."""
    if vector is None:
        return _ABSENT
    view = vector.view()
    view.setflags(write=False)
    return view


def in_parts(
    workers: Workers, loop: Callable[..., Any], length: int, elements: int, *arguments: Any
) -> list[Any]:
    """Calls `loop(start, stop, *arguments)`, on as many threads as so many elements deserve."""
    if elements < 2 * _THREAD_ELEMENTS:
        return [loop(0, length, *arguments)]
    parts = slices(length, -(-length // min(workers.count, elements // _THREAD_ELEMENTS)))
    return workers.map(lambda part: loop(part.start, part.stop, *arguments), parts)


def compiled_for(
    formula: Callable[..., Any], loop: Callable[..., Any], *helpers: Callable[..., Any]
) -> Callable[..., Any]:
    """`loop` is a closure over `formula`, so that a fit compiles only the losses that it uses."""
    # Numba links cached code by name, and would take one such closure for another.
    loop.__qualname__ += formula.__name__
    return jit.compiled(loop, formula, *helpers, *links.FORMULAS)


def queries_within(starts: np.ndarray, start: int, stop: int) -> range:
    """For compiled loops: the queries that start in a part of the rows."""
    first = 0
    while starts[first] < start:
        first += 1
    end = first
    while starts[end] < stop:
        end += 1
    return range(first, end)
