"""CuPy's array functions, as NumPy's run in stream order. To add one, put its name in a table."""

import operator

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
from .machine import locked

COMPUTING = """
    abs absolute add all any argmax argmin ceil clip count_nonzero cumsum divide equal exp floor
    isfinite isinf isnan log logical_and logical_not logical_or max maximum mean min minimum
    multiply rint searchsorted sign signbit sqrt subtract sum where
""".split()
# These only move values, so they keep float32 denormals.
MOVING = "argsort concatenate sort stack take".split()
# The size of the result depends on the data, so the host has to wait for it.
SYNCHRONISING = "bincount flatnonzero nonzero unique".split()

METHODS = "all any argmax argmin clip cumsum max mean min sum take".split()
ARITHMETIC = "add sub mul truediv floordiv mod pow and or xor lshift rshift".split()
OTHER_OPERATORS = "lt le eq ne gt ge neg abs invert".split()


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


def _function(name):
    def function(*args, **kwargs):
        if name not in ("concatenate", "stack") and any(isinstance(arg, list) for arg in args):
            raise TypeError("Unsupported type <class 'list'>")
        synchronises = name in SYNCHRONISING or (name == "where" and len(args) == 1)
        return apply(getattr(np, name), args, kwargs, name not in MOVING, synchronises)

    function.__name__ = name
    return function


FUNCTIONS = {name: _function(name) for name in (*COMPUTING, *MOVING, *SYNCHRONISING)}


def _operator(function, *operands):
    if not all(isinstance(x, (ndarray, np.ndarray, np.generic, int, float)) for x in operands):
        return NotImplemented
    return apply(function, operands, {})


def _add_operator(name):
    function = getattr(operator, f"__{name}__")
    methods = {name: lambda *operands: _operator(function, *operands)}
    if name in ARITHMETIC:
        methods[f"r{name}"] = lambda self, other: _operator(function, other, self)
        methods[f"i{name}"] = lambda self, other: apply(function, (self, other), {"out": self})
    for method_name, method in methods.items():
        setattr(ndarray, f"__{method_name}__", method)


def _sort_in_place(self, axis=-1):
    FUNCTIONS["sort"](self, axis=axis, out=self)


def _dispatch_ufunc(self, ufunc, method, *inputs, **kwargs):
    """As in CuPy, a NumPy ufunc given a device array runs on the device."""
    if method != "__call__":
        return NotImplemented
    if "out" in kwargs:
        (kwargs["out"],) = kwargs["out"]
    return apply(ufunc, inputs, kwargs)


for _name in (*ARITHMETIC, *OTHER_OPERATORS):
    _add_operator(_name)
for _name in METHODS:
    setattr(ndarray, _name, FUNCTIONS[_name])
ndarray.sort = _sort_in_place
ndarray.__array_ufunc__ = _dispatch_ufunc
