"""Bundles form where they should, spill what they cannot hold, and never change the model."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from gpuboost import Dataset
from tests.cases import estimator, fingerprint
from tests.support import byte_columns_of, entry_count_of, paths_taken, tuned

FORMS = {"dense": np.asarray, "sparse": scipy.sparse.csr_array, "frame": pd.DataFrame}
PARAMS = {"n_estimators": 2, "num_leaves": 12, "min_child_samples": 1}


def one_hot(rows, widths, seed=0):
    """A block for each width, and a target that depends on every column."""
    rng = np.random.default_rng(seed)
    X = np.hstack([rng.permutation(rows)[:, None] % width == np.arange(width) for width in widths])
    return X * np.float32(1), X @ rng.normal(size=X.shape[1])


def bundled(X, y, device, form="dense", **data_params):
    """The dataset and the paths that a fit took, having checked it against plain columns."""
    expected = estimator(**PARAMS, **data_params, enable_bundle=False).fit(X, y)
    dataset = Dataset(FORMS[form](X), y, device=device, **data_params)
    model = estimator(**PARAMS, device=device).fit(dataset)
    assert fingerprint(model) == fingerprint(expected)
    return dataset, paths_taken(dataset, model)


@pytest.mark.parametrize("form", FORMS)
def test_one_hot_blocks_take_a_column_each(device, form):
    dataset, paths = bundled(*one_hot(2000, [10, 100, 255]), device, form)
    assert (byte_columns_of(dataset), entry_count_of(dataset), paths) == (3, 0, {"bundles"})


def test_enable_bundle_false_shares_no_column(device):
    X, y = one_hot(2000, [3, 200])
    assert byte_columns_of(Dataset(X, y, device=device, enable_bundle=False)) == 203
    dataset = Dataset(FORMS["sparse"](X), y, device=device, enable_bundle=False)
    assert (byte_columns_of(dataset), entry_count_of(dataset)) == (3, 2000)


def test_dense_columns_are_not_bundled(device):
    X = np.random.default_rng(0).normal(size=(2000, 100))
    assert byte_columns_of(Dataset(X, X[:, 0], device=device)) == 100


@pytest.mark.parametrize("form", ["dense", "sparse"])
def test_shuffled_one_hot_columns_find_each_other(device, form):
    X, y = one_hot(6000, [10, 15, 20, 25])
    dataset, paths = bundled(X[:, np.random.default_rng(1).permutation(70)], y, device, form)
    assert (byte_columns_of(dataset), entry_count_of(dataset), paths) == (4, 0, {"bundles"})


@pytest.mark.parametrize("form", ["dense", "sparse"])
def test_more_bundles_than_are_open_at_once(device, form):
    with tuned(always_bundle=True):
        dataset, paths = bundled(*one_hot(600, [4] * 70), device, form)
    assert (byte_columns_of(dataset), entry_count_of(dataset), paths) == (70, 0, {"bundles"})


def test_a_block_wider_than_a_byte_takes_more_columns(device):
    dataset, _ = bundled(*one_hot(1400, [700]), device)
    assert (byte_columns_of(dataset), entry_count_of(dataset)) == (3, 0)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("stray", [1.0, -5.0, np.nan], ids=["clash", "rare bin", "missing"])
def test_what_the_sample_missed_is_spilled(device, form, stray):
    X, y = one_hot(4000, [8, 40])
    rows = np.flatnonzero(X[:, 2] == 0)[100:103]
    X[rows, 2], y[rows] = stray, 50
    with tuned(sample_rows=400, always_bundle=True):
        dataset, paths = bundled(X, y, device, form)
    assert (byte_columns_of(dataset), entry_count_of(dataset)) == (2, 3)
    assert paths == {"bundles", "spills"}


def test_rows_in_which_a_whole_bundle_clashes(device):
    X, y = one_hot(4000, [30])
    X[101:103], y[101:103] = 1, 50
    with tuned(sample_rows=300, always_bundle=True, chunk_bytes=2048):
        dataset, _ = bundled(X, y, device)
    assert (byte_columns_of(dataset), entry_count_of(dataset)) == (1, 2 * 29)


@pytest.mark.parametrize("form", FORMS)
def test_members_with_values_of_both_signs_missing_values_and_levels(device, form):
    values = np.random.default_rng(1).choice([-2, -1, 1, 3, np.nan], (3000, 1))
    X = np.where(one_hot(3000, [12])[0], values, 0)
    y = np.nan_to_num(X, nan=7) % 5 @ np.arange(12)
    with tuned(always_bundle=True):
        dataset, paths = bundled(X, y, device, form, categorical_features=[3, 11])
    assert (byte_columns_of(dataset), entry_count_of(dataset)) == (1, 0)
    assert "bundles" in paths


def test_columns_too_scarce_for_any_bundle_are_entries(device):
    X = (np.random.default_rng(0).random((3000, 1200)) < 1e-4) * np.float32(1)
    dataset, paths = bundled(X, X @ np.arange(1200), device, "sparse")
    assert "entries" in paths
    assert entry_count_of(dataset) > 0
