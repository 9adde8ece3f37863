"""Shapes and values at the limits, where GPU libraries have shipped faults."""

import numpy as np
import pytest

from tests.cases import GOSS, LOSSES, Case, assert_parity, assert_same_bits, estimator, table
from tests.emulator.memory import untouched_bytes
from tests.references import rows_by_node
from tests.support import (
    BIN_SAMPLE_ROWS,
    FEATURE_LIMITS,
    FLUSH_ROWS,
    LEAF_LIMITS,
    LIMB_BITS,
    ROW_LIMITS,
    emulated,
    is_leaf,
    rows_stored_as_if,
    trees_of,
)

ONE_EXACT_TREE = {"n_estimators": 1, "learning_rate": 1, "min_child_samples": 1}


def around(limits):
    return sorted({limit + step for limit in limits for step in (-1, 0, 1)})


def assert_counts_are_exact(model, X):
    tree = trees_of(model)[0]
    assert len(tree) > 1
    assert tree["count"].tolist() == [len(rows) for rows in rows_by_node(tree, X)]


@pytest.mark.parametrize("rows", around(ROW_LIMITS))
def test_row_counts_around_each_limit(gpu, rows):
    X, y = table("logistic", rows, features=2)
    params = GOSS | {"n_estimators": 2, "num_leaves": 4, "min_child_samples": 1}
    model = assert_parity(Case(X, y, None, "logistic", params, {"multiprocessors": 1}))
    assert_counts_are_exact(model, X)


@pytest.mark.parametrize("rows", around(limit for limit in ROW_LIMITS if limit <= 2048))
def test_child_sizes_around_each_limit_make_no_stray_access(rows):
    # The root splits into `rows` and `rows + 1` rows, and both are split again.
    X, y = table(rows=2 * rows + 1, features=2)
    X[:, 0] = np.random.default_rng(0).permutation(len(X)) < rows
    params = ONE_EXACT_TREE | {"num_leaves": 6, "max_bin": 15}
    with emulated(check=True, seed=rows):
        model = assert_parity(Case(X, y + 100 * X[:, 0], params=params))
    assert trees_of(model)[0]["count"][1:3].tolist() == [rows + 1, rows]


@pytest.mark.parametrize("features", [1, *around(FEATURE_LIMITS)])
def test_feature_counts_around_each_tile(gpu, features):
    X, y = table(rows=200, features=features)
    model = assert_parity(Case(X, y + 9 * X[:, -1], tuning={"column_copy": features % 2 == 0}))
    assert trees_of(model)[0][0]["feature"] == features - 1
    assert_counts_are_exact(model, X)


@pytest.mark.parametrize("features", around([64 * 32]))
def test_more_tiles_than_a_grid_has_layers(emulator, features):
    X, y = table(rows=70, features=features)
    params = ONE_EXACT_TREE | {"num_leaves": 2, "max_bin": 4}
    model = assert_parity(Case(X, y + 99 * X[:, -1], params=params))
    assert trees_of(model)[0][0]["feature"] == features - 1


@pytest.mark.parametrize("splits", around(LEAF_LIMITS))
def test_split_counts_around_each_limit(gpu, splits):
    X, y = table(rows=2500, features=3)
    params = ONE_EXACT_TREE | {"num_leaves": splits + 1, "max_bin": 31}
    model = assert_parity(Case(X, y, params=params))
    assert is_leaf(trees_of(model)[0]).sum() == splits + 1


def test_the_largest_batch_and_many_equal_gains(gpu):
    X = np.arange(2048)[:, None] >> np.arange(11) & 1
    y = X @ 1.5 ** np.arange(11) * 1024  # all the nodes of a level have the same gain
    model = assert_parity(Case(X, y, params=ONE_EXACT_TREE | {"num_leaves": 1500}))
    assert is_leaf(trees_of(model)[0]).sum() == 1500


@pytest.mark.parametrize("classes", around([32]))
def test_class_counts_around_a_batch_of_trees(gpu, classes):
    X, y = table("softmax", rows=200, features=2, classes=classes)
    params = {"n_estimators": 2, "num_leaves": 3, "max_bin": 15}
    assert len(trees_of(assert_parity(Case(X, y, None, "softmax", params)))) == 2 * classes


@pytest.mark.parametrize("rows", around([BIN_SAMPLE_ROWS]))
def test_row_counts_around_the_sample_for_bin_edges(gpu, rows):
    X, y = table(rows=rows, features=1)
    model = assert_parity(Case(X, y, params={"n_estimators": 1, "num_leaves": 2}))
    assert_counts_are_exact(model, X)


@pytest.mark.parametrize("rows", [*around([FLUSH_ROWS]), 4 * FLUSH_ROWS + 1])
def test_a_bin_full_of_the_largest_limb_does_not_overflow(gpu, rows):
    largest = 2.0**LIMB_BITS - 1
    y = np.repeat([largest, -largest], rows)
    case = Case(y[:, None], y, params=ONE_EXACT_TREE, tuning={"multiprocessors": 1})
    assert_same_bits(assert_parity(case).predict(y[:, None]), y)


