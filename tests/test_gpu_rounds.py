"""The short cuts of a round on a GPU save what they should, and change no bit."""

from functools import cache

import numpy as np
import pytest

from tests.cases import Case, assert_parity, estimator, fingerprint, table
from tests.emulator.counters import HOST_TO_DEVICE
from tests.support import SWEPT_VALUES, emulated, recorded_limb_counts, tuned


def swept_case():
    """Two tiles, missing values, and nodes of one word and of two."""
    X, y = table("logistic", rows=2500, features=34)
    X[::9, 1] = np.nan
    params = {"n_estimators": 2, "num_leaves": 40, "max_bin": 15, "min_child_samples": 3}
    return Case(X, y, None, "logistic", params)


@cache
def swept_fingerprint():
    return fingerprint(swept_case().fit("cpu"))


@pytest.mark.parametrize(("name", "value"), SWEPT_VALUES)
def test_no_swept_choice_changes_a_bit(name, value):
    with emulated(profile="h100"), tuned(multiprocessors=2, **{name: value}):
        assert fingerprint(swept_case().fit("cuda")) == swept_fingerprint()


@pytest.mark.parametrize("rows", [511, 512, 1023])
@pytest.mark.parametrize("label", [0, 1])
def test_a_cell_holds_the_largest_sums_of_its_packing(emulator, rows, label):
    """Nearly every row is in one bin, with a gradient and a hessian just below a power of two."""
    X, y = np.ones((rows, 2)), np.full(rows, label)
    X[0, 0], X[1, 1], y[:2] = 2, 2, 1 - label
    params = {"n_estimators": 1, "num_leaves": 3, "min_child_samples": 1}
    offsets = np.full(rows, -4.85 if label else 4.85)
    assert_parity(Case(X, y, None, "logistic", params, row_info={"init_score": offsets}))


@pytest.mark.parametrize("moves_gradients", [False, True])
@pytest.mark.parametrize("graphs", [False, True])
def test_limbs_are_added_when_a_later_tree_needs_them(moves_gradients, graphs):
    """The first tree leaves most rows almost no error, and two a large one."""
    X = np.repeat([[0.0], [1.0]], 300, axis=0)
    y = 2 * X[:, 0] - 1 + 1e-9 * np.random.default_rng(0).normal(size=600)
    y[:2] += 0.5, -0.5
    X = np.c_[X, np.arange(600) % 7]
    case = Case(X, y, params={"n_estimators": 1, "learning_rate": 1, "num_leaves": 2})
    with recorded_limb_counts() as first:
        case.fit("cpu")
    case.params["n_estimators"] = 3
    case.tuning = {"moves_gradients": moves_gradients, "graphs": graphs}
    with recorded_limb_counts() as later, emulated(check=True):
        assert_parity(case)
    assert max(first) == 1 < max(later)


def sectors_of(kernel, argument, X, y, loss, *, tuning=(), **params):
    with emulated(check=True) as machine, tuned(multiprocessors=1, **dict(tuning)):
        estimator(loss, device="cuda", **params).fit(X, y)
    return sum(n for key, n in machine.counters.sectors.items() if key[:2] == (kernel, argument))


def test_a_tree_with_the_last_ones_scale_takes_one_pass_over_the_rows():
    X, y = table("logistic", rows=1024, features=2)
    params = {"n_estimators": 6, "num_leaves": 2, "learning_rate": 0.001}
    one_pass = len(y) * 8 // 32
    assert sectors_of("count_exponents", "scores", X, y, "logistic", **params) == 6 * one_pass
    assert sectors_of("quantise_rows", "scores", X, y, "logistic", **params) <= 2 * one_pass


@pytest.mark.parametrize("kernel", ["clear_histograms", "find_splits"])
def test_small_nodes_move_a_third_of_the_words(kernel):
    X, y = table("logistic", rows=500, features=2)
    packed, plain = (
        sectors_of(kernel, "histograms", X, y, "logistic", n_estimators=1, tuning=own)
        for own in ({}, {"packs_histograms": False})
    )
    assert 0 < 3 * packed == plain


def test_evaluation_sets_take_the_trees_from_the_card(emulator):
    X, y = table("softmax", classes=11)
    seen = []
    estimator("softmax", device="cuda", n_estimators=3, num_leaves=3).fit(
        X, y, eval_set=[(X, y)], callbacks=[lambda _: seen.append(emulator.counters.snapshot())]
    )
    assert (seen[2] - seen[0]).launches["update_scores"] == 4
    assert (seen[2] - seen[0]).bytes_moved(HOST_TO_DEVICE) == 0


def test_boosting_holds_32_bytes_a_row_beside_the_bins():
    def held(rows):
        X, y = table("logistic", rows=rows, features=4)
        seen = []
        with emulated() as machine, tuned(column_copy=False):
            import cupy

            model = estimator("logistic", device="cuda", n_estimators=1, num_leaves=2, max_bin=7)
            pool_of = cupy.cuda.get_allocator
            model.fit(X, y, callbacks=[lambda _: seen.append(pool_of().__self__.used_bytes())])
            assert machine.counters.launches["plan_round"]
        return seen[0]

    assert (held(40_960) - held(20_480)) / 20_480 <= 4 + 32
