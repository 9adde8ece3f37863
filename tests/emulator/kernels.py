"""`RawModule` and `RawKernel`: checks a launch, packs its arguments as CuPy does, and queues it."""

import ctypes
import functools
import math
import operator
import re
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from . import compiler
from .arrays import ndarray
from .counters import KernelCounts, Sectors
from .errors import EmulatorError
from .machine import KIB, Work, current, locked
from .memory import MemoryPointer, address_of, pointer_at
from .records import LaunchRecord, ViewRecord

DEFAULT_SHARED_BYTES = 48 * KIB
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)
_PYTHON_SCALARS = {int: np.int64, float: np.float64, bool: np.bool_}
_KINDS = {"p": "a pointer", "i": "an integer", "f": "a float"}


class Parameter(NamedTuple):
    name: str
    kind: str
    size: int


@functools.cache
def _signature(library, name):
    record = library.kernel(name)
    codes = record.parameter_codes.decode()
    names = re.findall(r"(\w*)\W*?(?:,|$)", record.parameter_text.decode())
    kinds, sizes = codes[::2], map(int, codes[1::2])
    return record, [Parameter(*fields) for fields in zip(names, kinds, sizes, strict=False)]


class RawModule:
    def __init__(self, code=None, *, options=()):
        if not isinstance(options, tuple):
            raise TypeError("options must be a tuple")
        if not {"--fmad=false", "-fmad=false"} & set(options):
            raise EmulatorError("pass --fmad=false: NVRTC's choice of what to fuse is not modelled")
        self.code = code
        self.options = options
        self._defines = tuple(option for option in options if option.startswith("-D"))
        self._dynamic_shared_limits = {}

    @locked
    def _library(self):
        machine = current()
        machine.activate()
        return compiler.load(self.code, self._defines, machine.check)

    def compile(self, log_stream=None):
        self._library()

    def get_function(self, name):
        _signature(self._library(), name)
        kernel = RawKernel(self.code, name, self.options)
        kernel._module = self
        return kernel


