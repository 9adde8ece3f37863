"""The `jit` extra: compiles loops with Numba, where it is installed."""

import os
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any


def is_enabled() -> bool:
    return os.environ.get("GPUBOOST_DISABLE_JIT", "0") in ("", "0") and _is_installed()


@cache
def _is_installed() -> bool:
    return find_spec("numba") is not None


@cache
def compiled(loop: Callable[..., Any], *formulas: Callable[..., Any]) -> Callable[..., Any]:
    """It releases the GIL, so threads can share the work. Numba is imported at first use.

    `formulas` are the plain functions that the loop calls."""
    import numba

    for formula in formulas:
        numba.extending.register_jitable(error_model="numpy")(formula)
    return numba.njit(loop, nogil=True, cache=True, error_model="numpy")
