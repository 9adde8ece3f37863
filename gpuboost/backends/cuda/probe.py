"""Finds out whether a GPU works and, if not, which piece is missing."""

import ctypes
import os
import sys
from functools import cache

from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.kernels import load_kernel

_NO_DEVICE_STATUSES = (34, 100)  # the stub library, and no device
_started_in: int | None = None


class GpuUnavailableError(RuntimeError):
    def __init__(self, message: str, *, gpu_is_present: bool = True) -> None:
        super().__init__(message)
        self.gpu_is_present = gpu_is_present


def gpu_is_required() -> bool:
    """Whether device="auto" must not train on the CPU. The GPU image asks for that."""
    return os.environ.get("GPUBOOST_REQUIRE_GPU", "0") not in ("", "0")


def usable_card(card: int | None) -> int:
    """Checks a card, or CuPy's current one, by compiling and loading a kernel on it."""
    global _started_in
    if _started_in not in (None, os.getpid()):
        raise GpuUnavailableError(
            "This process was forked after CUDA had started, and CUDA does not survive a fork. "
            "Start workers with the 'spawn' or 'forkserver' method."
        )
    try:
        cuda = runtime.import_cupy().cuda
        card_count = cuda.runtime.getDeviceCount()
        _started_in = os.getpid()
        card = cuda.runtime.getDevice() if card is None else card
        if card < card_count:
            with runtime.using_card(card):
                load_kernel(card, "values", "widen_values")
            return card
    except Exception as error:  # a broken CUDA install fails with almost any exception
        raise _diagnose(error) from error
    raise GpuUnavailableError(f"There is no cuda:{card}: CUDA sees {card_count} GPU(s).")


def _diagnose(error: Exception) -> GpuUnavailableError:
    lacks_cupy = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
    also = " CuPy is missing too: install gpuboost's cuda12 or cuda13 extra." if lacks_cupy else ""
    status, version = ask_driver()
    if status is None:
        return GpuUnavailableError(
            "No NVIDIA driver was found. In a container, run with --gpus all." + also,
            gpu_is_present=False,
        )
    if status in _NO_DEVICE_STATUSES:
        return GpuUnavailableError(
            "The NVIDIA driver sees no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES. "
            "In a container, run with --gpus all." + also,
            gpu_is_present=False,
        )
    if status != 0:
        return GpuUnavailableError(
            f"The NVIDIA driver failed to start, with CUDA error {status}. Check nvidia-smi. "
            "A driver update needs a reboot, and CUDA does not survive a fork."
        )
    major = version // 1000
    if major < 12:
        return GpuUnavailableError(
            f"The NVIDIA driver supports only CUDA {major}. Update it to one for CUDA 12 or later."
        )
    install = f"pip install '.[cuda{min(major, 13)}]' in a checkout of gpuboost"
    if lacks_cupy:
        return GpuUnavailableError(f"CuPy is not installed. Run {install}.")
    return GpuUnavailableError(
        f"CuPy cannot use the GPU ({type(error).__name__}: {' '.join(str(error).split())}). "
        f"The driver supports CUDA {major}. If CuPy is built for another version, uninstall it and "
        f"run {install}. Cards older than Turing need the cuda12 extra."
    )


@cache
def ask_driver() -> tuple[int | None, int]:
    """The driver's start-up status (None without a driver) and its CUDA version, without CuPy."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None, 0
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return int(driver.cuInit(0)), version.value
