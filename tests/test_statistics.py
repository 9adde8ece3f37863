"""Ordered target statistics: their values, that they do not leak, and the models that hold them."""

import numpy as np
import pytest

from tests.cases import Case, assert_parity, assert_same_bits, estimator, fingerprint
from tests.statistics_support import CATEGORIES, coded_table
from tests.support import emulated


def coded(loss="squared_error", **params):
    return estimator(loss, **{"categorical_features": CATEGORIES} | params)


def with_unseen_levels(X):
    X = X.copy()
    X[::7, 0], X[::5, 2], X[::11, 3] = 777, 888, 9
    return X


# On a GPU

PARITY = {
    "host": {},
    "device": {"on_device": True, "params": {"categorical_encoding": "ordered"}},
    "classes": {"loss": "softmax", "weights": np.arange(1500) % 4 * 0.3},
    "queries": {"loss": "lambdarank", "row_info": {"qid": np.arange(1500) % 40}, "on_device": True},
    "offsets": {
        "params": {"objective": "huber"},
        "row_info": {"init_score": np.arange(1500) / 1500},
    },
    "sparse": {"sparse_format": "csr", "on_device": True, "tuning": {"chunk_bytes": 4096}},
    "bundles": {"params": {"enable_bundle": True}, "tuning": {"always_bundle": True}},
    "shapes": {"params": {"grow_policy": "symmetric", "boosting_type": "ordered"}},
    "held out": {"loss": "logistic", "params": {"validation_fraction": 0.2}},
}


@pytest.mark.parametrize("name", PARITY)
def test_a_gpu_gives_the_same_bits(emulator, name):
    case = Case(**PARITY[name])
    case.X, case.y = coded_table(case.loss, 1500)
    case.X[np.random.default_rng(0).random(case.X.shape) < 0.1] = 0
    case.params = case.params | {"categorical_features": CATEGORIES, "n_estimators": 2}
    assert assert_parity(case).booster_.encoding.statistics


@pytest.mark.parametrize("on_device", [False, True])
def test_a_checked_gpu_evaluates_predicts_and_continues_alike(on_device):
    (X, y), (V, v) = coded_table("softmax", 600), coded_table("softmax", 100, seed=1)
    V = with_unseen_levels(V)

    def fit(device, move):
        model = coded("softmax", device=device, n_estimators=1, num_leaves=4)
        for rows in (slice(None), slice(None), slice(200, None)):
            start = getattr(model, "booster_", None)
            model.fit(move(X[rows]), move(y[rows]), eval_set=[(move(V), move(v))], init_model=start)
        return model

    expected = fit("cpu", np.asarray)
    with emulated(check=True):
        import cupy

        model = fit("cuda", cupy.asarray if on_device else np.asarray)
        *_, staged = model.staged_predict_proba(cupy.asarray(V))
        assert_same_bits(staged.get(), expected.predict_proba(V))
    assert fingerprint(model) == fingerprint(expected)
    np.testing.assert_equal(model.evals_result_, expected.evals_result_)
