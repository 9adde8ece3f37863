"""A table and a model for each objective."""

import numpy as np

from tests.cases import estimator

ROBUST = ("absolute_error", "huber", "quantile")
RATES = ("poisson", "gamma", "tweedie")
REGRESSIONS = ("squared_error", *ROBUST, *RATES)
CLASSIFICATIONS = ("logistic", "softmax", "exponential")


def signal_of(X):
    return np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + X[:, 3] / 2


def sample(loss, rows=600, seed=0):
    """Four features, and targets with the noise that the loss is made for."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1.5, 1.5, (rows, 4))
    mean, noisy = np.exp(signal_of(X) / 2), signal_of(X) + rng.standard_t(3, rows) / 2
    if loss == "poisson":
        return X, rng.poisson(mean).astype(float)
    if loss in RATES:
        return X, rng.gamma(4, mean / 4) if loss == "gamma" else rng.gamma(2 * rng.poisson(mean))
    cuts = {"logistic": [0.5], "exponential": [0.5], "softmax": [-0.5, 1], "lambdarank": [0, 1, 2]}
    return X, np.digitize(noisy, cuts[loss]) if loss in cuts else noisy


def model_for(loss, **params):
    if loss in REGRESSIONS:
        return estimator(objective=loss, **params)
    return estimator(loss, **params, **({"objective": loss} if loss == "exponential" else {}))


def row_info(loss, rows):
    """What `fit` needs beside X and y."""
    return {"qid": np.arange(rows) // 20} if loss == "lambdarank" else {}


def uneven_weights(rows):
    """Their median is 1, so a fit takes them as they are."""
    weights = np.random.default_rng(1).uniform(0.3, 3, rows)
    return weights / np.median(weights)
