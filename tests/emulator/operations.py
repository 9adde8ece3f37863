"""CuPy's array functions, as NumPy's run in stream order. To add one, put its name in a table."""

import operator
from contextlib import suppress
from functools import partial
from inspect import Parameter, Signature

import numpy as np

from .arrays import (
    flush_denormals,
    leaves,
    ndarray,
    queue_for,
    submit,
    to_dummies,
    to_spans,
    to_values,
)
from .errors import EmulatorError, OutOfMemoryError
from .machine import locked

# Each name maps to the parameters that CuPy and NumPy agree on. Those after "*" are keywords.
UNARY, BINARY, REDUCTION = "x * out dtype", "x1 x2 * out dtype", "a axis * out keepdims"
COMPUTING = {
    **dict.fromkeys(("abs", "rint", "floor", "ceil", "sqrt", "exp", "log"), UNARY),
    **dict.fromkeys(("isfinite", "isinf", "isnan", "signbit", "logical_not"), UNARY),
    **dict.fromkeys(("add", "subtract", "multiply", "divide", "minimum", "maximum"), BINARY),
    **dict.fromkeys(("all", "any", "min", "max", "argmin", "argmax"), REDUCTION),
    **dict.fromkeys(("sum", "mean"), "a axis dtype * out keepdims"),
    "clip": "a a_min a_max",
    "count_nonzero": "a axis",
    "cumsum": "a axis dtype",
    "searchsorted": "a v side",
    "where": "condition x y",
}
# These only move values, so they keep float32 denormals.
MOVING = {
    "argsort": "a axis",
    "concatenate": "tup axis",
    "sort": "a axis",
    "stack": "tup axis",
    "take": "a indices axis",
}
# The size of the result depends on the data, so the host has to wait for it.
SYNCHRONISING = {
    "bincount": "x weights minlength",
    "flatnonzero": "a",
    "nonzero": "a",
    "unique": "ar return_index return_inverse return_counts",
}

METHODS = ("all", "any", "argmax", "argmin", "cumsum", "max", "mean", "min", "sum", "take")
ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
BITWISE = ("and", "or", "xor", "lshift", "rshift")
OTHER_OPERATORS = ("lt", "le", "eq", "ne", "gt", "ge", "neg", "abs", "invert")

_CUB_TILE_VALUES, _CUB_BLOCKS = 6144, 240


@locked
def apply(function, args, kwargs, flush=True, synchronises=False):
    out = kwargs.pop("out", None)
    _refuse_host_arrays(args, kwargs, out)
    queue = queue_for(args, kwargs, out)
    operands = to_spans((args, kwargs))

    def evaluate(args, kwargs):
        with np.errstate(all="ignore"):
            results = function(*args, **kwargs)
        return (
            tuple(map(np.asarray, results)) if isinstance(results, tuple) else np.asarray(results)
        )

    def run(targets, operands):
        results = leaves(np.ndarray, evaluate(*to_values(operands, flush)))
        for target, result in zip(targets, results, strict=True):
            target.store(flush_denormals(result) if flush else result)

    if synchronises:
        queue.synchronize(function.__name__)
    model = evaluate(*(to_values(operands, flush) if synchronises else to_dummies(operands)))
    if out is None:
        targets = [ndarray(part.shape, part.dtype) for part in leaves(np.ndarray, model)]
    elif np.can_cast(model.dtype, out.dtype, "same_kind"):
        targets = [out]
    else:
        raise TypeError(f"cannot cast the result from {model.dtype} to {out.dtype}")
    submit(queue, run, to_spans(targets), operands)
    return tuple(targets) if isinstance(model, tuple) else targets[0]


def _refuse_host_arrays(*operands):
    if any(host.ndim for host in leaves(np.ndarray, operands)):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")


