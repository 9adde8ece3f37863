"""Target statistics, screening and ordered boosting on several workers give one process's bits."""

from contextlib import nullcontext

import numpy as np
import pytest
import scipy.sparse

from tests.cards import fit_on_cards
from tests.cases import GOSS, assert_same_bits, estimator, fingerprint, option_case, table
from tests.statistics_support import (
    CATEGORIES,
    coded_table,
    effects,
    recorded_screenings,
    screening_sample,
    with_cluster_limits,
)
from tests.support import emulated, statistics_of, tuned
from tests.threads import deal, fit_on_threads

ORDERED = {"boosting_type": "ordered", "learning_rate": 0.6}
# Workers, and the seed that deals the rows: scattered, and in stretches.
TWO, FIVE = (2, 0), (5, 4)
ROWS = 600


def assert_as_one_process(model, X, y, cluster=FIVE, on_gpus=False, **arguments):
    """Also of what screening sees, which could differ and still come to the same choice."""
    size, seed = cluster
    fit = fit_on_cards if on_gpus else fit_on_threads
    with recorded_screenings() as samples, emulated(devices=size) if on_gpus else nullcontext():
        models = fit(model, X, y, size=size, seed=seed, **arguments)
    with recorded_screenings() as expected_samples:
        expected = model.fit(X, y, **arguments)
    assert sorted(samples) == sorted(expected_samples * size)
    for own in models:
        assert statistics_of(own) == statistics_of(expected)
        assert fingerprint(own) == fingerprint(expected)
        assert own.evals_result_ == expected.evals_result_
    return expected


def categorical(loss="squared_error", **params):
    return estimator(loss, **{"categorical_features": CATEGORIES, "n_estimators": 2} | params)


