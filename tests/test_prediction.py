"""Prediction gives the same bits by every route, from threads and forks, in bounded memory."""

import copy
import gc
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from tests.cases import assert_same_bits, estimator, raw_scores, table
from tests.references import staged_scores
from tests.support import (
    JIT_GAIN,
    MIN_GPU_WALKS,
    cached_owner_count,
    emulated,
    has_leaf_tables,
    predicting_by,
    slabs_of,
    split_statistics_of,
    subsets_of,
    tuned,
)

ROOT = Path(__file__).parents[1]


def with_jit(is_on):
    return patch.dict(os.environ, GPUBOOST_DISABLE_JIT=str(int(not is_on)))


@pytest.fixture(params=["jit", "numpy"])
def loops(request):
    with with_jit(request.param == "jit"):
        yield


@cache
def coded_table(loss, level_count=40):
    """Column 1 is categorical, and its highest levels are common and matter."""
    X, y = table(loss, rows=max(1500, 3 * level_count))
    rng = np.random.default_rng(1)
    common = level_count - 1 - (X[:, 0].argsort().argsort() * 12 // len(X) * 7) % 12
    X[:, 1] = np.where(np.arange(len(X)) < level_count, np.arange(len(X)), common)
    X[level_count:][rng.random((len(X) - level_count, 5)) < 0.1] = np.nan
    X[:, 0] = rng.normal(size=len(X))
    return X, y


CODED = {"categorical_features": [1], "categorical_encoding": "subset"}
MODELS = {
    "deep": ("squared_error", 40, {"num_leaves": 150, "min_child_samples": 1}),
    "more trees than a pass": ("logistic", 40, {"n_estimators": 37, "num_leaves": 4}),
    "classes and subsets": ("softmax", 300, CODED),
    "high levels": ("squared_error", 4200, CODED),
    "symmetric": ("softmax", 40, {"grow_policy": "symmetric", **CODED}),
    "symmetric, high levels": ("squared_error", 4200, {"grow_policy": "symmetric", **CODED}),
    "statistics": ("logistic", 40, CODED | {"categorical_encoding": "ordered"}),
    "averaged": ("logistic", 40, {"boosting_type": "rf", "subsample": 0.5}),
    "exponential": ("logistic", 40, {"objective": "exponential"}),
    "log link": ("squared_error", 40, {"objective": "poisson"}),
    "no splits": ("squared_error", 40, {"min_split_gain": 1e12}),
}


@cache
def model_and_rows(name):
    loss, level_count, params = MODELS[name]
    X, y = coded_table(loss, level_count)
    model = estimator(loss, **params).fit(X, abs(y))
    rows = X[-301:].copy()
    rows[:8] = np.array([np.inf, -np.inf, -0.0, 5e-324, -1, 1e9, np.nan, 0.5])[:, None]
    rows[8:200, 1] = np.arange(level_count - 192, level_count)
    return model, rows


def answers(booster, X, **options):
    found = [booster.predict(X, raw_score=raw, **options) for raw in (False, True)]
    found += [booster.apply(X, **options), next(booster.staged_predict(X, **options))]
    return [own if isinstance(own, np.ndarray) else own.get() for own in found]


def assert_all_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert_same_bits(ours, theirs)


def test_the_models_have_what_their_names_say():
    for name in ("high levels", "symmetric, high levels"):
        subsets = subsets_of(model_and_rows(name)[0])
        assert max(level for tree in subsets for own in tree for level in own) > 4096
    assert has_leaf_tables(model_and_rows("symmetric, high levels")[0])
    assert not has_leaf_tables(model_and_rows("deep")[0])
    assert split_statistics_of(model_and_rows("statistics")[0])


@pytest.mark.parametrize("way", ["walk", "table"])
@pytest.mark.parametrize("name", MODELS)
def test_compiled_loops_give_numpys_bits(name, way):
    model, rows = model_and_rows(name)
    narrow = np.asfortranarray(rows, np.float32)
    narrow.flags.writeable = False
    for X in (rows, rows[:0], rows[:1], rows[6:9], rows[::-3], narrow):
        with with_jit(False):
            expected = answers(model.booster_, X)
        with with_jit(True), predicting_by(way):
            assert_all_same(answers(model.booster_, X), expected)


@pytest.mark.parametrize("name", MODELS)
def test_the_kernel_gives_the_cpus_bits(name):
    model, rows = model_and_rows(name)
    with emulated(check=name in ("more trees than a pass", "symmetric")), tuned(multiprocessors=1):
        import cupy

        # More rows than the blocks take at once.
        X = np.tile(rows, (4, 1)) if name == "deep" else rows[:70]
        assert_all_same(answers(model.booster_, cupy.asarray(X)), answers(model.booster_, X))


def test_rows_too_wide_for_shared_memory(emulator):
    import cupy

    rng = np.random.default_rng(0)
    X = rng.integers(4, size=(500, 130))
    model = estimator(n_estimators=12, num_leaves=31, min_child_samples=1, colsample_bytree=0.3)
    model.fit(X, rng.normal(size=500))
    assert np.count_nonzero(model.feature_importances_) > 100
    assert_same_bits(model.predict(cupy.asarray(X[:50])).get(), model.predict(X[:50]))


def test_threads_share_a_batch_that_answers_as_the_reference(loops):
    model, _ = model_and_rows("deep")
    X = table(rows=20_000, seed=2)[0]
    found = raw_scores(copy.copy(model).set_params(n_jobs=3), X)
    assert_same_bits(found, staged_scores(model, X)[-1][:, 0])


# Frames


@cache
def frame_and_model(encoding):
    X, y = coded_table("logistic")
    frame = pd.DataFrame(X).add_prefix("x")
    frame["x1"] = frame["x1"].map("level {}".format, na_action="ignore")
    model = estimator("logistic", categorical_encoding=encoding)
    return frame, model.fit(frame, np.array(["no", "yes"])[y])


@pytest.mark.parametrize(
    "dtype", ["str", "string", "category", object, "bool", "int8", "Int64", "big", "big levels"]
)
def test_a_few_rows_of_a_frame_are_read_as_many_are(dtype):
    codes = np.arange(200) % 7
    if dtype in ("big", "big levels"):  # which a float64 would not tell apart
        column = pd.Series(pd.Categorical(2**60 + codes) if dtype != "big" else 2**60 + 512 * codes)
    else:
        column = pd.Series(codes.astype(str) if dtype is object else codes).astype(dtype)
    if dtype not in ("bool", "int8", "big"):
        column[3] = None
    frame = pd.DataFrame({"a": column, "b": np.float32(np.arange(200) % 2)})
    model = estimator(min_child_samples=1).fit(frame, codes % 4 + frame["b"])
    assert model.feature_importances_.all()
    expected = model.predict(frame)
    for rows in (slice(0, 1), slice(3, 4), slice(0, 9)):
        assert_same_bits(model.predict(frame[rows]), expected[rows])
        assert_same_bits(model.predict(frame[rows][["b", "a"]]), expected[rows])


@pytest.mark.parametrize("levels", [2**60 + np.arange(4), pd.interval_range(0, 4)])
def test_a_missing_value_does_not_change_the_levels_of_a_lone_column(levels):
    codes = np.arange(200) % 5 - 1
    frame = pd.DataFrame({"a": pd.Categorical.from_codes(codes, levels)})
    model = estimator().fit(frame, codes)
    assert_same_bits(model.predict(frame[:5]), model.predict(frame)[:5])


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, pa.table])
def test_slabs_of_a_frame_answer_as_the_whole(library):
    frame, model = frame_and_model("ordered")
    offsets = np.linspace(-1, 1, len(frame))

    def found(X):
        return model.predict_proba(X, init_score=offsets), model.apply(X), model.predict(X) == "no"

    expected = found(frame)
    with slabs_of(400):
        assert_all_same(found(library(frame)), expected)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_slabs_of_a_matrix_answer_as_the_whole(form):
    model, rows = model_and_rows("averaged")
    expected = model.predict_proba(rows)
    with slabs_of(70):
        assert_same_bits(model.predict_proba(form(rows)), expected)


