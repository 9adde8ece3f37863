"""Makes a flag of each estimator parameter, from its declaration alone."""

import argparse
import ast
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from gpuboost.cli.declarations import declarations
from gpuboost.cli.tasks import TASK_PARAMS
from gpuboost.foreign import advice_on_value
from gpuboost.hints import check_value, describe

_TYPEABLE = (bool, float, str, dict, list, type(None))
# In place of the declared help, which offers what only Python can: positions and functions.
_HELP = {
    "categorical_features": "Names of columns that hold categories, whatever they look like. ",
    "monotone_constraints": "COLUMN=1 where the raw score must never fall as the column rises, and "
    "COLUMN=-1 where it must never rise. ",
    "interaction_constraints": "Groups of columns, such as a,b c,d,e. The splits on a path all "
    "come from one group, and a column in no group is used only alone. ",
    "eval_metric": "Names of the metrics to report, such as auc. The first decides the number of "
    "rounds. Without it, that is the objective's own loss. ",
}


@dataclass
class _Parameter:
    """What the estimators that have it declare between them."""

    name: str
    options: list[Any] = field(default_factory=list)
    """The types that it may have."""
    defaults: list[Any] = field(default_factory=list)
    meanings: list[str] = field(default_factory=list)

    @property
    def hint(self) -> Any:
        return Union[tuple(self.options)]  # noqa: UP007 (built at run time)

    @property
    def item_hint(self) -> Any:
        """None unless it takes a list."""
        lists = (get_args(option)[0] for option in self.options if get_origin(option) is Sequence)
        return next(lists, None)

    @property
    def takes_pairs(self) -> bool:
        return any(get_origin(option) is Mapping for option in self.options)

    def value_of(self, words: list[str]) -> Any:
        """The first reading of the words that the parameter's type allows."""
        for reading in self._readings(words):
            with suppress(ValueError):
                check_value(self.name, reading, self.hint)
                return reading
        raise ValueError(f"must be {self.values}, got {' '.join(words)!r}{_advice_on(words[0])}")

    @property
    def values(self) -> str:
        return describe(self.hint).replace("a dict", "NAME=VALUE pairs")

    def _readings(self, words: list[str]) -> Iterator[Any]:
        items = [item for word in words for item in word.split(",")]
        literal = _literal(words[0])
        takes_many = self.takes_pairs or self.item_hint is not None
        if len(words) == 1 and (not takes_many or isinstance(literal, list | dict | None)):
            yield literal
        for pairs in (items, words) if self.takes_pairs else ():  # a name may hold a comma
            if all("=" in pair for pair in pairs):
                yield {name: _literal(own) for name, own in (p.rsplit("=", 1) for p in pairs)}
        if get_origin(self.item_hint) is Sequence:
            yield [word.split(",") for word in words]
        elif self.item_hint is int:
            if all(isinstance(_literal(item), int) for item in items):
                yield list(map(_literal, items))
        elif self.item_hint is not None:  # names, even if they look like numbers
            yield words if self.name == "categorical_features" else items
        if len(words) == 1:
            yield words[0]


def _advice_on(word: str) -> str:
    advice = advice_on_value(word)
    return advice and f".{advice.removesuffix('.')}"


class _StoreParameter(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        try:
            value = self.const.value_of([values] if isinstance(values, str) else values)
        except ValueError as error:
            raise argparse.ArgumentError(self, str(error)) from None
        earlier = getattr(namespace, self.dest, None)
        if isinstance(earlier, list) and isinstance(value, list):
            value = earlier + value
        elif isinstance(earlier, dict) and isinstance(value, dict):
            value = earlier | value
        setattr(namespace, self.dest, value)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_flags(values: Mapping[str, Any]) -> str:
    """For numbers and None. Each flag is one word, so that no line breaks within it."""
    return " ".join(f"{flag_of(name)}={value}" for name, value in values.items())


def add_parameter_flags(parser: argparse.ArgumentParser, only: Collection[str] = ()) -> None:
    group = parser.add_argument_group("parameters")
    for name, parameter in _parameters().items():
        if only and name not in only:
            continue
        settings: dict[str, Any]
        if parameter.options == [bool]:
            settings = {"action": argparse.BooleanOptionalAction}
            values = ""
        else:
            nargs = "+" if parameter.takes_pairs or parameter.item_hint is not None else None
            settings = dict(action=_StoreParameter, const=parameter, nargs=nargs, metavar="VALUE")
            values = f"Takes {parameter.values}. "
        defaults = " or ".join(map(str, parameter.defaults))
        meaning = _HELP.get(name) or f"{' '.join(parameter.meanings)} {values}"
        text = f"{meaning}Default: {defaults}.".replace("%", "%%")
        group.add_argument(flag_of(name), default=argparse.SUPPRESS, help=text, **settings)


def given_parameters(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those on the command line. The others keep the estimator's defaults."""
    return {name: getattr(arguments, name) for name in _parameters() if name in arguments}


def _parameters() -> dict[str, _Parameter]:
    parameters: dict[str, _Parameter] = {}
    for estimator in TASK_PARAMS.values():
        for declared in declarations(estimator):
            parameter = parameters.setdefault(declared.name, _Parameter(declared.name))
            _add_new(parameter.options, *_typeable_options(declared.hint))
            _add_new(parameter.defaults, declared.default)
            _add_new(parameter.meanings, declared.meaning)
    return parameters


def _add_new(known: list[Any], *items: Any) -> None:
    known += [item for item in items if item not in known]


def _typeable_options(hint: Any) -> Iterator[Any]:
    """The members of a union, less those that no word can stand for, like a `RandomState`."""
    origin = get_origin(hint)
    if origin in (Union, type(int | None)):
        for option in get_args(hint):
            yield from _typeable_options(option)
    elif origin in (Annotated, Literal) or any(
        issubclass(own, origin or hint) for own in _TYPEABLE
    ):
        yield hint


def _literal(word: str) -> Any:
    try:
        return ast.literal_eval({"none": "None"}.get(word, word))
    except (ValueError, SyntaxError, TypeError):
        return word
