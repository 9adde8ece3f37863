"""However a table is written, it gives the clean table's model or a message that settles it."""

import csv
import datetime
import io
import random
from decimal import Decimal

import pyarrow as pa
import pytest

from gpuboost import GPUBoostRegressor
from gpuboost.cli.reading import delimited
from tests.cli_support import QUICK, in_own_folder, predict, train, write  # noqa: F401


def _clean_rows():
    draw = random.Random(0)
    for _ in range(60):
        row = {
            "price": Decimal(draw.randint(-300_000, 300_000)) / 100,
            "count": draw.randint(0, 5000),
            "share": Decimal(draw.randint(0, 1000)) / 1000,
            "town": draw.choice(["Zürich", "Oslo; Norway", 'the "Apple"', "two\nlines", "a, b"]),
            "day": datetime.date(2024, 1, 1) + datetime.timedelta(draw.randint(0, 360)),
            "member": draw.random() < 0.5,
        }
        y = Decimal(draw.randint(0, 10**4)) / 100
        yield {name: None if draw.random() < 0.1 else row[name] for name in row} | {"y": y}


ROWS = list(_clean_rows())
# Deep enough for every column to be split on.
PARAMETERS = QUICK | {"num_leaves": 31}


@pytest.fixture(scope="module")
def clean():
    """Trained in Python, on values that never were text."""
    table = pa.Table.from_pylist(
        [{k: float(v) if isinstance(v, Decimal) else v for k, v in row.items()} for row in ROWS]
    )
    X = table.drop_columns("y")
    model = GPUBoostRegressor(**PARAMETERS).fit(X, table["y"].to_numpy())
    assert len(model.booster_.forest.used_features) == X.num_columns
    return model.booster_.fingerprint(), model.predict(X).tolist()


def _speller(draw):
    """A function that writes a cell, and the flags that say how it does."""
    decimal, grouper = draw.choice([".,", ". ", ".'", ",.", ",\xa0", (".", ""), (",", "")])
    money = draw.choice(["{}", "${}", "{} €", "EUR {}", "accounting"])
    percent, padding = draw.choice(["", "%", " %"]), draw.choice(["", "", " "])
    order, date = draw.choice(
        [
            *[("dmy", own) for own in ("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%d.%m.%y", "%d-%b-%Y")],
            *[("mdy", own) for own in ("%m/%d/%Y 12:00 AM", "%m/%d/%y 0:00", "%B %d, %Y")],
            ("ymd", "%y-%m-%d"),
        ]
    )
    missing = draw.choice(["", "NA", "#N/A", "NULL", "nan", "n/a"])
    booleans = draw.choice([("FALSE", "TRUE"), ("false", "true"), ("0", "1"), ("FALSCH", "WAHR")])

    def number(value):
        return f"{value:,}".translate({ord(","): grouper, ord("."): decimal})

    def spell(name, value):
        if value is None:
            return missing
        if name == "price" and money == "accounting":
            return f"(£{number(-value)})" if value < 0 else f"£ {number(value)}"
        if name == "price":
            return money.format(number(value))
        if name == "share" and percent:
            return number(value * 100) + percent
        if name == "day":
            return value.strftime(date)
        return value if name == "town" else booleans[value] if name == "member" else number(value)

    flags = {"--decimal": "point" if decimal == "." else "comma", "--date-order": order}
    return lambda *cell: padding + spell(*cell) + padding, flags | {"--missing": missing}


def _variant(seed):
    draw = random.Random(seed)
    spell, flags = _speller(draw)
    separator, line_end = draw.choice(",;\t|"), draw.choice(["\n", "\r\n", "\r"])
    left, right = [""] * draw.choice([0, 0, 1]), [""] * draw.choice([0, 0, 2])
    text = io.StringIO()
    quoting = draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(text, delimiter=separator, lineterminator="\n", quoting=quoting)
    blank = [""] * (len(left) + len(ROWS[0]) + len(right))
    text.write(draw.choice(["", "", f"sep={separator}\n"]))
    writer.writerows(draw.choice([[], [["y"], []], [["Sales, 2024; draft", *blank[1:]], blank]]))
    writer.writerow([*left, *ROWS[0], *right])
    for row in ROWS:
        writer.writerow([*left, *(spell(*cell) for cell in row.items()), *right])
        if draw.random() < 0.05:
            writer.writerow(draw.choice([[], blank]))
    contents = text.getvalue().removesuffix(draw.choice(["", "\n"])).replace("\n", line_end)
    encoding = draw.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
    return contents.encode(encoding), flags | {"--encoding": encoding}


@pytest.mark.parametrize("seed", range(40))
def test_a_variant_gives_the_clean_model_once_the_flags_that_it_names_are_passed(
    seed, clean, monkeypatch
):
    fingerprint, predictions = clean
    contents, truth = _variant(seed)
    table, flags = write(contents), []
    while True:
        result = train(table, "--num-leaves=31", *flags)
        if result.status == 0 and fingerprint in result.out:
            break
        # 'NA' in the column of text is the one case that a note answers, and not a refusal.
        if result.status:
            result.refused()
        message = result.err.splitlines()[-1]
        flag = next(flag for flag in truth if flag in message)
        assert result.status or (flag == "--missing" and "'town'" in message)
        flags += [flag, truth.pop(flag)]

    monkeypatch.setattr(delimited, "BATCH_CHARACTERS", 1000)
    lines = predict(table, *flags).succeeded().out.splitlines()
    assert list(map(float, lines[1:])) == predictions


@pytest.mark.parametrize("seed", range(40))
def test_a_damaged_file_is_read_or_refused_but_never_crashes(seed):
    draw = random.Random(seed)
    contents, truth = _variant(seed)
    damaged = bytearray(contents[: draw.randint(1, 1500)])
    for _ in range(3):
        damaged.insert(draw.randint(0, len(damaged)), draw.choice(b'",;\n\r\t\0\xff-.e'))
    result = train(write(bytes(damaged)), *(word for pair in truth.items() for word in pair))
    if result.status:
        result.refused("table.csv")
