"""What a fit asks of the GPU, by the counts that carry over from the emulator."""

import numpy as np
import pytest

from gpuboost import LearningRate, cv
from tests.cases import GOSS, LOSSES, OPTIONS, estimator, option_case, table
from tests.emulator.counters import DEVICE_TO_HOST, HOST_TO_DEVICE
from tests.support import emulated, trees_of, tuned


def counted_fit(machine, X, y, loss="squared_error", **params):
    before = machine.counters.snapshot()
    model = estimator(loss, device="cuda", **params).fit(X, y)
    return model, machine.counters - before


@pytest.mark.parametrize("params", [{}, GOSS], ids=["all rows", "goss"])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_whole_fit_waits_at_most_twice_for_each_tree(emulator, loss, params):
    X, y = table(loss, rows=1500, features=4)
    params = params | {"n_estimators": 40, "num_leaves": 31, "max_bin": 31, "min_child_samples": 5}
    model, counters = counted_fit(emulator, X, y, loss, **params)
    assert 0 < counters.synchronisations <= 2 * len(trees_of(model))


def test_trees_far_deeper_than_expected_do_not_wait_more(emulator):
    X = np.eye(40)  # a split can take only one row off the rest
    params = {"n_estimators": 40, "num_leaves": 31, "min_child_samples": 1}
    _, counters = counted_fit(emulator, X, np.arange(40.0), **params)
    assert counters.launches["plan_round"] > 20 * 40
    assert counters.synchronisations <= 2 * 40


@pytest.mark.parametrize("params", [{}, GOSS], ids=["all rows", "goss"])
@pytest.mark.parametrize("loss", LOSSES)
def test_further_rounds_move_nothing_but_their_trees(emulator, loss, params):
    X, y = table(loss, rows=20_000, features=2)
    (_, short), (_, long) = (
        counted_fit(emulator, X, y, loss, **params, n_estimators=rounds, num_leaves=4)
        for rounds in (1, 4)
    )
    assert long.bytes_moved(HOST_TO_DEVICE) == short.bytes_moved(HOST_TO_DEVICE)
    added = long.bytes_moved(DEVICE_TO_HOST) - short.bytes_moved(DEVICE_TO_HOST)
    assert 0 < added / 3 < len(y) / 8  # less than a bit for each row


def later_rounds(machine, run):
    """The counts of rounds 2 and 3. `run` takes the callbacks."""
    seen = []
    run([lambda state: seen.append(machine.counters.snapshot())])
    return seen[2] - seen[0]


def assert_no_rows_moved(counters, rows):
    for_each_round = sum(transfer.nbytes for transfer in counters.transfers) / 2
    assert 0 < for_each_round < rows / 8  # less than a bit for each row


@pytest.mark.parametrize("option", OPTIONS)
def test_no_option_moves_rows_while_boosting(emulator, option):
    case = option_case(option, rows=32_000, num_leaves=3, device="cuda")
    model, weights = estimator(case.loss, **case.params), 1 + np.arange(len(case.y)) % 3
    counters = later_rounds(
        emulator, lambda own: model.fit(case.X, case.y, weights, callbacks=own, **case.row_info)
    )
    assert_no_rows_moved(counters, len(case.y))


def test_folds_and_a_schedule_move_no_rows_while_boosting(emulator):
    data, schedule = option_case("poisson", 20_000).dataset("cuda"), LearningRate(lambda n: 1 / n)
    model = estimator(objective="poisson", num_leaves=3, device="cuda")
    counters = later_rounds(emulator, lambda own: cv(model, data, 2, callbacks=[schedule, *own]))
    assert_no_rows_moved(counters, data.shape[0])


@pytest.mark.parametrize("option", OPTIONS)
def test_every_option_expands_many_nodes_in_a_launch(emulator, option):
    params = {"num_leaves": 128, "max_bin": 31, "min_child_samples": 2, "min_child_weight": 0}
    model = option_case(option, rows=1500, n_estimators=1, **params).fit("cuda")
    splits = min(len(tree) // 2 for tree in trees_of(model))
    planner = "plan_level" if option == "symmetric" else "plan_round"
    assert 0 < emulator.counters.launches[planner] < splits / 2.5


@pytest.mark.parametrize("loss", LOSSES)
def test_device_input_never_visits_the_host(emulator, loss):
    import cupy

    X, y = table(loss, rows=100_000, features=2)
    X, y, weights = map(cupy.asarray, (X, y, np.arange(len(y)) % 4))
    emulator.counters.reset()
    model = estimator(loss, device="auto", n_estimators=2, num_leaves=4, **GOSS).fit(X, y, weights)
    assert isinstance(model.predict(X), cupy.ndarray)
    assert sum(transfer.nbytes for transfer in emulator.counters.transfers) < len(y) / 4


def test_rounds_are_replayed_as_graphs(emulator):
    _, counters = counted_fit(emulator, *table())
    rounds, trees = counters.launches["plan_round"], counters.launches["start_trees"]
    assert counters.graph_launches == rounds + trees > trees


def test_the_trees_of_all_classes_grow_in_the_same_launches(emulator):
    X, y = table("softmax", classes=6)
    _, together = counted_fit(emulator, X, y, "softmax")
    with tuned(tree_count=1):
        _, apart = counted_fit(emulator, X, y, "softmax")
    assert 4 * together.launches["build_histograms"] < apart.launches["build_histograms"]


@pytest.mark.parametrize("features", [32, 64, 3, 8, 16, 28])
@pytest.mark.parametrize("profile", ["t4", "h100"])
def test_histogram_atomics_never_share_a_bank(profile, features):
    with emulated(profile=profile, check=True) as machine:
        X, y = table("logistic", rows=700, features=features)
        _, counters = counted_fit(machine, X, y, "logistic", n_estimators=1, num_leaves=3)
    counts = counters.kernels["build_histograms"]
    assert counts.shared_atomic_instructions >= 2 * X.size / 32
    assert counts.shared_atomic_conflicts == 0


def test_goss_builds_histograms_from_the_sample_only():
    X, y = table("logistic", rows=6000, features=8)
    params = {"n_estimators": 1, "num_leaves": 2, "learning_rate": 1.5}
    with emulated(check=True) as machine:
        _, full = counted_fit(machine, X, y, "logistic", **params)
        _, sampled = counted_fit(machine, X, y, "logistic", **GOSS | params)
    full, sampled = (own.kernels["build_histograms"] for own in (full, sampled))
    assert 0 < sampled.shared_atomic_instructions < 0.4 * full.shared_atomic_instructions
