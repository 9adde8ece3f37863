"""The estimators behave as scikit-learn's own do."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuboost import GPUBoostClassifier, GPUBoostRegressor
from tests.cases import estimator, table

EXPECTED_FAILURES = {
    f"check_sample_weight_equivalence_on_{kind}_data": (
        "a weight is not a repeated row: min_child_samples counts rows, and weights are divided "
        "by their median"
    )
    for kind in ("dense", "sparse")
}
QUICK = {"n_estimators": 10, "learning_rate": 0.3, "min_child_samples": 2, "num_leaves": 8}


@parametrize_with_checks(
    [GPUBoostRegressor(**QUICK), GPUBoostClassifier(**QUICK)],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_check_estimator(estimator, check):
    check(estimator)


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


def test_column_names_are_kept_and_checked():
    pandas = pytest.importorskip("pandas")
    X, y = table(features=3)
    frame = pandas.DataFrame(X, columns=["a", "b", "c"])
    model = estimator().fit(frame, pandas.Series(y))
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    np.testing.assert_array_equal(model.predict(frame), estimator().fit(X, y).predict(X))
    with pytest.raises(ValueError, match=r"lacks the column.* 'b'"):
        model.predict(frame.rename(columns={"b": "d"}))
