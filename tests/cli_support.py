"""Runs the command line within the test's process, in a folder of its own."""

import io
import re
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gpuboost
from gpuboost.cli.main import main
from gpuboost.cli.reading import delimited
from gpuboost.cli.reading.roles import Rows
from gpuboost.data import parquet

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


def frame(rows=200, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "id": np.arange(rows),
            "x": random.normal(size=rows),
            "shop": random.integers(0, 12, rows) * 7,
            "town": random.choice(["a", "b", "c"], rows),
            "w": random.integers(0, 4, rows),
        }
    )
    return table.assign(y=table.x + (table.shop % 3 == 0) + (table.town == "b"))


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
    return train_by_default(table, "--holdout=0", *flags)


def train_by_default(table, *flags):
    """With the held-out rows that the command chooses."""
    return run("train", table, "--target=y", "--model=model", *QUICK_FLAGS, *flags)


def predict(table, *flags):
    return run("predict", "model", table, "--device=cpu", *flags)


def saved():
    return gpuboost.load("model")


def written(table, name="t.csv"):
    table.to_csv(name, index=False)
    return name


def rows_of(y, weights=None, queries=None):
    return Rows(pa.table({"y": y}), pa.chunked_array([pa.array(y)]), weights, None, queries)


def reported(metric, out):
    """For each held-out set, the model's value and the constant's."""
    found = re.findall(rf"\n  {metric} +(\S+) .*\(a constant: (\S+)\)", out)
    return pytest.approx(np.array(found, float), rel=1e-5)


def fingerprint(path="model"):
    model = gpuboost.load(path)
    return getattr(model, "booster_", model).fingerprint()
