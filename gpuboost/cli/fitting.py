"""Fits an estimator to the rows of files."""

from collections.abc import Sequence
from typing import Any

from sklearn.base import clone

from gpuboost.cli.reading.parquet import pieces_of
from gpuboost.cli.reading.roles import Rows
from gpuboost.cli.target import target_values
from gpuboost.cli.tasks import CLASSIFICATION, REGRESSION
from gpuboost.estimators import Estimator


def fit(estimator: Estimator, rows: Rows, sets: Sequence[Rows], **others: Any) -> Estimator:
    task = CLASSIFICATION if estimator.takes_labels else REGRESSION
    for name, field in ("sample_weight", "weights"), ("init_score", "offsets"), ("qid", "queries"):
        if (values := getattr(rows, field)) is not None:
            others[name] = values
            others[f"eval_{name}"] = [getattr(own, field) for own in sets]
    pairs = [(pieces_of(own.features), target_values(own.target, task)) for own in sets]
    X, y = pieces_of(rows.features), target_values(rows.target, task)
    return estimator.fit(X, y, eval_set=pairs, **others)


def with_metrics(estimator: Estimator) -> Estimator:
    """A copy for a fit with held-out rows. As in Python, the objective's loss comes first."""
    copy: Estimator = clone(estimator)
    if copy.eval_metric is None and copy.objective != "lambdarank":
        usual = ["error"] if copy.takes_labels else ["rmse", "mae"]
        copy.eval_metric = [copy.objective, *usual]
    return copy


def without_metrics(estimator: Estimator) -> Estimator:
    """A copy for a fit with nothing to measure, which refuses the metrics and their parameters."""
    copy: Estimator = clone(estimator)
    copy.eval_metric = None
    for name, objectives in (
        ("alpha", ("huber", "quantile")),
        ("tweedie_variance_power", ("tweedie",)),
    ):
        if hasattr(copy, name) and copy.objective not in objectives:
            setattr(copy, name, getattr(type(copy), name))
    return copy