def paired_table(loss="squared_error", rows=ROWS, seed=0):
    """Its columns matter alone and in pairs."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.integers(0, [[36], [40], [5]], (3, rows))
    y = 3 * effects(a) + 2 * effects(b, 1) + 2 * effects(5 * a + c, 2)
    X = np.column_stack([a, rng.normal(size=rows), b, c])
    X[rng.random(X.shape) < 0.02] = np.nan
    cuts = {"logistic": [0], "softmax": [-2, 2], "lambdarank": [-2, 0, 2]}
    return X, np.digitize(y, cuts[loss]) if loss in cuts else y


def test_the_larger_cluster_has_a_worker_with_no_rows_and_one_that_lacks_levels():
    sizes = np.bincount(deal(ROWS, *FIVE), minlength=5)
    assert sizes.min() == 0
    assert sizes[sizes > 0].min() < 40


@pytest.mark.parametrize(
    ("loss", "params"),
    [
        ("squared_error", {}),
        ("squared_error", {"objective": "quantile", "alpha": 0.8}),
        ("squared_error", {"objective": "huber", "categorical_encoding": "ordered"}),
        ("logistic", {"validation_fraction": 0.3, "early_stopping_rounds": 2}),
        ("softmax", {}),
        ("lambdarank", {"validation_fraction": 0.3, "early_stopping_rounds": 2}),
    ],
)
@pytest.mark.parametrize(("sample_rows", "cluster"), [(ROWS, TWO), (280, (5, 11))])
def test_statistics_of_each_kind_of_target(loss, params, sample_rows, cluster):
    X, y = paired_table(loss)
    arguments = {"sample_weight": np.random.default_rng(0).choice([0, 0.5, 1, 3], ROWS)}
    if loss == "lambdarank":
        arguments["qid"] = np.arange(ROWS) * 7 % 75
    with screening_sample(sample_rows):
        model = assert_as_one_process(categorical(loss, **params), X, y, cluster, **arguments)
    assert statistics_of(model)


@pytest.mark.parametrize("on_gpus", [False, True])
def test_offsets_and_an_evaluation_set_with_unseen_levels(on_gpus):
    (X, y), other = paired_table(), coded_table(rows=40)
    offsets = {"init_score": np.sin(np.arange(ROWS)), "eval_init_score": [np.zeros(40)]}
    with screening_sample(199):
        model = assert_as_one_process(
            categorical(), X, y, on_gpus=on_gpus, eval_set=[other], **offsets
        )
    assert statistics_of(model)


@pytest.mark.parametrize("rare_count", [2, 120])
def test_the_sample_favours_rare_targets_and_has_each_class(rare_count):
    X, y = paired_table()
    labels = (y > np.sort(y)[-rare_count - 1]).astype(int)
    labels[-3:] = 2, 3, 2
    with screening_sample(100):
        assert_as_one_process(categorical("softmax"), X, labels, TWO if rare_count > 2 else FIVE)


def test_the_sample_of_a_sparse_table_whose_entries_only_some_workers_have():
    X, y = paired_table()
    scarce = np.zeros((ROWS, 8))
    scarce[np.arange(24), np.arange(24) % 8] = 1
    X = scipy.sparse.csr_array(np.column_stack([X, scarce]))
    with tuned(always_bundle=True):
        assert_as_one_process(categorical(), X, y + 9 * scarce.sum(axis=1))


def test_keys_and_sums_that_take_many_calls():
    with with_cluster_limits(keys=50, sums=3000):
        model = assert_as_one_process(categorical(), *paired_table())
    assert max(len(own.keys) for own in statistics_of(model)) > 400


@pytest.mark.parametrize("spare", [-1, 0])
def test_the_room_for_combinations_is_for_the_keys_of_all_workers(spare):
    X, y = paired_table()
    first = next(own for own in statistics_of(categorical().fit(X, y)) if len(own.columns) > 1)
    with with_cluster_limits(combined=len(first.keys) + spare):
        model = assert_as_one_process(categorical(), X, y, TWO)
    assert (first in statistics_of(model)) == (spare == 0)


def test_a_continued_fit_sees_the_ordered_means_again():
    X, y = paired_table()
    whole, start = (categorical(n_estimators=count).fit(X, y) for count in (4, 2))
    model = assert_as_one_process(categorical(), X, y, TWO, init_model=start)
    assert_same_bits(model.predict(X), whole.predict(X))


@pytest.mark.parametrize(
    "name",
    [
        *("poisson", "absolute_error", "tweedie", "exponential", "custom", "class_weight"),
        *("lambdarank", "ndcg", "monotone", "symmetric", "subsample", "sampled refit"),
    ],
)
def test_ordered_boosting(name):
    case = option_case(name, ROWS, **ORDERED)
    weights = np.random.default_rng(0).choice([0, 0.5, 1, 3], ROWS)
    model = estimator(case.loss, **case.params, min_child_weight=5)
    for cluster in (TWO, FIVE):
        assert_as_one_process(
            model, case.X, case.y, cluster, sample_weight=weights, **case.row_info
        )


@pytest.mark.parametrize("on_gpus", [False, True])
def test_ordered_boosting_sums_in_the_units_of_the_largest_gradient_on_any_worker(on_gpus):
    X, y = table(rows=ROWS, features=3)
    y[::150] *= 1e6
    model = estimator(**ORDERED | GOSS, n_estimators=2, num_leaves=3)
    assert_as_one_process(model, X, y, on_gpus=on_gpus)


@pytest.mark.parametrize("rows", [2, 3, 5])
def test_ordered_boosting_on_so_few_rows_that_a_half_may_be_empty(rows):
    assert_as_one_process(estimator(**ORDERED, min_child_samples=1), *table(rows=rows))


def test_ordered_boosting_needs_two_queries_in_all_and_not_on_each_worker():
    case = option_case("lambdarank", 20, **ORDERED)
    model = estimator(case.loss, **case.params, min_child_samples=2)
    assert_as_one_process(model, case.X, case.y, **case.row_info)
    with pytest.raises(ValueError, match="only one to train on"):
        fit_on_threads(model, case.X, case.y, size=2, qid=np.zeros(20, int))
