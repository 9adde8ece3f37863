"""The `jit` extra: compiles loops with Numba, where it is installed.

Loops release the GIL and run on `workers`. Numba's own threading layers are never started, since
whether they survive threads and forks depends on what else is installed.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from gpuboost.backends.cpu.payback import Payback


def is_enabled() -> bool:
    return not _is_set("GPUBOOST_DISABLE_JIT") and _numba() is not None


def pays(saved_seconds: float) -> bool:
    """Whether a step of training should run compiled, which would save it about so much time."""
    if _is_set("GPUBOOST_DISABLE_JIT") or not _is_installed():
        return False
    if not (payback.is_due or _is_set("GPUBOOST_EAGER_JIT")):
        payback.add(saved_seconds)
        if not payback.is_due:
            return False
    return _numba() is not None


@cache
def _is_installed() -> bool:
    return find_spec("numba") is not None


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "0") not in ("", "0")


@cache
def compiled(
    loop: Callable[..., Any], *formulas: Callable[..., Any], allocates: bool = True
) -> Callable[..., Any]:
    """It releases the GIL, so threads can share the work. Numba is imported at first use.

    `formulas` are the plain functions that the loop calls.
    """
    numba = _numba()
    with numba.core.compiler_lock.global_compiler_lock:
        for formula in formulas:
            numba.extending.register_jitable(error_model="numpy", forceinline=True)(formula)
        # Numba's cache goes by this name, and would not notice a change in a formula's file.
        loop.__qualname__ += _source_digest()
        dispatcher = numba.njit(
            loop, nogil=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=allocates
        )
        with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
            dispatcher.enable_caching()
    return dispatcher


@cache
def _source_digest() -> str:
    package = Path(__file__).parents[2]
    paths = [
        *package.glob("*.py"),
        *package.glob("backends/*.py"),
        *Path(__file__).parent.rglob("*.py"),
    ]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()[:12]


payback = Payback(_source_digest)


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
