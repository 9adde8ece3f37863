"""Derivatives, initial scores and link functions, against the losses as textbooks write them."""

import math

import numpy as np
import pytest
from scipy.special import expit, softmax

from tests.cases import LOSSES, assert_same_bits, estimator, raw_scores, table
from tests.references import finite_differences, rows_by_node, staged_scores
from tests.support import initial_scores_of, portable_exp, portable_log, trees_of


def weights_for(y, weighted):
    weights = np.random.default_rng(1).uniform(0.3, 3, len(y)) if weighted else np.ones(len(y))
    return weights / np.median(weights)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
def test_every_node_holds_the_sums_of_finite_differences(device, loss, weighted):
    X, y = table(loss, rows=60, classes=4)
    weights, rate = weights_for(y, weighted), 0.4
    model = estimator(
        loss,
        device=device,
        n_estimators=4,
        num_leaves=20,
        learning_rate=rate,
        min_child_samples=1,
        max_delta_step=0,
    ).fit(X, y, sample_weight=weights)

    stages = staged_scores(model, X)
    outputs = stages[0].shape[1]
    damping = outputs / (outputs - 1) if loss == "softmax" else 1
    for position, tree in enumerate(trees_of(model)):
        boosting_round, output = divmod(position, outputs)
        gradients, hessians = finite_differences(loss, stages[boosting_round], y, output)
        assert len(tree) > 3
        for node, rows in zip(tree, rows_by_node(tree, X), strict=True):
            expected = [gradients[rows] @ weights[rows], damping * hessians[rows] @ weights[rows]]
            found = [-node["value"] / rate * node["weight"], node["weight"]]
            assert found == pytest.approx(expected, abs=1e-4 * len(rows))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
def test_the_initial_scores_minimise_the_loss(device, loss, weighted):
    X, y = table(loss)
    y[:200] = 1
    weights = weights_for(y, weighted)
    model = estimator(loss, device=device).fit(X, y, sample_weight=weights)
    scores = np.tile(initial_scores_of(model), (len(y), 1))
    for output in range(scores.shape[1]):
        gradients, _ = finite_differences(loss, scores, y, output)
        assert np.average(gradients, weights=weights) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("loss", LOSSES)
def test_predictions_are_the_sum_of_the_trees(loss):
    X, y = table(loss)
    X[::5, 0] = np.nan
    model = estimator(loss, n_estimators=10, num_leaves=20).fit(X, y)
    unseen, _ = table(seed=1)
    unseen[np.random.default_rng(0).random(unseen.shape) < 0.2] = np.nan
    assert_same_bits(raw_scores(model, unseen), staged_scores(model, unseen)[-1].squeeze())


@pytest.mark.parametrize("learning_rate", [0.3, 30, 3000])
@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_probabilities_follow_from_the_scores(loss, learning_rate):
    X, y = table(loss)
    model = estimator(loss, learning_rate=learning_rate).fit(X, y)
    scores = model.decision_function(X)
    expected = expit(np.c_[-scores, scores]) if loss == "logistic" else softmax(scores, axis=1)
    np.testing.assert_allclose(model.predict_proba(X), expected, rtol=1e-14, atol=1e-300)


def test_portable_exp_is_within_a_few_last_places():
    rng = np.random.default_rng(0)
    halfway = (np.arange(-1000, 1000) + 0.5) * math.log(2)  # where the reduced argument is largest
    x = np.concatenate([rng.uniform(-700, 700, 20_000), rng.normal(0, 1, 20_000), halfway])
    expected = np.array([math.exp(value) for value in x])
    assert (np.abs(portable_exp(x) - expected) <= 2 * np.spacing(expected)).all()


def test_portable_exp_is_one_at_zero_and_never_zero_or_infinite():
    least, one, most = portable_exp(np.array([-np.inf, 0.0, np.inf]))
    assert one == 1
    assert 0 < least < 1e-300
    assert 1e300 < most < np.inf


def test_portable_log_is_within_a_few_last_places():
    rng = np.random.default_rng(0)
    near = np.outer([1, 2**0.5, 2**-0.5], 1 + np.outer([-1, 1], np.logspace(-16, -1, 300)))
    x = np.concatenate([10 ** rng.uniform(-307, 308, 20_000), rng.uniform(0.5, 2, 20_000), *near])
    expected = np.array([math.log(value) for value in x])
    assert (np.abs(portable_log(x) - expected) <= 3 * np.spacing(np.abs(expected))).all()
