"""Clusters, and data that lies on their workers."""

import logging
import threading
import time
from contextlib import ExitStack, contextmanager

import dask.array as da
import numpy as np
import pytest
from distributed import LocalCluster
from sklearn.base import clone

import gpuboost.dask
from tests.cases import fingerprint
from tests.support import dask_seats, emulated

WORKER_COUNT = 5
# Or each of pytest's processes would start a cluster.
ON_ONE_CLUSTER = pytest.mark.xdist_group("dask")
_PATIENCE = 60  # seconds
_emulation = ExitStack()


def local_cluster(size, host="127.0.0.1", **options):
    return LocalCluster(
        n_workers=size,
        threads_per_worker=1,
        host=host,
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
        **options,
    )


def on_dask(model):
    return getattr(gpuboost.dask, f"Dask{type(model).__name__}")(**model.get_params())


def in_chunks(*arrays, rows=70):
    return [da.from_array(own, chunks=(rows, *own.shape[1:])) for own in arrays]


def dealt(client, data, bounds, holders):
    """An array with unknown chunk sizes, each of whose blocks lies on its holder."""
    data = data.tocsr() if hasattr(data, "tocsr") else np.asarray(data)
    blocks = [
        da.from_delayed(
            client.scatter([data[start:stop]], workers=[holder], hash=False)[0],
            (np.nan, *data.shape[1:]),
            meta=np.empty((0,) * data.ndim, data.dtype),
        )
        for start, stop, holder in zip(bounds, bounds[1:], holders, strict=False)
    ]
    return da.concatenate(blocks)


def dealt_at_random(client, arguments, workers, seed):
    """The arguments of a fit. Each has its own uneven partitions, of which one is empty."""
    rng = np.random.default_rng(seed)

    def deal(data):
        if data is None or isinstance(data, list | tuple):
            return data and type(data)(map(deal, data))
        cuts = rng.integers(data.shape[0] + 1, size=2)
        bounds = sorted([0, *cuts, cuts[0], data.shape[0]])
        return dealt(client, data, bounds, rng.choice(workers, 4).tolist())

    return {name: deal(own) for name, own in arguments.items()}


def assert_same_model(found, model, **arguments):
    expected = clone(model).fit(**arguments)
    assert found.chosen_params_ == expected.chosen_params_
    assert fingerprint(found) == fingerprint(expected)
    np.testing.assert_equal(found.evals_result_, expected.evals_result_)
    return expected


@contextmanager
def with_gpus(client, workers):
    """Each of those gets an emulated card of its own."""
    client.run(_start_emulation, workers=workers)
    try:
        yield
    finally:
        assert_nothing_is_left(client)
        client.run(_end_emulation, workers=sorted(set(workers) & set(client.nthreads())))


def _start_emulation():
    _emulation.enter_context(emulated())


def _end_emulation():
    _emulation.close()


def wait_until(holds):
    deadline = time.monotonic() + _PATIENCE
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_training(client):
    return any(client.run(_leftovers).values())


def assert_nothing_is_left(client):
    def own_tasks(dask_scheduler):
        return [key for key in dask_scheduler.tasks if str(key).startswith("gpuboost")]

    wait_until(lambda: not is_training(client) and not client.run_on_scheduler(own_tasks))


def _leftovers(dask_worker):
    threads = [own.name for own in threading.enumerate() if own.name.startswith("gpuboost")]
    return len([*dask_seats(), *threads, *dask_worker.state.long_running])
