"""Datasets from Parquet files and from batches, and `gpuboost train` on a folder."""

import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bench import out_of_core
from gpuboost import Dataset, GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor
from gpuboost.data.parquet import list_files
from tests import cli_support as cli
from tests.cases import fingerprint
from tests.cli_support import QUICK, in_own_folder  # noqa: F401
from tests.support import bin_sample, parquet_batches, sample_groups, without_column_copy


@pytest.fixture(autouse=True)
def short_batches():
    with parquet_batches(300):
        yield


def write_folder(frame, name="folder"):
    """In files whose names do not sort as text, among what Spark and Dask leave behind."""
    Path(name, "sub").mkdir(parents=True)
    stops = {"part-2": 30, "part-3": 30, "part-10": 120, "sub/part-0": len(frame)}
    for start, (stem, stop) in zip([0, *stops.values()], stops.items(), strict=False):
        part = frame.iloc[list(range(start, stop))]
        part = part[part.columns[::-1]] if start else part
        part.to_parquet(f"{name}/{stem}.parquet", index=True)
    for other in "_SUCCESS", ".part-2.parquet", "notes.txt":
        Path(name, other).touch()
    return name


def test_parquet_gives_the_model_of_the_frame(device):
    frame = cli.frame().assign(query=lambda own: own.id % 9, y=lambda own: own.id % 3)
    frame["late"] = np.where(frame.id > 150, frame.town, None)
    params = {"categorical_features": ["shop"], "device": device}
    data = Dataset.from_parquet(
        write_folder(frame), "y", "w", init_score="x", qid="query", **params
    )
    model, X = GPUBoostRanker(**QUICK | params), frame[["id", "shop", "town", "late"]]
    expected = fingerprint(model.fit(X, frame.y, frame.w, init_score=frame.x, qid=frame["query"]))
    assert fingerprint(model.fit(data)) == expected
    assert list(model.feature_names_in_) == list(X)


def test_files_that_polars_counts_in_hex_keep_their_order():
    files = [Path(f"{number:08x}.parquet") for number in range(300)]
    for path in *files, Path("_SUCCESS"), Path("notes.txt"):
        path.touch()
    assert list_files(".") == files


@pytest.mark.parametrize("path", ["folder/*.parquet", "s3://bucket/folder"])
def test_patterns_and_urls_are_refused(path):
    with pytest.raises(ValueError, match="not a pattern or a URL"):
        list_files(path)


