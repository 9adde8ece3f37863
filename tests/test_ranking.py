"""LambdaRank against its written formula, and on awkward queries and grades."""

import numpy as np
import pytest

from tests.cases import estimator, fingerprint
from tests.loss_cases import sample, signal_of, uneven_weights
from tests.references import lambdarank, rows_by_node, staged_scores
from tests.support import is_leaf, trees_of

QID = np.arange(600) % 30


def ranker(**params):
    return estimator("lambdarank", **params)


def correlation(model, X):
    return np.corrcoef(model.predict(X), signal_of(X))[0, 1]


@pytest.mark.parametrize("weighted", [False, True])
def test_every_node_holds_the_sums_of_the_formula(device, weighted):
    rng = np.random.default_rng(0)
    qid = rng.permutation(np.repeat(np.arange(7), [1, 2, 9, 30, 31, 70, 5]))
    X, y = sample("lambdarank", len(qid))
    y = np.where(qid == 6, 0, y * 1.25)
    weights, offsets = uneven_weights(len(y)) ** weighted, rng.normal(size=len(y))
    model = ranker(device=device, num_leaves=60, min_child_samples=1)
    model.fit(X, y, weights, qid=qid, init_score=offsets)
    for tree, scores in zip(trees_of(model), staged_scores(model, X), strict=False):
        pulls = np.zeros((2, len(y)))
        for query in range(7):
            own = qid == query
            pulls[:, own] = lambdarank((scores[:, 0] + offsets)[own], y[own]) * weights[own]
        assert is_leaf(tree).sum() > 40
        for node, rows in zip(tree, rows_by_node(tree, X), strict=True):
            found = -node["value"] / 0.1 * node["weight"], node["weight"]
            assert found == pytest.approx(pulls[:, rows].sum(axis=1), abs=2e-5 * len(rows))


def test_a_pair_of_equal_scores_is_not_softened(device):
    model = ranker(device=device, n_estimators=1, min_child_samples=1)
    (tree,) = trees_of(model.fit([[0], [1]], [0, 1], qid=[5, 5]))
    swap = 1 - 1 / np.log2(3)
    assert tree["weight"][1:] == pytest.approx(np.log2(1 + swap) / 4, rel=1e-4)
    assert tree["value"][1:] == pytest.approx([-0.2, 0.2], rel=1e-4)


@pytest.mark.parametrize("weighted", [False, True])
def test_the_order_of_the_rows_changes_no_bit(device, weighted):
    X, y = sample("lambdarank")
    X, weights = np.rint(X), uneven_weights(600) ** weighted  # many rows of a query are alike
    order = np.random.default_rng(3).permutation(600)
    shuffled = ranker(device=device).fit(X[order], y[order], weights[order], qid=QID[order])
    assert fingerprint(shuffled) == fingerprint(ranker().fit(X, y, weights, qid=QID))


@pytest.mark.parametrize(
    "ids",
    [[f"query {own}" for own in QID], -QID, QID / 7, QID + 2**62, QID.astype(np.uint64) + 2**63],
    ids=["text", "negative", "fractions", "large", "unsigned"],
)
def test_query_ids_are_only_labels(device, ids):
    X, y = sample("lambdarank")
    expected = fingerprint(ranker().fit(X, y, qid=QID))
    assert fingerprint(ranker(device=device).fit(X, y, qid=ids)) == expected


def test_one_huge_query_among_single_rows():
    X, y = sample("lambdarank", 20_500)
    qid = np.maximum(np.arange(20_500) - 19_999, 0)
    model = ranker(n_estimators=10, learning_rate=0.2).fit(X, y, qid=qid)
    assert model.score(X[:20_000], y[:20_000], qid=qid[:20_000]) > 0.95
    assert correlation(model, X) > 0.4


@pytest.mark.parametrize(
    ("grades", "qid"),
    [(np.arange(600) % 4, np.arange(600)), (np.zeros(600), QID), (QID, QID)],
    ids=["single rows", "no relevant row", "equal grades"],
)
def test_queries_with_nothing_to_order_give_equal_scores(device, grades, qid):
    X, _ = sample("lambdarank")
    assert not ranker(device=device).fit(X, grades, qid=qid).predict(X).any()


@pytest.mark.parametrize("scale", [1e-300, 1e-17, 1e-9, 0.37, 40, 1e4, 1e99])
def test_grades_of_any_size(scale):
    X, y = sample("lambdarank", 1200)
    qid = np.arange(1200) % 100
    model = ranker(n_estimators=15, learning_rate=0.2).fit(X, y * scale, qid=qid)
    assert correlation(model, X) > 0.75
    assert 0.7 < model.score(X, y * scale, qid=qid) < 1


@pytest.mark.parametrize(
    ("y", "qid", "message"),
    [
        ([1, -1, 0], [0, 0, 0], "grade in y is negative.*first in row 1"),
        ([1, 2, 0], None, "pass qid"),
        ([1, 2, 0], [0, 0], "qid"),
        ([1, 2, 0], [0, np.nan, 1], "qid contains NaN"),
        ([1, 2, 0], ["a", None, "b"], "qid contains NaN or a missing"),
    ],
)
def test_bad_grades_and_ids_are_refused(y, qid, message):
    with pytest.raises(ValueError, match=message):
        ranker().fit(np.eye(3), y, qid=qid)
