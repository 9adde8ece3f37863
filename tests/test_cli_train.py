"""`gpuboost train`, and the flags that come from the parameter declaration."""

import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated

import pytest

from gpuboost import GPUBoostRegressor
from gpuboost.cli import choosing, tasks
from gpuboost.cli.main import main
from gpuboost.hints import Range
from tests.cli_support import QUICK, frame, in_own_folder, run, saved, train, write  # noqa: F401


def with_target(cells):
    return write("x,y\n" + "".join(f"{row},{cell}\n" for row, cell in enumerate(cells)))


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_the_saved_model_is_that_of_python_on_all_rows(name):
    table = frame().sample(frac=1, random_state=0)  # Parquet then stores the index
    table.to_csv(name, index=False) if name == "t.csv" else table.to_parquet(name)
    flags = "--weight w --ignore id --categorical-features shop --holdout 0.3 --reg-lambda 2"
    out = train(name, *flags.split()).succeeded().out

    expected = GPUBoostRegressor(**QUICK, categorical_features=["shop"], reg_lambda=2)
    expected.fit(table[["x", "shop", "town"]], table.y, sample_weight=table.w)
    assert saved().booster_.fingerprint() == expected.booster_.fingerprint()
    assert saved().booster_.schema == expected.booster_.schema
    assert re.search(r"numbers +x\n +categories +shop \(12 levels\), town \(3 levels\)", out)
    assert "trained on all 200 rows" in out


def test_tiny_tables_and_one_row_classes_train():
    assert "too few rows" in train(with_target("ab"), "--holdout=0.2").succeeded().out
    assert "log_loss" in train(with_target("aaaaabbbbbc"), "--holdout=0.2").succeeded().out
    assert saved().classes_.tolist() == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("cells", "flags", "classes"),
    [
        (["no", "None"], [], ["None", "no"]),
        (["TRUE", "FALSE"], [], [False, True]),
        (["0", "1.0"], [], [0, 1]),
        (["01", "02"], [], ["01", "02"]),
        ([1, 2, 3] * 2, [], [1, 2, 3]),
        ([100, 250, 300], [], None),
        (list(range(11)) * 2, [], None),
        ([0.5, 1], [], None),
        ([0, 1], ["--task=regression"], None),
        ([0, 1], ["--objective=squared_error"], None),
        ([100, 250, 300], ["--task=classification"], [100, 250, 300]),
        ([1, 2, "3+"], ["--task=classification"], ["1", "2", "3+"]),
    ],
)
def test_the_task_is_inferred_and_said(cells, flags, classes):
    out = train(with_target(cells), *flags).succeeded().out
    assert re.search(f"task +{'classification' if classes else 'regression'}", out)
    assert ("inferred" in out) == (not flags)
    assert repr(saved().classes_.tolist() if hasattr(saved(), "classes_") else None) == repr(
        classes
    )


def test_rows_without_a_target_are_dropped_only_on_request():
    table = with_target([1.5, "", 2.5, "NA"])
    train(table).refused("line 3", "2 rows", "--drop-missing-target")
    assert "all 2 rows" in train(table, "--drop-missing-target").succeeded().out


