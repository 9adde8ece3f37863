"""Runs the command line within the test's process, in a folder of its own."""

import io
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest

import gpuboost
from gpuboost.cli.main import main
from gpuboost.cli.reading import delimited, parquet

QUICK = {"n_estimators": 3, "num_leaves": 8, "min_child_samples": 1, "device": "cpu"}
QUICK_FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in QUICK.items()]


@dataclass
class Run:
    status: int
    out: str
    err: str

    def succeeded(self):
        assert self.status == 0, self.err
        return self

    def refused(self, *phrases):
        """It failed with one message, the last line, which has all the phrases."""
        assert self.status in (1, 2), self.out
        *notes, message = self.err.splitlines()
        assert all(note.startswith("gpuboost: note: ") for note in notes), self.err
        assert message.startswith("gpuboost: error: ") and "Unexpected" not in message, message
        assert all(phrase in message for phrase in phrases), message


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tiny_batches(monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_CHARACTERS", 40)
    monkeypatch.setattr(parquet, "BATCH_CELLS", 40)


def run(*argv):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        status = main(list(map(str, argv)))
    out.flush()
    return Run(status, out.buffer.getvalue().decode(), err.getvalue())


def write(contents, name="table.csv"):
    Path(name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return name


def train(table, *flags):
    """Later flags override the quick ones."""
    return run("train", table, "--target=y", "--model=model", "--holdout=0", *QUICK_FLAGS, *flags)


def predict(table, *flags):
    return run("predict", "model", table, "--device=cpu", *flags)


def saved():
    return gpuboost.load("model")
