"""Each parameter does what it says, and refuses values out of its range.

The rules of a split, constraints, sampling, losses and stopping have files of their own.
"""

import re
import threading

import numpy as np
import pytest

from gpuboost import GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor
from tests.cases import GOSS, LOSSES, assert_same_bits, estimator, fingerprint, table
from tests.references import depth_of
from tests.support import BIN_SAMPLE_ROWS, is_leaf, trees_of

STOPPING = {"n_estimators": 30, "learning_rate": 0.9, "early_stopping_rounds": 2}
# Another value, and the mix in which it applies.
OTHER_VALUES = {
    "n_estimators": (4, {}),
    "learning_rate": (0.7, {}),
    "boosting_type": ("rf", {"subsample": 0.5}),
    "grow_policy": ("depthwise", {"num_leaves": 12}),
    "num_leaves": (9, {}),
    "max_depth": (2, {}),
    "min_child_samples": (60, {}),
    "min_child_weight": (60.0, {}),
    "min_split_gain": (40.0, {}),
    "reg_alpha": (1.0, {}),
    "reg_lambda": (1.0, {}),
    "max_delta_step": (0.3, {}),
    "monotone_constraints": ({0: -1}, {}),
    "interaction_constraints": ([[0, 1]], {}),
    "data_sample_strategy": ("bagging", GOSS),
    "subsample": (0.9, {}),
    "top_rate": (0.3, GOSS),
    "other_rate": (0.2, GOSS),
    "colsample_bytree": (0.5, {}),
    "colsample_bynode": (0.5, {}),
    "categorical_encoding": ("ordered", {"categorical_features": [0]}),
    "early_stopping_rounds": (None, STOPPING | {"validation_fraction": 0.1}),
    "validation_fraction": (0.3, STOPPING),
    "tol": (5.0, STOPPING),
    "eval_metric": (lambda y, predictions: predictions.std(), STOPPING),
    "max_bin": (16, {}),
    "random_state": (1, GOSS),
    "objective": ("huber", {}),
    "alpha": (0.5, {"objective": "huber"}),
    "tweedie_variance_power": (1.2, {"objective": "tweedie"}),
    "class_weight": ({0: 2}, {}),
}
WITHOUT_EFFECT_ON_THE_MODEL = {"device", "n_jobs", "verbose", "enable_bundle", "importance_type"}
TESTED_ELSEWHERE = {"categorical_features"}
BAD_VALUES = {
    "n_estimators": [0, np.timedelta64(3), -1, 2.5, True, "10", "Auto", None],
    "learning_rate": [0, -0.1, np.nan, np.inf, "fast"],
    "num_leaves": [1, 131073, 8.0, None],
    "max_depth": [-2, 1.5],
    "min_child_samples": [-1, 0.5],
    "min_child_weight": [-1e-9, np.nan],
    "min_split_gain": [-1, np.inf],
    "reg_alpha": [-1, "1"],
    "reg_lambda": [-1, None],
    "max_delta_step": [-1, "none"],
    "data_sample_strategy": ["GOSS", None],
    "top_rate": [0, 1.1],
    "other_rate": [0, 1.1],
    "max_bin": [1, 256],
    "categorical_features": ["a", 0, {"a": 1}],
    "categorical_encoding": ["Ordered", "onehot", None],
    "enable_bundle": [1, "yes", None],
    "device": ["gpu", "cuda:", "cuda:-1", 0],
    "n_jobs": [0, 1.5],
    "random_state": [-1, 2**64, 0.5],
    "verbose": ["yes"],
    "objective": ["unheard_of", "log_loss", None],
    "boosting_type": ["dart", None],
    "grow_policy": ["lossguide", 1],
    "monotone_constraints": ["10000", 1],
    "interaction_constraints": ["[[0, 1]]", 1, {0: [1]}],
    "subsample": [0, 1.1, np.nan],
    "colsample_bytree": [0, 1.1, "sqrt"],
    "colsample_bynode": [0, 2, None],
    "early_stopping_rounds": [0, 1.5, True],
    "validation_fraction": [0, 1, 100],
    "tol": [-1, np.nan],
    "eval_metric": [3, {"rmse": 1}],
    "importance_type": ["weight", None],
    "alpha": [0, -1, np.inf],
    "tweedie_variance_power": [0.9, 2.1],
    "class_weight": ["auto", [1, 2], 2],
}


