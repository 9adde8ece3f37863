"""Twin of gradients.cu."""

import numpy as np

from gpuboost.backends.cpu.arithmetic import CACHED_ELEMENTS
from gpuboost.backends.cpu.links import logistic, softmax, tame_exp, tweedie_terms
from gpuboost.backends.protocol import Problem
from gpuboost.layout import LEAST_CURVATURE, Loss
from gpuboost.workers import slices


def compute_gradients(problem: Problem, derivatives: np.ndarray) -> None:
    """Fills `derivatives`, which is (2, outputs, rows), with gradients and hessians."""
    for part in slices(problem.row_count, max(CACHED_ELEMENTS // problem.output_count, 256)):
        gradients, hessians = row_derivatives(
            problem.loss, problem.loss_parameter, problem.scores[:, part], problem.targets[part]
        )
        derivatives[0, :, part] = gradients
        derivatives[1, :, part] = hessians
        if problem.weights is not None:
            derivatives[:, :, part] *= problem.weights[part]


def row_derivatives(
    loss: Loss, parameter: float, scores: np.ndarray, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray | float]:
    if loss == Loss.SQUARED_ERROR:
        return scores - targets, 1.0
    if loss == Loss.HUBER:
        return (scores - targets).clip(-parameter, parameter), 1.0
    if loss == Loss.QUANTILE:
        return (scores > targets) * (1.0 - parameter) - (scores < targets) * parameter, 1.0
    if loss == Loss.ABSOLUTE_ERROR:
        return np.sign(scores - targets), 1.0
    if loss == Loss.TWEEDIE:
        observed, expected = tweedie_terms(parameter, scores, targets)
        hessians = (2.0 - parameter) * expected + (parameter - 1.0) * observed
        return expected - observed, np.maximum(hessians, LEAST_CURVATURE * expected)
    if loss == Loss.EXPONENTIAL:
        signs = 1.0 - 2.0 * targets
        return signs * tame_exp(signs * scores), 1.0
    if loss == Loss.LOGISTIC:
        negative, positive = logistic(scores)
        return positive * (1.0 - targets) - negative * targets, negative * positive
    class_count = len(scores)
    probabilities = softmax(scores)
    # Each class steps as if the others stood still, so the steps are damped, as in Friedman's.
    damping = class_count / (class_count - 1)
    gradients = probabilities - (targets == np.arange(class_count)[:, None])
    return gradients, (1.0 - probabilities) * probabilities * damping