@pytest.mark.parametrize(
    ("text", "flags", "phrases"),
    [
        ("x,y\n1,1.5\n2,inf\n", [], ["line 3", "infinite"]),
        ("x,y\n1,1.5\n2,2.5\n3,oops\n", [], ["line 4", "'oops'"]),
        ("x,y\n1,a\n2,b\n", ["--task=regression"], ["line 2", "numbers"]),
        ("x,y\n1,\n2,\n", [], ["'y'", "empty"]),
        ("x,y\n1,a\n2,a\n", [], ["one class"]),
        ("x,y\n1,2024-01-01\n", [], ["target must hold"]),
        ("x,w,y\n1,1,0\n2,-1,1\n", ["--weight=w"], ["line 3", "'w'"]),
        ("x,w,y\n1,1,0\n2,,1\n", ["--weight=w"], ["line 3", "'w'"]),
        ("x,w,y\n1,0,0\n2,0,1\n", ["--weight=w", "--holdout=0.5"], ["zero"]),
        ("x,y\n1,0\n2,1\n", ["--weight=y"], ["same column"]),
        ("x,q,y\n1,a,0\n2,,1\n", ["--query=q"], ["line 3", "query is missing"]),
        ("x,b,y\n1,0,0\n2,,1\n", ["--offset=b"], ["line 3", "offset"]),
        ("x,y\n1,0\n2,1\n", ["--class-weight=2=5"], ["'2'", "not among"]),
        ("x,y\n1,0\n2,1\n", ["--eval-metric=auc"], ["no rows to measure"]),
        ("x,y\n1,0\n2,1\n", ["--eval-metric=mae", "--holdout=0.5"], ["'mae'"]),
        ("x,y\n$1,0\n2,1\n3 €,1\n", [], ["line 4", "another unit", "line 2"]),
        ("x,y\n12,0\n12%,1\n", [], ["line 3", "another unit", "line 2"]),
        ("x,y\n1,0\n2,1\n", ["--ignore=x,z"], ["no column 'z'"]),
    ],
)
def test_bad_targets_and_weights_leave_the_old_model(text, flags, phrases):
    write("old", "model")
    train(write(text), *flags).refused(*phrases)
    assert sorted(path.name for path in Path().iterdir()) == ["model", "table.csv"]
    assert Path("model").read_text() == "old"


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--model absent/model", "absent"),
        ("--model .", "directory"),
        ("--model ./table.csv", "replace the input"),
        ("--num-leaves 1", "at least 2"),
        ("--num-leaves 2.5", "an integer"),
        ("--num-leave 5", "unrecognized"),
        ("--data-sample-strategy x", "'bagging' or 'goss'"),
        ("--n-jobs 0", "n_jobs"),
        ("--task regression --objective log_loss", "objective"),
        ("--objective lambdarank", "--query"),
        ("--objective poisson --query q", "disagree"),
        ("--objective reg:squarederror", "'squared_error'"),
        ("--task regression --class-weight balanced", "does not apply"),
        ("--monotone-constraints x", "NAME=VALUE"),
        (
            "--eta 0.3 --num-boost-round=5",
            "use --learning-rate. For --num-boost-round, use --n-est",
        ),
        ("--base-margin b", "use --offset"),
        ("--bagging-freq 1", "Leave it out"),
        ("--holdout 0.1 --folds 3", "not allowed"),
        ("--checkpoint-every 5", "only with --checkpoint"),
        ("--checkpoint model", "same file"),
        ("--checkpoint table.csv", "exists"),
        ("--holdout 1", "below 1"),
        ("--encoding klingon", "--encoding"),
        ("--separator ab", "--separator"),
        ("--missing=-999", "no number"),
    ],
)
def test_bad_flags_are_found_before_the_table_is_read(flags, phrase):
    train(write(""), *flags.split()).refused(phrase)


def test_flags_take_each_type_of_parameter():
    flags = "--max-depth None --max-delta-step auto --no-enable-bundle --learning-rate 1e-2"
    train(with_target("ab"), *flags.split(), "--n-jobs", "-1").succeeded()
    expected = dict(max_depth=None, enable_bundle=False, learning_rate=0.01, n_jobs=-1)
    assert saved().get_params().items() >= expected.items()


def test_a_new_parameter_gets_a_flag_with_its_help(monkeypatch, capsys):
    monkeypatch.setitem(tasks.TASK_PARAMS, tasks.REGRESSION, Extended)
    monkeypatch.setitem(choosing.ESTIMATORS, tasks.REGRESSION, Extended)
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    text = " ".join(capsys.readouterr().out.split())
    assert (
        "--new-knob VALUE Turns 100% of it. Takes an integer that is at least 3. Default: 4."
        in text
    )
    assert all(f"--{field.name.replace('_', '-')}" in text for field in fields(Extended))
    table = with_target("ab")
    train(table, "--new-knob=2").refused("at least 3")
    train(table, "--new-knob=3", "--task=classification").refused("--new-knob does not apply")


@dataclass(kw_only=True, eq=False, repr=False)
class Extended(GPUBoostRegressor):
    new_knob: Annotated[int, Range(3)] = 4
    """Turns 100% of it."""


def test_control_characters_do_not_reach_the_terminal():
    table = write("\x1b[2Jx\x9b,y\n1,\x07a\n2,b\n")
    good, bad = train(table).succeeded(), run("train", table, "--target=\x1b", "--model=m")
    assert r"\x1b[2Jx\x9b" in good.out
    assert (good.out + good.err + bad.err).replace("\n", "").isprintable()
