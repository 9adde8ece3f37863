"""Each loss on targets and weights that are awkward for it."""

import numpy as np
import pytest
from sklearn.metrics import r2_score

from tests.cases import fingerprint
from tests.loss_cases import (
    RATES,
    REGRESSIONS,
    ROBUST,
    model_for,
    sample,
    signal_of,
    uneven_weights,
)
from tests.support import trees_of

THOROUGH = {"n_estimators": 30, "learning_rate": 0.3, "num_leaves": 15}


def clean(loss, rows=1500):
    X, _ = sample(loss, rows)
    return X, np.exp(signal_of(X)) if loss in RATES else signal_of(X)


def median_model(loss, **params):
    return model_for(loss, **THOROUGH | params, **({"alpha": 0.5} if loss == "quantile" else {}))


def recovered(loss, predictions, X):
    """R² of the signal."""
    return r2_score(signal_of(X), np.log(predictions) if loss in RATES else predictions)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
@pytest.mark.parametrize("loss", [*ROBUST, *RATES])
def test_the_scale_of_the_targets_does_not_matter(loss, scale):
    X, y = clean(loss)
    assert recovered(loss, median_model(loss).fit(X, y * scale).predict(X) / scale, X) > 0.93


@pytest.mark.parametrize("largest", [1e-9, 0.5, 1, 3])
def test_only_rates_below_one_shrink_min_child_weight(device, largest):
    X, y = sample("poisson")
    model = model_for("poisson", device=device, min_child_weight=9, num_leaves=99)
    nodes = trees_of(model.set_params(min_child_samples=1).fit(X, y / y.max() * largest))[0]
    assert 9 <= nodes["weight"].min() / min(largest, 1) < 10


@pytest.mark.parametrize("loss", ROBUST)
def test_robust_losses_ignore_outliers(loss):
    X, y = clean(loss)
    y[::50], y[1::100] = 1e12, -1e9
    assert recovered(loss, median_model(loss).fit(X, y).predict(X), X) > 0.9


@pytest.mark.parametrize("loss", ROBUST)
def test_robust_losses_learn_from_heavy_ties(loss):
    X, y = clean(loss)
    y = np.rint(y)
    errors = median_model(loss).fit(X, y).predict(X) - y
    assert np.abs(errors).mean() < 0.45 * np.abs(y - np.median(y)).mean()


@pytest.mark.parametrize("loss", [*ROBUST, "poisson", "tweedie"])
def test_targets_that_are_mostly_zero(loss):
    X, _ = sample(loss, 2000)
    y = np.where((X[:, 0] > 0.9) & (X[:, 1] > 0.6), 5 + X[:, 2], 0)
    assert r2_score(y, median_model(loss).fit(X, y).predict(X)) > 0.85


@pytest.mark.parametrize("loss", RATES)
def test_small_counts_beside_counts_near_a_billion(loss):
    X, y = clean(loss, 2000)
    is_small = np.arange(2000) % 2 == 0
    X = np.c_[X * is_small[:, None], is_small]
    y = np.where(is_small, y, np.random.default_rng(0).poisson(1e9, 2000))
    predictions = median_model(loss, n_estimators=110).fit(X, y).predict(X)
    assert recovered(loss, predictions[is_small], X[is_small]) > 0.9
    assert predictions[~is_small] == pytest.approx(1e9, rel=2e-3)


def test_gamma_rows_far_below_the_mean_can_be_split_off(device):
    X, y = np.repeat([[0], [1]], 50, axis=0), np.repeat([1, 1e12], 50)
    model = model_for("gamma", device=device, n_estimators=25, learning_rate=1).fit(X, y)
    assert model.predict(X) == pytest.approx(y, rel=1e-6)


@pytest.mark.parametrize("loss", [*ROBUST, *RATES])
def test_light_rows_are_learnt_beside_rows_that_weigh_far_more(loss):
    X, y = clean(loss, 2000)
    is_light = np.arange(2000) % 3 > 0
    X = np.c_[X * is_light[:, None], is_light]
    y = np.where(is_light, y, np.random.default_rng(0).uniform(2, 4, 2000))
    model = median_model(loss).fit(X, y, np.where(is_light, 1e-6, 1e6))
    assert recovered(loss, model.predict(X[is_light]), X[is_light]) > 0.9


@pytest.mark.parametrize("loss", REGRESSIONS)
def test_a_constant_target_is_predicted(device, loss):
    X, _ = sample(loss, 100)
    model = model_for(loss, device=device).fit(X, np.full(100, 0.3), uneven_weights(100))
    assert model.predict(X) == pytest.approx(0.3, rel=1e-14)


@pytest.mark.parametrize("loss", [*ROBUST, *RATES, "exponential"])
def test_the_order_of_the_rows_changes_no_bit(loss):
    X, y = sample(loss)
    y, weights, order = np.ceil(y), uneven_weights(600), np.random.default_rng(3).permutation(600)
    shuffled = model_for(loss).fit(X[order], y[order], weights[order])
    assert fingerprint(shuffled) == fingerprint(model_for(loss).fit(X, y, weights))


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        ("poisson", [1, -1, 2], "at least 0.*first in row 1"),
        ("tweedie", [0, 0, 0], "Every y is 0"),
        ("gamma", [1, 2, 0], "above 0.*first in row 2"),
        ("exponential", [0, 1, 2], "needs two classes"),
    ],
)
def test_targets_outside_the_domain_are_refused(device, loss, y, message):
    with pytest.raises(ValueError, match=message):
        model_for(loss, device=device).fit(np.eye(3), y)
