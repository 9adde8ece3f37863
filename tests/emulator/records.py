"""The structs of native/interface.h and native/runtime.h, for ctypes."""

import dataclasses
from ctypes import (
    POINTER,
    Structure,
    c_bool,
    c_char,
    c_char_p,
    c_int64,
    c_uint32,
    c_uint64,
    c_void_p,
)

from .counters import KernelCounts, Sectors


class KernelRecord(Structure):
    _fields_ = (
        ("run", c_void_p),
        ("parameter_codes", c_char_p),
        ("parameter_text", c_char_p),
        ("max_threads", c_int64),
        ("constants_begin", c_void_p),
        ("constants_end", c_void_p),
    )


class ViewRecord(Structure):
    _fields_ = (
        ("begin", c_void_p),
        ("end", c_void_p),
        ("allocation_begin", c_void_p),
        ("allocation_end", c_void_p),
        ("written", c_void_p),
        ("name", c_char_p),
        ("sectors", c_uint64 * len(Sectors._fields)),
    )


class LaunchRecord(Structure):
    _fields_ = (
        ("kernel", POINTER(KernelRecord)),
        ("arguments", c_char_p),
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
        ("dynamic_shared_bytes", c_uint64),
        ("static_shared_limit", c_uint64),
        ("seed", c_uint64),
        ("check", c_bool),
        ("views", POINTER(ViewRecord)),
        ("view_count", c_uint64),
        ("counts", c_uint64 * len(dataclasses.fields(KernelCounts))),
        ("fault", c_char * 1024),
    )
