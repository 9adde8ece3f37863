"""Fits through the estimators: each loss, option, metric and form of input."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from operator import attrgetter
from typing import Any

import lightgbm
import numpy as np

import gpuboost
from bench.features.inputs import FEATURES, Feature, Inputs, Pair, with_categories
from bench.options import Option, options_for, table_for
from bench.tables import Table

Parameters = dict[str, Any]
_NEVER = 10**6
_BAGGING = {"subsample": 0.5, "subsample_freq": 1}
# LightGBM's parameters, where they differ from ours.
_THEIRS: dict[str, Parameters] = {
    "absolute_error": {"objective": "l1"},
    "monotone_constraints": {"monotone_constraints": [int(j % 4 == 0) for j in range(FEATURES)]},
    "colsample_bynode": {"feature_fraction_bynode": 0.5},
    "subsample": _BAGGING,
    "rf": _BAGGING | {"boosting_type": "rf"},
    "depthwise": {"max_depth": 5},
    "symmetric": {"max_depth": 5},
    "exponential": {},
    "ordered": {},
}
_INSTEAD = {
    "depthwise": "depth 5",
    "symmetric": "depth 5",
    "exponential": "log loss",
    "ordered": "plain boosting",
}


def estimators(
    inputs: Inputs, table: Table, ours: Parameters, theirs: Parameters
) -> tuple[Any, Any]:
    return (
        getattr(gpuboost, f"GPUBoost{table.estimator_kind}")(**inputs.ours | ours),
        getattr(lightgbm, f"LGBM{table.estimator_kind}")(**inputs.theirs | theirs),
    )


def _queries(table: Table) -> tuple[Parameters, Parameters]:
    return ({}, {}) if table.qid is None else ({"qid": table.qid}, {"group": table.query_sizes})


def _option(name: str, option: Option, inputs: Inputs) -> Pair:
    table = table_for(option.task, inputs.numbers)
    ours, theirs = estimators(
        inputs, table, option.parameters, _THEIRS.get(name, option.parameters)
    )
    qid, group = _queries(table)
    schedules = [lightgbm.reset_parameter(learning_rate=lambda number: 0.1 * 0.99**number)]
    return Pair(
        partial(ours.fit, table.X, table.y, callbacks=option.callbacks, **qid),
        partial(
            theirs.fit, table.X, table.y, callbacks=schedules[: len(option.callbacks)], **group
        ),
        _INSTEAD.get(name, ""),
    )


def _validated(task: str, metric: Any, their_metric: Any, inputs: Inputs) -> Pair:
    """With early stopping that never stops, on a quarter of the rows."""
    table, cut = table_for(task, inputs.numbers), inputs.rows // 4
    train, test = table.take(slice(cut, None)), table.take(slice(cut))
    stopping = {"early_stopping_rounds": _NEVER}
    named = {"metric": "None" if callable(their_metric) else their_metric}
    ours, theirs = estimators(inputs, table, stopping | {"eval_metric": metric}, stopping | named)
    our_extras, their_extras = _queries(train)
    if test.qid is not None:
        our_extras["eval_qid"] = [test.qid]
        their_extras |= {"eval_group": [test.query_sizes], "eval_at": [10]}
    if callable(their_metric):
        their_extras["eval_metric"] = their_metric
    return Pair(
        partial(ours.fit, train.X, train.y, eval_set=[(test.X, test.y)], **our_extras),
        partial(theirs.fit, train.X, train.y, eval_set=[(test.X, test.y)], **their_extras),
    )


def _largest_error(y: Any, predictions: Any) -> Any:
    return abs(y - predictions).max()


def _input(
    form: str, convert: Callable[[Any], Any], ours: Parameters, instead: str, inputs: Inputs
) -> Pair:
    table = attrgetter(form)(inputs)
    X, codes = convert(table.X), list(table.categorical)
    declared = {"categorical_features": codes} if codes else {}
    our_model, their_model = estimators(inputs, table, ours | declared, {})
    return Pair(
        partial(our_model.fit, X, table.y),
        lambda: their_model.fit(with_categories(X), table.y, categorical_feature=codes or "auto"),
        instead,
    )


def _form(
    form: str, convert: Callable[[Any], Any] = lambda X: X, instead: str = "", **ours: Any
) -> Feature:
    return partial(_input, form, convert, ours, instead)


def _with_rows(argument: str, inputs: Inputs) -> Pair:
    table = inputs.numbers
    values = {argument: np.random.default_rng(0).lognormal(size=inputs.rows)}
    ours, theirs = (
        partial(own.fit, table.X, table.y, **values) for own in estimators(inputs, table, {}, {})
    )
    return Pair(ours, theirs)


def _continued(inputs: Inputs) -> Pair:
    table = inputs.numbers
    earlier = [own.fit(table.X, table.y) for own in estimators(inputs, table, {}, {})]
    ours, theirs = (
        partial(own.fit, table.X, table.y, init_model=first)
        for own, first in zip(estimators(inputs, table, {}, {}), earlier, strict=True)
    )
    return Pair(ours, theirs)


def _text_labels(inputs: Inputs) -> Pair:
    table = table_for("classes", inputs.numbers)
    table = replace(table, y=np.where(table.y, "yes", "no").astype(object))
    ours, theirs = (partial(own.fit, table.X, table.y) for own in estimators(inputs, table, {}, {}))
    return Pair(ours, theirs)


_OPTIONS = {
    name: option
    for name, option in options_for(FEATURES).items()
    if "validation_fraction" not in option.parameters  # LightGBM takes a set, as _METRICS do
} | {
    "multiclass": Option(task="multiclass"),
    "symmetric": Option({"grow_policy": "symmetric", "max_depth": 5}),
}
_METRICS: Sequence[tuple[str, Any, Any]] = (
    ("numbers", "rmse", "rmse"),
    ("numbers", "mae", "l1"),
    ("classes", "log_loss", "binary_logloss"),
    ("classes", "auc", "auc"),
    ("classes", "error", "binary_error"),
    ("multiclass", "log_loss", "multi_logloss"),
    ("ranking", "ndcg@10", "ndcg"),
    ("numbers", _largest_error, lambda y, found: ("own", _largest_error(y, found), False)),
)
FITS: dict[str, Feature] = {
    **{f"fit: {name}": partial(_option, name, option) for name, option in _OPTIONS.items()},
    **{f"fit: {name}": partial(_with_rows, name) for name in ("sample_weight", "init_score")},
    "fit: init_model": _continued,
    **{
        f"metric: {'a function' if callable(ours) else ours} of {task}": partial(
            _validated, task, ours, theirs
        )
        for task, ours, theirs in _METRICS
    },
    "input: float64 by column": _form("numbers", partial(np.asfortranarray, dtype=np.float64)),
    "input: missing values": _form("missing"),
    "input: text labels": _text_labels,
    "input: pandas": _form("frame"),
    "input: Polars": _form("frame", lambda X: import_module("polars").from_pandas(X)),
    "input: codes": _form("codes", categorical_encoding="subset"),
    "input: strings": _form("strings", categorical_encoding="subset"),
    "input: categories": _form("strings", with_categories, categorical_encoding="subset"),
    "input: strings, auto encoding": _form("strings", instead="subsets"),
    "input: target statistics": _form("strings", instead="subsets", categorical_encoding="ordered"),
    "input: one-hot CSR": _form("one_hot"),
    "input: one-hot CSR, unbundled": _form("one_hot", instead="bundles", enable_bundle=False),
    "input: one-hot CSC": _form("one_hot", lambda X: X.tocsc()),
    "input: one-hot dense": _form("one_hot", lambda X: X.toarray()),
    "input: scattered CSR": _form("scattered"),
}
