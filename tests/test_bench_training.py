"""The harness that times gpuboost beside its peers, its summary, and the sweep."""

import json
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import ndcg_score

from bench import cost, internals
from bench.features import __main__ as features
from bench.fits import loss_on, timed_fit
from bench.gpu_check import sweep
from bench.libraries import LIBRARIES, Settings
from bench.synthetic import SHAPES, Shape, generate, train_and_test
from bench.training import data, pieces
from bench.training.__main__ import main
from bench.training.cases import Case, cases_of
from bench.training.measure import measure
from bench.training.summary import summarise

MIB = 2**20
TINY = ["--device", "cpu", "--scale", "0.002", "--rounds", "2", "--leaves", "63", "--threads", "1"]


@pytest.fixture
def started(monkeypatch):
    """The names of the jobs. They run in this process, since imports would take all their time."""
    names = []

    def run_here(job, seconds, emulated):
        names.append(job.name)
        return {"records": list(job.work())}

    monkeypatch.setattr(pieces, "run_job", run_here)
    monkeypatch.setenv("GPUBOOST_EAGER_JIT", "1")
    return names


def test_a_run_resumes_where_it_stopped(started, tmp_path, capsys):
    arguments = [*TINY, "--peers", "lightgbm", "--out", str(tmp_path), "--shapes", "airline"]
    assert main([*arguments, "--budget", "1e-9"]) == 0
    assert "2 of 2 pieces to go" in capsys.readouterr().out and not started
    assert main(arguments) == main([*arguments, "year"]) == 0
    assert started == ["gpuboost", "lightgbm"] * 2
    printed = capsys.readouterr().out
    assert "synthetic 800 x 13" in printed and "| airline, 63 leaves, GOSS | lightgbm |" in printed
    for path in tmp_path.iterdir():
        ours, theirs = json.loads(path.read_text())["records"].values()
        assert ours["loss"] == pytest.approx(theirs["loss"], rel=0.03)
        assert ours["leaves"] == pytest.approx(theirs["leaves"], rel=0.3)
    main([*arguments, "--rounds", "3"])
    assert len(started) == 6


def test_a_library_that_runs_out_of_time_is_a_failure(capsys):
    assert main([*TINY, "--shapes", "year", "--limit", "0.001", "--peers"]) == 1
    assert "gpuboost failed on year, 63 leaves: stopped at its limit" in capsys.readouterr().out


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("table", ["airline", "one-hot", "ranking"])
def test_every_library_learns_every_kind_of_table(library, table):
    own = LIBRARIES[library]
    pytest.importorskip(own.module)
    shape = replace(SHAPES[table], rows=1500, features=60 if table == "one-hot" else 8)
    train, test = map(own.converted, train_and_test(shape))
    settings = Settings(n_estimators=6, num_leaves=6, reg_lambda=1.0, n_jobs=1)
    model, times = timed_fit(library, train, settings, "cpu")
    shuffled = replace(test, y=np.random.default_rng(0).permutation(test.y))
    assert loss_on(test, model) < 0.98 * loss_on(shuffled, model)
    assert list(own.leaves(model)) == [6] * 6
    assert 0 < times.boosting <= times.whole


def test_the_ranking_loss_is_one_less_the_mean_ndcg():
    table = generate(Shape(900, 3, 0, query_rows=60))
    model = type("FirstColumn", (), {"predict": staticmethod(lambda X: X[:, 0])})
    queries = [table.take(table.qid == number) for number in np.unique(table.qid)]
    scores = [ndcg_score([2.0**q.y - 1], [q.X[:, 0]], k=10) for q in queries if q.y.any()]
    assert loss_on(table, model) == pytest.approx(1 - np.mean(scores))


def test_a_real_file_takes_the_place_of_the_generator(tmp_path):
    pytest.importorskip("pyarrow")
    columns = {"x": np.arange(100.0), "city": ["a", "b", None, "c"] * 25, "target": ["n", "y"] * 50}
    pd.DataFrame(columns).to_parquet(tmp_path / "airline.parquet")
    (tmp_path / "ranking.svm").write_text(
        "".join(f"{i % 3} qid:{i % 5} 1:{i}\n" for i in range(50))
    )
    for name in ("airline", "ranking"):
        data.store(tmp_path / name, SHAPES[name], data.find_file(tmp_path, name))
    label, train, test = data.load(tmp_path / "airline")
    assert (label, train.classes, train.categorical) == ("airline.parquet, 80 x 2", 2, (1,))
    assert sorted([*train.X[:, 0], *test.X[:, 0]]) == list(range(100))
    assert data.load(tmp_path / "ranking").train.query_sizes.tolist() == [10] * 4
    with pytest.raises(ValueError, match="each row needs a qid"):
        data.read_file(tmp_path / "airline.parquet", SHAPES["ranking"])


