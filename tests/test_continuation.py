"""Training in two parts gives the model of one run, bit for bit."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from gpuboost import Checkpoint, Dataset, LearningRate, load, train
from tests.cases import GOSS, assert_same_bits, estimator, fingerprint, pseudo_huber, table

ROWS = np.arange(400)
FOREST = {"boosting_type": "rf", "subsample": 0.6}
MIXES = {
    "goss": ("logistic", GOSS | {"learning_rate": 0.3}),
    "samples": ("softmax", {"subsample": 0.7, "colsample_bytree": 0.7, "colsample_bynode": 0.6}),
    "class weights": ("logistic", {"objective": "exponential", "class_weight": {1: 4}}),
    "quantile": ("squared_error", {"objective": "quantile", "subsample": 0.8}),
    "huber": ("squared_error", {"objective": "huber", "monotone_constraints": {0: 1}}),
    "poisson": ("squared_error", {"objective": "poisson"}),
    "custom": ("squared_error", {"objective": pseudo_huber}),
    "forest": ("squared_error", FOREST | {"objective": "absolute_error"}),
    "forest of classes": ("softmax", FOREST),
    "ranking": ("lambdarank", {"subsample": 0.8}),
    "hold-out": ("softmax", {"validation_fraction": 0.3, "random_state": 5}),
}


def problem(mix):
    """With missing values, a categorical column, weights of 0 and, where they apply, offsets."""
    loss, params = MIXES[mix]
    X, y = table("softmax" if loss == "lambdarank" else loss, rows=len(ROWS))
    X[::9, 0], X[:, 1] = np.nan, (y.argsort().argsort() // 50 * 3 + ROWS % 2) % 8
    extras = {"sample_weight": ROWS % 4}
    if loss != "softmax":
        extras["init_score"] = np.sin(ROWS) / 3
    if loss == "lambdarank":
        extras["qid"] = ROWS % 13
    y = np.abs(y) if mix == "poisson" else y
    return loss, params | {"categorical_features": [1], "min_child_samples": 5}, X, y, extras


@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize("source", ["array", "sparse", "dataset"])
def test_a_checkpoint_of_the_cpu_continues_on_any_device(device, source, mix, tmp_path):
    loss, params, X, y, extras = problem(mix)
    sets = {f"eval_{name}": [own] for name, own in extras.items()} | {"eval_set": [(X[::-1], y)]}
    path = tmp_path / "checkpoint"
    whole = estimator(loss, **params, n_estimators=5).fit(X, y, **extras, **sets)
    first = estimator(loss, **params, n_estimators=2)
    first.fit(X, y, **extras, **sets, callbacks=[Checkpoint(path)])

    rest = estimator(loss, **params, device=device)
    if source == "dataset":
        data = Dataset(X, y, **extras, categorical_features=[1], device=device)
        rest.fit(data, **sets, init_model=path)
    else:
        X = scipy.sparse.csr_array(X) if source == "sparse" else X
        rest.fit(X, y, **extras, **sets, init_model=path)
    assert fingerprint(rest) == fingerprint(whole)
    assert rest.evals_result_ == whole.evals_result_


def test_a_search_adds_no_round_to_a_model_that_is_past_its_best():
    X, y = table(rows=300)
    params = {"learning_rate": 1.0, "validation_fraction": 0.3}
    first = estimator(n_estimators=60, **params).fit(X, y)
    model = estimator(n_estimators="auto", early_stopping_rounds=1, **params)
    model.fit(X, y, init_model=first)
    assert (model.chosen_params_["n_estimators"], fingerprint(model)) == (0, fingerprint(first))


def test_any_form_of_a_model_continues_and_stays_as_it_was(device, tmp_path):
    X, y = table()
    first, expected = estimator(device=device).fit(X, y), estimator(n_estimators=6).fit(X, y)
    first.save(tmp_path / "model")
    before, data = fingerprint(first), Dataset(X, y, device=device)
    for start in (
        first,
        first.booster_,
        str(tmp_path / "model"),
        expected.booster_.first_rounds(3),
    ):
        assert fingerprint(estimator().fit(X, y, init_model=start)) == fingerprint(expected)
        booster = train({"n_estimators": 3, "num_leaves": 8}, data, init_model=start)
        assert booster.fingerprint() == fingerprint(expected)
    assert fingerprint(first) == before
    assert fingerprint(first.fit(X, y, init_model=first)) == fingerprint(expected)


def test_a_schedule_goes_on_where_it_was(device):
    data, schedule = table(), [LearningRate(lambda number: 1 / (1 + number))]
    first = estimator(device=device).fit(*data, callbacks=schedule)
    rest = estimator(device=device).fit(*data, callbacks=schedule, init_model=first)
    whole = estimator(n_estimators=6).fit(*data, callbacks=schedule)
    assert fingerprint(rest) == fingerprint(whole)


def test_early_stopping_counts_across_the_break(device, tmp_path):
    params = {"n_estimators": 40, "learning_rate": 0.8, "early_stopping_rounds": 3}
    params |= {"min_child_samples": 2, "validation_fraction": 0.3}
    data = table("logistic", rows=300)
    whole = estimator("logistic", **params)
    whole.fit(*data, callbacks=lambda state: state.booster().save(tmp_path / str(state.round)))
    best = whole.best_iteration_
    for number in (best - 1, best, best + 2):
        assert load(tmp_path / str(number)).round_count == number
        rest = estimator("logistic", **params, device=device)
        rest.fit(*data, init_model=tmp_path / str(number))
        assert fingerprint(rest) == fingerprint(whole)
        assert rest.evals_result_ == whole.evals_result_


def test_new_rows_correct_what_the_model_predicts_for_them(device):
    first = estimator().fit(*table(), eval_set=[table(seed=3)])
    (X, y), held = table(seed=1), table(seed=2)
    rest = estimator(device=device).fit(X, y + 5, eval_set=[held], init_model=first)
    assert rest.booster_.first_rounds(3).fingerprint() == fingerprint(first)
    corrects = estimator(objective=lambda y, scores: (scores - y, np.ones(len(y))))
    corrects.fit(X, y + 5, init_score=first.predict(X))
    np.testing.assert_allclose(
        rest.predict(X), corrects.predict(X, init_score=first.predict(X)), atol=1e-9
    )
    errors = [np.mean((own - held[1]) ** 2) for own in rest.staged_predict(held[0])]
    curve = rest.evals_result_["valid_0"]["squared_error"]
    np.testing.assert_allclose(curve, [np.nan, np.nan, *errors[2:]])


def test_a_new_frame_keeps_the_models_columns_levels_and_classes(device):
    def frame(cities, seed):
        X, y = table("softmax", seed=seed, features=2)
        own = pd.DataFrame(X, columns=["a", "b"]).assign(city=np.array(list(cities))[y])
        return own, np.array(["low", "mid", "top"])[y]

    first = estimator("softmax").fit(*frame("pqr", 0))
    X, y = frame("pnq", 1)
    X, y = X.loc[y != "low", ["city", "b", "a"]], y[y != "low"]
    rest = estimator("softmax", device=device, learning_rate=0.5)
    rest.fit(X, y, eval_set=[(X, y)], init_model=first)
    assert rest.feature_names_in_.tolist() == ["a", "b", "city"]
    assert rest.classes_.tolist() == ["low", "mid", "top"]
    assert_same_bits(list(rest.staged_predict_proba(X))[2], first.predict_proba(X))
    assert first.score(X, y) < 0.6 < 0.95 < rest.score(X, y)
    chances = rest.predict_proba(X)[np.arange(len(y)), np.searchsorted(rest.classes_, y)]
    assert rest.evals_result_["valid_0"]["log_loss"][-1] == pytest.approx(-np.log(chances).mean())


X, Y = table("logistic", rows=200)


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (estimator(), (X, Y), "logit link, but .* identity link"),
        (estimator("logistic", objective="exponential"), (X, Y), "logit link, but"),
        (estimator("logistic", **FOREST), (X, Y), "another boosting_type"),
        (estimator("logistic"), (X[:, :4], Y), "4 features, but init_model is expecting 5"),
        (estimator("logistic"), (X, Y + 1), "label 2"),
        (estimator("logistic", categorical_features=[0]), (X.round(), Y), "numeric in init_model"),
        (estimator("logistic"), [Dataset(X + 1, Y, device="cpu")], "no edge. Pass X and y"),
        (estimator("logistic"), [Dataset(X[:, :4], Y, device="cpu")], "other columns"),
    ],
)
def test_a_model_that_does_not_fit_the_new_fit_is_refused(model, data, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*data, init_model=estimator("logistic").fit(X, Y))


@pytest.mark.parametrize(
    ("start", "error", "message"),
    [
        (estimator(), ValueError, "not fitted"),
        (3, TypeError, "init_model must be"),
        ("no such file", FileNotFoundError, "no such file"),
        (__file__, ValueError, "Cannot load"),
    ],
    ids=["unfitted", "number", "absent", "foreign"],
)
def test_what_is_no_model_is_refused(start, error, message):
    with pytest.raises(error, match=message):
        estimator().fit(X, Y, init_model=start)


@pytest.mark.parametrize("had", ["with", "without"])
def test_offsets_cannot_come_or_go(had):
    X, y = table()
    before, after = (y / 2, None) if had == "with" else (None, y / 2)
    first = estimator().fit(X, y, init_score=before)
    with pytest.raises(ValueError, match=f"trained {had} an init_score"):
        estimator().fit(X, y, init_score=after, init_model=first)
