"""Twin of links.cuh."""

import numpy as np

from gpuboost.backends.cpu.arithmetic import portable_exp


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


def sum_in_order(terms: np.ndarray) -> np.ndarray:
    """Along the first axis. `np.sum` may add in pairs."""
    total: np.ndarray = terms[0].copy()
    for term in terms[1:]:
        total += term
    return total
