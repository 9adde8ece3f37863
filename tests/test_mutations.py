"""The tests can fail: faults that are planted in the real kernels are reported."""

import numpy as np
import pytest

from gpuboost import Dataset
from tests.cases import GOSS, Case, assert_parity, option_case, table
from tests.emulator import EmulatorError
from tests.support import bin_sample, edited_kernels, emulated

PLAIN_ADD = "([](auto* sum, auto term) { auto old = *sum; *sum += term; return old; })("
PLAIN_MAX = "([](auto* most, auto term) { *most = *most < term ? term : *most; })("
PLAIN_SWAP = "([](u64* at, u64 a, u64 b) { u64 old = *at; if (old == a) *at = b; return old; })("


def mutated(file, function, old, new, skip=0):
    """Replaces the first `old` from the definition of `function` on, after `skip` others."""

    def edit(name, text):
        if name != file:
            return text
        start = text.index(f"{function}(")
        for _ in range(skip + 1):
            start = text.find(old, start + 1)
            if start < 0:
                pytest.fail(f"{function} in {file} no longer has {old!r}")
        return text[:start] + new + text[start + len(old) :]

    return edited_kernels(edit)


def exercise_every_kernel():
    X, y = table("logistic", rows=2500, features=3)
    X[::9, 1] = np.nan
    weights = 1.0 + np.arange(len(y)) % 3
    assert_parity(Case(X, y, weights, "logistic", GOSS | {"n_estimators": 2}))


def test_the_kernels_pass_as_they_are():
    with emulated(check=True) as machine:
        exercise_every_kernel()
    assert machine.counters.kernels["build_histograms"].shared_atomic_instructions > 0


@pytest.mark.parametrize(
    ("file", "function"),
    [
        ("binning.cu", "find_gaps"),
        ("histogram.cu", "add_to_table"),
        ("plan.cu", "choose_batch"),
        ("quantise.cu", "count_exponents"),
        ("sampling.cu", "count_digits"),
        ("threads.cuh", "add_atomically"),
        ("threads.cuh", "claim_for_warp"),
    ],
)
def test_a_plain_add_in_place_of_an_atomic(file, function):
    with (
        pytest.raises(EmulatorError, match=f"race.*{file}"),
        emulated(check=True),
        mutated(file, function, "atomicAdd(", PLAIN_ADD),
    ):
        exercise_every_kernel()


@pytest.mark.parametrize(
    ("file", "function"),
    [
        ("binning.cu", "find_gaps"),
        ("histogram.cu", "add_segment"),
        ("leaves.cu", "finish_trees"),
        ("plan.cu", "merge"),
        ("plan.cu", "plan_round"),
        ("quantise.cu", "count_exponents"),
        ("sampling.cu", "count_digits"),
        ("threads.cuh", "block_sum"),
    ],
)
def test_a_dropped_barrier(file, function):
    with (
        pytest.raises(EmulatorError, match=r"race|unwritten"),
        emulated(check=True),
        mutated(file, function, "__syncthreads();", ""),
    ):
        exercise_every_kernel()


@pytest.mark.parametrize(
    ("file", "function", "skip"),
    [("split.cu", "shared_by_warp", 1), ("walk.cu", "stage_rows", 1)],
)
def test_a_dropped_barrier_of_a_warp(file, function, skip):
    with (
        pytest.raises(EmulatorError, match=r"race|unwritten"),
        emulated(check=True),
        mutated(file, function, "__syncwarp();", "", skip),
    ):
        exercise_feature_limits()


@pytest.mark.parametrize(
    ("file", "function", "old", "new"),
    [
        ("derivatives.cuh", "RowInputs load", "targets[row]", "targets[row + 1]"),
        # These two discard what they read, so the model cannot show the fault.
        ("histogram.cu", "add_to_table", "segment.length - 1", "segment.length"),
        ("partition.cu", "partition_rows", "split.count - 1", "split.count"),
    ],
)
def test_a_read_one_element_past_an_array(file, function, old, new):
    with (
        pytest.raises(EmulatorError, match=f"(out of bounds|unwritten).*{file}"),
        emulated(check=True),
        mutated(file, function, old, new),
    ):
        exercise_every_kernel()


