"""`categorical_encoding="auto"` keeps the columns that matter, however they do, and no others."""

import numpy as np
import pytest

from tests.cases import estimator, fingerprint
from tests.statistics_support import effects, loss_of, screening_sample

ROWS = 4000


def draws(*level_counts, numbers=3, rows=2 * ROWS, seed=0):
    """The categorical columns, then the numeric ones together, then noise."""
    rng = np.random.default_rng(seed)
    levels = [rng.integers(0, count, rows) for count in level_counts]
    return *levels, rng.uniform(-2, 2, (rows, numbers)), rng.normal(0, 0.4, rows)


def behind_a_sum():
    a, x, noise = draws(60)
    return [a], x, 10 * x.sum(axis=1) + effects(a) + noise


def behind_a_product():
    a, x, noise = draws(60)
    return [a], x, 10 * x[:, 0] * (x[:, 1] + 0.3) + 0.7 * effects(a) + noise


def behind_another_category():
    a, b, x, noise = draws(60, 50)
    return [a, b], x, 10 * effects(b, 1) + 0.5 * effects(a) + noise


def slope_on_one_of_many_numbers():
    a, x, noise = draws(50, numbers=40)
    return [a], x, x[:, -1] * effects(a) + noise


def curvature():
    a, x, noise = draws(50)
    return [a], x, 2 * (abs(x[:, 0]) - 1) * effects(a) + noise


def parity_of_two():
    a, b, x, noise = draws(120, 120)
    return [a, b], x, (a + b) % 2 * 2 + noise


def parity_of_two_among_many():
    *levels, x, noise = draws(*[34] * 16)
    return levels, x, (levels[0] + levels[9]) % 2 * 2 + noise


def parity_of_three():
    a, b, c, x, noise = draws(40, 4, 4)
    return [a, b, c], x, (a + b + c) % 2 * 2 + noise


def table_of_two():
    a, b, x, noise = draws(35, 20)
    return [a, b], x, effects(20 * a + b) + noise


def table_of_three():
    a, b, c, x, noise = draws(8, 8, 8)
    return [a, b, c], x, effects(64 * a + 8 * b + c) + noise


def rare_positives():
    a, x, noise = draws(100)
    return [a], x, 0.3 * effects(a) + noise > 1.1


def heavy_tails():
    a, x, noise = draws(100)
    return [a], x, np.exp(0.5 * effects(a) + 2.5 * noise)


def spread_alone():
    a, x, noise = draws(60)
    return [a], x, noise * np.exp(effects(a))


def beside_a_huge_level():
    a, b, x, noise = draws(200, 4)
    return [a * (b == 0)], x, (effects(a) - effects(a).mean()) * (b == 0) + noise


def skewed_weights():
    a, x, noise = draws(100)
    return [a], x, effects(a) + noise


def missing_among_ids():
    b, x, noise = draws(40)
    return [np.where(b == 0, np.nan, np.arange(len(b)))], x, 3 * (b == 0) + noise


TABLES = (
    *(behind_a_sum, behind_a_product, behind_another_category, slope_on_one_of_many_numbers),
    *(curvature, parity_of_two, parity_of_two_among_many, parity_of_three, table_of_two),
    *(table_of_three, rare_positives, heavy_tails, spread_alone, beside_a_huge_level),
    *(skewed_weights, missing_among_ids),
)


def fitted(levels, x, y, rows=slice(None), weights=None, loss=None, **params):
    X = np.column_stack([*levels, x])
    loss = loss or ("logistic" if y.dtype == bool else "squared_error")
    model = estimator(loss, categorical_features=range(len(levels)), **params)
    return model.fit(X[rows], y[rows], weights), X


def is_kept(model, column):
    encodings = model.categorical_encodings_
    combined = {own for key in encodings if isinstance(key, tuple) for own in key}
    return encodings[column] != "none" or column in combined


@pytest.mark.parametrize("make", TABLES)
def test_a_column_that_matters_serves_about_as_well_as_by_subsets(make):
    levels, x, y = make()
    params = {"n_estimators": 20, "learning_rate": 0.3, "num_leaves": 20, "reg_lambda": 1.0}
    if make is spread_alone:
        params |= {"objective": "quantile", "alpha": 0.9}
    if make is skewed_weights:
        params |= {"weights": np.random.default_rng(1).lognormal(0, 3, ROWS)}
    losses = {}
    for encoding in ("subset", "auto"):
        model, X = fitted(levels, x, y, slice(ROWS), categorical_encoding=encoding, **params)
        losses[encoding] = loss_of(model, X[ROWS:], y[ROWS:])
    assert is_kept(model, 0)
    assert losses["auto"] < 1.15 * losses["subset"]

    params |= {"n_estimators": 1, "categorical_encoding": "ordered"}
    assert is_kept(fitted(levels, x, y, slice(ROWS), **params)[0], 0)


