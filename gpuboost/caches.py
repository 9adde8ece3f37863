"""What is derived from an object and kept while it lives."""

import functools
import os
import weakref
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from typing import Any, TypeVar

Value = TypeVar("Value")


class cached_property(functools.cached_property[Value]):
    """Without the lock of Python 3.11, which all instances share and a fork could leave held."""

    def __init__(self, function: Callable[[Any], Value]) -> None:
        super().__init__(function)
        self.lock = nullcontext()


class _Values(dict[Hashable, Any]):
    def __init__(self, owner: object) -> None:
        # Not `weakref.finalize`, which stops during `atexit`, while ids are still being reused.
        self._watcher = weakref.ref(owner, functools.partial(_by_owner.pop, id(owner)))


_by_owner: dict[int, _Values] = {}
_inherited: list[Any] = []


def kept_with(owner: object, key: Hashable, make: Callable[[], Value]) -> Value:
    """The value is held here and not in its owner, so no pickle or copy carries it. It must not
    refer to its owner, which would then never die.

    A fork could leave a lock held, so threads that race each make a value, and all use the first.
    """
    if (values := _by_owner.get(id(owner))) is None:
        values = _by_owner.setdefault(id(owner), _Values(owner))
    value: Value = values[key] if key in values else values.setdefault(key, make())
    return value


if hasattr(os, "register_at_fork"):
    # A child that drops a model must not call CUDA to free the parent's memory.
    os.register_at_fork(after_in_child=lambda: _inherited.append(_by_owner.copy()))