def exercise_find_distinct():
    """In two blocks for each feature, and with more features than the grid has layers."""
    X = np.random.default_rng(0).integers(9, size=(9000, 65), dtype=np.uint8)
    with bin_sample(100):
        Dataset(X[:300], X[:300, 0], device="cuda")
        Dataset(X[:, :1], X[:, 0], device="cuda")


def exercise_subsets_and_entries():
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(40, size=1500), np.arange(1500) % 300]
    y = (rng.normal(size=40)[X[:, 0]] + rng.normal(size=300)[X[:, 1]]) > 0
    params = {"categorical_features": [0, 1], "categorical_encoding": "subset"}
    params |= {"n_estimators": 1, "num_leaves": 4}
    assert_parity(Case(X, y, 1.0 + np.arange(1500) % 3, "logistic", params))


def test_the_kernels_for_tables_pass_as_they_are():
    with emulated(check=True) as machine:
        exercise_find_distinct()
        exercise_subsets_and_entries()
    assert {"find_distinct", "find_subsets", "add_entries"} <= machine.counters.launches.keys()


@pytest.mark.parametrize(
    ("function", "old", "new"),
    [
        ("overfills", "atomicCAS(", PLAIN_SWAP),
        ("overfills", "atomicAdd(", PLAIN_ADD),
        ("find_distinct", "atomicOr(size, 0)", "*size"),
        ("find_distinct", "= 0;\n    __syncthreads();", "= 0;"),
        ("find_distinct", "}\n    __syncthreads();", "}"),
    ],
)
def test_a_race_in_the_sets_of_distinct_values(function, old, new):
    with (
        pytest.raises(EmulatorError, match=r"(race|unwritten).*binning\.cu"),
        emulated(check=True),
        mutated("binning.cu", function, old, new),
    ):
        exercise_find_distinct()


@pytest.mark.parametrize(
    ("file", "function", "old", "new", "skip"),
    [
        *[("cells.cuh", "void add", "add_atomically(", PLAIN_ADD, skip) for skip in range(2)],
        ("subsets.cu", "find_subsets", "__syncwarp();", "", 0),
    ],
)
def test_a_race_among_entries_or_levels(file, function, old, new, skip):
    with (
        pytest.raises(EmulatorError, match=r"race.*(cells\.cuh|search\.cuh)"),
        emulated(check=True),
        mutated(file, function, old, new, skip),
    ):
        exercise_subsets_and_entries()


def exercise_statistics():
    """With three means for each level, and with weights."""
    X, y = table("softmax", rows=400, features=1)
    params = {"categorical_features": [0], "categorical_encoding": "ordered"}
    params |= {"n_estimators": 1, "num_leaves": 4}
    assert_parity(Case((2 * X).round(), y, 1.0 + np.arange(400) % 3, "softmax", params))


def test_the_kernels_for_statistics_pass_as_they_are():
    with emulated(check=True) as machine:
        exercise_statistics()
    assert {"read_means", "add_block"} <= machine.counters.launches.keys()


@pytest.mark.parametrize(
    ("function", "old", "new", "fault"),
    [
        ("add_block", "add_atomically(", PLAIN_ADD, "race"),
        ("add_block", "plane * row_count + row", "plane * row_count + row + 1", "out of bounds"),
        ("read_means", "means[target * row_count + row]", "means[row]", "race"),
        ("read_means", "unit_sizes[1 + target]", "unit_sizes[2 + target]", "out of bounds"),
    ],
)
def test_a_fault_in_the_statistics(function, old, new, fault):
    with (
        pytest.raises(EmulatorError, match=rf"{fault}.*statistics\.cu"),
        emulated(check=True),
        mutated("statistics.cu", function, old, new),
    ):
        exercise_statistics()


