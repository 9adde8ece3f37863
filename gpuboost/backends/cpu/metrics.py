"""Twin of metrics.cu. A loss's formula takes arrays, or single numbers in a compiled loop."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from gpuboost.backends.cpu import jit
from gpuboost.backends.cpu.arithmetic import (
    CACHED_ELEMENTS,
    biased_exponent,
    portable_exp,
    portable_log,
)
from gpuboost.backends.cpu.links import (
    FORMULAS,
    fill_softmax_terms,
    sum_in_order,
    tame_exp,
    tweedie_terms,
)
from gpuboost.backends.cpu.row_loops import BLOCK_ROWS, as_input, compiled_for, in_parts
from gpuboost.backends.protocol import Problem
from gpuboost.layout import (
    EXPONENT_BIAS,
    MAX_SUM_EXPONENT,
    SUM_LIMB_BITS,
    SUM_LIMBS,
    Link,
    Loss,
)
from gpuboost.workers import Workers, slices

_SAVED_ON_LOSS, _SAVED_ON_SUM = 8e-9, 2e-9  # seconds, for each number
_LIMB = 2.0**SUM_LIMB_BITS


def row_losses(problem: Problem, link: Link, workers: Workers) -> np.ndarray:
    loss, parameter, scores, targets = (
        problem.loss,
        problem.loss_parameter,
        problem.scores,
        problem.targets,
    )
    if link == Link.HALF_LOGIT:
        scores = scores + scores
    elif link == Link.LOG and loss != Loss.TWEEDIE:
        scores = portable_exp(scores)
    losses = np.empty(len(targets))
    if jit.pays(scores.size * _SAVED_ON_LOSS):
        loop = _loop(loss, len(scores) > 1)
        in_parts(
            workers, loop, len(losses), scores.size, parameter, scores, as_input(targets), losses
        )
    else:
        for part in slices(len(losses), max(CACHED_ELEMENTS // len(scores), 256)):
            if len(scores) == 1:
                losses[part] = _OF_ONE_OUTPUT[loss](parameter, scores[0, part], targets[part])
            else:
                losses[part] = _class_loss(loss, scores[:, part], targets[part].astype(np.intp))
    if problem.weights is not None:
        losses *= problem.weights
    return losses


def sum_limbs(values: np.ndarray) -> list[int]:
    """The largest value's biased exponent, and then the sums of the limbs."""
    if jit.pays(len(values) * _SAVED_ON_SUM):
        found = np.zeros(1 + SUM_LIMBS, np.int64)
        jit.compiled(_sum_limbs, biased_exponent, _sum_scale, _cut_limb)(as_input(values), found)
        return list(found.tolist())
    exponent = int(biased_exponent(np.maximum(values.max(), -values.min())))
    sums = [0] * SUM_LIMBS
    for part in slices(len(values) * (exponent <= MAX_SUM_EXPONENT), CACHED_ELEMENTS):
        rest = values[part] * _sum_scale(exponent)
        for limb in range(SUM_LIMBS):
            whole, rest = _cut_limb(rest)
            sums[limb] += int(whole.sum())  # exact, since a part has so few
    return [exponent, *sums]


def _sum_scale(exponent: int) -> float:
    return 2.0 ** float(EXPONENT_BIAS - 1 - exponent)


def _cut_limb(rest: Any) -> tuple[Any, Any]:
    rest = rest * _LIMB
    whole = np.rint(rest)
    return whole, rest - whole


def _sum_limbs(values: np.ndarray, found: np.ndarray) -> None:
    exponent = 0
    for place in range(len(values)):
        exponent = max(exponent, biased_exponent(values[place]))
    found[0] = exponent
    if exponent > MAX_SUM_EXPONENT:
        return
    scale, rests = _sum_scale(exponent), np.empty(BLOCK_ROWS)
    for first in range(0, len(values), BLOCK_ROWS):
        own = values[first : first + BLOCK_ROWS]
        for place in range(len(own)):
            rests[place] = own[place] * scale
        for limb in range(SUM_LIMBS):
            total: Any = 0
            for place in range(len(own)):
                whole, rests[place] = _cut_limb(rests[place])
                total += np.int32(whole)
            found[1 + limb] += total


def _tweedie(power: float, scores: Any, targets: Any) -> Any:
    observed, expected = tweedie_terms(power, scores, targets)
    logs = portable_log(targets)
    if power == 1:
        return 2.0 * ((targets * (logs - scores) - targets) + expected)
    if power == 2:
        return 2.0 * (((scores - logs) + observed) - 1.0)
    best = tame_exp((2.0 - power) * logs) * (targets > 0)
    return 2.0 * ((best - observed) / (1.0 - power) + (expected - best) / (2.0 - power))


