"""`cv` and `train`."""

from unittest.mock import patch

import numpy as np
import pytest
import scipy.sparse
from sklearn import metrics
from sklearn import model_selection as splitters

from gpuboost import Checkpoint, Dataset, GPUBoostRegressor, cv, train
from tests.cases import assert_same_bits, estimator, fingerprint, table

SMALL = {"n_estimators": 3, "num_leaves": 6, "min_child_samples": 5}
ROWS = np.arange(240)
X, Y = table(rows=len(ROWS))


def coarse(loss):
    """With so few values that every fold has them all, and so would find the same edges."""
    X, y = table(loss, rows=len(ROWS))
    return np.digitize(X, [-0.6, 0, 0.6]).astype(float), y


@pytest.mark.parametrize(
    ("loss", "params"),
    [
        ("squared_error", {"subsample": 0.7}),
        ("squared_error", {"objective": "huber", "boosting_type": "rf", "colsample_bynode": 0.5}),
        ("logistic", {"objective": "log_loss"}),
        ("softmax", {"objective": "log_loss"}),
    ],
)
def test_each_fold_is_the_fit_on_its_rows(device, loss, params):
    (X, y), folds = coarse(loss), splitters.KFold(3, shuffle=True, random_state=0)
    result = cv(SMALL | params, Dataset(X, y, device=device), folds)
    for number, (rows, held) in enumerate(folds.split(X)):
        model = estimator(loss, **SMALL, **params)
        model.fit(X[rows], y[rows], eval_set=[(X[held], y[held])])
        assert result.boosters[number].fingerprint() == fingerprint(model)
        assert_same_bits(result.predictions[held], model.booster_.predict(X[held]))
        ((metric, curve),) = model.evals_result_["valid_0"].items()
        assert result.fold_curves[metric][number].tolist() == curve
    np.testing.assert_allclose(result.curves[metric], result.fold_curves[metric].mean(axis=0))
    assert repr(result).startswith(f"<CVResult of 3 folds after 3 rounds: {metric} ")


def test_the_table_is_not_binned_again(device):
    data = Dataset(X, Y, device=device)
    with patch("gpuboost.data.binning.store_bins", side_effect=AssertionError):
        assert len(cv(SMALL, data).boosters) == 5
        with pytest.raises(AssertionError):
            Dataset(X, Y, device=device)


def assert_predictions(result, X, held_rows, **offsets):
    sums, counts = np.zeros(len(ROWS)), np.zeros(len(ROWS))
    for booster, held in zip(result.boosters, held_rows, strict=True):
        sums[held] += booster.predict(X, **offsets)[held]
        counts[held] += 1
    assert_same_bits(result.predictions[counts > 0], sums[counts > 0] / counts[counts > 0])
    assert np.isnan(result.predictions[counts == 0]).all()