def test_means_without_their_prior_weight_break_parity():
    with (
        pytest.raises(AssertionError),
        emulated(),
        mutated("statistics.cu", "read_means", "weight + prior_weight", "weight + 1e-9"),
    ):
        exercise_statistics()


def exercise_sums():
    """In two blocks, and with an evaluation set."""
    X, y = table(rows=2500, features=1)
    assert_parity(Case(X, y, params={"n_estimators": 1, "num_leaves": 2}, evaluates=True))


def exercise_feature_limits():
    """With more features than a warp has lanes, and with two words of groups."""
    X, y = table(rows=200, features=40)
    groups = [[number % 40, *range(0, 40, 3)] for number in range(70)]
    params = {"interaction_constraints": groups, "colsample_bynode": 0.5, "colsample_bytree": 0.3}
    assert_parity(Case(X, y, params=params | {"n_estimators": 1, "num_leaves": 4}))


def exercise_ranking():
    assert_parity(option_case("lambdarank", rows=100, n_estimators=2, num_leaves=2))


def test_the_kernels_for_options_pass_as_they_are():
    with emulated(check=True) as machine:
        exercise_sums()
        exercise_feature_limits()
        exercise_ranking()
    kernels = {"row_losses", "limit_features", "gather_columns", "sum_pairs", "rank_queries"}
    assert kernels <= machine.counters.launches.keys()


@pytest.mark.parametrize(
    ("function", "old", "new", "skip"),
    [
        *[("find_exponent", "atomicMax(", PLAIN_MAX, skip) for skip in range(2)],
        *[("find_exponent", "__syncthreads();", "", skip) for skip in range(2)],
        ("sum_limbs", "add_atomically(", PLAIN_ADD, 0),
    ],
)
def test_a_race_in_the_exact_sum(function, old, new, skip):
    with (
        pytest.raises(EmulatorError, match=r"(race|unwritten).*metrics\.cu"),
        emulated(check=True),
        mutated("metrics.cu", function, old, new, skip),
    ):
        exercise_sums()


@pytest.mark.parametrize(
    ("function", "old", "new", "fault"),
    [
        ("limit_features", "__syncthreads();", "", "(race|unwritten).*open_groups"),
        (
            "gather_columns",
            "(i64)drawn_count - 1",
            "(i64)drawn_count",
            "out of bounds read.*features",
        ),
    ],
)
def test_a_fault_in_the_limits_on_features(function, old, new, fault):
    with (
        pytest.raises(EmulatorError, match=fault),
        emulated(check=True),
        mutated("features.cu", function, old, new),
    ):
        exercise_feature_limits()


@pytest.mark.parametrize(
    ("file", "function", "old", "new", "fault"),
    [
        ("ranking.cu", "sum_pairs", "later >= size", "later > size", "out of bounds read"),
        ("ranking.cu", "sum_pairs", "__syncwarp();", "", "(race|unwritten)"),
        ("ranking.cu", "rank_queries", "_score >= score", "_score > score", "race"),
        ("walk.cu", "update_scores", "scores[place] =", "scores[0] =", "race"),
    ],
)
def test_a_fault_in_a_ranking_or_its_scores(file, function, old, new, fault):
    with (
        pytest.raises(EmulatorError, match=f"{fault}.*{file}"),
        emulated(check=True),
        mutated(file, function, old, new),
    ):
        exercise_ranking()


def test_another_rounding_in_the_last_bit_breaks_parity():
    exact, one_bit_off = "make_double2(error, 1.0)", "make_double2(error * (1 + 0x1p-52), 1.0)"
    X, y = table()
    # Three limbs, which keep the last bits of the largest gradients.
    weights = np.random.default_rng(0).lognormal(0, 8, len(y))
    with emulated():
        assert_parity(Case(X, y, weights))
        with (
            pytest.raises(AssertionError),
            mutated("derivatives.cuh", "row_derivatives", exact, one_bit_off),
        ):
            assert_parity(Case(X, y, weights))
