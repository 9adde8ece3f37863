"""Targets, weights, metrics and refitted leaves, when no worker has all the rows."""

from contextlib import nullcontext

import numpy as np
import pytest
from sklearn.base import clone

from gpuboost import GPUBoostRegressor
from tests.cards import on_cards
from tests.cases import estimator, fingerprint, largest_gap, option_case, table
from tests.support import Part, Share, asking_at_once, emulated, values_at
from tests.test_cluster_parity import assert_same_on_threads
from tests.threads import on_threads

ROWS = 90
FEW_LAST = np.repeat([2, 0], [ROWS - 10, 10])  # and worker 1 has none
OF_TARGETS = ("quantile", "sampled refit", "tweedie", "custom", "exponential", "class_weight", "rf")
OF_TARGETS += ("number metrics", "class metrics", "ndcg")


def fit_as_dealt(model, owners, X, y, **arguments):
    def work(peers):
        rows = np.flatnonzero(owners == peers.rank)
        own = {name: values[rows] for name, values in arguments.items()}
        # From a list, so that each worker's labels have a dtype of their own.
        labels = np.array(y[rows].tolist())
        fitted = clone(model).set_params(device=f"cuda:{peers.rank}" if on_gpus else "cpu")
        return fitted.fit(Part(X[rows], Share(len(X), peers, rows)), labels, **own)

    on_gpus, size = model.device == "cuda", int(owners.max()) + 1
    with emulated(devices=size) if on_gpus else nullcontext():
        return (on_cards if on_gpus else on_threads)(size, work)