@pytest.mark.parametrize("kind", ["array", "subset", "ordered"])
def test_memory_does_not_grow_with_the_rows(kind, loops):
    X, model = frame_and_model(kind) if kind != "array" else model_and_rows("averaged")[::-1]
    model = copy.copy(model).set_params(n_jobs=1)
    model.predict(X)

    def peak(row_count):
        rows = X.take(np.arange(row_count) % len(X), axis=0)
        tracemalloc.start()
        size = model.predict(rows).nbytes
        extra = tracemalloc.get_traced_memory()[1] - size
        tracemalloc.stop()
        return extra

    with slabs_of(10_000):
        assert peak(230_000) - peak(30_000) < 200_000  # a byte for each further row


# What is kept


def test_pickles_and_copies_carry_no_cache_and_a_dropped_model_leaves_none(loops):
    gc.collect()
    X, y = coded_table("logistic")
    before = cached_owner_count()
    model = estimator("logistic", grow_policy="symmetric", **CODED).fit(X, y)
    pickled = pickle.dumps(model)
    model.predict(X), model.predict(X[:1])
    used = cached_owner_count()
    copies = copy.deepcopy(model), copy.copy(model.booster_)
    assert pickle.dumps(model) == pickled
    assert cached_owner_count() == used > before
    del model, copies
    gc.collect()
    assert cached_owner_count() == before


