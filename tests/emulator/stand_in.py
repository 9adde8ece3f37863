"""Assembles the stand-in `cupy` package, and puts it in the real one's place."""

import sys
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

import numpy as np

from . import arrays, creation, devices, errors, kernels, memory, nccl, operations, sparse, streams

VERSION = "14.3.0"
# CuPy's other packages import its submodules as soon as anything inspects them, as PyTorch does.
REAL_PACKAGES = ("cupy", "cupyx", "cupy_backends")


def _take(module, names):
    return {name: getattr(module, name) for name in names.split()}


_MEMORY = _take(memory, "MemoryPool MemoryPointer alloc get_allocator")
CONTENTS = {
    "cupy": {
        **_take(np, "bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 intp"),
        **_take(np, "float16 float32 float64 complex64 complex128 dtype nan inf newaxis"),
        **_take(arrays, "ndarray"),
        **_take(creation, "empty zeros ones full empty_like zeros_like arange"),
        **_take(creation, "array asarray ascontiguousarray asnumpy from_dlpack"),
        **_take(kernels, "RawModule RawKernel"),
        **_take(memory, "get_default_memory_pool"),
        **operations.FUNCTIONS,
    },
    "cupy.cuda": {
        **_take(devices, "Device"),
        **_take(streams, "Stream Event Graph get_current_stream get_elapsed_time"),
        **_take(memory, "using_allocator alloc_pinned_memory"),
        **_MEMORY,
    },
    "cupy.cuda.memory": {**_MEMORY, **_take(errors, "OutOfMemoryError")},
    "cupy.cuda.runtime": {
        **_take(devices, "getDeviceCount getDevice setDevice getDeviceProperties memGetInfo"),
        **_take(devices, "deviceSynchronize driverGetVersion runtimeGetVersion"),
        **_take(errors, "CUDARuntimeError"),
    },
    "cupy.cuda.driver": {
        **_take(devices, "ctxGetCurrent ctxSetCurrent occupancyMaxActiveBlocksPerMultiprocessor"),
        **_take(errors, "CUDADriverError"),
    },
    "cupy.cuda.nccl": {
        **_take(nccl, "available get_unique_id NcclCommunicator NcclError"),
        **nccl.CONSTANTS,
    },
    "cupyx": {},
    "cupyx.scipy": {},
    "cupyx.scipy.sparse": _take(sparse, "csr_matrix csc_matrix"),
}


def _build_modules():
    modules = {}
    for name, contents in CONTENTS.items():
        modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
        vars(modules[name]).update(contents)
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(modules[parent], child, modules[name])
    modules["cupy"].__version__ = VERSION
    return modules


MODULES = _build_modules()


@contextmanager
def installed():
    # The real submodules go too, so that one which the stand-in lacks always fails to import.
    names = [name for name in list(sys.modules) if name.partition(".")[0] in REAL_PACKAGES]
    outer = {name: sys.modules.pop(name) for name in names}
    sys.modules.update(MODULES)
    try:
        yield
    finally:
        for name in MODULES:
            sys.modules.pop(name, None)
        sys.modules.update(outer)
