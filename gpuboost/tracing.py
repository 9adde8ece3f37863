"""NVTX ranges, which profilers such as Nsight Systems show."""

from contextlib import AbstractContextManager, nullcontext

try:
    import nvtx
except ImportError:  # it is a dependency on Linux only
    nvtx = None


def phase(name: str) -> AbstractContextManager[object]:
    return nvtx.annotate(name, domain="gpuboost") if nvtx else nullcontext()
