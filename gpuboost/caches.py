"""What is derived from an object and kept while it lives. It is held here and not in the object, so
no pickle or copy carries it."""

import os
import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Value = TypeVar("Value")

_by_owner: dict[int, dict[Hashable, Any]] = {}
_inherited: list[Any] = []


def kept_with(owner: object, key: Hashable, make: Callable[[], Value]) -> Value:
    """The value must not refer to its owner, which would then never die.

    A fork could leave a lock held, so threads that race each make a value, and all use the first.
    """
    if (values := _by_owner.get(id(owner))) is None:
        values = _by_owner.setdefault(id(owner), {})
        weakref.finalize(owner, _by_owner.pop, id(owner), None).atexit = False
    value: Value = values[key] if key in values else values.setdefault(key, make())
    return value


if hasattr(os, "register_at_fork"):
    # A child that drops a model must not call CUDA to free the parent's memory.
    os.register_at_fork(after_in_child=lambda: _inherited.append(_by_owner.copy()))
