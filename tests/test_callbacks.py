"""Callbacks, the progress bar, and Ctrl-C."""

import gc
import io
import os
import signal
import subprocess
import sys
from contextlib import redirect_stderr, suppress
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest

import gpuboost
from gpuboost import Callback, Checkpoint, Dataset, Interrupted, LearningRate, LogResults, cv, load
from tests.cases import assert_same_bits, estimator, fingerprint, table

DATA, HELD = table(rows=200), table(rows=100, seed=1)
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs terminals and signals")


def at_round(number, action):
    return lambda state: action(state) if state.round == number else None


def interrupt(state):
    raise KeyboardInterrupt


def test_the_hooks_run_in_order_and_see_each_round(device):
    events, results = [], []

    class Recorder(Callback):
        def before_round(self, state):
            events.append(f"before {state.round}/{state.last_round}")

        def after_round(self, state):
            events.append(f"after {state.booster().round_count}")

        def after_training(self, state):
            events.append("end")

    callbacks = [Recorder(), lambda state: results.append(state.results["valid_0"]["mae"])]
    model = estimator(device=device, n_estimators=2, eval_metric="mae")
    model.fit(*DATA, eval_set=[HELD], callbacks=callbacks)
    assert events == ["before 1/2", "after 1", "before 2/2", "after 2", "end"]
    assert results == model.evals_result_["valid_0"]["mae"]


def test_a_callback_may_predict_while_the_fit_runs(device):
    X, seen = HELD[0] if device == "cpu" else pytest.importorskip("cupy").asarray(HELD[0]), []
    model = estimator(device=device)
    model.fit(*DATA, callbacks=lambda state: seen.append(state.booster().predict(X).tolist()))
    assert seen == [own.tolist() for own in estimator().fit(*DATA).staged_predict(HELD[0])]


def test_a_schedule_gives_each_round_its_rate(device):
    rates, expected = {1: 0.5, 2: 0.05, 3: 1}, None
    for rate in rates.values():
        expected = estimator(n_estimators=1, learning_rate=rate).fit(*DATA, init_model=expected)
    model = estimator(device=device).fit(*DATA, callbacks=[LearningRate(rates.get)])
    assert fingerprint(model) == fingerprint(expected)
    assert model.learning_rate == "auto"


def test_a_stop_reaches_the_log_and_the_checkpoint_that_come_before_it(device, tmp_path, capsys):
    path, saved = tmp_path / "model", []

    def look(state):
        saved.append(load(path).round_count if path.exists() else None)

    callbacks = [LogResults(2), Checkpoint(path, 2), look, at_round(5, lambda state: state.stop())]
    model = estimator(device=device, n_estimators=9, eval_metric="rmse")
    curve = model.fit(*DATA, eval_set=[HELD], callbacks=callbacks).evals_result_["valid_0"]["rmse"]
    assert saved == [None, 2, 2, 4, 4]
    assert load(path).fingerprint() == fingerprint(model)
    assert fingerprint(model) == fingerprint(estimator(n_estimators=5).fit(*DATA))
    lines = "".join(f"round {n}  valid_0 rmse {curve[n - 1]:.6g}\n" for n in (2, 4, 5))
    assert capsys.readouterr() == ("", lines)


def test_a_callbacks_error_passes_through_and_leaves_the_earlier_model(device):
    model = estimator(device=device).fit(*HELD)
    before = fingerprint(model)
    with pytest.raises(ZeroDivisionError):
        model.fit(*DATA, callbacks=[at_round(2, lambda state: 1 / 0)])
    assert fingerprint(model) == before


class AsksTooEarly(Callback):
    def before_round(self, state):
        state.booster()


@pytest.mark.parametrize(
    ("params", "make", "message"),
    [
        ({}, lambda: [LogResults], "functions or Callback objects, got <class"),
        ({}, lambda: "log", "functions or Callback objects, got 'log'"),
        ({}, lambda: LogResults(0), "period must be"),
        ({}, lambda: Checkpoint("model", period=1.5), "period must be"),
        ({}, lambda: Checkpoint("no such folder/model"), "folder .* does not exist"),
        ({}, lambda: Checkpoint("."), "is a folder"),
        ({}, lambda: LearningRate([0.1, 0.2]), "schedule must be a function"),
        ({}, lambda: LearningRate(lambda number: 2 - number), "learning_rate must be .* got 0"),
        ({}, lambda: LearningRate(lambda number: None), "learning_rate must be .* got None"),
        ({}, lambda: LearningRate(lambda number: np.nan), "learning_rate must be .* got nan"),
        ({}, AsksTooEarly, "no model before the first round"),
        ({"boosting_type": "rf", "subsample": 0.5}, lambda: LearningRate(float), "a forest"),
    ],
)
def test_wrong_callbacks_are_refused(params, make, message):
    with pytest.raises((OSError, ValueError), match=message):
        estimator(**params).fit(*DATA, callbacks=make())


# The progress bar


def fit_writing_to(stream, quiet_seconds=0, callbacks=None, **params):
    with patch("gpuboost.boosting.loop._QUIET_SECONDS", quiet_seconds), redirect_stderr(stream):
        return estimator(**params).fit(*DATA, eval_set=[HELD], callbacks=callbacks)


