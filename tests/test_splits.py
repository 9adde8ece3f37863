"""Split search and batched growth, against brute force that takes one split at a time."""

from functools import cache

import numpy as np
import pytest

from tests.cases import estimator
from tests.references import BruteForce, depth_of, rows_by_node
from tests.support import is_leaf, trees_of, tuned

BASE = {"num_leaves": 12, "min_child_samples": 5}
RULES = [
    {"reg_lambda": 25.0},
    {"reg_alpha": 20_000.0},
    {"min_split_gain": 3e7},
    {"min_child_samples": 37},
    {"min_child_weight": 45.5},
    {"max_depth": 3},
    {"max_delta_step": 1500.0},
    {"reg_lambda": 3.0, "reg_alpha": 900.0, "max_delta_step": 2500.0, "min_split_gain": 1e6},
    {"grow_policy": "depthwise"},
    {"monotone_constraints": (1, 0, 0, 0)},
    {"monotone_constraints": (-1, 1, -1, 1)},
    {"monotone_constraints": (1, 1, 0, 0), "reg_alpha": 4000.0, "reg_lambda": 9.0},
    {"monotone_constraints": (0, 1, -1, 0), "max_delta_step": 1500.0, "grow_policy": "depthwise"},
]


@cache
def exact_table(shape, weighted, rows=400):
    """Whole targets with a weighted mean of 0, so that fixed point holds the gradients exactly."""
    rng = np.random.default_rng(len(shape))
    X = rng.integers(0, [12, 40, 7, 3], (rows, 4)).astype(float)
    signal = {
        "smooth": np.sin(X[:, 0] / 2) + X[:, 1] / 20 - (X[:, 2] > 3) * X[:, 3] / 2,
        # A weak split hides strong ones, so children often outrank their parents.
        "xor": 2.0 * ((X[:, 0] > 5) ^ (X[:, 1] > 19) ^ (X[:, 2] > 3)),
        # Each split takes a little off one side, so the tree is deep and narrow.
        "steep": 1.25 ** (X[:, 1] - 30),
    }[shape]
    for feature, shift in ((0, 1.5), (2, -1.5)):
        missing = rng.random(rows) < 0.15
        X[missing, feature] = np.nan
        signal = signal + missing * shift * (shape == "smooth")
    weights = rng.choice([0.5, 1.0, 1.0, 2.0], rows) if weighted else np.ones(rows)
    y = 1000 * signal + rng.normal(0, 200, rows)
    y = 2 * np.rint((y - np.average(y, weights=weights)) / 2)
    weights[0] = 1
    y[0] -= y @ weights
    return X, y, weights


@cache
def reference(shape, weighted, **rules):
    X, y, weights = exact_table(shape, weighted)
    return BruteForce(X, -y * weights, weights, **rules).grow()


def assert_grows_the_reference(device, shape, weighted, rules):
    X, y, weights = exact_table(shape, weighted)
    model = estimator(device=device, n_estimators=1, learning_rate=0.5, **rules)
    (tree,) = trees_of(model.fit(X, y, sample_weight=weights))
    expected_nodes = reference(shape, weighted, **rules)
    assert len(tree) == len(expected_nodes)
    for node, rows, expected in zip(tree, rows_by_node(tree, X), expected_nodes, strict=True):
        np.testing.assert_array_equal(rows, expected.rows)
        assert (node["count"], node["weight"]) == (len(rows), weights[rows].sum())
        assert node["value"] == pytest.approx(0.5 * expected.step, rel=1e-12)
        assert is_leaf(node) == (expected.left is None)
        if not is_leaf(node):
            assert node["left"] == expected.left
            assert node["feature"] == expected.best.feature
            assert node["missing_left"] == expected.best.missing_left
            assert node["gain"] == pytest.approx(expected.best.gain, rel=1e-9)
    return tree


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("rule", [{}, *RULES], ids="+".join)
def test_splits_are_those_of_brute_force(device, rule, weighted):
    assert_grows_the_reference(device, "smooth", weighted, BASE | rule)


@pytest.mark.parametrize("rule", RULES, ids="+".join)
def test_each_rule_binds_on_this_table(rule):
    free, bound = (reference("smooth", True, **rules) for rules in (BASE, BASE | rule))
    assert len(bound) > 5
    assert [len(node.rows) for node in bound] != [len(node.rows) for node in free]


@pytest.mark.parametrize("histogram_slots", [None, 4])
@pytest.mark.parametrize("batch_size", [1, 2, 3, 8, 32])
@pytest.mark.parametrize("shape", ["smooth", "xor", "steep"])
def test_batches_give_the_tree_of_one_split_at_a_time(device, shape, batch_size, histogram_slots):
    with tuned(batch_size=batch_size, histogram_slots=histogram_slots):
        tree = assert_grows_the_reference(device, shape, False, BASE | {"num_leaves": 30})
    assert is_leaf(tree).sum() == 30
    assert depth_of(tree) > 5


@pytest.mark.parametrize(("batch_size", "histogram_slots"), [(1, None), (3, 6), (32, None)])
@pytest.mark.parametrize("shape", ["smooth", "xor"])
def test_depthwise_growth_finishes_a_level_first(device, shape, batch_size, histogram_slots):
    rules = BASE | {"num_leaves": 23, "grow_policy": "depthwise"}
    with tuned(batch_size=batch_size, histogram_slots=histogram_slots):
        tree = assert_grows_the_reference(device, shape, False, rules)
    assert is_leaf(tree).sum() == 23


def stump(device, values, y):
    model = estimator(device=device, n_estimators=1, learning_rate=1, num_leaves=2)
    return model.set_params(min_child_samples=1).fit(np.c_[values], y)


@pytest.mark.parametrize("target_of_missing", [0, 8])
def test_missing_values_join_the_side_that_they_resemble(device, target_of_missing):
    model = stump(device, [1, 1, 1, 2, np.nan], [0, 0, 0, 8, target_of_missing])
    assert model.predict([[1], [2], [np.nan]]) == pytest.approx([0, 8, target_of_missing], abs=1e-3)


@pytest.mark.parametrize(("values", "larger"), [([1, 1, 1, 2], 1), ([1, 2, 2, 2], 2)])
def test_a_missing_value_that_training_never_saw_follows_the_larger_child(device, values, larger):
    assert stump(device, values, values).predict([[np.nan]]) == pytest.approx([larger])


def test_missing_against_the_rest_keeps_unseen_values_with_the_rest(device):
    model = stump(device, [1, 2, 3, np.nan], [0, 0, 0, 8])
    assert model.predict([[-np.inf], [99], [np.inf], [np.nan]]) == pytest.approx([0, 0, 0, 8])


def test_a_threshold_lies_midway_between_the_values_that_it_parts(device):
    model = stump(device, [1, 4], [0, 8])
    assert model.predict([[2.5], [np.nextafter(2.5, 3)]]).tolist() == [0, 8]


def test_equal_gains_go_to_the_lower_feature_and_then_the_lower_threshold(device):
    (tree,) = trees_of(stump(device, np.tile([[1], [2], [3]], 70), [0, 3, 0]))
    assert (tree[0]["feature"], tree[0]["threshold"]) == (0, 1.5)


def test_negative_zero_is_zero(device):
    (tree,) = trees_of(stump(device, [-0.0, -0.0, 0.0, 0.0], [0, 0, 8, 8]))
    assert len(tree) == 1
