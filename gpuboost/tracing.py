"""NVTX ranges, which profilers such as Nsight Systems show."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

try:
    import nvtx
except ImportError:  # it is a dependency on Linux only
    nvtx = None


@cache
def phase(name: str) -> AbstractContextManager[object]:
    """It holds no state, so one serves every use of the name."""
    return nvtx.annotate(name, domain="gpuboost") if nvtx else nullcontext()
