"""Checks values against type hints that carry their ranges, and says those in words."""

import math
import numbers
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args, get_origin

import numpy as np

from gpuboost.foreign import advice_on_value


@dataclass(frozen=True)
class Range:
    low: float
    high: float = math.inf
    above_low: bool = False
    below_high: bool = False

    def __contains__(self, value: float) -> bool:
        low_holds = value > self.low if self.above_low else value >= self.low
        high_holds = value < self.high if self.below_high else value <= self.high
        return low_holds and high_holds and value < math.inf

    def __str__(self) -> str:
        low = f"{'above' if self.above_low else 'at least'} {self.low}"
        high = f"{'below' if self.below_high else 'at most'} {self.high}"
        return low if self.high == math.inf else f"{low} and {high}"


@dataclass(frozen=True)
class Pattern:
    expression: str
    description: str

    def __contains__(self, value: str) -> bool:
        return re.fullmatch(self.expression, value) is not None

    def __str__(self) -> str:
        return self.description


def check_value(name: str, value: Any, hint: Any) -> None:
    if not _accepts(hint, value):
        raise ValueError(f"{name} must be {describe(hint)}, got {value!r}.{advice_on_value(value)}")


_NUMBER_KINDS = {int: (numbers.Integral, "an integer"), float: (numbers.Real, "a number")}
_COLLECTIONS = {Sequence: "a list", Mapping: "a dict", Callable: "a function"}


def _accepts(hint: Any, value: Any) -> bool:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        if not _accepts(arguments[0], value) or isinstance(value, bool):  # True is no count
            return False
        # In a narrow NumPy type, the limits themselves would overflow.
        return (value.item() if isinstance(value, np.generic) else value) in arguments[1]
    if origin is Literal:
        return isinstance(value, str) and value in arguments
    if origin is Sequence:
        return isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping)
    if origin in (Mapping, Callable):
        return isinstance(value, origin)
    if hint is bool:
        return isinstance(value, bool | np.bool_)
    if arguments:
        return any(_accepts(option, value) for option in arguments)
    if isinstance(value, np.timedelta64):  # which NumPy registers as an integer
        return False
    return isinstance(value, _NUMBER_KINDS[hint][0] if hint in _NUMBER_KINDS else hint)


def describe(hint: Any) -> str:
    """The values that a parameter's type allows, in words."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        kind, limit = arguments
        return str(limit) if kind is str else f"{describe(kind)} that is {limit}"
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if origin in _COLLECTIONS:
        return _COLLECTIONS[origin]
    if arguments:
        return ", or ".join(map(describe, arguments))
    if hint in _NUMBER_KINDS:
        return _NUMBER_KINDS[hint][1]
    return "None" if hint is type(None) else f"a {hint.__name__}"
