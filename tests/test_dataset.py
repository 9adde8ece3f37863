"""A `Dataset` is binned once, and gives every fit the model of a direct one."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone

from gpuboost import Dataset
from tests.cases import GOSS, LOSSES, assert_same_bits, estimator, fingerprint, random_case, table
from tests.frames import mixed_columns
from tests.support import emulated

DATA_PARAMS = ("max_bin", "categorical_features", "enable_bundle")


@pytest.mark.parametrize("seed", range(12))
def test_random_cases_give_the_model_of_a_direct_fit(device, seed):
    case = random_case(seed)
    others = {name: value for name, value in case.params.items() if name not in DATA_PARAMS}
    model = estimator(case.loss, **others, device="auto").fit(case.dataset(device))
    assert fingerprint(model) == fingerprint(case.fit("cpu"))
    assert model.device_.startswith(device)


def test_one_dataset_serves_many_fits_of_both_estimators(device):
    columns, signal = mixed_columns()
    X, y, weights = pd.DataFrame(columns), signal.astype(int), np.arange(len(signal)) % 3
    dataset = Dataset(X, y, weights, device=device, categorical_features=["code"])
    assert repr(dataset).startswith(f"<Dataset of 400 rows × 4 columns on {device}")
    for loss, params in [
        ("squared_error", {}),
        ("softmax", GOSS | {"random_state": 1}),
        ("softmax", {"num_leaves": 3}),
        ("squared_error", {}),
    ]:
        model = estimator(loss, **params, device=device).fit(dataset)
        expected = estimator(loss, **params, categorical_features=["code"]).fit(X, y, weights)
        assert fingerprint(model) == fingerprint(expected)
        assert_same_bits(model.predict(X.iloc[:, ::-1]), expected.predict(X))


def test_a_fit_bins_and_uploads_no_feature_again(emulator):
    X, y = table(features=40)
    dataset = Dataset(X, y, device="cuda")
    before = emulator.counters.snapshot()
    estimator(device="cuda").fit(dataset)
    assert before.launches["bin_rows"] > 0
    assert not (emulator.counters - before).launches.keys() & {"bin_rows", "find_gaps"}


def test_text_labels_suit_only_the_classifier():
    X, codes = table("logistic")
    dataset = Dataset(X, np.array(["no", "yes"])[codes], device="cpu")
    assert estimator("logistic").fit(dataset).classes_.tolist() == ["no", "yes"]
    with pytest.raises(ValueError, match=r"string|text"):
        estimator().fit(dataset)


@pytest.mark.parametrize(
    "conflict",
    [{"max_bin": 63}, {"categorical_features": [1]}, {"enable_bundle": False}, {"device": "cuda"}],
    ids="+".join,
)
def test_parameters_that_ask_for_other_bins_are_refused(conflict):
    X, y = table()
    fixed = {"max_bin": 15, "categorical_features": np.array([0])}
    dataset = Dataset(X.round(), y, device="cpu", **fixed)
    agreeing = estimator(max_bin=np.int64(15), categorical_features=(0,))
    assert fingerprint(agreeing.fit(dataset)) == fingerprint(estimator().fit(dataset))
    with pytest.raises(ValueError, match=f"{next(iter(conflict))} is .*Set it on the Dataset"):
        estimator(**conflict).fit(dataset)


def test_a_dataset_trains_on_its_own_card_only():
    with emulated(devices=2):
        dataset = Dataset(*table(), device="cuda:1")
        for device in ("auto", "cuda", "cuda:1"):
            assert estimator(device=device).fit(dataset).device_ == "cuda:1"
        for device in ("cpu", "cuda:0"):
            with pytest.raises(ValueError, match="the Dataset is on cuda:1"):
                estimator(device=device).fit(dataset)


def test_bad_arguments():
    X, y = table()
    for arguments, params, message in [
        ((X, None), {}, "requires y"),
        ((X, y[1:]), {}, "y must have one value for each"),
        ((X, y, -np.ones(len(y))), {}, "sample_weight is negative"),
        ((X, y), {"max_bin": 256}, "max_bin must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            Dataset(*arguments, **params, device="cpu")
    for extra in ({"y": y}, {"sample_weight": np.ones(len(y))}):
        with pytest.raises(ValueError, match="Pass it alone"):
            estimator().fit(Dataset(X, y, device="cpu"), **extra)


@pytest.mark.parametrize("form", ["array", "frame", "sparse", "cupy"])
@pytest.mark.parametrize("trained_on", ["cpu", "cuda"])
def test_later_changes_to_the_inputs_do_not_reach_it(gpu, trained_on, form):
    X, y = table()
    X, weights, named = (X * 2).round().astype(np.uint8), 1.0 + np.arange(len(y)) % 3, [1]
    expected = fingerprint(estimator(categorical_features=named).fit(X, y, weights))
    if form == "cupy":
        X, y, weights = map(gpu.asarray, (X, y, weights))
    given = {"frame": lambda X: pd.DataFrame(X, copy=False), "sparse": scipy.sparse.csr_array}
    matrix = given.get(form, lambda X: X)(X)
    dataset = Dataset(matrix, y, weights, device=trained_on, categorical_features=named)
    cells = matrix.data if form == "sparse" else X
    for array in (cells, y, weights):
        array.fill(0)
    named[0] = 2
    references = weakref.ref(cells), weakref.ref(matrix)
    del X, matrix, cells
    assert [reference() for reference in references] == [None, None]
    assert fingerprint(estimator(device=trained_on).fit(dataset)) == expected


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_it_holds_little_more_than_its_bins_and_gives_them_back(emulator, form):
    X, y = table(rows=4000, features=16)
    card = emulator.devices[0]
    gc.disable()
    try:
        dataset = Dataset(form(X), y, device="cuda")
        held = card.held_bytes
        assert X.size <= held < 2 * X.size
        model = estimator(device="cuda").fit(dataset)
        assert card.held_bytes == held
        del dataset
        assert card.held_bytes == 0
    finally:
        gc.enable()
    assert model.predict(X).shape == y.shape


@pytest.mark.parametrize("loss", LOSSES[:2])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda own: pickle.loads(pickle.dumps(own))])
def test_a_copy_or_a_pickle_gives_the_same_model(device, duplicate, loss):
    X, y = table(loss)
    dataset = Dataset(scipy.sparse.csr_array(X * (X > 2)), y, device=device)
    model = estimator(loss, device=device, min_child_samples=2)
    assert fingerprint(clone(model).fit(duplicate(dataset))) == fingerprint(model.fit(dataset))