def fitted(loss="squared_error", **params):
    return estimator(loss, **params).fit(*table(loss))


def fitted_with(name, params):
    """A model of a kind that has the parameter, on targets that suit every loss."""
    loss = "logistic" if name == "class_weight" else "squared_error"
    X, y = table(loss)
    if name == "categorical_encoding":
        X[:, 0] = X[:, 0].round()
    return estimator(loss, **params).fit(X, y - y.min())


def test_the_tables_above_name_every_parameter():
    kinds = GPUBoostRegressor, GPUBoostClassifier, GPUBoostRanker
    names = {name for kind in kinds for name in kind().get_params()}
    assert names == set(OTHER_VALUES) | WITHOUT_EFFECT_ON_THE_MODEL | TESTED_ELSEWHERE
    assert names == set(BAD_VALUES)


@pytest.mark.parametrize("name", OTHER_VALUES)
def test_each_parameter_changes_the_model(name):
    value, mix = OTHER_VALUES[name]
    changed = fitted_with(name, mix | {name: value})
    assert fingerprint(changed) != fingerprint(fitted_with(name, mix))


LIGHTGBMS_VALUES = {
    "grow_policy": "leafwise",
    "learning_rate": 0.1,
    "num_leaves": 31,
    "min_child_samples": 20,
    "reg_lambda": 0.0,
    "subsample": 1.0,
    "colsample_bytree": 1.0,
    "colsample_bynode": 1.0,
}


def test_beside_an_integer_n_estimators_auto_is_lightgbms_value():
    model = fitted(**dict.fromkeys(LIGHTGBMS_VALUES, "auto"))
    assert model.chosen_params_ == {"n_estimators": 3} | LIGHTGBMS_VALUES
    assert fingerprint(model) == fingerprint(fitted(**LIGHTGBMS_VALUES))


@pytest.mark.parametrize("name", LIGHTGBMS_VALUES)
def test_a_given_value_wins_in_a_search(name):
    given = {"learning_rate": 0.9, "num_leaves": 3, name: OTHER_VALUES[name][0]}
    model = fitted(n_estimators="auto", early_stopping_rounds=1, validation_fraction=0.3, **given)
    assert model.chosen_params_.items() >= given.items()


@pytest.mark.parametrize(
    ("name", "value"), [(name, value) for name, values in BAD_VALUES.items() for value in values]
)
def test_a_bad_value_is_refused_by_name(name, value):
    with pytest.raises(ValueError, match=f"^{name} must"):
        fitted_with(name, {name: value})


FOREST = {"boosting_type": "rf", "colsample_bynode": 0.5}


