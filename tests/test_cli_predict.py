"""`gpuboost predict`."""

import csv
import datetime as dt
import io
import os
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpuboost import GPUBoostClassifier, GPUBoostRegressor
from gpuboost.cli import scoring, writing
from gpuboost.cli.reading import delimited
from gpuboost.data import parquet
from tests.cli_support import (  # noqa: F401
    QUICK,
    in_own_folder,
    predict,
    run,
    saved,
    tiny_batches,
    train,
    write,
)

START = pd.Timestamp("2024-03-30 22:00")
COLUMNS = {
    "float": [0.1, 1 / 3, np.nan],
    "epoch": [1_700_000_000, 1_700_000_001, 1_700_000_002],
    "ids": ["007", "7", "7.0"],
    "words": ["NA", "nan", None],
    "padded": [" a", "a", "b "],
    "coded": [10, 2, None],
    "long codes": [2**60, 2**60 + 1, 2**60 + 2],
    "categorical": pd.Categorical([3, 1, 2]),
    "boolean": pd.array([True, False, None]),
    "date": [dt.date(2024, 1, 2), dt.date(2024, 2, 1), None],
    "time stamp": [START, START + pd.Timedelta("1ms"), pd.NaT],
    "zoned": pd.date_range(START, periods=3, freq="4h", tz="Europe/Paris"),
    "time of day": [dt.time(1, 30), dt.time(1, 30, 1), dt.time(23)],
    "duration": pd.to_timedelta(["-1h", "2 days", None]),
}


def rows_of(result):
    return list(csv.reader(io.StringIO(result.succeeded().out, newline="")))


def scores_of(result):
    return [float(row[-1]) for row in rows_of(result)[1:]]


def simple_model():
    train(write("x,town,y\n" + "1,a,lo\n2,b,mid\n3,c,hi\n" * 5)).succeeded()


@pytest.mark.parametrize("name", COLUMNS)
def test_a_model_from_python_reads_each_type_from_csv_and_parquet(name):
    X = pd.DataFrame({" x ": COLUMNS[name]}).iloc[[0, 1, 2] * 30]
    coded = [" x "] if "code" in name else None
    model = GPUBoostRegressor(**QUICK, categorical_features=coded).fit(X, [0, 1, 5] * 30)
    model.save("model")
    expected = model.predict(X).tolist()
    assert len(set(expected)) == 3
    X = X.assign(other="unused")[["other", " x "]]
    X.to_csv("t.csv")
    X.to_parquet("t.parquet")
    assert scores_of(predict("t.csv")) == expected
    assert scores_of(predict("t.parquet")) == expected


def test_a_model_from_csv_reads_parquet_with_types_or_with_text():
    lines = (f"00{n % 3},{n % 5},2024-01-{n % 7 + 10},{n % 2 == 0},{n}" for n in range(210))
    table = write("id,shop,day,flag,y\n" + "\n".join(lines))
    train(table, "--categorical-features=shop", "--num-leaves=210").succeeded()
    expected = scores_of(predict(table))
    typed = pl.read_csv(table, try_parse_dates=True, schema_overrides={"id": pl.Categorical})
    for frame in typed, pl.read_csv(table, infer_schema=False):
        frame.write_parquet("t.parquet")
        assert scores_of(predict("t.parquet")) == expected
    pl.read_csv(table).write_parquet("t.parquet")  # 007 has become 7
    predict("t.parquet").refused("'id' held text")


@pytest.mark.parametrize("source", ["t.csv", "t.parquet"])
@pytest.mark.parametrize("output", ["s.csv", "s.tsv", "s.csv.gz", "s.parquet"])
def test_batches_keep_the_order_the_ids_and_every_bit(source, output, tiny_batches, monkeypatch):  # noqa: F811
    monkeypatch.setattr(scoring, "BATCH_CELLS", 9)
    simple_model()
    table = pd.DataFrame({"town": list("abcd") * 6, "x": [1, 2, 3] * 8})
    table["id"] = [f"00{row}" for row in range(22)] + [' "a",\tb\nc', "NA"]
    table.to_csv("t.csv", index=False)
    table.to_parquet("t.parquet")
    result = predict(source, "--keep=id", "--output", output).succeeded()
    assert "6 cells of 'town'" in result.err

    if output == "s.parquet":
        scores = pd.read_parquet(output)
    else:
        separator = "\t" if output == "s.tsv" else ","
        scores = pd.read_csv(output, sep=separator, na_filter=False, dtype=str)
    assert list(scores) == ["id", "prediction", *(f"probability_{c}" for c in ("hi", "lo", "mid"))]
    assert scores.id.tolist() == table.id.tolist()
    assert scores.prediction.tolist() == saved().predict(table).tolist()
    probabilities = [list(map(float, row)) for row in scores.iloc[:, 2:].to_numpy()]
    assert probabilities == saved().predict_proba(table).tolist()


