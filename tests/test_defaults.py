"""`n_estimators="auto"`. Nothing here depends on the values that it picks, or on its passes."""

import numpy as np
import pytest

import gpuboost
from gpuboost import Dataset
from gpuboost.callbacks import Callback, Checkpoint, LearningRate
from tests.cases import estimator, fingerprint, pseudo_huber, table
from tests.statistics_support import AUTOMATIC, CATEGORIES, coded_table, loss_of
from tests.support import trees_of


def automatic(loss="squared_error", **params):
    """With large steps and small trees, which keep a search short."""
    quick = {"n_estimators": "auto", "learning_rate": 0.5, "num_leaves": 4, "tol": 0.01}
    return estimator(loss, **quick | params)


def untouched(loss="squared_error", **params):
    return type(estimator(loss))(device="cpu", **params)


class Watcher(Callback):
    def __init__(self):
        self.searched, self.final, self.ends = [], [], []

    def after_round(self, state):
        (self.searched if state.searching else self.final).append(state.round)

    def after_training(self, state):
        self.ends.append(state.booster().fingerprint())


def watched(model, *data, **extras):
    watcher = Watcher()
    model.fit(*data, callbacks=watcher, **extras)
    assert watcher.ends == [fingerprint(model)]
    return watcher


def root_counts(model):
    return {int(own["count"][0]) for own in trees_of(model)}


# Parameters


def test_an_explicit_parameter_wins():
    values = (0.37, 3, 41, 7.5, 0.93, 0.9, 0.95)
    names = "learning_rate num_leaves min_child_samples reg_lambda subsample colsample_bytree"
    given = dict(zip([*names.split(), "colsample_bynode"], values, strict=True))
    model = automatic(**given).fit(*table())
    assert given.items() <= model.chosen_params_.items()
    assert max(map(len, trees_of(model))) <= 5
    assert min(own["count"].min() for own in trees_of(model)) >= 41


def test_a_fit_leaves_the_parameters_as_they_were():
    model = untouched()
    before = model.get_params()
    assert {before[name] for name in ("n_estimators", *AUTOMATIC)} == {"auto"}
    assert model.fit(*table(rows=30), callbacks=lambda state: state.stop()).get_params() == before
    assert model.chosen_params_["n_estimators"] == model.best_iteration_


def test_an_integer_gives_those_rounds_on_every_row():
    model = untouched(n_estimators=7)
    watcher = watched(model, *table())
    assert (watcher.searched, watcher.final) == ([], [1, 2, 3, 4, 5, 6, 7])
    assert root_counts(model) == {600}
    assert model.evals_result_ == {}
    assert model.chosen_params_["colsample_bytree"] == model.chosen_params_["colsample_bynode"] == 1


@pytest.mark.parametrize(
    "params",
    [
        {"num_leaves": "auto", "learning_rate": "auto", "tol": 0.1},
        {"grow_policy": "symmetric", "num_leaves": "auto", "max_depth": 2},
        {"data_sample_strategy": "goss"},
        {"boosting_type": "ordered"},
        {"boosting_type": "rf", "learning_rate": "auto", "subsample": 0.5, "tol": 0},
        {"objective": pseudo_huber, "tol": 0},
        {"objective": pseudo_huber, "eval_metric": "rmse"},
    ],
)
def test_the_chosen_parameters_give_the_same_model(params):
    X, y = coded_table(rows=400)
    model = automatic(categorical_features=CATEGORIES, **params).fit(X, y)
    expected = fingerprint(model)
    assert (
        fingerprint(model.set_params(**model.chosen_params_, eval_metric=None, tol=0).fit(X, y))
        == expected
    )


@pytest.mark.parametrize("params", [{}, {"validation_fraction": 0.3}, {"early_stopping_rounds": 2}])
def test_every_row_counts_in_the_final_model(params):
    X, y = coded_table(rows=500)
    model = automatic(subsample=1.0, categorical_features=CATEGORIES, **params)
    watcher = watched(model, X, y)
    assert watcher.searched
    assert watcher.final == list(range(1, model.best_iteration_ + 1))
    assert root_counts(model) == {500}
    assert {own.values[0].sum() for own in model.booster_.encoding.statistics} == {500}


def test_signal_gets_more_rounds_than_noise():
    X, y = table()
    noise = np.random.default_rng(1).normal(size=len(y))
    model = automatic(learning_rate=0.3)
    assert model.fit(X, y).best_iteration_ > 3 * model.fit(X, noise).best_iteration_


