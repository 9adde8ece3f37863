"""The devices that tests run on."""

import os
from contextlib import nullcontext

import pytest

pytest.register_assert_rewrite("tests.support", "tests.cases", "tests.references")

from tests.support import emulated, has_real_gpu  # noqa: E402

# Or the order of the tests would decide which loops they run.
os.environ.setdefault("GPUBOOST_EAGER_JIT", "1")

GPUS = ["real"] if has_real_gpu() else ["t4", "h100"]


def _using(name):
    return nullcontext() if name in ("cpu", "real") else emulated(profile=name)


@pytest.fixture(params=GPUS)
def gpu(request):
    """Makes device="cuda" work, and gives the `cupy` that goes with it."""
    with _using(request.param):
        import cupy

        yield cupy


@pytest.fixture(params=["cpu", GPUS[0]])
def device(request):
    """A value for the `device` parameter, once for each backend."""
    with _using(request.param):
        yield "cpu" if request.param == "cpu" else "cuda"


@pytest.fixture
def emulator():
    """An emulated T4 even where there is a real GPU, with its counters and its cards."""
    with emulated() as machine:
        yield machine
