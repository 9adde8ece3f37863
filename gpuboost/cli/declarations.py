"""Reads what `gpuboost.params` declares, for the flags and for the manual's page of parameters."""

import ast
import inspect
from dataclasses import fields, is_dataclass
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple, get_type_hints


class Declaration(NamedTuple):
    name: str
    hint: Any
    default: Any
    meaning: str


def declarations(estimator: type) -> list[Declaration]:
    hints = get_type_hints(estimator, include_extras=True)
    meanings: dict[str, str] = {}
    for owner in filter(is_dataclass, reversed(estimator.__mro__)):
        meanings |= _meanings(owner)
    return [
        Declaration(own.name, hints[own.name], own.default, meanings.get(own.name, ""))
        for own in fields(estimator)
    ]


@cache
def _meanings(owner: type) -> dict[str, str]:
    """The attribute docstrings, which Python keeps nowhere but in the source."""
    meanings = {}
    (definition,) = ast.parse(inspect.getsource(owner)).body
    for statements in pairwise(ast.iter_child_nodes(definition)):
        match statements:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                meanings[name] = " ".join(text.split())
    return meanings
