"""The generators, the timed fit, and the commands that compare with LightGBM on a CPU."""

from statistics import geometric_mean

import numpy as np
import pandas as pd
import pytest

from bench import accuracy
from bench.fits import timed_fit
from bench.libraries import LIBRARIES, Settings
from bench.synthetic import Shape, generate


@pytest.mark.parametrize("classes", [0, 2, 7])
def test_generated_tables_depend_only_on_the_seed(classes):
    shape = Shape(70_000, 7, classes)
    first, again, other = generate(shape), generate(shape), generate(shape, seed=1)
    assert np.array_equal(first.X, again.X) and np.array_equal(first.y, again.y)
    assert not np.array_equal(first.y, other.y)
    assert len(np.unique(first.X, axis=0)) == shape.rows
    if classes:
        assert set(first.y) == set(range(classes))


def test_a_silent_fallback_to_the_cpu_is_an_error(monkeypatch):
    kind = type(LIBRARIES["lightgbm"])
    parameters = kind.parameters
    monkeypatch.setattr(kind, "parameters", lambda self, own, _: parameters(self, own, "cpu"))
    with pytest.raises(RuntimeError, match="on cuda, but used cpu"):
        timed_fit("lightgbm", generate(Shape(100, 3, 2)), Settings(n_estimators=1), "cuda")


@pytest.fixture
def folder(tmp_path):
    pytest.importorskip("pyarrow")
    for name, classes in {"labels": 3, "prices": 0}.items():
        table = generate(Shape(800, 4, classes))
        target = [f"class {label}" for label in table.y] if classes else table.y
        frame = pd.DataFrame(table.X, columns=list("abcd")).assign(note="text", target=target)
        frame.to_parquet(tmp_path / f"{name}.parquet")
    pd.DataFrame({"note": ["a", "b"], "target": [0, 1]}).to_parquet(tmp_path / "words.parquet")
    return tmp_path


def test_the_task_is_inferred_or_given(folder):
    labels = accuracy.read_table(folder / "labels.parquet", None)
    assert (labels.classes, labels.X.shape) == (3, (800, 4))
    assert accuracy.read_table(folder / "prices.parquet", None).classes == 0
    assert accuracy.read_table(folder / "words.parquet", None).classes == 2
    assert accuracy.read_table(folder / "words.parquet", "regression").classes == 0


def test_accuracy_prints_ratios_and_their_geometric_mean(folder, capsys):
    options = ["--splits", "2", "--rounds", "14", "--leaves", "4", "--threads", "1"]
    accuracy.main([str(folder), *options])
    lines = capsys.readouterr().out.splitlines()
    assert "words is left out" in lines[0]
    losses = {}
    for mode in ("plain", "GOSS"):
        *tables, mean = [line.split() for line in lines if mode in line]
        losses[mode] = [(float(words[-3]), float(words[-2])) for words in tables]
        ratios = [ours / theirs for ours, theirs in losses[mode]]
        assert ratios == pytest.approx([1, 1], abs=0.05)
        assert float(mean[-1]) == pytest.approx(geometric_mean(ratios), abs=1e-4)
    assert (np.array(losses["plain"]) != np.array(losses["GOSS"])).all()


@pytest.mark.parametrize("name", ["absent", "labels:ranking", "labels:regression", "words"])
def test_accuracy_refuses_what_it_cannot_compare(folder, name):
    with pytest.raises(SystemExit) as refusal:
        accuracy.main([str(folder), name])
    assert refusal.value.code == 2