@pytest.mark.parametrize(
    ("folds", "groups"),
    [
        (splitters.TimeSeriesSplit(3), None),
        (splitters.RepeatedKFold(n_splits=2, n_repeats=2, random_state=0), None),
        (splitters.GroupKFold(3), [f"shop {row % 7}" for row in ROWS]),
        ([(ROWS[:100], ROWS[150:]), (list(ROWS[:99:-1]), [5, 3, 8])], None),
        ([(ROWS % 3 == 0, ROWS % 3 == 1)], None),
        ([(ROWS // 2, ROWS[120:])], None),
    ],
    ids=["times", "repeats", "groups", "indices", "masks", "bootstrap"],
)
def test_any_folds_on_sparse_rows_with_weights_and_offsets(device, folds, groups):
    sparse = scipy.sparse.csr_array(np.hstack([X, X * (X > 1.3), np.eye(24)[ROWS % 24]]))
    weights, offsets = ROWS % 5, np.sin(ROWS)
    data = Dataset(sparse, Y, weights, init_score=offsets, device=device)
    pairs = folds if isinstance(folds, list) else list(folds.split(X, Y, groups))
    result = cv(SMALL, data, iter(folds) if folds is pairs else folds, groups=groups)
    held_rows = [ROWS[held][weights[held] > 0] for _, held in pairs]
    assert_predictions(result, sparse, held_rows, init_score=offsets)
    for booster, (rows, _) in zip(result.boosters, pairs, strict=True):
        assert booster.forest.nodes["count"][0] == np.count_nonzero(weights[rows])
    held, predictions = held_rows[0], result.boosters[0].predict(sparse, init_score=offsets)
    error = metrics.mean_squared_error(Y[held], predictions[held], sample_weight=weights[held])
    assert result.fold_curves["squared_error"][0, -1] == pytest.approx(error)


def test_a_splitter_sees_the_labels_of_rows_without_weight():
    labels, weights = np.array(list("abc"))[coarse("softmax")[1]], ROWS % 2
    folds = splitters.StratifiedKFold(2)
    data, params = Dataset(X, labels, weights, device="cpu"), SMALL | {"objective": "log_loss"}
    expected = cv(params, data, list(folds.split(X, labels)))
    assert_same_bits(cv(params, data, folds).predictions, expected.predictions)


def held_targets(params, data, folds, **options):
    seen = []

    def spy(y, predictions, sample_weight=None):
        seen.append(np.array(y.tolist(), int))
        return 0

    cv(params | {"n_estimators": 1, "eval_metric": spy}, data, folds, **options)
    return seen


def test_a_number_of_folds_is_stratified_among_the_rows_with_weight():
    data = Dataset(X, ROWS < 24, ROWS % 2, device="cpu")
    folds = held_targets({"objective": "log_loss"}, data, 4)
    assert [np.bincount(own).tolist() for own in folds] == [[27, 3]] * 4


def test_a_number_of_folds_is_shuffled_by_the_seed():
    data = Dataset(X, ROWS, device="cpu")
    first, again, other = (set(held_targets({"random_state": n}, data, 2)[0]) for n in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("ranking", [False, True])
def test_a_number_of_folds_keeps_groups_and_queries_together(device, ranking):
    ids = ROWS % 12
    data = Dataset(X, ids, qid=ids if ranking else None, device=device)
    folds = held_targets({}, data, 3, groups=None if ranking else ids)
    assert sorted(own for fold in folds for own in set(fold)) == list(range(12))


def test_a_rankings_curve_is_the_ndcg_of_the_held_out_queries(device):
    (X, y), ids, folds = coarse("softmax"), (ROWS % 12).astype(str), splitters.GroupKFold(2)
    result = cv(SMALL, Dataset(X, y, qid=ids, device=device), folds)
    for curve, (rows, held) in zip(
        result.fold_curves["ndcg@10"], folds.split(X, y, ids), strict=True
    ):
        model = estimator("lambdarank", **SMALL).fit(X[rows], y[rows], qid=ids[rows])
        assert_same_bits(result.predictions[held], model.predict(X[held]))
        assert curve[-1] == model.score(X[held], y[held], qid=ids[held])


def test_early_stopping_and_callbacks_watch_the_mean(device):
    params = SMALL | {"n_estimators": 40, "learning_rate": 0.8, "early_stopping_rounds": 2}
    folds, seen = splitters.KFold(3), []
    result = cv(
        params,
        Dataset(X, Y, device=device),
        folds,
        callbacks=lambda state: seen.append(state.results["validation"]["squared_error"]),
    )
    assert seen == result.curves["squared_error"].tolist()
    assert result.best_iteration == np.argmin(seen) + 1 == len(seen) - 2
    assert len(set(result.fold_curves["squared_error"].argmin(axis=1))) > 1
    assert {own.round_count for own in result.boosters} == {result.best_iteration}
    assert_predictions(result, X, [held for _, held in folds.split(X)])


@pytest.mark.parametrize(
    ("folds", "message"),
    [
        (1, "folds must be an integer that is at least 2"),
        (True, "folds must be an integer"),
        (500, "500"),
        (None, "folds must be a number, a splitter or pairs"),
        ("five", "folds must be a number, a splitter or pairs"),
        ([], "no fold"),
        (ROWS % 3, "Fold 0 is not a pair"),
        ([(ROWS, [])], "Fold 0: one of its sides has no rows"),
        ([(ROWS[1:], [0, 1])], "Fold 0 has a row on both"),
        ([([0], [1]), ([0], [240])], "Fold 1: a side must be row numbers from 0 to 239"),
        ([([0], [1.5])], "must be row numbers"),
        ([([True, False], [False, True])], "240 booleans"),
    ],
)
def test_wrong_folds_are_refused(folds, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cv(SMALL, Dataset(X, Y, device="cpu"), folds)


def test_what_cannot_work_in_cv_is_refused(tmp_path):
    data = Dataset(X, Y, device="cpu")
    with pytest.raises(ValueError, match="validation_fraction has no effect"):
        cv({"validation_fraction": 0.2}, data)
    with pytest.raises(ValueError, match="groups has no effect"):
        cv(SMALL, data, [([0], [1])], groups=ROWS)
    with pytest.raises(ValueError, match="groups"):
        cv(SMALL, data, groups=ROWS[1:])
    with pytest.raises(ValueError, match="not in `cv`"):
        cv(SMALL, data, callbacks=[Checkpoint(tmp_path / "model"), lambda state: 1 / 0])
    with pytest.raises(ValueError, match="query on both"):
        cv(SMALL, Dataset(X, ROWS, qid=ROWS % 3, device="cpu"), [([0, 1], [3])])
    with pytest.raises(ValueError, match="Fold 0: The class 1 has no row"):
        cv({"objective": "log_loss"}, Dataset(X, ROWS // 120, device="cpu"), [([0], [200])])


@pytest.mark.parametrize(
    ("loss", "params", "qid"),
    [
        ("squared_error", {}, {}),
        ("squared_error", {"objective": "poisson"}, {}),
        ("softmax", {"objective": "log_loss", "class_weight": {0: 3}}, {}),
        ("lambdarank", {}, {"qid": ROWS % 9}),
    ],
)
def test_train_gives_the_estimators_booster(device, loss, params, qid):
    X, y = table("softmax", rows=len(ROWS))
    sets = {"eval_set": [(-X, y)], "eval_sample_weight": [ROWS % 3]}
    sets |= {"eval_qid": [ROWS % 4]} if qid else {}
    booster = train(SMALL | params, Dataset(X, y, device=device, **qid), **sets)
    model = estimator(loss, **SMALL, **params).fit(X, y, **qid, **sets)
    assert booster.fingerprint() == fingerprint(model)
    assert booster.evals_result == model.evals_result_


def test_an_estimator_may_stand_for_the_parameters_and_stays_unfitted():
    data, model = Dataset(X, Y, device="cpu"), GPUBoostRegressor(**SMALL)
    assert train(model, data).fingerprint() == train(SMALL, data).fingerprint()
    assert_same_bits(cv(model, data).predictions, cv(SMALL, data).predictions)
    assert not hasattr(model, "booster_")


@pytest.mark.parametrize("function", [train, cv])
def test_wrong_arguments_are_refused(function):
    data = Dataset(X, Y, device="cpu")
    with pytest.raises(TypeError, match="must be a Dataset"):
        function(SMALL, X)
    with pytest.raises(TypeError, match="must be a dict or an estimator"):
        function(GPUBoostRegressor, data)
    with pytest.raises((TypeError, ValueError), match="num_leafs"):
        function({"num_leafs": 3}, data)
    with pytest.raises(ValueError, match="binned with 255"):
        function({"max_bin": 7}, data)
    with pytest.raises(ValueError, match="pass qid"):
        function({"objective": "lambdarank"}, data)
    with pytest.raises(ValueError, match="qid is for rankings"):
        function({"objective": "huber"}, Dataset(X, Y, qid=ROWS % 9, device="cpu"))
    with pytest.raises(ValueError, match="set objective to 'log_loss'"):
        function(SMALL, Dataset(X, (Y > 0).astype(str), device="cpu"))
    with pytest.raises(ValueError, match="set objective to 'log_loss'"):
        function({"class_weight": "balanced"}, data)
