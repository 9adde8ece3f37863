"""The benchmarks of preparation and of sparse data run, and measure what they say."""

import re
from functools import partial

import numpy as np
import pytest

from bench import cost, preparation, sparse

MIB = 2**20


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    """A process for each of the many tiny cases would spend all its time on imports."""
    for module in (preparation, sparse):
        monkeypatch.setattr(module, "cost_of", lambda make, *rest: cost._measure(make, rest))


def fill_and_drop(input_mib, call_mib):
    held = np.ones(input_mib * MIB, np.uint8)
    np.ones(4 * call_mib * MIB, np.uint8)
    return partial(lambda _: np.ones(call_mib * MIB, np.uint8).max(), held)


def test_the_peak_is_the_calls_own():
    measured = cost.cost_of(fill_and_drop, 100, 64)
    assert measured.result == "1"
    assert measured.added_bytes == pytest.approx(64 * MIB, rel=0.1)
    assert measured.peak_bytes > 164 * MIB


def test_preparation_reports_each_container_beside_lightgbm(capsys):
    pytest.importorskip("lightgbm")
    preparation.main(["--rows", "2000"])
    lines = re.findall(r"^(\w+) +gpuboost .* lightgbm", capsys.readouterr().out, re.MULTILINE)
    assert tuple(lines) == preparation.CONTAINERS


def test_sparse_reports_one_model_with_and_without_bundling(capsys):
    sparse.main(["--rows", "3000", "--rounds", "1"])
    models = re.findall(r"model (\w+), {'enable_bundle'", capsys.readouterr().out)
    assert len(set(models)) == 4
    assert models[::2] == models[1::2]
