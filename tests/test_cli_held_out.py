"""Held-out rows, early stopping, checkpoints and Ctrl-C in `train`."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import log_loss, mean_absolute_error, root_mean_squared_error

from gpuboost import GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor
from gpuboost.boosting.ensemble import Ensemble
from gpuboost.cli.holdout import held_folds, held_share
from tests.cli_support import (  # noqa: F401
    QUICK,
    fingerprint,
    frame,
    in_own_folder,
    reported,
    rows_of,
    saved,
    train,
    train_by_default,
    write,
    written,
)

STOPPING = {"n_estimators": 40, "learning_rate": 0.9, "early_stopping_rounds": 2}
STOPPING_FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in STOPPING.items()]


def interrupt_round(monkeypatch, number):
    """Ctrl-C when so many rounds have begun, in any fit."""
    add_round, begun = Ensemble.add_round, []

    def interrupted(*arguments):
        begun.append(None)
        if len(begun) == number:
            raise KeyboardInterrupt
        return add_round(*arguments)

    monkeypatch.setattr(Ensemble, "add_round", interrupted)


@pytest.mark.parametrize("classify", [False, True])
def test_the_held_out_losses_are_those_of_scikit_learn(classify):
    table = frame()
    if classify:
        table["y"] = np.array(["low", "mid", "high"])[np.digitize(table.y, [0, 1])]
    out = train_by_default(written(table), "--weight=w", "--random-state=5").succeeded().out

    model = (GPUBoostClassifier if classify else GPUBoostRegressor)(**QUICK, random_state=5)
    is_held = held_share(model, rows_of(table.y.to_numpy(), table.w.to_numpy()), 0.2)
    seen, held = table[~is_held], table[is_held]
    model.fit(seen.drop(columns=["w", "y"]), seen.y, sample_weight=seen.w)
    if classify:
        loss, scores = log_loss, model.predict_proba(held)
        constant = seen.groupby("y").w.sum() / seen.w.sum()
    else:
        loss, scores = root_mean_squared_error, model.predict(held)
        constant = np.average(seen.y, weights=seen.w)
    guesses = scores, np.broadcast_to(constant, scores.shape)
    expected = [loss(held.y, guess, sample_weight=held.w) for guess in guesses]
    assert reported("log_loss" if classify else "rmse", out) == np.array([expected])


def test_each_class_gives_its_share_but_never_its_last_row():
    y = np.repeat([0, 1, 2, 3], [100, 10, 2, 1])
    for share, counts in [(0.2, [20, 2, 0, 0]), (0.9, [90, 9, 1, 0])]:
        is_held = held_share(GPUBoostClassifier(), rows_of(y), share)
        assert np.bincount(y[is_held], minlength=4).tolist() == counts
    for is_held in held_folds(GPUBoostClassifier(), rows_of(y), 2):
        assert np.bincount(y[is_held], minlength=4).tolist() == [50, 5, 1, 0]


def test_folds_keep_each_query_together():
    queries = np.arange(60) % 6
    masks = held_folds(GPUBoostRanker(), rows_of(np.ones(60), queries=queries), 3)
    assert sorted(query for mask in masks for query in set(queries[mask])) == list(range(6))


def test_cross_validation_reports_the_mean_of_the_folds():
    table, model = frame(), GPUBoostRegressor(**QUICK)
    out = train_by_default(written(table), "--folds=3").succeeded().out
    losses = []
    for is_held in held_folds(model, rows_of(table.y.to_numpy()), 3):
        seen, held = table[~is_held], table[is_held]
        guesses = model.fit(seen.drop(columns="y"), seen.y).predict(held), seen.y.mean()
        losses.append([np.abs(guess - held.y).mean() for guess in guesses])
    assert reported("mae", out) == np.mean(losses, axis=0, keepdims=True)


def test_evaluation_files_are_read_with_the_training_types_and_stop_the_only_fit():
    table, test, valid = (
        frame(seed=seed).replace({"a": "1", "b": "02"}).drop(columns="id") for seed in range(3)
    )
    valid = valid[valid.town != "c"]  # by itself, this would be a column of numbers
    test.to_parquet("test.parquet")
    sets = ["--eval-set", "test.parquet", written(valid.iloc[:, ::-1], "valid.csv")]
    flags = [
        "--ignore=id",
        "--categorical-features=town",
        "--weight=w",
        "--log-every=2",
        *STOPPING_FLAGS,
        *sets,
    ]
    result = train_by_default(written(table.assign(id=1)), *flags).succeeded()

    model = GPUBoostRegressor(**QUICK | STOPPING)
    X = table.drop(columns=["w", "y"])
    model.fit(X, table.y, table.w, eval_set=[(valid, valid.y)], eval_sample_weight=[valid.w])
    assert fingerprint() == model.booster_.fingerprint() and model.best_iteration_ < 38
    constant = np.average(table.y, weights=table.w)
    expected = [
        [
            mean_absolute_error(own.y, guess, sample_weight=own.w)
            for guess in (scores, 0 * scores + constant)
        ]
        for own, scores in [(test, model.predict(test)), (valid, model.predict(valid))]
    ]
    assert reported("mae", result.out) == np.array(expected)
    assert re.findall(r"(\S+) \(valid_\d\).*chose the best", result.out) == ["valid.csv"]
    assert result.err.count("round 2  valid_0") == 1 and "round 1 " not in result.err


def test_a_held_out_share_has_no_say_in_early_stopping():
    table, model = frame(), GPUBoostRegressor(**QUICK | STOPPING)
    out = train(written(table), "--holdout=0.3", *STOPPING_FLAGS).succeeded().out
    assert fingerprint() == model.fit(table.drop(columns="y"), table.y).booster_.fingerprint()
    is_held = held_share(model, rows_of(table.y.to_numpy()), 0.3)
    seen, held = table[~is_held], table[is_held]
    loss = mean_absolute_error(held.y, model.fit(seen.drop(columns="y"), seen.y).predict(held))
    assert reported("mae", out).expected[1, 0] == pytest.approx(loss, rel=1e-5)


def test_the_constant_is_measured_with_the_weights_that_the_model_is():
    table = write("x,y\n" + "1,a\n" * 30 + "2,b\n" * 10)
    out = train(table, "--class-weight=b=2", "--validation-fraction=0.5", "--eval-set", table).out
    assert reported("error", out).expected[:, 1].tolist() == [0.25, 0.4]
    assert "the training rows" in out and "with the class weights" in out


def test_a_share_that_cannot_be_measured_costs_no_model():
    table = write("x,y\n" + "1,a\n" * 10 + "2,b\n")
    result = train_by_default(table, "--eval-metric=auc").succeeded()
    assert "warning" in result.err and "every class" in result.err and saved().best_iteration_ == 3


@pytest.mark.parametrize("source", ["checkpoint", "model.interrupted-2"])
def test_an_interrupted_run_is_finished_to_the_same_model(source, monkeypatch):
    table = written(frame().assign(y=lambda own: own.y > 1))
    flags = ["--subsample=0.7", "--categorical-features=shop,w", "--validation-fraction=0.2"]
    whole = train(table, *flags, "--n-estimators=7").succeeded().out
    good = Path("model").read_bytes()
    write("older", "model.interrupted")

    interrupt_round(monkeypatch, 6)
    result = train(
        table, *flags, "--n-estimators=7", "--checkpoint=checkpoint", "--checkpoint-every=2"
    )
    assert result.status == 130
    assert result.err.endswith("--init-model model.interrupted-2 --n-estimators 2\n")
    assert (Path("model").read_bytes(), Path("model.interrupted").read_text()) == (good, "older")

    left = 3 if source == "checkpoint" else 2
    result = train(table, *flags, f"--init-model={source}", f"--n-estimators={left}").succeeded()
    assert result.out.split("saved")[1] == whole.split("saved")[1] and not result.err


def test_the_model_is_safe_before_the_fit_that_measures(monkeypatch):
    interrupt_round(monkeypatch, 5)
    assert train_by_default(written(frame())).status == 130
    assert saved().best_iteration_ == 3 and sorted(os.listdir()) == ["model", "t.csv"]


def test_continuing_takes_the_types_of_the_model_and_claims_nothing_unseen():
    table = frame().replace({"a": "1", "b": "02"})
    table["y"] = np.where(table.y > 1, "1", np.where(table.y > 0, "2", "3+"))
    train(
        written(table), "--ignore=id", "--categorical-features=town", "--task=classification"
    ).succeeded()
    os.rename("model", "first")
    more = table[(table.town != "c") & (table.y != "3+")]
    name = written(more)
    result = train_by_default(name, "--init-model=first", "--num-leaves=4").succeeded()
    model = GPUBoostClassifier(**QUICK | {"num_leaves": 4}).fit(more, more.y, init_model="first")
    assert fingerprint() == model.booster_.fingerprint()
    assert "held out" not in result.out and "--num-leaves was 8 and is now 4" in result.err

    out = train(name, "--init-model=first", "--validation-fraction=0.3").succeeded().out
    assert "may have been trained on" in out
    for flag, phrase in [
        ("--holdout=0.2", "may have seen"),
        ("--ignore=x", "a feature of"),
        ("--weight=w", "a feature of"),
        ("--numeric=town", "as categories"),
        ("--categorical-features=shop", "numeric in"),
        ("--task=regression", "disagree"),
    ]:
        train(name, "--init-model=first", flag).refused(phrase)
