"""SHAP values, against Shapley's definition, exact fractions and LightGBM."""

import gc
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from fractions import Fraction
from functools import cache
from itertools import combinations
from math import comb, factorial

import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.exceptions import NotFittedError

from bench import shap as bench_shap
from bench.gpu_check.parity import shap_faults
from tests import support
from tests.cases import LAYOUTS, device_sparse, estimator, memoriser, option_case, raw_scores, table
from tests.conftest import GPUS
from tests.references import depth_of, paths_of
from tests.support import emulated, is_leaf, subsets_of, trees_of, tuned


@pytest.fixture(params=["numpy", "jit", "cuda"])
def explain(request, monkeypatch):
    """`shap_values` of a host matrix, computed in each way."""
    monkeypatch.setenv("GPUBOOST_DISABLE_JIT", str(int(request.param != "jit")))
    if request.param != "cuda":
        yield lambda model, X, **options: model.shap_values(X, **options)
        return
    with nullcontext() if GPUS == ["real"] else emulated():
        import cupy

        yield lambda model, X, **options: model.shap_values(cupy.asarray(X), **options).get()


def assert_close(found, expected, tolerance=1e-12):
    assert (found.shape, found.dtype) == (expected.shape, np.float64)
    assert np.abs(found - expected).max() <= tolerance * np.abs(expected).max()


