"""The compiled loops over rows give NumPy's bits, on any number of threads."""

import os
import subprocess
import sys

import numpy as np
import pytest

from gpuboost import GPUBoostClassifier
from tests.support import Link, Loss, row_steps, statistics_of

pytest.importorskip("numba")

ROWS = 1301  # some blocks, and a part of a vector
AWKWARD = [0.0, -0.0, 1.0, 5e-324, 1e-40, 0.5, 36.8, 241.0, 700.0, 1e300, np.inf, np.nan]
OF_ONE_OUTPUT = [
    (Loss.SQUARED_ERROR, 0.0),
    (Loss.ABSOLUTE_ERROR, 0.0),
    (Loss.HUBER, 0.5),
    (Loss.QUANTILE, 0.3),
    (Loss.TWEEDIE, 1.0),
    (Loss.TWEEDIE, 1.4),
    (Loss.TWEEDIE, 2.0),
    (Loss.EXPONENTIAL, 0.0),
    (Loss.LOGISTIC, 0.0),
]


def bits(values):
    """NaN's sign and payload are the processor's to choose."""
    values = np.asarray(values)
    if values.dtype.kind != "f":
        return values.astype(np.int64)
    return np.where(np.isnan(values), np.nan, values).view(np.int64)


def assert_same_both_ways(step):
    with row_steps(compiled=False, n_jobs=1) as steps:
        expected = step(steps)
    for n_jobs in (1, 3):
        with row_steps(compiled=True, n_jobs=n_jobs) as steps:
            for own, wanted in zip(step(steps), expected, strict=True):
                np.testing.assert_array_equal(bits(own), bits(wanted), strict=True)


def awkward_numbers(rng, shape, awkward=AWKWARD):
    chosen = rng.choice(awkward, shape) * rng.choice([-1, 1], shape)
    return np.where(rng.random(shape) < 0.3, chosen, rng.normal(0, 3, shape))


def rows_for(loss, parameter, outputs, is_weighted):
    rng = np.random.default_rng(0)
    return {
        "loss": loss,
        "loss_parameter": parameter,
        "scores": awkward_numbers(rng, (outputs, ROWS)),
        "targets": rng.integers(0, max(outputs, 2), ROWS).astype(float),
        "weights": rng.lognormal(size=ROWS) if is_weighted else None,
    }


@pytest.mark.parametrize(("loss", "parameter"), [*OF_ONE_OUTPUT, (Loss.SOFTMAX, 0.0)])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_derivatives(loss, parameter, is_weighted):
    rows = rows_for(loss, parameter, 5 if loss == Loss.SOFTMAX else 1, is_weighted)
    assert_same_both_ways(lambda own: [own.derivatives(in_pairs=p, **rows) for p in (False, True)])


@pytest.mark.parametrize(
    ("loss", "parameter", "outputs"),
    [(*own, 1) for own in OF_ONE_OUTPUT]
    + [(Loss.ERROR_RATE, 0.0, 1), (Loss.ERROR_RATE, 0.0, 5), (Loss.SOFTMAX, 0.0, 5)],
)
def test_losses(loss, parameter, outputs):
    rows = rows_for(loss, parameter, outputs, is_weighted=True)
    assert_same_both_ways(lambda own: [own.losses(Link.IDENTITY, **rows)])


@pytest.mark.parametrize("query_count", [1, 4, 40, 900])
@pytest.mark.parametrize("scores", ["equal", "finite", "awkward"])
def test_lambdarank(query_count, scores):
    rng = np.random.default_rng(0)
    rows = rows_for(Loss.LAMBDARANK, 0.0, 1, is_weighted=query_count > 4)
    rows["queries"], rows["targets"] = rng.integers(0, query_count, ROWS), rng.poisson(1, ROWS) / 1
    if scores != "awkward":
        rows["scores"] = awkward_numbers(rng, (1, ROWS), AWKWARD[:-2]) * (scores == "finite")
    assert_same_both_ways(lambda own: [own.derivatives(in_pairs=p, **rows) for p in (False, True)])


