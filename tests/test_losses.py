"""Each loss against its written formula."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from sklearn.metrics import r2_score
from sklearn.utils.class_weight import compute_sample_weight

from tests.cases import fingerprint, raw_scores
from tests.loss_cases import (
    RATES,
    REGRESSIONS,
    ROBUST,
    model_for,
    sample,
    signal_of,
    uneven_weights,
)
from tests.references import (
    best_quantiles,
    finite_differences,
    row_losses,
    rows_by_node,
    staged_scores,
)
from tests.support import initial_scores_of, is_leaf, recorded_samples, trees_of


def offsets_for(rows):
    return np.random.default_rng(2).normal(0.3, 0.5, rows)


@pytest.mark.parametrize(("loss", "power"), [*((loss, 1.5) for loss in RATES), ("tweedie", 1.2)])
def test_every_node_holds_the_sums_of_finite_differences(device, loss, power):
    X, y = sample(loss, 80)
    weights, offsets = uneven_weights(80), offsets_for(80)
    shape = {"tweedie_variance_power": power} if loss == "tweedie" else {}
    model = model_for(loss, device=device, min_child_samples=2, max_delta_step=0, **shape)
    model.fit(X, y, weights, init_score=offsets)
    for tree, scores in zip(trees_of(model), staged_scores(model, X), strict=False):
        gradients, hessians = finite_differences(loss, scores + offsets[:, None], y, 0, power=power)
        assert len(tree) == 15
        for node, rows in zip(tree, rows_by_node(tree, X), strict=True):
            expected = gradients[rows] @ weights[rows], hessians[rows] @ weights[rows]
            found = -node["value"] / 0.1 * node["weight"], node["weight"]
            assert found == pytest.approx(expected, abs=3e-4 * len(rows))


@pytest.mark.parametrize("loss", [*ROBUST, "exponential"])
def test_refitted_losses_split_on_true_gradients_and_hessians_of_one(device, loss):
    X, y = sample(loss, 200)
    weights = uneven_weights(200)
    model = model_for(loss, device=device).fit(X, y, weights)
    for tree, scores in zip(trees_of(model)[1:], staged_scores(model, X)[1:], strict=False):
        gradients = finite_differences(loss, scores, y, 0, 1e-7)[0] * weights
        reached = rows_by_node(tree, X)
        masses = [weights[rows].sum() for rows in reached]
        merits = np.array([gradients[rows].sum() ** 2 for rows in reached]) / masses
        splits = np.flatnonzero(~is_leaf(tree))
        lefts = tree["left"][splits]
        assert tree["weight"] == pytest.approx(masses, rel=1e-3)
        expected = merits[lefts] + merits[lefts + 1] - merits[splits]
        assert tree["gain"][splits] == pytest.approx(expected, rel=3e-3, abs=1e-8)


@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0.5, 3)])
def test_an_exponential_leaf_takes_the_newton_step_of_finite_differences(device, l1, l2):
    (X, y), weights = sample("exponential", 300), uneven_weights(300)
    model = model_for("exponential", device=device, reg_alpha=l1, reg_lambda=l2).fit(X, y, weights)
    for tree, scores in zip(trees_of(model), staged_scores(model, X), strict=False):
        derivatives = np.array(finite_differences("exponential", scores, y, 0)) * weights
        for node, rows in zip(tree, rows_by_node(tree, X), strict=True):
            gradient, hessian = derivatives[:, rows].sum(axis=1)
            step = -(gradient - np.clip(gradient, -l1, l1)) / (hessian + l2)
            assert not is_leaf(node) or node["value"] / 0.1 == pytest.approx(step, abs=1e-6)


def assert_is_refitted(loss, alpha, value, residuals, weights):
    low, high = best_quantiles(residuals, weights, alpha if loss == "quantile" else 0.5)
    if loss == "huber":
        low, high = (
            start + np.average((residuals - start).clip(-alpha, alpha), weights=weights)
            for start in (low, high)
        )
    assert low - 1e-9 <= value <= high + 1e-9


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("loss", "alpha"), [("absolute_error", 0.9), ("quantile", 0.25), ("huber", 0.4)]
)
def test_leaves_are_refitted_to_their_residuals(device, loss, alpha, weighted):
    X, y = sample(loss, 300)
    weights, offsets = uneven_weights(300) ** weighted, offsets_for(300)
    model = model_for(loss, device=device, alpha=alpha).fit(X, y, weights, init_score=offsets)
    for tree, scores in zip(trees_of(model), staged_scores(model, X), strict=False):
        residuals = y - offsets - scores[:, 0]
        for node, rows in zip(tree, rows_by_node(tree, X), strict=True):
            if is_leaf(node):
                assert_is_refitted(loss, alpha, node["value"] / 0.1, residuals[rows], weights[rows])


@pytest.mark.parametrize("sampling", [{"subsample": 0.4}, {"data_sample_strategy": "goss"}])
@pytest.mark.parametrize("loss", ["quantile", "huber"])
def test_a_refit_weighs_the_sampled_rows_as_the_search_did(device, loss, sampling):
    (X, y), weights = sample(loss, 300), uneven_weights(300)
    model = model_for(loss, device=device, alpha=0.7, learning_rate=1.25, **sampling)
    with recorded_samples() as samples:
        model.set_params(min_child_samples=12).fit(X, y, weights)
    for tree, scores, factors in zip(
        trees_of(model), staged_scores(model, X)[:-1], samples, strict=True
    ):
        assert 60 < np.count_nonzero(factors) < 160
        for node, rows in zip(tree, rows_by_node(tree, X), strict=True):
            rows = rows[factors[rows] > 0]
            own = (weights * factors)[rows]
            assert (node["count"], node["weight"]) == pytest.approx((len(rows), own.sum()), 1e-3)
            if is_leaf(node):
                assert_is_refitted(loss, 0.7, node["value"] / 1.25, (y - scores[:, 0])[rows], own)


def test_an_even_leaf_takes_the_middle_of_its_two_medians():
    X, y = np.c_[[0, 0, 0, 0, 1, 1, 1, 1]], np.array([0, 1, 3, 9, 20, 21, 27, 99])
    model = model_for("absolute_error", n_estimators=1, learning_rate=1, min_child_samples=1)
    assert model.fit(X, y).predict([[0], [1]]).tolist() == [2, 24]


@pytest.mark.parametrize("loss", [*ROBUST, *RATES])
def test_max_delta_step_bounds_every_leaf(loss):
    model = model_for(loss, max_delta_step=0.25, learning_rate=0.5).fit(*sample(loss))
    assert np.abs(np.concatenate(trees_of(model))["value"]).max() == pytest.approx(0.125)


@pytest.mark.parametrize("extra", ["nothing", "weights", "weights and offsets"])
@pytest.mark.parametrize("loss", [*REGRESSIONS, "exponential"])
def test_the_initial_score_minimises_the_loss(device, loss, extra):
    X, y = sample(loss, 301)
    weights = uneven_weights(301) ** (extra != "nothing")
    offsets = offsets_for(301) if "offsets" in extra else None
    model = model_for(loss, device=device, n_estimators=1).fit(X, y, weights, init_score=offsets)
    (start,) = initial_scores_of(model)

    def total(score):
        scores = score + (np.zeros(301) if offsets is None else offsets)
        return row_losses(loss, scores[:, None], y) @ weights

    if loss == "exponential" and offsets is not None:
        assert start == 0
    else:
        assert start == pytest.approx(minimize_scalar(total, tol=1e-12).x, abs=1e-6)


@pytest.mark.parametrize("alpha", [0.1, 0.5, 0.9])
def test_a_quantile_has_its_share_of_new_rows_below_it(alpha):
    model = model_for("quantile", alpha=alpha, n_estimators=20, learning_rate=0.2)
    X, y = sample("quantile", 5000, seed=1)
    below = y < model.fit(*sample("quantile", 5000)).predict(X)
    assert below.mean() == pytest.approx(alpha, abs=0.025)


@pytest.mark.parametrize(("loss", "power"), [("poisson", 1), ("gamma", 2)])
def test_the_ends_of_the_tweedie_family(loss, power):
    models = model_for(loss), model_for("tweedie", tweedie_variance_power=power)
    assert len({fingerprint(model.fit(*sample(loss))) for model in models}) == 1


def test_an_offset_turns_counts_into_rates():
    X, _ = sample("poisson", 3000)
    rng = np.random.default_rng(1)
    exposure, rates = 10 ** rng.uniform(6, 9, 3000), 1e-6 * np.exp(signal_of(X) / 2)
    model = model_for("poisson", n_estimators=30, learning_rate=0.3, num_leaves=15)
    model.fit(X, rng.poisson(exposure * rates), init_score=np.log(exposure))
    assert r2_score(np.log(rates), np.log(model.predict(X))) > 0.9
    counts = model.predict(X, init_score=np.log(exposure))
    assert counts == pytest.approx(model.predict(X) * exposure, rel=1e-12)


def test_the_exponential_loss_scores_half_the_log_odds():
    X, y = sample("exponential")
    model = model_for("exponential").fit(X, y)
    negative, positive = model.predict_proba(X).T
    assert model.decision_function(X) == pytest.approx(np.log(positive / negative) / 2)


# Class weights


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("loss", ["logistic", "softmax", "exponential"])
def test_class_weights_are_sample_weights(device, loss, weighted):
    X, y = sample(loss)
    labels, weights = np.array(["ash", "elm", "oak"])[y], uneven_weights(600) ** weighted
    by_class = model_for(loss, device=device, class_weight={"elm": 4}).fit(X, labels, weights)
    by_row = model_for(loss).fit(X, labels, weights * np.where(y == 1, 4, 1))
    assert raw_scores(by_class, X) == pytest.approx(raw_scores(by_row, X), abs=1e-12 * weighted)


def test_balanced_classes_have_equal_totals():
    X, y = sample("softmax")
    model = model_for("softmax", class_weight="balanced")
    by_row = model_for("softmax").fit(X, y, compute_sample_weight("balanced", y))
    assert raw_scores(model.fit(X, y), X) == pytest.approx(raw_scores(by_row, X), abs=1e-9)
    assert initial_scores_of(model.fit(X, y, uneven_weights(600))) == pytest.approx(-np.log(3))


@pytest.mark.parametrize("chosen", [{7: 1}, {1: 0}, {1: -1}, {1: np.nan}, {1: np.inf}, {1: "2"}])
def test_bad_class_weights_are_refused(chosen):
    with pytest.raises(ValueError, match=r"^class_weight"):
        model_for("logistic", class_weight=chosen).fit(*sample("logistic"))
