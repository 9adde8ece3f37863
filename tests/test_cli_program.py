"""`gpuboost doctor`, the ways in which a command ends, and the examples."""

import os
import runpy
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from gpuboost import GPUBoostClassifier
from tests.cli_support import in_own_folder, run, train, write  # noqa: F401
from tests.support import driver_answering, edited_kernels, emulated

ROOT = Path(__file__).parents[1]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}


def test_doctor_finds_the_gpu_equal_to_the_cpu(emulator):
    assert "bit for bit" in run("doctor").succeeded().out
    assert any("subset" in kernel for kernel in emulator.counters.launches)
    assert any("predict" in kernel for kernel in emulator.counters.launches)


@pytest.mark.parametrize(("status", "phrase"), [(None, "No NVIDIA driver"), (100, "sees no GPU")])
def test_doctor_says_why_there_is_no_gpu(status, phrase):
    with emulated(devices=0), driver_answering(status):
        assert phrase in run("doctor").succeeded().out
        run("doctor", "--device=cuda").refused(phrase)


def test_doctor_fails_on_a_gpu_that_cannot_be_used():
    with emulated(devices=0), driver_answering(999):
        run("doctor").refused("CUDA error 999")


@pytest.mark.parametrize(
    ("file", "old", "new", "phrase"),
    [
        (
            "newton.cuh",
            "size = pull / curvature",
            "size = 0.999 * pull / curvature",
            "another model",
        ),
        ("predict.cu", "score += ", "score -= ", "other values"),
    ],
)
def test_doctor_fails_on_a_gpu_that_differs(file, old, new, phrase, emulator):
    with edited_kernels(lambda name, text: text.replace(old, new) if name == file else text):
        run("doctor").refused(phrase)


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (KeyboardInterrupt(), 130, ""),
        (MemoryError("8 GiB."), 1, "Out of memory. 8 GiB."),
        (KeyError("a\nb"), 1, "GPUBOOST_TRACEBACK"),
    ],
)
def test_an_interrupted_fit_leaves_nothing_behind(error, status, message, monkeypatch):
    def fit(*_, **__):
        raise error

    monkeypatch.setattr(GPUBoostClassifier, "fit", fit)
    result = train(write("x,y\n1,a\n2,b\n"))
    assert (result.status, result.err.count("\n")) == (status, bool(message))
    assert message in result.err
    assert os.listdir() == ["table.csv"]


def started(*argv):
    command = [sys.executable, "-m", "gpuboost", *argv]
    return subprocess.Popen(
        command, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def test_a_closed_pipe_ends_quietly():
    train(write("x,y\n1,a\n2,b\n")).succeeded()
    with started("predict", "model", write("x\n" + "1\n" * 200_000), "--device=cpu") as process:
        assert process.stdout.readline().startswith(b"prediction,")
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_terminated_prediction_ends_quietly_though_nobody_reads_it():
    train(write("x,y\n1,a\n2,b\n")).succeeded()
    with started("predict", "model", write("x\n" + "1\n" * 200_000), "--device=cpu") as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        assert (process.stderr.read(), process.wait()) == (b"", 143)


def test_without_the_extra_doctor_works_and_train_says_what_to_install():
    code = """
import sys
sys.modules["pyarrow"] = None
from gpuboost.cli.main import main
print(main(["doctor", "--device=cpu"]), main(["train", "t.csv", "--target=y", "--model=m"]))
"""
    result = subprocess.run(
        [sys.executable, "-c", code], env=ENVIRONMENT, capture_output=True, text=True
    )
    assert result.stdout.endswith("0 1\n")
    assert "pip install '.[cli]'" in result.stderr


def test_the_command_line_example_beats_a_constant(tmp_path):
    # The launcher that pip would write, so that the test needs no install.
    entry = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]["gpuboost"]
    module, function = entry.split(":")
    write(f"#!{sys.executable}\nfrom {module} import {function}\n{function}()\n", "gpuboost")
    Path("gpuboost").chmod(0o755)
    environment = ENVIRONMENT | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    out = subprocess.check_output(ROOT / "examples/flights.sh", env=environment, text=True)
    words = next(line for line in out.splitlines() if "log_loss" in line).rstrip(")").split()
    assert float(words[1]) < 0.95 * float(words[-1])
    assert "month,day,flight,prediction,probability_no,probability_yes\n1,1,UA1701," in out


def test_the_python_example_is_accurate(capsys):
    runpy.run_path(str(ROOT / "examples/quickstart.py"))
    assert float(capsys.readouterr().out.split("accuracy")[1].split()[0]) > 0.95