@cache
def mixed(loss="squared_error", rows=900, **params):
    """A model and its rows, with 12 levels in the first column and missing values in all."""
    X, y = table(loss, rows)
    random = np.random.default_rng(1)
    X[:, 0] = random.permutation(12)[X[:, 0].argsort().argsort() * 12 // rows]
    X[random.random(X.shape) < 0.1] = np.nan
    given = {"num_leaves": 24, "min_child_samples": 3, "categorical_encoding": "subset"} | params
    return estimator(loss, categorical_features=[0], **given).fit(X, y), X


def goes_left(node, subset, value):
    if np.isnan(value):
        return bool(node["missing_left"])
    return value in subset if node["has_subset"] else bool(value <= node["threshold"])


def expected_score(tree, subsets, row, known, index=0):
    node = tree[index]
    if is_leaf(node):
        return node["value"]
    left, right = (expected_score(tree, subsets, row, known, node["left"] + own) for own in (0, 1))
    if node["feature"] in known:
        return left if goes_left(node, subsets[index], row[node["feature"]]) else right
    share = tree["count"][node["left"]] / node["count"] if node["count"] else 0.5
    return share * left + (1 - share) * right


def by_definition(model, row):
    """(outputs, features + 1), from every coalition."""
    count, initial = len(row), support.initial_scores_of(model)
    trees = list(zip(trees_of(model), subsets_of(model), strict=True))
    worth = {}
    for size in range(count + 1):
        for known in map(frozenset, combinations(range(count), size)):
            scores = [expected_score(*own, row, known) for own in trees]
            worth[known] = np.reshape(scores, (-1, len(initial))).sum(axis=0)
    values = [
        sum(
            (worth[known | {feature}] - worth[known]) / (count * comb(count - 1, len(known)))
            for known in worth
            if feature not in known
        )
        for feature in range(count)
    ]
    return np.transpose([*values, initial + worth[frozenset()]])


@cache
def small_case(name):
    model, X = {
        "leafwise": lambda: mixed(),
        "three classes": lambda: mixed("softmax", n_estimators=2, num_leaves=7),
        "symmetric": lambda: mixed(grow_policy="symmetric", num_leaves=16),
        "empty branches": lambda: mixed(n_estimators=2),
    }[name]()
    if name == "empty branches":
        model = support.with_empty_branch(model)
    X = X[np.r_[:3, np.isnan(X).argmax(axis=0)]]
    cut = next(own for own in trees_of(model)[0] if not own["has_subset"])
    X[0, cut["feature"]], X[1, 1:3] = cut["threshold"], (np.inf, -np.inf)
    return model, X, np.squeeze([by_definition(model, row) for row in X])


@pytest.mark.parametrize("name", ["leafwise", "three classes", "symmetric", "empty branches"])
def test_values_are_shapleys(name, explain):
    model, X, expected = small_case(name)
    assert_close(explain(model, X), expected)
    assert_close(explain(model, X[:1]), expected[:1])


def test_the_small_trees_have_subsets_and_repeat_features():
    tree = trees_of(mixed()[0])[0]
    assert tree["subset_size"].max() > 1
    assert depth_of(tree) > max(map(len, paths_of(tree)))
    assert set(tree["missing_left"][~is_leaf(tree)]) == {False, True}


def in_fractions(tree, row):
    """Each leaf's game is a product, so the sum over coalitions of each size is a polynomial's."""
    values = [Fraction()] * len(row)
    pending = [(0, {})]
    while pending:
        index, path = pending.pop()
        node = tree[index]
        if not is_leaf(node):
            feature, is_left = int(node["feature"]), goes_left(node, (), row[node["feature"]])
            rows, parent_rows, follows = path.get(feature, (1, 1, True))
            for child, agrees in ((node["left"], is_left), (node["left"] + 1, not is_left)):
                counts = rows * int(tree["count"][child]), parent_rows * int(node["count"])
                pending.append((child, path | {feature: (*counts, follows and agrees)}))
            continue
        product, scale, length = [1], factorial(len(path)), len(path)
        for unknown, whole, follows in path.values():
            pairs = zip([*product, 0], [0, *product], strict=True)
            product = [unknown * own + whole * follows * lower for own, lower in pairs]
            scale *= whole
        for feature, (unknown, whole, follows) in path.items():
            total = others = 0
            for size in range(length):
                others = (product[size] - whole * follows * others) // unknown
                total += others * factorial(size) * factorial(length - 1 - size)
            share = Fraction(total * (whole * follows - unknown), scale)
            values[feature] += Fraction(node["value"]) * share
    return np.array(values, np.float64)


@cache
def long_paths():
    """One-hot columns make a comb, whose last leaves depend on all of them."""
    random = np.random.default_rng(0)
    owners = np.arange(91).repeat(random.integers(1, 30, 91))
    X = (owners[:, None] == np.arange(90)).astype(float)
    model = memoriser().fit(X, random.normal(size=91)[owners])
    rows = np.array([np.zeros(90), X[500], np.ones(90), random.random(90) < 0.1])
    return model, rows, np.array([in_fractions(trees_of(model)[0], row) for row in rows])


def test_paths_of_many_features_lose_no_precision(explain):
    model, X, expected = long_paths()
    assert max(map(len, paths_of(trees_of(model)[0]))) >= 85
    found = explain(model, X)
    assert_close(found[:, :-1], expected)
    assert_close(found.sum(axis=1), model.predict(X))


def lightgbm_values(model, X):
    booster = model.booster_
    peer = lightgbm.Booster(model_str=booster.to_lightgbm(transformed=True))
    found = peer.predict(booster.transform(X), pred_contrib=True, num_threads=1)
    return found.reshape(len(X), -1, len(support.used_features_of(model)) + 1)


def credited(model, values):
    """From the features that the trees use to the columns, with the bias still last."""
    count = model.n_features_in_
    sources = [(own,) for own in range(count)]
    sources += [own.columns for own in support.statistics_of(model) for _ in own.values]
    result = np.zeros((*values.shape[:2], count + 1))
    for place, feature in enumerate(support.used_features_of(model)):
        for column in sources[feature]:
            result[..., column] += values[..., place] / len(sources[feature])
    result[..., -1] = values[..., -1]
    return result[:, 0] if result.shape[1] == 1 else result


@pytest.mark.parametrize(
    ("loss", "params"),
    [
        ("squared_error", {"num_leaves": 150}),
        ("logistic", {"num_leaves": 2, "n_estimators": 20}),
        ("softmax", {"grow_policy": "depthwise"}),
        ("logistic", {"grow_policy": "symmetric", "num_leaves": 32}),
        ("squared_error", {"subsample": 0.6, "colsample_bytree": 0.4}),
        ("softmax", {"categorical_encoding": "ordered"}),
    ],
)
def test_values_are_lightgbms(loss, params, explain):
    model, X = mixed(loss, **params)
    found = explain(model, X[:150])
    assert_close(found, credited(model, lightgbm_values(model, X[:150])))
    assert_close(found.sum(axis=-1), raw_scores(model, X[:150]))


@cache
def combined():
    """The target depends on pairs of levels, and on no column alone."""
    random = np.random.default_rng(0)
    codes = random.integers(12, size=(5000, 2))
    X = np.column_stack([random.normal(size=5000), codes[:, 0], np.zeros(5000), codes[:, 1]])
    y = X[:, 0] + 2 * random.normal(size=(12, 12))[tuple(codes.T)] + random.normal(size=5000)
    given = {"categorical_features": [1, 3], "categorical_encoding": "ordered", "n_estimators": 5}
    return estimator(**given).fit(X, y), X


def test_a_combination_shares_its_credit_equally(explain):
    model, X = combined()
    assert (1, 3) in support.split_statistics_of(model)
    X = X[:60].copy()
    X[0, 1], X[1, 3] = 99, np.nan
    found = explain(model, X)
    assert_close(found, credited(model, lightgbm_values(model, X)))
    assert not found[:, 2].any()


@pytest.mark.parametrize("name", ["rf", "poisson", "exponential", "lambdarank", "sampled refit"])
def test_rows_sum_to_the_raw_score(name, explain):
    case = option_case(name, 300)
    model = case.fit("cpu")
    assert_close(explain(model, case.X[:40]).sum(axis=-1), raw_scores(model, case.X[:40]))


@pytest.mark.parametrize("params", [{}, {"boosting_type": "rf", "subsample": 0.7}])
def test_offsets_go_to_the_bias(params, explain):
    model, X = mixed("softmax", **params)
    X, offsets = X[:9], np.random.default_rng(0).normal(size=(9, 3))
    found = explain(model, X, init_score=offsets)
    np.testing.assert_array_equal(found[..., :-1], explain(model, X)[..., :-1])
    assert_close(found.sum(axis=-1), model.decision_function(X, init_score=offsets))


def test_the_bias_is_the_mean_score_of_the_training_rows():
    model, X = mixed("logistic")
    assert model.shap_values(X[:2])[:, -1] == pytest.approx(raw_scores(model, X).mean(), abs=1e-12)


def test_trees_without_splits_and_tables_without_rows(explain):
    X, y = table(rows=50)
    bare = estimator(min_child_samples=40).fit(X, y)
    assert_close(explain(bare, X[:3]), np.c_[np.zeros((3, 5)), bare.predict(X[:3])])
    partly = estimator(n_estimators=12, learning_rate=0.5, min_split_gain=1.0).fit(X, y)
    assert len(trees_of(partly)[0]) > len(trees_of(partly)[-1]) == 1
    assert_close(explain(partly, X).sum(axis=1), partly.predict(X))
    assert explain(mixed("softmax")[0], X[:0]).shape == (0, 3, 6)


def test_frames_are_explained_by_their_own_columns():
    _, X = mixed()
    frame = pd.DataFrame(X, columns=list("abcde"))
    frame["a"] = frame["a"].map(lambda level: f"level {level:02.0f}", na_action="ignore")
    y = table(rows=len(X))[1]
    model = estimator(num_leaves=24, min_child_samples=3, categorical_encoding="subset")
    assert_close(model.fit(frame, y).shap_values(frame), mixed()[0].shap_values(X))
    unseen, missing = frame[:5].assign(a="new"), frame[:5].assign(a=None)
    np.testing.assert_array_equal(model.shap_values(unseen), model.shap_values(missing))


def test_frames_and_offsets_are_taken_in_slabs():
    X, y = table(rows=200, features=300)
    model = estimator().fit(pd.DataFrame(X), y)
    X, offsets = np.resize(X, (9000, 300)), np.arange(9000.0)
    found = model.shap_values(pd.DataFrame(X), init_score=offsets)
    assert_close(found[:, :-1], np.resize(model.shap_values(X[:200])[:, :-1], X.shape))
    assert_close(found.sum(axis=1), model.predict(X, init_score=offsets))


def test_sparse_input_gives_a_dense_array(gpu):
    X, y = table(rows=200)
    X[np.abs(X) < 0.8] = 0
    model, matrix = estimator().fit(X, y), scipy.sparse.csr_array(X)
    expected = model.shap_values(X)
    assert expected[:, :-1][X == 0].any()
    assert_close(model.shap_values(matrix), expected)
    if (on_device := device_sparse(matrix.tocsc())) is not None:
        assert_close(model.shap_values(on_device).get(), expected)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_the_kernel_reads_any_layout(layout, dtype, emulator):
    import cupy

    X, y = table(rows=100)
    X = (10 * X).astype(dtype)
    model, (store, view) = estimator().fit(X, y), LAYOUTS[layout]
    found = model.shap_values(view(cupy.asarray(np.ascontiguousarray(store(X)))))
    assert_close(found.get(), model.shap_values(X))


@pytest.mark.parametrize("chunk_bytes", [None, 2**12, 8])
@pytest.mark.parametrize("rows", [1, 70])
def test_the_kernel_passes_the_checker_in_parts_of_any_size(chunk_bytes, rows):
    model, X = mixed("softmax", categorical_encoding="ordered" if chunk_bytes else "subset")
    expected = model.shap_values(X[:rows])
    with emulated(check=True) as card, tuned(chunk_bytes=chunk_bytes), support.always_on_gpu():
        import cupy

        assert_close(model.booster_.shap_values(X[:rows], device="cuda"), expected)
        assert card.counters.launches["tour_trees"] >= (rows if chunk_bytes == 8 else 1)
        assert_close(model.shap_values(cupy.asarray(X[:rows])).get(), expected)


def test_the_trees_are_uploaded_once(emulator):
    import cupy

    X, y = table()
    model, rows = estimator().fit(X, y), cupy.asarray(X[:5])
    model.shap_values(rows).get()
    before = emulator.counters.snapshot()
    model.shap_values(rows)
    assert sum(size for _, size in (emulator.counters - before).transfers) < 64  # not one split


def test_only_large_host_batches_go_to_the_gpu(emulator):
    model, X = mixed()
    assert isinstance(model.booster_.shap_values(X, device="cuda"), np.ndarray)
    with support.always_on_gpu():
        model.booster_.shap_values(X, device="cpu")
    assert not emulator.counters.launches


def test_the_cards_memory_does_not_grow_with_the_rows():
    model, X = mixed()
    peaks = []
    for rows in (300, 3000):
        with emulated() as card, tuned(chunk_bytes=2**12), support.always_on_gpu():
            model.booster_.shap_values(np.resize(X, (rows, 5)), device="cuda")
            peaks.append(card.devices[0].peak_bytes)
    assert 0 < peaks[1] == peaks[0]


@pytest.mark.parametrize("without_jit", "01")
def test_host_memory_beyond_the_answer_is_bounded(without_jit, monkeypatch):
    monkeypatch.setenv("GPUBOOST_DISABLE_JIT", without_jit)
    model, X = mixed(n_estimators=1, n_jobs=1)
    model.shap_values(X)
    X = np.resize(X, (300_000, 5))
    tracemalloc.start()
    try:
        answer = model.shap_values(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak - answer.nbytes < answer.nbytes / 4


@pytest.mark.parametrize("without_jit", "01")
def test_threads_change_no_bit(without_jit, monkeypatch):
    monkeypatch.setenv("GPUBOOST_DISABLE_JIT", without_jit)
    model, X = mixed(num_leaves=150)
    booster, X = pickle.loads(pickle.dumps(model.booster_)), np.resize(X, (2501, 5))
    with ThreadPoolExecutor(3) as callers:
        found = list(callers.map(lambda own: booster.shap_values(X, n_jobs=own), [1, 2, 5]))
    assert len({own.tobytes() for own in found}) == 1
    assert_close(found[0].sum(axis=1), model.predict(X))


@pytest.mark.parametrize("cells", [1, 3000])
def test_numpys_batches_may_have_any_size(cells, monkeypatch):
    model, X = mixed("softmax")
    expected = model.shap_values(X[:20])
    monkeypatch.setenv("GPUBOOST_DISABLE_JIT", "1")
    with support.shap_batches(cells):
        assert_close(model.shap_values(X[:20]), expected)


def test_each_model_is_explained_by_its_own_trees():
    model, X = mixed()
    for rounds in (1, 2, 3, 1):
        booster = model.booster_.first_rounds(rounds)
        assert_close(booster.shap_values(X[:5]).sum(axis=1), booster.predict(X[:5]))
        del booster
        gc.collect(0)


def test_bad_input_is_named():
    model, X = mixed()
    with pytest.raises(NotFittedError):
        estimator().shap_values(X)
    with pytest.raises(ValueError, match="4 features"):
        model.shap_values(X[:, :4])
    with pytest.raises(ValueError, match="init_score"):
        model.shap_values(X, init_score=np.zeros(3))
    with pytest.raises(ValueError, match="device"):
        model.booster_.shap_values(X, device="gpu")


@pytest.mark.parametrize(("found", "fault_count"), [(1e-10, 0), (1e-8, 1), (np.nan, 1)])
def test_the_gpu_check_sees_a_wrong_value(found, fault_count):
    assert len(shap_faults(np.array([[found, 1]]), np.array([[0.0, 1]]), "host")) == fault_count


def test_the_benchmark_compares_equal_values(capsys):
    bench_shap.main(["--train-rows", "300", "--rounds", "2", "--rows", "5", "--seconds", "0"])
    lines = capsys.readouterr().out.splitlines()[5:]
    assert len(lines) == 6
    assert max(float(line.split("|")[-2]) for line in lines) < 1e-9
