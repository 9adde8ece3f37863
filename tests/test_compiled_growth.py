"""The compiled grower gives NumPy's trees on any number of threads, and loads only when it pays."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import scipy.sparse

from gpuboost import GPUBoostClassifier, GPUBoostRegressor
from gpuboost.callbacks import Callback
from tests.cases import fingerprint, random_case
from tests.support import (
    COMPILE_SECONDS,
    LOAD_SECONDS,
    fresh_payback,
    growing_by,
    tuned,
    without_column_copy,
)

pytest.importorskip("numba")

ROWS = 36_000  # several threads share a node, a table is flushed on the way, and a walk has blocks
CATEGORIES = {"categorical_features": [3, 4, 5], "categorical_encoding": "subset"}
OPTIONS = {
    "plain": {},
    "categories": CATEGORIES,
    "classes": CATEGORIES | {"colsample_bynode": 0.5, "subsample": 0.7},
    "sparse": {"colsample_bytree": 0.6},
    "wide": {"colsample_bytree": 0.7, "num_leaves": 12},
    "constraints": {
        "monotone_constraints": {0: 1, 1: -1, 7: 1, 9: 1},
        "interaction_constraints": [[0, 1, 9], [1, 7, 3]],
        "reg_alpha": 1.0,
        "max_delta_step": 1.0,
    },
    "weights": {"data_sample_strategy": "goss", "learning_rate": 0.6},
    "refit": {"objective": "absolute_error", "min_child_samples": 500},
}


@cache
def table_for(name):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, 11))
    X[:, 3], X[:, 5] = rng.integers(0, 40, ROWS), rng.integers(0, 3, ROWS)
    X[:, 4] = rng.pareto(0.3, ROWS) % 900 // 1
    y = X[:, 0] * X[:, 1] + np.sin(X[:, 3]) + X[:, 4] % 3 + X[:, 7] + rng.normal(size=ROWS)
    X[:, 1::2][rng.random((ROWS, 5)) < 0.1] = np.nan
    y += np.isnan(X[:, 9])
    if name == "sparse":
        blocks = [
            scipy.sparse.random(ROWS, n, s, random_state=n) for n, s in ((99, 0.02), (6, 0.3))
        ]
        X = scipy.sparse.hstack([*blocks, np.eye(20)[rng.integers(0, 20, ROWS)]]).tocsr()
        y = X @ rng.normal(size=X.shape[1])
    elif name == "wide":
        X = rng.normal(size=(1500, 300))
        y = X @ rng.normal(size=300)
    elif name == "classes":
        y = np.digitize(y, [0, 1, 3])
    return X, y, rng.lognormal(0, 6, ROWS) if name == "weights" else None


def fit(name, callbacks=None, **params):
    X, y, weights = table_for(name)
    kind = GPUBoostClassifier if name == "classes" else GPUBoostRegressor
    model = kind(n_estimators=3, device="cpu", **OPTIONS[name] | params)
    model.fit(X, y, sample_weight=weights, eval_set=[(X, y)], callbacks=callbacks)
    return fingerprint(model), model.evals_result_


@pytest.mark.parametrize("policy", ["leafwise", "depthwise", "symmetric"])
@pytest.mark.parametrize("name", OPTIONS)
def test_threads_that_share_a_node_give_numpys_trees(name, policy):
    params = {"grow_policy": policy} | ({"num_leaves": 16} if policy == "symmetric" else {})
    with growing_by("numpy"):
        expected = fit(name, **params)
    for n_jobs in (1, 2, 5):
        with growing_by("jit"):
            assert fit(name, n_jobs=n_jobs, **params) == expected


@pytest.mark.parametrize("seed", range(2000, 2060))
def test_random_case(seed):
    case = random_case(seed)
    with growing_by("numpy"):
        expected = fingerprint(case.fit("cpu"))
    knobs = [{}, {"histogram_slots": 2}, {"batch_size": 5, "histogram_slots": 11}][seed % 3]
    with growing_by("jit"), tuned(**knobs):
        assert fingerprint(case.fit("cpu")) == expected


@pytest.mark.parametrize("name", ["classes", "sparse", "weights"])
def test_a_fit_can_change_over_between_two_rounds(name):
    class Switch(Callback):
        def after_round(self, state):
            os.environ["GPUBOOST_DISABLE_JIT"] = "0"

    with growing_by("numpy") as used:
        expected = fit(name)
        assert used == {"NumpySteps"}
        assert fit(name, [Switch()]) == expected
    assert used == {"NumpySteps", "CompiledSteps"}


@pytest.mark.parametrize("way", ["numpy", "jit"])
@pytest.mark.parametrize("name", ["categories", "sparse"])
def test_splits_can_read_the_bins_by_row(name, way):
    expected = fit(name)
    with growing_by(way), without_column_copy():
        assert fit(name) == expected


def test_fits_on_more_threads_than_cores_do_not_disturb_each_other():
    with growing_by("jit"), ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda n_jobs: fit("categories", n_jobs=n_jobs), [1, 8, 8, 8]))
    assert found[1:] == found[:1] * 3


def test_a_first_small_fit_does_not_import_numba(tmp_path):
    script = """
import sys, numpy, gpuboost
X = numpy.random.default_rng(0).random((500, 8))
gpuboost.GPUBoostRegressor(n_estimators=20, device="cpu").fit(X, X[:, 0])
assert "numba" not in sys.modules
"""
    variables = {"GPUBOOST_EAGER_JIT": "0", "GPUBOOST_DISABLE_JIT": "0"}
    variables["NUMBA_CACHE_DIR"] = str(tmp_path)
    subprocess.run([sys.executable, "-c", script], env=os.environ | variables, check=True)


def test_a_machines_first_fit_compiles_only_if_it_is_long_and_later_ones_always(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    first = fresh_payback("one")
    first.add(0.9 * LOAD_SECONDS)
    first.end_fit()
    assert not first.is_due
    first.add(0.2 * LOAD_SECONDS)
    first.add(LOAD_SECONDS)
    assert not first.is_due
    first.end_fit()
    assert first.is_due

    for version, seconds, is_due in [
        ("one", 0.9 * LOAD_SECONDS, False),
        ("one", LOAD_SECONDS, True),
        ("two", LOAD_SECONDS, False),
        ("three", COMPILE_SECONDS, True),
    ]:
        later = fresh_payback(version)
        later.add(seconds)
        assert later.is_due == is_due


def test_a_cache_that_cannot_be_written_only_makes_each_process_the_first(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "file"))
    for payback in (fresh_payback("one"), fresh_payback("one")):
        payback.add(LOAD_SECONDS)
        assert not payback.is_due
        payback.add(COMPILE_SECONDS)
        assert payback.is_due
