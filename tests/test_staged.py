"""Cut boosters, staged predictions, leaves and importances."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.exceptions import NotFittedError

from tests.cases import LOSSES, assert_same_bits, estimator, fingerprint, table
from tests.references import rows_by_node
from tests.support import is_leaf, subsets_of, trees_of

FOREST = {"boosting_type": "rf", "subsample": 0.6}


def mixed_table(loss):
    """Column 1 holds the numbers of its own levels, and column 3 is constant."""
    X, y = table(loss)
    X[::9, 0], X[:, 1], X[:, 3] = np.nan, (y.argsort().argsort() + 40 * X[:, 1]) // 75 * 3 % 8, 0
    return X, y


def mixed_model(loss, **params):
    X, y = mixed_table(loss)
    model = estimator(loss, categorical_features=[1], colsample_bytree=0.6, **params).fit(X, y)
    assert model.booster_.forest.nodes["has_subset"].any()
    return model, X


@pytest.mark.parametrize("params", [{}, FOREST])
def test_the_first_rounds_are_a_shorter_fit(device, params):
    data, sets = mixed_table("softmax"), [mixed_table("softmax")]
    params = params | {"categorical_features": [1]}
    booster = estimator("softmax", device=device, **params).fit(*data, eval_set=sets).booster_
    for count in (1, np.int8(2), 3):
        shorter = estimator("softmax", n_estimators=count, **params).fit(*data, eval_set=sets)
        assert booster.first_rounds(count).fingerprint() == fingerprint(shorter)
        assert booster.first_rounds(count).evals_result == shorter.evals_result_
    for count in (0, 4, -1, 1.0, None):
        with pytest.raises(ValueError, match=r"count must be an integer .* at most 3"):
            booster.first_rounds(count)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("params", [{}, FOREST])
@pytest.mark.parametrize("raw_score", [False, True])
def test_stages_are_the_predictions_of_cut_boosters(device, loss, params, raw_score):
    model, X = mixed_model(loss, **params)
    booster, xp = model.booster_, np if device == "cpu" else pytest.importorskip("cupy")
    for offsets in (None, np.sin(X[:, 2:5] if loss == "softmax" else X[:, 2])):
        options = {"raw_score": raw_score, "init_score": offsets}
        stages = []
        for stage in booster.staged_predict(xp.asarray(X), **options):
            assert isinstance(stage, xp.ndarray)
            stages.append(np.array(stage.tolist()))
            stage[...] = 0  # which the next stage must not notice
        assert len(stages) == 3
        for count, stage in enumerate(stages, 1):
            assert_same_bits(stage, booster.first_rounds(count).predict(X, **options, device="cpu"))


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, pd.DataFrame])
def test_a_classifiers_stages_end_in_its_predictions(device, form):
    X, y = mixed_table("softmax")
    X, labels = form(X), np.array(["low", "mid", "top"])[y]
    model = estimator("softmax", device=device, categorical_features=[1], colsample_bytree=0.4)
    chances = list(model.fit(X, labels).staged_predict_proba(X))
    assert_same_bits(chances[-1], model.predict_proba(X))
    for own, stage in zip(chances, model.staged_predict(X), strict=True):
        assert_same_bits(stage, model.classes_[own.argmax(axis=1)])


@pytest.mark.parametrize("loss", ["squared_error", "softmax"])
def test_apply_gives_the_leaves_of_a_plain_walk(device, loss):
    model, X = mixed_model(loss)
    expected = np.full((len(X), len(trees_of(model))), -1)
    for column, tree, subsets in zip(expected.T, trees_of(model), subsets_of(model), strict=True):
        reached = rows_by_node(tree, X, subsets)
        for node in np.flatnonzero(is_leaf(tree)):
            column[reached[node]] = node
    xp = np if device == "cpu" else pytest.importorskip("cupy")
    assert model.set_params(device=device).apply(xp.asarray(X)).tolist() == expected.tolist()
    assert model.booster_.apply(scipy.sparse.csc_array(X)).tolist() == expected.tolist()


def test_no_rows_and_no_splits(device):
    X, y = table()
    model = estimator(device=device, min_child_samples=600).fit(X, y)
    assert model.feature_importances_.tolist() == [0] * 5
    assert model.apply(X[:2]).tolist() == [[0] * 3] * 2
    assert model.apply(X[:0]).shape == (0, 3)
    assert [len(own) for own in model.staged_predict(X[:0])] == [0] * 3
    np.testing.assert_allclose(list(model.staged_predict(X[:2])), y.mean(), atol=1e-6)


def test_importances_add_up_the_splits_of_each_column():
    X, y = mixed_table("squared_error")
    model = estimator().fit(X, y)
    expected = {kind: np.zeros(5) for kind in ("gain", "split", "cover")}
    before = [np.full(len(y), y.mean()), *model.staged_predict(X)]
    for tree, subsets, scores in zip(trees_of(model), subsets_of(model), before, strict=False):
        reached = rows_by_node(tree, X, subsets)
        merits = [(y - scores)[rows].sum() ** 2 / len(rows) for rows in reached]
        for node in np.flatnonzero(~is_leaf(tree)):
            feature, left = tree[node][["feature", "left"]].item()
            expected["gain"][feature] += merits[left] + merits[left + 1] - merits[node]
            expected["split"][feature] += 1
            expected["cover"][feature] += len(reached[node])
    for kind, amounts in expected.items():
        np.testing.assert_allclose(model.booster_.feature_importances(kind), amounts, rtol=1e-4)
        shares = model.set_params(importance_type=kind).feature_importances_
        np.testing.assert_allclose(shares, amounts / amounts.sum(), rtol=1e-4)


def test_wrong_arguments_are_refused_by_the_call():
    X, y = table()
    model = estimator().fit(X, y)
    with pytest.raises(ValueError, match="'gain' or 'split' or 'cover'"):
        model.booster_.feature_importances("weight")
    with pytest.raises(ValueError, match="init_score must have 1 column"):
        model.staged_predict(X, init_score=X)
    for method in ("staged_predict", "apply"):
        with pytest.raises(ValueError, match="X has 4 features"):
            getattr(model, method)(X[:, :4])
        with pytest.raises(NotFittedError):
            getattr(estimator(), method)(X)
    for name in ("feature_importances_", "best_iteration_", "evals_result_"):
        assert not hasattr(estimator(), name)
