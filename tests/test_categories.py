"""Splits on categories, against brute force, a plain walk of the trees, and LightGBM."""

from functools import cache
from itertools import product

import numpy as np
import pytest

from tests.cases import (
    GOSS,
    LOSSES,
    Case,
    assert_parity,
    estimator,
    memoriser,
    raw_scores,
)
from tests.references import BruteForce, row_losses, rows_by_node, staged_scores
from tests.support import (
    is_leaf,
    levels_of,
    subset_rules,
    subsets_of,
    trees_of,
    tuned,
    with_constants,
)

RULES = subset_rules()
# The most levels that are only tried alone, one more, and more than two subsets can hold.
LEVEL_COUNTS = (
    RULES.singles_only_bins - 1,
    RULES.singles_only_bins,
    20,
    2 * RULES.subset_size + 36,
)


def as_subsets(features):
    return {"categorical_features": features, "categorical_encoding": "subset"}


def centred(signal, weights):
    """Whole targets with a weighted mean of 0, so that fixed point holds the gradients exactly."""
    y = 2 * np.rint((signal - np.average(signal, weights=weights)) / 2)
    weights[0] = 1
    y[0] -= y @ weights
    return y


@cache
def exact_table(weighted, rows=4000):
    """Levels of unequal frequency, of which some are too rare to be ranked, and one number."""
    rng = np.random.default_rng(0)
    X = (rng.random((rows, 5)) ** [1, 1, 2, 1.5, 1] * [*LEVEL_COUNTS, 9]).astype(int)
    signal = sum(rng.normal(0, 500, column.max() + 1)[column] for column in X.T)
    X = X.astype(float)
    for feature, shift in ((0, 400), (2, -900)):
        missing = rng.random(rows) < 0.1
        X[missing, feature], signal = np.nan, signal + shift * missing
    weights = rng.choice([0.5, 1.0, 1.0, 2.0], rows) if weighted else np.ones(rows)
    return X, centred(signal + rng.normal(0, 200, rows), weights), weights


def assert_is_reference(model, X, expected_nodes):
    (tree,), (subsets,) = trees_of(model), subsets_of(model)
    assert len(tree) == len(expected_nodes)
    for node, rows, expected in zip(
        tree, rows_by_node(tree, X, subsets), expected_nodes, strict=True
    ):
        np.testing.assert_array_equal(rows, expected.rows)
        assert node["count"] == len(rows)
        assert node["value"] == pytest.approx(expected.step, rel=1e-12)
        if not is_leaf(node):
            assert node["feature"] == expected.best.feature
            assert node["missing_left"] == expected.best.missing_left
            assert node["gain"] == pytest.approx(expected.best.gain, rel=1e-9)


@cache
def reference(weighted, **rules):
    X, y, weights = exact_table(weighted)
    counts = dict(enumerate(LEVEL_COUNTS))
    return BruteForce(X, -y * weights, weights, level_counts=counts, **rules).grow()


