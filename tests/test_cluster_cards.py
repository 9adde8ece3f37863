"""Workers that each have a card train the model that one process would, and can be stopped."""

import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import numpy as np
import pytest
from sklearn.base import clone

from bench import collectives
from bench.tables import Table
from tests.cards import fit_on_cards, on_cards
from tests.cases import GOSS, estimator, fingerprint, option_case, table
from tests.support import NcclPeers, Part, Share, emulated, recorded_limb_counts, tuned
from tests.test_cluster_parity import cluster_case
from tests.threads import fit_own_rows, on_threads

SMALL = {"num_leaves": 5, "max_bin": 15, "n_estimators": 2, "min_child_samples": 3}


def assert_same_on_cards(model, *, size, seed=0, **arguments):
    """The emulator must have that many cards."""
    expected = clone(model).fit(**arguments)
    for found in fit_on_cards(model, size=size, seed=seed, **arguments):
        assert fingerprint(found) == fingerprint(expected)
        np.testing.assert_equal(found.evals_result_, expected.evals_result_)


def assert_same_when_dealt(model, X, y, owners, size):
    def work(peers):
        rows = np.flatnonzero(owners == peers.rank)
        own = clone(model).set_params(device=f"cuda:{peers.rank}")
        return fingerprint(own.fit(Part(X[rows], Share(len(X), peers, rows)), y[rows]))

    assert on_cards(size, work) == [fingerprint(clone(model).fit(X, y))] * size


@pytest.mark.parametrize("seed", range(15))
def test_random_case(seed):
    case, size = cluster_case(seed), (2, 5, 1, 2, 5)[seed % 5]
    with emulated(devices=size, profile=("t4", "h100")[seed % 2], seed=seed):
        model = estimator(case.loss, **case.params)
        assert_same_on_cards(model, size=size, seed=seed, **case.arguments())


@pytest.mark.parametrize("option", ["symmetric", "sampled refit", "subsample", "colsample_bytree"])
def test_no_access_is_wrong_with_a_worker_that_has_no_rows(option):
    case = option_case(option, rows=150, **SMALL)
    with emulated(devices=3, check=True):
        owners = 2 * (case.X[:, 0] > 0)  # so each lacks all the rows of some nodes
        assert_same_when_dealt(estimator(case.loss, **case.params), case.X, case.y, owners, 3)


def test_a_sample_of_only_its_sure_row():
    X, y = table(rows=20)
    model = estimator(subsample=1e-6, n_estimators=6, min_child_samples=1)
    with emulated(devices=2):
        assert_same_when_dealt(model, X, y, np.arange(len(y)) % 2, 2)


def test_cells_are_packed_by_the_rows_of_all_and_nodes_take_many_chunks():
    X, y = table("logistic", rows=9000, features=2)
    with emulated(devices=2):
        assert_same_when_dealt(estimator("logistic", **SMALL), X, y, np.arange(len(y)) % 30 == 0, 2)


@pytest.mark.parametrize(
    "knobs",
    [
        {"histogram_slots": 4, "batch_size": 2},
        {"tree_count": 2, "graphs": False, "moves_gradients": True},
        {"packs_histograms": False},
    ],
)
def test_rebuilt_histograms_and_other_choices(knobs):
    X, y = table("softmax", rows=300, features=3)
    with emulated(devices=2), tuned(**knobs):
        model = estimator("softmax", **SMALL | {"num_leaves": 24})
        assert_same_on_cards(model, size=2, X=X, y=y)


def test_outliers_on_one_worker_give_all_more_limbs():
    X, y = table(rows=200, features=2)
    y[:2] = 1e9, -1e9  # which leave the mean where it was
    with emulated(devices=2), recorded_limb_counts() as limb_counts:
        assert_same_when_dealt(estimator(**SMALL), X, y, np.arange(len(y)) > 100, 2)
    assert max(limb_counts) > 1


def test_the_card_with_the_least_memory_shapes_the_sums():
    X, y = table("softmax", rows=400, features=4)
    model = estimator("softmax", num_leaves=31, n_estimators=1, min_child_samples=2)
    largest = []
    for memory_bytes in (2**30, 500_000):
        with emulated(devices=2) as machine:
            machine.devices[1].memory_bytes = memory_bytes
            assert_same_on_cards(model, size=2, X=X, y=y)
        largest.append(max(own.nbytes for own in machine.counters.collectives))
    assert largest[1] < largest[0] / 2


