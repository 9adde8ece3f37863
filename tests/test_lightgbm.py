"""At equal settings, the trees and the loss are LightGBM's, or scikit-learn's where it has none."""

from functools import partial

import numpy as np
import pytest
from sklearn import metrics
from sklearn.ensemble import GradientBoostingClassifier

from tests.cases import LOSSES, estimator, raw_scores, table
from tests.loss_cases import RATES, ROBUST, model_for, sample
from tests.references import row_losses

lightgbm = pytest.importorskip("lightgbm")


def peer(loss, **params):
    kind = lightgbm.LGBMRegressor if loss == "squared_error" else lightgbm.LGBMClassifier
    return kind(**params, n_jobs=1, verbose=-1, min_data_in_bin=1)


@pytest.mark.parametrize("penalties", [{}, {"reg_lambda": 5.0, "reg_alpha": 1.0}], ids="+".join)
@pytest.mark.parametrize("loss", LOSSES)
def test_trees_are_equal_where_the_bins_are(loss, penalties):
    X, y = table(loss, rows=3000)
    X = np.rint(X * 4)
    X[::11, 0] = np.nan
    # LightGBM estimates row counts from hessians, so the limit is put on the hessians.
    params = {"n_estimators": 4, "num_leaves": 10, "min_child_samples": 0, "min_child_weight": 5.01}
    ours = estimator(loss, **params, **penalties, max_delta_step=0).fit(X, y)
    theirs = peer(loss, **params, **penalties).fit(X, y)
    np.testing.assert_allclose(raw_scores(ours, X), theirs.predict(X, raw_score=True), atol=1e-4)


@pytest.mark.parametrize(("strategy", "margin"), [("bagging", 1.01), ("goss", 1.02)])
def test_held_out_loss_is_on_average_as_low(strategy, margin):
    ratios = []
    for loss in LOSSES:
        X, y = table(loss, rows=30_000, features=8)
        X[np.random.default_rng(1).random(X.shape) < 0.05] = np.nan
        params = {"n_estimators": 40, "num_leaves": 15, "data_sample_strategy": strategy}
        losses = []
        for model in (estimator(loss, **params), peer(loss, **params)):
            booster = model.fit(X[:10_000], y[:10_000]).booster_
            metric = metrics.mean_squared_error if loss == "squared_error" else metrics.log_loss
            losses.append(metric(y[10_000:], booster.predict(X[10_000:])))
        ratios.append(losses[0] / losses[1])
    assert np.mean(ratios) < margin


SHAPE = {"n_estimators": 50, "num_leaves": 12, "learning_rate": 0.15}
DEVIANCES = {
    "poisson": metrics.mean_poisson_deviance,
    "gamma": metrics.mean_gamma_deviance,
    "tweedie": partial(metrics.mean_tweedie_deviance, power=1.5),
}


def mean_loss(loss, y, predictions):
    if loss in RATES:
        return DEVIANCES[loss](y, predictions)
    return row_losses(loss, predictions[:, None], y).mean()


def mean_ratio(loss, ours, theirs, method="predict"):
    """Of our held-out loss to theirs."""
    ratios = []
    for seed in range(3):
        X, y = sample(loss, 12_000, seed)
        answers = (getattr(own.fit(X[:3000], y[:3000]), method)(X[3000:]) for own in (ours, theirs))
        ratios.append(np.divide(*(mean_loss(loss, y[3000:], own) for own in answers)))
    return np.mean(ratios)


@pytest.mark.parametrize("loss", ["squared_error", *ROBUST, *RATES])
def test_each_regression_reaches_the_held_out_loss(loss):
    name = {"squared_error": "l2", "absolute_error": "l1"}.get(loss, loss)
    theirs = peer("squared_error", objective=name, **SHAPE)
    assert mean_ratio(loss, model_for(loss, **SHAPE), theirs) < 1.02


def test_the_exponential_loss_reaches_that_of_scikit_learn():
    shape = {"max_leaf_nodes": 12, "max_depth": None, "min_samples_leaf": 20, "random_state": 0}
    theirs = GradientBoostingClassifier(loss="exponential", n_estimators=50, **shape)
    ours = model_for("exponential", **SHAPE)
    theirs.set_params(learning_rate=ours.learning_rate)
    assert mean_ratio("exponential", ours, theirs, "decision_function") < 1.02


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_monotone_constraints_cost_no_more_loss(loss):
    params = SHAPE | {"monotone_constraints": [1, 0, 0, 1]}
    theirs = peer("squared_error", objective=loss.replace("squared_error", "l2"), **params)
    assert mean_ratio(loss, model_for(loss, **params), theirs) < 1.02


@pytest.mark.parametrize("query_size", [10, 100])
def test_lambdarank_reaches_the_held_out_ndcg(query_size):
    ratios, qid = [], np.arange(4000) // query_size
    for seed in range(3):
        (X, y), (unseen, grades) = (sample("lambdarank", 4000, 2 * seed + own) for own in (0, 1))
        ours = model_for("lambdarank", **SHAPE).fit(X, y, qid=qid)
        theirs = lightgbm.LGBMRanker(**SHAPE, n_jobs=1, verbose=-1)
        theirs.fit(X, y, group=np.bincount(qid))
        gains = (2**grades - 1).reshape(-1, query_size)
        scores = (own.predict(unseen).reshape(gains.shape) for own in (ours, theirs))
        ratios.append(np.divide(*(metrics.ndcg_score(gains, own, k=10) for own in scores)))
    assert np.mean(ratios) > 0.98
