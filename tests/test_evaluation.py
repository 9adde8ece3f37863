"""The curves of evaluation sets are the metrics of what the model predicts for those rows."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import metrics

from gpuboost import Dataset
from tests.cases import estimator, fingerprint, table


def assert_curve(model, name, X, y, weights=None, **offsets):
    """For the default metric of a regressor or a classifier."""
    if hasattr(model, "classes_"):
        metric, stages = "log_loss", model.staged_predict_proba(X, **offsets)
        options = {"sample_weight": weights, "labels": model.classes_}
        expected = [metrics.log_loss(y, own, **options) for own in stages]
    else:
        metric, stages = "squared_error", model.staged_predict(X, **offsets)
        expected = [metrics.mean_squared_error(y, own, sample_weight=weights) for own in stages]
    assert len(set(expected)) == model.n_estimators
    np.testing.assert_allclose(model.evals_result_[name][metric], expected, rtol=1e-9)


@pytest.mark.parametrize("loss", ["squared_error", "logistic", "softmax"])
@pytest.mark.parametrize("forest", [{}, {"boosting_type": "rf", "subsample": 0.6}])
def test_each_set_has_its_own_weights_and_leaves_the_model_alone(device, loss, forest):
    (X, y), held = table(loss), table(loss, rows=200, seed=1)
    weights = np.arange(200) % 4 * 0.7
    model = estimator(loss, device=device, **forest)
    model.fit(X, y, eval_set=[(X, y), held], eval_sample_weight=[None, weights])
    assert list(model.evals_result_) == ["valid_0", "valid_1"]
    assert_curve(model, "valid_0", X, y)
    assert_curve(model, "valid_1", *held, weights)
    assert fingerprint(model) == fingerprint(estimator(loss, **forest).fit(X, y))


@pytest.mark.parametrize(
    ("loss", "params"),
    [("softmax", {}), ("squared_error", {"boosting_type": "rf", "subsample": 0.6})],
)
def test_offsets_belong_to_their_rows(device, loss, params):
    (X, y), held = table(loss), table(loss, rows=200, seed=1)
    offsets = np.random.default_rng(0).normal(size=(800, 3) if loss == "softmax" else 800)
    weights = np.arange(200) % 3
    model = estimator(loss, device=device, **params).fit(
        X,
        y,
        init_score=offsets[:600],
        eval_set=[held],
        eval_sample_weight=[weights],
        eval_init_score=[offsets[600:]],
    )
    assert_curve(model, "valid_0", *held, weights, init_score=offsets[600:])


def shops(seed, cities):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"size": rng.normal(size=500), "city": rng.choice(list(cities), 500)})
    frame.loc[::7, "city"] = None
    return frame, frame["size"] + 3 * frame["city"].isin(list("bdz")) + 2 * frame["city"].isna()


def test_a_frame_is_read_by_name_and_may_have_new_levels(device):
    (X, y), (X_held, y_held) = shops(0, "bcdefg"), shops(1, "abdgz")
    X_held = X_held[["city", "size"]].astype({"city": "category"}).assign(extra=1)
    model = estimator(device=device).fit(X, y, eval_set=[(X_held, y_held)])
    assert model.feature_importances_.all()
    assert_curve(model, "valid_0", X_held, y_held)


@pytest.mark.parametrize("binned", [False, True])
def test_a_set_may_be_an_array_of_objects_wherever_predict_takes_one(binned):
    (X, y), (X_held, y_held) = shops(0, "bcdefg"), shops(1, "abdgz")
    data = [Dataset(X, y, device="cpu")] if binned else [X, y]
    model = estimator().fit(*data, eval_set=[(X_held.to_numpy(), y_held)])
    assert_curve(model, "valid_0", X_held, y_held)


@pytest.mark.parametrize("stored", [scipy.sparse.csr_array, scipy.sparse.csc_matrix, np.asarray])
@pytest.mark.parametrize("trained", [scipy.sparse.csr_array, np.asarray])
def test_sparse_sets_may_fill_cells_that_training_left_empty(device, trained, stored):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 30)) * (rng.random((900, 30)) < 0.08)
    X[:, 4] = rng.integers(1, 7, 900)
    X[600::2, 4] = 0  # a level that training never saw, and that takes no cell
    X[:600, [0, 2, 9]] = X[600:, 5] = 0
    y = X[:, 4] % 2 + 3 * X[:, [1, 3, 5, 10]].sum(axis=1)
    model = estimator(device=device, categorical_features=[4], min_child_samples=5)
    model.fit(trained(X[:600]), y[:600], eval_set=[(stored(X[600:]), y[600:])])
    assert model.feature_importances_[[4, 5]].all()
    assert_curve(model, "valid_0", X[600:], y[600:])


def test_a_dataset_is_its_own_evaluation_set(device):
    (X, y), held = table("softmax"), table("softmax", rows=100, seed=1)
    weights = np.arange(600) % 3
    data = Dataset(X, y, weights, device=device)
    model = estimator("softmax", device=device).fit(data, eval_set=[data, held])
    assert_curve(model, "valid_0", X, y, weights)
    assert_curve(model, "valid_1", *held)
    alone = estimator("softmax", device=device).fit(data, eval_set=data)
    assert alone.evals_result_ == {"valid_0": model.evals_result_["valid_0"]}


@pytest.mark.parametrize("name", ["X", "y", "sample_weight", "init_score", "qid"])
def test_a_dataset_does_not_pass_off_defaults_as_its_values(name):
    X, y = table()
    assert not hasattr(Dataset(X, y, y**2, init_score=y, qid=y > 0, device="cpu"), name)


def test_a_set_may_lack_a_class(device):
    X, y = table("softmax")
    labels = np.array(["low", "mid", "top"])[y]
    held = X[y > 0], labels[y > 0]
    model = estimator("softmax", device=device).fit(X, labels, eval_set=held)
    assert_curve(model, "valid_0", *held)


def test_several_metrics_do_not_disturb_each_other(device):
    def top_share(y, probabilities):
        share = probabilities.max(axis=1).mean()
        y[...] = probabilities[...] = 0
        return share

    (X, y), (X_held, y_held) = table("softmax"), table("softmax", rows=200, seed=1)
    model = estimator("softmax", device=device, eval_metric=["auc", top_share, "log_loss"])
    curves = model.fit(X, y, eval_set=[(X_held, y_held)]).evals_result_["valid_0"]
    stages = list(model.staged_predict_proba(X_held))
    areas = [metrics.roc_auc_score(y_held, own, multi_class="ovr") for own in stages]
    np.testing.assert_allclose(curves["auc"], areas)
    np.testing.assert_allclose(curves["top_share"], [own.max(axis=1).mean() for own in stages])
    assert_curve(model, "valid_0", X_held, y_held)


def test_a_rankers_curve_is_its_score(device):
    (X, y), (X_held, y_held) = table("softmax"), table("softmax", rows=200, seed=1)
    queries = np.arange(600) % 17
    model = estimator("lambdarank", device=device)
    model.fit(X, y, qid=queries, eval_set=[(X_held, y_held)], eval_qid=[queries[:200]])
    last = model.evals_result_["valid_0"]["ndcg@10"][-1]
    assert last == model.score(X_held, y_held, qid=queries[:200])


X, Y = table("logistic", rows=60)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"eval_set": X}, "eval_set must be a list of"),
        ({"eval_set": [X, Y]}, "eval_set must be a list of"),
        ({"eval_set": [(X, Y, Y)]}, "eval_set must be a list of"),
        ({"eval_set": [(X, Y), (X[:, :3], Y)]}, "eval_set 1: X has 3 features"),
        ({"eval_set": [(X, Y[1:])]}, "eval_set 0: .*59"),
        ({"eval_set": [(X, Y + 1)]}, "eval_set 0: y has the label 2"),
        ({"eval_set": [(X[:0], Y[:0])]}, "eval_set 0: .*0 sample"),
        ({"eval_set": [(X, Y)], "eval_sample_weight": Y}, "an item for each eval_set"),
        ({"eval_sample_weight": [Y]}, "an item for each eval_set"),
        ({"eval_set": [(X, Y)], "eval_sample_weight": [-Y]}, "eval_set 0: .*negative"),
        ({"eval_set": [(X, Y)], "init_score": Y}, "must be given together"),
        ({"eval_set": [Dataset(X, Y, device="cpu")]}, "other bins"),
    ],
)
def test_wrong_sets_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        estimator("logistic").fit(X, Y, **arguments)


def test_a_metric_needs_rows_that_it_can_measure():
    model = estimator("logistic", eval_metric="auc")
    with pytest.raises(ValueError, match="needs rows to measure"):
        model.fit(X, Y)
    with pytest.raises(ValueError, match=r"valid_0.*every class"):
        model.fit(X, Y, eval_set=[(X, Y * 0)])
