"""The shortcuts from X to bins change nothing: compiled loops, tables, threads and late imports."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

import gpuboost
from gpuboost import Dataset, GPUBoostClassifier
from tests.support import bin_sample, binned_arrays_of, levels_of


def awkward_columns(rows, seed=0):
    random = np.random.default_rng(seed)
    draws, shares = random.normal(size=rows), random.random(rows)
    columns = [
        draws,
        draws**7,
        np.rint(draws * 2) * 0.5,  # has -0.0
        np.rint(draws * 60),
        np.floor(np.exp(draws * 2)),
        np.maximum(draws, 0),
        np.minimum(draws, 0),
        np.where(shares < 0.9, 0, draws),
        np.where(shares < 0.4, 1.5, draws),
        np.where(shares < 0.3, np.nan, draws),
        np.where(shares < 0.3, np.copysign(np.inf, draws), draws),
        np.full(rows, np.nan),
        np.ones(rows),
        *(random.integers(count, size=rows) for count in (15, 16, 17, 255, 256)),
    ]
    return np.column_stack(columns)


def with_clashes(rows):
    random = np.random.default_rng(1)
    X = np.eye(40)[random.integers(40, size=rows)] * random.integers(1, 9, (rows, 1))
    X[random.integers(rows, size=30), random.integers(40, size=30)] = np.nan
    return X


def assert_same_with_and_without_jit(monkeypatch, X, **params):
    found = []
    for disabled, n_jobs in ("1", 1), ("0", 2):
        monkeypatch.setenv("GPUBOOST_DISABLE_JIT", disabled)
        dataset = Dataset(X, np.zeros(X.shape[0]), device="cpu", n_jobs=n_jobs, **params)
        found.append(binned_arrays_of(dataset))
    np.testing.assert_equal(*found)
    return dataset


FORMS = {
    "rows": np.asarray,
    "columns": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "strided": lambda X: np.tile(X, 9)[::-1, ::2],
    "frame": pd.DataFrame,
    "sparse": scipy.sparse.csr_array,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("rows", "sample"), [(1, 9), (700, 999), (36_000, 5000)])
def test_jit_finds_the_same_edges_and_bins(monkeypatch, form, rows, sample):
    with bin_sample(sample):
        assert_same_with_and_without_jit(monkeypatch, FORMS[form](awkward_columns(rows)))


@pytest.mark.parametrize("form", ["rows", "sparse"])
@pytest.mark.parametrize("max_bin", [2, 3, 16, 100])
def test_jit_cuts_alike_into_few_bins(monkeypatch, form, max_bin):
    for rows in (5, 40, 333, 3000):
        with bin_sample(1000):
            X = FORMS[form](awkward_columns(rows, rows))
            assert_same_with_and_without_jit(monkeypatch, X, max_bin=max_bin)


@pytest.mark.parametrize("form", ["rows", "sparse"])
def test_jit_stores_the_same_bundles_and_entries(monkeypatch, form):
    levels = np.random.default_rng(0).integers(-3, 700, size=9000)
    X = FORMS[form](np.column_stack([with_clashes(9000), levels]))
    dataset = assert_same_with_and_without_jit(monkeypatch, X, categorical_features=[40])
    assert len(binned_arrays_of(dataset)["entries"]) > 0


def test_recoding_leaves_a_sparse_matrix_as_it_was():
    X = scipy.sparse.csr_array(np.arange(5.0, 305.0)[:, None])
    Dataset(X, np.zeros(300), categorical_features=[0], device="cpu")
    np.testing.assert_array_equal(X.data, np.arange(5.0, 305.0))


@pytest.mark.parametrize("dtype", ["i1", "u1", "u8", "f2", "f4", "f8"])
def test_numbered_levels_and_labels_match_by_value(dtype):
    values = np.array([3, 4, 9, 127] if dtype[0] == "u" else [-128, -1, 0, 127], dtype)
    X = np.tile(values, 100)[:, None]
    for table in (X, pd.DataFrame(X)):
        model = GPUBoostClassifier(n_estimators=3, categorical_features=[0], device="cpu")
        model.fit(table, X[:, 0])
        assert list(levels_of(model, 0)) == sorted(values.tolist(), key=lambda n: (n != 0, n))
        np.testing.assert_array_equal(model.classes_, values, strict=True)
        np.testing.assert_array_equal(model.predict(table), X[:, 0])
    unseen = np.array([np.nan, 127.5, 128, 1e30, -np.inf, 5, -0.5, -129])[:, None]
    assert len(np.unique(model.predict_proba(unseen), axis=0)) == 1


@pytest.mark.parametrize(
    "series",
    [
        lambda labels: pd.Series(labels, dtype="string", index=np.arange(len(labels))[::-1]),
        lambda labels: pd.Series(labels, dtype="category"),
        pl.Series,
        lambda labels: pa.chunked_array([labels[:7], labels[7:]]),
    ],
)
def test_a_long_series_of_text_gives_the_classes_that_its_array_would(series):
    X = np.arange(20_000)[:, None] % 3
    y = series(np.array(["yes", "no", "maybe"])[X[:, 0]].tolist())
    model = GPUBoostClassifier(n_estimators=1, device="cpu").fit(X, y)
    np.testing.assert_array_equal(model.predict(X), np.asarray(y), strict=True)


def test_threads_learn_a_tall_frame_alike_and_name_its_first_fault(monkeypatch):
    codes = np.random.default_rng(0).integers(30, size=70_000)
    X = pd.DataFrame({"a": codes.astype(str), "b": codes, "c": pd.Categorical(codes % 7)})
    assert_same_with_and_without_jit(monkeypatch, X)
    with pytest.raises(ValueError, match="Column 'd' is in categorical_features"):
        Dataset(X.assign(d=codes / 2, e=0.5), codes, categorical_features=["d", "e"], n_jobs=2)


def test_help_waits_for_no_large_library():
    script = "import sys, gpuboost.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "gpuboost.params" in loaded
    assert not {"sklearn", "scipy", "pyarrow", "numba"} & set(loaded)


def test_every_public_name_is_found_and_no_other():
    assert all(getattr(gpuboost, name).__name__ == name for name in gpuboost.__all__)
    with pytest.raises(AttributeError, match="no attribute 'Model'"):
        gpuboost.Model  # noqa: B018
