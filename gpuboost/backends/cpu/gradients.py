"""Twin of gradients.cu. A loss's formula takes arrays, or single numbers in a compiled loop."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from gpuboost.backends.cpu import jit
from gpuboost.backends.cpu.arithmetic import CACHED_ELEMENTS
from gpuboost.backends.cpu.links import (
    FORMULAS,
    fill_softmax_terms,
    logistic,
    softmax,
    tame_exp,
    tweedie_terms,
)
from gpuboost.backends.cpu.row_loops import BLOCK_ROWS, as_input, compiled_for, in_parts
from gpuboost.backends.protocol import Problem
from gpuboost.layout import LEAST_CURVATURE, Loss
from gpuboost.workers import Workers, slices

_SAVED_SECONDS = 5e-9  # for each score


def compute_gradients(problem: Problem, derivatives: np.ndarray, workers: Workers) -> None:
    """Fills `derivatives`, which is (2, outputs, rows), with gradients and hessians.

    In memory it is that, or (outputs, rows, 2)."""
    scores, targets, weights = problem.scores, problem.targets, problem.weights
    if jit.pays(scores.size * _SAVED_SECONDS):
        in_pairs = not derivatives.flags.c_contiguous
        stored = derivatives.transpose(1, 2, 0) if in_pairs else derivatives
        rows = problem.loss_parameter, scores, as_input(targets), as_input(weights)
        in_parts(workers, _loop(problem.loss), len(targets), scores.size, *rows, stored, in_pairs)
        return
    for part in slices(problem.row_count, max(CACHED_ELEMENTS // problem.output_count, 256)):
        derivatives[0, :, part], derivatives[1, :, part] = row_derivatives(
            problem.loss, problem.loss_parameter, scores[:, part], targets[part]
        )
        if weights is not None:
            derivatives[:, :, part] *= weights[part]


def row_derivatives(
    loss: Loss, parameter: float, scores: np.ndarray, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray | float]:
    if loss != Loss.SOFTMAX:
        return _OF_ONE_OUTPUT[loss](parameter, scores, targets)
    return _of_class(len(scores), softmax(scores), targets == np.arange(len(scores))[:, None])


def _squared_error(_: float, scores: Any, targets: Any) -> tuple[Any, Any]:
    return scores - targets, 1.0


def _huber(threshold: float, scores: Any, targets: Any) -> tuple[Any, Any]:
    return np.minimum(np.maximum(scores - targets, -threshold), threshold), 1.0


def _quantile(level: float, scores: Any, targets: Any) -> tuple[Any, Any]:
    return (scores > targets) * (1.0 - level) - (scores < targets) * level, 1.0


def _absolute_error(_: float, scores: Any, targets: Any) -> tuple[Any, Any]:
    return np.sign(scores - targets) + 0.0, 1.0  # Numba's sign of -0.0 is -0.0


def _tweedie(power: float, scores: Any, targets: Any) -> tuple[Any, Any]:
    observed, expected = tweedie_terms(power, scores, targets)
    hessians = (2.0 - power) * expected + (power - 1.0) * observed
    return expected - observed, np.maximum(hessians, LEAST_CURVATURE * expected)


def _exponential(_: float, scores: Any, targets: Any) -> tuple[Any, Any]:
    signs = 1.0 - 2.0 * targets
    return signs * tame_exp(signs * scores), 1.0


def _logistic(_: float, scores: Any, targets: Any) -> tuple[Any, Any]:
    negative, positive = logistic(scores)
    return positive * (1.0 - targets) - negative * targets, negative * positive


def _of_class(class_count: int, probabilities: Any, is_own: Any) -> tuple[Any, Any]:
    # Each class steps as if the others stood still, so the steps are damped, as in Friedman's.
    damping = class_count / (class_count - 1)
    return probabilities - is_own, (1.0 - probabilities) * probabilities * damping


_OF_ONE_OUTPUT: dict[Loss, Callable[[float, Any, Any], tuple[Any, Any]]] = {
    Loss.SQUARED_ERROR: _squared_error,
    Loss.HUBER: _huber,
    Loss.QUANTILE: _quantile,
    Loss.ABSOLUTE_ERROR: _absolute_error,
    Loss.TWEEDIE: _tweedie,
    Loss.EXPONENTIAL: _exponential,
    Loss.LOGISTIC: _logistic,
}


@cache
def _loop(loss: Loss) -> Callable[..., None]:
    if loss == Loss.SOFTMAX:
        return jit.compiled(_fill_classes, _of_class, _store, *FORMULAS)
    formula = _OF_ONE_OUTPUT[loss]

    def fill(
        start: int,
        stop: int,
        parameter: float,
        scores: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        stored: np.ndarray,
        in_pairs: bool,
    ) -> None:
        gradients, hessians = np.empty(BLOCK_ROWS), np.empty(BLOCK_ROWS)
        for first in range(start, stop, BLOCK_ROWS):
            end = min(first + BLOCK_ROWS, stop)
            own_scores, own_targets = scores[0, first:end], targets[first:end]
            for row in range(end - first):
                gradients[row], hessians[row] = formula(
                    parameter, own_scores[row], own_targets[row]
                )
            _store(gradients, hessians, weights, np.int64(0), first, end, stored, in_pairs)

    return compiled_for(formula, fill, _store)


def _fill_classes(
    start: int,
    stop: int,
    _: float,
    scores: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    stored: np.ndarray,
    in_pairs: bool,
) -> None:
    gradients, hessians = np.empty(BLOCK_ROWS), np.empty(BLOCK_ROWS)
    largest, totals = np.empty(BLOCK_ROWS), np.empty(BLOCK_ROWS)
    terms = np.empty((len(scores), BLOCK_ROWS))
    for first in range(start, stop, BLOCK_ROWS):
        end = min(first + BLOCK_ROWS, stop)
        fill_softmax_terms(scores, first, end, terms, largest, totals)
        for output in range(len(scores)):
            own_terms, labels = terms[output], targets[first:end]
            for row in range(end - first):
                gradients[row], hessians[row] = _of_class(
                    len(scores), own_terms[row] / totals[row], labels[row] == output
                )
            _store(gradients, hessians, weights, output, first, end, stored, in_pairs)


def _store(
    gradients: np.ndarray,
    hessians: np.ndarray,
    weights: np.ndarray,
    output: Any,
    first: int,
    end: int,
    stored: np.ndarray,
    in_pairs: bool,
) -> None:
    """Weights a block's derivatives, and puts them in their place."""
    own_weights = weights[first:end]
    for row in range(len(own_weights)):
        gradients[row] *= own_weights[row]
        hessians[row] *= own_weights[row]
    if in_pairs:
        pairs = stored[output, first:end].reshape(-1)
        for row in range(end - first):
            pairs[np.uint64(2 * row)], pairs[np.uint64(2 * row + 1)] = gradients[row], hessians[row]
    else:
        own_gradients, own_hessians = stored[0, output, first:end], stored[1, output, first:end]
        for row in range(end - first):
            own_gradients[row], own_hessians[row] = gradients[row], hessians[row]
