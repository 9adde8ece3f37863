"""What the command line makes of each kind of cell and file, and what it refuses."""

import datetime as dt
import gzip
import os
from pathlib import Path

import pyarrow as pa
import pytest

from gpuboost.cli.arguments import parse
from gpuboost.cli.reading import delimited
from gpuboost.cli.reading.training_table import read_training_table
from tests.cli_support import in_own_folder, predict, saved, tiny_batches, train, write  # noqa: F401


def column_of(cells, separator=";"):
    rows = (f'"{cell}"{separator}{row % 2}\n' for row, cell in enumerate(cells))
    return write(f"x{separator}y\n" + "".join(rows))


def read(table, *flags):
    arguments = parse(["train", table, "--target=y", "--model=m", *flags])
    return read_training_table(arguments, None)[0].features


UTC = dt.UTC
READINGS = [
    (["1,234", "5.5"], [1234, 5.5]),
    (["1,234", "5,5"], [1.234, 5.5]),
    (["1.234", "1.234.567"], [1234, 1234567]),
    (["0,123", "1,234"], [0.123, 1.234]),
    (["12,34,567.5", "1\u202f000", "\u22125", "+.5"], [1234567.5, 1000, -5, 0.5]),
    *(
        ([cell], [value])
        for cell, value in {"-$5": -5, "$-5": -5, "($5.00)": -5, "R$ 5": 5, "5 kr": 5}.items()
    ),
    (["1,5E+03", "-Infinity", "?", "None"], [1500, -float("inf"), None, None]),
    (["12.3%", "5 %"], [0.123, 0.05]),
    (["0.5", "1e-50"], [0.5, 1e-50]),
    (["9007199254740993", "1"], [9007199254740993, 1]),
    (["TRUE", "false", ""], [True, False, None]),
    (["007", "120"], ["007", "120"]),
    (["NA", "None", "", "#N/A", " DE "], ["NA", "None", None, None, "DE"]),
    (["$", "$$", "A1", "4"], ["$", "$$", "A1", "4"]),
    (["1/2/2024", "13/2/2024"], [dt.datetime(2024, 2, 1), dt.datetime(2024, 2, 13)]),
    (["1/2/2024", "2/13/2024 1:05 PM"], [dt.datetime(2024, 1, 2), dt.datetime(2024, 2, 13, 13, 5)]),
    (["2024-02-29T00:00:01.123456789", "NaT"], [dt.datetime(2024, 2, 29, 0, 0, 1, 123456), None]),
    (
        ["2024-01-01T05:30+0530", "2023-12-31 23:00:00 -01"],
        [dt.datetime(2024, 1, 1, tzinfo=UTC)] * 2,
    ),
    (["12:30 am", "-1 days +23:00:00", "36:00"], [dt.timedelta(hours=h) for h in (0.5, -1, 36)]),
]


@pytest.mark.parametrize(("cells", "values"), READINGS)
def test_cells_are_read_as_meant(cells, values):
    assert read(column_of(cells))["x"].to_pylist() == values


@pytest.mark.parametrize(
    ("cells", "flags", "value"),
    [
        (["1,234", "5"], ["--decimal", "point"], 1234),
        (["1.234", "5"], ["--decimal", "comma"], 1234),
        (["01/02/2024", "03/04/2024"], ["--date-order", "mdy"], dt.datetime(2024, 1, 2)),
        (["13/02/69", "14/02/68"], ["--date-order", "dmy"], dt.datetime(1969, 2, 13)),
        (["007", "7"], ["--numeric", "x"], 7),
        (["007", "7"], ["--categorical-features", "x"], "007"),
        (["3+", "1", "2"], ["--categorical-features", "x"], "3+"),
        (["-", "1", "2"], ["--missing=-"], None),
    ],
)
def test_an_ambiguous_column_is_refused_with_the_flag_that_settles_it(cells, flags, value):
    table = column_of(cells)
    train(table).refused("line 2", "'x'", repr(cells[0]), flags[0].partition("=")[0])
    assert read(table, *flags)["x"][0].as_py() == value


def test_a_point_is_decimal_in_a_comma_separated_file():
    assert read(column_of(["1.234", "5"], ","))["x"].to_pylist() == [1.234, 5]
    train(column_of(["1,234", "5"], ",")).refused("ambiguous")


def test_one_column_settles_another():
    table = read(write("a;b;y\n1,234;0,5;0\n5,678;1,5;1\n"))
    assert table["a"].to_pylist() == [1.234, 5.678]
    train(write("a;b;y\n1.5;0,5;0\n2.5;1,5;1\n")).refused("'a': '1.5'", "'b': '0,5'", "--decimal")


@pytest.mark.parametrize(
    "cells",
    [
        ["1.5", "2.5", "3.O", "4"],
        ["1,5", "2,5", "#DIV/0!", "4"],
        ["0", "1", "a", "b", "c", "0", "1"],
        ["1", "2", *["unknown"] * 9],
        ["2023-02-27", "2023-02-28", "2023-02-29"],
        ["2023-02-27", "2023-02-28", "2023-02-28 10:00Z"],
    ],
)
def test_an_odd_cell_is_named_and_makes_no_category(cells):
    train(column_of(cells)).refused("line 4", "'x'", repr(cells[2]), "does not fit")


