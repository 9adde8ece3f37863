"""Labels, levels and parameters as JSON. What JSON lacks is an object, {type's tag: contents}."""

import datetime
import json
import math
import re
import sys
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any, NoReturn

import numpy as np
from numpy.dtypes import StringDType

from gpuboost.formats.expect import brief, require

_EXACT_IN_JSON = 2**53
_RAW_DTYPE = re.compile(
    r"\|[biu]1|<[iuf][248]|(<U|\|S)[1-9][0-9]{0,7}"
    r"|<[mM]8\[([1-9][0-9]{0,7})?([YMWDhms]|[munpfa]s)\]"
)
_LONG_DOUBLE = re.compile(r"-?[0-9]\.[0-9]*e[+-][0-9]{2,3}")
_CLOCK_TYPES: dict[str, Any] = {
    "date": datetime.date,
    "datetime": datetime.datetime,
    "time": datetime.time,
}
_TWISTER_WORDS = 624


@dataclass(frozen=True)
class UnsavedFunction:
    """Stands for a user's objective or metric, whose code no model file holds."""

    name: str

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise ValueError(
            f"A model file holds no code, so the function {self.name} was not saved. To train "
            "again, give it back with set_params."
        )


def encode(value: Any) -> Any:
    """Raises a ValueError for what only code could restore, such as a subclass."""
    kind = type(value)
    if kind in (str, bool) or value is None:
        return value
    if kind is int:
        return value if abs(value) <= _EXACT_IN_JSON else {"int": hex(value)}
    if kind is float:
        return value if math.isfinite(value) else {"float": str(value)}
    if kind is UnsavedFunction:
        return {"function": value.name}
    if kind is bytes:
        return {"bytes": value.hex()}
    if kind is Decimal:
        return {"decimal": str(value)}
    if kind is Fraction:
        return {"fraction": [hex(value.numerator), hex(value.denominator)]}
    if kind is datetime.timedelta:
        return {"timedelta": [value.days, value.seconds, value.microseconds]}
    if kind in _CLOCK_TYPES.values() and _has_fixed_offset(value):
        return {kind.__name__: value.isoformat()}
    if kind is np.random.RandomState:
        state = value.get_state(legacy=False)
        require(state["bit_generator"] == "MT19937", "only a RandomState of MT19937 can be stored")
        return {"random_state": encode(list(value.get_state()[1:]))}
    if isinstance(value, np.generic):
        return {"scalar": _encode_vector(np.array([value]))}
    if isinstance(value, np.ndarray) and value.ndim == 1:
        return {"array": _encode_vector(value)}
    if kind is list:
        return [encode(item) for item in value]
    if kind is tuple:
        return {"tuple": encode(list(value))}
    if kind in (set, frozenset):  # whose own order differs between processes
        return {kind.__name__: sorted(map(encode, value), key=json.dumps)}
    if kind is dict:
        return {"dict": encode([list(pair) for pair in value.items()])}
    raise ValueError(f"{brief(value)}, of type {kind.__name__}, cannot be stored without code")


def _has_fixed_offset(value: Any) -> bool:
    return isinstance(getattr(value, "tzinfo", None), datetime.timezone | None)


def _encode_vector(vector: np.ndarray) -> list[Any]:
    if vector.dtype == object:
        return ["object", encode(vector.tolist())]
    if vector.dtype == StringDType():
        return ["string", vector.tolist()]
    if vector.dtype.type is np.longdouble:  # whose bytes differ between machines
        return ["longdouble", [np.format_float_scientific(item) for item in vector]]
    require(vector.dtype.kind in "biufmMSU", f"the dtype {vector.dtype} cannot be stored")
    dtype = vector.dtype.newbyteorder("<")
    return [dtype.str, vector.astype(dtype).tobytes().hex()]


def decode(stored: Any) -> Any:
    try:
        return _decode(stored)
    except (ValueError, TypeError, ArithmeticError) as error:
        raise ValueError(f"{brief(stored)} is not a valid value ({error})") from error


def _decode(stored: Any) -> Any:
    if isinstance(stored, list):
        return [_decode(item) for item in stored]
    if not isinstance(stored, dict):
        return stored
    match list(stored.items()):
        case [("int", str(digits))]:
            return int(digits, 16)
        case [("float", "inf" | "-inf" | "nan" as name)]:
            return float(name)
        case [("function", str(name))]:
            return UnsavedFunction(name)
        case [("bytes", str(digits))]:
            return bytes.fromhex(digits)
        case [("decimal", str(text))]:
            return Decimal(text)
        case [("fraction", [str(numerator), str(denominator)])]:
            return Fraction(int(numerator, 16), int(denominator, 16))
        case [("timedelta", [int(days), int(seconds), int(microseconds)])]:
            return datetime.timedelta(days, seconds, microseconds)
        case [(tag, str(text))] if tag in _CLOCK_TYPES:
            return _CLOCK_TYPES[tag].fromisoformat(text)
        case [("random_state", [key, int(position), 0 | 1 as has_gauss, float(gauss)])]:
            return _random_state(_decode(key), position, has_gauss, gauss)
        case [("scalar", [str(dtype), contents])]:
            (scalar,) = _decode_vector(dtype, contents)
            return scalar
        case [("array", [str(dtype), contents])]:
            return _decode_vector(dtype, contents)
        case [("dict", list(pairs))]:
            return dict(_decode(pairs))
        case [("tuple", list(items))]:
            return tuple(_decode(items))
        case [("set", list(items))]:
            return set(_decode(items))
        case [("frozenset", list(items))]:
            return frozenset(_decode(items))
    raise ValueError("unknown tag or contents")


def _decode_vector(dtype: str, contents: Any) -> np.ndarray:
    match dtype, contents:
        case "object", list(items):
            return np.fromiter(_decode(items), object, len(items))
        case "string", list(items) if all(isinstance(item, str) for item in items):
            return np.array(items, StringDType())
        case "longdouble", list(items) if all(map(_LONG_DOUBLE.fullmatch, items)):
            return np.array(items, np.longdouble)
        # Raw bytes, so that a wide dtype cannot ask for more memory than the file has.
        case _, str(digits) if _RAW_DTYPE.fullmatch(dtype):
            vector = np.frombuffer(bytes.fromhex(digits), dtype)
            if vector.dtype.kind == "U":
                require((vector.view("<u4") <= sys.maxunicode).all(), "it is not Unicode")
            if vector.dtype.kind == "b":
                require((vector.view("u1") <= 1).all(), "a boolean is neither 0 nor 1")
            return vector.astype(vector.dtype.newbyteorder("="))
    raise ValueError("unknown dtype or contents")


def _random_state(key: Any, position: int, has_gauss: int, gauss: float) -> np.random.RandomState:
    is_key = isinstance(key, np.ndarray) and key.dtype == np.uint32 and len(key) == _TWISTER_WORDS
    # NumPy takes any position, and later reads past the key.
    require(is_key and 0 <= position <= _TWISTER_WORDS, "it is no state of MT19937")
    random_state = np.random.RandomState(0)
    random_state.set_state(("MT19937", key, position, has_gauss, gauss))
    return random_state
