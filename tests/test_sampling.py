"""Samples of rows and of columns, and forests. test_goss.py has GOSS."""

import numpy as np
import pytest
import scipy.sparse
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import log_loss, mean_poisson_deviance, mean_squared_error

from tests.cases import estimator, fingerprint, raw_scores
from tests.loss_cases import CLASSIFICATIONS, RATES, ROBUST, model_for, sample
from tests.references import rows_by_node, staged_scores
from tests.support import initial_scores_of, is_leaf, recorded_samples, trees_of

FOREST = {"boosting_type": "rf", "subsample": 0.6}


def noise(rows=400, features=10):
    rng = np.random.default_rng(0)
    return rng.integers(0, 16, (rows, features)), rng.normal(size=rows)


def features_in(tree):
    return set(tree["feature"][~is_leaf(tree)].tolist())


@pytest.mark.parametrize("share", [0.1, 0.7])
def test_each_round_draws_its_rows_afresh(device, share):
    with recorded_samples() as samples:
        estimator(device=device, subsample=share, n_estimators=6).fit(*noise(5000, 2))
    drawn = np.array(samples)
    assert set(np.unique(drawn)) == {0, 1}
    assert drawn.mean(axis=1) == pytest.approx(share, abs=0.02)
    assert (drawn[1:] * drawn[:-1]).mean() == pytest.approx(share**2, abs=0.01)


def test_a_tree_fits_its_sample_and_moves_the_scores_of_all_rows(device):
    X, y = sample("squared_error")
    with recorded_samples() as samples:
        model = estimator(device=device, subsample=0.5, learning_rate=0.5).fit(X, y)
    for tree, scores, drawn in zip(trees_of(model), staged_scores(model, X), samples, strict=False):
        for node, rows in zip(tree, rows_by_node(tree, X), strict=True):
            residuals = (y - scores[:, 0])[rows[drawn[rows] > 0]]
            assert node["count"] == len(residuals) >= 20
            assert node["value"] == pytest.approx(residuals.mean() / 2, abs=1e-4)


@pytest.mark.parametrize("loss", ["squared_error", "quantile", "softmax"])
def test_the_smallest_shares_keep_one_row_or_column(device, loss):
    X, y = sample(loss)
    model = model_for(loss, device=device, subsample=1e-300).fit(X, y)
    assert {tree[0]["count"] for tree in trees_of(model)} == {1}
    model = model_for(loss, device=device, colsample_bytree=1e-300, colsample_bynode=1e-300)
    assert {len(features_in(tree)) for tree in trees_of(model.fit(X, y))} == {1}


@pytest.mark.parametrize(("share", "count"), [(0.2, 2), (0.34, 3), (0.46, 5)])
def test_colsample_bytree_draws_its_share(share, count):
    params = {"n_estimators": 25, "num_leaves": 50, "min_child_samples": 2}
    model = estimator(colsample_bytree=share, **params).fit(*noise())
    used = [features_in(tree) for tree in trees_of(model)]
    assert set(map(len, used)) == {count}
    assert set.union(*used) == set(range(10))


@pytest.mark.parametrize(("by_tree", "by_node"), [(1, 0.3), (0.3, 1), (0.6, 0.5)])
def test_the_best_column_is_open_to_the_stated_share_of_nodes(by_tree, by_node):
    X = np.random.default_rng(0).random((200, 10))
    shares = {"colsample_bytree": by_tree, "colsample_bynode": by_node, "num_leaves": 4}
    model = estimator(boosting_type="rf", n_estimators=500, max_depth=2, min_child_samples=5)
    trees = trees_of(model.set_params(**shares).fit(X, X[:, 7]))
    root, left, right = np.array([tree["feature"][:3] == 7 for tree in trees]).T
    assert root.mean() == pytest.approx(0.3, abs=0.06)
    # Within a tree that has the column, each node draws for itself.
    assert left[root].mean() == pytest.approx(by_node, abs=0.11)
    assert (left & right)[root].mean() == pytest.approx(by_node**2, abs=0.1)