@pytest.mark.parametrize("batch_characters", [1, 9, 1000])
@pytest.mark.parametrize(
    ("last", "phrase"), [("oops,b,1", "'oops'"), ("1,b", "2 cells"), ('1,b,"1\n2,c,0', "quote")]
)
def test_lines_are_counted_as_an_editor_does(batch_characters, last, phrase, monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_CHARACTERS", batch_characters)
    text = f'Title\n\nx,"long\nname",y\n1,"a\n\nb",0\n\n,\n2,5" disk,1\n{last}\n'
    train(write(text.replace("\n", "\r\n"))).refused("line 11", phrase)


def test_an_open_quote_does_not_take_the_whole_file_into_memory(tiny_batches, monkeypatch):  # noqa: F811
    monkeypatch.setattr(delimited, "MAX_ROW_CHARACTERS", 100)
    undecodable_end = b"1,0\n" * 10_000 + b"\xff"
    train(write(b'x,y\n"' + undecodable_end)).refused("line 2", "never closed")


@pytest.mark.parametrize(
    ("contents", "phrases"),
    [
        ("", ["is empty"]),
        ("\ufeff\n,,\n", ["is empty"]),
        ("x,y", ["no rows"]),
        ("x,y\n,\n\n", ["no rows"]),
        ("y\n1\n2\n", ["no column left"]),
        ("x,y\n1,0\n2,5,1\n", ["line 3", "3 cells", "has 2"]),
        ("x,y,\n1,0,\n2,5,1\n", ["line 3", "column 3", "no name"]),
        ("x,x ,y\n1,2,0\n", ["columns 1 and 2", "'x'"]),
        (",x,y\n0,1,0\n1,2,1\n", ["column 1 has no name", "--ignore ''"]),
        ("x;z\n1;2\n", ["no column 'y'", "'x', 'z'"]),
        ("x,z\n1,n\n2,y\n3,n\n", ["no column 'y'", "--header-line"]),
        ('x,y\n"a,0\nb,1\n"c,1\nd,0\n', ["line 2", "quote"]),
        ("x,y\né,1\n".encode("cp1252"), ["--encoding"]),
        (b"x,y\n" + b"a,1\n" * 9000 + b"\xe9,0\n", ["--encoding"]),
        ("x,y\n1,1\n".encode("utf-16-le"), ["--encoding"]),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_bad_file_gets_a_clear_message(contents, phrases):
    train(write(contents)).refused("table.csv", *phrases)


def test_other_files_get_a_clear_message():
    train("absent.csv").refused("absent.csv", "No such file")
    train(".").refused("holds no file whose name ends in .parquet")
    train(os.devnull).refused("no regular file")
    train(write("x,y\n", "t.xlsx")).refused(".xlsx", "CSV")
    train(write("x,y\n", "t.parquet")).refused("t.parquet", "Parquet")
    train(write(gzip.compress(b"x,y\n" + b"1,2\n" * 99)[:-12], "t.csv.gz")).refused("t.csv.gz")


def test_the_flags_that_choose_the_header_and_the_columns():
    table = write("a:b:c:y\n:x:y:x\n0:1:0:2\n1:2:1:2\n")
    flags = "--separator", ":", "--header-line", "2", "--ignore", ""
    train(table, *flags).refused("both named 'x'")
    assert read(write("a:b:y\n:x:y\n0:1:0\n"), *flags) == pa.table({"x": [1.0]})


def test_compressed_text_is_read():
    table = write(gzip.compress(b"x\ty\n1\t0\n2\t1\n"), "t.tsv.gz")
    assert read(table)["x"].to_pylist() == [1, 2]


def test_what_is_skipped_or_could_be_meant_otherwise_is_said():
    notes = train(write("Title\nland,zip,y\nNA,01,0\n,,\nDE,10,1\n")).succeeded().err
    for phrase in ("header on line 2", "1 empty row", "--missing='NA'", "'01' has a leading zero"):
        assert phrase in notes


@pytest.mark.parametrize(
    ("trained_on", "ambiguous", "settling", "plain"),
    [
        (["1", "1000"], "1,234", "1,5", "1.234"),
        (["1", "1000"], "1,234", "1.5", "1234"),
        (["2024-01-02", "2024-02-01"], "01/02/2024", "13/01/2024", "2024-02-01"),
        (["2024-01-02", "2024-02-01"], "01/02/2024", "01/13/2024", "2024-01-02"),
    ],
)
def test_a_late_batch_settles_an_early_one(trained_on, ambiguous, settling, plain, tiny_batches):  # noqa: F811
    train(column_of(trained_on)).succeeded()
    expected = predict(column_of([plain], ",")).succeeded().out.splitlines()[1]
    scores = predict(column_of([ambiguous] * 20 + [settling])).succeeded().out.splitlines()
    assert scores[1:21] == [expected] * 20
    predict(column_of([ambiguous] * 20), "--output=scores.csv").refused("line 2", "ambiguous")
    assert not Path("scores.csv").exists()


def test_a_late_batch_cannot_change_the_decimal_mark(tiny_batches):  # noqa: F811
    train(column_of(["1", "2"])).succeeded()
    predict(column_of(["1.5"] * 20 + ["1,5"])).refused("line 22", "line 2,", "--decimal")


def test_threads_read_a_long_file_alike_and_name_its_first_fault():
    lines = [f'"{n % 7},5";{n % 11};0{n % 3};\u00a0t{n % 5};{n % 13}' for n in range(9000)]
    table, models = write("\n".join(["a;b;c;d;y", *lines])), []
    for n_jobs in ("1", "3"):
        assert "leading zero" in train(table, "--n-jobs", n_jobs).succeeded().err
        models.append(saved().booster_)
    assert models[0].fingerprint() == models[1].fingerprint()
    assert models[1].schema.levels[3].values[0] == "t0"
    lines[8000:8002] = ["1;oops;00;t0;1", "worse;1;00;t0;1"]
    train(write("\n".join(["a;b;c;d;y", *lines])), "--n-jobs", "3").refused("line 8003, column 'a'")
