"""At equal settings, the trees and the loss are LightGBM's."""

import numpy as np
import pytest
from sklearn.metrics import log_loss, mean_squared_error

from tests.cases import LOSSES, estimator, raw_scores, table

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
            metric = mean_squared_error if loss == "squared_error" else log_loss
            losses.append(metric(y[10_000:], booster.predict(X[10_000:])))
        ratios.append(losses[0] / losses[1])
    assert np.mean(ratios) < margin
