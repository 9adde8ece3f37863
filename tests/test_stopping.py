"""Early stopping, and the rows that `validation_fraction` holds out for it."""

import pickle

import numpy as np
import pytest

import gpuboost
from tests.cases import assert_same_bits, estimator, fingerprint, table

OVERFITS = {"n_estimators": 40, "learning_rate": 0.7, "min_child_samples": 2}


def scripted(values, higher_is_better):
    remaining = iter(values)
    return lambda y, predictions: ("script", next(remaining), higher_is_better)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("losses", "tol", "best", "last"),
    [
        ([5, 4, 6, 3, 7, 8, 1, 1], 0, 4, 6),
        ([5, 5, 5, 1, 1, 1, 1, 1], 0, 1, 3),
        ([5, 4, 3.5, 3, 2.5, 1, 1, 1], 1, 3, 5),
        ([5, 4.5, 4, 1, 1, 1, 1, 1], 1, 1, 3),
        ([8, 7, 6, 5, 4, 3, 2, 9], 0, 7, 8),
        ([np.inf, np.inf, 2, 3, 3, 1, 1, 1], 0, 3, 5),
    ],
)
def test_the_best_round_is_the_last_to_gain_more_than_tol(losses, tol, best, last, sign):
    metric = scripted(sign * np.array(losses), sign < 0)
    model = estimator(n_estimators=8, early_stopping_rounds=2, tol=tol, eval_metric=metric)
    model.fit(*table(rows=60), eval_set=[table(rows=9)])
    assert model.best_iteration_ == best
    assert len(model.evals_result_["valid_0"]["script"]) == last


@pytest.mark.parametrize(
    ("metrics", "choose"), [(["auc", "log_loss"], np.argmax), (["log_loss", "auc"], np.argmin)]
)
def test_it_watches_the_first_metric_of_the_last_set(device, metrics, choose):
    data, held = table("logistic", rows=200), table("logistic", rows=200, seed=1)
    model = estimator(
        "logistic", device=device, early_stopping_rounds=2, eval_metric=metrics, **OVERFITS
    )
    curve = model.fit(*data, eval_set=[data, held]).evals_result_["valid_1"][metrics[0]]
    assert 1 < model.best_iteration_ == choose(curve) + 1 == len(curve) - 2


def test_everything_uses_the_best_round(device, tmp_path):
    X, y = table("softmax", rows=200)
    model = estimator("softmax", device=device, early_stopping_rounds=2, **OVERFITS)
    checkpoint = gpuboost.Checkpoint(tmp_path / "checkpoint", period=1)
    model.fit(X, y, eval_set=[table("softmax", seed=1)], callbacks=[checkpoint])
    best = model.best_iteration_
    assert len(model.evals_result_["valid_0"]["log_loss"]) == best + 2
    expected = estimator("softmax", **OVERFITS | {"n_estimators": best}).fit(X, y)
    model.save(tmp_path / "model")
    for own in (model, gpuboost.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        for method in ("predict", "predict_proba", "decision_function", "apply"):
            assert_same_bits(getattr(own, method)(X), getattr(expected, method)(X))
        assert_same_bits(own.feature_importances_, expected.feature_importances_)
        assert len(list(own.staged_predict(X))) == own.best_iteration_ == best
        assert own.evals_result_ == model.evals_result_
    assert gpuboost.load(tmp_path / "checkpoint").fingerprint() == fingerprint(expected)


def held_out(device, loss, y, *, params=None, **row_info):
    """The targets of the held-out rows, as a metric gets them, and the model."""
    seen = []

    def spy(y, predictions, sample_weight=None):
        seen.append(y.tolist())
        return 0

    params = {"validation_fraction": 0.25, "n_estimators": 1} | (params or {})
    model = estimator(loss, device=device, eval_metric=spy, **params)
    model.fit(table(rows=len(y))[0], y, **row_info)
    return np.array(seen[0]), model


def test_held_out_rows_do_not_train(device):
    y = table()[1]
    held, model = held_out(device, "squared_error", y)
    is_held = np.isin(y, held)
    assert is_held.sum() == 150
    assert model.booster_.forest.nodes["count"][0] == 450
    _, spoilt = held_out(device, "squared_error", np.where(is_held, 1e6, y))
    _, changed = held_out(device, "squared_error", np.where(is_held, y, -y))
    assert fingerprint(spoilt) == fingerprint(model) != fingerprint(changed)


def test_the_curve_is_that_of_the_held_out_rows(device):
    (X, y), weights = table(), np.arange(600) % 3
    is_held = np.isin(y, held_out(device, "squared_error", y, sample_weight=weights)[0])
    assert is_held.sum() == 100
    assert weights[is_held].all()
    model = estimator(device=device, validation_fraction=0.25)
    model.fit(X, y, weights, eval_set=[(X, y)], eval_sample_weight=[weights * is_held])
    assert list(model.evals_result_) == ["valid_0", "validation"]
    np.testing.assert_allclose(*(own["squared_error"] for own in model.evals_result_.values()))


def test_the_seed_chooses_the_rows_and_early_stopping_holds_out_a_tenth():
    params = {"validation_fraction": None, "early_stopping_rounds": 1}
    first, again, other = (
        set(held_out("cpu", "squared_error", table()[1], params=params | {"random_state": seed})[0])
        for seed in (1, 1, 2)
    )
    assert len(first) == len(other) == 60
    assert first == again != other


def test_each_class_gives_its_share_but_never_its_last_row(device):
    y = np.random.default_rng(0).permutation(np.repeat(np.arange(5), [200, 1, 40, 2, 4]))
    held, _ = held_out(device, "softmax", y, params={"validation_fraction": 0.1})
    assert np.bincount(held.astype(int)).tolist() == [20, 0, 4, 1, 1]


def test_queries_are_held_out_whole(device):
    queries = np.random.default_rng(0).integers(20, size=300)
    held, _ = held_out(device, "lambdarank", queries * 1.0, qid=queries.astype(str))
    assert len(set(held)) == 5
    assert len(held) == np.isin(queries, held).sum()


@pytest.mark.parametrize(("fraction", "count"), [(0.01, 1), (0.99, 2)])
def test_a_tiny_table_keeps_a_row_on_each_side(device, fraction, count):
    params = {"validation_fraction": fraction}
    assert len(held_out(device, "squared_error", np.arange(3.0), params=params)[0]) == count


@pytest.mark.parametrize(
    ("loss", "y", "row_info", "message"),
    [
        ("squared_error", [1.0], {}, "only one row"),
        ("logistic", [0, 1], {}, "only one row of each class"),
        ("lambdarank", [0, 1, 2], {"qid": [7, 7, 7]}, "only one query"),
    ],
)
def test_too_little_to_hold_out_is_refused(loss, y, row_info, message):
    with pytest.raises(ValueError, match=message):
        estimator(loss, early_stopping_rounds=1).fit(np.ones((len(y), 1)), y, **row_info)
