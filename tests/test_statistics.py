"""Ordered target statistics: their values, that they do not leak, and the models that hold them."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import gpuboost
from gpuboost import Dataset
from tests.cases import GOSS, Case, assert_parity, assert_same_bits, estimator, fingerprint
from tests.statistics_support import (
    CATEGORIES,
    PRIOR_WEIGHT,
    RARE_ROWS,
    blocks_of,
    coded_table,
    effects,
    loss_of,
    recorded_statistics,
    screening_sample,
    stored_features,
)
from tests.support import emulated, is_leaf, trees_of, tuned

ENCODINGS = ("auto", "ordered")
LEARNS = {"n_estimators": 25, "learning_rate": 0.25}


def coded(loss="squared_error", **params):
    return estimator(loss, **{"categorical_features": CATEGORIES} | params)


def with_unseen_levels(X):
    X = X.copy()
    X[::7, 0], X[::5, 2], X[::11, 3] = 777, 888, 9
    return X


# On a GPU

PARITY = {
    "host": {},
    "device": {"on_device": True, "params": {"categorical_encoding": "ordered"}},
    "classes": {"loss": "softmax", "weights": np.arange(1500) % 4 * 0.3},
    "queries": {"loss": "lambdarank", "row_info": {"qid": np.arange(1500) % 40}, "on_device": True},
    "offsets": {
        "params": {"objective": "quantile"},
        "row_info": {"init_score": np.arange(1500) / 1500},
    },
    "sparse": {"sparse_format": "csr", "on_device": True, "tuning": {"chunk_bytes": 4096}},
    "bundles": {"params": {"enable_bundle": True}, "tuning": {"always_bundle": True}},
    "shapes": {"params": {"grow_policy": "symmetric", "boosting_type": "ordered"}},
    "held out": {"loss": "logistic", "params": {"validation_fraction": 0.2}},
}


@pytest.mark.parametrize("name", PARITY)
def test_a_gpu_gives_the_same_bits(emulator, name):
    case = Case(**PARITY[name])
    case.X, case.y = coded_table(case.loss, 1500)
    case.X[np.random.default_rng(0).random(case.X.shape) < 0.1] = 0
    case.params = case.params | {"categorical_features": CATEGORIES, "n_estimators": 2}
    with screening_sample(1500 if name == "host" else 700):
        assert assert_parity(case).booster_.encoding.statistics


def test_a_gpu_searches_and_continues_from_a_dataset_alike(emulator):
    X, y = coded_table(rows=400)
    found = []
    for device in ("cpu", "cuda"):
        data = Dataset(X, y, categorical_features=CATEGORIES, device=device)
        quick = {"learning_rate": 1.0, "early_stopping_rounds": 1, "validation_fraction": 0.2}
        model = estimator(n_estimators="auto", num_leaves=3, device=device, **quick).fit(data)
        assert model.booster_.encoding.statistics
        found.append(fingerprint(model.fit(data, init_model=model.booster_)))
    assert found[0] == found[1]


@pytest.mark.parametrize("on_device", [False, True])
def test_a_checked_gpu_evaluates_predicts_and_continues_alike(on_device):
    (X, y), (V, v) = coded_table("logistic", 300), coded_table("logistic", 100, seed=1)
    V = with_unseen_levels(V)

    def fit(device, move):
        model = coded("logistic", device=device, n_estimators=1, categorical_encoding="ordered")
        for rows in (slice(None), slice(100, None)):
            start = getattr(model, "booster_", None)
            model.fit(move(X[rows]), move(y[rows]), eval_set=[(move(V), move(v))], init_model=start)
        return model

    expected = fit("cpu", np.asarray)
    with emulated(check=True):
        import cupy

        model = fit("cuda", cupy.asarray if on_device else np.asarray)
        *_, staged = model.staged_predict_proba(cupy.asarray(V))
        assert_same_bits(staged.get(), expected.predict_proba(V))
    assert fingerprint(model) == fingerprint(expected)
    np.testing.assert_equal(model.evals_result_, expected.evals_result_)


# Values


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("loss", ["squared_error", "logistic", "softmax", "lambdarank"])
def test_statistics_are_those_of_brute_force(loss, weighted):
    X, y = coded_table(loss, 900)
    rng = np.random.default_rng(1)
    weights = rng.lognormal(size=len(y)) if weighted else np.ones(len(y))
    weights /= np.sort(weights)[len(y) // 2]
    weights[np.argsort(weights)[len(y) // 2 - 1]] = 1  # so that every median is 1
    is_odd = (np.nan_to_num(X[:, 0]) + np.nan_to_num(X[:, 3])) % 2 == 1
    y = np.where(is_odd, y.max(), y)  # so that a combination is chosen
    members = np.arange(len(y)) % 60 if loss == "lambdarank" else np.arange(len(y))
    extras = {"qid": members} if loss == "lambdarank" else {}
    with recorded_statistics() as record:
        model = coded(loss, categorical_encoding="ordered", random_state=3)
        model.fit(X, y, weights, **extras)
    assert {(3,), (0, 3)} <= record.features.keys()

    targets = np.eye(3)[y] if loss == "softmax" else y[:, None]
    prior, blocks = np.average(targets, 0, weights), blocks_of(members, seed=3)

    def means(counts_for):
        sums = (counts_for * weights) @ targets + PRIOR_WEIGHT * prior
        return sums.T / (counts_for @ weights + PRIOR_WEIGHT)

    for columns, found in record.features.items():
        levels = np.nan_to_num(X[:, columns], nan=-1)
        is_same = (levels[:, None] == levels).all(axis=2)
        counts, stored = is_same.sum(axis=1), stored_features(model, columns, X[:, columns])
        np.testing.assert_array_equal(found[0], counts - (counts <= RARE_ROWS))
        np.testing.assert_allclose(found[1:], means(is_same & (blocks < blocks[:, None])), 0, 1e-9)
        np.testing.assert_array_equal(stored[0], counts)
        np.testing.assert_allclose(stored[1:], means(is_same), 0, 1e-9)


def test_rows_without_weight_leave_no_trace():
    X, y = coded_table()
    weights = np.random.default_rng(0).integers(0, 3, len(y))
    kept = weights > 0
    X[~kept, 2] += 1000
    expected = coded().fit(X[kept], y[kept], weights[kept])
    assert fingerprint(coded().fit(X, y, weights)) == fingerprint(expected)


def test_an_unseen_level_gets_the_prior_and_a_missing_one_its_own_mean():
    rng = np.random.default_rng(0)
    levels = np.where(rng.random(3000) < 0.1, np.nan, rng.integers(0, 500, 3000))
    y = np.where(np.isnan(levels), 9, effects(np.nan_to_num(levels).astype(int)))
    params = {"categorical_features": [0], "categorical_encoding": "ordered", **LEARNS}
    model = estimator(**params).fit(levels[:, None], y)
    assert_same_bits(model.predict([[777.0]]), model.predict([[-5.0]]))
    assert abs(model.predict([[777.0]])[0]) < 1
    assert model.predict([[np.nan]])[0] == pytest.approx(9, abs=0.5)
    (statistic,) = model.booster_.encoding.statistics
    np.testing.assert_allclose(statistic.values[:, -1], [0, y.mean()])


# Leaks


@pytest.mark.parametrize("loss", ["squared_error", "softmax", "lambdarank"])
def test_a_target_never_reaches_the_statistics_of_its_own_row_or_query(loss):
    X, y = coded_table(loss, 600)
    members = np.arange(600) // 10 if loss == "lambdarank" else np.arange(600)
    extras = {"qid": members} if loss == "lambdarank" else {}
    model = coded(loss, n_estimators=1, categorical_encoding="ordered")
    with recorded_statistics() as first:
        model.fit(X, y, **extras)
    with recorded_statistics(scale_of=first) as before:
        model.fit(X, y, **extras)
    reached_others = False
    for member in range(0, 60, 10):
        is_own = members == member
        with recorded_statistics(scale_of=first) as after:
            model.fit(X, np.where(is_own, (y + 1) % 3, y), **extras)
        for columns in before.features.keys() & after.features.keys():
            is_changed = before.features[columns] != after.features[columns]
            assert not is_changed[:, is_own].any()
            reached_others |= is_changed.any()
    assert reached_others


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("loss", ["squared_error", "logistic"])
def test_ids_and_noise_change_nothing(loss, encoding):
    (X, y), rng = coded_table(loss, 5000), np.random.default_rng(1)

    def fit(X, categories):
        model = estimator(loss, n_estimators=10, learning_rate=0.4, categorical_encoding=encoding)
        model.set_params(categorical_features=categories).fit(X[:3000], y[:3000])
        return loss_of(model, X[3000:], y[3000:]), model.feature_importances_[-1]

    expected, _ = fit(X, CATEGORIES)
    for noise in (np.arange(5000), *(rng.integers(0, count, 5000) for count in (50, 500, 5000))):
        found, importance = fit(np.column_stack([X, noise]), [*CATEGORIES, 4])
        assert found == pytest.approx(expected, rel=0.01)
        assert importance < 0.005


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("loss", ["squared_error", "logistic"])
def test_sorting_by_the_target_does_no_harm(loss, encoding):
    (X, y), test = coded_table(loss, 5000), coded_table(loss, 5000, seed=1)
    model, order = coded(loss, categorical_encoding=encoding, **LEARNS), np.argsort(y, stable=True)
    assert loss_of(model.fit(X[order], y[order]), *test) < 1.03 * loss_of(model.fit(X, y), *test)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_held_out_targets_change_no_tree(encoding):
    X, y = coded_table()
    seen = []

    def watching(y, predictions):
        seen.append(np.array(y))
        return 0.0

    model = coded(categorical_encoding=encoding, validation_fraction=0.3, eval_metric=watching)
    expected = fingerprint(model.fit(X, y))
    is_held = np.isin(y, seen[0])
    assert fingerprint(model.fit(X, np.where(is_held, 5 - y, y))) == expected

    model = estimator(categorical_encoding=encoding)
    data = Dataset(X, np.where(is_held, 5 - y, y), categorical_features=CATEGORIES, device="cpu")
    result = gpuboost.cv(model, data, [(~is_held, is_held)])
    assert result.boosters[0].fingerprint() == expected
    assert_same_bits(result.predictions[is_held], result.boosters[0].predict(X[is_held]))


# Models


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("loss", ["squared_error", "softmax"])
def test_every_way_to_predict_agrees(loss, encoding, tmp_path):
    (X, y), (V, v) = coded_table(loss), coded_table(loss, 400, seed=1)
    V, seen = with_unseen_levels(V), []

    def watching(y, predictions):
        seen.append(np.array(predictions))
        return 0.0

    model = coded(loss, n_estimators=5, categorical_encoding=encoding, eval_metric=watching)
    booster = model.fit(X, y, eval_set=[(V, v)]).booster_
    for count, staged in enumerate(booster.staged_predict(V), 1):
        assert_same_bits(staged, booster.first_rounds(count).predict(V))
        assert_same_bits(staged, seen[count - 1])

    values = np.array(
        [own["value"][at] for own, at in zip(trees_of(model), model.apply(V).T, strict=True)]
    )
    scores = values.reshape(5, -1, len(V)).sum(axis=0).T + booster.forest.initial_scores
    np.testing.assert_allclose(scores.squeeze(), booster.predict(V, raw_score=True))

    booster.save(tmp_path / "model")
    for copy in (gpuboost.load(tmp_path / "model"), pickle.loads(pickle.dumps(booster))):
        assert copy.fingerprint() == booster.fingerprint()
        assert copy.categorical_encodings() == model.categorical_encodings_
        assert_same_bits(copy.predict(V), seen[-1])
    assert len(booster.predict(V[:0])) == 0


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_kind_of_input_gives_the_same_model(encoding):
    (X, y), rng = coded_table(rows=600), np.random.default_rng(0)
    # Columns that are seldom non-zero, to be bundled: some matter, and some lose their subsets.
    scarce = rng.integers(1, 40, (len(y), 8)) * (rng.integers(0, 12, (len(y), 1)) == np.arange(8))
    X, y = np.column_stack([X, scarce]), y + 3 * effects(scarce[:, 0], 2) + scarce[:, 7] / 9
    categories = [*CATEGORIES, 4, 5, 6]
    V = with_unseen_levels(X)

    def as_frame(X):
        return pd.DataFrame(X).astype(dict.fromkeys(categories, "category"))

    model = estimator(categorical_features=categories, categorical_encoding=encoding)
    expected = fingerprint(model.set_params(enable_bundle=False).fit(X, y, eval_set=[(V, y)]))
    predictions, curves = model.predict(V), model.evals_result_
    model.set_params(enable_bundle=True)
    for convert in (np.asfortranarray, as_frame, scipy.sparse.csr_array, scipy.sparse.csc_array):
        with tuned(always_bundle=True, sample_rows=50):
            data = Dataset(convert(X), y, categorical_features=categories, device="cpu")
            for source in ((convert(X), y), (data,)):
                assert fingerprint(model.fit(*source, eval_set=[(convert(V), y)])) == expected
                assert model.evals_result_ == curves
        assert_same_bits(model.predict(convert(V)), predictions)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_constraints_hold(encoding):
    X, y = coded_table()
    model = coded(categorical_encoding=encoding, monotone_constraints={1: 1}, **LEARNS)
    model.set_params(interaction_constraints=[[0, 1], [2, 3]]).fit(
        X, y + np.sin(5 * np.nan_to_num(X[:, 1]))
    )
    assert all(own in (0, 2, 3, (2, 3)) for own in model.categorical_encodings_)

    first, second = X[:200], X[200:400]
    crossed = np.c_[first[:, :2], second[:, 2:]], np.c_[second[:, :2], first[:, 2:]]
    sums = [sum(map(model.predict, pair)) for pair in ((first, second), crossed)]
    np.testing.assert_allclose(*sums, atol=1e-9)

    grid = np.repeat(X[:40], 30, axis=0)
    grid[:, 1] = np.tile(np.linspace(-3, 3, 30), 40)
    assert np.diff(model.predict(grid).reshape(40, 30)).min() >= 0


def test_importances_are_for_the_users_columns():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(0, 12, (3000, 3)), columns=["a", "idle", "b"]).astype(str)
    y = effects(X.a.astype(int) * 12 + X.b.astype(int))
    model = estimator(n_estimators=5).fit(X, y)
    assert model.categorical_encodings_["a", "b"] == "ordered"
    np.testing.assert_allclose(model.feature_importances_, [0.5, 0, 0.5], atol=0.05)
    splits = sum(np.count_nonzero(~is_leaf(own)) for own in trees_of(model))
    assert model.booster_.feature_importances("split").sum() == splits


SHAPES = {
    "plain": {},
    "symmetric": {"grow_policy": "symmetric"},
    "ordered": {"boosting_type": "ordered"},
    "forest": {"boosting_type": "rf", "subsample": 0.7, "learning_rate": "auto", "num_leaves": 40},
    "goss": GOSS | {"top_rate": 0.4, "other_rate": 0.4},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_statistics_serve_every_kind_of_training(shape):
    (X, y), (V, v) = coded_table(rows=3000), coded_table(seed=1)
    model = coded(categorical_encoding="ordered", eval_metric="rmse", **LEARNS | SHAPES[shape])
    found = loss_of(model.fit(X, y, eval_set=[(V, v)]), V, v)
    assert found < 0.65 * v.std()
    assert model.evals_result_["valid_0"]["rmse"][-1] == pytest.approx(found, rel=1e-12)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("column", [np.arange(200.0), np.full(200, np.nan), np.zeros(200)])
def test_a_lone_column_that_says_nothing_gives_the_mean(column, encoding):
    y = np.random.default_rng(0).normal(size=200)
    model = estimator(categorical_features=[0], categorical_encoding=encoding)
    found = model.fit(column[:, None], y).predict([[0.0], [np.nan], [999.0]])
    np.testing.assert_allclose(found, y.mean(), atol=0.05)


# Continuing


@pytest.mark.parametrize("from_dataset", [False, True])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"categorical_encoding": "ordered", "subsample": 0.7, "colsample_bynode": 0.6},
        {"validation_fraction": 0.2},
        SHAPES["symmetric"],
        SHAPES["forest"],
    ],
)
def test_continuing_on_the_same_rows_gives_the_uninterrupted_model(params, from_dataset):
    X, y = coded_table("softmax", 500)
    source = (X, y)
    if from_dataset:
        source = (Dataset(X, y, categorical_features=CATEGORIES, device="cpu"),)
    model = coded("softmax", n_estimators=1, **params).fit(*source)
    for _ in range(2):
        model.fit(*source, init_model=model.booster_)
    assert model.booster_.encoding.statistics
    assert fingerprint(model) == fingerprint(coded("softmax", **params).fit(X, y))


@pytest.mark.parametrize("params", [{"random_state": 5}, {"categorical_encoding": "subset"}])
def test_a_dataset_continues_as_its_table_does(params):
    X, y = coded_table()
    start, data = coded().fit(X, y), Dataset(X, y, categorical_features=CATEGORIES, device="cpu")
    expected = coded(**params).fit(X, y, init_model=start, eval_set=[(X, y)])
    model = coded(**params).fit(data, init_model=start, eval_set=[data])
    assert fingerprint(model) == fingerprint(expected)
    np.testing.assert_equal(model.evals_result_, expected.evals_result_)


@pytest.mark.parametrize("rows", [slice(3000, None), slice(1000, 4000), slice(2999, None, -1)])
@pytest.mark.parametrize("loss", ["squared_error", "logistic"])
def test_continuing_on_other_or_overlapping_rows_does_not_leak(loss, rows, tmp_path):
    (X, y), test = coded_table(loss, 6000), coded_table(loss, 4000, seed=1)
    model = coded(loss, n_estimators=10, learning_rate=0.2)
    start = model.fit(X[:3000], y[:3000]).booster_
    uninterrupted = loss_of(model.fit(X[:3000], y[:3000], init_model=start), *test)
    model.fit(X[rows], y[rows], init_model=start).save(tmp_path / "model")
    assert loss_of(gpuboost.load(tmp_path / "model"), *test) < 1.03 * uninterrupted
    assert_same_bits(model.booster_.first_rounds(10).predict(test[0]), start.predict(test[0]))