def test_a_model_is_uploaded_once_to_each_card_and_freed_with_the_model():
    original, rows = model_and_rows("statistics")
    with emulated(devices=2) as machine:
        import cupy

        model = copy.deepcopy(original)
        for number, card in enumerate(machine.devices):
            cupy.cuda.runtime.setDevice(number)
            X, sizes, asarray = cupy.asarray(rows), [], cupy.asarray

            def recording(array, sizes=sizes, asarray=asarray):
                if isinstance(array, np.ndarray):
                    sizes.append(array.nbytes)
                return asarray(array)

            with patch.object(cupy, "asarray", recording):
                model.predict_proba(X)
                sizes.clear()
                found = model.predict_proba(X).get()
            assert len(sizes) == 2  # the categorical column's levels, and their numbers
            assert_same_bits(found, original.predict_proba(rows))
            del X
            cupy.get_default_memory_pool().free_all_blocks()
            assert card.held_bytes > 0
        del model
        assert [card.held_bytes for card in machine.devices] == [0, 0]


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_batch_must_be_larger_to_leave_compiled_loops_for_the_gpu(is_compiled):
    model, rows = model_and_rows("more trees than a pass")
    X = np.resize(rows, (MIN_GPU_WALKS // 37 + 1, 5))
    with emulated(jit_gain=JIT_GAIN) as machine, with_jit(is_compiled):
        model.booster_.predict(X, device="cuda")
        assert ("predict_scores" in machine.counters.launches) != is_compiled


# Threads and forks


def assert_threads_agree(convert):
    original, rows = model_and_rows("statistics")
    booster = copy.deepcopy(original.booster_)  # so that the threads race to pack it
    batches = [rows[count : 2 * count + 1] for count in range(24)]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda X: answers(booster, convert(X)), batches))
    for own, X in zip(found, batches, strict=True):
        assert_all_same(own, answers(original.booster_, X))


def test_many_threads_predict_with_one_model(loops):
    assert_threads_agree(np.asarray)


def test_many_threads_predict_on_one_card(gpu):
    assert_threads_agree(gpu.asarray)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("used", ["cpu", "cuda"])