@pytest.mark.parametrize("query_count", [1, 40, 900])
def test_ndcg(query_count):
    rng = np.random.default_rng(0)
    queries, grades = rng.integers(0, query_count, ROWS), rng.poisson(1, ROWS) / 1
    scores = awkward_numbers(rng, ROWS, AWKWARD[:-1]).clip(max=2)
    assert_same_both_ways(lambda own: [float(own.ndcg(queries, grades, scores))])


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize(
    ("top_count", "share"), [(0, 0), (0, 0.4), (0, 1), (1, 0), (200, 0.1), (ROWS, 0.5)]
)
def test_samples(outputs, top_count, share):
    derivatives = np.random.default_rng(0).normal(size=(2, outputs, ROWS)).round(1)

    def draw(steps):
        limit = int(share * 2**32)
        sample = steps.sample(derivatives, 2**64 - 3, top_count=top_count, draw_limit=limit)
        return sample.rows, [] if sample.factors is None else sample.factors

    assert_same_both_ways(draw)


@pytest.mark.parametrize("largest", [0.0, 5e-324, 1e-300, 1.0, 2.0**977, 2.0**978, np.inf, np.nan])
def test_exact_sums(largest):
    rng = np.random.default_rng(0)
    values = largest * rng.uniform(-1, 1, ROWS) ** 15
    values[ROWS - 2] = -largest
    assert_same_both_ways(lambda own: [own.sum_limbs(values)])


@pytest.mark.parametrize("is_sampled", [False, True])
def test_sums_of_groups(is_sampled):
    rng = np.random.default_rng(0)
    pairs = awkward_numbers(rng, (2, ROWS, 2), AWKWARD[:-3])
    groups = (rng.integers(0, 9, (2, ROWS)) + np.array([[0], [10]])).astype(np.int32)
    factors = rng.choice([0, 1, 7.3], ROWS) if is_sampled else None
    if is_sampled:
        pairs[:, factors == 0] = np.inf
    grouping = {"groups": groups, "run_length": 10, "group_count": 20, "factors": factors}
    assert_same_both_ways(lambda own: own.sum_groups(pairs, **grouping, max_bits=51))


@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_fit_with_screening_statistics_and_ordered_boosting(is_weighted):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, (60, 40, 5), (ROWS, 3)), rng.normal(size=ROWS)])
    y = (X[:, 0] + (X[:, 1] > 20) + (rng.random(ROWS) < 0.2)) % 3
    weights = rng.lognormal(size=ROWS) if is_weighted else None
    params = {"n_estimators": 3, "num_leaves": 4, "boosting_type": "ordered", "subsample": 0.7}

    def fit(steps):
        model = GPUBoostClassifier(
            **params, categorical_features=[0, 1, 2], device="cpu", n_jobs=steps.n_jobs
        ).fit(X, y, sample_weight=weights)
        return statistics_of(model)[0].values, model.predict_proba(X)

    assert_same_both_ways(fit)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_sums_by_slot(is_weighted):
    rng = np.random.default_rng(0)
    values, signs = rng.normal(size=(3, ROWS)), rng.choice(np.array([-1, 1], np.int8), ROWS)
    ids, weights = 2 * rng.integers(0, 30, ROWS), rng.random(ROWS) if is_weighted else None

    def add_up(steps):
        slots = steps.slots(ids, weights)
        return slots.sums(values, signs), slots.centred(values), *slots.moments(values)

    assert_same_both_ways(add_up)


SMALL_DEFAULT_FIT = """
import sys
import numpy as np
from gpuboost import GPUBoostClassifier

rng = np.random.default_rng(0)
X = rng.integers(0, 40, (400, 3))
y = X[:, 0] + rng.normal(0, 10, 400) > 20
model = GPUBoostClassifier(categorical_features=[0, 1], max_depth=2, device="cpu").fit(X, y)
assert model.booster_.encoding.statistics
assert "numba" not in sys.modules
"""


def test_a_small_default_fit_does_not_load_numba():
    lazy = os.environ | {"GPUBOOST_EAGER_JIT": "0"}
    subprocess.run([sys.executable, "-c", SMALL_DEFAULT_FIT], env=lazy, check=True)
