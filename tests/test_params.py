"""Each parameter does what it says, and refuses values out of its range.

test_splits.py has the rules of a split, and test_goss.py has the sampling.
"""

import re
import threading

import numpy as np
import pytest

from gpuboost import GPUBoostClassifier, GPUBoostRegressor
from tests.cases import GOSS, LOSSES, assert_same_bits, estimator, fingerprint, table
from tests.references import depth_of
from tests.support import BIN_SAMPLE_ROWS, is_leaf, trees_of

OTHER_VALUES = {
    "n_estimators": 4,
    "learning_rate": 0.7,
    "num_leaves": 9,
    "max_depth": 2,
    "min_child_samples": 60,
    "min_child_weight": 60.0,
    "min_split_gain": 40.0,
    "reg_alpha": 1.0,
    "reg_lambda": 1.0,
    "max_delta_step": 0.3,
    "data_sample_strategy": "bagging",
    "top_rate": 0.3,
    "other_rate": 0.2,
    "max_bin": 16,
    "random_state": 1,
}
WITHOUT_EFFECT_ON_THE_MODEL = {"device", "n_jobs", "verbose", "objective", "enable_bundle"}
TESTED_ELSEWHERE = {"categorical_features"}
BAD_VALUES = {
    "n_estimators": [0, np.timedelta64(3), -1, 2.5, True, "10", None],
    "learning_rate": [0, -0.1, np.nan, np.inf],
    "num_leaves": [1, 131073, 8.0],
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
    "enable_bundle": [1, "yes", None],
    "device": ["gpu", "cuda:", "cuda:-1", 0],
    "n_jobs": [0, 1.5],
    "random_state": [-1, 2**64, 0.5],
    "verbose": ["yes"],
    "objective": ["unheard_of"],
}


def fitted(loss="squared_error", **params):
    return estimator(loss, **params).fit(*table(loss))


@pytest.mark.parametrize("kind", [GPUBoostRegressor, GPUBoostClassifier])
def test_the_tables_above_name_every_parameter(kind):
    names = set(kind().get_params())
    assert names == set(OTHER_VALUES) | WITHOUT_EFFECT_ON_THE_MODEL | TESTED_ELSEWHERE
    assert names == set(BAD_VALUES)


@pytest.mark.parametrize("name", OTHER_VALUES)
def test_each_parameter_changes_the_model(name):
    assert fingerprint(fitted(**GOSS | {name: OTHER_VALUES[name]})) != fingerprint(fitted(**GOSS))


@pytest.mark.parametrize(
    ("name", "value"), [(name, value) for name, values in BAD_VALUES.items() for value in values]
)
def test_a_bad_value_is_refused_by_name(name, value):
    with pytest.raises(ValueError, match=f"^{name} must"):
        fitted(**{name: value})


def test_goss_rates_must_fit_together_and_need_goss():
    with pytest.raises(ValueError, match=r"top_rate \+ other_rate must be at most 1"):
        fitted(**GOSS, top_rate=0.6, other_rate=0.5)
    with pytest.raises(ValueError, match="only with data_sample_strategy='goss'"):
        fitted(top_rate=0.3)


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