def _error_rate(_: float, scores: Any, targets: Any) -> Any:
    return (scores > 0) != (targets > 0)


def _exponential(_: float, log_odds: Any, targets: Any) -> Any:
    return tame_exp((1.0 - 2.0 * targets) * log_odds * 0.5)


def _logistic(_: float, log_odds: Any, targets: Any) -> Any:
    excess = portable_log(1.0 + portable_exp(-np.abs(log_odds)))
    return np.maximum((1.0 - 2.0 * targets) * log_odds, 0.0) + excess


def _squared_error(_: float, predictions: Any, targets: Any) -> Any:
    errors = predictions - targets
    return errors * errors


def _absolute_error(_: float, predictions: Any, targets: Any) -> Any:
    return np.abs(predictions - targets)


def _quantile(level: float, predictions: Any, targets: Any) -> Any:
    is_over = predictions > targets
    return np.abs(predictions - targets) * (is_over * (1.0 - level) + ~is_over * level)


def _huber(threshold: float, predictions: Any, targets: Any) -> Any:
    sizes = np.abs(predictions - targets)
    clipped = np.minimum(sizes, threshold)
    return clipped * (sizes - 0.5 * clipped)


_OF_ONE_OUTPUT: dict[Loss, Callable[[float, Any, Any], Any]] = {
    Loss.TWEEDIE: _tweedie,
    Loss.ERROR_RATE: _error_rate,
    Loss.EXPONENTIAL: _exponential,
    Loss.LOGISTIC: _logistic,
    Loss.SQUARED_ERROR: _squared_error,
    Loss.ABSOLUTE_ERROR: _absolute_error,
    Loss.QUANTILE: _quantile,
    Loss.HUBER: _huber,
}


def _class_loss(loss: Loss, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    if loss == Loss.ERROR_RATE:
        return scores.argmax(axis=0) != labels
    largest, own = scores.max(axis=0), scores[labels, np.arange(len(labels))]
    return _softmax_loss(sum_in_order(portable_exp(scores - largest)), largest, own)


def _softmax_loss(totals: Any, largest: Any, own: Any) -> Any:
    return portable_log(totals) + (largest - own)


@cache
def _loop(loss: Loss, has_classes: bool) -> Callable[..., None]:
    if has_classes and loss == Loss.ERROR_RATE:
        return jit.compiled(_fill_class_errors)
    if has_classes:
        return jit.compiled(_fill_softmax_losses, _softmax_loss, *FORMULAS)
    formula = _OF_ONE_OUTPUT[loss]

    def fill(
        start: int,
        stop: int,
        parameter: float,
        scores: np.ndarray,
        targets: np.ndarray,
        losses: np.ndarray,
    ) -> None:
        for row in range(np.uint64(start), np.uint64(stop)):
            losses[row] = formula(parameter, scores[0, row], targets[row])

    return compiled_for(formula, fill)


def _fill_softmax_losses(
    start: int, stop: int, _: float, scores: np.ndarray, labels: np.ndarray, losses: np.ndarray
) -> None:
    largest, totals = np.empty(BLOCK_ROWS), np.empty(BLOCK_ROWS)
    terms = np.empty((len(scores), BLOCK_ROWS))
    for first in range(start, stop, BLOCK_ROWS):
        end = min(first + BLOCK_ROWS, stop)
        fill_softmax_terms(scores, first, end, terms, largest, totals)
        own = losses[first:end]
        for row in range(end - first):
            own[row] = scores[int(labels[first + row]), first + row]
        for row in range(end - first):
            own[row] = _softmax_loss(totals[row], largest[row], own[row])


def _fill_class_errors(
    start: int, stop: int, _: float, scores: np.ndarray, labels: np.ndarray, losses: np.ndarray
) -> None:
    """As in `argmax`, the first of the largest wins, and NaN is larger than any number."""
    largest, chosen = np.empty(BLOCK_ROWS), np.empty(BLOCK_ROWS)
    for first in range(start, stop, BLOCK_ROWS):
        end = min(first + BLOCK_ROWS, stop)
        for row in range(end - first):
            largest[row], chosen[row] = -np.inf, 0.0
        for output in range(len(scores)):
            own = scores[output, first:end]
            for row in range(end - first):
                score, best, label = own[row], largest[row], chosen[row]
                wins = ~(score <= best) & (best == best)
                largest[row], chosen[row] = score if wins else best, output if wins else label
        for row in range(end - first):
            losses[first + row] = chosen[row] != labels[first + row]
