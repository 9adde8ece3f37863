"""GOSS keeps exactly the top rows, and the rows that it draws stand for the rest without bias."""

import numpy as np
import pytest

from tests.cases import estimator, fingerprint, table
from tests.references import finite_differences, rows_by_node, staged_scores
from tests.support import is_leaf, trees_of

RATE = 1.25  # above 1, so that the first round is sampled


def first_tree(device, X, y, **params):
    params = {"min_child_samples": 1, "learning_rate": RATE, "n_estimators": 1} | params
    return trees_of(estimator(device=device, data_sample_strategy="goss", **params).fit(X, y))[0]


def test_kept_rows_count_once_and_drawn_rows_stand_for_the_others(device):
    # Distinct targets with a mean of 0: each sampled row gets a leaf, whose value names it.
    y = np.random.default_rng(0).permutation(np.r_[-100:0, 1:101]).astype(float)
    tree = first_tree(device, y[:, None], y, num_leaves=200, top_rate=0.1, other_rate=0.2)
    leaves = tree[is_leaf(tree)]
    assert (leaves["count"] == 1).all()
    is_top = np.abs(np.rint(leaves["value"] / RATE)) > 90
    assert leaves["weight"][is_top].tolist() == [1] * 20
    assert leaves["weight"][~is_top] == pytest.approx(180 / (len(leaves) - 20), rel=1e-4)


@pytest.mark.parametrize("gap", [1.0, 1e-5])
def test_the_threshold_is_exact_among_many_close_scores(device, gap):
    rng = np.random.default_rng(0)
    is_top = np.arange(5000) < 1000
    sizes = 1 + gap * (is_top + rng.uniform(0, 0.5, 5000))
    order = rng.permutation(10_000)
    y = np.r_[sizes, -sizes][order]
    group = np.r_[1 + is_top, -1 - is_top][order]
    tree = first_tree(device, group[:, None], y, top_rate=0.2, other_rate=1e-12)
    leaves = tree[is_leaf(tree)]
    assert leaves["count"].tolist() == [1000, 1000]
    assert np.abs(leaves["value"]) == pytest.approx(RATE * sizes[is_top].mean(), rel=1e-4)


def test_tied_rows_are_kept_by_chance_and_in_the_right_number(device):
    y = np.repeat([-1.0, 1.0], 2500)
    tree = first_tree(device, y[:, None], y, top_rate=0.2, other_rate=1e-12)
    assert tree[0]["count"] == 1000
    assert 430 < tree[1]["count"] < 570


def test_classes_are_ranked_by_the_sum_of_gradient_times_hessian(device):
    X, y = table("softmax", rows=500)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    params = {"data_sample_strategy": "goss", "top_rate": 0.3, "other_rate": 1e-12}
    model = estimator("softmax", device=device, n_estimators=2, learning_rate=0.6, **params)
    model.fit(X, y, sample_weight=weights)
    scores = staged_scores(model, X)[1]
    products = [np.multiply(*finite_differences("softmax", scores, y, k)) for k in range(3)]
    top = np.argsort(np.abs(products).sum(axis=0) * weights**2)[-150:]
    for tree in trees_of(model)[3:]:
        assert tree["count"].tolist() == [len(rows) for rows in rows_by_node(tree, X[top])]


def test_sums_are_unbiased_over_seeds(device):
    rng = np.random.default_rng(0)
    group = rng.random(1000) < 0.3
    y = rng.exponential(1, 1000) + 2 * group
    exact = [(y.mean() - y[group]).sum(), group.sum(), 300]
    estimates = []
    for seed in range(100):
        root, _, right = first_tree(device, group[:, None], y, random_state=seed)
        assert root["weight"] == pytest.approx(1000, rel=1e-4)
        estimates.append([-right["value"] / RATE * right["weight"], right["weight"], root["count"]])
    standard_errors = np.std(estimates, axis=0) / 10
    assert (np.abs(np.mean(estimates, axis=0) - exact) < 4 * standard_errors).all()
    assert (standard_errors < 0.015 * np.abs(exact)).all()


@pytest.mark.parametrize(("learning_rate", "full_rounds"), [(0.25, 4), (0.3, 3), (1.0, 1)])
def test_sampling_starts_after_one_full_step(device, learning_rate, full_rounds):
    model = estimator(
        device=device, n_estimators=8, learning_rate=learning_rate, data_sample_strategy="goss"
    )
    counts = [tree[0]["count"] for tree in trees_of(model.fit(*table(rows=1000)))]
    assert counts[:full_rounds] == [1000] * full_rounds
    assert all(260 < count < 340 for count in counts[full_rounds:])
    assert len(set(counts[full_rounds:])) > 1


def test_rates_that_add_up_to_one_give_the_model_without_sampling(device):
    X, y = table("logistic")
    plain = estimator("logistic", device=device, learning_rate=0.6)
    expected = fingerprint(plain.fit(X, y))
    plain.set_params(data_sample_strategy="goss", top_rate=0.25, other_rate=0.75)
    assert fingerprint(plain.fit(X, y)) == expected


@pytest.mark.parametrize("rows", [3, 40, 300])
def test_no_child_is_empty_after_sampling(device, rows):
    # Most values of these features are in no sampled row, and no limit forbids an empty leaf.
    X, y = table(rows=rows)
    X[::3, 1] = np.nan
    model = estimator(
        device=device,
        n_estimators=6,
        num_leaves=64,
        learning_rate=1.0,
        min_child_samples=0,
        min_child_weight=0,
        data_sample_strategy="goss",
        top_rate=0.02,
        other_rate=0.02,
    ).fit(X, y)
    nodes = np.concatenate(trees_of(model))
    assert trees_of(model)[-1][0]["count"] < rows
    assert nodes["count"].min() == 1
    assert nodes["weight"].min() > 0
    assert np.isfinite(model.predict(X)).all()
