"""Each limit is allowed, and one more is refused by name before any training."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

from gpuboost import Dataset
from tests.cases import estimator, table
from tests.support import LIMITS, with_limit

X, Y = table(rows=40, features=2)


def levels(count, form=np.asarray):
    """With a missing value, which is no level."""
    codes = np.r_[np.arange(39) % count, np.nan]
    return {"X": form(codes[:, None]), "categorical_features": [0]}


def words(count, frame):
    return {"X": frame({"x": [*(str(row % count) for row in range(39)), None]})}


def objects(columns):
    return pd.DataFrame(columns, dtype=object)


# For a count, the arguments of a fit that has so many; and the message for 21 with a limit of 20.
COUNTED = {
    "MAX_ROWS": [(lambda n: {"X": X[:n], "y": Y[:n]}, "X has 21 samples")],
    "MAX_FEATURES": [
        (lambda n, form=form: {"X": form(np.eye(40, n))}, "X has 21 features")
        for form in (np.asarray, pd.DataFrame, scipy.sparse.csr_array)
    ],
    "MAX_LEVELS": [
        (levels, "Column 0 .* levels"),
        (lambda n: levels(n, scipy.sparse.csr_array), "Column 0 .* levels"),
        (lambda n: levels(n, pd.DataFrame), "Column '0' has 21 levels"),
        (lambda n: words(n, pl.DataFrame), "Column 'x' has 21 levels"),
        (lambda n: words(n, objects), "Column 'x' has 21 levels"),
    ],
    "MAX_BINS": [(lambda n: levels(n - 1), "X has 21 bins and levels in all")],
    "MAX_CLASSES": [(lambda n: {"y": np.arange(40) % n, "loss": "softmax"}, "y has 21 classes")],
}


def fit(X=X, y=Y, weights=None, **params):
    return estimator(n_estimators=1, **params).fit(X, y, weights)


def assert_refused(emulator, message, **arguments):
    before = emulator.counters.snapshot()
    with pytest.raises(ValueError, match=message) as refusal:
        fit(**arguments, device="cuda")
    assert not (emulator.counters - before).launches.keys() & {"bin_rows", "count_exponents"}
    return str(refusal.value)


def test_every_limit_is_tested():
    others = {"MAX_LEAVES", "MAX_SYMMETRIC_DEPTH", "MAX_TARGET", "MAX_WEIGHT_RATIO"}
    assert LIMITS.keys() == {*COUNTED, *others}


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [(name, *case) for name, cases in COUNTED.items() for case in cases],
)
def test_a_lowered_limit_on_a_count(emulator, name, arguments, message):
    with with_limit(name, 20):
        fit(**arguments(20))
        assert "20" in assert_refused(emulator, message, **arguments(21))


def test_leaves(emulator):
    fit(num_leaves=LIMITS["MAX_LEAVES"])
    assert_refused(emulator, "num_leaves must be", num_leaves=LIMITS["MAX_LEAVES"] + 1)


def test_targets(emulator):
    y = np.sign(Y) * LIMITS["MAX_TARGET"]
    for device in ("cpu", "cuda"):
        assert np.isfinite(fit(y=y, device=device).predict(X)).all()
    assert_refused(emulator, "y is beyond", y=y * (1 + 1e-15))


def test_weights(emulator):
    weights = np.r_[LIMITS["MAX_WEIGHT_RATIO"], np.ones(39)]
    for device in ("cpu", "cuda"):
        assert fit(weights=weights, device=device).predict(X[:1]) == pytest.approx(Y[:1])
    weights[0] *= 1 + 1e-15
    assert_refused(emulator, "largest sample_weight", weights=weights)


@pytest.mark.parametrize(
    "form", [lambda shape: np.broadcast_to(0.0, shape), scipy.sparse.coo_array]
)
@pytest.mark.parametrize("axis", [0, 1])
def test_a_shape_past_the_real_limits_costs_no_memory(form, axis):
    shape = (LIMITS["MAX_ROWS"] + 1, 1) if axis == 0 else (1, LIMITS["MAX_FEATURES"] + 1)
    matrix, y = form(shape), np.broadcast_to(0.0, shape[0])
    model = fit()
    tracemalloc.start()
    for use in (model.fit, Dataset, lambda matrix, _: model.predict(matrix)):
        with pytest.raises(ValueError, match=f"{shape[axis]:,} .*the limit is {shape[axis] - 1:,}"):
            use(matrix, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


def test_the_limits_keep_their_promises():
    assert int(np.float32(LIMITS["MAX_LEVELS"] - 1)) == LIMITS["MAX_LEVELS"] - 1 < 2**24
    assert max(LIMITS["MAX_ROWS"], LIMITS["MAX_BINS"] + 4 * LIMITS["MAX_FEATURES"]) < 2**31
