"""The estimators behave as scikit-learn's own do."""

import numpy as np
import pytest
from joblib.externals.loky import get_reusable_executor
from sklearn import config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import balanced_accuracy_score, log_loss
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    TunedThresholdClassifierCV,
    cross_val_score,
    cross_validate,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuboost import Dataset, GPUBoostClassifier, GPUBoostRegressor
from tests.cases import estimator, table

EXPECTED_FAILURES = {
    f"check_sample_weight_equivalence_on_{kind}_data": (
        "a weight is not a repeated row: min_child_samples counts rows, and weights are divided "
        "by their median"
    )
    for kind in ("dense", "sparse")
}
QUICK = {"n_estimators": 10, "learning_rate": 0.3, "min_child_samples": 2, "num_leaves": 8}


def expected_failures(model):
    if model.objective != "squared_error":
        return EXPECTED_FAILURES
    reason = "it sets alpha on any regressor, which is refused where it would have no effect"
    return EXPECTED_FAILURES | {"check_regressors_train": reason}


@parametrize_with_checks(
    [
        GPUBoostRegressor(**QUICK),
        GPUBoostRegressor(**QUICK, objective="huber"),
        GPUBoostClassifier(**QUICK),
    ],
    expected_failed_checks=expected_failures,
)
def test_check_estimator(estimator, check):
    check(estimator)


# With a search in each of their fits, all the checks would take minutes.
CHECKS_OF_THE_DEFAULTS = (
    "check_parameters_default_constructible",
    "check_estimators_overwrite_params",
    "check_fit_idempotent",
    "check_estimators_pickle",
    "check_estimator_sparse_tag",
    "check_sample_weights_list",
    "check_all_zero_sample_weights_error",
    "check_fit2d_1sample",
    "check_fit2d_1feature",
)


@pytest.mark.parametrize("name", CHECKS_OF_THE_DEFAULTS)
@pytest.mark.parametrize("kind", [GPUBoostRegressor, GPUBoostClassifier])
def test_check_estimator_without_parameters(kind, name):
    getattr(estimator_checks, name)(kind.__name__, kind())


@pytest.mark.parametrize(
    ("kind", "load", "least_score"),
    [
        (GPUBoostClassifier, load_breast_cancer, 0.94),
        (GPUBoostClassifier, load_wine, 0.88),
        (GPUBoostRegressor, load_diabetes, 0.35),
    ],
)
def test_the_defaults_learn_real_data(kind, load, least_score):
    assert cross_val_score(kind(), *load(return_X_y=True), cv=3).mean() > least_score


def test_a_grid_search_over_a_pipeline(device):
    pipeline = make_pipeline(StandardScaler(), estimator(device=device, learning_rate=0.5))
    search = GridSearchCV(pipeline, {"gpuboostregressor__num_leaves": [2, 12]}, cv=2)
    assert search.fit(*table()).best_params_ == {"gpuboostregressor__num_leaves": 12}


def test_a_grid_search_in_processes_equals_one_in_this_process():
    model = estimator("logistic", device="auto", early_stopping_rounds=1)
    search = GridSearchCV(model, {"num_leaves": [2, 12]}, cv=2, scoring="neg_log_loss")
    expected = search.fit(*table("logistic")).cv_results_["mean_test_score"]
    try:
        search.set_params(n_jobs=2).fit(*table("logistic"))
    finally:
        get_reusable_executor().shutdown()
    assert search.cv_results_["mean_test_score"].tolist() == expected.tolist()
    assert search.best_params_ == {"num_leaves": 12}


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_calibration_mends_a_timid_model(device, loss):
    data, (X, y), model = table(loss), table(loss, seed=1), estimator(loss, device=device)
    calibrated = CalibratedClassifierCV(model, cv=2).fit(*data)
    timid = log_loss(y, model.fit(*data).predict_proba(X))
    assert log_loss(y, calibrated.predict_proba(X)) < 0.9 * timid


def test_a_tuned_threshold_finds_a_rare_class(device):
    X, y = table()
    y, model = np.where(y > 1.5, "rare", "usual"), estimator("logistic", device=device)
    tuned = TunedThresholdClassifierCV(model, cv=2).fit(X, y)
    assert balanced_accuracy_score(y, model.fit(X, y).predict(X)) < 0.6
    assert balanced_accuracy_score(y, tuned.predict(X)) > 0.8


def test_selection_finds_the_columns_that_matter(device):
    selector = SelectFromModel(estimator(device=device, num_leaves=16), threshold=0.03)
    assert selector.fit(*table(features=9)).get_support(indices=True).tolist() == [0, 4, 8]


def test_weights_and_offsets_are_routed_through_a_pipeline(device):
    X, y = table()
    extras = {"sample_weight": np.arange(600) % 3, "init_score": X[:, 0]}
    with config_context(enable_metadata_routing=True):
        model = estimator(device=device).set_fit_request(sample_weight=True, init_score=True)
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        pipeline = make_pipeline(scaler, model.set_predict_request(init_score=True))
        found = pipeline.fit(X, y, **extras).predict(X, init_score=X[:, 0])
    expected = estimator().fit(scaler.transform(X), y, **extras)
    np.testing.assert_array_equal(found, expected.predict(scaler.transform(X), init_score=X[:, 0]))


def test_queries_are_routed_to_a_rankers_fit_and_score(device):
    (X, y), ids, folds = table("softmax"), np.arange(600) % 20, GroupKFold(2)
    with config_context(enable_metadata_routing=True):
        model = estimator("lambdarank", device=device)
        model.set_fit_request(qid=True).set_score_request(qid=True)
        found = cross_validate(model, X, y, cv=folds, params={"qid": ids, "groups": ids})
    for score, (rows, held) in zip(found["test_score"], folds.split(X, y, ids), strict=True):
        expected = estimator("lambdarank").fit(X[rows], y[rows], qid=ids[rows])
        assert score == expected.score(X[held], y[held], qid=ids[held])


def test_an_optuna_study_prunes_the_slow_trials(device):
    optuna = pytest.importorskip("optuna")
    data = Dataset(*table(), device=device)

    def objective(trial):
        def prune(state):
            trial.report(state.results["validation"]["squared_error"], state.round)
            if trial.should_prune():
                raise optuna.TrialPruned

        rate = trial.suggest_float("learning_rate", 0.001, 1)
        model = estimator(device=device, learning_rate=rate, validation_fraction=0.3)
        return model.fit(data, callbacks=[prune]).evals_result_["validation"]["squared_error"][-1]

    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(n_startup_trials=1))
    for rate in (0.1, 0.01, 0.5):
        study.enqueue_trial({"learning_rate": rate})
    study.optimize(objective, n_trials=3)
    assert [own.state.name for own in study.trials] == ["COMPLETE", "PRUNED", "COMPLETE"]
    assert list(study.trials[1].intermediate_values) == [1]
    assert study.best_params == {"learning_rate": 0.5}


def test_column_names_are_kept_and_checked():
    pandas = pytest.importorskip("pandas")
    X, y = table(features=3)
    frame = pandas.DataFrame(X, columns=["a", "b", "c"])
    model = estimator().fit(frame, pandas.Series(y))
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    np.testing.assert_array_equal(model.predict(frame), estimator().fit(X, y).predict(X))
    with pytest.raises(ValueError, match=r"lacks the column.* 'b'"):
        model.predict(frame.rename(columns={"b": "d"}))
