"""Every parameter, declared once with its type, range, default and meaning."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, get_type_hints

import numpy as np

from gpuboost.hints import Pattern, Range, check_value
from gpuboost.limits import MAX_LEAVES, MAX_ROWS

Share = Annotated[float, Range(0, 1, above_low=True)]
Rate = Annotated[float, Range(0, above_low=True)]
Auto = Literal["auto"]
ImportanceType = Literal["gain", "split", "cover"]
Function = Callable[..., Any]
Penalty = Annotated[float, Range(0, 1e300)]
DeviceName = Annotated[
    str, Pattern(r"auto|cpu|cuda(:[0-9]+)?", "'auto', 'cpu', 'cuda' or 'cuda:N'")
]

PLAIN_DEFAULTS: dict[str, Any] = {
    "grow_policy": "leafwise",
    "learning_rate": 0.1,
    "num_leaves": 31,
    "min_child_samples": 20,
    "reg_lambda": 0.0,
    "subsample": 1.0,
    "colsample_bytree": 1.0,
    "colsample_bynode": 1.0,
}
"""What 'auto' stands for where the rounds are not searched for. They are LightGBM's."""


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
    fall back, nor does 'auto' under GPUBOOST_REQUIRE_GPU=1. The model is the same on all."""

    n_jobs: int | None = None
    """CPU threads. None and -1 use every core, and -2 all but one. The model does not depend on
    it."""


@dataclass(kw_only=True, eq=False, repr=False)
class Params(DataParams):
    takes_labels: ClassVar[bool] = False

    n_estimators: Annotated[int, Range(1, 10**7)] | Auto = "auto"
    """Boosting rounds. With more than two classes, a round grows one tree for each. 'auto' finds
    their number on held-out rows and then trains on all, and it lets the other parameters that are
    'auto' follow the table's shape. Beside an integer, each of those has its plain value."""

    learning_rate: Rate | Auto = "auto"
    """Multiplies every leaf value. The plain value is 0.1."""

    boosting_type: Literal["gbdt", "ordered", "rf"] = "gbdt"
    """'gbdt' fits each tree to what the earlier ones left. 'ordered' does too, but judges splits by
    gradients from models that were not fitted to the row. 'rf' averages independent trees, and
    needs subsample or a colsample below 1."""

    grow_policy: Literal["leafwise", "depthwise", "symmetric"] | Auto = "auto"
    """'leafwise' takes the split with the highest gain next. 'depthwise' finishes each level
    first, best splits first. 'symmetric' asks one question on each level. All stop at num_leaves.
    The plain value is 'leafwise'."""

    num_leaves: Annotated[int, Range(2, MAX_LEAVES)] | Auto = "auto"
    """The most leaves in a tree. The plain value is 31. For symmetric trees 'auto' is all that
    max_depth allows, or else 64."""

    max_depth: Annotated[int, Range(-1)] | None = -1
    """The most splits between the root and a leaf. -1, 0 and None set no limit."""

    min_child_samples: Annotated[int, Range(0, MAX_ROWS)] | Auto = "auto"
    """The fewest rows in a leaf, counted exactly. Only sampled rows count. The plain value is
    20."""

    min_child_weight: Penalty = 1e-3
    """The least sum of hessians in a leaf."""

    min_split_gain: Penalty = 0.0
    """A split's gain, GL²/(HL+λ) + GR²/(HR+λ) - G²/(H+λ), must be above this."""

    reg_alpha: Penalty = 0.0
    """L1 penalty on leaf values."""

    reg_lambda: Penalty | Auto = "auto"
    """L2 penalty on leaf values, the λ of the gain. The plain value is 0."""

    max_delta_step: Penalty | Auto = "auto"
    """Bounds a leaf's value before the learning rate. 0 sets no bound. 'auto' is 2 when
    boosting classes or a loss with a log link, which keeps rare events from diverging, and
    otherwise no bound."""

    monotone_constraints: Sequence[int] | Mapping[Any, int] | None = None
    """1 where the raw score must never fall as a column rises, -1 where it must never rise, and
    0 elsewhere: one for each column, or a dict by name or position."""

    interaction_constraints: Sequence[Sequence[Any]] | None = None
    """Up to 16,384 groups of columns, by name or position. The splits on a path all come from one
    group, and a column in no group is used only alone."""

    data_sample_strategy: Literal["bagging", "goss"] = "bagging"
    """'bagging' samples by subsample. After the first 1 / learning_rate rounds, 'goss' keeps the
    rows with the largest |gradient * hessian|, summed over classes, and draws some others."""

    subsample: Share | Auto = "auto"
    """The chance that a row is in a round's sample, which is never empty. The plain value is 1."""

    top_rate: Share = 0.2
    """The share of all rows that GOSS keeps."""

    other_rate: Share = 0.1
    """The share of all rows that GOSS draws from the others."""

    colsample_bytree: Share | Auto = "auto"
    """The share of the columns that a round's trees may use, and at least one. The plain value is
    1."""

    colsample_bynode: Share | Auto = "auto"
    """The share of the columns open to a node that it may split on, and at least one. The plain
    value is 1."""

    categorical_encoding: Literal["auto", "subset", "ordered"] = "auto"
    """'subset' sends a set of a column's levels to one side. 'ordered' splits on ordered target
    statistics and counts, of columns and of their combinations. 'auto' chooses for each column."""

    early_stopping_rounds: Annotated[int, Range(1)] | None = None
    """Stops after so many rounds without a better first metric on the last evaluation set, and
    keeps the rounds up to the best."""

    validation_fraction: Annotated[float, Range(0, 1, above_low=True, below_high=True)] | None = (
        None
    )
    """The share of the rows to hold out as the last evaluation set. Early stopping with no other
    set holds out 0.1. Where n_estimators is 'auto', they are held out only to find the rounds."""

    tol: Penalty = 0.0
    """For early stopping, a metric is better only by more than this."""

    eval_metric: str | Function | Sequence[Any] | None = None
    """A metric's name, a function, or a list of those. By default the objective's own loss."""

    importance_type: ImportanceType = "gain"
    """What feature_importances_ measures: the gain, the number or the hessians of the splits."""

    random_state: Annotated[int, Range(0, 2**64 - 1)] | np.random.RandomState | None = None
    """Seeds every sample of rows and columns. None is the same as 0, so a fit is repeatable."""

    verbose: int = 0
    """Above 0, reports the device and the time of each phase on standard error. Below 0, hides the
    progress bar that long fits show on a terminal."""


