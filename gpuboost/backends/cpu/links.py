"""Twin of links.cuh."""

from types import ModuleType

import numpy as np

from gpuboost.backends.cpu.arithmetic import portable_exp, portable_log
from gpuboost.layout import TAME_EXP_LIMIT, Link


def logistic(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities of the negative and the positive class."""
    ratio = portable_exp(-np.abs(scores))
    large = 1.0 / (ratio + 1.0)
    # The same as choosing between `large` and `ratio * large`, without an unpredictable branch.
    is_positive = scores > 0.0
    return np.maximum(ratio, ~is_positive) * large, np.maximum(ratio, is_positive) * large


def softmax(scores: np.ndarray) -> np.ndarray:
    """Classes are on the first axis."""
    terms = portable_exp(scores - scores.max(axis=0))
    return terms / sum_in_order(terms)


def apply_link(link: Link, scores: np.ndarray) -> np.ndarray:
    """From (outputs, rows) to (outputs or classes, rows)."""
    if link in (Link.LOGIT, Link.HALF_LOGIT):
        return np.concatenate(logistic(scores * (2.0 if link == Link.HALF_LOGIT else 1.0)))
    if link == Link.LOG:
        return portable_exp(scores)
    return softmax(scores) if link == Link.SOFTMAX else scores


def tame_exp(x: np.ndarray, xp: ModuleType = np) -> np.ndarray:
    return portable_exp(xp.minimum(x, TAME_EXP_LIMIT), xp)


def tweedie_terms(
    power: float, scores: np.ndarray, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray | float]:
    observed = targets if power == 1 else targets * tame_exp((1.0 - power) * scores)
    return observed, 1.0 if power == 2 else tame_exp((2.0 - power) * scores)


def sum_in_order(terms: np.ndarray) -> np.ndarray:
    """Along the first axis. `np.sum` may add in pairs."""
    total: np.ndarray = terms[0].copy()
    for term in terms[1:]:
        total += term
    return total


def fill_softmax_terms(
    scores: np.ndarray,
    first: int,
    end: int,
    terms: np.ndarray,
    largest: np.ndarray,
    totals: np.ndarray,
) -> None:
    """For compiled loops: the steps of `softmax` before its division, for a block of rows."""
    for row in range(end - first):
        largest[row], totals[row] = -np.inf, 0.0
    for output in range(len(scores)):
        own = scores[output, first:end]
        for row in range(end - first):
            largest[row] = np.maximum(largest[row], own[row])
    for output in range(len(scores)):
        own, own_terms = scores[output, first:end], terms[output]
        for row in range(end - first):
            own_terms[row] = term = portable_exp(own[row] - largest[row])
            totals[row] += term


FORMULAS = portable_exp, portable_log, logistic, tame_exp, tweedie_terms, fill_softmax_terms
"""For `jit.compiled`."""