@pytest.mark.parametrize(
    ("weighted", "rule"),
    [
        (False, {}),
        (True, {}),
        (True, {"reg_lambda": 25.0, "reg_alpha": 9000.0}),
        (True, {"min_child_weight": 150.5, "max_delta_step": 900.0}),
        (False, {"min_child_samples": RULES.subset_rows + 50}),
    ],
    ids=str,
)
def test_splits_follow_the_written_rule(device, weighted, rule):
    X, y, weights = exact_table(weighted)
    rules = {"num_leaves": 30, "min_child_samples": 5} | rule
    with tuned(batch_size=4, histogram_slots=None if weighted else 6):
        model = memoriser(device=device, **as_subsets(range(4)), **rules).fit(X, y, weights)
    assert_is_reference(model, X, reference(weighted, **rules))
    sizes = set(map(len, subsets_of(model)[0]))
    assert 1 in sizes and max(sizes) > 10


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("level_count", [*LEVEL_COUNTS, 2 * RULES.subset_size + 1])
def test_equal_ratios_and_equal_gains(device, level_count, sign):
    """Odd levels are all alike, and so are even ones."""
    X = np.arange(level_count * RULES.subset_rows)[:, None] % level_count * 1.0
    weights = np.ones(len(X))
    is_odd = X[:, 0] % 2
    y = sign * (is_odd * level_count - level_count // 2)
    rules = {"num_leaves": 2, "min_child_samples": 1}
    model = memoriser(device=device, **as_subsets([0]), **rules).fit(X, y)
    expected = BruteForce(X, -y, weights, level_counts={0: level_count}, **rules).grow()
    assert_is_reference(model, X, expected)
    largest = 1 if level_count < RULES.singles_only_bins else RULES.subset_size
    halves = level_count // 2, level_count - level_count // 2
    assert len(subsets_of(model)[0][0]) in np.minimum(halves, largest)


def test_without_its_guards_the_scan_finds_the_best_of_all_subsets(device):
    unguarded = {"SUBSET_SMOOTHING": 0.0, "SUBSET_ROWS": 1, "RANKED_LEVEL_ROWS": 1}
    with with_constants(**unguarded, SINGLES_ONLY_BINS=0):
        for seed in range(12):
            rng, count = np.random.default_rng(seed), 3 + seed % 8
            levels = np.r_[:count, (rng.random(60) ** 2 * count).astype(int)]
            weights = rng.choice([0.5, 1.0, 1.0, 1.0, 2.0], len(levels))
            y = centred(rng.normal(0, 1000, count)[levels], weights)
            sums, masses = np.bincount(levels, y * weights), np.bincount(levels, weights)
            members = np.array(list(product([0, 1], repeat=count)))[1:-1]
            left, mass = members @ sums, members @ masses
            gains = left**2 / mass + left**2 / (masses.sum() - mass)

            X = np.where(levels == seed % 2 * count, np.nan, levels)[:, None]
            model = memoriser(device=device, **as_subsets([0]), num_leaves=2)
            root = trees_of(model.fit(X, y, weights))[0][0]
            assert root["gain"] == pytest.approx(gains.max() / np.median(weights), rel=1e-9)


@pytest.mark.parametrize("odd_ones", [[np.nan], [np.nan, 2], [2, 5], [np.nan, 1, 4, 6]], ids=str)
def test_missing_is_a_level_like_any(device, odd_ones):
    X = np.repeat([np.nan, *range(8)], RULES.subset_rows)[:, None]
    y = 8.0 * np.isin(np.nan_to_num(X[:, 0], nan=-1), np.nan_to_num(odd_ones, nan=-1))
    model = memoriser(device=device, **as_subsets([0]), num_leaves=2).fit(X, y)
    assert model.predict(X) == pytest.approx(y, abs=1e-3)
    assert model.predict([[99]]) == model.predict([[np.nan]])


@pytest.mark.parametrize(("values", "larger"), [([1, 1, 1, 2], 1), ([1, 2, 2, 2], 2)])
def test_with_nothing_missing_an_unseen_level_follows_the_larger_child(device, values, larger):
    model = memoriser(device=device, **as_subsets([0])).fit(np.c_[values], values)
    assert model.predict([[3], [np.nan]]) == pytest.approx([larger] * 2)


@pytest.mark.parametrize("count", [254, 255, 256, 257, 100_000])
def test_many_levels(gpu, count):
    """The levels that matter are the first, the last, and those past one byte and past two."""
    rng = np.random.default_rng(0)
    telling = np.unique(np.minimum([0, 3, 253, 254, 255, 256, 65_536 + 7, count - 1], count - 1))
    others = rng.integers(count, size=30)
    levels = rng.permutation(np.r_[:count, np.repeat([*telling, *others], 40)])
    X, y = np.c_[levels, rng.integers(3, size=len(levels))] * 1.0, 8.0 * np.isin(levels, telling)
    params = as_subsets([0]) | {"learning_rate": 1, "n_estimators": 1, "num_leaves": 4}
    model = assert_parity(Case(X, y, params=params))
    assert len(levels_of(model, 0)) == count
    assert raw_scores(model, X).tolist() == staged_scores(model, X)[-1][:, 0].tolist()
    assert np.abs(model.predict(X) - y).max() < 0.01


def noisy_table(loss, rows, counts=(3, 12, 60, 400)):
    rng = np.random.default_rng(0)
    X = np.c_[(rng.random((rows, len(counts))) ** 2 * counts).astype(int)]
    X[: max(counts)] = np.arange(max(counts))[:, None] % counts
    y = sum(rng.normal(size=column.max() + 1)[column] for column in X.T) + rng.normal(size=rows)
    X = np.c_[X, y + rng.normal(0, 4, rows)]
    X[max(counts) :: 13, 1] = np.nan
    classes = {"logistic": 2, "softmax": 3}.get(loss)
    return X, y.argsort().argsort() * classes // rows if classes else y


@pytest.mark.parametrize("params", [{}, GOSS | {"top_rate": 0.5, "other_rate": 0.5}], ids="+".join)
def test_training_scores_are_the_predictions(device, params):
    """A leaf's value is its rows' mean residual, so it shows the scores that training held."""
    X, y = noisy_table("squared_error", 3000)
    params = params | as_subsets(range(4)) | {"learning_rate": 0.6, "n_estimators": 4}
    model = estimator(device=device, **params).fit(X, y)
    stages = staged_scores(model, X)
    assert raw_scores(model, X).tolist() == stages[-1][:, 0].tolist()
    for tree, subsets, scores in zip(trees_of(model), subsets_of(model), stages, strict=False):
        for node, rows in zip(tree, rows_by_node(tree, X, subsets), strict=True):
            assert node["count"] == len(rows)
            assert node["value"] == pytest.approx(0.6 * np.mean((y - scores.T)[0, rows]), abs=1e-4)


@pytest.mark.parametrize("encoding", ["subset", "auto"])
@pytest.mark.parametrize("loss", LOSSES)
def test_held_out_loss_is_near_lightgbms(loss, encoding):
    lightgbm = pytest.importorskip("lightgbm")
    X, y = noisy_table(loss, 20_000)
    params, train, test = {"n_estimators": 40, "num_leaves": 15}, slice(10_000), slice(10_000, None)
    kind = lightgbm.LGBMRegressor if loss == "squared_error" else lightgbm.LGBMClassifier
    peer = kind(**params, n_jobs=1, verbose=-1)
    peer.fit(X[train], y[train], categorical_feature=[0, 1, 2, 3])
    ours = estimator(loss, **params, categorical_features=range(4), categorical_encoding=encoding)
    ours.fit(X[train], y[train])
    found, expected = (
        row_losses(loss, scores.reshape(len(scores), -1), y[test]).mean()
        for scores in (raw_scores(ours, X[test]), peer.booster_.predict(X[test], raw_score=True))
    )
    assert found < 1.03 * expected
