"""bench.defaults, on a tiny folder of tables."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from bench import defaults

TASKS = {"yes_no": "binary", "order": "ranking"}


@pytest.fixture
def folder(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=40), "town": rng.choice(["a", "b"], 40)})
    X = X.assign(target=(X.x + rng.normal(size=40) > 0).astype(int))
    X.to_parquet(tmp_path / "yes_no.parquet")
    X.assign(group=np.arange(40) // 5).to_parquet(tmp_path / "order.parquet")
    manifest = {name: {"task": task} for name, task in TASKS.items()}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    return tmp_path


def test_ratios_below_one_are_better_and_the_peers_results_are_kept(folder, capsys):
    pytest.importorskip("lightgbm")
    kept = folder / "peers.json"
    kept.write_text(json.dumps({"order": {"lightgbm": {"score": 0.25, "seconds": 1.0}}}))
    defaults.main(["--data", str(folder), "--peers", "lightgbm", "--peer-results", str(kept)])
    _, *lines, summary = capsys.readouterr().out.splitlines()
    rows = {words[0]: (float(words[2]), float(words[4])) for words in map(str.split, lines)}
    theirs = {name: own["lightgbm"]["score"] for name, own in json.loads(kept.read_text()).items()}
    assert rows.keys() == theirs.keys() == TASKS.keys() and theirs["order"] == 0.25
    ratios = [rows["yes_no"][0] / theirs["yes_no"], theirs["order"] / rows["order"][0]]
    assert [ratio for _, ratio in rows.values()] == pytest.approx(ratios, abs=1e-3)
    mean = float(re.search(r"geometric mean (\S+),", summary)[1])
    assert mean == pytest.approx(np.sqrt(np.prod(ratios)), abs=1e-3)


def test_an_unknown_table_is_refused_with_the_names(folder, capsys):
    with pytest.raises(SystemExit):
        defaults.main(["absent", "--data", str(folder)])
    assert "There are: yes_no, order" in capsys.readouterr().err
