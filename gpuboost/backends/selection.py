"""Chooses the backend for a fit or a prediction."""

import sys
import traceback
import warnings
from collections.abc import Iterable
from functools import cache
from itertools import takewhile

from gpuboost.backends.cpu import jit
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cuda.backend import CudaBackend
from gpuboost.backends.cuda.probe import GpuUnavailableError, gpu_is_required, usable_card
from gpuboost.backends.memory import card_of
from gpuboost.backends.protocol import Array, Backend, Table

# Rows times trees, under which a host batch is not worth the trip to a GPU.
MIN_GPU_WALKS = 2**17
# Compiled loops take about as long for so many times more.
_JIT_GAIN = 8


def backend_for_training(
    device: str, input_cards: Iterable[int | None], n_jobs: int | None
) -> Backend:
    if device == "cpu":
        return CpuBackend(n_jobs)
    cards = {card for card in input_cards if card is not None}
    named = _named_card(device)
    if len(cards) > 1:
        raise ValueError(f"The arrays are on different GPUs: {sorted(cards)}.")
    if cards and named not in (None, *cards):
        raise ValueError(f"device is {device!r}, but the data is on cuda:{cards.pop()}.")
    try:
        return CudaBackend(usable_card(min(cards) if cards else named), n_jobs)
    except GpuUnavailableError as error:
        if device != "auto" or cards:
            raise GpuUnavailableError(f"Cannot train with device={device!r}. {error}") from None
        if gpu_is_required():
            raise GpuUnavailableError(
                f"There is no usable GPU, and GPUBOOST_REQUIRE_GPU is set. {error} "
                "To train on the CPU, pass device='cpu', or --device cpu on the command line."
            ) from None
        if error.gpu_is_present:
            _warn_once(f"gpuboost is training on the CPU, though there is a GPU. {error}")
        return CpuBackend(n_jobs)


def backend_for_prediction(
    device: str, table: Table, tree_count: int, n_jobs: int | None
) -> Backend:
    """The bits are equal everywhere, so a model predicts on the CPU where its GPU is absent."""
    if table.card is not None:
        return CudaBackend(usable_card(table.card), n_jobs, isolated=False)
    if device != "cpu" and _is_worth_a_gpu(table.shape[0] * tree_count):
        try:
            return CudaBackend(usable_card(_named_card(device)), n_jobs)
        except GpuUnavailableError:
            pass
    return CpuBackend(n_jobs)


def _is_worth_a_gpu(walks: int) -> bool:
    # In this order, a batch that goes to the GPU anyway does not import Numba.
    return walks >= _JIT_GAIN * MIN_GPU_WALKS or (walks >= MIN_GPU_WALKS and not jit.is_enabled())


def backend_beside(array: Array) -> Backend:
    """The one in whose memory the array is."""
    card = card_of(array)
    return CpuBackend(1) if card is None else CudaBackend(card, isolated=False)


def widen(vector: Array) -> Array:
    """A CuPy vector as float64, with the denormals that CuPy's own cast would flush."""
    backend = backend_beside(vector)
    with backend.session():
        return backend.widen(vector)


def _named_card(device: str) -> int | None:
    number = device.partition(":")[2]
    return int(number) if number else None


@cache
def _warn_once(message: str) -> None:
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    own_frames = takewhile(lambda module: module.partition(".")[0] == "gpuboost", modules)
    warnings.warn(message, RuntimeWarning, stacklevel=len(list(own_frames)) + 1)