def test_a_forked_worker_predicts_after_its_parent_used_threads_or_cuda(emulator, loops, used):
    model, rows = model_and_rows("more trees than a pass")
    X = np.resize(rows, (MIN_GPU_WALKS // 37 + 1 if used == "cuda" else 20_000, 5))
    expected = model.booster_.predict(X, device=used, n_jobs=2)
    launches = emulator.counters.launches.get("predict_scores")
    assert bool(launches) == (used == "cuda")

    def work():
        assert_same_bits(model.booster_.predict(X, device=used, n_jobs=2), expected)
        assert emulator.counters.launches.get("predict_scores") == launches

    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start()
    worker.join(120)
    worker.kill()
    assert worker.exitcode == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_worker_that_is_forked_during_another_threads_call_predicts():
    frame, model = frame_and_model("subset")
    meeting = threading.Barrier(2, timeout=20)

    class SlowName:
        def __str__(self):
            if threading.current_thread() is not threading.main_thread():
                meeting.wait(), meeting.wait()
            return "extra"

    wider = frame.copy()
    wider[SlowName()] = 0
    with with_jit(False), ThreadPoolExecutor(1) as pool:
        call = pool.submit(model.predict, wider)
        meeting.wait()
        worker = multiprocessing.get_context("fork").Process(target=model.predict, args=[frame])
        worker.start()
        meeting.wait()
        call.result()
    worker.join(20)
    worker.kill()
    assert worker.exitcode == 0


AT_EXIT = """
import atexit
atexit.register(lambda: print((list(model.staged_predict(X))[-1] == model.predict(X)).all()))

import numpy as np
import gpuboost

X = np.arange(200.0)[:, None]
model = gpuboost.GPUBoostRegressor(n_estimators=20, device="cpu").fit(X, X[:, 0])
model.predict(X)
"""


def test_no_trees_take_the_cache_of_dropped_ones_while_python_exits():
    with with_jit(False):
        run = subprocess.run([sys.executable, "-c", AT_EXIT], cwd=ROOT, capture_output=True)
    assert run.stdout.split() == [b"True"], run.stderr


# Compiling

COMPILE = """
import os, sys
import numpy as np
import gpuboost
from gpuboost.backends.cpu import jit

os.environ["GPUBOOST_DISABLE_JIT"] = "1"
model = gpuboost.GPUBoostRegressor(n_estimators=1, device="cpu")
model.fit(np.eye(3), [1, 2, 3]).predict(np.eye(3))
assert "numba" not in sys.modules
os.environ["GPUBOOST_DISABLE_JIT"] = "0"
assert jit.is_enabled()

import cached, uncached
for module in cached, uncached:
    assert jit.compiled(module.twice)(2) == 4
    print(jit.compiled(module.twice).stats.cache_path)
"""


def test_numba_is_imported_late_and_caches_wherever_it_can_write(tmp_path):
    # A file in a folder's place is unwritable even for root.
    for name in ("cached", "uncached"):
        (tmp_path / f"{name}_site").mkdir()
        (tmp_path / f"{name}_site/{name}.py").write_text("def twice(x):\n    return 2 * x\n")
    (tmp_path / "uncached_site/__pycache__").touch()
    (tmp_path / "home").touch()
    folders = [ROOT, tmp_path / "cached_site", tmp_path / "uncached_site"]
    own = {"HOME": str(tmp_path / "home"), "PYTHONPATH": os.pathsep.join(map(str, folders))}
    inherited = {key: os.environ[key] for key in os.environ if "CACHE" not in key}
    run = subprocess.run(
        [sys.executable, "-c", COMPILE], env=inherited | own, capture_output=True, text=True
    )
    assert run.stdout.split() == [str(tmp_path / "cached_site/__pycache__"), "None"], run.stderr
    assert list(tmp_path.glob("cached_site/__pycache__/*.nbc"))
