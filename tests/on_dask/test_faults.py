"""A fault ends the fit everywhere with its cause. `client` checks that nothing stays."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from threading import Event
from unittest.mock import patch

import numpy as np
import pytest
from distributed import Client, get_worker

import gpuboost
from gpuboost import Checkpoint, GPUBoostRegressor
from gpuboost.dask import WorkerLostError
from tests.cases import GOSS, estimator, fingerprint, table
from tests.on_dask.support import (
    ON_ONE_CLUSTER,
    assert_same_model,
    in_chunks,
    is_training,
    on_dask,
    wait_until,
    with_gpus,
)
from tests.support import without_pause_grace

pytestmark = ON_ONE_CLUSTER
X, Y = table(rows=200)
ENDLESS = 10**6


def in_round(number, action):
    return lambda state: action() if state.round == number and not state.searching else None


def killer(client, worker):
    process = client.run(os.getpid, workers=[worker])[worker]
    return lambda: os.kill(process, signal.SIGKILL)


def fit_endlessly(workers, action, **params):
    model = on_dask(estimator(n_estimators=ENDLESS, **params))
    model.fit(*in_chunks(X, Y), callbacks=[in_round(2, action)], workers=workers)


@pytest.mark.parametrize(("rank", "resumers"), [(0, 5), (2, 2)])
def test_a_killed_worker_is_named_and_the_fit_resumes(client, workers, tmp_path, rank, resumers):
    model, path = estimator(n_estimators=8, **GOSS), tmp_path / "checkpoint"
    callbacks = [Checkpoint(path, 3), in_round(4, killer(client, workers[rank]))]
    failing = on_dask(model)
    with pytest.raises(WorkerLostError, match=f"{workers[rank]} left the cluster"):
        failing.fit(*in_chunks(X, Y), callbacks=callbacks, workers=workers[:3])
    assert not hasattr(failing, "booster_") and gpuboost.load(path).round_count == 3

    client.wait_for_workers(len(workers), timeout=60)
    resumed = on_dask(model).set_params(n_estimators=5)
    resumed.fit(*in_chunks(X, Y), init_model=path, workers=sorted(client.nthreads())[:resumers])
    assert fingerprint(resumed) == fingerprint(model.fit(X, Y))


def test_a_fit_with_no_parameters_resumes(client, workers, tmp_path):
    X_few, path = X[:30, :2], tmp_path / "checkpoint"
    y = np.random.default_rng(3).normal(size=30) + X_few[:, 0] / 2
    data, expected = in_chunks(X_few, y), GPUBoostRegressor().fit(X_few, y)
    callbacks = [Checkpoint(path, 2), in_round(3, lambda: 1 / 0)]
    with pytest.raises(ZeroDivisionError):
        on_dask(GPUBoostRegressor()).fit(*data, callbacks=callbacks, workers=workers[:1])

    start = gpuboost.load(path)
    params = start.chosen_params | {"n_estimators": start.chosen_params["n_estimators"] - 2}
    resumed = on_dask(GPUBoostRegressor(**params)).fit(*data, init_model=start, workers=workers[:2])
    assert fingerprint(resumed) == fingerprint(expected)


def test_a_killed_worker_frees_the_others_from_their_gpus(client, workers):
    with with_gpus(client, workers[:2]), pytest.raises(WorkerLostError, match=workers[1]):
        fit_endlessly(workers[:2], killer(client, workers[1]), device="cuda", num_leaves=2)


@pytest.mark.parametrize("kind", [MemoryError, ZeroDivisionError, ConnectionError])
def test_the_error_of_one_worker_is_the_one_that_is_raised(client, workers, kind):
    def loss(y, scores):
        if get_worker().address == workers[3] and np.ptp(scores) > 0:
            raise kind("the true cause")
        return scores - y, np.ones_like(y)

    with pytest.raises(kind, match=f"the true cause\nRaised on the worker {workers[3]}"):
        on_dask(estimator(objective=loss)).fit(*in_chunks(X, Y))


def test_a_partition_that_cannot_be_computed(client):
    lazy_X, lazy_y = in_chunks(X, Y)
    with pytest.raises(ZeroDivisionError):
        on_dask(estimator()).fit(lazy_X.map_blocks(lambda _: 1 / 0, meta=X[:0, :0]), lazy_y)


def test_a_worker_that_the_nanny_kills_for_its_memory(cluster, client, workers):
    (nanny,) = (own for own in cluster.workers.values() if own.worker_address == workers[1])
    manager, limit = nanny.memory_manager, nanny.memory_manager.memory_limit

    def exceed_limit():
        manager.memory_limit = 1
        wait_until(lambda: nanny.worker_address != workers[1] or not nanny.is_alive())
        manager.memory_limit = limit

    with pytest.raises(WorkerLostError, match=r"killed for its memory.* to use .* of 4\.00 GiB"):
        fit_endlessly(workers[:2], exceed_limit)


def test_a_worker_that_stays_paused(client, workers):
    def pause_at(share):
        def change(dask_worker):
            dask_worker.memory_manager.memory_pause_fraction = share

        client.run(change, workers=workers[1:2])

    try:
        with without_pause_grace(), pytest.raises(MemoryError, match=f"paused .*{workers[1]}"):
            fit_endlessly(workers[:2], lambda: pause_at(1e-6))
    finally:
        pause_at(0.8)
        wait_until(lambda: client.scheduler_info()["workers"][workers[1]]["status"] == "running")


def test_ctrl_c_keeps_the_finished_rounds(client, workers):
    model = on_dask(estimator(n_estimators=ENDLESS))
    ctrl_c = in_round(3, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(gpuboost.Interrupted):
        model.fit(*in_chunks(X, Y), callbacks=[ctrl_c], workers=workers[:3])
    assert fingerprint(model) == fingerprint(estimator(n_estimators=3).fit(X, Y))


def test_a_client_that_goes_away_ends_its_fit(cluster, client, workers):
    other, has_begun = Client(cluster, set_as_default=False), Event()

    def fit():
        with other.as_current():
            fit_endlessly(workers[:2], has_begun.set)

    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(fit)
        assert has_begun.wait(60) and is_training(client)
        other.close()
        assert isinstance(outcome.exception(60), ConnectionError)
    wait_until(lambda: not is_training(client))
    assert_same_model(on_dask(estimator()).fit(*in_chunks(X, Y)), estimator(), X=X, y=Y)


def test_an_error_of_nccl_does_not_hide_the_one_that_caused_it(client, workers):
    def loss(y, scores):
        nccl = import_module("cupy.cuda.nccl")

        def refuse(*_):
            raise nccl.NcclError(6)

        if get_worker().address == workers[1]:
            time.sleep(1)
            raise ZeroDivisionError("the true cause")
        get_worker().refusal = patch.object(nccl.NcclCommunicator, "allReduce", refuse)
        get_worker().refusal.start()
        return scores - y, scores * 0 + 1

    model = on_dask(estimator(objective=loss, device="cuda", num_leaves=2))
    with with_gpus(client, workers[:2]):
        try:
            with pytest.raises(ZeroDivisionError, match="the true cause"):
                model.fit(*in_chunks(X, Y), workers=workers[:2])
        finally:
            client.run(lambda dask_worker: dask_worker.refusal.stop(), workers=workers[:1])


@pytest.mark.parametrize("size", [1, 2])
def test_a_partition_that_changes_after_its_rows_were_counted(client, workers, size):
    with (
        patch("gpuboost.dask.job.Job.fetch", lambda job, counts: [len(X) - 10] * len(counts)),
        pytest.raises(RuntimeError, match="had 190 rows when they were counted, and now has 200"),
    ):
        on_dask(estimator()).fit(*in_chunks(X, Y, rows=len(X)), workers=workers[:size])