class RawKernel:
    def __init__(self, code, name, options=()):
        self.name = name
        self._module = RawModule(code, options=options)

    def _opted_in_bytes(self):
        return self._module._dynamic_shared_limits.get((self.name, current().card().id))

    @property
    def max_dynamic_shared_size_bytes(self):
        opted_in = self._opted_in_bytes()
        return DEFAULT_SHARED_BYTES if opted_in is None else opted_in

    @max_dynamic_shared_size_bytes.setter
    def max_dynamic_shared_size_bytes(self, size):
        machine = current()
        if not 0 <= size <= machine.profile.shared_bytes_per_block:
            raise self._error(f"{machine.profile.name} cannot give {size} bytes of shared memory")
        self._module._dynamic_shared_limits[self.name, machine.activate().id] = size

    @property
    def kernel(self):
        return SimpleNamespace(ptr=id(self))

    @property
    def max_threads_per_block(self):
        return _signature(self._module._library(), self.name)[0].max_threads

    @locked
    def __call__(self, grid, block, args, *, shared_mem=0, stream=None):
        machine = current()
        queue = machine.queue(stream)
        library = self._module._library()
        record, parameters = _signature(library, self.name)
        launch = LaunchRecord(
            kernel=ctypes.pointer(record),
            grid=self._dimensions("grid", grid, MAX_GRID),
            block=self._dimensions("block", block, MAX_BLOCK),
            dynamic_shared_bytes=shared_mem,
            static_shared_limit=self._room_for_static_shared(shared_mem),
            check=machine.check,
        )
        if math.prod(block) > record.max_threads:
            raise self._error(f"a block of {block} is over its bound of {record.max_threads}")
        allocations = self._pack_arguments(launch, parameters, args, queue.card)
        run = functools.partial(_run, machine, library, self.name, launch)
        queue.submit(Work(run, allocations, self.name))

    def _error(self, message):
        return EmulatorError(f"kernel {self.name}: {message}")

    def _dimensions(self, what, sizes, limits):
        if not isinstance(sizes, tuple) or not 1 <= len(sizes) <= 3:
            raise self._error(f"the {what} must be a tuple of one to three sizes")
        sizes = (*map(operator.index, sizes), 1, 1)[:3]
        if not all(1 <= size <= limit for size, limit in zip(sizes, limits, strict=True)):
            raise self._error(f"the {what} {sizes} must lie between (1, 1, 1) and {limits}")
        return sizes

    def _room_for_static_shared(self, dynamic_bytes):
        card_limit = current().profile.shared_bytes_per_block
        limit = min(self.max_dynamic_shared_size_bytes, card_limit)
        if not 0 <= dynamic_bytes <= limit:
            raise self._error(
                f"{dynamic_bytes} bytes of dynamic shared memory, but "
                f"max_dynamic_shared_size_bytes is {limit}"
            )
        if self._opted_in_bytes() is None:
            return DEFAULT_SHARED_BYTES - dynamic_bytes
        return min(DEFAULT_SHARED_BYTES, card_limit - limit)

    def _pack_arguments(self, launch, parameters, args, card):
        """Put the arguments into `launch`, and return the allocations that they point into."""
        if len(args) != len(parameters):
            raise self._error(f"it takes {len(parameters)} arguments, and got {len(args)}")
        words, allocations, views = [], [], []
        for parameter, value in zip(parameters, args, strict=True):
            if parameter.kind != "p":
                words.append(self._scalar_bytes(parameter, value).ljust(8, b"\0"))
                continue
            span = self._span(parameter, value)
            if span:
                card.require_own(span.allocation.card, f"'{parameter.name}' of {self.name}")
            if not span or span.host.size == 0:
                words.append(bytes(8))
                continue
            words.append(span.address.to_bytes(8, "little"))
            allocations.append(span.allocation)
            if launch.check:
                views.append(_view_record(span, parameter.name))
        launch.arguments = b"".join(words)
        launch.views = (ViewRecord * len(views))(*views)
        launch.view_count = len(views)
        return tuple(allocations)

    def _scalar_bytes(self, parameter, value):
        if type(value) in _PYTHON_SCALARS:
            value = _PYTHON_SCALARS[type(value)](value)
        is_scalar = isinstance(
            value, np.floating if parameter.kind == "f" else (np.integer, np.bool_)
        )
        if not is_scalar or value.itemsize != parameter.size:
            raise self._mismatch(parameter, value)
        return value.tobytes()

    def _span(self, parameter, value):
        """The memory that a pointer argument gives access to, or None for a null pointer."""
        if isinstance(value, ndarray):
            return value._span
        if value is None:
            return None
        if not (type(value) is int or isinstance(value, (np.int64, np.uint64, MemoryPointer))):
            raise self._mismatch(parameter, value)
        if int(value) == 0:
            return None
        pointer = pointer_at(int(value))
        if pointer is None:
            raise self._error(f"'{parameter.name}' got {int(value):#x}, which is no device address")
        return ndarray(pointer.mem._allocation.end - pointer.ptr, np.uint8, pointer)._span

    def _mismatch(self, parameter, value):
        return self._error(
            f"'{parameter.name}' takes {_KINDS[parameter.kind]} of {parameter.size} bytes, "
            f"and got {type(value).__module__}.{type(value).__name__}"
        )


def _view_record(span, name):
    allocation = span.allocation
    written = address_of(allocation.written)
    return ViewRecord(*span.bounds(), allocation.begin, allocation.end, written, name.encode())


def _run(machine, library, name, launch):
    launch.seed = machine.random.getrandbits(64)
    launch.counts, launch.fault = (), b""
    library.run_launch(ctypes.byref(launch))
    if launch.fault:
        raise EmulatorError(f"kernel {name}, {library.name_lines(launch.fault.decode())}")
    if launch.check:
        machine.counters.kernels[name] += KernelCounts(*launch.counts)
        for view in launch.views[: launch.view_count]:
            for access, count in zip(Sectors._fields, view.sectors, strict=True):
                if count:
                    machine.counters.sectors[name, view.name.decode(), access] += count
            view.sectors = ()  # a graph runs the same launch again