def _check_bincount(x, weights=None, minlength=None):
    if x.size == 0:
        raise ValueError("zero-size array, which only the latest releases of CuPy count")
    if weights is None:
        # CUB gives each block its own copy of all the counts, if the card has room for that.
        blocks = min(-(-x.size // _CUB_TILE_VALUES), _CUB_BLOCKS)
        with suppress(OutOfMemoryError):
            ndarray((blocks, max(int(x.max()) + 1, minlength or 0)), np.int64)


def _check_searchsorted(a, v, side="left"):
    if not isinstance(a, ndarray):
        raise NotImplementedError("Only int or ndarray are supported for a")
    if not isinstance(v, (ndarray, int, float)):
        raise NotImplementedError("Only python scalars or ndarrays are supported for v")
    if isinstance(v, ndarray) and a.dtype.kind != v.dtype.kind:
        raise EmulatorError(f"CuPy compares {a.dtype} with {v.dtype} by C's rules, not NumPy's")


def _check_first_is_array(first, *others, **keywords):
    """CuPy calls a method of the first argument, so a scalar will not do."""
    if not isinstance(first, ndarray):
        raise TypeError(f"Unsupported type {type(first)}")


CHECKS = {
    "bincount": _check_bincount,
    "searchsorted": _check_searchsorted,
    **dict.fromkeys(
        ("argsort", "clip", "flatnonzero", "nonzero", "sort", "take", "where"),
        _check_first_is_array,
    ),
}


def _signature(parameters):
    positional, _, keywords = parameters.partition("*")
    kinds = {
        **dict.fromkeys(positional.split(), Parameter.POSITIONAL_OR_KEYWORD),
        **dict.fromkeys(keywords.split(), Parameter.KEYWORD_ONLY),
    }
    return Signature([Parameter(name, kind, default=None) for name, kind in kinds.items()])


def _function(name, parameters):
    signature = _signature(parameters)

    def function(*args, **kwargs):
        signature.bind(*args, **kwargs)
        if not parameters.startswith("tup") and any(isinstance(arg, list) for arg in args):
            raise TypeError("Unsupported type <class 'list'>")
        if name in CHECKS:
            CHECKS[name](*args, **kwargs)
        synchronises = name in SYNCHRONISING or (name == "where" and len(args) == 1)
        own = partial(np.argsort, kind="stable") if name == "argsort" else getattr(np, name)
        return apply(own, args, kwargs, name not in MOVING, synchronises)

    function.__name__, function.__signature__ = name, signature
    return function


FUNCTIONS = {
    name: _function(name, parameters)
    for name, parameters in (COMPUTING | MOVING | SYNCHRONISING).items()
}


def _operator(function, *operands):
    if not all(isinstance(x, (ndarray, np.ndarray, np.generic, int, float)) for x in operands):
        return NotImplemented
    return apply(function, operands, {})


def _add_operator(name):
    function = getattr(operator, f"__{name}__")
    methods = {name: lambda *operands: _operator(function, *operands)}
    if name not in OTHER_OPERATORS:
        methods[f"r{name}"] = lambda self, other: _operator(function, other, self)
        methods[f"i{name}"] = lambda self, other: apply(function, (self, other), {"out": self})
    for method_name, method in methods.items():
        setattr(ndarray, f"__{method_name}__", method)


def _sort_in_place(self, axis=-1):
    if not self.flags.c_contiguous:
        raise NotImplementedError("Sorting non-contiguous array is not supported.")
    apply(np.sort, (self, axis), {"out": self}, flush=False)


def _at(ufunc, a, indices, b=None):
    kinds = ("int32", "uint32", "uint64", "float32", "float64")
    if a.dtype.name not in kinds and (ufunc, a.dtype.name) != (np.add, "float16"):
        raise TypeError(f"not every release of CuPy has {ufunc.__name__}.at for {a.dtype}")

    def scattered(counts, indices, terms):
        counts = counts.copy()
        ufunc.at(counts, indices, terms)
        return counts

    apply(scattered, (a, indices, b), {"out": a})


def _dispatch_ufunc(self, ufunc, method, *inputs, **kwargs):
    """As in CuPy, a NumPy ufunc given a device array runs on the device."""
    if method != "__call__":
        return NotImplemented
    if "out" in kwargs:
        (kwargs["out"],) = kwargs["out"]
    return apply(ufunc, inputs, kwargs)


for _name in (*ARITHMETIC, *BITWISE, *OTHER_OPERATORS):
    _add_operator(_name)
for _name in METHODS:
    setattr(ndarray, _name, FUNCTIONS[_name])
for _name in ("add", "maximum"):
    FUNCTIONS[_name].at = partial(_at, getattr(np, _name))
ndarray.sort = _sort_in_place
ndarray.__array_ufunc__ = _dispatch_ufunc
