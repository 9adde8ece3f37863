"""Checks for what comes out of a file. A fault is a clause that follows "Cannot load FILE: "."""

import reprlib
from typing import Any


def require(holds: Any, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def fields_of(record: Any, owner: str, **types: Any) -> list[Any]:
    """The values of a JSON object that has exactly these fields, in the order given.

    An unknown field is refused, since to ignore it could change the predictions.
    """
    require(isinstance(record, dict), f"{owner} is not a JSON object")
    for name in record:
        require(name in types, f"{owner} has the unknown field {brief(name)}")
    for name, kind in types.items():
        require(name in record, f"{owner} lacks the field {name!r}")
        if isinstance(record[name], bool) != (kind is bool) or not isinstance(record[name], kind):
            raise ValueError(f"{owner} has a {name!r} of the wrong type, {brief(record[name])}")
    return [record[name] for name in types]


def brief(value: Any) -> str:
    return reprlib.repr(value)
