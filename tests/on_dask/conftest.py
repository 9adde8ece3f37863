"""One cluster of five processes on loopback. A test chooses among its workers."""

import multiprocessing

import dask
import pytest
from distributed import Client
from distributed.utils import get_mp_context

from tests.on_dask.support import WORKER_COUNT, assert_nothing_is_left, local_cluster

# Forked from one process that has done the imports, a worker starts or restarts at little cost.
_SETTINGS = {
    "distributed.worker.multiprocessing-method": "forkserver",
    "distributed.worker.profile.enabled": False,
}


@pytest.fixture(scope="package")
def cluster():
    with dask.config.set(_SETTINGS):
        get_mp_context()
        multiprocessing.set_forkserver_preload(["tests.on_dask.support", "tests.cli_support"])
        # Without jit, since each process would load it.
        options = {"memory_limit": "4GiB", "env": {"GPUBOOST_DISABLE_JIT": "1"}}
        with local_cluster(WORKER_COUNT, **options) as own:
            yield own


@pytest.fixture
def client(cluster):
    with Client(cluster) as own:
        own.wait_for_workers(WORKER_COUNT, timeout=60)
        yield own
        assert_nothing_is_left(own)


@pytest.fixture
def workers(client):
    """Their addresses, in the order of their ranks."""
    return sorted(client.scheduler_info(n_workers=-1)["workers"])