@pytest.mark.parametrize(
    ("params", "other_calls", "cell_bytes"),
    [({}, 0, 4 * 8), ({"colsample_bytree": 0.5}, 0, 2 * 8), (GOSS, 7, 4 * 16)],
)
def test_a_full_tree_sends_only_its_built_histograms_and_waits_once(
    params, other_calls, cell_bytes
):
    X, y = table(rows=800, features=4)
    shape = {"max_depth": 3, "max_bin": 15, "min_child_samples": 1}
    traffic = collectives.count(estimator(**shape | params), Table(X, y, 0))
    assert (traffic.calls, traffic.waits) == (2 + 3 + other_calls, 1)
    exponents, totals, sample = 2 * 2048 * 4, 24, (6 * 2048 * 4 + 24) * bool(other_calls)
    assert traffic.array_bytes == exponents + totals + sample + (1 + 1 + 2) * 16 * cell_bytes


def test_the_counts_are_printed(capsys):
    collectives.main(["--shapes", "ranking", "--leaves", "2", "--bins", "3"])
    assert "| ranking | 8,000 × " in capsys.readouterr().out


def test_two_workers_on_one_card_are_refused():
    with emulated(devices=2), pytest.raises(ValueError, match="Workers 0 and 2 have the same GPU"):
        on_threads(3, lambda host: NcclPeers(host, host.rank % 2).__enter__())


def test_a_missing_library_is_named(emulator, monkeypatch):
    monkeypatch.setattr(import_module("cupy.cuda.nccl"), "available", False)
    with pytest.raises(ImportError, match="pip install nvidia-nccl-cu13"):
        on_cards(1, None)


def test_an_error_on_one_worker_frees_the_others_and_their_cards():
    def fail(state):
        if import_module("cupy").cuda.runtime.getDevice() == 1:
            raise KeyError("only here")

    X, y = table(rows=100)
    with emulated(devices=2) as machine:
        with pytest.raises(KeyError, match="only here"):
            fit_on_cards(estimator(**SMALL), X, y, size=2, callbacks=[fail])
        assert_same_on_cards(estimator(**SMALL), size=2, X=X, y=y)
        assert [card.held_bytes for card in machine.devices] == [0, 0]


@pytest.mark.parametrize("by_nccl", [False, True])
def test_a_fit_that_is_stopped_in_a_round_frees_its_cards(monkeypatch, by_nccl):
    own_sum = NcclPeers.sum

    def refuse(*_):
        raise import_module("cupy.cuda.nccl").NcclError(6)

    def stopping_sum(peers, array):
        if peers.rank == 0 and array.ndim == 1 and array.size > 20:  # histograms
            if by_nccl:
                monkeypatch.setattr(peers._communicator, "allReduce", refuse)
            else:
                peers.abort()
        own_sum(peers, array)

    monkeypatch.setattr(NcclPeers, "sum", stopping_sum)
    with emulated(devices=2) as machine:
        with pytest.raises(RuntimeError, match="sums between GPUs were stopped"):
            fit_on_cards(estimator(**SMALL), *table(rows=100), size=2)
        assert [card.held_bytes for card in machine.devices] == [0, 0]


def test_a_check_tells_a_tree_whose_sums_were_aborted():
    X, y = table(rows=100)
    rounds = []

    def work(peers):
        def note(state):
            if peers.rank == 1:  # as if it had died
                threading.Event().wait(0.3)
                raise KeyError("gone")
            peers.check()
            rounds.append(state.round)

        model = estimator(**SMALL, device=f"cuda:{peers.rank}")
        fit_own_rows(peers, model, X, y, callbacks=[note])

    with emulated(devices=2), pytest.raises(KeyError, match="gone"):
        on_cards(2, work)
    assert rounds == [1]


def test_a_broken_link_ends_the_wait(monkeypatch):
    def work(peers):
        cupy = import_module("cupy")
        if peers.rank == 0:
            with cupy.cuda.Device(0):
                peers.sum(array := cupy.ones(1, np.int64))
                array.get()
        peers.gather(None)

    with emulated(devices=2):
        nccl = import_module("cupy.cuda.nccl")

        def report(communicator):
            raise nccl.NcclError(6)

        monkeypatch.setattr(nccl.NcclCommunicator, "check_async_error", report)
        with pytest.raises(RuntimeError, match="NCCL error 6"):
            on_cards(2, work)


def test_fits_on_the_same_cards_take_turns():
    running, most = [], []

    def work(peers):
        running.append(peers.rank)
        threading.Event().wait(0.1)
        most.append(running.count(peers.rank))
        running.remove(peers.rank)

    with emulated(devices=2), ThreadPoolExecutor(2) as pool:
        list(pool.map(on_cards, [2, 2], [work, work]))
    assert most == [1] * 4