def assert_same_as_dealt(model, owners, X, y, **arguments):
    expected = clone(model).set_params(device="cpu").fit(X, y, **arguments)
    for found in fit_as_dealt(model, owners, X, y, **arguments):
        assert fingerprint(found) == fingerprint(expected)
        assert found.evals_result_ == expected.evals_result_
    return found


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("group_count", "tied_share"), [(1, 0), (1, 0.8), (700, 0), (700, 0.8)])
def test_the_values_at_some_ranks(group_count, tied_share, is_weighted):
    rng = np.random.default_rng(0)
    pool = np.r_[rng.normal(size=200) * 10.0 ** rng.integers(-300, 300, 200), 0, 5e-324, -5e-324]
    values = rng.choice(np.r_[pool, np.nextafter(pool, 0)], 20_000)
    values[rng.random(len(values)) < tied_share] = -1 / 3  # too many to send, to the last bit
    groups, owners = np.arange(20_000) % group_count, rng.choice([0, 2], 20_000)
    units = rng.integers(1, 5, 20_000) if is_weighted else np.ones(20_000, int)
    ordered = [np.sort(values[groups == g].repeat(units[groups == g])) for g in range(group_count)]
    ranks = np.array(
        [[0, rng.integers(len(own)), len(own) // 2, len(own) - 1] for own in ordered]
    ).T

    def work(peers):
        own = owners == peers.rank
        sizes = units[own] if is_weighted else None
        return values_at(np, peers, values[own], ranks, groups[own], sizes)

    for found in on_threads(3, work):
        assert found.T.tolist() == [
            own[at].tolist() for own, at in zip(ordered, ranks.T, strict=True)
        ]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", OF_TARGETS)
def test_an_option_with_a_worker_that_has_no_rows(name, device):
    case = option_case(name, ROWS, min_child_samples=3, n_estimators=2, device=device)
    if name == "number metrics":
        case.params["eval_metric"] = ["rmse", "quantile"]
    weights = np.random.default_rng(0).lognormal(size=ROWS)
    model = estimator(case.loss, **case.params)
    assert_same_as_dealt(model, FEW_LAST, case.X, case.y, sample_weight=weights, **case.row_info)


def test_workers_that_lack_classes():
    X, y = table("softmax", ROWS)
    labels = np.array(["b", "a longer one", "cc"])[y]
    model = estimator("softmax", validation_fraction=0.3, eval_metric="auc", min_child_samples=3)
    found = assert_same_as_dealt(model.set_params(class_weight="balanced"), y + 1, X, labels)
    assert found.classes_.tolist() == ["a longer one", "b", "cc"]


def test_weights_that_are_equal_on_each_worker_or_all_zero_on_one():
    X, y = table(rows=ROWS)
    owners = np.arange(ROWS) % 3
    model = estimator(min_child_samples=3, reg_lambda=1, validation_fraction=0.2)
    assert_same_as_dealt(model, owners, X, y, sample_weight=np.array([3.0, 0, 0.1])[owners])


def test_tiny_rates_on_one_worker_only():
    X, y = table(rows=ROWS)
    y = np.exp(y - y.max()) * np.where(FEW_LAST, 1e-6, 0.5)
    model = estimator(objective="poisson", min_child_samples=3, min_child_weight=0.1)
    assert_same_as_dealt(model, FEW_LAST, X, y)


@pytest.mark.parametrize("metric", ["auc", "average_precision"])
def test_an_area_from_several_stretches_of_scores(metric):
    X, y = table("logistic", ROWS)
    model = estimator("logistic", validation_fraction=0.5, eval_metric=metric, min_child_samples=3)
    with asking_at_once(4):
        assert_same_as_dealt(model, np.arange(ROWS) % 3, X, y)


def test_queries_with_text_for_ids():
    X, y = table("softmax", ROWS)
    numbers = np.arange(ROWS) % 12
    model = estimator("lambdarank", validation_fraction=0.4, min_child_samples=3)
    assert_same_as_dealt(model, numbers % 3, X, y, qid=numbers.astype(str).astype(object))


@pytest.mark.parametrize("boosting_type", ["gbdt", "rf"])
def test_a_continued_model(boosting_type):
    X, y = table(rows=ROWS)
    model = estimator(boosting_type=boosting_type, subsample=0.8, min_child_samples=3)
    arguments = {"X": X, "y": y, "eval_set": [(X[:2], y[:2])]}
    assert_same_on_threads(model, size=3, init_model=clone(model).fit(**arguments), **arguments)


@pytest.mark.parametrize("is_training_set", [True, False])
def test_the_training_rows_are_known_in_a_set_that_is_dealt_otherwise(is_training_set):
    X, y = table(rows=ROWS)
    watched = y if is_training_set else y[::-1]
    model = GPUBoostRegressor(learning_rate=1.0, early_stopping_rounds=1, device="cpu")

    def work(peers):
        rows, others = (np.flatnonzero(np.arange(ROWS) // n % 2 == peers.rank) for n in (1, 7))
        sets = [(Part(X[others], Share(ROWS, peers, others)), watched[others])]
        return clone(model).fit(Part(X[rows], Share(ROWS, peers, rows)), y[rows], eval_set=sets)

    expected = clone(model).fit(X, y, eval_set=[(X, watched)])
    for found in on_threads(2, work):
        assert fingerprint(found) == fingerprint(expected)
        assert found.evals_result_ == expected.evals_result_


@pytest.mark.parametrize(
    ("name", "value", "fault"),
    [
        ("y", np.nan, "y contains NaN"),
        ("y", -1, "y must be at least 0, and is not"),
        ("sample_weight", -1, "sample_weight is negative"),
        ("init_score", 1e200, "init_score is beyond .*"),
    ],
)
def test_an_error_gives_the_row_of_the_whole_table(name, value, fault):
    arguments = {own: np.ones(ROWS) for own in ("y", "sample_weight", "init_score")}
    arguments["sample_weight"][::2], arguments[name][85] = 0, value
    with pytest.raises(ValueError, match=rf"{fault} in 1 row\(s\) of one worker, first in row 85"):
        fit_as_dealt(estimator(objective="poisson"), FEW_LAST, table(rows=ROWS)[0], **arguments)


def test_what_a_cluster_refuses():
    X, y = table("softmax", ROWS)
    with pytest.raises(ValueError, match="eval_metric cannot be a function on a cluster"):
        fit_as_dealt(estimator(eval_metric=largest_gap, validation_fraction=0.2), FEW_LAST, X, y)
    with pytest.raises(ValueError, match="The query 2 has rows on several workers"):
        fit_as_dealt(estimator("lambdarank"), FEW_LAST, X, y, qid=np.arange(ROWS) // 30)
    with pytest.raises(ValueError, match="labels in y are of types that cannot be sorted"):
        fit_as_dealt(estimator("logistic"), FEW_LAST, X, np.array([1] * 80 + ["a"] * 10, object))
    with pytest.raises(ValueError, match="Every sample_weight is zero"):
        fit_as_dealt(estimator(), FEW_LAST, X, y, sample_weight=np.zeros(ROWS))


@pytest.mark.parametrize("is_evaluated", [False, True])
def test_the_limit_on_rows_is_for_all_the_workers_together(is_evaluated):
    X, y = table(rows=ROWS)

    def work(peers):
        rows = np.arange(peers.rank, ROWS, 2)
        small, huge = (Part(X[rows], Share(total, peers, rows)) for total in (ROWS, 3 * 10**9))
        sets = [(huge, y[rows])] if is_evaluated else None
        estimator().fit(small if is_evaluated else huge, y[rows], eval_set=sets)

    with pytest.raises(ValueError, match="X has 3,000,000,000 samples, and the limit is"):
        on_threads(2, work)
