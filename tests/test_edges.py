"""Where a numeric feature is cut into bins."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from gpuboost import Dataset
from tests.cases import assert_same_bits, estimator, fingerprint, memoriser
from tests.support import (
    BIN_SAMPLE_ROWS,
    GRID_ROWS,
    bin_sample,
    bins_between,
    edges_of,
    levels_of,
    tuned,
)

FORMS = {"dense": np.asarray, "sparse": scipy.sparse.csr_array, "frame": pd.DataFrame}
LARGEST, TINIEST = np.finfo(float).max, np.finfo(float).smallest_subnormal


def edges(X, device="cpu", form="dense", weights=None, **params):
    dataset = Dataset(FORMS[form](X), np.zeros(len(X)), weights, device=device, **params)
    return [edges_of(dataset, feature) for feature in range(X.shape[1])]


def rows_in_bins(values, own_edges):
    return np.bincount(np.searchsorted(own_edges, values), minlength=len(own_edges) + 1)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "values",
    [
        1_700_000_000 + np.arange(6),
        1.7e9 + np.arange(6) / 1e6,
        1e50 * (1 + np.arange(6) * 2.0**-52),
        1e-50 * np.arange(-2, 4),
        TINIEST * np.arange(-2, 4),
        [-np.inf, -LARGEST, 0, np.nextafter(LARGEST, 0), LARGEST, np.inf],
    ],
    ids=["epoch", "microseconds", "1e50", "1e-50", "denormal", "infinite"],
)
def test_close_and_extreme_values_are_told_apart(device, form, values):
    X, y = FORMS[form](np.c_[values]), np.arange(6) * 7 % 11
    assert memoriser(device=device).fit(X, y).predict(X) == pytest.approx(y, abs=1e-2)


@pytest.mark.parametrize("form", [*FORMS, "nullable", "cupy"])
@pytest.mark.parametrize("base", [np.int64(2**53), np.int64(-(2**62)), np.uint64(2**63)], ids=str)
def test_integers_that_float64_would_merge_are_refused_unless_enough_remain(emulator, form, base):
    import cupy

    others = {"nullable": lambda X: pd.DataFrame(X).convert_dtypes(), "cupy": cupy.asarray}
    steps = np.arange(1200, dtype=base.dtype)

    def fit(offsets, weights=None, **params):
        X = (FORMS | others)[form](np.c_[steps, base + offsets])
        estimator(device="cuda", n_estimators=1, **params).fit(X, steps, weights)

    with pytest.raises(ValueError, match=f"Column '?1'? holds {base} and {base + 1}, which are"):
        fit(steps % 2)
    fit(steps % 2, categorical_features=[1])
    fit(steps % 2, weights=steps % 2)
    fit(steps % 2 * 2048)
    fit(steps // 2 * 2048 + steps % 2)


def test_unseen_finite_values_stay_apart_from_the_infinities(device):
    model = memoriser(device=device).fit([[-np.inf], [1], [np.inf]], [0, 4, 8])
    assert model.predict([[-LARGEST], [LARGEST]]) == pytest.approx([4, 4])


def with_rare_values(rows, counts):
    """For each count a column with so many values. All but 0 and 1 are in a single row."""
    rng = np.random.default_rng(0)
    X = (rng.random((rows, len(counts))) < 0.3) * 1.0
    for column, count in zip(X.T, counts, strict=True):
        rare = np.r_[np.nan, -0.0, -3, np.arange(2, count - 1)]
        column[rng.choice(rows, len(rare), replace=False)] = rare
    return X


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("max_bin", [7, 255])
def test_few_values_get_a_bin_each_though_the_sample_misses_them(device, form, max_bin):
    X = with_rare_values(6000, [3, max_bin - 1, max_bin, max_bin + 1])
    with bin_sample(100), tuned(chunk_bytes=2**16):
        *few, many = edges(X, device, form, max_bin=max_bin)
    for column, found in zip(X.T, few, strict=False):
        distinct = np.unique(column[column == column])
        assert found.tolist() == ((distinct[1:] + distinct[:-1]) / 2).tolist()
    assert 1 <= len(many) < max_bin / 2  # what the sample has
    with bin_sample(100):
        assert_same_bits(many, edges(X, max_bin=max_bin)[-1])


@pytest.mark.parametrize("form", ["dense", "sparse"])
def test_rare_values_at_the_real_size_of_the_sample(device, form):
    X = with_rare_values(2 * BIN_SAMPLE_ROWS, [30])
    assert len(edges(X, device, form)[0]) == 29


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("max_bin", [2, 16, 255])
def test_one_value_more_than_max_bin(device, form, max_bin):
    X = np.arange(4 * (max_bin + 1))[:, None] // 4 - 1.0
    (found,) = edges(X, device, form, max_bin=max_bin)
    assert max_bin / 2 <= len(found) + 1 <= max_bin
    assert rows_in_bins(X[:, 0], found).min() > 0


@pytest.mark.parametrize("form", ["dense", "sparse"])
@pytest.mark.parametrize("heavy", [[0.0], [-9.0], [0.3], [0.0, 0.5, 9.0]], ids=str)
def test_a_heavy_value_takes_one_bin_and_leaves_the_rest_theirs(device, form, heavy):
    light = np.random.default_rng(0).normal(size=1000)
    values = np.r_[light, np.repeat(heavy, 9000 // len(heavy))]
    (found,) = edges(values[:, None], device, form, max_bin=63)
    counts = rows_in_bins(values, found)
    heavy_bins = np.searchsorted(found, heavy)
    assert counts[heavy_bins].tolist() == [9000 // len(heavy)] * len(heavy)
    assert 58 <= len(counts) <= 63
    assert np.delete(counts, heavy_bins).max() <= 1000 / 54


@pytest.mark.parametrize("sample", [BIN_SAMPLE_ROWS, 100])
@pytest.mark.parametrize("form", FORMS)
def test_rows_of_weight_zero_leave_no_value_and_no_level(device, form, sample):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=900), rng.integers(5, size=(900, 2)), np.zeros(900)]
    y, weights = X[:, 0] + X[:, 1] + X[:, 2] % 2, rng.random(900) < 0.6
    X[~weights] = rng.normal(size=X[~weights].shape) * 100
    X[~weights, 0] = np.nan
    model = estimator(device=device, categorical_features=[2], num_leaves=20, max_bin=31)
    with bin_sample(sample):
        expected = fingerprint(model.fit(X[weights], y[weights]))
        assert fingerprint(model.fit(FORMS[form](X), y, weights)) == expected
    assert levels_of(model, 2) == (0, 1, 2, 3, 4)


def test_text_that_only_rows_of_weight_zero_have_is_unseen(device):
    frame = pd.DataFrame({"x": ["a", "b", "c", None]})
    model = memoriser(device=device).fit(frame, [0, 4, 6, 8], [1, 0, 1, 1])
    assert levels_of(model, 0) == ("a", "c")
    assert model.predict(frame) == pytest.approx([0, 8, 6, 8], abs=1e-2)


@pytest.mark.parametrize("form", FORMS)
def test_the_order_of_the_rows_changes_no_edge_and_no_level(device, form):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(2000, 2)).round(2), rng.integers(-9, 300, 2000)]
    X[rng.random(X.shape) < 0.5] = 0
    X[::3, 1] *= -1  # which makes some -0.0
    y = X[:, 0] + X[:, 1] + X[:, 2] % 2
    model = estimator(device=device, categorical_features=[2], max_bin=31, min_child_samples=2)
    model.set_params(categorical_encoding="subset")  # ordered statistics go by a row's position
    orders = np.arange(2000), np.argsort(y), np.argsort(-X[:, 1])
    assert len({fingerprint(model.fit(FORMS[form](X[rows]), y[rows])) for rows in orders}) == 1


def neighbours(values):
    with np.errstate(over="ignore"):
        return np.r_[values, np.nextafter(values, np.inf), np.nextafter(values, -np.inf)]


NASTY = {
    "normal": lambda draws: draws,
    "constant": lambda draws: np.full_like(draws, 1e299),
    "two values": lambda draws: np.sign(draws),
    "skewed": lambda draws: np.exp(40 * draws),
    "every exponent": lambda draws: np.sign(draws) * 10 ** (np.abs(draws) * 1e4 % 630 - 322),
    "huge": lambda draws: np.tanh(draws) * LARGEST,
    "almost huge": lambda draws: np.tanh(draws) * 1e300,
    "tiny": lambda draws: draws * 1e-300,
    "denormal": lambda draws: np.rint(draws * 300) * TINIEST,
    "adjacent floats": lambda draws: 1 + np.rint(draws * 30) * 2.0**-52,
    "narrow and far": lambda draws: -1e200 * (1 + np.rint(draws * 300) * 2.0**-50),
    "far outliers": lambda draws: np.where(np.abs(draws) > 2, draws * 1e250, draws * 1e-250),
    "infinite": lambda draws: np.where(np.abs(draws) > 1, np.copysign(np.inf, draws), draws),
    "missing": lambda draws: np.where(draws > 0, np.nan, draws),
}


@pytest.mark.parametrize("name", NASTY)
@pytest.mark.parametrize("without_jit", ["0", "1"])
def test_the_lookup_grid_agrees_with_a_binary_search(name, without_jit, monkeypatch):
    monkeypatch.setenv("GPUBOOST_DISABLE_JIT", without_jit)
    values = NASTY[name](np.random.default_rng(0).normal(size=GRID_ROWS))
    (own,) = edges(values[:, None])
    probes = np.r_[values, neighbours(np.r_[own, 0, LARGEST, -LARGEST]), np.nan]
    expected = np.where(np.isnan(probes), 0, np.searchsorted(own, probes) + 1)
    np.testing.assert_array_equal(bins_between(own, probes), expected)
