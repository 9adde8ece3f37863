"""A cluster trains the model that one process would, however the rows lie."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from distributed import Client, Security
from sklearn.base import clone

import gpuboost
from gpuboost import GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor
from gpuboost.dask import DaskGPUBoostClassifier, DaskGPUBoostRegressor
from tests.cases import GOSS, assert_same_bits, estimator, fingerprint, table
from tests.on_dask.support import (
    ON_ONE_CLUSTER,
    assert_same_model,
    dealt,
    dealt_at_random,
    in_chunks,
    local_cluster,
    on_dask,
    with_gpus,
)
from tests.test_cluster_parity import cluster_case

pytestmark = ON_ONE_CLUSTER


@pytest.mark.parametrize("seed", range(6))
def test_random_case(client, workers, seed):
    case, chosen = cluster_case(seed), workers[: (2, 5, 1)[seed % 3]]
    model, arguments = estimator(case.loss, **case.params), case.arguments()
    found = on_dask(model).fit(**dealt_at_random(client, arguments, workers, seed), workers=chosen)
    assert_same_model(found, model, **arguments)


@pytest.mark.parametrize(("size", "rows"), [(1, 60), (2, 16), (5, 5)])
def test_no_parameters(client, workers, size, rows):
    X, _ = table(rows=rows, features=2)
    arguments = {"X": X, "y": np.argsort(X[:, 0]) % 2}  # noise, so the search ends soon
    spread = dealt_at_random(client, arguments, workers, size)
    found = DaskGPUBoostClassifier().fit(**spread, workers=workers[:size])
    assert_same_model(found, GPUBoostClassifier(), **arguments)


def test_frames_whose_partitions_lack_classes_and_levels(client):
    X, y = table("softmax", rows=300)
    frame = pd.DataFrame({"x": X[:, 0], "y": np.array(["low", "mid", "top"])[y], "w": X[:, 1] ** 2})
    frame = frame.assign(town=np.array(list("abcdef"))[2 * y + (X[:, 2] > 0)]).sort_values("y")
    lazy = dd.from_pandas(frame.reset_index(drop=True), npartitions=7)
    lazy = lazy.assign(kind=lazy.town.astype("category"))
    lazy = lazy[~lazy.index.to_series().between(40, 90)]  # which empties a partition

    def arguments(own):
        X = own[["x", "town", "kind"]]
        return {
            "X": X,
            "y": own.y,
            "sample_weight": own.w,
            "eval_set": [(X.loc[:2], own.y.loc[:2])],
        }

    model = estimator("softmax", early_stopping_rounds=2, min_child_samples=2, **GOSS)
    found, local = on_dask(model).fit(**arguments(lazy)), arguments(lazy.compute())
    expected = assert_same_model(found, model, **local)
    assert (found.predict(arguments(lazy)["X"]).compute() == expected.predict(local["X"])).all()
    score = found.score(arguments(lazy)["X"], lazy.y, lazy.w)
    assert score == pytest.approx(expected.score(local["X"], local["y"], local["sample_weight"]))


@pytest.mark.parametrize("block", [np.asarray, scipy.sparse.csc_matrix, scipy.sparse.coo_array])
def test_chunks_across_columns_and_a_local_y(client, workers, block):
    X, y = table(rows=200)
    X[X < 0.3] = 0
    lazy = da.from_array(X, chunks=(120, 2)).map_blocks(block, meta=np.empty((0, 0)))
    found = on_dask(estimator()).fit(lazy, y, workers=workers[:3])
    expected = assert_same_model(found, estimator(), X=X, y=y)
    assert_same_bits(found.predict(lazy).compute(), expected.predict(X))


@pytest.mark.parametrize(
    "queries",
    [np.arange(240) // 50, np.arange(240) % 17, np.zeros(240)],
    ids=["adjacent", "scattered", "one"],
)
def test_queries_that_span_partitions(client, queries):
    X, y = table("lambdarank", rows=240)
    model, qid = estimator("lambdarank", n_estimators=1, subsample=0.7), queries.astype(str)
    lazy_X, lazy_y, lazy_qid = in_chunks(X, y, qid)
    found = on_dask(model).fit(lazy_X, lazy_y, qid=lazy_qid)
    expected = assert_same_model(found, model, X=X, y=y, qid=qid)
    assert found.score(lazy_X, lazy_y, qid=lazy_qid) == expected.score(X, y, qid=qid)


def test_fewer_rows_than_workers(client):
    X, y = table(rows=3)
    model = estimator(min_child_samples=1)
    assert_same_model(on_dask(model).fit(*in_chunks(X, y)), model, X=X, y=y)


def test_balanced_partitions_stay_and_others_are_spread(client, workers):
    def fetched_keys(bounds):
        def log(dask_worker):
            return [key for own in dask_worker.transfer_incoming_log for key in own["keys"]]

        client.run(lambda dask_worker: dask_worker.transfer_incoming_log.clear())
        lazy = [dealt(client, own, bounds, workers[:2] * 2) for own in table(rows=200)]
        on_dask(estimator()).fit(*lazy, workers=workers[:2])
        return [len(own) for own in map(client.run(log).get, workers[:2])]

    assert fetched_keys([0, 50, 102, 148, 200]) == [0, 0]
    assert fetched_keys([0, 190, 200]) == [0, 2]


@pytest.mark.parametrize("loss", ["squared_error", "logistic", "softmax"])
def test_predictions_are_lazy_and_equal(client, workers, loss):
    X, y = table(loss, rows=200)
    offsets = X[:, :3] if loss == "softmax" else X[:, 0]
    lazy_X, lazy_y = in_chunks(X, y)
    found = on_dask(estimator(loss)).fit(lazy_X, lazy_y, init_score=offsets, workers=workers[:2])
    expected = assert_same_model(found, estimator(loss), X=X, y=y, init_score=offsets)
    for method in "predict", "predict_proba", "decision_function", "shap_values", "apply":
        if hasattr(expected, method):
            options = {} if method == "apply" else {"init_score": offsets}
            lazy = getattr(found, method)(lazy_X, **options)
            wanted = getattr(expected, method)(X, **options)
            assert (lazy.shape, lazy.dtype) == (wanted.shape, wanted.dtype)
            np.testing.assert_allclose(lazy.compute(), wanted, rtol=0, atol=1e-9)
    assert found.score(lazy_X, lazy_y) == pytest.approx(expected.score(X, y))
    with pytest.raises(TypeError, match="Staged predictions"):
        found.staged_predict(lazy_X)


def test_the_graph_holds_the_model_once(client):
    X, y = table(rows=600)
    model = DaskGPUBoostRegressor()
    model.booster_, model.device_ = estimator(n_estimators=40).fit(X, y).booster_, "cpu"
    graph = model.predict(da.ones((600, 5), chunks=(60, 5))).dask
    sizes = [len(pickle.dumps(task)) for task in graph.values()]
    assert sum(size > len(pickle.dumps(model)) / 2 for size in sizes) == 1


def test_the_model_is_an_ordinary_one(client, workers, tmp_path):
    X, y = table("logistic")
    found = on_dask(estimator("logistic")).fit(*in_chunks(X, y), workers=workers[:2])
    found.save(tmp_path / "model")
    for plain in gpuboost.load(tmp_path / "model"), found.to_local():
        assert type(plain) is GPUBoostClassifier and plain.get_params() == found.get_params()
        assert_same_bits(plain.predict_proba(X), found.predict_proba(X))
    assert b"dask" not in pickle.dumps(found.to_local())
    assert b"distributed" not in pickle.dumps(found)
    assert fingerprint(pickle.loads(pickle.dumps(found))) == fingerprint(found)
    assert type(clone(found)) is type(found) and not hasattr(clone(found), "booster_")


def test_callbacks_run_on_the_client_and_steer_every_worker(client, workers, tmp_path, capsys):
    def fit(model, data, name, **options):
        seen = []

        def watch(state):
            seen.append((state.round, state.results, state.booster().fingerprint()))
            if state.round == 5:
                state.stop()

        rate = gpuboost.LearningRate(lambda number: 0.5 / number)
        others = gpuboost.LogResults(2), gpuboost.Checkpoint(tmp_path / name, 3)
        model.fit(*data, eval_set=[tuple(data)], callbacks=[rate, watch, *others], **options)
        saved = gpuboost.load(tmp_path / name).fingerprint()
        return seen, capsys.readouterr().err, saved, fingerprint(model)

    data, model = table(), estimator(n_estimators=9)
    expected = fit(model, data, "local")
    assert fit(on_dask(model), in_chunks(*data), "dask", workers=workers[:3]) == expected


def test_two_fits_at_once_on_one_thread_workers(client):
    barrier = Barrier(2)

    def fit(seed):
        X, y = table(seed=seed)
        found = on_dask(estimator()).fit(*in_chunks(X, y), callbacks=[lambda _: barrier.wait(60)])
        return found, {"X": X, "y": y}

    with ThreadPoolExecutor(2) as pool:
        for found, arguments in list(pool.map(fit, range(2))):
            assert_same_model(found, estimator(), **arguments)


def test_workers_with_gpus(client, workers):
    X, y = table("logistic", rows=200)
    model = estimator("logistic", n_estimators=2, num_leaves=4, device="auto")
    with with_gpus(client, workers[:2]):
        found = on_dask(model).fit(*in_chunks(X, y), workers=workers[:2])
        with pytest.raises(ValueError, match=f"Some workers have a GPU, but not {workers[2]}"):
            on_dask(model).fit(*in_chunks(X, y), workers=workers[:3])
        with pytest.raises(RuntimeError, match=f"On the worker {workers[2]}: Cannot train"):
            on_dask(model).set_params(device="cuda").fit(*in_chunks(X, y), workers=workers[:3])
    assert found.device_ == "cuda:0"
    assert_same_model(found, model.set_params(device="cpu"), X=X, y=y)


def test_workers_that_are_threads_of_one_process(monkeypatch):
    monkeypatch.setattr("distributed.utils._get_ip", lambda *_, **__: "127.0.0.1")
    X = np.random.default_rng(0).normal(size=(600, 80))  # for sums in frames of their own
    y, model = X[:, 0] * X[:, 1], estimator(n_estimators=2)
    options = {"host": None, "processes": False, "worker_dashboard_address": "127.0.0.1:0"}
    with local_cluster(3, **options) as own, Client(own) as client:
        assert all(address.startswith("inproc://") for address in client.nthreads())
        found = on_dask(model).fit(*in_chunks(X, y))
    assert_same_model(found, model, X=X, y=y)


def test_workers_that_require_tls(cluster):
    X, y = table()
    with local_cluster(2, security=Security.temporary()) as own, Client(own) as client:
        assert all(address.startswith("tls://") for address in client.nthreads())
        found = on_dask(estimator()).fit(*in_chunks(X, y))
    assert_same_model(found, estimator(), X=X, y=y)


def test_bad_arguments_are_refused(client, monkeypatch):
    X, y = in_chunks(*table(rows=100))
    for arguments, error, message in [
        ({"X": X.compute()}, TypeError, "X must be a Dask array or data frame, not a ndarray"),
        ({"X": y}, ValueError, "X must have two dimensions"),
        ({"X": X[:0]}, ValueError, "X has no rows"),
        ({"y": None}, ValueError, "requires y"),
        ({"y": y[:99]}, ValueError, "y must have one value for each of the 100 rows"),
        ({"eval_set": [(X, y[:9])]}, ValueError, "eval_set 0: y must have one value"),
        ({"eval_set": [(X.compute(), y)]}, TypeError, "eval_set 0: X must be a Dask array"),
        ({"y": y * np.nan}, ValueError, "y .*NaN|y is not finite|y is missing"),
        ({"workers": ["absent"]}, ValueError, "'absent', which is not in the cluster"),
        ({"workers": []}, RuntimeError, "no worker"),
    ]:
        with pytest.raises(error, match=message):
            on_dask(estimator()).fit(**{"X": X, "y": y} | arguments)
    with pytest.raises(ValueError, match="pass qid"):
        on_dask(GPUBoostRanker()).fit(X, y)
    monkeypatch.setattr(gpuboost, "__version__", "0.0.1")
    with pytest.raises(RuntimeError, match=r"client has gpuboost 0\.0\.1, but tcp.* has "):
        on_dask(GPUBoostRegressor()).fit(X, y)


def test_a_plain_estimator_refuses_a_dask_frame():
    X, y = table()
    with pytest.raises(TypeError, match=r"Use the estimators in gpuboost\.dask"):
        estimator().fit(dd.from_array(X), y)


def test_a_fit_needs_a_client():
    with pytest.raises(RuntimeError, match="no Dask client"):
        DaskGPUBoostRegressor().fit(*in_chunks(*table()))