def test_a_tiny_rate_does_not_slow_the_search():
    X, y = table(rows=100)
    model = automatic(learning_rate=1e-4, tol=0)
    states = []

    def stop_after_the_search(state):
        states.append((state.searching, state.learning_rate, state.last_round))
        if not state.searching or len(states) == 3000:
            state.stop()

    model.fit(X, y, callbacks=stop_after_the_search)
    searching, rate, last_round = states[-1]
    assert (searching, rate) == (False, 1e-4)
    assert 3000 < last_round <= 20_000


def test_a_schedule_leaves_a_tiny_rate_on_record():
    model = automatic(learning_rate=1e-4)
    model.fit(*table(rows=100), callbacks=LearningRate(lambda _: 0.5))
    assert model.chosen_params_["learning_rate"] == 1e-4
    assert model.best_iteration_ < 100


# Awkward tables


@pytest.mark.parametrize("rows", [1, 2, 3, 5, 20])
@pytest.mark.parametrize("loss", ["squared_error", "logistic", "lambdarank"])
def test_tiny_tables(loss, rows):
    rows = max(rows, 2) if loss == "logistic" else rows
    X, y = np.arange(2.0 * rows).reshape(rows, 2), 2 * np.arange(rows) // rows
    extras = {"qid": np.arange(rows) % 3} if loss == "lambdarank" else {}
    model = untouched(loss, categorical_features=[1], tol=0.1)
    assert np.isfinite(model.fit(X, y, **extras).booster_.predict(X)).all()


@pytest.mark.parametrize("classes", [2, 3])
def test_a_class_with_one_row(classes):
    X, y = table("logistic", 100)
    y = y * (classes - 2)
    y[17] = classes - 1
    probabilities = automatic("softmax").fit(X, y).predict_proba(X)
    assert probabilities.shape == (100, classes)
    assert (probabilities > 0).all()


def test_heavy_imbalance():
    X, y = table(rows=8000)
    y = y > np.quantile(y, 0.995)
    model = automatic("logistic", learning_rate=0.2, tol=1e-4).fit(X[:4000], y[:4000])
    prior = estimator("logistic", min_split_gain=1e9).fit(X[:4000], y[:4000])
    assert loss_of(model, X[4000:], y[4000:]) < 0.9 * loss_of(prior, X[4000:], y[4000:])


@pytest.mark.parametrize("events", [1, 2, 10])
@pytest.mark.parametrize("objective", ["poisson", "tweedie"])
def test_counts_that_are_mostly_zero(objective, events):
    X, y = table(rows=300)
    y = (y >= np.sort(y)[-events]) * 2.0
    found = automatic(objective=objective).fit(X, y).predict(X)
    assert 0.1 * y.mean() < found.mean() < 3 * y.mean()


@pytest.mark.parametrize("objective", ["poisson", "tweedie"])
def test_tiny_rates(objective):
    X = np.random.default_rng(0).normal(size=(200, 2))
    y = 1e-12 * np.exp(X[:, 0])
    model = automatic(objective=objective, tol=1.0).fit(X, y)
    assert np.std(np.log(model.predict(X))) > 0.1


@pytest.mark.parametrize(
    ("objective", "outliers"), [("absolute_error", 30), ("huber", 30), ("quantile", 4)]
)
def test_robust_losses_ignore_outliers(objective, outliers):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3))
    y = np.where(np.arange(400) < outliers, 1e9, 2 * X[:, 0] + rng.normal(size=400) / 2)
    model = untouched(objective=objective, learning_rate=0.3, early_stopping_rounds=5).fit(X, y)
    assert np.std(model.predict(X) - 2 * X[:, 0]) < 1


@pytest.mark.parametrize("value", [0.0, 0.1])
def test_a_constant_target(value):
    X, _ = coded_table(rows=100)
    model = untouched(categorical_features=CATEGORIES).fit(X, np.full(100, value))
    np.testing.assert_allclose(model.predict(X), value)


@pytest.mark.parametrize("queries", [1, 2, 30])
def test_rankings(queries):
    X, y = table("softmax", 300)
    qid = np.arange(300) % queries
    assert automatic("lambdarank").fit(X, y, qid=qid).score(X, y, qid=qid) > 0.8


def test_ordered_boosting_keeps_two_queries_to_train_on():
    X, y = table("softmax", 60)
    qid = np.arange(60) % 2
    model = automatic("lambdarank", boosting_type="ordered").fit(X, y, qid=qid)
    assert model.score(X, y, qid=qid) > 0.8


