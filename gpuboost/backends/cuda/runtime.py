"""The one place that imports CuPy, and the scopes within which gpuboost uses a card."""

import gc
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import FrameType, FunctionType, ModuleType
from typing import Any

_pools_in_use: dict[int, list[Any]] = {}


def import_cupy() -> ModuleType:
    import cupy

    module: ModuleType = cupy
    return module


def import_nccl() -> ModuleType:
    from cupy.cuda import nccl

    if not nccl.available:
        major = import_cupy().cuda.runtime.runtimeGetVersion() // 1000
        raise ImportError(f"Training on several GPUs needs NCCL: pip install nvidia-nccl-cu{major}")
    module: ModuleType = nccl
    return module


@dataclass(frozen=True)
class Limits:
    multiprocessors: int
    shared_bytes: int

    @classmethod
    def of(cls, card: int) -> "Limits":
        attributes = import_cupy().cuda.Device(card).attributes
        return cls(attributes["MultiProcessorCount"], attributes["MaxSharedMemoryPerBlockOptin"])


@contextmanager
def using_card(card: int) -> Iterator[None]:
    """Makes a card current.

    `with cupy.cuda.Device(card)` would not do: it ends by selecting the earlier device, and since
    CUDA 12 that creates a context, with its memory, on a card that nobody chose.
    """
    cuda = import_cupy().cuda
    earlier_context = cuda.driver.ctxGetCurrent()
    earlier_card = cuda.runtime.getDevice()
    cuda.runtime.setDevice(card)
    try:
        yield
    finally:
        if earlier_card != card:
            cuda.driver.ctxSetCurrent(earlier_context)


@contextmanager
def isolated_work(pool: Any) -> Iterator[None]:
    """Works on a stream of our own and from `pool`, all of whose memory is then given back."""
    cuda = import_cupy().cuda
    cuda.get_current_stream().synchronize()  # the caller may still be computing the input
    stream = cuda.Stream(non_blocking=True)  # the default stream cannot be captured
    try:
        with stream, cuda.using_allocator(pool.malloc):
            yield
    except BaseException as error:
        # A traceback keeps every frame's arrays alive, for as long as a notebook shows it.
        cause: BaseException | None = error
        while cause is not None:
            for frame, _ in traceback.walk_tb(cause.__traceback__):
                with suppress(RuntimeError):  # a frame that is still running
                    _clear(frame)
            cause = cause.__context__
        raise
    finally:
        stream.synchronize()
        _release(pool)
        del stream  # while its card is still current


def _clear(frame: FrameType) -> None:
    """Before Python 3.12 a comprehension is a function, and a cleared frame keeps its closure."""
    frame.clear()
    is_ours = frame.f_globals.get("__name__", "").startswith("gpuboost.")
    if is_ours and frame.f_code.co_name in ("<listcomp>", "<dictcomp>") and frame.f_back:
        frame.f_back.clear()  # which raises if the variables are still in use there
        for own in gc.get_referents(frame):
            if isinstance(own, FunctionType):
                for cell in own.__closure__ or ():
                    cell.cell_contents = None


def _release(pool: Any) -> None:
    """A user's function may keep an array of the pool. CuPy would never free that array's block if
    the pool died first, so the pool waits here, and a later fit on its card finishes the job."""
    card = import_cupy().cuda.runtime.getDevice()
    for own in (pool, *_pools_in_use.pop(card, ())):
        own.free_all_blocks()
        if own.total_bytes():
            _pools_in_use.setdefault(card, []).append(own)
