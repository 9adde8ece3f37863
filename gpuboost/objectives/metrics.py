"""Metrics, on the device that trains. Sums are exact, so early stopping is the same on all."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.protocol import Array, Backend, Problem, exact_sum
from gpuboost.backends.queries import Queries
from gpuboost.data.targets import Targets
from gpuboost.foreign import advice_on_value
from gpuboost.layout import Link, Loss
from gpuboost.objectives.custom import SCORE_SUFFIX, custom_metric
from gpuboost.objectives.objective import Objective, check_tweedie_targets, loss_named
from gpuboost.objectives.refit import to_units
from gpuboost.params import Params
from gpuboost.ranges import starts_of
from gpuboost.sorting import ascending_order

NDCG_DEPTH = 10
_NDCG = re.compile(r"ndcg(?:@([1-9][0-9]{0,9}))?")
_OF_NUMBERS = ("squared_error", "rmse", "absolute_error", "mae", "huber", "quantile")
_OF_RATES = ("poisson", "gamma", "tweedie")
_AREAS = ("auc", "average_precision")
_OF_CLASSES = ("log_loss", "error", *_AREAS)
_LOSS_OF = {"rmse": "squared_error", "mae": "absolute_error", "error": "error_rate"}


class Result(NamedTuple):
    name: str
    value: float
    higher_is_better: bool


def rises_with_quality(name: str) -> bool:
    """As far as a metric's name tells, which is all that a trained model keeps of it."""
    return name in _AREAS or bool(_NDCG.fullmatch(name)) or name.endswith(SCORE_SUFFIX)


def chosen_metrics(params: Params, objective: Objective) -> list[str | Callable[..., Any]]:
    """By default the objective's own loss."""
    if objective.is_ranking:
        known: tuple[str, ...] = (f"ndcg@{NDCG_DEPTH}",)
    elif objective.link in (Link.IDENTITY, Link.LOG):
        known = _OF_NUMBERS + (_OF_RATES if objective.link == Link.LOG else ())
    else:
        known = _OF_CLASSES + (() if objective.link == Link.SOFTMAX else ("exponential",))
    chosen = params.eval_metric
    if chosen is None:
        return [objective.name if objective.name in known else known[0]]
    metrics = [chosen] if isinstance(chosen, str) or callable(chosen) else list(chosen)
    for metric in metrics or [metrics]:
        is_ndcg = objective.is_ranking and isinstance(metric, str) and _NDCG.fullmatch(metric)
        if not (callable(metric) or is_ndcg or (isinstance(metric, str) and metric in known)):
            names = "'ndcg', 'ndcg@K'" if objective.is_ranking else ", ".join(map(repr, known))
            raise ValueError(
                f"eval_metric must be {names} or a function for the objective "
                f"{objective.name!r}, got {metric!r}.{advice_on_value(metric)}"
            )
    return metrics


