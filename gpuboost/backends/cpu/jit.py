"""The `jit` extra: compiles loops with Numba, where it is installed.

Loops release the GIL and run on `workers`. Numba's own threading layers are never started, since
whether they survive threads and forks depends on what else is installed.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

_LOAD_SECONDS = 1.0
_forgone_seconds = 0.0


def is_enabled() -> bool:
    return not _is_set("GPUBOOST_DISABLE_JIT") and _numba() is not None


def pays(saved_seconds: float) -> bool:
    """Whether a step of training should run compiled, which would save it about so much time.

    Loading Numba takes longer than a small fit, so a process starts with NumPy, and changes over
    for good once that has cost it as much as the load.
    """
    global _forgone_seconds
    _forgone_seconds += saved_seconds
    return (_forgone_seconds >= _LOAD_SECONDS or _is_set("GPUBOOST_EAGER_JIT")) and is_enabled()


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "0") not in ("", "0")


@cache
def compiled(loop: Callable[..., Any], *formulas: Callable[..., Any]) -> Callable[..., Any]:
    """It releases the GIL, so threads can share the work. Numba is imported at first use.

    `formulas` are the plain functions that the loop calls. Numba's cache watches only the loop's
    own file, so touch that after editing a formula elsewhere.
    """
    numba = _numba()
    with numba.core.compiler_lock.global_compiler_lock:
        for formula in formulas:
            numba.extending.register_jitable(error_model="numpy", forceinline=True)(formula)
        dispatcher = numba.njit(loop, nogil=True, error_model="numpy")
        with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
            dispatcher.enable_caching()
    return dispatcher


@cache
def _numba() -> Any:
    try:
        import numba.extending
    except ImportError:  # also where another package brought a Numba that refuses this NumPy
        return None
    if hasattr(os, "register_at_fork"):
        # A child forked while another thread compiles would wait for this lock for ever.
        lock = numba.core.compiler_lock.global_compiler_lock
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )

    @numba.extending.overload(view_as)
    def view_number_as(values, dtype):  # type: ignore[no-untyped-def]
        if isinstance(values, numba.types.Float):
            return lambda values, dtype: np.float64(values).view(dtype)
        return lambda values, dtype: np.int64(values).view(dtype)

    return numba


def view_as(values: Any, dtype: type) -> Any:
    """For formulas, on 64-bit values. Numba views only a number that is wrapped in its type."""
    return values.view(dtype)
