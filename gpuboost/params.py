"""Every parameter, declared once with its type, range, default and meaning."""

import math
import numbers
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import numpy as np

from gpuboost.limits import MAX_LEAVES, MAX_ROWS


@dataclass(frozen=True)
class Range:
    low: float
    high: float = math.inf
    above_low: bool = False

    def __contains__(self, value: float) -> bool:
        low_holds = value > self.low if self.above_low else value >= self.low
        return low_holds and value <= self.high and value < math.inf

    def __str__(self) -> str:
        low = f"{'above' if self.above_low else 'at least'} {self.low}"
        return low if self.high == math.inf else f"{low} and at most {self.high}"


@dataclass(frozen=True)
class Pattern:
    expression: str
    description: str

    def __contains__(self, value: str) -> bool:
        return re.fullmatch(self.expression, value) is not None

    def __str__(self) -> str:
        return self.description


Penalty = Annotated[float, Range(0, 1e300)]
DeviceName = Annotated[
    str, Pattern(r"auto|cpu|cuda(:[0-9]+)?", "'auto', 'cpu', 'cuda' or 'cuda:N'")
]


@dataclass(kw_only=True, eq=False, repr=False)
class DataParams:
    """What a `Dataset` fixes."""

    max_bin: Annotated[int, Range(2, 255)] = 255
    """The most bins for a numeric feature's values. Missing values have one more."""

    categorical_features: Sequence[Any] | None = None
    """Names or positions of columns whose whole numbers stand for categories. Text and
    categorical columns of a data frame are categories without it."""

    enable_bundle: bool = True
    """Packs columns that are seldom non-zero together into shared bytes. It changes the time and
    the memory, never the model."""

    device: DeviceName = "auto"
    """'auto' trains on a GPU where one works, and otherwise on the CPU. 'cuda' and 'cuda:N' never
    fall back. The model is the same on all of them."""

    n_jobs: int | None = None
    """CPU threads. None and -1 use every core, and -2 all but one. The model does not depend on
    it."""


@dataclass(kw_only=True, eq=False, repr=False)
class Params(DataParams):
    n_estimators: Annotated[int, Range(1, 10**7)] = 100
    """Boosting rounds. With more than two classes, a round grows one tree for each."""

    learning_rate: Annotated[float, Range(0, above_low=True)] = 0.1
    """Multiplies every leaf value."""

    num_leaves: Annotated[int, Range(2, MAX_LEAVES)] = 31
    """The most leaves in a tree. The split with the highest gain is always taken first."""

    max_depth: Annotated[int, Range(-1)] | None = -1
    """The most splits between the root and a leaf. -1, 0 and None set no limit."""

    min_child_samples: Annotated[int, Range(0, MAX_ROWS)] = 20
    """The fewest rows in a leaf, counted exactly. Under GOSS, only sampled rows count."""

    min_child_weight: Penalty = 1e-3
    """The least sum of hessians in a leaf."""

    min_split_gain: Penalty = 0.0
    """A split's gain, GL²/(HL+λ) + GR²/(HR+λ) - G²/(H+λ), must be above this."""

    reg_alpha: Penalty = 0.0
    """L1 penalty on leaf values."""

    reg_lambda: Penalty = 0.0
    """L2 penalty on leaf values, the λ of the gain."""

    max_delta_step: Penalty | Literal["auto"] = "auto"
    """Bounds a leaf's value before the learning rate. 0 sets no bound. 'auto' is 2 for log loss,
    which keeps rare classes from diverging, and no bound for squared error."""

    data_sample_strategy: Literal["bagging", "goss"] = "bagging"
    """'bagging' uses every row. After the first 1 / learning_rate rounds, 'goss' keeps the rows
    with the largest |gradient * hessian|, summed over classes, and draws some of the others."""

    top_rate: Annotated[float, Range(0, 1, above_low=True)] = 0.2
    """The share of all rows that GOSS keeps."""

    other_rate: Annotated[float, Range(0, 1, above_low=True)] = 0.1
    """The share of all rows that GOSS draws from the others."""

    random_state: Annotated[int, Range(0, 2**64 - 1)] | np.random.RandomState | None = None
    """Seeds GOSS. None is the same as 0, so that a fit is repeatable."""

    verbose: int = 0
    """Above 0, reports the device and the time of each phase on standard error."""


def check_params(params: DataParams) -> None:
    """Raises a ValueError that names the first parameter out of its range."""
    hints = get_type_hints(type(params), include_extras=True)
    for field in fields(params if isinstance(params, Params) else DataParams):
        check_value(field.name, getattr(params, field.name), hints[field.name])
    if params.n_jobs == 0:
        raise ValueError("n_jobs must not be 0: use 1 for one thread, or -1 for every core.")
    if not isinstance(params, Params):
        return
    if params.data_sample_strategy == "goss":
        if params.top_rate + params.other_rate > 1:
            raise ValueError(
                "top_rate + other_rate must be at most 1, "
                f"got {params.top_rate} + {params.other_rate}."
            )
    elif (params.top_rate, params.other_rate) != (Params.top_rate, Params.other_rate):
        raise ValueError(
            "top_rate and other_rate take effect only with data_sample_strategy='goss'."
        )


def check_value(name: str, value: Any, hint: Any) -> None:
    if not _accepts(hint, value):
        raise ValueError(f"{name} must be {describe(hint)}, got {value!r}.")


_NUMBER_KINDS = {int: (numbers.Integral, "an integer"), float: (numbers.Real, "a number")}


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
    if origin is Sequence:
        return "a list"
    if arguments:
        return ", or ".join(map(describe, arguments))
    if hint in _NUMBER_KINDS:
        return _NUMBER_KINDS[hint][1]
    return "None" if hint is type(None) else f"a {hint.__name__}"