@dataclass(kw_only=True, eq=False, repr=False)
class RegressorParams(Params):
    objective: (
        Literal[
            "squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"
        ]
        | Function
    ) = "squared_error"
    """The regressor's loss."""

    alpha: Annotated[float, Range(0, 1e100, above_low=True)] = 0.9
    """The quantile, below 1; or the size of error at which Huber's loss turns linear."""

    tweedie_variance_power: Annotated[float, Range(1, 2)] = 1.5
    """From 1, which is Poisson's loss, to 2, which is the gamma loss."""


@dataclass(kw_only=True, eq=False, repr=False)
class ClassifierParams(Params):
    takes_labels: ClassVar[bool] = True

    objective: Literal["log_loss", "exponential"] | Function = "log_loss"
    """The classifier's loss. 'exponential' is AdaBoost's, for two classes."""

    class_weight: Literal["balanced"] | Mapping[Any, float] | None = None
    """Multiplies the weights of the training rows by class. A dict gives a label a positive
    factor, and 'balanced' gives every class the same total."""


@dataclass(kw_only=True, eq=False, repr=False)
class RankerParams(Params):
    objective: Literal["lambdarank"] | Function = "lambdarank"
    """The ranker's loss."""


def check_params(params: DataParams) -> None:
    """Raises a ValueError that names the first parameter out of its range or without effect."""
    for field in fields(params if isinstance(params, Params) else DataParams):
        check_one(params, field.name, getattr(params, field.name))
    if params.n_jobs == 0:
        raise ValueError("n_jobs must not be 0: use 1 for one thread, or -1 for every core.")
    if isinstance(params, Params):
        _check_together(params)


def check_one(params: DataParams, name: str, value: Any) -> None:
    kind: type = type(params)
    check_value(name, value, _hints_of(kind)[name])


@cache
def _hints_of(kind: type) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)


def finds_rounds(params: Params) -> bool:
    """More trees never harm a forest, and only a metric can say what a custom objective is for."""
    is_measurable = params.eval_metric is not None or not callable(getattr(params, "objective", 0))
    return params.n_estimators == "auto" and params.boosting_type != "rf" and is_measurable


def _check_together(params: Params) -> None:
    stops_early = params.early_stopping_rounds is not None or finds_rounds(params)
    is_goss, is_forest = params.data_sample_strategy == "goss", params.boosting_type == "rf"
    metrics = params.eval_metric
    metrics = [metrics] if isinstance(metrics, str | None) or callable(metrics) else list(metrics)
    losses = [getattr(params, "objective", None), *metrics]
    for name, applies, condition in (
        ("top_rate", is_goss, "data_sample_strategy='goss'"),
        ("other_rate", is_goss, "data_sample_strategy='goss'"),
        ("subsample", not is_goss, "data_sample_strategy='bagging'"),
        ("learning_rate", not is_forest, "boosting_type='gbdt' or 'ordered'"),
        ("data_sample_strategy", not is_forest, "boosting_type='gbdt' or 'ordered'"),
        ("tol", stops_early, "early_stopping_rounds"),
        ("alpha", "huber" in losses or "quantile" in losses, "the huber or the quantile loss"),
        ("tweedie_variance_power", "tweedie" in losses, "the tweedie loss"),
    ):
        defaults = getattr(type(params), name, None), PLAIN_DEFAULTS.get(name)
        if not applies and getattr(params, name, None) not in defaults:
            raise ValueError(f"{name} takes effect only with {condition}.")
    if params.top_rate + params.other_rate > 1:
        raise ValueError(
            f"top_rate + other_rate must be at most 1, got {params.top_rate} + {params.other_rate}."
        )
    if isinstance(params, RegressorParams) and "quantile" in losses and params.alpha >= 1:
        raise ValueError(f"alpha must be below 1 for the quantile loss, got {params.alpha}.")
    shares = params.subsample, params.colsample_bytree, params.colsample_bynode
    if is_forest and all(share in ("auto", 1) for share in shares):
        raise ValueError(
            "With boosting_type='rf' every tree would be the same. Set subsample, "
            "colsample_bytree or colsample_bynode below 1."
        )
