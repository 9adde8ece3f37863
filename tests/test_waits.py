"""How often the host waits for the GPU outside the tree grower, and what else a fit asks of it."""

import os
import sys
from contextlib import suppress
from itertools import count
from subprocess import check_output

import numpy as np
import pandas as pd
import pytest

from gpuboost import Dataset
from gpuboost.backends.cuda import source
from tests.cases import LAYOUTS, estimator, fingerprint, option_case, table
from tests.emulator import EmulatorError, streams
from tests.support import LONGEST_COUNTED_QUERY, cuda_session, emulated, tuned
from tests.test_counters import later_rounds


@pytest.mark.parametrize(
    "option",
    ["absolute_error", "huber", "quantile", "exponential", "custom", "class metrics", "ndcg"],
)
def test_a_refit_a_function_or_a_metric_adds_one_wait_to_a_round(emulator, option):
    case = option_case(option, rows=300, num_leaves=3, max_bin=15, device="cuda")
    model = estimator(case.loss, **case.params)
    counters = later_rounds(
        emulator, lambda own: model.fit(case.X, case.y, callbacks=own, **case.row_info)
    )
    assert counters.synchronisations <= 2 * 2


def test_the_metrics_of_all_sets_share_a_wait(emulator):
    X, y = table("logistic", rows=300)
    model = estimator("logistic", eval_metric=["log_loss", "auc"], num_leaves=3, device="cuda")
    counters = later_rounds(
        emulator, lambda own: model.fit(X, y, eval_set=[(X, y)] * 3, callbacks=own)
    )
    assert counters.synchronisations <= 2 * 2


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("longest", [97, LONGEST_COUNTED_QUERY + 1])
def test_queries_of_every_length_are_sorted_only_if_one_is_long(longest, weighted):
    sizes = [1, 2, 3, 29, 30, 31, 32, 33, 64, longest]
    qid = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    X, y = table("softmax", rows=len(qid), features=2)
    weights = 1 + np.arange(len(y)) % 3 if weighted else None
    rows = {"qid": qid, "eval_set": [(X, y)], "eval_qid": [qid], "eval_sample_weight": [weights]}
    on_cpu, on_gpu = (estimator("lambdarank", max_bin=7, device=own) for own in ("cpu", "cuda"))
    with emulated(check=longest < 100) as machine:
        counters = later_rounds(
            machine, lambda own: on_gpu.fit(X, y, weights, callbacks=own, **rows)
        )
    on_cpu.fit(X, y, weights, **rows)
    assert fingerprint(on_gpu) == fingerprint(on_cpu)
    assert on_gpu.evals_result_ == on_cpu.evals_result_
    assert (counters.array_operations < 10) == (longest < 100)


@pytest.mark.parametrize("left_out", ["none", "for the copy", "for the kernel", "for the buffer"])
def test_a_missing_wait_in_the_upload_shows(emulator, monkeypatch, left_out):
    wait_event, calls = streams.Stream.wait_event, count()

    def wait_at_times(stream, event):
        if left_out != ("for the kernel", "for the copy")[next(calls) % 2]:
            wait_event(stream, event)

    monkeypatch.setattr(streams.Stream, "wait_event", wait_at_times)
    if left_out == "for the buffer":
        monkeypatch.setattr(streams.Event, "synchronize", lambda event: None)
    X, y = table(rows=400, features=2)
    expected = fingerprint(estimator(n_estimators=1).fit(X, y))
    found = None
    with tuned(chunk_bytes=512), suppress(EmulatorError):
        found = fingerprint(estimator(n_estimators=1, device="cuda").fit(X, y))
    assert (found == expected) == (left_out == "none")


def test_reading_back_the_cuts_does_not_grow_with_the_columns(emulator):
    def reads(features):
        X, y = table(rows=8192, features=features)
        emulator.counters.reset()
        with tuned(chunk_bytes=2**17):  # two columns are sorted at a time
            Dataset(X, y, max_bin=3, device="cuda")
        return emulator.counters.synchronisation_causes["ndarray.get"]

    assert reads(12) == reads(2) > 0


def test_a_wide_frame_is_uploaded_a_tile_at_a_time():
    X, y = table(rows=150, features=70)
    with emulated(check=True) as machine, tuned(chunk_bytes=32 * 8 * 100):
        frame = pd.DataFrame(X).astype({0: np.float32})
        on_gpu = estimator(n_estimators=2, max_bin=7, device="cuda").fit(frame, y)
    assert fingerprint(on_gpu) == fingerprint(estimator(n_estimators=2, max_bin=7).fit(frame, y))
    assert machine.counters.launches["bin_rows"] == 2 + 2 + 1


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_long_array_goes_up_in_chunks_without_a_wait_for_the_stream(emulator, layout):
    store, view = LAYOUTS[layout]
    host = view(np.ascontiguousarray(store(np.arange(2.0**20 + 2).reshape(-1, 2))))
    with tuned(chunk_bytes=2**23), cuda_session() as backend:
        emulator.counters.reset()
        uploaded = backend.asarray(host)
        assert (len(emulator.counters.transfers), emulator.counters.synchronisations) == (2, 0)
        np.testing.assert_array_equal(uploaded.get(), host)


@pytest.mark.parametrize("loss", ["squared_error", "logistic"])
def test_a_default_fit_needs_no_reduction_that_cupy_compiles_with_cub(emulator, monkeypatch, loss):
    import cupy

    for name in ("all", "any", "count_nonzero", "sum"):
        for owner in (cupy, cupy.ndarray):
            monkeypatch.setattr(owner, name, None, raising=False)
    X, y = table(loss, rows=300, features=3)
    kind = type(estimator(loss))
    on_gpu, on_cpu = (
        kind(learning_rate=0.9, max_bin=7, device=own).fit(X, y) for own in ("cuda", "cpu")
    )
    assert fingerprint(on_gpu) == fingerprint(on_cpu)


def test_another_process_assembles_the_same_text_and_so_finds_it_compiled():
    program = (
        "from gpuboost.backends.cuda import source as s;"
        "print(*(s.assemble(own.stem) for own in sorted(s.KERNEL_FOLDER.glob('*.cu'))))"
    )
    other = check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": "1"})
    files = sorted(source.KERNEL_FOLDER.glob("*.cu"))
    assert other.decode() == " ".join(source.assemble(own.stem) for own in files) + "\n"
    assert os.fsencode(source.KERNEL_FOLDER) not in other
