"""`gpuboost export`, `gpuboost transform` and `gpuboost explain`."""

import gzip
import io
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
from pyarrow import csv

from gpuboost import GPUBoostRegressor
from gpuboost.cli import scoring
from tests.cli_support import (  # noqa: F401
    QUICK,
    frame,
    in_own_folder,
    run,
    saved,
    tiny_batches,
    train,
    write,
    written,
)

WRITING = [
    ["export", "model"],
    ["export", "model", "--trees"],
    ["transform", "model", "t.csv"],
    ["explain", "model", "t.csv"],
]


def trained(table, *flags, encoding="subset"):
    train(written(table), "--ignore=id", f"--categorical-encoding={encoding}", *flags).succeeded()
    return saved().booster_


def read(source):
    if isinstance(source, str) and source.endswith(".parquet"):
        return pd.read_parquet(source)
    return csv.read_csv(
        source, convert_options=csv.ConvertOptions(strings_can_be_null=True)
    ).to_pandas()


def output_of(*argv):
    return read(io.BytesIO(run(*argv).succeeded().out.encode()))


def test_export_writes_the_text_to_a_file_or_standard_output():
    table = frame().rename(columns={"x": "größe"})
    text = trained(table).to_lightgbm()
    assert run("export", "model").succeeded().out == text
    assert "Wrote 3 trees to m.txt" in run("export", "model", "--output=m.txt").succeeded().err
    X = table.drop(columns=["id", "y"]).astype({"town": "category"})
    found = lightgbm.Booster(model_file="m.txt").predict(X)
    np.testing.assert_allclose(found, saved().predict(X), rtol=0, atol=1e-12)
    run("export", "model", "--output=m.txt.gz").succeeded()
    assert gzip.decompress(Path("m.txt.gz").read_bytes()).decode() == text


@pytest.mark.parametrize("matrix", ["matrix.csv", "matrix.parquet"])
@pytest.mark.usefixtures("tiny_batches")
def test_the_refusal_leads_to_the_same_predictions(matrix):
    table = frame(60)
    booster = trained(table, "--categorical-features=shop", encoding="ordered")
    write("earlier", "m.txt")
    run("export", "model", "--output=m.txt").refused(
        "target statistics", "--transformed", "gpuboost transform"
    )
    assert Path("m.txt").read_text() == "earlier"

    table.loc[:5, "town"], table.loc[3:9, "x"] = "new", np.nan
    run("export", "model", "--transformed", "--output=m.txt").succeeded()
    run("transform", "model", written(table), "--keep=id", "--output", matrix).succeeded()
    found = read(matrix)
    assert (
        found.pop("id").astype(int).equals(table.id) and list(found) == booster.transformed_names()
    )
    scores = lightgbm.Booster(model_file="m.txt").predict(found)
    np.testing.assert_allclose(scores, booster.predict(table), rtol=0, atol=1e-12)


