"""Where an array lives, and how to reach it there."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from gpuboost.backends.cuda import runtime
from gpuboost.backends.protocol import Array

_DLPACK_CUDA_DEVICES = (2, 13)  # device memory and managed memory


def card_of(array: Any) -> int | None:
    """The GPU that holds a CuPy array or another DLPack producer; None for anything else."""
    if isinstance(array, np.ndarray) or hasattr(array, "__arrow_c_array__"):
        return None
    kind, card = array.__dlpack_device__() if hasattr(array, "__dlpack_device__") else (None, 0)
    return int(card) if kind in _DLPACK_CUDA_DEVICES else None


def adopt_gpu_array(array: Any) -> Array:
    """A CuPy view of another library's GPU array."""
    try:
        cupy = runtime.import_cupy()
    except ImportError as error:
        raise ImportError(
            "Reading an array on a GPU needs CuPy. Install gpuboost's cuda12 or cuda13 extra."
        ) from error
    if isinstance(array, cupy.ndarray):
        return array
    card = card_of(array)
    if card is None:
        return cupy.asarray(array)
    with runtime.using_card(card):
        return cupy.from_dlpack(array)


def module_of(array: Array) -> AbstractContextManager[ModuleType]:
    return module_on(card_of(array))


@contextmanager
def module_on(card: int | None) -> Iterator[ModuleType]:
    """NumPy, or CuPy with the card made current."""
    if card is None:
        yield np
    else:
        with runtime.using_card(card):
            yield runtime.import_cupy()


def to_host(array: Any) -> Any:
    """A copy in NumPy if the array is on a GPU, and otherwise the same object."""
    if card_of(array) is None:
        return array
    with module_of(array):
        return adopt_gpu_array(array).get()
