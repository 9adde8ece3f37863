"""Twin of metrics.cu."""

import numpy as np

from gpuboost import layout
from gpuboost.backends.cpu.arithmetic import CACHED_ELEMENTS, portable_exp, portable_log
from gpuboost.backends.cpu.links import sum_in_order, tame_exp, tweedie_terms
from gpuboost.backends.protocol import Problem
from gpuboost.layout import Link, Loss
from gpuboost.workers import slices


def row_losses(problem: Problem, link: Link) -> np.ndarray:
    losses = np.empty(problem.row_count)
    for part in slices(problem.row_count, max(CACHED_ELEMENTS // problem.output_count, 256)):
        scores, targets = problem.scores[:, part], problem.targets[part]
        if problem.output_count == 1:
            losses[part] = _single_loss(problem, link, scores[0], targets)
        else:
            losses[part] = _class_loss(problem.loss, scores, targets.astype(np.intp))
    return losses if problem.weights is None else losses * problem.weights


def sum_limbs(values: np.ndarray) -> list[int]:
    """The largest value's biased exponent, and then the sums of the limbs."""
    largest = np.maximum(values.max(), -values.min())
    exponent = int(largest.view(np.int64)) >> layout.MANTISSA_BITS & layout.EXPONENT_VALUES - 1
    sums = [0] * layout.SUM_LIMBS
    for part in slices(len(values) * (exponent <= layout.MAX_SUM_EXPONENT), CACHED_ELEMENTS):
        rest = values[part] * 2.0 ** (layout.EXPONENT_BIAS - 1 - exponent)
        for limb in range(layout.SUM_LIMBS):
            rest *= 2.0**layout.SUM_LIMB_BITS
            whole = np.rint(rest)
            rest -= whole
            sums[limb] += int(whole.sum())  # exact, since a part has so few
    return [exponent, *sums]


def _tweedie_deviance(power: float, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    observed, expected = tweedie_terms(power, scores, targets)
    logs = portable_log(targets)
    if power == 1:
        return 2.0 * ((targets * (logs - scores) - targets) + expected)
    if power == 2:
        return 2.0 * (((scores - logs) + observed) - 1.0)
    best = np.where(targets > 0, tame_exp((2.0 - power) * logs), 0.0)
    return 2.0 * ((best - observed) / (1.0 - power) + (expected - best) / (2.0 - power))


def _single_loss(
    problem: Problem, link: Link, scores: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    loss, parameter, signs = problem.loss, problem.loss_parameter, 1.0 - 2.0 * targets
    if loss == Loss.TWEEDIE:
        return _tweedie_deviance(parameter, scores, targets)
    if loss == Loss.ERROR_RATE:
        return (scores > 0) != (targets > 0)
    log_odds = scores + scores if link == Link.HALF_LOGIT else scores
    if loss == Loss.EXPONENTIAL:
        return tame_exp(signs * log_odds * 0.5)
    if loss == Loss.LOGISTIC:
        excess = portable_log(1.0 + portable_exp(-np.abs(log_odds)))
        return np.maximum(signs * log_odds, 0.0) + excess
    errors = (portable_exp(scores) if link == Link.LOG else scores) - targets
    sizes = np.abs(errors)
    if loss == Loss.ABSOLUTE_ERROR:
        return sizes
    if loss == Loss.QUANTILE:
        return sizes * np.where(errors > 0, 1.0 - parameter, parameter)
    if loss == Loss.HUBER:
        return np.minimum(sizes, parameter) * (sizes - 0.5 * np.minimum(sizes, parameter))
    return errors * errors


def _class_loss(loss: Loss, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    if loss == Loss.ERROR_RATE:
        return scores.argmax(axis=0) != labels
    largest, own = scores.max(axis=0), scores[labels, np.arange(len(labels))]
    return portable_log(sum_in_order(portable_exp(scores - largest))) + (largest - own)
