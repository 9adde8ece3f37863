"""What the loops need of the processor that Numba has no word for."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload, register_jitable

from gpuboost.backends.cpu import primitives

Function = TypeVar("Function", bound=Callable[..., Any])
_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
# Without Numba's runtime nothing can allocate, and threads do not fight over reference counts.
OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def loop(function: Function) -> Function:
    """Makes a plain function callable from compiled code."""
    register_jitable(**OPTIONS)(function)
    return function


def inlined(function: Function) -> Function:
    """The same, for the body of a loop that is to use vector instructions."""
    register_jitable(forceinline=True, **OPTIONS)(function)
    return function


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Of an item of the first argument, counted through all its axes by the second."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(array.data, [index])


@intrinsic
def add_pair(_: Any, array: Any, index: Any, first: Any, second: Any) -> Any:
    """Adds to two neighbouring int64 with one instruction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pair = ir.VectorType(_I64, 2)
        place = builder.bitcast(_address(context, builder, signature, arguments), pair.as_pointer())
        values = ir.Constant(pair, None)
        for lane in range(2):
            values = builder.insert_element(values, arguments[2 + lane], _I32(lane))
        builder.store(builder.add(builder.load(place, align=8), values), place, align=8)

    return types.void(array, index, types.int64, types.int64), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place = builder.bitcast(_address(context, builder, signature, arguments), _I8.as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [place.type, _I32, _I32, _I32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [place.type], kind)
        builder.call(function, [place, _I32(0), _I32(3), _I32(1)])  # to read, keep, as data

    return types.void(array, index), generate


@intrinsic
def atomic_load(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_address(context, builder, signature, arguments), "acquire", 8)

    return types.int64(array, index), generate


def _atomic(operation: str) -> Any:
    def typed(_: Any, array: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            place = _address(context, builder, signature, arguments)
            return builder.atomic_rmw(operation, place, arguments[2], "acq_rel")

        return types.int64(array, index, types.int64), generate

    return intrinsic(typed)


# Both return the old value.
atomic_add, atomic_exchange = _atomic("add"), _atomic("xchg")


@intrinsic
def yield_thread(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        name = "SwitchToThread" if os.name == "nt" else "sched_yield"
        kind = ir.FunctionType(_I32, [])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [])

    return types.void(), generate


@intrinsic
def _copy_items(_: Any, target: Any, source: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        to, of = (context.make_array(target)(context, builder, own) for own in arguments[:2])
        cgutils.raw_memcpy(builder, to.data, of.data, arguments[2], to.itemsize)

    return types.void(target, target, types.intp), generate


@overload(primitives.copy_items, jit_options=OPTIONS)
def _compiled_copy(target, source, count):  # type: ignore[no-untyped-def]
    return lambda target, source, count: _copy_items(target, source, count)


@overload(primitives.choose, jit_options=OPTIONS | {"forceinline": True})
def _compiled_choice(condition, if_true, if_false):  # type: ignore[no-untyped-def]
    return lambda condition, if_true, if_false: if_true if condition else if_false


@overload(primitives.may_hold, jit_options=OPTIONS | {"forceinline": True})
def _always(condition):  # type: ignore[no-untyped-def]
    return lambda condition: True
