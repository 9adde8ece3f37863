"""SIGTERM and Ctrl-C, sent to real processes, keep the finished rounds."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from threading import Timer

import pytest

import gpuboost
from gpuboost import Callback, GPUBoostRegressor
from tests.cli_support import fingerprint, frame, in_own_folder, predict, run, written  # noqa: F401

ROOT = Path(__file__).parents[1]
TRAIN = "train", "t.csv", "--target=y", "--model=model", "--device=cpu", "--holdout=0"
ENDLESS = "--n-estimators=10000000"


@contextmanager
def python(*arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    # A background job ignores Ctrl-C, and its children would inherit that.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen([sys.executable, *arguments], env=environment, **streams) as process:
        watchdog = Timer(120, process.kill)  # a missed signal must fail the test, not hang it
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()
            signal.signal(signal.SIGINT, earlier)


def wait_for(process, pattern):
    assert any(re.search(pattern, line) for line in process.stderr)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_signal_keeps_the_rounds_and_they_continue_to_the_same_model(number, status):
    written(frame())
    Path("model").write_text("older")
    with python("-m", "gpuboost", *TRAIN, ENDLESS, "--log-every=1") as process:
        wait_for(process, "^round 3")
        process.send_signal(number)
        note = process.stderr.read().splitlines()[-1]
        assert process.wait() == status
    assert sorted(os.listdir()) == ["model", "model.interrupted", "t.csv"]
    assert Path("model").read_text() == "older"
    rounds = gpuboost.load("model.interrupted").best_iteration_
    assert rounds >= 3
    assert note.endswith(f"--init-model model.interrupted --n-estimators {10**7 - rounds}")

    run(*TRAIN, "--init-model=model.interrupted", "--n-estimators=2").succeeded()
    run(*TRAIN, "--model=whole", f"--n-estimators={rounds + 2}").succeeded()
    assert fingerprint() == fingerprint("whole")


def test_sigterm_in_the_search_keeps_a_model_however_often_it_comes():
    written(frame())
    flags = "--learning-rate=0.00001", "--log-every=1"  # so that the search goes on and on
    with python("-m", "gpuboost", *TRAIN, *flags) as process:
        wait_for(process, "^search round 3")
        while process.poll() is None:
            process.terminate()
        assert process.returncode == 143
        assert "run the command again" in process.stderr.read().splitlines()[-1]
    assert sorted(os.listdir()) == ["model.interrupted", "t.csv"]
    os.rename("model.interrupted", "model")
    assert len(predict("t.csv").succeeded().out.splitlines()) == 1 + len(frame())


DROPS_THE_INTERRUPT = """
import signal
from gpuboost.cli import main, train

class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

train.LogResults = lambda _: lambda state: state.round == 2 and Finalised()
main.run_as_program()
"""


def test_sigterm_that_strikes_in_a_finaliser_still_stops_the_run():
    written(frame())
    with python("-c", DROPS_THE_INTERRUPT, *TRAIN, "--n-estimators=5", "--log-every=1") as process:
        assert "Saved 2 rounds" in process.stderr.read()
        assert process.wait() == 143


def test_the_launcher_of_the_images_has_a_handler_during_the_imports():
    os.mkfifo("numpy.py.fifo")
    Path("numpy.py").write_text("open('numpy.py.fifo').read()")  # an import that waits
    launch = f"import runpy; runpy.run_path({str(ROOT / 'docker/launcher.py')!r}, None, '__main__')"
    with python("-c", launch, "doctor") as process, open("numpy.py.fifo", "w"):
        process.terminate()
        assert process.wait() == 143  # and not -15, the default action that process 1 lacks


class CtrlCAsPassBegins(Callback):
    def __init__(self, number):
        self.number, self.passes = number, []

    def before_round(self, state):
        if state.round == 1:
            self.passes.append(state.searching)
        if len(self.passes) == self.number:
            raise KeyboardInterrupt


@pytest.mark.parametrize("passes", [[True, True], [True, True, False]])
def test_an_interrupt_between_passes_keeps_the_best_model_of_the_search(passes):
    table, ctrl_c = frame(), CtrlCAsPassBegins(len(passes))
    X, model = table[["x", "shop", "town"]], GPUBoostRegressor(learning_rate=0.5, device="cpu")
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, table.y, callbacks=ctrl_c)
    assert ctrl_c.passes == passes
    assert model.score(X, table.y) > 0.8
