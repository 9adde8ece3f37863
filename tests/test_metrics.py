"""Each metric against scikit-learn's. The models are small, so that many scores tie."""

from functools import partial

import numpy as np
import pytest
from sklearn import metrics

from tests.cases import raw_scores
from tests.loss_cases import model_for, sample, uneven_weights
from tests.references import row_losses

OF_NUMBERS = {
    "squared_error": metrics.mean_squared_error,
    "rmse": metrics.root_mean_squared_error,
    "absolute_error": metrics.mean_absolute_error,
    "mae": metrics.mean_absolute_error,
    "quantile": partial(metrics.mean_pinball_loss, alpha=0.3),
    "huber": lambda y, found, sample_weight: np.average(
        row_losses("huber", found[:, None], y, 0.3), weights=sample_weight
    ),
}
OF_RATES = {
    "poisson": metrics.mean_poisson_deviance,
    "tweedie": partial(metrics.mean_tweedie_deviance, power=1.3),
    "gamma": metrics.mean_gamma_deviance,
}
WEIGHTS = {
    "plain": None,
    "uneven": uneven_weights(400) * 7 * (np.arange(400) % 9 > 0),
    "wild": 10 ** np.random.default_rng(0).uniform(-6, 6, 400),
}
with_weights = pytest.mark.parametrize("weights", WEIGHTS.values(), ids=WEIGHTS)


def last_values(model):
    return {name: curve[-1] for name, curve in model.evals_result_["valid_0"].items()}


def evaluated(loss, weights, scale=1, **params):
    (X, y), (unseen, truth) = sample(loss), sample(loss, 400, seed=1)
    model = model_for(loss, num_leaves=4, **params)
    model.fit(X, y * scale, eval_set=[(unseen, truth * scale)], eval_sample_weight=[weights])
    return model, unseen, truth * scale


@with_weights
@pytest.mark.parametrize(
    ("loss", "scale"),
    [("squared_error", 1), ("huber", 1e12), ("poisson", 1), ("gamma", 1e-12), ("gamma", 1e9)],
)
def test_metrics_of_numbers(device, loss, scale, weights):
    chosen, params = dict(OF_NUMBERS), {"alpha": 0.3, "device": device}
    if loss in OF_RATES:
        chosen |= {name: OF_RATES[name] for name in ("poisson", "tweedie", loss)}
        params["tweedie_variance_power"] = 1.3
    model, X, y = evaluated(loss, weights, scale, eval_metric=list(chosen), **params)
    expected = {
        name: own(y, model.predict(X), sample_weight=weights) for name, own in chosen.items()
    }
    assert last_values(model) == pytest.approx(expected, rel=1e-11, abs=0)


@with_weights
@pytest.mark.parametrize("loss", ["logistic", "exponential", "softmax"])
@pytest.mark.parametrize("mix", [{}, {"boosting_type": "rf", "subsample": 0.5}], ids="+".join)
def test_metrics_of_classes(device, loss, mix, weights):
    names = ["log_loss", "error", "auc", "average_precision"]
    names += [] if loss == "softmax" else ["exponential"]
    model, X, y = evaluated(loss, weights, eval_metric=names, device=device, **mix)
    chances, weighting = model.predict_proba(X), {"sample_weight": weights}
    own = chances if loss == "softmax" else chances[:, 1]
    expected = {
        "log_loss": metrics.log_loss(y, chances, **weighting),
        "error": metrics.zero_one_loss(y, model.predict(X), **weighting),
        "auc": metrics.roc_auc_score(y, own, multi_class="ovr", **weighting),
        "average_precision": metrics.average_precision_score(y, own, **weighting),
    }
    if loss != "softmax":
        odds_against = (1 / chances[np.arange(400), y]) - 1
        expected["exponential"] = np.average(np.sqrt(odds_against), weights=weights)
    assert len(np.unique(chances, axis=0)) < 200
    assert last_values(model) == pytest.approx(expected, rel=1e-9)


@with_weights
@pytest.mark.parametrize("depth", [1, 5, None])
def test_ndcg(device, depth, weights):
    (X, y), (unseen, grades) = sample("lambdarank"), sample("lambdarank", 400, seed=1)
    qid = np.random.default_rng(0).permutation(np.sqrt(np.arange(400) + 25).astype(int))
    grades, name = np.where(qid == 7, 0, grades * 1.5), f"ndcg@{depth}" if depth else "ndcg"
    model = model_for("lambdarank", device=device, num_leaves=4, eval_metric=[name, "ndcg@10"])
    extras = {"eval_set": [(unseen, grades)], "eval_qid": [qid], "eval_sample_weight": [weights]}
    scores = raw_scores(model.fit(X, y, qid=np.arange(600) % 30, **extras), unseen)

    masses = np.ones(400) if weights is None else weights
    queries = [(qid == own) & (masses > 0) for own in np.unique(qid)]
    each = [metrics.ndcg_score([2 ** grades[q] - 1], [scores[q]], k=depth) for q in queries]
    expected = np.average(each, weights=[masses[own].mean() for own in queries])
    assert last_values(model)[name] == pytest.approx(expected, rel=1e-9)
    assert model.score(unseen, grades, weights, qid=qid) == last_values(model)["ndcg@10"]


def test_a_query_of_one_row_scores_one_if_the_row_is_relevant():
    X, y = sample("lambdarank")
    model = model_for("lambdarank").fit(X, y, qid=np.arange(600) % 30)
    assert model.score(X[:4], [0, 1e-300, 0.5, 5000], qid=list("abcd")) == pytest.approx(0.75)


@pytest.mark.parametrize("loss", ["logistic", "softmax", "poisson"])
def test_a_function_gets_predictions_and_weights(loss):
    metric = metrics.mean_poisson_deviance if loss == "poisson" else metrics.log_loss
    model, X, y = evaluated(loss, WEIGHTS["uneven"], eval_metric=metric)
    expected = metric(y, model.booster_.predict(X), sample_weight=WEIGHTS["uneven"])
    assert last_values(model)[metric.__name__] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("loss", "name"),
    [
        *((own, own) for own in ("squared_error", "huber", "quantile", "gamma", "exponential")),
        ("logistic", "log_loss"),
        ("softmax", "log_loss"),
    ],
)
def test_the_default_metric_is_the_loss(loss, name):
    assert list(last_values(evaluated(loss, None)[0])) == [name]


@pytest.mark.parametrize(
    ("loss", "metric"),
    [
        ("squared_error", "auc"),
        ("squared_error", "poisson"),
        ("squared_error", "ndcg"),
        ("logistic", "rmse"),
        ("softmax", "exponential"),
        ("logistic", []),
        ("logistic", ["auc", 3]),
    ],
)
def test_a_metric_that_does_not_suit_the_objective_is_refused(loss, metric):
    with pytest.raises(ValueError, match=r"^eval_metric must"):
        evaluated(loss, None, eval_metric=metric)


def test_an_area_needs_rows_of_every_class():
    X, y = sample("logistic")
    with pytest.raises(ValueError, match="auc needs rows of every class"):
        model_for("logistic", eval_metric="auc").fit(X, y, eval_set=[(X[y == 1], y[y == 1])])