@pytest.mark.parametrize("max_bin", [2, 3, *around([32, 192]), 254, 255])
@pytest.mark.parametrize("missing", [False, True])
def test_every_bin_can_be_a_leaf(gpu, max_bin, missing):
    y = np.repeat(np.arange(max_bin + missing, dtype=float), 2)
    X = np.where(y == max_bin, np.nan, y)[:, None]
    params = ONE_EXACT_TREE | {"max_bin": max_bin, "num_leaves": 256}
    model = assert_parity(Case(X, y, np.tile([1.0, 2.0], len(y) // 2), params=params))
    np.testing.assert_allclose(model.predict(X), y, atol=0.01)


@pytest.mark.parametrize("max_bin", [2, 10, 255])
def test_max_bin_cuts_many_values_into_equal_bins(device, max_bin):
    y = np.arange(20.0 * max_bin)
    model = estimator(device=device, **ONE_EXACT_TREE, max_bin=max_bin, num_leaves=300)
    (tree,) = trees_of(model.fit(np.exp(y / 100)[:, None], y))
    assert tree["count"][is_leaf(tree)].tolist() == [20] * max_bin


@pytest.mark.parametrize("params", [{}, GOSS], ids=["all rows", "goss"])
@pytest.mark.parametrize("features", [1, 40])
def test_one_row(gpu, features, params):
    model = assert_parity(Case(np.ones((1, features)), np.array([2.5]), params=params))
    assert model.predict(np.zeros((2, features))).tolist() == [2.5, 2.5]


@pytest.mark.parametrize("value", [0.0, 7.0, np.nan, np.inf])
@pytest.mark.parametrize("loss", LOSSES)
def test_only_constant_columns_give_trees_of_one_leaf(gpu, loss, value):
    X, y = table(loss)
    model = assert_parity(Case(np.full_like(X, value), y, loss=loss))
    assert {len(tree) for tree in trees_of(model)} == {1}


def test_constant_columns_change_no_prediction(gpu):
    X, y = table()
    padded = np.c_[np.zeros(len(X)), X, np.full(len(X), np.nan)]
    found = assert_parity(Case(padded, y)).predict(padded)
    assert_same_bits(found, estimator().fit(X, y).predict(X))


@pytest.mark.parametrize("target", [0.0, 0.1, -1e100, 1e-300])
def test_a_constant_target_is_predicted_exactly(gpu, target):
    X, _ = table()
    assert set(assert_parity(Case(X, np.full(len(X), target))).predict(X)) == {target}


@pytest.mark.parametrize("light", [1e-6, 1e-30, 1e-90])
def test_a_tiny_hessian_is_not_rounded_to_zero(gpu, light):
    # Too few light rows for the limb rule to widen for them, but with gradients worth a split.
    X = (np.arange(1000) < 5).astype(float)[:, None]
    weights = np.where(X[:, 0], light, 1.0)
    y = np.where(X[:, 0], 1 / light, np.tile([-1.0, 1.0], 500))
    model = assert_parity(Case(X, y, weights, params=ONE_EXACT_TREE | {"min_child_weight": 0}))
    (tree,) = trees_of(model)
    assert (tree["weight"] > 0).all()
    assert np.isfinite(tree["value"]).all()
    assert model.predict([[1.0]]) > 1000


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_hessians_that_vanish_on_separable_classes(gpu, loss):
    y = np.arange(90) % (2 if loss == "logistic" else 3)
    params = {"n_estimators": 12, "learning_rate": 100, "min_child_weight": 0, "max_delta_step": 0}
    model = assert_parity(Case(y[:, None], y, None, loss, params))
    assert (np.concatenate(trees_of(model))["weight"] > 0).all()
    np.testing.assert_allclose(model.predict_proba(y[:, None]), np.eye(y.max() + 1)[y], atol=1e-12)


def test_outliers_do_not_round_the_other_rows_away(device):
    X, y = table(rows=4000)
    X[:, 1] = np.arange(len(y)) < 30
    model = estimator(device=device, n_estimators=8, learning_rate=1, num_leaves=16)
    errors = model.fit(X, y + 1e9 * X[:, 1]).predict(X[30:]) - y[30:]
    assert np.median(np.abs(errors)) < 0.3


@pytest.mark.parametrize("column_copy", [False, True])
def test_bins_beyond_2_to_the_32_cells(emulator, column_copy):
    X, y = table(rows=150, features=1030)
    # Splits at the start of the table, past 2^31 cells, and past 2^32.
    y = 4 * np.sign(X[:, 1029]) + 2 * np.sign(X[:, 600]) + np.sign(X[:, 0])
    params = {"n_estimators": 2, "min_child_samples": 1, "max_bin": 7}
    with rows_stored_as_if(len(X), 2**22):
        model = assert_parity(Case(X, y, params=params, tuning={"column_copy": column_copy}))
    assert {0, 600, 1029} <= set(trees_of(model)[0]["feature"])
    assert emulator.devices[0].peak_bytes > (1 + column_copy) * 2**32


@pytest.mark.parametrize("far_axis", [0, 1])
@pytest.mark.parametrize("on_device", [False, True])
def test_input_beyond_2_to_the_32_cells(gpu, on_device, far_axis):
    X, y = table(rows=64, features=64)
    X, y = (X * 20 + 128).astype(np.uint8), (y * 10 + 128).astype(np.uint8)
    width = 2**26 + 2**21
    storage = gpu.empty(64 * width, np.uint8) if on_device else untouched_bytes(64 * width)
    xp, storage = gpu if on_device else np, storage.reshape(64, width)
    far_X, far_y = storage[:, :64].T if far_axis else storage[:, :64], storage[:, 64]
    far_X[...], far_y[...] = xp.asarray(X), xp.asarray(y)

    params = {"min_child_samples": 1, "num_leaves": 30}
    expected = estimator(**params).fit(X, y)
    model = estimator(**params, device="cuda").fit(far_X, far_y)
    assert model.booster_.fingerprint() == expected.booster_.fingerprint()
    assert_same_bits(gpu.asnumpy(model.predict(far_X)), expected.predict(X))