def shown_on_a_terminal(**options):
    import termios

    reader, writer = os.openpty()
    termios.tcsetwinsize(writer, (24, 120))
    with open(writer, "w", encoding="utf-8") as terminal:
        model = fit_writing_to(terminal, **options)
    shown = b""
    with open(reader, "rb", buffering=0) as screen, suppress(OSError):  # Linux's end of file
        while part := screen.read(4096):
            shown += part
    return shown.decode(), model


@posix_only
def test_a_terminal_shows_the_rounds_and_the_watched_metric(device):
    shown, model = shown_on_a_terminal(device=device, eval_metric=["mae", "rmse"])
    assert "3/3" in shown
    assert f"mae {model.evals_result_['valid_0']['mae'][-1]:.5g}" in shown
    assert shown.endswith("\n")


@posix_only
def test_no_bar_for_a_short_fit_or_a_quiet_one_or_beside_a_log_or_in_a_worker():
    assert shown_on_a_terminal(quiet_seconds=1e9)[0] == ""
    assert shown_on_a_terminal(verbose=-1)[0] == ""
    assert shown_on_a_terminal(callbacks=LogResults())[0].startswith("round 3 ")
    with patch("multiprocessing.current_process", lambda: SimpleNamespace(name="LokyProcess-1")):
        assert shown_on_a_terminal()[0] == ""


def test_a_notebook_shows_the_bar():
    stream = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})()
    fit_writing_to(stream)
    assert "3/3" in stream.getvalue()


def test_logs_stay_empty():
    written, log, closed = [], io.StringIO(), io.StringIO()
    closed.close()
    for stream in (log, closed, None, SimpleNamespace(write=written.append)):
        fit_writing_to(stream)
    assert (written, log.getvalue()) == ([], "")


# Ctrl-C

ENDLESS_FIT = """
import signal, sys
import numpy as np
from gpuboost import GPUBoostRegressor

signal.signal(signal.SIGINT, signal.default_int_handler)
X = np.random.default_rng(0).normal(size=(200, 3))
model = GPUBoostRegressor(n_estimators=10**7, num_leaves=8, device="cpu")
try:
    model.fit(X, X[:, 0], callbacks=lambda state: state.round == 2 and print(flush=True))
except KeyboardInterrupt:
    model.save(sys.argv[1])
"""


@posix_only
def test_a_real_signal_leaves_the_finished_rounds(tmp_path):
    command = [sys.executable, "-c", ENDLESS_FIT, tmp_path / "model"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=120) == 0
        finally:
            process.kill()
    model, X = load(tmp_path / "model"), np.random.default_rng(0).normal(size=(200, 3))
    assert model.best_iteration_ >= 2
    expected = estimator(n_estimators=model.best_iteration_).fit(X, X[:, 0])
    assert fingerprint(model) == fingerprint(expected)


def calls_until(limit, action):
    """Interrupts `action` as it makes call number `limit` to a function of the package."""
    calls, package, earlier = count(1), str(Path(gpuboost.__file__).parent), sys.gettrace()

    def trace(frame, event, argument):
        code = frame.f_code
        is_generator = code.co_flags & 0x20  # those that resume to clean up must be left to
        if code.co_filename.startswith(package) and not is_generator and next(calls) == limit:
            raise KeyboardInterrupt

    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(earlier)
    return next(calls)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_an_interrupt_at_any_point_leaves_whole_rounds_and_a_free_card(emulator, device):
    X, y = table("softmax", rows=200)
    params = {"subsample": 0.8, "validation_fraction": 0.2, "device": device}
    whole, kept = estimator("softmax", **params).fit(X, y), set()
    total = calls_until(0, lambda: estimator("softmax", **params).fit(X, y))
    gc.disable()
    try:
        for limit in np.linspace(1, 0.98 * total, 40, dtype=int):
            model = estimator("softmax", **params)
            with pytest.raises(KeyboardInterrupt) as caught:
                calls_until(limit, lambda model=model: model.fit(X, y))
            assert caught.tb is not None
            assert emulator.devices[0].held_bytes == 0, limit
            kept.add(rounds := getattr(model, "best_iteration_", 0))
            if rounds:
                expected = whole.booster_.first_rounds(rounds)
                assert_same_bits(model.predict_proba(X), expected.predict(X))
                assert model.evals_result_ == expected.evals_result
            if 0 < rounds < 3:
                model.set_params(n_estimators=3 - rounds).fit(X, y, init_model=model)
                assert fingerprint(model) == fingerprint(whole)
    finally:
        gc.enable()
    assert kept >= {0, 1, 2}


@pytest.mark.parametrize("place", ["objective", "eval_metric", "callbacks"])
def test_the_error_of_a_users_function_holds_no_memory(emulator, place):
    def fail(*arguments):
        raise LookupError

    model = estimator(device="cuda", **({} if place == "callbacks" else {place: fail}))
    with pytest.raises(LookupError) as caught:
        model.fit(*DATA, eval_set=[HELD], callbacks=fail)
    assert caught.traceback[-1].name == "fail"
    assert emulator.devices[0].held_bytes == 0


def test_an_interrupt_of_train_or_cv_carries_the_boosters(device):
    data, params = Dataset(*DATA, device=device), {"n_estimators": 2, "num_leaves": 4}
    for function in (gpuboost.train, cv):
        with pytest.raises(Interrupted) as caught:
            function(params | {"n_estimators": 9}, data, callbacks=at_round(2, interrupt))
        result = function(params, data)
        expected = [own.fingerprint() for own in getattr(result, "boosters", [result])]
        assert [own.fingerprint() for own in caught.value.boosters] == expected