class Evaluator:
    """The metrics of one set of rows."""

    def __init__(
        self, backend: Backend, params: Params, objective: Objective, targets: Targets
    ) -> None:
        self._backend, self._params, self._link = backend, params, objective.link
        self._targets, self._class_count = targets, targets.class_count
        weights = targets.weights
        self._weight = len(targets.values) if weights is None else exact_sum(backend, weights)
        self._metrics = [self._bind(metric) for metric in chosen_metrics(params, objective)]

    def evaluate(self, scores: Array, round_number: int) -> list[Result]:
        results = [metric(self, scores, round_number) for metric in self._metrics]
        if len({result.name for result in results}) < len(results):
            names = [result.name for result in results]
            raise ValueError(f"The metrics must have distinct names, but are called {names}.")
        return results

    def _bind(self, metric: str | Callable[..., Any]) -> Callable[..., Result]:
        """Returns a function that takes the evaluator too, since a cycle would hold its arrays."""
        xp, targets = self._backend.xp, self._targets
        if callable(metric):
            return partial(Evaluator._custom, function=metric)
        if found := _NDCG.fullmatch(metric):
            queries = Queries(xp, targets.queries, targets.values, int(found[1] or 2**62))
            return partial(Evaluator._ndcg, name=metric, ndcg=Ndcg(self._backend, queries, targets))
        if metric in _AREAS:
            if len(xp.unique(targets.values)) < self._class_count:
                raise ValueError(f"The metric {metric} needs rows of every class.")
            return partial(Evaluator._curve_area, name=metric)
        loss, parameter = loss_named(_LOSS_OF.get(metric, metric), self._params, self._class_count)
        if loss == Loss.TWEEDIE:
            check_tweedie_targets(self._backend, targets, metric, parameter)
        values, weights = targets.values, targets.weights
        rows = Problem(
            loss=loss, loss_parameter=parameter, targets=values, weights=weights, scores=None
        )
        return partial(Evaluator._mean_loss, name=metric, problem=rows)

    def _mean_loss(self, scores: Array, _: int, *, name: str, problem: Problem) -> Result:
        losses = self._backend.row_losses(replace(problem, scores=scores), self._link)
        mean = float(exact_sum(self._backend, losses) / Fraction(self._weight))
        return Result(name, math.sqrt(mean) if name == "rmse" else mean, False)

    def _ndcg(self, scores: Array, _: int, *, name: str, ndcg: "Ndcg") -> Result:
        return Result(name, ndcg(scores[0]), True)

    def _curve_area(self, scores: Array, _: int, *, name: str) -> Result:
        """With more than two classes, the mean of each against the rest."""
        if self._class_count == 2:
            columns: Sequence[tuple[int, Array]] = [(1, scores[0])]
        else:
            columns = list(enumerate(self._backend.apply_link(self._link, scores.T).T))
        areas = [
            _area(self._backend, own, self._targets.values == label, self._targets.weights, name)
            for label, own in columns
        ]
        return Result(name, math.fsum(areas) / len(areas), True)

    def _custom(self, scores: Array, round_number: int, *, function: Callable[..., Any]) -> Result:
        answers = self._backend.apply_link(self._link, scores.T.copy())
        predictions = answers if self._class_count > 2 else answers[:, -1]
        values, weights = self._targets.values, self._targets.weights
        return Result(*custom_metric(function, values, predictions, weights, round_number))


class Ndcg:
    """The mean over the queries, each weighted by the mean weight of its rows."""

    def __init__(self, backend: Backend, queries: Queries, targets: Targets) -> None:
        self._backend, self._queries, self._weights = backend, queries, None
        self._total: Fraction | float = len(queries.starts) - 1
        if targets.weights is not None:
            units, _ = to_units(backend.xp, targets.weights[queries.ranking(targets.values)])
            before, starts = starts_of(units, backend.xp)[queries.starts], queries.starts
            means = (before[1:] - before[:-1]) / (starts[1:] - starts[:-1])
            self._weights, self._total = means[queries.query_of], exact_sum(backend, means)

    def __call__(self, scores: Array) -> float:
        terms = self._queries.ndcg_terms(scores)
        terms = terms if self._weights is None else terms * self._weights
        return float(exact_sum(self._backend, terms) / self._total)


def _area(
    backend: Backend, scores: Array, is_positive: Array, weights: Array | None, name: str
) -> float:
    """Both areas are means over the positive rows, of a share at that row's score."""
    xp = backend.xp
    order = ascending_order(xp, scores)
    scores, is_positive = scores[order], is_positive[order]
    units = 1 if weights is None else xp.maximum(to_units(xp, weights[order])[0], 1)
    own = is_positive.astype(np.int64) * units
    positives, negatives = starts_of(own, xp), starts_of(units - own, xp)
    first = xp.searchsorted(scores, scores)
    if name == "auc":
        end = xp.searchsorted(scores, scores, "right")
        shares = (negatives[first] + negatives[end]) / (2.0 * negatives[-1])
    else:
        hits = positives[-1] - positives[first]
        shares = hits / (hits + (negatives[-1] - negatives[first]))
    return float(exact_sum(backend, shares * own) / int(positives[-1]))
