"""Worker processes that run the CUDA path train the model of one process on the CPU."""

import pytest

from tests.cases import estimator
from tests.on_dask.support import (
    ON_ONE_CLUSTER,
    assert_same_model,
    dealt_at_random,
    on_dask,
    with_gpus,
)
from tests.test_cluster_parity import cluster_case

pytestmark = ON_ONE_CLUSTER


@pytest.mark.parametrize("seed", range(20, 26))
def test_random_case(client, workers, seed):
    case, chosen = cluster_case(seed), workers[: (2, 5, 1)[seed % 3]]
    model, arguments = estimator(case.loss, **case.params), case.arguments()
    spread = dealt_at_random(client, arguments, workers, seed)
    with with_gpus(client, chosen):
        found = on_dask(model).set_params(device="cuda").fit(**spread, workers=chosen)
    assert found.device_ == "cuda:0"
    assert_same_model(found, model, **arguments)