@pytest.mark.parametrize(
    "objective",
    ["squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"],
)
def test_every_regression_loss(objective):
    X, y = coded_table(rows=300)
    y = np.exp(y / 3)
    model = automatic(objective=objective, categorical_features=CATEGORIES, early_stopping_rounds=3)
    assert np.corrcoef(model.fit(X, y).predict(X), y)[0, 1] > 0.4


@pytest.mark.parametrize(
    ("loss", "objective"),
    [("logistic", "log_loss"), ("logistic", "exponential"), ("softmax", "log_loss")],
)
def test_every_classification_loss(loss, objective):
    X, y = coded_table(loss, 300)
    model = automatic(loss, objective=objective, categorical_features=CATEGORIES)
    assert model.set_params(early_stopping_rounds=3).fit(X, y).score(X, y) > 0.55


# Evaluation


@pytest.mark.parametrize("patience", [None, 2])
def test_an_eval_set_decides_the_rounds(patience):
    model = automatic(subsample=1.0, tol=0, eval_metric="rmse", early_stopping_rounds=patience)
    watched(model, *table(), eval_set=[table(), table(seed=1)])
    curve = model.evals_result_["valid_1"]["rmse"]
    assert model.best_iteration_ == np.argmin(curve) + 1
    assert patience in (None, len(curve) - model.best_iteration_)
    assert root_counts(model) == {600}


@pytest.mark.parametrize("as_dataset", [False, True])
def test_the_training_set_as_eval_set_is_only_watched(as_dataset):
    X, y = coded_table(rows=300)
    model = automatic(categorical_features=CATEGORIES, eval_metric="rmse")
    expected, data = (
        fingerprint(model.fit(X, y)),
        Dataset(X, y, categorical_features=CATEGORIES, device="cpu"),
    )
    source, eval_set = ((data,), [data]) if as_dataset else ((X, y), [(X.copy(), y.copy())])
    assert fingerprint(model.fit(*source, eval_set=eval_set)) == expected
    assert len(model.evals_result_["valid_0"]["rmse"]) == model.best_iteration_


def test_cv_stops_by_itself():
    result = gpuboost.cv(automatic(tol=0), Dataset(*table(rows=300), device="cpu"), 3)
    (curve,) = result.curves.values()
    assert result.best_iteration == np.argmin(curve) + 1 < len(curve)
    assert {own.round_count for own in result.boosters} == {result.best_iteration}


# Callbacks


@pytest.mark.parametrize("searching", [True, False])
@pytest.mark.parametrize("interrupts", [False, True])
def test_a_fit_that_is_cut_short_has_a_model(searching, interrupts):
    (X, y), states = table(rows=300), []

    def cut(state):
        states.append((state.searching, state.round))
        if states[-1] == (searching, 2):
            if interrupts:
                raise KeyboardInterrupt
            state.stop()

    model = automatic()
    if interrupts:
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, y, callbacks=cut)
    else:
        model.fit(X, y, callbacks=cut)
    assert states.index((searching, 2)) == len(states) - 1
    assert model.best_iteration_ == 2
    assert model.score(X, y) > 0


def test_the_last_checkpoint_is_the_final_model(tmp_path):
    model = automatic().fit(*table(rows=200), callbacks=Checkpoint(tmp_path / "model", 7))
    assert gpuboost.load(tmp_path / "model").fingerprint() == fingerprint(model)


def test_a_schedule_holds_in_the_search_and_after_it():
    X, y = table(rows=200)
    model = automatic(early_stopping_rounds=3)
    expected = fingerprint(model.fit(X, y))
    model.set_params(learning_rate=0.9).fit(X, y, callbacks=LearningRate(lambda _: 0.5))
    assert fingerprint(model) == expected


@pytest.mark.parametrize("as_dataset", [False, True])
def test_a_search_adds_rounds_to_an_earlier_model(as_dataset):
    (X, y), test = coded_table(rows=600), coded_table(seed=1)
    start = estimator(categorical_features=CATEGORIES).fit(X, y)
    source = (
        (Dataset(X, y, categorical_features=CATEGORIES, device="cpu"),) if as_dataset else (X, y)
    )
    model = automatic(learning_rate=0.3).fit(*source, init_model=start)
    assert model.best_iteration_ == 3 + model.chosen_params_["n_estimators"] > 3
    assert loss_of(model, *test) < loss_of(start, *test)
    again = estimator(**model.chosen_params_).fit(*source, init_model=start)
    assert fingerprint(again) == fingerprint(model)