@pytest.mark.parametrize("classes", [2, 5])
def test_a_rare_class_counts_where_the_rows_are_sampled(classes):
    a, x, noise = draws(200, rows=30_000)
    y = ((a < 10) & (noise > 0.7)).astype(int)
    y[: classes - 2] = np.arange(2, classes)
    with screening_sample(1000):
        assert is_kept(fitted([a], x, y, loss="softmax")[0], 0)


def test_classes_of_one_row_may_fall_outside_the_sample():
    a, x, noise = draws(50)
    y = np.digitize(effects(a) + noise, [-0.5, 0.5])
    y[:4] = [3, 4, 5, 6]
    with screening_sample(500):
        assert is_kept(fitted([a], x, y, loss="softmax", n_estimators=1)[0], 0)


def test_a_sample_that_cannot_tell_keeps_the_column_but_never_ids():
    a, x, noise = draws(2000, rows=30_000)
    with screening_sample(500):
        model, _ = fitted([a, np.arange(len(a))], x, 0.2 * effects(a) + noise)
    assert model.categorical_encodings_ == {0: "ordered", 1: "none"}


@pytest.mark.parametrize("seed", range(4))
def test_noise_is_not_combined_with_a_strong_column(seed):
    a, b, c, x, noise = draws(40, 40, 10, seed=seed)
    model, _ = fitted([a, b, c], x, 10 * effects(b) + 5 * c + noise, n_estimators=1)
    assert not is_kept(model, 0)


def test_a_ranking_gains_nothing_from_its_query_ids():
    a, b, x, noise = draws(100, 50, rows=3000)
    y = np.digitize(effects(a) + effects(b, 1) + noise, [-1, 0, 1])
    model = estimator("lambdarank", categorical_features=[0, 1])
    model.fit(np.column_stack([a, b, x]), y, qid=a)
    assert not is_kept(model, 0)
    assert is_kept(model, 1)


def test_a_wide_table_keeps_little_but_what_matters():
    *levels, x, noise = draws(*[60] * 200, rows=2000)
    model, _ = fitted(levels, x, effects(levels[150]) + noise, n_estimators=1)
    assert is_kept(model, 150)
    assert sum(is_kept(model, own) for own in range(200)) <= 5


def test_many_classes_share_a_bounded_number_of_features():
    a, x, _ = draws(80, rows=1500)
    model, _ = fitted([a], x, a % 40, loss="softmax", n_estimators=1)
    assert model.categorical_encodings_[0] in ("ordered", "both")
    assert model.booster_.encoding.feature_count < 40


@pytest.mark.parametrize("scale", [1e-100, 1e90])
def test_the_unit_of_the_target_has_no_say(scale):
    levels, x, y = behind_a_product()
    found = [fitted(levels, x, own)[0].categorical_encodings_ for own in (y, y * scale)]
    assert found[0] == found[1]


def test_a_users_objective_sees_only_the_rounds_of_the_fit():
    (levels, x, y), sizes = behind_a_product(), []

    def objective(y, scores):
        sizes.append(len(y))
        return scores - y, np.ones_like(y)

    with screening_sample(ROWS):
        assert is_kept(fitted(levels, x, y, objective=objective)[0], 0)
    assert sizes == [len(y)] * 3


def test_few_levels_are_left_to_subsets():
    a, b, x, noise = draws(5, 12)
    found = [fitted([a, b], x, a + noise, categorical_encoding=own) for own in ("auto", "subset")]
    assert fingerprint(found[0][0]) == fingerprint(found[1][0])


def test_a_column_that_is_all_missing_does_not_hide_a_pair():
    a, b, x, noise = draws(20, 20)
    y = effects(20 * a + b) + noise
    model, _ = fitted([a, b, np.full(len(a), np.nan)], x, y, n_estimators=1)
    assert (0, 1) in [own.columns for own in model.booster_.encoding.statistics]