def test_parquet_without_pyarrow_gives_advice(monkeypatch):
    monkeypatch.delitem(sys.modules, "gpuboost.data.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ModuleNotFoundError, match="pip install pyarrow"):
        Dataset.from_parquet("folder", "y")


def test_only_train_reads_a_folder():
    cli.train(write_folder(cli.frame()))
    cli.predict("folder").refused("is a folder, which only train reads")


def test_a_list_of_files_keeps_its_order_and_may_differ_in_types():
    first = pd.DataFrame({"a": [1, 2, 3], "b": np.nan, "y": pd.Categorical(["u", "v", "u"])})
    second = pd.DataFrame({"a": [0.5, 4], "b": ["p", "q"], "y": ["w", "v"], "other": 0})
    first.to_parquet("2.parquet")
    second.to_parquet("1.parquet")
    data = Dataset.from_parquet(["2.parquet", Path("1.parquet")], "y", columns=["b", "a"])
    model, whole = GPUBoostClassifier(**QUICK, subsample=0.7), pd.concat([first, second])
    assert fingerprint(model.fit(data)) == fingerprint(model.fit(whole[["b", "a"]], whole.y))
    with pytest.raises(ValueError, match=r"2\.parquet has no column 'other'"):
        Dataset.from_parquet(".", "y")


@pytest.mark.parametrize(
    ("path", "arguments", "error", "message"),
    [
        ("hive", {}, ValueError, "Hive-style partition, whose column 'town'"),
        ("empty", {}, ValueError, "holds no file whose name ends in .parquet"),
        ("broken.parquet", {}, ValueError, "broken.parquet cannot be read as Parquet"),
        ("absent.parquet", {}, FileNotFoundError, "absent.parquet"),
        ("blank.parquet", {}, ValueError, "no rows"),
        ([], {}, ValueError, "path must be a file, a folder or a list"),
        ("t.parquet", {"qid": "q"}, ValueError, "has no column 'q'"),
        ("t.parquet", {"columns": ["x", "y"]}, ValueError, "'y', which is the target"),
        ("t.parquet", {"sample_weight": np.ones(9)}, TypeError, "go by their names"),
        ("t.parquet", {"weight": "w"}, TypeError, "calls it sample_weight"),
    ],
)
def test_bad_parquet_is_refused(path, arguments, error, message):
    cli.frame(9).to_parquet("t.parquet")
    cli.frame(0).to_parquet("blank.parquet")
    cli.frame(9).to_parquet("hive", partition_cols=["town"])
    Path("empty").mkdir()
    cli.write("x,y", "broken.parquet")
    with pytest.raises(error, match=message):
        Dataset.from_parquet(path, "y", **arguments)


X, Y = np.random.default_rng(0).normal(size=(40, 3)), np.arange(40.0)


def changing(later, first=((X, Y), (X, Y))):
    passes = iter([first])
    return lambda: next(passes, later)


@pytest.mark.parametrize(
    ("batches", "error", "message"),
    [
        (iter([(X, Y)]), TypeError, "can be read only once"),
        (changing([]), ValueError, "fewer batches than in the first pass"),
        (changing([(X, Y)] * 3), ValueError, "more batches than"),
        (changing([(X, Y), (X, Y[::-1])]), ValueError, "Batch 1 has other rows"),
        (changing([(X + 1, Y), (X, Y)]), ValueError, "Batch 0 has other rows"),
        (changing([(X.astype("f4"), Y)]), ValueError, "Batch 0 has other rows"),
        (
            changing([(pd.DataFrame({"a": ["q"]}), [0])], [(pd.DataFrame({"a": ["p"]}), [0])]),
            ValueError,
            "Batch 0 has other rows",
        ),
        ([X], TypeError, r"Batch 0 must be \(X, y\)"),
        ([{"X": X, "y": Y, "weight": Y}], TypeError, "Batch 0 must be"),
        ([(X, Y), (X, Y[1:])], ValueError, "Batch 1: y must have one value for each"),
        ([(X, Y), (X, Y, Y)], ValueError, "sample_weight must be in every batch"),
        ([(X[:0], Y[:0])], ValueError, "no rows"),
    ],
)
def test_bad_batches_are_refused(batches, error, message):
    with pytest.raises(error, match=message):
        Dataset.from_batches(batches, device="cpu")


@pytest.mark.parametrize(("as_batch", "expected"), [(np.asarray, 3), (pd.DataFrame, 4)])
def test_batches_take_few_passes_and_may_reuse_their_buffers(as_batch, expected):
    passes, cells, targets = [], np.empty((10, 3)), np.empty(10)

    def read():
        passes.append(None)
        for start in range(0, 40, 10):
            cells[:], targets[:] = X[start : start + 10], Y[start : start + 10]
            yield as_batch(cells), targets

    model = GPUBoostRegressor(**QUICK, max_bin=8)
    with bin_sample(25):
        found = fingerprint(model.fit(Dataset.from_batches(read, max_bin=8, device="cpu")))
        assert found == fingerprint(model.fit(as_batch(X), Y))
    assert len(passes) == expected


def traced(call, *arguments, **keywords):
    tracemalloc.start()
    try:
        return call(*arguments, **keywords), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_only_the_bins_are_kept_and_only_once():
    rows, columns = 5000, 200
    cells = np.random.default_rng(0).normal(size=(1 + columns, rows)).round(1)
    pq.write_table(pa.table(list(cells), ["y", *map(str, range(columns))]), "t.parquet")
    # A small sample keeps the histogram's buffers, which do not grow with the table, out of it.
    model = GPUBoostRegressor(n_estimators=1, num_leaves=2, subsample=0.02, max_bin=8, n_jobs=1)

    def peaks(files):
        paths = ["t.parquet"] * files
        data, binning = traced(Dataset.from_parquet, paths, "y", max_bin=8, n_jobs=1, device="cpu")
        assert pa.total_allocated_bytes() - in_arrow < file_bins  # which tracemalloc does not see
        return binning, traced(model.fit, data)[1]

    file_bins, in_arrow = rows * columns, pa.total_allocated_bytes()
    with parquet_batches(2**20), bin_sample(2500), sample_groups(2**16), without_column_copy():
        model.fit(Dataset.from_parquet("t.parquet", "y", max_bin=8, device="cpu"))  # to compile
        (_, boosting_few), (binning, boosting) = peaks(2), peaks(8)
    assert 8 * file_bins < binning < 1.5 * 8 * file_bins
    assert boosting - boosting_few < 0.5 * 6 * file_bins


@pytest.mark.parametrize(
    "flags",
    [
        ["--weight=w", "--ignore=id", "--categorical-features=shop", "--holdout=0.3"],
        ["--drop-missing-target", "--numeric=text", "--offset=x", "--folds=2"],
        ["--init-model=start", "--eval-set=TABLE", "--weight=w"],
    ],
)
def test_a_folder_trains_as_one_file_does(flags):
    frame = cli.frame().assign(text=lambda own: (own.id % 17).astype(str))
    if "--drop-missing-target" in flags:
        frame.loc[20:80, "y"] = np.nan
    frame.to_parquet("t.parquet")
    if "--init-model=start" in flags:
        cli.train("t.parquet", "--model=start", "--weight=w").succeeded()
    reports = []
    for table in "t.parquet", write_folder(frame):
        run = cli.train_by_default(table, *(own.replace("TABLE", table) for own in flags))
        reports.append(run.succeeded().out.replace(table, "TABLE"))
    assert "fingerprint" in reports[0] and "held out" in reports[0]
    assert reports[0].partition("task")[2] == reports[1].partition("task")[2]
    assert "town (3 levels)" in reports[1]


def test_a_folder_is_refused_with_the_file_and_its_row():
    frame = cli.frame()
    frame.loc[34, "y"] = np.nan
    cli.train(write_folder(frame)).refused("part-10.parquet, row 5, column 'y'", "is missing")
    cli.train("folder", "--model=folder/part-2.parquet").refused("would replace a table")
    frame.assign(y="a").to_parquet("folder/z.parquet")
    cli.train("folder").refused("The files disagree on the type of 'y'")


@pytest.mark.skipif(sys.platform != "linux", reason="The cap and the peak are Linux's.")
def test_the_benchmark_compares_a_capped_fit_with_one_in_memory(monkeypatch, capsys):
    monkeypatch.setenv("GPUBOOST_DISABLE_JIT", "1")
    assert out_of_core.main(["--rows=500", "--rounds=1", "--cap=1"]) == 0
    assert "| Parquet, capped at 1.00 GB |" in capsys.readouterr().out