@pytest.mark.parametrize("source", ["t.csv", "t.parquet"])
def test_memory_does_not_grow_with_the_file(source, monkeypatch):
    simple_model()
    monkeypatch.setattr(delimited, "BATCH_CHARACTERS", 2**16)
    monkeypatch.setattr(parquet, "BATCH_CELLS", 2**13)
    table = pl.DataFrame({"x": np.random.default_rng(0).random(400_000), "town": "a"})
    table.write_csv("t.csv")
    table.write_parquet("t.parquet", data_page_size=2**16, row_group_size=len(table))
    before, held = pa.total_allocated_bytes(), []
    monkeypatch.setattr(
        writing._TextWriter, "write", lambda *_: held.append(pa.total_allocated_bytes() - before)
    )
    predict(source).succeeded()
    assert max(held) < Path(source).stat().st_size / 2


def test_text_never_becomes_a_formula_and_numbers_stay_numbers():
    train(write("x,y\n" + "1,=1+1\n2,-a\n" * 5)).succeeded()
    guarded, plain = ["=1+1", "@x", "+A1", "-1+1", " =x", "\tx"], ["-5", "-1,5e3", "+2", "a=b"]
    pq.write_table(pa.table({"@id": guarded + plain, "x": [1] * 10, "n": [-1] * 10}), "t.parquet")
    header, *rows = rows_of(predict("t.parquet", "--keep", "@id", "n"))
    assert header[0] == "'@id"
    assert [row[0] for row in rows] == ["'" + text for text in guarded] + plain
    assert rows[0][1:3] == ["-1", "'=1+1"]
    predict("t.parquet", "--keep=@id", "--output=s.parquet").succeeded()
    assert pq.read_table("s.parquet")["@id"].to_pylist() == guarded + plain


def test_a_terminal_gets_no_control_characters_and_no_parquet(monkeypatch):
    simple_model()
    table = write("x,town,id\n1,a,\x1b[2J\n")
    assert "\x1b[2J" in predict(table, "--keep=id").out
    monkeypatch.setattr(
        io, "TextIOWrapper", type("Terminal", (io.TextIOWrapper,), {"isatty": lambda _: True})
    )
    assert rows_of(predict(table, "--keep=id"))[1][0] == r"\x1b[2J"
    predict(table, "--format=parquet").refused("terminal")


@pytest.mark.parametrize("output", ["s.csv", "s.parquet"])
def test_a_late_failure_leaves_the_old_output(output, tiny_batches):  # noqa: F811
    simple_model()
    write("old", output)
    table = write("x,town\n" + "1,a\n" * 30 + "oops,a\n")
    predict(table, "--output", output).refused("line 32", "'x'", "'oops'")
    assert Path(output).read_text() == "old"
    assert len(list(Path().iterdir())) == 3


def test_what_cannot_be_scored_or_written_is_refused():
    simple_model()
    table = write("x,town,prediction\n1,a,b\n")
    os.symlink(table, "link.csv")
    for output in table, "link.csv", "model":
        predict(table, "--output", output).refused("replace the input")
    predict(table, "--output=s.xlsx").refused(".xlsx")
    predict(table, "--keep=prediction").refused("'prediction'")
    predict(table, "--keep=id").refused("no column 'id'")
    predict(write("x,city\n1,a\n")).refused("no column 'town'", "'city'")
    run("predict", table, "model").refused("Cannot load")
    pq.write_table(pa.table({"x": [1], "town": ["a"], "tags": [[1]]}), "t.parquet")
    predict("t.parquet", "--keep=tags").refused("'tags'", "Parquet")


def test_a_table_without_rows_gives_a_header():
    simple_model()
    pq.write_table(pa.table({"x": [1], "town": ["a"]})[:0], "t.parquet")
    for table in write("x,town\n"), "t.parquet":
        result = predict(table, "--format=tsv", "--output=-").succeeded()
        assert result.out == "prediction\tprobability_hi\tprobability_lo\tprobability_mid\n"
        assert "no rows" in result.err


def test_a_booster_from_an_array_takes_columns_in_order():
    X = np.array([[0, 5], [1, 5]] * 5)
    model = GPUBoostClassifier(**QUICK).fit(X, ["a", "b"] * 5)
    model.booster_.save("model")
    table = write("p,id,q\n0,i,5\n1,j,5\n")
    result = predict(table, "--keep=id")
    assert [row[1] for row in rows_of(result)] == ["prediction", "a", "b"]
    assert scores_of(result) == model.predict_proba(X[:2])[:, 1].tolist()
    predict(table).refused("2 columns", "has 3")
    predict(write("0,5\n1,5\n")).refused("needs a header")


def test_a_column_that_mixed_text_and_numbers_is_refused():
    X = pd.DataFrame({"x": [7, "7"]})
    GPUBoostRegressor(**QUICK, categorical_features=["x"]).fit(X, [0, 1]).save("model")
    predict(write("x\n7\n")).refused("'x' mixed text and numbers")