def test_lightgbm_reads_the_missing_values_of_the_matrix_file():
    table = frame().assign(x=lambda t: t.x.mask(t.x > 1))
    booster = trained(table)
    run("transform", "model", "t.csv", "--output=matrix.csv").succeeded()
    exported = lightgbm.Booster(model_str=run("export", "model", "--transformed").out)
    scores = exported.predict("matrix.csv", data_has_header=True)
    np.testing.assert_allclose(scores, booster.predict(table), rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", ["trees.csv", "trees.parquet"])
def test_the_table_of_nodes(name):
    expected = pd.DataFrame(trained(frame()).trees_to_table())
    done = run("export", "model", "--trees", "--output", name).succeeded()
    assert f"Wrote {len(expected)} nodes" in done.err and expected.levels.notna().any()
    pd.testing.assert_frame_equal(read(name), expected, check_exact=True, check_dtype=False)


@pytest.mark.parametrize("flag", ["--output=trees.csv", "--output=t.parquet", "--format=csv"])
def test_lightgbms_text_is_not_written_as_if_it_were_a_table(flag):
    run("export", "model", flag).refused("--trees")


def test_the_table_has_no_transformed_form():
    run("export", "model", "--trees", "--transformed").refused("not allowed")


def test_names_and_labels_never_become_formulas():
    table = frame().rename(columns={"x": "=1+1"})
    trained(table.assign(y=np.array(["@a", "+b", "c"])[np.digitize(table.y, [0, 1])]))
    nodes = output_of("export", "model", "--trees")
    assert "'=1+1" in set(nodes.feature) and not nodes.question.str.startswith("=").any()
    assert "'=1+1" in output_of("transform", "model", "t.csv")
    assert set(output_of("explain", "model", "t.csv")["class"]) == {"'@a", "'+b", "c"}


@pytest.mark.parametrize("argv", WRITING)
def test_an_input_is_never_replaced(argv):
    trained(frame())
    for name in {"model", "t.csv"} & set(argv):
        before = Path(name).read_bytes()
        run(*argv, "--output", name).refused("would replace the input")
        assert Path(name).read_bytes() == before


@pytest.mark.parametrize("command", ["transform", "explain"])
@pytest.mark.usefixtures("tiny_batches")
def test_a_late_error_leaves_the_earlier_output(command):
    trained(frame(40))
    table = frame(40).astype({"x": object})
    table.loc[39, "x"] = "oops"
    write("earlier", "out.csv")
    run(command, "model", written(table), "--output=out.csv").refused("oops")
    assert Path("out.csv").read_text() == "earlier"


@pytest.mark.parametrize("command", ["transform", "explain"])
@pytest.mark.parametrize("classes", [2, 3])
def test_no_rows_still_give_the_header(command, classes):
    trained(frame().assign(y=lambda t: t.shop % classes))
    header = run(command, "model", "t.csv").out.splitlines(keepends=True)[0]
    assert run(command, "model", written(frame()[:0])).succeeded().out == header


@pytest.mark.parametrize("encoding", ["subset", "ordered"])
def test_explain_gives_the_values_of_python(encoding, monkeypatch):
    monkeypatch.setattr(scoring, "BATCH_CELLS", 300)
    table = frame()
    booster = trained(table, encoding=encoding)
    found = output_of("explain", "model", "t.csv", "--keep", "id", "x", "--n-jobs=1")
    assert list(found) == ["id", "x", "shap_x", "shap_shop", "shap_town", "shap_w", "bias"]
    assert found[["id", "x"]].equals(table[["id", "x"]])
    assert np.array_equal(found.iloc[:, 2:], booster.shap_values(table))


def test_explain_gives_a_row_for_each_class(monkeypatch):
    monkeypatch.setattr(scoring, "BATCH_CELLS", 900)
    table = frame().assign(y=lambda t: t.town + "!")
    booster = trained(table)
    run("explain", "model", "t.csv", "--keep=id", "--output=shap.parquet").succeeded()
    found = read("shap.parquet").astype({"id": int}).set_index(["id", "class"])
    assert found.index.equals(pd.MultiIndex.from_product([table.id, ["a!", "b!", "c!"]]))
    assert np.array_equal(found, booster.shap_values(table).reshape(len(found), -1))


def test_a_model_of_an_array_has_numbered_columns():
    table = frame()[["x", "w", "y"]]
    GPUBoostRegressor(**QUICK).fit(table[["x", "w"]].to_numpy(), table.y).save("model")
    found = output_of("explain", "model", written(table), "--keep=y")
    assert list(found) == ["y", "shap_Column_0", "shap_Column_1", "bias"]


def test_a_kept_column_cannot_hide_a_result():
    trained(frame())
    run("explain", "model", written(frame().assign(bias=1)), "--keep=bias").refused("'bias'")


def test_an_offset_is_said_to_be_left_out():
    trained(frame(), "--offset=w")
    assert "offset" in run("explain", "model", "t.csv").succeeded().err
    assert "offset" in run("export", "model").succeeded().err
