"""Compiles and launches kernels. CuPy checks no argument, so every launch is checked here."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from gpuboost.backends.cuda import runtime, source
from gpuboost.backends.protocol import Array
from gpuboost.layout import ROW_THREADS


@dataclass(frozen=True)
class Records:
    """A device array of records, which CuPy holds as bytes."""

    dtype: np.dtype
    storage: Array


def allocate(dtype: np.dtype, shape: tuple[int, ...]) -> Array | Records:
    cupy = runtime.import_cupy()
    if dtype.names is None:
        return cupy.empty(shape, dtype)
    return Records(dtype, cupy.empty(math.prod(shape) * dtype.itemsize, np.uint8))


def upload_records(records: np.ndarray) -> Records:
    return Records(records.dtype, runtime.import_cupy().asarray(records.view(np.uint8)))


@cache
def _module(code: str) -> Any:
    return runtime.import_cupy().RawModule(code=code, options=source.COMPILER_OPTIONS)


@cache
def load_kernel(card: int, file: str, name: str, constants: source.Constants = ()) -> Any:
    """Call it with `card` current: a kernel's handle and attributes belong to one card."""
    return _module(source.assemble(file, constants)).get_function(name)


def _prepared(card: int, kernel: str, shared_bytes: int, constants: source.Constants) -> Any:
    loaded = load_kernel(card, *kernel.split("."), constants)
    if shared_bytes:
        # The card's whole limit, since another thread's fit may need more than this one.
        loaded.max_dynamic_shared_size_bytes = runtime.Limits.of(card).shared_bytes
    return loaded


class Launch:
    """A kernel with its grid and arguments.

    The arguments are taken by the names in the kernel's signature, and those that are not given
    here are given to the call.
    """

    def __init__(
        self,
        card: int,
        kernel: str,
        grid: tuple[int, ...],
        threads: int,
        arguments: Mapping[str, Any],
        shared_bytes: int = 0,
        constants: source.Constants = (),
    ) -> None:
        file, self.name = kernel.split(".")
        if min(grid) < 1:
            raise ValueError(f"{self.name} cannot run on the grid {grid}.")
        self._kernel = _prepared(card, kernel, shared_bytes, constants)
        self._shape = grid, (threads,)
        self._shared_bytes = shared_bytes
        self._types = source.signatures(file)[self.name]
        self._values = tuple(
            self._checked(name, arguments[name]) if name in arguments else None
            for name in self._types
        )
        self._late = {
            name: place for place, name in enumerate(self._types) if name not in arguments
        }

    def __call__(self, **late: Any) -> None:
        values = self._values
        if late or self._late:
            if late.keys() != self._late.keys():
                raise TypeError(f"{self.name} needs {sorted(self._late)}, got {sorted(late)}.")
            filled = list(values)
            for name, value in late.items():
                filled[self._late[name]] = self._checked(name, value)
            values = tuple(filled)
        self._kernel(*self._shape, values, shared_mem=self._shared_bytes)

    def _checked(self, name: str, value: Any) -> Any:
        c_type = self._types[name]
        if not c_type.endswith("*"):
            dtype = source.C_TYPES[c_type]
            if dtype.kind == "f":
                return dtype.type(value)
            if isinstance(value, int | np.integer):
                return dtype.type(int(value))  # from a Python int, NumPy refuses to wrap around
        elif value is None:
            return None
        else:
            array = value.storage if isinstance(value, Records) else value
            if isinstance(array, runtime.import_cupy().ndarray) and (
                c_type == "void*"
                or (value.dtype == source.C_TYPES[c_type[:-1]] and array.flags.c_contiguous)
            ):
                return array
        found = f"{type(value).__name__} of {getattr(value, 'dtype', value)}"
        raise TypeError(f"{self.name} takes {name} as {c_type}, got {found}.")


@dataclass(frozen=True)
class Launcher:
    """Shapes grids for one card."""

    card: int
    limits: runtime.Limits
    constants: source.Constants = ()

    def resident_blocks(self, kernel: str, threads: int, shared_bytes: int = 0) -> int:
        """How many blocks a multiprocessor can run at once, by their registers and memory."""
        handle = _prepared(self.card, kernel, shared_bytes, self.constants).kernel.ptr
        driver = runtime.import_cupy().cuda.driver
        return int(driver.occupancyMaxActiveBlocksPerMultiprocessor(handle, threads, shared_bytes))

    def over(
        self,
        kernel: str,
        thread_count: int,
        arguments: Mapping[str, Any],
        *,
        layers: int = 1,
        per_thread: int = 1,
        threads: int = ROW_THREADS,
        shared_bytes: int = 0,
    ) -> Launch:
        """For a kernel that strides over up to `thread_count` items, in each of `layers`.

        A layer has no more blocks than run at once, so none is left over for a second wave.
        """
        blocks = max(-(-thread_count // (threads * per_thread)), 1)  # a worker may have no rows
        if blocks > (multiprocessors := self.limits.multiprocessors):
            resident = self.resident_blocks(kernel, threads, shared_bytes)
            blocks = min(blocks, resident * multiprocessors)
        return self.blocks(
            kernel, blocks, arguments, layers=layers, threads=threads, shared_bytes=shared_bytes
        )

    def blocks(
        self,
        kernel: str,
        block_count: int,
        arguments: Mapping[str, Any],
        *,
        layers: int = 1,
        threads: int = ROW_THREADS,
        shared_bytes: int = 0,
    ) -> Launch:
        grid = block_count, layers
        return Launch(self.card, kernel, grid, threads, arguments, shared_bytes, self.constants)
