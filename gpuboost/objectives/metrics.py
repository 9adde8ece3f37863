"""Metrics, on the device that trains. Sums are exact, so early stopping is the same on all."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuboost.backends.memory import to_host
from gpuboost.backends.peers import Peers, summed
from gpuboost.backends.protocol import Array, Backend, Problem
from gpuboost.backends.queries import Queries
from gpuboost.backends.sums import added_up, exact_sum, exact_sums, from_each, to_units
from gpuboost.data.targets import Targets
from gpuboost.foreign import advice_on_value
from gpuboost.layout import Link, Loss
from gpuboost.objectives.custom import SCORE_SUFFIX, custom_metric
from gpuboost.objectives.initial import weighted_total
from gpuboost.objectives.objective import Objective, check_tweedie_targets, loss_named
from gpuboost.params import Params
from gpuboost.ranges import starts_of
from gpuboost.sorting import ascending_order, sortable

NDCG_DEPTH = 10
_ASKED_AT_ONCE = 2**20
_NDCG = re.compile(r"ndcg(?:@([1-9][0-9]{0,9}))?")
_OF_NUMBERS = ("squared_error", "rmse", "absolute_error", "mae", "huber", "quantile")
_OF_RATES = ("poisson", "gamma", "tweedie")
_AREAS = ("auc", "average_precision")
_OF_CLASSES = ("log_loss", "error", *_AREAS)
_LOSS_OF = {"rmse": "squared_error", "mae": "absolute_error", "error": "error_rate"}
_Sums = Iterator[Fraction | float]


class Result(NamedTuple):
    name: str
    value: float
    higher_is_better: bool


class Metric(Protocol):
    def terms(self, scores: Array) -> Iterable[Array]:
        """The arrays whose sums it needs."""

    def result(self, sums: _Sums, scores: Array, round_number: int) -> Result:
        """Takes those sums from `sums`, and leaves the others."""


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


def metrics_of(
    backend: Backend, params: Params, objective: Objective, targets: Targets
) -> list[Metric]:
    """For one set of rows."""
    chosen = chosen_metrics(params, objective)
    return [_metric_of(backend, params, objective.link, targets, own) for own in chosen]


def evaluate(
    backend: Backend,
    sets: Mapping[str, tuple[Sequence[Metric], Array]],
    peers: Peers,
    round_number: int,
) -> dict[str, list[Result]]:
    """Of each set at its scores. All the built-in metrics share one wait for the device."""
    terms = (
        own
        for metrics, scores in sets.values()
        for metric in metrics
        for own in metric.terms(scores)
    )
    sums, results = iter(exact_sums(backend, terms, peers)), {}
    for name, (metrics, scores) in sets.items():
        results[name] = [metric.result(sums, scores, round_number) for metric in metrics]
        names = [result.name for result in results[name]]
        if len(set(names)) < len(names):
            raise ValueError(f"The metrics must have distinct names, but are called {names}.")
    return results


def _metric_of(
    backend: Backend, params: Params, link: Link, targets: Targets, chosen: str | Callable[..., Any]
) -> Metric:
    if callable(chosen):
        return _Custom(backend, link, targets, chosen)
    if found := _NDCG.fullmatch(chosen):
        return Ndcg(backend, targets, int(found[1] or 2**62), chosen)
    if chosen in _AREAS:
        return _CurveArea(backend, link, targets, chosen)
    return _MeanLoss(backend, params, link, targets, chosen)


class _MeanLoss:
    def __init__(
        self, backend: Backend, params: Params, link: Link, targets: Targets, name: str
    ) -> None:
        loss, parameter = loss_named(_LOSS_OF.get(name, name), params, targets.class_count)
        if loss == Loss.TWEEDIE:
            check_tweedie_targets(backend, targets, name, parameter)
        values, weights = targets.values, targets.weights
        self._backend, self._link, self._name = backend, link, name
        self._weight = weighted_total(backend, targets)
        self._problem_at = partial(
            Problem, loss=loss, loss_parameter=parameter, targets=values, weights=weights
        )

    def terms(self, scores: Array) -> Iterator[Array]:
        problem = self._problem_at(scores=scores)
        yield self._backend.row_losses(problem, self._link) if scores.size else scores[0]

    def result(self, sums: _Sums, scores: Array, round_number: int) -> Result:
        mean = float(next(sums) / self._weight)
        return Result(self._name, math.sqrt(mean) if self._name == "rmse" else mean, False)


class Ndcg:
    """The mean over the queries, each weighted by the mean weight of its rows."""

    def __init__(self, backend: Backend, targets: Targets, depth: int, name: str = "ndcg") -> None:
        queries = Queries(backend.xp, targets.queries, targets.values, depth)
        self._backend, self._queries, self._name, self._weights = backend, queries, name, None
        self._peers = peers = targets.share.peers
        self._total: Fraction | float = summed(peers, len(queries.starts) - 1)
        if targets.weights is not None:
            units, _ = to_units(backend.xp, targets.weights[queries.ranking(targets.values)], peers)
            before, starts = starts_of(units, backend.xp)[queries.starts], queries.starts
            means = (before[1:] - before[:-1]) / (starts[1:] - starts[:-1])
            self._weights, self._total = means[queries.query_of], exact_sum(backend, means, peers)

    def __call__(self, scores: Array) -> float:
        sums = exact_sums(self._backend, self.terms(scores[None]), self._peers)
        return self.result(iter(sums), scores, 0).value

    def terms(self, scores: Array) -> Iterator[Array]:
        terms = scores[0]
        if len(terms):
            terms = self._backend.ndcg_terms(self._queries, terms)
        yield terms if self._weights is None else terms * self._weights

    def result(self, sums: _Sums, scores: Array, round_number: int) -> Result:
        return Result(self._name, float(next(sums) / self._total), True)


class _Positives(NamedTuple):
    """The positive rows of a curve."""

    part: slice
    """Where this worker's are, among its rows by class."""
    weight: int
    counts: np.ndarray
    """How many each worker has."""


