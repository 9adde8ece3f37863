"""Monotone and interaction constraints. test_splits.py has the gains under bounds."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from tests.cases import GOSS, estimator, fingerprint, pseudo_huber, raw_scores
from tests.loss_cases import CLASSIFICATIONS, REGRESSIONS, model_for, row_info, sample
from tests.references import paths_of
from tests.support import trees_of

DIRECTIONS = [1, -1, 0, 1]  # the signal follows only the last
FOREST = {"boosting_type": "rf", "subsample": 0.6}
MIXES = {
    "plain": {"learning_rate": 0.5},
    "forest": FOREST,
    "goss": GOSS,
    "penalties": {"reg_alpha": 0.05, "reg_lambda": 2.0, "max_delta_step": 0.6},
    "sparse": {"grow_policy": "depthwise", "subsample": 0.8, "colsample_bynode": 0.7},
}


def holey(loss):
    X, y = sample(loss, 800)
    chances = np.random.default_rng(1).random(X.shape)
    X[chances < 0.15], X[chances > 0.8] = np.nan, 0
    return X, y


def sweeps(model, X, feature):
    """Each change in raw score, as the feature of some rows passes every threshold."""
    nodes = np.concatenate(trees_of(model))
    values = np.unique(np.r_[nodes["threshold"][nodes["feature"] == feature], -9, np.inf])
    grid = np.repeat(X[:60], len(values), axis=0)
    grid[:, feature] = np.tile(values, 60)
    return np.diff(raw_scores(model, grid).reshape(60, len(values), -1), axis=1)


def assert_is_monotone(model, X):
    for feature in (0, 1, 3):
        assert (sweeps(model, X, feature) * DIRECTIONS[feature]).min() >= 0
    assert sweeps(model, X, 0).max() > 0


@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize("loss", [*REGRESSIONS, *CLASSIFICATIONS, "lambdarank"])
def test_scores_never_move_against_a_constraint(loss, mix):
    X, y = holey(loss)
    params = {"n_estimators": 5, "num_leaves": 40, "min_child_samples": 3} | MIXES[mix]
    model = model_for(loss, monotone_constraints=DIRECTIONS, **params)
    model.fit(scipy.sparse.csr_array(X) if mix == "sparse" else X, y, **row_info(loss, 800))
    assert_is_monotone(model, X)


@pytest.mark.parametrize("objective", ["squared_error", "quantile", pseudo_huber])
def test_constraints_bind_on_each_device(device, objective):
    X, y = holey("squared_error")
    weights = np.random.default_rng(0).lognormal(0, 2, 800)
    model = estimator(objective=objective, device=device, num_leaves=30, min_child_samples=3)
    assert sweeps(model.fit(X, y, weights), X, 0).min() < 0
    assert_is_monotone(model.set_params(monotone_constraints=DIRECTIONS).fit(X, y, weights), X)


@pytest.mark.parametrize("loss", ["squared_error", "huber"])
@pytest.mark.parametrize("target_of_missing", [-5, 1, 5])
def test_missing_values_are_free_of_the_order(device, loss, target_of_missing):
    X, y = np.c_[[0, 0, 1, 1, np.nan, np.nan]], np.repeat([0, 1, target_of_missing], 2)
    exact = {"n_estimators": 1, "learning_rate": 1, "min_child_samples": 1}
    exact |= {"alpha": 100} if loss == "huber" else {}
    model = model_for(loss, device=device, monotone_constraints=[1], **exact)
    assert model.fit(X, y).predict(X) == pytest.approx(y, abs=1e-3)


def test_a_monotone_constraint_leaves_categories_free():
    X, y = sample("huber")
    frame = pd.DataFrame({"x": X[:, 3], "kind": np.digitize(X[:, 0], [-1, 0, 1]).astype(str)})
    model = model_for("huber", monotone_constraints={"x": 1}, n_estimators=20, learning_rate=0.3)
    assert model.fit(frame, y).score(frame, y) > 0.25
    with pytest.raises(ValueError, match="'kind' is categorical"):
        model.set_params(monotone_constraints={"kind": 1}).fit(frame, y)


@pytest.mark.parametrize(
    "constraints",
    [
        {"monotone_constraints": {"d": 1, "b": -1, "a": 1}},
        {"monotone_constraints": {3: 1, 1: -1, 0: 1}},
        {"monotone_constraints": pd.Series([1, 0, -1, 1], list("dcba"))},
        {"monotone_constraints": np.array(DIRECTIONS, float)},
        {"interaction_constraints": [["c", "b"], ["d", "a"]]},
        {"interaction_constraints": [{"a", 3}, np.array([1, 2])]},
    ],
)
def test_the_ways_to_give_a_constraint(constraints):
    X, y = sample("squared_error")
    plain = {"monotone_constraints": DIRECTIONS, "interaction_constraints": [[0, 3], [1, 2]]}
    frame = pd.DataFrame(X, columns=list("abcd"))
    models = estimator(**plain), estimator(**plain | constraints)
    assert len({fingerprint(model.fit(frame, y)) for model in models}) == 1


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("monotone_constraints", [1, 0]),
        ("monotone_constraints", [2, 0, 0, 0]),
        ("monotone_constraints", [0.5, 0, 0, 0]),
        ("monotone_constraints", {"z": 1}),
        ("monotone_constraints", {4: 1}),
        ("monotone_constraints", {"a": 1, 0: -1}),
        ("interaction_constraints", [0, 1]),
        ("interaction_constraints", ["ab"]),
        ("interaction_constraints", [["a", "z"]]),
        ("interaction_constraints", [[0, 4]]),
    ],
)
def test_a_bad_constraint_is_refused_by_name(name, value):
    X, y = sample("squared_error")
    with pytest.raises(ValueError, match=name):
        estimator(**{name: value}).fit(pd.DataFrame(X, columns=list("abcd")), y)


def paths_in(model):
    return {path for tree in trees_of(model) for path in paths_of(tree)}


@pytest.mark.parametrize("mix", ["plain", "forest", "sparse"])
@pytest.mark.parametrize(
    "groups",
    [[[0, 3], [1, 2]], [[0, 1], [1, 2], [0, 2]], [[0, 3]], [], [[2]] * 70 + [[0, 1, 3]]],
    ids=["apart", "overlapping", "some left out", "none", "two words"],
)
def test_each_path_stays_within_a_group(device, groups, mix):
    X, y = holey("softmax")
    model = model_for("softmax", device=device, interaction_constraints=groups, **MIXES[mix])
    paths = paths_in(model.fit(scipy.sparse.csr_array(X) if mix == "sparse" else X, y))
    for path in paths:
        assert len(path) == 1 or any(path <= set(group) for group in groups)
    assert max(map(len, paths)) == max(map(len, groups), default=1)


def test_a_column_in_no_group_can_follow_itself():
    X, y = sample("squared_error")
    alone = estimator(interaction_constraints=[[1, 2]], n_estimators=1).fit(X, y)
    assert paths_in(alone) == {frozenset([0])}
    assert len(trees_of(alone)[0]) == 15


def test_constraints_that_allow_everything_change_nothing():
    X, y = holey("squared_error")
    model = estimator(interaction_constraints=[range(4)], monotone_constraints=[0] * 4)
    assert fingerprint(model.fit(X, y)) == fingerprint(estimator().fit(X, y))


def test_constraints_count_the_empty_columns_of_sparse_input(device):
    X, y = holey("squared_error")
    X = np.insert(X, [0, 2, 4], 0, axis=1)
    params = {
        "monotone_constraints": {0: 1, 1: -1, 3: 1, 5: 1},
        "interaction_constraints": [[0, 1, 3, 6], [2, 4, 5]],
    }
    model = estimator(device=device, **params)
    assert fingerprint(model.fit(scipy.sparse.csr_array(X), y)) == fingerprint(model.fit(X, y))
    model.fit(scipy.sparse.csr_array(X.shape), y)
    assert model.predict(X) == pytest.approx(y.mean(), abs=1e-5)