@pytest.mark.parametrize("name", ["subsample", "colsample_bytree", "colsample_bynode"])
def test_sparse_input_draws_as_dense_input_does(device, name):
    X, y = noise(600, 30)
    chances = np.random.default_rng(1).random(X.shape)
    X = np.where(chances < np.linspace(0, 1, 30) ** 3, X, 0.0)
    X[:, 5], X[:, 20] = 0, np.where(y > 0.5, np.nan, 0)
    params = {name: 0.4, "n_estimators": 6, "min_child_samples": 3}
    sparse = estimator(device=device, **params).fit(scipy.sparse.csc_array(X), y)
    assert fingerprint(sparse) == fingerprint(estimator(**params).fit(X, y))
    assert fingerprint(sparse) != fingerprint(estimator(**params, random_state=1).fit(X, y))


# Forests


def test_a_forest_is_the_mean_of_trees_that_each_fit_the_targets(device):
    X, y = sample("squared_error")
    with recorded_samples() as samples:
        model = estimator(device=device, n_estimators=4, **FOREST).fit(X, y)
    each = np.zeros((4, 600))
    for own, tree, drawn in zip(each, trees_of(model), samples, strict=True):
        for rows in rows_by_node(tree, X):
            own[rows] = np.average(y[rows], weights=drawn[rows])
    assert model.predict(X) == pytest.approx(each.mean(axis=0), abs=1e-4)


@pytest.mark.parametrize("loss", [*ROBUST, *RATES, *CLASSIFICATIONS])
def test_a_single_step_of_a_forest_reaches_the_leaf_s_best_value(device, loss):
    X, y = sample(loss, 3000)
    side = X[:, 0] > 0
    model = model_for(loss, device=device, boosting_type="rf", colsample_bynode=0.5)
    scores = raw_scores(model.fit(side[:, None], y), [[False], [True]])
    for score, own in zip(scores, (~side, side), strict=True):
        best = initial_scores_of(model_for(loss, n_estimators=1).fit(X[own], y[own]))
        assert score == pytest.approx(best.squeeze(), abs=0.015)


@pytest.mark.parametrize("loss", RATES)
def test_a_forest_reaches_rates_far_below_the_mean(device, loss):
    X, y = np.repeat([[0], [1]], 100, axis=0), np.repeat([3, 1e9], 100)
    model = model_for(loss, device=device, **FOREST).fit(X, y)
    assert model.predict(X) == pytest.approx(y, rel=0.03)


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "logistic", "softmax"])
def test_forests_are_near_those_of_scikit_learn(loss):
    (X, y), (unseen, truth) = sample(loss, 2000), sample(loss, 4000, seed=1)
    params = {"n_estimators": 25, "num_leaves": 60, "min_child_samples": 5}
    ours = model_for(loss, **FOREST, **params, colsample_bynode=0.5).fit(X, y)
    shape = {"max_leaf_nodes": 60, "min_samples_leaf": 5, "max_features": 0.5, "random_state": 0}
    if loss in CLASSIFICATIONS:
        theirs = RandomForestClassifier(25, **shape).fit(X, y)
        answers, metric = [own.predict_proba(unseen) for own in (ours, theirs)], log_loss
        assert ours.score(unseen, truth) > theirs.score(unseen, truth) - 0.015
        assert np.abs(answers[0] - answers[1]).mean() < 0.08
    else:
        theirs = RandomForestRegressor(25, criterion=loss, **shape).fit(X, y)
        answers = [own.predict(unseen) for own in (ours, theirs)]
        metric = mean_poisson_deviance if loss == "poisson" else mean_squared_error
    assert metric(truth, answers[0]) < 1.03 * metric(truth, answers[1])


def test_pure_leaves_of_a_forest_stay_finite_and_confident(device):
    X = np.repeat([[0], [1]], 200, axis=0)
    chances = model_for("logistic", device=device, **FOREST).fit(X, X[:, 0]).predict_proba([[1]])
    assert 0.99 < chances[0, 1] < 0.999