class _CurveArea:
    """Both areas are means over the positive rows, of a share at that row's score. With more than
    two classes, the mean of each against the rest."""

    def __init__(self, backend: Backend, link: Link, targets: Targets, name: str) -> None:
        xp, labels, count = backend.xp, targets.values, targets.class_count
        self._backend, self._link, self._name = backend, link, name
        self._peers = peers = targets.share.peers
        self._by_class, self._units = ascending_order(xp, labels), None
        starts = through = xp.searchsorted(labels[self._by_class], xp.arange(count + 1.0))
        if targets.weights is not None:
            self._units = xp.maximum(to_units(xp, targets.weights[self._by_class], peers)[0], 1)
            through = starts_of(self._units, xp)[starts]
        starts, through = to_host(xp.stack([starts, through]))
        counts = from_each(np, peers, np.diff(starts))
        if not counts.any(axis=0).all():
            raise ValueError(f"The metric {name} needs rows of every class.")
        weights = added_up(peers, np.diff(through)).tolist()
        self._total = sum(weights)
        classes = map(_Positives, map(slice, starts[:-1], starts[1:]), weights, counts.T)
        self._positives = list(classes)[count == 2 :]

    def terms(self, scores: Array) -> Iterator[Array]:
        xp = self._backend.xp
        if len(scores) > 1 and scores.size:
            scores = self._backend.apply_link(self._link, scores.T).T
        for own, (part, weight, counts) in zip(scores, self._positives, strict=True):
            keys = sortable(xp, own[self._by_class])
            positives, units = self._ascending(keys, [part])
            others = [slice(part.start), slice(part.stop, None)]
            below = _weight_below(xp, *self._ascending(keys, others))
            ask = partial(_ask_everyone, xp, self._peers, counts, positives)
            if self._name == "auc":
                (shares,) = ask([partial(_on_both_sides, below)])
                shares = shares / (2.0 * (self._total - weight))
            else:
                both = _weight_below(xp, positives, units), below
                missed, rejected = ask([partial(count, side="left") for count in both])
                hits = weight - missed
                shares = hits / (hits + (self._total - weight - rejected))
            yield shares if units is None else shares * units

    def result(self, sums: _Sums, scores: Array, round_number: int) -> Result:
        areas = [float(next(sums) / own.weight) for own in self._positives]
        return Result(self._name, math.fsum(areas) / len(areas), True)

    def _ascending(self, keys: Array, parts: list[slice]) -> tuple[Array, Array | None]:
        """The keys in those parts, and their units."""
        xp = self._backend.xp
        keys = xp.concatenate([keys[part] for part in parts])
        if self._units is None:
            keys.sort()
            return keys, None
        order = xp.argsort(keys)
        return keys[order], xp.concatenate([self._units[part] for part in parts])[order]


def _weight_below(xp: ModuleType, ascending: Array, units: Array | None) -> Callable[..., Array]:
    """A `searchsorted` that counts units, where there are any, and not rows."""
    if units is None:
        return partial(xp.searchsorted, ascending)
    before = starts_of(units, xp)
    return lambda keys, side: before[xp.searchsorted(ascending, keys, side)]


def _on_both_sides(below: Callable[..., Array], keys: Array) -> Array:
    return below(keys, "left") + below(keys, "right")


def _ask_everyone(
    xp: ModuleType,
    peers: Peers,
    counts: np.ndarray,
    keys: Array,
    questions: Sequence[Callable[[Array], Array]],
) -> Sequence[Array]:
    """For each question, the sum of the workers' answers at this worker's keys. All their keys, of
    which they have `counts`, pass by a stretch at a time."""
    if peers.size == 1:
        return [answer(keys) for answer in questions]
    first, total = int(counts[: peers.rank].sum()), int(counts.sum())
    found = xp.empty((len(questions), len(keys)), np.int64)
    for start in range(0, total, _ASKED_AT_ONCE):
        asked = xp.zeros(min(_ASKED_AT_ONCE, total - start), keys.dtype)
        own = slice(*np.clip([start - first, start - first + len(asked)], 0, len(keys)).tolist())
        theirs = slice(*np.clip([first - start, first - start + len(keys)], 0, len(asked)).tolist())
        asked[theirs] = keys[own]
        peers.sum(asked.view(np.int64))
        answers = added_up(peers, xp.stack([answer(asked) for answer in questions]))
        found[:, own] = answers[:, theirs]
    return list(found)


class _Custom:
    def __init__(
        self, backend: Backend, link: Link, targets: Targets, function: Callable[..., Any]
    ) -> None:
        self._backend, self._link, self._targets, self._function = backend, link, targets, function

    def terms(self, scores: Array) -> Iterable[Array]:
        return ()

    def result(self, sums: _Sums, scores: Array, round_number: int) -> Result:
        answers = self._backend.apply_link(self._link, scores.T.copy())
        predictions = answers if self._targets.class_count > 2 else answers[:, -1]
        values, weights = self._targets.values, self._targets.weights
        return Result(*custom_metric(self._function, values, predictions, weights, round_number))
