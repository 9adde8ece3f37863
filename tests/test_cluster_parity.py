"""Workers that each have some of the rows train the model that one process would."""

import numpy as np
import pytest
from sklearn.base import clone

from gpuboost import GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor
from tests.cases import estimator, fingerprint, random_case, table
from tests.support import compiling_by_thread
from tests.threads import fit_on_threads, fit_own_rows, on_threads

SEEDS = range(30)


def assert_same_on_threads(model, *, size, seed=0, **arguments):
    expected = clone(model).fit(**arguments)
    for found in fit_on_threads(model, size=size, seed=seed, **arguments):
        assert found.booster_.chosen_params == expected.booster_.chosen_params
        assert fingerprint(found) == fingerprint(expected)
        np.testing.assert_equal(found.evals_result_, expected.evals_result_)
    return expected


def cluster_case(seed):
    case = random_case(seed)
    if metrics := case.params.get("eval_metric"):
        case.params["eval_metric"] = [own for own in metrics if not callable(own)]
    return case


@pytest.mark.parametrize("seed", SEEDS)
def test_random_case(seed):
    case = cluster_case(seed)
    model = estimator(case.loss, **case.params)
    assert_same_on_threads(model, size=(2, 5, 1, 2, 5)[seed % 5], seed=seed, **case.arguments())


@pytest.mark.parametrize("seed", range(8))
def test_workers_that_turn_to_compiled_loops_at_different_times(seed):
    pytest.importorskip("numba")
    case = cluster_case(seed)
    model, arguments = estimator(case.loss, **case.params), case.arguments()

    def work(peers):
        compile_after((0, 15, np.inf)[(peers.rank + seed) % 3])
        return fingerprint(fit_own_rows(peers, model, seed=seed, **arguments))

    with compiling_by_thread() as compile_after:
        assert on_threads(3, work) == [fingerprint(clone(model).fit(**arguments))] * 3


@pytest.mark.parametrize(
    ("kind", "size"), [(GPUBoostClassifier, 5), (GPUBoostRegressor, 2), (GPUBoostRanker, 1)]
)
def test_no_parameters(kind, size):
    X, _ = table(rows=60, features=2)
    y = np.random.default_rng(0).integers(2, size=len(X))  # noise, so that the search ends soon
    queries = {"qid": np.arange(len(X)) % 6} if kind is GPUBoostRanker else {}
    assert_same_on_threads(kind(device="cpu"), size=size, X=X, y=y, **queries)