def test_a_gpu_fit_reports_the_cards_memory(emulator, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUBOOST_EAGER_JIT", "1")
    case = Case("year", Shape(5000, 4, 0), Settings(n_estimators=2, num_leaves=4))
    data.store(tmp_path / "table", case.shape)
    (record,) = measure("gpuboost", tmp_path / "table", [case], "cuda", 1, 1.0)
    assert 5000 * 16 < record["device_bytes"] <= emulator.devices[0].peak_bytes


def test_the_gpu_table_has_full_shapes_and_three_sizes():
    cases = [case for name in SHAPES for case in cases_of(name, "cuda")]
    assert {case.shape for case in cases} == set(SHAPES.values())
    sizes = {(case.settings.num_leaves, case.settings.max_depth) for case in cases}
    assert sizes == {(63, 6), (255, -1), (1023, 10)}
    assert {case.table for case in cases if case.samples} == {"higgs", "airline"}


def record(case, seconds, loss=1.0, memory=100):
    timing = dict.fromkeys(("median_seconds", "binning_seconds", "boosting_seconds"), seconds)
    details = {"table": "t", "loss": "l", "rounds": 1, "version": "1"}
    return {"case": case, "timing": timing | {"seconds": [seconds]}, "loss": loss, "leaves": 2} | {
        "host_bytes": 1,
        "device_bytes": memory,
        "details": details | {"plain_case": case.removesuffix(", GOSS")},
    }


def test_the_summary_compares_within_each_piece():
    text = summarise(
        [
            {"gpuboost": record("a", 1, 1.01, 150), "peer": record("a", 8)},
            {"gpuboost": record("b", 4), "peer": record("b", 2)},
            {"gpuboost": record("b, GOSS", 1, 1.002), "peer": {"case": "b", "faults": ["no"]}},
        ]
    )
    assert "| peer 1 | 2 | 2.00× | 0.50× (b) | +0.50% | 1.50 on the device (a) |" in text
    assert "| b, GOSS | gpuboost | 4.00× | +0.20% |" in text
    assert "fastest peer is 0.50× (b, beside peer)" in text and "+1.00% from the best" in text
    assert "peer failed on b: no" in text


def fill_and_drop(input_mib, call_mib):
    held = np.ones(input_mib * MIB, np.uint8)
    np.ones(4 * call_mib * MIB, np.uint8)
    return partial(lambda _: np.ones(call_mib * MIB, np.uint8).max(), held)


def test_the_peak_is_the_calls_own():
    measured = cost.cost_of(fill_and_drop, 100, 64)
    assert measured.result == "1"
    assert measured.added_bytes == pytest.approx(64 * MIB, rel=0.1)
    assert measured.peak_bytes > 164 * MIB


def test_the_sweep_reports_a_value_that_fails_or_changes_the_model(emulator):
    case = Case("year", Shape(300, 4, 0), Settings(n_estimators=2, num_leaves=4, max_bin=15))
    tuned = internals.tuned

    def faulty(**choices):
        return internals.bin_sample(20) if "tree_count" in choices else tuned(**choices)

    choices = {"batch_size": [1], "tree_count": [1], "unknown": [0]}
    with patch.object(internals, "tuned", faulty):
        records = list(sweep.time_choices(case, choices, repeats=1))
    faults = {own["case"]: own["faults"][0] for own in records if "faults" in own}
    assert len(records) == 5 and faults.keys() == {"tree_count=1", "unknown=0"}
    assert "fingerprint differs" in faults["tree_count=1"]


def test_a_winner_of_the_sweep_must_beat_the_noise():
    times = [("defaults", 1.0), ("a=1", 0.9), ("a=2", 0.7), ("b=1", 0.97), ("defaults", 1.05)]
    records = [{"case": case, "timing": {"boosting_seconds": own}} for case, own in times]
    text = sweep.summary([{"name": "tall", "records": records}])
    assert "| a | 2 | 0.700 |" in text and "| b | the default | 1 |" in text


def test_every_feature_runs_beside_lightgbm_and_the_worst_comes_first(capsys, monkeypatch):
    pytest.importorskip("polars")
    monkeypatch.setattr(features, "FEATURES", features.FITS | features.CALLS)
    monkeypatch.setattr(features, "_WARM_UP", (200, 1))
    features.main(
        ["--sizes", "small", "--scale", "0.1", "--rounds", "1", "--repeats", "1", "--threads", "1"]
    )
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[4:-2]]
    ratios = [float(row[4]) for row in rows]
    assert len(rows) == len(features.FEATURES) and ratios == sorted(ratios, reverse=True)


@pytest.mark.parametrize(
    "arguments",
    [[], [*TINY, "--shapes", "mnist"], [*TINY, "--scale", "0"], [*TINY, "--data", "/absent"]],
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(SystemExit) as refusal:
        main(arguments)
    assert refusal.value.code == 2