@pytest.mark.parametrize(
    ("mix", "message"),
    [
        ({"top_rate": 0.3}, "top_rate .* only with data_sample_strategy='goss'"),
        ({"other_rate": 0.3}, "other_rate .* only with data_sample_strategy='goss'"),
        (GOSS | {"subsample": 0.5}, "subsample .* only with data_sample_strategy='bagging'"),
        (GOSS | {"top_rate": 0.6, "other_rate": 0.5}, r"top_rate \+ other_rate must be at most 1"),
        (FOREST | {"learning_rate": 0.5}, "learning_rate .* only with boosting_type='gbdt'"),
        (FOREST | {"data_sample_strategy": "goss"}, "data_sample_strategy .* only with"),
        ({"boosting_type": "rf"}, "every tree would be the same"),
        ({"tol": 0.1}, "tol .* only with early_stopping_rounds"),
        ({"eval_metric": "mae"}, "eval_metric needs rows"),
        ({"alpha": 0.5, "objective": "absolute_error"}, "alpha .* only with the huber"),
        ({"alpha": 1, "objective": "quantile"}, "alpha must be below 1"),
        ({"alpha": 2, "objective": "huber", "eval_metric": "quantile"}, "alpha must be below 1"),
        ({"tweedie_variance_power": 1.2, "objective": "poisson"}, "only with the tweedie loss"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(mix, message):
    with pytest.raises(ValueError, match=message):
        fitted(**mix)


@pytest.mark.parametrize(
    ("kind", "field"), [("gain", "gain"), ("cover", "weight"), ("split", None)]
)
def test_importance_type_chooses_what_is_summed(kind, field):
    model = fitted("logistic", importance_type=kind)
    nodes = np.concatenate(trees_of(model))
    splits = nodes[~is_leaf(nodes)]
    sums = np.bincount(splits["feature"], field and splits[field], 5)
    assert model.feature_importances_ == pytest.approx(sums / sums.sum())


def test_numpy_scalars_are_numbers_too(device):
    plain = {"num_leaves": 255, "max_bin": 255, "max_depth": 9, "reg_lambda": 0.5}
    narrow = {name: np.min_scalar_type(value).type(value) for name, value in plain.items()}
    assert fingerprint(fitted(device=device, **narrow)) == fingerprint(fitted(**plain))


@pytest.mark.parametrize(("loss", "outputs"), list(zip(LOSSES, [1, 1, 3], strict=True)))
def test_n_estimators_counts_rounds(loss, outputs):
    assert len(trees_of(fitted(loss, n_estimators=5))) == 5 * outputs


def test_learning_rate_multiplies_the_leaves():
    slow, fast = (trees_of(fitted(learning_rate=rate))[0] for rate in (0.125, 0.5))
    assert_same_bits(slow["value"] * 4, fast["value"])


@pytest.mark.parametrize("num_leaves", [2, 3, 17])
def test_num_leaves_is_reached(num_leaves):
    assert {is_leaf(tree).sum() for tree in trees_of(fitted(num_leaves=num_leaves))} == {num_leaves}


@pytest.mark.parametrize("max_depth", [1, 2, 4])
def test_max_depth_is_reached(max_depth):
    assert set(map(depth_of, trees_of(fitted(num_leaves=99, max_depth=max_depth)))) == {max_depth}


@pytest.mark.parametrize("no_limit", [0, None, 10**12])
def test_the_ways_to_set_no_max_depth(no_limit):
    assert fingerprint(fitted(max_depth=no_limit)) == fingerprint(fitted(max_depth=-1))


def test_min_child_samples_is_exact_whatever_the_hessians(device):
    X, y = table("logistic")
    weights = np.random.default_rng(0).lognormal(0, 2, len(y))
    model = estimator("logistic", device=device, num_leaves=99, min_child_samples=13)
    assert np.concatenate(trees_of(model.fit(X, y, weights)))["count"].min() == 13


def test_max_delta_step_bounds_log_loss_by_default():
    X, y = np.arange(1000.0)[:, None], np.arange(1000) < 20

    def largest_step(loss, target, **params):
        model = estimator(loss, n_estimators=1, learning_rate=0.5, **params).fit(X, target)
        return np.abs(trees_of(model)[0]["value"]).max() / 0.5

    assert largest_step("logistic", y) == 2
    assert largest_step("logistic", y, max_delta_step=3) == 3
    assert largest_step("logistic", y, max_delta_step=0) == pytest.approx(50, rel=1e-3)
    assert largest_step("squared_error", 100.0 * y) == pytest.approx(98, rel=1e-3)


def test_random_state_none_is_zero_and_a_generator_is_drawn_from():
    def seeded(state):
        return fingerprint(fitted(**GOSS, random_state=state))

    assert seeded(None) == seeded(0)
    state = np.random.RandomState(5)
    assert seeded(state) == seeded(np.random.RandomState(5)) != seeded(state)


def test_the_sample_behind_the_bin_edges_takes_no_seed():
    X, y = table(rows=2 * BIN_SAMPLE_ROWS, features=1)
    models = [estimator(n_estimators=1, random_state=seed).fit(X, y) for seed in (0, 1)]
    assert fingerprint(models[0]) == fingerprint(models[1])


def test_n_jobs_changes_no_bit_and_leaves_no_thread():
    X, y = table("logistic", rows=80_000, features=9)
    threads = set(threading.enumerate())
    one, *others = (estimator("logistic", n_jobs=n).fit(X, y) for n in (1, 3, None, -2))
    for model in others:
        assert fingerprint(model) == fingerprint(one)
        assert_same_bits(model.predict_proba(X), one.predict_proba(X))
    assert set(threading.enumerate()) <= threads


def test_verbose_reports_the_device_and_each_phase_on_standard_error(device, capsys):
    fitted(device=device)
    assert capsys.readouterr() == ("", "")
    model = fitted(device=device, verbose=1)
    out, err = capsys.readouterr()
    assert out == ""
    assert {"binning", "boosting"} <= {*re.findall(rf"(\w+) took [\d.]+ s on {model.device_}", err)}
